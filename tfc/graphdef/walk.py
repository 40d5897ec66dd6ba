"""Walking a graph, be it made of names, NodeDefs or Operations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, KeysView, Mapping
from typing import TypeVar

from tfc.capi import protos
from tfc.graphdef import attributes

T = TypeVar("T", bound=Hashable)


def closure(start: Iterable[T], step: Callable[[T], Iterable[T]]) -> KeysView[T]:
    """Return `start` and all that repeated `step`s reach from it, as an ordered set."""
    found = dict.fromkeys(start)
    pending = list(found)
    while pending:
        for item in step(pending.pop()):
            if item not in found:
                found[item] = None
                pending.append(item)
    return found.keys()


def post_order(
    roots: Iterable[T], sources: Callable[[T], Iterable[T]], seen: set[T] | None = None
) -> list[T]:
    """Return what `roots` lead to, each item after its `sources`, and those in their order.

    Items in `seen` are left out, and the others are added to it.
    """
    seen = set() if seen is None else seen
    order = []
    path: list[T] = []
    stack = [iter(roots)]  # What is left of the roots, and of the sources of each item of `path`.
    while stack:
        for item in stack[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                stack.append(iter(sources(item)))
                break
        else:
            stack.pop()
            if path:
                order.append(path.pop())
    return order


def called_functions(
    callers: Iterable[protos.Message], functions: Mapping[str, protos.Message]
) -> list[str]:
    """Name every function that the NodeDefs `callers` reach."""

    def callees(nodes: Iterable[protos.Message]) -> list[str]:
        names = (name for node in nodes for name in (node.op, *attributes.function_names(node)))
        return [name for name in names if name in functions]

    if not functions:
        return []
    return list(closure(callees(callers), lambda name: callees(functions[name].node_def)))


def called_nodes(
    callers: Iterable[protos.Message], functions: Mapping[str, protos.Message]
) -> Iterator[protos.Message]:
    """Yield the NodeDefs of every function that the NodeDefs `callers` reach, each once."""
    for name in called_functions(callers, functions):
        yield from functions[name].node_def
