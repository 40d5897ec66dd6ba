"""NumPy's basic indexing as one StridedSlice."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.errors import OutOfRangeError
from tfc.handles import dtypes

if TYPE_CHECKING:
    from tfc.graph.operation import Output

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_LARGEST = 2**31 - 2


def index(x: Output, key: Any) -> Output:
    """Return `x[key]` for integers, scalar integer outputs, slices, None and `...`."""
    items = key if isinstance(key, tuple) else (key,)
    _check_bounds(x, items)
    masks: dict[str, Any] = dict.fromkeys(_MASKS, 0)
    rows: list[tuple[Any, Any, Any]] = []
    for position, item in enumerate(items or (...,)):
        bit = 1 << position
        if item is None or item is ...:
            masks["new_axis_mask" if item is None else "ellipsis_mask"] |= bit
            rows.append((0, 0, 1))
        elif isinstance(item, slice):
            if item.start is None:
                masks["begin_mask"] |= bit
            if item.stop is None:
                masks["end_mask"] |= bit
            bounds = ((item.start, 0), (item.stop, 0), (item.step, 1))
            start, stop, step = (usual if v is None else _integer(v) for v, usual in bounds)
            rows.append((start, stop, step))
        else:
            masks["shrink_axis_mask"] |= bit
            at = _integer(item)
            rows.append((at, at + 1, 1))
    begin, end, strides = (list(column) for column in zip(*rows, strict=True))
    return x.graph.op("StridedSlice", x, begin, end, strides, **masks)[0]


def _integer(value: Any) -> Any:
    if hasattr(value, "_as_output"):
        if value.dtype.is_integer and value.shape in (None, ()):
            same = value.dtype is dtypes.int32
            return value if same else value.graph.op("Cast", value, dtypes.int32)[0]
    elif isinstance(value, int | np.integer) and not isinstance(value, bool):
        return max(-_LARGEST, min(operator.index(value), _LARGEST))
    raise TypeError(
        f"an index is an integer, a scalar integer Output, a slice, None or '...', got {value!r}. "
        "For lists of indices use Graph.gather_v2 or Graph.gather_nd."
    )


def _check_bounds(x: Output, items: tuple[Any, ...]) -> None:
    items = tuple(item for item in items if item is not None)
    gaps = [position for position, item in enumerate(items) if item is ...]
    if len(gaps) > 1:
        raise OutOfRangeError("an index can hold only one '...'")
    shape = x.shape
    if shape is None:
        return
    spare = len(shape) - len(items) + len(gaps)
    if spare < 0:
        raise OutOfRangeError(f"too many indices for {x.name!r}, which has rank {len(shape)}")
    if gaps:
        items = (*items[: gaps[0]], *[slice(None)] * spare, *items[gaps[0] + 1 :])
    for axis, (item, size) in enumerate(zip(items, shape, strict=False)):
        if isinstance(item, int | np.integer) and size is not None and not -size <= item < size:
            raise OutOfRangeError(f"index {item} is outside axis {axis} of {x.name!r}, size {size}")
