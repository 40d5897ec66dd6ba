"""Bringing each accepted layout to the one that the engine takes: batch first, channels last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfc.errors import InvalidArgumentError
from tfc.graph.operation import Output
from tfc.handles import memory
from tfc.handles.convert import Array
from tfc.handles.dtypes import DTypeLike, as_dtype
from tfc.handles.shapes import shape_text
from tfc.runtime.arrays.operands import Value, transposed


def to_batch(x: Value, first: bool) -> Value:
    """Return an HW or HWC image, or a batch of images or volumes, in the engine's layout."""
    shape: tuple[int | None, ...] = x.shape or ()
    if len(shape) == 2:
        x = x[None, :, :, None]
    elif len(shape) == 3:
        x = x[None]
    if first and len(shape) > 2:
        x = transposed(x, [0, *range(2, max(len(shape), 4)), 1])
    if 0 in (x.shape or ())[1:-1]:
        raise InvalidArgumentError(f"there are no pixels to resize in shape {shape_text(shape)}")
    return x


def from_batch(x: Output, rank: int, first: bool) -> Output:
    """Undo `to_batch` for an input of `rank`."""
    if rank == 2:
        return x.graph.squeeze(x, squeeze_dims=[0, 3])
    if first:
        last = max(rank, 4) - 1
        x = transposed(x, [0, last, *range(1, last)])
    return x.graph.squeeze(x, squeeze_dims=[0]) if rank == 3 else x


def resized_shape(shape: tuple[int, ...], size: list[Any], first: bool) -> tuple[int, ...]:
    """Return `shape` with its spatial sizes replaced."""
    if first or len(shape) == 2:
        return (*shape[: -len(size)], *size)
    return (*shape[: -len(size) - 1], *size, shape[-1])


def blank(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """Return memory for a result. It is aligned, so a model is fed it without a copy."""
    return memory.empty(shape, dtype) if as_dtype(dtype).size else np.empty(shape, object)
