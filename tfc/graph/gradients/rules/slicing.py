"""Cutting, joining and padding."""

from __future__ import annotations

from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.broadcasting import unbroadcast
from tfc.graph.gradients.rules.common import (
    Grads,
    attrs,
    cast,
    first_only,
    integers,
    is_static,
    known,
    shape_of,
    size_of,
    sum_all,
)
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@register_gradient("Concat", "ConcatV2")
def _concat(op: Operation, grad: Output) -> Grads:
    g, parts = op.graph, list(op.inputs)
    axis = integers(parts.pop(0 if op.type == "Concat" else -1))
    sizes = [size_of(part, axis) for part in parts]
    grads = g.split_v(grad, sizes, axis, len(parts))
    return [None, *grads] if op.type == "Concat" else [*grads, None]


@register_gradient("Split")
def _split(op: Operation, *grads: Output) -> Grads:
    return None, _joined(grads, op.inputs[0])


@register_gradient("SplitV")
def _split_v(op: Operation, *grads: Output) -> Grads:
    return _joined(grads, op.inputs[2]), None, None


def _joined(grads: tuple[Output, ...], axis: Output) -> Output:
    return axis.graph.concat_v2(grads, axis) if len(grads) > 1 else grads[0]


@register_gradient("Pack")
def _pack(op: Operation, grad: Output) -> Grads:
    return op.graph.unpack(grad, len(op.inputs), axis=op.get_attr("axis"))


@register_gradient("Unpack")
def _unpack(op: Operation, *grads: Output) -> Output:
    return op.graph.pack(grads, axis=op.get_attr("axis"))


@register_gradient("Slice")
def _slice(op: Operation, grad: Output) -> Grads:
    g, (x, begin, _) = op.graph, op.inputs
    before = cast(begin, dtypes.int32)
    after = shape_of(x) - shape_of(op[0] if is_static(op[0]) else grad) - before
    return g.pad(grad, g.pack([before, after], axis=1)), None, None


@register_gradient("StridedSlice")
def _strided_slice(op: Operation, grad: Output) -> Grads:
    x, *bounds = op.inputs
    shape = shape_of(x, bounds[0].dtype)
    spread = op.graph.op("StridedSliceGrad", shape, *bounds, grad, **attrs(op, *_MASKS))
    return first_only(op, spread[0])


@register_gradient("StridedSliceGrad")
def _strided_slice_grad(op: Operation, grad: Output) -> Grads:
    picked = op.graph.op("StridedSlice", grad, *op.inputs[1:4], **attrs(op, *_MASKS))
    return None, None, None, None, picked[0]


@register_gradient("TensorStridedSliceUpdate")
def _strided_slice_update(op: Operation, grad: Output) -> Grads:
    g, (_, *bounds, value), masks = op.graph, op.inputs, attrs(op, *_MASKS)
    picked = g.op("StridedSlice", grad, *bounds, **masks)[0]
    rest = g.op(op.type, grad, *bounds, g.zeros_like(picked), **masks)[0]
    return rest, None, None, None, unbroadcast(picked, value, picked)


@register_gradient("Pad", "PadV2")
def _pad(op: Operation, grad: Output) -> Grads:
    g, (x, paddings, *filler) = op.graph, op.inputs
    amounts = known(paddings)
    if amounts:
        inner = grad[tuple(slice(before, -after or None) for before, after in amounts)]
    else:
        inner = g.slice(grad, paddings[:, 0], shape_of(x, paddings.dtype))
    if not filler:
        return inner, None
    return inner, None, sum_all(grad - g.pad(inner, paddings))
