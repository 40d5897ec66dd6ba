"""From a path, bytes or an open file to the one file that holds the graph."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from tfc.checkpoint import finding
from tfc.errors import MissingFileError, ModelFormatError, did_you_mean, from_os_error, listing
from tfc.formats import folders, parsing
from tfc.formats.fingerprints import MODEL, WEIGHTS, note
from tfc.formats.records import ModelFile
from tfc.graphdef import limits, sniffing

if TYPE_CHECKING:
    from tfc.formats.archives import Unpacker


class Locator:
    """Follows folders and archives for one model, and owns the temporary folder that this takes."""

    def __init__(self) -> None:
        self.label = "the given data"  # What messages call the model.
        self.origin: str | bytes | None = None  # The path or the bytes that open it again.
        self.path: str | None = None  # The file that was found, or the outermost archive.
        self.archives: dict[str, str] = {}  # Each unpacked path, and the file that it came from.
        self.searched: list[str] = []  # The folders on the way, which left the choice to tfc.
        self._checkpoint: str | None = None
        self._temporary: str | None = None
        self._remove_temporary: Callable[[], object] | None = None
        self._unpacker: Unpacker | None = None
        self._depth = 0

    def find_graph(
        self, given: object, tags: list[str] | None, on_graph: Callable[[], object] | None = None
    ) -> ModelFile:
        """Read the file that `given` leads to. Raises `ModelFormatError` or an `OSError`.

        `on_graph` is called just before a file is read that is no TFLite model.
        """
        found = self._path_or_bytes(given)
        if isinstance(found, bytes):
            return ModelFile(self.label, found, path=None, checkpoint=None, tags=tags)
        path = self._follow(found)
        if isinstance(self.origin, str):
            self.path = os.path.abspath(next(iter(self.archives.values()), path))
        is_tflite = sniffing.is_tflite(head := folders.head_of(path))
        if on_graph and not is_tflite:
            on_graph()
        if head.startswith(sniffing.HDF5):
            note(MODEL, path)
            return ModelFile(self.label, head, self._before_unpacking(path), None, tags, path)
        if not is_tflite:
            parsing.check_size(os.path.getsize(path), self.label)
        with open(path, "rb") as file:
            data = file.read()
        note(MODEL, path, data)
        return ModelFile(self.label, data, self._before_unpacking(path), self._checkpoint, tags)

    def find_weights(self, path: str) -> str:
        """Resolve `checkpoint=`, which may be an archive or lie in one."""
        return finding.absolute(finding.find(self.unpacked(path)))

    def unpacked(self, path: str) -> str:
        """Return a path, or where it is once the archive in it is unpacked."""
        outer, inner = _split_at_existing(path)
        if finding.is_part(outer) or not (kind := _archive_kind(outer)):
            return path
        self._depth = 0
        return os.path.normpath(os.path.join(self._unpack(outer, kind, WEIGHTS), inner))

    def is_temporary(self, path: str) -> bool:
        """Whether a file was unpacked by this locator."""
        if self._temporary is None:
            return False
        return os.path.realpath(path).startswith(os.path.realpath(self._temporary) + os.sep)

    def with_archive_paths(self, text: str) -> str:
        """Spell temporary paths as the paths inside archives that `load` takes."""
        for target, archive in reversed(self.archives.items()):
            text = text.replace(target, archive)
        return text

    def close(self) -> None:
        """Remove the temporary folder, if there is one."""
        if self._remove_temporary is not None:
            self._remove_temporary()

    def _path_or_bytes(self, given: object) -> str | bytes:
        if isinstance(given, str | os.PathLike):
            path = self.label = os.path.expanduser(os.fsdecode(given))
            if "://" in path or "\0" in path or not path:
                raise MissingFileError(
                    f"{path[:200]!r} is not a local path. Download the model first."
                )
            self.origin = os.path.abspath(path)
            if not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path):
                return path
            with open(path, "rb") as pipe:  # It can be read only once.
                given = pipe.read(limits.MESSAGE_BYTES + 1)
        elif hasattr(given, "read"):
            if isinstance(name := getattr(given, "name", None), str):
                self.label = name
            try:
                given = given.read()
            except UnicodeDecodeError:
                raise TypeError(
                    f"open {self.label} in binary mode ('rb'), or pass its path"
                ) from None
            given = given.encode() if isinstance(given, str) else given
        if hasattr(given, "SerializeToString"):
            given = given.SerializeToString()
        if not isinstance(given, bytes | bytearray | memoryview):
            raise TypeError(f"expected a path, bytes or a binary file, got {type(given).__name__}")
        data = self.origin = bytes(given)
        if not sniffing.archive_kind(data[: sniffing.HEAD_BYTES]):
            return data
        path = os.path.join(self._temporary_folder(), "given")
        with open(path, "wb") as file:
            file.write(data)
        return path

    def _follow(self, path: str) -> str:
        """Follow folders, archives and checkpoint files down to the file that holds the graph."""
        while True:
            if os.path.isdir(path):
                folder, path = path, folders.find_model(path, self.label)
                self.searched += folders.between(folder, path)
            elif finding.is_part(path):
                prefix = finding.prefix_of(path)
                self._checkpoint = finding.existing(prefix)
                return folders.graph_for(prefix)
            elif not os.path.exists(path):
                path = self._inside_archive(path)
            elif kind := sniffing.archive_kind(head := folders.head_of(path)):
                path = self._unpack(path, kind)
            elif sniffing.text_message_type(head) == "CheckpointState":
                latest = finding.latest(os.path.dirname(path))
                if latest is None:
                    finding.refuse_lost(os.path.dirname(path))
                    raise MissingFileError(f"{self.label} names a checkpoint that is not beside it")
                path = folders.path_to(latest)
            elif head.startswith(sniffing.HDF5) or sniffing.is_tflite(head):
                return path
            elif os.path.getsize(path) > limits.MESSAGE_BYTES and sniffing.identify(head, 1):
                raise sniffing.refusal(head, os.path.getsize(path), self.label)
            else:
                return path

    def _inside_archive(self, path: str) -> str:
        """Resolve a path such as zoo.tar.gz/net/frozen.pb."""
        outer, inner = _split_at_existing(path)
        if kind := _archive_kind(outer):
            return os.path.join(self._unpack(outer, kind), inner)
        names = os.listdir(outer) if os.path.isdir(outer) else []
        hint = did_you_mean(inner.split(os.sep)[0], names)
        if not hint and self.archives:
            hint = f" {outer} holds: {listing(sorted(names), 30)}."
        raise MissingFileError(f"there is no file or folder {self.label}.{hint}")

    def _unpack(self, path: str, kind: str, role: str = MODEL) -> str:
        from tfc.formats.archives import Unpacker

        self._depth += 1
        if self._depth > limits.ARCHIVE_DEPTH:
            raise ModelFormatError(
                f"{self.label} nests archives more than {limits.ARCHIVE_DEPTH} deep, the limit. "
                "Unpack it yourself."
            )
        self._unpacker = self._unpacker or Unpacker(self._temporary_folder())
        note(role, path)
        target = self._unpacker.unpack(path, kind, self.label)
        self.archives[target] = path
        return target

    def _temporary_folder(self) -> str:
        if self._temporary is None:
            import tempfile

            try:
                self._temporary = tempfile.mkdtemp(prefix="tfc-")
            except OSError as error:
                action = f"make a temporary folder for {self.label} (TMPDIR chooses where)"
                raise from_os_error(error, action) from None
            self._remove_temporary = weakref.finalize(self, _remove, self._temporary, os.getpid())
        return self._temporary

    def _before_unpacking(self, path: str) -> str:
        """Return where a file lay before it was decompressed, less an ending such as ".gz"."""
        while path in self.archives:
            packed = self.archives[path]
            path = packed if packed in self.archives else os.path.splitext(packed)[0]
        return os.path.abspath(path)


def _remove(folder: str, owner: int) -> None:
    import shutil

    # A forked child that exits must leave its parent's assets alone.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _archive_kind(path: str) -> str | None:
    return sniffing.archive_kind(folders.head_of(path)) if os.path.isfile(path) else None


def _split_at_existing(path: str) -> tuple[str, str]:
    outer = os.path.abspath(path)
    while not os.path.exists(outer):
        outer = os.path.dirname(outer)
    return outer, os.path.relpath(path, outer)
