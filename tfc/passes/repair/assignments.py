"""Ops that still treat a frozen variable, now a constant, as a variable."""

from __future__ import annotations

from collections.abc import Collection

from tfc.capi import protos
from tfc.errors import ModelFormatError
from tfc.graphdef import messages
from tfc.graphdef.editor import Body, Changes, Editor, Rule, counted, rewrite
from tfc.graphdef.messages import Node, Nodes, data_inputs
from tfc.graphdef.names import node_name, tensor_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes
from tfc.handles.dtypes import DType

_CARRIERS = {"RefSwitch": "Switch", "RefEnter": "Enter", "RefIdentity": "Identity"}
_PURE = {"Assign": "Identity", "AssignSub": "Sub", "AssignAdd": "Add"}
_RESOURCE_WRITES = frozenset({"AssignVariableOp", "AssignSubVariableOp", "AssignAddVariableOp"})
_RESOURCE_READS = frozenset({"ReadVariableOp", "ResourceGather"})
_PASS_ON = frozenset({*_CARRIERS, *_CARRIERS.values(), *_PURE})
_AFFECTED = frozenset({*_CARRIERS, *_PURE, *_RESOURCE_WRITES, *_RESOURCE_READS})
_FROZEN = "whose variable was frozen into a constant."


def repair(graph_def: protos.Message, outputs: Collection[str], fed: Collection[str]) -> list[str]:
    """Make such ops work on values. Raises `ModelFormatError` if an output would change."""
    if not any(node.op in _AFFECTED for node in graph_def.node):
        return []
    nodes = messages.index(graph_def)
    users = _users_of_constants(nodes)
    if not users:
        return []
    _refuse_if_outputs_change(nodes, users, outputs, fed)

    def to_values(body: Body, node: Node) -> str | None:
        if node.name not in users:
            return None
        before = node.op
        _rewrite(body, node, dtypes.from_code(nodes[users[node.name]].attr["dtype"].type))
        if before == node.op:
            return None
        said = f"Turned {before} into {node.op} in {{nodes}}, {_FROZEN}"
        return f"{said} No value is carried to the next call." if "Assign" in before else said

    editor, changes = Editor(graph_def), Changes()
    rewrite(editor.main, [Rule(_AFFECTED | _PASS_ON, to_values)], changes)
    editor.save()
    return changes.sentences() or [f"Retyped {counted(list(users))}, {_FROZEN}"]


def _users_of_constants(nodes: Nodes) -> dict[str, str]:
    """Map each op that wants a variable and gets a constant, or hands it on, to that constant."""
    users: dict[str, str] = {}
    healthy: set[str] = set()
    for name, node in nodes.items():
        if not (node.op in _AFFECTED or _carries_resource(node)) or not data_inputs(node):
            continue
        # Freezing may have retyped a carrier already, so only its reader shows what it carries.
        chain, name = {name: None}, node_name(node.input[0])
        while name in nodes and nodes[name].op in _PASS_ON and data_inputs(nodes[name]):
            if name in users or name in healthy or name in chain:
                break
            chain[name] = None
            name = node_name(nodes[name].input[0])
        if name in users or (name in nodes and nodes[name].op == "Const"):
            users.update(dict.fromkeys(chain, users.get(name, name)))
        else:
            healthy.update(chain)
    return users


def _carries_resource(node: Node) -> bool:
    carrier = node.op in _CARRIERS.values() and "T" in node.attr
    return carrier and node.attr["T"].type == dtypes.resource.code


def _refuse_if_outputs_change(
    nodes: Nodes, users: dict[str, str], outputs: Collection[str], fed: Collection[str]
) -> None:
    """An assignment may go if no output sees the variable after it, within the same call."""

    def values_behind(name: str) -> list[str]:
        inputs = data_inputs(nodes[name]) if name in nodes else []
        return [node_name(r) for r in inputs if tensor_name(r) not in fed]

    flows_out = closure(map(node_name, outputs), values_behind)
    readers = messages.consumers(nodes)
    value_readers = messages.consumers(nodes, control=False)
    views: dict[str, set[str]] = {}  # The nodes that stand for each variable.
    for name, constant in users.items():
        if nodes[name].op in (*_CARRIERS, *_CARRIERS.values()):
            views.setdefault(constant, set()).add(name)
    for name, constant in users.items():
        if not nodes[name].op.startswith("Assign"):
            continue
        holders = {constant, *views.get(constant, ())}
        reads = {reader for holder in holders for reader in value_readers[holder]} & flows_out
        reads -= {name, *holders}
        late = reads and reads & closure([name], readers.__getitem__)
        if late or (nodes[name].op == "AssignAdd" and name in flows_out):
            raise ModelFormatError(
                f"cannot repair {nodes[name].op} {name!r}: the variable {constant!r} was frozen "
                f"into a constant, but an output depends on its assigned value (through "
                f"{min(late or [name])!r}), so a repair would change that output. Load the "
                "checkpoint or SavedModel instead, or choose other outputs."
            )


def _rewrite(body: Body, node: Node, dtype: DType) -> None:
    inputs = data_inputs(node)
    waits = [f"^{node_name(edge)}" for edge in inputs]
    if node.op in _RESOURCE_WRITES:
        body.become(node, "NoOp", waits)
    elif node.op == "Assign":
        body.become(node, "Identity", [*inputs[1:], waits[0]], T=dtype)
    elif node.op in _PURE or node.op == "ReadVariableOp":
        body.become(node, _PURE.get(node.op, "Identity"), inputs, T=dtype)
    elif node.op == "ResourceGather":
        gather_from_value(body, node, dtype)
    else:
        node.op = _CARRIERS.get(node.op, node.op)
        node.attr["T"].type = dtype.code
        messages.drop_attributes(node, ["_output_shapes"])


def gather_from_value(body: Body, node: Node, dtype: DType) -> None:
    """Turn a ResourceGather, whose first input is now a value of `dtype`, into a GatherV2."""
    batch_dims = node.attr["batch_dims"].i
    axis = body.add_constant(f"{node.name}/axis", batch_dims, dtypes.int32, beside=node)
    types = {"Tparams": dtype, "Tindices": node.attr["Tindices"], "Taxis": dtypes.int32}
    body.become(node, "GatherV2", [*data_inputs(node), axis], batch_dims=batch_dims, **types)
