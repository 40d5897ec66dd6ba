"""The file's own graph with its state, which is imported and restored when first asked for."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

from tfc import workers
from tfc.capi import protos
from tfc.errors import ClosedError
from tfc.graphdef import kinds, messages
from tfc.graphdef.contents import large_contents
from tfc.graphdef.messages import Node
from tfc.handles import mapped
from tfc.handles.convert import Array
from tfc.loading.arguments import LoadArguments
from tfc.loading.restoring import Prepared, Restored, run_plan
from tfc.loading.snapshots import LARGE_BYTES, Files, Snapshot
from tfc.programs.session import Signature
from tfc.runtime import process
from tfc.runtime.session import Session, StateCopy, set_saved_model, set_watchers

if TYPE_CHECKING:
    from tfc.passes.freeze.driver import Values

_T = TypeVar("_T")
State = dict[str, list[Array]]  # The parts of each variable or table, by checkpoint key.


class OwnGraph:
    """What the signatures of one load share. It comes from `snapshot`, or else from the source."""

    def __init__(
        self, prepared: Prepared, arguments: LoadArguments, snapshot: Snapshot | None = None
    ) -> None:
        self.prepared, self.source, self.arguments = prepared, prepared.source, arguments
        self.repairs = list(prepared.repairs)
        self.watchers: WeakSet[StateCopy] = WeakSet()
        self.writes = 0  # How many runs since the restore may have written to the state.
        self._snapshot = snapshot
        self._data: bytes | None = None  # The graph, while the snapshot is being written.
        self._contents: dict[str, memoryview] = {}
        self._checkpoint: Files = {}
        self._imported: tuple[Session, Restored] | None = None
        self._lock = threading.RLock()
        self._size = 0
        self._closed = False
        self._is_loading = False  # Then the source's own files can still be counted on.

    @property
    def session(self) -> Session:
        """Raises `ModelFormatError` if libtensorflow refuses the graph, or the restore's error."""
        return self.import_and_restore()[0]

    @property
    def restored(self) -> Restored:
        """What the restore did."""
        return self.import_and_restore()[1]

    @property
    def is_imported(self) -> bool:
        return self._imported is not None

    @property
    def is_closed(self) -> bool:
        return self._closed or (self._imported is not None and self._imported[0].closed)

    def session_changed(self) -> None:
        if not self.is_closed:
            self.writes += 1
        for watcher in list(self.watchers):
            watcher.session_changed()

    def optimized(
        self, optimize: Callable[[OwnGraph, list[protos.Message], Signature], _T], checkpoint: Files
    ) -> tuple[_T, Snapshot]:
        """Give the only message away, while it is copied. `checkpoint` is a copy already."""
        source, copies = self.source, list[Snapshot]()
        given = [source.graph_def]
        self._data = source.data or messages.serialize(source.graph_def, "the graph")
        self._size = len(self._data) + LARGE_BYTES * bool(source.checkpoint)
        self._contents, self._checkpoint = large_contents(self._data), checkpoint
        self._let_go_of_file()

        def copy() -> None:
            copies.append(Snapshot.of(data.pop(), checkpoint))
            self.read_from(copies[0])

        data, self._is_loading = [self._data], True
        try:
            with workers.meanwhile(copy):
                result = optimize(self, given, self.prepared.tensors)
        finally:
            self._is_loading, self._contents, self._checkpoint = False, {}, {}
        return result, copies[0]

    def take_contents(self) -> dict[str, memoryview]:
        """Give away the large constants of the message that is being `optimized`, if one is."""
        contents, self._contents = self._contents, {}
        return contents

    def read_from(self, snapshot: Snapshot) -> None:
        """Take the graph and its state from `snapshot`, unless they have been imported."""
        with self._lock:
            self._snapshot, self._data = None if self.is_imported else snapshot, None

    def graph_bytes(self) -> bytes:
        """Return the graph as it is now, without importing it."""
        snapshot = self._snapshot
        return self.session.graph.to_bytes() if snapshot is None else snapshot.graph_bytes()

    def graph_def(self) -> protos.Message:
        return protos.parse(protos.GraphDef, self.graph_bytes())

    def shared_outputs(self) -> list[str]:
        """Return the tensors that any signature of this load gives."""
        ends = self.prepared.tensors, *self.prepared.signatures.values()
        return [tensor for end in ends for tensor in end.fetched]

    def variable_reader(
        self, graph_def: protos.Message, running: list[Node]
    ) -> Callable[[list[Node]], Values]:
        """Return what reads the variables of `running`, with no import if the files hold them."""
        from tfc.passes.freeze.driver import values_in

        plan, nodes = self.prepared.restore, messages.index(graph_def)
        starting = messages.ancestors(nodes, [*plan.given, *plan.init_ops, *plan.spare])
        is_plain = (
            not self.is_imported
            and all(nodes[name].op == "NoOp" for name in starting)
            and not (plan.assets or any(node.op in kinds.TABLES for node in running))
        )
        variables = [node for node in running if node.op in kinds.VARIABLES]
        if is_plain and not variables and not (plan.weights and plan.weights.opaque):
            return lambda _: {}
        is_loading = self._is_loading and is_plain
        if is_loading and plan.weights and (read := plan.weights.reader(graph_def, variables)):
            return lambda _: read(self._checkpoint)
        return partial(values_in, self.session)

    def state(self, *, with_added: bool = False) -> State:
        """Return the variables and tables, or nothing if a new load would give the same values.

        Variables that were added to the graph, such as an optimiser's, count only `with_added`.
        """
        if not self.writes and not self.prepared.restore.varies:
            return {}
        from tfc.checkpoint import values

        session = self.session
        added = () if with_added else {variable.name for variable in session.graph.variables}
        items = {key: item for key, item in values.all_state(session).items() if key not in added}
        items = values.initialized(session, items)
        return dict(zip(items, values.read(session, [x.op for x in items.values()]), strict=True))

    def set_state(self, state: State) -> None:
        """Take the `state` of an earlier load, as far as this graph has it."""
        from tfc.checkpoint import values

        items = values.all_state(self.session)
        values.write(self.session, {items[key]: state[key] for key in state if key in items})

    def import_and_restore(self) -> tuple[Session, Restored]:
        """Take the last steps of the load, unless they have been taken."""
        if self._imported is None:
            if not self._closed:
                process.check_not_forked()
            with self._lock:
                if self._closed:
                    raise ClosedError(f"the model {self.source.label} is closed")
                if self._imported is None:
                    self._imported = self._import_and_restore()
                    self._snapshot = self._data = None
        return self._imported

    def close(self) -> None:
        """Cancel the runs in flight, and free everything."""
        with self._lock:
            self._closed, self._snapshot = True, None
        if self._imported is not None:
            self._imported[0].close()
            self._imported[0].graph.close()
        self.session_changed()
        self.source.close()
        self.give_memory_back()

    def give_memory_back(self) -> None:
        if self._size >= LARGE_BYTES:
            mapped.trim_heap()
            if snapshot := self._snapshot:
                snapshot.page_out()

    def _let_go_of_file(self) -> None:
        self.source.forget_graph()
        if self.source.kind == "GraphDef":
            self.source.origin = None  # The graph says it all, and the bytes may be large.

    def _import_and_restore(self) -> tuple[Session, Restored]:
        from tfc.loading import importing

        source, snapshot, prepared = self.source, self._snapshot, self.prepared
        given = [
            snapshot.graph_bytes() if snapshot else self._data or source.data,
            source.graph_def,
        ]
        self._size = max(self._size, len(given[0] or b""), LARGE_BYTES * bool(source.checkpoint))
        self._let_go_of_file()  # Large weights would otherwise be in memory once more.
        session, plan, repairs = importing.import_graph(prepared, self.arguments, given)
        if snapshot is None or plan.weights is None or self._is_loading:
            restored = run_plan(plan, session)
        else:
            with snapshot.unpacked() as prefix:
                restored = run_plan(
                    plan._replace(weights=plan.weights._replace(prefix=prefix)), session
                )
        self.repairs += repairs
        if source.kind == "SavedModel":
            set_saved_model(session, source.meta_graph)
        set_watchers(session, WeakSet([self]))
        return session, restored
