"""Elementwise ops on several tensors, which broadcast."""

from __future__ import annotations

from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.broadcasting import fitted, unbroadcast
from tfc.graph.gradients.rules.common import Grads, conj, known, real, refusal, where
from tfc.graph.operation import Operation, Output


@register_gradient("Add", "AddV2")
def _add(op: Operation, grad: Output) -> Grads:
    return fitted(op, grad, grad)


@register_gradient("AddN", "AccumulateNV2")
def _add_n(op: Operation, grad: Output) -> Grads:
    return [grad] * len(op.inputs)


@register_gradient("Sub")
def _sub(op: Operation, grad: Output) -> Grads:
    x, y = op.inputs
    return unbroadcast(grad, x, y), -unbroadcast(grad, y, x)


@register_gradient("NextAfter")
def _next_after(op: Operation, grad: Output) -> Grads:
    return fitted(op, grad, op.graph.zeros_like(grad))


@register_gradient("Mul")
def _mul(op: Operation, grad: Output) -> Grads:
    x, y = op.inputs
    return fitted(op, grad * conj(y), grad * conj(x))


@register_gradient("MulNoNan")
def _mul_no_nan(op: Operation, grad: Output) -> Grads:
    g, (x, y) = op.graph, op.inputs
    return fitted(op, g.mul_no_nan(grad, conj(y)), g.mul_no_nan(conj(x), grad))


@register_gradient("Div", "RealDiv", "DivNoNan")
def _div(op: Operation, grad: Output) -> Grads:
    x, y = op.inputs
    dx = op.graph.op(op.type, grad, conj(y))[0]
    return unbroadcast(dx, x, y), -unbroadcast(dx * conj(op[0]), y, x)


@register_gradient("FloorMod", "Mod", "TruncateMod")
def _mod(op: Operation, grad: Output) -> Grads:
    x, y = op.inputs
    return fitted(op, grad, grad * op.graph.round((op[0] - x) / y))


@register_gradient("Pow")
def _pow(op: Operation, grad: Output) -> Grads:
    g, (x, y) = op.graph, op.inputs
    exponent = known(y) if y.shape == () and y.operation.type == "Const" else None
    if exponent is None or exponent == 0:
        # 0 ** 0 has the slope 0, where the formula would give 0 * inf.
        flat = g.equal(x, 0) & g.equal(y, 0)
        slope = y * g.select_v2(flat, 1, x) ** (y - 1)
    elif exponent in (2, 3):  # Common in losses and GELU, and Pow is a slow kernel.
        slope = y * (x if exponent == 2 else g.square(x))
    else:
        slope = y * x ** (y - 1)
    has_log = g.not_equal(x, 0) if x.dtype.is_complex else x > 0
    log = g.log(g.select_v2(has_log, x, 1))
    return fitted(op, grad * conj(slope), grad * conj(op[0] * log))


@register_gradient("Maximum", "Minimum")
def _extreme(op: Operation, grad: Output) -> Grads:
    x, y = op.inputs
    first = x >= y if op.type == "Maximum" else x <= y
    return fitted(op, where(first, grad), op.graph.select_v2(first, 0, grad))


@register_gradient("ClipByValue")
def _clip(op: Operation, grad: Output) -> Grads:
    x, low, high = op.inputs
    below, above = x < low, x > high
    inside = op.graph.select_v2(below | above, 0, grad)
    return inside, unbroadcast(where(below, grad), low, x), unbroadcast(where(above, grad), high, x)


@register_gradient("SquaredDifference")
def _squared_difference(op: Operation, grad: Output) -> Grads:
    x, y = op.inputs
    if x.dtype.is_complex:  # The result is |x - y| ** 2, which is real.
        grad = op.graph.cast(real(grad), x.dtype)
    dx = grad * 2 * (x - y)
    return unbroadcast(dx, x, y), -unbroadcast(dx, y, x)


@register_gradient("Atan2")
def _atan2(op: Operation, grad: Output) -> Grads:
    g, (y, x) = op.graph, op.inputs
    scaled = grad / (g.square(x) + g.square(y))
    return fitted(op, scaled * x, -scaled * y)


@register_gradient("Xlogy", "Xlog1py", "Xdivy")
def _x_times(op: Operation, grad: Output) -> Grads:
    g, (x, y) = op.graph, op.inputs
    below = y + 1 if op.type == "Xlog1py" else y
    # At x = 0 these ops hide a pole in y. Hide it in the gradient too, but only the pole.
    only_zero = op.type == "Xdivy" or x.dtype.is_complex
    pole = g.equal(x, 0) & (g.equal(below, 0) if only_zero else below <= 0)
    safe = g.select_v2(pole, 1, y)
    by_x = g.select_v2(pole, 0, g.op(op.type, 1, safe)[0])
    by_y = -op[0] / safe if op.type == "Xdivy" else x / g.select_v2(pole, 1, below)
    return fitted(op, grad * conj(by_x), grad * conj(by_y))


@register_gradient("Polygamma")
def _polygamma(op: Operation, grad: Output) -> Grads:
    order, x = op.inputs
    by_x = unbroadcast(grad * op.graph.polygamma(order + 1, x), x, order)
    return refusal(op, "its order is a whole number"), by_x


@register_gradient("Zeta")
def _zeta(op: Operation, grad: Output) -> Grads:
    x, q = op.inputs
    by_q = unbroadcast(-grad * x * op.graph.zeta(x + 1, q), q, x)
    return refusal(op, "only 'q' has one"), by_q


@register_gradient("Igamma", "Igammac")
def _igamma(op: Operation, grad: Output) -> Grads:
    g, (a, x) = op.graph, op.inputs
    grad = grad if op.type == "Igamma" else -grad
    density = g.exp(g.xlogy(a - 1, x) - x - g.lgamma(a))
    return fitted(op, grad * g.igamma_grad_a(a, x), grad * density)


@register_gradient("Betainc")
def _betainc(op: Operation, grad: Output) -> Grads:
    g, (a, b, x) = op.graph, op.inputs
    log_beta = g.lgamma(a) + g.lgamma(b) - g.lgamma(a + b)
    density = g.exp(g.xlogy(a - 1, x) + g.xlog1py(b - 1, -x) - log_beta)
    missing = refusal(op, "only 'x' has one")
    return missing, missing, unbroadcast(grad * density, x, a, b)


@register_gradient("Complex")
def _complex(op: Operation, grad: Output) -> Grads:
    return fitted(op, real(grad), op.graph.imag(grad, Tout=op.inputs[1].dtype))


@register_gradient("SelectV2")
def _select_v2(op: Operation, grad: Output) -> Grads:
    mask = op.inputs[0]
    return fitted(op, None, where(mask, grad), op.graph.select_v2(mask, 0, grad))


@register_gradient("Select")
def _select(op: Operation, grad: Output) -> Grads:
    g, mask = op.graph, op.inputs[0]
    zeros = g.zeros_like(grad)
    return None, g.select(mask, grad, zeros), g.select(mask, zeros, grad)


@register_gradient("Cross")
def _cross(op: Operation, grad: Output) -> Grads:
    a, b = op.inputs
    return op.graph.cross(b, grad), op.graph.cross(grad, a)
