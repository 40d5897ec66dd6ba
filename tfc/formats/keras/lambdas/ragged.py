"""Handing a Lambda's calls on ragged tensors to the rules that layers use for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfc.formats.keras.lambdas.values import Rows, is_sequence, operand
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import composites
from tfc.graph.operation import Output


def among(value: Any) -> bool:
    """Whether a value is a ragged tensor, or lists one."""
    return any(map(among, value)) if is_sequence(value) else isinstance(value, Rows)


def wrapped(layer: Layer, x: Any) -> Any:
    """Return a tensor as the code sees it."""
    return Rows(x) if isinstance(x, Output) and x in layer.build.forms else x


def unwrapped(value: Any) -> Any:
    """Return a value of the code as the layers take it."""
    return value.tensor if isinstance(value, Rows) else value


def call(
    layer: Layer, name: str, dense: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
) -> Any:
    """Return the result of the function of a name, given what does its work on dense tensors."""

    def argument(value: Any) -> Any:
        return value.tensor if isinstance(value, Rows) else operand(value)

    args, kwargs = [*map(argument, args)], {key: argument(v) for key, v in kwargs.items()}
    return wrapped(layer, composites.call_function(layer, name, dense, args, kwargs))
