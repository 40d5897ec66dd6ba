"""`GraphEditor`: the one editor of GraphDefs, as users see it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from tfc.capi import protos
from tfc.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    did_you_mean,
    listing,
)
from tfc.formats.source import SourceLike, open_source
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation, Output
from tfc.graph.scopes import check_name
from tfc.graphdef import kinds, messages, stated_gradients, unfreezing
from tfc.graphdef.editor import Editor
from tfc.graphdef.messages import Node, control_inputs, data_inputs
from tfc.graphdef.names import edge_to, node_name, split_name
from tfc.graphdef.walk import closure
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape
from tfc.models.model import Model
from tfc.runtime.session import Session
from tfc.saving.freezing import freeze

Named: TypeAlias = str | Output | Operation
Names: TypeAlias = Named | Iterable[Named]


class GraphEditor:
    """A copy of a graph, to change and then take as bytes. Each change returns the editor.

    `source` is a `Graph`, or a GraphDef as a path, bytes or message, which may hold ops that this
    library lacks. A `Model`, a `Session` or a file with a checkpoint is frozen first, since a
    GraphDef holds no variable's value. A change that raises has changed nothing; an unknown name
    raises `NotFoundError`.
    """

    def __init__(self, source: Graph | Session | Model | SourceLike) -> None:
        graph_def, self._weights = _read(source)
        if graph_def.library.registered_gradients:
            stated_gradients.link(graph_def, None)
        self._editor = Editor(graph_def)
        self._body = self._editor.main
        self._loosened: set[str] = set()  # They lost a reader, and go if they end up with none.

    @property
    def nodes(self) -> dict[str, str]:
        """The op type of each node, by name."""
        return {name: node.op for name, node in self._kept().items()}

    def replace(self, tensor: Named, by: Any) -> GraphEditor:
        """Give all that reads `tensor` another one, and drop what only the old one needed.

        `by` is another tensor's name, a value, a `DType` or (dtype, shape) pair for a new input,
        or a function that is given the old tensor as an `Output` and builds on its graph.
        The old name then means the new value, unless it is an input that is still read, or its op
        has several outputs. Raises `InvalidArgumentError` for another dtype.
        """
        old, body = self._edge(tensor), self._body
        node, dtype = body.nodes[node_name(old)], messages.tensor_type(body.nodes, old)
        is_spec = isinstance(by, tuple) and len(by) == 2 and isinstance(by[0], DType)
        if isinstance(by, Named):
            new = self._edge(by)
            _require_dtype(old, dtype, messages.tensor_type(body.nodes, new))
        elif is_spec or isinstance(by, DType):
            new = self._build(old, dtype, lambda x: x.graph.placeholder(*by if is_spec else [by]))
        elif callable(by):
            new = self._build(old, dtype, by)
        else:
            new = self._build(old, dtype, lambda x: x.graph.constant(by, x.dtype))
        if new == old:
            return self
        behind = body.needed([new])
        others = {e for reader in body.readers(node.name) for e in data_inputs(reader)} - {old}
        is_sole = old == node.name and node.name not in map(node_name, others)
        is_sole = is_sole and len(messages.output_types(node)) <= 1
        waiting = [reader for reader in body.readers(node.name) if reader.name not in behind]
        if is_sole and isinstance(by, Named) and node.name not in behind:
            self._loosened.update(map(node_name, data_inputs(node)))
            body.become(node, "Identity", [new], T=dtype or messages.tensor_type(body.nodes, new))
            return self
        moved = {old: new} | ({f"^{old}": f"^{node_name(new)}"} if is_sole else {})
        for reader in waiting:
            edges = [moved.get(edge, edge) for edge in reader.input]
            del reader.input[:]
            body.set_inputs(reader, edges)
        self._loosened.add(node.name)
        is_input = node.op in kinds.FEEDABLE and node.name in behind
        if is_sole and not is_input and not isinstance(by, Named):
            if body.nodes[new].op == "Const":  # These may be what keeps it in its loop or branch.
                body.set_inputs(body.nodes[new], control_inputs(node))
            self._rename(old, body.unique(f"{old}/original"))
            self._rename(new, old)
        return self

    def rename(self, node: Named, name: str) -> GraphEditor:
        """Give a node another name. Raises `AlreadyExistsError` if that is taken."""
        old, name = self._node(node).name, check_name(name.removesuffix(":0"))
        if name != old:
            if name in self._kept():
                raise AlreadyExistsError(f"the graph has a node named {name!r} already")
            if name in self._body.nodes:
                self._rename(name, self._body.unique(name))
            self._rename(old, name)
        return self

    def remove(self, nodes: Names, *more: Named, dependents: bool = False) -> GraphEditor:
        """Remove nodes. The readers of one that only passes a value on get that value directly.

        Raises `FailedPreconditionError` if any other is still read, unless `dependents` asks to
        remove all that depends on it too.
        """
        body = self._body
        gone = {self._node(item).name: None for item in (*_listed(nodes), *more)}
        if dependents:
            gone = dict.fromkeys(closure(gone, lambda n: (x.name for x in body.readers(n))))
        for name in gone:
            self._require_unread(body.nodes[name], gone)
        for name in gone:
            node = body.nodes.pop(name)
            passed = data_inputs(node)[:1] if node.op in kinds.PASS_THROUGH else []
            for reader in body.readers(name):
                edges = [passed[0] if e == name and passed else e for e in reader.input]
                if f"^{name}" in edges:
                    edges.remove(f"^{name}")
                    edges += [f"^{node_name(edge)}" for edge in passed]
                del reader.input[:]
                body.set_inputs(reader, [*edges, *control_inputs(node)])
            if node.op in kinds.CHECKS or node.op in kinds.PASS_THROUGH:
                self._loosened.update(map(node_name, data_inputs(node)[len(passed) :]))
        return self

    def keep(self, outputs: Names) -> GraphEditor:
        """Remove every node that `outputs` do not need."""
        body, names = self._body, [self._node(item).name for item in _listed(outputs)]
        kept = body.needed(names)
        for start in unfreezing.initializers(body.nodes.values()):
            node = body.nodes[start]
            node.input[:] = [e for e in node.input if body.nodes[e[1:]].input[0] in kept]
            kept |= body.needed([start]) if node.input else {}
        body.replace_nodes({name: node for name, node in body.nodes.items() if name in kept})
        self._loosened -= set(names)
        return self

    def unfreeze(self, names: Names | None = None, *, trainable: bool | None = None) -> GraphEditor:
        """Turn constants into variables of the same names. `tfc.load` gives them their values.

        By default these are a Keras file's weights, or else all floating-point arrays. A batch
        norm's statistics are not trainable, unless `trainable` says so. Raises
        `InvalidArgumentError` for a node that is no constant, or if there is none.
        """
        kept = self._kept()
        if names is not None:
            chosen = [self._node(item).name for item in _listed(names)]
        else:
            likely = self._weights or unfreezing.likely_weights(self._body)
            chosen = [name for name in likely if name in kept and kept[name].op == "Const"]
        if not chosen:
            raise InvalidArgumentError("there is no constant to unfreeze; give some by name")
        flags = {n: self._weights.get(n) if trainable is None else trainable for n in chosen}
        unfreezing.unfreeze(self._body, flags)
        return self

    def to_graph_def(self) -> protos.Message:
        """Return the graph as it is now, as a new GraphDef message."""
        original = self._editor.graph_def
        graph_def = protos.GraphDef(node=self._kept().values())
        graph_def.versions.CopyFrom(original.versions)
        graph_def.library.function.extend(self._editor.functions.defs.values())
        graph_def.library.gradient.extend(original.library.gradient)
        messages.drop_dangling_colocation(graph_def.node)
        return graph_def

    def to_bytes(self) -> bytes:
        """Return the graph as a serialized GraphDef. Raises `ResourceExhaustedError` past 2 GiB."""
        return messages.serialize(self.to_graph_def(), "the edited graph")

    def __repr__(self) -> str:
        return f"<tfc.GraphEditor {len(self._kept())} nodes>"

    def _kept(self) -> dict[str, Node]:
        body = self._body
        kept, pending = dict(body.nodes), list(self._loosened)
        while pending:
            name = pending.pop()
            if name in kept and not any(reader.name in kept for reader in body.readers(name)):
                pending += map(node_name, kept.pop(name).input)
        return kept

    def _node(self, item: Named) -> Node:
        if not isinstance(item, Named):
            raise TypeError(f"expected the name of a node or tensor, got {item!r}")
        name = split_name(item if isinstance(item, str) else item.name)[0]
        if name not in self._body.nodes:
            hint = did_you_mean(name, self._body.nodes)
            raise NotFoundError(f"no node named {name!r} in the graph.{hint}")
        return self._body.nodes[name]

    def _edge(self, item: Named) -> str:
        node = self._node(item)
        index = split_name(item if isinstance(item, str) else item.name)[1]
        record = self._editor.functions.record(node)
        if record and index >= (count := sum(messages.output_counts(node, record).values())):
            raise NotFoundError(f"no tensor '{node.name}:{index}': its op has {count} outputs")
        return edge_to(node.name, index)

    def _rename(self, old: str, new: str) -> None:
        self._body.rename(old, new)
        self._loosened = {new if name == old else name for name in self._loosened}
        self._weights = {new if name == old else name: x for name, x in self._weights.items()}
        before, after = f"loc:@{old}".encode(), f"loc:@{new}".encode()
        for node in self._body.nodes.values():
            if "_class" in node.attr:
                groups = node.attr["_class"].list.s
                groups[:] = [after if group == before else group for group in groups]

    def _require_unread(self, node: Node, gone: dict[str, None]) -> None:
        readers = [x for x in self._body.readers(node.name) if x.name not in gone]
        source = self._body.source(node.input[0]) if node.input else None
        if node.op not in kinds.PASS_THROUGH:
            readers = [x for x in readers if node.name in map(node_name, data_inputs(x))]
        elif source is not None and source.name in gone and source.op not in kinds.PASS_THROUGH:
            pass  # What it would pass on goes too.
        elif source is not None and source.op in kinds.SWITCHES:
            readers = [x for x in readers if f"^{node.name}" in x.input]  # It marks a branch.
        else:
            return
        kept = self._kept() if readers else {}
        if names := [repr(x.name) for x in readers if x.name in kept]:
            raise FailedPreconditionError(
                f"cannot remove {node.name!r} ({node.op}), which {listing(names, 3)} still need. "
                "Replace its tensor first, or pass dependents=True."
            )

    def _build(self, old: str, dtype: DType | None, builder: Callable[[Output], Any]) -> str:
        """Add the ops that `builder` makes of the tensor `old`, and return their result."""
        if dtype is None:
            raise InvalidArgumentError(
                f"cannot tell the dtype of {old!r}, since its op is not registered. Give the name "
                "of another tensor, or load the op's tfc.Library first."
            )
        body, graph, scope = self._body, Graph(), f"{node_name(old)}/new"
        while any(name == scope or name.startswith(f"{scope}/") for name in body.nodes):
            scope += "_"
        with graph.name_scope(scope):
            x = graph.placeholder(dtype, _declared_shape(body.source(old)), "old")
            y = graph.convert(builder(x))
            _require_dtype(old, dtype, y.dtype)
            if y == x:
                return old
            y = y if len(y.operation) == 1 else graph.identity(y)
        start = [graph.initializer()] if graph.variables else []
        assignments = [op.name for group in start for op in group.control_inputs]
        built = Editor(graph.to_graph_def())
        built.main.rewire({x.operation.name: old, f"^{x.operation.name}": f"^{node_name(old)}"})
        for name, node in built.main.needed([y.operation.name, *assignments]).items():
            body.nodes[name] = node
            body.set_inputs(node, data_inputs(node))
        self._editor.functions.defs.update(built.functions.defs)
        if assignments:
            unfreezing.add_initializer(body, assignments)
        return y.operation.name


def _read(source: Graph | Session | Model | SourceLike) -> tuple[protos.Message, dict[str, bool]]:
    """Return the graph, and the constants that its file calls weights."""
    if isinstance(source, Graph):
        return source.to_graph_def(), {}
    if not isinstance(source, Session | Model):
        with open_source(source, None, None) as opened:
            if opened.checkpoint is None:
                return protos.parse(protos.GraphDef, opened.graph_def), dict(opened.weights)
    return protos.GraphDef.FromString(freeze(source)), {}


def _listed(names: Names) -> list[Named]:
    return [names] if isinstance(names, Named) else list(names)


def _declared_shape(node: Node) -> Shape:
    # Old files wrote [] for unknown.
    return (messages.attribute(node, "shape") or None) if node.op in kinds.FEEDABLE else None


def _require_dtype(name: str, old: DType | None, new: DType | None) -> None:
    if old is not None and new is not None and old is not new:
        raise InvalidArgumentError(
            f"{name!r} is {old}, so what replaces it must be too, but that is {new}. Add a cast."
        )
