"""NumPy's indexing, and the functions that pick elements by index.

Integers, slices, None and `...` are one StridedSlice. Index arrays and masks are a gather after it.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfc.arrays import manipulation, sizes
from tfc.arrays.broadcasting import broadcast_arrays, expanded
from tfc.arrays.emitting import (
    Array,
    apart,
    arrays_in,
    cast,
    dtype_of,
    emit,
    fresh,
    is_array,
    is_symbolic,
)
from tfc.arrays.formulas import equal, select
from tfc.arrays.promotion import INDEX, array, astype, kind
from tfc.arrays.typed import array_function
from tfc.errors import ConversionError, InvalidArgumentError, OutOfRangeError
from tfc.handles import dtypes
from tfc.handles.shapes import compatible, shape_text

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_LARGEST = 2**31 - 2
_BASIC = (slice, int, np.integer)
_ALL = slice(None)


def getitem(x: Array, key: Any) -> Array:
    """Return `x[key]`. Raises `OutOfRangeError`, which is an `IndexError`, for a bad index."""
    parts = key if isinstance(key, tuple) else (key,)
    y = _indexed(array(x), [_item(part) for part in parts])
    # NumPy gives a view, except for one element and for arrays as indices.
    is_basic = all(
        p is None or p is ... or (isinstance(p, _BASIC) and not isinstance(p, bool)) for p in parts
    )
    return y if is_symbolic(y) or (is_basic and y.shape) else apart(y, x)


def _indexed(x: Array, items: list[Any]) -> Array:
    if sum(item is ... for item in items) > 1:
        raise OutOfRangeError("an index can hold only one '...'")
    if any(map(_is_advanced, items)):
        return _advanced(x, items)
    if x.shape is None:
        return _strided(x, items)
    spelt = _spelt_out(x, items)
    for axis, item in enumerate(item for item in spelt if item is not None):
        if isinstance(item, int):
            _check_bounds(x, axis, np.asarray(item))
    return _strided(x, items) if len(spelt) <= sizes.KERNEL_RANK else _axis_by_axis(x, spelt)


def _item(item: Any) -> Any:
    """Return one part of a key as None, `...`, a slice, an int, or an array of ints or bools."""
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        bounds = [None if v is None else _bound(v) for v in (item.start, item.stop, item.step)]
        if isinstance(bounds[2], int) and bounds[2] == 0:
            raise InvalidArgumentError("the step of a slice cannot be 0")
        return slice(*bounds)
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    values = array(item) if arrays_in([item]) else np.asarray(item)
    if isinstance(item, list | tuple) and not is_array(values) and not values.size:
        return values.astype(np.int64)
    if not (values.dtype == np.bool_ or np.dtype(values.dtype).kind in "iu"):
        raise _BadIndex(
            "an index is an integer, a slice, None, '...', or an array of integers or bools, "
            f"got {item!r}"
        )
    is_number = values.shape == () and not is_symbolic(values) and not _is_mask(values)
    return operator.index(values) if is_number else values


class _BadIndex(ConversionError, IndexError):
    """NumPy raises an `IndexError` for an index of the wrong type, and Python a `TypeError`."""


def _bound(value: Any) -> Any:
    if not is_symbolic(value):
        return max(-_LARGEST, min(operator.index(value), _LARGEST))
    if value.dtype.is_integer and value.dtype.size > 4:
        value = value.clip(-_LARGEST, _LARGEST)
    return sizes.as_size(value)


def _is_mask(item: Any) -> bool:
    return hasattr(item, "dtype") and dtype_of(item) is dtypes.bool_


def _is_advanced(item: Any) -> bool:
    """An integer `Output` of unknown rank counts as one number, which keeps the result's rank."""
    return hasattr(item, "dtype") and (bool(item.shape) or _is_mask(item))


def _width(item: Any) -> int:
    """The number of axes that a part of a key takes."""
    return sizes.rank(item) if _is_mask(item) else 0 if item is None or item is ... else 1


def _spelt_out(x: Array, items: list[Any]) -> list[Any]:
    """Return a key with a slice for each axis that `...`, or its end, stands for."""
    spare = sizes.rank(x) - sum(map(_width, items))
    if spare < 0:
        raise OutOfRangeError(f"too many indices for an array of shape {shape_text(x.shape)}")
    at = next((at for at, item in enumerate(items) if item is ...), len(items))
    return [*items[:at], *[_ALL] * spare, *items[at + 1 :]]


def _check_bounds(x: Array, axis: int, indices: Any) -> None:
    size = None if x.shape is None else x.shape[axis]
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if size is not None and not -size <= index < size:
            raise OutOfRangeError(f"index {index} is outside axis {axis} of {shape_text(x.shape)}")


def _strided(x: Array, items: Sequence[Any]) -> Array:
    masks: dict[str, Any] = dict.fromkeys(_MASKS, 0)
    rows: list[tuple[Any, Any, Any]] = []
    for position, item in enumerate(items or (...,)):
        bit = 1 << position
        if item is None or item is ...:
            masks["new_axis_mask" if item is None else "ellipsis_mask"] |= bit
            rows.append((0, 0, 1))
        elif isinstance(item, slice):
            masks["begin_mask"] |= bit if item.start is None else 0
            masks["end_mask"] |= bit if item.stop is None else 0
            bounds = ((item.start, 0), (item.stop, 0), (item.step, 1))
            start, stop, step = (usual if v is None else v for v, usual in bounds)
            rows.append((start, stop, step))
        else:
            masks["shrink_axis_mask"] |= bit
            at = _bound(item)
            rows.append((at, at + 1, 1))
    return emit("StridedSlice", x, *map(sizes.vector, zip(*rows, strict=True)), **masks)


def _axis_by_axis(x: Array, items: list[Any]) -> Array:
    """Slice an array that has too many axes for the kernel."""
    axis = 0
    for item in items:
        own = sizes.dims(x)
        if item is None:
            x = sizes.reshaped(x, [*own[:axis], 1, *own[axis:]])
        elif not _is_whole(item):
            part = _strided(manipulation.around(x, axis), [_ALL, item])
            x = sizes.reshaped(part, [*own[:axis], *sizes.dims(part)[1:-1], *own[axis + 1 :]])
        axis += item is None or isinstance(item, slice)
    return fresh(x)


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _advanced(x: Array, items: list[Any]) -> Array:
    """Index with arrays. Beside them an integer counts as one, as in NumPy."""
    picking = [item is not None and item is not ... and type(item) is not slice for item in items]
    first, count = picking.index(True), sum(picking)
    adjacent = all(picking[first : first + count])
    if x.shape is None and len(items) == 1 and not _is_mask(items[0]):
        return _gather(x, items[0], 0)
    # Slices go first, and leave whole the axes that arrays pick from.
    basic: list[Any] = []
    picks: list[tuple[int, Any]] = []
    for item in _spelt_out(x, items):
        if item is None or isinstance(item, slice):
            basic.append(item)
        else:
            is_number = is_array(item) and item.shape is None
            picks.append((len(basic), sizes.reshaped(item, []) if is_number else item))
            basic += [_ALL] * _width(item)
    if not all(map(_is_whole, basic)):
        x = getitem(x, tuple(basic))
    axes, indices, merged = [], [], 0
    for start, item in picks:
        axes.append(start - merged)
        if _is_mask(item):
            merged += _width(item) - 1
            x, item = _unmasked(x, item, axes[-1])
        indices.append(np.asarray(item) if isinstance(item, int) else item)
    if len(indices) == 1:
        return _gather(x, indices[0], axes[0])
    y = _gather_together(x, indices, axes)
    picked = range(sizes.rank(y) - sizes.rank(x) + len(axes))
    return manipulation.moveaxis(y, picked, [axes[0] + at for at in picked]) if adjacent else y


def _unmasked(x: Array, mask: Any, axis: int) -> tuple[Array, Any]:
    """Return `x` with the axes under a mask merged into one, and the mask as indices into it."""
    own, end = sizes.dims(x), axis + len(mask.shape)
    under = own[axis:end]
    # As the standard says, an axis of size 0 fits any.
    if not compatible(tuple(size or None for size in mask.shape), sizes.static(under)):
        raise OutOfRangeError(
            f"a mask of shape {shape_text(mask.shape)} does not fit axes of sizes "
            f"{shape_text(sizes.static(under))}"
        )
    if len(under) != 1:
        x = sizes.reshaped(x, [*own[:axis], sizes.product(under), *own[end:]])
    if not is_array(mask) and None not in sizes.static(under):
        return x, np.flatnonzero(mask)
    mask = array(mask, x)
    if None in (*mask.shape, *sizes.static(under)):
        # The run fails here unless the sizes agree: one that differs becomes invalid.
        shape = emit("Shape", mask)
        agree = equal(shape, sizes.vector(under)) | equal(shape, 0)
        mask = emit("Reshape", mask, select(agree, shape, -2))
    return x, sizes.flat(emit("Where", emit("Reshape", mask, [-1])))


def _from_start(x: Array, indices: Any, axis: int) -> Any:
    """Return indices into an axis as int32 or int64, with negative ones counted from its end."""
    if not is_symbolic(indices):
        values = np.asarray(indices)
        _check_bounds(x, axis, values)
        if not values.size or values.min() >= 0:
            return cast(indices, INDEX)
        indices = array(indices, x)
    signed = kind(indices.dtype) == "i"
    if indices.dtype is not dtypes.int32:
        indices = cast(indices, INDEX)
    if not signed:
        return indices
    size = sizes.dim(x, axis)
    return select(indices < 0, indices + size, indices)


def _gather(x: Array, indices: Any, axis: int) -> Array:
    return emit("GatherV2", x, _from_start(x, indices, axis), axis)


def _gather_together(x: Array, indices: list[Any], axes: list[int]) -> Array:
    """Return the elements that several index arrays pick together, with their axes first."""
    columns = [_from_start(x, item, axis) for item, axis in zip(indices, axes, strict=True)]
    try:
        columns = broadcast_arrays(*(cast(array(item, [x, columns]), INDEX) for item in columns))
    except InvalidArgumentError as error:
        raise OutOfRangeError(f"in an index, {error}") from None
    # GatherNd takes only seven axes and no empty array, so the axes are merged into one.
    x = manipulation.moveaxis(x, axes, range(len(axes)))
    own, places = sizes.dims(x), columns[0]
    inside = (places >= 0) & (places < own[0])
    for column, size in zip(columns[1:], own[1:], strict=False):
        places, inside = places * size + column, inside & (column >= 0) & (column < size)
    x = sizes.reshaped(x, [sizes.product(own[: len(axes)]), *own[len(axes) :]])
    return emit("GatherV2", x, select(inside, places, -1), 0)


def _indices(value: Any, function: str) -> Any:
    indices = _item(value)
    if not (isinstance(indices, int) or hasattr(indices, "dtype")) or _is_mask(indices):
        raise ConversionError(f"{function} takes integer indices, got {value!r}")
    return np.asarray(indices) if isinstance(indices, int) else indices


@array_function
def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """Return the slices of `x` at `indices` along `axis`, which only a vector may leave out."""
    x = array(x, indices)
    if axis is None and sizes.rank(x) != 1:
        raise InvalidArgumentError(f"take needs an axis for the shape {shape_text(x.shape)}")
    return _gather(x, _indices(indices, "take"), sizes.axis_of(x, axis or 0))


@array_function
def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """Return for each place in `indices` the element of `x` that it names along `axis`."""
    x = array(x, indices)
    axis = sizes.one_axis(axis, sizes.rank(x))
    indices = array(_from_start(x, _indices(indices, "take_along_axis"), axis), x)
    if sizes.rank(indices) != sizes.rank(x):
        raise InvalidArgumentError(
            f"indices of shape {shape_text(indices.shape)} must have as many axes as the array, "
            f"of shape {shape_text(x.shape)}"
        )
    pair = [manipulation.moveaxis(item, axis, -1) for item in (x, indices)]
    own = [sizes.dims(item) for item in pair]
    batch = sizes.broadcast_sizes(own[0][:-1], own[1][:-1])
    if None in sizes.static(batch) or own[0][:-1] != own[1][:-1]:
        pair = [expanded(item, [*batch, last[-1]]) for item, last in zip(pair, own, strict=True)]
    return manipulation.moveaxis(gather_rows(*pair), -1, axis)


def gather_rows(x: Array, indices: Array) -> Array:
    """Return elements along the last axis, for valid indices whose other axes match."""
    last = sizes.rank(x) - 1
    return sizes.noting(emit("GatherV2", x, indices, last, batch_dims=last), indices.shape)


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """Return the indices of the elements that are not zero, as a vector for each axis."""
    x = array(x)
    if not sizes.rank(x):
        raise InvalidArgumentError("nonzero takes an array with at least one axis")
    rest = sizes.flat(emit("Where", sizes.flat(astype(x, dtypes.bool_, copy=False))))
    found = []
    for size in reversed(sizes.dims(x)[1:]):
        found.append(rest % size)
        rest = rest // size
    return (rest, *reversed(found))


@array_function
def repeat(x: Array, repeats: Array, /, *, axis: int | None = None) -> Array:
    """Return each slice along `axis` as often as `repeats` says; for None, each element."""
    x = array(x, repeats)
    x, axis = (sizes.flat(x), 0) if axis is None else (x, sizes.one_axis(axis, sizes.rank(x)))
    counts = _indices(repeats, "repeat")
    if counts.shape == ():
        return manipulation.repeat_each(x, sizes.as_size(counts), axis)
    known = None if is_symbolic(counts) else np.asarray(counts)
    if known is not None and known.size and known.min() < 0:
        raise InvalidArgumentError(f"repeats cannot be negative, got {known.min()}")
    counts = expanded(cast(array(counts, x), INDEX), [sizes.dim(x, axis)])
    # A negative count makes the total negative, which fails the run.
    total = select(emit("Min", counts, 0) < 0, -1, emit("Sum", counts, 0))
    ends, places = emit("Cumsum", counts, 0), sizes.positions(total, x)
    sources = emit("UpperBound", ends[None], places[None], out_type=INDEX)[0]
    if known is not None and x.shape[axis] is not None:
        sizes.noting(sources, (int(np.broadcast_to(known, x.shape[axis]).sum()),))
    return emit("GatherV2", x, sources, axis)
