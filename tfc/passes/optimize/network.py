"""The body that the optimiser's rules work on: it knows constants as arrays, and shapes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Body
from tfc.graphdef.messages import Node, data_inputs
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import post_order
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape
from tfc.passes.optimize import inference, sizes
from tfc.passes.optimize.inference import Facts
from tfc.passes.optimize.sizes import Dim, Dims


class Network(Body):
    """A main graph whose constants keep their values in `arrays`, and not in their nodes.

    A rule adds new nodes and then calls `replace`. It never changes what a node computes, so what
    is known of that node stays true.
    """

    def __init__(self, nodes: Iterable[Node]) -> None:
        super().__init__(nodes)
        self.arrays: dict[str, Array] = {}
        self.is_framed = False  # Then a new constant may not belong where a computed tensor was.
        self._facts: dict[str, Facts] = {}
        self._inferred: set[str] = set()

    def unique(self, name: str) -> str:
        name = super().unique(name)
        self._inferred.discard(name)  # A removed node may have had it.
        return name

    def become_constant(self, node: Node, value: Any, dtype: DType) -> None:
        self.become(node, "Const", dtype=dtype)
        self.arrays[node.name] = np.asarray(
            value, object if dtype is dtypes.string else dtype.numpy
        )

    def prune(self) -> None:
        super().prune()
        self.arrays = {name: array for name, array in self.arrays.items() if name in self.nodes}
        self.is_framed = self.has_frames

    def value(self, edge: str) -> Array | None:
        """Return a tensor's value if it is a constant outside of any loop or branch."""
        array = self.arrays.get(edge)
        return None if array is None or self.nodes[edge].input else array

    def facts(self, edge: str) -> Facts:
        """Return what is known of a tensor. Only first outputs are followed."""
        edge = self._before_switches(edge)
        if edge not in self._inferred and edge in self.nodes:
            for name in post_order([edge], self._first_outputs_read, self._inferred):
                node = self.nodes[name]
                if name in self.arrays:
                    self._facts[name] = inference.of_constant(self.arrays[name])
                else:
                    inputs = [
                        self._facts.get(x, Facts())
                        for x in map(self._before_switches, data_inputs(node))
                    ]
                    self._facts[name] = inference.infer(node, inputs)
        return self._facts.get(edge, Facts())

    def shape(self, edge: str) -> Dims | None:
        return self.facts(edge).shape

    def static_shape(self, edge: str) -> Shape:
        """Return a shape with None for each size that is no number."""
        shape = self.shape(edge)
        return None if shape is None else tuple(n if isinstance(n, int) else None for n in shape)

    def forget_facts(self) -> None:
        """Work shapes out afresh, since more is constant now."""
        self._facts.clear()
        self._inferred.clear()

    def is_private(self, edge: str) -> bool:
        """Whether a node's first output is read just once, and nothing else needs the node."""
        reads = sum(list(map(node_name, r.input[:])).count(edge) for r in self.readers(edge, 2))
        return reads == 1 and edge in self.nodes and not self.is_wanted(edge)

    def private_source(self, edge: str) -> Node | None:
        """Return the node behind such an output, if it waits for nothing."""
        node = self.nodes[edge] if self.is_private(edge) else None
        return None if node is None or messages.control_inputs(node) else node

    def constant(self, beside: Node, value: Any, dtype: DType | None = None) -> str:
        """Add a constant, by default of the type that `beside` computes in."""
        dtype = dtype or messages.attribute(beside, "T")
        name = self.add_constant(f"{beside.name}/constant", value, dtype)
        self.nodes[name].device = beside.device
        return name

    def apply(self, beside: Node, op: str, *inputs: str, **attrs: Any) -> str:
        """Add an op of the type that `beside` computes in, and return its first output."""
        return self.add_beside(beside, op, inputs, **{"T": beside.attr["T"], **attrs})

    def copy(self, node: Node, inputs: Sequence[str], op: str | None = None, **changed: Any) -> str:
        """Add a node like `node`, with other inputs and some attributes changed."""
        attrs = {key: node.attr[key] for key in node.attr if not key.startswith("_")}
        return self.add_beside(node, op or node.op, inputs, **{**attrs, **changed})

    def reshape(self, beside: Node, edge: str, dims: Sequence[Dim], like: str | None = None) -> str:
        """Add a Reshape. Where several sizes are unknown, they are the leading ones of `like`."""
        open_axes = [axis for axis, dim in enumerate(dims) if isinstance(dim, sizes.Size)]
        int32 = dtypes.int32
        if len(open_axes) > 1:
            assert like is not None
            count = open_axes[-1] + 1
            axes, zero, rest = (
                self.constant(beside, v, int32) for v in (range(count), 0, dims[count:])
            )
            whole = self.apply(beside, "Shape", like)
            head = self.add_beside(beside, "Gather", [whole, axes], Tparams=int32, Tindices=int32)
            target = self.apply(beside, "ConcatV2", head, rest, zero, T=int32, N=2)
        else:
            target = self.constant(beside, [d if isinstance(d, int) else -1 for d in dims], int32)
        name = self.apply(beside, "Reshape", edge, target)
        self.assume_shape(name, tuple(dims))
        return name

    def assume_shape(self, name: str, shape: Dims | None) -> None:
        """Note the shape of a new node's first output."""
        self._facts[name] = Facts(shape)
        self._inferred.add(name)

    def replace(self, node: Node, edge: str) -> None:
        """Let `edge` stand for a node's first output, and remove what nobody needs any more."""
        if edge in self.nodes and edge not in self._inferred and node.name in self._inferred:
            self._facts[edge] = self._facts[node.name]
            self._inferred.add(edge)
        before = list(map(node_name, node.input))
        if messages.control_inputs(node) or self.is_wanted(node.name):
            dtype = next(iter(messages.output_types(node)), None) or node.attr["T"]
            self.become(node, "Identity", [edge], T=dtype)
        else:
            self.rewire({node.name: edge})
        self.remove_unread([*before, node.name])

    def remove_unread(self, names: list[str]) -> None:
        """Remove those of the nodes that nothing needs, and so on upstream."""
        while names:
            name = names.pop()
            if name in self.nodes and not self.readers(name, 1) and not self.is_wanted(name):
                names += map(node_name, self.nodes.pop(name).input)
                self.arrays.pop(name, None)

    def _first_outputs_read(self, name: str) -> list[str]:
        node = self.nodes[name]
        edges = () if node.op in kinds.MERGES else map(self._before_switches, data_inputs(node))
        return [edge for edge in edges if edge in self.nodes]

    def _before_switches(self, edge: str) -> str:
        while self.is_framed and (node := self.source(edge)) is not None and node.op == "Switch":
            edge = node.input[0]
        return edge
