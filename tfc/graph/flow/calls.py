"""Ops that call a graph's functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfc.capi import protos
from tfc.graph import effects, internals
from tfc.graph.description import OperationDescription
from tfc.graph.flow import bodies
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_XLA = "_XlaMustCompile"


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
