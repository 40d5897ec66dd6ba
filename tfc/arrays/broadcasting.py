"""Broadcasting, also past the five axes that kernels manage by themselves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfc.arrays import sizes
from tfc.arrays.emitting import Array, emit, is_array
from tfc.arrays.promotion import array
from tfc.arrays.sizes import Size
from tfc.arrays.typed import view_function
from tfc.errors import InvalidArgumentError
from tfc.handles.shapes import shape_text

_KERNEL_RANK = 5


@view_function
def broadcast_to(x: Array, /, shape: Any) -> Array:
    """Return `x` repeated to `shape`. Raises `InvalidArgumentError` if it does not broadcast."""
    target = sizes.as_sizes(shape)
    sizes.check_sizes(target)
    return expanded(array(x, target), target)


def expanded(x: Array, target: Sequence[Size]) -> Array:
    """Return `x` repeated to these sizes."""
    known = sizes.static(target)
    pairs = zip(reversed(x.shape or ()), reversed(known), strict=False)
    clash = any(own not in (1, None, size) and size is not None for own, size in pairs)
    if clash or len(x.shape or ()) > len(known):
        raise InvalidArgumentError(
            f"shape {shape_text(x.shape)} does not broadcast to {shape_text(known)}"
        )
    if len(target) <= _KERNEL_RANK:
        return sizes.noting(emit("BroadcastTo", x, sizes.vector(target)), known)
    # One axis at a time, with the axes before it and after it each merged into one.
    own = [1] * (len(target) - sizes.rank(x)) + sizes.dims(x)
    for axis, size in enumerate(target):
        if is_array(own[axis]) or is_array(size) or own[axis] != size:
            before, after = sizes.product(own[:axis]), sizes.product(own[axis + 1 :])
            x = expanded(sizes.reshaped(x, [before, own[axis], after]), [before, size, after])
            own[axis] = size
    return sizes.reshaped(x, target)


def broadcast_arrays(*arrays: Array) -> list[Array]:
    """Return the arrays, each repeated to their common shape."""
    items = [array(item, arrays) for item in arrays]
    if any(item.shape is None for item in items):
        shape = sizes.shape_of(items[0])
        for item in items[1:]:
            shape = emit("BroadcastArgs", shape, sizes.shape_of(item))
        return [emit("BroadcastTo", item, shape) for item in items]
    target = sizes.broadcast_sizes(*map(sizes.dims, items))
    return [expanded(item, target) for item in items]


def emit_broadcasting(op_type: str, *inputs: Any) -> Array:
    """Return the output of an elementwise op on arrays and NumPy values of any rank."""
    shapes = [item.shape for item in inputs]
    if None in shapes or max(map(len, shapes)) <= _KERNEL_RANK:
        return emit(op_type, *inputs)
    items = [array(item, inputs) if item.shape else item for item in inputs]
    target = sizes.broadcast_sizes(*(sizes.dims(item) for item in items))
    vectors = [sizes.flat(expanded(item, target)) if item.shape else item for item in items]
    return sizes.reshaped(emit(op_type, *vectors), target)
