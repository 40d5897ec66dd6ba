"""Cutting a graph down, so that nodes which the model does not need cannot stop it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tfc.capi import protos
from tfc.errors import ModelFormatError
from tfc.graphdef import kinds, messages
from tfc.graphdef.names import node_name, split_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes


def cut_at(graph_def: protos.Message, fed: Iterable[str], needed: Collection[str]) -> None:
    """Turn the ops behind fed tensors into placeholders, unless they are `needed` themselves."""
    nodes = messages.index(graph_def)
    cuts: dict[str, dict[int, int]] = {}
    for tensor in fed:
        name, position = split_name(tensor)
        if name not in needed and nodes[name].op not in kinds.PLACEHOLDERS:
            dtype = messages.tensor_type(nodes, tensor)
            if dtype is None:
                raise ModelFormatError(
                    f"cannot tell the type of {tensor!r}, since its op {nodes[name].op} is not "
                    "registered. Name a later tensor in inputs=."
                )
            cuts.setdefault(name, {})[position] = dtype.code
    for name, codes in cuts.items():
        node = nodes[name]
        if node.op == "PlaceholderWithDefault" and _has_constant_default(nodes, node):
            continue
        shape = _declared_shape(node)
        del node.input[:]
        if list(codes) == [0]:
            messages.become(node, "Placeholder", dtype=codes[0])
            node.attr["shape"].shape.CopyFrom(shape)
            continue
        # An IdentityN of the same name keeps "name:1" a valid tensor.
        messages.become(node, "IdentityN")
        for position in range(max(codes) + 1):
            code = codes.get(position, dtypes.float32.code)
            source = graph_def.node.add(name=f"{name}/fed_{position}")
            messages.become(source, "Placeholder", dtype=code)
            node.input.append(source.name)
            node.attr["T"].list.type.append(code)


def _has_constant_default(nodes: messages.Nodes, node: messages.Node) -> bool:
    default = nodes.get(node_name(node.input[0])) if node.input else None
    return default is not None and default.op == "Const"


def _declared_shape(node: messages.Node) -> protos.Message:
    shape = protos.TensorShapeProto(unknown_rank=True)
    for key in ("_output_shapes", "output_shapes"):
        if key in node.attr and node.attr[key].list.shape:
            shape.CopyFrom(node.attr[key].list.shape[0])
    return shape


def keep_needed(graph_def: protos.Message, roots: Iterable[str]) -> int:
    """Keep the ancestors of `roots`, and return how many nodes went."""
    nodes = messages.index(graph_def)
    kept = messages.ancestors(nodes, roots)
    messages.keep_only(graph_def, kept)
    return len(nodes.keys() - kept)


def drop_with_dependents(graph_def: protos.Message, faulty: Iterable[str]) -> int:
    """Remove some nodes and all that depends on them, and return how many nodes went."""
    nodes = messages.index(graph_def)
    dropped = closure(faulty, messages.consumers(nodes).__getitem__)
    messages.keep_only(graph_def, nodes.keys() - dropped)
    return len(dropped)


def drop_functions(graph_def: protos.Message, names: Collection[str]) -> None:
    """Remove functions from the library."""
    functions = graph_def.library.function
    for position in reversed(range(len(functions))):
        if functions[position].signature.name in names:
            del functions[position]
