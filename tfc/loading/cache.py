"""The folder that `cache=` names: an entry for each source, way of loading, tfc and machine."""

from __future__ import annotations

import hashlib
import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from tfc import files
from tfc.capi import search
from tfc.errors import PACKAGE_FOLDER, Error, InvalidArgumentError, ModelWarning, warn
from tfc.lite import library
from tfc.lite.storage import cpu_facts
from tfc.loading import storage
from tfc.loading.arguments import LoadArguments
from tfc.loading.compiling import is_on_cpu

LIMIT_VARIABLE, DEFAULT_LIMIT_MIB = "TFC_CACHE_MIB", 4096
_OWN_FILE = re.compile(r"([0-9a-f]{40})\.tfc(\.\d+\.packed(\.label)?)?")
_CHUNK, _WORD = 2**20, 4


class Entry:
    """The place of one loaded model. Whether its files have changed is for the reader to ask."""

    def __init__(self, folder: str, source: str | bytes, arguments: LoadArguments) -> None:
        config = arguments.options.config
        config.intra_op_parallelism_threads = config.inter_op_parallelism_threads = 0
        described = arguments._replace(options=config.SerializeToString(), cache=None)
        digest = hashlib.sha256(_environment())
        digest.update(ascii((described, is_on_cpu(arguments), type(source))).encode())
        digest.update(os.fsencode(source))
        self._key, self._folder, self._limit = digest.digest(), folder, _limit()
        self.path = os.path.join(folder, f"{digest.hexdigest()[:40]}.tfc")

    def read(self) -> Any:
        """Return the record, or None if there is none or it is damaged."""
        with suppress(OSError), open(self.path, "rb") as file:
            end = os.fstat(file.fileno()).st_size - _WORD
            if end > 0 and self._checksum(file, end) == file.read():
                with suppress(OSError):  # The folder may be read-only.
                    os.utime(self.path)
                return storage.read(file, end)
        return None

    def write(self, record: object) -> Any:
        """Store a record and return it as `read` does; or warn, and return None."""
        try:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            with files.replacing(self.path) as file:
                os.chmod(file.name, 0o600)  # The model's own files may be private.
                storage.write(record, file)
                file.flush()
                with open(file.name, "rb") as written:
                    file.write(self._checksum(written, end := file.tell()))
                    return storage.read(written, end)
        except (OSError, Error) as error:
            warn(f"the model is not cached: {error}", ModelWarning)
            return None

    def make_room(self) -> None:
        """Remove the entries that were used longest ago, until the folder is within its limit."""
        entries: dict[str, list[os.DirEntry[str]]] = {}
        with suppress(OSError):  # Another process may be doing the same.
            for file in os.scandir(self._folder):
                if found := _OWN_FILE.fullmatch(file.name):
                    entries.setdefault(found[1], []).append(file)
            total = 0
            for group in sorted(entries.values(), key=_last_use, reverse=True):
                total += sum(file.stat().st_size for file in group)
                for file in group if total > self._limit else ():
                    if not file.path.startswith(self.path):
                        files.remove_quietly(file.path)

    def _checksum(self, file: IO[bytes], end: int) -> bytes:
        """Reading leaves the pages out of this process's memory, which mapping would not."""
        import google_crc32c

        total = google_crc32c.value(self._key)
        for start in range(0, end, _CHUNK):
            total = google_crc32c.extend(total, file.read(min(_CHUNK, end - start)))
        return int(total).to_bytes(_WORD, "little")


def _last_use(group: list[os.DirEntry[str]]) -> int:
    return max(file.stat().st_mtime_ns for file in group)


def _limit() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_MIB)
    if not text.isdecimal():
        raise InvalidArgumentError(f"{LIMIT_VARIABLE} is a whole number of MiB, got {text!r}")
    return int(text) * 2**20


@cache
def _environment() -> bytes:
    """The code stands for tfc's version, so that a checkout between two releases is safe too."""
    paths = [path for place in search.places() for path in place.paths if os.path.isfile(path)]
    libraries = [(path, os.path.getsize(path), os.path.getmtime(path)) for path in paths[:1]]
    onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS")
    facts = (libraries, library.installation(), platform.machine(), cpu_facts(), onednn)
    digest = hashlib.sha256(ascii(facts).encode())
    for folder, below, names in os.walk(PACKAGE_FOLDER):
        below[:] = sorted(set(below) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".pyc"))):
            digest.update(Path(folder, name).read_bytes())
    return digest.digest()
