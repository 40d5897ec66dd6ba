"""Shapes and values of a GraphDef's tensors, by a trial import of what they need, less weights."""

from __future__ import annotations

from collections.abc import Callable, Container
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from tfc.capi import protos
from tfc.errors import Error
from tfc.graph import internals
from tfc.graph.guarding import checked_shape
from tfc.graph.importing import ImportGraphDefOptions, import_screened
from tfc.graph.operation import Output
from tfc.graphdef import kinds, messages, registry, tensors
from tfc.graphdef.checks import loops
from tfc.graphdef.checks.screening import Outer
from tfc.graphdef.editor import Body
from tfc.graphdef.messages import Node
from tfc.graphdef.names import node_name, split_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes, shapes
from tfc.handles.convert import Array
from tfc.handles.shapes import Shape

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_WEIGHT_SIZE = 4096  # A constant with more elements is not copied.


class TrialImport:
    """Infers for one body. A node that is `withheld` stands as a placeholder of open shape."""

    def __init__(
        self,
        new_graph: Callable[[], Graph],
        producer: int,
        body: Body,
        outer: Outer,
        withheld: Container[str],
    ) -> None:
        self._new_graph, self._producer = new_graph, producer
        self._body, self._outer, self._withheld = body, outer, withheld
        self._imported: dict[str, str] = {}  # The prefix that each node was given.
        self._stand_ins: dict[str, Output] = {}
        self._failed = False

    def shape(self, edge: str) -> Shape:
        """Return what is known of a tensor's shape, or of the variable that it names."""
        if (constant := self._constant(edge)) is not None:
            return shapes.from_proto(constant.tensor_shape)
        output = self._output(edge)
        return None if output is None else checked_shape(output)

    def value(self, edge: str) -> Array | None:
        """Return a tensor's value if it follows from constants and shapes."""
        with suppress(Error):
            if (constant := self._constant(edge)) is not None:
                return tensors.to_array(constant) if not _is_weight(constant) else None
            if (output := self._output(edge)) is not None:
                value: Array | None = internals.constant_value(output)
                return value
        return None

    @cached_property
    def _graph(self) -> Graph:
        return self._new_graph()

    def _constant(self, edge: str) -> protos.Message | None:
        node = self._body.nodes.get(edge)
        if node is None or node.op not in kinds.CONSTANTS:
            return None
        return None if edge in self._outer or edge in self._withheld else node.attr["value"].tensor

    def _output(self, edge: str) -> Output | None:
        """Where the import fails, nothing more is known: the real one fails too, and says why."""
        if not self._failed:
            try:
                if self._is_copied(edge):
                    self._import(node_name(edge))
                return self._tensor(edge)
            except Error:
                self._failed = True
        return None

    def _is_copied(self, edge: str) -> bool:
        node = self._body.source(edge)
        return not (
            node is None
            or edge in self._outer
            or node.name in self._withheld
            or node.op in kinds.CALLERS
            or (node.op in kinds.MERGES and loops.back_edges(self._body, node.name))
            or (node.op in kinds.CONSTANTS and _is_weight(node.attr["value"].tensor))
        )

    def _import(self, root: str) -> None:
        def sources(name: str) -> list[str]:
            edges = filter(self._is_copied, messages.data_inputs(self._body.nodes[name]))
            return [source for source in map(node_name, edges) if source not in self._imported]

        if root in self._imported:
            return
        names, mapped = closure([root], sources), dict[str, Output]()
        graph_def = protos.GraphDef(versions={"producer": self._producer})
        for name in names:
            copy = _bare_copy(self._body.nodes[name], graph_def)
            for position, edge in enumerate(copy.input):
                if node_name(edge) not in names or not self._is_copied(edge):
                    copy.input[position] = key = f"tfc_outer_{len(mapped)}"
                    mapped[key] = self._tensor(edge)
        # Under a prefix, since TensorFlow refuses a name that is the scope of an earlier one.
        prefix = f"part{len(self._imported)}"
        import_screened(self._graph, graph_def, ImportGraphDefOptions(prefix, mapped))
        self._imported.update(dict.fromkeys(names, prefix))

    def _tensor(self, edge: str) -> Output:
        name, index = split_name(edge)
        if name in self._imported and edge not in self._outer:
            return self._graph.output(f"{self._imported[name]}/{edge}")
        if edge not in self._stand_ins:
            types = (
                messages.output_types(self._body.nodes[name]) if name in self._body.nodes else []
            )
            dtype = types[index] if index < len(types) else dtypes.from_code(0)
            constant = self._constant(edge)
            shape = None if constant is None else shapes.from_proto(constant.tensor_shape)
            dtype, shape = self._outer.get(edge, (dtype, shape))
            self._stand_ins[edge] = self._graph.placeholder(
                dtype, None if dtype.is_opaque else shape
            )
        return self._stand_ins[edge]


def _is_weight(tensor: protos.Message) -> bool:
    return tensors.size_of(tensor) > _WEIGHT_SIZE


def _bare_copy(node: Node, into: protos.Message) -> Node:
    """Copy what bears on a node's shapes, but not the recorded ones, which go stale."""
    copy = into.node.add(name=node.name, op=node.op, input=messages.data_inputs(node))
    declared = registry.record(node.op).attributes
    for key in node.attr:
        if key in declared:
            copy.attr[key].CopyFrom(node.attr[key])
    return copy
