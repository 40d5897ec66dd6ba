"""Giving nodes oneDNN's kernels, which this library may have even where it does not use them.

A fused kernel does a layer, its bias, a residual sum and an activation in one pass over memory.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from tfc.graphdef import kinds, messages, registry
from tfc.graphdef.editor import Body, Rule
from tfc.graphdef.kernels import kernels
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.handles import dtypes
from tfc.passes.optimize import evaluation, guards, layers, recognition, sizes
from tfc.passes.optimize.layers import Layer
from tfc.passes.optimize.network import Network

_CONV, _CONV3D, DENSE = "_MklNativeFusedConv2D", "_MklNativeFusedConv3D", "_MklNativeFusedMatMul"
_RECTIFIERS = {name: name for name in ("Relu", "Relu6", "Elu", "LeakyRelu")}
# What each kernel calls the activations that it can do after a bias, and after a sum.
_AFTER_BIAS = {
    _CONV: {**_RECTIFIERS, "HardSwish": "_FusedHardSwish", "Swish": "_MklSwish"},
    _CONV3D: _RECTIFIERS,
    DENSE: {**_RECTIFIERS, **{n: n for n in ("Sigmoid", "Tanh", "GeluExact", "GeluApproximate")}},
}
_AFTER_SUM = {_CONV: _RECTIFIERS, _CONV3D: _RECTIFIERS, DENSE: {}}
_ALONE = {"Swish": "_MklSwish", "Mish": "_MklFusedMish"}
# A oneDNN op wakes the other threads, however little it has to do. Below these sizes the plain
# kernel, which stays in one thread, is done sooner. A small dense layer stays there either way.
_LEAST_PRODUCTS, _LEAST_DENSE_PRODUCTS = 2_500_000, 200_000
_LEAST_ELEMENTS, _LEAST_SCALED_ELEMENTS = 30_000, 200_000
# What the plain kernels spend, in products: on one of a depthwise layer, and on gathering one
# number of a window whose channels do not fill a vector.
_DEPTHWISE_COST, _GATHERING_COST, _VECTOR = 10, 150, 8
# With oneDNN switched on, a stock convolution whose weights are fed gets the reference kernel. So
# weights of this size get a kernel here, and those of the other convolutions stay in the graph.
LEAST_FED_FILTER_BYTES = 2**18


@cache
def _label(op: str) -> str | None:
    """Return the label of an op's float32 CPU kernel; None if there is no such kernel."""
    found = kernels(op, "CPU") if registry.find(op) else []
    return next((kernel.label for kernel in found if kernel.accepts(T=dtypes.float32)), None)


def is_available() -> bool:
    return _label(_CONV) is not None and _label(DENSE) is not None


def can_run(node: Node, op: str) -> bool:
    """Whether this library has `op`, for the type that `node` computes in."""
    return _is_float32(node) and _label(op) is not None


def _add(network: Network, beside: Node, op: str, inputs: list[str], **attrs: Any) -> str:
    """Add a oneDNN op, with those attributes of `beside` that it has too."""
    known = registry.record(op).attributes
    kept = {key: beside.attr[key] for key in beside.attr if key in known}
    kept.update({key: value for key, value in attrs.items() if key in known})
    if _label(op):
        kept["_kernel"] = _label(op)
    return network.add_beside(beside, op, inputs, **kept)


def _fused(
    network: Network, like: Node, op: str, inputs: list[str], steps: list[str], **attrs: Any
) -> str:
    count = sum(not edge.startswith("^") for edge in inputs) - 2
    # Without `is_filter_const` the weights are reordered in every run, or a reference kernel runs.
    attrs.update(num_args=count, TArgs=[dtypes.float32] * count, is_filter_const=True)
    return _add(network, like, op, inputs, fused_ops=steps, **attrs)


def _is_float32(node: Node) -> bool:
    return attribute(node, "T") is dtypes.float32


def _is_large(network: Network, edge: str) -> bool:
    shape = network.shape(edge)
    return bool(shape) and sizes.estimate(shape or ()) >= _LEAST_ELEMENTS


def _pays(network: Network, layer: Layer) -> bool:
    node = layer.node
    shape, result = network.shape(node.input[0]), network.shape(node.name)
    if result is None or attribute(node, "transpose_a") or not np.isfinite(layer.weights.sum()):
        return False
    weights, rows = layer.weights, sizes.estimate(result[:-1])
    if node.op == "MatMul":
        return rows * weights.size >= _LEAST_DENSE_PRODUCTS

    cost = weights.size
    if node.op == "DepthwiseConv2dNative":
        cost *= _DEPTHWISE_COST
        is_dilated = set(attribute(node, "dilations")) != {1}
        is_special = is_dilated or attribute(node, "padding") == "EXPLICIT"
    else:
        is_special = node.op == "Conv2D" and (shape or [None])[-1] != weights.shape[2]
        if weights.shape[-2] % _VECTOR and weights[..., 0, 0].size > 1:
            cost += weights[..., 0].size * _GATHERING_COST
    return is_special or weights.nbytes >= LEAST_FED_FILTER_BYTES or rows * cost >= _LEAST_PRODUCTS


def _choose_layer_kernel(network: Network, node: Node) -> str | None:
    if node.op != "BiasAdd" and network.private_source(node.name):
        (reader,) = network.readers(node.name)
        if reader.op == "BiasAdd" and layers.layer_at(network, reader):
            return None  # Its turn comes with the bias.
    layer = layers.layer_at(network, node)
    if layer is None or messages.control_inputs(node) or not _is_float32(node):
        return None
    linear, (x, weights, *_) = layer.node, layer.node.input
    op = {"Conv2D": _CONV, "DepthwiseConv2dNative": _CONV, "Conv3D": _CONV3D, "MatMul": DENSE}.get(
        linear.op
    )
    if op is None or _label(op) is None or not _pays(network, layer):
        return None
    shape = network.shape(node.name)
    waits = [] if op == DENSE else guards.against_empty(network, linear, layer.weights.shape)
    if linear.op == "DepthwiseConv2dNative":
        # As a convolution with a group for each channel, it has more paddings and activations.
        x = guards.with_channels(network, linear, x, layer.weights.shape[2])
        weights = network.constant(linear, layer.weights.reshape(*layer.weights.shape[:2], 1, -1))
    bias = network.constant(node, np.zeros(layer.channels) if layer.bias is None else layer.bias)
    result = _fused(network, linear, op, [x, weights, bias, *waits], ["BiasAdd"])
    network.assume_shape(result, shape)
    network.replace(node, result)
    return "Chose oneDNN's kernel for {nodes:layer}."


def _extend(network: Network, layer: Node, step: str, *more: str, **attrs: Any) -> str:
    inputs = [*data_inputs(layer), *more, *messages.control_inputs(layer)]
    result = _fused(
        network, layer, layer.op, inputs, [*attribute(layer, "fused_ops"), step], **attrs
    )
    network.assume_shape(result, network.shape(layer.name))
    return result


def can_convolve(dense: Node) -> bool:
    """Whether a convolution's kernel can take the steps of a dense one."""
    return {*attribute(dense, "fused_ops")} <= {"BiasAdd", "Add", *_RECTIFIERS}


def as_convolution(network: Network, dense: Node, x: str) -> str:
    """Add what a dense layer gives for `x`, which is not empty, as a 1x1 convolution."""
    _, weights, bias, *summed = data_inputs(dense)
    columns, units = network.arrays[weights].shape
    # TensorFlow's optimiser would take a number of rows in one branch to hold for all of them.
    rows = sizes.unknown()
    inputs = [
        network.reshape(dense, x, (1, rows, 1, columns)),
        network.reshape(dense, weights, (1, 1, columns, units)),
        bias,
        *(network.reshape(dense, y, (1, rows, 1, units)) for y in summed),
        *messages.control_inputs(dense),
    ]
    window = {"strides": [1] * 4, "padding": "VALID"}
    result = _fused(network, dense, _CONV, inputs, attribute(dense, "fused_ops"), **window)
    return network.reshape(dense, result, (rows, units))


def _layer_behind(
    network: Network, edge: str, *, shared: bool = False
) -> tuple[Node | None, Node | None]:
    """Return the oneDNN layer that gives a tensor to nobody else, and any Reshape after it."""
    node, reshape = network.nodes.get(edge), None
    if node is not None and (shared or network.is_private(edge)) and node.op in kinds.RESHAPES:
        edge, reshape, shared = node.input[0], node, False
        node = None if messages.control_inputs(node) else network.nodes.get(edge)
    if node is None or node.op not in _AFTER_BIAS or not (shared or network.is_private(edge)):
        return None, None
    return node, reshape


def _fuse_sum(network: Network, node: Node) -> str | None:
    inputs = data_inputs(node)
    for edge, other in (inputs, inputs[::-1]) if len(inputs) == 2 else ():
        layer, reshape = _layer_behind(network, edge)
        if layer is None or attribute(layer, "fused_ops") != ["BiasAdd"]:
            continue
        # The kernel does not broadcast, and does not check.
        shape, own = network.shape(edge), network.shape(layer.name)
        if shape is None or own is None or shape != network.shape(other):
            continue
        if reshape is not None:
            if sum(isinstance(dim, sizes.Size) for dim in own) > 1:
                continue
            other = network.reshape(node, other, own)
        result = _extend(network, layer, "Add", other)
        network.replace(node, layers.reshaped_again(network, result, reshape))
        return "Fused {nodes:residual sum} with the layer before."
    return None


def _fuse_activation(network: Network, node: Node) -> str | None:
    found = recognition.activation_at(network, node) if _is_float32(node) else None
    if found is None:
        return None
    for reader in network.readers(node.name):  # A Relu may be the first half of a Relu6.
        whole = recognition.activation_at(network, reader)
        if whole is not None and whole.source == found.source:
            return None
    layer, reshape = _layer_behind(network, found.source, shared=True)
    if layer is not None and found.is_only_reader:
        steps = attribute(layer, "fused_ops")
        known = {"BiasAdd": _AFTER_BIAS, "Add": _AFTER_SUM}.get(steps[-1], {}).get(layer.op, {})
        if found.name in known:
            waits = guards.against_nan(network, layer)
            result = _extend(network, layer, known[found.name], *waits, leakyrelu_alpha=found.slope)
            network.replace(node, layers.reshaped_again(network, result, reshape))
            return "Fused {nodes:activation} with the layer before."
    op = _ALONE.get(found.name)
    if op is None or _label(op) is None or not _is_large(network, found.source):
        return None
    network.replace(node, _add(network, node, op, [found.source]))
    return "Gave {nodes:activation} a kernel of their own."


def _scale_as_layer(network: Network, node: Node) -> str | None:
    """A batch norm with no layer before it is a 1x1 depthwise one, and can take an activation."""
    affine = layers.affine_at(network, node)
    if affine is None or not _is_float32(node) or affine.scale.size < 8:
        return None
    readers = network.readers(node.name)
    if node.op == "Mul" and not (len(readers) == 1 and layers.affine_at(network, readers[0])):
        return None  # A product alone, as in a PReLU, is as quick as it is.
    shape = network.shape(affine.source)
    if shape is None or len(shape) != 4 or shape[-1] != affine.scale.size:
        return None
    scale, shift = (layers.per_channel(x, shape, affine.scale.size) for x in affine[1:])
    if scale is None or shift is None or sizes.estimate(shape) < _LEAST_SCALED_ELEMENTS:
        return None
    weights = network.constant(node, scale.reshape(1, 1, -1, 1))
    window = {"strides": [1] * 4, "padding": "VALID"}
    result = network.apply(node, "DepthwiseConv2dNative", affine.source, weights, **window)
    network.replace(node, network.apply(node, "BiasAdd", result, network.constant(node, shift)))
    return "Wrote {nodes:lone batch norm} as a layer."


def columns(network: Network) -> Rule[Network]:
    """oneDNN works along the rows of an image, and a sequence may be stored as one column.

    Where the width is not known, it is taken for 1 if no window of the network reaches sideways.
    """
    filters = [node.input[1] for node in network.nodes.values() if node.op == _CONV]
    windows = [network.arrays[name].shape[:2] for name in filters]
    is_sequence = any(h > 1 for h, _ in windows) and all(w == 1 for _, w in windows)

    def turn(network: Network, node: Node) -> str | None:
        _, height, width, _ = network.shape(node.name) or [None] * 4
        is_column = width == 1 if isinstance(width, int) else is_sequence
        return _turn(network, node) if is_column and height != 1 else None

    return Rule({_CONV}, turn)


def _turn(network: Network, node: Node) -> str:
    x, weights, bias, *summed = data_inputs(node)
    order = [0, 2, 1, 3]

    def turned(edge: str) -> str:
        return network.apply(node, "Transpose", edge, network.constant(node, order, dtypes.int32))

    attrs = {key: np.take(attribute(node, key), order).tolist() for key in ("strides", "dilations")}
    if attribute(node, "padding") == "EXPLICIT":
        padding = np.reshape(attribute(node, "explicit_paddings"), (4, 2))
        attrs["explicit_paddings"] = padding[order].ravel().tolist()
    weights = network.constant(node, network.arrays[weights].swapaxes(0, 1))
    inputs = [turned(x), weights, bias, *map(turned, summed), *messages.control_inputs(node)]
    network.replace(node, turned(_add(network, node, node.op, inputs, **attrs)))
    return "Turned the one column of {nodes:convolution} into a row."


def _suits_softmax(network: Network, node: Node) -> bool:
    """oneDNN works along each row, which is slow for short ones."""
    width = (network.shape(node.name) or [0])[-1]
    return isinstance(width, sizes.Size) or width >= 32


def _suits_pool(network: Network, node: Node) -> bool:
    shape = network.shape(node.name)
    is_static = shape is not None and all(isinstance(n, int) and n > 0 for n in shape[1:])
    return is_static and attribute(node, "ksize")[::3] == attribute(node, "strides")[::3] == [1, 1]


def _suits_product(network: Network, node: Node) -> bool:
    """Only products of stacks of matrices that are known to fit, and need no broadcast."""
    shapes = [network.shape(edge) or () for edge in data_inputs(node)]
    if len(shapes) != 2 or len(shapes[0]) != len(shapes[1]) or len(shapes[0]) < 3:
        return False
    if node.op != "Einsum":
        return shapes[0][:-2] == shapes[1][:-2]
    *terms, result = attribute(node, "equation").replace("->", ",").split(",")
    if any(len(set(term)) != len(shapes[0]) or "." in term for term in terms):
        return False
    first, second = (
        dict(zip(t, shape, strict=True)) for t, shape in zip(terms, shapes, strict=True)
    )
    shared = first.keys() & second.keys()
    return first.keys() ^ second.keys() <= set(result) and all(
        first[k] == second[k] for k in shared
    )


# For a stock op, oneDNN's twin of it and where that is the faster.
_TWINS = {
    "Softmax": ("_MklSoftmax", _suits_softmax),
    "AvgPool": ("_MklNativeAvgPool", _suits_pool),
    "Einsum": ("_MklEinsum", _suits_product),
    "BatchMatMulV2": ("_MklBatchMatMulV2", _suits_product),
}


def _choose_twin_kernel(network: Network, node: Node) -> str | None:
    op, suits = _TWINS[node.op]
    if not (can_run(node, op) and _is_large(network, node.input[0]) and suits(network, node)):
        return None
    network.replace(node, _add(network, node, op, data_inputs(node)))
    return "Chose oneDNN's kernel for {nodes:other op}."


def _avoid_reference_kernel(body: Body, node: Node) -> str | None:
    """TensorFlow hands every Conv2D to oneDNN when that is switched on, but never a Conv.

    Without AVX-512, oneDNN has only a reference kernel for weights that are not constant.
    """
    inputs = data_inputs(node)
    weights = body.source(inputs[1])
    if weights is None or weights.op == "Const" or not can_run(node, "Conv"):
        return None
    if not layers.has_channels_last(node):
        return None
    rank, dtype = len(attribute(node, "strides")), node.attr["T"]
    checked = [
        body.add_beside(node, "EnsureShape", [x], T=dtype, shape=[None] * rank) for x in inputs
    ]
    kept = ("strides", "padding", "explicit_paddings", "dilations")
    body.become(node, "Conv", checked, T=dtype, **{k: node.attr[k] for k in kept if k in node.attr})
    return "Kept {nodes:convolution} with changing weights from oneDNN's reference kernel."


CHANGING_WEIGHTS = Rule({"Conv2D", "Conv3D"}, _avoid_reference_kernel)
LONE_SCALES = Rule(kinds.BATCH_NORMS | kinds.Kind("Mul"), _scale_as_layer)
KERNELS = [
    Rule(kinds.CONVOLUTIONS | kinds.Kind("MatMul BiasAdd"), _choose_layer_kernel),
    Rule(kinds.ADDITIONS | kinds.Kind("AddN"), _fuse_sum),
    Rule(evaluation.ELEMENTWISE, _fuse_activation),
    Rule(_TWINS, _choose_twin_kernel),
]
