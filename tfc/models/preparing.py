"""The steps of a load that work on the message alone. None of them runs an op."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from tfc.errors import ModelFormatError, listing
from tfc.formats.fingerprints import ASSET
from tfc.formats.source import Source
from tfc.graph import gate
from tfc.graph.graph import Graph
from tfc.graphdef import kinds, messages, unfreezing
from tfc.graphdef.checks import newer_attributes
from tfc.graphdef.checks.screening import Screening
from tfc.graphdef.names import node_name
from tfc.handles.dtypes import string
from tfc.models.arguments import LoadArguments
from tfc.models.choosing import choose_tensors, declared_specs
from tfc.models.faults import refuse_faults
from tfc.models.signature import Signature, TensorSpec, choose_signature, read_signatures
from tfc.models.state import RestorePlan, named_files, plan_restore
from tfc.models.unrunnable import refuse_or_cut
from tfc.passes import pruning
from tfc.passes.repair import repair as repair_graph
from tfc.passes.repair import uses_gpu
from tfc.runtime.options import SessionOptions, with_config
from tfc.runtime.session import Session, require_device

if TYPE_CHECKING:
    from tfc.graphdef.features import Feature

_LARGE_BYTES = 2**28


class Choice(NamedTuple):
    """The part of the file that the model is."""

    signatures: dict[str, Signature]  # All that the file declares.
    signature: str | None  # The one in use.
    tensors: Signature  # The model's inputs and outputs.
    options: SessionOptions  # The user's, suited to the size of the file.


class Prepared(NamedTuple):
    """A model that is ready to be imported."""

    source: Source  # It holds the message, `graph_def`, until the import frees it.
    arguments: LoadArguments
    choice: Choice
    inputs: dict[str, TensorSpec]  # As the file declares them; the import infers more shapes.
    outputs: dict[str, TensorSpec]
    repairs: list[str]
    restore: RestorePlan
    has_unneeded_nodes: bool
    features: dict[str, tuple[Feature, ...]]  # By the tensor whose Examples the graph parses.


def choose(source: Source, arguments: LoadArguments) -> Choice:
    """Choose the signature, the inputs and the outputs."""
    nodes = messages.index(source.graph_def)
    if len(nodes) < len(source.graph_def.node):
        counts = Counter(node.name for node in source.graph_def.node)
        repeated = [name for name, count in counts.items() if count > 1]
        raise ModelFormatError(f"{source.label} is corrupt: it repeats {listing(repeated, 3)}")
    signatures = read_signatures(source.meta_graph)
    required = source.kind == "SavedModel" and arguments.outputs is None
    name = choose_signature(signatures, arguments.signature, source.label, required)
    declared = signatures[name] if name else None
    tensors = choose_tensors(source, nodes, declared, arguments.inputs, arguments.outputs)
    options = _suited_to_size(arguments.options, len(source.data or b""))
    return Choice(signatures, name, tensors, options)


def _suited_to_size(options: SessionOptions, size: int) -> SessionOptions:
    """Each pass of the graph optimiser copies the weights, so a large graph gets only the best."""
    if size < _LARGE_BYTES:
        return options
    config = options.config
    if config.graph_options.HasField("rewrite_options"):
        return options
    config.graph_options.rewrite_options.optimizers.extend(("constfold", "remap", "layout"))
    return with_config(options, config)


def repair(source: Source, arguments: LoadArguments, choice: Choice, session: Session) -> list[str]:
    """Repair the graph for the devices of `session`, and return a sentence for each repair."""
    graph_def, device, tensors = source.graph_def, arguments.device, choice.tensors
    repairs = []
    with session.list_devices() as devices:
        if device is not None:
            require_device(session, device, "the model")
            for node in messages.all_nodes(graph_def):
                node.device = ""  # A function's ops follow their caller.
            for node in graph_def.node:
                node.device = device
        if arguments.repair:
            repairs = repair_graph(graph_def, tensors.fetched, tensors.fed, devices, device)
        if not choice.options.target:  # A server has kernels of its own.
            refuse_or_cut(source, tensors, on_gpu=uses_gpu(devices, device))
    if repairs or device is not None:
        source.mark_edited()
    return repairs


def check(source: Source, arguments: LoadArguments, choice: Choice, repairs: list[str]) -> Prepared:
    """Refuse faults in what will run, leave out the other faulty nodes, and plan the restore."""
    nodes, tensors = messages.index(source.graph_def), choice.tensors
    fed_nodes = set(map(node_name, tensors.fed))
    needed = messages.ancestors(nodes, tensors.fetched, tensors.fed)
    if source.meta_graph is not None:
        newer_attributes.drop_stated_defaults(source.meta_graph)
    screening = gate.screen(source.graph_def, Graph)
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
    inputs = declared_specs(nodes, tensors.inputs, tensors.shapes)
    outputs = declared_specs(nodes, tensors.outputs, tensors.shapes)
    features = _features(source, choice, inputs)
    has_unneeded_nodes = len(used | fed_nodes) != len(nodes)
    if screening.faults or screening.broken_functions:
        left_out = _leave_out_faults(source, screening, tensors.fed, used)
        if arguments.repair:
            repairs = [*repairs, *left_out]
    elif screening.add_guards():
        source.mark_edited()
    return Prepared(
        source, arguments, choice, inputs, outputs, repairs, restore, has_unneeded_nodes, features
    )


def _features(
    source: Source, choice: Choice, inputs: dict[str, TensorSpec]
) -> dict[str, tuple[Feature, ...]]:
    """Only a string can hold Examples, which spares most models the search."""
    if len(choice.signatures) < 2 and all(spec.dtype is not string for spec in inputs.values()):
        return {}
    from tfc.graphdef.features import parsed_features

    return parsed_features(source.graph_def)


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
    return describe_left_out(count, cause)


def describe_left_out(count: int, cause: str) -> list[str]:
    """Return the sentence for `Model.repairs`, if any nodes were left out."""
    if not count:
        return []
    return [f"Left out {count} nodes that the outputs do not need, because of {cause}."]
