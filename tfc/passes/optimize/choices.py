"""Dropping a choice that always goes one way, and dropout that keeps everything."""

from __future__ import annotations

from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Rule
from tfc.graphdef.messages import Node, data_inputs
from tfc.passes.optimize.layers import computes_in_floats
from tfc.passes.optimize.network import Network


def _number(network: Network, edge: str) -> object:
    value = network.value(edge)
    return None if value is None or value.ndim else value.item()


def _is_noise(network: Network, edge: str) -> bool:
    """Whether a tensor is uniform from 0 up to 1, which it never reaches."""
    node = network.nodes.get(edge)
    return node is not None and node.op == "RandomUniform" and not messages.control_inputs(node)


def _keeps_all(network: Network, edge: str) -> bool:
    """Whether a tensor is `noise >= 0` or `floor(1 + noise)`, as a mask of any type."""
    node = network.nodes.get(edge)
    if node is None or messages.control_inputs(node):
        return False
    if node.op == "Cast":
        return _keeps_all(network, node.input[0])
    if node.op == "GreaterEqual":
        return _is_noise(network, node.input[0]) and _number(network, node.input[1]) == 0
    total = network.nodes.get(node.input[0]) if node.op == "Floor" else None
    if total is None or total.op not in kinds.ADDITIONS or not computes_in_floats(total):
        return False
    orders = (total.input[:], total.input[::-1]) if len(total.input) == 2 else ()
    return any(_is_noise(network, x) and _number(network, other) == 1 for x, other in orders)


def _stands_for(network: Network, node: Node, edge: str) -> bool:
    """Let `edge` take a node's place, unless the node may broadcast it."""
    shape = network.shape(edge)
    # In a branch or a loop, another input may be what keeps the node there.
    if network.is_framed or shape is None or shape != network.shape(node.name):
        return False
    network.replace(node, edge)
    return True


def _choose(network: Network, node: Node) -> str | None:
    condition, yes, no = data_inputs(node)
    choice = _keeps_all(network, condition) or _number(network, condition)
    if choice is not None and _stands_for(network, node, yes if choice else no):
        return "Dropped {nodes:choice} that always went one way."
    return None


def _drop_mask(network: Network, node: Node) -> str | None:
    inputs = data_inputs(node)
    for x, mask in (inputs, inputs[::-1]):
        if _keeps_all(network, mask) and _stands_for(network, node, x):
            return "Dropped {nodes:dropout} that kept everything."
    return None


RULES = [Rule({"Select", "SelectV2"}, _choose), Rule({"Mul"}, _drop_mask)]
