"""The two files behind a running model: its flatbuffer, and the weights as XNNPACK packs them."""

from __future__ import annotations

import mmap
import os
import platform
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from tfc import files
from tfc.errors import DataLossError, from_os_error
from tfc.lite import library
from tfc.lite.flatbuffer import ALIGNMENT, Flatbuffer

_DESCRIPTORS = "/proc/self/fd"
_CHUNK = 2**18
_CPU_FACTS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU part")


class Region(NamedTuple):
    """A flatbuffer within a file, which may be replaced or removed but not written to."""

    path: str
    offset: int  # A multiple of 64.
    size: int


class Held:
    """An open file, which is closed when the last reference to this goes."""

    def __init__(self, file: IO[bytes], offset: int = 0, size: int = 0) -> None:
        self.file, self.offset, self.size = file, offset, size
        weakref.finalize(self, file.close).atexit = False

    @classmethod
    def new(cls) -> Held:
        """Return an empty file that leaves nothing behind."""
        if hasattr(os, "memfd_create") and os.path.isdir(_DESCRIPTORS):
            return cls(open(os.memfd_create("tfc"), "r+b"))
        import tempfile

        descriptor, path = tempfile.mkstemp(prefix="tfc-")
        os.close(descriptor)
        held, maker = cls(open(path, "r+b")), os.getpid()  # noqa: SIM115
        weakref.finalize(held, lambda: files.remove_quietly(path) if os.getpid() == maker else None)
        return held

    @classmethod
    def of(cls, source: Flatbuffer | bytes | Region) -> Held:
        """Return a flatbuffer as a file."""
        try:
            if not isinstance(source, Region):
                held = cls.new()
                held.file.write(source) if isinstance(source, bytes) else source.write(held.file)
                held.file.flush()
                held.size = held.file.tell()
                return held
            held = cls(open(source.path, "rb"), source.offset, source.size)  # noqa: SIM115
        except OSError as error:
            raise from_os_error(error, "open the model's flatbuffer") from None
        assert source.offset % ALIGNMENT == 0
        if os.fstat(held.file.fileno()).st_size < source.offset + source.size:
            raise DataLossError(f"{source.path} is cut short")
        return held

    @property
    def path(self) -> str:
        """A path that leads to this very file, if the system has one."""
        by_number = f"{_DESCRIPTORS}/{self.file.fileno()}"
        return by_number if os.path.isdir(_DESCRIPTORS) else str(self.file.name)

    def mapped(self) -> memoryview:
        """Return the content. Only pages that are written to become this process's own."""
        skew = self.offset % mmap.ALLOCATIONGRANULARITY
        where = {"access": mmap.ACCESS_COPY, "offset": self.offset - skew}
        return memoryview(mmap.mmap(self.file.fileno(), skew + self.size, **where))[skew:]

    @staticmethod
    def forget(mapping: memoryview, start: int) -> None:
        """Let the unwritten pages from `start` on go. They come back if they are read again."""
        whole = mapping.obj
        assert isinstance(whole, mmap.mmap)
        start += len(whole) - len(mapping)
        start += -start % mmap.PAGESIZE
        if hasattr(whole, "madvise") and start < len(whole):
            whole.madvise(mmap.MADV_DONTNEED, start)

    def checksum(self) -> str:
        """Reading leaves the pages out of this process's memory, which mapping would not."""
        import google_crc32c

        total = 0
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self.offset)
            for start in range(0, self.size, _CHUNK):
                total = google_crc32c.extend(total, file.read(min(_CHUNK, self.size - start)))
        return f"{self.size} {total}"


class PackedWeights:
    """A file that the first compiled model writes, and all others map.

    XNNPACK checks neither that it is whole nor whose it is, and aborts if weights are missing. So
    a stored one has a label beside it, which must match.
    """

    def __init__(self, model: Held) -> None:
        self._model = model
        self._held: Held | None = None

    @property
    def is_written(self) -> bool:
        return self._held is not None

    @contextmanager
    def path(self) -> Iterator[str]:
        """Give the path to compile with. A file is kept only if its first model compiled."""
        held = self._held or Held.new()
        yield held.path
        self._held = held

    def adopt(self, path: str) -> bool:
        """Use a stored file if it is whole, and for this model, LiteRT and CPU. Return whether."""
        with suppress(OSError), open(f"{path}.label", "rb") as label:
            held = Held(open(path, "rb"))  # noqa: SIM115
            if label.read() == self._label(held):
                self._held = held
                return True
        return False

    def store(self, path: str) -> None:
        """Write the file, and its label beside it."""
        assert self._held is not None
        with files.replacing(path) as target, open(self._held.path, "rb") as source:
            os.chmod(target.name, 0o600)
            shutil.copyfileobj(source, target, _CHUNK)
        with files.replacing(f"{path}.label") as target:
            os.chmod(target.name, 0o600)
            target.write(self._label(self._held))

    def _label(self, held: Held) -> bytes:
        held.size = os.fstat(held.file.fileno()).st_size
        found = library.installation()
        facts = (self._model.checksum(), held.checksum(), found and found.version, *cpu_facts())
        return repr(facts).encode()


def cpu_facts() -> list[str]:
    """Weights are packed for the kernels that this CPU gets."""
    with suppress(OSError), open("/proc/cpuinfo", encoding="latin-1") as file:
        first = iter(file.readline, "\n")
        return [x for x, _ in zip(first, range(64), strict=False) if x.startswith(_CPU_FACTS)]
    return [platform.machine(), platform.processor(), platform.node()]
