"""Describing a batch of volumes, with any strides, to the kernels that resize."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfc.native.library import Array, Fields, require


def described(source: Array, target: Array) -> tuple[Fields, Fields]:
    """Return both NDHWC arrays as `Pixels`, in the order in which the larger lies in memory."""
    require(
        source.ndim == target.ndim == 5 and source.shape[::4] == target.shape[::4],
        "a resize is between two NDHWC arrays of one batch size and number of channels",
        source,
        target,
    )
    require(not (source.dtype.hasobject or target.dtype.hasobject), "pixels are numbers", source)
    require(
        target.flags.writeable and not np.may_share_memory(source, target),
        "the result of a resize must be writable, and apart from its source",
    )
    *_, x_step, channel_step = (source if source.size >= target.size else target).strides
    if channel_step < 0:  # Such as BGR, read as RGB.
        source, target = source[..., ::-1], target[..., ::-1]
    planar = abs(channel_step) > abs(x_step)
    return _pixels(source, planar), _pixels(target, planar)


def _pixels(x: Array, planar: bool) -> Fields:
    batch, depth, height, width, channels = x.shape
    batch_step, z_step, y_step, x_step, channel_step = x.strides
    planes, channels = (channels, 1) if planar else (1, channels)
    return {
        "data": x,
        "batch": batch,
        "planes": planes,
        "depth": depth,
        "height": height,
        "width": width,
        "channels": channels,
        "batch_step": batch_step,
        "plane_step": channel_step,
        "z_step": z_step,
        "y_step": y_step,
        "x_step": x_step,
        "channel_step": channel_step if channels > 1 else x.itemsize,
        "item_size": x.itemsize,
    }


def is_dense(pixels: Fields) -> bool:
    """Whether a row has no gaps, by the same rule as in src/pixels.h."""
    size: int = pixels["item_size"]
    return (pixels["channel_step"], pixels["x_step"]) == (size, pixels["channels"] * size)


def checked_indices(indices: Array, rank: int, size: int) -> Array:
    """Return a table of places along an axis of `size`, as a copy that nothing else can change."""
    require(
        indices.ndim == rank and indices.dtype.kind in "iu" and indices.size,
        f"indices are integers of rank {rank}, and at least one",
        indices,
    )
    require(
        indices.min() >= 0 and indices.max() < size < 2**31 - 1,
        f"indices lie along an axis of {size} pixels, which has fewer than 2**31 - 1",
    )
    return np.array(indices, np.int32, order="C")


def require_sizes(source: Array, old: Sequence[int], target: Array, new: Sequence[int]) -> None:
    """Raise unless the arrays have the sizes that the tables were made for."""
    if (source.shape[1:4], target.shape[1:4]) != (tuple(old), tuple(new)):
        require(False, f"the tables lead from size {list(old)} to {list(new)}", source, target)
