"""What the cells that run along one sequence share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar, cast

from tfc.arrays.sizes import dim
from tfc.graph import building
from tfc.graph.operation import Output
from tfc.rnn.nodes import Node
from tfc.rnn.sequences import StepList

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_T = TypeVar("_T")

current: ContextVar[SequencePass | None] = ContextVar("sequence_pass", default=None)


class SequencePass:
    """One pass over a sequence. It must be made in the scope that holds the whole sequence."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.time: int | Output = 0
        self.nodes: list[Node] = []  # The calls of the latest step.
        self.dry_run = False  # The step is built only to see what it gives.
        self.sequence_of: dict[Output, Output] = {}  # In a loop: the sequence behind each input.
        self._scope = building.pinned_scope(graph)
        self._values: dict[Hashable, object] = {}

    @contextmanager
    def at(self, time: int | Output, dry_run: bool = False) -> Iterator[None]:
        """Build one step, with names as they would be outside a loop."""
        self.time, self.nodes, self.dry_run = time, [], dry_run
        token = current.set(self)
        try:
            with self.graph.name_scope(self._scope.prefix):
                yield
        finally:
            current.reset(token)

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Return what `make` adds before the first step, on the current device."""
        outer = self._scope
        key = key, building.scope(self.graph).devices
        if key not in self._values:
            links = {"control_inputs": outer.control_inputs, "colocated": outer.colocated}
            with building.scoped(self.graph, body=outer.body, **links):
                self._values[key] = make()
        return cast("_T", self._values[key])


def once(key: Hashable, make: Callable[[], _T]) -> _T:
    """Return `make()`, which within a pass is added only once for all steps."""
    running = current.get()
    return make() if running is None else running.once(key, make)


def by_rows(key: Hashable, function: Callable[[Output], Output], x: Output) -> Output:
    """Return `function(x)`, for a function that treats each row of a matrix by itself.

    If `x` is a loop's own input, all steps are done before the loop: one large product, and one
    for its gradient, is faster than many small ones.
    """
    running = current.get()
    if running is None or x not in running.sequence_of:
        return function(x)
    g, whole = x.graph, running.sequence_of[x]

    def all_steps() -> StepList:
        rows = function(g.reshape(whole, [-1, dim(whole, 2)]))
        return StepList.of(g.reshape(rows, [dim(whole, 0), dim(whole, 1), dim(rows, 1)]))

    return running.once((key, whole), all_steps).item(running.time)
