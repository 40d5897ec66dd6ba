"""A light copy of a graph for following values through it, with its calls inlined."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable

from tfc.capi import protos
from tfc.graphdef import kinds, messages, tensors, walk
from tfc.graphdef.editor.body import Body
from tfc.graphdef.editor.functions import Functions
from tfc.graphdef.editor.inlining import Inliner
from tfc.graphdef.names import edge_to, split_name

_MOST_ELEMENTS = 3 * 256 * 256  # A mean image still counts.


def outline(
    graph_def: protos.Message,
    roots: Iterable[str],
    fed: Container[str] = (),
    arguments: Collection[str] = (),
) -> tuple[Body, Inliner]:
    """Return what `roots` need in running order. A large constant has a "shape" and no value.

    It ends at the `fed` tensors. Each of `arguments` gets a node of its own, which its readers
    read. The inliner opens the functions that remain, of branches and loops. `graph_def` is neither
    changed nor kept.
    """
    nodes, roots = messages.index(graph_def), list(roots)
    needed = messages.ancestors(nodes, roots, fed)
    body = Body(_copy(node) for name, node in nodes.items() if name in needed)
    # Inlining renames the outputs of a call, so the ends are nodes that it leaves alone.
    edges = [edge_to(*split_name(tensor)) for tensor in arguments]
    marks = {edge: body.add("tfc_input", "Identity").name for edge in edges}
    body.rewire(marks)
    for edge, mark in marks.items():
        body.set_inputs(body.nodes[mark], [edge])
    body.arguments = [marks[edge] for edge in edges]
    edges = [edge_to(*split_name(root)) for root in roots]
    body.results = [body.add("tfc_output", "Identity", [marks.get(e, e)]).name for e in edges]
    functions = messages.functions(graph_def)
    called = walk.called_functions(body.nodes.values(), functions)
    inliner = Inliner(Functions(_copy_function(functions[name]) for name in called))
    inliner.inline(body)
    body.prune()
    return body, inliner


def _copy(node: messages.Node) -> messages.Node:
    copy = protos.NodeDef()
    tensor = node.attr["value"].tensor if "value" in node.attr else None
    if tensor and node.op in kinds.CONSTANTS and tensors.size_of(tensor) > _MOST_ELEMENTS:
        copy = protos.NodeDef(name=node.name, op=node.op, input=node.input)
        copy.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
    else:
        copy.CopyFrom(node)
    return copy


def _copy_function(function: protos.Message) -> protos.Message:
    kept = {field.name: value for field, value in function.ListFields()}
    return protos.FunctionDef(**{**kept, "node_def": list(map(_copy, function.node_def))})
