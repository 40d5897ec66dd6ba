"""Child processes that run a function of tfc, and never outlive their parent."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable

from tfc.workers import start_daemon

_POLL_SECONDS = 0.2


def python_command(function: Callable[..., object], *arguments: object) -> list[str]:
    """Return the command that calls `function` with this process's id and `arguments`, as text."""
    # The child must find the same tfc, however this process did.
    folders = [os.path.abspath(str(folder)) for folder in sys.path]
    code = (
        f"import sys; sys.path[:] = {folders!r}; "
        f"from {function.__module__} import {function.__name__} as main; main(*sys.argv[1:])"
    )
    return [sys.executable, "-c", code, str(os.getpid()), *map(str, arguments)]


def end_with_parent(parent: int, clean_up: Callable[[], object] | None = None) -> None:
    """End this process soon after `parent`, whatever its other threads are doing.

    A pipe cannot tell: a process that the parent forked may hold it open after the parent's end.
    """

    def wait() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        if clean_up is not None:
            clean_up()
        os._exit(0)

    if os.name != "nt":
        start_daemon(wait)
