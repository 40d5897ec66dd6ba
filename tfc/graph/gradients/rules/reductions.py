"""Reductions and running totals."""

from __future__ import annotations

import math

from tfc.arrays.sizes import rank_of, shape_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, cast, conj, known, real, where
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes


def _static_axes(op: Operation) -> list[int] | None:
    x, axes = op.inputs
    shape, value = x.shape, known(axes)
    if shape is None or value is None:
        return None
    return sorted({axis % len(shape) for axis in (value if isinstance(value, list) else [value])})


def _axes(op: Operation) -> Output:
    g, (x, axes) = op.graph, op.inputs
    return g.reshape(cast(axes, dtypes.int32), [-1]) % g.maximum(rank_of(x), 1)


def _aligned(op: Operation, y: Output) -> Output:
    """Put the reduced axes back into `y`, so that it broadcasts against the input."""
    if op.get_attr("keep_dims"):
        return y
    g, x, axes = op.graph, op.inputs[0], _static_axes(op)
    if axes is None:
        flags = g.equal(g.range(0, rank_of(x), 1)[:, None], _axes(op))
        return g.reshape(y, g.select_v2(g.any(flags, 1), 1, shape_of(x)))
    # Broadcasting adds leading axes by itself.
    leading = sum(axis == position for position, axis in enumerate(axes))
    for axis in axes[leading:]:
        y = g.expand_dims(y, axis - leading)
    return y


def _spread(op: Operation, grad: Output) -> Output:
    return op.graph.broadcast_to(_aligned(op, grad), shape_of(op.inputs[0]))


@register_gradient("Sum")
def _sum(op: Operation, grad: Output) -> Grads:
    return _spread(op, grad), None


@register_gradient("Mean")
def _mean(op: Operation, grad: Output) -> Grads:
    g, x, axes = op.graph, op.inputs[0], _static_axes(op)
    shape = x.shape
    sizes = [None] if axes is None or shape is None else [shape[axis] for axis in axes]
    # Counts beyond 65504 do not fit in float16, but their reciprocals do.
    if None not in sizes:
        return _spread(op, grad * (1 / max(math.prod(size or 0 for size in sizes), 1))), None
    count = g.prod(g.gather_v2(g.shape(x), _axes(op) if axes is None else axes, 0), 0)
    wide = dtypes.float32 if x.dtype.size <= 4 else dtypes.float64
    return _spread(op, grad * cast(g.reciprocal(cast(count, wide)), x.dtype)), None


@register_gradient("Max", "Min")
def _extreme(op: Operation, grad: Output) -> Grads:
    g, (x, axes) = op.graph, op.inputs
    winners = cast(g.equal(x, _aligned(op, op[0])), x.dtype)
    return winners * (_aligned(op, grad) / g.sum(winners, axes, keep_dims=True)), None


@register_gradient("EuclideanNorm")
def _norm(op: Operation, grad: Output) -> Grads:
    x = op.inputs[0]
    return x * _aligned(op, op.graph.div_no_nan(cast(real(grad), x.dtype), op[0])), None


@register_gradient("Prod")
def _prod(op: Operation, grad: Output) -> Grads:
    """Multiply all the other factors, rather than divide by this one, which may be zero."""
    g, x = op.graph, op.inputs[0]
    reduced = _axes(op)
    kept = g.list_diff(g.range(0, rank_of(x), 1), reduced).out
    order, shape = g.concat_v2([reduced, kept], 0), shape_of(x)
    sizes = [g.prod(g.gather_v2(shape, axes, 0), 0) for axes in (reduced, kept)]
    rows = g.reshape(g.transpose(x, order), sizes)
    others = g.cumprod(rows, 0, exclusive=True) * g.cumprod(rows, 0, exclusive=True, reverse=True)
    others = g.reshape(others, g.gather_v2(shape, order, 0))
    return _aligned(op, grad) * conj(g.transpose(others, g.invert_permutation(order))), None


def _backwards(op: Operation, values: Output, op_type: str = "Cumsum") -> Output:
    """Gather, for each element, `values` at the results that it went into."""
    exclusive, reverse = op.get_attr("exclusive"), op.get_attr("reverse")
    return op.graph.op(op_type, values, op.inputs[1], exclusive=exclusive, reverse=not reverse)[0]


@register_gradient("Cumsum")
def _cumsum(op: Operation, grad: Output) -> Grads:
    return _backwards(op, grad), None


@register_gradient("Cumprod")
def _cumprod(op: Operation, grad: Output) -> Grads:
    g, (x, axis) = op.graph, op.inputs
    exclusive, reverse = op.get_attr("exclusive"), op.get_attr("reverse")
    zero = g.equal(x, 0)
    usual = _backwards(op, grad * conj(op[0])) / conj(g.select_v2(zero, 1, x))
    # A row's first zero cannot be divided out, so the products are taken again without it.
    first = zero & g.equal(g.cumsum(cast(zero, dtypes.int32), axis, reverse=reverse), 1)
    without = g.cumprod(g.select_v2(first, 1, x), axis, exclusive=exclusive, reverse=reverse)
    return g.select_v2(first, _backwards(op, grad * conj(without)), usual), None


@register_gradient("CumulativeLogsumexp")
def _cumulative_logsumexp(op: Operation, grad: Output) -> Grads:
    g, x = op.graph, op.inputs[0]
    # Summing in log space cannot overflow, but needs the two signs apart.
    parts = []
    for part in (grad, -grad):
        used = (part > 0) & g.is_finite(op[0])
        logs = g.log(g.select_v2(used, part, 1)) - where(used, op[0])
        logs = g.select_v2(used, logs, -math.inf)
        parts.append(g.exp(_backwards(op, logs, op.type) + x))
    return parts[0] - parts[1], None
