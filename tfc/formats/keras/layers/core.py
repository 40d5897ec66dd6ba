"""Dense layers, embeddings and masking."""

from __future__ import annotations

from typing import Any

from tfc.arrays.sizes import dims
from tfc.formats.keras import configs, releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.activations import activate
from tfc.formats.keras.layers.shaping import reshape, shape_of
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output
from tfc.handles import dtypes

# `Layer.array` merges a low-rank update, where the file has not.
LORA = ("lora_rank", "lora_alpha")

_DENSE = {"units": REQUIRED, "activation": None, "use_bias": True}
_EMBEDDING = {"input_dim": REQUIRED, "output_dim": REQUIRED, "mask_zero": False}


def project(x: Output, kernel: Output, bias: Output | None = None) -> Output:
    """Multiply the last axis of `x` by a matrix, and add a bias."""
    graph, is_matrix = x.graph, len(shape_of(x)) == 2
    width, units = shape_of(kernel)
    y = graph.mat_mul(x if is_matrix else reshape(x, [-1, width]), kernel)
    if bias is not None:
        y = graph.bias_add(y, bias)
    return y if is_matrix else reshape(y, [*dims(x)[:-1], units])


def _bias(layer: Layer, name: str = "bias") -> Output | None:
    return layer.weight(name, (layer["units"],)) if layer["use_bias"] else None


def quantized_input(layer: Layer, x: Output, axes: Any) -> tuple[Output, Output | None]:
    """Return the input of an int8 product in whole steps, and how many steps make a unit."""
    stated = (layer["quantization_config"] or {}).get("config", {})
    if stated.get("activation_quantizer", "default") is None:
        return x, None
    steps = 127 / (layer.graph.max(abs(x), axes, keep_dims=True) + 1e-7)
    return layer.graph.round(x * steps), steps


def project_int8(layer: Layer, x: Output, kernel: Output, scale: Output) -> Output:
    """Multiply the last axis of `x` by a matrix that Keras 3 quantised."""
    x, steps = quantized_input(layer, x, -1)
    return project(x, layer.floats(kernel)) / (scale if steps is None else scale * steps)


def is_int8(layer: Layer) -> bool:
    """Whether Keras 3 quantised the layer, with the quantisers that it has by default."""
    stated = (layer["quantization_config"] or {}).get("config", {})
    for key, item in stated.items():
        settings = item.get("config", {}) if isinstance(item, dict) else {}
        if settings.get("value_range", [-127, 127]) not in ([-127, 127], (-127, 127)):
            layer.refuse(f"has a {key} that tfc does not understand")
    return configs.policy_of(layer.config).startswith("int8_from_")


@rule(
    "Dense",
    "TimeDistributedDense",
    options={**_DENSE, "quantization_config": None},
    ignored=[*LORA, "input_dim"],
    keeps_mask=True,
    quantized=["int8"],
)
def dense(layer: Layer, x: Output) -> Output:
    x = layer.floats(x)
    kernel, bias = layer.weight("kernel", (shape_of(x)[-1], layer["units"])), _bias(layer)
    if not is_int8(layer):
        return activate(layer, layer["activation"], project(x, kernel, bias))
    scale = layer.weight("kernel_scale", (layer["units"],), trainable=False)
    y = project_int8(layer, x, kernel, scale)
    return activate(layer, layer["activation"], y if bias is None else y + bias)


@rule("TernaryDense", options={**_DENSE, "threshold": None}, keeps_mask=True)
def ternary_dense(layer: Layer, x: Output) -> Output:
    graph, kernel = layer.graph, layer.weight("kernel", (shape_of(x)[-1], layer["units"]))
    mean, threshold = graph.mean(abs(kernel), [0, 1]), layer["threshold"]
    kept = abs(kernel) > (0.5 * mean if threshold is None else float(threshold))
    signs = graph.sign(kernel) * layer.floats(kept)
    y = project(layer.floats(x), signs * mean if threshold is None else signs, _bias(layer))
    return activate(layer, layer["activation"], y)


@rule("Highway", options={"activation": None, "use_bias": True}, ignored=["transform_bias"])
def highway(layer: Layer, x: Output) -> Output:
    width = shape_of(x)[-1]
    names = ["kernel", "carry_kernel", "bias", "carry"][: 4 if layer["use_bias"] else 2]
    if layer["use_bias"] and layer.has(releases.LISTS_HIGHWAY_BY_GATE):
        names[1:3] = names[2], names[1]
    found = {name: layer.weight(name, (width,) * (1 + ("kernel" in name))) for name in names}
    gate = layer.graph.sigmoid(project(x, found["carry_kernel"], found.get("carry")))
    y = activate(layer, layer["activation"], project(x, found["kernel"], found.get("bias")))
    return gate * y + (1 - gate) * x


@rule("MaxoutDense", options={"units": REQUIRED, "nb_feature": 4, "use_bias": True})
def maxout_dense(layer: Layer, x: Output) -> Output:
    pieces, units = layer["nb_feature"], layer["units"]
    y = x @ layer.weight("kernel", (pieces, shape_of(x)[-1], units))
    if layer["use_bias"]:
        y += layer.weight("bias", (pieces, units))[:, None]
    return layer.graph.max(y, 0)


@rule("RandomFourierFeatures", options={"output_dim": REQUIRED}, ignored=["scale"])
def fourier_features(layer: Layer, x: Output) -> Output:
    units, scale = layer["output_dim"], layer.weight("kernel_scale", (1,))
    kernel = layer.weight("unscaled_kernel", (shape_of(x)[-1], units), trainable=False)
    bias = layer.weight("bias", (units,), trainable=False)
    return layer.graph.cos(project(layer.floats(x), kernel / scale, bias))


def _table(layer: Layer) -> Output:
    return layer.weight("embeddings", (layer["input_dim"], layer["output_dim"]))


def _look_up(layer: Layer, x: Output, scale: Output | None = None) -> Output:
    graph = layer.graph
    indices = x if x.dtype in (dtypes.int32, dtypes.int64) else graph.cast(x, dtypes.int32)
    if layer.has(releases.WRAPS_INDICES):
        indices = graph.select_v2(indices < 0, indices + layer["input_dim"], indices)
    y = layer.floats(graph.gather_v2(_table(layer), indices, 0))
    if scale is not None:
        y /= graph.gather_v2(scale, indices, 0)[..., None]
    return layer.masked(y, graph.not_equal(x, 0)) if layer["mask_zero"] else y


@rule(
    "Embedding",
    options={**_EMBEDDING, "quantization_config": None},
    fixed={"sparse": False},
    ignored=[*LORA, "input_length"],
    casts=False,
    quantized=["int8"],
)
def embedding(layer: Layer, x: Output) -> Output:
    if not is_int8(layer):
        return _look_up(layer, x)
    _table(layer)
    return _look_up(layer, x, layer.weight("scale", (layer["input_dim"],), trainable=False))


@rule(
    "ReversibleEmbedding",
    options={**_EMBEDDING, "tie_weights": True, "logit_soft_cap": None},
    fixed={"reverse_dtype": "float32"},
    ignored=LORA,
    casts=False,
)
def reversible_embedding(layer: Layer, x: Output, reverse: bool = False) -> Output:
    graph, table = layer.graph, _table(layer)
    if layer["tie_weights"]:
        kernel = graph.transpose(table, [1, 0])
    else:
        kernel = layer.weight("reverse_embeddings", shape_of(table)[::-1])
    if not reverse:
        return _look_up(layer, x)
    y, cap = project(layer.floats(x), kernel), layer["logit_soft_cap"]
    return y if cap is None else graph.tanh(y / float(cap)) * float(cap)


@rule("Masking", options={"mask_value": 0})
def masking(layer: Layer, x: Output) -> Output:
    graph = layer.graph
    mask = graph.any(graph.not_equal(layer.floats(x), float(layer["mask_value"])), -1)
    return layer.masked(graph.select_v2(mask[..., None], x, 0), mask)
