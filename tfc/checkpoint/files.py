"""Writing a checkpoint's files so that, at every moment, the old or the new one is whole."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from tfc.checkpoint import paths, table
from tfc.checkpoint.paths import data_file
from tfc.checkpoint.reader import CheckpointReader
from tfc.errors import Error, UnimplementedError, from_os_error
from tfc.graph.graph import Graph
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.runtime.session import Session

_STAGING = ".tfc-saving"


@contextmanager
def staging(folder: str, what: str) -> Iterator[str]:
    """Make `folder`, and yield an empty scratch folder in it. Other saves there wait their turn.

    A file operation that fails in the block becomes a `tfc.Error` about `what`.
    """
    scratch = os.path.join(folder, _STAGING)
    try:
        os.makedirs(folder, exist_ok=True)
        with _locked(folder):
            shutil.rmtree(scratch, ignore_errors=True)  # What a killed save left.
            os.mkdir(scratch)
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise from_os_error(error, f"write {what}") from None


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def write_tensors(prefix: str, tensors: Mapping[str, tuple[DType, Array]]) -> None:
    """Write a checkpoint, from a graph of its own. It is not safe against a kill: stage it."""
    graph = Graph()
    feeds = {graph.placeholder(dtype): array for dtype, array in tensors.values()}
    # The op cannot write nothing, so an empty checkpoint gets one empty entry.
    names, values = list(tensors) or ["_EMPTY"], list(feeds) or [graph.constant([], dtypes.float32)]
    save = graph.op("SaveV2", os.fsencode(prefix), names, [""] * len(names), values)
    with Session(graph, gpu_devices=0) as session:
        session.run(save, feeds)


def read_tensor(reader: CheckpointReader, key: str) -> Array:
    """Read a value, also one of those in old checkpoints that only the restore op can."""
    try:
        return reader[key]
    except UnimplementedError:
        graph = Graph()
        restore = graph.op("RestoreV2", reader._pattern, [key], [""], dtypes=[reader.dtype(key)])
        with Session(graph, gpu_devices=0) as session:
            value: Array = session.run(restore[0])
        return value


def publish(staged: str, prefix: str) -> None:
    """Make the checkpoint `staged` the one at `prefix`, which is on the same file system.

    Renaming the index is what switches a reader over, so the new data must be in place by then,
    beside the old. A data file's name holds the count of such files, and so two checkpoints can
    share a prefix if their counts differ. Where they do not, the new one first goes in with
    a count that is one too high; no entry refers to the extra file.
    """
    index, count = f"{staged}.index", table.shard_count(f"{staged}.index")
    for file in (index, *paths.data_files(staged)):
        sync(file)
    if _current_count(prefix) == count:
        with open(f"{staged}.bridge", "xb") as bridge:
            bridge.write(table.with_shard_count(index, count + 1))
        sync(bridge.name)
        _switch(staged, bridge.name, prefix, count, count + 1)
    _switch(staged, index, prefix, count, count)
    current = [data_file(prefix, shard, count) for shard in range(count)]
    for file in paths.data_files(prefix):
        if file not in current:
            os.remove(file)


def _current_count(prefix: str) -> int | None:
    try:
        return table.shard_count(f"{prefix}.index")
    except Error:
        return None  # Nothing loadable is there to protect.


def _switch(staged: str, index: str, prefix: str, count: int, named_count: int) -> None:
    for shard in range(count):
        put(data_file(staged, shard, count), data_file(prefix, shard, named_count))
    put(index, f"{prefix}.index")


def put(staged: str, target: str) -> None:
    """Make `target` a copy of a staged file in one step, which is on disk before the next."""
    twin = f"{staged}.{os.urandom(4).hex()}"
    try:
        os.link(staged, twin)
    except OSError:  # FAT and some network file systems have no hard links.
        shutil.copyfile(staged, twin)
        sync(twin)
    os.replace(twin, target)
    with suppress(OSError):  # Not every system can open or flush a folder.
        sync(os.path.dirname(target), os.O_RDONLY)


def put_bytes(data: bytes, target: str, scratch: str) -> None:
    """Make `data` the contents of `target`, as `put` does."""
    with open(os.path.join(scratch, os.urandom(4).hex()), "xb") as file:
        file.write(data)
    sync(file.name)
    put(file.name, target)


def sync(path: str, flags: int = os.O_RDWR) -> None:
    """Wait until a file is on the disk."""
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def record_latest(prefix: str, scratch: str) -> None:
    """Name a checkpoint as its folder's latest, in the file that TensorFlow looks in."""
    from google.protobuf import text_format

    folder, name = os.path.split(prefix)
    state = paths.recorded(folder)
    earlier = [
        path
        for path in state.all_model_checkpoint_paths
        if (full := os.path.join(folder, path)) != prefix
        and (os.path.isfile(f"{full}.index") or paths.old_files(full))
    ]
    state = type(state)(model_checkpoint_path=name, all_model_checkpoint_paths=[*earlier, name])
    text = text_format.MessageToString(state, as_utf8=True)
    put_bytes(text.encode(), os.path.join(folder, paths.STATE_FILE), scratch)
