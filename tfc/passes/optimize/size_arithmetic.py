"""What ops make of short integer tensors, whose items are sizes: ints, or named unknowns."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfc.graphdef.messages import Node, attribute
from tfc.handles.convert import Array
from tfc.passes.optimize import sizes, slicing
from tfc.passes.optimize.sizes import Dims


def integers(items: Array | None) -> list[int] | None:
    found = [] if items is None else items.ravel().tolist()
    return found if items is not None and all(isinstance(i, int) for i in found) else None


def _slice_items(node: Node, x: Array, *bounds: Array) -> Any:
    found = slicing.strided(node, x.shape, *bounds)
    return None if found is None else slicing.of_array(x, found)


def _arithmetic(operation: Callable[[Any, Any], Any], divides: bool = False) -> Callable[..., Any]:
    def apply(node: Node, x: Array, y: Array) -> Any:
        known = [abs(item) for item in (*x.flat, *y.flat) if isinstance(item, int)]
        # Larger or narrower integers might overflow.
        if max(known, default=0) > 2**15 or str(attribute(node, "T")) not in _SIZE_TYPES:
            return None
        if (divides and 0 in y.ravel().tolist()) or (x.shape != y.shape and x.ndim and y.ndim):
            return None
        return np.frompyfunc(operation, 2, 1)(x, y)

    return apply


def _gather_items(node: Node, x: Array, indices: Array, *_: Array) -> Any:
    wanted = integers(indices)
    if x.ndim != 1 or wanted is None or not all(0 <= i < len(x) for i in wanted):
        return None
    return x[np.array(wanted, int)].reshape(indices.shape)


def _multiply_items(node: Node, x: Array, axes: Array) -> Any:
    if x.ndim != 1 or axes.size != 1 or not _are_sizes(x):
        return None
    return [sizes.product(x)] if attribute(node, "keep_dims") else sizes.product(x)


def _are_sizes(*arrays: Array) -> bool:
    """Other integers might overflow."""
    known = [item for x in arrays for item in x.flat if isinstance(item, int)]
    return min(known, default=0) >= 0 and np.prod(known, dtype=float) < 2**31


_SIZE_TYPES = ("int32", "int64")
MEASURES: dict[str, Callable[[Dims], Any]] = {"Shape": list, "Rank": len, "Size": sizes.product}
ON_ITEMS: dict[str, Callable[..., Any]] = {
    "Identity": lambda node, x: x,
    "Cast": lambda node, x: (
        x if str(attribute(node, "DstT")) in _SIZE_TYPES and _are_sizes(x) else None
    ),
    "StridedSlice": _slice_items,
    "Slice": lambda node, x, *bounds: slicing.of_array(x, slicing.plain(x.shape, *bounds)),
    "Gather": _gather_items,
    "GatherV2": _gather_items,
    "Prod": _multiply_items,
    "Mul": lambda node, x, y: x * y if _are_sizes(x, y) else None,
    "Add": _arithmetic(operator.add),
    "AddV2": _arithmetic(operator.add),
    "Sub": _arithmetic(operator.sub),
    "FloorDiv": _arithmetic(operator.floordiv, divides=True),
    "FloorMod": _arithmetic(operator.mod, divides=True),
    "Maximum": _arithmetic(partial(sizes.combined, "max")),
    "Minimum": _arithmetic(partial(sizes.combined, "min")),
    "Neg": lambda node, x: _arithmetic(operator.sub)(node, np.array(0, object), x),
    "Pack": lambda node, *parts: np.stack(parts, attribute(node, "axis")),
    "ConcatV2": lambda node, *parts: np.concatenate(parts[:-1], parts[-1].item()),
}
