"""Deciding a model's inputs and outputs: as the user named them, as declared, or by guessing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from tfc.errors import InvalidArgumentError, ModelFormatError, NotFoundError, listing, nearest
from tfc.graph.operation import Output
from tfc.graphdef import messages, registry
from tfc.graphdef.messages import Nodes
from tfc.graphdef.names import node_name, split_name, tensor_name
from tfc.handles import shapes
from tfc.models import guessing
from tfc.models.signature import Signature

Names: TypeAlias = str | Iterable[str] | None


def as_names(names: Names, what: str) -> list[str] | None:
    """Return one name, or several, as a list."""
    if names is None:
        return None
    several = isinstance(names, Iterable) and not isinstance(names, str | Output)
    found: list[Any] = list(names) if several else [names]
    if not all(isinstance(name, str) for name in found):
        raise TypeError(f"{what} must be a name or a sequence of names, got {names!r}")
    if len(set(found)) < len(found):
        raise InvalidArgumentError(f"{what} names something twice: {found}")
    return found


def choose(
    nodes: Nodes,
    declared: Signature | None,
    inputs: list[str] | None,
    outputs: list[str] | None,
    label: str,
) -> Signature:
    """Return the keys and tensors of the model."""
    keys = declared or Signature({}, {}, {})
    fed = None if inputs is None else {n: _resolve(nodes, keys.inputs, n, label) for n in inputs}
    if outputs is not None:
        fetched = {name: _resolve(nodes, keys.outputs, name, label) for name in outputs}
    elif declared:
        fetched = {key: _resolve(nodes, keys.outputs, key, label) for key in keys.outputs}
    else:
        fetched = _keyed(guessing.likely_outputs(nodes, fed and list(fed.values())))
    if not fetched:
        raise ModelFormatError(
            f"{label} has no tensor that looks like a result. Name one with outputs=; "
            f"its last nodes are: {listing(list(nodes)[-8:])}."
        )
    if fed is None:
        given = {key: _resolve(nodes, keys.inputs, key, label) for key in keys.inputs}
        needed = messages.ancestors(nodes, fetched.values(), set(given.values()))
        found = guessing.needed_inputs(nodes, fetched.values(), set(given.values()))
        # Where a signature is silent, an input with a default is meant to keep it.
        found = [t for t in found if not declared or _is_bare(nodes[node_name(t)])]
        fed = {**used_inputs(nodes, given, fetched.values(), needed), **_keyed(found)}
    return Signature(fed, fetched, keys.shapes)


def used_inputs(
    nodes: Nodes, inputs: Mapping[str, str], outputs: Iterable[str], needed: set[str]
) -> dict[str, str]:
    """A signature may list inputs, such as labels, that its outputs do not read."""
    read = {tensor_name(r.removeprefix("^")) for n in needed if n in nodes for r in nodes[n].input}
    read.update(outputs)
    return {key: tensor for key, tensor in inputs.items() if tensor in read}


def _is_bare(node: messages.Node) -> bool:
    return node.op in guessing.PLACEHOLDERS


def _keyed(tensors: Iterable[str]) -> dict[str, str]:
    return {tensor.removesuffix(":0"): tensor for tensor in tensors}


def _resolve(nodes: Nodes, keys: Mapping[str, str], name: str, label: str) -> str:
    op_name, position = split_name(keys.get(name, name))
    node = nodes.get(op_name)
    if node is None:
        best = nearest(op_name, [*nodes, *(key for key in keys if key != name)])
        hint = f" Did you mean {_described(nodes, best)}?" if best else " 'tfc inspect' lists them."
        raise NotFoundError(f"no tensor named {keys.get(name, name)!r} in {label}.{hint}")
    count = len(messages.output_types(node))
    if position >= count and registry.find(node.op):
        raise NotFoundError(
            f"no tensor named {name!r} in {label}: the {node.op} {op_name!r} has {count} outputs."
        )
    return f"{op_name}:{position}"


def _described(nodes: Nodes, name: str) -> str:
    node = nodes.get(name)
    types = messages.output_types(node) if node is not None else []
    if node is None or not types:
        return repr(name)
    shape = shapes.from_proto(node.attr["shape"].shape) if "shape" in node.attr else None
    return f"'{name}:0' ({types[0]}{f', {shapes.shape_text(shape)}' if shape else ''})"
