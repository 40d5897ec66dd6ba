"""The update rules. Each is one fused op, with TensorFlow 1's defaults and slot names."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from tfc.graph.operation import Operation, Output
from tfc.graph.variable import Variable
from tfc.handles import dtypes
from tfc.train.optimizer import LearningRate, Optimizer, Options, like
from tfc.train.scalars import Scalar, as_tensor, checked

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from tfc.graph.graph import Graph


class SGD(Optimizer):
    """Plain gradient descent. See `Optimizer` for the options."""

    def __init__(self, learning_rate: LearningRate = 0.01, **options: Unpack[Options]) -> None:
        super().__init__(learning_rate, **options)

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        return variable.graph.resource_apply_gradient_descent(variable, rate, gradient)


class Momentum(Optimizer):
    """Descent along a decaying sum of the gradients. Slot: "momentum"."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        momentum: Scalar = 0.9,
        use_nesterov: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.momentum = checked("momentum", momentum)
        self.use_nesterov = use_nesterov

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        velocity, (momentum,) = self._slot(variable, "momentum"), like(variable, self.momentum)
        return variable.graph.resource_apply_momentum(
            variable, velocity, rate, gradient, momentum, use_nesterov=self.use_nesterov
        )


class Adagrad(Optimizer):
    """Steps divided by the root of the sum of all squared gradients. Slot: "accumulator"."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        initial_accumulator_value: float = 0.1,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.initial_accumulator_value = float(initial_accumulator_value)
        checked("initial_accumulator_value", self.initial_accumulator_value, positive=True)

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        total = self._slot(variable, "accumulator", self.initial_accumulator_value)
        return variable.graph.resource_apply_adagrad(variable, total, rate, gradient)


class Adadelta(Optimizer):
    """Steps scaled by recent steps over recent gradients. Slots: "accum", "accum_update"."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        rho: Scalar = 0.95,
        epsilon: Scalar = 1e-8,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho = checked("rho", rho, below=1)
        self.epsilon = checked("epsilon", epsilon)

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        gradients, steps = self._slot(variable, "accum"), self._slot(variable, "accum_update")
        rho, epsilon = like(variable, self.rho, self.epsilon)
        return variable.graph.resource_apply_adadelta(
            variable, gradients, steps, rate, rho, epsilon, gradient
        )


class RMSProp(Optimizer):
    """Steps divided by the root of the recent mean square gradient, which starts at one.

    `centered` divides by the standard deviation instead. Slots: "rms", "momentum", and "mg".
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        decay: Scalar = 0.9,
        momentum: Scalar = 0.0,
        epsilon: Scalar = 1e-10,
        centered: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.decay = checked("decay", decay, below=1)
        self.momentum = checked("momentum", momentum)
        self.epsilon = checked("epsilon", epsilon)
        self.centered = centered

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        # The order in which slots are made decides their names in a checkpoint.
        square = self._slot(variable, "rms", 1.0)
        mean = [self._slot(variable, "mg")] if self.centered else []
        slots = (*mean, square, self._slot(variable, "momentum"))
        settings = like(variable, self.decay, self.momentum, self.epsilon)
        op_type = "ResourceApplyCenteredRMSProp" if self.centered else "ResourceApplyRMSProp"
        return variable.graph.op(op_type, variable, *slots, rate, *settings, gradient)


class Adam(Optimizer):
    """Steps by the recent mean gradient over its root mean square. Slots: "m", "v"."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta1: Scalar = 0.9,
        beta2: Scalar = 0.999,
        epsilon: Scalar = 1e-8,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta1 = checked("beta1", beta1, below=1)
        self.beta2 = checked("beta2", beta2, below=1)
        self.epsilon = checked("epsilon", epsilon)

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        slots = self._slot(variable, "m"), self._slot(variable, "v")
        powers = like(variable, *(power for power, _ in self._powers()))
        settings = like(variable, self.beta1, self.beta2, self.epsilon)
        return variable.graph.op(
            "ResourceApplyAdam", variable, *slots, *powers, rate, *settings, gradient
        )

    def _finish(self) -> list[Operation]:
        return [power.assign(power * like(power, beta)[0]) for power, beta in self._powers()]

    def _powers(self) -> list[tuple[Variable, Scalar]]:
        """Return each beta after its running power, which is float32 in old checkpoints too."""
        g, betas = self.step.graph, {"beta1_power": self.beta1, "beta2_power": self.beta2}
        for name in sorted(betas.keys() - self._shared.keys()):
            with g.name_scope(None):
                first = partial(_first_value, g, betas[name])
                self._shared[name] = g.variable(first, name=name, trainable=False)
        return [(self._shared[name], beta) for name, beta in betas.items()]


def _first_value(g: Graph, beta: Scalar) -> Output:
    # A variable cannot be read in the run that initialises it.
    return as_tensor(g, beta.initial_value if isinstance(beta, Variable) else beta, dtypes.float32)
