"""Cutting a graph down, so that nodes which the model does not need cannot stop it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tfc.capi import protos
from tfc.errors import ModelFormatError
from tfc.graphdef import kinds, messages
from tfc.graphdef.editor import Body, Editor
from tfc.graphdef.names import split_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes
from tfc.handles.dtypes import DType


def cut_at(graph_def: protos.Message, fed: Iterable[str], needed: Collection[str]) -> None:
    """Turn the ops behind fed tensors into placeholders, unless they are `needed` themselves."""
    editor = Editor(graph_def)
    body = editor.main
    cuts: dict[str, dict[int, DType]] = {}
    for tensor in fed:
        name, position = split_name(tensor)
        if name in needed or _is_self_contained(body, body.nodes[name]):
            continue
        dtype = messages.tensor_type(body.nodes, tensor)
        if dtype is None:
            raise ModelFormatError(
                f"cannot tell the type of {tensor!r}, since its op {body.nodes[name].op} is not "
                "registered. Name a later tensor in inputs=."
            )
        cuts.setdefault(name, {})[position] = dtype
    for name, types in cuts.items():
        _become_placeholders(body, body.nodes[name], types)
    editor.save()


def _is_self_contained(body: Body, node: messages.Node) -> bool:
    """Whether a node is a placeholder, or one whose default is a constant."""
    if node.op == "PlaceholderWithDefault" and node.input:
        default = body.source(node.input[0])
        return default is not None and default.op in kinds.CONSTANTS
    return node.op in kinds.PLACEHOLDERS


def _become_placeholders(body: Body, node: messages.Node, types: dict[int, DType]) -> None:
    del node.input[:]
    if list(types) == [0]:
        shape = _recorded_shape(node)
        body.become(node, "Placeholder", dtype=types[0])
        node.attr["shape"].shape.CopyFrom(shape)
        return
    # An IdentityN of the same name keeps "name:1" a valid tensor.
    all_types = [types.get(position, dtypes.float32) for position in range(max(types) + 1)]
    sources = [
        body.add(f"{node.name}/fed_{position}", "Placeholder", dtype=dtype).name
        for position, dtype in enumerate(all_types)
    ]
    body.become(node, "IdentityN", sources, T=all_types)


def _recorded_shape(node: messages.Node) -> protos.Message:
    shape = protos.TensorShapeProto(unknown_rank=True)
    for key in ("_output_shapes", "output_shapes"):
        if key in node.attr and node.attr[key].list.shape:
            shape.CopyFrom(node.attr[key].list.shape[0])
    return shape


def keep_needed(graph_def: protos.Message, roots: Iterable[str]) -> int:
    """Keep the ancestors of `roots`, and return how many nodes went."""
    editor = Editor(graph_def)
    before = len(editor.main.nodes)
    editor.main.replace_nodes(editor.main.needed(roots))
    editor.save()
    return before - len(editor.main.nodes)


def drop_with_dependents(graph_def: protos.Message, faulty: Iterable[str]) -> int:
    """Remove some nodes and all that depends on them, and return how many nodes went."""
    editor = Editor(graph_def)
    body = editor.main
    dropped = closure(faulty, lambda name: (reader.name for reader in body.readers(name)))
    body.replace_nodes({name: node for name, node in body.nodes.items() if name not in dropped})
    editor.save()
    return len(dropped)


def drop_functions(graph_def: protos.Message, names: Collection[str]) -> None:
    """Remove functions from the library."""
    editor = Editor(graph_def)
    editor.drop_functions(names)
    editor.save()


def describe_left_out(count: int, cause: str) -> list[str]:
    """Return the sentence for `Model.repairs`, if any nodes were left out."""
    if not count:
        return []
    return [f"Left out {count} nodes that the outputs do not need, because of {cause}."]
