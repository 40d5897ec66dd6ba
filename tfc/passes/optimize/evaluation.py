"""Computing ops before the first run: simple float ones with NumPy, others in a session."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfc.capi import protos
from tfc.graph.graph import Graph
from tfc.graphdef import messages
from tfc.graphdef.editor import Body
from tfc.graphdef.messages import Node, attribute
from tfc.graphdef.names import edge_to, node_name
from tfc.graphdef.walk import post_order
from tfc.handles.convert import Array
from tfc.passes.optimize.network import Network
from tfc.runtime.session import Session

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Add", "AddV2"), np.add),
    **dict.fromkeys(("RealDiv", "Div"), np.divide),
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Pow": np.power,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "ClipByValue": np.clip,
    "SquaredDifference": lambda x, y: np.square(x - y),
    "Neg": np.negative,
    "Abs": np.abs,
    "Square": np.square,
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Reciprocal": lambda x: 1 / x,
    "Exp": np.exp,
    "Erf": np.vectorize(math.erf, otypes=[float]),
    "Erfc": np.vectorize(math.erfc, otypes=[float]),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
}
ELEMENTWISE = frozenset({*_ELEMENTWISE, "LeakyRelu"})


def with_numpy(node: Node, inputs: Sequence[Array]) -> Array:
    """Return the result of an op in `ELEMENTWISE` on floats."""
    with np.errstate(all="ignore"):
        if node.op == "LeakyRelu":
            return np.where(inputs[0] > 0, inputs[0], inputs[0] * attribute(node, "alpha"))
        return np.asarray(_ELEMENTWISE[node.op](*inputs))


def in_session(
    network: Network,
    edges: Sequence[str],
    producer: int,
    given: Sequence[Mapping[str, Array]] = ({},),
) -> list[list[Array]]:
    """Return the values of tensors that need only constants, once for each of the `given` feeds."""

    def sources(name: str) -> list[str]:
        return [] if name in given[0] else list(map(node_name, network.nodes[name].input))

    body, constants = Body(), {}
    for name in post_order(map(node_name, edges), sources):
        node = network.nodes[name]
        if name in network.arrays or name in given[0]:
            body.add(name, "Placeholder", dtype=messages.output_types(node)[0])
            constants[f"{name}:0"] = network.arrays.get(name)
        else:
            body.nodes[name] = protos.NodeDef(
                name=name, op=node.op, input=node.input, attr=node.attr
            )
    graph_def = protos.GraphDef(node=body.nodes.values(), versions={"producer": producer})
    with Graph() as graph:
        graph.import_graph_def(graph_def)
        fetches = [graph.output(edge) for edge in edges]
        with Session(graph, gpu_devices=0, whole_graph=False) as session:
            feeds = ({**constants, **{f"{n}:0": x for n, x in one.items()}} for one in given)
            return [session.run(fetches, one) for one in feeds]


def outputs_read(network: Network, node: Node) -> list[str]:
    """Return those of a node's outputs that other nodes read."""
    read = {edge for reader in network.readers(node.name) for edge in reader.input}
    outputs = (edge_to(node.name, i) for i in range(len(messages.output_types(node))))
    return [edge for edge in outputs if edge in read]
