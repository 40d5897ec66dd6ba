"""Finding the ops that reach outside the model: files, the network, foreign code."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from typing import NamedTuple

from tfc.capi import protos
from tfc.formats.source import Source
from tfc.graphdef import attributes, messages
from tfc.graphdef.walk import called_nodes
from tfc.models.signature import INIT_OP

READS = "reads files"
WRITES = "writes files"
NETWORK = "uses the network"
PRINTS = "prints"
CODE = "runs code that is not in the graph"

# The first pattern that matches an op's type, less "Experimental" and its version, decides.
_EFFECTS = {
    WRITES: r"WriteFile|Save(Slices|Dataset)?|MergeV2Checkpoints|(Cache|Snapshot)Dataset"
    r"|DatasetToTFRecord|Write\w*Summary|CreateSummary\w+Writer|ImportEvent|DumpTensor"
    r"|CalibrationStatisticsSaver|SqlDataset|FileSystemSetConfiguration",
    READS: r"ReadFile|(DTensor)?Restore(Slice)?|MatchingFiles(Dataset)?|ImmutableConst"
    r"|(FixedLengthRecord|TextLine|TFRecord|LMDB|WholeFile|CSV|ArrayRecord)(Reader|Dataset)"
    r"|ReaderRead(UpTo)?|RecordInput|InitializeTableFromTextFile|LoadAndRemapMatrix|LoadDataset"
    r"|GenerateVocabRemapping|Skipgram|\w*Snapshot\w+",
    NETWORK: r"(Try)?Rpc\w*|DataServiceDataset|RegisterDataset|DistributedSave|RemoteCall",
    CODE: r"(Eager)?PyFunc(Stateless)?|XlaCallModule|XlaCustomCall|MlirPassthroughOp",
    "may end the process": r"Abort",
    PRINTS: r"Print",
}
# Ops that reach outside only when an attribute names a place: (attribute, harmless values, effect).
_PLACES = (
    ("output_stream", rb"std(out|err)|log\(\w+\)", WRITES),
    ("debug_urls", rb"(?!grpc).*", NETWORK),
    ("debug_urls", rb"", WRITES),
    ("vocab_file", rb"", READS),
    ("descriptor_source", rb"(?s)(local|bytes)://.*|", READS),
)
_INITIALISERS = re.compile(r"InitializeTable\w*|LookupTableImport\w*|Assign(VariableOp)?")


class Finding(NamedTuple):
    """An op that reaches outside. `function` is the function that holds it, if any."""

    node: str
    op: str
    function: str | None
    effect: str


def effect_of(node: protos.Message) -> str | None:
    """Return what a NodeDef does outside the model, or None."""
    for name, harmless, effect in _PLACES:
        if name in node.attr:
            value = node.attr[name]
            if not all(re.fullmatch(harmless, text) for text in value.list.s or [value.s]):
                return effect
    stem = re.sub(r"^Experimental|V\d+$", "", node.op)
    return next((effect for effect, ops in _EFFECTS.items() if re.fullmatch(ops, stem)), None)


def findings(
    graph_def: protos.Message, roots: Iterable[str] | None = None, fed: Container[str] = ()
) -> list[Finding]:
    """Return the ops that reach outside: all of them, or those that running `roots` may run."""
    nodes, functions = messages.index(graph_def), messages.functions(graph_def)
    outer = list(graph_def.node)
    if roots is not None:
        outer = [nodes[name] for name in messages.ancestors(nodes, roots, fed) if name in nodes]
        callers = [*outer, *called_nodes(outer, functions)]
        called = {name for node in callers for name in (node.op, *attributes.function_names(node))}
        functions = {name: function for name, function in functions.items() if name in called}
    places = [(None, outer), *((name, function.node_def) for name, function in functions.items())]
    return [
        Finding(node.name, node.op, function, effect)
        for function, members in places
        for node in members
        if (effect := effect_of(node))
    ]


def load_roots(source: Source) -> list[str]:
    """Name every op that loading might run; too many rather than too few."""
    roots = [node.name for node in source.graph_def.node if _INITIALISERS.fullmatch(node.op)]
    if (meta_graph := source.meta_graph) is not None:
        roots.append(meta_graph.saver_def.restore_op_name)
        for key, collection in meta_graph.collection_def.items():
            if "init" in key or "main_op" in key:
                roots += collection.node_list.value
        if INIT_OP in meta_graph.signature_def:
            roots += [info.name for info in meta_graph.signature_def[INIT_OP].outputs.values()]
    return roots
