"""What is true of a whole process: its first session, and forks after it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from tfc import workers
from tfc.capi import ffi, lib, library_version, loader, protos
from tfc.capi.loader import version_tuple
from tfc.errors import ForkError
from tfc.graph.graph import Graph
from tfc.handles.pointer import CData, Pointer
from tfc.handles.status import Status
from tfc.runtime import gpu, switches
from tfc.runtime.options import SessionOptions

_QUIET_SINCE = (2, 22)

_lock = threading.Lock()
_started = False
_forked = False
_sessions: weakref.WeakSet[Pointer] = weakref.WeakSet()


def check_not_forked() -> None:
    """Raise in a child whose parent had started TensorFlow's threads, where a run would hang."""
    if _forked:
        raise ForkError(
            "this process was forked after its parent had made a TensorFlow session, so a run "
            "would hang. Start workers with the 'spawn' method (a Model can be pickled), or load "
            "models only after the fork."
        )


def is_forked() -> bool:
    """Whether this is a child of a process that had started TensorFlow's threads."""
    return _forked


@contextmanager
def opening_library() -> Iterator[None]:
    """Have another core open the library during the block, which runs no code of the host."""
    if (map_library := loader.mapper()) is None:
        yield
        return
    # These bring extension modules, whose import would have to wait for the dynamic loader.
    import json  # noqa: F401
    import tempfile  # noqa: F401

    protos.GraphDef()
    with switches.quiet(), workers.meanwhile(map_library):
        yield


def start(options: SessionOptions) -> None:
    """Call before any C function that makes devices. The first call fixes lasting settings."""
    global _started
    check_not_forked()
    gpu.prepare()
    if not _started:
        with _lock:
            if not _started:
                with switches.starting_runtime():
                    _start_runtime(options)
                _started = True
    gpu.learn(options)
    gpu.note_memory_settings(options)


def _start_runtime(options: SessionOptions) -> None:
    """Make a throwaway session, so that what TensorFlow does only once happens here."""
    # A session on a server must not fix the settings of this machine's GPUs.
    local = options.replace(target="", gpu_devices=0) if options.target else options
    graph, status = Graph(), Status().handle
    session = lib.TF_NewSession(graph.handle, local.handle, status)
    if not session:
        return  # The caller's own attempt reports the cause.
    if version_tuple(library_version()) < _QUIET_SINCE:
        # These versions read the log level, and print a banner, only when a run first logs.
        null = ffi.NULL
        targets = [graph.placeholder("float32").operation.handle]  # Unfed, so it fails and logs.
        lib.TF_SessionRun(session, null, null, null, 0, null, null, 0, targets, 1, null, status)
    delete_session(session)


def watch(session: Pointer) -> None:
    """Have `session` made unusable in a forked child."""
    with _lock:
        _sessions.add(session)


def delete_session(handle: CData) -> None:
    """Free a TF_Session. In a forked child that would wait for threads that are not there."""
    if not _forked:
        status = lib.TF_NewStatus()
        lib.TF_CloseSession(handle, status)
        lib.TF_DeleteSession(handle, status)
        lib.TF_DeleteStatus(status)


def _after_fork() -> None:
    global _forked, _lock
    _forked, _lock = _started or _lock.locked(), threading.Lock()
    for session in _sessions:
        Pointer.close(session)


switches.after_fork(_after_fork)
