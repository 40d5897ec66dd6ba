"""Running a model in a child process, one call at a time, and replacing a child that is lost."""

from __future__ import annotations

import math
import os
import pickle
import threading
import time
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tfc import workers
from tfc.errors import (
    AbortedError,
    CancelledError,
    FailedPreconditionError,
    ResourceExhaustedError,
)
from tfc.formats.fingerprints import Fingerprint, refuse_change
from tfc.handles.convert import to_array
from tfc.inputs.specs import Keys, TensorSpec, as_real
from tfc.programs.program import Program, Results
from tfc.programs.verdicts import Question, Verdict
from tfc.runtime.deadline import Deadline
from tfc.runtime.switches import renew_after_fork
from tfc.serving.child import Facts, State
from tfc.serving.process import ChildGone, ChildProcess

_PLAIN_VALUES = (list, tuple, int, float, complex, str, bytes)
_MOST_GRACE_SECONDS = 1.0
_RESET = (
    "The state that earlier calls gave its variables and tables is lost. Call reset_states() to go "
    "on from the values that it was loaded with."
)


class Supervisor(Program):
    """Loads `source` in a child. One call at a time means that a crash hits no other call."""

    noun = "IsolatedModel"
    _child: ChildProcess | None = None

    def __init__(
        self,
        source: str | bytes,
        arguments: dict[str, Any],
        files: Fingerprint | None,
        state: State,
    ) -> None:
        super().__init__()
        self.source, self.arguments = source, arguments
        self._files, self._first_state = files, state
        self._state_is_lost = False
        self._environment = dict(os.environ)
        self._queue = self._pool = workers.Pool(limit=1)
        self._warm_ups: list[dict[str, Any] | None] = []  # The last one, for each new child.
        self._inner_specs: dict[str, TensorSpec] = {}
        self._usual_seconds = 0.0
        self._is_closed = False
        self._forget_child()
        child = self._child = ChildProcess(self._environment)
        self.facts = self._load(child)
        self.inputs, self.outputs, self.traits = self.facts[:3]
        # A new child must get this very model, also after a newer one has appeared beside it.
        place = self.facts.place
        self.source = place.origin or source
        self.arguments = {**arguments, "checkpoint": place.checkpoint}
        self._files, self._first_state = self.facts.files, state or self.facts.state
        self.restarts = 0
        renew_after_fork(self, Supervisor._forget_child)

    def _forget_child(self) -> None:
        """A forked host starts a child of its own when it needs one."""
        self._turn = threading.Lock()
        self._state_is_lost |= self._child is not None and self._child.has_own_state
        self._child = None
        self._loading: futures.Future[None] | None = None

    @property
    def pid(self) -> int | None:
        child = self._child
        return None if child is None else child.pid

    def spec(self, name: str) -> TensorSpec:
        spec = self.inputs.get(name) or self._inner_specs.get(name)
        if spec is None:
            spec = self._inner_specs[name] = self._ask(Deadline(), "spec", name)
        return spec

    def follow_rows(self, question: Question) -> Verdict:
        verdict: Verdict = self._ask(Deadline(), "follow_rows", question)
        return verdict

    def run(
        self, feeds: dict[str, Any], outputs: Keys | None = None, timeout: float | None = None
    ) -> Results:
        return self.run_in_time(feeds, outputs, Deadline(timeout))

    def run_in_time(
        self, feeds: dict[str, Any], outputs: Keys | None, deadline: Deadline
    ) -> Results:
        results: Results = self._ask(deadline, "run", self._portable(feeds), outputs)
        return results

    def submit(
        self, feeds: dict[str, Any], outputs: Keys | None, deadline: Deadline
    ) -> futures.Future[Results]:
        def job() -> Any:
            return self._ask_in_turn(deadline, "run", self._portable(feeds), outputs)

        return workers.in_background(job, self._queue)

    def warm_up(self, example: dict[str, Any] | None) -> None:
        example = None if example is None else self._portable(example)
        self._ask(Deadline(), "warm_up", example)
        self._warm_ups = [example]

    def state(self) -> State:
        """Return the variables and tables, unless the files give them."""
        child = self._child
        if self._state_is_lost or (child is not None and child.has_own_state):
            state: State = self._ask(Deadline(), "state")
            return state
        return self._first_state

    def reset_states(self) -> None:
        """If the state was lost, or turns out to be, go on from that of the first child."""
        if not self._state_is_lost:
            with suppress(FailedPreconditionError, AbortedError):
                self._ask(Deadline(), "reset_states")
                return
        with self._turn:
            self._state_is_lost = False
        self._ask(Deadline(), "reset_states")

    def _release(self) -> None:
        self._is_closed = True
        child, self._child = self._child, None
        if child is not None:
            self._state_is_lost |= child.has_own_state
            child.kill()
        self._queue.dismiss()

    def _portable(self, feeds: dict[str, Any]) -> dict[str, Any]:
        """The child gets arrays, so that it need not import the library of a value's class."""
        portable = {}
        for key, value in feeds.items():
            spec = self.inputs.get(key)
            is_numeric = type(value) is np.ndarray and not value.dtype.hasobject
            if not is_numeric and (spec is not None or type(value) not in _PLAIN_VALUES):
                value = as_real(value, spec) if spec else value
                value = to_array(value, spec and spec.dtype, f"input {key!r}")[0]
            portable[key] = value
        return portable

    def _ask(self, deadline: Deadline, method: str, *arguments: object) -> Any:
        """A lone caller talks to the child itself. Others queue, so that none is overtaken."""
        if self._queue.is_idle and self._turn.acquire(blocking=False):
            return self._ask_and_pass_turn(deadline, method, arguments)
        job = partial(self._ask_in_turn, deadline, method, *arguments)
        return deadline.wait(workers.in_background(job, self._queue))

    def _ask_in_turn(self, deadline: Deadline, method: str, *arguments: object) -> Any:
        self._turn.acquire()
        return self._ask_and_pass_turn(deadline, method, arguments)

    def _ask_and_pass_turn(
        self, deadline: Deadline, method: str, arguments: tuple[object, ...]
    ) -> Any:
        has_turn = True
        try:
            child, start, answer = self._exchange(deadline, method, arguments)
            if answer is None:
                # A call that began late is not stuck, and a new child would cost many more calls.
                end = start + min(2 * self._usual_seconds, _MOST_GRACE_SECONDS)
                if end > deadline.end:
                    workers.start_daemon(partial(self._await_and_pass_turn, child, end))
                    has_turn = False
                else:
                    self._replace(child)
                raise deadline.error(started=True)
            result, error = answer
            if error is not None:
                raise type(error)(*error.args)
            if method == "run":
                self._usual_seconds = max(time.monotonic() - start, 0.9 * self._usual_seconds)
            return result
        finally:
            if has_turn:
                self._turn.release()

    def _exchange(
        self, deadline: Deadline, method: str, arguments: tuple[object, ...]
    ) -> tuple[ChildProcess, float, tuple[Any, Exception | None] | None]:
        """Return the child, the time at which it was asked, and its answer if that came in time."""
        may_retry = True
        while True:
            child = self._ready_child(deadline)
            start = time.monotonic()
            if start >= deadline.end:
                raise deadline.error(started=False)
            try:
                child.send(method, *arguments)
                return child, start, child.receive(deadline.end)
            except ChildGone as gone:
                self._replace(child)
                if self._is_closed:
                    raise CancelledError(
                        f"{self.traits.label} was closed during this call"
                    ) from None
                if gone.took_request or not may_retry:
                    then = _RESET if self._state_is_lost else "The next call gets a new process."
                    raise AbortedError(
                        f"the process that runs {self.traits.label} {gone} during this call; its "
                        f"last words are on standard error. {then}"
                    ) from None
                may_retry = False  # It was lost while idle, which is no fault of this call.
            except ResourceExhaustedError:
                raise
            except BaseException:  # Ctrl-C. The child's answer must not reach the next call.
                self._replace(child)
                raise

    def _await_and_pass_turn(self, child: ChildProcess, end: float) -> None:
        answer = None
        try:
            with suppress(ChildGone):
                answer = child.receive(end)
            if answer is None:
                self._replace(child)
        finally:
            self._turn.release()

    def _ready_child(self, deadline: Deadline, *, may_retry: bool = True) -> ChildProcess:
        if self._state_is_lost and not self._is_closed:
            raise FailedPreconditionError(
                f"{self.traits.label} has a new process, after a time-out, a crash, Ctrl-C or a "
                f"fork. {_RESET}"
            )
        if self._child is None and not self._is_closed:
            self._start()
        child, loading = self._child, self._loading
        if loading is not None:
            if not futures.wait([loading], deadline.remaining()).done:
                raise deadline.error(started=False)  # The child goes on loading for the next call.
            self._loading = None
            if (error := loading.exception()) is not None and not self._is_closed:
                self._child = None
                if isinstance(error, AbortedError) and may_retry:
                    return self._ready_child(deadline, may_retry=False)
                raise error
        if child is None or self._is_closed:
            raise self.refusal()
        return child

    def _replace(self, child: ChildProcess) -> None:
        self._state_is_lost |= child.has_own_state
        child.kill()
        self._child = None
        if not self._is_closed:
            self.restarts += 1
            with suppress(ResourceExhaustedError, RuntimeError):  # The next call tries again.
                self._start()

    def _start(self) -> None:
        child = ChildProcess(self._environment)
        self._loading = workers.in_background(partial(self._load_again, child))
        self._child = child
        if self._is_closed:  # Another thread has just closed the model.
            self._release()

    def _load_again(self, child: ChildProcess) -> None:
        try:
            refuse_change(self.facts.files.change())
            self._load(child)
            for example in self._warm_ups:
                _request(child, "warm_up", example)
        except BaseException:
            child.kill()
            raise

    def _load(self, child: ChildProcess) -> Facts:
        try:
            given = self.source, pickled(self.arguments), self._files, self._first_state
            facts: Facts = _request(child, "load", *given)
        except BaseException:
            child.kill()
            raise
        return facts


def _request(child: ChildProcess, method: str, *arguments: object) -> Any:
    """Make a request that is part of loading."""
    try:
        child.send(method, *arguments)
        result, error = child.receive(math.inf) or (None, None)
    except ChildGone as gone:
        raise AbortedError(
            f"the isolated model's process {gone} while loading; its last words are on standard "
            "error"
        ) from None
    if error is not None:
        raise error
    return result


def pickled(arguments: dict[str, Any]) -> bytes:
    """Return the arguments of `load` for another process. Functions go by value if they can."""
    dumps = pickle.dumps
    if arguments.get("custom_layers"):
        with suppress(ImportError):
            from cloudpickle import dumps  # type: ignore[no-redef]
    try:
        return dumps(arguments)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(
            f"isolated=True sends load's arguments to another process, but {error}. Define "
            "functions in a module that can be imported, or install cloudpickle."
        ) from None
