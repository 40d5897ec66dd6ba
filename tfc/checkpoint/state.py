"""What counts as a graph's state, going by its messages alone.

State is the variables and mutable tables (`kinds.STATE`), in the graph and in its functions.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tfc.capi import protos
from tfc.graphdef import kinds
from tfc.graphdef.walk import called_nodes
from tfc.handles import dtypes, shapes
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape

# A handle of this name stands for a new variable each time that its op runs.
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"


class StateTensor(NamedTuple):
    """One tensor of a variable (its value) or of a table (its keys, its values)."""

    suffix: str  # What a checkpoint key has after the node's name.
    dtype: DType
    shape: Shape


def parts(node: protos.Message) -> list[StateTensor]:
    """Return the tensors that make up a variable or table."""
    if node.op in kinds.TABLES:
        return [
            StateTensor(f"-{role}s", dtypes.from_code(_attribute(node, f"{role}_dtype").type), None)
            for role in ("key", "value")
        ]
    shape = shapes.from_proto(_attribute(node, "shape").shape)
    if node.op == "Variable":  # It writes an unknown shape as a scalar's.
        shape = shape or None
    return [StateTensor("", dtypes.from_code(_attribute(node, "dtype").type), shape)]


def identity(node: protos.Message) -> tuple[bytes, bytes]:
    """Return what a session knows a variable or table by; several nodes may share one."""
    return _attribute(node, "container").s, _attribute(node, "shared_name").s or node.name.encode()


def state_nodes(
    nodes: Iterable[protos.Message], functions: Mapping[str, protos.Message]
) -> dict[str, protos.Message]:
    """Return the state among `nodes` and in the functions that they call, by checkpoint key.

    The key is the node's name, or for state that only functions hold, its shared name.
    """
    nodes = list(nodes)
    found = {node.name: node for node in nodes if node.op in kinds.STATE}
    inner_ops = {node.op for function in functions.values() for node in function.node_def}
    if not any(op in kinds.STATE for op in inner_ops):
        return found  # Following the calls takes far longer.
    known = set(map(identity, found.values()))
    for node in called_nodes(nodes, functions):
        if node.op in kinds.STATE and _is_shared(node) and identity(node) not in known:
            known.add(identity(node))
            key = b"/".join(filter(None, identity(node))).decode(errors="replace")
            while key in found:
                key += "_"
            found[key] = node
    return found


def twin(node: protos.Message, name: str) -> protos.Message:
    """Return a free-standing node of another name for the same variable or table."""
    copy = protos.NodeDef(name=name, op=node.op, device=node.device)
    for key in node.attr:
        if not key.startswith("_"):
            copy.attr[key].CopyFrom(node.attr[key])
    copy.attr["shared_name"].s = identity(node)[1]
    return copy


def _is_shared(node: protos.Message) -> bool:
    """Whether a function's variable or table can be reached from outside the call."""
    name = _attribute(node, "shared_name").s
    if name or node.op == "VarHandleOp":
        return name not in (b"", _ANONYMOUS)
    return node.op in kinds.VARIABLES or bool(_attribute(node, "use_node_name_sharing").b)


def _attribute(node: protos.Message, name: str) -> protos.Message:
    """Indexing a protobuf map would add the missing key."""
    return node.attr[name] if name in node.attr else protos.AttrValue()
