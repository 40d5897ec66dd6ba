"""Layers that resize, crop or equalise images."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfc import image
from tfc.arrays.sizes import dim, dims
from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.activations import clip
from tfc.formats.keras.layers.shaping import is_channels_first, rank_of, shape_of
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output
from tfc.handles import dtypes

_LAYOUT = {"data_format": "channels_last"}
_SIZE = {**_LAYOUT, "height": REQUIRED, "width": REQUIRED}
_BOXES = ("bounding_box_format",)  # It matters only for a dict of images and labels.
_LEVELS = 256


def resize(
    images: Output,
    size: Sequence[Any],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_value: float = 0,
) -> Output:
    """Resize HWC or NHWC images. Keras crops or pads to the new aspect ratio before it resizes."""
    graph, (height, width) = images.graph, size
    if crop_to_aspect_ratio or pad_to_aspect_ratio:
        channels, have = shape_of(images)[-1], graph.shape(images)[-3:-1]
        fitting = graph.pack([have[1] * height // width, have[0] * width // height])
        if crop_to_aspect_ratio:
            kept = graph.maximum(graph.minimum(have, fitting), 1)
            images = _middle(images, kept[0], kept[1])
        else:
            margins = graph.maximum(fitting - have, 0) // 2
            padding = [[0, 0], [margins[0]] * 2, [margins[1]] * 2, [0, 0]][-rank_of(images) :]
            images = graph.pad_v2(images, padding, graph.cast(float(fill_value), images.dtype))
        images.set_shape([*shape_of(images)[:-1], channels])
    antialias = antialias and interpolation not in ("nearest", "area")
    result: Output = image.resize(
        images, (height, width), interpolation, antialias=antialias, jit=False
    )
    return result


def planes_last(x: Output, is_first: bool) -> Output:
    """Return CHW or NCHW images with their channels last, if `is_first` says they are not."""
    if not isinstance(x, Output):
        raise ValueError("it is given images with their labels, and tfc takes only images")
    return x.graph.transpose(x, [0, 2, 3, 1] if rank_of(x) == 4 else [1, 2, 0]) if is_first else x


def planes_restored(y: Output, is_first: bool) -> Output:
    """Undo `planes_last`."""
    return y.graph.transpose(y, [0, 3, 1, 2] if rank_of(y) == 4 else [2, 0, 1]) if is_first else y


def _middle(images: Output, height: Any, width: Any) -> Output:
    top, left = (dim(images, -3) - height) // 2, (dim(images, -2) - width) // 2
    return images[..., top : top + height, left : left + width, :]


@rule(
    "Resizing",
    options={
        **_SIZE,
        "interpolation": "bilinear",
        "antialias": False,
        "fill_value": 0,
        "crop_to_aspect_ratio": False,
        "pad_to_aspect_ratio": False,
    },
    fixed={"fill_mode": "constant"},
    ignored=_BOXES,
)
def resizing(layer: Layer, x: Output) -> Output:
    graph, is_first = layer.graph, is_channels_first(layer)
    keys = ("interpolation", "antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio")
    y = resize(
        layer.floats(planes_last(x, is_first)),
        (layer["height"], layer["width"]),
        **{key: layer[key] for key in (*keys, "fill_value")},
    )
    if x.dtype.is_integer and layer.has(releases.RESIZES_TO_INTEGERS):
        limits = np.iinfo(x.dtype.numpy)
        y = graph.cast(clip(graph.round(y), float(limits.min), float(limits.max)), x.dtype)
    else:
        y = layer.floats(y)
    return planes_restored(y, is_first)


@rule("CenterCrop", options=_SIZE, ignored=_BOXES)
def center_crop(layer: Layer, x: Output) -> Output:
    """An image that is too small is cropped to the aspect ratio and then enlarged."""
    graph, is_first, size = layer.graph, is_channels_first(layer), (layer["height"], layer["width"])
    x = layer.floats(planes_last(x, is_first))

    def enlarged() -> Output:
        return layer.floats(resize(x, size, crop_to_aspect_ratio=True))

    fits = (dim(x, -3) >= size[0]) & (dim(x, -2) >= size[1])
    if isinstance(fits, bool):
        y = _middle(x, *size) if fits else enlarged()
    else:
        y = graph.cond(fits, lambda: _middle(x, *size), enlarged)
    y.set_shape([*shape_of(x)[:-3], *size, shape_of(x)[-1]])
    return planes_restored(y, is_first)


@rule("RandomCrop", options=_SIZE, ignored=[*_BOXES, "rng_type"])
def random_crop(layer: Layer, x: Output) -> Output:
    """Outside training, Keras has resized the image, cropped it, or left it alone."""
    is_first, size = is_channels_first(layer), (layer["height"], layer["width"])
    images = layer.floats(planes_last(x, is_first))
    if shape_of(images)[-3:-1] == size or layer.has(releases.SKIPS_RANDOM_CROP):
        return layer.floats(x)
    if not layer.has(releases.RESIZES_IN_RANDOM_CROP):
        layer.refuse("changes the size of its input by a rule that only its own Keras had")
    return planes_restored(layer.floats(resize(images, size, crop_to_aspect_ratio=True)), is_first)


@rule("Equalization", "Solarization", "MaxNumBoundingBoxes", ignored=None)
def only_in_training(layer: Layer, x: Output) -> Output:
    return layer.floats(planes_last(x, False))


@rule("AutoContrast", options={**_LAYOUT, "value_range": (0, 255)}, ignored=_BOXES)
def auto_contrast(layer: Layer, x: Output) -> Output:
    graph, (low, high) = layer.graph, sorted(layer["value_range"])
    x = layer.floats(planes_last(x, False))
    axes = [1, 2] if rank_of(x) == 4 else [0, 1]  # In either layout, as in Keras.
    least = graph.min(x, axes, keep_dims=True)
    span = graph.max(x, axes, keep_dims=True) - least
    return graph.select_v2(span > 0, graph.div_no_nan(x - least, span) * (high - low) + low, x)


@rule(
    "ContrastLimitedAdaptiveHistogramEqualization",
    options={**_LAYOUT, "value_range": (0, 255), "clip_limit": 4.0, "tile_grid_size": (8, 8)},
    ignored=_BOXES,
)
def adaptive_equalization(layer: Layer, x: Output) -> Output:
    """Each tile has its own curve of levels, and a pixel mixes those of the four nearest tiles."""
    graph, is_first, (low, high) = layer.graph, is_channels_first(layer), layer["value_range"]
    given = layer.floats(planes_last(x, is_first))
    images = given if rank_of(given) == 4 else given[None]
    levels = graph.cast(clip((images - low) / (high - low) * 255, 0, 255), dtypes.int32)
    (batch, height, width, channels), (rows, columns) = dims(images), layer["tile_grid_size"]
    tall, wide = -(-height // rows), -(-width // columns)
    padding = [[0, 0], [0, tall * rows - height], [0, wide * columns - width], [0, 0]]
    tiles = graph.reshape(
        graph.mirror_pad(levels, padding, "SYMMETRIC"),
        [batch, rows, tall, columns, wide, channels],
    )
    tiles = graph.reshape(graph.transpose(tiles, [0, 5, 1, 3, 2, 4]), [-1, tall * wide])
    curves = graph.reshape(_curves(layer, tiles), [-1])
    plane = graph.reshape(graph.range(0, batch * channels, 1), [batch, 1, 1, channels])
    y: Any = 0
    for row, row_share in _nearest_tiles(layer, height, tall, rows):
        for column, column_share in _nearest_tiles(layer, width, wide, columns):
            tile = (plane * rows + row[:, None]) * columns + column
            value = graph.gather_v2(curves, tile * _LEVELS + levels, 0)
            y = y + value * row_share[:, None] * column_share
    y = graph.reshape(y * ((high - low) / 255) + low, dims(given))
    return planes_restored(y, is_first)


def _curves(layer: Layer, tiles: Output) -> Output:
    graph, area = layer.graph, layer.floats(layer.graph.shape(tiles)[1])
    counts = graph.dense_bincount(tiles, _LEVELS, graph.constant([], layer.dtype))
    if layer["clip_limit"] > 0:
        limited = graph.minimum(counts, area * (layer["clip_limit"] / _LEVELS))
        counts = limited + graph.mean(counts - limited, 1, keep_dims=True)
    totals = graph.cumsum(counts, 1)
    darkest = totals[:, :1]
    return clip(graph.div_no_nan((totals - darkest) * 255, area - darkest), 0, 255)


def _nearest_tiles(layer: Layer, size: Any, tile: Any, count: int) -> Iterator[tuple[Any, Any]]:
    """Yield, as columns, the tile before and the tile after each pixel, with their shares."""
    graph = layer.graph
    places = (
        layer.floats(graph.range(0, size, 1))[:, None] / layer.floats(graph.convert(tile)) - 0.5
    )
    before = graph.floor(places)
    for index, share in ((before, 1 - (places - before)), (before + 1, places - before)):
        yield graph.cast(clip(index, 0, count - 1), dtypes.int32), share
