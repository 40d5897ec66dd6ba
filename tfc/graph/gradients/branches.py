"""Gradients of branches: If and Case, and TensorFlow 1's Switch and Merge."""

from __future__ import annotations

from typing import NoReturn

from tfc.errors import GradientError
from tfc.graph import building
from tfc.graph.flow import branches, function_graph
from tfc.graph.flow.bodies import BodyGraph
from tfc.graph.gradients import accumulation, replay
from tfc.graph.gradients.registry import register_gradient, register_selective
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes


@register_selective("If", "StatelessIf", "Case", "StatelessCase")
def _choice(op: Operation, grads: list[Output | None], wanted: list[bool]) -> list[Output | None]:
    graph, (selector, *inputs) = op.graph, op.inputs
    kind = op.type.removeprefix("Stateless")
    if kind == "If":
        names = [op.get_attr("then_branch"), op.get_attr("else_branch")]
    else:
        names = op.get_attr("branches")
    backward, found = [BodyGraph(graph) for _ in names], []
    for name, body in zip(names, backward, strict=True):
        forward = function_graph.import_function(graph, name, inputs, [x.shape for x in inputs])
        with body.entered(), graph.name_scope(None):
            found.append(replay.through(op, forward, inputs, grads, wanted[1:]))
    examples = {i: grad for column in found for i, grad in enumerate(column) if grad is not None}
    if not examples:
        return [None] * len(wanted)
    for body, column in zip(backward, found, strict=True):
        for i, example in examples.items():
            if column[i] is None:
                with body.entered(), building.only_on(graph, example.device):
                    column[i] = accumulation.zeros_for(inputs[i], example.dtype)
    results = [[grad for grad in column if grad is not None] for column in found]
    outputs = iter(
        branches.choose(graph, selector, backward, results, building.unique_name(graph, kind), kind)
    )
    return [None, *(next(outputs) if i in examples else None for i in range(len(inputs)))]


@register_gradient("Switch", "RefSwitch", zeros=False)
def _switch(op: Operation, *grads: Output | None) -> list[Output | None]:
    graph = op.graph
    dtype = next(grad.dtype for grad in grads if grad is not None)

    def zeros(y: Output) -> Output:
        # Unlike a constant, these exist only if their side was taken.
        return (
            accumulation.zeros_for(y, dtype) if y.dtype is dtypes.resource else graph.zeros_like(y)
        )

    sides = [zeros(y) if grad is None else grad for y, grad in zip(op, grads, strict=True)]
    return [graph.merge(sides).output, None]


@register_gradient("Merge", "RefMerge")
def _merge(op: Operation, grad: Output, _: None) -> list[Output]:
    graph = op.graph
    return [graph.switch(grad, graph.equal(op[1], i)).output_true for i in range(len(op.inputs))]


@register_gradient("Exit", "RefExit", "Enter", "RefEnter", "NextIteration", "RefNextIteration")
def _frame(op: Operation, grad: Output) -> NoReturn:
    raise GradientError(
        f"{op.type} {op.name!r} belongs to a loop of Switch and Merge ops, as TensorFlow 1 and "
        "WhileParams build them, and such a loop has no gradient. Build it with Graph.while_loop, "
        "or cut the path with Graph.stop_gradient."
    )
