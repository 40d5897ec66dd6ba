"""Freezing from top to bottom, for `tfc.freeze` and for the optimiser."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from tfc.checkpoint.state import identity
from tfc.graphdef import kinds
from tfc.graphdef.editor import Editor, Inliner
from tfc.graphdef.messages import Node
from tfc.handles.convert import Array
from tfc.passes.freeze.variables import Freezer
from tfc.runtime.session import Session

Values: TypeAlias = Mapping[tuple[bytes, bytes], Array]  # By each variable's `identity`.


def freeze(
    editor: Editor, read: Callable[[list[Node]], Values], session: Callable[[], Session]
) -> list[str]:
    """Leave in the main body what its results need, with no calls, variables or empty tables.

    `read` is given all those nodes, and the tables' contents come from `session`. Returns the
    updates of moving averages that were left out. Raises with a node that cannot be frozen.
    """
    body, inliner = editor.main, Inliner(editor.functions)

    def inline() -> None:
        body.prune()
        if editor.functions.defs:
            inliner.inline(body)
            body.prune()

    everything = body.nodes
    inline()
    if tables := [node for node in body.nodes.values() if node.op in kinds.TABLES]:
        from tfc.passes.freeze.tables import fill_tables

        body.replace_nodes({**everything, **body.nodes})  # A table's own initialiser may be needed.
        body.effects = fill_tables(session(), body, tables)
        inline()
    values = read([*body.nodes.values(), *editor.functions.called(body.nodes.values())])
    freezer = Freezer(editor.functions, inliner, values)
    if values or editor.functions.defs:
        freezer.freeze(body)
    return freezer.dropped


def values_in(session: Session, nodes: Iterable[Node]) -> Values:
    """Read the variables among `nodes` in one run, so that the values belong together."""
    from tfc.checkpoint import values

    # Reversed, so that the graph's own node wins over one in a function.
    found = {identity(n): n for n in reversed(list(nodes)) if n.op in kinds.VARIABLES}
    ops = [values.live_op(session, node) for node in found.values()]
    return dict(zip(found, (array for (array,) in values.read(session, ops)), strict=True))
