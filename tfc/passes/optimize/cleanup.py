"""Removing what does nothing: copies, neutral arithmetic and repeated work."""

from __future__ import annotations

from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Changes, Rule
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import edge_to
from tfc.passes.optimize import evaluation
from tfc.passes.optimize.network import Network

_DROPPED = "Dropped {nodes} that changed nothing."
_NEUTRAL = {"Mul": 1, "RealDiv": 1, "Add": 0, "AddV2": 0, "Sub": 0}


def _drop_copy(network: Network, node: Node) -> str | None:
    if messages.control_inputs(node) or network.is_wanted(node.name):
        return None
    if node.op == "Cast" and attribute(node, "SrcT") != attribute(node, "DstT"):
        return None
    moved = {edge_to(node.name, index): edge for index, edge in enumerate(node.input)}
    read = evaluation.outputs_read(network, node)
    if not read or any(_gives_reference(network, edge) for edge in node.input):
        return None
    network.rewire(moved)
    network.remove_unread([node.name])
    return _DROPPED


def _gives_reference(network: Network, edge: str) -> bool:
    source = network.source(edge)
    return source is None or source.op in kinds.GIVES_REF


def _drop_neutral(network: Network, node: Node) -> str | None:
    """x * 1 and x + 0."""
    inputs = data_inputs(node)
    for x, other in [inputs] if node.op in ("Sub", "RealDiv") else [inputs, inputs[::-1]]:
        value = network.value(other)
        if value is not None and value.ndim == 0 and value == _NEUTRAL[node.op]:
            return _bypass(network, node, x)
    return None


def _bypass(network: Network, node: Node, edge: str) -> str | None:
    if _gives_reference(network, edge) or not evaluation.outputs_read(network, node):
        return None
    network.replace(node, edge)
    return _DROPPED


def _drop_transpose(network: Network, node: Node) -> str | None:
    order = network.value(node.input[1])
    if order is None or order.tolist() != list(range(len(network.shape(node.input[0]) or ()))):
        return None
    return _bypass(network, node, node.input[0]) if order.size else None


def merge_repeats(network: Network, changes: Changes) -> None:
    """Keep one of the nodes that compute the same from the same inputs."""
    seen: dict[object, list[Node]] = {}
    for name, node in list(network.nodes.items()):
        array = network.arrays.get(name)
        if array is not None and array.size <= 8 and not array.dtype.hasobject:
            contents: object = array.shape, array.dtype, array.tobytes()
        elif node.op in kinds.FOLDABLE:
            contents = None
        else:
            continue
        alike = seen.setdefault((node.op, node.device, *node.input[:], contents), [])
        first = next((other.name for other in alike if other.attr == node.attr), None)
        if first is None:
            alike.append(node)
        elif not network.is_wanted(name):
            edges = evaluation.outputs_read(network, node)
            network.rewire({edge: edge.replace(name, first, 1) for edge in edges})
            network.remove_unread([name])
            if array is None:
                changes.note("Merged {nodes} that repeated another.", name)


RULES = [
    Rule(kinds.COPIES | kinds.Kind("Cast PlaceholderWithDefault"), _drop_copy),
    Rule(_NEUTRAL, _drop_neutral),
]
TRANSPOSES = Rule({"Transpose"}, _drop_transpose)
