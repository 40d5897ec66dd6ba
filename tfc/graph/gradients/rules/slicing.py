"""Cutting, joining and padding."""

from __future__ import annotations

from tfc.arrays.sizes import dim, is_static, shape_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.broadcasting import unbroadcast
from tfc.graph.gradients.rules.common import (
    Grads,
    attrs,
    cast,
    first_only,
    integers,
    known,
    sum_all,
)
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_MAX_PAD_RANK = 6


@register_gradient("Concat", "ConcatV2")
def _concat(op: Operation, grad: Output) -> Grads:
    g, parts = op.graph, list(op.inputs)
    axis = integers(parts.pop(0 if op.type == "Concat" else -1))
    sizes = [dim(part, axis) for part in parts]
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
    g, (x, *bounds) = op.graph, op.inputs
    if (margins := _margins(op)) is None:
        shape = shape_of(x, bounds[0].dtype)
        return first_only(
            op, g.op("StridedSliceGrad", shape, *bounds, grad, **attrs(op, *_MASKS))[0]
        )
    # On the CPU, Pad is many times faster than StridedSliceGrad.
    pads, new_axes, dropped_axes = margins
    if new_axes:
        grad = g.squeeze(grad, squeeze_dims=new_axes)
    for axis in dropped_axes:
        grad = g.expand_dims(grad, axis)
    return first_only(op, g.pad(grad, pads) if any(map(any, pads)) else grad)


def _margins(op: Operation) -> tuple[list[list[int]], list[int], list[int]] | None:
    """Describe a slice that is one static block, else return None.

    Gives what is cut from both ends of each axis, the result's new axes, and the input's lost ones.
    """
    x, *bounds = op.inputs
    shape, (begins, ends, strides) = x.shape, map(known, bounds)
    if shape is None or len(shape) > _MAX_PAD_RANK or None in (begins, ends, strides):
        return None
    masks = attrs(op, *_MASKS).values()
    flags = [[bool(mask >> i & 1) for mask in masks] for i in range(len(begins))]
    spare = len(shape) - sum(not (is_rest or is_new) for _, _, is_rest, is_new, _ in flags)
    pads: list[list[int]] = []
    new_axes: list[int] = []
    dropped_axes: list[int] = []
    for begin, end, stride, flag in zip(begins, ends, strides, flags, strict=True):
        from_start, to_end, is_rest, is_new, is_dropped = flag
        if is_rest:
            pads += [[0, 0]] * spare
        elif is_new:
            new_axes.append(len(pads) + len(new_axes) - len(dropped_axes))
        elif stride == 1 and from_start and to_end and not is_dropped:
            pads.append([0, 0])
        elif stride != 1 or (size := shape[len(pads)]) is None:
            return None
        elif is_dropped:
            dropped_axes.append(len(pads))
            pads.append([begin % size, size - begin % size - 1])
        else:
            kept = range(size)[None if from_start else begin : None if to_end else end]
            pads.append([kept.start, size - kept.start - len(kept)])
    return pads + [[0, 0]] * (len(shape) - len(pads)), new_axes, dropped_axes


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
