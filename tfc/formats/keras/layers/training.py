"""Layers that act only in training: dropout, noise and augmentation."""

from __future__ import annotations

from typing import Any

from tfc.arrays.sizes import dims
from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.shaping import is_channels_first
from tfc.formats.keras.rules import rule
from tfc.graph import nest
from tfc.graph.operation import Output

_RANDOM = (
    "Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip GaussianBlur "
    "Grayscale Height Hue Invert Perspective Posterization Rotation Saturation Sharpness Shear "
    "Translation Width Zoom"
)


@rule(
    "ActivityRegularization",
    "AlphaDropout",
    "GaussianDropout",
    "GaussianNoise",
    "Layer",
    ignored=None,
)
@rule("StochasticDepth", ignored=["drop_path_rate"])  # ConvNeXt's own layer.
def unchanged(layer: Layer, x: Any) -> Any:
    return x


@rule("Identity")
def identity(layer: Layer, x: Any) -> Any:
    if layer.has(releases.KEEPS_MASK_IN_IDENTITY):
        return x
    return nest.map_leaves(lambda leaf: layer.masked(leaf, None), x)


@rule(
    *(f"Random{name}" for name in _RANDOM.split()),
    "AugMix",
    "CutMix",
    "MixUp",
    "Mosaic",
    "RandAugment",
    ignored=None,
)
def augmentation(layer: Layer, x: Any) -> Any:
    if isinstance(x, dict):  # Images with their labels or boxes.
        return {**x, "images": layer.floats(x["images"])}
    return nest.map_leaves(layer.floats, x)


@rule(
    "Dropout",
    *(f"SpatialDropout{rank}D" for rank in (1, 2, 3)),
    options={"rate": 0, "noise_shape": None, "data_format": "channels_last"},
    ignored=None,
    keeps_mask=True,
)
def dropout(layer: Layer, x: Output, training: bool = False) -> Output:
    """A call with `training=True` drops in inference too, as models of uncertainty mean it to."""
    if not training or not layer["rate"]:
        return x
    graph, shape, rate = layer.graph, dims(x), float(layer["rate"])
    if layer.class_name != "Dropout":
        kept = (0, 1 if is_channels_first(layer) else len(shape) - 1)
        shape = [size if axis in kept else 1 for axis, size in enumerate(shape)]
    elif noise := layer["noise_shape"]:
        shape = [shape[axis] if size is None else size for axis, size in enumerate(noise)]
    return graph.select_v2(graph.random_uniform(shape, x.dtype) >= rate, x / (1 - rate), 0)
