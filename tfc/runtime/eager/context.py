"""TFE_Context."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tfc.capi import ffi, lib, protos
from tfc.errors import InvalidArgumentError
from tfc.graphdef.devices import DeviceSpec, parse_device
from tfc.handles.pointer import CData, Pointer, check_open
from tfc.handles.status import checked
from tfc.runtime import process, switches
from tfc.runtime.device_list import DeviceList
from tfc.runtime.options import SessionOptions, resolve

if TYPE_CHECKING:
    from tfc.runtime.eager.handle import HandleEmitter

_lock = threading.Lock()
_default: Context | None = None
_chosen: ContextVar[Context | None] = ContextVar("tfc.context", default=None)
asked_device: ContextVar[str] = ContextVar("tfc.device", default="")


class Lifetime:
    """Frees a TFE_Context after the last tensor and op that was made in it.

    It counts them, since the finalizers of a reference cycle run in any order.
    """

    def __init__(self, context: CData) -> None:
        self._context = [context]
        self._users: list[None] = []  # A list, because append and pop are atomic.
        self.add_user = self._users.append

    def finalizer(self, delete: Callable[[CData], object]) -> Callable[[CData], None]:
        """Return the finalizer for a C object for which `add_user(None)` has been called."""
        users, is_forked, free = self._users, process.is_forked, self._free

        def release(pointer: CData) -> None:
            if not is_forked():  # A lock that another thread held at the fork stays held.
                delete(pointer)
                users.pop()
                if not users:
                    free()

        return release

    def _free(self) -> None:
        if not sys.is_finalizing():
            with suppress(IndexError):  # Two threads saw the count at zero.
                lib.TFE_DeleteContext(self._context.pop())


class Context(Pointer):
    """The devices, threads and state with which ops run at once. Threads may share one.

    Few programs need to make one: `tfc.eager` starts a default context at first use.
    """

    def __init__(
        self, options: SessionOptions | protos.ProtoLike | None = None, **keywords: Any
    ) -> None:
        """The keywords are those of `SessionOptions`, but for `target`, `xla` and `whole_graph`.

        Raises `InvalidArgumentError` for those, and `ForkError` in a forked child.
        """
        settings = _settings(options, keywords)
        process.start(settings)
        config = settings.config
        self._timeout = config.operation_timeout_in_ms / 1000 or None
        config.operation_timeout_in_ms = 0
        data = config.SerializeToString()
        c_options = ffi.gc(lib.TFE_NewContextOptions(), lib.TFE_DeleteContextOptions)
        checked(lib.TFE_ContextOptionsSetConfig, c_options, data, len(data))
        handle = checked(lib.TFE_NewContext, c_options)
        self._lifetime = Lifetime(handle)
        self._lifetime.add_user(None)
        super().__init__(handle, self._lifetime.finalizer(lambda _handle: None))
        self._options = settings
        self._kernels: dict[tuple[Any, ...], Any] = {}
        self._bound_calls: dict[tuple[Any, ...], Any] = {}
        self._cancellations: set[CData] = set()
        self._lock = threading.Lock()
        self._emitter: Callable[[], HandleEmitter | None] = lambda: None
        self._full_names: dict[str, str] = {}
        with self.list_devices() as devices:
            self._device_names = [device.name for device in devices]
        process.watch(self)

    @classmethod
    def default(cls) -> Context:
        """Return the context that new handles go to: that of `as_default`, else the process's."""
        global _default
        context = _chosen.get() or _default
        if context is None or (context is _default and context.closed):
            process.check_not_forked()
            with _lock:
                if _default is None or _default.closed:
                    _default = cls()
                context = _default
        return context

    @property
    def handle(self) -> CData:
        """The cffi pointer. Raises `ClosedError`, or `ForkError` in a forked child."""
        process.check_not_forked()
        return super().handle

    def close(self) -> None:
        """Cancel the ops that wait or loop. Its handles can still be read, but take no more ops."""
        # A cancelled op lets go of the context before the call that cancels it is done with it.
        kept, self._handle = self._handle, None
        self._kernels, self._bound_calls = {}, {}
        for cancellation in list(self._cancellations) if kept is not None else ():
            lib.TFE_CancellationManagerStartCancel(cancellation)

    def list_devices(self) -> DeviceList:
        """Return the devices that ops can run on."""
        return DeviceList(checked(lib.TFE_ContextListDevices, self.handle))

    @contextmanager
    def as_default(self) -> Iterator[Context]:
        """Make this the default context of the current thread or task, for a block."""
        check_open(self)
        token = _chosen.set(self)
        try:
            yield self
        finally:
            _chosen.reset(token)

    def _full_name(self, device: str) -> str:
        """Return the first device that a name matches. Raises if there is none."""
        found = self._full_names.get(device) if isinstance(device, str) else None
        if found is None:
            wanted = parse_device(device)
            names = (name for name in self._device_names if wanted.matches(parse_device(name)))
            if (found := next(names, None)) is None and not self._options._soft_placement:
                with self.list_devices() as present:
                    present._require(device, "an eager op", self._options, owner="context")
            found = self._full_names[device] = found or self._device_names[0]
        return found

    def _describe(self) -> str:
        return "on " + ", ".join(map(short_name, self._device_names))


@contextmanager
def device(name: str | None) -> Iterator[None]:
    """Run this thread's or task's eager ops on a device, and put new handles there.

    Without such a scope, or with None, an op runs where its first placed input is.
    """
    outer = parse_device(asked_device.get())
    token = asked_device.set("" if name is None else str(outer.merged(parse_device(name))))
    try:
        yield
    finally:
        asked_device.reset(token)


def device_names(context: Context) -> list[str]:
    """Return the full name of each of a context's devices, the first CPU first."""
    return list(context._device_names)


def short_name(device: str) -> str:
    """Return a local device's name as "CPU:0"."""
    spec: DeviceSpec = parse_device(device)
    return f"{spec.type}:{spec.number}"


def _settings(
    options: SessionOptions | protos.ProtoLike | None, keywords: dict[str, Any]
) -> SessionOptions:
    settings = resolve(options, **keywords)
    for name, given in (
        ("target", settings.target),
        ("xla", settings._config.graph_options.optimizer_options.global_jit_level > 0),
        ("whole_graph", settings._whole_graph),
    ):
        if given:
            raise InvalidArgumentError(
                f"a Context runs one op at a time in this process, so it takes no {name}=. "
                "Use a Session or tfc.traced."
            )
    return settings


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


switches.after_fork(_renew_lock)
