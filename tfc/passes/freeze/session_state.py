"""Carrying what a session's variables and tables hold over into a copy of its graph."""

from __future__ import annotations

from collections.abc import Iterable

from tfc.capi import protos
from tfc.checkpoint import values as state_values
from tfc.checkpoint.values import HELPER_SCOPE
from tfc.errors import FailedPreconditionError
from tfc.graph import building, internals
from tfc.graph.operation import Operation
from tfc.graphdef import kinds
from tfc.graphdef.editor import Body
from tfc.graphdef.messages import drop_attributes
from tfc.graphdef.names import node_name
from tfc.runtime.session import Session


def state_key(node: protos.Message) -> tuple[bytes, bytes]:
    """Return what a session knows a variable or table by; several nodes may share one."""
    container, name = (
        node.attr[key].s if key in node.attr else b"" for key in ("container", "shared_name")
    )
    return container, name or node.name.encode()


def live_op(session: Session, node: protos.Message) -> Operation:
    """Return the session's op for a variable or table, adding one if only a function has it."""
    graph = session.graph
    found = internals.find_operation(graph, node.name)
    if found is not None and found.type == node.op:
        return found
    name = f"{HELPER_SCOPE}shared/{b'/'.join(state_key(node)).hex()}"
    with (
        internals.locked(graph),
        building.outermost(graph),
        graph.name_scope(None),
        graph.device(None),
    ):
        if name not in graph:
            graph_def = protos.GraphDef(node=[node])
            twin = graph_def.node[0]
            twin.name, twin.input[:] = name, []
            drop_attributes(twin, ["_class"])
            graph_def.versions.producer = graph.producer
            graph.import_graph_def(graph_def)
    return graph.operation(name)


def fill_tables(session: Session, body: Body, tables: Iterable[protos.Message]) -> list[str]:
    """Return ops of `body` that fill `tables`: new ones, with what each holds now as constants.

    That needs no vocabulary file later. A table that the session has not filled keeps its own
    initialisers; if it has none, `FailedPreconditionError` names it.
    """
    fillers = []
    for table in {state_key(table): table for table in tables}.values():
        op = live_op(session, table)
        try:
            (arrays,) = state_values.read(session, [op])
        except FailedPreconditionError:
            if not (own := _initialisers(body, table.name)):
                raise
            fillers += own
            continue
        keys, values = state_values.parts(op)
        contents = [
            body.add_constant(f"{table.name}/{role}", array, part.dtype)
            for role, part, array in zip(("keys", "values"), (keys, values), arrays, strict=True)
        ]
        op_type = state_values.table_op(table.op, "Import")
        types = {"Tin": keys.dtype, "Tout": values.dtype}
        fillers.append(
            body.add(f"{table.name}/fill", op_type, [table.name, *contents], **types).name
        )
    return fillers


def _initialisers(body: Body, table: str) -> list[str]:
    return [
        name
        for name, node in body.nodes.items()
        if node.op in kinds.TABLE_FILLERS and node_name(node.input[0]) == table
    ]
