"""Private copies of a model's files, so that these may change or go once it has loaded."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from tfc.checkpoint import finding
from tfc.errors import from_os_error
from tfc.handles import mapped

LARGE_BYTES = 2**21  # From here on, a copy is better kept in a file, and freed memory given back.
Files = dict[str, memoryview]  # A checkpoint's, by the endings of their names.


class Snapshot(NamedTuple):
    """The graph as bytes, and its checkpoint."""

    graph: memoryview
    checkpoint: Files

    @classmethod
    def of(cls, graph: bytes, checkpoint: Files) -> Snapshot:
        return cls(_kept(lambda file: file.write(graph), len(graph)), checkpoint)

    def graph_bytes(self) -> bytes:
        data = bytes(self.graph)
        self.page_out()
        return data

    def page_out(self) -> None:
        """Take what has been read out of this process's memory."""
        for data in (self.graph, *self.checkpoint.values()):
            mapped.page_out(data)

    @contextmanager
    def unpacked(self) -> Iterator[str]:
        """Yield the prefix of a temporary copy of the checkpoint."""
        import tempfile

        with tempfile.TemporaryDirectory(prefix="tfc-") as folder:
            prefix = os.path.join(folder, "variables")
            try:
                for ending, data in self.checkpoint.items():
                    with open(prefix + ending, "wb") as file:
                        file.write(data)
            except OSError as error:
                raise from_os_error(error, f"write the model's variables to {folder}") from None
            self.page_out()
            yield prefix


def copy_checkpoint(prefix: str | None) -> Files:
    """Return the content of a checkpoint's files, which lie in one mapping."""
    paths, ends = finding.files_of(prefix), [0]

    def write(file: IO[bytes]) -> None:
        del ends[1:]
        for path in paths:
            with open(path, "rb") as source:
                shutil.copyfileobj(source, file, 2**20)
            ends.append(file.tell())

    try:
        data = _kept(write, sum(map(os.path.getsize, paths)))
    except OSError as error:
        raise from_os_error(error, f"read {error.filename or prefix}") from None
    places = zip(paths, ends, ends[1:], strict=False)
    return {path.removeprefix(prefix or ""): data[start:end] for path, start, end in places}


def _kept(write: Callable[[IO[bytes]], object], size: int) -> memoryview:
    return mapped.spooled(write) if size >= LARGE_BYTES else mapped.in_memory(write)
