"""Deciding whether a session places the whole graph, or only what each run needs.

TensorFlow's graph optimiser runs only on a whole graph, where an op without a kernel fails all
runs.
"""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from tfc.capi import protos
from tfc.graph import internals
from tfc.graph.graph import Graph
from tfc.graphdef import attributes, registry
from tfc.graphdef.kernels import lacks_kernel
from tfc.runtime.options import SessionOptions


def needs_whole_graph(options: SessionOptions, graph: Graph | None) -> bool:
    """Choose for a user who has not. `graph` is None where libtensorflow is about to load it."""
    if graph is None or options.target or options._config.graph_options.HasField("rewrite_options"):
        return True
    inner = [
        node for function in internals.function_defs(graph).values() for node in function.node_def
    ]
    ops = [(op.type, op.get_attr) for op in graph]
    ops += [(node.op, partial(_attribute, node)) for node in inner]
    # Only the optimiser drops the part of a loop that is there for a gradient that is not fetched,
    # and a training step runs often enough to repay it.
    gains = any(name.endswith("While") or name.startswith("ResourceApply") for name, _ in ops)
    return gains and not any(lacks_kernel(name, cache(attribute)) for name, attribute in ops)


def _attribute(node: protos.Message, name: str) -> Any:
    if name in node.attr:
        return attributes.decode(node.attr[name])
    return registry.record(node.op).attributes[name].default
