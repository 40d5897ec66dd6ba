"""Sparse and ragged tensors, as embedding look-ups use them. Only their values have gradients."""

from __future__ import annotations

from itertools import islice
from typing import Any

from tfc.arrays.sizes import rank_of, shape_of
from tfc.graph import internals
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, cast, conj, total
from tfc.graph.operation import Operation, Output
from tfc.graphdef import messages
from tfc.handles import dtypes


@register_gradient(
    "RaggedFillEmptyRows",
    "RaggedGather",
    "RaggedTensorToSparse",
    "RaggedTensorToTensor",
    "SparseConcat",
    "SparseFillEmptyRows",
    "SparseReorder",
    "SparseSlice",
    "SparseSplit",
    zeros=False,
)
def _moved(op: Operation, *grads: Output | None) -> Grads:
    """These only move values about, so the same op on serial numbers shows where each went."""
    g, inputs = op.graph, op.inputs
    serials, count = {}, g.constant(0, dtypes.int64)
    for i, x in enumerate(inputs):
        if x.dtype.is_floating or x.dtype.is_complex:
            end = count + g.size(x, out_type=dtypes.int64)
            serials[i], count = g.reshape(g.range(count, end, 1), shape_of(x)), end
    places = _again(op, [serials.get(i, x) for i, x in enumerate(inputs)])
    summed = total(
        g.unsorted_segment_sum(grad, place, count)
        for grad, place in zip(grads, places, strict=True)
        if grad is not None
    )
    return [
        g.gather_v2(summed, serials[i], 0) if i in serials else None for i in range(len(inputs))
    ]


def _again(op: Operation, inputs: list[Output]) -> Operation:
    """Add an op like `op` on inputs of other dtypes."""
    record, node, rest = internals.op_record(op.graph, op.type), op.node_def, iter(inputs)
    arguments: list[Any] = [
        list(islice(rest, node.attr[x.number_attr].i)) if x.number_attr else next(rest)
        for x in record.inputs
    ]
    inferred = {name for x in record.inputs for name in (x.type_attr, x.number_attr)}
    stated = {k: messages.attribute(node, k) for k in record.attributes if k not in inferred}
    return op.graph.op(op.type, *arguments, **stated)


@register_gradient("SparseAdd")
def _add(op: Operation, _: None, grad: Output, __: None) -> Grads:
    first, second = op.graph.sparse_add_grad(grad, op.inputs[0], op.inputs[3], op[0])
    return None, first, None, None, second, None, None


@register_gradient("SparseTensorDenseAdd")
def _dense_add(op: Operation, grad: Output) -> Grads:
    return None, op.graph.gather_nd(grad, op.inputs[0]), None, grad


@register_gradient("SparseReduceSum")
def _reduce_sum(op: Operation, grad: Output) -> Grads:
    g, (indices, _, shape, axes) = op.graph, op.inputs
    rank = g.size(shape)
    reduced = g.equal(g.range(0, rank, 1)[:, None], g.reshape(axes, [1, -1]) % rank)
    kept = 1 - cast(g.any(reduced, 1), dtypes.int64)
    spread = g.reshape(grad, shape * kept + 1 - kept)
    return None, g.gather_nd(spread, indices * kept), None, None


@register_gradient("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def _with_dense(op: Operation, grad: Output) -> Grads:
    g, (indices, values, shape, dense) = op.graph, op.inputs
    # The dense side is broadcast: it lacks the first axes, and has one place along some others.
    own = shape_of(dense, dtypes.int64)
    padded = g.concat_v2(
        [g.fill([g.size(shape) - rank_of(dense)], g.constant(1, own.dtype)), own], 0
    )
    places = g.minimum(indices, padded - 1)
    picked = conj(g.gather_nd(g.reshape(dense, padded), places))
    by_values = by_picked = grad
    if op.type.endswith("Mul"):
        by_values, by_picked = grad * picked, grad * conj(values)
    elif op.type.endswith("Div"):
        by_values, by_picked = grad / picked, -grad * conj(op[0]) / picked
    return None, by_values, None, g.reshape(g.scatter_nd(places, by_picked, padded), own)


@register_gradient("SparseSoftmax")
def _softmax(op: Operation, grad: Output) -> Grads:
    g, indices = op.graph, op.inputs[0]
    distinct, rows = g.unique_v2(indices[:, :-1], [0])
    sums = g.unsorted_segment_sum(grad * op[0], rows, g.shape(distinct)[0])
    return None, op[0] * (grad - g.gather_v2(sums, rows, 0)), None
