"""Dtypes: their kinds and limits, the promotion rules, and bringing operands to one of them."""

from __future__ import annotations

from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from tfc.arrays.emitting import (
    Array,
    arrays_in,
    cast,
    dtype_of,
    duplicate,
    emit,
    emitter_of,
    is_array,
    is_symbolic,
    to_device,
)
from tfc.arrays.typed import view_function
from tfc.errors import ConversionError, InvalidArgumentError, listing
from tfc.handles import dtypes
from tfc.handles.convert import to_array
from tfc.handles.dtypes import DType, DTypeLike, as_dtype

# Kinds are NumPy's letters: bool, signed, unsigned, floating and complex.
KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
DEFAULTS = {"b": dtypes.bool_, "i": dtypes.int64, "f": dtypes.float32, "c": dtypes.complex64}
INDEX = dtypes.int64
_SIGNED = {1: dtypes.int8, 2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}
_PYTHON_KINDS = {bool: "b", int: "i", float: "f", complex: "c"}
_FAMILY = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 2}


class FloatInfo(NamedTuple):
    """The limits of a floating-point dtype."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


@cache
def kind(dtype: DType) -> str:
    """Return a dtype's letter in `KINDS`, or "?" for strings and the like."""
    if dtype.is_floating:
        return "f"
    if dtype.is_integer:
        return "u" if dtype.name[0] == "u" else "i"
    return "c" if dtype.is_complex else "b" if dtype is dtypes.bool_ else "?"


def real_dtype(dtype: DType) -> DType:
    """Return the dtype of a complex one's parts; any other, itself."""
    if not dtype.is_complex:
        return dtype
    return dtypes.float32 if dtype is dtypes.complex64 else dtypes.float64


def complex_dtype(dtype: DType) -> DType:
    """Return the narrowest complex dtype that holds a floating-point one."""
    return dtypes.complex128 if real_dtype(dtype) is dtypes.float64 else dtypes.complex64


def signed_dtype(dtype: DType) -> DType:
    """Return the signed integer dtype of the same width."""
    return _SIGNED[dtype.size]


def _dtype(value: Any) -> DType:
    """A dtype, or an array's."""
    is_dtype = isinstance(value, DType | type) or not hasattr(value, "dtype")
    return as_dtype(value) if is_dtype else dtype_of(value)


def _promoted(first: DType, second: DType) -> DType | None:
    if first is second:
        return first
    low, high = sorted((first, second), key=lambda d: ("buifc?".index(kind(d)), d.size))
    kinds = kind(low) + kind(high)
    if "?" in kinds:
        return None
    if kinds[0] == "b" or kinds in ("ii", "uu", "cc"):
        return high
    if kinds == "ui":
        return high if high.size > low.size else _SIGNED.get(2 * low.size)
    if kinds == "ff":
        return high if high.size > low.size else dtypes.float32
    return _promoted(complex_dtype(low), high) if kinds == "fc" else None


def promote(first: DType, second: DType) -> DType:
    """Return the dtype for an operation on both. Raises `ConversionError` if there is none."""
    found = _promoted(first, second)
    if found is None:
        raise ConversionError(
            f"{first} and {second} have no common dtype. Convert one with .astype or Graph.cast."
        )
    return found


def _with_scalar(dtype: DType, scalar_kind: str) -> DType:
    """A Python number takes the array's dtype, unless that is of too poor a kind."""
    if dtype is dtypes.bool_:
        return DEFAULTS[scalar_kind]
    if dtype.is_floating and scalar_kind == "c":
        return complex_dtype(dtype)
    if dtype.is_integer and scalar_kind in "fc":
        raise ConversionError(
            f"a number beside an array of {dtype} must be {dtype} too, got a "
            f"{'float' if scalar_kind == 'f' else 'complex'}. Convert the array with .astype."
        )
    return dtype


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the dtype that promotion gives for arrays, dtypes and Python numbers.

    Raises `ConversionError` for integers with floats, on which libraries disagree.
    """
    typed = [_dtype(item) for item in arrays_and_dtypes if type(item) not in _PYTHON_KINDS]
    if not typed:
        raise InvalidArgumentError("result_type needs at least one array or dtype")
    scalars = (_PYTHON_KINDS[type(s)] for s in arrays_and_dtypes if type(s) in _PYTHON_KINDS)
    return reduce(_with_scalar, scalars, reduce(promote, typed))


def can_cast(from_: Any, to: DTypeLike, /) -> bool:
    """Return whether promotion within one kind of number leads from an array or dtype to `to`."""
    source, target = _dtype(from_), as_dtype(to)
    related = _FAMILY.get(kind(source)) == _FAMILY.get(kind(target))
    return related and _promoted(source, target) is target


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Return whether `dtype` is `kind`: a dtype, a name such as "integral", or a tuple of those."""
    return _is_of(as_dtype(dtype), kind)


def _is_of(dtype: DType, wanted: Any) -> bool:
    if isinstance(wanted, tuple):
        return any([_is_of(dtype, item) for item in wanted])  # noqa: C419 (checks them all)
    if not isinstance(wanted, str):
        return dtype is as_dtype(wanted)
    if wanted not in KINDS:
        raise InvalidArgumentError(f"{wanted!r} is no kind of dtype. Use one of: {listing(KINDS)}.")
    return kind(dtype) in KINDS[wanted]


def finfo(type: Any, /) -> FloatInfo:
    """Return the limits of a floating-point dtype or array; of a complex one's parts."""
    import ml_dtypes

    dtype = real_dtype(_dtype(type))
    if not dtype.is_floating:
        raise ConversionError(f"finfo takes a floating-point dtype, got {dtype}; see iinfo")
    known = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call,unused-ignore]
    limits = map(float, (known.eps, known.max, known.min, known.smallest_normal))
    eps, largest, least, smallest_normal = limits
    return FloatInfo(known.bits, eps, largest, least, smallest_normal, dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """Return the limits of an integer dtype or array."""
    dtype = _dtype(type)
    if not dtype.is_integer:
        raise ConversionError(f"iinfo takes an integer dtype, got {dtype}; see finfo")
    known = np.iinfo(dtype.numpy)
    return IntegerInfo(known.bits, int(known.max), int(known.min), dtype)


@view_function
def astype(x: Array, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Array:
    """Return `x` converted to `dtype`. Raises `ConversionError` for complex to real numbers."""
    x, dtype = array(x), as_dtype(dtype)
    if x.dtype is dtype:
        return to_device(duplicate(x) if copy else x, device if device != x.device else None)
    if "?" in kind(x.dtype) + kind(dtype):
        raise ConversionError(f"astype converts numbers, and cannot make {dtype} of {x.dtype}")
    if x.dtype.is_complex and dtype is dtypes.bool_:
        return to_device(emit("NotEqual", x, np.zeros((), x.dtype.numpy)), device)
    if x.dtype.is_complex and not dtype.is_complex:
        raise ConversionError(f"{dtype} cannot hold {x.dtype} values; take .real or abs() first")
    return to_device(cast(x, dtype), device)


def natural(value: Any) -> tuple[Any, DType]:
    """Return a value as a NumPy array, with its own dtype or the default for Python's numbers."""
    values, dtype = to_array(value, None, "the array")
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if type(value) in _PYTHON_KINDS or isinstance(value, list | tuple):
        dtype = DEFAULTS.get(kind(dtype), dtype)
        values = to_array(values, dtype, "the array")[0]
    return values, dtype


def array(value: Any, beside: Any = None) -> Array:
    """Return `value` as one of tfc's arrays. A constant goes where ops on `beside` go."""
    if is_array(value):
        return value._as_output() if is_symbolic(value) else value
    if isinstance(value, list | tuple) and arrays_in(value):
        return emit("Pack", list(operands(*value)))
    return emitter_of(beside).constant(*natural(value))


def common(*values: Any) -> tuple[list[Any], DType]:
    """Return the values in their common dtype, and that. What is not tfc's stays NumPy's.

    Only tfc's arrays decide the dtype: a NumPy array adapts to them as a Python number does.
    """
    items = [array(v) if is_array(v) or arrays_in([v]) else v for v in values]
    typed = [item.dtype for item in items if is_array(item)]
    if len(typed) == len(items) and len(set(typed)) == 1:
        return items, typed[0]
    loose = [item for item in items if not is_array(item)]
    if not typed:
        own = [natural(item)[1] for item in loose if type(item) not in _PYTHON_KINDS]
        typed = own or [DEFAULTS[max((_PYTHON_KINDS[type(v)] for v in loose), key="bifc".index)]]
    dtype = reduce(promote, typed)
    for item in loose if kind(dtype) != "?" else ():
        letter = _PYTHON_KINDS.get(type(item))
        given = DEFAULTS[letter] if letter else natural(item)[1]
        if dtype is dtypes.bool_:
            dtype = promote(dtype, given)
        elif kind(given) in "fc" and (letter or np.size(item)):
            dtype = _with_scalar(dtype, kind(given))
    return [
        cast(item, dtype) if is_array(item) else to_array(item, dtype, "the operand")[0]
        for item in items
    ], dtype


def operands(*values: Any, beside: Any = None) -> list[Array]:
    """Return the values as tfc's arrays of their common dtype."""
    items, dtype = common(*values)
    emitter = emitter_of(items, beside)
    return [item if is_array(item) else emitter.constant(item, dtype) for item in items]


def floating(x: Array) -> Array:
    """Return `x`, with integers and bools as float64, as NumPy's `/` and `mean` have them."""
    return cast(x, dtypes.float64) if kind(dtype_of(x)) in "biu" else x


def summing(x: Array) -> Array:
    """Return `x`, with floats of under 32 bits as float32, in which long sums stay accurate."""
    return cast(x, dtypes.float32) if x.dtype.is_floating and x.dtype.size < 4 else x


def require(dtype: DType, kinds: str, function: str) -> None:
    """Raise `ConversionError` unless `dtype` is of one of the kinds."""
    if kind(dtype) not in kinds:
        names = [name for name, letters in KINDS.items() if len(letters) == 1 and letters in kinds]
        raise ConversionError(
            f"{function} takes {listing(names)} arrays, got {dtype}. Convert it with .astype."
        )
