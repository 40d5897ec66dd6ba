"""Pooling over one to three axes: by window, global and adaptive."""

from __future__ import annotations

import math

from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import windows
from tfc.formats.keras.layers.shaping import (
    channels_last,
    channels_restored,
    is_channels_first,
    per_axis,
    shape_of,
    spatial_rank,
)
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output

_MOST_WINDOWS = 4096  # Adaptive pooling adds ops for each.


def _classes(prefix: str) -> list[str]:
    return [f"{prefix}{kind}Pooling{rank}D" for kind in ("Max", "Average") for rank in (1, 2, 3)]


def pool(x: Output, is_max: bool, window: list[int], strides: list[int], padding: str) -> Output:
    """Pool over one to three axes, channels last."""
    if len(window) == 1:
        rest = is_max, [1, *window], [1, *strides], padding
        return windows.as_image(x, lambda image: pool(image, *rest))
    op = ("MaxPool" if is_max else "AvgPool") + ("3D" if len(window) == 3 else "")
    ksize, steps = [1, *window, 1], [1, *strides, 1]
    return x.graph.op(op, x, ksize=ksize, strides=steps, padding=padding.upper())[0]


@rule(
    *_classes(""),
    options={"pool_size": 2, "strides": None, "padding": "valid", "data_format": "channels_last"},
)
def pooling(layer: Layer, x: Output) -> Output:
    rank, is_max = spatial_rank(layer), "Max" in layer.class_name
    window = per_axis(layer["pool_size"], rank)
    strides = per_axis(layer["strides"] or window, rank)
    x = channels_last(layer, x if is_max else layer.floats(x))
    if layer["padding"] != "same" or not layer.has(releases.PADS_MORE_BEFORE):
        return channels_restored(layer, pool(x, is_max, window, strides, layer["padding"]))
    # Theano's "same" pads more before than after.
    before = [size - 2 if size > 2 and size % 2 else size - 1 for size in window]
    pairs = [(count, size - 1 - count) for count, size in zip(before, window, strict=True)]
    y = pool(windows.pad(x, pairs, -math.inf if is_max else 0), is_max, window, strides, "valid")
    if not is_max:
        y /= pool(windows.pad(layer.graph.ones_like(x), pairs), False, window, strides, "valid")
    return channels_restored(layer, y)


@rule(*_classes("Global"), options={"data_format": "channels_last", "keepdims": False})
def global_pooling(layer: Layer, x: Output, mask: Output | None = None) -> Output:
    graph, first, keep = layer.graph, 2 if is_channels_first(layer) else 1, bool(layer["keepdims"])
    axes = list(range(first, first + spatial_rank(layer)))
    if "Max" in layer.class_name:
        return graph.max(x, axes, keep_dims=keep)
    x = layer.floats(x)
    if mask is None or len(axes) > 1 or not layer.has(releases.MASKS_AVERAGE):
        return graph.mean(x, axes, keep_dims=keep)
    kept = graph.expand_dims(layer.floats(mask), 3 - first)
    return graph.sum(x * kept, axes, keep_dims=keep) / graph.sum(kept, axes, keep_dims=keep)


@rule(*_classes("Adaptive"), options={"output_size": REQUIRED, "data_format": "channels_last"})
def adaptive_pooling(layer: Layer, x: Output) -> Output:
    graph, x = layer.graph, channels_last(layer, layer.floats(x))
    reduce = graph.max if "Max" in layer.class_name else graph.mean
    for axis, count in enumerate(per_axis(layer["output_size"], spatial_rank(layer)), 1):
        size = shape_of(x)[axis]
        if size is None or count > _MOST_WINDOWS:
            layer.refuse(
                f"needs an input of known sizes, and at most {_MOST_WINDOWS} results along each"
            )
        parts = [slice(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        x = graph.pack([reduce(x[(*[slice(None)] * axis, p)], axis) for p in parts], axis=axis)
    return channels_restored(layer, x)
