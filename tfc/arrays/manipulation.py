"""Functions that move elements about: reshaping, joining, splitting and reordering axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfc.arrays import sizes
from tfc.arrays.broadcasting import expanded
from tfc.arrays.emitting import Array, apart, duplicate, emit, emit_all, fresh, is_array
from tfc.arrays.promotion import array, operands
from tfc.arrays.sizes import Axes, Size
from tfc.arrays.typed import array_function, view_function
from tfc.errors import InvalidArgumentError
from tfc.handles.shapes import shape_text


def shape(x: Array, /) -> tuple[Size, ...]:
    """Return the sizes of `x`: an int where one is known, else a scalar `Output`.

    This is not in the standard. Any function that takes a shape or a size takes these.
    """
    return tuple(sizes.dims(array(x)))


@view_function
def reshape(x: Array, /, shape: Any, *, copy: bool | None = None) -> Array:
    """Return the elements of `x` in another shape, in which one size may be -1.

    A size may be a scalar `Output`, or None as `x.shape` gives it. A single None is whatever fits;
    with a -1 or another None, each stands for the size of `x` at the same position. The
    memory is shared unless `copy` is true, but no array ever sees another's assignments.
    """
    x = duplicate(array(x, shape)) if copy else array(x, shape)
    if is_array(shape) and (shape.shape is None or None in shape.shape):
        return emit("Reshape", x, shape)
    if not is_array(shape):
        shape = _without_none(x, list(sizes.as_sequence(shape)))
    target = sizes.as_sizes(shape)
    known, count = sizes.static(target), sizes.static_size(x)
    stated = [size for size in known if size not in (None, -1)]
    sizes.check_sizes(stated + [1] * (len(known) - len(stated)))
    fits = known.count(-1) <= 1
    if fits and count is not None and None not in known:
        rest = math.prod(stated)
        fits = rest > 0 and count % rest == 0 if -1 in known else rest == count
    if not fits:
        raise InvalidArgumentError(f"cannot reshape {shape_text(x.shape)} to {shape_text(known)}")
    return sizes.reshaped(x, target)


def _without_none(x: Array, shape: list[Any]) -> list[Any]:
    unknown = [at for at, size in enumerate(shape) if size is None]
    if len(unknown) == 1 and not any(not is_array(size) and size == -1 for size in shape):
        return [-1 if size is None else size for size in shape]
    for at in unknown:
        if at >= sizes.rank(x) or x.shape[at] is not None:
            raise InvalidArgumentError(
                f"size {at} of the new shape is None, but {shape_text(x.shape)} has no unknown "
                "size there to stand for. Take the sizes from tfc.xp.shape(x) instead of x.shape."
            )
        shape[at] = sizes.dim(x, at)
    return shape


@view_function
def expand_dims(x: Array, /, axis: int | Sequence[int] = 0) -> Array:
    """Return `x` with a new axis of size 1 at `axis`, or at each of several."""
    x = array(x)
    count = len(sizes.as_sequence(axis))
    several = count != 1 or x.shape is not None
    for at in sorted(sizes.some_axes(axis, sizes.rank(x) + count if several else None)):
        x = emit("ExpandDims", x, at)
    return x if count else fresh(x)


@view_function
def squeeze(x: Array, /, axis: int | Sequence[int]) -> Array:
    """Return `x` without these axes. Raises `InvalidArgumentError` unless their size is 1."""
    x = array(x)
    axes = sizes.axes_of(x, sizes.as_sequence(axis)).tolist()
    for at in axes if x.shape is not None else ():
        if x.shape[at] not in (1, None):
            raise InvalidArgumentError(f"axis {at} of {shape_text(x.shape)} does not have size 1")
    return emit("Squeeze", x, squeeze_dims=axes) if axes else fresh(x)


@view_function
def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """Return `x` with its axes in the order `axes`."""
    x, count = array(x), len(axes)
    if x.shape is not None and len(x.shape) != count:
        raise InvalidArgumentError(f"{axes} does not list each axis of {shape_text(x.shape)}")
    order = sizes.some_axes(axes, count)
    if x.shape is not None and order == sorted(order):
        return fresh(x)
    return emit("Transpose", x, np.array(order, np.int32))


@view_function
def moveaxis(x: Array, source: int | Sequence[int], destination: int | Sequence[int], /) -> Array:
    """Return `x` with the axes `source` at `destination`, and the others in their order."""
    x = array(x)
    count = sizes.rank(x)
    sources, targets = sizes.some_axes(source, count), sizes.some_axes(destination, count)
    if len(sources) != len(targets):
        raise InvalidArgumentError(f"{len(sources)} axes cannot move to {len(targets)} places")
    order = [axis for axis in range(count) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return permute_dims(x, order)


def _joined(arrays: Any, function: str) -> list[Array]:
    items = list(unstack(arrays) if is_array(arrays) else arrays)
    if not items:
        raise InvalidArgumentError(f"{function} needs at least one array")
    return operands(*items)


def _check_alike(items: list[Array], free: int | None, function: str) -> None:
    """The kernel of ConcatV2 passes over empty inputs of any shape."""
    shapes = [item.shape for item in items if item.shape is not None]
    columns = (set(column) - {None} for column in zip(*shapes, strict=False))
    clash = any(len(column) > 1 and at != free for at, column in enumerate(columns))
    if clash or len(set(map(len, shapes))) > 1:
        raise InvalidArgumentError(
            f"{function} cannot join the shapes {', '.join(map(shape_text, shapes))}"
        )


@array_function
def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """Return the arrays joined along an existing axis; for None, flattened and joined."""
    items = _joined(arrays, "concat")
    if axis is None:
        items, axis = [sizes.flat(item) for item in items], 0
    axis = sizes.axis_of(next((item for item in items if item.shape is not None), items[0]), axis)
    _check_alike(items, axis, "concat")
    return emit("ConcatV2", items, axis) if len(items) > 1 else fresh(items[0])


@array_function
def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Return the arrays joined along a new axis."""
    items = _joined(arrays, "stack")
    _check_alike(items, None, "stack")
    first = items[0].shape
    return emit("Pack", items, axis=sizes.one_axis(axis, None if first is None else len(first) + 1))


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Return the slices of `x` along an axis, whose size must be known."""
    x = array(x)
    axis = sizes.one_axis(axis, sizes.rank(x))
    if x.shape[axis] is None:
        raise InvalidArgumentError(f"cannot unstack axis {axis} of {x!r}: its size is unknown")
    parts = emit_all("Unpack", x, num=x.shape[axis], axis=axis) if x.shape[axis] else ()
    return tuple(parts if len(x.shape) > 1 else (apart(part, x) for part in parts))


def around(x: Array, axis: int) -> Array:
    """Return `x` with three axes: all before `axis`, that one, and all after it."""
    own = sizes.dims(x)
    return sizes.reshaped(x, [sizes.product(own[:axis]), own[axis], sizes.product(own[axis + 1 :])])


@array_function
def flip(x: Array, /, *, axis: Axes = None) -> Array:
    """Return `x` reversed along these axes, or along all."""
    x = array(x)
    axes = sizes.axes_of(x, axis)
    if x.shape is None or len(x.shape) <= sizes.KERNEL_RANK:
        return emit("ReverseV2", x, axes)
    own = sizes.dims(x)
    for at in axes:
        x = sizes.reshaped(emit("ReverseV2", around(x, at), [1]), own)
    return fresh(x)


@array_function
def roll(x: Array, /, shift: int | Sequence[int], *, axis: Axes = None) -> Array:
    """Return `x` shifted round along these axes; for None, as if it were flat."""
    x = array(x, shift)
    if axis is None:
        y = roll(sizes.flat(x), shift, axis=0)
        return sizes.noting(emit("Reshape", y, sizes.shape_of(x)), x.shape)
    shifts = sizes.as_sizes(shift)
    axes = [sizes.axis_of(x, at) for at in sizes.as_sequence(axis)]
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise InvalidArgumentError(f"roll got {len(shifts)} shifts for {len(axes)} axes")
    if not axes or sizes.static_size(x) == 0:
        return fresh(x)
    if x.shape is not None:  # The kernel adds shifts up in 32 bits.
        pairs = zip(shifts, (x.shape[at] for at in axes), strict=True)
        shifts = [step % size if size else step for step, size in pairs]
    return emit("Roll", x, sizes.vector(shifts), axes)


@array_function
def tile(x: Array, repetitions: Sequence[int], /) -> Array:
    """Return `x` repeated as a whole, so many times along each of the last axes."""
    counts = sizes.as_sizes(repetitions)
    sizes.check_sizes(counts)
    x = array(x, counts)
    own = [1] * (len(counts) - sizes.rank(x)) + sizes.dims(x)
    counts = [1] * (len(own) - len(counts)) + counts
    result = [sizes.product(pair) for pair in zip(own, counts, strict=True)]
    sizes.check_sizes(result)
    if len(own) > sizes.rank(x):
        x = sizes.reshaped(x, own)
    return sizes.noting(emit("Tile", x, sizes.vector(counts)), sizes.static(result))


def repeat_each(x: Array, count: Size, axis: int) -> Array:
    """Return each slice of `x` along `axis` `count` times."""
    own = sizes.dims(x)
    before, after = sizes.product(own[: axis + 1]), sizes.product(own[axis + 1 :])
    own[axis] = sizes.product([own[axis], count])
    sizes.check_sizes([count])
    sizes.check_sizes(own)
    y = expanded(sizes.reshaped(x, [before, 1, after]), [before, count, after])
    return sizes.reshaped(y, own)


def meshgrid(*arrays: Array, indexing: str = "xy") -> list[Array]:
    """Return a grid of coordinates for each vector. "xy" swaps the first two axes of "ij"."""
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"indexing must be 'xy' or 'ij', got {indexing!r}")
    vectors = [sizes.flat(array(item, arrays)) for item in arrays]
    places = list(range(len(vectors)))
    if indexing == "xy" and len(places) > 1:
        places[:2] = 1, 0
    grid = [sizes.dim(vectors[at], 0) for at in places]
    lines = [
        sizes.reshaped(item, [size if at == place else 1 for at, size in enumerate(grid)])
        for item, place in zip(vectors, places, strict=True)
    ]
    return [apart(expanded(line, grid), line) for line in lines]
