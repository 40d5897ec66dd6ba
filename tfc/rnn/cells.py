"""The standard cells, with the weight names, layouts and gate orders of TensorFlow 1's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tfc.arrays.sizes import dim
from tfc.errors import InvalidArgumentError, did_you_mean, listing
from tfc.graph.operation import Output
from tfc.graph.variable import Variable
from tfc.handles.shapes import Shape, shape_text
from tfc.rnn import sequence_pass
from tfc.rnn.cell import RNNCell
from tfc.rnn.layer import Options, Regularizer
from tfc.rnn.spec import InputSpec
from tfc.rnn.tensors import positive
from tfc.train.initializers import Initializer, constant
from tfc.train.scalars import Scalar, as_tensor, checked

if TYPE_CHECKING:
    from typing_extensions import Unpack

Activation: TypeAlias = str | Callable[[Output], Output]

_ACTIVATIONS = ("elu", "identity", "relu", "relu6", "selu", "sigmoid", "softsign", "tanh")


class LSTMStateTuple(NamedTuple):
    """The state of an `LSTMCell`: the memory `c` and the last output `h`."""

    c: Any
    h: Any


class _DenseCell(RNNCell):
    """A cell whose gates are products of [input, state] with a kernel."""

    def __init__(
        self,
        num_units: int,
        activation: Activation = "tanh",
        *,
        kernel_initializer: Initializer | None = None,
        bias_initializer: Initializer | None = None,
        kernel_regularizer: Regularizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        """`activation` is the name of an op's method, or a function of an `Output`."""
        super().__init__(**options)
        if not callable(activation) and activation not in _ACTIVATIONS:
            hint = did_you_mean(str(activation), _ACTIVATIONS)
            raise InvalidArgumentError(
                f"activation is a function or one of {listing(_ACTIVATIONS)}; "
                f"got {activation!r}.{hint}"
            )
        self.num_units = positive("num_units", num_units)
        self.activation = activation
        self.input_spec = InputSpec(shape=(None, None))
        self._kernel_initializer, self._bias_initializer = kernel_initializer, bias_initializer
        self._kernel_regularizer = kernel_regularizer

    @property
    def state_size(self) -> Any:
        return self.num_units

    @property
    def output_size(self) -> int:
        return self.num_units

    def _fan_in(self, input_shape: Shape) -> int:
        """Return the rows of a kernel, and hold later inputs to this one's width."""
        width = input_shape[-1] if input_shape else None
        if not isinstance(width, int):
            raise InvalidArgumentError(
                f"{self.name} sizes its weights by the input's last axis, which is unknown in "
                f"{shape_text(input_shape)}. Give the placeholder a shape, or use set_shape."
            )
        if self.dtype is None or not self.dtype.is_floating:
            raise InvalidArgumentError(
                f"{self.name} takes floating-point inputs, got {self.dtype}. Embed or cast them."
            )
        rows = self.input_spec.shape[0] if self.input_spec and self.input_spec.shape else None
        self.input_spec = InputSpec(self.dtype, (rows, width))
        return width + self.output_size

    def _add_kernel(self, name: str, *shape: int) -> Variable:
        return self.add_weight(
            name, shape, self._kernel_initializer, regularizer=self._kernel_regularizer
        )

    def _add_dense(
        self, prefix: str, rows: int, columns: int, bias: float = 0.0
    ) -> tuple[Variable, Variable]:
        return (
            self._add_kernel(f"{prefix}kernel", rows, columns),
            self.add_weight(f"{prefix}bias", [columns], self._bias_initializer or constant(bias)),
        )

    def _dense(
        self, x: Output, h: Output, weights: tuple[Variable, Variable], offset: Any = None
    ) -> Output:
        """Return [x, h] @ kernel + bias + offset.

        As two products, the input's waits for no earlier step and needs no gradient of its own.
        """
        g = x.graph

        def parts() -> tuple[Output, ...]:
            kernel, bias = map(self.read, weights)
            rows = [dim(kernel, 0) - self.output_size, self.output_size]
            halves = g.split_v(kernel, rows, 0, 2)
            return *halves, bias if offset is None else bias + offset

        for_input, for_state, bias = sequence_pass.once(weights, parts)
        driven = sequence_pass.by_rows(
            weights, lambda x: g.bias_add(g.mat_mul(x, for_input), bias), x
        )
        return driven + g.mat_mul(h, for_state)

    def _activate(self, x: Output) -> Output:
        function = self.activation
        result: Output = function(x) if callable(function) else getattr(x.graph, function)(x)
        return result


class BasicRNNCell(_DenseCell):
    """output = state = activation([input, state] @ kernel + bias)."""

    def build(self, input_shape: Shape) -> None:
        self._recurrence = self._add_dense("", self._fan_in(input_shape), self.num_units)

    def call(self, inputs: Output, state: Output) -> tuple[Output, Output]:
        output = self._activate(self._dense(inputs, state, self._recurrence))
        return output, output


class GRUCell(_DenseCell):
    """A gated recurrent unit. The reset gate acts on the state before the candidate's product."""

    def build(self, input_shape: Shape) -> None:
        rows = self._fan_in(input_shape)
        # A bias of one starts the cell off by keeping most of its state.
        self._gates = self._add_dense("gates/", rows, 2 * self.num_units, bias=1.0)
        self._candidate = self._add_dense("candidate/", rows, self.num_units)

    def call(self, inputs: Output, state: Output) -> tuple[Output, Output]:
        g = inputs.graph
        reset, keep = g.split(1, g.sigmoid(self._dense(inputs, state, self._gates)), 2)
        candidate = self._activate(self._dense(inputs, reset * state, self._candidate))
        output = candidate + keep * (state - candidate)
        return output, output


class LSTMCell(_DenseCell):
    """A long short-term memory. The kernel's columns are: input, candidate, forget, output.

    - `use_peepholes`: the gates also see the memory.
    - `num_proj`: project the output to this width.
    - `cell_clip`, `proj_clip`: limits on the size of the memory and of the projected output.
    - `forget_bias`: added to the forget gate at each step; it is not part of the stored bias.
    """

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        *,
        num_proj: int | None = None,
        cell_clip: float | None = None,
        proj_clip: float | None = None,
        forget_bias: float = 1.0,
        activation: Activation = "tanh",
        kernel_initializer: Initializer | None = None,
        bias_initializer: Initializer | None = None,
        kernel_regularizer: Regularizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            num_units,
            activation,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            **options,
        )
        if proj_clip is not None and num_proj is None:
            raise InvalidArgumentError("proj_clip limits the projection, so it needs num_proj")
        self.use_peepholes = use_peepholes
        self.num_proj = None if num_proj is None else positive("num_proj", num_proj)
        self.cell_clip = _limit("cell_clip", cell_clip)
        self.proj_clip = _limit("proj_clip", proj_clip)
        self.forget_bias = float(forget_bias)

    @property
    def state_size(self) -> LSTMStateTuple:
        return LSTMStateTuple(self.num_units, self.output_size)

    @property
    def output_size(self) -> int:
        return self.num_proj or self.num_units

    def build(self, input_shape: Shape) -> None:
        units = self.num_units
        self._gates = self._add_dense("", self._fan_in(input_shape), 4 * units)
        peeping = "fio" if self.use_peepholes else ""
        self._peepholes = {gate: self._add_kernel(f"w_{gate}_diag", units) for gate in peeping}
        if self.num_proj:
            self._projection = self._add_kernel("projection/kernel", units, self.num_proj)

    def call(self, inputs: Output, state: LSTMStateTuple) -> tuple[Output, LSTMStateTuple]:
        g, (c, h) = inputs.graph, state
        offset = np.repeat([0, 0, self.forget_bias, 0], self.num_units)
        write, candidate, forget, show = g.split(1, self._dense(inputs, h, self._gates, offset), 4)
        kept = self._gate("f", forget, c) * c
        c = _clipped(kept + self._gate("i", write, c) * self._activate(candidate), self.cell_clip)
        h = self._gate("o", show, c) * self._activate(c)
        if self.num_proj:
            h = _clipped(g.mat_mul(h, self.read(self._projection)), self.proj_clip)
        return h, LSTMStateTuple(c, h)

    def _gate(self, name: str, x: Output, memory: Output) -> Output:
        if self._peepholes:
            x += self.read(self._peepholes[name]) * memory
        return x.graph.sigmoid(x)


def _limit(name: str, value: float | None) -> Scalar | None:
    return None if value is None else checked(name, value, positive=True)


def _clipped(x: Output, limit: Scalar | None) -> Output:
    if limit is None:
        return x
    bound = as_tensor(x.graph, limit, x.dtype)
    return x.graph.clip_by_value(x, -bound, bound)
