"""Saving and restoring a session's variables."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from tfc.checkpoint import files
from tfc.checkpoint import values as state_values
from tfc.checkpoint.keys import Entry, Keys
from tfc.checkpoint.reader import CheckpointReader
from tfc.checkpoint.values import MUTABLE_TABLES, VARIABLES, Part, parts
from tfc.errors import InvalidArgumentError, NotFoundError, did_you_mean, listing
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation, Output, as_operations
from tfc.graph.variable import Variable
from tfc.handles.convert import Array
from tfc.handles.pointer import c_string
from tfc.handles.shapes import compatible, shape_text
from tfc.runtime.session import Session

VariableLike: TypeAlias = Variable | Operation | Output | str
Selection: TypeAlias = Mapping[str, VariableLike] | Iterable[VariableLike] | VariableLike | None

_SAVED = VARIABLES | MUTABLE_TABLES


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
    tensors = state_values.snapshot(session, chosen, ", or choose with variables=")
    prefix = os.path.abspath(given)
    with files.staging(os.path.dirname(prefix), given) as scratch:
        staged = os.path.join(scratch, "new")
        files.write_tensors(staged, tensors)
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
    chosen = _select(session, variables)
    with CheckpointReader(path) as reader:
        entries = _locate(session.graph, chosen, reader, exact=isinstance(variables, Mapping))
        values = {op: [_read(reader, entry) for entry in found] for op, found in entries.items()}
    state_values.write(session, values)
    return reader.prefix


def _read(reader: CheckpointReader, entry: Entry) -> Array:
    whole = files.read_tensor(reader, entry.key)
    return whole[entry.piece] if entry.piece else whole


def _select(session: Session, variables: Selection) -> dict[str, Operation]:
    """Return the ops to save or restore, by key."""
    if not isinstance(session, Session):
        raise TypeError(
            f"expected a tfc.Session (a Model has one as .session), got {type(session).__name__}"
        )
    session.handle  # noqa: B018 - raises if closed
    graph = session.graph
    if variables is None:
        chosen = {op.name: op for op in graph.operations if op.type in _SAVED}
    elif isinstance(variables, Mapping):
        chosen = {key: _state_op(graph, item) for key, item in variables.items()}
        if not all(c_string(key, "a checkpoint key") for key in chosen):
            raise InvalidArgumentError("a checkpoint key must not be empty")
    else:
        items = [variables] if isinstance(variables, VariableLike) else variables
        chosen = {op.name: op for op in (_state_op(graph, item) for item in items)}
    if not chosen:
        source = "the session's graph has" if variables is None else "variables= holds"
        raise InvalidArgumentError(f"{source} no variables, so there is nothing to save or restore")
    return chosen


def _state_op(graph: Graph, item: VariableLike) -> Operation:
    if isinstance(item, str):
        item = graph.output(item)
    (op,) = graph._own_operations(as_operations(getattr(item, "resource", item)))
    if op.type not in _SAVED:
        raise InvalidArgumentError(f"{op.name!r} is a {op.type}, not a variable or a mutable table")
    return op


def _locate(
    graph: Graph, chosen: Mapping[str, Operation], reader: CheckpointReader, *, exact: bool
) -> dict[Operation, list[Entry]]:
    """Return the entry for each part of each op, or raise with all that does not fit."""
    keys, missing, misfits = Keys(graph, reader), [], []
    entries: dict[Operation, list[Entry]] = {}
    for key, op in chosen.items():
        entries[op] = []
        for part in parts(op):
            entry = Entry(key + part.suffix) if exact else keys.find(op, part.suffix)
            if entry is None or entry.key not in reader:
                missing.append(key + part.suffix)
            elif misfit := _misfit(part, entry, reader):
                misfits.append(f"{op.name!r} {misfit}")
            else:
                entries[op].append(entry)
    problems = [f"it lacks {listing(map(repr, missing))}."] if missing else []
    if missing:
        spare = reader.keys() - {entry.key for found in entries.values() for entry in found}
        problems[0] += did_you_mean(missing[0], sorted(spare))
    problems += [f"{listing(misfits)}."] if misfits else []
    if problems:
        raise (NotFoundError if missing else InvalidArgumentError)(
            f"cannot restore from {reader.prefix}: {' '.join(problems)} Nothing was changed. "
            "Choose or rename variables with variables=."
        )
    return entries


def _misfit(part: Part, entry: Entry, reader: CheckpointReader) -> str:
    dtype, shape = reader.dtype(entry.key), reader.shape(entry.key)
    if entry.piece and len(entry.piece) == len(shape):
        shape = tuple(len(range(size)[cut]) for size, cut in zip(shape, entry.piece, strict=True))
    if dtype == part.dtype and compatible(shape, part.shape) and len(entry.piece) <= len(shape):
        return ""
    return f"is {part.dtype} {shape_text(part.shape)} but was saved as {dtype} {shape_text(shape)}"
