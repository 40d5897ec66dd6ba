"""Functions whose arguments or defaults differ in NumPy from the standard's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from tfc.arrays import (
    elementwise,
    indexing,
    manipulation,
    products,
    reductions,
    sizes,
    sorting,
)
from tfc.arrays.emitting import Array, cast, duplicate, emit_all
from tfc.arrays.promotion import array, astype, floating, operands, summing
from tfc.arrays.sizes import Axes
from tfc.errors import InvalidArgumentError
from tfc.handles.dtypes import DTypeLike


def transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    a = array(a)
    order = range(sizes.rank(a))[::-1] if axes is None else sizes.as_sequence(axes)
    return manipulation.permute_dims(a, order)


def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    a = array(a)
    order = list(range(sizes.rank(a)))
    first, second = sizes.axis_of(a, axis1), sizes.axis_of(a, axis2)
    order[first], order[second] = second, first
    return manipulation.permute_dims(a, order)


def squeeze(a: Array, axis: Axes = None) -> Array:
    a = array(a)
    if axis is None:
        if sizes.static_size(a) is None:
            raise InvalidArgumentError(f"say which axes of {a!r} to squeeze: a size is unknown")
        axis = [at for at, size in enumerate(a.shape) if size == 1]
    return manipulation.squeeze(a, axis)


def _along(function: Callable[..., Array], a: Array, axis: int | None, **options: Any) -> Array:
    """In NumPy no axis means the flattened array."""
    if axis is None:
        return function(sizes.flat(array(a)), axis=0, **options)
    return function(a, axis=axis, **options)


def take(a: Array, indices: Array, axis: int | None = None) -> Array:
    return _along(lambda x, axis: indexing.take(x, indices, axis=axis), array(a, indices), axis)


def cumsum(a: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    return _along(reductions.cumulative_sum, a, axis, dtype=dtype)


def cumprod(a: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    return _along(reductions.cumulative_prod, a, axis, dtype=dtype)


def sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return _along(sorting.sort, a, axis)  # A stable sort serves for every kind.


def argsort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return _along(sorting.argsort, a, axis)


def mean(
    a: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    if dtype is None:
        return reductions.mean(a, axis=axis, keepdims=keepdims)
    return astype(reductions.mean(astype(a, dtype), axis=axis, keepdims=keepdims), dtype)


def round(a: Array, decimals: int = 0) -> Array:
    a = array(a)
    if not decimals or (decimals > 0 and a.dtype.is_integer):
        return elementwise.round(a)
    wide, scale = summing(floating(a)), 10.0 ** abs(decimals)
    if decimals > 0:
        return cast(elementwise.round(wide * scale) / scale, a.dtype)
    return cast(elementwise.round(wide / scale) * scale, a.dtype)


def dot(a: Array, b: Array) -> Array:
    a, b = operands(a, b)
    if not sizes.rank(a) or not sizes.rank(b):
        return a * b
    if sizes.rank(b) <= 2:
        return products.matmul(a, b)
    return products.tensordot(a, b, axes=(-1, -2))


def outer(a: Array, b: Array) -> Array:
    a, b = operands(a, b)
    return sizes.flat(a)[:, None] * sizes.flat(b)


def where(condition: Array, x: Array = None, y: Array = None) -> Array:
    if x is None and y is None:
        return indexing.nonzero(condition)
    return elementwise.where(condition, x, y)


def clip(
    a: Array, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    return elementwise.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def ravel(a: Array) -> Array:
    return manipulation.reshape(a, -1)


def copy(a: Array) -> Array:
    return duplicate(array(a))


def concatenate(arrays: Sequence[Array], /, axis: int | None = 0) -> Array:
    return manipulation.concat(arrays, axis=axis)


def _at_least(arrays: Sequence[Array], count: int) -> list[Array]:
    return [item[(None,) * (count - sizes.rank(item))] for item in operands(*arrays)]


def vstack(tup: Sequence[Array]) -> Array:
    return manipulation.concat(_at_least(tup, 2))


def hstack(tup: Sequence[Array]) -> Array:
    items = _at_least(tup, 1)
    return manipulation.concat(items, axis=0 if sizes.rank(items[0]) == 1 else 1)


def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    x = array(ary)
    axis = sizes.one_axis(axis, sizes.rank(x))
    if hasattr(indices_or_sections, "__len__"):
        edges = [0, *indices_or_sections, None]
        before = (slice(None),) * axis
        return [x[(*before, slice(*pair))] for pair in pairwise(edges)]
    return list(emit_all("Split", axis, x, num_split=indices_or_sections))
