"""TF_Session."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from tfc.capi import ffi, lib, protos
from tfc.errors import Error, InvalidArgumentError
from tfc.graph import internals, nest, origins
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation, Output
from tfc.graph.symbolic import Symbolic
from tfc.handles.buffer import Buffer
from tfc.handles.convert import Array
from tfc.handles.pointer import CData, Pointer, c_string, check_open
from tfc.handles.status import Status, checked
from tfc.runtime import process
from tfc.runtime.arguments import Feeds, flat_feeds
from tfc.runtime.device_list import DeviceList
from tfc.runtime.options import SessionOptions, resolve, with_fusion
from tfc.runtime.prepared import Binding, PreparedCall
from tfc.runtime.whole_graph import needs_whole_graph
from tfc.runtime.wildcards import literal_path
from tfc.workers import interruptibly

if TYPE_CHECKING:
    from tfc.runtime.non_finite import NonFinite
    from tfc.runtime.partial_run import PartialRun
    from tfc.runtime.profile import Profile
    from tfc.runtime.remote import Remote

_T = TypeVar("_T")
_Tensor = TypeVar("_Tensor", bound="Symbolic | str")

_CACHED_SIGNATURES = 128


class StateCopy(Protocol):
    """What holds a copy of a session's state."""

    def session_changed(self) -> None:
        """Called before each run that writes state, and after `close`."""


class Session(Pointer):
    """Runs a graph and holds its variables. Threads may share one, and the graph may grow.

    `graph` is the graph. `meta_graph` is the MetaGraphDef of a SavedModel, and otherwise None.
    """

    _saved_model: protos.Message = None  # A MetaGraphDef, less its graph.
    _remote: Remote | None = None
    _watchers: Collection[StateCopy] = ()

    def __init__(
        self,
        graph: Graph,
        options: SessionOptions | protos.ProtoLike | None = None,
        **keywords: Any,
    ) -> None:
        """The keywords are those of `SessionOptions`, and override `options`."""
        if not isinstance(graph, Graph):
            raise TypeError(f"a Session runs a tfc.Graph, got {type(graph).__name__}")
        settings = _settings(options, keywords, graph)
        if settings.target:
            from tfc.runtime.remote import Remote

            self._remote = Remote(settings)
        make = self._remote.new_session if self._remote else _new_session
        self._adopt(make(graph, settings), graph, settings)

    @classmethod
    def from_saved_model(
        cls,
        folder: str | os.PathLike[str],
        tags: str | Iterable[str] = "serve",
        options: SessionOptions | protos.ProtoLike | None = None,
        **keywords: Any,
    ) -> Session:
        """Load a SavedModel by libtensorflow's own loader, screened, but with no repairs.

        The signatures are in `meta_graph.signature_def`. `tfc.load` is the forgiving form.
        Raises `ModelFormatError` for a damaged graph or another kind of file.
        """
        from tfc.runtime.saved_model_gate import screened_folder

        names = [tags] if isinstance(tags, str) else list(tags)
        c_tags = [ffi.new("char[]", c_string(tag, "a tag")) for tag in names]
        # A saved graph names the devices of the machine that wrote it.
        settings = _settings(options, {"soft_placement": True, **keywords}, None)
        if settings.target:
            raise InvalidArgumentError("libtensorflow's loader takes no target=; use tfc.load")
        graph, meta_graph, session = Graph(), Buffer(), cls.__new__(cls)
        # The graph may read its assets at any time.
        path = literal_path(screened_folder(os.fspath(folder), names, graph), graph)
        handle = checked(
            lib.TF_LoadSessionFromSavedModel,
            settings.handle,
            ffi.NULL,
            c_string(path, "the folder"),
            c_tags,
            len(c_tags),
            graph.handle,
            meta_graph.handle,
        )
        session._adopt(handle, graph, settings)
        session.meta_graph = protos.MetaGraphDef.FromString(bytes(meta_graph))
        return session

    @cached_property
    def meta_graph(self) -> protos.Message:
        """The MetaGraphDef of a SavedModel, and otherwise None."""
        if self._saved_model is None:
            return None
        whole = protos.parse(protos.MetaGraphDef, self._saved_model)
        whole.graph_def.CopyFrom(self.graph.to_graph_def())
        return whole

    def _adopt(self, handle: CData, graph: Graph, options: SessionOptions) -> None:
        delete = self._remote.delete_session if self._remote else process.delete_session
        Pointer.__init__(self, handle, delete)
        self.graph = graph
        if not options._config.graph_options.place_pruned_graph:
            internals.require_kernels(graph)
        self._options = options
        self._bindings: dict[tuple[Any, ...], Binding] = {}
        self._present_devices: set[str] = set()
        self._lock = threading.Lock()
        process.watch(self)

    @property
    def handle(self) -> CData:
        """The cffi pointer. Raises `ClosedError`, or `ForkError` in a forked child."""
        process.check_not_forked()
        return super().handle

    def close(self) -> None:
        """Cancel the runs in flight, and free the session when the last of them has returned."""
        handle, self._handle = self._handle, None
        self._bindings = {}
        if handle is not None and self._remote:
            self._remote.close(handle)
        elif handle is not None:
            lib.TF_CloseSession(handle, Status().handle)
        self._tell_watchers()

    @overload
    def run(self, fetches: nest.Record, feeds: Feeds = ..., timeout: float | None = ...) -> Any: ...
    @overload
    def run(
        self, fetches: Symbolic | str, feeds: Feeds = ..., timeout: float | None = ...
    ) -> Array: ...
    @overload
    def run(
        self, fetches: Operation | None, feeds: Feeds = ..., timeout: float | None = ...
    ) -> None: ...
    @overload
    def run(
        self, fetches: Symbolic | None, feeds: Feeds = ..., timeout: float | None = ...
    ) -> Array | None: ...
    @overload
    def run(
        self, fetches: tuple[Symbolic, Symbolic], feeds: Feeds = ..., timeout: float | None = ...
    ) -> tuple[Array, Array]: ...
    @overload
    def run(
        self, fetches: tuple[Symbolic, Operation], feeds: Feeds = ..., timeout: float | None = ...
    ) -> tuple[Array, None]: ...
    @overload
    def run(
        self, fetches: tuple[Operation, Symbolic], feeds: Feeds = ..., timeout: float | None = ...
    ) -> tuple[None, Array]: ...
    @overload
    def run(
        self,
        fetches: tuple[Symbolic, Symbolic, Symbolic],
        feeds: Feeds = ...,
        timeout: float | None = ...,
    ) -> tuple[Array, Array, Array]: ...
    @overload
    def run(
        self, fetches: tuple[Symbolic | str, ...], feeds: Feeds = ..., timeout: float | None = ...
    ) -> tuple[Array, ...]: ...
    @overload
    def run(
        self, fetches: tuple[Any, ...], feeds: Feeds = ..., timeout: float | None = ...
    ) -> tuple[Any, ...]: ...
    @overload
    def run(
        self, fetches: list[_Tensor], feeds: Feeds = ..., timeout: float | None = ...
    ) -> list[Array]: ...
    @overload
    def run(
        self, fetches: list[Any], feeds: Feeds = ..., timeout: float | None = ...
    ) -> list[Any]: ...
    @overload
    def run(
        self, fetches: Mapping[_T, Symbolic | str], feeds: Feeds = ..., timeout: float | None = ...
    ) -> dict[_T, Array]: ...
    @overload
    def run(
        self, fetches: Mapping[_T, Any], feeds: Feeds = ..., timeout: float | None = ...
    ) -> dict[_T, Any]: ...
    @overload
    def run(self, fetches: object, feeds: Feeds = ..., timeout: float | None = ...) -> Any: ...
    def run(self, fetches: Any, feeds: Feeds = None, timeout: float | None = None) -> Any:
        """Compute `fetches`, and return arrays in the same lists, tuples and dicts.

        A fetch is an `Output`, a `Variable`, a name, or an `Operation`, which gives None. `feeds`
        maps outputs or names (or tuples of them) to values. Raises `DeadlineExceededError` after
        `timeout` seconds, `CancelledError` on `close()`, and the `tfc.Error` of a failing op,
        with the line that built it.
        """
        binding, values = self._bind(fetches, feeds)
        try:
            results = binding.plan.run(self, values, timeout)
        except Error as error:
            origins.explain(error, self.graph)
            raise
        return results[0] if type(fetches) is Output else binding.pack(fetches, results)

    def prepare(self, feeds: Any = (), fetches: Any = ()) -> PreparedCall:
        """Return a function of one value per feed that gives `fetches`: the fastest way to run."""
        check_open(self)
        return PreparedCall(self, feeds, fetches)

    def list_devices(self) -> DeviceList:
        """Return the devices that this session can use."""
        handle = self.handle

        def listed() -> DeviceList:
            return DeviceList(checked(lib.TF_SessionListDevices, handle))

        return self._remote.wait(listed) if self._remote else listed()

    def placement(
        self, fetches: Any, feeds: Feeds = None, timeout: float | None = None
    ) -> dict[str, str]:
        """Run `fetches` once, and return the full name of the device that ran each op.

        Ops in the body of a loop or branch are included. An op that did not run (it was fed, in a
        branch not taken, or optimised away) is not. Raises as `run` does.
        """
        from tfc.runtime.placement import placement, trace_options

        options = trace_options(remote=bool(self._remote))
        return placement(self.graph, self._run_traced(fetches, feeds, options, timeout)[1])

    def profile(self, fetches: Any, feeds: Feeds = None, timeout: float | None = None) -> Profile:
        """Run `fetches` once, and return the time that each op took. Raises as `run` does."""
        from tfc.runtime.placement import trace_options
        from tfc.runtime.profile import Profile, spans_of

        options = trace_options(remote=bool(self._remote))
        results, metadata = self._run_traced(fetches, feeds, options, timeout)
        return Profile(results, spans_of(self.graph, metadata), metadata)

    def find_non_finite(
        self, fetches: Any, feeds: Feeds = None, timeout: float | None = None
    ) -> NonFinite | None:
        """Return the first op on the way to `fetches` that gives NaN or infinity, or None.

        It is one run that keeps every tensor. Of a training step, the gradients are computed, but
        no variable is updated. Raises as `run` does.
        """
        from tfc.runtime import non_finite

        return non_finite.find(self, fetches, feeds, timeout)

    def partial_run(self, feeds: Any, fetches: Any) -> PartialRun:
        """Begin a run whose `feeds` are given, and whose `fetches` are taken, step by step.

        Raises `FailedPreconditionError` unless the session was made with `whole_graph=True`.
        """
        from tfc.runtime.partial_run import PartialRun

        return PartialRun(self, feeds, fetches)

    def _tell_watchers(self) -> None:
        for watcher in list(self._watchers) if self._watchers else ():
            watcher.session_changed()

    def _wait(self, job: Callable[[], _T]) -> _T:
        """Make a C call that may block, so that Ctrl-C or the loss of a worker ends the wait."""
        return self._remote.wait(job) if self._remote else interruptibly(job)

    def _run_traced(
        self, fetches: Any, feeds: Feeds, run_options: protos.Message, timeout: float | None = None
    ) -> tuple[Any, protos.Message]:
        """Run with RunOptions, and return the results and the RunMetadata."""
        binding, values = self._bind(fetches, feeds)
        with Buffer() as sink:
            try:
                results = binding.plan.run(self, values, timeout, (run_options, sink))
            except Error as error:
                origins.explain(error, self.graph)
                raise
            return binding.pack(fetches, results), protos.RunMetadata.FromString(bytes(sink))

    def _bind(self, fetches: Any, feeds: Feeds) -> tuple[Binding, list[Any]]:
        keys, values = flat_feeds(feeds)
        flat = nest.flatten(fetches)
        signature = (len(keys), *keys, *flat)
        try:
            binding = self._bindings.get(signature)
        except TypeError:  # Unhashable; Binding says which item is wrong.
            binding = None
        if binding is None:
            check_open(self)
            binding = Binding(self, keys, flat)
            with self._lock:
                bindings = self._bindings
                if len(bindings) >= _CACHED_SIGNATURES:
                    del bindings[next(iter(bindings))]
                bindings[signature] = binding
        return binding, values

    def _require_devices(self, devices: dict[str, str]) -> None:
        """Soft placement, on for ops without a kernel, would also hide a missing device."""
        unseen = devices.keys() - self._present_devices
        if unseen and not self._options._soft_placement:
            with self.list_devices() as present:
                for device in unseen:
                    present._require(device, f"op {devices[device]!r}", self._options)
            self._present_devices |= unseen

    def _describe(self) -> str:
        return f"of {self.graph!r}" + (
            f" at {self._options.target}" if self._options.target else ""
        )


def set_saved_model(session: Session, meta_graph: protos.Message) -> None:
    """Note the MetaGraphDef that `session`'s graph came from. For tfc's other layers."""
    session._saved_model = meta_graph


def set_watchers(session: Session, watchers: Collection[StateCopy]) -> None:
    """Have `session` tell whatever is in `watchers` at the time. For tfc's other layers."""
    session._watchers = watchers


def require_device(session: Session, device: str, asker: str) -> None:
    """Raise `InvalidArgumentError`, naming `asker` and the likely cause, if `device` is absent."""
    with session.list_devices() as present:
        present._require(device, asker, session._options)


def _new_session(graph: Graph, options: SessionOptions) -> CData:
    return checked(lib.TF_NewSession, graph.handle, options.handle)


def _settings(
    options: SessionOptions | protos.ProtoLike | None, keywords: dict[str, Any], graph: Graph | None
) -> SessionOptions:
    settings = resolve(options, **keywords)
    if settings._whole_graph is None and not needs_whole_graph(settings, graph):
        # Otherwise one op without a kernel fails every run, even those that do not need it.
        settings._config.graph_options.place_pruned_graph = True
    chosen = settings._config.graph_options
    rewrites = chosen.rewrite_options
    # Fusing breaks some ops, and any op may yet be added. A load looks at its graph, and chooses.
    if not (chosen.place_pruned_graph or rewrites.remapping or rewrites.optimizers):
        settings = with_fusion(settings, is_safe=False)
    process.start(settings)
    return settings
