"""Picking and placing elements by index. Every gradient is dense."""

from __future__ import annotations

from tfc.arrays.sizes import Size, dim, rank_of, shape_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.broadcasting import unbroadcast
from tfc.graph.gradients.rules.common import Grads, cast, first_only, integers, keep_rows, sum_all
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes


def _ungather(grad: Output, shape: Output, indices: Output, axis: Size, batch: Size) -> Output:
    """Add `grad` into zeros of `shape`, at `indices` along `axis`, below `batch` shared axes."""
    g = grad.graph
    if isinstance(axis, int) and axis == 0:
        return g.unsorted_segment_sum(grad, indices, shape[0])
    spans = shape[:batch], shape[batch:axis], shape[axis + 1 :], shape_of(indices)[batch:]
    batches, outer, inner, picks = (g.prod(span, 0) for span in spans)
    length = shape[axis]
    # With the picks next to the batch, one sum over rows serves every axis and batch.
    rows = g.transpose(g.reshape(grad, [batches, outer, picks, inner]), [0, 2, 1, 3])
    starts = g.range(0, batches, 1)[:, None] * length
    ids = g.reshape(cast(indices, dtypes.int32), [batches, picks]) + starts
    summed = g.unsorted_segment_sum(rows, ids, batches * length)
    summed = g.transpose(g.reshape(summed, [batches, length, outer, inner]), [0, 2, 1, 3])
    return g.reshape(summed, shape)


def _policy(op: Operation) -> dict[str, str]:
    """Return the keyword by which `op` ignores indices that are out of range, if it does."""
    ignores = op.attrs.get("bad_indices_policy") == "IGNORE"
    return {"bad_indices_policy": "IGNORE"} if ignores else {}


def _picked(op: Operation, x: Output, indices: Output) -> Output:
    return op.graph.op("GatherNd", x, indices, **_policy(op))[0]


def _batch_dims(op: Operation) -> Size:
    count = op.get_attr("batch_dims")
    return count if count >= 0 else count + rank_of(op.inputs[1])


@register_gradient("Gather")
def _gather(op: Operation, grad: Output) -> Grads:
    x, indices = op.inputs
    return op.graph.unsorted_segment_sum(grad, indices, dim(x, 0)), None


@register_gradient("GatherV2")
def _gather_v2(op: Operation, grad: Output) -> Grads:
    x, indices, axis = op.inputs
    position = integers(axis)
    if not isinstance(position, int) or position < 0:
        position %= rank_of(x)
    return first_only(op, _ungather(grad, shape_of(x), indices, position, _batch_dims(op)))


def _variable_shape(op: Operation) -> Output:
    g, handle = op.graph, op.inputs[0]
    shape = handle.operation.get_attr("shape") if handle.operation.type == "VarHandleOp" else None
    if shape is None or None in shape:
        return g.variable_shape(handle)
    return g.constant(shape, dtypes.int32, name="shape")


@register_gradient("ResourceGather")
def _resource_gather(op: Operation, grad: Output) -> Grads:
    batch = _batch_dims(op)
    return _ungather(grad, _variable_shape(op), op.inputs[1], batch, batch), None


@register_gradient("GatherNd", "ResourceGatherNd")
def _gather_nd(op: Operation, grad: Output) -> Grads:
    x, indices = op.inputs
    shape = shape_of(x) if op.type == "GatherNd" else _variable_shape(op)
    return op.graph.op("ScatterNd", indices, grad, cast(shape, indices.dtype), **_policy(op))[
        0
    ], None


@register_gradient("TopKV2")
def _top_k(op: Operation, grad: Output, _: None) -> Grads:
    x = op.inputs[0]
    last = rank_of(x) - 1
    return first_only(op, _ungather(grad, shape_of(x), cast(op[1], dtypes.int32), last, last))


@register_gradient("NthElement")
def _nth_element(op: Operation, grad: Output) -> Grads:
    g, x = op.graph, op.inputs[0]
    winners = cast(g.equal(x, g.expand_dims(op[0], -1)), x.dtype)
    return winners * g.expand_dims(grad / g.sum(winners, -1), -1), None


@register_gradient("ScatterNd")
def _scatter_nd(op: Operation, grad: Output) -> Grads:
    return None, _picked(op, grad, op.inputs[0]), None


@register_gradient("TensorScatterAdd", "ScatterNdNonAliasingAdd", "TensorScatterSub")
def _scatter_add(op: Operation, grad: Output) -> Grads:
    picked = _picked(op, grad, op.inputs[1])
    return grad, None, -picked if op.type == "TensorScatterSub" else picked


@register_gradient("TensorScatterUpdate")
def _scatter_update(op: Operation, grad: Output) -> Grads:
    g, indices = op.graph, op.inputs[1]
    picked = _picked(op, grad, indices)
    return g.op(op.type, grad, indices, g.zeros_like(picked), **_policy(op))[0], None, picked


@register_gradient("TensorScatterMax", "TensorScatterMin")
def _scatter_extreme(op: Operation, grad: Output) -> Grads:
    g, (x, indices, updates) = op.graph, op.inputs
    kept = cast(g.equal(x, op[0]), x.dtype)
    taken = cast(g.equal(updates, _picked(op, op[0], indices)), x.dtype)
    share = grad / g.op("TensorScatterAdd", kept, indices, taken, **_policy(op))[0]
    return kept * share, None, taken * _picked(op, share, indices)


@register_gradient("SparseToDense")
def _sparse_to_dense(op: Operation, grad: Output) -> Grads:
    g, (indices, _, values, _) = op.graph, op.inputs
    picked = g.gather_nd(grad, g.reshape(indices, [-1, rank_of(op[0])]))
    rest = sum_all(grad) - g.sum(picked, 0)
    return None, None, unbroadcast(picked, values, picked), rest


@register_gradient("DynamicPartition")
def _partition(op: Operation, *grads: Output) -> Grads:
    g, (x, partitions) = op.graph, op.inputs
    places = g.reshape(g.range(0, g.size(partitions), 1), shape_of(partitions))
    merged = g.dynamic_stitch(g.dynamic_partition(places, partitions, len(grads)), grads)
    return g.reshape(merged, shape_of(x)), None


@register_gradient("DynamicStitch", "ParallelDynamicStitch")
def _stitch(op: Operation, grad: Output) -> Grads:
    g, inputs = op.graph, op.inputs
    indices = inputs[: len(inputs) // 2]
    # Where an index repeats the last value wins, so stitch serial numbers to see which did.
    serials, start = [], g.constant(0)
    for part in indices:
        serials.append(g.reshape(start + g.range(0, g.size(part), 1), shape_of(part)))
        start += g.size(part)
    winners = g.dynamic_stitch(indices, serials)
    grads = []
    for part, serial in zip(indices, serials, strict=True):
        won = g.equal(g.gather_v2(winners, part, 0), serial)
        grads.append(keep_rows(won, g.gather_v2(grad, part, 0)))
    return [None] * len(indices) + list(grads)
