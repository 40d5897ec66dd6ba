"""The Program behind a `Batcher`."""

from __future__ import annotations

import time
import weakref
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from tfc import workers
from tfc.errors import CancelledError, Error, InvalidArgumentError, listing
from tfc.handles.convert import Array
from tfc.inputs.specs import Keys, as_real
from tfc.programs.judging import DependentRowsError, ask, report_singly
from tfc.programs.padding import Padding
from tfc.programs.padding_checks import run_padded
from tfc.programs.parts import ABOUT_THE_MODEL, NoBatchAxisError, Part, join
from tfc.programs.program import Around, Feeds, Program, Results
from tfc.programs.verdicts import has_batch_axis, usual_question
from tfc.runtime.deadline import Deadline
from tfc.runtime.feeds import accepted
from tfc.runtime.switches import renew_after_fork
from tfc.serving.batch_queue import BatchQueue, Request


class Batching(Around):
    """Checks each call in its caller's thread, and runs the batches in one thread of its own."""

    noun = "Batcher"

    def __init__(
        self, inner: Program, queue: BatchQueue, padding: Padding | None, *, check: bool
    ) -> None:
        super().__init__(inner)
        self.batches = 0
        self.queue, self._server = queue, workers.Pool(limit=1)
        self._batch: list[Request] = []
        self._padding, self._check = padding, check
        renew_after_fork(queue, BatchQueue.reset)

    def run(
        self, feeds: Feeds, outputs: Keys | None = None, timeout: float | None = None
    ) -> Results:
        return self.run_in_time(feeds, outputs, Deadline(timeout))

    def run_in_time(self, feeds: Feeds, outputs: Keys | None, deadline: Deadline) -> Results:
        return deadline.wait(self.submit(feeds, outputs, deadline))

    def submit(self, feeds: Feeds, outputs: Keys | None, deadline: Deadline) -> Future[Results]:
        request = self._request(feeds, outputs, deadline)
        queue, reference = self.queue, weakref.ref(request)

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

    def close(self, wait: bool = False) -> None:
        if wait:
            self.queue.hurry()
        super().close(wait)

    def _release(self) -> None:
        error = CancelledError("the batcher was closed before this call had its result")
        _fail([*self.queue.abandon(), *self._batch], error)
        self._server.dismiss()

    def _request(self, feeds: Feeds, outputs: Keys | None, deadline: Deadline) -> Request:
        """An input without a batch axis, such as a flag, has to be the same throughout a batch."""
        part = Part({}, {})
        for key, value in feeds.items():
            spec = self.spec(key)
            array = accepted(as_real(value, spec), spec.dtype, spec.shape, f"input {key!r}")
            (part.stacked if array.ndim and has_batch_axis(spec.shape) else part.once)[key] = array
        sizes = set(map(len, part.stacked.values()))
        # Nothing is known of the rows of inner tensors, or of what running them does.
        inner = feeds.keys() - self.inputs or set(outputs or ()) - self.outputs.keys()
        if inner or self.traits.has_parts or len(sizes) != 1 or 0 in sizes:
            return Request(part, outputs, deadline, rows=None, layout=None)
        layout, places = self._padding.layout(self, part) if self._padding else (part.layout(), 0)
        return Request(part, outputs, deadline, part.rows, (outputs, layout), places)

    def _serve(self) -> None:
        while batch := self.queue.take():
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
        if not requests:
            return
        try:
            for request, own in zip(requests, self._run_joined(requests), strict=True):
                with suppress(InvalidStateError):  # Closing has failed it meanwhile.
                    request.future.set_result(own)
        except DependentRowsError as error:
            report_singly(self, error)
            for request in requests:
                self._answer([request], have_run=have_run)
        except Error as error:
            # A model with state must not see a request twice. It is joined only when unchecked.
            is_final = self.traits.changes_state and not self._check
            # A later batch could have the right number of rows by chance.
            self._check = self._check or isinstance(error, NoBatchAxisError)
            if is_final or isinstance(error, ABOUT_THE_MODEL) or len(requests) == 1:
                return _fail(requests, error)
            middle = len(requests) // 2
            self._answer(requests[:middle], have_run=True)
            self._answer(requests[middle:], have_run=True)

    def _run_joined(self, requests: list[Request]) -> list[Results]:
        first, traits = requests[0], self.traits
        # One request could keep a loop going for good, so its deadline ends the run for a retry.
        choose = min if traits.may_wait and (self._check or not traits.changes_state) else max
        deadline = choose((request.deadline for request in requests), key=lambda each: each.end)

        def run(feeds: dict[str, Array], timeout: float | None) -> Results:
            return self.run_inner(feeds, first.outputs, timeout or deadline.remaining())

        self.batches += 1
        if first.rows is None:
            return [run(join([first.part]), None)]
        parts = [request.part for request in requests]
        try:
            return run_padded(
                self, run, parts, self._padding, outputs=first.outputs, check=self._check
            )[0]
        except DependentRowsError:
            self.batches -= 1
            raise


def require_batching(model: Program, *, check: bool) -> None:
    """Raise `InvalidArgumentError` if no calls could ever be joined."""
    refusal = f"{model.traits.label} cannot be batched, since"
    if not any(has_batch_axis(spec.shape) for spec in model.inputs.values()):
        raise InvalidArgumentError(
            f"{refusal} there is no batch axis (a first axis of any size) in its inputs: "
            f"{listing(model.inputs.values())}. Use run_async."
        )
    if sparse := [key for key in model.inputs if key.endswith("/dense_shape")]:
        raise InvalidArgumentError(
            f"{refusal} the sparse input of {sparse[0]!r} has no batch axis along which to join "
            "calls. Use run_async."
        )
    if model.traits.has_parts:  # It gains a queue, in which its calls run singly.
        return
    verdict = ask(model, usual_question(model.inputs, model.outputs), model.findings)
    rowed = (spec for key, spec in model.outputs.items() if key not in verdict.shared)
    if fixed := [spec for spec in rowed if not has_batch_axis(spec.shape)]:
        raise InvalidArgumentError(
            f"{refusal} these outputs have no batch axis (a first axis of any size): "
            f"{listing(fixed)}. Load it with outputs= that have one, or use run_async."
        )
    # A model with state still gains a queue, in which its calls run singly.
    if check and verdict.kind == "dependent" and not model.traits.changes_state:
        raise InvalidArgumentError(
            f"{refusal} a row's result depends on the other rows: {verdict.reason}. Use run_async, "
            "or pass check=False if callers may change each other's results."
        )


def _fail(requests: list[Request], error: BaseException) -> None:
    for request in requests:
        # Raising changes an exception, so threads must not share one.
        own = type(error)(*error.args) if isinstance(error, Error) else error
        with suppress(InvalidStateError):
            request.future.set_exception(own)
