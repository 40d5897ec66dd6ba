"""Layers that scale and shift their input by fixed numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.shaping import is_channels_first, shape_of
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.formats.keras.weights import Sizes
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.handles import shapes

EPSILON = 1e-7  # Keras's own, which no file states.


@rule("Rescaling", options={"scale": REQUIRED, "offset": 0.0, "data_format": None})
def rescaling(layer: Layer, x: Output, mask: Output | None = None) -> Output:
    scale, offset = (np.asarray(layer[key], layer.dtype.numpy) for key in ("scale", "offset"))
    if _scales_channels_first(layer, scale.shape, x.shape or ()):
        scale = scale.reshape(*scale.shape, *[1] * (3 - scale.ndim))
    y = layer.floats(x) * scale
    return _with_mask(layer, y + offset if offset.ndim or offset else y, mask)


def _scales_channels_first(layer: Layer, scale: tuple[int, ...], shape: Sizes) -> bool:
    """Keras 3 aligns the scale by a global setting, which no file states."""
    if layer["data_format"] is not None:
        return is_channels_first(layer)
    if layer.version < (3,) or len(scale) > 2 or math.prod(scale) == 1 or len(shape) < 4:
        return False
    last, first = (tuple(shape[start:][: len(scale)]) for start in (-len(scale), -3))
    # A size that is stated counts for more than one that is open.
    fits = [(sizes == scale, shapes.compatible(sizes, scale)) for sizes in (last, first)]
    if fits[0] != fits[1] or not fits[0][1]:
        return fits[1] > fits[0]
    layouts = layer.build.layouts & {"channels_last", "channels_first"}
    if len(layouts) != 1:
        layer.ask("data_format", "channels_last", "channels_first")
    return "channels_first" in layouts


@rule("Normalization", options={"axis": -1, "mean": None, "variance": None, "invert": False})
def normalization(layer: Layer, x: Output, mask: Output | None = None) -> Output:
    graph, shape = layer.graph, shape_of(x)
    is_omitted = "invert" not in layer.config and layer.has(releases.OMITS_INVERT)
    if is_omitted and _is_prediction(layer, x):
        layer.ask("invert", False, True)
    stated = nest.flatten(layer.config.get("axis", -1))
    axes = sorted(axis % len(shape) for axis in stated if axis is not None)
    kept: list[Any] = [shape[axis] for axis in axes]
    moments = []
    for name in ("mean", "variance"):
        given = layer[name]
        if given is not None:
            given = np.asarray(given, layer.dtype.numpy)
            given = np.broadcast_to(given, kept if None not in kept else given.shape)
        moment = layer.weight(name, kept, trainable=False, value=given)
        sizes = dict(zip(axes, shape_of(moment), strict=True))
        moments.append(graph.reshape(moment, [sizes.get(axis, 1) for axis in range(len(shape))]))
    if layer["mean"] is None:
        layer.weight("count", (), trainable=False)  # Stored, though only adapt() reads it.
    mean, deviation = moments[0], graph.maximum(graph.sqrt(moments[1]), EPSILON)
    x = layer.floats(x)
    y = x * deviation + mean if layer["invert"] else (x - mean) / deviation
    return _with_mask(layer, y, mask)


def _is_prediction(layer: Layer, x: Output) -> bool:
    """Whether `x` comes from a kernel, and so is what a model might scale back."""
    seen, pending = set(), [x.operation]
    while pending:
        if (op := pending.pop()).name not in seen:
            seen.add(op.name)
            pending += [tensor.operation for tensor in op.inputs]
    return any(name.endswith("kernel") for name in seen & layer.build.arrays.keys())


def _with_mask(layer: Layer, y: Output, mask: Output | None) -> Output:
    return layer.masked(y, mask if layer.has(releases.KEEPS_MASK_IN_SCALING) else None)
