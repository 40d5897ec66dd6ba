"""Adding nodes to a graph or a function, whose inputs are spelt differently."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from tfc.capi import protos
from tfc.errors import listing
from tfc.graphdef import messages, registry
from tfc.graphdef.messages import Node
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes


def counted(names: Sequence[str], noun: str = "node") -> str:
    """Spell "3 nodes ('a', 'b' and 1 more)"."""
    return f"{len(names)} {noun}{'s' * (len(names) != 1)} ({listing(map(repr, names), 2)})"


class Body:
    """The nodes of a GraphDef or of one FunctionDef."""

    def __init__(self, owner: protos.Message, is_function: bool) -> None:
        self._owner, self._is_function = owner, is_function
        self.nodes = owner.node_def if is_function else owner.node
        self._names = {node.name for node in self.nodes}
        self._renamed: dict[str, str] = {}

    @cached_property
    def _in_loops(self) -> set[str]:
        nodes = {node.name: node for node in self.nodes}
        readers = messages.consumers(nodes)
        entries = (name for name, node in nodes.items() if node.op in ("Enter", "RefEnter"))
        return set(closure(entries, readers.__getitem__))

    def add(
        self, beside: Node, suffix: str, op_type: str, inputs: Sequence[str], **types: int
    ) -> Node:
        """Add a node that is named and placed after `beside`."""
        name = f"{beside.name}/{suffix}"
        while name in self._names:
            name += "_"
        self._names.add(name)
        node = self.nodes.add(name=name, input=inputs, device=beside.device)
        messages.become(node, op_type, **types)
        return node

    def constant(self, beside: Node, suffix: str, value: Any) -> str:
        """Add a Const (a float, an int or a list of ints) and return how to refer to it."""
        code = (dtypes.float32 if isinstance(value, float) else dtypes.int32).code
        # Waiting for the data puts the constant into the same Switch/Merge loop.
        data = node_name(beside.input[0])
        anchor = [f"^{data}"] if data in self._in_loops else []
        node = self.add(beside, suffix, "Const", anchor, dtype=code)
        tensor = node.attr["value"].tensor
        tensor.dtype = code
        if isinstance(value, list):
            tensor.tensor_shape.dim.add(size=len(value))
        values = tensor.float_val if isinstance(value, float) else tensor.int_val
        values.extend(value if isinstance(value, list) else [value])
        return self.output(node)

    def output(self, node: Node) -> str:
        """Return how other nodes refer to a node's first output."""
        if not self._is_function:
            return str(node.name)
        return f"{node.name}:{registry.record(node.op).outputs[0].name}:0"

    def become(self, node: Node, op_type: str, inputs: Sequence[str], **types: int) -> None:
        """Turn a node with one output into another op. Call `finish` after the last change."""
        before = self.output(node)
        messages.become(node, op_type, **types)
        messages.set_inputs(node, inputs)
        self._renamed[before] = self.output(node)

    def finish(self) -> None:
        """In a function a reference holds the output's name, which differs between ops."""
        if self._is_function and self._renamed:
            for node in self.nodes:
                node.input[:] = [self._renamed.get(name, name) for name in node.input]
            for key, name in list(self._owner.ret.items()):
                self._owner.ret[key] = self._renamed.get(name, name)


def bodies(graph_def: protos.Message) -> Iterator[Body]:
    """Yield the graph and each function, and finish each after its turn."""
    for position, owner in enumerate((graph_def, *graph_def.library.function)):
        body = Body(owner, is_function=position > 0)
        yield body
        body.finish()
