"""The ways to call a model, which a `Model` shares with everything that stands in for one."""

from __future__ import annotations

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from tfc.errors import ClosedError, InvalidArgumentError, NotFoundError, listing
from tfc.handles.convert import Array
from tfc.models.arguments import Names, as_names
from tfc.models.base_runner import BaseRunner, Keys, Results, RunTraits
from tfc.models.signature import TensorSpec
from tfc.runtime.deadline import Deadline
from tfc.runtime.switches import renew_after_fork

if TYPE_CHECKING:
    from tfc.graphdef.features import Feature
    from tfc.models.batches import BatchResult
    from tfc.programs.judging import Findings
    from tfc.programs.verdicts import Question, Verdict
    from tfc.serving.batching import Batcher

_Self = TypeVar("_Self", bound="ModelFront")
_POLL_SECONDS = 0.002


class Calls:
    """Counts the calls in flight. It takes no lock, since a call must cost next to nothing.

    A call first appends to `running` and then reads `refusing`; closing does the reverse.
    """

    __slots__ = ("__weakref__", "cancelled", "refusing", "running")

    def __init__(self) -> None:
        self.running: list[None] = []
        self.refusing = self.cancelled = False
        renew_after_fork(self, Calls._forget)

    def _forget(self) -> None:
        self.running.clear()

    def drain(self) -> None:
        """Wait until the calls have ended, or another thread has cancelled them."""
        # A signal handler that closes the model may have interrupted a call of this very thread.
        own = 0
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame.f_code.co_name in ("__call__", "run", "warm_up"):
                own += frame.f_locals.get("running") is self.running
            frame = frame.f_back
        while len(self.running) > own and not self.cancelled:
            time.sleep(_POLL_SECONDS)


class ModelFront(ABC):
    """What a `Model`, a `Batcher`, a `Watcher` and an `IsolatedModel` have in common."""

    _runner: BaseRunner
    _calls: Calls

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """The `TensorSpec` of each input by key, in order."""
        return self._runner.input_specs

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        """The `TensorSpec` of each output by key, in order."""
        return self._runner.output_specs

    @property
    def required_inputs(self) -> tuple[str, ...]:
        """The keys of the inputs that a call must give; the others have defaults."""
        return self._runner.required

    @property
    def features(self) -> Mapping[str, tuple[Feature, ...]]:
        """For each input that takes `tf.Example`s, the name, dtype and shape of its features."""
        return self._runner.features

    @property
    @abstractmethod
    def path(self) -> str | None:
        """The absolute path of the file or folder that was opened; None for bytes."""

    @property
    @abstractmethod
    def version(self) -> int | None:
        """The number that names the model's folder or file, as in "models/7"; else None."""

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        """Run on inputs given in order or by key. Returns one array, or a tuple of several.

        Inputs with a default may be left out. Raises as `run` does.
        """
        running = self._calls.running
        try:
            running.append(None)
            if self._calls.refusing:
                raise self._refusal()
            return self._runner.call(*self._runner.as_arguments(values, named))
        finally:
            running.pop()

    def run(
        self, feeds: Any = None, outputs: Names = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """Run on a mapping of inputs or on a table, and return the outputs by key.

        Any tensor or layer may be named in `feeds` or `outputs`. Raises `NotFoundError` for an
        unknown name, `InvalidArgumentError` for a missing input or a wrong shape or dtype, and
        `DeadlineExceededError` when `timeout` seconds have passed since the call, waiting included.
        """
        deadline = None if timeout is None else Deadline(timeout)
        runner, running = self._runner, self._calls.running
        try:
            running.append(None)
            if self._calls.refusing:
                raise self._refusal()
            if type(feeds) is not dict or runner.features:
                feeds = runner.as_feeds(feeds)
            wanted = None if outputs is None else _keys(outputs)
            try:
                if deadline is None:
                    return runner.run(feeds, wanted)
                return runner.run_in_time(dict(feeds), wanted, deadline)
            except (InvalidArgumentError, NotFoundError):
                # Only now is a dict looked at as columns, so that one of arrays pays nothing.
                columns = runner.as_feeds(feeds)
                if all(key in columns and columns[key] is feeds[key] for key in feeds):
                    raise
            if deadline is None:
                return runner.run(columns, wanted)
            return runner.run_in_time(columns, wanted, deadline)
        finally:
            running.pop()

    async def run_async(
        self, feeds: Any = None, outputs: Names = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """`run` in one of this model's own threads.

        A call that is cancelled or times out before its turn does not run. A cancelled run that has
        started goes on until it ends.
        """
        deadline = Deadline(timeout)
        runner, running = self._runner, self._calls.running
        try:
            running.append(None)
            if self._calls.refusing:
                raise self._refusal()
            wanted = None if outputs is None else _keys(outputs)
            future = runner.submit(runner.as_feeds(feeds), wanted, deadline)
        except BaseException:
            running.pop()
            raise
        # Not when this coroutine resumes: the event loop may be the one that waits in `close`.
        future.add_done_callback(lambda _: running.pop())
        try:
            return await deadline.wait_async(future)
        finally:
            del future  # An error's traceback refers back to this frame.

    def run_batches(
        self,
        items: Iterable[Any],
        batch_size: int | None = None,
        *,
        read: Callable[[Any], Any] | None = None,
        errors: str = "keep",
        progress: bool = False,
    ) -> Iterator[BatchResult]:
        """Lazily yield a `BatchResult` for each item, in order, holding one batch at a time.

        An item is what `run` takes, or something that `read` turns into that, such as a path. With
        `batch_size`, items are single examples without a batch axis, and are stacked; a scalar
        input is passed once. Items that would change each other's results run singly. If `items`
        is a table, its rows are the items. A failing item gets its `error` set; `errors="raise"`
        raises it. `progress` draws a bar on a terminal.
        """
        from tfc.models.batches import run_batches

        return run_batches(Forwarder(self), items, batch_size, read, errors, progress)

    def warm_up(self, feeds: Any = None) -> None:
        """Pay the cost of the first run now, on example `feeds` or on zeros. No state changes."""
        runner, running = self._runner, self._calls.running
        try:
            running.append(None)
            if self._calls.refusing:
                raise self._refusal()
            runner.warm_up(None if feeds is None else runner.as_feeds(feeds))
        finally:
            running.pop()

    def batched(
        self,
        max_batch_size: int = 32,
        max_wait: float = 0.002,
        max_queue: int = 1024,
        *,
        check: bool = True,
    ) -> Batcher:
        """Return a `Batcher`, which is called as this model is and joins concurrent calls.

        A batch has up to `max_batch_size` rows, and waits up to `max_wait` seconds to fill. A call
        that finds `max_queue` others waiting raises `ResourceExhaustedError`. Raises
        `InvalidArgumentError` if an output has no batch axis, or if the graph shows that a row's
        result depends on the other rows. Where that shows only later, calls run singly.
        `check=False` joins them all the same.
        """
        from tfc.serving.batching import Batcher

        return Batcher(self, max_batch_size, max_wait, max_queue, check, not check)

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._calls.refusing

    def close(self, wait: bool = False) -> None:
        """Refuse new calls with `ClosedError`, and free what this object holds.

        The calls in flight or queued are cancelled, or with `wait` they finish first.
        """
        calls = self._calls
        calls.refusing = True
        try:
            if wait:
                calls.drain()
        finally:
            calls.cancelled = True
            self._release()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        specs = f"{listing(self.inputs.values())} -> {listing(self.outputs.values())}"
        state = "closed" if self.closed else specs
        return f"<tfc.{type(self).__name__} {self._runner.label}: {state}>"

    def _release(self) -> None:
        """Cancel the runs in flight and free everything. It may be called twice."""
        self._runner.release()

    def _refusal(self) -> ClosedError:
        return ClosedError(
            f"this {type(self).__name__} of {self._runner.label} is closed; make a new one"
        )


class Forwarder(BaseRunner):
    """Runs by way of the front of `model`, so that its `close(wait=True)` knows of each run."""

    def __init__(self, model: ModelFront) -> None:
        self.model = model

    @property
    def label(self) -> str:
        return runner_of(self.model).label

    @property
    def input_specs(self) -> Mapping[str, TensorSpec]:
        return self.model.inputs

    @property
    def output_specs(self) -> Mapping[str, TensorSpec]:
        return self.model.outputs

    @property
    def required(self) -> Keys:
        return runner_of(self.model).required

    @property
    def traits(self) -> RunTraits:
        return runner_of(self.model).traits

    @property
    def features(self) -> Mapping[str, tuple[Feature, ...]]:
        return runner_of(self.model).features

    @property
    def findings(self) -> Findings:
        return runner_of(self.model).findings

    def follow_rows(self, question: Question) -> Verdict:
        if self.model.closed:
            raise self.model._refusal()
        return runner_of(self.model).follow_rows(question)

    def spec(self, name: str) -> TensorSpec:
        return runner_of(self.model).spec(name)

    def run(
        self, feeds: dict[str, Any], outputs: Keys | None = None, timeout: float | None = None
    ) -> Results:
        return self.model.run(feeds, outputs, timeout)

    def warm_up(self, example: dict[str, Any] | None) -> None:
        self.model.warm_up(example)


def runner_of(model: ModelFront) -> BaseRunner:
    """Return what stands behind `model`. For tfc's other layers."""
    return model._runner


def _keys(outputs: Names) -> Keys:
    return tuple(as_names(outputs, "outputs") or ())
