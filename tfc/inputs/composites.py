"""Ragged and sparse values: from what a caller has to their parts, and back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfc.errors import ConversionError, InvalidArgumentError
from tfc.graphdef.structure import RAGGED, SPARSE_PARTS, CompositeSpec
from tfc.handles import dtypes
from tfc.handles.convert import Array, to_array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import compatible, shape_text

Convert = Callable[[Any, DType, str], Array]


class SparseValue(NamedTuple):
    """A sparse input or output: `indices` of [entries, rank], their `values`, and its shape."""

    indices: Array
    values: Array
    dense_shape: Array


def converted(value: Any, dtype: DType, what: str) -> Array:
    """Convert by the rules of any feed."""
    return to_array(value, dtype, what)[0]


def parts_of(
    value: Any, spec: CompositeSpec, convert: Convert = converted, *, is_row: bool = False
) -> dict[str, Array]:
    """Return the feeds for a whole value, or for a batch of which it `is_row`, the only one.

    Raises `ConversionError` for a value of another kind, `InvalidArgumentError` for a wrong shape.
    """
    if spec.kind == RAGGED:
        parts = _ragged_parts([value] if is_row else value, spec, convert)
    else:
        parts = list(_sparse_parts(value, spec, convert, is_row))
    return dict(zip(spec.parts, parts, strict=True))


def whole_of(results: Mapping[str, Array], spec: CompositeSpec) -> Any:
    """Return a list of rows, with arrays at the last ragged level; or a `SparseValue`."""
    parts = [results[key] for key in spec.parts]
    if spec.kind != RAGGED:
        return SparseValue(*parts)
    rows: Any = parts[0]
    for splits in reversed(parts[1:]):
        rows = [rows[start:end] for start, end in itertools.pairwise(splits.tolist())]
    return rows


def only_row(value: Any) -> Any:
    """Return an output without its batch axis of one row, if it has that."""
    if isinstance(value, SparseValue):
        indices, values, shape = value
        return SparseValue(indices[:, 1:], values, shape[1:]) if shape[:1] == 1 else value
    if isinstance(value, list):
        return value[0] if len(value) == 1 else value
    return value[0, ...] if value.shape[:1] == (1,) else value


def is_sparse(value: Any) -> bool:
    """Whether `value` is sparse to SciPy, TensorFlow, PyTorch or tfc."""
    is_coo = getattr(value, "is_sparse", None) is True and hasattr(value, "coalesce")
    return is_coo or hasattr(type(value), "tocoo") or hasattr(type(value), "dense_shape")


def _ragged_parts(value: Any, spec: CompositeSpec, convert: Convert) -> list[Array]:
    what, depth = f"input {spec}", len(spec.parts) - 1
    sizes = spec.shape or (None,) * (depth + 1)
    rows, splits = [value], []
    for axis in range(depth + 1):
        if axis:
            rows = [item for row in rows for item in row]
        rows = [_as_row(row, what, axis, depth) for row in rows]
        lengths = list(map(len, rows))
        if axis < len(sizes) and sizes[axis] is not None and (wrong := {*lengths} - {sizes[axis]}):
            raise InvalidArgumentError(
                f"{what} must have {sizes[axis]} items along axis {axis}, got {min(wrong)}"
            )
        splits.append(np.cumsum([0, *lengths], dtype=np.int64))
    filled, inner = [row for row in rows if len(row)], sizes[depth + 1 :]
    if not filled:
        values = np.empty((0, *(size or 0 for size in inner)), spec.dtype.numpy)
    elif all(type(row) is list for row in filled):
        values = convert([item for row in filled for item in row], spec.dtype, what)
    else:
        arrays = [convert(row, spec.dtype, what) for row in filled]
        if len({array.shape[1:] for array in arrays}) > 1:
            raise InvalidArgumentError(f"the items in the rows of {what} differ in shape")
        values = np.concatenate(arrays)
    if spec.shape is not None and not compatible(values.shape[1:], inner):
        raise InvalidArgumentError(
            f"the items in the rows of {what} must have shape {shape_text(inner)}, "
            f"got {shape_text(values.shape[1:])}"
        )
    return [values, *splits[1:]]


def _as_row(row: Any, what: str, axis: int, depth: int) -> Any:
    if type(row) is list or (type(row) is np.ndarray and row.ndim and not row.dtype.hasobject):
        return row
    if not (isinstance(row, str | bytes | Mapping | set) or is_sparse(row)):
        for method in ("to_pylist", "to_list"):  # Arrow; pandas, Polars and TensorFlow.
            if hasattr(row, method):
                return getattr(row, method)()
        if isinstance(row, tuple | range):
            return list(row)
        if hasattr(row, "__array__") and (array := np.asarray(row)).ndim:
            return array.tolist() if array.dtype.hasobject else array
    found = "None" if row is None else f"a {type(row).__name__}"
    hint = " Put one row in a list of its own." if axis == depth else ""
    raise ConversionError(
        f"{what} takes a list{' of lists' * depth}, but has {found} at depth {axis}.{hint}"
    )


def _sparse_parts(value: Any, spec: CompositeSpec, convert: Convert, is_row: bool) -> SparseValue:
    what = f"input {spec}"
    given = _entries(value, what)
    indices, shape = (
        convert(given[i], dtypes.int64, f"the {SPARSE_PARTS[i]} of {what}") for i in (0, 2)
    )
    values = convert(given[1], spec.dtype, what)
    if not indices.size and not values.size:
        indices = indices.reshape(0, shape.size)
    if values.ndim != 1 or shape.ndim != 1 or indices.shape != (len(values), len(shape)):
        found = ", ".join(shape_text(x.shape) for x in (indices, values, shape))
        raise InvalidArgumentError(
            f"{what} needs indices of [entries, rank], values of [entries] and a dense_shape of "
            f"[rank], got {found}"
        )
    # A row of a SciPy matrix has kept its first axis.
    if is_row and not (len(shape) == len(spec.shape or (1, 1)) and shape[0] == 1):
        indices, shape = np.pad(indices, ((0, 0), (1, 0))), np.insert(shape, 0, 1)
    if (shape < 0).any() or not compatible(tuple(shape.tolist()), spec.shape):
        raise InvalidArgumentError(f"{what} cannot have the shape {shape.tolist()}")
    if (outside := ((indices < 0) | (indices >= shape)).any(1)).any():
        raise InvalidArgumentError(
            f"{what} has an entry at {indices[outside][0].tolist()}, outside {shape.tolist()}"
        )
    return SparseValue(indices, values, shape)


def _entries(value: Any, what: str) -> tuple[Any, ...]:
    """TensorFlow's ops count on one entry for a place, row by row."""
    if hasattr(type(value), "tocoo"):
        matrix = value.tocoo(copy=True)
        matrix.sum_duplicates()
        axes = getattr(matrix, "coords", None) or (matrix.row, matrix.col)
        order = np.lexsort(axes[::-1])
        return np.stack(axes, 1)[order], matrix.data[order], matrix.shape
    if hasattr(type(value), "dense_shape"):
        return value.indices, value.values, value.dense_shape
    if is_sparse(value):
        tensor = value.coalesce()
        return tensor.indices().T, tensor.values(), tuple(tensor.shape)
    if isinstance(value, Mapping) and value.keys() == set(SPARSE_PARTS):
        return tuple(value[part] for part in SPARSE_PARTS)
    # Whether the zeros of a dense value are entries, as the ids of words would be, is not known.
    raise ConversionError(
        f"{what} takes a SciPy matrix, a tfc.SparseValue, or a dict of 'indices', 'values' and "
        f"'dense_shape', got a {type(value).__name__}"
    )
