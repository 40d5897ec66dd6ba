"""Reading a GraphDef into the plain nodes that a picture is made from."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tfc.capi import protos
from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Editor, Inliner
from tfc.graphdef.names import node_name, split_name
from tfc.graphdef.walk import closure, post_order
from tfc.handles import dtypes, shapes
from tfc.handles.shapes import Shape

_STORES = kinds.CONSTANTS | kinds.VARIABLES
_INDEX_TYPES = (dtypes.int32.code, dtypes.int64.code)  # Sizes and axes are not weights.
# Marks the nodes of functions, to tell them from those that inlining adds, and keeps their shapes.
_SHAPES = "_drawn_shapes"


class Edge(NamedTuple):
    source: str
    shape: Shape
    control: bool = False


@dataclass
class Vertex:
    name: str
    type: str
    device: str
    inputs: list[Edge] = field(default_factory=list)
    weights: int = 0


def read(graph_def: protos.Message, shape_of: Callable[[str], Shape]) -> dict[str, Vertex]:
    """Return the nodes by name. A called function's body becomes a scope under the call's name.

    `graph_def` is of no use afterwards.
    """
    for function in graph_def.library.function:
        for message in function.node_def:
            marked = message.attr[_SHAPES].list
            marked.SetInParent()
            if "_output_shapes" in message.attr:
                marked.MergeFrom(message.attr["_output_shapes"].list)
    editor = Editor(graph_def)
    body, outer = editor.main, set(editor.main.nodes)

    def is_added(name: str) -> bool:
        return name not in outer and name in body.nodes and _SHAPES not in body.nodes[name].attr

    def behind(edge: str) -> list[str]:
        name = node_name(edge)
        inputs = body.nodes[name].input if is_added(name) else []
        return [f"^{node_name(e)}" for e in inputs] if edge.startswith("^") else list(inputs)

    def drawn(edge: str) -> Edge:
        name = node_name(edge)
        if edge.startswith("^"):
            return Edge(name, None, control=True)
        if name in outer or name not in body.nodes:
            return Edge(name, shape_of(edge))
        known, index = body.nodes[name].attr[_SHAPES].list.shape, split_name(edge)[1]
        return Edge(name, shapes.from_proto(known[index]) if index < len(known) else None)

    def edges(message: messages.Node) -> list[Edge]:
        reached = (edge for given in message.input for edge in closure([given], behind))
        return [drawn(edge) for edge in reached if not is_added(node_name(edge))]

    nodes = {name: _node(message, edges(message)) for name, message in body.nodes.items()}
    Inliner(editor.functions).inline(body)
    for name, message in body.nodes.items():
        if name not in outer and not is_added(name):
            nodes[name] = _node(message, edges(message))
        elif name in outer and message.op != nodes[name].type:  # A call reads its body's results.
            nodes[name].inputs = edges(message)
    return nodes


def _node(message: messages.Node, edges: list[Edge]) -> Vertex:
    shape: Shape = None
    if message.op in _STORES and "value" in message.attr:
        tensor = message.attr["value"].tensor
        shape = None if tensor.dtype in _INDEX_TYPES else shapes.from_proto(tensor.tensor_shape)
    elif message.op in _STORES and "shape" in message.attr:
        shape = shapes.from_proto(message.attr["shape"].shape)
    weights = math.prod(size or 0 for size in shape) if shape else 0
    return Vertex(message.name, message.op, message.device, edges, weights)


def needed(
    nodes: dict[str, Vertex], roots: Iterable[str], fed: Container[str] = ()
) -> dict[str, Vertex]:
    """Return `roots` and what they depend on, sources first, not looking behind `fed` nodes."""

    def sources(name: str) -> list[str]:
        edges = [] if name in fed else nodes[name].inputs
        return [edge.source for edge in edges if edge.source in nodes]

    return {name: nodes[name] for name in post_order(filter(nodes.__contains__, roots), sources)}


def without_weights(nodes: dict[str, Vertex]) -> dict[str, Vertex]:
    """Leave out constants and variables; the first op that reads one takes over its count.

    `nodes` has its sources first.
    """
    read_names = {edge.source for node in nodes.values() for edge in node.inputs}
    hidden: dict[str, list[str]] = {}
    uncounted = {name: node.weights for name, node in nodes.items()}
    kept = {}
    for name, node in nodes.items():
        sources = [edge.source for edge in node.inputs if not edge.control]
        stores = [store for source in sources for store in hidden.get(source, ())]
        reads = node.type in kinds.WEIGHT_READS and sources and hidden.keys() >= set(sources)
        if name in read_names and (node.type in _STORES or reads):
            hidden[name] = stores or [name]
        else:
            weights = sum(uncounted.pop(store, 0) for store in (name, *stores))
            kept[name] = Vertex(name, node.type, node.device, node.inputs, weights)
    return kept
