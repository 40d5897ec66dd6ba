"""Layers whose code is not tfc's: built by `custom_layers=`, or refused by name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from tfc.errors import ModelFormatError, listing
from tfc.formats.keras import rules
from tfc.graph import nest
from tfc.graph.operation import Output

if TYPE_CHECKING:
    from tfc.formats.keras.layer import Layer


class LayerWeights(list[Output]):
    """What a function of `custom_layers=` is given: weights by position, or by sublayer.

    `weights["up"]` has those of a sublayer, and `weights[""]` the layer's own. A position raises
    `ModelFormatError` where the file does not record the order of the sublayers.
    """

    def __init__(self, layer: Layer, placed: Sequence[tuple[str, Output]], ordered: bool) -> None:
        self._layer, self._placed = layer, placed
        self._is_ordered = ordered or len({path for path, _ in placed}) < 2
        super().__init__(weight for path, weight in placed if self._is_ordered or not path)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._below(key.strip("/"))
        if not (isinstance(key, int) and 0 <= key < super().__len__()):  # Its own come first.
            self._need_order()
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[Output]:
        self._need_order()
        return super().__iter__()

    def __reversed__(self) -> Iterator[Output]:
        self._need_order()
        return super().__reversed__()

    def __len__(self) -> int:
        return super().__len__() if self._is_ordered else len(self._placed)

    def _below(self, key: str) -> LayerWeights:
        found = [
            (path[len(key) + 1 :], weight)
            for path, weight in self._placed
            if f"{path}/".startswith(f"{key}/")
        ]
        if not found:
            raise self._error(f"has no weights under {key!r}")
        return LayerWeights(self._layer, found, self._is_ordered)

    def _need_order(self) -> None:
        if not self._is_ordered:
            raise self._error("has sublayers whose order the file does not record")

    def _error(self, problem: str) -> ModelFormatError:
        shapes: dict[str, list[str]] = {}
        for path, weight in self._placed:
            shapes.setdefault(path, []).append(str(list(weight.shape or ())))
        offers = (f"weights[{path!r}] ({', '.join(found)})" for path, found in shapes.items())
        return ModelFormatError(
            f"{self._layer.subject} {problem}. Take its weights by path: {listing(offers, 40)}."
        )


def rule_for(layer: Layer) -> rules.Rule | None:
    """Return the user's rule for a layer, by its name or else its class."""
    given = layer.build.custom
    for key in (layer.name, layer.class_name, layer.spec.saved_class):
        if key in given:
            return rules.Rule(partial(_build, key), {}, {}, None, keeps_mask=False, casts=False)
    return None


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
        found, is_ordered = layer.weights.everything(layer.name)
        placed = [
            (path, layer.weight(f"weight_{i}", value=item.read()))
            for i, (path, item) in enumerate(found)
        ]
        layer.cache["weights"] = placed, is_ordered
    kwargs["training"] = training or None
    kwargs = {name: value for name, value in kwargs.items() if value is not None}
    x = args[0] if len(args) == 1 else list(args)
    weights = LayerWeights(layer, *layer.cache["weights"])
    result = layer.build.custom[key](x, dict(layer.config), weights, **kwargs)
    leaves = nest.flatten(result)
    if not leaves or not all(isinstance(leaf, Output) for leaf in leaves):
        raise TypeError(f"custom_layers[{key!r}] must return an Output or several, got {result!r}")
    return result


def refuse(layer: Layer) -> NoReturn:
    """Raise the error for a layer without a rule."""
    kind, is_code = layer.spec.saved_class, layer.class_name == "Lambda"
    why = "is Python code, which tfc never runs" if is_code else "is of a class that tfc lacks"
    raise ModelFormatError(
        f"the {kind} layer {layer.name!r} in {layer.build.label} {why}. Say what it computes, by "
        f"layer or class name: custom_layers={{{layer.name if is_code else kind!r}: "
        "lambda x, config, weights: ...}."
    )
