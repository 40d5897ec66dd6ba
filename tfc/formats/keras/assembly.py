"""From a model's config and weights to a `Source`, whose nodes are named after the layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfc.capi import protos
from tfc.errors import Error, ModelFormatError, listing
from tfc.formats.keras import configs, keras_1, topology
from tfc.formats.keras.layer import MALFORMED, Build, CustomLayers, Layer
from tfc.formats.keras.releases import Release
from tfc.formats.keras.weights import Weights
from tfc.formats.records import Source
from tfc.graph import building, nest
from tfc.graph.operation import Output
from tfc.graph.scopes import as_name
from tfc.graphdef import limits, tensors
from tfc.handles import dtypes


class Saved(NamedTuple):
    """A Keras model as its files have it."""

    entry: Mapping[str, Any]  # {"class_name": ..., "config": ...}
    weights: Weights
    writers: list[Release]


def assemble(saved: Saved, label: str, kind: str, custom: CustomLayers) -> Source:
    """Build the graph for inference. Raises `ModelFormatError`."""
    build = Build(label, saved.writers, custom)
    with build.graph:
        try:
            if build.version < (2, 1):
                keras_1.state_layouts(configs.entries_in(saved.entry))
            spec = configs.spec_of(saved.entry, build.version)
            if spec.class_name not in configs.MODELS:
                raise ModelFormatError(
                    f"{label} holds a {spec.saved_class}, not a Sequential or functional model, so "
                    "what it computes is in Python code. With that code, export it from Keras as a "
                    "SavedModel, and load that."
                )
            model = Layer(build, spec, saved.weights)
            model.path = ""
            inputs, x = _inputs(model, saved.entry)
            build.has_masked_branches = len(inputs) > 1 and configs.makes_masks(saved.entry)
            outputs = _outputs(model, model(x))
        except ModelFormatError:
            raise
        except (Error, *MALFORMED) as error:
            raise ModelFormatError(
                f"{label} has a config that Keras does not write ({type(error).__name__}: {error})"
            ) from error
        _check_all_used(build)
        if states := build.graph.variables:
            build.graph.group([state.initializer for state in states], name="reset_states")
        renamed = _name_results(build)
        graph_def = build.graph.to_graph_def()

        def final(tensor: Output) -> str:
            return f"{renamed.get(tensor.operation.name, tensor.operation.name)}:{tensor.index}"

        source = Source(label, kind, graph_def, is_text=False)
        source.inputs = {key: final(tensor) for key, tensor in inputs.items()}
        source.init_ops = [variable.initializer.name for variable in build.graph.variables]
        source.outputs = {key: final(tensor) for key, tensor in outputs.items()}
    source.layers = {name: f"{node}:0" for name, node in build.named.items()}
    source.weights = {renamed.get(name, name): trains for name, (_, trains) in build.arrays.items()}
    for layer in build.layers:
        layer.cache.clear()
    _finish(graph_def, build, renamed)
    return source


def _inputs(model: Layer, entry: Mapping[str, Any]) -> tuple[dict[str, Output], Any]:
    """Return the placeholders by key, and in the form that the model takes."""
    if model.class_name == "Functional":
        wanted = topology.decode(model["input_layers"])
        entries = {item.get("name") or item["config"]["name"]: item for item in model["layers"]}
        found = {}
        for key, reference in _keyed(wanted):
            spec = configs.spec_of(entries[reference.layer], model.version)
            found[key] = _placeholder(model, reference.layer, spec.config)
        return found, nest.pack_like(wanted, found.values())
    first = configs.spec_of(model["layers"][0], model.version)
    if first.class_name == "DenseFeatures":
        from tfc.formats.keras.layers import feature_columns

        shapes = configs.plain(model.config.get("build_input_shape"))
        stated = feature_columns.inputs_of(first.config, shapes if isinstance(shapes, dict) else {})
        features = {key: _placeholder(model, key, config) for key, config in stated.items()}
        return features, features
    name, config = _first_input(model, entry)
    x = _placeholder(model, name, config)
    return {name: x}, x


def _first_input(model: Layer, entry: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """Find the input of a Sequential, which its first layer or a model in it may state."""
    spec, name = model.spec, None
    while True:
        built = spec.config.get("build_input_shape")
        built = built or (entry.get("build_config") or {}).get("input_shape")
        if spec.class_name == "InputLayer":
            return name or spec.name, spec.config
        if spec.config.get("batch_shape"):
            return name or f"{spec.name}_input", spec.config
        if built and not _states_input(spec):
            return name or "input", {"batch_shape": configs.plain(built)}
        inner = spec.config.get("layers") or [spec.config.get("layer")]
        if inner[0] is None:
            raise ModelFormatError(
                f"{model.build.label} does not state the shape of its input: the model was saved "
                "before it was built. Give it an Input layer, and save it again."
            )
        if spec is not model.spec:
            name = name or f"{spec.name}_input"
        entry = inner[0]
        spec = configs.spec_of(entry, model.version)


def _states_input(spec: configs.Spec) -> bool:
    first = (spec.config.get("layers") or [{}])[0].get("config", {})
    return any(key in first and first[key] for key in ("batch_shape", "batch_input_shape"))


def _placeholder(model: Layer, name: str, config: Mapping[str, Any]) -> Output:
    dtype = configs.policy_of(config)
    dtype = "float32" if "_" in dtype else dtype  # A policy, such as mixed_float16.
    shape = config.get("batch_shape")
    # Keras saves the size of whichever batch built the model, but takes any.
    if shape and shape[0] is not None:
        entries = configs.entries_in(model.config)
        if not any(configs.depends_on_batch(entry, model.version) for entry in entries):
            shape = [None, *shape[1:]]
    x = model.graph.placeholder(dtype, shape, as_name(name))
    model.build.named[name] = x.operation.name
    return x


def _keyed(references: Any) -> list[tuple[str, topology.Reference]]:
    """Key a model's ends by its own dict, or else by their layers."""
    if isinstance(references, dict):
        pairs = [(key, r) for key, item in references.items() for r in nest.flatten(item)]
    else:
        pairs = [(r.layer, r) for r in nest.flatten(references)]
    return list(zip(_distinct([key for key, _ in pairs]), (r for _, r in pairs), strict=True))


def _distinct(keys: list[str]) -> list[str]:
    found: dict[str, None] = {}
    for key in keys:
        candidate, count = key, 0
        while candidate in found or (count and candidate in keys):
            count += 1
            candidate = f"{key}_{count}"
        found[candidate] = None
    return list(found)


def _outputs(model: Layer, result: Any) -> dict[str, Output]:
    leaves = nest.flatten(result)
    if model.class_name == "Functional":
        keys = [key for key, _ in _keyed(topology.decode(model["output_layers"]))]
    elif isinstance(result, dict) and len(result) == len(leaves):
        keys = list(result)
    else:
        keys = _distinct([[*model.cache["layers"]][-1]] * len(leaves))
    halves, graph = model.build.halves, model.graph
    leaves = [
        graph.cast(x, dtypes.float16, name=f"{x.operation.name}/half") if x in halves else x
        for x in leaves
    ]
    return dict(zip(keys, leaves, strict=True))


def _check_all_used(build: Build) -> None:
    for layer in build.layers:
        if left := layer.weights.unused():
            raise ModelFormatError(
                f"{build.label} has weights that its {layer.spec.saved_class} layer {layer.name!r} "
                f"does not use: {listing([item.name for item in left], 4)}. They may be those of "
                "another model."
            )


def _name_results(build: Build) -> dict[str, str]:
    """Give each call a node of its name: its own last op, to be renamed, or else a new one."""
    graph, renamed = build.graph, {}
    for name, results in build.results.items():
        last = results[0].operation
        is_own = last.name.startswith(f"{name}/") and last.name not in renamed
        if not (is_own and results == list(last.outputs[: len(results)])):
            with building.scoped(graph, prefix=f"{name}/"):
                several = len(results) > 1
                last = graph.op("IdentityN", results) if several else graph.op("Identity", *results)
        renamed[last.name] = name
    return renamed


def _finish(graph_def: protos.Message, build: Build, renamed: dict[str, str]) -> None:
    """Rename the results, and put the weights in place of their stand-ins."""
    size = sum(array.nbytes for array, _ in build.arrays.values())
    if size > limits.MESSAGE_BYTES:
        raise ModelFormatError(
            f"{build.label} has {size / 2**30:.1f} GiB of weights, and a graph holds at most 2 GiB"
        )
    for node in graph_def.node:
        if node.name in build.arrays:
            array, _ = build.arrays.pop(node.name)
            node.op = "Const"
            del node.attr["shape"]
            tensors.fill(node.attr["value"].tensor, array, dtypes.as_dtype(array.dtype))
        node.name = renamed.get(node.name, node.name)
        for i, edge in enumerate(node.input):
            control = "^" if edge.startswith("^") else ""
            name, colon, index = edge.removeprefix("^").partition(":")
            if name in renamed:
                node.input[i] = f"{control}{renamed[name]}{colon}{index}"
