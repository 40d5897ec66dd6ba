"""Layers whose code is not tfc's: built by `custom_layers=`, or refused by name."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from tfc.errors import ModelFormatError
from tfc.formats.keras import rules
from tfc.formats.keras.weights import Tree
from tfc.graph import nest
from tfc.graph.operation import Output

if TYPE_CHECKING:
    from tfc.formats.keras.layer import Layer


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
        store = layer.weights
        if isinstance(store, Tree):
            store.left = store.everything()
        names = [f"weight_{i}" for i in range(len(store.left))]
        layer.cache["weights"] = [layer.weight(name) for name in names]
    kwargs["training"] = training or None
    kwargs = {name: value for name, value in kwargs.items() if value is not None}
    x = args[0] if len(args) == 1 else list(args)
    result = layer.build.custom[key](x, dict(layer.config), list(layer.cache["weights"]), **kwargs)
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
