"""The part of a load that sets variables and mutable tables from the checkpoint.

The file's own restore op does it if it can. Else each value is found by name, which also serves
a checkpoint that lacks only what the outputs do not read, such as an optimiser's state.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from typing import NamedTuple

from tfc.capi import protos
from tfc.checkpoint import finding, keys, state, table
from tfc.checkpoint.reader import CheckpointReader, restore_path
from tfc.errors import (
    DataLossError,
    Error,
    MissingFileError,
    ModelFormatError,
    ModelWarning,
    OutOfRangeError,
    listing,
    warn,
)
from tfc.formats.records import Source
from tfc.graphdef import kinds, messages
from tfc.graphdef.messages import Nodes
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import called_nodes
from tfc.handles import dtypes, shapes
from tfc.handles.convert import Array
from tfc.loading.signatures import read_signatures
from tfc.passes.freeze.driver import Values
from tfc.runtime.session import Session

_CONDITIONAL = kinds.FRAMING | kinds.BRANCHES | kinds.WHILES | kinds.INITIALIZED_TESTS


class WeightsPlan(NamedTuple):
    """How a checkpoint is restored. State is named by its key, as `state.state_nodes` gives it."""

    label: str
    prefix: str
    saver: tuple[str, str] | None  # The file's restore op, and the tensor for the prefix.
    state: Mapping[str, protos.Message]  # All that may be restored by name.
    in_functions: Container[str]  # Of that, what has no node in the main graph.
    required: Container[str]  # What the checkpoint must have,
    expected: Container[str]  # and what is worth a warning if it does not,
    always_read: Container[str]  # or an error, since no call could do without.
    may_be_empty: Container[str]  # The tables that are meant to start so, if it has no values.
    unsaved: Collection[str]  # What the file's restore op leaves out.
    opaque: Collection[str]  # Resources that the outputs read and only that op can restore.
    declared_op: str  # Its name, also if it is not used.
    entries: tuple[keys.SaverEntries, keys.SaverEntries] | None  # Of all savers, and of that op.

    @property
    def targets(self) -> list[str]:
        """The nodes that `restore` may run. The ops that set them by name need no others."""
        names = [key for key in self.state if key not in self.in_functions]
        return [self.saver[0], *names] if self.saver else names

    def restore(self, session: Session, feeds: Mapping[str, bytes]) -> set[str]:
        """Restore, and return the keys of what was set. Raises if anything needed was not."""
        try:
            with CheckpointReader(self.prefix) as reader:  # C aborts on some corrupt indexes.
                left = self._restore(session, reader, feeds)
        except Error as error:
            finding.refuse_stand_ins(self.prefix)
            kind = MissingFileError if table.lacks_data(self.prefix) else type(error)
            raise kind(
                f"cannot restore the variables of {self.label} from its checkpoint, "
                f"which must be complete and of the same model: {error}"
            ) from None
        if unset := [key for key in left if key in self.always_read]:
            raise ModelFormatError(
                f"the checkpoint of {self.label} has no values for {listing(unset, 5)}, which the "
                "outputs read. Choose earlier outputs=, or give them their initial values with "
                "init_ops=."
            )
        lacking = [key for key in left if key in self.expected and key not in self.may_be_empty]
        _refuse_empty(self.label, [key for key in lacking if self.state[key].op in kinds.TABLES])
        if lacking:
            # Only a warning, since a branch that inference never takes may be their one reader.
            warn(
                f"the checkpoint of {self.label} has no values for {listing(lacking, 5)}, so a "
                "run that reads them will fail. Choose earlier outputs=, or "
                "give them their initial values with init_ops=.",
                ModelWarning,
            )
        return self.state.keys() - left

    def reader(
        self, graph_def: protos.Message, variables: list[protos.Message]
    ) -> Callable[[Mapping[str, memoryview]], Values] | None:
        """Return what reads these variables with no session, if the checkpoint has them as such.

        It takes a copy of the checkpoint's files, and the values may be views of that.
        """
        from tfc.checkpoint import restoring
        from tfc.checkpoint.in_place import MappedCheckpoint

        wanted = {state.identity(node): state.parts(node)[0] for node in variables}
        nodes, functions = messages.index(graph_def), messages.functions(graph_def)
        saved = keys.saver_entries(
            nodes, functions, [self.declared_op] if self.declared_op else None
        )
        entries = {key: saved[key, ""][0] for key in wanted if (key, "") in saved}
        try:
            reader = CheckpointReader(self.prefix)
        except Error:
            return None  # The restore will say what is wrong.
        if (
            self.opaque
            or len(entries) < len(wanted)
            or any(
                entry.key not in reader
                or reader.dtype(entry.key) != wanted[key].dtype
                or not (
                    entry.piece or shapes.compatible(reader.shape(entry.key), wanted[key].shape)
                )
                for key, entry in entries.items()
            )
        ):
            return None

        def value(copy: MappedCheckpoint, entry: keys.Entry) -> Array:
            found, stated = copy.get(entry.key), (reader.dtype(entry.key), reader.shape(entry.key))
            if (
                found is None
                or entry.piece
                or (dtypes.as_dtype(found.dtype), found.shape) != stated
            ):
                return restoring.read(reader, entry)
            return found

        def read(files: Mapping[str, memoryview]) -> Values:
            with reader:
                copy = MappedCheckpoint(files)
                return {key: value(copy, entry) for key, entry in entries.items()}

        return read

    def _restore(
        self, session: Session, reader: CheckpointReader, feeds: Mapping[str, bytes]
    ) -> list[str]:
        if self.saver is None:
            if self.opaque:
                raise ModelFormatError(
                    f"only its restore op, which cannot run here, sets {listing(self.opaque, 3)}"
                )
            return self._by_name(session, reader, self.state, self.required)
        op, prefix = self.saver
        try:
            session.run(session.graph.operation(op), {**feeds, prefix: restore_path(reader)})
        except (DataLossError, OutOfRangeError) as error:
            raise DataLossError(f"its data is cut short or corrupt ({error})") from None
        except Error:
            if self.opaque:
                raise
            return self._by_name(session, reader, self.state, self.required)
        return self._by_name(session, reader, self.unsaved, ()) if self.unsaved else []

    def _by_name(
        self,
        session: Session,
        reader: CheckpointReader,
        chosen: Collection[str],
        required: Container[str],
    ) -> list[str]:
        from tfc.checkpoint import restoring, values

        graph = session.graph

        def is_kept(key: str) -> bool:
            return key in graph and graph.operation(key).type == self.state[key].op

        kept = [key for key in chosen if key in self.in_functions or is_kept(key)]
        items = {k: values.accessor(session, values.live_op(session, self.state[k])) for k in kept}
        if (entries := self.entries) is None:
            found = keys.Keys.of(reader, graph.to_graph_def(), self.declared_op)
        else:
            found = keys.Keys(reader, lambda: entries[0], entries[1])
        return restoring.restore(
            session, reader, items, found, {k for k in kept if k not in required}
        )


def plan_weights(
    source: Source,
    nodes: Nodes,
    needed: set[str],
    initializing: set[str],
    local: Container[str],
    *,
    by_user: bool,
    use_saver: bool,
) -> WeightsPlan | None:
    """Plan the restore; None without a checkpoint, unless that is a `ModelFormatError`.

    `initializing` are the other nodes that the load runs, `by_user` says that the user named some
    of them, and `local` are the variables that they start afresh.
    """
    functions = messages.functions(source.graph_def)
    everything = state.state_nodes(nodes.values(), functions)
    inner = {key for key, node in everything.items() if nodes.get(key) is not node}
    running = [node for name, node in nodes.items() if name in needed]
    used = set(map(state.identity, state.state_nodes(running, functions).values())) if inner else ()
    read = [
        key
        for key, node in everything.items()
        if (state.identity(node) in used if key in inner else key in needed) and key not in local
    ]
    tables = {key for key, node in everything.items() if node.op in kinds.TABLES}
    variables = set(read) - inner - tables
    declared = _declared_saver(source.meta_graph, nodes)
    restoring = messages.ancestors(nodes, declared[:1]) if declared else set()

    def set_by(names: Iterable[str]) -> set[str]:
        found = {state.identity(write.target) for write in keys.writes(nodes, functions, names)}
        return {key for key, node in everything.items() if state.identity(node) in found}

    saved_tables, filled = (
        (tables & set_by(restoring), set_by(initializing)) if tables else ((), ())
    )
    may_be_empty = {*filled, *(tables & initializing if by_user else ())}
    unfilled = [key for key in read if key in tables and key not in may_be_empty]
    if source.checkpoint is None:
        if not by_user:
            unset = variables - set_by(needed | initializing)
            lost = {key for key in read if key in saved_tables and key not in filled}
            _refuse_unset(source, nodes, [key for key in read if key in unset or key in lost])
        elif untouched := variables - initializing:
            unset = _always_read(untouched - set_by(needed | initializing), running)
            _refuse_unset(source, nodes, [key for key in read if key in unset], by_user=True)
        if unfilled:  # Freezing, for one, drops what a table held and all that wrote to it.
            _refuse_empty(source.label, sorted(set(unfilled) - set_by(nodes)))
        return None

    # What the outputs' own ops fill may start empty; a function may make its own variables.
    writing = tables and any(
        node.op in kinds.TABLE_WRITES for node in (*running, *called_nodes(running, functions))
    )
    required = {key for key in read if key not in inner and key not in tables}
    needed_tables = set(unfilled)
    required |= {key for key in needed_tables if key in saved_tables or not writing}
    expected = {key for key in saved_tables if key not in filled}
    saver, unsaved = declared if use_saver else None, []
    if saver is None or source.kind == "MetaGraph":
        expected |= required | needed_tables
    elif needed_tables:  # An export may mean a table to be filled by its own signatures.
        signatures = read_signatures(source.meta_graph).values()
        offered = messages.ancestors(nodes, [t for each in signatures for t in each.fetched])
        expected |= needed_tables - set_by(needed | offered)
    if saver is not None:
        # A saver knows only the state that was made before it, or given to it.
        unsaved = [key for key in everything if key in tables and key not in saved_tables]
        # Tracing the writes is slow, and a SavedModel's restore op takes only what it sets.
        is_training_graph = source.kind == "MetaGraph" and not by_user
        if is_training_graph or not variables <= restoring | initializing:
            covered = set_by(restoring | needed | initializing) | tables
            covered |= set() if is_training_graph else inner | initializing
            unsaved += [key for key in read if key not in covered]
            expected |= variables - covered
    wanted = set(read)
    chosen = {
        key: protos.parse(protos.NodeDef, node)  # A copy, or it would keep the whole file alive.
        for key, node in everything.items()
        if key in wanted or (key not in local and _stands_alone(node, nodes))
    }
    entries = None
    if saver is None:  # The import may leave the savers out, so they are read now.
        own = keys.saver_entries(nodes, functions, declared[:1]) if declared else {}
        entries = keys.saver_entries(nodes, functions), own
    resources = kinds.STATEFUL - kinds.STATE
    return WeightsPlan(
        label=source.label,
        prefix=source.checkpoint,
        saver=saver,
        state=chosen,
        in_functions=inner,
        required=required,
        expected=expected,
        always_read=_always_read(variables.intersection(unsaved), running),
        may_be_empty=may_be_empty,
        unsaved=[key for key in unsaved if key in chosen],
        opaque=sorted(n for n in restoring & needed if n in nodes and nodes[n].op in resources),
        declared_op=declared[0] if declared else "",
        entries=entries,
    )


def _declared_saver(meta_graph: protos.Message, nodes: Nodes) -> tuple[str, str] | None:
    if meta_graph is None:
        return None
    saver = meta_graph.saver_def
    op, prefix = node_name(saver.restore_op_name), saver.filename_tensor_name
    return (op, prefix) if op in nodes and node_name(prefix) in nodes else None


def _always_read(variables: set[str], running: list[protos.Message]) -> set[str]:
    """Return those of `variables` that are read outside any branch or loop."""
    if not variables:
        return set()
    readers = (node for node in running if node.op not in _CONDITIONAL)
    return variables & {node_name(edge) for node in readers for edge in messages.data_inputs(node)}


def _stands_alone(node: protos.Message, nodes: Nodes) -> bool:
    """Whether state that the outputs do not read can be set without running anything else."""
    sources = [nodes.get(node_name(edge)) for edge in node.input]
    plain = all(s is not None and s.op in kinds.CONSTANTS and not s.input for s in sources)
    return plain and not any(part.dtype.is_opaque for part in state.parts(node))


def _refuse_empty(label: str, tables: list[str]) -> None:
    """Unlike a variable without a value, an empty table gives its default and no error."""
    if tables:
        raise ModelFormatError(
            f"{label} has no values for the table {listing(tables, 5)}, so all lookups would miss. "
            "Give a checkpoint= that holds it, name the op that fills it in init_ops=, or start it "
            f"empty with init_ops={tables}."
        )


def _refuse_unset(source: Source, nodes: Nodes, unset: list[str], by_user: bool = False) -> None:
    if not unset:
        return
    names = listing(unset, 3)
    if by_user:
        raise ModelFormatError(
            f"{source.label} has variables that the outputs read and init_ops= does not set "
            f"({names}). Name their initialisers too, or give the weights with checkpoint=."
        )
    if source.kind == "SavedModel":
        raise ModelFormatError(
            f"{source.label} is a SavedModel without its variables ({names}): there is no "
            "variables/variables.index beside saved_model.pb. Load the whole folder, by path."
        )
    if source.kind == "MetaGraph":
        raise ModelFormatError(
            f"{source.label} holds a graph, but no checkpoint with its variables ({names}) is "
            "beside it. Get the .index and .data files too, or name them with checkpoint=."
        )
    likely = [name for name, node in nodes.items() if node.op == "NoOp" and name.startswith("init")]
    raise ModelFormatError(
        f"{source.label} was never frozen: it holds no values for its variables ({names}). "
        "Give the weights with checkpoint=, or start them afresh with "
        f"init_ops={likely[:1] or ['init']}."
    )
