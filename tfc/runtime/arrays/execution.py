"""Where a builder's work on arrays is done, and doing it in libtensorflow where no kernel does."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tfc.graphdef.devices import parse_device
from tfc.handles.convert import Array
from tfc.native.library import checked_threads
from tfc.runtime.arrays import tracing, xla
from tfc.runtime.prepared import PreparedCall

_RUN_BYTES = 2 * 1024 * 1024  # Ops make temporaries of many times their input.

_sessions = {False: tracing.TraceCache(16), True: tracing.TraceCache(8)}


class Execution(NamedTuple):
    """The user's say in how an array is computed; None leaves a choice to tfc."""

    jit: bool | None = None
    device: str | None = None
    threads: int | None = None

    @property
    def allows_kernels(self) -> bool:
        """Whether tfc's own kernels may do the work. A device and XLA are libtensorflow's."""
        return not (self.jit or self.device)


def in_tensorflow(
    builder: Callable[..., Any],
    settings: Hashable,
    batches: Sequence[Array],
    shared: Sequence[Array],
    result: Array,
    execution: Execution,
) -> None:
    """Fill `result` with `builder(settings, jit, *batches, *shared)`, a few items at a time."""
    device, threads = execution.device or "cpu", checked_threads(execution.threads)
    spec = parse_device(device)
    # Work on the CPU has no reason to take hold of a GPU.
    counts = {"cpu_devices": (spec.number or 0) + 1, "gpu_devices": 0} if spec.type == "CPU" else {}
    options: dict[str, Any] = {"intra_op_threads": threads, **counts}
    items = max(1, _RUN_BYTES * len(result) // max(batches[0].nbytes, result.nbytes))
    items = min(items, len(result))

    def compute(jit: bool) -> None:
        def build(shapes: Any) -> PreparedCall:
            def add(*outputs: Any) -> Any:
                return builder(settings, jit, *outputs)

            return tracing.prepare_builder(add, feeds, shapes, jit, device, **options)

        for start in range(0, len(result), items):
            feeds = [*(batch[start : start + items] for batch in batches), *shared]
            call = _sessions[jit].get((builder, settings, device, threads), feeds, build, exact=jit)
            result[start : start + items] = call(*feeds)

    xla.with_fallback(compute, bool(execution.jit), device)
