"""Reading a GraphDef into the plain nodes that a picture is made from."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tfc.capi import protos
from tfc.graphdef.names import split_name
from tfc.handles import dtypes, shapes
from tfc.handles.shapes import Shape

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_STORES = ("Const", "HostConst", "Variable", "VariableV2", "VarHandleOp")
_READS = ("Identity", "ReadVariableOp", "Dequantize", "Cast")
_INDEX_TYPES = (dtypes.int32.code, dtypes.int64.code)  # Sizes and axes are not weights.
# Calls can multiply, or recurse; past these limits they stay closed.
_MAX_NODES = 200_000
_MAX_NESTING = 16


class Edge(NamedTuple):
    source: str
    shape: Shape
    control: bool = False


@dataclass
class Node:
    name: str
    type: str
    device: str
    inputs: list[Edge] = field(default_factory=list)
    weights: int = 0


def read(graph_def: protos.Message, shape_of: Callable[[str], Shape]) -> dict[str, Node]:
    """Return the nodes by name. A called function's body becomes a scope under the call's name."""
    functions = {function.signature.name: function for function in graph_def.library.function}
    nodes: dict[str, Node] = {}
    pending = []
    for message in graph_def.node:
        edges = [
            Edge(name[1:], None, True) if name[:1] == "^" else _edge(name, shape_of(name))
            for name in message.input
        ]
        nodes[message.name] = _node(message, message.name, "", edges)
        pending.append((nodes[message.name], message, 0))
    for call, message, nesting in pending:
        indirect = message.op in _CALLS and "f" in message.attr
        function = functions.get(message.attr["f"].func.name if indirect else message.op)
        if function is not None and nesting < _MAX_NESTING and len(nodes) < _MAX_NODES:
            for inner, node in _open_call(call, function):
                if nodes.setdefault(node.name, node) is node:
                    pending.append((node, inner, nesting + 1))
    return nodes


def _edge(tensor: str, shape: Shape) -> Edge:
    return Edge(split_name(tensor)[0], shape)


def _node(message: protos.Message, name: str, device: str, edges: list[Edge]) -> Node:
    shape: Shape = None
    if message.op in _STORES and "value" in message.attr:
        tensor = message.attr["value"].tensor
        shape = None if tensor.dtype in _INDEX_TYPES else shapes.from_proto(tensor.tensor_shape)
    elif message.op in _STORES and "shape" in message.attr:
        shape = shapes.from_proto(message.attr["shape"].shape)
    weights = math.prod(size or 0 for size in shape) if shape else 0
    return Node(name, message.op, message.device or device, edges, weights)


def _open_call(call: Node, function: protos.Message) -> list[tuple[protos.Message, Node]]:
    """Return the nodes of a body, and make the call read the body's results."""
    names = [argument.name for argument in function.signature.input_arg]
    arguments = dict(zip(names, call.inputs, strict=False))
    body = {message.name: message for message in function.node_def}

    def edge(reference: str) -> Edge:
        name = reference.lstrip("^").partition(":")[0]
        control = reference.startswith("^")
        if name in arguments:
            return Edge(arguments[name].source, None, True) if control else arguments[name]
        shape = None if control or name not in body else _recorded_shape(body[name])
        return Edge(f"{call.name}/{name}", shape, control)

    waits = [waited for waited in call.inputs if waited.control]
    call.inputs = [edge(function.ret[key]) for key in sorted(function.ret)] + waits
    call.inputs += [edge(f"^{name}") for name in sorted(function.control_ret.values())]
    return [
        (message, _node(message, f"{call.name}/{name}", call.device, [*map(edge, message.input)]))
        for name, message in body.items()
    ]


def _recorded_shape(message: protos.Message) -> Shape:
    known = message.attr["_output_shapes"].list.shape if "_output_shapes" in message.attr else []
    return shapes.from_proto(known[0]) if len(known) == 1 else None


def needed(
    nodes: dict[str, Node], roots: Iterable[str], fed: Container[str] = ()
) -> dict[str, Node]:
    """Return `roots` and what they depend on, sources first, not looking behind `fed` nodes."""
    ordered: dict[str, Node] = {}
    seen: set[str] = set()
    stack = [(name, False) for name in reversed(list(roots))]
    while stack:
        name, finished = stack.pop()
        if finished:
            ordered[name] = nodes[name]
        elif name in nodes and name not in seen:
            seen.add(name)
            stack.append((name, True))
            if name not in fed:
                stack.extend((edge.source, False) for edge in reversed(nodes[name].inputs))
    return ordered


def without_weights(nodes: dict[str, Node]) -> dict[str, Node]:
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
        reads = node.type in _READS and sources and all(source in hidden for source in sources)
        if name in read_names and (node.type in _STORES or reads):
            hidden[name] = stores or [name]
        else:
            weights = sum(uncounted.pop(store, 0) for store in (name, *stores))
            kept[name] = Node(name, node.type, node.device, node.inputs, weights)
    return kept
