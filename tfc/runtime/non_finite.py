"""Finding the first op of a run that gave NaN or infinity."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.capi import protos
from tfc.errors import Error, InvalidArgumentError, UnimplementedError
from tfc.graph import internals, nest, origins
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds
from tfc.graphdef.walk import post_order
from tfc.handles.convert import Array
from tfc.handles.shapes import shape_text
from tfc.runtime.arguments import Feeds, flat_feeds, resolve_feed, resolve_fetch
from tfc.runtime.eager.context import Context
from tfc.runtime.eager.handle import HandleEmitter, TensorHandle, emitter_of
from tfc.runtime.eager.stepping import Stepper

if TYPE_CHECKING:
    from tfc.runtime.session import Session

_NAN, _INFINITY = "NaN", "infinity"
# How an op changes the depth within TensorFlow 1's loops and branches. Only depth 0 can be fetched.
_DEPTH_STEPS = ((kinds.ENTERS, 2), (kinds.SWITCHES, 1), (kinds.MERGES, -1), (kinds.EXITS, -2))


@dataclass(frozen=True, eq=False, repr=False)
class NonFinite:
    """The first op that gave NaN or infinity. Printed, it also shows the line that built the op.

    `name` and `type` are the op's, `value` is what it gave, and `inputs` what it was given, with
    None for what cannot be fetched. `output` is that tensor in the graph. For an op within a loop,
    branch or call, `function` names the body, and `output` belongs to the loop, branch or call.
    """

    name: str
    type: str
    value: Array
    inputs: tuple[Array | None, ...]
    output: Output
    function: str | None = None
    is_fed: bool = False

    def __repr__(self) -> str:
        kind = _NAN if _NAN in _kinds(self.value) else _INFINITY
        wrong = np.isnan(self.value) if kind == _NAN else np.isinf(self.value)
        first = np.argwhere(wrong)[0].tolist()
        subject = f"{self.type} {self.name!r} gave"
        if self.is_fed:
            subject = f"{self.output.name!r} was fed"
        elif self.function:
            subject = f"{self.type} {self.name!r}, within {self.output.operation.name!r}, gave"
        lines = [
            f"{subject} {kind} in {wrong.sum()} of {wrong.size} elements"
            + (f", first at {first}." if first else ".")
        ]
        for position, value in enumerate(self.inputs):
            if value is not None and value.dtype != object:
                lines.append(f"  input {position}: {_summary(value, wrong.shape, first)}")
        lines.append(origins.built_at(self.output.graph, self.name, self.function or ""))
        return "\n".join(filter(None, lines))


def _summary(value: Array, shape: tuple[int, ...], place: list[int]) -> str:
    text = f"{value.dtype} {shape_text(value.shape)}"
    if value.size == 1:
        return f"{text}, {value.reshape(())!s}"
    if value.size and value.dtype.kind != "c":
        text += f", from {value.min()!s} to {value.max()!s}"
    return f"{text}, there {value[tuple(place)]!s}" if value.shape == shape else text


def find(session: Session, fetches: Any, feeds: Feeds, timeout: float | None) -> NonFinite | None:
    """Fetch every tensor that `fetches` need, and go through them in the order of computing."""
    graph = session.graph
    keys, given = flat_feeds(feeds)
    fed = {resolve_feed(graph, key): value for key, value in zip(keys, given, strict=True)}
    if len(fed) != len(keys):
        raise InvalidArgumentError("a tensor is fed twice; give it once")
    items = [resolve_fetch(graph, item) for item in nest.flatten(fetches) if item is not None]
    ends = [item for item in items if isinstance(item, Output)]
    order = _in_order([item for item in items if item is not None], fed)
    allowed = _fetchable(order, set(_in_order(ends, fed)), fed)
    used = {x for op in order for x in op.inputs}.union(ends)
    # An unused output may be uninitialised memory, or a tape that costs much to fill.
    computed = [x for op in allowed for x in op if x in used and x not in fed]
    wanted = [x for x in (*fed, *computed) if x in used and not x.dtype.is_opaque]
    values = dict(zip(wanted, session.run(wanted, fed, timeout), strict=True))
    mask = None
    for output, value in values.items():
        op = output.operation
        inputs = () if output in fed else tuple(values.get(x) for x in op.inputs)
        if _is_new(value, inputs):
            found = NonFinite(op.name, op.type, value, inputs, output, is_fed=output in fed)
            if _is_mask(op.type, value):
                mask = mask or found
            elif op.type in kinds.CALLERS and output not in fed:
                return _look_inside(session, output, values) or found
            else:
                return found
    return mask if any(_kinds(values.get(end)) for end in ends) else None


def _kinds(value: Array | None) -> set[str]:
    if value is None or value.dtype.kind in "biuO" or np.isfinite(value).all():
        return set()
    tests = ((_NAN, np.isnan), (_INFINITY, np.isinf))
    return {kind for kind, test in tests if test(value).any()}


def _is_new(value: Array, inputs: Sequence[Array | None]) -> bool:
    own = _kinds(value)
    return bool(own and own.difference(*map(_kinds, inputs)))


def _is_mask(op_type: str, value: Array) -> bool:
    """An infinite constant is there on purpose, as in an attention mask."""
    return op_type in kinds.CONSTANTS and _NAN not in _kinds(value)


def _sources(op: Operation, fed: dict[Output, Any]) -> list[Operation]:
    found = (*(x.operation for x in op.inputs if x not in fed), *op.control_inputs)
    return [source for source in found if source.type not in kinds.BACK_EDGES]


def _in_order(items: Sequence[Output | Operation], fed: dict[Output, Any]) -> list[Operation]:
    roots = [x.operation if isinstance(x, Output) else x for x in items if x not in fed]
    return post_order(roots, lambda op: _sources(op, fed))


def _fetchable(
    order: list[Operation], needed: set[Operation], fed: dict[Output, Any]
) -> list[Operation]:
    """Leave out the ops within TensorFlow 1's frames, and those that would update a variable."""
    depths: dict[Operation, int] = {}
    updating: set[Operation] = set()
    for op in order:
        sources = _sources(op, fed)
        step = sum(change for kind, change in _DEPTH_STEPS if op.type in kind)
        depths[op] = max(0, max((depths[source] for source in sources), default=0) + step)
        writes = op.type in kinds.VARIABLE_WRITES and op not in needed
        if writes or not updating.isdisjoint(sources):
            updating.add(op)
    return [op for op in order if not depths[op] and op not in updating]


class _Found(Exception):
    """Carries the culprit out of the functions around it."""


def _look_inside(session: Session, output: Output, values: dict[Output, Array]) -> NonFinite | None:
    """Run a loop, branch or call again, op by op, on copies of its inputs and variables."""

    def watch(function: str, node: protos.Message, inputs: Any, outputs: Any) -> None:
        for handle in outputs if function else ():
            if not (handle.dtype.is_floating or handle.dtype.is_complex):
                continue
            if _kinds(value := np.asarray(handle)) and not _is_mask(node.op, value):
                given = tuple(None if x.dtype.is_opaque else x.numpy() for x in inputs)
                if _is_new(value, given):
                    raise _Found(NonFinite(node.name, node.op, value, given, output, function))

    with Context() as context:
        emitter = emitter_of(context)
        stepper = Stepper(emitter, dict(internals.function_defs(session.graph)), watch)
        made: dict[Operation, list[TensorHandle]] = {}

        def handle_of(x: Output) -> TensorHandle:
            if x in values:
                return emitter.constant(values[x], x.dtype)
            if x.operation not in made:
                made[x.operation] = again(x.operation)
            return made[x.operation][x.index]

        def again(op: Operation) -> list[TensorHandle]:
            if op.type in kinds.VARIABLES:
                return [_copied_variable(session, op, emitter)]
            if op.type in kinds.TABLES:
                raise UnimplementedError("a table cannot be copied")
            return stepper.run(op.node_def, list(map(handle_of, op.inputs)))

        try:
            again(output.operation)
        except _Found as stop:
            found: NonFinite = stop.args[0]
            return found
        except Error:  # It needs more than copies, so the op around it is the best answer.
            return None
    return None


def _copied_variable(session: Session, op: Operation, emitter: HandleEmitter) -> TensorHandle:
    for use in op[0].consumers:
        read = use.operation
        if read.type == "ReadVariableOp" and not read.control_inputs:
            value = emitter.constant(session.run(read[0]), read[0].dtype)
            (variable,) = emitter.emit(op.type, (), {"dtype": value.dtype, "shape": None})
            emitter.emit("AssignVariableOp", (variable, value), {})
            return variable
    raise UnimplementedError(f"no op of the graph reads {op.name!r}")
