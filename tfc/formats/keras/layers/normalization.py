"""Normalising by stored statistics, or by those of the input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfc.arrays.sizes import dims
from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.shaping import rank_of, reshape, shape_of
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output
from tfc.handles import dtypes

_AFFINE = {"axis": -1, "epsilon": 1e-3, "center": True, "scale": True}
GROUPS = {**_AFFINE, "groups": 32}


def moments(x: Output, axes: Sequence[int]) -> tuple[Output, Output]:
    """Return the mean and the variance over some axes, which stay as axes of one."""
    graph = x.graph
    mean = graph.mean(x, list(axes), keep_dims=True)
    return mean, graph.mean(graph.squared_difference(x, mean), list(axes), keep_dims=True)


def layer_norm(x: Output, gamma: Any, beta: Any, axes: Sequence[int], epsilon: float) -> Output:
    """Return `nn.layer_norm`, which a model without one does not import."""
    from tfc import nn

    y: Output = nn.layer_norm(x, gamma, beta, axis=tuple(axes), epsilon=float(epsilon))
    return y


def unit_length(x: Output, axes: Any, least: float) -> Output:
    """Divide by the Euclidean length, or by `least` if that is larger."""
    graph = x.graph
    return x * graph.rsqrt(graph.maximum(graph.sum(x * x, axes, keep_dims=True), least**2))


def _axes(layer: Layer, x: Output) -> list[int]:
    return sorted(int(axis) % rank_of(x) for axis in np.ravel(layer["axis"]))


def _along(layer: Layer, name: str, x: Output, trainable: bool = True) -> Output:
    """Return a weight with a value for each place on the layer's axes, to broadcast over `x`."""
    axes, shape = _axes(layer, x), shape_of(x)
    spread = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    stored = [shape[axis] for axis in axes]
    if layer.class_name == "BatchNormalization" and len(axes) > 1:
        stored = spread
    elif layer.class_name == "LayerNormalization":
        # It stores the axes in the stated order, and then reshapes where it should transpose.
        stored = [shape[axis] for axis in np.ravel(layer["axis"])]
    weight = layer.weight(name, stored, trainable=trainable)
    if stored == spread[len(shape) - len(stored) :]:
        return weight
    return reshape(weight, [-1 if size is None else size for size in spread])


def _affine(layer: Layer, x: Output) -> tuple[Output | None, Output | None]:
    gamma = _along(layer, "gamma", x) if layer["scale"] else None
    return gamma, _along(layer, "beta", x) if layer["center"] else None


def _scaled(y: Output, gamma: Output | None, beta: Output | None) -> Output:
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


@rule(
    "BatchNormalization",
    options={**_AFFINE, "renorm": False, "mode": 0},
    ignored=["momentum", "fused", "synchronized", "renorm_clipping", "renorm_momentum"],
    keeps_mask=True,
)
def batch_normalization(layer: Layer, x: Output, training: bool = False) -> Output:
    graph, x, epsilon = layer.graph, layer.floats(x), float(layer["epsilon"])
    gamma, beta = _affine(layer, x)
    mean, variance = (_along(layer, f"moving_{name}", x, False) for name in ("mean", "variance"))
    if layer["renorm"]:
        layer.weights.left.clear()  # Its other statistics serve training.
    if layer["mode"] == 1:  # Keras 1: by each example's own statistics.
        mean, variance = moments(x, [-1])
        return _scaled((x - mean) / (graph.sqrt(variance + epsilon) + epsilon), gamma, beta)
    is_rough = layer.has(releases.ADDS_EPSILON_TO_DEVIATION)
    has_deviation = layer.has(releases.STORES_DEVIATIONS)
    is_frozen = not layer.trainable and layer.has(releases.FREEZES_STATISTICS)
    if layer["mode"] == 2 or (training and not is_frozen):
        if layer["renorm"]:
            layer.refuse("is called with training=True, and has renorm")
        mean, variance = moments(x, [i for i in range(rank_of(x)) if i not in _axes(layer, x)])
        variance = graph.sqrt(variance + epsilon) if has_deviation else variance
    elif not is_rough and rank_of(x) == 4 and _axes(layer, x) == [3] and x.dtype is dtypes.float32:
        ones = np.ones(shape_of(mean)[0] or 0, np.float32)
        terms = ones if gamma is None else gamma, 0 * ones if beta is None else beta, mean, variance
        return graph.op("FusedBatchNormV3", x, *terms, epsilon=epsilon, is_training=False)[0]
    if is_rough:
        factor = 1 / ((variance if has_deviation else graph.sqrt(variance)) + epsilon)
    else:
        factor = graph.rsqrt(variance + epsilon)
    factor = _scaled(factor, gamma, None)
    return x * factor + _scaled(-mean, factor, beta)


@rule("LayerNormalization", options={**_AFFINE, "rms_scaling": False}, keeps_mask=True)
def layer_normalization(layer: Layer, x: Output) -> Output:
    x, axes, epsilon = layer.floats(x), _axes(layer, x), float(layer["epsilon"])
    if layer.version >= (3,) and "rms_scaling" not in layer.config:
        # Early Keras 3 omits it. With it there is a gamma and no beta, whatever the config says.
        stored, stated = layer.weights.left, layer["scale"] + layer["center"]
        is_named = len(stored) == 1 and stored[0].name.endswith(("gamma", "beta"))
        if len(stored) == stated == 1 and (layer["scale"] or not is_named):
            layer.ask("rms_scaling", False, True)
        layer.config["rms_scaling"] = len(stored) == 1 and not stored[0].name.endswith("beta")
    if layer["rms_scaling"]:
        return x * layer.graph.rsqrt(moments(x, axes)[1] + epsilon) * _along(layer, "gamma", x)
    return layer_norm(x, *_affine(layer, x), axes, epsilon)


@rule("GroupNormalization", options=GROUPS, keeps_mask=True)
def group_normalization(layer: Layer, x: Output, mask: Output | None = None) -> Output:
    if mask is not None and layer.version < (3,):
        layer.refuse("has a masked input")
    x = layer.floats(x)
    shape, (axis,) = dims(x), _axes(layer, x)
    groups = shape[axis] if layer["groups"] == -1 else layer["groups"]
    grouped = reshape(x, [*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]])
    within = [i for i in range(1, len(shape) + 1) if i != axis]
    y = layer_norm(grouped, None, None, within, layer["epsilon"])
    return _scaled(reshape(y, shape), *_affine(layer, x))


@rule("RMSNormalization", options={"axis": -1, "epsilon": 1e-6})
def rms_normalization(layer: Layer, x: Output) -> Output:
    graph, x = layer.graph, layer.floats(x)
    power = graph.mean(x * x, _axes(layer, x), keep_dims=True)
    return x * graph.rsqrt(power + float(layer["epsilon"])) * _along(layer, "scale", x)


@rule("UnitNormalization", options={"axis": -1}, keeps_mask=True)
def unit_normalization(layer: Layer, x: Output) -> Output:
    least = 1e-12 if layer.has(releases.FLOORS_LENGTHS_LOW) else 1e-6
    return unit_length(layer.floats(x), _axes(layer, x), least)


@rule("SpectralNormalization", options={"layer": REQUIRED}, ignored=["power_iterations"])
def spectral_normalization(layer: Layer, x: Output) -> Any:
    """Training leaves the inner layer's kernel normalised."""
    y = layer.inner(layer["layer"], "layer")(x)
    layer.weights.take("vector_u", (1, None), trainable=False)
    layer.weights.left.clear()  # A .keras file has the kernel here once more.
    return y


@rule("LayerScale", options={"projection_dim": REQUIRED}, ignored=["init_values"])
def layer_scale(layer: Layer, x: Output) -> Output:
    """ConvNeXt's own layer."""
    return x * layer.weight("gamma", (layer["projection_dim"],))
