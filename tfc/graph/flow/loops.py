"""Loops as While ops, which keep their state, random draws and costly results on `tapes`."""

from __future__ import annotations

import inspect
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.errors import ConversionError, InvalidArgumentError
from tfc.graph import building, constants, nest
from tfc.graph.flow import bodies, tapes
from tfc.graph.flow.bodies import BodyGraph
from tfc.graph.operation import Output
from tfc.graph.symbolic import Symbolic
from tfc.handles import dtypes, shapes
from tfc.handles.shapes import Shape, shape_text

if TYPE_CHECKING:
    from tfc.graph.graph import Graph
    from tfc.graph.variable import Variable


class Loop:
    """A While op in the making. State can be added until `finish`; the first is a step counter."""

    def __init__(self, graph: Graph, name: str) -> None:
        self._graph, self._name = building.target(graph), name
        self._scope = building.pinned_scope(graph)
        self.body = BodyGraph(graph)
        self._initial: list[Output] = []
        # A parameter's own shape may grow more exact, but that holds only while a step runs.
        self._shapes: list[Shape] = [()]
        self._next: dict[Output, Output] = {}
        self.step = self.body.parameter(dtypes.int32, ())

    def outside(self) -> Any:
        """Send new ops to where the loop itself goes, even from within its body."""
        return building.resume(self._graph, self._scope)

    def carry(self, initial: Output, shape: Shape) -> Output:
        """Add to the state, and return its value at the start of a step."""
        self._initial.append(building.capture(self._graph, initial))
        self._shapes.append(shape)
        return self.body.parameter(initial.dtype, shape, self._initial[-1])

    def update(self, state: Output, value: Output) -> None:
        """Say what a step makes of a part of the state."""
        self._next[state] = building.capture(self.body.graph, value)

    def finish(
        self, condition: Callable[..., Output], parallel_iterations: int = 10
    ) -> dict[Output, Output]:
        """Add the op, and return the final value for each part of the state.

        `condition` is given the step number and then the state.
        """
        graph, body, test = self._graph, self.body, BodyGraph(self._graph)
        state = list(body.parameters)
        with test.entered():
            verdict = condition(*[self._mirror(test, i) for i in range(len(state))])
        with body.entered():
            values = [self.step + 1, *(self._next[part] for part in state[1:])]
        values = body.after_side_effects(values, always=test.order.has_writes)
        if not graph._compiled:  # XLA cannot hold a list of unknown length.
            changing = [x for x in state[1:] if self._next[x] != x and x.dtype != dtypes.resource]
            values += self._tapes(changing + bodies.values_to_keep(body.graph))
        for i in range(len(state), len(body.parameters)):
            self._mirror(test, i)
        verdicts = test.after_side_effects([verdict])
        captured = bodies.captured_by([body, test])
        start = graph.constant(0, name=f"{self._name}/first_step")
        op = bodies.control_flow_op(
            graph,
            "While",
            self._name,
            [[start, *self._initial, *captured]],
            cond=test.install("while_condition", verdicts, captured),
            body=body.install("while_body", values + captured, captured),
            output_shapes=self._shapes + [x.shape for x in captured],
            parallel_iterations=parallel_iterations,
        )
        for output, value in zip(op, values, strict=False):
            output._share_contents(value)
        finals = bodies.visible_outputs(op, range(1, len(state)), self._name, witness=0)
        return dict(zip(state[1:], finals, strict=True))

    def _mirror(self, test: BodyGraph, index: int) -> Output:
        like = self.body.parameters[index]
        return test.parameter(like.dtype, self._shapes[index], like)

    def _tapes(self, values: Sequence[Output]) -> list[Output]:
        """Add a tape for each value to the state, and return the tapes after a step."""
        if not values:
            return []
        graph, written = self._graph, []
        initial = dict(zip(self.body.parameters[1:], self._initial, strict=True))
        stride, name = tapes.new_stride(graph, self._name), f"{self._name}/tape"
        unknown = graph.constant(-1, name=f"{name}/unknown")  # The items' shape, and their number.
        with self.body.entered():
            index = graph.op("Mul", self.step, stride, name="tape_index")[0]
        for value in values:
            with building.only_on(graph, initial.get(value, value).device):
                empty = graph.op("EmptyTensorList", unknown, unknown, value.dtype, name=name)[0]
                tape = self.carry(empty, ())
                with self.body.entered():
                    written.append(tapes.write(tape, index, value))
        return written


def predicate(graph: Graph, value: Any, what: str) -> Output:
    """Return `value` as a bool scalar, or raise."""
    if value is None:
        raise ConversionError(f"{what} must be a bool scalar, got None")
    output = constants.convert(graph, value, dtypes.bool_, "Const", what)
    if output.shape is None:
        # While and If would take any tensor that is not empty as true.
        return graph.op("Reshape", output, graph.constant([], dtypes.int32))[0]
    if output.shape != ():
        raise InvalidArgumentError(
            f"{what} must be a scalar, got shape {shape_text(output.shape)}. "
            "Reduce it with Graph.all or Graph.any, or choose by element with Graph.select_v2."
        )
    return output


def while_loop(
    graph: Graph,
    condition: Callable[..., Any],
    body: Callable[..., Any],
    state: Any,
    *,
    shape_invariants: Any,
    maximum_iterations: Any,
    parallel_iterations: int,
    name: str,
) -> Any:
    """See `Graph.while_loop`."""
    if not isinstance(parallel_iterations, int) or not 0 < parallel_iterations < 2**16:
        raise InvalidArgumentError(
            f"parallel_iterations is an integer from 1 to 65535, got {parallel_iterations!r}"
        )
    name = building.unique_name(graph, name)
    initial = [
        constants.convert(graph, leaf, None, f"{name}/initial", "the loop's initial state")
        for leaf in nest.flatten(state)
    ]
    if not initial:
        raise InvalidArgumentError(
            "a loop needs state, or it has no result to run; count its steps"
        )
    limit = None if maximum_iterations is None else _limit(graph, maximum_iterations)
    carried = _initial_shapes(state, initial, shape_invariants)
    variables = LoopVariables(building.scope(graph).variables)
    while True:
        variables.rewind()
        loop = Loop(graph, name)
        current = [loop.carry(x, shape) for x, shape in zip(initial, carried, strict=True)]
        with loop.body.entered(), building.scoped(graph, variables=variables):
            values = _next_state(graph, state, _call(body, state, current), initial)
        pairs = list(zip(carried, values, strict=True))
        if shape_invariants is not None:
            _check_invariants(pairs)
            break
        # The body may have relied on sizes that turn out to vary, so it is built again without.
        before, carried = carried, [bodies.common_shape(shape, y.shape) for shape, y in pairs]
        if carried == before:
            break
    for part, value in zip(current, values, strict=True):
        loop.update(part, value)

    def goes_on(step: Output, *leaves: Output) -> Output:
        verdict = predicate(graph, _call(condition, state, leaves), "the loop's condition")
        # Grappler would fold a constant test away, and with it the loop's check for a time-out.
        return verdict & (graph.equal(step, step) if limit is None else step < limit)

    return nest.pack_like(state, loop.finish(goes_on, parallel_iterations).values())


def _limit(graph: Graph, value: Any) -> Output:
    limit = graph.convert(value)
    if not limit.dtype.is_integer or not shapes.compatible(limit.shape, ()):
        raise InvalidArgumentError(f"maximum_iterations must be an integer scalar, got {value!r}")
    if limit.dtype is dtypes.int32:
        return limit
    return graph.cast(graph.minimum(graph.cast(limit, dtypes.int64), 2**31 - 1), dtypes.int32)


def _call(function: Callable[..., Any], state: Any, leaves: Sequence[Output]) -> Any:
    packed = nest.pack_like(state, leaves)
    return function(*packed) if isinstance(state, list | tuple) else function(packed)


def _initial_shapes(state: Any, initial: list[Output], invariants: Any) -> list[Shape]:
    if invariants is None:
        return [x.shape for x in initial]
    stated = [shapes.as_shape(s) for s in nest.flatten_like(state, invariants, "shape_invariants")]
    _check_invariants(list(zip(stated, initial, strict=True)))
    return stated


def _check_invariants(pairs: list[tuple[Shape, Output]]) -> None:
    for i, (shape, value) in enumerate(pairs):
        if not shapes.compatible(shape, value.shape):
            raise InvalidArgumentError(
                f"part {i} of the loop's state has shape {shape_text(value.shape)}, but "
                f"shape_invariants says {shape_text(shape)}. Use None for a size that varies."
            )


def _is_row(item: Any, shape: Shape) -> bool:
    """Whether `[item]` spells a tensor of this rank, rather than a sequence of one result."""
    if not shape or isinstance(item, Mapping):
        return False
    inner = item.shape if isinstance(item, Symbolic | np.ndarray) else shape[1:]
    return inner is not None and len(inner) == len(shape) - 1


def _next_state(graph: Graph, state: Any, returned: Any, initial: list[Output]) -> list[Output]:
    is_wrapped = isinstance(returned, list | tuple) and len(returned) == 1
    if isinstance(state, list | tuple):
        if len(state) == 1 and not is_wrapped:
            returned = [returned]
    elif is_wrapped and not _is_row(returned[0], initial[0].shape):
        (returned,) = returned
    leaves = nest.flatten_like(state, returned, "what the loop's body returns")
    return [
        constants.convert(graph, leaf, x.dtype, "Const", f"part {i} of the body's result")
        for i, (leaf, x) in enumerate(zip(leaves, initial, strict=True))
    ]


class LoopVariables:
    """The variables of one loop's body. `outer` has those of the loop around it."""

    def __init__(self, outer: LoopVariables | None) -> None:
        self._outer = outer
        self._made: dict[Hashable, Variable] = {}
        self._asked: Counter[Hashable] = Counter()

    def rewind(self) -> None:
        """Note that the body is about to be built from its start."""
        self._asked.clear()

    def get(self, name: str, make: Callable[[], Variable]) -> Variable:
        """Return what the same request gave in an earlier build, else `make()`."""
        # Order alone would mix variables up, since a cell asks only in the first build.
        stack = traceback.walk_stack(inspect.currentframe())
        place = tuple((frame.f_code, line) for frame, line in stack)
        return self._get((name, place), make)

    def _get(self, request: Hashable, make: Callable[[], Variable]) -> Variable:
        self._asked[request] += 1
        key = request, self._asked[request]
        if key not in self._made:
            self._made[key] = make() if self._outer is None else self._outer._get(request, make)
        return self._made[key]
