"""Making a stage ready to run on tfc's own kernels."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tfc.errors import ClosedError, InvalidArgumentError
from tfc.handles.convert import Array
from tfc.handles.shapes import compatible
from tfc.native import lrn, recurrent
from tfc.native.calls import Call, Calls, Layer
from tfc.native.library import require
from tfc.programs.stages import KERNEL, Engine
from tfc.runtime.deadline import Deadline
from tfc.runtime.options import SessionOptions

if TYPE_CHECKING:
    from tfc.runtime.profile import Span

_Run = Callable[[list[Array], Deadline], list[Array]]


def on_kernels(
    calls: Calls, inputs: list[str], outputs: list[str], label: str, options: SessionOptions
) -> Engine:
    """Pack the weights now, so that forked workers share them."""
    stage = _Stage(calls, label, options)
    return Engine(
        inputs, outputs, stage.run, stage.close, lambda: None, True, profile=stage.profile
    )


class _Stage:
    def __init__(self, calls: Calls, label: str, options: SessionOptions) -> None:
        config = options.config
        threads = max(0, config.intra_op_parallelism_threads) or None
        self._limit = config.operation_timeout_in_ms / 1000 or None
        self._label, self._inputs, self._constants = label, calls.inputs, calls.constants
        self._outputs = calls.outputs
        self._kernels = {call.name: _kernel_name(call) for call in calls.calls}
        self._calls: list[tuple[Call, _Run]] | None = [
            (call._replace(job=None), _runner(call, threads)) for call in calls.calls
        ]

    def run(self, values: Sequence[Array], timeout: float | None = None) -> list[Array]:
        return self._in_turn(self._calls, values, timeout)

    def profile(self, values: Sequence[Array]) -> tuple[list[Array], list[Span]]:
        from tfc.runtime.profile import Span

        def timed(name: str, run: _Run, given: list[Array], deadline: Deadline) -> list[Array]:
            start = time.perf_counter_ns()
            results = run(given, deadline)
            duration, size = time.perf_counter_ns() - start, sum(x.nbytes for x in results)
            if kernel := self._kernels[name]:
                spans.append(Span(name, kernel, KERNEL, start, duration, size))
            return results

        spans: list[Span] = []
        self.run(values)  # The first run also wakes the threads.
        calls = self._calls and [(x, partial(timed, x.name, run)) for x, run in self._calls]
        return self._in_turn(calls, values, None), spans

    def _in_turn(
        self, calls: list[tuple[Call, _Run]] | None, values: Sequence[Array], timeout: float | None
    ) -> list[Array]:
        if calls is None:
            raise ClosedError(f"{self._label} is closed")
        deadline, known = Deadline(timeout or self._limit), dict(self._constants)
        for (name, shape), value in zip(self._inputs.items(), values, strict=True):
            if not compatible(value.shape, shape):
                raise InvalidArgumentError(f"{name!r} must have shape {shape}, got {value.shape}")
            known[name] = value
        for call, run in calls:
            try:
                results = run([known[name] for name in call.inputs], deadline)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"{error}, in {call.name!r}") from None
            known.update(zip(call.outputs, results, strict=True))
            deadline.remaining(started=True)
        results = []
        for value in map(known.__getitem__, self._outputs):
            results.append(value.copy() if any(value is other for other in results) else value)
        return results

    def close(self) -> None:
        self._calls = None


def _kernel_name(call: Call) -> str | None:
    if isinstance(call.job, Layer):
        return {"lstm": "LSTM", "gru": "GRU", "simple": "SimpleRNN"}[call.job.ways[0][0].kind]
    return None if call.job is None else "LRN"


def _runner(call: Call, threads: int | None) -> _Run:
    if isinstance(job := call.job, Layer):
        ways = [
            recurrent.Way(recurrent.Cell(**weights._asdict()), reads, writes)
            for weights, reads, writes in job.ways
        ]
        return partial(_recur, job._replace(ways=()), ways, threads)
    if job is None:
        return lambda values, deadline: values
    return partial(_normalize, job, threads)


def _normalize(
    window: lrn.Window, threads: int | None, values: list[Array], deadline: Deadline
) -> list[Array]:
    require(values[0].ndim == 4, "LRN's input has 4 axes", *values)
    return [lrn.lrn(window, values[0], threads=threads)]


def _recur(
    layer: Layer,
    ways: list[recurrent.Way],
    threads: int | None,
    values: list[Array],
    deadline: Deadline,
) -> list[Array]:
    x, *state = values if len(values) == 1 else _of_one_batch(values)
    mask = state.pop(0) if layer.has_mask else None
    if mask is not None and mask.shape[2:] == (1,):
        mask = mask[:, :, 0]
    require(x.shape[1:2] != (0,) or not layer.needs_steps, "sequences need at least one step", x)
    output, state = recurrent.run_ways(
        ways,
        x,
        mask,
        state,
        return_sequences=layer.return_sequences,
        masked=layer.masked,
        threads=threads,
        pause=partial(deadline.remaining, started=True),
    )
    return [output, *state]


def _of_one_batch(values: list[Array]) -> list[Array]:
    """The loop's ops would repeat a batch of one. Other misfits are the kernel's to refuse."""
    sizes = {x.shape[:1] for x in values}
    if len(sizes) != 2 or (1,) not in sizes or () in sizes:
        return values
    (batch,) = sizes - {(1,)}
    return [np.broadcast_to(x, (*batch, *x.shape[1:])) for x in values]
