"""What a load runs once, before the model's first call: planned from the messages, then run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from tfc.capi import protos
from tfc.errors import Error, MissingFileError, NotFoundError, did_you_mean, listing
from tfc.formats.places import ModelPlace
from tfc.formats.records import Source
from tfc.graphdef import kinds, messages
from tfc.graphdef.messages import Nodes
from tfc.graphdef.names import node_name, split_name
from tfc.graphdef.walk import called_nodes
from tfc.loading.signatures import INIT_OP
from tfc.programs.session import Signature
from tfc.runtime.session import Session

if TYPE_CHECKING:
    from tfc.graphdef.features import Feature
    from tfc.loading.weights import WeightsPlan
    from tfc.programs.verdicts import Question, Verdict


class RestorePlan(NamedTuple):
    """The ops that give a loaded graph its state, by node name and in the order that they run."""

    label: str
    given: tuple[str, ...]  # The user's `init_ops`.
    weights: WeightsPlan | None
    init_ops: tuple[str, ...]  # The file's own, and those of the tables that the outputs read.
    spare: tuple[str, ...]  # Those of other tables. They run if the import keeps them.
    fills: Mapping[str, str]  # The table of each table initialiser among those.
    assets: Mapping[str, str]  # The tensor to feed, and the file's path.
    varies: bool  # Whether a second load may end in another state, as by a random initialiser.

    @property
    def roots(self) -> list[str]:
        """The nodes that must stay in the graph."""
        saver = self.weights.saver if self.weights else None
        return [*self.given, *self.init_ops, *(saver or ())]

    @property
    def targets(self) -> list[str]:
        """Every node that `run_plan` may ask for. It runs nothing but these and what they need."""
        state = self.weights.targets if self.weights else []
        return [*self.given, *state, *self.init_ops, *self.spare]


class Restored(NamedTuple):
    """What running a plan did, which an export must repeat."""

    init_ops: list[str]
    assets: dict[str, str]


class Prepared(NamedTuple):
    """A model that has been read, repaired and checked."""

    source: Source  # It holds the message until that is imported or set aside.
    place: ModelPlace
    signatures: dict[str, Signature]  # All that the file declares.
    signature: str | None  # The one in use.
    tensors: Signature  # The model's inputs and outputs.
    repairs: list[str]
    restore: RestorePlan
    has_unneeded_nodes: bool
    features: dict[str, tuple[Feature, ...]]  # By the tensor whose Examples the graph parses.
    training_flags: dict[str, str]  # What each such placeholder takes for inference.
    verdicts: Mapping[Question, Verdict] = {}  # On the rows of `tensors`, kept in a cache entry.


def plan_restore(
    source: Source,
    nodes: Nodes,
    needed: set[str],
    init_ops: Iterable[str] | None,
    *,
    use_saver: bool = True,
) -> RestorePlan:
    """Plan what the `needed` nodes take. Without `use_saver`, the file's restore op is avoided.

    Raises `ModelFormatError` if they have state and the file has no values for it.
    """
    given = [node_name(name) for name in init_ops or ()]
    for name in given:
        if name not in nodes:
            hint = did_you_mean(name, nodes)
            raise NotFoundError(f"no operation named {name!r} in {source.label}.{hint}")
    declared = [*_declared_init_ops(source.meta_graph), *source.init_ops]
    declared = [name for name in declared if name in nodes]
    local = _local_initializers(source.meta_graph, nodes, needed)
    covered = messages.ancestors(nodes, [*declared, *given])
    fills = {
        name: table for name, table in _table_initializers(nodes).items() if name not in covered
    }
    own = [*declared, *local.values(), *(name for name in fills if fills[name] in needed)]
    starting = [nodes[name] for name in covered | messages.ancestors(nodes, own) if name in nodes]
    if starting:
        starting += list(called_nodes(starting, messages.functions(source.graph_def)))
    weights = None
    if source.checkpoint or any(op in kinds.STATE for op in {n.op for n in nodes.values()}):
        from tfc.loading.weights import plan_weights

        initializing = covered | {*own, *fills}
        weights = plan_weights(
            source, nodes, needed, initializing, local, by_user=bool(given), use_saver=use_saver
        )
    return RestorePlan(
        label=source.label,
        given=tuple(given),
        weights=weights,
        init_ops=tuple(own),
        spare=tuple(name for name in fills if fills[name] not in needed),
        fills=fills,
        assets={t: path for t, path in source.assets.items() if split_name(t)[0] in nodes},
        varies=any(node.op in kinds.RANDOM or node.op in kinds.RESTORERS for node in starting),
    )


def named_files(plan: RestorePlan, nodes: Nodes) -> list[str]:
    """Return the files that the plan reads by a constant path, such as a vocabulary.

    Those of assets and of the checkpoint are fed instead.
    """
    fed = {*plan.assets, *(plan.weights.saver or () if plan.weights else ())}
    running = messages.ancestors(nodes, [*plan.given, *plan.init_ops, *plan.spare], fed)
    readers = [nodes[n] for n in sorted(running) if n in nodes and nodes[n].op in kinds.READS_FILES]
    behind = messages.ancestors(nodes, [edge for node in readers for edge in node.input], fed)
    constants = (nodes[n] for n in sorted(behind - set(map(node_name, fed))) if n in nodes)
    values = (node.attr["value"].tensor.string_val for node in constants if node.op == "Const")
    paths = (os.fsdecode(value[0]) for value in values if len(value) == 1)
    return list(filter(os.path.isfile, paths))


def run_plan(plan: RestorePlan, session: Session) -> Restored:
    """Initialise, then restore, so that the checkpoint has the last word; then fill tables."""
    graph = session.graph
    assets = {name: path for name, path in plan.assets.items() if name in graph}
    feeds = {name: os.fsencode(path) for name, path in assets.items()}
    for name in plan.given:
        session.run(graph.operation(name), feeds)
    restored = plan.weights.restore(session, feeds) if plan.weights else set()
    init_ops = [name for name in plan.init_ops if plan.fills.get(name) not in restored]
    try:
        if init_ops:
            session.run([graph.operation(name) for name in init_ops], feeds)
    except Error:
        lost = sorted({os.path.basename(p) for p in assets.values() if not os.path.exists(p)})
        if not lost:
            raise
        raise MissingFileError(
            f"{plan.label} lacks files that it reads while loading: {listing(lost)}. "
            "Load the whole folder, with assets/."
        ) from None
    for name in plan.spare:
        if name in graph and (table := plan.fills[name]) not in restored:
            try:
                session.run(graph.operation(name), feeds)
                init_ops.append(name)
            except Error:
                # The outputs do not read it. Any other read fails, unless the table is mutable.
                if graph.operation(table).type in kinds.MUTABLE_TABLES:
                    raise
    return Restored(init_ops, assets)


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
    found, outside = {}, kinds.RESTORERS | kinds.PLACEHOLDERS
    for name, node in nodes.items():
        if node.op in kinds.TABLE_FILLERS and node.input:
            behind = messages.ancestors(nodes, [name])
            if not any(nodes[n].op in outside for n in behind if n in nodes):
                found[name] = node_name(node.input[0])
    return found
