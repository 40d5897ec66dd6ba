"""Using a function in a graph: by an op that calls it, or by copying its ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from tfc.capi import protos
from tfc.errors import InvalidArgumentError
from tfc.graph import building, effects, internals
from tfc.graph.description import OperationDescription
from tfc.graph.flow import bodies, branches, function_graph, tapes
from tfc.graph.flow.bodies import BodyGraph
from tfc.graph.flow.loops import Loop
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds
from tfc.graphdef.stated_gradients import GRADIENT
from tfc.graphdef.walk import post_order
from tfc.handles import dtypes

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_XLA = "_XlaMustCompile"

_UNCOPYABLE = kinds.PLACEHOLDERS | kinds.BACK_EDGES


def copy_between(
    graph: Graph,
    given: Mapping[Output, Output],
    outputs: Sequence[Output],
    must_run: Sequence[Operation] = (),
) -> list[Output]:
    """Copy the ops from the keys of `given` to `outputs`. Variables are shared, not copied."""
    values, copies = dict(given), dict[Operation, Operation]()
    order = _needed([*(y.operation for y in outputs if y not in given), *must_run], given)
    used = {*outputs, *(x for op in order for x in op.inputs)}
    for op in order:
        inputs = [values[x] for x in op.inputs]
        if op.type in kinds.NAMED_RESOURCES and op.graph._outer is None:
            found = dict(enumerate(op))
        elif building.for_xla(graph) and (rebuild := _rebuilder(op.type)):
            found = rebuild(graph, op, inputs, [y.index for y in op if y in used])
        else:
            waits = [copies[other] for other in op.control_inputs if other in copies]
            copies[op] = function_graph.copy_op(graph, op, inputs, waits)
            found = dict(enumerate(copies[op]))
        values.update((op[i], value) for i, value in found.items() if op[i] not in given)
    return [values[y] for y in outputs]


def _needed(roots: list[Operation], given: Mapping[Output, Output]) -> list[Operation]:
    """Return the ops that `roots` need, each after its inputs."""
    cut = {x.operation for x in given}

    def sources(op: Operation) -> list[Operation]:
        if op.type in _UNCOPYABLE or any(map(internals.is_ref, op)):
            raise InvalidArgumentError(
                f"the outputs depend on {op.name!r}, a {op.type}, which a function cannot hold. "
                "Add it, or a tensor that follows it, to the inputs."
            )
        waits = [other for other in op.control_inputs if other not in cut]
        return [x.operation for x in op.inputs if x not in given] + waits

    return post_order(roots, sources, set())


def inline(
    graph: Graph,
    body: function_graph.FunctionGraph,
    inputs: Sequence[Output | None],
    used: Sequence[int],
) -> list[Output]:
    """Copy what some results of a function need, and its side effects."""
    given = {
        x: value for x, value in zip(body.parameters, inputs, strict=True) if value is not None
    }
    return copy_between(graph, given, [body.results[i] for i in used], body.must_run)


# XLA takes neither what loops and branches keep for gradients nor their lowered form, so for XLA
# they are built anew, with only the outputs that are used.


def _call(graph: Graph, op: Operation, inputs: list[Output], used: list[int]) -> dict[int, Output]:
    name = op.get_attr("f")
    if GRADIENT in internals.function_defs(op.graph)[name].attr:
        return dict(enumerate(function_graph.copy_op(graph, op, inputs)))
    body = function_graph.import_function(op.graph, name, inputs, [x.shape for x in inputs])
    return dict(zip(used, inline(graph, body, inputs, used), strict=True))


def _if(graph: Graph, op: Operation, inputs: list[Output], used: list[int]) -> dict[int, Output]:
    selector, *inputs = inputs
    sides, results = [BodyGraph(graph), BodyGraph(graph)], []
    for side, key in zip(sides, ("then_branch", "else_branch"), strict=True):
        body = function_graph.import_function(
            op.graph, op.get_attr(key), inputs, [x.shape for x in inputs]
        )
        with side.entered():
            results.append(inline(graph, body, inputs, used))
    outputs = branches.choose(graph, selector, sides, results, building.unique_name(graph, "cond"))
    return dict(zip(used, outputs, strict=False))


def _while(graph: Graph, op: Operation, inputs: list[Output], used: list[int]) -> dict[int, Output]:
    shapes = op.get_attr("output_shapes") or [None] * len(op)
    body, test = (
        function_graph.import_function(op.graph, op.get_attr(k), inputs, shapes)
        for k in ("body", "cond")
    )
    kept = [
        i
        for i, (x, y) in enumerate(zip(body.parameters, body.results, strict=True))
        if i in used
        or test.parameters[i].consumers
        or tapes.appended_value(y.operation) is None
        or y.consumers
        or len(x.consumers) > 1
    ]
    loop = Loop(graph, building.unique_name(graph, "while"))
    state = [loop.carry(inputs[i], shapes[i]) for i in kept]

    def run(
        function: function_graph.FunctionGraph, current: Sequence[Output], at: list[int]
    ) -> list[Output]:
        by_position = dict(zip(kept, current, strict=True))
        return inline(graph, function, [by_position.get(i) for i in range(len(op))], at)

    with loop.body.entered():
        for part, value in zip(state, run(body, state, kept), strict=True):
            loop.update(part, value)
    finals = loop.finish(lambda _, *current: run(test, current, [0])[0])
    return dict(zip(kept, finals.values(), strict=True))


def _rebuilder(op_type: str) -> Callable[..., dict[int, Output]] | None:
    rebuilders = (kinds.CALLS, _call), (kinds.IFS, _if), (kinds.WHILES, _while)
    return next((rebuild for kind, rebuild in rebuilders if op_type in kind), None)


def add_call(graph: Graph, function: str, inputs: Sequence[Output], name: str) -> Operation:
    """Add an op that calls one of the graph's functions."""
    definition = internals.function_defs(graph)[function]
    stateful = effects.of_functions(graph, [function])
    op_type = "StatefulPartitionedCall" if stateful else "PartitionedCall"
    types = [dtypes.from_code(result.type) for result in definition.signature.output_arg]
    description = OperationDescription(graph, op_type, name).add_input_list(inputs)
    description.set_attr("f", function).set_attr("Tout", types)
    if is_compiled(definition):
        description.set_attr(_XLA, True)
    return description.finish()


def mark_compiled(definition: protos.Message, label: str) -> None:
    """Make a FunctionDef ask for XLA, and name it anew."""
    definition.attr[_XLA].b = True
    bodies.name_by_digest(definition, label)


def is_compiled(definition: protos.Message) -> bool:
    """Whether a FunctionDef asks for XLA."""
    return _XLA in definition.attr and bool(definition.attr[_XLA].b)
