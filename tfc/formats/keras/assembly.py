"""From a model's config and weights to a `Source`, whose nodes are named after the layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfc.capi import protos
from tfc.errors import Error, ModelFormatError, listing
from tfc.formats.keras import configs, custom, keras_1, topology
from tfc.formats.keras.layer import MALFORMED, Build, CustomLayers, Layer
from tfc.formats.keras.layers.models import Unbuilt
from tfc.formats.keras.releases import Release
from tfc.formats.keras.weights import Weights
from tfc.formats.records import Source
from tfc.graph import building, nest
from tfc.graph.operation import Output
from tfc.graph.scopes import as_name
from tfc.graphdef import limits, tensors
from tfc.graphdef.structure import RAGGED, CompositeSpec, Form, Structure
from tfc.handles import dtypes


class Saved(NamedTuple):
    """A Keras model as its files have it."""

    entry: Mapping[str, Any]  # {"class_name": ..., "config": ...}
    weights: Weights
    writers: list[Release]


def assemble(
    saved: Saved, label: str, kind: str, given: CustomLayers, wanted: Sequence[str] | None = None
) -> Source:
    """Build the graph for inference, less any refused layer that the `wanted` outputs do not need.

    Raises `ModelFormatError`.
    """
    build = Build(label, saved.writers, given)
    build.unbuilt = {} if wanted else None
    with build.graph:
        try:
            entries = configs.entries_in(saved.entry)
            if build.version < (2, 1):
                keras_1.state_layouts(entries)
            build.layouts = {str(entry["config"].get("data_format")) for entry in entries}
            model = _model(build, saved)
            inputs, x = _inputs(model, saved.entry)
            build.has_masked_branches = len(inputs) > 1 and configs.makes_masks(saved.entry)
            outputs = _outputs(model, model(x))
        except ModelFormatError:
            raise
        except (Error, *MALFORMED) as error:
            raise ModelFormatError(
                f"{label} has a config that Keras does not write ({type(error).__name__}: {error})"
            ) from error
        _check_built(build, wanted or (), outputs)
        _check_all_used(build)
        if states := build.graph.variables:
            build.graph.group([state.initializer for state in states], name="reset_states")
        structure = Structure.of(_wholes(build, inputs), _wholes(build, outputs))
        inputs, outputs = _in_parts(build, inputs), _in_parts(build, outputs)
        renamed = _name_results(build)
        graph_def = build.graph.to_graph_def()

        def final(tensor: Output) -> str:
            return f"{renamed.get(tensor.operation.name, tensor.operation.name)}:{tensor.index}"

        source = Source(label, kind, graph_def, is_text=False)
        source.inputs = {key: final(tensor) for key, tensor in inputs.items()}
        source.init_ops = [variable.initializer.name for variable in build.graph.variables]
        source.outputs = {key: final(tensor) for key, tensor in outputs.items()}
        if not outputs:  # All were left out, but without any the inputs would lose their keys.
            source.outputs = dict(source.inputs)
    source.structures = {None: structure} if structure.inputs or structure.outputs else {}
    source.repairs = [*build.lambdas.values(), *_subclasses(build)]
    source.layers = {name: f"{node}:0" for name, node in build.named.items()}
    source.weights = {renamed.get(name, name): trains for name, (_, trains) in build.arrays.items()}
    for layer in build.layers:
        layer.cache.clear()
    _finish(graph_def, build, renamed)
    return source


def _model(build: Build, saved: Saved) -> Layer:
    spec = configs.spec_of(saved.entry, build.version)
    is_supplied = build.custom.keys() & {spec.name, spec.saved_class}
    if spec.class_name not in configs.MODELS and not is_supplied:
        raise ModelFormatError(
            f"{build.label} holds a {spec.saved_class}, not a Sequential or functional model, so "
            "what it computes is in Python code. With that code, export it from Keras as a "
            f"SavedModel. Or say what it computes: custom_layers={{{spec.saved_class!r}: lambda x, "
            f"config, weights: ...}}. {custom.describe(spec, saved.weights)}"
        )
    model = Layer(build, spec, saved.weights)
    model.path = ""
    return model


def _inputs(model: Layer, entry: Mapping[str, Any]) -> tuple[dict[str, Output], Any]:
    """Return the placeholders by key, and in the form that the model takes."""
    if model.class_name not in configs.MODELS:
        return _recorded_inputs(model, entry)
    layers = model.config["layers"]
    if model.class_name == "Functional":
        wanted = topology.decode(model.config["input_layers"])
        entries = {item.get("name") or item["config"]["name"]: item for item in layers}
        found = {}
        for key, reference in _keyed(wanted):
            spec = configs.spec_of(entries[reference.layer], model.version)
            found[key] = _placeholder(model, reference.layer, spec.config)
        return found, nest.pack_like(wanted, found.values())
    first = configs.spec_of(layers[0], model.version)
    if first.class_name == "DenseFeatures":
        from tfc.formats.keras.layers import feature_columns

        shapes = configs.plain(model.config.get("build_input_shape"))
        stated = feature_columns.inputs_of(first.config, shapes if isinstance(shapes, dict) else {})
        features = {key: _placeholder(model, key, config) for key, config in stated.items()}
        return features, features
    name, config = _first_input(model, entry)
    x = _placeholder(model, name, config)
    return {name: x}, x


def _recorded_inputs(model: Layer, entry: Mapping[str, Any]) -> tuple[dict[str, Output], Any]:
    """A subclassed model may record the shapes that built it, though never their dtypes."""
    built = configs.plain(entry.get("build_config") or {})
    several = list(built.get("shapes_dict", {}).values())
    shapes = built.get("input_shape") or (several[0] if len(several) == 1 else several)
    shapes = model.build.config_of(_input_spec("input", {})).get("batch_shape") or shapes
    if not shapes:
        raise ModelFormatError(
            f"{model.build.label} does not state the shape of its input. Add that, as in "
            "custom_layers={'input': {'batch_shape': [None, 28, 28], 'dtype': 'float32'}}; for "
            "several inputs, give a list or dict of shapes."
        )
    found: dict[str, Output] = {}

    def made(item: Any, key: str) -> Any:
        if isinstance(item, Mapping):
            return {name: made(part, name) for name, part in item.items()}
        if any(isinstance(part, list | tuple | Mapping) for part in item):
            return [made(part, f"{key}_{i}") for i, part in enumerate(item)]
        config = model.build.config_of(_input_spec(key, {"batch_shape": [None, *item[1:]]}))
        found[key] = _placeholder(model, key, config)
        return found[key]

    return found, made(shapes, "input")


def _input_spec(name: str, config: Mapping[str, Any]) -> configs.Spec:
    return configs.Spec("InputLayer", {**config, "name": name}, "InputLayer", "", (), None)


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
    is_ragged = bool(config.get("ragged") and shape and None in shape[1:])
    # Other layers, which say whether they train, mean their result by "sparse".
    if shape and (is_ragged or (config.get("sparse") and "trainable" not in config)):
        from tfc.formats.keras.layers import composites

        x = composites.placeholder(model, as_name(name), dtype, shape, is_ragged)
    else:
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
    ends = topology.decode(model.config.get("output_layers", []))
    if len(nest.flatten(ends)) == len(leaves):
        keys = [key for key, _ in _keyed(ends)]
    elif isinstance(result, dict) and len(result) == len(leaves):
        keys = list(result)
    else:
        keys = _distinct([[*model.cache.get("shares", ["output"])][-1]] * len(leaves))
    build, found = model.build, {}
    for key, y in zip(keys, leaves, strict=True):
        if isinstance(y, Unbuilt):
            build.unbuilt = {**(build.unbuilt or {}), key: y.error}
        elif y in build.halves:
            found[key] = model.graph.cast(y, dtypes.float16, name=f"{y.operation.name}/half")
        else:
            found[key] = y
    return found


def _wholes(build: Build, ends: Mapping[str, Output]) -> dict[str, Form]:
    """Describe each ragged or sparse end, and give the key of any other."""
    found: dict[str, Form] = {key: key for key in ends}
    for key, x in ends.items():
        if (form := build.forms.get(x)) is not None:
            parts = tuple(_in_parts(build, {key: x}))
            steps = x.shape and (*[None] * len(parts), *x.shape[1:])
            shape = steps if form.kind == RAGGED else tuple(form.shape)
            found[key] = CompositeSpec(key, x.dtype, shape, form.kind, parts)
    return found


def _in_parts(build: Build, ends: Mapping[str, Output]) -> dict[str, Output]:
    """Give each dense part of a ragged or sparse tensor a key of its own."""
    found = {}
    for key, x in ends.items():
        if x in build.forms:
            found.update({f"{key}/{name}": part for name, part in build.forms[x].parts(x).items()})
        else:
            found[key] = x
    return found


def _subclasses(build: Build) -> list[str]:
    """No file shows whether a model's own class also overrides `call`, so say what was assumed."""
    return [
        f"Built the {layer.spec.saved_class} {layer.name!r} as a plain {layer.class_name} model."
        for layer in build.layers
        if layer.class_name in configs.MODELS
        and layer.spec.saved_class not in (*configs.MODELS, "Model", "Network")
        and not custom.rule_for(layer)
    ]


def _check_built(build: Build, wanted: Sequence[str], outputs: Mapping[str, Output]) -> None:
    """Raise the refusal of a layer that a wanted output needs."""
    for name in wanted:
        name = name.partition(":")[0]
        for key, error in (build.unbuilt or {}).items():
            is_meant = key == name or (key.endswith(f"/{name}") and name not in build.named)
            if is_meant and name not in outputs:
                raise error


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
