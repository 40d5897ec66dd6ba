"""Models as layers: the walk over a Sequential or a functional model."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from tfc.errors import ModelFormatError, listing
from tfc.formats.keras import configs, nameless, releases, rules, topology
from tfc.formats.keras.configs import Spec
from tfc.formats.keras.layer import Build, Layer
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.formats.keras.topology import Reference, flatten
from tfc.formats.keras.weights import Groups, Sizes, Trial, Weights
from tfc.graph import nest
from tfc.graph.operation import Output

_KEEPS_SHAPE = re.compile(r"Activation|Softmax|ELU|(Leaky)?ReLU|\w*Dropout(\dD)?|\w+Normalization")


class Unbuilt:
    """Stands for the results of a layer that was refused, and for all that follows from them."""

    def __init__(self, error: ModelFormatError) -> None:
        self.error = error


@rule(
    "Sequential",
    options={"layers": REQUIRED},
    ignored=["build_input_shape"],
    casts=False,
)
def sequential(model: Layer, x: Any, mask: Any = None) -> Any:
    x, specs = _with_masks(model, x, mask), _specs(model)
    shares = _shares(model, specs, x)
    for spec, shape in zip(specs, _results_in_row(model), strict=True):
        if spec.class_name != "InputLayer":
            x = _call(model, spec, model.next_node(spec.name), shares, [x], {}, shape)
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
    shares, by_name = _shares(model, specs, x), {spec.name: spec for spec in specs}
    last = topology.references_in(ends)
    recorded = {(r.layer, r.call): model.recorded for r in last if len(last) == 1}
    used = (r for found in calls.values() for call in found for r in call.references())
    recorded.update({(r.layer, r.call): r.shape for r in used})
    results: dict[tuple[str, int], Any] = {
        (name, 0): [_layer(model, by_name[name], shares)(tensor)] for name, tensor in given.items()
    }

    def resolve(value: Any) -> Any:
        if isinstance(value, slice):
            return slice(*map(resolve, (value.start, value.stop, value.step)))
        if not isinstance(value, Reference):
            return value
        found = results[value.layer, value.call]
        return found if isinstance(found, Unbuilt) else found[value.index]

    nodes = {key: model.next_node(key[0]) for key in pending}
    # Attention takes masks away in Keras 3, so it matters what runs first.
    has_masks = model.build.masks or model.build.custom or configs.makes_masks(model.config)
    if model.version >= (3,) and has_masks:
        pending = topology.running_order(calls, ends)
    # Layers are listed in order, but the later calls of a shared one may have to wait.
    while pending:
        waiting = []
        for name, number in pending:
            call = calls[name][number]
            if all((r.layer, r.call) in results for r in call.references()):
                args, kwargs = nest.map_leaves(resolve, (call.args, call.kwargs))
                node, shape = nodes[name, number], recorded.get((name, number))
                y = _call(model, by_name[name], node, shares, args, kwargs, shape)
                results[name, number] = y if isinstance(y, Unbuilt) else flatten(y)
            else:
                waiting.append((name, number))
        if len(waiting) == len(pending):
            raise ValueError(f"the inputs of {waiting[0][0]!r} come from no layer")
        pending = waiting
    outputs = nest.map_leaves(resolve, ends)
    return outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs


@rule(
    "InputLayer",
    ignored=["optional", "input_shape", "batch_size", "sparse", "ragged"],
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
    if model.has(releases.MASKS_INNER_INPUTS_IN_PLACE):
        pairs = zip(leaves, masks, strict=True)
        model.build.masks.update((leaf, own) for leaf, own in pairs if own is not None)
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


def _call(
    model: Layer,
    spec: Spec,
    node: str,
    shares: dict[str, Weights],
    args: list[Any],
    kwargs: dict[str, Any],
    recorded: Sizes | None,
) -> Any:
    """Call a layer of a model. Where the user has chosen the outputs, a refusal may not matter."""
    build, count, leaves = model.build, len(model.build.layers), nest.flatten([args, kwargs])
    failure = next((leaf for leaf in leaves if isinstance(leaf, Unbuilt)), None)
    if failure is None:
        try:
            layer = _layer(model, spec, shares)
            layer.recorded = recorded
            result = layer.call_as(node, args, kwargs)
        except ModelFormatError as error:
            if build.unbuilt is None:
                raise
            del build.layers[count:]  # Their weights are rightly unused.
            result = Unbuilt(error)
        if not isinstance(result, Unbuilt):
            return result
        failure = result
    assert build.unbuilt is not None
    name = model.name_within(spec.name)
    inner = (f"{name}/{entry['config'].get('name')}" for entry in configs.entries_in(spec.config))
    for key in (node, name, *inner):
        if key not in build.named:
            build.unbuilt.setdefault(key, failure.error)
    return failure


def _specs(model: Layer) -> list[Spec]:
    specs = configs.layers_in(model.spec)
    counts = Counter(spec.name for spec in specs)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"it has several layers named {listing(repeated, 3)}")
    return specs


def _shares(model: Layer, specs: list[Spec], x: Any) -> dict[str, Weights]:
    """Return the weights of each layer, by its name."""
    if "shares" not in model.cache:
        found = model.weights.of_layers(specs) or _shares_without_names(model, specs, x)
        model.cache["shares"] = {spec.name: own for spec, own in zip(specs, found, strict=True)}
    shares: dict[str, Weights] = model.cache["shares"]
    return shares


def _layer(model: Layer, spec: Spec, shares: dict[str, Weights]) -> Layer:
    if ("layer", spec.name) not in model.cache:
        model.cache["layer", spec.name] = Layer(model.build, spec, shares[spec.name], model)
    layer: Layer = model.cache["layer", spec.name]
    return layer


def _shares_without_names(model: Layer, specs: list[Spec], x: Any) -> list[Weights]:
    """A trial gives a user's layer no weights, so it works only if such a layer has none."""
    inner = (layer for spec in specs for layer in nameless.within(spec))
    classes = {layer.saved_class: None for layer in inner if not rules.find(layer.class_name)}
    try:
        return _shares_by_position(model, specs, x)
    except ModelFormatError as error:
        if not classes:
            raise
        raise ModelFormatError(
            f"the model {model.name!r} in {model.build.label} has {listing(classes)} layers that "
            "were saved without names, and the file does not show which of these weights are "
            f"theirs: {listing([item.name for item in model.weights.left], 8)}. Save the model as "
            ".keras, or have the classes take **kwargs and keep the name in their config."
        ) from error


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
