"""Layers of TensorFlow Addons, which registers each under its own name."""

from __future__ import annotations

from tfc.arrays.sizes import dims
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.activations import activate, gelu, snake
from tfc.formats.keras.layers.normalization import GROUPS, group_normalization
from tfc.formats.keras.layers.shaping import rank_of, reshape, shape_of
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output


@rule("Addons>GELU", options={"approximate": True}, keeps_mask=True)
def gelu_layer(layer: Layer, x: Output) -> Output:
    return gelu(x, layer["approximate"])


@rule("Addons>Mish")
def mish(layer: Layer, x: Output) -> Output:
    return activate(layer, "Addons>mish", x)


@rule("Addons>Snake")
def snake_layer(layer: Layer, x: Output) -> Output:
    return snake(x, layer.weight("frequency", ()))


@rule("Addons>Sparsemax", options={"axis": -1}, keeps_mask=True)
def sparsemax(layer: Layer, x: Output) -> Output:
    order = list(range(rank_of(x)))
    order[layer["axis"]], order[-1] = order[-1], order[layer["axis"]]
    y = activate(layer, "Addons>sparsemax", layer.graph.transpose(x, order))
    return layer.graph.transpose(y, order)


@rule("Addons>Maxout", options={"num_units": REQUIRED, "axis": -1})
def maxout(layer: Layer, x: Output) -> Output:
    shape, axis, units = dims(x), layer["axis"] % rank_of(x), layer["num_units"]
    pieces = reshape(x, [*shape[:axis], shape[axis] // units, units, *shape[axis + 1 :]])
    return layer.graph.max(pieces, axis)


@rule("Addons>TLU", options={"affine": False}, keeps_mask=True)
def thresholded_linear(layer: Layer, x: Output) -> Output:
    floor = layer.weight("tau", shape_of(x)[1:])
    if layer["affine"]:
        floor = floor + layer.weight("alpha", shape_of(x)[1:]) * x
    return layer.graph.maximum(x, floor)


@rule("Addons>GroupNormalization", "Addons>InstanceNormalization", options=GROUPS, keeps_mask=True)
def grouped(layer: Layer, x: Output) -> Output:
    """Unlike Keras's own, these take no notice of a mask."""
    if layer["axis"] < -1:
        layer.refuse("has an axis below -1, which Addons does not count as it should")
    return group_normalization(layer, x)


@rule("Addons>StochasticDepth", options={"survival_probability": 0.5})
def stochastic_depth(layer: Layer, xs: list[Output]) -> Output:
    shortcut, residual = xs
    return shortcut + float(layer["survival_probability"]) * residual
