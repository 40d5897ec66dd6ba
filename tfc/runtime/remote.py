"""Keeping calls to a server from hanging when a worker is gone.

TensorFlow waits for a missing worker for ever, and its only remedy, a time-out on every call, would
also end long healthy runs. So a slow call is left running while the workers are asked if they live.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from tfc import workers
from tfc.capi import lib
from tfc.errors import DeadlineExceededError, UnavailableError
from tfc.graph.graph import Graph
from tfc.handles.pointer import CData, Pointer
from tfc.handles.status import Status, checked
from tfc.runtime import process, switches
from tfc.runtime.device_list import DeviceList
from tfc.runtime.options import SessionOptions

_T = TypeVar("_T")
_CLOSE_SECONDS = 2.0
_PROBES_PER_TIMEOUT = 5


class Remote:
    """The link of one session to its server."""

    def __init__(self, options: SessionOptions) -> None:
        self._timeout = options._worker_timeout
        self._options = options.replace(timeout=self._timeout)

    @staticmethod
    def new_session(graph: Graph, options: SessionOptions) -> CData:
        """Return a TF_Session on a server, which is not contacted yet."""
        with switches.bypassing_proxy(options.target):
            return checked(lib.TF_NewSession, graph.handle, options.handle)

    @staticmethod
    def delete_session(handle: CData) -> None:
        """Free a TF_Session in the background, since that talks to the server."""
        workers.start_from_finalizer(lambda: process.delete_session(handle))

    def wait(self, job: Callable[[], _T]) -> _T:
        """Return `job()`. Raises `UnavailableError` once a worker has been silent for too long."""
        call = workers.in_background(job)
        try:
            self._outlast(call)
            return call.result()
        finally:
            del call  # Its exception's traceback refers back to this frame.

    def close(self, handle: CData) -> None:
        """Close a TF_Session, but do not wait long for a server that is gone."""
        with suppress(RuntimeError):  # No thread can be started while the interpreter shuts down.
            closing = workers.in_background(lambda: lib.TF_CloseSession(handle, Status().handle))
            wait([closing], min(_CLOSE_SECONDS, self._timeout))

    def _outlast(self, call: Future[Any]) -> None:
        deadline = time.monotonic() + self._timeout
        pause = self._timeout / _PROBES_PER_TIMEOUT
        while not wait([call], max(0, min(pause, deadline - time.monotonic()))).done:
            if time.monotonic() >= deadline:
                raise UnavailableError(
                    f"the server at {self._options.target}, or a worker of its cluster, has not "
                    f"answered for {self._timeout:g} s. Check that every task is running and can "
                    "be reached, then make a new session; worker_timeout= allows more time."
                )
            probe = workers.in_background(self._probe)
            wait([call, probe], deadline - time.monotonic(), FIRST_COMPLETED)
            if probe.done() and probe.exception() is None and probe.result():
                deadline = time.monotonic() + self._timeout

    def _probe(self) -> bool:
        """A new session's first call makes the server ask every worker for its devices."""
        with Pointer(self.new_session(Graph(), self._options), self.delete_session) as session:
            try:
                DeviceList(checked(lib.TF_SessionListDevices, session.handle)).close()
            except (UnavailableError, DeadlineExceededError):
                return False
        return True
