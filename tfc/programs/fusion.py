"""Finding the ops that TensorFlow's graph optimiser would break by fusing them.

A fused Conv2D refuses groups. A fused depthwise one loses its explicit padding, and then aborts.
With oneDNN, `maximum(x, a * x)` becomes a LeakyRelu, which is the minimum if `a` is above 1.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tfc.capi import protos
from tfc.graph.graph import Graph
from tfc.graphdef import messages, tensors
from tfc.graphdef.editor import Functions
from tfc.graphdef.messages import Node, parameter_shapes
from tfc.graphdef.names import node_name, split_name
from tfc.handles.shapes import Shape


class Hazards:
    """Notes such ops in a message. The import then gives its convolutions shapes."""

    def __init__(self, graph_def: protos.Message) -> None:
        self._names = [node.name for node in graph_def.node if node.op == "Conv2D"]
        functions = Functions(graph_def.library.function)
        self._found = any(_in_function(functions, name) for name in functions.defs) or any(
            node.op == "DepthwiseConv2dNative" and messages.attribute(node, "padding") == "EXPLICIT"
            for node in messages.all_nodes(graph_def)
        )
        scopes = (graph_def.node, *(function.node_def for function in functions.defs.values()))
        self._found = self._found or any(map(_has_steep_maximum, scopes))

    def cannot_be_fused(self, graph: Graph) -> bool:
        ops = (graph.operation(name) for name in self._names if name in graph)
        return self._found or any(_is_grouped(*(x.shape for x in op.inputs)) for op in ops)


def _has_steep_maximum(scope: Sequence[Node]) -> bool:
    """Whether there is a `maximum(x, a * x)` whose `a` is not known to be at most 1."""
    maxima = [node for node in scope if node.op == "Maximum"]
    nodes = {node.name: node for node in scope} if maxima else {}

    def origin(edge: str) -> str:
        name, seen = node_name(edge), set()
        while name in nodes and nodes[name].op == "Identity" and name not in seen:
            seen.add(name)
            name = node_name(next(iter(nodes[name].input), name))
        return name

    def is_gentle(factor: Node | None) -> bool:
        if factor is None or factor.op != "Const":
            return False
        return bool(np.all(tensors.to_array(messages.attribute(factor, "value")) <= 1))

    def is_steep(x: str, product: Node | None) -> bool:
        if product is None or product.op != "Mul":
            return False
        factors = [origin(edge) for edge in messages.data_inputs(product)]
        return x in factors and not any(is_gentle(nodes.get(name)) for name in factors)

    return any(
        is_steep(x, nodes.get(other))
        for node in maxima
        for x, other in itertools.permutations(map(origin, messages.data_inputs(node)), 2)
    )


def _is_grouped(x: Shape, weights: Shape) -> bool | None:
    """None if the shapes do not tell."""
    channels = (x[-1], weights[-2]) if x and weights and len(weights) == 4 else (None,)
    return None if None in channels else len(set(channels)) == 2


def _in_function(functions: Functions, name: str) -> bool:
    """Go by the shapes that the function records. Without them, any convolution may be grouped."""
    function = functions.defs[name]
    convs = [node for node in function.node_def if node.op == "Conv2D"]
    if not convs:
        return False
    nodes = {node.name: node for node in function.node_def}
    names = (argument.name for argument in function.signature.input_arg)
    parameters = dict(zip(names, parameter_shapes(function), strict=True))

    def shape(port: str) -> Shape:
        node = nodes.get(split_name(port)[0].partition(":")[0])
        recorded = [] if node is None else messages.attribute(node, "_output_shapes", [])
        return recorded[0] if len(recorded) == 1 else parameters.get(port)

    return any(_is_grouped(*map(shape, c.input[:2])) is not False for c in convs if c.input[1:])
