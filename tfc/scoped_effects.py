"""Changing the environment and stderr for the length of a block, and renewing state after a fork.

These are only the mechanisms, which opening the libraries already needs. `tfc.runtime.switches`
lists all that tfc does with them.
"""

from __future__ import annotations

import os
import re
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import IO, Any, TypeVar

_THREAD_START_SECONDS = 0.1
LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
# A host may log in the same format, so a line is dropped only if it names one of these sources.
_START_UP_LINE = (
    rb"WARNING: All log messages before absl::InitializeLog|To enable the following instructions"
    rb"|(?:[IWE]\d{4} [\d:.]+ +\d+ (?:port|cpu_feature_guard|cu(?:da|dart)_\w+|computation_placer"
    rb"|mlir_graph_optimization_pass|gpu_device|grpc_\w+|server_lib)\.cc:"
    rb"|[\d-]{10} [\d:.]+: [IWE] (?:tensorflow|external|xla|tsl)/)"
)

_lock = threading.Lock()
_open_blocks: Counter[str] = Counter()
_has_host = True
_forking = threading.RLock()
_unforkable: set[threading.RLock] = set()
_T = TypeVar("_T")
_to_renew: weakref.WeakKeyDictionary[Any, Callable[[Any], object]] = weakref.WeakKeyDictionary()


def after_fork(renew: Callable[[], object]) -> None:
    """Have `renew` called in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=renew)


def renew_after_fork(owner: _T, renew: Callable[[_T], object]) -> None:
    """Have `renew(owner)` called in each forked child, for as long as `owner` lives."""
    _to_renew[owner] = renew


def _renew_all() -> None:
    for owner, renew in list(_to_renew.items()):
        renew(owner)


after_fork(_renew_all)


@contextmanager
def holding_forks_back() -> Iterator[None]:
    """Have a fork wait for this block, whose C code takes locks that a child could not free.

    Any number of threads may be within one.
    """
    done = threading.RLock()
    with done:
        try:
            with _forking:
                _unforkable.add(done)
            yield
        finally:
            _unforkable.discard(done)


def _before_fork() -> None:
    _forking.acquire()
    for done in _unforkable.copy():
        with done:
            pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_forking.release, after_in_child=_forking.release
    )


@cache
def after_first_graph() -> None:
    """Hold a fork back for a moment: the first TF_Graph starts a thread, which takes a lock.

    A child that is forked while the lock is held could never start a thread of TensorFlow's.
    """
    end = time.monotonic() + _THREAD_START_SECONDS
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lambda: time.sleep(max(0.0, end - time.monotonic())))


@contextmanager
def environment_default(name: str, value: str) -> Iterator[None]:
    """Show C code a variable for the length of the block, unless the user has set it."""
    with _lock:
        _open_blocks[name] += 1
        if name not in os.environ:
            os.putenv(name, value)
    try:
        yield
    finally:
        with _lock:
            _open_blocks[name] -= 1
            if _open_blocks[name] <= 0 and name not in os.environ:
                os.unsetenv(name)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence TensorFlow's logs within the block, unless the user has asked for them."""
    with ExitStack() as stack:
        if os.environ.get(LOG_LEVEL, "3") == "3":
            stack.enter_context(environment_default(LOG_LEVEL, "3"))
            # Some start-up lines are printed at every level, so the level alone is not enough.
            if not _has_host or _is_only_thread():
                with suppress(OSError):  # A daemon may have no stderr, or nowhere to collect it.
                    stack.enter_context(_filtered_stderr())
        yield


@contextmanager
def muted_c_stderr(libc: Any) -> Iterator[None]:
    """Swap C's stream and leave descriptor 2 alone, which Python and child processes use."""
    name = "__stderrp" if sys.platform == "darwin" else "stderr"
    # The new stream stays open, since another thread may have picked it up.
    if not hasattr(libc, name) or not (nowhere := libc.fopen(os.fsencode(os.devnull), b"we")):
        yield
        return
    stream = getattr(libc, name)
    setattr(libc, name, nowhere)
    try:
        yield
    finally:
        setattr(libc, name, stream)


def own_the_process() -> None:
    """Note that this process runs only tfc, so that `quiet` has no host's threads to mind."""
    global _has_host
    _has_host = False


def _is_only_thread() -> bool:
    """Threads share descriptor 2, and a child that one of them starts would keep ours for life."""
    embedded = not sys.orig_argv  # A native host has threads that Python cannot see.
    return not embedded and threading.active_count() == len(sys._current_frames()) == 1


@contextmanager
def _filtered_stderr() -> Iterator[None]:
    """Collect what goes to descriptor 2, then pass on the lines that are not TensorFlow's."""
    with open(os.dup(2), "wb", buffering=0) as real, _scratch_file() as scratch:
        inheritable = os.get_inheritable(2)
        try:
            os.dup2(scratch.fileno(), 2, inheritable)
            yield
        finally:
            os.dup2(real.fileno(), 2, inheritable)
            scratch.seek(0)
            kept = b"".join(line for line in scratch if not re.match(_START_UP_LINE, line))
            with suppress(OSError):
                while kept:
                    kept = kept[os.write(2, kept) :]


def _scratch_file() -> IO[bytes]:
    with suppress(AttributeError, OSError):
        return open(os.memfd_create("tfc-start-up"), "rb")
    import tempfile

    return tempfile.TemporaryFile()


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.Lock()
    for name in +_open_blocks:
        if name not in os.environ:
            os.unsetenv(name)
    _open_blocks.clear()


after_fork(_forget_other_threads)
