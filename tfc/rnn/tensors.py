"""Small helpers on nests of batched tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tfc.errors import InvalidArgumentError
from tfc.graph import building, nest
from tfc.graph.symbolic import Symbolic

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


def graph_of(values: Any, what: str) -> Graph:
    """Return the outermost graph of the first tensor in a nest."""
    for value in nest.flatten(values):
        if isinstance(value, Symbolic):
            return building.root(value.graph)
    raise TypeError(
        f"{what} must be in a graph, got {type(values).__name__}. "
        "Use Graph.placeholder or Graph.constant."
    )


def positive(name: str, value: int) -> int:
    """Return `value` if it is an integer above zero."""
    if not hasattr(value, "__index__") or value < 1:
        raise InvalidArgumentError(f"{name} must be a positive integer, got {value!r}")
    return operator.index(value)


def map_pairs(function: Callable[[Any, Any], Any], first: Any, second: Any, what: str) -> Any:
    """Apply `function` to each leaf of `first` and the part of `second` in the same place."""
    if isinstance(first, Mapping):
        if isinstance(second, Mapping) and first.keys() == second.keys():
            return {key: map_pairs(function, first[key], second[key], what) for key in first}
    elif not isinstance(first, list | tuple):
        return function(first, second)
    elif isinstance(second, list | tuple) and len(first) == len(second):
        items = [map_pairs(function, a, b, what) for a, b in zip(first, second, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)
    raise InvalidArgumentError(f"{what} must have the form of {first!r}, got {second!r}")


def after(g: Graph, operations: Any, values: Any) -> Any:
    """Return `values`, made to wait for `operations` if there are any."""
    if not operations:
        return values
    with g.control_dependencies(operations):
        return nest.map_leaves(g.identity, values)
