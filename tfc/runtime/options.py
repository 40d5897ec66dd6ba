"""TF_SessionOptions."""

from __future__ import annotations

import math
import numbers
import operator
from typing import Any

from tfc.capi import lib, protos
from tfc.errors import InvalidArgumentError
from tfc.handles.pointer import CData, Pointer, c_string, check_open
from tfc.handles.status import checked

# TensorFlow aborts when it cannot start a thread, so absurd counts are refused here.
_MAX_THREADS = 1024
_MAX_DEVICES = 256
_XLA_ON, _XLA_OFF = 1, -1
_WORKER_TIMEOUT = 15.0
_UNMADE = object()  # In place of the handle, so that checking options does not open the library.


class SessionOptions(Pointer):
    """How a session runs. Keywords that are given override `config`, a ConfigProto or its bytes.

    - `threads`: the cores to use. It sets both `intra_op_threads` (within one op) and
      `inter_op_threads` (ops side by side).
    - `cpu_devices`, `gpu_devices`: how many virtual CPU devices to make, and GPUs to use at most.
    - `soft_placement`: by default an op without a kernel on its device runs on the CPU, and a
      device that is not there is an error. True falls back in both cases, False in neither.
    - `gpu_memory_growth`: take GPU memory as needed (the default), not all at once.
      `gpu_memory_fraction` is the most to take. The first session that uses a GPU fixes both for
      the process, and a later one that asks for something else gets a `RuntimeWarning`.
    - `xla`: compile clusters of ops with XLA.
    - `whole_graph`: place every op before the first run, not only those that a run needs. That
      allows TensorFlow's graph optimiser and partial runs, but one op that cannot be placed then
      fails every run, so the graph refuses new ones. By default it is on only for a graph that
      already has a loop or a training step, with a `target`, or if `config` tunes that optimiser.
    - `timeout`: seconds after which any run fails with `DeadlineExceededError`.
    - `target`: a server to run on, such as "grpc://localhost:2222".
    - `worker_timeout`: seconds (15 by default) for which the server, or a worker of its cluster,
      may be silent before a call raises `UnavailableError`. A healthy run may take any time.
    """

    def __init__(
        self,
        config: protos.ProtoLike | None = None,
        *,
        threads: int | None = None,
        intra_op_threads: int | None = None,
        inter_op_threads: int | None = None,
        cpu_devices: int | None = None,
        gpu_devices: int | None = None,
        soft_placement: bool | None = None,
        gpu_memory_growth: bool | None = None,
        gpu_memory_fraction: float | None = None,
        xla: bool | None = None,
        whole_graph: bool | None = None,
        timeout: float | None = None,
        target: str = "",
        worker_timeout: float = _WORKER_TIMEOUT,
    ) -> None:
        proto = protos.ConfigProto() if config is None else protos.parse(protos.ConfigProto, config)
        if soft_placement is None and proto.allow_soft_placement:
            soft_placement = True
        proto.allow_soft_placement = soft_placement is None or bool(soft_placement)
        if threads is not None:
            threads = _count("threads", threads, 0, _MAX_THREADS)
        for field, count in (("intra_op", intra_op_threads), ("inter_op", inter_op_threads)):
            name = f"{field}_parallelism_threads"
            count = next(c for c in (count, threads, getattr(proto, name)) if c is not None)
            # -1 would make the session ignore time-outs, and shrink the process's pool for good.
            setattr(proto, name, _count(f"{field}_threads", count, 0, _MAX_THREADS))
        if target:  # A server has its own threads, and refuses this setting.
            proto.use_per_session_threads = False
        elif proto.inter_op_parallelism_threads and not proto.session_inter_op_thread_pool:
            proto.use_per_session_threads = True
        for kind, count, least in (("CPU", cpu_devices, 1), ("GPU", gpu_devices, 0)):
            count = proto.device_count.get(kind) if count is None else count
            if count is not None:
                name = f"{kind.lower()}_devices"
                proto.device_count[kind] = _count(name, count, least, _MAX_DEVICES)
        _set_gpu_memory(proto, gpu_memory_growth, gpu_memory_fraction)
        if xla is not None:
            proto.graph_options.optimizer_options.global_jit_level = _XLA_ON if xla else _XLA_OFF
            proto.graph_options.optimizer_options.cpu_global_jit = bool(xla)
        if whole_graph is not None:
            proto.graph_options.place_pruned_graph = not whole_graph
        if timeout is not None:
            proto.operation_timeout_in_ms = milliseconds(timeout)
        self._config = proto
        self._soft_placement = soft_placement
        self._gpu_memory_growth = gpu_memory_growth
        self._whole_graph = whole_graph
        self._target = target
        self._worker_timeout = milliseconds(worker_timeout, "worker_timeout") / 1000
        self._c_target = c_string(target, "target")
        self._handle = _UNMADE

    @property
    def handle(self) -> CData:
        """The cffi pointer, made at first use. Raises `ClosedError`."""
        handle = super().handle
        if handle is _UNMADE:
            handle = Pointer(lib.TF_NewSessionOptions(), lib.TF_DeleteSessionOptions).handle
            data = self._config.SerializeToString()
            lib.TF_SetTarget(handle, self._c_target)
            checked(lib.TF_SetConfig, handle, data, len(data))
            if self._handle is _UNMADE:
                self._handle = handle
        return handle

    @property
    def config(self) -> protos.Message:
        """A copy of the ConfigProto that these options amount to."""
        return protos.parse(protos.ConfigProto, self._config)

    @property
    def target(self) -> str:
        """The server to run on; empty for this process."""
        return self._target

    def replace(self, **keywords: Any) -> SessionOptions:
        """Return new options with some keywords changed."""
        if self.closed:
            check_open(self)
        return SessionOptions(**{**self._arguments(), **keywords})

    def _arguments(self) -> dict[str, Any]:
        config = self.config
        config.allow_soft_placement = False
        return {
            "config": config.SerializeToString(),
            "soft_placement": self._soft_placement,
            "gpu_memory_growth": self._gpu_memory_growth,
            "whole_graph": self._whole_graph,
            "target": self._target,
            "worker_timeout": self._worker_timeout,
        }

    def __reduce__(self) -> Any:
        return _restored, (self._arguments(),)

    def _describe(self) -> str:
        settings = " ".join(str(self._config).split())
        return f"{settings} target={self._target!r}" if self._target else settings


def with_config(options: SessionOptions, config: protos.Message) -> SessionOptions:
    """Return `options` with a changed copy of their own `config`. For tfc's other layers."""
    config.allow_soft_placement = False  # Or it would be taken for the user's own choice.
    return options.replace(config=config)


def with_fusion(options: SessionOptions, is_safe: bool) -> SessionOptions:
    """Let TensorFlow's optimiser fuse ops, unless `options` forbid it; or keep it from that."""
    config = options.config
    rewrites = config.graph_options.rewrite_options
    if is_safe:
        rewrites.remapping = rewrites.remapping or rewrites.ON
    else:
        rewrites.remapping = rewrites.OFF
        rewrites.min_graph_nodes = -1  # A call that is not inlined is optimised with the defaults.
        rewrites.optimizers[:] = [name for name in rewrites.optimizers if name != "remap"]
    return with_config(options, config)


def _restored(arguments: dict[str, Any]) -> SessionOptions:
    return SessionOptions(**arguments)


def resolve(options: SessionOptions | protos.ProtoLike | None, **keywords: Any) -> SessionOptions:
    """Return new options from an `options=` argument and the keywords beside it."""
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if isinstance(options, SessionOptions):
        return options.replace(**keywords)
    return SessionOptions(options, **keywords)


def whole_graph_choice(options: SessionOptions) -> bool | None:
    """Return `whole_graph=` as the user gave it: None leaves the choice to tfc."""
    return options._whole_graph


def milliseconds(timeout: float, name: str = "timeout") -> int:
    """Check a time-out in seconds. TensorFlow reads 0 as none, so the result is at least 1."""
    if not isinstance(timeout, numbers.Real) or not float(timeout) > 0:
        raise InvalidArgumentError(f"{name} is a positive number of seconds, got {timeout!r}")
    return math.ceil(min(float(timeout) * 1000, 2**40))


def _count(name: str, value: int, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise InvalidArgumentError(f"{name} is an integer from {least} to {most}, got {value!r}")
    return operator.index(value)


def _set_gpu_memory(proto: protos.Message, growth: bool | None, fraction: float | None) -> None:
    if fraction is not None:
        if not 0 < fraction <= 1:
            raise InvalidArgumentError(f"gpu_memory_fraction is above 0, at most 1; got {fraction}")
        proto.gpu_options.per_process_gpu_memory_fraction = fraction
    proto.gpu_options.allow_growth = growth is None or bool(growth)
