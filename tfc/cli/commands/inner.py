"""The list of `tfc inspect --tensors`: what can be named in `--inputs` and `--outputs`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from tfc.capi import protos
from tfc.errors import Error
from tfc.formats.records import Source
from tfc.graph.graph import Graph
from tfc.graphdef import messages
from tfc.graphdef.names import node_name
from tfc.loading.layers import Layers


def described(source: Source, roots: list[str]) -> list[dict[str, Any]]:
    """Describe the layers behind the tensors `roots`; for a plain graph, every computed tensor.

    No op runs. A graph that cannot be imported is listed without shapes.
    """
    layers = Layers(
        protos.parse(protos.GraphDef, source.graph_def), [*source.layers.values(), *roots]
    )
    nodes = layers.body.nodes
    named = {name: t for name, t in source.layers.items() if node_name(t) in nodes} or layers.named
    rows = list(named.items())
    if not source.layers and not (rows and _has_functions(source)):
        by_tensor = {tensor: name for name, tensor in reversed(rows)}
        rows = [(by_tensor.get(t) or layers.short_name(t), t) for t in layers.tensors]
    graph_def = protos.GraphDef()
    layers.editor.extract(graph_def)
    messages.settle_devices(graph_def, clear=True)
    with Graph() as graph:
        with suppress(Error):
            graph.import_graph_def(graph_def)
        return [
            {
                "name": name,
                "tensor": layers.short_name(tensor),
                "op": nodes[node_name(tensor)].op,
                "dtype": dtype.name if (dtype := messages.tensor_type(nodes, tensor)) else None,
                "shape": graph.output(tensor).shape if tensor in graph else None,
            }
            for name, tensor in rows
        ]


def _has_functions(source: Source) -> bool:
    return source.meta_graph is not None and bool(source.meta_graph.object_graph_def.nodes)
