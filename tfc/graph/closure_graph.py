"""Finding the graph that a function's builder closes over, when nothing else names it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_T = TypeVar("_T")

serials = itertools.count()  # Numbers the graphs in the order of their making.
# Graphs with a lower number were there before the builder that is running on a scratch graph.
scratch_serial: ContextVar[int] = ContextVar("scratch_serial", default=0)


class GraphFound(BaseException):
    """Stops a builder before it adds to an older graph. `except Exception` lets it through."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph


def in_its_graph(build: Callable[[Graph], _T], scratch: Graph) -> _T:
    """Return `build(scratch)`, or start again in the first older graph that it turns to."""
    token = scratch_serial.set(scratch._serial)
    try:
        return build(scratch)
    except GraphFound as found:
        graph = found.graph
    finally:
        scratch_serial.reset(token)
    return build(graph)
