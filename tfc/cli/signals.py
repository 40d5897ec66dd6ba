"""Ending a command in good order on SIGTERM and SIGHUP, as on Ctrl-C."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")


class Terminated(KeyboardInterrupt):
    """The process was asked to end, by the signal `number`."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@contextmanager
def raising() -> Iterator[Callable[[], None]]:
    """Raise `Terminated` in the block when a signal comes, and end the block with it.

    It may land in a finalizer, which drops it, or in a library, whose clean-up then fails with an
    error of its own. A long block calls the function that it is given, to raise it again.
    """
    came: list[int] = []

    def check() -> None:
        if came:
            raise Terminated(came[0])

    def stop(number: int, _: Any) -> None:
        came.append(number)
        check()

    with _handled_by(stop):
        try:
            yield check
        finally:
            check()


@contextmanager
def held() -> Iterator[None]:
    """Let the block finish, and only then raise `Terminated` for a signal that came."""
    came: list[int] = []
    with _handled_by(lambda number, _: came.append(number)):
        yield
    if came:
        raise Terminated(came[0])


@contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    previous = {}
    try:
        for name in _NAMES if threading.current_thread() is threading.main_thread() else ():
            number = getattr(signal, name, None)
            # What nohup or a shell has switched off stays off.
            if number and signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, handler)
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
