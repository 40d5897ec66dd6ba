"""A cell in a graph loop."""

from __future__ import annotations

from typing import Any

from tfc.graph import building, nest
from tfc.graph.operation import Output
from tfc.rnn.cell import RNNCell
from tfc.rnn.nodes import Metric, Node
from tfc.rnn.sequence_pass import SequencePass
from tfc.rnn.sequences import Sequences, StepList


class StepLoop:
    """Builds the loop. Its variables are the time, the state, the outputs and the side totals."""

    def __init__(self, cell: RNNCell, sequences: Sequences, values: Any) -> None:
        self._cell, self._sequences = cell, sequences
        self._graph = g = sequences.graph
        self._pass = SequencePass(g)
        self._values = values
        self._inputs = nest.map_leaves(StepList.of, values)

    def run(self, state: Any) -> tuple[Any, Any]:
        """Return the time-major outputs and the last state."""
        g, sequences = self._graph, self._sequences
        self._outputs, totals = self._probe_step(state)
        end: Any = sequences.steps
        if sequences.lengths is not None:
            # Steps that no row reaches are left out of the list, which reads them as zeros.
            end = g.maximum(g.max(sequences.lengths, 0), 0)
        lists = [steps.handle for steps in nest.flatten(self._outputs)]
        time, state, lists, totals = g.while_loop(
            lambda time, *_: time < end, self._body, (0, state, lists, totals)
        )
        _move_outside(self._pass.nodes, totals, time)
        stacked = [
            steps.stacked(handle, sequences.static_steps)
            for steps, handle in zip(nest.flatten(self._outputs), lists, strict=True)
        ]
        return nest.pack_like(self._outputs, stacked), state

    def _probe_step(self, state: Any) -> tuple[Any, list[Output]]:
        """Build a step in a body that is thrown away, to learn what the loop must carry."""
        g, sequences = self._graph, self._sequences
        with building.inside(building.new_body(g)):
            output, _ = self._step(g.constant(0), state, dry_run=True)

        def reserve(x: Output) -> StepList:
            inner = x.shape[1:] if x.shape else (None,)
            if None in inner and isinstance(self._cell.output_size, int):
                inner = (self._cell.output_size,)
            sizes = g.convert([sequences.batch, *(-1 if n is None else n for n in inner)])
            with g.device(x.device):
                handle = g.tensor_list_reserve(sizes, sequences.steps, x.dtype)
            return StepList(handle, sizes, (sequences.static_batch, *inner), x.dtype)

        totals = [g.constant(0, x.dtype) for x in _side_results(self._pass.nodes)]
        return nest.map_leaves(reserve, output), totals

    def _step(self, time: Output, state: Any, dry_run: bool = False) -> tuple[Any, Any]:
        with self._pass.at(time, dry_run):
            inputs = nest.map_leaves(lambda steps: steps.item(time), self._inputs)
            pairs = zip(nest.flatten(inputs), nest.flatten(self._values), strict=True)
            self._pass.sequence_of = dict(pairs)
            return self._cell(inputs, state, self._sequences.mask(time))

    def _body(self, time: Output, state: Any, lists: list[Output], totals: list[Output]) -> Any:
        g = self._graph
        output, new_state = self._step(time, state)
        for old, new in zip(nest.flatten(state), nest.flatten(new_state), strict=True):
            new.set_shape(old.shape)
        written = []
        for handle, x in zip(lists, nest.flatten(output), strict=True):
            with g.device(x.device):
                written.append(g.tensor_list_set_item(handle, time, x))
        sides = _side_results(self._pass.nodes)
        return time + 1, new_state, written, [a + b for a, b in zip(totals, sides, strict=True)]


def _side_results(nodes: list[Node]) -> list[Output]:
    return [x for node in nodes for x in (*node.losses, *(m.value for m in node.metrics))]


def _move_outside(nodes: list[Node], totals: list[Output], steps: Output) -> None:
    """Replace what cells added inside the body, where no run can reach it, by results outside."""
    g, remaining = steps.graph, iter(totals)

    def mean(total: Output) -> Output:
        return total / g.cast(g.maximum(steps, 1), total.dtype)

    for node in nodes:
        node.losses = [next(remaining) for _ in node.losses]
        node.metrics = [Metric(name, mean(next(remaining))) for name, _ in node.metrics]
        node.updates = [g.group(steps, name="updates")] if node.updates else []
