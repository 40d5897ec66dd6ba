"""Workers as child processes of this one."""

from __future__ import annotations

import json
import os
import queue
import socket
import subprocess
import time
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from tfc.capi import protos
from tfc.errors import (
    ClosedError,
    DeadlineExceededError,
    InvalidArgumentError,
    UnavailableError,
    from_status,
)
from tfc.runtime.children import python_command
from tfc.runtime.cluster.server import require_consent, server_def
from tfc.runtime.cluster.task import REPORT, serve
from tfc.runtime.options import SessionOptions, resolve
from tfc.runtime.switches import worker_environment
from tfc.workers import start_daemon

_HOST = "127.0.0.1"
_START_SECONDS = 120
_ATTEMPTS = 3
_MAX_TASKS = 256


class LocalCluster:
    """A cluster on this machine, with one child process for each task.

    The workers end on `close()`, when this object is dropped, and when this process ends, even if
    it is killed. Each is a `Server`, so it too can be reached from other machines, by anyone.

    `cluster` is the dict of addresses, `devices` has a name like "/job:worker/task:0" for each
    task, and `pids` their process ids in the same order.
    """

    def __init__(
        self,
        workers: int | Mapping[str, int] = 2,
        *,
        listen_on_all_interfaces: bool = False,
        op_libraries: Iterable[str | os.PathLike[str]] = (),
        options: SessionOptions | protos.ProtoLike | None = None,
        **keywords: Any,
    ) -> None:
        """Start the workers, and return when all of them serve.

        `workers` is the number of tasks in the job "worker", or a dict like
        `{"ps": 1, "worker": 2}`. Each loads `op_libraries`. The keywords are those of
        `SessionOptions`. Raises `InvalidArgumentError` without `listen_on_all_interfaces=True`,
        and a worker's own error if it cannot start.
        """
        require_consent(listen_on_all_interfaces)
        counts = dict(workers) if isinstance(workers, Mapping) else {"worker": workers}
        if not counts or not all(
            isinstance(n, int) and 0 < n <= _MAX_TASKS for n in counts.values()
        ):
            raise InvalidArgumentError(f"each job has 1 to {_MAX_TASKS} tasks, got {workers!r}")
        paths = [op_libraries] if isinstance(op_libraries, str | os.PathLike) else op_libraries
        libraries = [os.path.abspath(path) for path in paths]
        config = resolve(options, **keywords).config
        self._tasks = [(job, task) for job, count in counts.items() for task in range(count)]
        self.devices = [f"/job:{job}/task:{task}" for job, task in self._tasks]
        self._processes: list[subprocess.Popen[bytes]] = []
        self._finalizer = weakref.finalize(self, _stop, self._processes, os.getpid())
        for attempt in range(1, _ATTEMPTS + 1):
            ports = iter(_free_ports(len(self._tasks)))
            self.cluster = {
                job: [f"{_HOST}:{next(ports)}" for _ in range(n)] for job, n in counts.items()
            }
            try:
                self._start(config, libraries)
                break
            except BaseException as error:
                _stop(self._processes, os.getpid())
                # Another program may have taken a port since it was found to be free.
                if attempt == _ATTEMPTS or not isinstance(error, UnavailableError):
                    raise
        self.pids = [process.pid for process in self._processes]

    @property
    def target(self) -> str:
        """What a `Session` takes as `target=`: the first task. Raises `ClosedError`."""
        if self.closed:
            raise ClosedError("this LocalCluster is closed; make a new one")
        return f"grpc://{next(iter(self.cluster.values()))[0]}"

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return not self._finalizer.alive

    def close(self) -> None:
        """End the workers, and with them their variables. Closing twice is harmless."""
        self._finalizer()

    def __enter__(self) -> LocalCluster:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tfc.LocalCluster {'closed' if self.closed else self.cluster}>"

    def _start(self, config: protos.Message, libraries: list[str]) -> None:
        reports: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        for device, (job, task) in zip(self.devices, self._tasks, strict=True):
            proto = server_def(self.cluster, job, task)
            proto.default_session_config.CopyFrom(config)
            self._processes.append(process := _spawn(proto, libraries))
            start_daemon(partial(_listen, process, device, reports))
        deadline = time.monotonic() + _START_SECONDS
        for _ in self._tasks:
            try:
                device, line = reports.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                message = f"the workers did not start within {_START_SECONDS} s"
                raise DeadlineExceededError(message) from None
            code, message = json.loads(line or '[10, "its process ended; see standard error"]')
            if code:
                raise from_status(code, f"worker {device} did not start: {message}")


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for held in sockets:
            held.bind((_HOST, 0))
        return [held.getsockname()[1] for held in sockets]


def _spawn(proto: protos.Message, libraries: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        python_command(serve, proto.SerializeToString().hex(), *libraries),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        env=worker_environment(),
        start_new_session=True,  # Ctrl-C is for the parent, which may want to carry on.
    )


def _listen(
    process: subprocess.Popen[bytes], device: str, reports: queue.SimpleQueue[tuple[str, bytes]]
) -> None:
    """Pass on the worker's report, which a start-up hook's own output may precede."""
    with suppress(OSError, ValueError):  # The pipe is closed when another worker fails.
        lines = (line for line in process.stdout or () if line.startswith(REPORT))
        reports.put((device, next(lines, b"").removeprefix(REPORT)))


def _stop(processes: list[subprocess.Popen[bytes]], owner: int) -> None:
    if os.getpid() != owner:  # A forked copy of the cluster does not own the workers.
        return
    for process in processes:
        process.kill()
    while processes:
        with processes.pop():  # Closes its pipes, and waits for it.
            pass
