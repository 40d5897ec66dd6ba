"""Nodes for the table alone: one for several, or a copy with what its row must know.

The network keeps its own, since libtensorflow may yet be given them.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tfc.capi import protos
from tfc.graphdef import kinds, messages
from tfc.graphdef.checks import guards
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.handles import dtypes
from tfc.passes.lower.table import ACTIVATION, PRELU
from tfc.passes.optimize import recognition, windows
from tfc.passes.optimize.network import Network

_ENDS_ACTIVATION = kinds.Kind("Mul (Real)?Div Reciprocal Add(V2)? Sub Maximum Minimum ClipByValue")


def stand_in(network: Network, node: Node, producer: int) -> Node | None:
    """Return what to ask the table about in a node's place."""
    if node.op in _ENDS_ACTIVATION and attribute(node, "T") is dtypes.float32:
        if found := recognition.activation_at(network, node):
            return _like(node, ACTIVATION, [found.source], name=found.name, alpha=found.slope)
        return _sloped_maximum(network, node) if node.op == "Maximum" else None
    if node.op == "BatchToSpaceND" and (conv := windows.dilated_at(network, node, producer)):
        conv.name = node.name
        return _like(conv, conv.op, conv.input, _from_blocks=True)
    if node.op == "MaxPool":
        is_rectified = windows.is_not_negative(network, node.input[0])
        return _like(node, node.op, data_inputs(node), _not_negative=is_rectified)
    if node.op in kinds.CHECKS:
        given = (network.constant_value(x) for x in data_inputs(node) if x not in network.arrays)
        texts = (x.item() for x in given if x is not None and x.size == 1 and x.dtype.hasobject)
        words = " ".join(f"[{text.decode(errors='replace')}]" for text in texts)
        return _like(node, node.op, data_inputs(node), _words=words)
    return None


def is_disguised_zero(network: Network, node: Node) -> bool:
    """Whether this is the axis by which a guard hides a shape from TensorFlow's optimiser."""
    if node.op != "Cast" or not guards.is_part(node.name):
        return False
    check = network.nodes.get(node.input[0])
    value = network.value(check.input[0]) if check and check.op == "CheckNumerics" else None
    return value is not None and value.shape == () and bool(value == 0)


def _like(node: Node, op: str, inputs: Iterable[str], /, **attrs: Any) -> Node:
    edges = [*inputs, *messages.control_inputs(node)]
    other = protos.NodeDef(name=node.name, op=op, input=edges, attr=node.attr)
    messages.set_attributes(other, attrs)
    return other


def _sloped_maximum(network: Network, node: Node) -> Node | None:
    """max(x, slope * x) is a parametric rectifier if no slope is above 1, or 0."""
    for x, other in (node.input[:2], node.input[1::-1]):
        product, shape = network.private_source(other), network.shape(x)
        if product is None or product.op != "Mul" or x not in product.input or shape is None:
            continue
        edge = product.input[int(product.input[0] == x)]
        if (slopes := network.value(edge)) is None or not ((slopes <= 1) & (slopes != 0)).all():
            continue
        pairs = zip(slopes.shape[::-1], shape[::-1], strict=False)
        if 0 < slopes.ndim <= len(shape) <= 4 and all(n in (1, dim) for n, dim in pairs):
            return _like(node, PRELU, [x, edge])
    return None
