"""The last steps of a load: from a prepared model to a session with its state restored."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from weakref import WeakSet

from tfc.capi import protos
from tfc.errors import ClosedError, Error, ModelFormatError
from tfc.graph.graph import Graph
from tfc.graph.importing import import_screened
from tfc.graphdef import messages
from tfc.handles import mapped
from tfc.models import fusion
from tfc.models.preparing import Prepared, describe_left_out
from tfc.models.state import Restored, run_plan
from tfc.passes import pruning
from tfc.passes.repair import metadata
from tfc.runtime import process, workers
from tfc.runtime.session import Session, Watcher, set_saved_model, set_watchers

if TYPE_CHECKING:
    from tfc.models.snapshot import Snapshot


LARGE_BYTES = 2**21  # From here on, a second copy of a model costs more than putting it off.


class Loaded:
    """The file's own graph with its state, which the signatures of one load share.

    It is imported and restored when `session` is first asked for. `empty` is an unused session
    with the model's options, which saves making one.
    """

    def __init__(self, prepared: Prepared, empty: Session | None = None) -> None:
        self.prepared = prepared
        self.source, self.arguments = prepared.source, prepared.arguments
        self.choice, self.repairs = prepared.choice, list(prepared.repairs)
        self.watchers: WeakSet[Watcher] = WeakSet([self])
        self.writes = 0  # How many runs since the restore may have written to the state.
        self._empty = empty
        self._snapshot: Snapshot | None = None
        self._imported: tuple[Session, Restored] | None = None
        self._lock = threading.RLock()
        self._size = 0
        self._closed = False

    @property
    def session(self) -> Session:
        """Raises `ModelFormatError` if libtensorflow refuses the graph, or the restore's error."""
        return self.import_and_restore()[0]

    @property
    def init_ops(self) -> list[str]:
        """The file's own that have run."""
        return self.import_and_restore()[1].init_ops

    @property
    def assets(self) -> dict[str, str]:
        """The tensor to feed, and the file's path."""
        return self.import_and_restore()[1].assets

    @property
    def is_imported(self) -> bool:
        return self._imported is not None

    @property
    def is_closed(self) -> bool:
        return self._closed or (self._imported is not None and self._imported[0].closed)

    def session_changed(self) -> None:
        if not self.is_closed:
            self.writes += 1

    @contextmanager
    def setting_aside(self) -> Iterator[list[protos.Message]]:
        """Copy the graph and the checkpoint out of memory, while the block has the only message.

        The files may then change without harm. The message comes in a list, to be popped.
        """
        from tfc.models.snapshot import Snapshot

        source = self.source
        given = [source.graph_def]
        data = [source.data or messages.serialize(source.graph_def, "the graph")]

        def copy() -> None:
            self._snapshot = Snapshot(data.pop(), source.checkpoint)

        self._let_go_of_file()
        self._empty, self._size = None, LARGE_BYTES
        with workers.meanwhile(copy):
            yield given

    def graph_bytes(self) -> bytes:
        """Return the graph as it is now, without importing it."""
        snapshot = self._snapshot
        return self.session.graph.to_bytes() if snapshot is None else snapshot.graph()

    def import_and_restore(self) -> tuple[Session, Restored]:
        """Take the last steps of the load, unless they have been taken."""
        if self._imported is None:
            process.check_not_forked()
            with self._lock:
                if self._closed:
                    raise ClosedError(f"the model {self.source.label} is closed")
                if self._imported is None:
                    self._imported = self._import_and_restore()
                    self._snapshot = None
        return self._imported

    def close(self) -> None:
        """Cancel the runs in flight, and free everything."""
        with self._lock:
            self._closed, self._snapshot, self._empty = True, None, None
        if self._imported is not None:
            self._imported[0].close()
            self._imported[0].graph.close()
        for watcher in list(self.watchers):
            watcher.session_changed()
        self.source.close()

    def give_memory_back(self) -> None:
        if self._size >= LARGE_BYTES:
            mapped.trim_heap()

    def _let_go_of_file(self) -> None:
        self.source.forget_graph()
        if self.source.kind == "GraphDef":
            self.source.origin = None  # The graph says it all, and the bytes may be large.

    def _import_and_restore(self) -> tuple[Session, Restored]:
        source, snapshot = self.source, self._snapshot
        prepared, data, graph_def = self.prepared, source.data, source.graph_def
        if snapshot is not None:
            data = snapshot.graph()
            graph_def = protos.parse(protos.GraphDef, data)
        if source.weights or graph_def.library.registered_gradients:
            from tfc.models.variables import make_trainable

            prepared, data = make_trainable(prepared, graph_def), None
        data, plan = data or protos.serialized(graph_def, "GraphDef"), prepared.restore
        convolutions = fusion.Convolutions(graph_def)
        del graph_def
        self._size = max(self._size, len(data), LARGE_BYTES if plan.weights else 0)
        self._let_go_of_file()  # Large weights would otherwise be in memory once more.
        empty, self._empty = self._empty, None
        session, repairs = _import_whole_or_in_part(prepared, data, empty)
        del data
        if convolutions.cannot_be_fused(session.graph):
            session = Session(session.graph, fusion.without_fusion(self.choice.options))
        if snapshot is None or plan.weights is None:
            restored = run_plan(plan, session)
        else:
            with snapshot.checkpoint() as prefix:
                weights = plan.weights._replace(prefix=prefix)
                restored = run_plan(plan._replace(weights=weights), session)
        self.repairs += repairs
        if source.kind == "SavedModel":
            set_saved_model(session, source.meta_graph)
        set_watchers(session, self.watchers)
        return session, restored


def import_and_restore(prepared: Prepared) -> Loaded:
    """Import the graph into a new session now, and give it its variables and tables."""
    loaded = Loaded(prepared)
    loaded.import_and_restore()
    return loaded


def _import_whole_or_in_part(
    prepared: Prepared, data: bytes, empty: Session | None
) -> tuple[Session, list[str]]:
    """Import as much of the file as libtensorflow takes, and say what had to go.

    Its errors do not tell stale shapes from a bad node, so each cure is tried, the mildest first.
    """
    may_repair = prepared.arguments.repair
    try:
        return _import(prepared, data, empty, probe=prepared.has_unneeded_nodes), []
    except Error as error:
        cause = str(error)
    failed: list[tuple[bytes, list[str], str]] = [(data, [], cause)]
    graph_def = protos.parse(protos.GraphDef, data)
    if may_repair and (repairs := metadata.drop_recorded_shapes(graph_def)):
        data = protos.serialized(graph_def, "GraphDef")
        try:
            return _import(prepared, data, probe=prepared.has_unneeded_nodes), repairs
        except Error as error:
            failed.append((data, repairs, str(error)))
    for data, repairs, cause in failed:
        graph_def = protos.parse(protos.GraphDef, data)
        count = _keep_needed(prepared, graph_def)
        if may_repair:
            repairs += describe_left_out(count, f"an error in them ({_gist(cause)})")
        try:
            return _import(prepared, protos.serialized(graph_def, "GraphDef"), probe=False), repairs
        except Error as error:
            cause = str(error)
    raise ModelFormatError(f"{prepared.source.label} is not a valid graph: {cause}")


def _import(
    prepared: Prepared, data: bytes, empty: Session | None = None, *, probe: bool
) -> Session:
    session = empty or Session(Graph(), prepared.choice.options)
    import_screened(session.graph, data)
    if probe:  # An op without a kernel shows only when the session places the graph.
        session.run(session.graph.op("NoOp", name="tfc_probe"))
    return session


def _keep_needed(prepared: Prepared, graph_def: protos.Message) -> int:
    tensors, roots = prepared.choice.tensors, prepared.restore.roots
    nodes = messages.index(graph_def)
    needed = messages.ancestors(nodes, tensors.fetched, tensors.fed)
    pruning.cut_at(graph_def, tensors.fed, needed | messages.ancestors(nodes, roots))
    return pruning.keep_needed(graph_def, [*tensors.fetched, *tensors.fed, *roots])


def _gist(message: str) -> str:
    return re.sub(r"\{\{node (.*?)\}\}", r"'\1'", re.split(r"\n| with these attrs", message)[0])
