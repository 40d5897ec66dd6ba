"""The files of a Keras model: where its config is, and where its weights are."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from tfc.errors import MissingFileError, ModelFormatError, listing
from tfc.files import UNDECODED, decode
from tfc.formats import folders
from tfc.formats.fingerprints import ASSET, WEIGHTS, note
from tfc.formats.keras import hdf5, releases
from tfc.formats.keras.assembly import Saved, assemble
from tfc.formats.keras.trees import Archive, Tree
from tfc.formats.keras.weights import Groups, Stored, Weights
from tfc.formats.records import ModelFile, Source
from tfc.graphdef import limits, sniffing

# The state of a random generator, which Keras 2 lists among the weights of augmentation layers.
_RANDOM_STATE = re.compile(r"(.*/)?(StateVar(_\d+)?|random_\w+/(.*/)?Variable(_\d+)?):0")
_TOP_LEVEL = "top_level_model_weights"


def read_hdf5(file: ModelFile) -> Source:
    """Return the model of a whole-model HDF5 file."""
    with ExitStack() as stack:
        opened = stack.enter_context(closing(hdf5.File(file.location or file.data, file.label)))
        config = opened.text("", "model_config")
        if config is None:
            return _supplied(file, opened)
        entry = parse_json(config, file.label)
        if file.weights is not None:
            weights = _weights_in(stack, file.weights, file.weights)
        else:
            weights = _weights_of(opened, file.label)
        stated = {key: opened.text("", key) for key in ("keras_version", "backend")}
        return _assemble(file, "Keras", entry, weights, stated)


def read_json(file: ModelFile, document: Mapping[str, Any]) -> Source:
    """Return the model of an architecture, or of the config.json of a .keras file or folder."""
    folder = None if file.path is None else os.path.dirname(file.path)
    stated = dict(document)
    if folder is not None and os.path.isfile(metadata := os.path.join(folder, "metadata.json")):
        found = _json_file(metadata, file.label)
        if isinstance(found, dict) and "keras_version" not in stated:
            stated["keras_version"] = found.get("keras_version")
    path = file.weights or _weights_beside(file)
    with ExitStack() as stack:
        if path is None:
            return _assemble(file, "Keras", document, _Absent(file.label), stated)
        weights = _weights_in(stack, path, file.weights or file.label)
        return _assemble(file, "Keras", document, weights, stated)


def read_tfjs(file: ModelFile, document: Mapping[str, Any]) -> Source:
    """Return the model of a TensorFlow.js layers model."""
    from tfc.formats.tfjs import manifest

    topology = document["modelTopology"]
    with ExitStack() as stack:
        if file.weights is not None:
            weights = _weights_in(stack, file.weights, file.weights)
        else:
            listed = document.get("weightsManifest") or []
            arrays = manifest.read_weights(listed, file.path, file.label)
            specs = (spec for group in listed for spec in group["weights"])
            names = [spec["name"] for spec in specs if spec.get("group") != "optimizer"]
            stored = {name: Stored(name, partial(arrays.__getitem__, name)) for name in names}
            weights = Weights([*stored.values()])
            if names and all(map(_is_variable, names)):  # Converted from a .keras file.
                weights = Tree(Archive(stored, [], file.label))
        entry = topology.get("model_config", topology)
        # The converter leaves the kernels of Theano as they are, and TensorFlow.js runs them so.
        stated = {"keras_version": topology.get("keras_version")}
        return _assemble(file, "TensorFlow.js layers", entry, weights, stated)


def parse_json(text: str | bytes, label: str) -> Any:
    """Return the value of a JSON text, which may itself be a string of JSON."""
    if isinstance(text, bytes) and UNDECODED in (text := decode(text)):
        raise ModelFormatError(f"{label} is JSON that is not valid UTF-8. Save it as UTF-8.")
    try:
        value = json.loads(text)
        return json.loads(value) if isinstance(value, str) else value
    except RecursionError:
        raise ModelFormatError(f"{label} has JSON that is nested too deep to read") from None
    except ValueError as error:
        raise ModelFormatError(
            f"{label} has JSON that does not parse ({error}). It may be truncated or corrupt; "
            "download it again."
        ) from None


def _assemble(
    file: ModelFile, kind: str, entry: Any, weights: Weights, stated: Mapping[str, Any]
) -> Source:
    if not isinstance(entry, dict) or "class_name" not in entry:
        raise ModelFormatError(f"{file.label} has a config that is not that of a Keras model")
    _check_depth(entry, file.label)
    version = stated.get("keras_version") or entry.get("keras_version")
    writers = releases.writers(version, entry, weights.backend or stated.get("backend"))
    saved = Saved(entry, weights, writers)
    return assemble(saved, file.label, kind, file.custom_layers or {}, file.outputs)


def _check_depth(entry: Any, label: str) -> None:
    level = [entry]
    for _ in range(limits.MESSAGE_DEPTH):
        items = (item for x in level for item in (x.values() if isinstance(x, dict) else x))
        level = [item for item in items if isinstance(item, dict | list)]
    if level:
        raise ModelFormatError(
            f"{label} has a config that is nested more than {limits.MESSAGE_DEPTH} deep, the limit"
        )


def _supplied(file: ModelFile, opened: hdf5.File) -> Source:
    """Return the model of weights alone, if `custom_layers=` has a function for it."""
    label, is_listed = file.label, _lists_layers(opened) is not None
    if not is_listed and not any(map(_is_variable, opened.paths)):
        raise ModelFormatError(
            f"{label} is an HDF5 file, but no Keras model. It holds: "
            f"{listing(path for path in opened.paths if '/' not in path)}."
        )
    if not callable((file.custom_layers or {}).get("Model")) or file.weights is not None:
        raise ModelFormatError(
            f"{label} holds Keras weights alone, as save_weights writes them, and no architecture. "
            "Load the architecture (the JSON of to_json) and pass this file as checkpoint=, or "
            "save the whole model with model.save. Or say what it computes: "
            "custom_layers={'Model': lambda x, config, weights: ...}."
        )
    weights = _weights_of(opened, label) if is_listed else Tree(_archive([opened], label))
    stated = {"keras_version": opened.text("", "keras_version") or releases.NEWEST}
    return _assemble(file, "Keras", {"class_name": "Model", "config": {}}, weights, stated)


def _open(stack: ExitStack, path: str, label: str | None = None) -> hdf5.File:
    if not os.path.isfile(path):
        raise MissingFileError(f"there is no file of weights {label or path}")
    note(WEIGHTS, path)
    head = folders.head_of(path)
    if not head.startswith(sniffing.HDF5):
        other = sniffing.identify(head, os.path.getsize(path))
        raise ModelFormatError(
            f"the weights of a Keras model must be an HDF5 file, but {label or path} is "
            f"{other.says if other else 'not one.'}"
        )
    return stack.enter_context(closing(hdf5.File(path, label or path)))


def _weights_in(stack: ExitStack, path: str, label: str) -> Weights:
    """Return the weights of an HDF5 file, of a list of shards, or of a .keras folder."""
    if os.path.isdir(path):
        path = folders.keras_weights(path) or path
    if path.endswith(".json"):
        listed = _json_file(path, label)
        shards = listed.get("weight_map") if isinstance(listed, dict) else None
        if not isinstance(shards, dict):
            raise ModelFormatError(f"{label} has no weight_map, so it is no list of Keras shards")
        lists = (item if isinstance(item, list) else [item] for item in shards.values())
        names = dict.fromkeys(str(name) for item in lists for name in item)
        files = [_open(stack, folders.named_by(path, n, label), f"{n} of {label}") for n in names]
    else:
        files = [_open(stack, path, label)]
        if _lists_layers(files[0]) is not None:
            return _weights_of(files[0], label)
    archive = _archive(files, label)
    archive.asset = partial(_asset, path, label)
    return Tree(archive)


def _archive(files: list[hdf5.File], label: str) -> Archive:
    arrays, groups = {}, []
    for file in files:
        for stored in file.paths:
            name = stored.replace("\\", "/")  # As Keras 2 joined them on Windows.
            if _is_variable(name):
                arrays[name] = file.stored(stored, name)
            else:
                groups.append(name)
    return Archive(arrays, groups, label)


def _is_variable(path: str) -> bool:
    return path.split("/")[-2:-1] == ["vars"]


def _lists_layers(opened: hdf5.File) -> tuple[str, list[str]] | None:
    """Return the group with a group for each layer, and their names, if the file has that form."""
    root = "model_weights" if "model_weights" in opened.paths else ""
    names = opened.names(root, "layer_names")
    if names is None and (count := opened.text(root, "nb_layers") or "").isdecimal():
        names = [f"layer_{i}" for i in range(min(int(count), len(opened.paths)))]
    return None if names is None else (root, names)


def _weights_of(opened: hdf5.File, label: str) -> Weights:
    root, layers = _lists_layers(opened) or ("", [])
    parents = {path.rpartition("/")[0] for path in opened.paths}
    groups: dict[str, list[Stored]] = {}
    for layer in (*layers, _TOP_LEVEL):
        group = f"{root}/{layer}" if root else layer
        names = opened.names(group, "weight_names") if group in parents else []
        if names is None:  # The earliest files only number them.
            names = []
            while f"{group}/param_{len(names)}" in opened.paths:
                names.append(f"param_{len(names)}")
        kept = (name for name in names if not _RANDOM_STATE.fullmatch(name))
        groups[layer] = [opened.stored(f"{group}/{name}", name) for name in kept]
    own = groups.pop(_TOP_LEVEL)
    weights = Groups(groups, own)
    weights.backend = opened.text(root, "backend")
    # Keras 1 does not say, but only TensorFlow ends a weight's name in ":0".
    if not weights.backend and weights.left:
        has_ports = any(":" in item.name for item in weights.left)
        weights.backend = "tensorflow" if has_ports else "not tensorflow"
    return weights


def _weights_beside(file: ModelFile) -> str | None:
    """Find the weights of an architecture by their name."""
    if file.path is None:
        return None
    folder, name = os.path.split(file.path)
    if name == "config.json" and (own := folders.keras_weights(folder)):
        return own
    found = folders.weights_for(file.path)
    if len(found) > 1:
        raise ModelFormatError(
            f"{file.label} is a Keras architecture, and several files beside it may be its "
            f"weights: {listing(map(os.path.basename, found))}. Choose one with checkpoint=."
        )
    return found[0] if found else None


class _Absent(Weights):
    """The weights of an architecture that came alone. A model may need none."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self._label = label

    def take(self, name: str, shape: Any, trainable: bool) -> None:
        raise ModelFormatError(
            f"{self._label} is a Keras architecture, and its weights are not beside it under a "
            "name like its own. Name their file with checkpoint=."
        )

    def part(self, path: str, stored: Any) -> Weights:
        return self

    def of_layers(self, specs: Any) -> list[Weights]:
        return [self] * len(specs)


def _asset(weights: str, label: str, name: str) -> bytes | None:
    path = folders.named_by(weights, f"assets/{name}", label)
    if not os.path.isfile(path):
        return None
    note(ASSET, path)
    with open(path, "rb") as file:
        return file.read(limits.MESSAGE_BYTES)


def _json_file(path: str, label: str) -> Any:
    note(WEIGHTS, path)
    with open(path, "rb") as file:
        return parse_json(file.read(limits.MESSAGE_BYTES), label)
