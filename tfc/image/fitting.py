"""Sizes: checking them, and keeping the aspect ratio. A size is an int or an int32 `Output`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfc.errors import InvalidArgumentError
from tfc.graph import internals
from tfc.graph.operation import Output
from tfc.graph.symbolic import Symbolic
from tfc.handles.dtypes import int32
from tfc.handles.shapes import compatible
from tfc.runtime.arrays.operands import cast

FITS = ("stretch", "pad", "crop", "shorter_side")

_LONGEST = 2**24  # Beyond this, float32 coordinates cannot tell pixels apart.
_MOST_PIXELS = 2**40  # TensorFlow aborts on shapes whose element count overflows.


def checked_sizes(size: Any, count: int, wanted: str, symbolic: bool) -> list[Any]:
    """Return `count` sizes, outputs too if `symbolic`. `wanted` says in words what is allowed."""
    items: list[Any] = []
    if symbolic and isinstance(size, Symbolic) and compatible((count,), size.shape):
        items = [size[index] for index in range(count)]
    elif isinstance(size, Sequence):
        items = [np.asarray(i)[()] if _is_array(i) else i for i in size]
    elif _is_array(size) and np.asarray(size).ndim:
        items = list(np.asarray(size))
    valid = len(items) == count and all(_is_size(item, symbolic) for item in items)
    if not valid or math.prod(int(i) for i in items if not isinstance(i, Symbolic)) > _MOST_PIXELS:
        raise InvalidArgumentError(f"{wanted}, from 1 to {_LONGEST}; got {size!r}")
    return [
        cast(internals.as_output(i), int32) if isinstance(i, Symbolic) else int(i) for i in items
    ]


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, Symbolic)


def _is_size(item: object, symbolic: bool) -> bool:
    if isinstance(item, Symbolic):
        return symbolic and item.dtype.is_integer and not item.shape
    integer = isinstance(item, numbers.Integral) and not isinstance(item, bool)
    return integer and 1 <= item <= _LONGEST  # type: ignore[operator]


def scaled_size(fit: str, old: Sequence[Any], box: Sequence[Any]) -> list[Any]:
    """Return the size to resample to, before any padding or cropping. Fractions round down."""
    if fit == "stretch":
        return list(box)
    (height, width), (box_height, box_width) = old, box
    following = height * box_width // width, width * box_height // height
    if fit == "pad":
        return [_larger(1, _smaller(a, b)) for a, b in zip(box, following, strict=True)]
    return [_larger(a, b) for a, b in zip(box, following, strict=True)]


def _larger(a: Any, b: Any) -> Any:
    return b.graph.maximum(a, b) if isinstance(b, Output) else max(a, b)


def _smaller(a: Any, b: Any) -> Any:
    return b.graph.minimum(a, b) if isinstance(b, Output) else min(a, b)


def margins(inner: Sequence[Any], outer: Sequence[Any]) -> list[Any]:
    """Return the top and left margins that centre `inner` in `outer`."""
    return [(b - a) // 2 for a, b in zip(inner, outer, strict=True)]
