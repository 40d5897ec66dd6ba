"""Importing a file's own graph into a session: all of it, or as much as libtensorflow takes."""

from __future__ import annotations

import re
from typing import Any

from tfc.capi import protos
from tfc.errors import Error, ModelFormatError
from tfc.graph.graph import Graph
from tfc.graph.importing import import_screened
from tfc.graphdef import messages, unfreezing
from tfc.graphdef.editor import Editor
from tfc.graphdef.names import node_name
from tfc.loading.arguments import LoadArguments
from tfc.loading.restoring import Prepared, RestorePlan
from tfc.passes import pruning
from tfc.passes.pruning import describe_left_out
from tfc.passes.repair import metadata
from tfc.programs import fusion
from tfc.runtime.options import SessionOptions, with_config, with_fusion
from tfc.runtime.session import Session

_HUGE_BYTES = 2**28


def import_graph(
    prepared: Prepared, arguments: LoadArguments, given: list[Any]
) -> tuple[Session, RestorePlan, list[str]]:
    """Return the session, the plan that gives it its state, and the repairs that the import took.

    `given` has the graph's bytes and its message, or one of them, and is emptied to free them.
    """
    graph_def, data, plan = given.pop(), given.pop(), prepared.restore
    if graph_def is None:
        graph_def = protos.parse(protos.GraphDef, data)
    if prepared.source.weights or graph_def.library.registered_gradients:
        plan, data = _make_trainable(prepared, graph_def), None
    data = data or protos.serialized(graph_def, "GraphDef")
    hazards, options = fusion.Hazards(graph_def), _suited_to_size(arguments.options, len(data))
    del graph_def
    session, repairs = _import_whole_or_in_part(
        prepared._replace(restore=plan), data, with_fusion(options, is_safe=True), arguments.repair
    )
    if hazards.cannot_be_fused(session.graph):
        session = Session(session.graph, with_fusion(options, is_safe=False))
    return session, plan, repairs


def _make_trainable(prepared: Prepared, graph_def: protos.Message) -> RestorePlan:
    """Ready a file's own graph for gradients, in place, and return the plan that goes with it.

    Its weights become variables if they are constants, and its stored gradients become marks.
    """
    from tfc.graphdef import stated_gradients

    source, tensors = prepared.source, prepared.tensors
    if graph_def.library.registered_gradients:
        stated_gradients.link(graph_def, source.meta_graph)
    if not source.weights:
        return prepared.restore
    editor, ends = Editor(graph_def), {*map(node_name, (*tensors.fed, *tensors.fetched))}
    nodes = editor.main.nodes
    chosen = {
        name: trainable
        for name, trainable in source.weights.items()
        if name in nodes and nodes[name].op == "Const" and name not in ends
    }
    start = unfreezing.unfreeze(editor.main, chosen)
    editor.save()
    plan = prepared.restore
    return plan._replace(given=(start, *plan.given))


def _suited_to_size(options: SessionOptions, size: int) -> SessionOptions:
    """Each pass of the graph optimiser copies the weights, so a large graph gets only the best."""
    if size < _HUGE_BYTES:
        return options
    config = options.config
    if config.graph_options.HasField("rewrite_options"):
        return options
    config.graph_options.rewrite_options.optimizers.extend(("constfold", "remap", "layout"))
    return with_config(options, config)


def _import_whole_or_in_part(
    prepared: Prepared, data: bytes, options: SessionOptions, may_repair: bool
) -> tuple[Session, list[str]]:
    """Import as much of the file as libtensorflow takes, and say what had to go.

    Its errors do not tell stale shapes from a bad node, so each cure is tried, the mildest first.
    """
    try:
        return _import(options, data, probe=prepared.has_unneeded_nodes), []
    except Error as error:
        cause = str(error)
    failed: list[tuple[bytes, list[str], str]] = [(data, [], cause)]
    graph_def = protos.parse(protos.GraphDef, data)
    if may_repair and (repairs := metadata.drop_recorded_shapes(graph_def)):
        data = protos.serialized(graph_def, "GraphDef")
        try:
            return _import(options, data, probe=prepared.has_unneeded_nodes), repairs
        except Error as error:
            failed.append((data, repairs, str(error)))
    for data, repairs, cause in failed:
        graph_def = protos.parse(protos.GraphDef, data)
        count = _keep_needed(prepared, graph_def)
        if may_repair:
            repairs += describe_left_out(count, f"an error in them ({_gist(cause)})")
        try:
            return _import(options, protos.serialized(graph_def, "GraphDef"), probe=False), repairs
        except Error as error:
            cause = str(error)
    raise ModelFormatError(f"{prepared.source.label} is not a valid graph: {cause}")


def _import(options: SessionOptions, data: bytes, *, probe: bool) -> Session:
    session = Session(Graph(), options)
    import_screened(session.graph, data)
    if probe:  # An op without a kernel shows only when the session places the graph.
        session.run(session.graph.op("NoOp", name="tfc_probe"))
    return session


def _keep_needed(prepared: Prepared, graph_def: protos.Message) -> int:
    tensors, roots = prepared.tensors, prepared.restore.roots
    nodes = messages.index(graph_def)
    needed = messages.ancestors(nodes, tensors.fetched, tensors.fed)
    pruning.cut_at(graph_def, tensors.fed, needed | messages.ancestors(nodes, roots))
    return pruning.keep_needed(graph_def, [*tensors.fetched, *tensors.fed, *roots])


def _gist(message: str) -> str:
    return re.sub(r"\{\{node (.*?)\}\}", r"'\1'", re.split(r"\n| with these attrs", message)[0])
