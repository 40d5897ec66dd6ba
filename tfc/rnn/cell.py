"""`RNNCell`: one step of a recurrent network, and its state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.arrays.sizes import dim
from tfc.errors import FailedPreconditionError, InvalidArgumentError
from tfc.graph import building, nest
from tfc.graph.operation import Operation, Output
from tfc.graph.symbolic import Symbolic
from tfc.graph.variable import Variable
from tfc.handles import dtypes
from tfc.handles.dtypes import DType, DTypeLike
from tfc.handles.shapes import as_dims, compatible, shape_text
from tfc.rnn import sequence_pass, tensors
from tfc.rnn.layer import Layer
from tfc.rnn.nodes import Node
from tfc.rnn.spec import InputSpec
from tfc.train.initializers import zeros

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


class RNNCell(Layer):
    """The base of all cells. A subclass gives `state_size`, `output_size`, `build` and `call`.

    The first call makes the weights, in the graph, name scope and device scope of that call.
    Later calls share them.
    """

    _state_variables: Any = None  # The variables of a stateful cell, in the form of its state.

    @property
    def state_size(self) -> Any:
        """The width of the state, or a nest of widths in the form of the state.

        A part that is no matrix has an `InputSpec` of its whole shape in place of a width.
        """
        raise NotImplementedError(f"{type(self).__name__} must define state_size")

    @property
    def output_size(self) -> Any:
        """The width of the output."""
        raise NotImplementedError(f"{type(self).__name__} must define output_size")

    def build(self, input_shape: Any) -> None:
        """Make the weights with `add_weight`. It is called once, before the first `call`."""

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        """Add the ops of one step, and return its output and the new state."""
        raise NotImplementedError(f"{type(self).__name__} must define call")

    def __call__(self, inputs: Any, state: Any = None, mask: Any = None) -> tuple[Any, Any]:
        """Add one step for `inputs`, [batch, features], and return the output and the new state.

        `state` is zero by default. Rows where the boolean `mask` is false keep their state and
        give zeros. Raises `InvalidArgumentError` if `input_spec` or `state_size` is not met.
        """
        g = tensors.graph_of([inputs, state], f"the input of {self.name}")
        inputs = nest.map_leaves(g.convert, inputs)
        first = nest.flatten(inputs)[0]
        self._check_inputs(inputs)
        self._bind(g, first.dtype)
        with self.name_scope:
            if state is None:
                state = self.zero_state(dim(first, 0))
            state = self._checked_state(state, first.shape[0] if first.shape else None)
            node = Node(self, inputs, None if mask is None else self._checked_mask(g, mask))
            if not self._built:
                self.build(node.input_shape)
                self._built = True
            output, state = self._recorded_step(g, node, state)
        return output, state

    def zero_state(
        self, batch_size: int | Output, dtype: DTypeLike | None = None, graph: Graph | None = None
    ) -> Any:
        """Return zeros in the form of the state, by default in the cell's dtype, else float32.

        They are tensors of `graph`, of the graph of `batch_size` or of the cell's. While there is
        none of these they are arrays, which serve as a state too.
        """
        kind = dtypes.as_dtype(dtype or self.dtype or dtypes.float32)
        if isinstance(batch_size, Symbolic):
            g = batch_size.graph
            rows = g.cast(batch_size, dtypes.int32)
            zero = g.constant(0, kind)
            return nest.map_leaves(lambda size: g.fill(_sized(rows, size), zero), self.state_size)
        arrays = nest.map_leaves(
            lambda size: np.zeros(as_dims(_sized(batch_size, size)), kind.numpy), self.state_size
        )
        home = graph or self.graph
        return arrays if home is None else nest.map_leaves(home.constant, arrays)

    def reset_states(self) -> Operation:
        """Return an op that zeroes the state kept by stateful cells.

        Raises `FailedPreconditionError` if none has been run over a sequence.
        """
        cells = [part for part in self._family if isinstance(part, RNNCell)]
        kept = nest.flatten(
            [cell._state_variables for cell in cells if cell._state_variables is not None]
        )
        if not kept:
            raise FailedPreconditionError(
                f"{self.name} keeps no state. Make it with stateful=True, and pass it to "
                "dynamic_rnn or static_rnn first."
            )
        g = self._require_graph("state")
        return g.group([variable.initializer for variable in kept], name="reset_states")

    def read(self, weight: Variable) -> Output:
        """Return a weight's value, read and moved to this device once for a whole sequence.

        For a weight that `call` itself changes, use the variable directly.
        """
        return sequence_pass.once(weight, lambda: weight.graph.identity(weight))

    def _bind(self, g: Graph, dtype: DType) -> None:
        """Settle the graph, the scope and the dtype, or check them against those settled."""
        if self._graph is None:
            with building.outermost(g):
                self._scope_name = building.scope(g).prefix + building.unique_name(g, self.name)
            self._graph, self._dtype = g, self._dtype or dtype
        elif self._graph is not g:
            building.target(self._graph)  # A Function's builder starts again in the cell's graph.
            raise InvalidArgumentError(
                f"{self.scope_name!r} has its weights in another graph; make a new cell here"
            )

    def _recorded_step(self, g: Graph, node: Node, state: Any) -> tuple[Any, Any]:
        outer, self._current_node = self._current_node, node
        try:
            output, state = self._step(node.inputs, state, node.mask)
            if self._activity_regularizer is not None:
                for x in nest.flatten(output):
                    penalty = g.convert(self._activity_regularizer(x))
                    rows = g.cast(g.maximum(dim(x, 0), 1), penalty.dtype)
                    self.add_loss(penalty / rows)
        finally:
            self._current_node = outer
        output, state = tensors.after(g, node.updates, (output, state))
        running = sequence_pass.current.get()
        if running is not None:
            running.nodes.append(node)
        if running is None or not running.dry_run:
            node._record(output)
        return output, state

    def _step(self, inputs: Any, state: Any, mask: Output | None) -> tuple[Any, Any]:
        """`call` with the mask applied. Cells made of cells hand the mask on instead."""
        result = self.call(inputs, state)
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError(f"{type(self).__name__}.call must return (output, state)")
        output = nest.map_leaves(self._require_graph("output").convert, result[0])
        return self._masked(output, self._checked_state(result[1], None, "new state"), state, mask)

    def _masked(self, output: Any, new: Any, old: Any, mask: Output | None) -> tuple[Any, Any]:
        if mask is None:
            return output, new
        g = mask.graph
        return (
            nest.map_leaves(lambda x: g.select(mask, x, g.zeros_like(x)), output),
            tensors.map_pairs(lambda a, b: g.select(mask, a, b), new, old, "the state"),
        )

    def _check_inputs(self, inputs: Any) -> None:
        leaves = nest.flatten(inputs)
        InputSpec(self.dtype).check(leaves[0], self.name)
        if self.input_spec is not None:
            for x in leaves:
                self.input_spec.check(x, self.name)

    def _checked_state(self, state: Any, batch: int | None, kind: str = "state") -> Any:
        """Return `state` as tensors, in the form of `state_size`."""
        g, what = self._require_graph("state"), f"the {kind} of {self.name}"

        def checked(size: int | InputSpec, value: Any) -> Output:
            shape = (batch, *_row_shape(size))
            x = g.convert(value, None if isinstance(value, Symbolic) else self.dtype)
            if not compatible(x.shape, shape):
                raise InvalidArgumentError(
                    f"{what} must have shape {shape_text(shape)}, got {shape_text(x.shape)}"
                )
            return x

        return tensors.map_pairs(checked, self.state_size, state, what)

    def _checked_mask(self, g: Graph, mask: Any) -> Output:
        if not self.supports_masking:
            raise InvalidArgumentError(
                f"{self.name} has supports_masking off, so it takes no mask or sequence_length"
            )
        rows = g.convert(mask, dtypes.bool_)
        if not compatible(rows.shape, (None,)):
            raise InvalidArgumentError(f"a mask has shape [batch], got {shape_text(rows.shape)}")
        return rows

    def _initial_state(self, batch: int | Output, given: Any) -> Any:
        """Return the state in which a sequence starts: `given`, the kept one, or zeros."""
        if self._stateful and self._state_variables is None:
            if not isinstance(batch, int):
                raise InvalidArgumentError(
                    f"stateful {self.name} keeps one state per row, so its input needs a static "
                    "batch size. Give the placeholder one."
                )
            self._state_variables = nest.map_leaves(
                lambda size: self.add_weight(
                    "state", _sized(batch, size), zeros(), trainable=False
                ),
                self.state_size,
            )
        if given is not None:
            return given
        return self._state_variables if self._stateful else self.zero_state(batch)

    def _store_state(self, state: Any) -> list[Operation]:
        """Return the ops that store the last state of a sequence, for a stateful cell."""
        if not self._stateful:
            return []
        stores = nest.flatten(
            tensors.map_pairs(Variable.assign, self._state_variables, state, "the state")
        )
        self.add_update(stores)
        return stores


def _row_shape(size: int | InputSpec) -> tuple[int | None, ...]:
    if not isinstance(size, InputSpec):
        return (size,)
    if not size.shape:
        raise InvalidArgumentError("an InputSpec in state_size needs a shape, the batch axis first")
    return tuple(size.shape[1:])


def _sized(batch: int | Output, size: int | InputSpec) -> list[Any]:
    """Return the shape of a part of a state that is to be made."""
    row = _row_shape(size)
    if None in row:
        raise InvalidArgumentError(
            f"a state with rows of shape {shape_text(row)} cannot be made. Pass an initial state."
        )
    return [batch, *row]


def checked_cell(cell: object) -> RNNCell:
    """Return `cell` if it is one; raise `TypeError` otherwise."""
    if not isinstance(cell, RNNCell):
        raise TypeError(f"expected a cell such as tfc.rnn.LSTMCell(16), got {cell!r}")
    return cell
