"""Moving transposes down the graph until they meet and cancel.

A channels-first graph has a pair around each convolution, which hides its batch norm.
"""

from __future__ import annotations

import numpy as np

from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Rule
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.handles import dtypes
from tfc.passes.optimize import evaluation
from tfc.passes.optimize.network import Network

_MOVED = "Moved transposes past {nodes}, so that they cancel."
_TO_FIRST = [0, 3, 1, 2]


def _order(network: Network, edge: str) -> list[int] | None:
    """Return the permutation of the Transpose that gives a tensor."""
    node = network.nodes.get(edge)
    if node is None or node.op != "Transpose" or messages.control_inputs(node):
        return None
    order = network.value(node.input[1])
    return (
        order.tolist() if order is not None and sorted(order.flat) == [*range(order.size)] else None
    )


def _transposed(network: Network, node: Node, edge: str, order: list[int]) -> str:
    return network.apply(node, "Transpose", edge, network.constant(node, order, dtypes.int32))


def _join(network: Network, node: Node) -> str | None:
    inner, outer = _order(network, node.input[0]), _order(network, node.name)
    if inner is None or outer is None or len(inner) != len(outer):
        return None
    x, order = network.nodes[node.input[0]].input[0], [inner[axis] for axis in outer]
    network.replace(node, x if order == sorted(order) else _transposed(network, node, x, order))
    return "Joined {nodes:transpose} with the one before."


def _move_past(network: Network, node: Node) -> str | None:
    inputs = data_inputs(node)
    is_elementwise = node.op in evaluation.ELEMENTWISE
    count = len(inputs) if is_elementwise else len(inputs) - 1 if node.op == "ConcatV2" else 1
    images = [edge for edge in inputs[:count] if network.value(edge) is None]
    # Others would go down the graph and never meet their inverse.
    if not images or any(_order(network, edge) != _TO_FIRST for edge in images):
        return None
    to_last, changed = np.argsort(_TO_FIRST), {}
    values = [None if edge in images else network.value(edge) for edge in inputs]
    if node.op == "BiasAdd" or node.op in kinds.BATCH_NORMS:
        if attribute(node, "data_format") != "NCHW":
            return None
        if evaluation.outputs_read(network, node) != [node.name]:
            return None
        values, changed = [None] * len(inputs), {"data_format": "NHWC"}
    elif (not is_elementwise and values[-1 if node.op == "ConcatV2" else 1] is None) or any(
        value is not None and value.ndim > 4 for value in values
    ):
        return None
    for i, (edge, value) in enumerate(zip(list(inputs), values, strict=True)):
        if edge in images:
            inputs[i] = network.nodes[edge].input[0]
        elif value is not None and i < count and value.ndim:
            moved = np.array(value, ndmin=4).transpose(to_last)
            inputs[i] = network.constant(node, np.ascontiguousarray(moved))
        elif value is not None and i == count:
            moved = np.array(_TO_FIRST)[value] if node.op == "ConcatV2" else value[to_last]
            inputs[i] = network.constant(node, moved, dtypes.as_dtype(value.dtype))
    network.replace(
        node, _transposed(network, node, network.copy(node, inputs, **changed), _TO_FIRST)
    )
    return _MOVED


_OTHERS = kinds.BATCH_NORMS | kinds.Kind("BiasAdd ConcatV2 Pad PadV2 MirrorPad")
RULES = [
    Rule({"Transpose"}, _join),
    Rule(evaluation.ELEMENTWISE, _move_past),
    Rule(_OTHERS, _move_past),
]
