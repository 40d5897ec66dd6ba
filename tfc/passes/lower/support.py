"""Asking the table about each node of a network, with every size a formula of measured ones."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfc.capi import protos
from tfc.graph.graph import Graph
from tfc.graphdef import kinds, messages, tensors
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import edge_to, node_name, split_name
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape
from tfc.passes.lower import frames, patterns, ranks, table
from tfc.passes.lower.fragments import COPY, MOST_AXES, Fragment, Op, Unsupported, Value
from tfc.passes.lower.table import Row
from tfc.passes.optimize import evaluation, inference, sizes
from tfc.passes.optimize.inference import Facts
from tfc.passes.optimize.layers import LAYER_NORM
from tfc.passes.optimize.network import Network
from tfc.passes.optimize.sizes import Dim, Size

_KEEP_SHAPES = (
    table.ACTIVATION,
    table.PRELU,
    "IdentityN",
    "PlaceholderWithDefault",
    "GuaranteeConst",
)
_MOST_SHOWN = 64  # Elements of a constant that libtensorflow may need to tell a shape.


class Origin(NamedTuple):
    """Where an unknown size can be measured."""

    edge: str
    axis: int


class Taken(NamedTuple):
    """A node that an engine takes."""

    engine: str
    fragment: Fragment
    edges: list[str]  # That it reads, measures or waits for.

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys(map(node_name, self.edges)))


def output_types(node: Node) -> list[DType]:
    """Return the types of a node's outputs, also if it is one that stands for several ops."""
    if node.op == table.RECURRENT:
        return [attribute(node, "T")] * len(attribute(node, "widths"))
    return [attribute(node, "T")] if node.op == LAYER_NORM else messages.output_types(node)


class Support:
    """`shell` has the network's versions and functions."""

    def __init__(self, network: Network, shell: protos.Message) -> None:
        self.network, self._shell = network, shell
        self.origins: dict[Size, Origin] = {}
        self.taken: dict[str, Taken] = {}
        self.reasons: dict[str, str] = {}
        self.types: dict[str, DType] = {}
        self.facts: dict[str, Facts] = {}
        self.framed = frames.framed_tensors(network)
        self._values: dict[str, Value] = {}
        self._leaves: dict[Dim, set[Size]] = {}
        self.nodes = network.needed([*network.arguments, *network.results])
        self._ranks = ranks.required(network, self.nodes, self.framed)
        for node in self.nodes.values():
            self._visit(node)

    def supports(self, node: Node) -> str | None:
        """Return None if an engine other than libtensorflow takes a node, or else why not."""
        return self.reasons.get(node.name)

    def is_free(self, name: str) -> bool:
        """Whether any stage can have a node's output without waiting for another."""
        node = self.nodes[name]
        is_source = (
            node.op in kinds.CONSTANTS or node.op in kinds.TABLES or node.op in kinds.VARIABLES
        )
        return name in self.network.arguments or (is_source and not node.input)

    def value(self, edge: str) -> Value:
        """Return the tensor that LiteRT's ops read for an edge. Raises `Unsupported`."""
        if edge not in self._values:
            array = self.network.arrays.get(edge)
            # An empty list of axes or sizes is fine, since no op of LiteRT's will read it.
            is_list = array is not None and array.shape == (0,) and array.dtype.kind == "i"
            value = Value.of(array) if is_list else self.tensor(edge)
            if array is not None:
                value = Value.of(array)
            elif (items := self.facts[edge].items) is not None:
                value = Value.of_sizes(items, value.dtype)
            self._values[edge] = value
        return self._values[edge]

    def tensor(self, edge: str) -> Value:
        """Return an edge as a tensor that is computed or fed. Raises `Unsupported`."""
        if (found := self._values.get(f"^{edge}")) is not None:
            return found
        dtype, shape = self.types.get(edge), self.facts.get(edge, Facts()).shape
        if dtype is None or str(dtype) not in table.TYPES:
            raise Unsupported(f"{edge!r} is {dtype or 'of an unknown type'}")
        if shape is None:
            raise Unsupported(f"the rank of {edge!r} is not known")
        if len(shape) > MOST_AXES or any(isinstance(dim, int) and dim <= 0 for dim in shape):
            raise Unsupported(f"{edge!r} is empty, or has more than {MOST_AXES} axes")
        found = self._values[f"^{edge}"] = Value(dtype.numpy, shape, edge, edge=edge)
        return found

    def known_shape(self, edge: str) -> Shape:
        """Return a shape with None for each size that is no number."""
        shape = self.facts[edge].shape
        return None if shape is None else tuple(n if isinstance(n, int) else None for n in shape)

    def leaves(self, dims: Iterable[Dim]) -> set[Size]:
        found: set[Size] = set()
        for dim in dims:
            if isinstance(dim, Size):
                if dim not in self._leaves:
                    self._leaves[dim] = sizes.leaves([dim])
                found |= self._leaves[dim]
        return found

    def _visit(self, node: Node) -> None:
        name, network = node.name, self.network
        types = output_types(node)
        edges = [edge_to(name, index) for index in range(len(types))]
        self.types.update(zip(edges, types, strict=True))
        is_inside = any(edge in self.framed for edge in node.input)
        if name in network.arrays and not is_inside:
            self.facts[name] = inference.of_constant(network.arrays[name])
            if not node.input:
                return
        elif name in network.arguments:
            shape = attribute(node, "shape")
            self._note(
                name, Facts(shape and tuple(sizes.unknown() if n is None else n for n in shape))
            )
            return
        if node.op in kinds.FRAMING:
            self.reasons[name] = table.why_no_row(node.op)
        elif is_inside:
            self.reasons[name] = "it is inside a loop or a branch"
        elif not self.is_free(name):
            try:
                self.taken[name] = self._take(node, edges)
                return
            except Unsupported as refusal:
                self.reasons[name] = str(refusal)
        for edge, dtype in zip(edges, types, strict=True):
            if edge not in self.framed and not dtype.is_opaque and not self.is_free(name):
                self._note(edge, self._completed(edge, self.facts.get(edge, Facts())))

    def _take(self, node: Node, edges: list[str]) -> Taken:
        node = patterns.stand_in(self.network, node, self._shell.versions.producer) or node
        inputs, row = data_inputs(node), table.row_of(node.op)
        if patterns.is_disguised_zero(self.network, node):
            self.facts[node.name] = inference.of_constant(np.array(0))
        elif node.name not in self.network.arrays:
            given = [self.facts.get(edge, Facts()) for edge in inputs]
            is_copy = node.op in _KEEP_SHAPES
            found = [Facts(x.shape) for x in given] if is_copy else inference.infer_all(node, given)
            self.facts.update(zip(edges, found, strict=False))
        source = self.taken.get(node_name(inputs[0])) if node.op == "Identity" else None
        if source is not None and source.engine == table.KERNEL and len(node.input) == 1:
            return source._replace(edges=inputs)  # It is not worth a stage of LiteRT's.
        are_sizes = edges and all(self.facts.get(x, Facts()).items is not None for x in edges)
        if are_sizes or node.name in self.network.arrays:
            row = Row((), table.TYPES, lambda f: list(map(self.value, edges)))
        else:
            row = self._checked(node, row)
            edges = edges[:1] if node.op in kinds.BATCH_NORMS else edges
        shapes = [self.facts.get(edge, Facts()).shape for edge in edges]
        if any(x is None or not self.leaves(x) <= self.origins.keys() for x in shapes):
            raise Unsupported("the size of its result depends on values")
        outputs = list(map(self.tensor, edges))
        fragment = Fragment(node, inputs, self.value, [x.shape for x in outputs])
        results = row.rule(fragment)
        if row.engine != table.LITERT:
            return Taken(row.engine, fragment, list(node.input))
        results = [results] if isinstance(results, Value) else results
        fragment.ops += (Op(COPY, [x], y) for x, y in zip(results, outputs, strict=True))
        known = {dim for x in self._read(fragment) for dim in x.shape}
        for dim in (dim for x in outputs for dim in x.shape if dim not in known):
            fragment.require(0, "<=", dim, "a size must be at least {}, and would be {}")
        return Taken(table.LITERT, fragment, self._needs(fragment))

    def _checked(self, node: Node, row: Row | None) -> Row:
        """Ask what is the same for all rows."""
        if row is None:
            raise Unsupported(table.why_no_row(node.op))
        dtype = attribute(node, "T", attribute(node, "Tparams"))
        if isinstance(dtype, DType) and str(dtype) not in row.types:
            raise Unsupported(f"it computes in {dtype}")
        # An unknown rank here is the cause of one in the result.
        is_norm = node.op in kinds.BATCH_NORMS  # In training, its last inputs are empty.
        read = data_inputs(node)[: 1 if is_norm or node.op in kinds.CHECKS else None]
        values = list(map(self.value, read))
        if row.rank and len(values[0].shape) != row.rank:
            raise Unsupported(f"its input does not have {row.rank} axes")
        if is_norm and evaluation.outputs_read(self.network, node) not in ([], [node.name]):
            raise Unsupported("its statistics are read")
        return row

    def _read(self, fragment: Fragment) -> list[Value]:
        return [x for op in fragment.ops for x in op.inputs if x.edge]

    def _needs(self, fragment: Fragment) -> list[str]:
        values = [x for op in fragment.ops for x in (*op.inputs, op.output)]
        dims = {
            dim for x in values for dim in (*x.shape, *(() if x.items is None else x.items.flat))
        }
        dims.update(dim for one in fragment.conditions for dim in (one.first, one.second))
        measured = sorted(self.origins[leaf].edge for leaf in self.leaves(dims))
        edges = [
            *(x.edge for x in self._read(fragment)),
            *measured,
            *messages.control_inputs(fragment.node),
        ]
        return list(dict.fromkeys(edges))

    def _note(self, edge: str, facts: Facts) -> None:
        """Keep what is known of a tensor that libtensorflow or the caller gives."""
        if facts.shape is None and edge in self._ranks:
            facts = Facts(tuple(sizes.unknown() for _ in range(self._ranks[edge])))
        shape = list(facts.shape or ())
        for axis, dim in enumerate(shape):
            if not self.leaves([dim]) <= self.origins.keys():
                shape[axis] = leaf = sizes.unknown()
                self.origins[leaf] = Origin(edge, axis)
        self.facts[edge] = Facts(None if facts.shape is None else tuple(shape), facts.items)

    def _completed(self, edge: str, facts: Facts) -> Facts:
        """Add what libtensorflow knows of a shape, where our own rules leave something open."""
        if facts.shape is not None and self.leaves(facts.shape) <= self.origins.keys():
            return facts
        shape = self._static_shape(edge)
        if shape is None or (facts.shape is not None and len(facts.shape) != len(shape)):
            return facts
        own = facts.shape or [sizes.unknown() for _ in shape]
        return Facts(
            tuple(old if new is None else new for old, new in zip(own, shape, strict=True))
        )

    def _static_shape(self, edge: str) -> Shape:
        name, index = split_name(edge)
        return self._graph.output(f"{name}:{index}").shape

    @cached_property
    def _graph(self) -> Graph:
        """The network without its weights."""
        graph_def = protos.GraphDef(versions=self._shell.versions, library=self._shell.library)
        for name, node in self.nodes.items():
            copy, array = graph_def.node.add(), self.network.arrays.get(name)
            if node.op == LAYER_NORM:
                copy.MergeFrom(protos.NodeDef(name=name, op="Identity", input=node.input[:1]))
                messages.set_attributes(copy, {"T": node.attr["T"]})
                continue
            if node.op == table.RECURRENT:
                _declare_outputs(graph_def, copy, node)
                continue
            copy.CopyFrom(node)
            if array is not None and array.size <= _MOST_SHOWN:
                tensors.fill(copy.attr["value"].tensor, array, attribute(node, "dtype"))
            elif array is not None:
                copy.op = "Placeholder"
                messages.set_attributes(copy, {"shape": array.shape})
        graph = Graph()
        graph.import_graph_def(graph_def)
        return graph


def _declare_outputs(graph_def: protos.Message, copy: Node, node: Node) -> None:
    """Show libtensorflow the shapes that a recurrent node gives."""
    copy.name, copy.op = node.name, "IdentityN"
    messages.set_attributes(copy, {"T": output_types(node)})
    for index, (shape, _) in enumerate(inference.infer_all(node, [Facts()])):
        given = graph_def.node.add(name=f"{node.name}/output_{index}", op="Placeholder")
        known = tuple(n if isinstance(n, int) else None for n in shape or ())
        messages.set_attributes(given, {"dtype": attribute(node, "T"), "shape": known})
        copy.input.append(given.name)
