"""TF_Server: this process as one task of a cluster."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tfc.capi import lib, protos
from tfc.cores import usable_cores
from tfc.errors import (
    InvalidArgumentError,
    UnavailableError,
    UnknownError,
    listing,
)
from tfc.handles.pointer import Pointer, py_string
from tfc.handles.status import checked
from tfc.runtime import process, switches
from tfc.runtime.options import SessionOptions, resolve
from tfc.workers import interruptibly

Cluster: TypeAlias = Mapping[str, Sequence[str] | Mapping[int, str]]

_JOB = re.compile(r"[A-Za-z]\w*", re.ASCII)
_ADDRESS = re.compile(r"([\w.-]+|\[[\w:.%]+\]):(\d{1,5})", re.ASCII)
_MAX_PORT = 65535
_LEAST_THREADS = 64


class Server(Pointer):
    """Serves this process's devices to sessions, and to the other tasks of a cluster.

    It listens on every network interface and asks for no credentials: whoever reaches the port can
    run any graph, and so read and write this user's files. It cannot be stopped, not even by
    `close()`, and holds its port until the process ends. `LocalCluster` runs servers that can be.

    `server_def` is the ServerDef message in use.
    """

    def __init__(
        self,
        cluster: Cluster | protos.ProtoLike,
        job: str | None = None,
        task: int | None = None,
        *,
        listen_on_all_interfaces: bool = False,
        start: bool = True,
        options: SessionOptions | protos.ProtoLike | None = None,
        **keywords: Any,
    ) -> None:
        """Open the port of one task.

        `cluster` is a ServerDef, or a dict like `{"worker": ["host1:2222", "host2:2222"]}`. `job`
        and `task` may be left out where there is only one. The keywords are those of
        `SessionOptions`, but `threads` bounds only the threads within one op.

        Raises `InvalidArgumentError` without `listen_on_all_interfaces=True`, and
        `UnavailableError` if the port is taken.
        """
        require_consent(listen_on_all_interfaces)
        self.server_def = proto = server_def(cluster, job, task)
        settings = resolve(proto.default_session_config if options is None else options, **keywords)
        config = proto.default_session_config
        config.CopyFrom(settings.config)
        # One pool runs ops and answers calls. With no thread to spare, a busy task seems lost.
        config.inter_op_parallelism_threads = max(_LEAST_THREADS, 2 * usable_cores())
        config.use_per_session_threads = False
        process.start(settings)
        data = proto.SerializeToString()
        try:
            with switches.quiet():
                handle = checked(lib.TF_NewServer, data, len(data))
        except UnknownError as error:
            raise UnavailableError(
                f"cannot listen at {_own_address(proto)}: {error}. Is the port in use?"
            ) from None
        self._started = False
        # Never deleted: that aborts once it has started, and with some versions even before.
        super().__init__(handle)
        if start:
            self.start()

    @property
    def target(self) -> str:
        """What a session on this machine takes as `target=`, such as "grpc://localhost:2222"."""
        handle = self.handle
        return py_string(lib.TF_ServerTarget(handle))

    @property
    def started(self) -> bool:
        """Whether the server is serving."""
        return self._started

    def start(self) -> None:
        """Begin to serve, for good. Starting twice is harmless."""
        process.check_not_forked()
        handle = self.handle
        checked(lib.TF_ServerStart, handle)
        self._started = True

    def join(self) -> None:
        """Start if need be, and wait for ever. Ctrl-C raises `KeyboardInterrupt`."""
        self.start()
        handle = self.handle
        interruptibly(lambda: checked(lib.TF_ServerJoin, handle))

    def _describe(self) -> str:
        task = f"/job:{self.server_def.job_name}/task:{self.server_def.task_index}"
        return f"{task} at {self.target}" + ("" if self.started else ", not started")


def require_consent(listen_on_all_interfaces: bool) -> None:
    """Raise unless the caller has accepted what a server exposes."""
    if listen_on_all_interfaces is not True:
        raise InvalidArgumentError(
            "TensorFlow's server listens on every network interface, even for a 'localhost' "
            "address, and asks for no credentials: whoever reaches its port can run graphs that "
            "read and write your files. On a network that you trust, pass "
            "listen_on_all_interfaces=True."
        )


def server_def(
    cluster: Cluster | protos.ProtoLike, job: str | None, task: int | None
) -> protos.Message:
    """Return a checked ServerDef. Raises `InvalidArgumentError`."""
    if isinstance(cluster, Mapping):
        proto = protos.ServerDef()
        for name, addresses in cluster.items():
            _add_job(proto.cluster, name, addresses)
    else:
        proto = protos.parse(protos.ServerDef, cluster)
    jobs = {entry.name: entry.tasks for entry in proto.cluster.job}
    for name, tasks in jobs.items():
        _check_job(name, tasks)
    if job is None:
        job = proto.job_name or (next(iter(jobs)) if len(jobs) == 1 else None)
    if job not in jobs:
        raise InvalidArgumentError(
            f"job must be one of the cluster's ({listing(jobs)}), got {job!r}"
        )
    numbers = sorted(jobs[job])
    if task is None and (len(numbers) == 1 or not isinstance(cluster, Mapping)):
        task = numbers[0] if isinstance(cluster, Mapping) else proto.task_index
    if task not in numbers:
        raise InvalidArgumentError(
            f"task must be one of those of job {job!r} ({listing(numbers)}), got {task!r}"
        )
    proto.job_name, proto.task_index, proto.protocol = job, task, proto.protocol or "grpc"
    return proto


def _add_job(cluster: protos.Message, name: str, addresses: Any) -> None:
    if isinstance(addresses, Sequence) and not isinstance(addresses, str):
        addresses = dict(enumerate(addresses))
    try:
        cluster.job.add(name=name, tasks=addresses)
    except (TypeError, ValueError, AttributeError):
        raise InvalidArgumentError(
            f"a cluster is like {{'worker': ['host:2222']}}, got {{{name!r}: {addresses!r}}}"
        ) from None


def _check_job(name: str, tasks: Mapping[int, str]) -> None:
    # TensorFlow aborts on a device name that it cannot read back.
    if not _JOB.fullmatch(name):
        raise InvalidArgumentError(
            f"a job's name is a letter, then letters, digits or '_'; got {name!r}"
        )
    if not tasks or min(tasks) < 0:
        raise InvalidArgumentError(f"job {name!r} needs at least one task, numbered from 0 up")
    for address in tasks.values():
        match = _ADDRESS.fullmatch(address)
        if match is None or int(match[2]) > _MAX_PORT:
            raise InvalidArgumentError(f"an address is like 'host:2222', got {address!r}")


def _own_address(proto: protos.Message) -> str:
    job = next(entry for entry in proto.cluster.job if entry.name == proto.job_name)
    return str(job.tasks[proto.task_index])
