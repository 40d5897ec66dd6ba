"""Running a flatbuffer, from any number of threads."""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfc.cores import usable_cores
from tfc.errors import (
    CallError,
    CancelledError,
    ClosedError,
    DeadlineExceededError,
    InvalidArgumentError,
)
from tfc.lite import library, reading, shapes
from tfc.lite.flatbuffer import Array, Flatbuffer
from tfc.lite.instance import Instance, Settings, Timing
from tfc.lite.shapes import Plan, Shapes
from tfc.lite.storage import Held, PackedWeights, Region
from tfc.scoped_effects import renew_after_fork
from tfc.workers import start_daemon

LEAST_SHARED_BYTES = 2**18  # A smaller model is packed again sooner than a file is made for it.
_LEAST_PARALLEL_WORK = 2**21  # Multiply-adds. Less is done before another thread has woken.
_SLOWEST_RATE = 1e8  # Multiply-adds a second. What ends in time even so needs no second thread.
_MOST_PLANS = 256
# Of the idle instances for other shapes, these many stay, if their largest tensors sum to so few.
_MOST_KEPT, _MOST_KEPT_ELEMENTS = 8, 2**22
_WAIT_SECONDS = 0.1


class _Watch:
    """Tells a looping run when to stop."""

    def __init__(self) -> None:
        self.deadline = math.inf
        self.interruption: BaseException | None = None
        self.is_closed = False

    def should_stop(self) -> bool:
        return self.is_closed or time.monotonic() > self.deadline

    def caught(self, error: BaseException) -> None:
        self.interruption = error


class Interpreter:
    """Runs the first signature of a flatbuffer that tfc wrote. `foreign.for_calls` adapts others.

    Each call in flight has a compiled model of its own, and all map one file of packed weights:
    `packed`, if `store_packed` wrote it for this model and machine, or else a new one. `threads`
    is the most that one call uses.
    """

    def __init__(
        self,
        source: Flatbuffer | bytes | Region | Held,
        *,
        name: str = "the model",
        threads: int | None = None,
        packed: str | None = None,
    ) -> None:
        held = source if isinstance(source, Held) else Held.of(source)
        contents = self._contents = reading.contents(held.mapped(), name)
        self.signature, self.inputs = contents.signature, contents.inputs
        self.outputs = contents.outputs[: contents.results]
        self.is_stateful = contents.is_stateful
        self.threads = threads or usable_cores()
        weights = PackedWeights(held) if held.size >= LEAST_SHARED_BYTES else None
        self._files: tuple[Held, PackedWeights | None] | None = held, weights
        self.lacks_packed = weights is not None and not (packed and weights.adopt(packed))
        self._loops = contents.loops
        self._plans: dict[Shapes, Plan] = {}
        # More calls at once than this gain nothing, and each holds memory.
        self._most_running = 1 if self.is_stateful else max(4, 2 * usable_cores())
        self._start_afresh()
        # XNNPACK's threads stay in the parent, so a child compiles again, from the same files.
        renew_after_fork(self, Interpreter._start_afresh)

    def _start_afresh(self) -> None:
        self._idle: deque[Instance] = deque(maxlen=None if self._files else 0)
        self._instances = weakref.WeakKeyDictionary[Instance, _Watch]()
        self._changed, self._compiling = threading.Condition(), threading.Lock()
        self._waiting = self._promised = self._generation = 0

    def run(self, inputs: Sequence[Array], timeout: float | None = None) -> list[Array]:
        """Return new arrays for `outputs`. The `inputs` are arrays of the right types, in order.

        Raises `InvalidArgumentError` for a wrong shape or an index out of range, `ClosedError`,
        and `DeadlineExceededError` after `timeout` seconds.
        """
        given = tuple([x.shape for x in inputs])
        if timeout is not None or self._loops:
            return self._run_watched(inputs, given, timeout)
        try:
            instance: Instance | None = self._idle.pop()
        except IndexError:
            instance = None
        if instance is None or instance.shapes != given:
            if instance is not None:
                self._release(instance)
            return self._run_watched(inputs, given, None)
        try:
            return instance.run(inputs)
        finally:
            self._release(instance)

    def prepare(self) -> None:
        """Compile and pack the weights now, if the model tells shapes to do that with."""
        formulas = self._contents.formulas
        if self._instances:
            return
        if formulas is None:
            self._release(self._compile(self._settings(Plan()), Plan()))
        elif formulas["example"] is not None:
            plan = self._plan(tuple(map(tuple, formulas["example"])))
            self._release(self._compile(self._settings(plan), plan))

    def store_packed(self, path: str) -> None:
        """Write the packed weights to `path` and `path.label`, and map them from there."""
        _, weights = self._opened()
        if weights is not None and not weights.is_written:
            self.prepare()
        if weights is not None and weights.is_written:
            with self._compiling:
                weights.store(path)
                self.lacks_packed = not weights.adopt(path)
            if not self.is_stateful:
                self._idle.clear()

    def profile(self, inputs: Sequence[Array]) -> list[Timing]:
        """Return the time of each kernel of a call, in order. It leaves the model's state alone."""
        given = tuple(x.shape for x in inputs)
        plan = self._plan(given)
        if _gives_nothing(plan):
            return []
        instance = self._compile(self._settings(plan), plan, profiled=True)
        instance.resize(given, plan.outputs)
        return instance.profile(inputs)

    def reset(self) -> None:
        """Give a stateful model its first state again, once the call in flight has ended."""
        with self._changed:
            self._idle.clear()
            self._instances.clear()
            self._generation += 1

    def close(self) -> None:
        """Free the memory. A call in flight ends first, or is cancelled if the model loops."""
        with self._changed:
            self._files, self._idle = None, deque(maxlen=0)
            for watch in self._instances.values():
                watch.is_closed = True
            self._changed.notify_all()
        library.return_memory()

    def __enter__(self) -> Interpreter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _opened(self) -> tuple[Held, PackedWeights | None]:
        if (found := self._files) is None:
            raise ClosedError(f"{self._contents.name} is closed")
        return found

    def _plan(self, given: Shapes) -> Plan:
        self._opened()
        if (plan := self._plans.get(given)) is not None:
            return plan
        formulas = self._contents.formulas
        if len(given) != (count := len(formulas["inputs"] if formulas else self.inputs)):
            raise CallError(f"{self._contents.name} takes {count} inputs, not {len(given)}")
        plan = shapes.plan(formulas, given) if formulas else _checked(self.inputs, given)
        if len(self._plans) >= _MOST_PLANS:
            self._plans = {}
        self._plans[given] = plan
        return plan

    def _settings(self, plan: Plan) -> Settings:
        # A stateful model has one instance for life.
        if plan.is_empty and not self.is_stateful:
            return Settings(tuple(plan.values), 1, is_empty=True)
        is_small = plan.work is not None and plan.work < _LEAST_PARALLEL_WORK
        return Settings(plan.constants, 1 if is_small else self.threads, is_empty=False)

    def _compile(self, settings: Settings, plan: Plan, profiled: bool = False) -> Instance:
        (held, weights), contents = self._opened(), self._contents
        patches = shapes.patches(contents.formulas, plan) if contents.formulas else []
        # With an empty tensor XNNPACK takes other ops, and may look for other weights.
        if weights is None or settings.is_empty:
            instance = Instance(held.mapped(), contents, settings, patches, None, profiled)
        else:
            data = held.mapped()
            with self._compiling, weights.path() as path:
                instance = Instance(data, contents, settings, patches, path, profiled)
            held.forget(data, max((position + 4 for position, _ in patches), default=0))
        watch = _Watch()
        if self._loops:
            instance.watch(watch.should_stop, watch.caught)
        if not profiled:
            with self._changed:
                watch.is_closed = self._files is None
                self._instances[instance] = watch
        return instance

    def _release(self, instance: Instance) -> None:
        if not self._generation or instance in self._instances:
            self._idle.append(instance)
        if self._waiting:
            with self._changed:
                self._changed.notify()

    def _take(self, given: Shapes, plan: Plan, deadline: float) -> Instance:
        """Return an instance that is ready for these shapes, and that no other call has."""
        settings = self._settings(plan)
        with self._changed:
            while (instance := self._take_idle(given, settings)) is None:
                self._opened()
                if len(self._instances) - len(self._idle) + self._promised < self._most_running:
                    self._promised += 1
                    self._drop_oldest()
                    break
                self._waiting += 1
                try:
                    self._changed.wait(0 if self._idle else _left(deadline))
                finally:
                    self._waiting -= 1
        if instance is None:
            try:
                instance = self._compile(settings, plan)
            finally:
                with self._changed:
                    self._promised -= 1
        if instance.shapes != given:
            try:
                instance.resize(given, plan.outputs)
            except BaseException:
                self._release(instance)
                raise
            instance.largest = max(instance.largest, plan.largest)
        return instance

    def _take_idle(self, given: Shapes, settings: Settings) -> Instance | None:
        fitting = [x for x in list(self._idle)[::-1] if x.settings == settings]
        for instance in sorted(fitting, key=lambda x: x.shapes != given):
            with suppress(ValueError, IndexError):  # `run` takes one without the lock.
                self._idle.remove(instance)
                return instance
        return None

    def _drop_oldest(self) -> None:
        with suppress(IndexError):
            while len(idle := list(self._idle)) >= _MOST_KEPT or (
                len(idle) > 1 and sum(x.largest for x in idle) > _MOST_KEPT_ELEMENTS
            ):
                del self._instances[self._idle.popleft()]

    def _run_watched(
        self, inputs: Sequence[Array], given: Shapes, timeout: float | None
    ) -> list[Array]:
        plan = self._plan(given)
        if plan.outputs is not None and _gives_nothing(plan):
            return [np.empty(s, x.dtype) for s, x in zip(plan.outputs, self.outputs, strict=False)]
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        if timeout is None or (plan.work is not None and plan.work < timeout * _SLOWEST_RATE):
            return self._run_here(inputs, given, plan, deadline)
        # XNNPACK cannot be stopped within a run, so a late one ends by itself, in its own thread.
        outcome: list[Any] = []
        finished = threading.Event()

        def work() -> None:
            try:
                outcome.append(self._run_here(inputs, given, plan, deadline))
            except BaseException as error:
                outcome.append(error)
            finished.set()

        start_daemon(work)
        while not outcome:
            finished.wait(_left(deadline))
        if isinstance(outcome[0], BaseException):
            raise outcome.pop()
        return list(outcome[0])

    def _run_here(
        self, inputs: Sequence[Array], given: Shapes, plan: Plan, deadline: float
    ) -> list[Array]:
        instance = self._take(given, plan, deadline)
        watch = self._instances.get(instance) or _Watch()
        try:
            watch.deadline = deadline
            _left(deadline)
            return instance.run(inputs)
        except CancelledError:
            if (interruption := watch.interruption) is not None:
                watch.interruption = None
                raise interruption from None
            _left(deadline)
            raise CancelledError(f"{self._contents.name} was closed during the call") from None
        finally:
            self._release(instance)


def _left(deadline: float) -> float:
    """Return how long to wait before looking again. Raises `DeadlineExceededError`."""
    if (left := deadline - time.monotonic()) <= 0:
        raise DeadlineExceededError("the time-out passed before the call ended")
    return min(left, _WAIT_SECONDS)


def _gives_nothing(plan: Plan) -> bool:
    return plan.outputs is not None and all(0 in shape for shape in plan.outputs)


def _checked(specs: Sequence[reading.Spec], given: Shapes) -> Plan:
    for spec, shape in zip(specs, given, strict=True):
        if len(shape) != len(spec.shape) or any(
            wanted not in (None, size) for wanted, size in zip(spec.shape, shape, strict=True)
        ):
            raise InvalidArgumentError(f"{spec.key!r} must have shape {spec.shape}, not {shape}")
    return Plan(is_empty=any(0 in shape for shape in given))
