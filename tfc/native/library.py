"""Opening the build of the kernels that suits this CPU, and running a job in it."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from tfc.cores import usable_cores
from tfc.errors import InvalidArgumentError, LibraryError, ResourceExhaustedError
from tfc.native._ffi import ffi

Array: TypeAlias = npt.NDArray[Any]
# The members of a struct in src/kernels.h, with an array for a pointer and a dict for a struct.
Fields: TypeAlias = dict[str, Any]

FOLDER = Path(__file__).with_name("lib")
ALIGNMENT = 64
_BYTES_FOR_A_THREAD = 256 * 1024  # Moving these takes about as long as waking one.


class Scratch(NamedTuple):
    """In a job, stands for working memory of `size` bytes for each thread."""

    size: int
    zeroed: bool = False


class Build(NamedTuple):
    """One variant of the library. `lib` also has the constants of src/kernels.h."""

    ffi: Any
    lib: Any


@cache
def opened(variant: str | None = None) -> Build:
    """Return "baseline" or "avx2"; by default the fastest that this CPU can run."""
    if variant is None:
        return opened("avx2" if opened("baseline").lib.tfc_has_avx2() else "baseline")
    path = FOLDER / f"{variant}.{'dll' if sys.platform == 'win32' else 'so'}"
    try:
        # cffi closes a library at exit, under the helper threads in it. ctypes holds it for good.
        ctypes.CDLL(str(path))
    except OSError as error:
        raise LibraryError(
            f"tfc's kernels are not built for this machine: {error}. Install tfc again with pip; "
            "in a checkout, run 'pip install --editable .'."
        ) from None
    return Build(ffi, ffi.dlopen(str(path)))


def constant(name: str) -> int:
    """Return a constant of src/kernels.h."""
    value: int = getattr(opened().lib, name)
    return value


def require(condition: object, expected: str, *given: Array) -> None:
    """Raise `InvalidArgumentError` unless `condition` holds. C trusts what has passed this."""
    if not condition:
        got = ", ".join(f"{array.dtype} {list(array.shape)}" for array in given)
        raise InvalidArgumentError(f"{expected}; got {got}" if given else expected)


def checked_threads(threads: int | None) -> int:
    """Return the most threads that work on an array may take: by default, one for each core."""
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise InvalidArgumentError(f"threads is a positive integer or None, got {threads!r}")
    return min(threads or usable_cores(), constant("MOST_THREADS"))


def thread_count(threads: int | None, cost: int) -> int:
    """Return how many threads a job gets that takes as long as moving `cost` bytes."""
    return max(1, min(checked_threads(threads), cost // _BYTES_FOR_A_THREAD))


def pieces(total: int, piece: int) -> int:
    """Return how many pieces of a size it takes to cover `total`."""
    return -(-total // piece)


def rounded_up(number: int, unit: int) -> int:
    """Return the next multiple of `unit`."""
    return pieces(number, unit) * unit


def aligned(size: int) -> Array:
    """Return uninitialised bytes that start at a cache line."""
    try:
        raw = np.empty(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise ResourceExhaustedError(f"out of memory: a kernel needs {size} bytes") from None
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


class Job:
    """A kernel's `struct`, filled in once. Threads may share it."""

    def __init__(self, struct: str, fields: Fields, threads: int) -> None:
        self.struct, self.fields, self.threads = struct, fields, threads
        self._ffi, lib = opened()
        self._kernel = getattr(lib, f"tfc_{struct.lower()}")
        self._scratch: list[tuple[str, slice, bool]] = []
        members, self._bytes = self._members(fields), 0
        for name, value in fields.items():
            if type(value) is Scratch:
                members[name] = {"size": (size := rounded_up(value.size, ALIGNMENT))}
                start, self._bytes = self._bytes, self._bytes + threads * size
                self._scratch.append((name, slice(start, self._bytes), value.zeroed))
        self._filled = self._ffi.new(f"{struct} *", members)

    def run(self, data: Mapping[str, Array] = MappingProxyType({})) -> None:
        """Run the kernel, without the GIL. `data` has this run's arrays, by member.

        Each is for a `Pixels`, or for a pointer that the fields leave out.
        """
        job, memory = self._ffi.new(f"{self.struct} *", self._filled[0]), aligned(self._bytes)
        start = self._ffi.from_buffer(memory)
        for name, part, zeroed in self._scratch:
            getattr(job, name).data = start + part.start
            if zeroed:
                memory[part] = 0
        for name, array in data.items():
            if name in self.fields:
                getattr(job, name).data = self._pointer(array)
            else:
                setattr(job, name, self._pointer(array))
        self._kernel(job, self.threads)

    def _pointer(self, array: Array) -> Any:
        ffi = self._ffi  # `ctypes` takes several times as long, but also takes strided arrays.
        is_plain = array.flags.c_contiguous
        return ffi.cast("void *", ffi.from_buffer(array) if is_plain else array.ctypes.data)

    def _members(self, fields: Fields) -> Fields:
        members = dict(fields)
        for name, value in fields.items():
            if type(value) is int:
                continue
            if isinstance(value, np.ndarray):
                members[name] = self._pointer(value)
            elif type(value) is dict:
                members[name] = self._members(value)
            elif type(value) is list:
                members[name] = [self._members(item) for item in value]
        return members
