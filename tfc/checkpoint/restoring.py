"""Setting a session's state from a checkpoint's entries: all of it, or none."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from tfc.checkpoint import values
from tfc.checkpoint.keys import Entry, Keys
from tfc.checkpoint.reader import CheckpointReader, read_tensor, restore_path
from tfc.checkpoint.state import StateTensor
from tfc.checkpoint.values import Accessor
from tfc.errors import (
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
    did_you_mean,
    listing,
)
from tfc.graph.graph import Graph
from tfc.graphdef.names import FLOAT32_COPY
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.memory import CheckedTensor
from tfc.handles.shapes import compatible, shape_text
from tfc.runtime.session import Session


def restore(
    session: Session,
    reader: CheckpointReader,
    chosen: Mapping[str, Accessor],
    keys: Keys | None,
    optional: Collection[str] = (),
    advice: str = "",
) -> list[str]:
    """Restore `chosen`, and return the keys of those `optional` ones that have no entry that fits.

    Without `keys`, only their own keys are tried. Raises as `restore_checkpoint` does.
    """
    entries: dict[Accessor, list[Entry]] = {}
    missing: list[str] = []
    misfits: list[str] = []
    for key, item in chosen.items():
        found = []
        for part in item.parts:
            entry = keys.find(key, item.node, part.suffix) if keys else Entry(key + part.suffix)
            if entry is None or entry.key not in reader:
                # A weight that was saved without its float32 copy stands in for that.
                entry = Entry(re.sub(rf"/{FLOAT32_COPY}(_\d+)?$", "", key + part.suffix))
                entry = entry if entry.key != key + part.suffix else None
            if entry is None or entry.key not in reader:
                if key not in optional:
                    missing.append(key + part.suffix)
            elif not (misfit := _misfit(part, entry, reader)):
                found.append(entry)
            elif key not in optional:
                misfits.append(f"{item.name!r} {misfit}")
        if len(found) == len(item.parts):
            entries[item] = found
    problems = [f"{listing(misfits)}."] if misfits else []
    if missing:
        spare = reader.keys() - {entry.key for found in entries.values() for entry in found}
        hint = did_you_mean(missing[0], sorted(spare))
        problems.insert(0, f"it lacks {listing(map(repr, missing))}.{hint}")
    if problems:
        kind = NotFoundError if missing else InvalidArgumentError
        raise kind(f"cannot restore from {reader.prefix}: {' '.join(problems)}{advice}")
    new = {
        item: [_value(reader, entry, part) for entry, part in zip(found, item.parts, strict=True)]
        for item, found in entries.items()
    }
    values.write(session, new)
    return [key for key, item in chosen.items() if item not in entries]


def read(reader: CheckpointReader, entry: Entry) -> Array:
    """Read an entry, also one of those in old checkpoints that only the restore op can."""
    try:
        whole = reader[entry.key]
    except UnimplementedError:
        graph, types = Graph(), [reader.dtype(entry.key)]
        op = graph.op("RestoreV2", restore_path(reader), [entry.key], [""], dtypes=types)
        with Session(graph, gpu_devices=0) as session:
            whole = session.run(op[0])
    return whole[entry.piece] if entry.piece else whole


def _value(reader: CheckpointReader, entry: Entry, part: StateTensor) -> Array | CheckedTensor:
    """A whole entry that fits goes from the reader to the session without a copy."""
    if _widens(reader.dtype(entry.key), part):
        return read(reader, entry).astype("float32")
    try:
        return read(reader, entry) if entry.piece else CheckedTensor(read_tensor(reader, entry.key))
    except UnimplementedError:
        return read(reader, entry)


def _widens(saved: DType, part: StateTensor) -> bool:
    """The slots of 16-bit weights are float32, and earlier checkpoints hold them in 16 bits."""
    return part.dtype is dtypes.float32 and saved in (dtypes.float16, dtypes.bfloat16)


def _misfit(part: StateTensor, entry: Entry, reader: CheckpointReader) -> str:
    dtype, shape = reader.dtype(entry.key), reader.shape(entry.key)
    if entry.piece and len(entry.piece) == len(shape):
        shape = tuple(len(range(size)[cut]) for size, cut in zip(shape, entry.piece, strict=True))
    fits = shape == part.shape or compatible(shape, part.shape)
    if (dtype == part.dtype or _widens(dtype, part)) and fits and len(entry.piece) <= len(shape):
        return ""
    return f"is {part.dtype} {shape_text(part.shape)} but was saved as {dtype} {shape_text(shape)}"
