"""What a stage for tfc's own kernels calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import edge_to
from tfc.native.calls import Call, Calls, Layer
from tfc.native.lrn import Window
from tfc.passes.lower.support import Support, output_types


def calls_of(
    support: Support,
    layers: Mapping[str, Layer],
    nodes: list[Node],
    inputs: list[str],
    outputs: list[str],
) -> Calls:
    """`layers` has what each recurrent node computes."""
    network, calls = support.network, list[Call]()
    for node in nodes:
        job = _window(node) if node.op == "LRN" else layers.get(node.name)
        edges = [edge_to(node.name, index) for index in range(len(output_types(node)))]
        calls.append(Call(node.name, job, data_inputs(node), edges))
    made = {*inputs, *(edge for call in calls for edge in call.outputs)}
    constants: dict[str, Any] = {
        # A view would keep the whole file in memory.
        edge: network.arrays[edge].copy()
        if edge in network.arrays
        else network.constant_value(edge)
        for call in calls
        for edge in call.inputs
        if edge not in made
    }
    return Calls({edge: support.known_shape(edge) for edge in inputs}, constants, calls, outputs)


def _window(node: Node) -> Window:
    radius = attribute(node, "depth_radius")
    return Window((3,), radius, radius, *(attribute(node, x) for x in ("bias", "alpha", "beta")))
