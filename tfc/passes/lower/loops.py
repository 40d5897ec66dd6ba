"""Proving that a While op runs one cell over all the steps of a batch of sequences."""

from __future__ import annotations

from contextlib import suppress
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Body, Functions, Inliner
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import edge_to
from tfc.handles import dtypes
from tfc.native.calls import Weights
from tfc.native.recurrent import Masked
from tfc.passes.lower import cells, ranks, steps
from tfc.passes.lower.steps import Chosen, Filled, Rows, Unproved, need
from tfc.passes.optimize import inference, sizes
from tfc.passes.optimize.inference import Facts
from tfc.passes.optimize.network import Network
from tfc.passes.optimize.sizes import Dim, Dims


class Stacked(NamedTuple):
    """The list of a loop's outputs, as a tensor whose first axis is that of the steps."""

    node: Node
    masked: Masked
    has_each_step: bool  # Or else only the last.
    may_be_empty: bool  # Whether the list knows the shape of an item before it is given one.


class Loop:
    """Raises `Unproved` unless all that is read of `node` is what the kernel gives.

    `x` and `mask` have the steps first. `start` is empty for zeros. `last` has the edge of each
    part of the last state. The network gets nodes that nothing reads yet, at most.
    """

    weights: Weights
    stacked: Stacked | None = None

    def __init__(self, network: Network, functions: Functions, node: Node) -> None:
        self._network, self._node, self._given = network, node, data_inputs(node)
        self._facts = _facts_behind(network, node)
        self._body, condition = (_pure_body(functions, node, key) for key in ("body", "cond"))
        count, self._types = len(self._given), attribute(node, "T")
        ends = (self._types, self._body.arguments, self._body.results, condition.arguments)
        need(len(condition.results) == 1 and all(len(x) == count for x in ends))
        self._sources: dict[Rows, str] = {}
        self._batches: list[Dim] = []  # Of tensors that the loop reads and the kernel will not.
        self._lengths: set[Dim] = set()
        self._argument = cache(self._new_argument)
        self._step = steps.Step(self._body, self._argument)

        self._find_cell()
        for index in range(count):
            if index not in self._parts and (readers := self._readers(edge_to(node.name, index))):
                need(self.stacked is None and len(readers) == 1)
                self.stacked = self._stacked(index, readers[0])
        until = steps.Step(condition, self._argument).result(0)
        need(isinstance(until, steps.Until) and until.limits)
        need(self._lengths | until.limits == {self.shape(self.x)[0]})
        self._leave_out_zeros()
        self.last = [edge_to(node.name, index) for index in self._parts]

    def shape(self, edge: str, rank: int = 3) -> Dims:
        """Return the shape of a tensor that the loop needs, which must have that rank."""
        shape = self._facts.get(edge, Facts()).shape
        if shape is None or len(shape) != rank:
            raise Unproved
        return shape

    def facts(self, edge: str) -> Facts:
        return self._facts.get(edge, Facts())

    def _find_cell(self) -> None:
        results: dict[Rows, Any] = {}
        places = {}
        for index, dtype in enumerate(self._types):
            if dtype is dtypes.float32 and not self._is_kept(index):
                with suppress(Unproved):  # The cell may not need it.
                    results[self._argument(index)] = self._step.result(index)
                    places[self._argument(index)] = index
        new = {
            old: x.new if isinstance(x, Chosen) and x.old is old else x
            for old, x in results.items()
        }
        if (found := cells.cell_of(new)) is None or found.source not in self._sources:
            raise Unproved
        masks = {None if new[x] is results[x] else results[x].mask for x in found.state}
        need(len(masks) == 1)
        self.weights, self.x, self._mask = found.weights, self._sources[found.source], masks.pop()
        self.mask = None if self._mask is None else self._listed(self._mask)
        self._parts, self._places = [places[part] for part in found.state], places
        self._output, self._new_output = found.state[0], new[found.state[0]]

    def _stacked(self, index: int, stack: Node) -> Stacked:
        written, reserved = self._step.result(index), self._source(index, "TensorListReserve")
        need(isinstance(written, steps.Written) and written.into is self._argument(index))
        need(stack.op == "TensorListStack" and not messages.control_inputs(stack))
        length = self._number(reserved.input[1])
        need(attribute(stack, "num_elements") in (-1, length))
        if written.at_each_step:
            self._lengths.add(length)
        else:
            need(length == 1)
        listed = [self.facts(edge).items for edge in (reserved.input[0], stack.input[1])]
        is_whole = any(x is not None and x.shape == (2,) and -1 not in x.tolist() for x in listed)
        return Stacked(stack, self._masked(written.value), written.at_each_step, is_whole)

    def _masked(self, value: Rows) -> Masked:
        """Return what an output is at a step that does not count."""
        if self._mask is None:
            need(value is self._new_output)
            return "state"
        if (old := self._otherwise(value)) is self._output:
            return "state"
        if isinstance(old, Filled) and old.value == 0:
            return "zero"
        need(old in self._places and self._otherwise(self._step.result(self._places[old])) is old)
        first = self._given[self._places[old]]
        need(self._filling(first) == 0)
        self._batches.append(self.shape(first, 2)[0])
        return "previous"

    def _otherwise(self, value: Rows) -> Rows:
        if not isinstance(value, Chosen) or value.new is not self._new_output:
            raise Unproved
        need(value.mask == self._mask)
        return value.old

    def _leave_out_zeros(self) -> None:
        """What the kernel is not given must not have made the batch larger."""
        read = [self.shape(edge)[1] for edge in (self.x, self.mask) if edge]
        self.start = [self._given[index] for index in self._parts]
        whole = [*read, *(self.shape(edge, 2)[0] for edge in self.start)]
        need(_broadcast(whole + self._batches) == _broadcast(whole))
        if _broadcast(whole) == _broadcast(read) and all(self._filling(x) == 0 for x in self.start):
            self.start = []

    def _new_argument(self, index: int) -> Any:
        edge, dtype = self._given[index], self._types[index]
        value = self._network.value(edge)
        if not self._is_kept(index):
            if dtype is dtypes.float32:
                need(isinstance(width := self.shape(edge, 2)[1], int))
                return Rows(width)
            if dtype is dtypes.variant:
                return steps.Output()
            # It counts the steps if, supposing that it does, its next value is one more.
            alone = steps.Step(self._body, lambda i: steps.Count() if i == index else None)
            need(self._number(edge) == 0 and alone.result(index) == steps.Count(1))
            return steps.Count()
        if dtype is dtypes.variant:
            return steps.Listed(cache(partial(self._item, index)))
        if dtype is not dtypes.float32 and value is None:
            number = self._number(edge)
            return np.array(number) if isinstance(number, int) else number
        # Weights too may be all alike, so only what the body masks with is taken as filled.
        if value is not None and not self._is_read_as_rows(index):
            return value
        if (filling := self._filling(edge)) is None:
            raise Unproved
        batch, width = self.shape(edge, 2)
        self._batches.append(batch)
        return Filled(width, filling)

    def _is_read_as_rows(self, index: int) -> bool:
        readers = self._body.readers(self._body.arguments[index])
        is_matrix = len(self.facts(self._given[index]).shape or ()) == 2
        return is_matrix and any(x.op in ("Select", "SelectV2", "Mul") for x in readers)

    def _item(self, index: int) -> Rows | steps.Mask:
        edge = self._listed(index)
        length, _, width = self.shape(edge)
        if attribute(self._source(index, "TensorListFromTensor"), "element_dtype") is dtypes.bool_:
            need(width == 1)
            return steps.Mask(index)  # A call checks its length, as it may be an input of its own.
        self._lengths.add(length)
        self._sources[item := steps.Item(width, cache(partial(self._projected, edge)))] = edge
        return item

    def _projected(self, edge: str) -> steps.Linear:
        """See through a product that is computed for all steps before the loop."""
        network, shape = self._network, self.shape(edge)
        reshape = _needed(network, edge, "Reshape")
        added = plain_node(network, reshape.input[0], "BiasAdd")
        product = _needed(network, (added or reshape).input[0], "MatMul")
        need(not attribute(product, "transpose_a") and not attribute(product, "transpose_b"))
        if (kernel := network.value(product.input[1])) is None or kernel.shape[1:] != shape[2:]:
            raise Unproved
        bias = network.value(added.input[1]) if added else np.zeros(kernel.shape[1], np.float32)
        if bias is None or bias.shape != shape[2:]:
            raise Unproved
        flat, wanted = plain_node(network, product.input[0], "Reshape"), (*shape[:2], len(kernel))
        if flat and self.facts(flat.input[0]).shape == wanted:
            source = flat.input[0]
        else:
            source = network.reshape(product, product.input[0], wanted, like=edge)
            self._facts[source] = Facts(wanted)
        self._sources[rows := Rows(len(kernel))] = source
        return steps.Linear(kernel.shape[1], {rows: kernel}, bias)

    def _is_kept(self, index: int) -> bool:
        edge = self._body.results[index]
        while (node := self._body.nodes.get(edge)) is not None and node.op == "Identity":
            edge = node.input[0]
        return edge == self._body.arguments[index]

    def _listed(self, index: int) -> str:
        return str(self._source(index, "TensorListFromTensor").input[0])

    def _source(self, index: int, op: str) -> Node:
        return _needed(self._network, self._given[index], op)

    def _number(self, edge: str) -> Dim:
        if (items := self.facts(edge).items) is None or items.ndim:
            raise Unproved
        number: Dim = items.item()
        return number

    def _filling(self, edge: str) -> float | None:
        """Return the number that all of a tensor's elements are."""
        node = plain_node(self._network, edge, "Fill", "ZerosLike", "OnesLike")
        if node is not None and node.op != "Fill":
            return float(node.op == "OnesLike")
        value = self._network.value(edge if node is None else node.input[1])
        if value is None or not value.size or (value != value.flat[0]).any():
            return None
        return float(value.flat[0])

    def _readers(self, edge: str) -> list[Node]:
        return [node for node in self._network.readers(self._node.name) if edge in node.input]


def plain_node(network: Network, edge: str, *ops: str) -> Node | None:
    """Return the node behind an edge, if it is one of the ops and waits for nothing."""
    node = network.nodes.get(edge)
    return node if node and node.op in ops and not messages.control_inputs(node) else None


def _needed(network: Network, edge: str, op: str) -> Node:
    if (node := plain_node(network, edge, op)) is None:
        raise Unproved
    return node


def _broadcast(batches: list[Dim]) -> Dims:
    return reduce(sizes.broadcast, [(batch,) for batch in batches])


def _pure_body(functions: Functions, loop: Node, key: str) -> Body:
    inliner, name = Inliner(functions), attribute(loop, key)
    need(inliner.has(name))
    body = inliner.body(name)
    for node in body.nodes.values():
        is_pure = not functions.is_stateful(node) and node.op not in kinds.CALLERS
        need(node.name in body.arguments or (is_pure and node.op not in kinds.CHECKS))
    return body


def _facts_behind(network: Network, loop: Node) -> dict[str, Facts]:
    """The network itself follows only first outputs, and knows no rank from the ops that follow."""
    nodes, facts = network.needed([loop.name]), dict[str, Facts]()
    needed = ranks.required(network, nodes, ())
    for name, node in nodes.items():
        if name in network.arrays:
            found = [inference.of_constant(network.arrays[name])]
        else:
            found = inference.infer_all(node, [facts.get(x, Facts()) for x in data_inputs(node)])
        for index in range(max(len(found), len(messages.output_types(node)))):
            edge = edge_to(name, index)
            facts[edge] = found[index] if index < len(found) else Facts()
            if facts[edge].shape is None and edge in needed:
                facts[edge] = Facts(tuple(sizes.unknown() for _ in range(needed[edge])))
    return facts
