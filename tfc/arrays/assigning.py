"""The new values of a handle after `x[key] = value` or `x += y`."""

from __future__ import annotations

from typing import Any

from tfc.arrays import sizes
from tfc.arrays.broadcasting import expanded
from tfc.arrays.emitting import Array, arrays_in, cast, emit, emitter_of, is_symbolic
from tfc.arrays.indexing import getitem
from tfc.arrays.promotion import array, kind
from tfc.errors import ConversionError, InvalidArgumentError
from tfc.handles.convert import to_array
from tfc.handles.shapes import shape_text

_RICHNESS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3, "?": 4}


def _refuse_graphs(*values: Any) -> None:
    for value in filter(is_symbolic, arrays_in(values)):
        raise ConversionError(
            f"a TensorHandle cannot be updated by {value.name!r}, which has no value until a "
            "session runs it. Make a new array instead, as in x = x + y or with tfc.xp.where."
        )


def replacement(x: Array, result: Array) -> Array:
    """Return `result`, if it can take the place of `x` after an in-place operator."""
    _refuse_graphs(result)
    if result.dtype is not x.dtype:
        raise ConversionError(
            f"an in-place operator cannot change {x.dtype} to {result.dtype}. "
            "Make a new array instead, as in x = x + y."
        )
    if result.shape != x.shape:
        raise InvalidArgumentError(
            f"an in-place operator cannot change the shape {shape_text(x.shape)} to "
            f"{shape_text(result.shape)}. Make a new array instead, as in x = x + y."
        )
    return result


def updated(x: Array, key: Any, value: Any) -> Array:
    """Return `x` with `value` at `key`."""
    _refuse_graphs(key, value)
    if arrays_in([value]):
        value = array(value)
        if _RICHNESS[kind(value.dtype)] > _RICHNESS[kind(x.dtype)]:
            raise ConversionError(
                f"{x.dtype} cannot hold {value.dtype} values. If that is meant, use .astype."
            )
        value = cast(value, x.dtype)
    else:
        value = emitter_of(x).constant(*to_array(value, x.dtype, "the assigned value"))
    # Indexing an array of positions says where the values go, for every kind of key.
    places = getitem(sizes.reshaped(sizes.positions(sizes.static_size(x), x), x.shape), key)
    spare = len(value.shape) - len(places.shape)
    if spare > 0 and set(value.shape[:spare]) == {1}:
        value = sizes.reshaped(value, value.shape[spare:])
    value = sizes.flat(expanded(value, places.shape))
    if not value.shape[0]:
        return x
    y = emit("TensorScatterUpdate", sizes.flat(x), sizes.reshaped(places, [-1, 1]), value)
    return sizes.reshaped(y, x.shape)
