"""Gradients of function calls."""

from __future__ import annotations

from tfc.graph import building, internals
from tfc.graph.flow import bodies, calls, function_graph
from tfc.graph.flow.bodies import BodyGraph
from tfc.graph.gradients import accumulation, replay
from tfc.graph.gradients.registry import register_selective
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds
from tfc.graphdef.walk import called_nodes


@register_selective("PartitionedCall", "StatefulPartitionedCall")
def _call(op: Operation, grads: list[Output | None], wanted: list[bool]) -> list[Output | None]:
    graph, inputs = op.graph, op.inputs
    functions = internals.function_defs(graph)
    name = op.type if op.type in functions else op.get_attr("f")
    if backward := _stated_gradient(op, name):
        filled = [
            accumulation.zeros_for(y) if dy is None else dy for y, dy in zip(op, grads, strict=True)
        ]
        # The call may also pass strides of tapes, which the stated gradient knows nothing of.
        count = len(functions[backward].signature.output_arg)
        name = building.unique_name(graph, "call")
        stated = calls.add_call(graph, backward, [*inputs[:count], *filled], name)
        return [*stated, *[None] * (len(inputs) - count)]
    forward = function_graph.import_function(graph, name, inputs, [x.shape for x in inputs])
    nodes = called_nodes([op.node_def], functions)
    # The tapes of a loop have no fixed length, which XLA needs.
    if not calls.is_compiled(functions[name]) or any(n.op in kinds.WHILES for n in nodes):
        return replay.through(op, forward, inputs, grads, wanted)
    body = BodyGraph(graph, compiled=True)
    with body.entered():
        found = replay.through(op, forward, inputs, grads, wanted)
    results = [grad for grad in found if grad is not None]
    captured = bodies.captured_by([body])
    definition = body.to_function("gradient", results, captured)
    calls.mark_compiled(definition, f"{name}_gradient")
    internals.add_function(graph, definition)
    outputs = iter(
        calls.add_call(
            graph, definition.signature.name, captured, building.unique_name(graph, "call")
        )
    )
    return [
        None if grad is None else function_graph.copy_static_info(next(outputs), grad)
        for grad in found
    ]


def _stated_gradient(op: Operation, name: str) -> str | None:
    attr = internals.function_defs(op.graph)[name].attr
    if function_graph.GRADIENT in attr:
        return str(attr[function_graph.GRADIENT].s.decode())
    if op.type != name:
        return None
    # TensorFlow 1 lists the gradients of directly called functions in the graph's library.
    stated = building.root(op.graph).to_graph_def().library.gradient
    return next((pair.gradient_func for pair in stated if pair.function_name == name), None)
