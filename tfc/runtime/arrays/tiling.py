"""Running a builder over large arrays in tiles, into one NumPy result.

TensorFlow takes each large tensor fresh from the system, and touching those pages costs more than
most kernels. Small tiles reuse their memory and stay in the cache; threads share them out.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

from tfc.cores import usable_cores
from tfc.errors import InvalidArgumentError
from tfc.graphdef.devices import parse_device
from tfc.handles.convert import Array
from tfc.runtime import workers
from tfc.runtime.arrays import tracing, xla
from tfc.runtime.prepared import PreparedCall

TILE_BYTES = 2 * 1024 * 1024
LARGE_BYTES = 32 * 1024 * 1024  # A job of this size is worth compiling at first sight.

_SMALL_BYTES = 128 * 1024  # Below this the call itself is the cost, and XLA cannot lower that.
# One shape repays its compilation once it has come this often and moved this much.
_COMPILE_CALLS, _COMPILE_BYTES = 3, 64 * 1024 * 1024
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


class Compile(Enum):
    """When a job uses XLA if the user has not said. The same input must give the same output."""

    NEVER = auto()
    ALWAYS = auto()
    IF_FASTER = auto()  # Only where compiled code and plain ops agree to the last bit.


class Tile(NamedTuple):
    """The feeds of one run, and the part of the result that it fills."""

    inputs: tuple[Array, ...]
    result: Array


class Work(NamedTuple):
    """`builder(settings, *inputs)` for each of some tiles, which all have the same shapes."""

    builder: Callable[..., Any]
    settings: Hashable
    tiles: Sequence[Tile]


class _History:
    """The calls that one shape has had, and from them whether to run it compiled."""

    def __init__(self) -> None:
        self.calls = self.size = self.compiled_calls = 0
        self.best = {False: float("inf"), True: float("inf")}  # Seconds per tile.

    def wants_xla(self, size: int) -> bool:
        self.calls += 1
        self.size += size
        if self.calls < _COMPILE_CALLS or self.size < _COMPILE_BYTES:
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


def run(plan: Callable[[bool], Work], execution: Execution, default: Compile) -> None:
    """Fill the results of `plan(jit)`. `default` decides where `execution` leaves `jit` open."""
    threads, device = execution.threads, execution.device or "cpu"
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise InvalidArgumentError(f"threads is a positive integer or None, got {threads!r}")
    threads = threads or min(usable_cores(), workers.MOST_COMPUTING)
    planned, history = cache(plan), None
    jit = default is Compile.ALWAYS if execution.jit is None else bool(execution.jit)
    if execution.jit is None and default is Compile.IF_FASTER:
        plain = planned(False)
        if (size := _size(plain.tiles[0])) >= _SMALL_BYTES:
            shapes = [(array.shape, array.dtype) for array in plain.tiles[0].inputs]
            history = _history((plain.builder, plain.settings, device, *shapes, size))
            jit = history.wants_xla(size * len(plain.tiles))

    def compute(jit: bool) -> None:
        work = planned(jit)
        # One large tile is shared out by TensorFlow, several by the threads here.
        alone = len(work.tiles) == 1 and _size(work.tiles[0]) > TILE_BYTES
        call = _prepared(work, jit, device, threads if alone else 1)
        start = time.perf_counter()
        _share_out(call, work.tiles, threads)
        if history:
            history.record(jit, (time.perf_counter() - start) / len(planned(False).tiles))

    xla.with_fallback(compute, jit, device)


def _size(tile: Tile) -> int:
    return sum(array.nbytes for array in tile.inputs) + tile.result.nbytes


def _history(key: Hashable) -> _History:
    with _lock:
        history = _histories.pop(key) if key in _histories else _History()
        _histories[key] = history
        if len(_histories) > _HISTORIES:
            del _histories[next(iter(_histories))]
        return history


def _prepared(work: Work, jit: bool, device: str, threads: int) -> PreparedCall:
    inputs = work.tiles[0].inputs

    def build(shapes: Any) -> PreparedCall:
        spec = parse_device(device)
        # Work on the CPU has no reason to take hold of a GPU.
        counts: dict[str, Any] = {"cpu_devices": (spec.number or 0) + 1, "gpu_devices": 0}
        return tracing.prepare_builder(
            lambda *outputs: work.builder(work.settings, *outputs),
            inputs,
            shapes,
            jit,
            device,
            intra_op_threads=threads,
            **(counts if spec.type == "CPU" else {}),
        )

    key = work.builder, work.settings, device, threads
    return _sessions[jit].get(key, inputs, build, exact=jit)


def _share_out(call: PreparedCall, tiles: Sequence[Tile], threads: int) -> None:
    waiting = deque(tiles)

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

    workers.in_parallel(drain, min(threads, len(tiles)))
