"""Telling whether a model's files have changed, without reading them."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple


class FileState(NamedTuple):
    path: str
    size: int
    changed: int
    is_readable: bool


Fingerprint = frozenset[FileState]


def fingerprint(path: str) -> Fingerprint:
    """Return the state of a file, or of each file below a folder."""
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    found = set()
    for file in files if os.path.isdir(path) else [path]:
        with suppress(OSError):  # It has just been removed or renamed.
            status = os.stat(file)
            found.add(FileState(file, status.st_size, status.st_mtime_ns, os.access(file, os.R_OK)))
    return frozenset(found)
