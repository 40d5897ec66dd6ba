"""`MultiRNNCell`: cells on top of each other."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tfc.errors import InvalidArgumentError
from tfc.graph.operation import Operation, Output
from tfc.handles.dtypes import DType, DTypeLike
from tfc.rnn.cell import RNNCell, checked_cell
from tfc.rnn.layer import Layer, Options

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from tfc.graph.graph import Graph


class MultiRNNCell(RNNCell):
    """Feeds each of `cells` the output of the one before. The state is a tuple of their states."""

    def __init__(self, cells: Iterable[RNNCell], **options: Unpack[Options]) -> None:
        super().__init__(**options)
        if isinstance(cells, RNNCell):
            raise TypeError("MultiRNNCell takes a list of cells, got one cell")
        self.cells = tuple(map(checked_cell, cells))
        if not self.cells:
            raise InvalidArgumentError("MultiRNNCell needs at least one cell")
        self._dtype = self._dtype or self.cells[0].dtype
        for setting in {"trainable", "stateful"} & options.keys():
            setattr(self, setting, getattr(self, f"_{setting}"))

    @property
    def state_size(self) -> tuple[Any, ...]:
        return tuple(cell.state_size for cell in self.cells)

    @property
    def output_size(self) -> Any:
        return self.cells[-1].output_size

    def zero_state(
        self, batch_size: int | Output, dtype: DTypeLike | None = None, graph: Graph | None = None
    ) -> tuple[Any, ...]:
        dtype, graph = dtype or self.dtype, graph or self.graph
        return tuple(cell.zero_state(batch_size, dtype, graph) for cell in self.cells)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        states = []
        for cell, before in zip(self.cells, state, strict=True):
            inputs, after = cell(inputs, before, self._current_node.mask)
            states.append(after)
        return inputs, tuple(states)

    @property
    def _input_layer(self) -> Layer:
        return self.cells[0]._input_layer

    def _masked(self, output: Any, new: Any, old: Any, mask: Output | None) -> tuple[Any, Any]:
        return output, new  # Each cell has applied the mask, on its own device.

    def _bind(self, g: Graph, dtype: DType) -> None:
        super()._bind(g, dtype)
        for index, cell in enumerate(self.cells):
            with self.name_scope, g.name_scope(f"cell_{index}"):
                cell._bind(g, dtype)

    def _initial_state(self, batch: int | Output, given: Any) -> Any:
        parts = (None,) * len(self.cells) if given is None else given
        return tuple(
            cell._initial_state(batch, x) for cell, x in zip(self.cells, parts, strict=True)
        )

    def _store_state(self, state: Any) -> list[Operation]:
        return [
            op for cell, x in zip(self.cells, state, strict=True) for op in cell._store_state(x)
        ]
