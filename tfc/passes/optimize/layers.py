"""Finding a linear layer, and folding the arithmetic around it into its weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Rule
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.passes.optimize import evaluation, inference, sizes
from tfc.passes.optimize.network import Network

LAYER_NORM = "_LayerNorm"  # No op, but a node that stands for one until kernels are chosen.
_LINEAR = kinds.CONVOLUTIONS | kinds.Kind("MatMul Conv2DBackpropInput")
AFFINE = kinds.BATCH_NORMS | kinds.Kind("Add AddV2 Sub Mul RealDiv BiasAdd")
_ENDS_LAYER = _LINEAR | kinds.RESHAPES | kinds.Kind(f"BiasAdd {LAYER_NORM}")
_MOST_COPIED = 2**16  # Elements of weights that several layers share.


class Layer(NamedTuple):
    """An op that is linear in its constant weights, with the channels last, and what follows it."""

    node: Node
    weights: Array
    bias: Array | None
    reshape: Node | None  # It splits the rows or the columns of a matrix.

    @property
    def channels(self) -> int:
        shape: tuple[int, ...] = self.weights.shape
        if self.node.op == "DepthwiseConv2dNative":
            return shape[2] * shape[3]
        return shape[2 if self.node.op == "Conv2DBackpropInput" else -1]


class Affine(NamedTuple):
    """source * scale + shift."""

    source: str
    scale: Array
    shift: Array


def computes_in_floats(node: Node) -> bool:
    """Whether other rounding is harmless here. With 16 bits it is not."""
    return attribute(node, "T") in (dtypes.float32, dtypes.float64)


def has_channels_last(node: Node) -> bool:
    return bool(attribute(node, "data_format", "C").endswith("C"))


def layer_at(network: Network, node: Node | None) -> Layer | None:
    """Return the layer that a linear op, or the BiasAdd after one, completes."""
    bias = None
    if node is not None and node.op == "BiasAdd" and has_channels_last(node):
        bias = network.value(node.input[1])
        node = None if bias is None else network.private_source(node.input[0])
    if node is None or (node.op not in _LINEAR and node.op != LAYER_NORM):
        return None
    weights = network.value(node.input[1])
    plain = (
        has_channels_last(node) and computes_in_floats(node) and not attribute(node, "transpose_b")
    )
    if weights is None or not weights.size or not plain or messages.control_inputs(node):
        return None
    if node.op == LAYER_NORM:
        return Layer(node, weights, network.value(node.input[2]), None) if bias is None else None
    layer = Layer(node, weights, bias, None)
    return layer if bias is None or bias.shape == (layer.channels,) else None


def behind_reshape(network: Network, edge: str) -> tuple[Node | None, Node | None]:
    """Return the node that only `edge`'s reader needs, and the Reshape between them, if any."""
    source = network.private_source(edge)
    if source is not None and source.op in kinds.RESHAPES:
        return network.private_source(source.input[0]), source
    return source, None


def reshaped_again(network: Network, edge: str, reshape: Node | None) -> str:
    return edge if reshape is None else network.copy(reshape, [edge, *data_inputs(reshape)[1:]])


def affine_at(network: Network, node: Node | None) -> Affine | None:
    """Return what a node does, if it scales and shifts one tensor by constants."""
    if node is None or node.op not in AFFINE or not computes_in_floats(node):
        return None
    if not has_channels_last(node) or messages.control_inputs(node):
        return None
    values = [network.value(edge) for edge in node.input]
    known = [value.astype(float) for value in values if value is not None and value.size <= 2**16]
    if len(known) != len(values) - 1 or not all(np.isfinite(value).all() for value in known):
        return None
    one, zero, is_first = np.ones(()), np.zeros(()), values[0] is None
    x = node.input[0 if is_first else 1]
    if node.op in kinds.BATCH_NORMS:
        is_inference = not attribute(node, "is_training") and is_first
        if not is_inference or evaluation.outputs_read(network, node) != [node.name]:
            return None
        gamma, beta, mean, variance = known
        scale = gamma / np.sqrt(variance + attribute(node, "epsilon"))
        return Affine(x, scale, beta - mean * scale)
    (constant,) = known
    if node.op == "Sub":
        return Affine(x, one, -constant) if is_first else Affine(x, -one, constant)
    if node.op == "RealDiv":
        return Affine(x, 1 / constant, zero) if is_first and constant.all() else None
    if node.op == "Mul":
        return Affine(x, constant, zero)
    return Affine(x, one, constant) if is_first or node.op != "BiasAdd" else None


def per_channel(value: Array, shape: sizes.Dims | None, channels: int) -> Array | None:
    """Return a constant as one number per channel. The last axes of `shape` are the channels."""
    if value.ndim == 0:
        return np.full(channels, value)
    if shape is None or value.ndim > len(shape):
        return None
    for count in range(1, len(shape) + 1):
        tail = tuple(dim for dim in shape[-count:] if isinstance(dim, int))
        if len(tail) == count and sizes.product(tail) == channels:
            own = value.shape[-count:]
            fits = all(a in (1, b) for a, b in zip(own[::-1], tail[::-1], strict=False))
            if fits and value.size == np.prod(own):
                return np.broadcast_to(value.reshape(own), tail).ravel()
    return None


def _scaled(network: Network, layer: Layer, scale: Array) -> str | None:
    """Return the layer's weights times `scale`, unless that costs much memory or overflows."""
    edge: str = layer.node.input[1]
    if (scale == 1).all():
        return edge
    if layer.weights.size > _MOST_COPIED and network.private_source(edge) is None:
        return None
    if not 1e-20 < np.abs(scale).max() < 1e20:
        return None
    return network.constant(layer.node, layer.weights * scale.astype(layer.weights.dtype))


def _fold_into_layer_before(network: Network, node: Node) -> str | None:
    sources = (network.nodes.get(edge) for edge in node.input[:2])
    if not any(source is not None and source.op in _ENDS_LAYER for source in sources):
        return None
    if (affine := affine_at(network, node)) is None:
        return None
    source, reshape = behind_reshape(network, affine.source)
    layer = layer_at(network, source)
    if layer is None or (node.op == "BiasAdd" and layer.bias is None and reshape is None):
        return None
    shape, op = network.shape(affine.source), layer.node.op
    scale, shift = (per_channel(x, shape, layer.channels) for x in (affine.scale, affine.shift))
    if scale is None or shift is None:
        return None
    axes = {"DepthwiseConv2dNative": layer.weights.shape[2:], "Conv2DBackpropInput": (-1, 1)}
    if (weights := _scaled(network, layer, scale.reshape(axes.get(op, -1)))) is None:
        return None
    bias = shift if layer.bias is None else layer.bias * scale + shift
    first, _, *rest = layer.node.input
    if op == LAYER_NORM:
        result = network.copy(layer.node, [first, weights, network.constant(node, bias)])
    else:
        result = network.copy(layer.node, [first, weights, *rest])
        if bias.any():
            result = network.apply(node, "BiasAdd", result, network.constant(node, bias))
    network.replace(node, reshaped_again(network, result, reshape))
    return "Folded {nodes:batch norm, scale or bias op} into the weights before."


def _fold_into_layer_after(network: Network, node: Node) -> str | None:
    """x * s + b is (x + b / s) * s, and a convolution can do the product, zero padding or not."""
    layer = layer_at(network, node)
    if layer is None:
        return None
    x, count = node.input[0], layer.weights.shape[-2]
    scale, shift = np.ones(count), np.zeros(count)
    while affine := affine_at(network, network.private_source(x)):
        shape = network.shape(affine.source)
        if not shape or shape[-1] != count or shape != network.shape(x):
            break
        inner, offset = (per_channel(v, shape, count) for v in (affine.scale, affine.shift))
        if inner is None or offset is None or np.abs(inner).min() < 1e-10:
            break
        x, scale, shift = affine.source, scale * inner, shift + scale * offset
    if (scale == 1).all() or (weights := _scaled(network, layer, scale[:, None])) is None:
        return None
    if shift.any():
        offsets = shift / scale
        is_one_number = (offsets == offsets[0]).all()
        constant = network.constant(node, offsets[0] if is_one_number else offsets)
        x = network.apply(node, "AddV2" if is_one_number else "BiasAdd", x, constant)
    network.replace(node, network.copy(node, [x, weights]))
    return "Folded the scaling of the input into the weights of {nodes:layer}."


def _as_matrix_product(network: Network, node: Node) -> str | None:
    """Write every product with constant weights as one MatMul, which the other rules know."""
    flipped = attribute(node, "transpose_b" if node.op == "MatMul" else "adj_y")
    if node.op == "MatMul" and not flipped:
        return None
    inputs = data_inputs(node)
    weights, shape = network.value(inputs[-1]), network.shape(inputs[0])
    if len(inputs) != 2 or weights is None or not weights.size or not computes_in_floats(node):
        return None
    if flipped and (weights.ndim != 2 or network.private_source(inputs[1]) is None):
        return None
    if node.op == "MatMul":
        plain = network.constant(node, np.ascontiguousarray(weights.T))
        network.replace(node, network.copy(node, [inputs[0], plain], transpose_b=False))
        return "Transposed the weights of {nodes:MatMul op} once."
    weights = np.ascontiguousarray(weights.T) if flipped else weights
    summed = _summed_axes(node, shape, weights)
    if shape is None or not summed or shape[-summed:] != weights.shape[:summed]:
        return None
    rows, width = shape[:-summed], int(np.prod(weights.shape[:summed]))
    is_matrix = weights.ndim == 2 and summed == 1 and not flipped
    matrix = inputs[1] if is_matrix else network.constant(node, weights.reshape(width, -1))
    flat = network.reshape(node, inputs[0], (sizes.product(rows), width))
    product = network.apply(node, "MatMul", flat, matrix)
    network.replace(node, network.reshape(node, product, rows + weights.shape[summed:], inputs[0]))
    return "Wrote {nodes:dense layer} as a plain matrix product."


def _summed_axes(node: Node, shape: sizes.Dims | None, weights: Array) -> int:
    """Return how many last axes of the input are summed with the first of the weights."""
    if node.op != "Einsum":
        return int(weights.ndim == 2 and not attribute(node, "adj_x") and len(shape or ()) > 1)
    terms = inference.einsum_terms(node, [shape, weights.shape])
    if terms is None or any(len(set(term)) < len(term) for term in terms):
        return 0
    x, w, result = terms
    count = len(set(x) & set(w))
    return count if count and x[-count:] == w[:count] and x[:-count] + w[count:] == result else 0


RULES = [
    Rule(kinds.MATRIX_PRODUCTS | kinds.Kind("Einsum"), _as_matrix_product),
    Rule(AFFINE, _fold_into_layer_before),
]
INPUT_SCALE = Rule(kinds.CONVOLUTIONS, _fold_into_layer_after)
