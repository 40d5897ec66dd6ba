"""A call of a Lambda layer: its arguments, its mask, and what is said about it."""

from __future__ import annotations

import reprlib
from functools import partial
from typing import Any

import numpy as np

from tfc.errors import Error, ModelFormatError
from tfc.formats.keras import releases
from tfc.formats.keras.lambdas import names, ragged, stored, values
from tfc.formats.keras.lambdas.errors import Unreadable
from tfc.formats.keras.lambdas.stored import ByCode, ByName
from tfc.formats.keras.layer import MALFORMED, Layer
from tfc.graph import nest
from tfc.graph.operation import Output


def build(layer: Layer, x: Any, mask: Any, training: bool) -> Any:
    """Add the ops of a Lambda. Raises `ModelFormatError`, which shows what was read."""
    texts: list[str] = []
    try:
        with np.errstate(all="ignore"):
            return _build(layer, x, mask, training, texts)
    except Unreadable as error:
        message = f"{layer.subject} {error}. {_way_out(layer, x, error)}"
    except ModelFormatError as error:
        message = str(error)
    except (Error, *MALFORMED) as error:
        cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        message = f"{layer.subject} cannot be built ({cause}). {_way_out(layer, x, None)}"
    raise ModelFormatError("\n".join([f"{message} It reads:", *texts]) if texts else message)


def _way_out(layer: Layer, x: Any, error: Unreadable | None) -> str:
    key = (error and error.key) or layer.name
    own = f"custom_layers={{{key!r}: lambda x, config, weights: ...}}"
    example = repr({key: error.options}).replace("Ellipsis", "...") if error else None
    if any(leaf in layer.build.forms for leaf in nest.flatten(x) if isinstance(leaf, Output)):
        # A function of the user's takes no ragged tensor.
        if error is None or not error.options:
            return "Export the model from Keras as a SavedModel."
        return f"Say what it is, as in custom_layers={example}."
    if error is None or not error.options:
        return (
            f"tfc never runs a file's code. To build it yourself, pass {own}, or choose outputs= "
            "that do not need it."
        )
    return f"Say what it is, as in custom_layers={example}, or build the layer yourself with {own}."


def _build(layer: Layer, x: Any, mask: Any, training: bool, texts: list[str]) -> Any:
    function = _function(layer, "function")
    if function is None:
        raise Unreadable("has no function")
    arguments = stored.value_of(layer.config.get("arguments") or {})
    texts.append(_text(function, arguments))
    _check_closure(layer, function, x, texts[0])
    given = nest.map_leaves(partial(ragged.wrapped, layer), x)
    has_mask = "mask" in function.parameters and any(m is not None for m in nest.flatten(mask))
    if ragged.among(nest.flatten(given)) and (has_mask or layer.config.get("mask") is not None):
        raise Unreadable("works with the mask of a ragged tensor")
    if "mask" in function.parameters:
        arguments["mask"] = mask
    if "training" in function.parameters and layer.has(releases.PASSES_TRAINING):
        arguments["training"] = training
    y = nest.map_leaves(ragged.unwrapped, function(layer, [given], arguments))
    if not nest.flatten(y) or not all(isinstance(leaf, Output) for leaf in nest.flatten(y)):
        raise Unreadable("returns something other than tensors")
    y = _masked(layer, _with_rank(layer, x, y), x, mask, texts)
    joint = "\n" if any("\n" in text for text in texts) else " "
    said = f"Read the Lambda layer {layer.full_name!r} as"
    layer.build.lambdas[layer.full_name] = joint.join([said, *texts])
    return y


def _function(layer: Layer, key: str) -> ByName | ByCode | None:
    if ("stored", key) not in layer.cache:
        layer.cache["stored", key] = stored.function_in(layer, key)
    found: ByName | ByCode | None = layer.cache["stored", key]
    return found


def _text(function: ByName | ByCode, arguments: dict[str, Any]) -> str:
    """Return the function with the values that the file has for it."""
    given = dict(arguments)
    notes = []
    if isinstance(function, ByCode):
        given = {**function.closure, **function.defaults, **arguments}
        notes = ["the division of Python 2"] if function.function.floors else []
    notes = [*(f"{name}={_shown(value)}" for name, value in given.items()), *notes]
    joint = "\n" if "\n" in function.text else ", "
    return f"{function.text}{joint}with {', '.join(notes)}" if notes else function.text


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, values.Named):
        return value.text
    return reprlib.repr([*value] if isinstance(value, values.Saved) else value)


def _check_closure(layer: Layer, function: ByName | ByCode, x: Any, text: str) -> None:
    """A graph was built with the values that a closure had then, but the file has its last ones."""
    if function.closure and names.tensorflow_of(layer) != (2,):
        key = text, repr(layer.config["function"]), *(leaf.name for leaf in nest.flatten(x))
        if (twin := layer.build.closures.setdefault(key, layer.full_name)) != layer.full_name:
            raise Unreadable(
                f"is saved exactly like {twin!r} and has the same input, so it was likely made in "
                f"a loop, and the file has only the last value of {' and '.join(function.closure)}"
            )


def _with_rank(layer: Layer, x: Any, y: Any) -> Any:
    """Take from `output_shape` a rank that is unknown. Keras never checks the sizes there."""
    if not isinstance(y, Output) or y.shape is not None:
        return y
    stated = layer.recorded
    if (function := _function(layer, "output_shape")) is not None:
        stated = function(layer, [nest.map_leaves(values.static_shape, x)], {})
    elif layer.config.get("output_shape") is not None:
        stated = [None, *layer.config["output_shape"]]
    return y if stated is None else layer.graph.ensure_shape(y, [None] * len(stated))


def _masked(layer: Layer, y: Any, x: Any, mask: Any, texts: list[str]) -> Any:
    """Give the results the masks that `mask=` computes. Without one, they have none."""
    leaves = nest.flatten(y)
    # Run eagerly, a mask belongs to its tensor, and stays if that very tensor is returned.
    is_eager = layer.has(releases.RUNS_EAGERLY)
    masks = [layer.mask_of(leaf) if is_eager else None for leaf in leaves]
    if layer.config.get("mask") is not None and any(item is None for item in masks):
        if (function := _function(layer, "mask")) is None:
            raise Unreadable("has a constant mask")
        texts.append(f"and its mask as {_text(function, {})}")
        made = nest.flatten(function(layer, [x, mask], {}))
        if any(item is not None for item in made):
            if len(made) != len(leaves) or not all(isinstance(m, Output | None) for m in made):
                raise Unreadable("does not give one mask for each result")
            masks = made
    return nest.pack_like(y, map(layer.masked, leaves, masks))
