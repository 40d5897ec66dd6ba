"""Convolutions: 2-D, 3-D, depthwise and transposed.

A convolution ties together an image, a filter and a result, and is linear in each. Each of its
three ops computes one corner from the other two, so the gradient of any is the other two ops.
"""

from __future__ import annotations

from typing import Any

from tfc.arrays.sizes import Size, dims, larger, shape_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, attrs
from tfc.graph.operation import Operation, Output

# The ops that give the result, the image and the filter.
_PLANAR = ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter")
_SOLID = ("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2")
_DEPTHWISE = (
    "DepthwiseConv2dNative",
    "DepthwiseConv2dNativeBackpropInput",
    "DepthwiseConv2dNativeBackpropFilter",
)
_FORWARD, _TRANSPOSED, _FILTER = zip(_PLANAR, _SOLID, _DEPTHWISE, strict=True)
_FAMILIES = {name: family for family in (_PLANAR, _SOLID, _DEPTHWISE) for name in family}


@register_gradient(*_FORWARD)
def _forward(op: Operation, grad: Output) -> Grads:
    image, kernel = op.inputs
    return _backward(op, image, kernel, grad)


@register_gradient(*_TRANSPOSED)
def _transposed(op: Operation, grad: Output) -> Grads:
    _, kernel, result = op.inputs
    forward = op.graph.op(_FAMILIES[op.type][0], grad, kernel, **_options(op))[0]
    return None, _backward(op, grad, kernel, result)[1], forward


@register_gradient(*_FILTER)
def _filter_gradient(op: Operation, grad: Output) -> Grads:
    image, _, result = op.inputs
    forward = op.graph.op(_FAMILIES[op.type][0], image, grad, **_options(op))[0]
    return _backward(op, image, grad, result)[0], None, forward


def _options(op: Operation) -> dict[str, Any]:
    names = ["strides", "padding", "data_format", "dilations"]
    if op.get_attr("padding") == "EXPLICIT":
        names.append("explicit_paddings")
    return attrs(op, *names)


def _backward(op: Operation, image: Output, kernel: Output, grad: Output) -> tuple[Output, Output]:
    """Return the gradients of the image and the filter, given that of the result.

    The CPU's gradient kernels take no dilations, no groups, and no explicit padding with channels
    first, so those forms are put in terms of the ones that they do take.
    """
    family, options = _FAMILIES[op.type], _options(op)
    solve = _dilated if max(options["dilations"]) > 1 else _grouped
    is_simple = solve is _grouped and options["padding"] != "EXPLICIT"
    if is_simple or options["data_format"].endswith("C"):
        return solve(family, options, image, kernel, grad)
    g, rank = op.graph, len(options["strides"])
    order = [0, *range(2, rank), 1]
    for name in ("strides", "dilations"):
        options[name] = [options[name][axis] for axis in order]
    if pads := options.get("explicit_paddings"):
        options["explicit_paddings"] = [pads[2 * axis + end] for axis in order for end in (0, 1)]
    options["data_format"] = "".join(options["data_format"][axis] for axis in order)
    image, grad = g.transpose(image, order), g.transpose(grad, order)
    by_image, by_kernel = solve(family, options, image, kernel, grad)
    return g.transpose(by_image, [0, rank - 1, *range(1, rank - 1)]), by_kernel


def _dilated(
    family: tuple[str, ...], options: dict[str, Any], image: Output, kernel: Output, grad: Output
) -> tuple[Output, Output]:
    """Deal the pixels out to one image per phase of the dilation, where the filter is dense."""
    g, rank = image.graph, len(options["strides"])
    rates, strides = options["dilations"][1:-1], options["strides"][1:-1]
    image_sizes, kernel_sizes = dims(image, rank), dims(kernel, rank)
    image_pads, grad_pads, places = [], [], []
    for axis, (rate, stride) in enumerate(zip(rates, strides, strict=True), 1):
        size, span = image_sizes[axis], (kernel_sizes[axis - 1] - 1) * rate + 1
        before, after = _padding(options, axis, size, span, stride)
        extra = -(size + before + after) % rate
        image_pads.append([before, after + extra])
        grad_pads.append([0, extra])
        places.append(size + before + after - span + 1)
    if max(strides) > 1:
        # A stride only drops results, so put zeros where it did.
        batch, *_, channels = dims(grad, rank)
        full = [batch, *places, channels]
        grad = g.strided_slice_grad(full, [0] * rank, full, options["strides"], grad)
    dense = {"strides": [1] * rank, "padding": "VALID", "data_format": options["data_format"]}
    phases = g.space_to_batch_nd(image, rates, image_pads)
    grad = g.space_to_batch_nd(grad, rates, grad_pads)
    by_phases, by_kernel = _grouped(family, dense, phases, kernel, grad)
    return g.batch_to_space_nd(by_phases, rates, image_pads), by_kernel


def _padding(
    options: dict[str, Any], axis: int, size: Size, span: Size, stride: int
) -> tuple[Size, Size]:
    if options["padding"] == "SAME":
        both = larger((size - 1) // stride * stride + span - size, 0)
        return both // 2, both - both // 2
    pads = options.get("explicit_paddings")
    return (pads[2 * axis], pads[2 * axis + 1]) if pads else (0, 0)


def _grouped(
    family: tuple[str, ...], options: dict[str, Any], image: Output, kernel: Output, grad: Output
) -> tuple[Output, Output]:
    g, axis = image.graph, -1 if options["data_format"].endswith("C") else 1
    image_shape, kernel_shape = image.shape, kernel.shape
    channels = image_shape[axis] if image_shape else None
    depth = kernel_shape[-2] if kernel_shape else None
    if not channels or not depth or channels == depth:
        return _plain(family, options, image, kernel, grad)
    strides = options["strides"]
    if family is _PLANAR and depth == 1 and strides[2] == strides[1 if axis == -1 else 3]:
        height, width, _, outputs = dims(kernel, 4)
        stacked = g.reshape(kernel, [height, width, channels, outputs // channels])
        by_image, by_kernel = _plain(_DEPTHWISE, options, image, stacked, grad)
        return by_image, g.reshape(by_kernel, [height, width, 1, outputs])
    count = channels // depth
    groups = g.split(axis, image, count), g.split(-1, kernel, count), g.split(axis, grad, count)
    pairs = [_plain(family, options, *group) for group in zip(*groups, strict=True)]
    by_images, by_kernels = zip(*pairs, strict=True)
    return g.concat_v2(by_images, axis), g.concat_v2(by_kernels, -1)


def _plain(
    family: tuple[str, ...], options: dict[str, Any], image: Output, kernel: Output, grad: Output
) -> tuple[Output, Output]:
    g = image.graph
    by_image = g.op(family[1], shape_of(image), kernel, grad, **options)
    by_kernel = g.op(family[2], image, shape_of(kernel), grad, **options)
    return by_image[0], by_kernel[0]


@register_gradient("Dilation2D")
def _morphological(op: Operation, grad: Output) -> Grads:
    options = attrs(op, "strides", "rates", "padding")
    parts = ("Dilation2DBackpropInput", "Dilation2DBackpropFilter")
    return [op.graph.op(part, *op.inputs, grad, **options)[0] for part in parts]
