"""The calls that wait for a batch, and the rule for which of them go next."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field

from tfc.errors import ResourceExhaustedError
from tfc.inputs.specs import Keys
from tfc.programs.padding import Padding
from tfc.programs.parts import Part
from tfc.programs.program import Results
from tfc.runtime.deadline import Deadline

_SORTED_BATCHES = 4  # The oldest requests, for about so many batches, are sorted by length.


@dataclass(eq=False)
class Request:
    """One call. Those with equal `layout` can be joined; one without `rows` runs as it is."""

    part: Part
    outputs: Keys | None
    deadline: Deadline
    rows: int | None
    layout: Hashable
    places: int = 0  # Its length, if it may be padded.
    future: Future[Results] = field(default_factory=Future)
    arrival: float = field(default_factory=time.monotonic)


@dataclass(slots=True)
class _Group:
    requests: dict[Request, None] = field(default_factory=dict)  # Oldest first.
    rows: int = 0


class BatchQueue:
    """Any thread may add requests. One at a time, the server, takes batches."""

    def __init__(
        self, max_rows: int, max_wait: float, max_requests: int, padding: Padding | None = None
    ) -> None:
        self._padding = padding
        self._max_rows, self._max_wait, self._max_requests = max_rows, max_wait, max_requests
        self.reset()

    def reset(self) -> None:
        """Start empty, and with no server."""
        self._changed = threading.Condition()
        self._waiting: dict[Request, None] = {}  # Oldest first.
        self._groups: dict[Hashable, _Group] = {}
        self._has_server = False

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, request: Request) -> bool:
        """Queue `request`, and return whether the caller has to start a server."""
        with self._changed:
            if len(self._waiting) >= self._max_requests:
                raise ResourceExhaustedError(
                    f"the batcher's queue is full: {self._max_requests} calls are waiting. Try "
                    "again later, or raise max_queue."
                )
            self._waiting[request] = None
            group = self._groups.setdefault(request.layout, _Group())
            group.requests[request] = None
            group.rows += self._size(request)
            if group.rows >= self._max_rows:
                self._changed.notify()
            had_server, self._has_server = self._has_server, True
        return not had_server

    def remove(self, request: Request) -> None:
        """Give up the place of `request`, if it still has one."""
        with self._changed:
            if request in self._waiting:
                group = self._groups[request.layout]
                del self._waiting[request], group.requests[request]
                group.rows -= self._size(request)
                if not group.requests:
                    del self._groups[request.layout]

    def hurry(self) -> None:
        """Stop waiting for batches to fill, since no more requests will come."""
        with self._changed:
            self._max_wait = 0
            self._changed.notify()

    def abandon(self) -> list[Request]:
        """Take out all requests and return them. The next one will need a new server."""
        with self._changed:
            requests = list(self._waiting)
            self._waiting, self._groups, self._has_server = {}, {}, False
            self._changed.notify()
        return requests

    def take(self) -> list[Request]:
        """Wait for a batch to fill or fall due. An empty one means that the server has to end."""
        with self._changed:
            while self._waiting:
                oldest = next(iter(self._waiting))
                left = oldest.arrival + self._max_wait - time.monotonic()
                if left <= 0:
                    return self._take_from(self._groups[oldest.layout])
                for group in self._groups.values():
                    if group.rows >= self._max_rows:
                        return self._take_from(group)
                self._changed.wait(min(left, threading.TIMEOUT_MAX))
            self._has_server = False
            return []

    def _size(self, request: Request) -> int:
        return request.rows or self._max_rows

    def _take_from(self, group: _Group) -> list[Request]:
        """The batch always has the group's oldest request."""
        oldest = list(itertools.islice(group.requests, _SORTED_BATCHES * self._max_rows))
        if self._padding and len({request.places for request in oldest}) > 1:
            items = [(request.places, self._size(request)) for request in oldest]
            batch = [oldest[i] for i in self._padding.batches(items, self._max_rows)[0]]
        else:
            totals = itertools.accumulate(map(self._size, oldest))
            batch = oldest[: max(1, sum(rows <= self._max_rows for rows in totals))]
        for request in batch:
            self.remove(request)
        return batch
