"""Bringing the layer configs of every Keras to one form: that of Keras 3, in plain values."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfc.formats.keras import keras_1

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

# The layers of keras.applications, which Keras 2 registers as a user's would be.
_APPLICATIONS = ("CustomScaleLayer", "LayerScale", "StochasticDepth")
# The layers of tensorflow-model-optimization, each with the option that tells it from a namesake.
_OPTIMIZATION = {
    "PruneLowMagnitude": "pruning_schedule",
    "QuantizeAnnotate": "quantize_config",
    "QuantizeLayer": "quantizer",
    "QuantizeWrapper": "quantize_config",
    "QuantizeWrapperV2": "quantize_config",
}
_TFMOT = "tensorflow_model_optimization"
_OF_MODELS = (
    *("name", "trainable", "dtype", "layers", "input_layers", "output_layers"),
    "build_input_shape",
)
_DROPOUT = {"name", "trainable", "dtype", "rate", "noise_shape", "seed"}
_OPERATIONS = re.compile(r"keras(_core)?(\.src)?\.(ops|operations|activations|quantizers)\b")


class Spec(NamedTuple):
    """One layer of a file."""

    class_name: str  # As Keras 3 has it, with "ops." before that of an operation.
    config: dict[str, Any]
    saved_class: str  # As the file has it, which names its weights there.
    module: str
    version: tuple[int, ...]
    identity: Any  # The same wherever a shared layer is listed, if the file says.
    is_named: bool = True  # A user's class may leave its name out, and then `name` is made up.

    @property
    def name(self) -> str:
        """The layer's name, or else that of its class."""
        return str(self.config.get("name") or self.saved_class)

    @property
    def scope(self) -> str:
        """What the names of its weights call the layer, but for a number that Keras may add."""
        return self.name if self.is_named else snake_case(self.saved_class)


def spec_of(entry: Mapping[str, Any], version: tuple[int, ...]) -> Spec:
    """Return a serialized layer, {"class_name": ..., "config": ...}, in the current form."""
    saved = str(entry["class_name"]).rpartition(">")[2]
    module = entry.get("module") or ""
    config = entry.get("config") or {}
    if isinstance(config, list):  # A Sequential before Keras 2.2.3.
        config = {"layers": config, "name": entry.get("name") or "sequential"}
    is_subclass = saved == "Model" and "layers" not in config
    class_name = saved if is_subclass else _CLASSES.get(saved, saved)
    if class_name not in (*MODELS, "Pipeline") and (kind := _kind_of_model(config)):
        class_name, config = kind, {key: config[key] for key in config if key in _OF_MODELS}
    if class_name == "Sequential" and keras_1.begins_with_merge(config["layers"]):
        config = {"name": config.get("name"), **keras_1.as_functional(config["layers"])}
        class_name = "Functional"
    identity, is_named = (
        entry.get("shared_object_id"),
        bool(entry.get("name") or config.get("name")),
    )
    if class_name in MODELS:
        return Spec(class_name, dict(config), saved, module, version, identity, is_named)
    config = {key: plain(value) for key, value in config.items()}
    if _is_operation(entry, version):
        class_name = f"ops.{saved}"
    elif saved == "FixedDropout" and config.keys() == _DROPOUT:  # The efficientnet package's.
        class_name = "Dropout"
    elif _OPTIMIZATION.get(saved) in config and module.partition(".")[0] in ("", _TFMOT):
        class_name = f"tfmot>{saved}"
    elif _is_foreign(entry) and not _is_of_applications(entry):
        class_name = str(entry.get("registered_name") or entry["class_name"])
        class_name = class_name if ">" in class_name else f"{module}>{class_name}"
    if version < (2,):
        config = keras_1.upgrade(class_name, config)
    if "batch_input_shape" in config:
        config["batch_shape"] = config.pop("batch_input_shape")
    if config.get("data_format") in ("channelsLast", "channelsFirst"):  # TensorFlow.js
        config["data_format"] = "channels_" + config["data_format"][8:].lower()
    if class_name == "LeakyReLU" and "alpha" in config:
        config["negative_slope"] = config.pop("alpha")
    if class_name == "RNN" and isinstance(cell := config.get("cell"), dict):
        # TensorFlow.js repeats the cell's options, and runs by the cell's own.
        repeated = cell["config"].keys() - {"name", "trainable", "dtype"}
        config = {key: value for key, value in config.items() if key not in repeated}
    return Spec(class_name, config, saved, module, version, identity, is_named)


def layers_in(model: Spec) -> list[Spec]:
    """Return the layers of a model, each under the name by which the model knows it.

    A Sequential has no name for a layer whose config lacks one. Those go by class: Block, Block_1.
    """
    specs = [spec_of(entry, model.version) for entry in model.config["layers"]]
    for spec, entry in zip(specs, model.config["layers"], strict=True):
        spec.config["name"] = entry.get("name") or spec.name
    taken, counts = {spec.name for spec in specs if spec.is_named}, Counter[str]()
    for spec in specs:
        if not spec.is_named:
            while spec.name in taken:
                counts[spec.saved_class] += 1
                spec.config["name"] = f"{spec.saved_class}_{counts[spec.saved_class]}"
            taken.add(spec.name)
    return specs


def snake_case(class_name: str) -> str:
    """Return what Keras calls the first layer of a class."""
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", class_name))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def entries_in(value: Any) -> list[Mapping[str, Any]]:
    """Return every serialized object in a config, at any depth."""
    entries: list[Mapping[str, Any]] = []
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict) and "class_name" in item and isinstance(item.get("config"), dict):
            entries.append(item)
        inner = item.values() if isinstance(item, dict) else item
        pending += [part for part in inner if isinstance(part, dict | list)]
    return entries


def depends_on_batch(entry: Mapping[str, Any], version: tuple[int, ...]) -> bool:
    """Whether a layer may rely on a stated batch size: it keeps state, or is a bare op."""
    return (
        bool(entry["config"].get("stateful"))
        or entry["class_name"] in ("TFOpLambda", "TensorFlowOpLayer")
        or ("inbound_nodes" in entry and _is_operation(entry, version))
    )


def makes_masks(entry: Mapping[str, Any]) -> bool:
    """Whether a model has a layer that starts a mask."""
    entries = entries_in(entry)
    return any(e["class_name"] == "Masking" or e["config"].get("mask_zero") for e in entries)


def _kind_of_model(config: Mapping[str, Any]) -> str | None:
    """A subclass that Keras saves with its layers was made of them, to train in its own way."""
    layers = config.get("layers")
    if not (isinstance(layers, list) and layers and all(isinstance(e, dict) for e in layers)):
        return None
    if config.keys() >= {"input_layers", "output_layers"}:
        return "Functional"
    return "Sequential" if layers[0].get("class_name") == "InputLayer" else None


def _is_foreign(entry: Mapping[str, Any]) -> bool:
    """Whether the file says that a class is not Keras's own, though it may be named like one."""
    if "module" not in entry:
        return ">" in entry["class_name"]
    package = str(entry["module"]).partition(".")[0]
    return package not in ("keras", "tf_keras", "keras_core", "tensorflow")


def _is_of_applications(entry: Mapping[str, Any]) -> bool:
    return entry["class_name"].removeprefix("Custom>") in _APPLICATIONS and not entry.get("module")


def _is_operation(entry: Mapping[str, Any], version: tuple[int, ...]) -> bool:
    if "module" in entry:
        return _OPERATIONS.match(entry["module"] or "") is not None
    # HDF5 has no modules, but every layer other than these says whether it trains.
    is_layer = entry["class_name"].startswith(
        ("InputLayer", "SpatialDropout", "Discretization", "HashedCrossing")
    )
    is_layer |= "inbound_nodes" not in entry  # Only a functional model holds operations.
    return version >= (3,) and "trainable" not in entry["config"] and not is_layer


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
        return str(inner.get("name") or policy["class_name"])
    return str(policy)
