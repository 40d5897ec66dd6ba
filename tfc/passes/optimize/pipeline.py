"""The optimiser from top to bottom: cut out and freeze, fold, simplify."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tfc.capi import protos
from tfc.errors import InvalidArgumentError, UnimplementedError
from tfc.graphdef import kinds, messages, tensors
from tfc.graphdef.editor import Changes, Editor, Inliner, Rule, rewrite
from tfc.graphdef.messages import Node
from tfc.graphdef.names import edge_to, split_name
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape
from tfc.passes.freeze.driver import Values, freeze
from tfc.passes.freeze.variables import drop_needless_waits
from tfc.passes.optimize import (
    branches,
    choices,
    cleanup,
    folding,
    layers,
    normalization,
    transposes,
    windows,
)
from tfc.passes.optimize.network import Network
from tfc.runtime.session import Session

_MOST_ROUNDS = 12
_LEAST_FED_BYTES = 2**17  # A smaller constant costs less in the graph than as a feed.
_HINTS = ("_class", "_output_shapes")


class Endpoint(NamedTuple):
    """An input or output."""

    tensor: str
    dtype: DType
    shape: Shape


class Optimizer:
    """Takes what it needs out of a GraphDef, which is changed and can be freed before `simplify`.

    `read` and `session` give the state, as for `freeze`. The inputs become the `arguments` of
    `network` and the outputs its `results`, in order. Its `effects` are to be run once. Its arrays
    may be views of `contents`, which has the bytes of large constants by name. The tensors of
    `flags` become constants.
    """

    def __init__(
        self,
        graph_def: protos.Message,
        inputs: Sequence[Endpoint],
        outputs: Sequence[Endpoint],
        read: Callable[[list[Node]], Values],
        session: Callable[[], Session],
        contents: Mapping[str, memoryview] | None = None,
        flags: Mapping[str, bool] | None = None,
    ) -> None:
        self._editor = Editor(
            protos.GraphDef(versions=graph_def.versions, library=graph_def.library)
        )
        self._producer = graph_def.versions.producer
        self.changes = Changes()
        network = self.network = self._editor.main = Network(graph_def.node)
        network.results = [self._mark(output) for output in outputs]
        network.arguments = [self._cut(one) for one in inputs]
        for name, value in (flags or {}).items():
            flag = network.nodes[self._cut(Endpoint(name, dtypes.bool_, ()))]
            network.become_constant(flag, value, dtypes.bool_)
        for name, content in (contents or {}).items():
            if (tensor := _numbers_of(network.nodes.get(name))) is not None:
                with suppress(InvalidArgumentError):  # It is damaged, and may not be needed.
                    network.arrays[name] = tensors.to_array(tensor, content)
        calls = self._calls()

        def noting(nodes: list[Node]) -> Values:
            for node in nodes[len(network.nodes) :]:
                if node.op in kinds.TABLES:
                    raise UnimplementedError(f"the table {node.name!r} is made inside a function")
            self._note_inlined(calls)
            values = read(nodes)
            for name in (name.decode(errors="replace") for _, name in values):
                self.changes.note("Took {nodes:variable} as constants.", name)
            return values

        freeze(self._editor, noting, session)
        self._detach()

    @property
    def shell(self) -> protos.Message:
        """A GraphDef with the network's versions and functions, and no nodes."""
        shell = protos.GraphDef(versions=self._editor.graph_def.versions)
        shell.library.function.extend(self._editor.called_functions())
        return shell

    def simplify(self, *, on_cpu: bool) -> None:
        """Apply the rules. Unless it is `on_cpu`, the layout of images stays as it is."""
        self._fold_constants()
        rules = [
            *cleanup.RULES,
            folding.CONSTANTS,
            *folding.SHAPES,
            *choices.RULES,
            cleanup.TRANSPOSES,
            *(transposes.RULES if on_cpu else ()),
            windows.dilation(self._producer),
            windows.PADDING,
            *normalization.RULES,
            *layers.RULES,
        ]
        for _ in range(_MOST_ROUNDS):
            changed = self._rewrite(rules)
            if not (folding.fold_in_session(self.network, self._producer, self.changes) or changed):
                break
        self._rewrite([layers.INPUT_SCALE])

    def as_stock_graph(self, *, feed_weights: bool) -> tuple[protos.Message, dict[str, Array]]:
        """Return the network as a GraphDef, and its large constants if they are to be fed."""
        self._rewrite([normalization.AS_STOCK_OPS])
        weights = self._take_weights() if feed_weights else {}
        for name, array in self.network.arrays.items():
            node = self.network.nodes[name]
            tensors.fill(node.attr["value"].tensor, array, messages.attribute(node, "dtype"))
        graph_def = protos.GraphDef()
        self._editor.extract(graph_def)
        return graph_def, weights

    def _mark(self, output: Endpoint) -> str:
        edge = edge_to(*split_name(output.tensor))
        return str(self.network.add("output", "Identity", [edge], T=output.dtype).name)

    def _cut(self, fed: Endpoint) -> str:
        network, edge = self.network, edge_to(*split_name(fed.tensor))
        node = network.nodes.get(edge)
        if node is None or node.op not in kinds.FEEDABLE:
            node = network.add("input", "Placeholder")
            network.rewire({edge: node.name})
        del node.input[:]
        network.become(node, "Placeholder", dtype=fed.dtype, shape=fed.shape)
        return str(node.name)

    def _detach(self) -> None:
        """Copy the nodes, so that they share no memory with the file's message."""
        network, copies = self.network, {}
        for name, node in network.nodes.items():
            copy = copies[name] = protos.NodeDef()
            if (tensor := _numbers_of(node)) is not None:
                if name not in network.arrays:
                    network.arrays[name] = tensors.to_array(tensor)
                copy.name, copy.op, copy.device = name, "Const", node.device
                copy.input.extend(node.input[:])
                copy.attr["dtype"].type = tensor.dtype
            else:
                copy.CopyFrom(node)
                messages.drop_attributes(copy, _HINTS)
        network.replace_nodes(copies)

    def _calls(self) -> list[Node]:
        functions = self._editor.functions.defs
        nodes = self.network.nodes.values() if functions else ()
        return [node for node in nodes if node.op in kinds.INLINED or node.op in functions]

    def _note_inlined(self, calls: list[Node]) -> bool:
        inlined = [call.name for call in calls if call.op in ("IdentityN", "NoOp")]
        for name in inlined:
            self.changes.note("Inlined {nodes:call}.", name)
        return bool(inlined)

    def _rewrite(self, rules: Sequence[Rule[Network]]) -> bool:
        if changed := rewrite(self.network, rules, self.changes):
            self.network.prune()
        return changed

    def _fold_constants(self) -> None:
        """Go on until no more is constant: a dropped branch or an inlined call may show more."""
        network, inliner = self.network, Inliner(self._editor.functions)
        for _ in range(_MOST_ROUNDS):
            drop_needless_waits(network, self._editor.functions)
            self._rewrite([*cleanup.RULES, folding.CONSTANTS])
            folding.fold_in_session(network, self._producer, self.changes)
            changed = branches.drop_untaken_branches(network, self.changes)
            changed |= self._rewrite([branches.CONSTANT_IFS])
            if calls := self._calls():
                inliner.inline(network)
                network.prune()
            if self._note_inlined(calls):
                self._detach()
            elif not changed:
                break
        if network.is_framed:
            branches.free_constants(network)
        cleanup.merge_repeats(network, self.changes)

    def _take_weights(self) -> dict[str, Array]:
        network, weights = self.network, {}
        for name, array in list(network.arrays.items()):
            node = network.nodes[name]
            is_stored = 0 not in array.strides or array.size < 2  # Else it is one repeated value.
            if array.nbytes < _LEAST_FED_BYTES or not is_stored or node.input:
                continue
            # Where TensorFlow uses oneDNN, a filter that is fed gets the reference convolution.
            is_filter = any(reader.op in kinds.CONVOLUTIONS for reader in network.readers(name))
            if (dtype := messages.attribute(node, "dtype")).size and not is_filter:
                weights[name] = network.arrays.pop(name)
                network.become(node, "Placeholder", dtype=dtype, shape=array.shape)
        return weights


def _numbers_of(node: Node | None) -> protos.Message | None:
    """Return a constant's tensor if it is of numbers, and not a few that stand for a great many."""
    if node is None or node.op != "Const" or "value" not in node.attr:
        return None
    tensor = node.attr["value"].tensor
    dtype = dtypes.from_code(tensor.dtype)
    lists = (tensor.float_val, tensor.double_val, tensor.half_val, tensor.int_val, tensor.int64_val)
    listed = sum(map(len, lists))
    is_padded = listed > 1 and tensors.size_of(tensor) > max(16 * listed, 2**20)
    return tensor if dtypes.is_known(dtype) and dtype.size and not is_padded else None
