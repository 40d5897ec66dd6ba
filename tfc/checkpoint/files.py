"""Writing a checkpoint's files so that, at every moment, the old or the new one is whole."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Mapping

import numpy as np

from tfc import files
from tfc.checkpoint import finding, table
from tfc.checkpoint.finding import data_file
from tfc.errors import Error
from tfc.graph.graph import Graph
from tfc.handles import dtypes, memory
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.runtime.prepared import Binding
from tfc.runtime.session import Session

_KEPT_BYTES = 2**23  # Up to here, the saver may keep its input tensors for the next save.


def write_tensors(prefix: str, tensors: Mapping[str, tuple[DType, Array]]) -> None:
    """Write a checkpoint, from a graph of its own. It is not safe against a kill: stage it."""
    # The op cannot write nothing, so an empty checkpoint gets one empty entry.
    tensors = tensors or {"_EMPTY": (dtypes.float32, np.zeros(0, np.float32))}
    session, binding = _saver(tuple(tensors), tuple(dtype for dtype, _ in tensors.values()))
    arrays = [array for _, array in tensors.values()]
    values: list[object] = list(arrays)
    if sum(array.nbytes for array in arrays) > _KEPT_BYTES:
        values = [_tensor(array, dtype) for dtype, array in tensors.values()]
    binding.plan.run(session, [os.fsencode(prefix), *values])


def _tensor(array: Array, dtype: DType) -> memory.CheckedTensor:
    """The save op keeps nothing, so it can borrow the array's memory."""
    borrowed = memory.borrow_tensor(array, dtype) if dtype.size and array.size else None
    return memory.CheckedTensor(borrowed or memory.copy_to_tensor(array, dtype))


@functools.lru_cache(maxsize=4)
def _saver(keys: tuple[str, ...], types: tuple[DType, ...]) -> tuple[Session, Binding]:
    """Building this takes far longer than writing small variables, and training repeats it."""
    graph = Graph()
    prefix, *values = feeds = [graph.placeholder(dtype) for dtype in (dtypes.string, *types)]
    save = graph.op("SaveV2", prefix, list(keys), [""] * len(keys), values)
    session = Session(graph, gpu_devices=0)
    return session, Binding(session, feeds, [save])


def flush(staged: str) -> None:
    """Wait until a staged checkpoint is on the disk, which it must be before it is published."""
    for path in (f"{staged}.index", *finding.data_files(staged)):
        files.sync(path)


def keep_modes(staged: str, prefix: str) -> None:
    """Give a staged checkpoint the permissions of the one that it will replace."""
    files.copy_mode(f"{prefix}.index", f"{staged}.index")
    for old in (finding.data_files(prefix) or finding.old_files(prefix))[:1]:
        for path in finding.data_files(staged):
            files.copy_mode(old, path)


def publish(staged: str, prefix: str) -> None:
    """Make the checkpoint `staged` the one at `prefix`. It must be this writer's turn.

    Renaming the index is what switches a reader over, so the new data must be in place by then,
    beside the old. A data file's name holds the count of such files, and so two checkpoints can
    share a prefix if their counts differ. Where they do not, the new one first goes in with
    a count that is one too high; no entry refers to the extra file.
    """
    scratch, index = os.path.dirname(staged), f"{staged}.index"
    count = table.shard_count(index)

    def switch(new_index: str, named_count: int) -> None:
        for shard in range(count):
            copy = files.stage_copy(data_file(staged, shard, count), scratch, link=True)
            files.put(copy, data_file(prefix, shard, named_count))
        files.put(new_index, f"{prefix}.index")

    keep_modes(staged, prefix)
    if _current_count(prefix) == count:
        switch(files.stage_bytes(table.with_shard_count(index, count + 1), scratch), count + 1)
    switch(files.stage_copy(index, scratch, link=True), count)
    current = [data_file(prefix, shard, count) for shard in range(count)]
    for path in finding.data_files(prefix):
        if path not in current:
            os.remove(path)


def _current_count(prefix: str) -> int | None:
    try:
        return table.shard_count(f"{prefix}.index")
    except Error:
        return None  # Nothing loadable is there to protect.


def record_latest(prefix: str, scratch: str) -> None:
    """Name a checkpoint as its folder's latest, in the file that TensorFlow looks in."""
    from google.protobuf import text_format

    folder, name = os.path.split(prefix)
    record = finding.read_record(folder)
    paths, times = record.all_model_checkpoint_paths, record.all_model_checkpoint_timestamps
    # A CheckpointManager deletes only what has a time, and pairs times with paths by position.
    managed = bool(times or record.last_preserved_timestamp)
    padded = [*times, *[record.last_preserved_timestamp] * len(paths)]
    kept = {
        path: when
        for path, when in zip(paths, padded, strict=False)
        if finding.existing(full := os.path.join(folder, path))
        and not (os.path.basename(full) == name and finding.absolute(full) == prefix)
    }
    record.model_checkpoint_path, paths[:] = name, [*kept, name]
    times[:] = [*kept.values(), time.time()] if managed else []
    text = text_format.MessageToString(record, as_utf8=True)
    files.put_bytes(text.encode(), os.path.join(folder, finding.RECORD), scratch)
