"""The steps of a load that work on the message alone. None of them runs an op."""

from __future__ import annotations

from collections import Counter

from tfc.errors import ModelFormatError, listing
from tfc.formats.fingerprints import ASSET
from tfc.formats.places import place_of
from tfc.formats.records import Source
from tfc.formats.saved_model import offer_function
from tfc.graph import gate
from tfc.graph.graph import Graph
from tfc.graphdef import kinds, messages, unfreezing
from tfc.graphdef.checks import newer_attributes
from tfc.graphdef.checks.screening import Screening
from tfc.graphdef.names import node_name
from tfc.handles.dtypes import string
from tfc.loading.arguments import LoadArguments
from tfc.loading.endpoints import choose_tensors
from tfc.loading.faults import refuse_faults
from tfc.loading.restoring import Prepared, RestorePlan, named_files, plan_restore
from tfc.loading.signatures import choose_signature, read_signatures
from tfc.loading.unrunnable import refuse_or_cut
from tfc.passes import pruning
from tfc.passes.repair import repair as repair_graph
from tfc.passes.repair import uses_gpu
from tfc.programs.session import Signature
from tfc.runtime.session import Session, require_device


def prepare(source: Source, given: object, arguments: LoadArguments) -> Prepared:
    """Choose the ends of a source that was read from `given`, repair its graph, and check it."""
    signatures, signature, tensors = _choose(source, arguments)
    repairs = _repair(source, arguments, tensors)
    nodes = messages.index(source.graph_def)
    flags = {
        name: node.attr[kinds.FOR_INFERENCE].s.decode(errors="replace")
        for name, node in nodes.items()
        if node.op in kinds.PLACEHOLDERS and kinds.FOR_INFERENCE in node.attr
    }
    # Only a string can hold Examples, which spares most models the search.
    may_parse = len(signatures) > 1 or any(
        messages.tensor_type(nodes, x) is string for x in tensors.fed
    )
    restore, has_unneeded_nodes, left_out = _check(source, arguments, nodes, tensors)
    features = {}
    if may_parse:
        from tfc.graphdef.features import parsed_features

        features = parsed_features(source.graph_def)
    return Prepared(
        source=source,
        place=place_of(given, source, arguments.checkpoint),
        signatures=signatures,
        signature=signature,
        tensors=tensors,
        repairs=repairs + left_out if arguments.repair else repairs,
        restore=restore,
        has_unneeded_nodes=has_unneeded_nodes,
        features=features,
        training_flags=flags,
    )


def _choose(
    source: Source, arguments: LoadArguments
) -> tuple[dict[str, Signature], str | None, Signature]:
    """Choose the signature, the inputs and the outputs."""
    offer_function(source, arguments.signature)
    nodes = messages.index(source.graph_def)
    if len(nodes) < len(source.graph_def.node):
        counts = Counter(node.name for node in source.graph_def.node)
        repeated = [name for name, count in counts.items() if count > 1]
        raise ModelFormatError(f"{source.label} is corrupt: it repeats {listing(repeated, 3)}")
    signatures = read_signatures(source.meta_graph, source.structures)
    required = source.kind == "SavedModel" and arguments.outputs is None
    name = choose_signature(signatures, arguments.signature, source.label, required)
    declared = signatures[name] if name else None
    tensors = choose_tensors(source, nodes, declared, arguments.inputs, arguments.outputs)
    return signatures, name, tensors


def _repair(source: Source, arguments: LoadArguments, tensors: Signature) -> list[str]:
    """Repair the graph for the devices that there are, and return a sentence for each repair."""
    graph_def, device = source.graph_def, arguments.device
    repairs = []
    with Session(Graph(), arguments.options) as session, session.list_devices() as devices:
        if device is not None:
            require_device(session, device, "the model")
            for node in messages.all_nodes(graph_def):
                node.device = ""  # A function's ops follow their caller.
            for node in graph_def.node:
                node.device = device
        if arguments.repair:
            repairs = repair_graph(graph_def, tensors.fetched, tensors.fed, devices, device)
        if not arguments.options.target:  # A server has kernels of its own.
            refuse_or_cut(source, tensors, on_gpu=uses_gpu(devices, device))
    if repairs or device is not None:
        source.mark_edited()
    return [*source.repairs, *repairs]


def _check(
    source: Source, arguments: LoadArguments, nodes: messages.Nodes, tensors: Signature
) -> tuple[RestorePlan, bool, list[str]]:
    """Refuse faults in what will run, leave out the other faulty nodes, and plan the restore."""
    fed_nodes = set(map(node_name, tensors.fed))
    needed = messages.ancestors(nodes, tensors.fetched, tensors.fed)
    if source.meta_graph is not None:
        newer_attributes.drop_stated_defaults(source.meta_graph)
    screening = gate.screen(source.graph_def, Graph, content=source.data)
    uncut = {name for name in fed_nodes if _is_uncut(nodes[name])}
    refuse_faults(source, screening, needed | uncut, tensors)
    init_ops = [*unfreezing.initializers(nodes.values()), *(arguments.init_ops or ())]
    restore = plan_restore(source, nodes, needed, init_ops)
    if not screening.faults.keys().isdisjoint(messages.ancestors(nodes, restore.roots)):
        restore = plan_restore(source, nodes, needed, init_ops, use_saver=False)
    used = needed | messages.ancestors(nodes, restore.roots)
    refuse_faults(source, screening, used, tensors)
    source.fingerprint = source.fingerprint.plus(ASSET, named_files(restore, nodes))
    for node, key in screening.unknown_attributes:
        del node.attr[key]
        source.mark_edited()
    has_unneeded_nodes = len(used | fed_nodes) != len(nodes)
    if screening.faults or screening.broken_functions:
        return restore, has_unneeded_nodes, _leave_out_faults(source, screening, tensors.fed, used)
    if screening.add_guards():
        source.mark_edited()
    return restore, has_unneeded_nodes, []


def _is_uncut(node: messages.Node) -> bool:
    """Whether a fed node stays as it is when the graph is cut there."""
    return not node.input and node.op in kinds.PLACEHOLDERS


def _leave_out_faults(
    source: Source, screening: Screening, fed: set[str], used: set[str]
) -> list[str]:
    graph_def = source.graph_def
    source.mark_edited()
    pruning.drop_functions(graph_def, screening.broken_functions)
    pruning.cut_at(graph_def, fed, used)
    remaining = gate.screen(graph_def, Graph)
    ops = {f.detail for found in screening.faults.values() for f in found if f.kind == "op"}
    cause = f"ops that this library lacks ({listing(sorted(ops), 4)})" if ops else "faults"
    count = pruning.drop_with_dependents(graph_def, remaining.faults)
    remaining.add_guards()
    return pruning.describe_left_out(count, cause)
