"""The nodes of a graph or of one function, in editable form.

A GraphDef spells a tensor "op:1" and a FunctionDef "op:output:1". A body always uses the first,
without ":0".
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfc.capi import protos
from tfc.graphdef import kinds, tensors
from tfc.graphdef.messages import Node, control_inputs, data_inputs, set_attributes
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import closure, post_order
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType

ARGUMENT = "_Arg"  # The op of the node that stands for a function's parameter.


class Body:
    """Nodes by name. `results` are the tensors wanted of them, `effects` the nodes to run too.

    `arguments` names the nodes that are fed. Change edges through the methods here, so that
    `readers` stays right.
    """

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes: dict[str, Node] = {node.name: node for node in nodes}
        self.arguments: list[str] = []
        self.results: list[str] = []
        self.effects: list[str] = []
        self._counts: dict[str, int] = {}
        self._readers: dict[str, dict[str, None]] | None = None  # May list former readers too.
        self._in_loops: set[str] | None = None
        for node in self.nodes.values():
            if any(edge.endswith(":0") for edge in node.input[:]):
                node.input[:] = [_without_zero(edge) for edge in node.input]

    @property
    def has_frames(self) -> bool:
        """Whether control edges also tell here which loop or branch a node belongs to."""
        return any(node.op in kinds.FRAMING for node in self.nodes.values())

    def source(self, edge: str) -> Node | None:
        """Return the node that an edge comes from, unless the graph lacks it."""
        return self.nodes.get(node_name(edge))

    def constant_value(self, edge: str) -> Array | None:
        """Return the value of a tensor that a Const gives, else None."""
        node = self.nodes.get(edge)
        if node is None or node.op not in kinds.CONSTANTS or "value" not in node.attr:
            return None
        return tensors.to_array(node.attr["value"].tensor)

    def readers(self, name: str, most: int | None = None) -> list[Node]:
        """Return the nodes that read an output of a node, or wait for it, or the first `most`."""
        if self._readers is None:
            self._readers = {}
            for node in self.nodes.values():
                self._note_inputs(node)
        listed, found, former = self._readers.get(name, {}), [], []
        for reader in listed:
            node = self.nodes.get(reader)
            if node is None or name not in map(node_name, node.input[:]):
                former.append(reader)
                continue
            found.append(node)
            if len(found) == most:
                break
        for reader in former:
            del listed[reader]
        return found

    def is_wanted(self, name: str) -> bool:
        """Whether a node is among the arguments, results or effects."""
        return name in map(node_name, (*self.arguments, *self.results, *self.effects))

    def needed(self, roots: Iterable[str], *, control: bool = True) -> dict[str, Node]:
        """Return the nodes behind `roots`, each after its inputs, a loop's way back aside."""
        nodes = self.nodes
        starts = [name for name in map(node_name, roots) if name in nodes]

        def sources(name: str) -> list[str]:
            node = nodes[name]
            edges = node.input[:] if control else data_inputs(node)
            found = [source for source in map(node_name, edges) if source in nodes]
            if len(found) > 1 and node.op in kinds.MERGES:
                back = [source for source in found if nodes[source].op in kinds.BACK_EDGES]
                starts.extend(back)
                return [source for source in found if source not in back]
            return found

        seen: set[str] = set()
        return {n: nodes[n] for start in starts for n in post_order([start], sources, seen)}

    def unique(self, name: str) -> str:
        """Return `name`, with a number if a node has it already."""
        candidate = name
        while candidate in self.nodes:
            self._counts[name] = self._counts.get(name, 0) + 1
            candidate = f"{name}_{self._counts[name]}"
        return candidate

    def add(self, name: str, op: str, inputs: Iterable[str] = (), /, **attrs: Any) -> Node:
        """Add a node under `name` or the nearest free one, and return it."""
        node = protos.NodeDef(name=self.unique(name), op=op)
        self.nodes[node.name] = node
        set_attributes(node, attrs)
        self.set_inputs(node, inputs)
        return node

    def add_beside(self, node: Node, op: str, inputs: Iterable[str], /, **attrs: Any) -> str:
        """Add a node that is named and placed after `node`, and return its name."""
        added = self.add(f"{node.name}/{op}", op, inputs, **attrs)
        added.device = node.device
        return str(added.name)

    def add_constant(self, name: str, value: Any, dtype: DType, beside: Node | None = None) -> str:
        """Add a Const, in the same loop and on the same device as `beside`; return its name."""
        node = self.add(name, "Const")
        self.become_constant(node, value, dtype)
        if beside is not None:
            node.device = beside.device
            loops = self._nodes_in_loops()
            if data := [name for name in map(node_name, beside.input) if name in loops]:
                self.set_inputs(node, [f"^{data[0]}"])
        return str(node.name)

    def set_inputs(self, node: Node, inputs: Iterable[str]) -> None:
        """Replace a node's data inputs. Its control inputs stay, and `inputs` may name more."""
        edges = [*inputs, *control_inputs(node)]
        waits = dict.fromkeys(edge for edge in edges if edge.startswith("^"))
        node.input[:] = [*(edge for edge in edges if edge not in waits), *waits]
        self._note_inputs(node)

    def become(self, node: Node, op: str, inputs: Iterable[str] = (), /, **attrs: Any) -> None:
        """Turn a node into another op. It keeps its name, its device and its control inputs."""
        fresh = protos.NodeDef(op=op)
        set_attributes(fresh, attrs)  # The values may be this node's own attributes.
        self.set_inputs(node, inputs)
        node.ClearField("attr")
        node.ClearField("experimental_type")
        node.MergeFrom(fresh)

    def become_constant(self, node: Node, value: Any, dtype: DType) -> None:
        """Turn a node into a Const."""
        self.become(node, "Const", dtype=dtype)
        array = np.asarray(value, object if dtype is dtypes.string else dtype.numpy)
        tensors.fill(node.attr["value"].tensor, array, dtype)

    def rewire(self, moved: Mapping[str, str]) -> None:
        """Make each node that has a key of `moved` as an input take its value instead."""
        readers = {n.name: n for name in set(map(node_name, moved)) for n in self.readers(name)}
        for node in readers.values():
            node.input[:] = [moved.get(edge, edge) for edge in node.input]
            self._note_inputs(node)

    def rename(self, old: str, new: str) -> None:
        """Give a node a name that is free."""

        def follow(edge: str) -> str:
            return edge.replace(old, new, 1) if node_name(edge) == old else edge

        edges_in = {edge for node in self.readers(old) for edge in node.input}
        self.rewire({edge: follow(edge) for edge in edges_in if node_name(edge) == old})
        self.nodes = {new if name == old else name: node for name, node in self.nodes.items()}
        self.nodes[new].name = new
        self._note_inputs(self.nodes[new])
        for edges in (self.arguments, self.results, self.effects):
            edges[:] = map(follow, edges)

    def replace_nodes(self, nodes: Mapping[str, Node]) -> None:
        """Make these the body's nodes, in this order."""
        self.nodes, self._readers, self._in_loops = dict(nodes), None, None

    def prune(self) -> None:
        """Keep the arguments and what the results and effects need, in running order."""
        self.replace_nodes(self.needed([*self.arguments, *self.results, *self.effects]))

    def _note_inputs(self, node: Node) -> None:
        sources = list(map(node_name, node.input[:]))
        if self._readers is not None:
            for source in sources:
                self._readers.setdefault(source, {})[node.name] = None
        if self._in_loops and not self._in_loops.isdisjoint(sources):
            self._in_loops.add(node.name)

    def _nodes_in_loops(self) -> set[str]:
        if self._in_loops is None:
            entries = [name for name, node in self.nodes.items() if node.op in kinds.ENTERS]
            self._in_loops = set(closure(entries, lambda n: (r.name for r in self.readers(n))))
        return self._in_loops


def _without_zero(edge: str) -> str:
    """An edge from an unknown op in a function keeps its spelling, "op:output:0"."""
    return edge.removesuffix(":0") if edge.count(":") == 1 else edge
