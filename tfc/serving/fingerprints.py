"""Telling whether a model's files have changed, without reading them."""

from __future__ import annotations

import os
from contextlib import suppress

Fingerprint = frozenset[tuple[str, int, int]]


def fingerprint(path: str) -> Fingerprint:
    """Return the name, size and time of change of a file, or of each file below a folder."""
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    found = set()
    for file in files if os.path.isdir(path) else [path]:
        with suppress(OSError):  # It has just been removed or renamed.
            status = os.stat(file)
            found.add((file, status.st_size, status.st_mtime_ns))
    return frozenset(found)
