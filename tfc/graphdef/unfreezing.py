"""Turning constants into variables that start from the same values."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from tfc.errors import InvalidArgumentError
from tfc.graphdef import kinds
from tfc.graphdef.editor import Body
from tfc.graphdef.messages import Node, attribute, control_inputs, data_inputs
from tfc.graphdef.names import node_name
from tfc.graphdef.walk import closure
from tfc.handles import shapes

_STARTS = "_tfc_initializer"  # On an op that a load runs, before it restores any checkpoint.


def initializers(nodes: Iterable[Node]) -> list[str]:
    """Name the ops that give unfrozen variables their values."""
    return [node.name for node in nodes if node.op == "NoOp" and _STARTS in node.attr]


def add_initializer(body: Body, assignments: Iterable[str]) -> str:
    """Have a load run some ops, and return the name of the one that waits for them all."""
    found = initializers(body.nodes.values())
    node = body.nodes[found[0]] if found else body.add("init", "NoOp")
    node.attr[_STARTS].b = True
    body.set_inputs(node, [f"^{name}" for name in assignments])
    return str(node.name)


def likely_weights(body: Body) -> list[str]:
    """Name the floating-point constants that are arrays, or scalars that were variables."""
    looped, found = _in_loops(body), []
    for name, node in body.nodes.items():
        if node.op == "Const" and name not in looped and attribute(node, "dtype").is_floating:
            shape, readers = _shape(node), {reader.op for reader in body.readers(name)}
            is_used = any(op not in kinds.INITIALIZERS for op in readers)
            if is_used and (0 not in shape if shape else readers == {"Identity"}):
                found.append(name)
    return found


def unfreeze(body: Body, chosen: Mapping[str, bool | None]) -> str:
    """Make variables of some constants, under the same names; return their initialiser's name.

    `chosen` says whether each is trainable, or None to go by its use.
    Raises `InvalidArgumentError`, before any change, for a node that cannot be one.
    """
    looped = _in_loops(body)
    for name in chosen:
        if (op := body.nodes[name].op) != "Const":
            raise InvalidArgumentError(f"only a Const can be unfrozen, and {name!r} is a {op}")
        if name in looped:
            raise InvalidArgumentError(
                f"{name!r} is inside a loop of Switch and Merge ops, where no variable can be"
            )
    assignments = []
    for name, trainable in chosen.items():
        node = body.nodes[name]
        if trainable is None and _is_statistic(body, name):
            trainable = False
        dtype, shape, waits = attribute(node, "dtype"), _shape(node), control_inputs(node)
        read = body.add(f"{name}/read", "ReadVariableOp", dtype=dtype)
        body.rewire({name: read.name, f"^{name}": f"^{read.name}"})
        body.set_inputs(read, [name, *waits])
        value = body.add(f"{name}/initial_value", "Const", dtype=dtype, value=node.attr["value"])
        del node.input[:]
        body.become(node, "VarHandleOp", dtype=dtype, shape=shape, shared_name=name)
        if trainable is not None:
            node.attr[kinds.TRAINABLE].b = trainable
        assign = body.add(f"{name}/Assign", "AssignVariableOp", [name, value.name], dtype=dtype)
        read.device = value.device = assign.device = node.device
        assignments.append(assign.name)
    return add_initializer(body, assignments)


def _shape(constant: Node) -> shapes.Shape:
    return shapes.from_proto(constant.attr["value"].tensor.tensor_shape)


def _is_statistic(body: Body, name: str) -> bool:
    """Whether a constant is the mean or variance of a batch norm."""
    aliases = closure([name], lambda n: (x.name for x in body.readers(n) if x.op == "Identity"))
    places = {"BatchNormWithGlobalNormalization": slice(1, 3)}
    return any(
        alias in map(node_name, data_inputs(reader)[places.get(reader.op, slice(3, 5))])
        for alias in aliases
        for reader in body.readers(alias)
        if reader.op in kinds.BATCH_NORMS or reader.op in places
    )


def _in_loops(body: Body) -> Container[str]:
    entries = [name for name, node in body.nodes.items() if node.op in kinds.ENTERS]
    return closure(entries, lambda n: (x.name for x in body.readers(n) if x.op not in kinds.EXITS))
