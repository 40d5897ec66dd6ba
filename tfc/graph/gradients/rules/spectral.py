"""Fourier transforms. The adjoint of each is its inverse, but for a factor."""

from __future__ import annotations

from tfc.arrays.sizes import rank_of, shape_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, cast, real
from tfc.graph.operation import Operation, Output

_RANKS = {"": 1, "2D": 2, "3D": 3}


def _rank(op: Operation) -> int:
    return _RANKS[op.type.partition("FFT")[2]]


def _points(op: Operation, signal: Output) -> Output:
    """Return how many samples one transform covers, in the type of `signal`."""
    return cast(op.graph.prod(shape_of(signal)[-_rank(op) :], 0), signal.dtype)


def _grown(x: Output, shape: Output) -> Output:
    """Pad the end of each axis with zeros."""
    g, extra = x.graph, shape - shape_of(x)
    return g.pad(x, g.pack([g.zeros_like(extra), extra], axis=1))


@register_gradient(*(f"FFT{suffix}" for suffix in _RANKS))
def _fft(op: Operation, grad: Output) -> Output:
    return op.graph.op(f"I{op.type}", grad)[0] * _points(op, grad)


@register_gradient(*(f"IFFT{suffix}" for suffix in _RANKS))
def _ifft(op: Operation, grad: Output) -> Output:
    return op.graph.op(op.type[1:], grad)[0] / _points(op, grad)


@register_gradient(*(f"RFFT{suffix}" for suffix in _RANKS))
def _rfft(op: Operation, grad: Output) -> Grads:
    g, (x, lengths) = op.graph, op.inputs
    full = _grown(grad, g.concat_v2([shape_of(x)[: rank_of(x) - _rank(op)], lengths], 0))
    signal = real(g.op(f"I{op.type[1:]}", full)[0])
    return _grown(signal * _points(op, signal), shape_of(x)), None


@register_gradient(*(f"IRFFT{suffix}" for suffix in _RANKS))
def _irfft(op: Operation, grad: Output) -> Grads:
    g, (x, lengths) = op.graph, op.inputs
    spectrum = g.op(op.type[1:], grad / _points(op, grad), lengths, Tcomplex=x.dtype)[0]
    # A bin also stands for its mirror image, unless it is its own.
    bins = g.range(0, lengths[-1] // 2 + 1, 1)
    copies = g.select_v2(g.equal(2 * bins % lengths[-1], 0), 1, 2)
    return _grown(spectrum * cast(copies, x.dtype), shape_of(x)), None
