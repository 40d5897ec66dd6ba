"""Loops that libtensorflow accepts, and then crashes or hangs in. Damaged files hold them.

A loop is only made whole in a GraphDef, so these checks look at the nodes around it.
"""

from __future__ import annotations

from collections.abc import Iterable

from tfc.graphdef import kinds, tensors
from tfc.graphdef.editor import Body, Functions
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import node_name, split_name
from tfc.graphdef.walk import closure

PARTS = kinds.WHILES | kinds.MERGES | kinds.BACK_EDGES | kinds.Kind("LoopCond")
_ELEMENTWISE = (kinds.COMPARISONS | kinds.LOGICAL | kinds.ADDITIONS) | kinds.Kind(
    "Sub Identity Enter Merge Switch NextIteration"
)
_NOT_ONE_VALUE = "has a condition that is not one value"


def problem(node: Node, body: Body, functions: Functions) -> str | None:
    """Say what is wrong with one of a loop's `PARTS`, if anything is."""
    if node.op in kinds.WHILES:
        return _functional_loop(node, body, functions)
    if node.op in kinds.MERGES:
        back = back_edges(body, node.name)
        wrong = back and len(data_inputs(node)) - back > 1
        return "starts a loop from several values" if wrong else None
    return _next_iteration(node, body) if node.op in kinds.BACK_EDGES else _condition(node, body)


def back_edges(body: Body, name: str) -> int:
    """Count the inputs of a node that come from a loop's previous round."""
    sources = map(body.source, data_inputs(body.nodes[name]) if name in body.nodes else ())
    return sum(source is not None and source.op in kinds.BACK_EDGES for source in sources)


def _operands(body: Body, edges: Iterable[str]) -> list[Node]:
    """Return the nodes whose values are broadcast together into these tensors."""

    def behind(name: str) -> Iterable[str]:
        passes = name in body.nodes and body.nodes[name].op in _ELEMENTWISE
        return map(node_name, data_inputs(body.nodes[name])) if passes else ()

    return [body.nodes[n] for n in closure(map(node_name, edges), behind) if n in body.nodes]


def _any_non_scalar(nodes: Iterable[Node]) -> bool:
    values = (n.attr["value"] for n in nodes if n.op in kinds.CONSTANTS and "value" in n.attr)
    return any(tensors.size_of(value.tensor) != 1 for value in values)


def _condition(node: Node, body: Body) -> str | None:
    operands = _operands(body, data_inputs(node))
    for operand in operands:
        for source, position in map(split_name, data_inputs(operand)):
            if position and back_edges(body, source):
                return "tests the position that a Merge reports, in place of its value"
    return _NOT_ONE_VALUE if _any_non_scalar(operands) else None


def _next_iteration(node: Node, body: Body) -> str | None:
    """Unless a Switch holds a value back, it circles for good, deaf to timeouts and closing."""
    seen, pending = {node.name}, [node]
    while pending:  # Not a closure: the first Switch ends the search, and it is usually near.
        for name in set(map(node_name, pending.pop().input)) - seen:
            seen.add(name)
            source = body.nodes.get(name)
            if source is None or source.op in kinds.SWITCHES:
                return None
            if source.op not in kinds.ENTERS and not back_edges(body, name):
                pending.append(source)
    return "goes on whatever the loop's condition says"


def _functional_loop(node: Node, outer: Body, functions: Functions) -> str | None:
    names = [attribute(node, "cond"), attribute(node, "body")]
    if not all(name in functions.defs for name in names):
        return None
    cond, step = map(functions.body, names)
    tested = _operands(cond, cond.results)
    read = {operand.name for operand in tested}
    state = zip(cond.arguments, data_inputs(node), step.results, strict=False)
    for argument, start, result in state:
        if argument in read:
            tested += _operands(outer, [start]) + _operands(step, [result])
    return _NOT_ONE_VALUE if _any_non_scalar(tested) else None
