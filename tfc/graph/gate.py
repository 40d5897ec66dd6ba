"""The way in for graphs and functions that come as messages: screened, then guarded."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from tfc.capi import protos
from tfc.errors import InvalidArgumentError, ModelFormatError, listing
from tfc.graph import importing, internals
from tfc.graph.importing import ImportGraphDefOptions, ImportGraphDefResults
from tfc.graph.inference import TrialImport
from tfc.graphdef import kinds, sniffing
from tfc.graphdef.checks.screening import Outer, Screening
from tfc.handles.buffer import Buffer

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


def screen(
    graph_def: protos.Message,
    new_graph: Callable[[], Graph],
    outer: Outer | None = None,
    content: bytes | None = None,
) -> Screening:
    """Look through a GraphDef. `new_graph` is `Graph`, for inferring shapes."""
    infer = partial(TrialImport, new_graph, graph_def.versions.producer)
    return Screening(graph_def, infer, outer, content)


def refuse_damage(screening: Screening, label: str) -> None:
    """Raise `ModelFormatError` for any damage. libtensorflow itself names what is missing."""
    found = (*screening.faults.values(), *screening.broken_functions.values())
    damage = {f.detail for faults in found for f in faults if f.kind in ("corrupt", "weightless")}
    if damage:
        raise ModelFormatError(
            f"{label} is corrupt: {listing(sorted(damage), 3)}. tfc.load opens the part of a "
            "graph that is sound, if the outputs need no more."
        )
    if unknown := {f.detail for faults in found for f in faults if f.kind == "attribute"}:
        raise ModelFormatError(
            f"{label} has attributes that this libtensorflow does not know, and ignoring them may "
            f"change the results: {listing(sorted(unknown))}. Upgrade tensorflow, or delete those "
            "that you know to be harmless from their nodes."
        )


def import_graph_def(
    graph: Graph, data: protos.ProtoLike, options: ImportGraphDefOptions | None
) -> ImportGraphDefResults:
    """Screen and import a GraphDef. Raises `ModelFormatError` for damage or a wrong file."""
    options = ImportGraphDefOptions() if options is None else options
    if not isinstance(options, ImportGraphDefOptions):
        raise TypeError(f"options must be an ImportGraphDefOptions, got {type(options).__name__}")
    content = bytes(data) if isinstance(data, Buffer) else protos.serialized(data, "GraphDef")
    graph_def = _parse(content)
    outer = {edge: (x.dtype, x.shape) for edge, x in options._mapped.items()}
    screening = screen(graph_def, type(graph), outer, content)
    refuse_damage(screening, "the GraphDef")
    # A function that the graph has already must stay equal to its namesake.
    held = internals.function_defs(graph) if graph_def.library.function else {}
    same = [f.signature.name for f in graph_def.library.function if held.get(f.signature.name) == f]
    changed = screening.add_guards(keep=same)
    if graph_def.library.registered_gradients:
        from tfc.graphdef import stated_gradients

        changed |= stated_gradients.link(graph_def, None)
    prefix = importing.full_prefix(graph, options)
    as_variable = None
    if any(op in kinds.VARIABLES for op in screening.op_types):
        from tfc.graph import imported_variables

        as_variable = imported_variables.variable_of
    with internals.locked(graph):
        # The names that libtensorflow will choose are not known yet, but a graph only ever grows.
        if options._uniquifies and (count := len(graph)):
            prefix = f"{prefix}.{count}"
        if prefix:
            from tfc.graphdef import sharing

            changed |= sharing.keep_apart(graph_def, prefix, held)
        if changed:
            content = protos.serialized(graph_def, "GraphDef")
        del screening, graph_def  # The weights would be in memory once more during the import.
        return importing.import_screened(graph, content, options, as_variable=as_variable)


def guarded_functions(
    functions: Iterable[protos.Message], new_graph: Callable[[], Graph]
) -> list[protos.Message]:
    """Return guarded copies of FunctionDefs, in order. Raises `ModelFormatError` for damage."""
    graph_def = protos.GraphDef(versions={"producer": new_graph().producer})
    graph_def.library.function.extend(functions)
    screening = screen(graph_def, new_graph)
    refuse_damage(screening, "the function")
    screening.add_guards()
    return list(graph_def.library.function)


def _parse(content: bytes) -> protos.Message:
    head = content[: sniffing.HEAD_BYTES]
    with suppress(InvalidArgumentError):
        graph_def = protos.parse(protos.GraphDef, content)
        if not content or sniffing.holds_nodes(graph_def):
            return graph_def
        # Protobuf parses many other files too, and keeps aside the fields that it does not know.
        graph_def.DiscardUnknownFields()
        if graph_def.ByteSize() == len(content):
            return graph_def
    raise sniffing.refusal(head, len(content), "the data", "GraphDef")
