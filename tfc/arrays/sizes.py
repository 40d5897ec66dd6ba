"""Ranks, axes and sizes. A size is an int where it is known, else a scalar int32 `Output`."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tfc.arrays.emitting import Array, cast, constant, dtype_of, emit, is_array, is_symbolic
from tfc.errors import ConversionError, InvalidArgumentError, OutOfRangeError
from tfc.handles import dtypes
from tfc.handles.dtypes import DType
from tfc.handles.shapes import MAX_ELEMENTS, MAX_RANK, Shape, shape_text

Size: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None
_A = TypeVar("_A")

KERNEL_RANK = 7  # Kernels that slice, reverse or search are compiled for no more axes than this.
_SOFTMAX_RANK = 5  # The limit of oneDNN's kernel.
_INT32_MAX = 2**31 - 1


def rank(x: Array) -> int:
    """Return the number of axes. Raises `InvalidArgumentError` if it is unknown."""
    if x.shape is None:
        raise InvalidArgumentError(
            f"the rank of {x.name!r} is unknown, and is needed here. State it with set_shape, "
            "as in x.set_shape([None, None])."
        )
    return len(x.shape)


def rank_of(x: Array) -> Size:
    """Return the number of axes, even if only a run can tell."""
    shape = x.shape
    return emit("Rank", x) if shape is None else len(shape)


def is_static(x: Array) -> bool:
    """Whether every size is known."""
    shape = x.shape
    return shape is not None and None not in shape


def static_size(x: Array) -> int | None:
    """Return the number of elements, or None if it is unknown."""
    return math.prod(x.shape) if is_static(x) else None


def one_axis(axis: int, count: int | None) -> int:
    """Return an axis among `count` from 0; it stays as it is if the count is unknown."""
    axis = operator.index(axis)
    if count is None:
        return axis
    if not -count <= axis < count:
        raise OutOfRangeError(f"axis {axis} is outside an array of {count} axes")
    return axis % count


def axis_of(x: Array, axis: int) -> int:
    """Return `one_axis` for an array."""
    return one_axis(axis, None if x.shape is None else len(x.shape))


def some_axes(axes: int | Sequence[int], count: int | None) -> list[int]:
    """Return `one_axis` for one axis or several. Raises `InvalidArgumentError` for a repeat."""
    found = [one_axis(axis, count) for axis in as_sequence(axes)]
    if len(set(found)) < len(found):
        raise InvalidArgumentError(f"an axis is given twice in {axes}")
    return found


def axes_of(x: Array, axes: Axes) -> Any:
    """Return axes of `x` as an op's input. None means all of them."""
    if axes is not None:
        return np.array(some_axes(axes, None if x.shape is None else len(x.shape)), np.int32)
    if x.shape is None:
        return emit("Range", 0, emit("Rank", x), 1)
    return np.arange(len(x.shape), dtype=np.int32)


def as_sequence(value: Any) -> Sequence[Any]:
    """Return a list, tuple, range or NumPy vector as it is, and anything else as a list of one."""
    several = isinstance(value, list | tuple | range)
    return value if several or (isinstance(value, np.ndarray) and value.ndim) else [value]


def dim(x: Array, axis: Size) -> Size:
    """Return the size of one axis."""
    if is_array(axis):
        return emit("Shape", x)[axis]
    shape = x.shape
    size = None if shape is None else shape[axis]
    return element(emit("Shape", x), axis) if size is None else size


def dims(x: Array, count: int | None = None) -> list[Size]:
    """Return the size of each axis. `count` is the rank, for where the graph may not know it."""
    known = x.shape or (None,) * (rank(x) if count is None else count)
    if None not in known:
        return list(known)
    shape = emit("Shape", x)
    return [element(shape, axis) if size is None else size for axis, size in enumerate(known)]


def shape_of(x: _A, dtype: DType | None = None) -> _A:
    """Return the shape as a vector. A known one is a constant, which lets a run free `x` early."""
    array: Array = x
    if is_static(x):
        known = vector(array.shape)
        shape: _A = constant(known, dtype or dtype_of(known), x)
    else:
        shape = emit("Shape", x, out_type=dtype or dtypes.int32)
    return shape


def larger(a: Size, b: Size) -> Size:
    """Return the larger of two sizes."""
    return emit("Maximum", a, b) if is_array(a) or is_array(b) else max(a, b)


def element(values: Array, at: int) -> Array:
    """Return one element of a vector."""
    return emit("StridedSlice", values, [at], [at + 1], [1], shrink_axis_mask=1)


def product(sizes: Iterable[Size]) -> Size:
    """Return the product of sizes."""
    sizes = list(sizes)
    result: Size = math.prod(size for size in sizes if not is_array(size))
    for size in filter(is_array, sizes):
        result = size if not is_array(result) and result == 1 else result * size
    return result


def as_size(value: Any) -> Size:
    """Return a caller's integer, or scalar integer array, as a size."""
    if not is_symbolic(value):
        if value is None:
            raise ConversionError(
                "a size must be an integer, got None. For one that is unknown until the run, "
                "give a scalar Output such as tfc.xp.shape(x)[0]."
            )
        return operator.index(value)
    if not value.dtype.is_integer or value.shape not in (None, ()):
        raise ConversionError(f"a size must be an integer with no axes, got {value!r}")
    return cast(value._as_output(), dtypes.int32)


def as_sizes(shape: Any) -> list[Size]:
    """Return a caller's shape as sizes: one integer, several, or an integer vector."""
    if is_array(shape) and shape.shape != ():
        if rank(shape) != 1 or shape.shape[0] is None:
            raise ConversionError(f"a shape must be a vector of known length, got {shape!r}")
        shape = [element(shape, at) for at in range(shape.shape[0])]
    return [as_size(size) for size in as_sequence(shape)]


def check_sizes(sizes: Sequence[Size]) -> None:
    """Raise `InvalidArgumentError` unless a tensor can have this shape."""
    known = [size for size in sizes if not is_array(size)]
    too_large = len(sizes) > MAX_RANK or math.prod(filter(None, known)) > MAX_ELEMENTS
    if too_large or min(known, default=0) < 0:
        raise InvalidArgumentError(
            f"no array can have the shape {shape_text(static(sizes))}: sizes cannot be negative, "
            f"and there can be {MAX_RANK} axes and 2**63 - 1 elements at most"
        )


def static(sizes: Iterable[Size]) -> tuple[int | None, ...]:
    """Return sizes as a static shape."""
    return tuple(None if is_array(size) else size for size in sizes)


def vector(sizes: Sequence[Size]) -> Any:
    """Return sizes as an op's input."""
    if not any(map(is_array, sizes)):
        wide = any(abs(size) > _INT32_MAX for size in sizes)
        return np.array(sizes, np.int64 if wide else np.int32)
    return emit("Pack", [size if is_array(size) else np.int32(size) for size in sizes])


def noting(y: Array, shape: Shape) -> Array:
    """Return `y`, after telling a graph's shape inference what it cannot work out."""
    if is_symbolic(y) and shape is not None:
        y.set_shape(shape)
    return y


def reshaped(x: Array, sizes: Sequence[Size]) -> Array:
    """Return `x` with these sizes."""
    y = emit("Reshape", x, vector(sizes))
    return noting(y, tuple(None if size == -1 else size for size in static(sizes)))


def flat(x: Array) -> Array:
    """Return `x` as a vector."""
    return x if x.shape is not None and len(x.shape) == 1 else emit("Reshape", x, [-1])


def over_axes(op_type: str, x: Array, axes: int | Sequence[int]) -> Array:
    """Apply an op that works along the last axis, such as Softmax, over `axes` together."""
    if x.shape is None and axes == -1:
        return emit(op_type, x)
    count = rank(x)
    chosen = sorted(some_axes(axes, count))
    order = [*(axis for axis in range(count) if axis not in chosen), *chosen]
    if order != sorted(order):
        last = over_axes(op_type, emit("Transpose", x, order), range(-len(chosen), 0))
        return emit("Transpose", last, np.argsort(order).tolist())
    if len(chosen) == 1 and count <= _SOFTMAX_RANK:
        return emit(op_type, x)
    shape, kept = dims(x), count - len(chosen)
    rows = reshaped(x, [product(shape[:kept]), product(shape[kept:])])
    return reshaped(emit(op_type, rows), shape)


def positions(count: Size, beside: Array) -> Array:
    """Return 0 to `count` - 1 as int64, where ops on `beside` go."""
    stop = cast(count, dtypes.int64) if is_array(count) else np.int64(count)
    return emit("Range", constant(0, dtypes.int64, [beside, count]), stop, np.int64(1))


def broadcast_sizes(*shapes: Sequence[Size]) -> list[Size]:
    """Return the sizes that several broadcast to. Raises `InvalidArgumentError` on a clash."""
    result = []
    for back in range(max(map(len, shapes), default=0), 0, -1):
        sizes = [shape[-back] for shape in shapes if len(shape) >= back]
        known = {size for size in sizes if not is_array(size)} - {1}
        if len(known) > 1:
            texts = ", ".join(shape_text(static(shape)) for shape in shapes)
            raise InvalidArgumentError(f"the shapes {texts} do not broadcast together")
        chosen, *others = known or list(filter(is_array, sizes)) or [1]
        for other in others:
            chosen = emit("SelectV2", emit("Equal", chosen, np.int32(1)), other, chosen)
        result.append(chosen)
    return result
