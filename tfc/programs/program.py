"""`Program`: what stands behind a model, a batcher, a watcher and an isolated child.

Nothing here needs a graph or libtensorflow, so a model on LiteRT or in another process fits too.
"""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tfc import workers
from tfc.cores import usable_cores
from tfc.errors import CallError, ClosedError, Error, NotFoundError, did_you_mean, listing
from tfc.handles.convert import Array
from tfc.inputs.specs import Keys, TensorSpec, Traits
from tfc.programs.verdicts import Findings, Question, Verdict
from tfc.runtime.deadline import Deadline
from tfc.runtime.switches import renew_after_fork

if TYPE_CHECKING:
    from concurrent.futures import Future

_T = TypeVar("_T")
Feeds = dict[str, Any]
Results = dict[str, Array]

_MOST_AT_ONCE = 32
_SPARE_THREADS = 2  # Beyond the cores, so that one long run does not hold up the short ones.
_QUICK_SECONDS = 1e-3
_POLL_SECONDS = 0.002


class Calls:
    """Counts the calls in flight. It takes no lock, since a call must cost next to nothing.

    A call first adds its thread to `running` and then reads `refusing`; closing does the reverse.
    """

    __slots__ = ("__weakref__", "cancelled", "refusing", "running")

    def __init__(self) -> None:
        self.running: list[int | None] = []  # None is a call that no thread waits for.
        self.refusing = self.cancelled = False
        renew_after_fork(self, Calls._forget)

    def _forget(self) -> None:
        self.running[:] = [thread for thread in self.running if thread == get_ident()]

    def drain(self) -> None:
        """Wait until the calls have ended, or another thread has cancelled them."""
        # A signal handler that closes the model may have interrupted a call of this very thread.
        own = self.running.count(get_ident())
        while len(self.running) > own and not self.cancelled:
            time.sleep(_POLL_SECONDS)


class Program(ABC):
    """Runs a model on feeds by key, from any number of threads."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    traits: Traits
    # Where there is one input and one output, a shorter way from an array to the result.
    unary: Callable[[Array], Array] | None = None
    noun = "Model"  # What its user holds.
    _pool: workers.Pool | None = None

    def __init__(self, calls: Calls | None = None) -> None:
        self.calls = calls or Calls()
        self._quick_bytes: dict[tuple[Keys, Keys | None], float] = {}

    @abstractmethod
    def run(
        self, feeds: Feeds, outputs: Keys | None = None, timeout: float | None = None
    ) -> Results:
        """Return the outputs by key. It may take longer than `timeout` to give up."""

    def close(self, wait: bool = False) -> None:
        """Refuse new calls, cancel those in flight or `wait` for them, and free everything."""
        self.calls.refusing = True
        try:
            if wait:
                self.calls.drain()
        finally:
            self.calls.cancelled = True
            self._release()

    def _release(self) -> None:
        """Cancel the runs in flight, and let go of threads and memory. It may be called twice."""
        self.unary = None
        if self._pool is not None:
            self._pool.dismiss()

    @contextmanager
    def counted(self) -> Iterator[None]:
        """Have `close(wait=True)` wait for the block. Raises `ClosedError`."""
        running = self.calls.running
        try:
            running.append(get_ident())
            if self.calls.refusing:
                raise self.refusal()
            yield
        finally:
            running.remove(get_ident())

    def run_counted(
        self, feeds: Feeds, timeout: float | None = None, outputs: Keys | None = None
    ) -> Results:
        """`run` for a caller other than the front: counted, and over by the time-out."""
        with self.counted():
            if timeout is None:
                return self.run(feeds, outputs)
            return self.run_in_time(feeds, outputs, Deadline(timeout))

    def refusal(self) -> ClosedError:
        """Return the error for a call that comes after `close`."""
        return ClosedError(f"this {self.noun} of {self.traits.label} is closed; make a new one")

    def spec(self, name: str) -> TensorSpec:
        """Describe what a key, or a tensor's name, accepts. Raises `NotFoundError`."""
        if name not in self.inputs:
            raise NotFoundError(
                f"no input named {name!r} in {self.traits.label}.{did_you_mean(name, self.inputs)} "
                f"The inputs are: {listing(self.inputs)}."
            )
        return self.inputs[name]

    def follow_rows(self, question: Question) -> Verdict:
        """Tell from the graph whether the rows of such a call are independent."""
        return Verdict("unknown", "it has no graph to follow its rows through")

    @cached_property
    def findings(self) -> Findings:
        """What batching has found out."""
        return Findings()

    def prepare(self, inputs: Keys | None = None) -> None:  # noqa: B027
        """Build the kernels for a call with these inputs, or the required ones, and run no op."""

    def warm_up(self, example: Feeds | None) -> None:
        """Pay the cost of the first run. No state changes."""
        self.prepare(None if example is None else tuple(example))
        if self.traits.changes_state:
            return
        specs = [self.inputs[key] for key in self.traits.required]
        if example is not None:
            self.run(example)
        # Made-up values could keep a loop going, and made-up sizes need not suit the model.
        elif not self.traits.may_wait and all(map(_only_batch_is_open, specs)):
            with suppress(Error):
                self.run({spec.name: _zeros(spec) for spec in specs})

    def reset_states(self) -> None:  # noqa: B027
        """Set the state of recurrent layers to zero."""

    def is_bounded(self, inputs: Keys, outputs: Keys | None) -> bool:
        """Whether inputs that are no larger cannot make such a run much longer."""
        return False

    def run_in_time(self, feeds: Feeds, outputs: Keys | None, deadline: Deadline) -> Results:
        """`run`, but over by the deadline, though no library can stop within an op."""
        # A caller must be able to count on the state once its call is over.
        if self.traits.changes_state:
            return self.run(feeds, outputs, deadline.remaining())
        way = tuple(feeds), outputs
        size = sum([x.nbytes if type(x) is np.ndarray else math.inf for x in feeds.values()])
        if size <= self._quick_bytes.get(way, -1):  # That is not worth the trip to another thread.
            deadline.remaining()
            return self.run(feeds, outputs)
        start = time.monotonic()
        try:
            future = self.submit(feeds, outputs, deadline)
        except RuntimeError:  # No thread can be started while the interpreter shuts down.
            return self.run(feeds, outputs, deadline.remaining())
        try:
            results = deadline.wait(future)
        finally:
            del future  # An error's traceback refers back to this frame.
        if time.monotonic() - start < _QUICK_SECONDS and size < math.inf and self.is_bounded(*way):
            self._quick_bytes[way] = size
        return results

    def submit(self, feeds: Feeds, outputs: Keys | None, deadline: Deadline) -> Future[Results]:
        """Queue a run for this model's own threads, which no other model can hold up."""
        if self._pool is None:
            # More runs at once than cores only make each one late, unless they wait for something.
            most = math.inf if self.traits.may_wait else usable_cores() + _SPARE_THREADS
            pool = workers.Pool(min(most, _MOST_AT_ONCE))
            self._pool = self._pool or pool
        return workers.in_background(
            lambda: self.run(feeds, outputs, deadline.remaining()), self._pool
        )


class Around(Program):
    """A program that hands its runs to `inner`, and is whatever that is at the moment."""

    def __init__(self, inner: Program) -> None:
        super().__init__()
        self.inner = inner

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:  # type: ignore[override]
        return self.inner.inputs

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:  # type: ignore[override]
        return self.inner.outputs

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return self.inner.traits

    @property
    def findings(self) -> Findings:
        return self.inner.findings

    def spec(self, name: str) -> TensorSpec:
        return self.inputs.get(name) or self.on_inner(lambda inner: inner.spec(name))

    def follow_rows(self, question: Question) -> Verdict:
        return self.on_inner(lambda inner: inner.follow_rows(question))

    def warm_up(self, example: Feeds | None) -> None:
        self.on_inner(lambda inner: inner.warm_up(example))

    def reset_states(self) -> None:
        self.on_inner(lambda inner: inner.reset_states())

    def run_inner(self, feeds: Feeds, outputs: Keys | None, timeout: float | None) -> Results:
        """Run `inner`, for no longer than `timeout`."""
        return self.on_inner(lambda inner: inner.run_counted(feeds, timeout, outputs))

    def on_inner(self, job: Callable[[Program], _T]) -> _T:
        """One that has just been replaced refuses a call before any of it has run."""
        while True:
            inner = self.inner
            try:
                with inner.counted():
                    return job(inner)
            except ClosedError:
                if self.inner is inner:
                    raise


def unfed_error(inputs: str, training_flags: Mapping[str, str]) -> CallError:
    """Return the error for a call that lacks `inputs`, among which are these flags."""
    advice = (
        f". By default, {name!r} would run dropout or batch norm as in training; for inference it "
        f"is {value}"
        for name, value in training_flags.items()
    )
    return CallError(f"the outputs need a value for {inputs}{''.join(advice)}")


def _only_batch_is_open(spec: TensorSpec) -> bool:
    is_plain = spec.dtype.size > 0 and spec.part_of is None  # Parts must suit each other.
    return is_plain and spec.shape is not None and None not in spec.shape[1:]


def _zeros(spec: TensorSpec) -> Array:
    return np.zeros([1 if size is None else size for size in spec.shape or ()], spec.dtype.numpy)
