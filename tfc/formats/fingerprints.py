"""Which files a model was read from, and whether they still hold what they held.

A reader calls `note` just before it reads a file. Content is what counts, so a file that was copied
or touched is the same; its stamp only spares reading it again.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from tfc.checkpoint import finding
from tfc.errors import Error, FailedPreconditionError
from tfc.files import absolute_path
from tfc.formats import folders
from tfc.graphdef import sniffing

# What a file is to its model, in the words of messages. Stored pickles hold these.
MODEL, WEIGHTS, ASSET, LIBRARY = "model", "weights", "asset", "op library"

_CHUNK = 2**20
# A file's times move in steps, so a second write this soon after the first may leave them alone.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


class File(NamedTuple):
    """One file as a load found it."""

    role: str
    path: str  # Absolute, as it was named.
    real_path: str  # Where links led.
    size: int
    checksum: int  # CRC-32C: it tells accidents, at a seventh of the cost of SHA-256.
    stamp: str  # Empty if it could stay the same through a change.

    @property
    def content(self) -> tuple[str, int, int]:
        return self.role, self.size, self.checksum

    def change(self) -> str | None:
        """Say what has happened to the file, if anything has."""
        try:
            status = os.stat(self.real_path)
            if self.stamp == _stamp(status):
                return None
            if status.st_size == self.size and _checksum(self.real_path) == self.checksum:
                return None
        except FileNotFoundError:
            return f"its {self.role} file {self.path} has been removed"
        except OSError as error:
            return f"its {self.role} file {self.path} has become unreadable ({error.strerror})"
        return f"its {self.role} file {self.path} has been changed"


class Fingerprint(NamedTuple):
    """The files of one load, in the order of reading. An archive stands for all that is in it."""

    files: tuple[File, ...] = ()
    # Each path that the user gave, and a checksum of what decided which files that meant.
    choices: tuple[tuple[str, int], ...] = ()

    @property
    def paths(self) -> list[str]:
        """The absolute path of each file, once."""
        return list(dict.fromkeys(file.path for file in self.files))

    def change(self) -> str | None:
        """Say which of these very files is no longer what it was, if any."""
        return next(filter(None, map(File.change, self.files)), None)

    def is_current(self) -> bool:
        """Whether the same arguments would lead a new load to the same content.

        That ends when a file changes, a link is moved, or a newer checkpoint or version appears.
        No file is parsed, and none is read while its stamp is the same.
        """
        return (
            all(_surroundings(path) == seen for path, seen in self.choices)
            and all(os.path.realpath(file.path) == file.real_path for file in self.files)
            and self.change() is None
        )

    def difference(self, later: Fingerprint) -> str | None:
        """Say how what a later load read differs from this, wherever the files lay."""
        unmatched = list(later.files)
        for old in self.files:
            if unmatched and unmatched[0].content == old.content:
                del unmatched[0]
            elif change := old.change():
                return change
        return next((f"{new.path} has become its {new.role} file" for new in unmatched), None)

    def without(self, role: str) -> Fingerprint:
        """Return the fingerprint of the other files."""
        return self._replace(files=tuple(file for file in self.files if file.role != role))

    def plus(self, role: str, paths: Iterable[str]) -> Fingerprint:
        """Return a fingerprint that also has these files, as they are now."""
        added = (file for path in paths for file in _files(role, path))
        return self._replace(files=(*self.files, *added))

    def to_plain(self) -> list[Any]:
        """Return lists, numbers and strings, for a pickle or for JSON."""
        return [list(map(list, self.files)), list(map(list, self.choices))]

    @classmethod
    def from_plain(cls, plain: list[Any]) -> Fingerprint:
        """Undo `to_plain`."""
        files, choices = plain
        return cls(tuple(File(*file) for file in files), tuple(map(tuple, choices)))


def refuse_change(change: str | None, kind: type[Error] = FailedPreconditionError) -> None:
    """Raise if a fingerprint has named a change."""
    if change is not None:
        raise kind(
            f"this model cannot be opened a second time, as a pickle, a copy or a new process "
            f"needs: {change} since it was loaded. Put the earlier file back, or use tfc.load for "
            "what is there now."
        ) from None


class Recording:
    """Gathers the fingerprint of one load. `given` are the user's paths, and other sources."""

    def __init__(self, given: Iterable[object], is_temporary: Callable[[str], bool]) -> None:
        named = (os.fsdecode(path) for path in given if isinstance(path, str | os.PathLike))
        paths = (absolute_path(path) for path in named if "\0" not in path)
        self._choices = tuple((path, _surroundings(path)) for path in paths)
        self._files: dict[tuple[str, str], list[File]] = {}
        self._is_temporary = is_temporary

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take the notes that this thread makes in the block."""
        token = _recording.set(self)
        try:
            yield
        finally:
            _recording.reset(token)

    def add(self, role: str, path: str, data: bytes | None) -> None:
        if (role, path) not in self._files and not self._is_temporary(path):
            self._files[role, path] = _files(role, path, data)

    def finish(self) -> Fingerprint:
        return Fingerprint(tuple(f for found in self._files.values() for f in found), self._choices)


_recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


def note(role: str, path: str, data: bytes | None = None) -> None:
    """Count a file, or a folder's files, among the model's. `data` is the file, just read."""
    if (recording := _recording.get()) is not None:
        recording.add(role, path, data)


class FileState(NamedTuple):
    path: str
    size: int
    changed: int
    is_readable: bool


Listing = frozenset[FileState]


def listing_of(path: str) -> Listing:
    """Return the state of a file, or of each file below a folder, without reading any."""
    found = set()
    for file in _below(path):
        with suppress(OSError):  # It has just been removed or renamed.
            status = os.stat(file)
            found.add(FileState(file, status.st_size, status.st_mtime_ns, os.access(file, os.R_OK)))
    return frozenset(found)


def _below(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return sorted(os.path.join(top, name) for top, _, names in os.walk(path) for name in names)


def _files(role: str, path: str, data: bytes | None = None) -> list[File]:
    found = []
    for file in filter(os.path.isfile, _below(absolute_path(path))):
        with suppress(OSError):  # If the model needs it, its reader says so.
            real = os.path.realpath(file)
            status = os.stat(real)
            changed = max(status.st_ctime_ns, status.st_mtime_ns)
            tick = _TICK_NS if changed % 10**9 else _COARSE_TICK_NS
            stamp = _stamp(status) if abs(time.time_ns() - changed) > tick else ""
            checksum = _checksum(real) if data is None else _crc(data)
            found.append(File(role, file, real, status.st_size, checksum, stamp))
    return found


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _crc(data: bytes, start: int = 0) -> int:
    import google_crc32c

    return int(google_crc32c.extend(start, data))


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(_CHUNK):
            checksum = _crc(chunk, checksum)
    return checksum


def _surroundings(path: str) -> int:
    """Sum up the names that a search from `path` sees, and what the state files among them say."""
    seen = []
    with suppress(OSError, Error):  # Of a folder that is too large to search, the start will do.
        for file in _searched(path):
            is_record = os.path.basename(file) == finding.RECORD and os.path.isfile(file)
            seen.append((file, is_record and _checksum(file)))
    return _crc(ascii((os.path.realpath(path), seen)).encode())


def _searched(path: str) -> Iterator[str]:
    if os.path.isdir(path):
        yield from finding.files_below(path, path)
    elif not os.path.isfile(path) or _has_companions(path):
        folder = os.path.dirname(path)
        yield from (os.path.join(folder, name) for name in sorted(os.listdir(folder)))


def _has_companions(path: str) -> bool:
    """Whether other files of the model are chosen from among those beside this one."""
    if finding.prefix_of(path) != path or os.path.basename(path) == finding.RECORD:
        return True
    return sniffing.is_json(folders.head_of(path))
