"""The last steps of a load: from a prepared model to a session with its state restored."""

from __future__ import annotations

import re
from typing import NamedTuple

from tfc.capi import protos
from tfc.errors import Error, ModelFormatError
from tfc.formats.source import Source
from tfc.graph.graph import Graph
from tfc.graph.importing import import_screened
from tfc.graphdef import messages
from tfc.models.arguments import LoadArguments
from tfc.models.preparing import Choice, Prepared, describe_left_out
from tfc.models.state import run_plan
from tfc.passes import pruning
from tfc.passes.repair import metadata
from tfc.runtime.session import Session


class Loaded(NamedTuple):
    """What the signatures of one load share. The graph is `session.graph`."""

    session: Session
    source: Source
    arguments: LoadArguments
    choice: Choice
    repairs: list[str]
    init_ops: list[str]  # The file's own that have run.
    assets: dict[str, str]  # The tensor to feed, and the file's path.


def import_and_restore(prepared: Prepared, empty: Session | None = None) -> Loaded:
    """Import the graph into a new session, and give it its variables and tables.

    `empty` is an unused session with the model's options, which saves making one. The message is
    freed. Raises `ModelFormatError` if libtensorflow refuses the graph.
    """
    source = prepared.source
    data = source.data or protos.serialized(source.graph_def, "GraphDef")
    # Large weights would otherwise be in memory once more during the import.
    source.forget_graph()
    session, repairs = _import_whole_or_in_part(prepared, data, empty)
    del data
    restored = run_plan(prepared.restore, session)
    if source.kind == "GraphDef":
        source.origin = None  # The imported graph says it all, and the bytes may be large.
    return Loaded(
        session=session,
        source=source,
        arguments=prepared.arguments,
        choice=prepared.choice,
        repairs=[*prepared.repairs, *repairs],
        init_ops=restored.init_ops,
        assets=restored.assets,
    )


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
