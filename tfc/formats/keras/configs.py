"""Bringing the layer configs of every Keras to one form: that of Keras 3, in plain values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

MODELS = ("Functional", "Sequential")

_CLASSES = {
    "Model": "Functional",
    "Network": "Functional",
    "Deconvolution2D": "Conv2DTranspose",
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "SeparableConvolution2D": "SeparableConv2D",
    "DepthwiseConvolution2D": "DepthwiseConv2D",
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "SyncBatchNormalization": "BatchNormalization",
    **{f"Convolution{rank}D": f"Conv{rank}D" for rank in (1, 2, 3)},
}

# The options of Keras 1 that only changed their names, where "Class.option" wins over "option".
_KERAS_1_OPTIONS = {
    "output_dim": "units",
    "Embedding.output_dim": "output_dim",
    "bias": "use_bias",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "border_mode": "padding",
    "subsample": "strides",
    "subsample_length": "strides",
    "atrous_rate": "dilation_rate",
    "pool_length": "pool_size",
    "stride": "strides",
    "length": "size",
    "inner_activation": "recurrent_activation",
}
# How Keras 1 made new weights, trained, and stated sizes that follow from the input.
_KERAS_1_UNUSED = re.compile(r"(.*_)?init|dropout(_[WU])?|consume_less|input_(dim|length)")
_KERNEL_SIZES = (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"))
_DATA_FORMATS = {"tf": "channels_last", "th": "channels_first", "default": "channels_last"}


class Spec(NamedTuple):
    """One layer of a file."""

    class_name: str  # As Keras 3 has it, with "ops." before that of an operation.
    config: dict[str, Any]
    saved_class: str  # As the file has it, which names its weights there.
    module: str

    @property
    def name(self) -> str:
        """The layer's name, or else that of its class."""
        return str(self.config.get("name") or self.saved_class)


def spec_of(entry: Mapping[str, Any], version: tuple[int, ...]) -> Spec:
    """Return a serialized layer, {"class_name": ..., "config": ...}, in the current form."""
    saved = str(entry["class_name"]).rpartition(">")[2]
    module = entry.get("module") or ""
    config = entry.get("config") or {}
    if isinstance(config, list):  # A Sequential before Keras 2.2.3.
        config = {"layers": config, "name": entry.get("name") or "sequential"}
    class_name = _CLASSES.get(saved, saved)
    if class_name in MODELS:
        return Spec(class_name, dict(config), saved, module)
    config = {key: plain(value) for key, value in config.items()}
    if ".ops." in f"{module}.":
        class_name = f"ops.{saved}"
    elif _is_foreign(entry):
        class_name = str(entry.get("registered_name") or entry["class_name"])
        class_name = class_name if ">" in class_name else f"{module}>{class_name}"
    if version < (2,):
        config = _from_keras_1(class_name, config)
    if "batch_input_shape" in config:
        config["batch_shape"] = config.pop("batch_input_shape")
    if config.get("data_format") in ("channelsLast", "channelsFirst"):  # TensorFlow.js
        config["data_format"] = "channels_" + config["data_format"][8:].lower()
    if class_name == "LeakyReLU" and "alpha" in config:
        config["negative_slope"] = config.pop("alpha")
    return Spec(class_name, config, saved, module)


def _is_foreign(entry: Mapping[str, Any]) -> bool:
    """Whether the file says that a class is not Keras's own, though it may be named like one."""
    if "module" not in entry:
        return ">" in entry["class_name"]
    package = str(entry["module"]).partition(".")[0]
    return package not in ("keras", "tf_keras", "keras_core", "tensorflow")


def _from_keras_1(class_name: str, old: dict[str, Any]) -> dict[str, Any]:
    config = {}
    for key, value in old.items():
        if not _KERAS_1_UNUSED.fullmatch(key) or (class_name, key) == ("Embedding", "input_dim"):
            config[_KERAS_1_OPTIONS.get(f"{class_name}.{key}", _KERAS_1_OPTIONS.get(key, key))] = (
                value
            )
    for keys in _KERNEL_SIZES:
        if keys[0] in config:
            config["kernel_size"] = [config.pop(key) for key in keys]
    if "dim_ordering" in config:
        ordering = config.pop("dim_ordering")
        config["data_format"] = _DATA_FORMATS.get(ordering, ordering)
    if dtype := config.pop("input_dtype", None):
        config["dtype"] = dtype
    return config


def plain(value: Any) -> Any:
    """Return a value of a config without the wrappers that JSON needed. Layers stay as they are."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    kind, config = value.get("class_name"), value.get("config")
    if kind == "__tuple__":
        return tuple(plain(value["items"] if "items" in value else value["config"]["value"]))
    if kind == "TensorShape":
        return plain(value["items"])
    if kind in ("__numpy__", "__tensor__"):
        import numpy as np

        return np.array(value["config"]["value"], value["config"]["dtype"])
    if kind == "__bytes__":
        return value["config"]["value"].encode()
    if kind == "__ellipsis__":
        return ...
    if kind in ("__slice__", "slice"):
        return slice(*(plain(value["config"][part]) for part in ("start", "stop", "step")))
    if value.keys() == {"type", "value"} and value["type"] == "ndarray":
        return value["value"]
    if kind is None and config is None:
        return {key: plain(item) for key, item in value.items()}
    return value


def policy_of(config: Mapping[str, Any]) -> str:
    """Return the name of a layer's dtype or dtype policy, such as "mixed_float16"."""
    policy = config.get("dtype") or "float32"
    if isinstance(policy, Mapping):
        inner = policy["config"]
        if "mode" in inner:
            return f"{inner['mode']}_from_{inner.get('source_name')}"
        return str(inner["name"])
    return str(policy)
