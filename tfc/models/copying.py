"""What makes a second load the same model as the first: for pickles, copies and new children.

The files are not carried along, so they must hold what they held. State that they do not give is.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from tfc.errors import Error, FailedPreconditionError, MissingFileError
from tfc.formats.fingerprints import Fingerprint
from tfc.handles.convert import Array

if TYPE_CHECKING:
    from tfc.models.importing import Loaded

State: TypeAlias = dict[str, list[Array]]  # The parts of each variable or table, by checkpoint key.


def own_state(loaded: Loaded, *, with_added: bool = False) -> State:
    """Return the variables and tables, or nothing if a new load would give them the same values.

    Variables that were added to the graph, such as an optimiser's, count only `with_added`.
    """
    if not loaded.writes and not loaded.prepared.restore.varies:
        return {}
    from tfc.checkpoint import values

    session = loaded.session
    added = () if with_added else {variable.name for variable in session.graph.variables}
    items = {key: item for key, item in values.all_state(session).items() if key not in added}
    items = values.initialized(session, items)
    return dict(zip(items, values.read(session, [item.op for item in items.values()]), strict=True))


def set_state(loaded: Loaded, state: State) -> None:
    """Give a new load the `own_state` of an earlier one, as far as its graph has that state."""
    from tfc.checkpoint import values

    items = values.all_state(loaded.session)
    values.write(loaded.session, {items[key]: state[key] for key in state if key in items})


def refuse_change(change: str | None, kind: type[Error] = FailedPreconditionError) -> None:
    """Raise if a fingerprint has named a change."""
    if change is not None:
        raise kind(
            f"this model cannot be opened a second time, as a pickle, a copy or a new process "
            f"needs: {change} since it was loaded. Put the earlier file back, or use tfc.load for "
            "what is there now."
        ) from None


@contextmanager
def blaming(files: Fingerprint | None) -> Iterator[None]:
    """Name a changed file as the cause, if the load in the block fails."""
    try:
        yield
    except Error as error:
        kind = MissingFileError if isinstance(error, MissingFileError) else FailedPreconditionError
        if files is not None:
            refuse_change(files.change(), kind)
        raise
