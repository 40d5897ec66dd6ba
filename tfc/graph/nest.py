"""Nests: lists, tuples, named tuples and dicts, in any depth, around leaves of any other type."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from tfc.errors import InvalidArgumentError


class Record(Protocol):
    """A named tuple, for type checkers."""

    def _asdict(self) -> dict[str, Any]: ...


def flatten(nest: Any) -> list[Any]:
    """Return the leaves in order."""
    if isinstance(nest, list | tuple):
        return [leaf for item in nest for leaf in flatten(item)]
    if isinstance(nest, Mapping):
        return [leaf for item in nest.values() for leaf in flatten(item)]
    return [nest]


def flatten_like(nest: Any, other: Any, what: str) -> list[Any]:
    """Return what `other` has in the place of each leaf of `nest`. Lists match tuples.

    Raises `InvalidArgumentError`, which calls `other` by `what`, if the forms differ.
    """
    if isinstance(nest, list | tuple):
        if not isinstance(other, list | tuple) or len(other) != len(nest):
            raise InvalidArgumentError(f"{what}: expected {len(nest)} items, got {other!r}")
        pairs = list(zip(nest, other, strict=True))
    elif isinstance(nest, Mapping):
        if not isinstance(other, Mapping) or other.keys() != nest.keys():
            raise InvalidArgumentError(f"{what}: expected the keys {list(nest)}, got {other!r}")
        pairs = [(item, other[key]) for key, item in nest.items()]
    else:
        return [other]
    return [leaf for item, match in pairs for leaf in flatten_like(item, match, what)]


def sequence_like(sequence: Any, items: list[Any]) -> Any:
    """Return `items` as a list, tuple or named tuple, whichever `sequence` is."""
    if isinstance(sequence, list):
        return items
    return type(sequence)(*items) if hasattr(sequence, "_fields") else tuple(items)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Return a nest of the same form, with `function` applied to each leaf in order."""
    if isinstance(nest, list | tuple):
        return sequence_like(nest, [map_leaves(function, item) for item in nest])
    if isinstance(nest, Mapping):
        return {key: map_leaves(function, item) for key, item in nest.items()}
    return function(nest)


def pack_like(nest: Any, leaves: Iterable[Any]) -> Any:
    """Return `leaves` in the form of `nest`."""
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), nest)
