"""Reading an HDF5 file, and nothing outside it."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tfc.errors import Error, LibraryError, ModelFormatError
from tfc.formats.keras.weights import Stored
from tfc.graphdef import limits
from tfc.handles.convert import Array

# Deflate, shuffle, Fletcher32, SZIP, N-bit, scale-offset and LZF. Others would load a plugin.
_FILTERS = frozenset((1, 2, 3, 4, 5, 6, 32000))
_DAMAGE = (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError)


class File:
    """An open HDF5 file. `paths` lists its groups and arrays."""

    def __init__(self, source: str | bytes, label: str) -> None:
        try:
            import h5py
        except ImportError:
            raise LibraryError(f"reading {label} needs h5py. Run 'pip install h5py'.") from None
        self._h5py, self._label, self._bytes = h5py, label, 0
        self.paths: dict[str, None] = {}
        with self._reading():
            given = io.BytesIO(source) if isinstance(source, bytes) else source
            # Locks fail on some network and read-only file systems, and nothing is written.
            self._file = h5py.File(given, "r", locking="best-effort")
            problem = self._file.id.links.visit(self._visit, info=True)
        if problem:
            self.close()
            raise ModelFormatError(f"{label} {problem}")

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def text(self, path: str, name: str) -> str | None:
        """Return an attribute of a group as text, if it is there."""
        with self._reading():
            value = self._group(path).attrs.get(name)
            return None if value is None else _decoded(value)

    def names(self, path: str, name: str) -> list[str] | None:
        """Return an attribute that lists names. Keras splits a long one into numbered parts."""
        with self._reading():
            attributes = self._group(path).attrs
            if name in attributes:
                return [_decoded(item) for item in attributes[name]]
            parts: list[Any] = []
            while f"{name}{len(parts)}" in attributes:
                parts.append(attributes[f"{name}{len(parts)}"])
            return [_decoded(item) for part in parts for item in part] if parts else None

    def stored(self, path: str, name: str) -> Stored:
        """Return the array at a path, to be read later."""
        return Stored(name, partial(self._array, path))

    def _group(self, path: str) -> Any:
        return self._file[path] if path else self._file

    def _visit(self, name: bytes, info: Any) -> str | None:
        path = name.decode(errors="replace")
        if info.type not in (self._h5py.h5l.TYPE_HARD, self._h5py.h5l.TYPE_SOFT):
            return (
                f"has an external link at {path!r}, which leads to another file. Do not trust it."
            )
        self.paths[path] = None
        if path.count("/") > limits.MESSAGE_DEPTH or len(self.paths) > limits.HDF5_OBJECTS:
            return (
                f"has more than {limits.HDF5_OBJECTS} groups and arrays, or nests them more than "
                f"{limits.MESSAGE_DEPTH} deep, the limits."
            )
        return None

    def _array(self, path: str) -> Array:
        h5py, where = self._h5py, f"{self._label} has an array, {path!r},"
        with self._reading():
            dataset = h5py.h5d.open(self._file.id, path.encode())
            layout = dataset.get_create_plist()
            if layout.get_external_count() or layout.get_layout() == h5py.h5d.VIRTUAL:
                raise ModelFormatError(
                    f"{where} whose data is external, in another file. Do not trust it."
                )
            if any(layout.get_filter(i)[0] not in _FILTERS for i in range(layout.get_nfilters())):
                raise ModelFormatError(f"{where} that only a plugin of HDF5 can unpack")
            shape, dtype = dataset.shape, dataset.dtype
            self._bytes += math.prod(shape) * dtype.itemsize
            if self._bytes > limits.MESSAGE_BYTES:
                raise ModelFormatError(f"{where} with which its weights pass the limit of 2 GiB")
            if dtype.kind not in "fiub":
                return _special(h5py.Dataset(dataset))
            array = np.empty(shape, dtype.newbyteorder("="))
            if array.size:
                dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
            return array

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            if isinstance(error, Error):
                raise
            raise ModelFormatError(
                f"{self._label} is an HDF5 file that cannot be read ({error}). "
                "It may be truncated or corrupt; download it again."
            ) from None


def _special(dataset: Any) -> Array:
    """Read strings, or bfloat16, which HDF5 lacks and Keras stores as two opaque bytes."""
    array = np.asarray(dataset[()])
    if array.dtype.kind == "V" and array.dtype.itemsize == 2:
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array


def _decoded(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = value.item()
    return value.decode() if isinstance(value, bytes) else str(value)
