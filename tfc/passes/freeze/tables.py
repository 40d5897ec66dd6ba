"""Carrying what a session's tables hold over into a copy of its graph."""

from __future__ import annotations

from collections.abc import Iterable

from tfc.capi import protos
from tfc.checkpoint import values as state_values
from tfc.checkpoint.state import identity
from tfc.errors import FailedPreconditionError
from tfc.graphdef import kinds
from tfc.graphdef.editor import Body
from tfc.graphdef.names import node_name
from tfc.runtime.session import Session


def fill_tables(session: Session, body: Body, tables: Iterable[protos.Message]) -> list[str]:
    """Return ops of `body` that fill `tables`: new ones, with what each holds now as constants.

    That needs no vocabulary file later. A table that the session has not filled keeps its own
    initialisers; if it has none, `FailedPreconditionError` names it.
    """
    fillers = []
    for table in {identity(table): table for table in tables}.values():
        op = state_values.live_op(session, table)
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
