"""Giving a loaded graph its state: variables from a checkpoint, tables and init ops."""

from __future__ import annotations

import os
import re
import warnings

from tfc.capi import protos
from tfc.errors import (
    Error,
    MissingFileError,
    ModelFormatError,
    ModelWarning,
    NotFoundError,
    did_you_mean,
    listing,
)
from tfc.formats import folders
from tfc.formats.source import Source
from tfc.graphdef import messages
from tfc.graphdef.messages import Nodes
from tfc.graphdef.names import node_name, split_name
from tfc.models import guessing
from tfc.models.signature import INIT_OP
from tfc.runtime.session import Session

_TABLE_INITIALIZER = re.compile(r"InitializeTable\w*|LookupTableImport(V2)?")
_WRITES = frozenset({"Assign", "AssignVariableOp"})


class Setup:
    """What must run once before the model's first call, worked out from the file alone."""

    def __init__(
        self, source: Source, nodes: Nodes, needed: set[str], init_ops: list[str] | None
    ) -> None:
        self._source = source
        self._given = [node_name(name) for name in init_ops or ()]
        for name in self._given:
            if name not in nodes:
                hint = did_you_mean(name, nodes)
                raise NotFoundError(f"no operation named {name!r} in {source.label}.{hint}")
        declared = [name for name in _declared_init_ops(source.meta_graph) if name in nodes]
        local = _local_initializers(source.meta_graph, nodes, needed)
        covered = messages.ancestors(nodes, [*declared, *self._given])
        tables = {n: table for n, table in _table_initializers(nodes).items() if n not in covered}
        self.init_ops = [*declared, *local.values(), *(n for n in tables if tables[n] in needed)]
        self._spare = [name for name in tables if tables[name] not in needed]
        variables = [n for n in nodes if n in needed and nodes[n].op in messages.VARIABLE_OPS]
        self._variables = [name for name in variables if name not in local]
        if source.checkpoint is None and not self._given:
            self._refuse_unset_variables(nodes, needed | covered)
        saver = source.meta_graph.saver_def if source.meta_graph is not None else None
        self._restore: tuple[str, str] | None = None
        if source.checkpoint and saver:
            op, file_name = node_name(saver.restore_op_name), saver.filename_tensor_name
            if op in nodes and split_name(file_name)[0] in nodes:
                self._restore = op, file_name
        self._unsaved: list[str] = []
        if self._restore and source.kind == "MetaGraph" and not self._given:
            # A saver knows only the variables that were made before it, or given to it.
            self._unsaved = self._unset(nodes, needed | covered, self._restore[0])
        self.assets = {t: path for t, path in source.assets.items() if split_name(t)[0] in nodes}

    @property
    def roots(self) -> list[str]:
        """The ops that `run` needs in the graph."""
        return [*self._given, *self.init_ops, *(self._restore or ())]

    def restore_by_name(self) -> None:
        """Do without the file's own restore op."""
        self._restore = None

    def run(self, session: Session) -> None:
        """Initialise, then restore, so that the checkpoint has the last word; then fill tables."""
        self.assets = {name: path for name, path in self.assets.items() if name in session.graph}
        feeds = {name: os.fsencode(path) for name, path in self.assets.items()}
        for name in self._given:
            session.run(session.graph.operation(name), feeds)
        if self._source.checkpoint is not None:
            try:
                self._restore_variables(session, self._source.checkpoint, feeds)
            except Error:
                folders.refuse_stand_ins(self._source.checkpoint)
                raise
        if self.init_ops:
            self._run_init_ops(session, feeds)
        for name in filter(session.graph.__contains__, self._spare):
            try:
                session.run(session.graph.operation(name), feeds)
                self.init_ops.append(name)
            except Error:
                continue  # The chosen outputs do not read this table.

    def _run_init_ops(self, session: Session, feeds: dict[str, bytes]) -> None:
        try:
            session.run([session.graph.operation(name) for name in self.init_ops], feeds)
        except Error:
            lost = sorted(
                {os.path.basename(p) for p in self.assets.values() if not os.path.exists(p)}
            )
            if not lost:
                raise
            raise MissingFileError(
                f"{self._source.label} lacks files that it reads while loading: {listing(lost)}. "
                "Load the whole folder, with assets/."
            ) from None

    def _restore_unsaved(self, session: Session, prefix: str) -> None:
        from tfc.checkpoint.saving import restore_checkpoint

        try:
            restore_checkpoint(session, prefix, [session.graph[name] for name in self._unsaved])
        except Error:
            # Only a warning, since a branch that inference never takes may be their one reader.
            warnings.warn(
                f"the checkpoint of {self._source.label} has no values for "
                f"{listing(self._unsaved, 5)}, so a run that reads them will fail. Choose earlier "
                "outputs=, or give them their initial values with init_ops=.",
                ModelWarning,
                stacklevel=6,
            )

    def _restore_variables(self, session: Session, prefix: str, feeds: dict[str, bytes]) -> None:
        failure = None
        if self._restore is not None:
            from tfc.checkpoint.reader import CheckpointReader

            CheckpointReader(prefix).close()  # The restore op aborts on some corrupt indexes.
            op, file_name = self._restore
            try:
                session.run(session.graph.operation(op), {**feeds, file_name: os.fsencode(prefix)})
                if self._unsaved:
                    self._restore_unsaved(session, prefix)
                return
            except Error as error:
                failure = error
        if self._variables:
            from tfc.checkpoint.saving import restore_checkpoint

            # The checkpoint may lack only what inference does not read, such as optimiser state.
            try:
                restore_checkpoint(session, prefix, [session.graph[n] for n in self._variables])
            except Error as error:
                cause = failure if failure and self._source.kind == "SavedModel" else error
                kind = MissingFileError if "No such file" in str(cause) else type(cause)
                raise kind(
                    f"cannot restore the variables of {self._source.label} from its checkpoint, "
                    f"which must be complete and of the same model: {cause}"
                ) from None

    def _unset(self, nodes: Nodes, running: set[str], *restore: str) -> list[str]:
        """Name the needed variables that neither these nodes nor a restore op assign."""
        written = {
            node_name(node.input[0])
            for name in running | messages.ancestors(nodes, restore)
            if (node := nodes.get(name)) is not None and node.op in _WRITES and node.input
        }
        return [name for name in self._variables if name not in written]

    def _refuse_unset_variables(self, nodes: Nodes, running: set[str]) -> None:
        unset = self._unset(nodes, running)
        if not unset:
            return
        source, names = self._source, listing(unset, 3)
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
        likely = [n for n, node in nodes.items() if node.op == "NoOp" and n.startswith("init")]
        raise ModelFormatError(
            f"{source.label} was never frozen: it holds no values for its variables ({names}). "
            "Give the weights with checkpoint=, or start them afresh with "
            f"init_ops={likely[:1] or ['init']}."
        )


def _declared_init_ops(meta_graph: protos.Message) -> list[str]:
    if meta_graph is None:
        return []
    if INIT_OP in meta_graph.signature_def:
        return [node_name(info.name) for info in meta_graph.signature_def[INIT_OP].outputs.values()]
    for key in ("saved_model_main_op", "legacy_init_op"):
        if key in meta_graph.collection_def:
            return list(map(node_name, meta_graph.collection_def[key].node_list.value))
    return []


def _local_initializers(
    meta_graph: protos.Message, nodes: Nodes, needed: set[str]
) -> dict[str, str]:
    """Local variables, such as a metric's totals, are not in the checkpoint."""
    if meta_graph is None or "local_variables" not in meta_graph.collection_def:
        return {}
    packed = meta_graph.collection_def["local_variables"].bytes_list.value
    variables = (protos.parse(protos.VariableDef, data) for data in packed)
    pairs = ((node_name(v.variable_name), node_name(v.initializer_name)) for v in variables)
    return {name: op for name, op in pairs if name in needed and op in nodes}


def _table_initializers(nodes: Nodes) -> dict[str, str]:
    """Map each op that fills a table from the graph's own data to that table."""
    found = {}
    for name, node in nodes.items():
        if _TABLE_INITIALIZER.fullmatch(node.op) and node.input:
            behind = {nodes[n].op for n in messages.ancestors(nodes, [name]) if n in nodes}
            if behind.isdisjoint({"RestoreV2", "Restore", *guessing.PLACEHOLDERS}):
                found[name] = node_name(node.input[0])
    return found
