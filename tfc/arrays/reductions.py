"""Statistics over axes, running totals and differences."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tfc.arrays import formulas, manipulation, sizes
from tfc.arrays.broadcasting import expanded
from tfc.arrays.emitting import Array, cast, constant, emit, is_array
from tfc.arrays.promotion import (
    INDEX,
    array,
    astype,
    floating,
    kind,
    operands,
    real_dtype,
    require,
    summing,
)
from tfc.arrays.sizes import Axes
from tfc.arrays.typed import array_function
from tfc.errors import InvalidArgumentError
from tfc.handles import dtypes
from tfc.handles.dtypes import DTypeLike
from tfc.handles.shapes import shape_text

_TOTALS = {"b": dtypes.int64, "i": dtypes.int64, "u": dtypes.uint64}


def _reduce(op_type: str, x: Array, axis: Axes, keepdims: bool) -> Array:
    y = emit(op_type, x, sizes.axes_of(x, axis), keep_dims=bool(keepdims))
    return sizes.noting(y, ()) if axis is None and not keepdims and x.shape is None else y


def _for_total(x: Array, dtype: DTypeLike | None, function: str) -> Array:
    x = array(x)
    require(x.dtype, "biufc", function)
    return astype(x, _TOTALS.get(kind(x.dtype), x.dtype) if dtype is None else dtype, copy=False)


def _for_mean(x: Array, function: str) -> Array:
    x = floating(array(x))
    require(x.dtype, "fc", function)
    return x


def check_not_empty(x: Array, axis: Axes, function: str) -> None:
    """Raise `InvalidArgumentError` if there is known to be nothing to choose from."""
    if x.shape is not None and 0 in (x.shape[at] for at in sizes.axes_of(x, axis)):
        raise InvalidArgumentError(
            f"{function} has no value for an empty axis of {shape_text(x.shape)}"
        )


@array_function
def sum(
    x: Array, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """Return the sum over `axis`, or all axes. Integers are added in 64 bits by default."""
    x = _for_total(x, dtype, "sum")
    return cast(_reduce("Sum", summing(x), axis, keepdims), x.dtype)


@array_function
def prod(
    x: Array, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Array:
    """Return the product over `axis`, or all axes. Integers multiply in 64 bits by default."""
    x = _for_total(x, dtype, "prod")
    return cast(_reduce("Prod", summing(x), axis, keepdims), x.dtype)


def _extreme(op_type: str, x: Array, axis: Axes, keepdims: bool) -> Array:
    x = array(x)
    require(x.dtype, "biuf", op_type.lower())
    check_not_empty(x, axis, op_type.lower())
    return _reduce(op_type, x, axis, keepdims)


@array_function
def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the largest value over `axis`, or all axes; NaN if there is one."""
    return _extreme("Max", x, axis, keepdims)


@array_function
def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the smallest value over `axis`, or all axes; NaN if there is one."""
    return _extreme("Min", x, axis, keepdims)


@array_function
def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the mean over `axis`, or all axes; NaN for no elements."""
    x = _for_mean(x, "mean")
    if x.dtype.is_complex:
        return formulas.on_parts(lambda part: _reduce("Mean", part, axis, keepdims))(x)
    return cast(_reduce("Mean", summing(x), axis, keepdims), x.dtype)


def _variance(x: Array, axis: Axes, correction: float, keepdims: bool) -> Array:
    wide = summing(x)
    centred = wide - mean(wide, axis=axis, keepdims=True)
    if x.dtype.is_complex:
        squares = formulas.on_parts(formulas.op("Square"), operator.add)(centred)
    else:
        squares = emit("Square", centred)
    if not correction:
        return _reduce("Mean", squares, axis, keepdims)
    total, axes = _reduce("Sum", squares, axis, keepdims), sizes.axes_of(x, axis)
    if x.shape is None:
        places = axes % emit("Rank", x)
        count = emit("Prod", emit("GatherV2", emit("Shape", x), places, 0), 0)
    else:
        count = sizes.product(sizes.dim(x, at) for at in axes)
    if not is_array(count):
        return total / (float(count - correction) if count > correction else math.nan)
    freedom = cast(count, total.dtype) - float(correction)
    return total / formulas.select(freedom > 0, freedom, math.nan)


@array_function
def var(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """Return the variance, with the count less `correction` as divisor; NaN unless that is > 0."""
    x = _for_mean(x, "var")
    return cast(_variance(x, axis, correction, keepdims), real_dtype(x.dtype))


@array_function
def std(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """Return the square root of `var`."""
    x = _for_mean(x, "std")
    return cast(emit("Sqrt", _variance(x, axis, correction, keepdims)), real_dtype(x.dtype))


@array_function
def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return whether no element over `axis`, or all axes, is zero."""
    return _reduce("All", astype(x, dtypes.bool_, copy=False), axis, keepdims)


@array_function
def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return whether some element over `axis`, or all axes, is not zero."""
    return _reduce("Any", astype(x, dtypes.bool_, copy=False), axis, keepdims)


@array_function
def count_nonzero(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return how many elements over `axis`, or all axes, are not zero."""
    return _reduce("Sum", cast(astype(x, dtypes.bool_, copy=False), INDEX), axis, keepdims)


def _running(op_type: str, x: Array, axis: int | None, initial: int | None) -> Array:
    if axis is None and sizes.rank(x) > 1:
        raise InvalidArgumentError(f"a running total needs an axis for {shape_text(x.shape)}")
    x, axis = (sizes.flat(x), 0) if axis is None else (x, sizes.axis_of(x, axis))
    y = cast(emit(op_type, summing(x), axis), x.dtype)
    if initial is None:
        return y
    return manipulation.concat([_as_slab(constant(initial, x.dtype, x), x, axis), y], axis=axis)


def _as_slab(value: Array, x: Array, axis: int) -> Array:
    """Return a scalar in the shape of one slice of `x`; any other array as it is."""
    if value.shape != ():
        return value
    own = sizes.dims(x)
    own[axis] = 1
    return expanded(value, own)


@array_function
def cumulative_sum(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """Return the running sums along `axis`, which only a vector may leave out."""
    x = _for_total(x, dtype, "cumulative_sum")
    return _running("Cumsum", x, axis, 0 if include_initial else None)


@array_function
def cumulative_prod(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """Return the running products along `axis`, which only a vector may leave out."""
    x = _for_total(x, dtype, "cumulative_prod")
    return _running("Cumprod", x, axis, 1 if include_initial else None)


@array_function
def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Array = None, append: Array = None
) -> Array:
    """Return the `n`th differences of neighbours along `axis`, after joining on the two ends."""
    if operator.index(n) < 0:
        raise InvalidArgumentError(f"n cannot be negative, got {n}")
    x = array(x, [prepend, append])
    axis = sizes.one_axis(axis, sizes.rank(x))
    parts = operands(*(part for part in (prepend, x, append) if part is not None))
    y = manipulation.concat([_as_slab(part, x, axis) for part in parts], axis=axis)
    before: tuple[Any, ...] = (np.s_[:],) * axis
    for _ in range(n):
        later, earlier = y[(*before, np.s_[1:])], y[(*before, np.s_[:-1])]
        y = later ^ earlier if y.dtype is dtypes.bool_ else later - earlier
    return y
