"""The Python objects of a TensorFlow 2 SavedModel, and the tensors that stand for them.

A saved function names what it captures by object. The graph beside it was written for loaders that
know no objects, and it may disagree.
"""

from __future__ import annotations

from functools import cached_property

from tfc.capi import protos
from tfc.checkpoint import keys, state
from tfc.errors import InvalidArgumentError
from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Editor
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import node_name
from tfc.handles import dtypes


class SavedObjects:
    """A MetaGraphDef's objects. `editor` is open on its graph."""

    def __init__(self, meta_graph: protos.Message) -> None:
        self._meta_graph = meta_graph
        self.objects = meta_graph.object_graph_def.nodes
        self.traces = meta_graph.object_graph_def.concrete_functions
        self.editor = Editor(meta_graph.graph_def)
        self._nodes = self.editor.main.nodes

    def tensor(self, index: int) -> str | None:
        """Return the tensor for a captured object, or None. It may add a node."""
        if not 0 <= index < len(self.objects):
            return None
        saved = self.objects[index]
        if saved.HasField("constant"):
            return saved.constant.operation if saved.constant.operation in self._nodes else None
        if saved.HasField("asset"):
            return self._asset(saved.asset.asset_file_def_index)
        return self.restored.get(index) or self.passed.get(index) or self._created(saved)

    @cached_property
    def passed(self) -> dict[int, str]:
        """By object, the tensor that the graph's own calls pass for it."""
        found: dict[int, str] = {}
        for node in self._nodes.values():
            if node.op in kinds.CALLS and (name := attribute(node, "f", "")) in self.traces:
                captured = reversed(self.traces[name].bound_inputs)  # They come last.
                found.update(zip(captured, reversed(data_inputs(node)), strict=False))
        return found

    @cached_property
    def restored(self) -> dict[int, str]:
        """By object, the variable or table that the restore op fills from the object's entry."""
        roots = [self._meta_graph.saver_def.restore_op_name]
        entries = keys.saver_entries(self._nodes, self.editor.functions.defs, roots)
        handles = {state.identity(n): n.name for n in self._nodes.values() if n.op in kinds.STATE}
        by_key = {
            entry.key.removesuffix(suffix): handles[identity]
            for (identity, suffix), found in entries.items()
            for entry in found
            if identity in handles
        }
        return {
            index: by_key[value.checkpoint_key]
            for index, saved in enumerate(self._checkpoint_objects())
            for value in saved.attributes
            if value.checkpoint_key in by_key
        }

    @property
    def duplicates(self) -> dict[str, str]:
        """For each variable that only the checkpoint uses for an object, the one that calls use."""
        found = {
            copy: read
            for index, read in self.passed.items()
            if (copy := self.restored.get(index, read)) != read
            and _are_alike(self._nodes[copy], self._nodes.get(read))
        }
        return found if found.keys().isdisjoint(found.values()) else {}

    def _checkpoint_objects(self) -> list[protos.Message]:
        """The save op holds the checkpoint's own list of the same objects, as a constant."""
        body = self.editor.main
        save = body.source(self._meta_graph.saver_def.save_tensor_name)
        for edge in reversed(data_inputs(save)) if save is not None else ():
            try:
                value = body.constant_value(edge)
                if value is not None and value.dtype == object and not value.shape:
                    return list(protos.parse(protos.TrackableObjectGraph, value.item()).nodes)
            except InvalidArgumentError:
                continue
        return []

    def _created(self, resource: protos.Message) -> str | None:
        """Return the node with the shared name of the one that a resource's creator makes."""
        creators = [
            self.editor.functions.defs[name]
            for child in resource.children
            if child.local_name == "_create_resource" and 0 <= child.node_id < len(self.objects)
            for name in self.objects[child.node_id].function.concrete_functions
            if name in self.editor.functions.defs
        ]
        made = {_shared(node) for creator in creators for node in creator.node_def} - {None}
        found = [name for name, node in self._nodes.items() if _shared(node) in made]
        return found[0] if len(found) == 1 else None

    def _asset(self, index: int) -> str | None:
        """The path is fed only while loading, and a variable keeps it."""
        assets, body = self._meta_graph.asset_file_def, self.editor.main
        fed = node_name(assets[index].tensor_info.name) if 0 <= index < len(assets) else ""
        for node in body.readers(fed):
            if node.op == "AssignVariableOp":
                return body.add_beside(node, "ReadVariableOp", node.input[:1], dtype=dtypes.string)
        return None


def merge_duplicate_variables(meta_graph: protos.Message) -> None:
    """Make the restore op fill the variables that the signatures read.

    For a Keras 3 model, `tf.saved_model.save` writes each variable twice, and restores the copy.
    """
    if not _passes_unrestored(meta_graph):
        return
    saved = SavedObjects(meta_graph)
    body, moved = saved.editor.main, saved.duplicates
    if moved:
        body.rewire({**moved, **{f"^{copy}": f"^{read}" for copy, read in moved.items()}})
        body.replace_nodes({name: node for name, node in body.nodes.items() if name not in moved})
        saved.editor.save()


def drop_stray_variables(meta_graph: protos.Message) -> None:
    """Remove the variables that nothing fills or uses, which tracing Keras 3 leaves behind."""
    nodes = meta_graph.graph_def.node
    read = {node_name(edge) for node in nodes for edge in node.input}
    idle = {node.name for node in nodes if node.op == "ReadVariableOp" and node.name not in read}
    used = {node_name(edge) for node in nodes if node.name not in idle for edge in node.input}
    stray = {node.name for node in nodes if node.op == "VarHandleOp"} - used
    for index in reversed(range(len(nodes) if stray else 0)):
        if not stray.isdisjoint([nodes[index].name, *map(node_name, nodes[index].input)]):
            del nodes[index]


def _passes_unrestored(meta_graph: protos.Message) -> bool:
    """A quick look, since every load comes here."""
    nodes = messages.index(meta_graph.graph_def)
    restoring = messages.ancestors(nodes, [meta_graph.saver_def.restore_op_name])
    passed = {edge for node in nodes.values() if node.op in kinds.CALLS for edge in node.input}
    return any(name in nodes and nodes[name].op == "VarHandleOp" for name in passed - restoring)


def _shared(node: Node) -> tuple[str, bytes] | None:
    name = node.attr["shared_name"].s if "shared_name" in node.attr else b""
    return (node.op, name) if name else None


def _are_alike(copy: Node, read: Node | None) -> bool:
    if read is None or not copy.op == read.op == "VarHandleOp":
        return False
    return state.parts(copy) == state.parts(read)
