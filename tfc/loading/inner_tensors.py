"""Layers by name in a model that is already loaded.

A session cannot reach into a function. So at the first such name the graph gets a copy of the
model with its calls inlined, on the same inputs and variables.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from tfc.capi import protos
from tfc.graph import building
from tfc.graph.importing import ImportGraphDefOptions, import_screened
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds, messages
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import closure
from tfc.loading.own_graph import OwnGraph
from tfc.programs.session import SessionProgram, Signature

if TYPE_CHECKING:
    from tfc.loading.layers import Layers


class OwnProgram(SessionProgram):
    """Runs the file's own graph, and knows its layers. Those cost nothing until asked for."""

    def __init__(self, own: OwnGraph, tensors: Signature, declared: Signature | None) -> None:
        source, self._graph = own.source, own.session.graph
        self._roots = [*tensors.fetched, *(declared.fetched if declared else ())]
        self._named, self._listed = {**source.outputs, **source.inputs}, source.layers
        self._opening = threading.Lock()
        self._layers: Layers | None = None
        self._copied: set[str] = set()
        self._prefix = ""  # Of the copy, once it is in the graph.
        init_ops, flags = (
            [*(own.arguments.init_ops or ()), *own.restored.init_ops],
            own.prepared.training_flags,
        )
        super().__init__(own.session, tensors, declared, init_ops, source.label, flags)

    def _release(self) -> None:
        super()._release()
        self._layers = None

    def _find_layer(self, name: str) -> Output | None:
        """Return a layer's result, or None. Raises `NotFoundError` if it has several."""
        if name in self._named or self._listed:
            from tfc.loading.layers import find_listed

            listed = self._named.get(name) or find_listed(self._listed, name)
            return self._graph.output(listed) if listed and listed in self._graph else None
        with self._opening:
            layers = self._open()
            if (tensor := layers.find(name)) is None:
                return None
            if not self._prefix and layers.calls:
                self._import(layers)
        return self._graph.output(self._in_copy(tensor))

    def _layer_names(self) -> list[str]:
        with self._opening:
            return list(self._listed or self._open().named)

    def together(self, tensors: list[Output]) -> list[Output]:
        """Return the tensors of one run, moved to the copy if one of them is in it.

        Then each layer runs once, and one that is fed decides the outputs.
        """
        if not self._prefix or not any(t.name.startswith(self._prefix) for t in tensors):
            return tensors
        return [self._graph.output(self._in_copy(tensor.name)) for tensor in tensors]

    def _open(self) -> Layers:
        if self._layers is None:
            from tfc.loading.layers import Layers

            roots = [root for root in self._roots if root in self._graph]
            graph_def = self._graph.to_graph_def()
            for node in graph_def.node:
                if node.op in kinds.CONSTANTS and not node.input:  # It is never copied.
                    messages.drop_attributes(node, ["value"])
            # A message's memory goes only with the whole of it.
            self._layers = Layers(protos.parse(protos.GraphDef, graph_def), roots)
        return self._layers

    def _in_copy(self, tensor: str) -> str:
        return self._prefix + tensor if node_name(tensor) in self._copied else tensor

    def _import(self, layers: Layers) -> None:
        graph, body = self._graph, layers.body
        new = [*layers.calls, *(name for name in body.nodes if name not in graph)]
        copied = set(closure(new, lambda name: (reader.name for reader in body.readers(name))))
        part = protos.GraphDef(versions=layers.editor.graph_def.versions)
        part.node.extend(node for name, node in body.nodes.items() if name in copied)
        outside: dict[str, Output | Operation] = {}
        for node in part.node:
            messages.drop_attributes(node, ["_class"])
            for edge in node.input:
                if (source := node_name(edge)) not in copied:
                    outside[edge] = graph[source] if edge[0] == "^" else graph.output(edge)
        with building.outermost(graph), building.scoped(graph, prefix="", devices=()):
            prefix = graph.op("NoOp", name="tfc_layers").name + "/inlined"  # Takes a free name.
            import_screened(graph, part, ImportGraphDefOptions(prefix, outside))
        self._copied, self._prefix = copied, f"{prefix}/"
