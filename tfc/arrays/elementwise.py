"""The table of elementwise functions.

A row gives a function's name, what it returns, and for each set of dtype kinds (the letters of
`promotion.KINDS`) an op type or a formula. A row that has only floats takes integers as float64.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tfc.arrays import formulas as f
from tfc.arrays import promotion
from tfc.arrays.broadcasting import emit_broadcasting
from tfc.arrays.emitting import (
    Array,
    apart,
    arrays_in,
    cast,
    emit,
    emitter_of,
    fresh,
    is_array,
)
from tfc.arrays.promotion import array, kind
from tfc.arrays.typed import ArrayFunction, Binary, array_function
from tfc.handles import dtypes

_Way = str | f.Formula


def _row(name: str, ways: dict[str, _Way]) -> Callable[..., Array]:
    # "s" stands for strings and quantized types, which the op itself takes or refuses.
    by_kind = {letter.replace("s", "?"): way for kinds, way in ways.items() for letter in kinds}
    kinds = "".join(by_kind)
    floats_only = "f" in by_kind and "i" not in by_kind

    def apply(*values: Any) -> Array:
        if floats_only and not any(_is_narrow(item.dtype) for item in arrays_in(values)):
            values = tuple(_as_float(value, values) for value in values)
        items, dtype = promotion.common(*values)
        promotion.require(dtype, kinds, name)
        way = by_kind[kind(dtype)]
        if isinstance(way, str):
            return emit_broadcasting(way, *items) if len(items) > 1 else emit(way, *items)
        emitter = emitter_of(items)
        y = way(*(item if is_array(item) else emitter.constant(item, dtype) for item in items))
        return y if name == "real" else apart(y, items)

    return apply


def _is_narrow(dtype: dtypes.DType) -> bool:
    """Whether an integer beside this dtype would raise it to 64 bits unasked."""
    return kind(dtype) in "fc" and promotion.real_dtype(dtype) is not dtypes.float64


def _as_float(value: Any, values: tuple[Any, ...]) -> Any:
    """Integer arrays become float64; the numbers beside them will follow."""
    if arrays_in([value]):
        return promotion.floating(array(value))
    if isinstance(value, np.ndarray | np.generic | list | tuple) and not arrays_in(values):
        return promotion.floating(promotion.natural(value)[0])
    return float(value) if isinstance(value, int) else value


def _named(function: Any, name: str, returns: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return {returns}, element by element."
    return function


def _unary(name: str, returns: str, **ways: _Way) -> ArrayFunction[[]]:
    apply = _row(name, ways)

    def function(x: Array, /) -> Array:
        return apply(x)

    return _named(function, name, returns)  # type: ignore[no-any-return]


def _binary(name: str, returns: str, **ways: _Way) -> Binary:
    apply = _row(name, ways)

    def function(x1: Array, x2: Array, /) -> Array:
        return apply(x1, x2)

    return _named(function, name, returns)  # type: ignore[no-any-return]


def _either(x1: Array, x2: Array) -> Array:
    return x1 | x2


def _both(x1: Array, x2: Array) -> Array:
    return x1 & x2


def _on_truth(op_type: str) -> f.Formula:
    return lambda *items: f.op(op_type)(*(f.not_equal(item, 0) for item in items))


abs = _unary("abs", "the magnitude", bu=fresh, fi="Abs", c=f.magnitude)
acos = _unary("acos", "the inverse cosine", fc="Acos")
acosh = _unary("acosh", "the inverse hyperbolic cosine", fc="Acosh")
asin = _unary("asin", "the inverse sine", fc="Asin")
asinh = _unary("asinh", "the inverse hyperbolic sine", fc="Asinh")
atan = _unary("atan", "the inverse tangent", fc="Atan")
atanh = _unary("atanh", "the inverse hyperbolic tangent", fc="Atanh")
bitwise_invert = _unary("bitwise_invert", "`~x`", b="LogicalNot", iu="Invert")
ceil = _unary("ceil", "the next whole number up", biu=fresh, f="Ceil")
conj = _unary("conj", "the complex conjugate", biuf=fresh, c="Conj")
cos = _unary("cos", "the cosine", fc="Cos")
cosh = _unary("cosh", "the hyperbolic cosine", fc="Cosh")
exp = _unary("exp", "e to the power of `x`", fc="Exp")
expm1 = _unary("expm1", "`exp(x) - 1`, accurate near 0", f="Expm1", c=f.complex_expm1)
floor = _unary("floor", "the next whole number down", biu=fresh, f="Floor")
imag = _unary("imag", "the imaginary part", biuf="ZerosLike", c=f.imag)
isfinite = _unary(
    "isfinite",
    "whether `x` is neither infinite nor NaN",
    biu=f.always(True),
    f="IsFinite",
    c=f.on_parts(f.is_finite, _both),
)
isinf = _unary(
    "isinf",
    "whether `x` is infinite",
    biu=f.always(False),
    f="IsInf",
    c=f.on_parts(f.is_inf, _either),
)
isnan = _unary(
    "isnan", "whether `x` is NaN", biu=f.always(False), f="IsNan", c=f.on_parts(f.is_nan, _either)
)
log = _unary("log", "the natural logarithm", f="Log", c=f.complex_log)
log10 = _unary("log10", "the logarithm to base 10", fc=f.logarithm(10))
log1p = _unary("log1p", "`log(1 + x)`, accurate near 0", f="Log1p", c=f.complex_log1p)
log2 = _unary("log2", "the logarithm to base 2", fc=f.logarithm(2))
logical_not = _unary("logical_not", "`not x`", b="LogicalNot", iufc=_on_truth("LogicalNot"))
negative = _unary("negative", "`-x`", iufc="Neg")
positive = _unary("positive", "`+x`", biufcs=fresh)
real = _unary("real", "the real part", biuf=fresh, c=f.real)
reciprocal = _unary("reciprocal", "`1 / x`", fc="Reciprocal")
round = _unary(
    "round",
    "the nearest whole number, the even one for a half",
    biu=fresh,
    f="Rint",
    c=f.on_parts(f.op("Rint")),
)
sign = _unary(
    "sign",
    "`x / abs(x)`, or 0 for 0",
    fi="Sign",
    u=lambda x: f.op("Minimum")(x, 1),
    c=f.complex_sign,
)
signbit = _unary("signbit", "whether the sign bit is set", f=f.sign_bit)
sin = _unary("sin", "the sine", fc="Sin")
sinh = _unary("sinh", "the hyperbolic sine", fc="Sinh")
sqrt = _unary("sqrt", "the square root", f="Sqrt", c=f.complex_sqrt)
square = _unary("square", "`x * x`", iufc="Square")
tan = _unary("tan", "the tangent", fc="Tan")
tanh = _unary("tanh", "the hyperbolic tangent", f="Tanh", c=f.complex_tanh)
trunc = _unary("trunc", "the next whole number towards 0", biu=fresh, f=f.truncate)

add = _binary("add", "`x1 + x2`", b="LogicalOr", iufc="AddV2", s="Add")
atan2 = _binary("atan2", "the angle of the point (`x2`, `x1`)", f="Atan2")
bitwise_and = _binary("bitwise_and", "`x1 & x2`", b="LogicalAnd", iu="BitwiseAnd")
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`", iu=f.shift("LeftShift"))
bitwise_or = _binary("bitwise_or", "`x1 | x2`", b="LogicalOr", iu="BitwiseOr")
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`", iu=f.shift("RightShift"))
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`", b="NotEqual", iu="BitwiseXor")
copysign = _binary("copysign", "`x1` with the sign of `x2`", f=f.copy_sign)
divide = _binary("divide", "`x1 / x2`", fc="RealDiv")
equal = _binary("equal", "`x1 == x2`", biufcs="Equal")
floor_divide = _binary("floor_divide", "`x1 // x2`", iuf="FloorDiv")
greater = _binary("greater", "`x1 > x2`", biuf="Greater")
greater_equal = _binary("greater_equal", "`x1 >= x2`", biuf="GreaterEqual")
hypot = _binary("hypot", "`sqrt(x1**2 + x2**2)`, without overflow on the way", f=f.hypot)
less = _binary("less", "`x1 < x2`", biuf="Less")
less_equal = _binary("less_equal", "`x1 <= x2`", biuf="LessEqual")
logaddexp = _binary("logaddexp", "`log(exp(x1) + exp(x2))`, without overflow", f=f.log_add_exp)
logical_and = _binary("logical_and", "`x1 and x2`", b="LogicalAnd", iufc=_on_truth("LogicalAnd"))
logical_or = _binary("logical_or", "`x1 or x2`", b="LogicalOr", iufc=_on_truth("LogicalOr"))
logical_xor = _binary(
    "logical_xor", "whether just one is true", b="NotEqual", iufc=_on_truth("NotEqual")
)
maximum = _binary("maximum", "the larger value, or NaN if one is", b="LogicalOr", iuf="Maximum")
minimum = _binary("minimum", "the smaller value, or NaN if one is", b="LogicalAnd", iuf="Minimum")
multiply = _binary("multiply", "`x1 * x2`", b="LogicalAnd", iufc="Mul")
nextafter = _binary("nextafter", "the next number after `x1` towards `x2`", f=f.next_after)
not_equal = _binary("not_equal", "`x1 != x2`", biufcs="NotEqual")
pow = _binary("pow", "`x1 ** x2`", fi="Pow", c=f.complex_power, u=f.unsigned_power)
remainder = _binary("remainder", "`x1 % x2`", iu="FloorMod", f=f.float_remainder)
subtract = _binary("subtract", "`x1 - x2`", iufc="Sub")


@array_function
def where(condition: Array, x1: Array, x2: Array, /) -> Array:
    """Return `x1` where `condition` is true, else `x2`."""
    condition = promotion.astype(array(condition, [x1, x2]), dtypes.bool_, copy=False)
    return emit_broadcasting("SelectV2", condition, *promotion.common(x1, x2)[0])


@array_function
def clip(x: Array, /, min: Array = None, max: Array = None) -> Array:
    """Return `x` held between `min` and `max`, in its own dtype. A NaN in any gives NaN."""
    x = array(x, [min, max])
    promotion.require(x.dtype, "iuf", "clip")
    y = x
    for bound, limit in ((min, maximum), (max, minimum)):
        if type(bound) is int and x.dtype.is_integer:
            info = promotion.iinfo(x.dtype)
            beyond = bound < info.min if limit is maximum else bound > info.max
            bound = None if beyond else bound
        if bound is not None:
            y = limit(y, bound)
    return fresh(x) if y is x else cast(y, x.dtype)
