"""Max and average pooling."""

from __future__ import annotations

import math
from typing import Any

from tfc.arrays.sizes import dims, shape_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, attrs, first_only, reshape_like
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes

_WINDOW = ("ksize", "strides", "padding", "data_format")


def _window(op: Operation) -> dict[str, Any]:
    if op.type.endswith("V2"):  # These take the size and the strides as their last inputs.
        *_, ksize, strides = op.inputs
        return {"ksize": ksize, "strides": strides, **attrs(op, "padding", "data_format")}
    explicit = ("explicit_paddings",) if op.get_attr("padding") == "EXPLICIT" else ()
    return attrs(op, *_WINDOW, *explicit)


def _named(op: Operation, suffix: str) -> str:
    """Return the op type of the same family that ends in `suffix`, such as "GradGrad"."""
    stem, version, _ = op.type.replace("Grad", "").partition("V2")
    return stem + suffix + version


@register_gradient("AvgPool", "AvgPool3D")
def _avg_pool(op: Operation, grad: Output) -> Output:
    return op.graph.op(_named(op, "Grad"), shape_of(op.inputs[0]), grad, **_window(op))[0]


@register_gradient("AvgPoolGrad", "AvgPool3DGrad")
def _avg_pool_grad(op: Operation, grad: Output) -> Grads:
    return None, op.graph.op(_named(op, ""), grad, **_window(op))[0]


@register_gradient("MaxPool", "MaxPoolV2", "MaxPool3D")
def _max_pool(op: Operation, grad: Output) -> Grads:
    g, x, window = op.graph, op.inputs[0], _window(op)
    if op.type == "MaxPool" and window["data_format"] == "NHWC" and window["ksize"][3] > 1:
        # No kernel undoes pooling over channels, so lay each group of them out as a row.
        row = [1, 1, window["ksize"][3], 1]
        y, grad = (g.reshape(tensor, [-1, 1, 1, 1]) for tensor in (op[0], grad))
        routed = g.max_pool_grad(g.reshape(x, [-1, *row[1:]]), y, grad, row, row, "VALID")
        return [reshape_like(routed, x)]
    return first_only(op, _to_maxima(op, x, op[0], grad))


def _to_maxima(op: Operation, x: Output, y: Output, grad: Output) -> Output:
    """Give each window's gradient to its first maximum."""
    g, window = op.graph, _window(op)
    if "3D" not in op.type:
        return g.op(_named(op, "Grad"), x, y, grad, **window)[0]
    # MaxPool3DGrad gives it to every value within 1e-5 of that. So pool planes, then through them.
    axes = [0, 1, 2, 3, 4] if window["data_format"] == "NDHWC" else [0, 2, 3, 4, 1]
    size, strides = ([window[key][axis] for axis in axes[1:4]] for key in ("ksize", "strides"))
    if axes[1] != 1:
        x, y, grad = (g.transpose(tensor, axes) for tensor in (x, y, grad))
    batch, depth, height, width, channels = dims(x, 5)
    _, steps, rows, columns, _ = dims(y, 5)
    within = [1, *size[1:], 1], [1, *strides[1:], 1], window["padding"]
    through = [1, size[0], 1, 1], [1, strides[0], 1, 1], window["padding"]
    planes = g.reshape(x, [batch * depth, height, width, channels])
    pooled = g.max_pool(planes, *within)
    stacked = g.reshape(pooled, [batch, depth, rows * columns, channels])
    y, grad = (g.reshape(t, [batch, steps, rows * columns, channels]) for t in (y, grad))
    grad = g.max_pool_grad(stacked, y, grad, *through)
    grad = g.reshape(grad, [batch * depth, rows, columns, channels])
    grad = g.reshape(g.max_pool_grad(planes, pooled, grad, *within), shape_of(x))
    return grad if axes[1] == 1 else g.transpose(grad, [0, 4, 1, 2, 3])


@register_gradient("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")
def _max_pool_grad(op: Operation, grad: Output) -> Grads:
    g, (x, y, _, *rest), window = op.graph, op.inputs, _window(op)
    if flat := window.pop("explicit_paddings", None):  # The second-order kernel takes none.
        pads = [flat[i : i + 2] for i in range(0, len(flat), 2)]
        x, grad, window["padding"] = g.pad_v2(x, pads, -math.inf), g.pad(grad, pads), "VALID"
    picked = g.op(_named(op, "GradGrad"), x, y, grad, **window)[0]
    return [None, None, picked] + [None] * len(rest)


@register_gradient("MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad")
def _max_pool_grad_grad(op: Operation, grad: Output) -> Grads:
    x, y, _, *rest = op.inputs
    return [None, None, _to_maxima(op, x, y, grad)] + [None] * len(rest)


@register_gradient("MaxPoolWithArgmax")
def _max_pool_with_argmax(op: Operation, grad: Output, _: None) -> Output:
    g, places = op.graph, op[1]
    shape = shape_of(op.inputs[0], places.dtype)
    if not op.get_attr("include_batch_in_index"):
        places += g.reshape(g.range(0, shape[0], 1) * g.prod(shape[1:], 0), [-1, 1, 1, 1])
    return g.reshape(g.unsorted_segment_sum(grad, places, g.prod(shape, 0)), shape)


@register_gradient("FractionalMaxPool")
def _fractional_max_pool(op: Operation, grad: Output, *_: None) -> Output:
    options = attrs(op, "overlapping")
    return op.graph.fractional_max_pool_grad(op.inputs[0], op[0], grad, op[1], op[2], **options)


@register_gradient("FractionalAvgPool")
def _fractional_avg_pool(op: Operation, grad: Output, *_: None) -> Output:
    shape, options = shape_of(op.inputs[0], dtypes.int64), attrs(op, "overlapping")
    return op.graph.fractional_avg_pool_grad(shape, grad, op[1], op[2], **options)
