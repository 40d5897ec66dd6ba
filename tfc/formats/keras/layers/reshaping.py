"""Layers that move values: reshaping, padding, cropping and upsampling."""

from __future__ import annotations

import math
from typing import Any

from tfc.arrays.sizes import dim, dims
from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.shaping import (
    channels_last,
    channels_restored,
    is_channels_first,
    per_axis,
    reshape,
    shape_of,
    spatial_rank,
)
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output

_FORMAT = {"data_format": "channels_last"}


def _example_size(x: Output) -> Any:
    return math.prod(dim(x, axis) for axis in range(1, len(shape_of(x))))


@rule("Flatten", options=_FORMAT)
def flatten(layer: Layer, x: Output) -> Output:
    return reshape(channels_last(layer, x), [dim(x, 0), _example_size(x)])


@rule("Reshape", options={"target_shape": REQUIRED})
def reshape_layer(layer: Layer, x: Output) -> Output:
    target = [-1 if size is None else size for size in layer["target_shape"]]
    if -1 in target:
        target[target.index(-1)] = _example_size(x) // -math.prod(target)
    elif isinstance(size := _example_size(x), int) and size != math.prod(target):
        raise ValueError(f"an example of {size} values does not fit {target}")
    return reshape(x, [dim(x, 0), *target])


@rule("Permute", options={"dims": REQUIRED})
def permute(layer: Layer, x: Output) -> Output:
    return layer.graph.transpose(x, [0, *layer["dims"]])


@rule("RepeatVector", options={"n": REQUIRED})
def repeat_vector(layer: Layer, x: Output) -> Output:
    return layer.graph.tile(x[:, None], [1, layer["n"], 1])


def _pairs(layer: Layer, option: str) -> list[list[int]]:
    """Return an amount before and after for every axis of the input."""
    rank, value = spatial_rank(layer), layer[option]
    if rank == 1 and isinstance(value, list | tuple) and len(value) == 2:
        value = [value]
    pairs = [per_axis(item, 2) for item in per_axis(value, rank)]
    return [[0, 0], [0, 0], *pairs] if is_channels_first(layer) else [[0, 0], *pairs, [0, 0]]


@rule(*(f"ZeroPadding{rank}D" for rank in (1, 2, 3)), options={**_FORMAT, "padding": 1})
def zero_padding(layer: Layer, x: Output) -> Output:
    return layer.graph.pad(x, _pairs(layer, "padding"))


@rule(*(f"Cropping{rank}D" for rank in (1, 2, 3)), options={**_FORMAT, "cropping": REQUIRED})
def cropping(layer: Layer, x: Output) -> Output:
    return x[
        tuple(slice(before or None, -after or None) for before, after in _pairs(layer, "cropping"))
    ]


@rule(
    *(f"UpSampling{rank}D" for rank in (1, 2, 3)),
    options={**_FORMAT, "size": 2, "interpolation": "nearest"},
)
def upsampling(layer: Layer, x: Output) -> Output:
    graph, factors = layer.graph, per_axis(layer["size"], spatial_rank(layer))
    method, x = layer["interpolation"].lower(), channels_last(layer, x)
    if len(factors) == 3:
        from tfc.image.volumes import resize_volumes

        return channels_restored(layer, resize_volumes(x, *factors))
    if len(factors) == 1:
        batch, steps, width = dims(x)
        repeated = graph.tile(x, [1, 1, *factors])
        return channels_restored(layer, reshape(repeated, [batch, steps * factors[0], width]))
    size = [dim(x, axis) * factor for axis, factor in enumerate(factors, 1)]
    is_omitted = "interpolation" not in layer.spec.config and layer.has(
        releases.OMITS_INTERPOLATION
    )
    if is_omitted and "interpolation" not in layer.config:
        layer.ask("interpolation", "nearest", "bilinear")
    # tf.keras began to save the method and to centre its pixels in the same release.
    centred = layer.has(releases.CENTRES_PIXELS) and not is_omitted
    if method == "nearest":
        y = graph.resize_nearest_neighbor(x, size, half_pixel_centers=True)
    elif method == "bilinear":
        y = layer.floats(graph.resize_bilinear(x, size, half_pixel_centers=centred))
    else:
        from tfc.image.resizing import resize

        y = layer.floats(resize(x, size, method, antialias=False))
    return channels_restored(layer, y)
