"""Functions of one number. For complex numbers a gradient is `grad * conj(derivative)`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, cast, conj, real, real_type, zeros_like
from tfc.graph.operation import Operation, Output

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_Derivative = Callable[["Graph", Output, Output], Output]
_ERF_SLOPE = 2 / math.sqrt(math.pi)

# Each is given the graph, the input and the result.
_DERIVATIVES: dict[str, _Derivative] = {
    "Square": lambda g, x, y: x * 2,
    "Exp": lambda g, x, y: y,
    "Expm1": lambda g, x, y: g.exp(x),
    "Sin": lambda g, x, y: g.cos(x),
    "Cos": lambda g, x, y: -g.sin(x),
    "Tan": lambda g, x, y: 1 + g.square(y),
    "Sinh": lambda g, x, y: g.cosh(x),
    "Cosh": lambda g, x, y: g.sinh(x),
    "Erf": lambda g, x, y: _ERF_SLOPE * g.exp(-g.square(x)),
    "Erfc": lambda g, x, y: -_ERF_SLOPE * g.exp(-g.square(x)),
    "Erfinv": lambda g, x, y: g.exp(g.square(y)) / _ERF_SLOPE,
    "Ndtri": lambda g, x, y: math.sqrt(2 * math.pi) * g.exp(g.square(y) / 2),
    "Lgamma": lambda g, x, y: g.digamma(x),
    "Digamma": lambda g, x, y: g.polygamma(1, x),
    "BesselI0": lambda g, x, y: g.bessel_i1(x),
    "BesselI0e": lambda g, x, y: g.bessel_i1e(x) - g.sign(x) * y,
    "BesselI1": lambda g, x, y: g.bessel_i0(x) - _over_x(g, y, x),
    "BesselI1e": lambda g, x, y: g.bessel_i0e(x) - g.sign(x) * y - _over_x(g, y, x),
}
# One over the derivative, where that is the simpler of the two.
_DIVISORS: dict[str, _Derivative] = {
    "Log": lambda g, x, y: x,
    "Log1p": lambda g, x, y: 1 + x,
    "Asin": lambda g, x, y: g.cos(y) if x.dtype.is_complex else g.sqrt((1 - x) * (1 + x)),
    "Acos": lambda g, x, y: -g.sin(y),
    "Atan": lambda g, x, y: 1 + g.square(x),
    "Asinh": lambda g, x, y: g.cosh(y),
    "Acosh": lambda g, x, y: g.sinh(y),
    "Atanh": lambda g, x, y: (1 - x) * (1 + x),
}
# Fused kernels that take the result and its gradient.
_FUSED = {
    "Tanh": "TanhGrad",
    "Sigmoid": "SigmoidGrad",
    "Sqrt": "SqrtGrad",
    "Rsqrt": "RsqrtGrad",
    "Reciprocal": "ReciprocalGrad",
    "Inv": "ReciprocalGrad",
}
# These two kernels are `dy * f(y)`, and the others `dy * conj(f(y))`.
_UNCONJUGATED = ("TanhGrad", "SigmoidGrad")
# This is f', given the graph and y.
_FUSED_SLOPES: dict[str, Callable[[Graph, Output], Output]] = {
    "TanhGrad": lambda g, y: -2 * y,
    "SigmoidGrad": lambda g, y: 1 - 2 * y,
    "SqrtGrad": lambda g, y: -0.5 / g.square(y),
    "RsqrtGrad": lambda g, y: -1.5 * g.square(y),
    "ReciprocalGrad": lambda g, y: -2 * y,
    "InvGrad": lambda g, y: -2 * y,
}


def _over_x(g: Graph, y: Output, x: Output) -> Output:
    """I1(x) / x, with its limit at 0."""
    return g.select_v2(g.equal(x, 0), 0.5, g.div_no_nan(y, x))


@register_gradient(*_DERIVATIVES)
def _times_derivative(op: Operation, grad: Output) -> Output:
    return grad * conj(_DERIVATIVES[op.type](op.graph, op.inputs[0], op[0]))


@register_gradient(*_DIVISORS)
def _over_divisor(op: Operation, grad: Output) -> Output:
    return grad / conj(_DIVISORS[op.type](op.graph, op.inputs[0], op[0]))


@register_gradient(*_FUSED)
def _fused(op: Operation, grad: Output) -> Output:
    kernel = _FUSED[op.type]
    return op.graph.op(kernel, conj(op[0]) if kernel in _UNCONJUGATED else op[0], grad)[0]


@register_gradient(*_FUSED_SLOPES)
def _fused_again(op: Operation, grad: Output) -> Grads:
    g, (y, dy) = op.graph, op.inputs
    turned = grad * conj(dy) if op.type in _UNCONJUGATED else conj(grad) * dy
    return turned * conj(_FUSED_SLOPES[op.type](g, y)), g.op(op.type, conj(y), grad)[0]


@register_gradient("Neg")
def _neg(op: Operation, grad: Output) -> Output:
    return -grad


@register_gradient("Abs", "ComplexAbs")
def _abs(op: Operation, grad: Output) -> Output:
    (x,) = op.inputs
    return cast(grad, x.dtype) * op.graph.sign(x)


@register_gradient("Sign")
def _sign(op: Operation, grad: Output) -> Output:
    (x,), y = op.inputs, op[0]
    if not x.dtype.is_complex:
        return zeros_like(x)
    # x / |x| moves along the unit circle only, so the radial part of the gradient goes.
    along = grad - y * cast(real(grad * conj(y)), x.dtype)
    return op.graph.div_no_nan(along, cast(abs(x), x.dtype))


@register_gradient("Conj")
def _conj(op: Operation, grad: Output) -> Output:
    return conj(grad)


@register_gradient("Real")
def _real(op: Operation, grad: Output) -> Output:
    return cast(grad, op.inputs[0].dtype)


@register_gradient("Imag")
def _imag(op: Operation, grad: Output) -> Output:
    return op.graph.complex(0, grad, Tout=op.inputs[0].dtype)


@register_gradient("Angle")
def _angle(op: Operation, grad: Output) -> Output:
    g, (x,) = op.graph, op.inputs
    return g.div_no_nan(g.complex(0, cast(grad, real_type(x.dtype)), Tout=x.dtype), conj(x))
