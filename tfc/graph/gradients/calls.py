"""Gradients of function calls, and those that a graph states as a function."""

from __future__ import annotations

from tfc.errors import GradientError
from tfc.graph import building, internals
from tfc.graph.flow import bodies, calls, function_graph
from tfc.graph.flow.bodies import BodyGraph
from tfc.graph.gradients import accumulation, replay
from tfc.graph.gradients.registry import register_selective
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds
from tfc.graphdef.stated_gradients import GRADIENT, mark_of
from tfc.graphdef.walk import called_nodes


@register_selective("PartitionedCall", "StatefulPartitionedCall")
def _call(op: Operation, grads: list[Output | None], wanted: list[bool]) -> list[Output | None]:
    graph, inputs = op.graph, op.inputs
    functions = internals.function_defs(graph)
    name = op.type if op.type in functions else op.get_attr("f")
    if backward := _stated_gradient(op, name):
        if backward not in functions:
            raise GradientError(
                f"the graph names {backward!r} as the gradient of {op.name!r}, but does not hold "
                "that function. Write the file again, or cut the path with Graph.stop_gradient."
            )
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
    if GRADIENT in attr:
        return str(attr[GRADIENT].s.decode())
    if op.type != name:
        return None
    # TensorFlow 1 lists the gradients of directly called functions in the graph's library.
    stated = building.root(op.graph).to_graph_def().library.gradient
    return next((pair.gradient_func for pair in stated if pair.function_name == name), None)


@register_selective(GRADIENT)
def _marked(op: Operation, grads: list[Output | None], wanted: list[bool]) -> list[Output | None]:
    """The gradient of a node with a mark; see `graphdef.stated_gradients`."""
    graph, inputs, mark = op.graph, op.inputs, mark_of(op.node_def)
    assert mark is not None
    problem = f"the gradient that the graph states for {op.name!r}, {mark.function!r},"
    function = internals.function_defs(graph).get(mark.function)
    if (
        function is None
        or len(function.signature.input_arg) != len(mark.arguments)
        or len(function.signature.output_arg) != len(mark.targets)
        or not all(-len(inputs) <= i < len(op) for i in mark.arguments)
        or not all(0 <= i < len(inputs) for i in mark.targets)
    ):
        raise GradientError(f"{problem} is missing or does not fit it, so the file is damaged")
    like = [op[i] if i >= 0 else inputs[~i] for i in mark.arguments]
    body = function_graph.import_function(graph, mark.function, like, [x.shape for x in like])
    arguments: list[Output | None] = []
    for i, x, parameter in zip(mark.arguments, like, body.parameters, strict=True):
        if not parameter.consumers and parameter not in body.results:
            arguments.append(None)
        elif x.dtype is not parameter.dtype:
            raise GradientError(f"{problem} reads a variable, and the graph was frozen since")
        elif i < 0:
            arguments.append(x)
        else:
            arguments.append(accumulation.zeros_for(x) if grads[i] is None else grads[i])
    used = [k for k, i in enumerate(mark.targets) if wanted[i]]
    results = calls.inline(graph, body, arguments, used)
    found = {mark.targets[k]: result for k, result in zip(used, results, strict=True)}
    return [found.get(i) for i in range(len(inputs))]
