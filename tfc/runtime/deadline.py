"""A time-out that counts from the call, whatever the call waits for."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from tfc.errors import CancelledError, DeadlineExceededError
from tfc.runtime.options import milliseconds

if TYPE_CHECKING:
    from concurrent.futures import Future

_T = TypeVar("_T")


class Deadline:
    """The moment `timeout` seconds from now; never, for None. Raises `InvalidArgumentError`."""

    __slots__ = ("end", "timeout")

    def __init__(self, timeout: float | None = None) -> None:
        self.timeout, self.end = timeout, float("inf")
        if timeout is not None:
            self.end = time.monotonic() + min(milliseconds(timeout) / 1000, threading.TIMEOUT_MAX)

    def remaining(self, *, started: bool = False) -> float | None:
        """Return the seconds left, or None for no limit. Raises `DeadlineExceededError`."""
        if self.timeout is None:
            return None
        left = self.end - time.monotonic()
        if left <= 0:
            raise self.error(started=started)
        return left

    def error(self, *, started: bool) -> DeadlineExceededError:
        """Return the exception for a call that has missed this deadline."""
        fate = "" if started else ": the call was still waiting for its turn, and did not run"
        return DeadlineExceededError(f"no result within the timeout of {self.timeout:g} s{fate}")

    def wait(self, future: Future[_T]) -> _T:
        """Return the future's result in time, or cancel it and raise `DeadlineExceededError`."""
        from concurrent import futures

        try:
            with suppress(futures.TimeoutError, futures.CancelledError):
                future.exception(self._wait_seconds())
            return self._outcome(future)
        finally:
            future.cancel()
            del future  # An error's traceback refers back to this frame.

    async def wait_async(self, future: Future[_T]) -> _T:
        """`wait`, leaving the running event loop free meanwhile."""
        import asyncio

        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        def wake_from_thread(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                loop.call_soon_threadsafe(wake)

        seconds = self._wait_seconds()
        timer = None if seconds is None else loop.call_later(seconds, wake)
        future.add_done_callback(wake_from_thread)
        try:
            await woken
            return self._outcome(future)
        finally:
            if timer is not None:
                timer.cancel()
            future.cancel()
            del future

    def _wait_seconds(self) -> float | None:
        return None if self.timeout is None else max(0.0, self.end - time.monotonic())

    def _outcome(self, future: Future[_T]) -> _T:
        try:
            if future.cancelled():
                raise CancelledError("the model was closed before this call had its turn")
            if not future.done():
                raise self.error(started=not future.cancel())
            return future.result()
        finally:
            del future
