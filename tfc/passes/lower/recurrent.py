"""Putting one node in place of each recurrent loop, with the ops that only arrange its ends."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from tfc.capi import protos
from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Changes, Functions, rewrite
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import edge_to
from tfc.handles import dtypes
from tfc.native.calls import Layer
from tfc.passes.freeze.variables import drop_needless_waits
from tfc.passes.lower import frames
from tfc.passes.lower.loops import Loop, plain_node
from tfc.passes.lower.steps import Unproved, need
from tfc.passes.lower.table import RECURRENT
from tfc.passes.optimize import cleanup, sizes, slicing
from tfc.passes.optimize.network import Network


class _View(NamedTuple):
    """A tensor with the steps first, as another that may have the batch first or be reversed."""

    edge: str
    has_batch_first: bool = False
    direction: int = 1

    def across(self, network: Network, node: Node, edge: str) -> _View | None:
        """Go on to `edge` on the other side of a node, if that only swaps or reverses."""
        if node.op not in ("Transpose", "ReverseV2") or messages.control_inputs(node):
            return None
        value = network.value(node.input[1])
        axes = None if value is None else value.tolist()
        if node.op == "Transpose" and axes in ([1, 0], [1, 0, 2]):
            return _View(edge, not self.has_batch_first, self.direction)
        if node.op == "ReverseV2" and axes == [int(self.has_batch_first)]:
            return _View(edge, self.has_batch_first, -self.direction)
        return None


class _Functions(Functions):
    def is_stateful(self, node: Node) -> bool:
        return node.op != RECURRENT and super().is_stateful(node)


class Fusion:
    """Changes the network. `layers` has what each new node computes, by its name."""

    def __init__(self, network: Network, shell: protos.Message) -> None:
        self._network, self.layers = network, dict[str, Layer]()
        loops = [name for name, node in network.nodes.items() if node.op in kinds.WHILES]
        if not loops:
            return
        functions, framed = _Functions(shell.library.function), frames.framed_tensors(network)
        self._nodes = [node.SerializeToString() for node in network.nodes.values()]
        self._arrays = dict(network.arrays)
        for name in loops:
            if name in network.nodes and f"^{name}" not in framed and not network.is_wanted(name):
                node = network.nodes[name]
                with suppress(Unproved):
                    self._replace(node, Loop(network, functions, node))
                    network.prune()
                    drop_needless_waits(network, functions)
                    rewrite(network, cleanup.RULES, Changes())
                network.prune()
        for node in [x for x in network.nodes.values() if x.op == "ConcatV2"]:
            self._join(node)
        network.prune()
        network.forget_facts()

    def undo(self) -> None:
        """Bring the loops back."""
        nodes = map(protos.NodeDef.FromString, self._nodes)
        self._network.replace_nodes({node.name: node for node in nodes})
        self._network.arrays, self.layers = self._arrays, {}
        self._network.forget_facts()

    def _replace(self, node: Node, loop: Loop) -> None:
        network, x = self._network, self._origin(loop, loop.x)
        end, layer = self._outcome(loop)
        sequences = [self._swapped(node, x, x.edge, 3, dtypes.float32)]
        if loop.mask:
            mask = self._origin(loop, loop.mask)
            rank = len(loop.facts(mask.edge).shape or ())
            edge = self._swapped(node, mask, mask.edge, rank, dtypes.bool_)
            if mask.direction != x.direction:
                axes = network.constant(node, [1], dtypes.int32)
                edge = network.add_beside(node, "ReverseV2", [edge, axes], T=dtypes.bool_)
            sequences.append(edge)
        layer = layer._replace(ways=((loop.weights, x.direction, end.direction),))
        inputs = [*sequences, *loop.start, *messages.control_inputs(node)]
        name = self._add(node.name, layer, inputs)
        moved = {edge: edge_to(name, 1 + index) for index, edge in enumerate(loop.last)}
        moved[end.edge] = self._swapped(node, end, name, 3, dtypes.float32)
        network.rewire(moved)
        # The loop has no effect, so to wait for it is to wait for what it waited for.
        for reader in network.readers(node.name):
            if f"^{node.name}" in reader.input:
                reader.input.remove(f"^{node.name}")
                network.set_inputs(reader, [*data_inputs(reader), *messages.control_inputs(node)])

    def _outcome(self, loop: Loop) -> tuple[_View, Layer]:
        """Return the tensor that the layer's output stands for, and the layer without its cell."""
        layer = Layer((), bool(loop.mask), "state", return_sequences=False, needs_steps=False)
        if (stacked := loop.stacked) is None:
            return _View(loop.last[0], True), layer
        end, masked = stacked.node.name, stacked.masked
        reader = self._only_reader(end)
        if reader is not None and self._takes_last(reader):
            return _View(reader.name, True), layer._replace(masked=masked, needs_steps=True)
        need(stacked.has_each_step)
        if reader is not None and self._silences(loop, reader):
            end, masked = reader.name, "zero"
        layer = layer._replace(masked=masked, needs_steps=not stacked.may_be_empty)
        return self._destination(_View(end)), layer._replace(return_sequences=True)

    def _add(self, beside: str, layer: Layer, inputs: list[str]) -> str:
        units = [len(weights.recurrent_kernel) for weights, _, _ in layer.ways]
        parts = [2 if weights.kind == "lstm" else 1 for weights, _, _ in layer.ways]
        widths = [
            sum(units),
            *(n for n, count in zip(units, parts, strict=True) for _ in range(count)),
        ]
        attrs = {"T": dtypes.float32, "widths": widths, "is_sequence": layer.return_sequences}
        name = str(self._network.add(f"{beside}/cell", RECURRENT, inputs, **attrs).name)
        self.layers[name] = layer
        return name

    def _origin(self, loop: Loop, edge: str) -> _View:
        """Return the earliest form of sequences or of a mask, with the batch first if one has."""
        views = [_View(edge)]
        while (node := self._network.nodes.get(views[-1].edge)) is not None and node.input:
            view = views[-1].across(self._network, node, node.input[0])
            if view is None and self._widens(loop, node):
                view = views[-1]._replace(edge=node.input[0])
            if view is None or loop.facts(view.edge).shape is None:
                break
            views.append(view)
        return next((view for view in reversed(views) if view.has_batch_first), views[-1])

    def _widens(self, loop: Loop, node: Node) -> bool:
        """Whether a node only gives a mask a third axis."""
        before, after = loop.facts(node.input[0]).shape, loop.facts(node.name).shape
        if before is None or len(before) != 2 or after != (*before, 1):
            return False
        if attribute(node, "T") is not dtypes.bool_ or messages.control_inputs(node):
            return False
        found = self._slices(node, before)
        is_whole = found is not None and found.spans == [(0, 1, dim) for dim in before]
        return is_whole or node.op in kinds.RESHAPES

    def _slices(self, node: Node, shape: sizes.Dims) -> slicing.Slices | None:
        bounds = [x for x in map(self._network.value, node.input[1:]) if x is not None]
        if node.op != "StridedSlice" or len(bounds) != 3 or messages.control_inputs(node):
            return None
        return slicing.strided(node, shape, *(x.astype(object) for x in bounds))

    def _takes_last(self, node: Node) -> bool:
        length, *rest = (sizes.unknown() for _ in range(3))
        spans = [slicing.Span(length - 1, 1, 1), *(slicing.Span(0, 1, dim) for dim in rest)]
        return self._slices(node, (length, *rest)) == (spans, tuple(rest), [1, 2])

    def _silences(self, loop: Loop, node: Node) -> bool:
        """Whether a node puts zeros where the loop's own mask has it skip a step."""
        if plain_node(self._network, node.name, "SelectV2") is None:
            return False
        other = self._network.value(node.input[2])
        return other is not None and not other.ndim and other == 0 and node.input[0] == loop.mask

    def _destination(self, view: _View) -> _View:
        """Return the latest form of the outputs that can take their place, as `_origin` does."""
        views = [view]
        while (node := self._only_reader(views[-1].edge)) is not None and (
            after := views[-1].across(self._network, node, node.name)
        ):
            views.append(after)
        return next((view for view in reversed(views) if view.has_batch_first), views[-1])

    def _only_reader(self, edge: str) -> Node | None:
        readers = self._network.readers(edge, 2)
        is_read = len(readers) == 1 and edge in readers[0].input
        return readers[0] if is_read and not self._network.is_wanted(edge) else None

    def _swapped(self, beside: Node, view: _View, edge: str, rank: int, dtype: dtypes.DType) -> str:
        if view.has_batch_first:
            return edge
        order = self._network.constant(beside, [1, 0, 2][:rank], dtypes.int32)
        return self._network.add_beside(beside, "Transpose", [edge, order], T=dtype)

    def _join(self, concat: Node) -> None:
        """Two layers on the same sequences write side by side, and take a thread each."""
        network, (*names, axis) = self._network, concat.input
        if len(names) != 2 or names[0] == names[1] or not all(x in self.layers for x in names):
            return
        nodes, (first, second) = [network.nodes[x] for x in names], (self.layers[x] for x in names)
        if first._replace(ways=()) != second._replace(ways=()) or len(first.ways + second.ways) > 2:
            return
        value, shared = network.value(axis), 1 + first.has_mask
        if value is None or value.tolist() not in (-1, 1 + first.return_sequences):
            return
        ours, theirs = map(data_inputs, nodes)
        if ours[:shared] != theirs[:shared] or (len(ours) > shared) != (len(theirs) > shared):
            return
        for node, other in zip(nodes, reversed(nodes), strict=True):
            readers = (x for x in network.readers(node.name) if x.name != concat.name)
            if any(node.name in x.input or f"^{node.name}" in x.input for x in readers):
                return
            if node.name in network.needed(other.input[:]):
                return
        waits = [edge for node in nodes for edge in messages.control_inputs(node)]
        layer = first._replace(ways=first.ways + second.ways)
        name = self._add(concat.name, layer, [*ours, *theirs[shared:], *waits])
        parts = [edge_to(x.name, i) for x in nodes for i in range(1, len(attribute(x, "widths")))]
        moved = {edge: edge_to(name, 1 + index) for index, edge in enumerate(parts)}
        network.rewire({**moved, concat.name: name})
