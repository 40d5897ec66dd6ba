"""A session's feeds and fetches, bound into a function of arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfc.errors import CallError, Error, listing
from tfc.graph import nest, origins
from tfc.graph.operation import Operation, Output
from tfc.handles.convert import Array
from tfc.runtime.arguments import resolve_feed, resolve_fetch
from tfc.runtime.feeds import Feed
from tfc.runtime.plan import Plan

if TYPE_CHECKING:
    from tfc.runtime.session import Session


class Binding:
    """A plan for a flat list of fetches, some of which may be operations or None."""

    __slots__ = ("_is_value", "plan")

    def __init__(self, session: Session, feeds: list[Any], fetches: list[Any]) -> None:
        items = [resolve_fetch(session.graph, fetch) for fetch in fetches]
        self._is_value = [isinstance(item, Output) for item in items]
        self.plan = Plan(
            session,
            [Feed.of(resolve_feed(session.graph, feed)) for feed in feeds],
            [item for item in items if isinstance(item, Output)],
            [item for item in items if isinstance(item, Operation)],
        )

    def pack(self, fetches: Any, results: list[Array]) -> Any:
        """Put the plan's results into the form of `fetches`, with None for each operation."""
        remaining = iter(results)
        return nest.pack_like(fetches, [next(remaining) if v else None for v in self._is_value])


class PreparedCall:
    """What `Session.prepare` gives: call it with one value per feed. Threads may share it."""

    __slots__ = ("_binding", "_count", "_fetches", "_run", "_session", "_single", "_unary")

    def __init__(self, session: Session, feeds: Any, fetches: Any) -> None:
        flat = [] if feeds is None else nest.flatten(feeds)
        self._session = session
        self._binding = Binding(session, flat, nest.flatten(fetches))
        self._fetches = nest.map_leaves(lambda _: None, fetches)
        self._single = self._fetches is None and self._binding._is_value == [True]
        self._count = len(flat)
        self._unary = self._single and self._count == 1
        self._run = self._binding.plan.run

    def __call__(self, *values: Any, timeout: float | None = None) -> Any:
        """Run, and return arrays in the form of the fetches. Raises as `Session.run` does."""
        if len(values) != self._count:
            names = listing(feed.output.name for feed in self._binding.plan.feeds)
            raise CallError(f"expected {self._count} values ({names}), got {len(values)}")
        try:
            if self._unary and timeout is None:
                return self._binding.plan.run_one(self._session, values[0])
            results = self._run(self._session, values, timeout)
        except Error as error:
            origins.explain(error, self._session.graph)
            raise
        return results[0] if self._single else self._binding.pack(self._fetches, results)

    def __repr__(self) -> str:
        return f"<tfc.PreparedCall of {listing(f.output.name for f in self._binding.plan.feeds)}>"
