"""Saving and restoring a session's state."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from tfc.checkpoint import files, finding, restoring, values
from tfc.checkpoint.keys import Keys, saver_entries
from tfc.checkpoint.reader import CheckpointReader
from tfc.errors import InvalidArgumentError, ModelWarning, listing, warn
from tfc.files import staging, taking_turn
from tfc.graph import building, internals
from tfc.graph.operation import Operation, Output
from tfc.graph.variable import Variable
from tfc.graphdef import kinds, messages
from tfc.handles.pointer import c_string, check_open
from tfc.runtime.session import Session

VariableLike: TypeAlias = Variable | Operation | Output | str
Selection: TypeAlias = Mapping[str, VariableLike] | Iterable[VariableLike] | VariableLike | None


def save_checkpoint(
    session: Session, path: str | os.PathLike[str], variables: Selection = None
) -> str:
    """Write the variables and mutable tables under the prefix `path`, and return that prefix.

    `variables` picks some, as a list or as a mapping from key to variable; by default all are
    saved under their ops' names. If the save fails or is killed, an earlier checkpoint at `path`
    stays loadable. Raises `FailedPreconditionError` for variables that were never initialised.
    """
    given = os.fspath(path)
    c_string(given, "the path")
    chosen = _select(session, variables)
    if os.path.basename(given) in ("", os.curdir, os.pardir):
        example = os.path.join(given, "model")
        raise InvalidArgumentError(f"{given!r} is a folder; give a prefix in it, like {example!r}")
    if variables is None:
        chosen = values.without_unused(session, chosen)
    tensors = values.snapshot(session, chosen, ", or choose with variables=")
    prefix = finding.absolute(given)
    with staging(os.path.dirname(prefix), given, create=True) as scratch:
        staged = os.path.join(scratch, "new")
        files.write_tensors(staged, tensors)
        files.flush(staged)
        with taking_turn(scratch):
            files.publish(staged, prefix)
            files.record_latest(prefix, scratch)
    return given


def restore_checkpoint(
    session: Session, path: str | os.PathLike[str], variables: Selection = None
) -> str:
    """Set the variables and mutable tables from a checkpoint, and return the prefix that was read.

    `path` is a prefix, one of its files, or a folder, which means its latest checkpoint.
    `variables` is as in `save_checkpoint`. Nothing is changed unless all of them can be set:
    `NotFoundError` lists those that the checkpoint lacks, `InvalidArgumentError` those of another
    dtype or shape, and `DataLossError` names a damaged file.
    """
    chosen, graph = _select(session, variables), session.graph
    # A function may make its own variables when it is first called, which may be after the save.
    unused = () if variables is not None else chosen.keys() - values.without_unused(session, chosen)
    with CheckpointReader(path) as reader:
        keys = Keys(
            reader,
            lambda: saver_entries(
                messages.index(graph.to_graph_def()), internals.function_defs(graph)
            ),
        )
        optional = [key for key in unused if keys.find(key, chosen[key].node) is None]
        exact = isinstance(variables, Mapping)
        advice = " Nothing was changed. Choose or rename variables with variables=."
        left = restoring.restore(session, reader, chosen, None if exact else keys, optional, advice)
    if left:
        warn(
            f"{reader.prefix} has no values that fit {listing(map(repr, left))}, which only the "
            "graph's functions hold. No call has made them yet, and the first one will.",
            ModelWarning,
        )
    return reader.prefix


def _select(session: Session, variables: Selection) -> dict[str, values.Accessor]:
    """Return what to save or restore, by key."""
    if not isinstance(session, Session):
        raise TypeError(
            f"expected a tfc.Session (a Model has one as .session), got {type(session).__name__}"
        )
    check_open(session)
    if variables is None:
        chosen = values.all_state(session)
    elif isinstance(variables, Mapping):
        chosen = {key: _accessor(session, item) for key, item in variables.items()}
        if not all(c_string(key, "a checkpoint key") for key in chosen):
            raise InvalidArgumentError("a checkpoint key must not be empty")
    else:
        items = [variables] if isinstance(variables, VariableLike) else variables
        chosen = {found.name: found for found in (_accessor(session, item) for item in items)}
    if not chosen:
        source = "the session's graph has" if variables is None else "variables= holds"
        raise InvalidArgumentError(f"{source} no variables, so there is nothing to save or restore")
    return chosen


def _accessor(session: Session, item: VariableLike) -> values.Accessor:
    graph = session.graph
    if isinstance(item, str):
        item = graph.output(item)
    (op,) = building.own_operations(graph, getattr(item, "resource", item))
    if op.type not in kinds.STATE:
        raise InvalidArgumentError(f"{op.name!r} is a {op.type}, not a variable or a mutable table")
    return values.accessor(session, op)
