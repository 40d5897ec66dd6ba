"""What the cells that run along one sequence share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from tfc.graph.operation import Output
from tfc.rnn.nodes import Node

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

current: ContextVar[Sweep | None] = ContextVar("sweep", default=None)


class Sweep:
    """One pass over a sequence. It must be made in the scope that holds the whole sequence."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.time: int | Output = 0
        self.nodes: list[Node] = []  # The calls of the latest step.
        self.rehearsing = False  # The step is built only to see what it gives.
        self._scope = graph._scopes.current
        self._values: dict[Hashable, Output] = {}

    @contextmanager
    def at(self, time: int | Output, rehearsing: bool = False) -> Iterator[None]:
        """Build one step, with names as they would be outside a loop."""
        self.time, self.nodes, self.rehearsing = time, [], rehearsing
        token = current.set(self)
        try:
            with self.graph.name_scope(self._scope.prefix):
                yield
        finally:
            current.reset(token)

    def once(self, key: Hashable, make: Callable[[], Output]) -> Output:
        """Return a tensor that is computed before the first step, on the current device."""
        scopes, outer = self.graph._scopes, self._scope
        key = key, scopes.current.devices
        if key not in self._values:
            links = {"control_inputs": outer.control_inputs, "colocated": outer.colocated}
            with scopes.changed(body=outer.body, **links):
                self._values[key] = make()
        return self._values[key]
