"""Running a cell over sequences: unrolled, in a graph loop, and in both directions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from tfc.errors import InvalidArgumentError
from tfc.graph import nest
from tfc.rnn import tensors
from tfc.rnn.cell import RNNCell, checked_cell
from tfc.rnn.loop import StepLoop
from tfc.rnn.sequence_pass import SequencePass
from tfc.rnn.sequences import Sequences

_Strategy: TypeAlias = Callable[[RNNCell, Sequences, Any, Any], tuple[Any, Any]]


def dynamic_rnn(
    cell: RNNCell,
    sequences: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    *,
    time_major: bool = False,
    name: str = "rnn",
) -> tuple[Any, Any]:
    """Run `cell` in a graph loop, and return all its outputs and its last state.

    `sequences` and the outputs are [batch, steps, ...], or [steps, batch, ...] if `time_major`.
    Past its `sequence_length` a row gives zeros and keeps its state. Raises `InvalidArgumentError`
    for shapes that do not fit the cell.
    """
    with _sequences_in_scope(sequences, sequence_length, time_major, name) as batch:
        outputs, state = _run_cell(_looped, cell, batch, batch.values, initial_state)
        return batch.as_given(outputs), state


def static_rnn(
    cell: RNNCell,
    sequences: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    *,
    time_major: bool = False,
    name: str = "rnn",
) -> tuple[Any, Any]:
    """Like `dynamic_rnn`, with one copy of the ops per step, so the steps must be known.

    `sequences` may also be a list with one [batch, ...] input per step; the outputs are then too.
    """
    listed = _is_list_of_steps(sequences)
    with _sequences_in_scope(sequences, sequence_length, time_major, name, listed) as batch:
        outputs, state = _run_cell(_unrolled, cell, batch, batch.values, initial_state)
        return _unpacked(batch, outputs) if listed else batch.as_given(outputs), state


def bidirectional_dynamic_rnn(
    cell_fw: RNNCell,
    cell_bw: RNNCell,
    sequences: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    *,
    time_major: bool = False,
    name: str = "bidirectional_rnn",
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """Run one cell forwards and one backwards from each row's end, in graph loops.

    Returns (forward outputs, backward outputs), both in the input's order, and the two last states.
    """
    with _sequences_in_scope(sequences, sequence_length, time_major, name) as batch:
        outputs, states = _run_both_ways(
            _looped, cell_fw, cell_bw, batch, initial_state_fw, initial_state_bw
        )
        return batch.as_given(outputs), states


def static_bidirectional_rnn(
    cell_fw: RNNCell,
    cell_bw: RNNCell,
    sequences: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    *,
    time_major: bool = False,
    name: str = "bidirectional_rnn",
) -> tuple[Any, Any, Any]:
    """The unrolled bidirectional form; `sequences` is as for `static_rnn`.

    Returns the two outputs joined on their last axis, the forward state and the backward state.
    """
    listed = _is_list_of_steps(sequences)
    with _sequences_in_scope(sequences, sequence_length, time_major, name, listed) as batch:
        (forward, backward), states = _run_both_ways(
            _unrolled, cell_fw, cell_bw, batch, initial_state_fw, initial_state_bw
        )
        joined = tensors.map_pairs(
            lambda *pair: batch.graph.concat_v2(pair, 2), forward, backward, "the backward output"
        )
        return _unpacked(batch, joined) if listed else batch.as_given(joined), *states


@contextmanager
def _sequences_in_scope(
    sequences: Any, lengths: Any, time_major: bool, name: str, listed: bool = False
) -> Iterator[Sequences]:
    g = tensors.graph_of(sequences, "the input sequences")
    with g.name_scope(name):
        yield Sequences(_packed(sequences) if listed else sequences, lengths, time_major or listed)


def _run_cell(
    strategy: _Strategy, cell: RNNCell, batch: Sequences, values: Any, given: Any
) -> tuple[Any, Any]:
    checked_cell(cell)._bind(batch.graph, batch.dtype)
    if given is not None:
        given = cell._checked_state(given, batch.static_batch)
    state = cell._checked_state(cell._initial_state(batch.batch, given), batch.static_batch)
    outputs, state = strategy(cell, batch, values, state)
    outputs, state = tensors.after(batch.graph, cell._store_state(state), (outputs, state))
    return outputs, state


def _run_both_ways(
    strategy: _Strategy, fw: RNNCell, bw: RNNCell, batch: Sequences, given_fw: Any, given_bw: Any
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    with batch.graph.name_scope("fw"):
        forward, state_fw = _run_cell(strategy, fw, batch, batch.values, given_fw)
    with batch.graph.name_scope("bw"):
        backward, state_bw = _run_cell(strategy, bw, batch, batch.reversed(batch.values), given_bw)
        return (forward, batch.reversed(backward)), (state_fw, state_bw)


def _looped(cell: RNNCell, batch: Sequences, values: Any, state: Any) -> tuple[Any, Any]:
    if cell.dynamic:
        return _unrolled(cell, batch, values, state)
    return StepLoop(cell, batch, values).run(state)


def _unrolled(cell: RNNCell, batch: Sequences, values: Any, state: Any) -> tuple[Any, Any]:
    if not batch.static_steps:
        advice = f"{cell.name} is dynamic" if cell.dynamic else "dynamic_rnn takes any number"
        raise InvalidArgumentError(
            f"unrolling needs a static number of steps above 0, got {batch.static_steps} ({advice})"
        )
    running, outputs = SequencePass(batch.graph), []
    for time, inputs in enumerate(_unpacked(batch, values)):
        with running.at(time):
            output, state = cell(inputs, state, batch.mask(time))
        outputs.append(output)
    return _packed(outputs), state


def _is_list_of_steps(sequences: Any) -> bool:
    if isinstance(sequences, list | tuple) and not sequences:
        raise InvalidArgumentError("the list of steps is empty")
    return isinstance(sequences, list | tuple)


def _packed(steps: list[Any]) -> Any:
    g = tensors.graph_of(steps, "the steps")
    return nest.pack_like(steps[0], map(g.pack, zip(*map(nest.flatten, steps), strict=True)))


def _unpacked(batch: Sequences, values: Any) -> list[Any]:
    columns = [batch.graph.unpack(x, batch.static_steps) for x in nest.flatten(values)]
    return [nest.pack_like(values, step) for step in zip(*columns, strict=True)]
