"""Every Python thread that tfc starts. The kernels have theirs in native/src/threads.c.

They are daemons, unlike those of `concurrent.futures`, so an endless run cannot hold up exit.
"""

from __future__ import annotations

import _thread
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from tfc.scoped_effects import renew_after_fork

if TYPE_CHECKING:
    from concurrent.futures import Future

_T = TypeVar("_T")
_IDLE_SECONDS = 10
# Where a signal does not interrupt a lock (Windows), Python handles it between two waits.
_WAIT_SECONDS = 0.1


def start_daemon(job: Callable[[], object]) -> None:
    """Run `job` in a thread of its own. Raises `RuntimeError` while the interpreter shuts down."""
    threading.Thread(target=job, name="tfc-helper", daemon=True).start()


def start_from_finalizer(job: Callable[[], object]) -> None:
    """Run `job` in a new thread. A finalizer may run under any lock, so this takes none."""
    with suppress(RuntimeError):  # The interpreter is shutting down.
        _thread.start_new_thread(job, ())


class Pool:
    """A pool that starts threads as needed, up to `limit`, and ends those that stay idle."""

    def __init__(self, limit: float = float("inf")) -> None:
        self._limit = limit
        self._reset()
        renew_after_fork(self, Pool._reset)

    def _reset(self) -> None:
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(
        self, job: Callable[[], Any], done: Callable[[Any, BaseException | None], object]
    ) -> None:
        """Run `job` in a worker, then call `done(result, error)` there."""
        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._limit:
                start_daemon(self._serve)
                self._threads += 1
            self._unfinished += 1
            self._jobs.put((job, done))

    @property
    def is_idle(self) -> bool:
        """Whether no job is queued or running."""
        return not self._unfinished

    def dismiss(self) -> None:
        """Have each thread end as soon as it is idle."""
        for _ in range(self._threads):
            self._jobs.put(None)

    def _serve(self) -> None:
        while True:
            if not self._do_next():
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return

    def _do_next(self) -> bool:
        try:
            task = self._jobs.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            return False
        if task is None:
            return False
        job, done = task
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = job(), None
        except BaseException as error:
            outcome = None, error
        with self._lock:
            self._unfinished -= 1
        done(*outcome)
        del outcome  # An error's traceback refers back to this frame.
        return True


_for_waiting = Pool()


def in_background(job: Callable[[], _T], pool: Pool = _for_waiting) -> Future[_T]:
    """Start `job` in a helper. Raises `RuntimeError` while the interpreter shuts down.

    Cancelling the future before its turn keeps the job from running, and lets go of it.
    """
    from concurrent.futures import Future

    future: Future[Any] = Future()
    held = [job]
    future.add_done_callback(lambda _: held.clear())

    def done(result: Any, error: BaseException | None) -> None:
        if error is not None:
            future.set_exception(error)
        elif not future.cancelled():
            future.set_result(result)

    pool.submit(lambda: held[0]() if future.set_running_or_notify_cancel() else None, done)
    return future


@contextmanager
def meanwhile(job: Callable[[], object]) -> Iterator[None]:
    """Run `job` during the block, in a thread that is gone after it. Raises the job's error."""
    errors: list[BaseException] = []

    def work() -> None:
        try:
            job()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=work, name="tfc", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # The interpreter is shutting down, or there are too many threads.
        work()
    try:
        yield
    finally:
        if thread.ident is not None:
            thread.join()
    if errors:
        raise errors.pop()


def interruptibly(job: Callable[[], _T]) -> _T:
    """Return `job()`, leaving the main thread free to handle signals such as Ctrl-C meanwhile."""
    if threading.current_thread() is not threading.main_thread():
        return job()
    outcome: list[Any] = []
    finished = threading.Lock()
    finished.acquire()

    def done(result: Any, error: BaseException | None) -> None:
        outcome.extend((result, error))
        finished.release()

    try:
        _for_waiting.submit(job, done)
    except RuntimeError:  # No thread can be started while the interpreter shuts down.
        return job()
    while not finished.acquire(timeout=_WAIT_SECONDS):
        pass
    if outcome[1] is not None:
        raise outcome.pop()
    result: _T = outcome[0]
    return result
