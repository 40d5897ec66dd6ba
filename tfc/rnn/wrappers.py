"""Cells that change how another cell runs. They add no name scope, so weight names stay."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from tfc.errors import InvalidArgumentError
from tfc.graph import nest
from tfc.graph.operation import Operation, Output
from tfc.graph.scopes import DeviceFunction
from tfc.graph.symbolic import Symbolic
from tfc.graphdef.devices import parse_device
from tfc.handles.dtypes import DType, DTypeLike
from tfc.handles.shapes import compatible, shape_text
from tfc.rnn import tensors
from tfc.rnn.cell import RNNCell, checked_cell
from tfc.rnn.layer import Layer, weight_device

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


class Wrapper(RNNCell):
    """The base of wrappers: by itself it behaves as `cell` does, and shares its settings."""

    def __init__(self, cell: RNNCell, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self._cell = checked_cell(cell)

    @property
    def cell(self) -> RNNCell:
        """The cell inside."""
        return self._cell

    @property
    def state_size(self) -> Any:
        return self.cell.state_size

    @property
    def output_size(self) -> Any:
        return self.cell.output_size

    def zero_state(
        self, batch_size: int | Output, dtype: DTypeLike | None = None, graph: Graph | None = None
    ) -> Any:
        return self.cell.zero_state(batch_size, dtype, graph)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        return self.cell(inputs, state, self._current_node.mask)

    @property
    def _core(self) -> Layer:
        return self.cell._core

    @property
    def _input_layer(self) -> Layer:
        return self.cell._input_layer

    def _check_inputs(self, inputs: Any) -> None:
        """The cell inside checks what reaches it, which a wrapper may have changed."""

    def _bind(self, g: Graph, dtype: DType) -> None:
        self.cell._bind(g, dtype)

    def _initial_state(self, batch: int | Output, given: Any) -> Any:
        return self.cell._initial_state(batch, given)

    def _store_state(self, state: Any) -> list[Operation]:
        return self.cell._store_state(state)


class DeviceWrapper(Wrapper):
    """Runs `cell` on `device`, a name or a device function, in graph loops and gradients too.

    New weights go to `weights_device`, by default `device`. Those of a built cell stay where they
    are. Weights on another device are copied over once for each sequence.
    """

    def __init__(
        self,
        cell: RNNCell,
        device: str | DeviceFunction,
        *,
        weights_device: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(cell, name=name)
        if not callable(device):
            parse_device(device)
        if weights_device is not None:
            parse_device(weights_device)
        self.device = device
        self.weights_device = weights_device

    def __call__(self, inputs: Any, state: Any = None, mask: Any = None) -> tuple[Any, Any]:
        g = tensors.graph_of([inputs, state], f"the input of {self.name}")
        with self._placing(g):
            return super().__call__(inputs, state, mask)

    def zero_state(
        self, batch_size: int | Output, dtype: DTypeLike | None = None, graph: Graph | None = None
    ) -> Any:
        g = batch_size.graph if isinstance(batch_size, Symbolic) else graph or self.graph
        with nullcontext() if g is None else g.device(self.device):
            return super().zero_state(batch_size, dtype, graph)

    def _masked(self, output: Any, new: Any, old: Any, mask: Output | None) -> tuple[Any, Any]:
        return output, new  # The cell has applied the mask.

    def _initial_state(self, batch: int | Output, given: Any) -> Any:
        g = self._require_graph("state")
        with self._placing(g):
            # A loop keeps each state on the device where its first value was made.
            return nest.map_leaves(g.identity, super()._initial_state(batch, given))

    @contextmanager
    def _placing(self, g: Graph) -> Iterator[None]:
        token = weight_device.set(self.weights_device or weight_device.get())
        try:
            with g.device(self.device):
                yield
        finally:
            weight_device.reset(token)


class ResidualWrapper(Wrapper):
    """Adds the input to the output of `cell`, or joins them by `residual_fn(input, output)`."""

    def __init__(
        self,
        cell: RNNCell,
        residual_fn: Callable[[Any, Any], Any] | None = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(cell, name=name)
        self.residual_fn = residual_fn

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        output, state = super().call(inputs, state)
        if self.residual_fn is not None:
            return self.residual_fn(inputs, output), state
        return tensors.map_pairs(_add, output, inputs, "a residual input"), state


def _add(output: Output, x: Output) -> Output:
    if not compatible(x.shape, output.shape):
        raise InvalidArgumentError(
            f"a residual cell must keep the shape of its input, {shape_text(x.shape)}, but gives "
            f"{shape_text(output.shape)}. Match the widths, or pass residual_fn."
        )
    return x + output
