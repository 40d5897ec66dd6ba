"""Finding the ops with effects outside the model: files, the network, foreign code."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from typing import NamedTuple

from tfc.capi import protos
from tfc.graphdef import kinds, messages
from tfc.graphdef.walk import called_functions

READS = "reads files"
WRITES = "writes files"
NETWORK = "uses the network"
PRINTS = "prints"
CODE = "runs code that is not in the graph"

# The first kind that has an op decides.
_EFFECTS = {
    WRITES: kinds.WRITES_FILES,
    READS: kinds.READS_FILES,
    NETWORK: kinds.USES_NETWORK,
    CODE: kinds.RUNS_FOREIGN_CODE,
    "may end the process": kinds.ENDS_PROCESS,
    PRINTS: kinds.PRINTS,
}


class _RiskyAttribute(NamedTuple):
    """An attribute by which any op has an outside effect, unless its values match `harmless`."""

    attribute: str
    harmless: bytes
    effect: str


_PLACES = (
    _RiskyAttribute("output_stream", rb"std(out|err)|log\(\w+\)", WRITES),
    _RiskyAttribute("debug_urls", rb"(?!grpc).*", NETWORK),
    _RiskyAttribute("debug_urls", rb"", WRITES),
    _RiskyAttribute("vocab_file", rb"", READS),
    _RiskyAttribute("descriptor_source", rb"(?s)(local|bytes)://.*|", READS),
)


class Finding(NamedTuple):
    """An op with an outside effect. `function` is the function that holds it, if any."""

    node: str
    op: str
    function: str | None
    effect: str


def effect_of(node: protos.Message) -> str | None:
    """Return what a NodeDef does outside the model, or None."""
    for place in _PLACES:
        if place.attribute in node.attr:
            value = node.attr[place.attribute]
            if not all(re.fullmatch(place.harmless, text) for text in value.list.s or [value.s]):
                return place.effect
    return next((effect for effect, ops in _EFFECTS.items() if node.op in ops), None)


def findings(
    graph_def: protos.Message, roots: Iterable[str] | None = None, fed: Container[str] = ()
) -> list[Finding]:
    """Return the ops with outside effects: all of them, or those that running `roots` may run."""
    nodes, functions = messages.index(graph_def), messages.functions(graph_def)
    outer = list(graph_def.node)
    if roots is not None:
        outer = [nodes[name] for name in messages.ancestors(nodes, roots, fed) if name in nodes]
        functions = {name: functions[name] for name in called_functions(outer, functions)}
    places = [(None, outer), *((name, function.node_def) for name, function in functions.items())]
    return [
        Finding(node.name, node.op, function, effect)
        for function, members in places
        for node in members
        if (effect := effect_of(node))
    ]
