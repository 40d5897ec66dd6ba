"""A private copy of a model's files, from which its own graph can be built much later."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from tfc.checkpoint import finding
from tfc.errors import from_os_error
from tfc.handles import mapped

_CHUNK = 2**22


class Snapshot:
    """The serialized graph, and the checkpoint at `prefix` if there is one."""

    def __init__(self, graph: bytes, prefix: str | None) -> None:
        paths = finding.files_of(prefix)
        self._ends: dict[str, int] = {}  # By the ending of a file's name.

        def write(file: IO[bytes]) -> None:
            file.write(graph)
            for path in paths:
                with open(path, "rb") as source:
                    while chunk := source.read(_CHUNK):
                        file.write(chunk)
                self._ends[path.removeprefix(prefix or "")] = file.tell()

        self._graph_size = len(graph)
        self._data = mapped.spooled(write)

    def graph(self) -> bytes:
        data = bytes(self._data[: self._graph_size])
        mapped.page_out(self._data)
        return data

    @contextmanager
    def checkpoint(self) -> Iterator[str]:
        """Yield the prefix of a temporary copy of the checkpoint."""
        import tempfile

        with tempfile.TemporaryDirectory(prefix="tfc-") as folder:
            prefix, start = os.path.join(folder, "variables"), self._graph_size
            try:
                for ending, end in self._ends.items():
                    with open(prefix + ending, "wb") as file:
                        file.write(self._data[start:end])
                    start = end
            except OSError as error:
                raise from_os_error(error, f"write the model's variables to {folder}") from None
            mapped.page_out(self._data)
            yield prefix
