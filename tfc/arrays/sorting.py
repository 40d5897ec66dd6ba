"""Sorting, searching and sets, all on integer keys that order as the values do, with NaN last."""

from __future__ import annotations

from typing import NamedTuple

from tfc.arrays import formulas, indexing, manipulation, sizes
from tfc.arrays.emitting import Array, cast, emit, emit_all, is_array
from tfc.arrays.formulas import select
from tfc.arrays.promotion import INDEX, array, iinfo, operands, require, signed_dtype
from tfc.arrays.reductions import check_not_empty
from tfc.arrays.typed import array_function
from tfc.errors import InvalidArgumentError
from tfc.handles import dtypes
from tfc.handles.shapes import shape_text


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def _keys(x: Array, function: str, nan_first: bool = False) -> Array:
    """Return int32 or int64 keys. Kernels that compare floats lose their way at a NaN."""
    require(x.dtype, "biuf", function)
    if x.dtype is dtypes.uint64:
        return cast(x, dtypes.int64) ^ -(2**63)
    if x.dtype.is_floating:
        bits = emit("Bitcast", x, type=signed_dtype(x.dtype))
        largest = iinfo(bits.dtype).max
        ordered = select(bits < 0, -(bits & largest), bits)
        x = select(formulas.is_nan(x), -largest if nan_first else largest, ordered)
    return cast(x, dtypes.int32 if x.dtype.size < 4 or x.dtype is dtypes.int32 else dtypes.int64)


def _order(rows: Array, descending: bool, function: str) -> Array:
    """Return the indices that sort the last axis. TopKV2 keeps the order of equal keys."""
    keys = _keys(rows, function)
    found = emit_all("TopKV2", keys if descending else ~keys, sizes.dim(rows, -1))[1]
    return sizes.noting(found, rows.shape)


@array_function
def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Return the indices that sort `x` along `axis`. The sort is always stable."""
    order = _order(manipulation.moveaxis(x, axis, -1), descending, "argsort")
    return manipulation.moveaxis(cast(order, INDEX), -1, axis)


@array_function
def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Return `x` sorted along `axis`, with NaN as the largest value. The sort is always stable."""
    rows = manipulation.moveaxis(x, axis, -1)
    ordered = indexing.gather_rows(rows, _order(rows, descending, "sort"))
    return manipulation.moveaxis(ordered, -1, axis)


def _extreme_at(op_type: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    x = array(x)
    check_not_empty(x, axis, op_type.lower())
    keys = _keys(x, op_type.lower(), nan_first=op_type == "ArgMin")
    if axis is None:
        found = emit(op_type, sizes.flat(keys), 0)
        return sizes.reshaped(found, [1] * sizes.rank(x)) if keepdims else found
    axis = sizes.axis_of(x, axis)
    if x.shape is None or len(x.shape) <= sizes.KERNEL_RANK:
        found = emit(op_type, keys, axis)
    else:
        others = [size for at, size in enumerate(sizes.dims(x)) if at != axis]
        found = sizes.reshaped(emit(op_type, manipulation.around(keys, axis), 1), others)
    return emit("ExpandDims", found, axis) if keepdims else found


@array_function
def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Return the first index of the largest value or of a NaN, along `axis` or in flat order."""
    return _extreme_at("ArgMax", x, axis, keepdims)


@array_function
def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Return the first index of the least value or of a NaN, along `axis` or in flat order."""
    return _extreme_at("ArgMin", x, axis, keepdims)


@array_function
def searchsorted(x1: Array, x2: Array, /, *, side: str = "left", sorter: Array = None) -> Array:
    """Return where each value of `x2` goes in the vector `x1`, which is sorted, or by `sorter`."""
    if side not in ("left", "right"):
        raise InvalidArgumentError(f"side must be 'left' or 'right', got {side!r}")
    x1, x2 = operands(x1, x2, beside=sorter)
    if sizes.rank(x1) != 1:
        raise InvalidArgumentError(f"searchsorted looks in a vector, got {shape_text(x1.shape)}")
    if sorter is not None:
        x1 = indexing.take(x1, sorter)
    rows = [sizes.flat(_keys(item, "searchsorted"))[None] for item in (x1, x2)]
    found = emit("LowerBound" if side == "left" else "UpperBound", *rows, out_type=INDEX)
    return _shaped_like(found, x2)


def _shaped_like(y: Array, x: Array) -> Array:
    return sizes.noting(emit("Reshape", y, sizes.shape_of(x)), x.shape)


class _EqualRuns:
    """The elements of an array in order, and where each run of equal ones starts."""

    def __init__(self, x: Array) -> None:
        self.x = array(x)
        self.flat = flat = sizes.flat(self.x)
        if flat.dtype.is_complex:
            minor = argsort(formulas.imag(flat))
            self.order = _at(minor, argsort(_at(formulas.real(flat), minor)))
        else:
            self.order = argsort(flat)
        ordered = _at(flat, self.order)
        changes = formulas.not_equal(ordered[1:], ordered[:-1])
        self.opens = emit("ConcatV2", [formulas.always(True)(self.order[:1]), changes], 0)
        (self.starts,) = indexing.nonzero(self.opens)

    def indices(self) -> Array:
        return _at(self.order, self.starts)

    def values(self) -> Array:
        return _at(self.flat, self.indices())

    def inverse_indices(self) -> Array:
        groups = emit("Cumsum", cast(self.opens, INDEX), 0) - 1
        return _shaped_like(_at(groups, emit("InvertPermutation", self.order)), self.x)

    def counts(self) -> Array:
        total = sizes.dim(self.flat, 0)
        edges = manipulation.concat([self.starts, total[None] if is_array(total) else [total]])
        return edges[1:] - edges[:-1]


def _at(values: Array, indices: Array) -> Array:
    return emit("GatherV2", values, indices, 0)


@array_function
def unique_values(x: Array, /) -> Array:
    """Return the distinct values of `x`, sorted. Each NaN is distinct."""
    return _EqualRuns(x).values()


def unique_counts(x: Array, /) -> UniqueCounts:
    """Return `unique_values`, and how often each occurs."""
    runs = _EqualRuns(x)
    return UniqueCounts(runs.values(), runs.counts())


def unique_inverse(x: Array, /) -> UniqueInverse:
    """Return `unique_values`, and for each element of `x` its index among them."""
    runs = _EqualRuns(x)
    return UniqueInverse(runs.values(), runs.inverse_indices())


def unique_all(x: Array, /) -> UniqueAll:
    """Return `unique_values`, where each first occurs in the flat array, the inverse and counts."""
    runs = _EqualRuns(x)
    return UniqueAll(runs.values(), runs.indices(), runs.inverse_indices(), runs.counts())
