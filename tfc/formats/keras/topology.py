"""Which layer of a functional model is called on what, from the notation of any Keras."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfc.formats.keras import configs
from tfc.graph import nest


class Reference:
    """One result of one call of a layer. It is no tuple, so that it is a leaf of a nest."""

    def __init__(self, layer: str, call: int, index: int, shape: Any = None) -> None:
        self.layer, self.call, self.index = layer, call, index
        self.shape = shape  # Keras 3 records it.


class Call(NamedTuple):
    """The arguments of one call, with a `Reference` for each tensor."""

    args: list[Any]
    kwargs: dict[str, Any]

    def references(self) -> list[Reference]:
        """Return what the call waits for."""
        return references_in([self.args, self.kwargs])


def references_in(value: Any) -> list[Reference]:
    """Return the references in a nest."""
    return [leaf for leaf in nest.flatten(value) if isinstance(leaf, Reference)]


def flatten(value: Any) -> list[Any]:
    """Return the leaves of a nest as Keras numbers them: a dict's by sorted key."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in flatten(item)]
    return [value]


def calls_of(entry: Mapping[str, Any], spec: configs.Spec) -> list[Call]:
    """Return the calls of a layer, from its `inbound_nodes`."""
    calls = []
    for node in entry.get("inbound_nodes") or ():
        if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
            calls.append(Call(decode(node["args"]), decode(node["kwargs"])))
            continue
        kwargs: dict[str, Any] = {}
        first = _old_inputs(node, kwargs)
        # Keras 2 wraps a lone tensor in a list, except for the layers that stand for an op.
        keeps_lists = spec.class_name in ("TFOpLambda", "SlicingOpLambda")
        if isinstance(first, list) and len(first) == 1 and not keeps_lists:
            first = first[0]
        calls.append(Call([first], kwargs))
    return calls


def count_from_zero(
    specs: list[configs.Spec], calls: Mapping[str, list[Call]], ends: Any, version: tuple[int, ...]
) -> None:
    """Renumber the references to inner models, whose own graph may count as their first call."""
    outputs = references_in(ends)
    used = [*outputs, *(r for found in calls.values() for call in found for r in call.references())]
    for spec in specs:
        if spec.class_name not in configs.MODELS:
            continue
        own = [reference for reference in used if reference.layer == spec.name]
        first = max((reference.call for reference in own), default=0) + 1 - len(calls[spec.name])
        if version >= (3,) and len(calls[spec.name]) > 1:  # It counts so among the outputs only.
            own, first = [r for r in own if r in outputs], int(spec.class_name == "Functional")
        for reference in own:
            reference.call = max(reference.call - first, 0)


def needed_calls(calls: Mapping[str, list[Call]], ends: Any) -> list[tuple[str, int]]:
    """Return the layer and number of each call that the outputs need. Others serve a loss."""
    needed, pending = set(), references_in(ends)
    while pending:
        reference = pending.pop()
        if calls[reference.layer] and (reference.layer, reference.call) not in needed:
            needed.add((reference.layer, reference.call))
            pending += calls[reference.layer][reference.call].references()
    return [(name, i) for name in calls for i in range(len(calls[name])) if (name, i) in needed]


def running_order(calls: Mapping[str, list[Call]], ends: Any) -> list[tuple[str, int]]:
    """Return the needed calls as Keras 3 runs them: the furthest from the outputs come first."""

    def sources(value: Any) -> list[tuple[str, int]]:
        return [(r.layer, r.call) for r in references_in(flatten(value)) if calls[r.layer]]

    # Keras walks back from the outputs, depth first. That order settles ties.
    parents: dict[tuple[str, int], list[tuple[str, int]]] = {}
    finished = []
    pending = [(key, False) for key in reversed(sources(ends))]
    while pending:
        key, is_finished = pending.pop()
        if is_finished:
            finished.append(key)
        elif key not in parents:
            parents[key] = sources(calls[key[0]][key[1]])
            pending += [(key, True), *((parent, False) for parent in reversed(parents[key]))]
    depths: dict[tuple[str, int], int] = {}
    deepest: dict[str, int] = {}  # A shared layer's call is as deep as those that were seen before.
    for key in reversed(finished):
        depths[key] = deepest[key[0]] = max(depths.get(key, 0), deepest.get(key[0], 0))
        for parent in parents[key]:
            depths[parent] = max(depths[key] + 1, depths.get(parent, 0))
    return sorted(depths, key=lambda key: -depths[key])


def _old_inputs(node: Any, kwargs: dict[str, Any]) -> Any:
    """Decode Keras 2's first argument. Each of its leaves repeats the other arguments."""
    if isinstance(node, dict):
        if node.get("class_name") == "__tuple__":
            return _old_inputs(node["items"], kwargs)
        return {key: _old_inputs(item, kwargs) for key, item in node.items()}
    if not (len(node) in (3, 4) and isinstance(node[0], str)):
        return [_old_inputs(item, kwargs) for item in node]
    if len(node) == 4:
        kwargs.update(decode(node[3] or {}))
    return decode(node[:3])


def decode(value: Any) -> Any:
    """Return arguments, or a model's `input_layers` or `output_layers`, in plain values."""
    if isinstance(value, list):
        if len(value) == 3 and value[0] == "_CONSTANT_VALUE":
            return configs.plain(value[2])
        if len(value) == 3 and [type(item) for item in value] == [str, int, int]:
            return Reference(*value)
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    kind = value.get("class_name")
    if kind == "__keras_tensor__":
        layer, call, index = value["config"]["keras_history"]
        return Reference(layer, call, index, configs.plain(value["config"].get("shape")))
    if kind == "__tuple__":
        return tuple(map(decode, value["items"] if "items" in value else value["config"]["value"]))
    if kind in ("__slice__", "slice"):
        return slice(*(decode(value["config"][part]) for part in ("start", "stop", "step")))
    if kind is None:
        return {key: decode(item) for key, item in value.items()}
    return configs.plain(value)
