"""A layer norm is found in any spelling, and held as one node while scales fold in."""

from __future__ import annotations

import numpy as np

from tfc.graphdef import kinds
from tfc.graphdef.editor import Rule
from tfc.graphdef.messages import Node, attribute
from tfc.handles import dtypes
from tfc.passes.optimize import evaluation, layers, recognition
from tfc.passes.optimize.layers import LAYER_NORM
from tfc.passes.optimize.network import Network


def _replace(network: Network, node: Node, found: recognition.LayerNorm) -> str:
    scale, shift = network.constant(node, found.scale), network.constant(node, found.shift)
    norm = network.apply(node, LAYER_NORM, found.source, scale, shift, epsilon=found.epsilon)
    network.replace(node, norm)
    return "Recognised {nodes:layer norm}."


def _from_arithmetic(network: Network, node: Node) -> str | None:
    found = recognition.layer_norm_after(network, node) if layers.computes_in_floats(node) else None
    return None if found is None else _replace(network, *found)


def _from_batch_norm(network: Network, node: Node) -> str | None:
    """Keras 2 writes a layer norm as a training batch norm in which every row is a channel."""
    shape = network.shape(node.input[0])
    if not attribute(node, "is_training") or layers.has_channels_last(node):
        return None
    if shape is None or len(shape) != 4 or shape[::3] != (1, 1) or not isinstance(shape[2], int):
        return None
    if evaluation.outputs_read(network, node) != [node.name] or not layers.computes_in_floats(node):
        return None
    for edge, wanted in zip(node.input[1:3], (1, 0), strict=True):
        source = network.nodes.get(edge)
        value = network.value(source.input[1] if source and source.op == "Fill" else edge)
        if value is None or (value != wanted).any():
            return None
    rows = network.reshape(node, node.input[0], shape[1:3])
    ones, zeros = (network.constant(node, np.full(shape[2], number)) for number in (1, 0))
    norm = network.apply(node, LAYER_NORM, rows, ones, zeros, epsilon=attribute(node, "epsilon"))
    network.replace(node, network.reshape(node, norm, shape))
    return "Recognised {nodes:layer norm}."


def _as_stock_ops(network: Network, node: Node) -> str:
    x, scale, shift = node.input[:3]
    last = network.constant(node, [-1], dtypes.int32)

    def apply(op: str, *inputs: str) -> str:
        return network.apply(node, op, *inputs, **({"keep_dims": True} if op == "Mean" else {}))

    centred = apply("Sub", x, apply("Mean", x, last))
    variance = apply("Mean", apply("Square", centred), last)
    epsilon = network.constant(node, attribute(node, "epsilon"))
    normal = apply("Mul", centred, apply("Rsqrt", apply("AddV2", variance, epsilon)))
    return apply("AddV2", apply("Mul", normal, scale), shift)


def _spell_out(network: Network, node: Node) -> str:
    network.replace(node, _as_stock_ops(network, node))
    return "Wrote {nodes:layer norm} with fewer ops."


AS_STOCK_OPS = Rule({LAYER_NORM}, _spell_out)
RULES = [
    Rule({"Rsqrt", "Sqrt", "Pow"}, _from_arithmetic),
    Rule(kinds.BATCH_NORMS, _from_batch_norm),
]
