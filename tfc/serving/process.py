"""The host's hold on one child process."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
import time
import weakref
from contextlib import suppress
from typing import Any

from tfc.errors import ResourceExhaustedError
from tfc.runtime.children import python_command
from tfc.serving.channel import Channel
from tfc.serving.child import serve

# The socket stays open if another thread forked just as the child was started.
_POLL_SECONDS = 0.5


class ChildGone(Exception):
    """The child has ended. `took_request` says whether it had begun on the last request."""

    def __init__(self, cause: str, took_request: bool) -> None:
        super().__init__(cause)
        self.took_request = took_request


class ChildProcess:
    """One child, for one request at a time. It ends on `kill`, when dropped, and with the host."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._scratch = ""  # For what the child unpacks, which it cannot remove if it is killed.
        with suppress(OSError):
            self._scratch = tempfile.mkdtemp(prefix="tfc-isolated-")
        try:
            self._channel, connection, memory = Channel.pair()
            with connection:
                arguments = connection.fileno(), memory, self._scratch
                self._process = subprocess.Popen(
                    python_command(serve, *arguments),
                    stdin=subprocess.DEVNULL,
                    pass_fds=(connection.fileno(), memory),
                    env=environment,
                    start_new_session=True,  # Ctrl-C is for the host, which may carry on.
                )
        except OSError as error:
            shutil.rmtree(self._scratch, ignore_errors=True)
            raise ResourceExhaustedError(f"cannot start a child process: {error}") from None
        self.pid = self._process.pid
        self.has_own_state = False  # Whether an answered call has written to the model's state.
        self._owner = os.getpid()
        weakref.finalize(self, _dispose, self._process, self._channel, self._scratch, self._owner)

    def send(self, method: str, *arguments: object) -> None:
        """Ask for a method of the child's servant. Raises `ChildGone`."""
        note = self._channel.write(method, *arguments)
        try:
            self._channel.announce(note)
        except OSError:
            raise self._gone() from None

    def receive(self, end: float) -> tuple[Any, Exception | None] | None:
        """Return the result and the error, or None at the time `end`. Raises `ChildGone`."""
        while True:
            left = end - time.monotonic()
            try:
                note = self._channel.wait(max(0.0, min(left, _POLL_SECONDS)))
            except EOFError:
                raise self._gone() from None
            if note is not None:
                result, error, self.has_own_state = self._channel.read(note, copy=True)
                self._channel.trim()
                return result, error
            if self._process.poll() is not None:
                raise self._gone()
            if left <= 0:
                return None

    def kill(self) -> None:
        """End the child. Another thread may be waiting for it, and then gets `ChildGone`."""
        if os.getpid() == self._owner:
            _kill(self._process, self._scratch)

    def _gone(self) -> ChildGone:
        self.kill()
        status = self._process.returncode
        cause = f"ended with status {status}"
        if status < 0:
            names = {each.value: each.name for each in signal.Signals}
            cause = f"was ended by {names.get(-status, f'signal {-status}')}"
        return ChildGone(cause, self._channel.was_taken)


def _kill(process: subprocess.Popen[bytes], scratch: str) -> None:
    process.kill()
    process.wait()
    shutil.rmtree(scratch, ignore_errors=True)


def _dispose(process: subprocess.Popen[bytes], channel: Channel, scratch: str, owner: int) -> None:
    if os.getpid() == owner:
        _kill(process, scratch)
    else:  # A forked copy does not own the child, and Popen must not warn that it still runs.
        process.returncode = 0
    channel.close()
