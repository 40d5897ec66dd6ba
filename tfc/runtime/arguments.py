"""Reading the fetches and feeds that a caller gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from tfc.errors import InvalidArgumentError
from tfc.graph import building, internals
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation, Output
from tfc.graph.symbolic import Symbolic
from tfc.graph.variable import Variable

Feeds: TypeAlias = Mapping[Any, Any] | Iterable[tuple[Any, Any]] | None


def resolve_fetch(graph: Graph, item: object) -> Output | Operation | None:
    """Return what a name, a variable, an output or an op of `graph` means as a fetch."""
    if isinstance(item, str):
        op = internals.find_operation(graph, item)
        return op if op is not None and not len(op) else graph.output(item)
    if isinstance(item, Variable):
        item = internals.fetched_read(item)
    elif isinstance(item, Symbolic):
        item = internals.as_output(item)
    if isinstance(item, Output | Operation):
        # C resolves by name, so another graph's tensor would silently mean one of ours.
        building.own_operations(graph, item)
    elif item is not None:  # None passes through, so gradients can be fetched as they come.
        raise TypeError(f"expected an Output, an Operation, a Variable or a name, got {item!r}")
    return item


def resolve_feed(graph: Graph, item: object) -> Output:
    """Return the tensor of `graph` that a feed's key means."""
    if isinstance(item, Variable):
        raise InvalidArgumentError(f"variable {item.name!r} cannot be fed; run its assign()")
    found = resolve_fetch(graph, item)
    if isinstance(found, Operation) and len(found) == 1:
        found = found[0]
    if not isinstance(found, Output):
        raise InvalidArgumentError(f"only a tensor can be fed, got {item!r}")
    return found


def flat_feeds(feeds: Feeds) -> tuple[list[Any], list[Any]]:
    """Return the fed tensors and their values, with tuples of tensors taken apart."""
    keys: list[Any] = []
    values: list[Any] = []
    if feeds is None:
        return keys, values
    if not isinstance(feeds, dict | list | tuple | zip | Mapping):
        raise TypeError(f"feeds must map tensors to values, got {type(feeds).__name__}")
    for key, value in feeds.items() if hasattr(feeds, "items") else feeds:
        if isinstance(key, tuple | list):
            if len(key) != len(value):
                raise InvalidArgumentError(f"{len(key)} tensors were fed {len(value)} values")
            inner_keys, inner_values = flat_feeds(zip(key, value, strict=True))
            keys += inner_keys
            values += inner_values
        else:
            keys.append(key)
            values.append(value)
    return keys, values
