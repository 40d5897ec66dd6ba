"""The update rules, with TensorFlow 1's defaults and slot names, or else those of Keras.

Each is spelt out in `_change`, and where TensorFlow has one op for it, that is in `_apply`.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

from tfc.errors import InvalidArgumentError
from tfc.graph.operation import Operation, Output
from tfc.graph.variable import Variable
from tfc.handles import dtypes
from tfc.train.optimizer import Change, LearningRate, Optimizer, Options, first_value, like
from tfc.train.scalars import Scalar, as_tensor, checked

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from tfc.graph.graph import Graph


class SGD(Optimizer):
    """Plain gradient descent. See `Optimizer` for the options."""

    _spares_unused_rows = True

    def __init__(self, learning_rate: LearningRate = 0.01, **options: Unpack[Options]) -> None:
        super().__init__(learning_rate, **options)

    def _change(self, value: Output, gradient: Output, rate: Output, *slots: Output) -> Change:
        return rate * gradient, []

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

    def _slots_for(self, variable: Variable) -> list[Variable]:
        return [self._slot(variable, "momentum")]

    def _change(self, value: Output, gradient: Output, rate: Output, *slots: Output) -> Change:
        (momentum,) = like(value, self.momentum)
        velocity = slots[0] * momentum + gradient
        ahead = gradient + momentum * velocity if self.use_nesterov else velocity
        return rate * ahead, [velocity]

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        (velocity,), (momentum,) = self._slots_for(variable), like(variable, self.momentum)
        return variable.graph.resource_apply_momentum(
            variable, velocity, rate, gradient, momentum, use_nesterov=self.use_nesterov
        )


class Adagrad(Optimizer):
    """Steps divided by the root of the sum of all squared gradients. Slot: "accumulator"."""

    _spares_unused_rows = True

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        initial_accumulator_value: float = 0.1,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.initial_accumulator_value = float(initial_accumulator_value)
        checked("initial_accumulator_value", self.initial_accumulator_value, positive=True)

    def _slots_for(self, variable: Variable) -> list[Variable]:
        return [self._slot(variable, "accumulator", self.initial_accumulator_value)]

    def _change(self, value: Output, gradient: Output, rate: Output, *slots: Output) -> Change:
        total = slots[0] + gradient * gradient
        return rate * gradient * value.graph.rsqrt(total), [total]

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        (total,) = self._slots_for(variable)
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

    def _slots_for(self, variable: Variable) -> list[Variable]:
        return [self._slot(variable, "accum"), self._slot(variable, "accum_update")]

    def _change(self, value: Output, gradient: Output, rate: Output, *slots: Output) -> Change:
        g, (rho, epsilon) = value.graph, like(value, self.rho, self.epsilon)
        gradients = _average(slots[0], gradient * gradient, rho)
        step = g.sqrt(slots[1] + epsilon) * g.rsqrt(gradients + epsilon) * gradient
        return rate * step, [gradients, _average(slots[1], step * step, rho)]

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        gradients, steps = self._slots_for(variable)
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

    def _slots_for(self, variable: Variable) -> list[Variable]:
        square = self._slot(variable, "rms", 1.0)
        mean = [self._slot(variable, "mg")] if self.centered else []
        return [*mean, square, self._slot(variable, "momentum")]

    def _change(self, value: Output, gradient: Output, rate: Output, *slots: Output) -> Change:
        decay, momentum, epsilon = like(value, self.decay, self.momentum, self.epsilon)
        means = [_average(mean, gradient, decay) for mean in slots[:-2]]
        square = _average(slots[-2], gradient * gradient, decay)
        spread = square - means[0] * means[0] if self.centered else square
        step = slots[-1] * momentum + rate * gradient * value.graph.rsqrt(spread + epsilon)
        return step, [*means, square, step]

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        slots = self._slots_for(variable)
        settings = like(variable, self.decay, self.momentum, self.epsilon)
        op_type = "ResourceApplyCenteredRMSProp" if self.centered else "ResourceApplyRMSProp"
        return variable.graph.op(op_type, variable, *slots, rate, *settings, gradient)


class Ftrl(Optimizer):
    """Follow the regularised leader, which with L1 gives exact zeros. Slots: "accum", "linear"."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        learning_rate_power: float = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: Scalar = 0.0,
        l2_regularization_strength: Scalar = 0.0,
        l2_shrinkage_regularization_strength: Scalar = 0.0,
        beta: Scalar = 0.0,
        **options: Unpack[Options],
    ) -> None:
        if not callable(learning_rate):
            checked("learning_rate", learning_rate, positive=True)
        super().__init__(learning_rate, **options)
        if not -math.inf < float(learning_rate_power) <= 0:
            raise InvalidArgumentError(
                f"learning_rate_power must be a number of at most 0, got {learning_rate_power!r}"
            )
        self.learning_rate_power = float(learning_rate_power)
        self.initial_accumulator_value = float(initial_accumulator_value)
        checked("initial_accumulator_value", self.initial_accumulator_value)
        self.l1_regularization_strength = checked(
            "l1_regularization_strength", l1_regularization_strength
        )
        self.l2_regularization_strength = checked(
            "l2_regularization_strength", l2_regularization_strength
        )
        self.l2_shrinkage_regularization_strength = checked(
            "l2_shrinkage_regularization_strength", l2_shrinkage_regularization_strength
        )
        self.beta = checked("beta", beta)

    def _slots_for(self, variable: Variable) -> list[Variable]:
        total = self._slot(variable, "accum", self.initial_accumulator_value)
        return [total, self._slot(variable, "linear")]

    def _change(self, value: Output, gradient: Output, rate: Output, *slots: Output) -> Change:
        g, (l1, l2, shrinkage, power) = value.graph, self._settings(rate)
        total = slots[0] + gradient * gradient
        before, after = slots[0] ** -power, total**-power
        linear = slots[1] + gradient + 2 * shrinkage * value - (after - before) / rate * value
        new = g.div_no_nan(g.clip_by_value(linear, -l1, l1) - linear, after / rate + 2 * l2)
        return value - new, [total, linear]

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        slots, settings = self._slots_for(variable), self._settings(rate)
        return variable.graph.op("ResourceApplyFtrlV2", variable, *slots, gradient, rate, *settings)

    def _settings(self, rate: Output) -> list[Output]:
        l1, l2 = like(rate, self.l1_regularization_strength, self.l2_regularization_strength)
        rest = like(rate, self.l2_shrinkage_regularization_strength, self.learning_rate_power)
        return [l1, l2 + like(rate, self.beta)[0] / (2 * rate), *rest]


class _Moments(Optimizer):
    """Adam and its variants: a recent mean and size of the gradient, which start too small."""

    def __init__(
        self,
        learning_rate: LearningRate,
        beta1: Scalar,
        beta2: Scalar,
        epsilon: Scalar,
        options: Options,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta1 = checked("beta1", beta1, below=1)
        self.beta2 = checked("beta2", beta2, below=1)
        self.epsilon = checked("epsilon", epsilon)

    def _slots_for(self, variable: Variable) -> list[Variable]:
        return [self._slot(variable, "m"), self._slot(variable, "v")]

    def _settings(self, x: Output) -> list[Output]:
        return like(x, self.beta1, self.beta2, self.epsilon)

    def _factors(self) -> dict[str, Scalar]:
        """Name the numbers whose running powers are kept."""
        return {"beta1_power": self.beta1, "beta2_power": self.beta2}

    def _powers(self, x: Output) -> list[Output]:
        return like(x, *(self._kept(name, first) for name, first in self._factors().items()))

    def _kept(self, name: str, first: Scalar) -> Variable:
        """Return a number that all variables share. It is float32 in old checkpoints too."""
        g = self.step.graph
        if name not in self._shared:
            with g.name_scope(None):
                start = partial(_start, g, first)
                self._shared[name] = g.variable(start, name=name, trainable=False)
        return self._shared[name]

    def _finish(self) -> list[Operation]:
        powers = [(self._kept(name, factor), factor) for name, factor in self._factors().items()]
        return [power.assign(power * like(power, factor)[0]) for power, factor in powers]


class Adam(_Moments):
    """Steps by the recent mean gradient over its root mean square. Slots: "m", "v".

    With `weight_decay` it is AdamW.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta1: Scalar = 0.9,
        beta2: Scalar = 0.999,
        epsilon: Scalar = 1e-8,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, options)

    def _change(self, value: Output, gradient: Output, rate: Output, *slots: Output) -> Change:
        g, (beta1, beta2, epsilon) = value.graph, self._settings(value)
        m, v = _average(slots[0], gradient, beta1), _average(slots[1], gradient * gradient, beta2)
        power1, power2 = self._powers(value)
        return rate * g.sqrt(1 - power2) / (1 - power1) * m / (g.sqrt(v) + epsilon), [m, v]

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        slots, powers = self._slots_for(variable), self._powers(rate)
        return variable.graph.op(
            "ResourceApplyAdam", variable, *slots, *powers, rate, *self._settings(rate), gradient
        )


class Adamax(_Moments):
    """Steps by the recent mean gradient over its recent largest size. Slots: "m", "v"."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta1: Scalar = 0.9,
        beta2: Scalar = 0.999,
        epsilon: Scalar = 1e-7,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, options)

    def _factors(self) -> dict[str, Scalar]:
        return {"beta1_power": self.beta1}

    def _change(self, value: Output, gradient: Output, rate: Output, *slots: Output) -> Change:
        g, (beta1, beta2, epsilon) = value.graph, self._settings(value)
        m, v = _average(slots[0], gradient, beta1), g.maximum(beta2 * slots[1], g.abs(gradient))
        return rate / (1 - self._powers(value)[0]) * m / (v + epsilon), [m, v]

    def _apply(self, variable: Variable, gradient: Output, rate: Output) -> Operation:
        slots, powers = self._slots_for(variable), self._powers(rate)
        return variable.graph.op(
            "ResourceApplyAdaMax", variable, *slots, *powers, rate, *self._settings(rate), gradient
        )


class Nadam(_Moments):
    """Adam with Nesterov momentum, which rises to `beta1` as in Keras. Slots: "m", "v"."""

    _is_fused = False
    _WARM_UP = 0.96

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta1: Scalar = 0.9,
        beta2: Scalar = 0.999,
        epsilon: Scalar = 1e-7,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, options)

    def _factors(self) -> dict[str, Scalar]:
        return {"beta2_power": self.beta2, "warm_up_power": self._WARM_UP}

    def _momentum(self, warm_up: Output) -> Output:
        return like(warm_up, self.beta1)[0] * (1 - 0.5 * warm_up)

    def _change(self, value: Output, gradient: Output, rate: Output, *slots: Output) -> Change:
        g, (beta1, beta2, epsilon) = value.graph, self._settings(value)
        m, v = _average(slots[0], gradient, beta1), _average(slots[1], gradient * gradient, beta2)
        power2, warm_up = self._powers(value)
        now, coming = self._momentum(warm_up), self._momentum(warm_up * self._WARM_UP)
        product = like(value, self._kept("momentum_product", 1.0))[0] * now
        ahead = coming / (1 - product * coming) * m + (1 - now) / (1 - product) * gradient
        return rate * ahead / (g.sqrt(v / (1 - power2)) + epsilon), [m, v]

    def _finish(self) -> list[Operation]:
        product, warm_up = self._shared["momentum_product"], self._shared["warm_up_power"]
        multiplied = product.assign(product * self._momentum(warm_up.read()))
        with product.graph.control_dependencies(multiplied):
            return super()._finish()


def _average(mean: Output, new: Output, decay: Output) -> Output:
    return mean + (new - mean) * (1 - decay)


def _start(g: Graph, value: Scalar) -> Output:
    return as_tensor(
        g, first_value(value) if isinstance(value, Variable) else value, dtypes.float32
    )
