"""Keeping large data in mapped files, which the system can share, drop and take back whole."""

from __future__ import annotations

import ctypes
import io
import mmap
from collections.abc import Callable
from contextlib import suppress
from typing import IO


def of_file(file: IO[bytes]) -> memoryview:
    """Map an open file, read-only. The map outlives the file object, and its name."""
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def spooled(write: Callable[[IO[bytes]], object]) -> memoryview:
    """Return what `write` writes, from a file without a name; from memory if there is no room."""
    import tempfile

    with suppress(OSError, ValueError), tempfile.TemporaryFile() as file:
        write(file)
        file.flush()
        return of_file(file)
    return in_memory(write)


def in_memory(write: Callable[[IO[bytes]], object]) -> memoryview:
    """Return what `write` writes."""
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getbuffer()


def page_out(data: memoryview) -> None:
    """Take a map's pages out of this process. Those that are read again come back."""
    if isinstance(data.obj, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.obj.madvise(mmap.MADV_DONTNEED)


def trim_heap() -> None:
    """Have glibc give freed memory back to the system, which it otherwise keeps."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
