"""Running a builder over large arrays in pieces, into one NumPy result.

TensorFlow takes each large tensor fresh from the system, and touching those pages costs more than
most kernels. Small pieces reuse their memory and stay in the cache; threads share them out.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from tfc.errors import InvalidArgumentError
from tfc.graphdef.devices import parse_device
from tfc.handles.convert import Array
from tfc.runtime.arrays import tracing, xla
from tfc.runtime.prepared import PreparedCall

PIECE_BYTES = 2 * 1024 * 1024

_MOST_THREADS = 8  # Memory is the limit by then.
_SMALL_BYTES = 128 * 1024  # Below this the call itself is the cost, and XLA cannot lower that.
_COMPILE_BYTES = 64 * 1024 * 1024
_TRIALS = 4
_TIE = 1.15  # Compiled code uses less memory, and a busy machine makes the timings rough.
# Only the latest shapes count as repeating. So a long cycle of sizes never compiles, and a shape
# that is remembered has not lost its compiled session.
_HISTORIES = 8

_sessions = {False: tracing.TraceCache(16), True: tracing.TraceCache(_HISTORIES)}
_histories: dict[Hashable, _History] = {}
_lock = threading.Lock()


class Execution(NamedTuple):
    """The user's say in how an array is computed; None leaves a choice to tfc."""

    jit: bool | None = None
    device: str | None = None
    threads: int | None = None


class Piece(NamedTuple):
    """The feeds of one run, and the part of the result that it fills."""

    inputs: tuple[Array, ...]
    result: Array


class Work(NamedTuple):
    """`builder(settings, *inputs)` for each of some pieces, which all have the same shapes."""

    builder: Callable[..., Any]
    settings: Hashable
    pieces: Sequence[Piece]


class _History:
    """The calls that one shape has had, and from them whether to run it compiled."""

    def __init__(self) -> None:
        self.calls = self.size = self.compiled_calls = 0
        self.best = {False: float("inf"), True: float("inf")}  # Seconds per piece.

    def wants_xla(self, size: int, repeats: int) -> bool:
        self.calls += 1
        self.size += size
        if self.calls < repeats or self.size < _COMPILE_BYTES:
            return False
        # Whether XLA wins depends on the CPU, so the user's own calls are timed.
        return self.compiled_calls <= _TRIALS or self.best[True] <= _TIE * self.best[False]

    def record(self, jit: bool, seconds: float) -> None:
        self.compiled_calls += jit
        self.best[jit] = min(self.best[jit], seconds)


def spans(total: int, most: int) -> list[slice]:
    """Cover `range(total)` with slices of one length. The last may overlap, to keep that length."""
    length = max(1, min(total, most))
    starts = (min(start, total - length) for start in range(0, total, length))
    return [slice(start, start + length) for start in starts]


def evened(total: int, most: int) -> int:
    """Return the length, at most `most`, that gives an even count of `spans` with least overlap."""
    count = -(-total // max(1, most))
    return total if count == 1 else -(-total // (count + count % 2))


def run(plan: Callable[[bool], Work], execution: Execution, repeats: int = 3) -> None:
    """Fill the results of `plan(jit)`, compiled once it has come `repeats` times and is large."""
    jit, device, threads = execution
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise InvalidArgumentError(f"threads is a positive integer or None, got {threads!r}")
    jit = bool(jit) and xla.available()
    work, history = plan(jit), None
    size = _size(work.pieces[0])
    if execution.jit is None and size >= _SMALL_BYTES:
        shapes = [(array.shape, array.dtype) for array in work.pieces[0].inputs]
        history = _history((work.builder, work.settings, device, *shapes, size))
        jit = history.wants_xla(size * len(work.pieces), repeats) and xla.available()
    count = len(work.pieces)
    if jit and history:
        work = plan(True)
    threads = threads or _cores()
    # One large piece is shared out by TensorFlow, several by the threads here.
    alone = len(work.pieces) == 1 and size > PIECE_BYTES
    call = _prepared(work, jit, device or "cpu", threads if alone else 1)
    start = time.perf_counter()
    _share_out(call, work.pieces, threads)
    if history:
        history.record(jit, (time.perf_counter() - start) / count)


def _size(piece: Piece) -> int:
    return sum(array.nbytes for array in piece.inputs) + piece.result.nbytes


def _history(key: Hashable) -> _History:
    with _lock:
        history = _histories.pop(key) if key in _histories else _History()
        _histories[key] = history
        if len(_histories) > _HISTORIES:
            del _histories[next(iter(_histories))]
        return history


def _prepared(work: Work, jit: bool, device: str, threads: int) -> PreparedCall:
    inputs = work.pieces[0].inputs

    def build(shapes: Any) -> PreparedCall:
        spec = parse_device(device)
        # Work on the CPU has no reason to take hold of a GPU.
        counts: dict[str, Any] = {"cpu_devices": (spec.number or 0) + 1, "gpu_devices": 0}
        return tracing.prepared(
            lambda *outputs: work.builder(work.settings, *outputs),
            *(inputs, shapes, jit, device),
            intra_op_threads=threads,
            **(counts if spec.type == "CPU" else {}),
        )

    key = work.builder, work.settings, device, threads
    return _sessions[jit].get(key, inputs, build, exact=jit)


def _share_out(call: PreparedCall, pieces: Sequence[Piece], threads: int) -> None:
    waiting = deque(pieces)

    def drain() -> None:
        try:
            while True:
                try:
                    inputs, result = waiting.popleft()
                except IndexError:
                    return
                result[...] = call(*inputs)
        finally:
            waiting.clear()  # After an error or Ctrl-C, the other threads stop too.

    helpers: list[Future[None]] = []
    with suppress(RuntimeError):  # No thread starts while the interpreter shuts down.
        helpers.extend(_pool(os.getpid()).submit(drain) for _ in pieces[1:threads])
    try:
        drain()
    finally:
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_THREADS)


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One per process, since a forked child would inherit a pool without its threads."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, thread_name_prefix="tfc-pieces")
