"""A light copy of a graph for following values through it, with its calls inlined."""

from __future__ import annotations

from collections.abc import Container, Iterable

from tfc.capi import protos
from tfc.graphdef import kinds, messages, tensors
from tfc.graphdef.editor.body import Body
from tfc.graphdef.editor.functions import Functions
from tfc.graphdef.editor.inlining import Inliner
from tfc.graphdef.names import edge_to, split_name

_MOST_ELEMENTS = 3 * 256 * 256  # A mean image still counts.


def outline(
    graph_def: protos.Message, roots: Iterable[str], fed: Container[str] = ()
) -> tuple[Body, Inliner]:
    """Return what `roots` need in running order, without large constants' values.

    The inliner opens the functions that remain, of branches and loops. `graph_def` is not changed.
    """
    nodes, roots = messages.index(graph_def), list(roots)
    needed = messages.ancestors(nodes, roots, fed)
    body = Body(_copy(node) for name, node in nodes.items() if name in needed)
    body.results = [edge_to(*split_name(root)) for root in roots]
    inliner = Inliner(Functions(graph_def.library.function))
    inliner.inline(body)
    body.prune()
    return body, inliner


def _copy(node: messages.Node) -> messages.Node:
    is_constant = node.op in kinds.CONSTANTS and "value" in node.attr
    if is_constant and tensors.size_of(node.attr["value"].tensor) > _MOST_ELEMENTS:
        return protos.NodeDef(name=node.name, op=node.op, input=node.input)
    copy = protos.NodeDef()
    copy.CopyFrom(node)
    return copy
