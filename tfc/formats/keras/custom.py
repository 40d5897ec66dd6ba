"""Layers whose code is not tfc's: built by `custom_layers=`, or refused by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from tfc.errors import ModelFormatError, listing
from tfc.formats.keras import configs, releases, rules
from tfc.formats.keras.configs import snake_case
from tfc.formats.keras.weights import Stored, Weights
from tfc.graph import nest
from tfc.graph.operation import Output

if TYPE_CHECKING:
    from tfc.formats.keras.layer import Layer

_MOST_PATHS = 200
_DEFAULTS: dict[str, dict[str, Any]] = {
    "AdditiveAttention": {"use_scale": True},
    "IntegerLookup": {"oov_token": -1},
    "StringLookup": {"oov_token": "[UNK]"},
    "TextVectorization": {"standardize": "lower_and_strip_punctuation", "split": "whitespace"},
}


class _Placed(NamedTuple):
    path: str
    stored: Stored
    weight: Output


class LayerWeights(list[Output]):
    """What a function of `custom_layers=` is given: weights by position, or by sublayer.

    `weights["up"]` has those of a sublayer, and `weights[""]` the layer's own. A position raises
    `ModelFormatError` where the file does not record the order of the sublayers.
    """

    def __init__(
        self, layer: Layer, placed: Sequence[_Placed], ordered: bool, root: str = ""
    ) -> None:
        self._layer, self._placed, self._root = layer, placed, root
        self._is_ordered = ordered or len({item.path for item in placed}) < 2
        super().__init__(item.weight for item in placed if self._is_ordered or not item.path)

    @property
    def paths(self) -> list[str]:
        """The path of each direct sublayer with weights, in order. It raises as a position does."""
        self._need_order()
        return list({item.path.partition("/")[0]: None for item in self._placed if item.path})

    def layer(self, path: str, class_name: str, /, **config: Any) -> Callable[..., Any]:
        """Return one of Keras's layers on the weights at a path, to be called as in Keras.

        `config` has the keywords of its constructor. Raises `ModelFormatError` for an unknown class
        or option; the call does so if the weights do not fit.
        """
        parent, path = self._layer, path.strip("/")
        own = self._under(path)
        found = own or ([] if path else self._placed)  # A subclassed RNN has them in its cell.
        whole = f"{self._root}/{path}".strip("/")
        config = {"dtype": parent.dtype.name, **config, "name": whole or snake_case(class_name)}
        spec = configs.spec_of(_constructed(parent, class_name, config), parent.version)
        if (rule := rules.find(spec.class_name)) is None:
            raise ModelFormatError(
                f"weights.layer takes the name of one of Keras's own classes, got {class_name!r}"
            )
        stored = parent.weights.part(whole, [item.stored for item in found])
        inner = type(parent)(parent.build, spec, stored, parent, rule)
        if not own:
            parent.build.layers.remove(inner)  # What it leaves may be for other layers.

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return inner.call_as(parent.next_node(inner.name), args, kwargs)
            except ModelFormatError as error:
                offers = f" Nothing is stored under {path!r}. {self._offers()}"
                raise ModelFormatError(f"{error}{'' if found else offers}") from error

        return call

    def masked(self, x: Output, mask: Output | None) -> Output:
        """Return `x` with a mask for the layers after it, as from the class's `compute_mask`."""
        return self._layer.masked(x, mask)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            key = key.strip("/")
            if not (found := self._under(key)):
                raise self._error(f"has no weights under {key!r}")
            return LayerWeights(self._layer, found, self._is_ordered, f"{self._root}/{key}")
        if not (isinstance(key, int) and 0 <= key < super().__len__()):  # Its own come first.
            self._need_order()
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        if isinstance(key, str):
            return bool(self._under(key.strip("/")))
        return any(key is item.weight for item in self._placed)

    def __iter__(self) -> Iterator[Output]:
        self._need_order()
        return super().__iter__()

    def __reversed__(self) -> Iterator[Output]:
        self._need_order()
        return super().__reversed__()

    def __len__(self) -> int:
        return super().__len__() if self._is_ordered else len(self._placed)

    def _under(self, key: str) -> list[_Placed]:
        return [
            item._replace(path=item.path[len(key) + 1 :])
            for item in self._placed
            if f"{item.path}/".startswith(f"{key}/")
        ]

    def _need_order(self) -> None:
        if not self._is_ordered:
            raise self._error("has sublayers whose order the file does not record")

    def _offers(self) -> str:
        return f"Take its weights by path: {_listed([item[:2] for item in self._placed])}."

    def _error(self, problem: str) -> ModelFormatError:
        return ModelFormatError(f"{self._layer.subject} {problem}. {self._offers()}")


def _constructed(parent: Layer, class_name: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entry that the file's Keras would save for a layer made with these keywords."""
    spec = configs.spec_of({"class_name": class_name, "config": config}, (2,))
    rule = rules.find(spec.class_name)
    options = {k: v for k, v in (rule.options if rule else {}).items() if v is not rules.REQUIRED}
    # A rule's own defaults are for a null, or for the releases that had no such option.
    options.update(_DEFAULTS.get(class_name, {}))
    is_image = class_name.startswith("ConvLSTM")
    gates = releases.GATES_IMAGES_BY_SIGMOID if is_image else releases.GATES_BY_SIGMOID
    for key, habit, value in (
        ("recurrent_activation", gates, "sigmoid"),
        ("reset_after", releases.RESETS_AFTER, True),
    ):
        answers = set(map(habit.of, parent.build.writers))
        if key in options and key not in config and len(answers) > 1:
            raise ModelFormatError(
                f"{parent.subject} may be from TensorFlow 1 or 2, whose {class_name} has other "
                f"defaults. Give weights.layer its {key}: {options[key]!r} in 1, {value!r} in 2."
            )
        if key in options and True in answers:
            options[key] = value

    def inner(value: Any, name: str) -> Any:
        if isinstance(value, list):
            return [inner(item, f"{name}_{i}") for i, item in enumerate(value)]
        if isinstance(value, Mapping) and "class_name" in value:
            stated = value.get("config", {})
            if "trainable" not in stated and "inbound_nodes" not in value:  # Not from the file.
                return _constructed(parent, value["class_name"], {"name": name, **stated})
        return value.lower() if name == "padding" and isinstance(value, str) else value

    for key, value in spec.config.items():
        is_nested = key in ("layer", "backward_layer", "layers", "cell", "cells", "padding")
        options[key] = inner(value, key) if is_nested else value
    return {"class_name": class_name, "module": "keras.layers", "config": options}


def _listed(found: Sequence[tuple[str, Stored]]) -> str:
    shapes: dict[str, list[str]] = {}
    for path, item in found:
        shapes.setdefault(path, []).append(str(list(item.read().shape)))
    offers = (f"weights[{path!r}] ({', '.join(sizes)})" for path, sizes in shapes.items())
    return listing(offers, _MOST_PATHS)


def describe(spec: configs.Spec, weights: Weights) -> str:
    """Return what a function for a layer would be given, as sentences."""
    shown = {k: v for k, v in spec.config.items() if k not in ("name", "trainable", "dtype")}
    found, _ = weights.everything(spec.scope)
    text = f"Its config is {shown!r:.2000}, and its weights are: {_listed(found)}."
    if any(path for path, _ in found):
        text += " weights.layer(path, class_name, **config) is a layer of Keras's on a path."
    return text


def rule_for(layer: Layer) -> rules.Rule | None:
    """Return the user's rule for a layer, by its name, its Lambda's function or its class."""
    given = layer.build.custom
    for key in (layer.name, *_function_of(layer), layer.class_name, layer.spec.saved_class):
        if key in given:
            return rules.Rule(partial(_build, key), {}, {}, None, keeps_mask=False, casts=False)
    return None


def _function_of(layer: Layer) -> list[str]:
    """Return the name of a Lambda's function, if that is all that the file has of it."""
    stored = layer.config.get("function") if layer.class_name == "Lambda" else None
    name = stored.get("config") if isinstance(stored, dict) else stored
    return [name, name.rpartition(">")[2]] if isinstance(name, str) else []


def _build(
    key: str,
    layer: Layer,
    /,
    *args: Any,
    mask: Any = None,
    training: bool | None = None,
    **kwargs: Any,
) -> Any:
    if "weights" not in layer.cache:
        found, is_ordered = layer.weights.everything(layer.spec.scope)
        placed = []
        for i, (path, item) in enumerate(found):
            weight = layer.weight(f"weight_{i}", value=(array := item.read()))
            placed.append(_Placed(path, item, weight))
            if layer.adjust is None:  # `weights.layer` is to use this weight, not a copy.
                layer.build.stand_ins[id(array)] = array, weight
        layer.cache["weights"] = placed, is_ordered
    kwargs["training"] = training or None
    kwargs = {name: value for name, value in kwargs.items() if value is not None}
    function = layer.build.custom[key]
    if "mask" in inspect.signature(function).parameters:
        kwargs["mask"] = mask
    x = args[0] if len(args) == 1 else list(args)
    weights = LayerWeights(layer, *layer.cache["weights"])
    result = function(x, dict(layer.config), weights, **kwargs)
    leaves = nest.flatten(result)
    if not leaves or not all(isinstance(leaf, Output) for leaf in leaves):
        raise TypeError(f"custom_layers[{key!r}] must return an Output or several, got {result!r}")
    return result


def refuse(layer: Layer) -> NoReturn:
    """Raise the error for a layer without a rule."""
    kind = layer.spec.saved_class
    raise ModelFormatError(
        f"the {kind} layer {layer.name!r} in {layer.build.label} is of a class that tfc lacks. Say "
        f"what it computes, by layer or class name: custom_layers={{{kind!r}: "
        "lambda x, config, weights: ...}, or choose outputs= that do not need it. "
        + describe(layer.spec, layer.weights)
    )
