"""Activation functions, by name and as layers."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tfc.arrays.sizes import over_axes
from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.shaping import rank_of, shape_of
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output


def clip(x: Output, low: float, high: float) -> Output:
    """Return `x` within the bounds."""
    return x.graph.maximum(x.graph.minimum(x, high), low)


def gelu(x: Output, approximate: bool = False) -> Output:
    """Return the Gaussian error linear unit, exact or by tanh."""
    if approximate:
        return 0.5 * x * (1 + x.graph.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + x.graph.erf(x * math.sqrt(0.5)))


def softmax(x: Output, axis: Any = -1, *, log: bool = False) -> Output:
    """Return the softmax or its logarithm over an axis, several together, or for None all."""
    axes = range(rank_of(x)) if axis is None else np.ravel(axis).tolist()
    y: Output = over_axes("LogSoftmax" if log else "Softmax", x, axes)
    return y


def log_softmax(x: Output, axis: Any = -1) -> Output:
    """Return the logarithm of `softmax`."""
    return softmax(x, axis, log=True)


def snake(x: Output, frequency: Output | float) -> Output:
    """Return `x` plus the square of a sine."""
    return x + (1 - x.graph.cos(2 * frequency * x)) / (2 * frequency)


def _where(condition: Output, x: Any, y: Any) -> Output:
    return condition.graph.select_v2(condition, x, y)


def _hard_sigmoid(x: Output) -> Output:
    return x.graph.relu6(x + 3) * (1 / 6)


def _glu(x: Output) -> Output:
    value, gate = x.graph.split(-1, x, 2)
    return value * x.graph.sigmoid(gate)


def _sparsemax(x: Output, *, is_early: bool = False) -> Output:
    graph, size = x.graph, x.graph.shape(x)[-1]
    ordered = graph.top_kv2(x, size)[0]
    totals = graph.cumsum(ordered, -1)
    levels = (totals - 1) / graph.cast(graph.range(1, size + 1, 1), x.dtype)
    if not is_early:
        return graph.relu(x - graph.max(levels, -1, keep_dims=True))
    # Keras before 3.16 sums the running totals in place of the values, and models learnt with that.
    kept = ordered > levels
    total = _where(kept, totals, 0).sum(-1, keepdims=True)
    return graph.relu(x - (total - 1) / graph.cast(kept, x.dtype).sum(-1, keepdims=True))


_OPS = ("Elu", "LogSoftmax", "Relu", "Relu6", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh")
# Keyed without underscores and in lower case, since TensorFlow.js writes "hardSigmoid".
_FUNCTIONS: dict[str, Callable[[Output], Output]] = {
    **{op.lower(): lambda x, op=op: x.graph.op(op, x)[0] for op in _OPS},
    "celu": lambda x: x.graph.elu(x),
    "exponential": lambda x: x.graph.exp(x),
    "gelu": gelu,
    "gelunew": lambda x: gelu(x, approximate=True),
    "glu": _glu,
    "hardshrink": lambda x: _where(abs(x) > 0.5, x, 0),
    "hardsigmoid": _hard_sigmoid,
    "hardsilu": lambda x: x * _hard_sigmoid(x),
    "hardtanh": lambda x: clip(x, -1, 1),
    "leakyrelu": lambda x: x.graph.leaky_relu(x, alpha=0.2),
    "linear": lambda x: x,
    "logsigmoid": lambda x: -x.graph.softplus(-x),
    "mish": lambda x: x * x.graph.tanh(x.graph.softplus(x)),
    "silu": lambda x: x * x.graph.sigmoid(x),
    "softmax": softmax,
    "softshrink": lambda x: x - clip(x, -0.5, 0.5),
    "sparsemax": _sparsemax,
    "sparseplus": lambda x: _where(x < 1, x.graph.square(x.graph.relu(x + 1)) / 4, x),
    "sparsesigmoid": lambda x: clip((x + 1) / 2, 0, 1),
    "squareplus": lambda x: (x + x.graph.sqrt(x * x + 4)) / 2,
    "tanhshrink": lambda x: x - x.graph.tanh(x),
}
_ADDONS: dict[str, Callable[[Output], Output]] = {
    **{k: _FUNCTIONS[k] for k in ("hardshrink", "mish", "softshrink", "sparsemax", "tanhshrink")},
    "gelu": _FUNCTIONS["gelunew"],
    "lisht": lambda x: x * x.graph.tanh(x),
    "rrelu": lambda x: x.graph.leaky_relu(x, alpha=(1 / 8 + 1 / 3) / 2),
    "snake": lambda x: snake(x, 1.0),
}
_SYNONYMS = {"swish": "silu", "hardswish": "hardsilu", "exp": "exponential"}


def _by_code(layer: Layer, function: Any, x: Output) -> Output:
    """A .keras file has the code of an activation that is a lambda."""
    key = next(key for key, value in layer.config.items() if value is function)
    config = {
        "name": f"{layer.name}_{key}",
        "function": {"class_name": "__lambda__", "config": function.get("config", function)},
        "dtype": layer.dtype.name,
        "trainable": False,
    }
    y: Output = layer.inner({"class_name": "Lambda", "config": config}, key)(x)
    return y


def activate(layer: Layer, activation: Any, x: Output) -> Output:
    """Apply an option that names an activation, as the Keras that wrote the file did."""
    if activation is None:
        return x
    if callable(activation):
        given: Output = activation(x)
        return given
    name, is_builtin = activation, True
    if isinstance(activation, dict):
        kind = activation.get("class_name", "__lambda__")  # Before 3.16, a lambda's code is bare.
        if kind == "__lambda__" and "<lambda>" not in layer.build.custom:
            return _by_code(layer, activation, x)
        if kind not in ("function", "__lambda__"):
            result: Output = layer.inner(activation, "activation")(x)
            return result
        name = activation["config"] if kind == "function" else "<lambda>"
        module = activation.get("module") or ""
        is_builtin = re.match(r"(tf_)?keras\b|tensorflow\b", module) is not None
        if module.startswith("tensorflow_addons."):
            name = f"Addons>{str(name).rpartition('>')[2]}"
    package, _, name = str(name).rpartition(">")
    for key in (f"{package}>{name}", name):
        if key in layer.build.custom:
            own: Output = layer.build.custom[key](x, {}, [])
            return own
    if package == "Addons" and name.lower() in _ADDONS:
        return _ADDONS[name.lower()](x)
    is_builtin &= not package  # Whoever registered it may mean anything by that name.
    key = re.sub(r"_v2$|_", "", name).lower()
    key = _SYNONYMS.get(key, key)
    if not is_builtin or key not in _FUNCTIONS:
        layer.refuse(f"has the activation {name!r}, whose code is not in the file", key=name)
    if key == "hardsigmoid" and layer.has(releases.HAS_NARROW_HARD_SIGMOID):
        return clip(x * 0.2 + 0.5, 0, 1)
    if key == "sparsemax":
        return _sparsemax(x, is_early=layer.has(releases.SUMS_TOTALS_IN_SPARSEMAX))
    return _FUNCTIONS[key](x)


@rule("Activation", options={"activation": REQUIRED}, keeps_mask=True)
def activation_layer(layer: Layer, x: Output) -> Output:
    return activate(layer, layer["activation"], x)


@rule("ReLU", options={"max_value": None, "negative_slope": 0, "threshold": 0}, keeps_mask=True)
def relu_layer(layer: Layer, x: Output) -> Output:
    return relu(x, layer["negative_slope"], layer["max_value"], layer["threshold"])


def relu(x: Output, slope: float = 0, top: float | None = None, threshold: float = 0) -> Output:
    """Return Keras's rectifier, which may leak below a threshold and stop at a top."""
    graph = x.graph
    if slope and top is None and not threshold:
        return graph.leaky_relu(x, alpha=float(slope))
    if threshold:
        y = _where(x > float(threshold), x, 0)
    elif top == 6:
        y, top = graph.relu6(x), None
    else:
        y = graph.relu(x)
    if top is not None:
        y = clip(y, 0, float(top))
    return y - float(slope) * graph.relu(float(threshold) - x) if slope else y


@rule("LeakyReLU", options={"negative_slope": 0.3}, keeps_mask=True)
def leaky_relu(layer: Layer, x: Output) -> Output:
    return relu(x, layer["negative_slope"])


@rule("ELU", options={"alpha": 1.0}, keeps_mask=True)
def elu(layer: Layer, x: Output) -> Output:
    y = layer.graph.elu(x)
    return y if layer["alpha"] == 1 else _where(x > 0, y, y * float(layer["alpha"]))


@rule("ThresholdedReLU", options={"theta": 1.0}, keeps_mask=True)
def thresholded_relu(layer: Layer, x: Output) -> Output:
    return _where(x > float(layer["theta"]), x, 0)


def _per_unit(layer: Layer, name: str, x: Output) -> Output:
    shared = [axis % rank_of(x) for axis in np.ravel(layer["shared_axes"]) if axis is not None]
    shape = [1 if axis in shared else size for axis, size in enumerate(shape_of(x))]
    # Keras 1 did not save which axes are shared.
    return layer.weight(name, shape[1:] if layer.version >= (2,) else [None] * (len(shape) - 1))


@rule("PReLU", options={"shared_axes": ()}, keeps_mask=True)
def prelu(layer: Layer, x: Output) -> Output:
    return layer.graph.relu(x) - _per_unit(layer, "alpha", x) * layer.graph.relu(-x)


@rule("ParametricSoftplus", options={"shared_axes": ()}, keeps_mask=True)
def parametric_softplus(layer: Layer, x: Output) -> Output:
    return _per_unit(layer, "alpha", x) * layer.graph.softplus(_per_unit(layer, "beta", x) * x)


@rule("SReLU", options={"shared_axes": ()}, keeps_mask=True)
def s_shaped_relu(layer: Layer, x: Output) -> Output:
    names = ("t_left", "a_left", "t_right", "a_right")
    left, left_slope, width, right_slope = (_per_unit(layer, name, x) for name in names)
    graph, right = layer.graph, left + abs(width)
    middle = graph.minimum(graph.maximum(x, left), right)
    return middle - left_slope * graph.relu(left - x) + right_slope * graph.relu(x - right)


@rule("Softmax", options={"axis": -1}, ignored=["robust_masking"], keeps_mask=True)
def softmax_layer(layer: Layer, x: Output, mask: Output | None = None) -> Output:
    if mask is None or not layer.has(releases.MASKS_SOFTMAX):
        return softmax(x, layer["axis"])
    kept = layer.floats(mask)
    y = softmax(x * kept + (1 - kept) * -1e9, layer["axis"])
    return y * kept if layer.has(releases.ZEROES_MASKED_SOFTMAX) else y
