"""The optimiser from top to bottom: cut out, inline and freeze, simplify, choose kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tfc.capi import protos
from tfc.errors import UnimplementedError
from tfc.graphdef import kinds, messages, tensors
from tfc.graphdef.editor import Body, Changes, Editor, Inliner, Rule, rewrite, rewrite_functions
from tfc.graphdef.names import edge_to, split_name
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.shapes import Shape
from tfc.passes.freeze.variables import Freezer, drop_needless_waits
from tfc.passes.optimize import (
    batch_of_one,
    branches,
    cleanup,
    folding,
    layers,
    normalization,
    onednn,
    transposes,
    windows,
)
from tfc.passes.optimize.network import Network
from tfc.passes.optimize.records import Endpoint, Host, Optimized

_MOST_ROUNDS = 12
_LEAST_FED_BYTES = 2**14  # A smaller constant costs less in the graph than as a feed.
_HINTS = ("_class", "_output_shapes")


class Optimizer:
    """Takes what it needs out of a GraphDef, which is changed and can be freed before `finish`.

    `variables` has the value of each by its `state.identity`. `fill_tables` adds the ops that fill
    a body's tables, and names them.
    """

    def __init__(
        self,
        graph_def: protos.Message,
        inputs: Sequence[Endpoint],
        outputs: Sequence[Endpoint],
        variables: Mapping[tuple[bytes, bytes], Array],
        fill_tables: Callable[[Body], list[str]],
    ) -> None:
        self._editor = Editor(
            protos.GraphDef(versions=graph_def.versions, library=graph_def.library)
        )
        self._producer = graph_def.versions.producer
        self._changes = Changes()
        self._inputs, self._outputs = inputs, outputs
        network = self._network = self._editor.main = Network(graph_def.node)
        network.results = [self._mark(output) for output in outputs]
        network.arguments = [self._cut(one) for one in inputs]
        network.prune()
        self._inliner = Inliner(self._editor.functions)
        self._inline()
        for node in self._editor.functions.called(network.nodes.values()):
            if node.op in kinds.TABLES:
                raise UnimplementedError(f"the table {node.name!r} is made inside a function")
        network.effects = fill_tables(network)
        network.replace_nodes({name: self._detached(node) for name, node in network.nodes.items()})
        if variables:
            Freezer(self._editor.functions, self._inliner, variables).freeze(network)
            for _, name in variables:
                self._changes.note(
                    "Took {nodes:variable} as constants.", name.decode(errors="replace")
                )

    def finish(self, host: Host, *, feed_weights: bool) -> Optimized:
        """Apply the rules. With `feed_weights`, large constants leave the graph."""
        network, use_onednn = self._network, host.on_cpu and onednn.is_available()
        self._fold_constants()
        simplifying = [
            *cleanup.RULES,
            folding.CONSTANTS,
            *folding.SHAPES,
            cleanup.TRANSPOSES,
            *(transposes.RULES if host.on_cpu else ()),
            windows.dilation(self._producer, depthwise=use_onednn),
            windows.PADDING,
            *normalization.RULES,
            *layers.RULES,
        ]
        self._settle(simplifying)
        self._rewrite([layers.INPUT_SCALE, normalization.TWO_CLASSES])
        if use_onednn:
            if self._rewrite([onednn.LONE_SCALES]):
                self._rewrite(layers.RULES)
            self._rewrite(onednn.KERNELS)
        self._rewrite([normalization.lowering(use_onednn=use_onednn)])
        self._rewrite(folding.SHAPES)
        shapes = {f"{name}:0": _static(network, name) for name in network.results}
        if use_onednn:
            self._rewrite([onednn.columns(network)])
            self._rewrite([batch_of_one.rule(network)])
        if use_onednn and host.onednn_forced:
            self._rewrite([onednn.CHANGING_WEIGHTS])
            rewrite_functions(self._editor, [onednn.CHANGING_WEIGHTS], self._changes)
        weights = self._take_weights() if feed_weights else {}
        for name, array in network.arrays.items():
            node = network.nodes[name]
            tensors.fill(node.attr["value"].tensor, array, messages.attribute(node, "dtype"))
        graph_def = protos.GraphDef()
        self._editor.extract(graph_def)
        return Optimized(
            graph_def=graph_def,
            weights=weights,
            inputs={
                x.tensor: f"{n}:0" for x, n in zip(self._inputs, network.arguments, strict=True)
            },
            outputs={
                x.tensor: f"{n}:0" for x, n in zip(self._outputs, network.results, strict=True)
            },
            shapes=shapes,
            initializers=network.effects,
            sentences=self._changes.sentences(),
        )

    def _mark(self, output: Endpoint) -> str:
        edge = edge_to(*split_name(output.tensor))
        return str(self._network.add("output", "Identity", [edge], T=output.dtype).name)

    def _cut(self, fed: Endpoint) -> str:
        network, edge = self._network, edge_to(*split_name(fed.tensor))
        node = network.nodes.get(edge)
        if node is None or node.op not in kinds.FEEDABLE:
            node = network.add("input", "Placeholder")
            network.rewire({edge: node.name})
        kept = {key: node.attr[key] for key in node.attr if key == kinds.FOR_INFERENCE}
        inputs = messages.data_inputs(node)
        network.become(node, node.op, inputs, dtype=fed.dtype, shape=fed.shape, **kept)
        return str(node.name)

    def _detached(self, node: messages.Node) -> messages.Node:
        """Return a copy of a node that shares no memory with the file's message."""
        if node.op == "Const" and "value" in node.attr and _is_numeric(node.attr["value"].tensor):
            tensor = node.attr["value"].tensor
            self._network.arrays[node.name] = tensors.to_array(tensor)
            copy = protos.NodeDef(name=node.name, op="Const", input=node.input, device=node.device)
            copy.attr["dtype"].type = tensor.dtype
            return copy
        copy = protos.NodeDef()
        copy.CopyFrom(node)
        messages.drop_attributes(copy, _HINTS)
        return copy

    def _inline(self) -> bool:
        network, functions = self._network, self._editor.functions.defs
        calls = [n for n in network.nodes.values() if n.op in kinds.INLINED or n.op in functions]
        if not calls:
            return False
        self._inliner.inline(network)
        inlined = [call.name for call in calls if call.op in ("IdentityN", "NoOp")]
        for name in inlined:
            self._changes.note("Inlined {nodes:call}.", name)
        network.prune()
        return bool(inlined)

    def _rewrite(self, rules: Sequence[Rule[Network]]) -> bool:
        if changed := rewrite(self._network, rules, self._changes):
            self._network.prune()
        return changed

    def _fold_constants(self) -> None:
        """Go on until no more is constant: a dropped branch or an inlined call may show more."""
        network = self._network
        for _ in range(_MOST_ROUNDS):
            drop_needless_waits(network, self._editor.functions)
            self._rewrite([*cleanup.RULES, folding.CONSTANTS])
            folding.fold_in_session(network, self._producer, self._changes)
            changed = branches.drop_untaken_branches(network, self._changes)
            changed |= self._rewrite([branches.CONSTANT_IFS])
            if self._inline():
                fresh = {n: x for n, x in network.nodes.items() if n not in network.arrays}
                network.replace_nodes(
                    {**network.nodes, **{n: self._detached(x) for n, x in fresh.items()}}
                )
            elif not changed:
                break
        if network.is_framed:
            branches.free_constants(network)
        cleanup.merge_repeats(network, self._changes)

    def _settle(self, rules: Sequence[Rule[Network]]) -> None:
        for _ in range(_MOST_ROUNDS):
            changed = self._rewrite(rules)
            if not (
                folding.fold_in_session(self._network, self._producer, self._changes) or changed
            ):
                break

    def _take_weights(self) -> dict[str, Array]:
        network, weights = self._network, {}
        for name, array in list(network.arrays.items()):
            node = network.nodes[name]
            dtype = messages.attribute(node, "dtype")
            is_stored = 0 not in array.strides or array.size < 2  # Else it is one repeated value.
            is_filter = any(reader.op in kinds.CONVOLUTIONS for reader in network.readers(name))
            least = onednn.LEAST_FED_FILTER_BYTES if is_filter else _LEAST_FED_BYTES
            if array.nbytes >= least and dtype.size and is_stored and not node.input:
                weights[f"{name}:0"] = network.arrays.pop(name)
                network.become(node, "Placeholder", dtype=dtype, shape=array.shape)
        return weights


def _is_numeric(tensor: protos.Message) -> bool:
    """Whether a constant is of numbers, and not a few that stand for a great many."""
    dtype = dtypes.from_code(tensor.dtype)
    lists = (tensor.float_val, tensor.double_val, tensor.half_val, tensor.int_val, tensor.int64_val)
    listed = sum(map(len, lists))
    is_padded = listed > 1 and tensors.size_of(tensor) > max(16 * listed, 2**20)
    return dtypes.is_known(dtype) and bool(dtype.size) and not is_padded


def _static(network: Network, name: str) -> Shape:
    shape = network.shape(name)
    return None if shape is None else tuple(dim if isinstance(dim, int) else None for dim in shape)
