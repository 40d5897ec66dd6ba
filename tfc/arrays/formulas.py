"""Elementwise functions for which no one op gives the standard's values.

Their operands are arrays of one dtype, of a kind that the row in `elementwise` allows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfc.arrays.broadcasting import broadcast_arrays, emit_broadcasting
from tfc.arrays.emitting import Array, cast, emit, is_symbolic
from tfc.arrays.promotion import complex_dtype, kind, real_dtype, signed_dtype, summing
from tfc.handles import dtypes

Formula = Callable[..., Array]


def op(op_type: str) -> Formula:
    """Return an elementwise op as a function. Python's numbers take the dtype of its arrays."""

    def formula(*inputs: Any) -> Array:
        like = next(item for item in inputs if hasattr(item, "dtype"))
        return emit_broadcasting(op_type, *(_typed(item, like.dtype) for item in inputs))

    return formula


def _typed(value: Any, dtype: Any) -> Any:
    return value if hasattr(value, "dtype") else np.asarray(value, dtype)


equal, not_equal = op("Equal"), op("NotEqual")
is_nan, is_inf, is_finite = op("IsNan"), op("IsInf"), op("IsFinite")


def select(condition: Array, chosen: Any, other: Any) -> Array:
    """Return `chosen` where `condition` holds, else `other`. One may be a Python number."""
    dtype = (chosen if hasattr(chosen, "dtype") else other).dtype
    return emit_broadcasting("SelectV2", condition, _typed(chosen, dtype), _typed(other, dtype))


def corrected(y: Array, condition: Array, value: Array) -> Array:
    """Return `y`, but `value` with the gradient of `y` where `condition` holds: `y` is finite."""
    if is_symbolic(y):
        # Subtracting +0 changes no number, not even the sign of a zero.
        value = emit("StopGradient", value) - (emit("StopGradient", y) - y)
    return select(condition, value, y)


def real(x: Array) -> Array:
    return emit("Real", x, Tout=real_dtype(x.dtype))


def imag(x: Array) -> Array:
    return emit("Imag", x, Tout=real_dtype(x.dtype))


def from_parts(real_part: Array, imag_part: Array) -> Array:
    return emit("Complex", real_part, imag_part, Tout=complex_dtype(real_part.dtype))


def on_parts(formula: Formula, join: Formula = from_parts) -> Formula:
    """Return `formula` for complex numbers: applied to each part, and the two results joined."""
    return lambda x: join(formula(real(x)), formula(imag(x)))


def always(value: bool) -> Formula:
    return lambda x: op("Equal" if value else "NotEqual")(x, x)


def sign_bit(x: Array) -> Array:
    return emit("Bitcast", x, type=signed_dtype(x.dtype)) < 0


def copy_sign(x1: Array, x2: Array) -> Array:
    return select(not_equal(sign_bit(x1), sign_bit(x2)), emit("Neg", x1), x1)


def magnitude(x: Array) -> Array:
    infinite = is_inf(real(x)) | is_inf(imag(x))  # Even beside a NaN.
    return select(infinite, math.inf, emit("ComplexAbs", x, Tout=real_dtype(x.dtype)))


def hypot(x1: Array, x2: Array) -> Array:
    wide = summing(x1), summing(x2)
    return cast(magnitude(from_parts(*broadcast_arrays(*wide))), x1.dtype)


def complex_sign(x: Array) -> Array:
    size = magnitude(x)
    divisor = select(equal(size, 0), 1, size)
    return from_parts(real(x) / divisor, imag(x) / divisor)


def complex_log(x: Array) -> Array:
    """The kernel squares the parts, which overflows."""
    huge = is_inf(magnitude(x))
    scale = select(huge, np.asarray(0.5, real_dtype(x.dtype).numpy), 1)
    size = magnitude(from_parts(real(x) * scale, imag(x) * scale))
    return from_parts(emit("Log", size) - emit("Log", scale), op("Atan2")(imag(x), real(x)))


def _on_side_of(y: Array, x: Array) -> Array:
    """Return `y` with the sign of its imaginary part taken from `x`, as at a branch cut."""
    return from_parts(real(y), copy_sign(imag(y), imag(x)))


def complex_sqrt(x: Array) -> Array:
    return _on_side_of(emit("Sqrt", x), x)


def complex_log1p(x: Array) -> Array:
    near = magnitude(x) < 0.5
    far = complex_log(from_parts(real(x) + 1, imag(x)))
    return _on_side_of(select(near, emit("Log1p", x), far), x)


def complex_expm1(x: Array) -> Array:
    y = select(magnitude(x) < 0.5, emit("Expm1", x), emit("Exp", x) - 1)
    return corrected(y, equal(x, 0), from_parts(emit("ZerosLike", real(x)), imag(x)))


def complex_tanh(x: Array) -> Array:
    y = emit("Tanh", x)
    return select(is_inf(real(x)), _on_side_of(y, x), y)


def complex_power(x1: Array, x2: Array) -> Array:
    return select(equal(x1, 0) & equal(x2, 0), 1, op("Pow")(x1, x2))


def truncate(x: Array) -> Array:
    return select(x < 0, emit("Ceil", x), emit("Floor", x))


def logarithm(base: int) -> Formula:
    """Return the logarithm to `base`, which is exact for its whole powers."""

    def formula(x: Array) -> Array:
        if x.dtype.is_complex:
            return on_parts(lambda part: part / math.log(base))(complex_log(x))
        wide = summing(x)
        y = emit("Log", wide) / math.log(base)
        whole = emit("Rint", y)
        exact = equal(op("Pow")(base, whole), wide) & is_finite(y)
        return cast(corrected(y, exact, whole), x.dtype)

    return formula


def log_add_exp(x1: Array, x2: Array) -> Array:
    first = x1 > x2
    high, low = select(first, x1, x2), select(first, x2, x1)
    gap = select(is_inf(high) & equal(high, low), 0, low - high)
    return high + emit("Log1p", emit("Exp", gap))


def float_remainder(x1: Array, x2: Array) -> Array:
    y = op("FloorMod")(x1, x2)
    zero = select(x2 < 0, np.asarray(-0.0, y.dtype), 0.0)  # A zero has the divisor's sign too.
    return corrected(y, equal(y, 0), zero)


def unsigned_power(x1: Array, x2: Array) -> Array:
    if x2.dtype is dtypes.uint64:
        # The kernel is signed. Powers modulo 2**64 repeat with a period that divides 2**62.
        x2 = select(x2 >= 2**63, x2 % 2**62 + 2**62, x2)
    return op("Pow")(x1, x2)


def shift(op_type: str) -> Formula:
    """Return a shift that can empty a number; the kernels stop one bit short of that."""

    def formula(x1: Array, x2: Array) -> Array:
        y = op(op_type)(x1, x2)
        if op_type == "RightShift" and kind(y.dtype) == "i":
            return y
        return select(x2 >= 8 * y.dtype.size, 0, y)

    return formula


def next_after(x1: Array, x2: Array) -> Array:
    if x1.dtype.size >= 4:
        return op("NextAfter")(x1, x2)
    # No wider dtype has the same neighbours. Away from 0, the bits count up.
    bits = emit("Bitcast", x1, type=signed_dtype(x1.dtype))
    outward = equal(x2 > x1, x1 > 0)
    y = emit("Bitcast", select(outward, bits + 1, bits - 1), type=x1.dtype)
    least = emit("Bitcast", emit("OnesLike", bits), type=x1.dtype)
    y = select(equal(x1, 0), copy_sign(least, x2), y)
    return select(is_nan(x1), x1, select(equal(x1, x2) | is_nan(x2), x2, y))
