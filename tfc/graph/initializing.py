"""Initialising all variables in one run, though some start from the values of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfc.errors import InvalidArgumentError
from tfc.graph import building, walk
from tfc.graph.flow import bodies, function_graph
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds
from tfc.graphdef.walk import post_order

if TYPE_CHECKING:
    from tfc.graph.graph import Graph
    from tfc.graph.variable import Variable


def assignments(graph: Graph, variables: Sequence[Variable]) -> list[Operation]:
    """Return an initialiser for each variable, which reads other variables after theirs.

    A variable's own `initializer` reads them as they are, so it is copied and not changed.
    """
    assigned: dict[Output, Operation] = {}
    later: dict[Output, Output] = {}
    seen: set[Operation] = set()

    def ordered(x: Output) -> Output:
        if x in assigned and x not in later:
            with graph.control_dependencies(assigned[x]):
                later[x] = bodies.identity(x)
        return later.get(x, x)

    for variable in variables:
        for op in post_order([variable.initial_value.operation], walk.producers, seen):
            # A loop of Switch and Merge ops is a cycle, which cannot be copied op by op.
            if (
                op.type not in kinds.ENTERS
                and (inputs := tuple(map(ordered, op.inputs))) != op.inputs
            ):
                copy = function_graph.copy_op(graph, op, inputs, op.control_inputs)
                later.update(zip(op, copy, strict=True))
        value = later.get(variable.initial_value)
        own = variable.initializer
        assigned[variable.resource] = own if value is None else variable.assign(value)
    return list(assigned.values())


def copy_to_root(value: Output, what: str) -> Output:
    """Copy the ops behind a tensor of a body to the outermost graph, which must be the target."""
    root = building.root(value.graph)
    copies: dict[Output, Output] = {}

    def inputs(op: Operation) -> Sequence[Output]:
        if op.type != "Placeholder":
            return op.inputs
        captured = [outer for outer, inner in op.graph._captures.items() if inner == op[0]]
        if not captured:
            raise InvalidArgumentError(
                f"{what} depends on a loop's state or a function's input, which has no value when "
                "variables are initialised. Start it from other values, then assign to it."
            )
        return captured

    def sources(op: Operation) -> list[Operation]:
        return [x.operation for x in inputs(op) if x.graph is not root]

    for op in post_order([value.operation], sources, set()):
        given = [copies.get(x, x) for x in inputs(op)]
        made = given if op.type == "Placeholder" else list(function_graph.copy_op(root, op, given))
        copies.update(zip(op, made, strict=True))
    return copies[value]
