"""Models as layers: the walk over a Sequential or a functional model."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from tfc.errors import ModelFormatError, listing
from tfc.formats.keras import configs, topology
from tfc.formats.keras.configs import Spec
from tfc.formats.keras.layer import Build, Layer
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.formats.keras.topology import Reference
from tfc.formats.keras.weights import Groups, Sizes, Trial, Weights
from tfc.graph import building, nest
from tfc.graph.operation import Output
from tfc.graph.scopes import as_name
from tfc.graphdef import limits
from tfc.handles import dtypes

_KEEPS_SHAPE = re.compile(r"Activation|Softmax|ELU|(Leaky)?ReLU|\w*Dropout(\dD)?|\w+Normalization")


@rule(
    "Sequential",
    options={"layers": REQUIRED},
    ignored=["build_input_shape"],
    casts=False,
)
def sequential(model: Layer, x: Any, mask: Any = None) -> Any:
    x, specs = _with_masks(model, x, mask), _specs(model)
    layers = _layers(model, specs, {spec.name for spec in specs}, x).values()
    for layer, shape in zip(layers, _results_in_row(model), strict=True):
        if layer.class_name != "InputLayer":
            layer.recorded = shape
            x = _call(model, layer, [x], {})
    return x


@rule(
    "Functional",
    options=dict.fromkeys(("layers", "input_layers", "output_layers"), REQUIRED),
    casts=False,
)
def functional(model: Layer, x: Any, mask: Any = None) -> Any:
    x, specs = _with_masks(model, x, mask), _specs(model)
    calls = {
        spec.name: topology.calls_of(entry, spec)
        for spec, entry in zip(specs, model["layers"], strict=True)
    }
    ends = topology.decode(model["output_layers"])
    topology.count_from_zero(specs, calls, ends, model.version)
    pending, given = topology.needed_calls(calls, ends), _match_inputs(model, x)
    layers = _layers(model, specs, {*given, *(name for name, _ in pending)}, x)
    last = topology.references_in(ends)
    recorded = {(r.layer, r.call): model.recorded for r in last if len(last) == 1}
    used = (r for found in calls.values() for call in found for r in call.references())
    recorded.update({(r.layer, r.call): r.shape for r in used})
    results = {(name, 0): [layers[name](tensor)] for name, tensor in given.items()}

    def resolve(value: Any) -> Any:
        if isinstance(value, slice):
            return slice(*map(resolve, (value.start, value.stop, value.step)))
        return (
            results[value.layer, value.call][value.index] if isinstance(value, Reference) else value
        )

    # Layers are listed in order, but the later calls of a shared one may have to wait.
    while pending:
        waiting = []
        for name, number in pending:
            call = calls[name][number]
            if all((r.layer, r.call) in results for r in call.references()):
                args, kwargs = nest.map_leaves(resolve, (call.args, call.kwargs))
                layers[name].recorded = recorded.get((name, number))
                results[name, number] = flatten(_call(model, layers[name], args, kwargs))
            else:
                waiting.append((name, number))
        if len(waiting) == len(pending):
            raise ValueError(f"the inputs of {waiting[0][0]!r} come from no layer")
        pending = waiting
    outputs = nest.map_leaves(resolve, ends)
    return outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs


@rule(
    "InputLayer",
    fixed={"sparse": False, "ragged": False},
    ignored=["optional", "input_shape", "batch_size"],
    keeps_mask=True,
    casts=False,
)
def input_layer(layer: Layer, x: Output) -> Output:
    """Fit a tensor to the input of an inner model, as Keras does."""
    shape, dtype = layer.config.get("batch_shape"), configs.policy_of(layer.config)
    if shape is not None and (given := x.shape) is not None:
        if len(given) == len(shape) + 1 and given[-1] == 1:
            x = x[..., 0]
        elif len(given) == len(shape) - 1 and shape[-1] == 1:
            x = layer.graph.expand_dims(x, -1)
    return x if dtype in (x.dtype.name, "string") else layer.graph.cast(x, dtype)


def flatten(value: Any) -> list[Any]:
    """Return the leaves of a nest as Keras numbers them: a dict's by sorted key."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in flatten(item)]
    return [value]


def _results_in_row(model: Layer) -> list[Sizes | None]:
    """Return the shape of each result in a Sequential, where a later layer has recorded it."""
    shapes = [model.recorded]
    for entry in model["layers"][:0:-1]:
        built = configs.plain((entry.get("build_config") or {}).get("input_shape"))
        shapes.append(
            built or (shapes[-1] if _KEEPS_SHAPE.fullmatch(entry["class_name"]) else None)
        )
    return shapes[::-1]


def _with_masks(model: Layer, x: Any, mask: Any) -> Any:
    masks = nest.flatten(mask)
    if len(masks) != len(leaves := nest.flatten(x)):
        return x
    return nest.pack_like(x, map(model.masked, leaves, masks))


def _match_inputs(model: Layer, x: Any) -> dict[str, Output]:
    wanted = topology.decode(model["input_layers"])
    references = flatten(wanted)
    if isinstance(x, dict):
        names = sorted(wanted) if isinstance(wanted, dict) else [r.layer for r in references]
        if x.keys() >= set(names):
            x = [x[name] for name in names]
    return {r.layer: tensor for r, tensor in zip(references, flatten(x), strict=True)}


def _call(model: Layer, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Call a layer in a scope of its own, and note its results under its name."""
    build, graph = model.build, model.graph
    build.calls += 1
    if build.calls > limits.LAYER_CALLS:
        raise ModelFormatError(
            f"{build.label} calls layers more than {limits.LAYER_CALLS} times, the limit"
        )
    prefix = building.scope(graph).prefix
    nodes = layer.cache.setdefault(("calls", prefix), [])
    if nodes:
        node = f"{nodes[0]}/call_{len(nodes) + 1}"
    else:
        node = prefix + building.unique_name(graph, as_name(layer.name))
    nodes.append(node)
    with building.scoped(graph, prefix=f"{node}/"):
        result = layer(*args, **kwargs)
    tensors = [x for x in flatten(result) if isinstance(x, Output)]
    if tensors and building.target(graph) is graph:
        build.results[node] = tensors
        build.named[node if layer.full_name in build.named else layer.full_name] = node
    if configs.policy_of(layer.config) in ("float16", "mixed_float16"):
        build.halves.update(x for x in tensors if x.dtype is dtypes.float32)
    return result


def _specs(model: Layer) -> list[Spec]:
    specs = configs.layers_in(model.spec)
    counts = Counter(spec.name for spec in specs)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"it has several layers named {listing(repeated, 3)}")
    return specs


def _layers(model: Layer, specs: list[Spec], needed: set[str], x: Any) -> dict[str, Layer]:
    """Return the needed layers by name, each with its share of the weights."""
    if "layers" not in model.cache:
        shares = model.weights.of_layers(specs) or _shares_by_position(model, specs, x)
        model.cache["layers"] = {
            spec.name: Layer(model.build, spec, share, model)
            for spec, share in zip(specs, shares, strict=True)
            if spec.name in needed
        }
    layers: dict[str, Layer] = model.cache["layers"]
    return layers


def _shares_by_position(model: Layer, specs: list[Spec], x: Any) -> list[Weights]:
    """Where names do not help, a trial build counts the weights of each layer."""
    counters = Trial()
    trial = Build(model.build.label, model.build.writers, model.build.given)
    with trial.graph:
        stand_ins = nest.map_leaves(lambda t: trial.graph.placeholder(t.dtype, t.shape), x)
        Layer(trial, model.spec, counters)(stand_ins)
    asked = [(i, trains) for i, share in enumerate(counters.shares) for trains in share.asked]
    stored = model.weights.left
    if not isinstance(model.weights, Groups):  # An inner model lists what trains first.
        asked.sort(key=lambda pair: not pair[1])
    if len(asked) != len(stored):
        raise ModelFormatError(
            f"the model {model.name!r} in {model.build.label} has {len(asked)} weights, but "
            f"{len(stored)} are stored for it. They may be those of another model."
        )
    shares = [Weights() for _ in specs]
    for (i, _), item in zip(asked, stored, strict=True):
        shares[i].left.append(item)
    model.weights.left = []
    return shares
