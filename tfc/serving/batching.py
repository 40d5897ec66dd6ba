"""`model.batched()`: concurrent calls joined into batches."""

from __future__ import annotations

import logging
import math
import numbers
import time
import weakref
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

import numpy as np

from tfc.errors import CancelledError, ClosedError, Error, InvalidArgumentError
from tfc.handles.convert import Array
from tfc.models.base_runner import ABOUT_THE_MODEL, Keys, Results
from tfc.models.front import Calls, Forwarder, ModelFront
from tfc.runtime import workers
from tfc.runtime.deadline import Deadline
from tfc.runtime.feeds import accepted
from tfc.runtime.switches import renew_after_fork
from tfc.serving import trials
from tfc.serving.batch_queue import BatchQueue, Request


class Batcher(ModelFront):
    """Joins concurrent calls along their first axis; `model.batched()` makes one.

    It is called as a `Model` is, from threads or asyncio, and each caller gets its own result or
    error. `model` is what it runs, which closing the batcher leaves open.
    """

    _runner: _Joiner

    def __init__(
        self, model: ModelFront, max_batch_size: int, max_wait: float, max_queue: int, check: bool
    ) -> None:
        for name, count in (("max_batch_size", max_batch_size), ("max_queue", max_queue)):
            if not isinstance(count, numbers.Integral) or count < 1:
                raise InvalidArgumentError(f"{name} is a positive integer, got {count!r}")
        if not isinstance(max_wait, numbers.Real) or not 0 <= max_wait < math.inf:
            raise InvalidArgumentError(f"max_wait is 0 or more seconds, got {max_wait!r}")
        if model.closed:
            raise ClosedError(f"{model!r} cannot be batched; load it again")
        trials.require_batch_axes(model)
        if check:
            trials.require_independent_rows(model)
        self.model: ModelFront = model
        self._settings: tuple[int, float, int] = max_batch_size, max_wait, max_queue
        self._queue: BatchQueue = BatchQueue(int(max_batch_size), float(max_wait), int(max_queue))
        self._runner = _Joiner(model, self._queue)
        self._calls = Calls()

    @property
    def path(self) -> str | None:
        """The model's path."""
        return self.model.path

    @property
    def version(self) -> int | None:
        """The model's version."""
        return self.model.version

    @property
    def waiting(self) -> int:
        """How many calls are in the queue."""
        return len(self._queue)

    @property
    def batches(self) -> int:
        """How many times the model has been run."""
        return self._runner.batches

    def close(self, wait: bool = False) -> None:
        """Refuse new calls. Those made so far are cancelled, or with `wait` they finish first."""
        if wait:
            self._queue.hurry()
        super().close(wait)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batcher, (self.model, *self._settings, False)


class _Joiner(Forwarder):
    """Checks each call in its caller's thread, and runs the batches in one thread of its own."""

    def __init__(self, model: ModelFront, queue: BatchQueue) -> None:
        super().__init__(model)
        self.batches = 0
        self._queue, self._server = queue, workers.Pool(limit=1)
        self._batch: list[Request] = []
        self._may_join = True
        renew_after_fork(queue, BatchQueue.reset)

    def run(
        self, feeds: dict[str, Any], outputs: Keys | None = None, timeout: float | None = None
    ) -> Results:
        return self.run_in_time(feeds, outputs, Deadline(timeout))

    def run_in_time(
        self, feeds: dict[str, Any], outputs: Keys | None, deadline: Deadline
    ) -> Results:
        return deadline.wait(self.submit(feeds, outputs, deadline))

    def submit(
        self, feeds: dict[str, Any], outputs: Keys | None, deadline: Deadline
    ) -> Future[Results]:
        request = self._request(feeds, outputs, deadline)
        queue, reference = self._queue, weakref.ref(request)

        def leave_queue(future: Future[Results]) -> None:
            if future.cancelled() and (cancelled := reference()):
                queue.remove(cancelled)

        request.future.add_done_callback(leave_queue)
        if queue.add(request):
            try:
                workers.in_background(self._serve, self._server)
            except RuntimeError as error:  # No thread can be started.
                _fail(queue.abandon(), error)
        return request.future

    def release(self) -> None:
        error = CancelledError("the batcher was closed before this call had its result")
        _fail([*self._queue.abandon(), *self._batch], error)
        self._server.dismiss()

    def _request(self, feeds: dict[str, Any], outputs: Keys | None, deadline: Deadline) -> Request:
        """An input without a batch axis, such as a flag, has to be the same throughout a batch."""
        arrays, sizes = {}, set()
        layout: dict[str, object] = {}
        for key, value in feeds.items():
            spec = self.spec(key)
            array = arrays[key] = accepted(value, spec.dtype, spec.shape, f"input {key!r}")
            if array.ndim and trials.has_batch_axis(spec):
                sizes.add(len(array))
                layout[key] = array.shape[1:]
            else:
                content = tuple(array.flat) if array.dtype.hasobject else array.tobytes()
                layout[key] = array.shape, content
        # Nothing is known of the rows of inner tensors, or of what running them does.
        inner = arrays.keys() - self.input_specs or set(outputs or ()) - self.output_specs.keys()
        if inner or len(sizes) != 1 or 0 in sizes:
            return Request(arrays, outputs, deadline, rows=None, layout=None)
        return Request(arrays, outputs, deadline, sizes.pop(), (outputs, *sorted(layout.items())))

    def _serve(self) -> None:
        while batch := self._queue.take():
            self._batch = [each for each in batch if each.future.set_running_or_notify_cancel()]
            try:
                self._answer(self._batch)
            except BaseException as error:  # Such as no memory for the batch. Nobody may hang.
                _fail(self._batch, error)
            self._batch = batch = []

    def _answer(self, requests: list[Request], *, have_run: bool = False) -> None:
        """Run the requests as one batch. If that fails, halve it until the bad one is alone."""
        now = time.monotonic()
        for request in requests:
            if request.deadline.end <= now:
                _fail([request], request.deadline.error(started=have_run))
        requests = [request for request in requests if not request.future.done()]
        if len(requests) == 1 or (requests and self._may_join):
            try:
                return _deliver(requests, self._run_joined(requests))
            except Error as error:
                # A model with state must not see a request twice.
                final = isinstance(error, ABOUT_THE_MODEL) or self.traits.changes_state
                if final or len(requests) == 1:
                    return _fail(requests, error)
                have_run = True
        if requests:
            middle = len(requests) // 2
            self._answer(requests[:middle], have_run=have_run)
            self._answer(requests[middle:], have_run=have_run)

    def _run_joined(self, requests: list[Request]) -> Results:
        first = requests[0]
        feeds = first.feeds
        if len(requests) > 1:
            feeds = {key: self._joined(key, requests) for key in feeds}
        # One request could keep a loop going for good, so its deadline ends the run for a retry.
        traits = self.traits
        choose = min if traits.may_wait and not traits.changes_state else max
        deadline = choose((request.deadline for request in requests), key=lambda each: each.end)
        self.batches += 1
        results = self.model.run(feeds, first.outputs, deadline.remaining())
        rows = sum(request.rows or 0 for request in requests)
        if rows and (fault := trials.rows_fault(results, rows)):
            if self._may_join:
                # A later batch could have the right number of rows by chance.
                logging.getLogger("tfc").warning("%s runs its calls singly: %s", self.label, fault)
                self._may_join = False
            raise fault
        return results

    def _joined(self, key: str, requests: list[Request]) -> Array:
        array = requests[0].feeds[key]
        if array.ndim and trials.has_batch_axis(self.spec(key)):
            return np.concatenate([request.feeds[key] for request in requests])
        return array


def _deliver(requests: list[Request], results: Results) -> None:
    start = 0
    for request in requests:
        own = results
        if len(requests) > 1:  # A view would show a caller the rows of the others.
            stop = start + (request.rows or 0)
            own = {key: array[start:stop].copy() for key, array in results.items()}
            start = stop
        with suppress(InvalidStateError):  # Closing has failed it meanwhile.
            request.future.set_result(own)


def _fail(requests: list[Request], error: BaseException) -> None:
    for request in requests:
        # Raising changes an exception, so threads must not share one.
        own = type(error)(*error.args) if isinstance(error, Error) else error
        with suppress(InvalidStateError):
            request.future.set_exception(own)
