"""The folder that `cache=` names: one file for each model, optimiser, library and CPU."""

from __future__ import annotations

import hashlib
import os
import platform
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from tfc import files
from tfc.capi import library_path, library_version
from tfc.errors import AbortedError, Error, ModelWarning, warn
from tfc.handles import mapped
from tfc.models.optimizing import storage
from tfc.passes.optimize.records import Optimized

_CHUNK = 2**20


class Entry:
    """The place of one prepared model. Give `add` all that decides it, before `read` or `write`."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._digest = hashlib.sha256(_environment())
        self._files: dict[str, tuple[int, ...]] = {}

    def add(self, data: Any) -> None:
        self._digest.update(data)

    def add_files(self, paths: Iterable[str]) -> None:
        """Add files that the optimiser will read. If they change meanwhile, nothing is written."""
        for path in paths:
            self._files[path] = _state(path)
            with open(path, "rb") as file:
                while chunk := file.read(_CHUNK):
                    self.add(chunk)

    @property
    def path(self) -> str:
        return os.path.join(self._folder, f"{self._digest.hexdigest()[:40]}.tfc")

    def read(self) -> memoryview | None:
        """Map the entry, unless it is absent or damaged."""
        with suppress(OSError, ValueError), open(self.path, "rb") as file:
            data = mapped.of_file(file)
            return data if storage.is_whole(data, self._digest.digest()) else None
        return None

    def write(self, optimized: Optimized) -> memoryview | None:
        """Write and map the entry. If the folder does not allow that, warn and return None."""
        try:
            if any(_state(path) != state for path, state in self._files.items()):
                raise AbortedError("its checkpoint changed while it was read")
            os.makedirs(self._folder, exist_ok=True)
            with files.replacing(self.path) as file:
                storage.write(optimized, file, self._digest.digest())
        except (OSError, Error) as error:
            warn(f"the model is not cached: {error}", ModelWarning)
            return None
        return self.read()


def _state(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


@cache
def _environment() -> bytes:
    """The code stands for tfc's version, so that a checkout between two releases is safe too."""
    package, library = Path(__file__).parents[2], library_path()
    parts = [library_version(), library, platform.machine(), _cpu_features()]
    with suppress(OSError):
        parts.append(str(os.path.getsize(library)))
    folders = (
        "graphdef",
        "graphdef/editor",
        "passes/freeze",
        "passes/optimize",
        "models/optimizing",
    )
    code = sorted(path for folder in folders for path in (package / folder).glob("*.py*"))
    return b"\0".join([*map(os.fsencode, parts), *(path.read_bytes() for path in code)])


def _cpu_features() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as file:
        return next((line for line in file if line.startswith(("flags", "Features"))), "")
    return platform.processor()
