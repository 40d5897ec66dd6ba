"""Reductions over rows that share a segment id."""

from __future__ import annotations

from tfc.arrays.sizes import dim
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, cast, conj, first_only, keep_rows, where
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes

_SPARSE = ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN")


def _to_rows(op: Operation, values: Output) -> Output:
    """Give each row the value of its segment, and zero to rows that a negative id leaves out."""
    g, ids = op.graph, op.inputs[1]
    if not op.type.startswith("Unsorted"):
        return g.gather_v2(values, ids, 0)
    return keep_rows(ids >= 0, g.gather_v2(values, g.maximum(ids, 0), 0))


def _reduced(op: Operation, kind: str, rows: Output) -> Output:
    """Reduce other rows over the segments of `op`."""
    stem = op.type[: op.type.index("Segment")]
    return op.graph.op(f"{stem}Segment{kind}", rows, *op.inputs[1:])[0]


@register_gradient("SegmentSum", "UnsortedSegmentSum")
def _sum(op: Operation, grad: Output) -> Grads:
    return first_only(op, _to_rows(op, grad))


@register_gradient("SegmentMean")
def _mean(op: Operation, grad: Output) -> Grads:
    counts = _reduced(op, "Sum", op.graph.ones_like(op.inputs[0]))
    return first_only(op, _to_rows(op, op.graph.div_no_nan(grad, counts)))


@register_gradient("SegmentMax", "SegmentMin", "UnsortedSegmentMax", "UnsortedSegmentMin")
def _extreme(op: Operation, grad: Output) -> Grads:
    g, x = op.graph, op.inputs[0]
    winners = cast(g.equal(x, _to_rows(op, op[0])), x.dtype)
    share = g.div_no_nan(grad, _reduced(op, "Sum", winners))
    return first_only(op, winners * _to_rows(op, share))


@register_gradient("SegmentProd", "UnsortedSegmentProd")
def _prod(op: Operation, grad: Output) -> Grads:
    g, x = op.graph, op.inputs[0]
    zero = g.equal(x, 0)
    factors, flags = g.select_v2(zero, 1, x), cast(zero, dtypes.int32)
    no_other_zero = g.equal(_to_rows(op, _reduced(op, "Sum", flags)), flags)
    others = _to_rows(op, _reduced(op, "Prod", factors)) / factors
    return first_only(op, _to_rows(op, grad) * conj(where(no_other_zero, others)))


@register_gradient(*_SPARSE, *(f"{name}WithNumSegments" for name in _SPARSE))
def _sparse(op: Operation, grad: Output) -> Grads:
    x, indices, ids, *_ = op.inputs
    op_type = op.type.removesuffix("WithNumSegments") + "Grad"
    return first_only(op, op.graph.op(op_type, grad, indices, ids, dim(x, 0))[0])


@register_gradient(*(f"{name}Grad" for name in _SPARSE))
def _sparse_grad(op: Operation, grad: Output) -> Grads:
    dy, indices, ids, _ = op.inputs
    op_type = op.type.removesuffix("Grad") + "WithNumSegments"
    return first_only(op, op.graph.op(op_type, grad, indices, ids, dim(dy, 0))[0])
