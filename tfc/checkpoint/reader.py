"""TF_CheckpointReader."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping

from tfc.capi import ffi, lib
from tfc.checkpoint import finding
from tfc.checkpoint.table import check_table
from tfc.errors import (
    ConversionError,
    DataLossError,
    Error,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnimplementedError,
    did_you_mean,
    listing,
)
from tfc.handles import dtypes, memory
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.pointer import CData, Pointer, c_string, check_open
from tfc.handles.status import checked
from tfc.runtime import wildcards

_NOT_DAMAGE = (ConversionError, UnimplementedError, PermissionDeniedError, ResourceExhaustedError)


class CheckpointReader(Pointer, Mapping[str, Array]):
    """A checkpoint as a read-only mapping from name to array, sorted by name.

    Values are read when asked for. `prefix` is the checkpoint that was found.
    """

    __eq__ = object.__eq__  # A Mapping would read every value to compare.
    __hash__ = object.__hash__

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Open a prefix, one of a checkpoint's files, or the latest checkpoint of a folder.

        Raises `MissingFileError`, or `DataLossError` for a file that is cut short or corrupt.
        """
        c_string(os.fspath(path), "the path")
        self.prefix = finding.find(os.fspath(path))
        self._pattern = os.fsencode(self._checked_pattern())
        try:
            handle = checked(lib.TF_NewCheckpointReader, self._pattern)
        except Error as error:
            raise DataLossError(f"cannot read the checkpoint {self.prefix}: {error}") from None
        super().__init__(handle, lib.TF_DeleteCheckpointReader)
        self._lock = threading.Lock()  # The C reader has one cursor.
        count, name_of = lib.TF_CheckpointReaderSize(handle), lib.TF_CheckpointReaderGetVariable
        keys = sorted(ffi.string(name_of(handle, index)) for index in range(count))
        self._keys: dict[str, bytes] = {k.decode("utf-8", "surrogateescape"): k for k in keys}

    def _checked_pattern(self) -> str:
        """Check the files' frames, and return what C is to open."""
        prefix = finding.absolute(self.prefix)
        if os.path.isfile(f"{prefix}.index"):
            check_table(f"{self.prefix}.index", contents=True)
            paths, suffix = [f"{prefix}.index"], ""
        else:
            paths = finding.old_files(prefix)
            suffix = "" if paths == [prefix] else "-?????-of-?????"
            for path in paths:
                # These hold the values too; C verifies each as it reads it.
                check_table(path, contents=False)
        if wildcards.is_pattern(prefix):
            links = {f"m{path[len(prefix) :]}": path for path in paths + finding.data_files(prefix)}
            prefix = os.path.join(wildcards.linked(links, self), "m")
        return prefix + suffix

    def shape(self, name: str) -> tuple[int, ...]:
        """Return a value's shape without reading it. Raises `NotFoundError`."""
        handle, key = self.handle, self._key(name)
        rank = lib.TF_CheckpointReaderGetVariableNumDims(handle, key)
        dims = ffi.new("int64_t[]", rank)
        checked(lib.TF_CheckpointReaderGetVariableShape, handle, key, dims, rank)
        return tuple(dims)

    def dtype(self, name: str) -> DType:
        """Return a value's element type without reading it. Raises `NotFoundError`."""
        code = lib.TF_CheckpointReaderGetVariableDataType(self.handle, self._key(name))
        return dtypes.from_code(code)

    def __getitem__(self, name: str) -> Array:
        """Read a value. Raises `NotFoundError`, or `DataLossError` if its bytes are damaged."""
        return memory.take_array(self._read(name))

    def _read(self, name: str) -> CData:
        handle, key = self.handle, self._key(name)
        dtype = dtypes.from_code(lib.TF_CheckpointReaderGetVariableDataType(handle, key))
        try:
            if dtype.is_opaque:
                raise ConversionError(f"it is a {dtype}, which has no NumPy form")
            with self._lock:
                return checked(lib.TF_CheckpointReaderGetTensor, handle, key)
        except _NOT_DAMAGE as error:
            raise type(error)(f"cannot read {name!r} from {self.prefix}: {error}") from None
        except Error as error:
            # Never a KeyError: `get` would take a lost data file for an absent name.
            raise DataLossError(
                f"cannot read {name!r} from {self.prefix}: its data is missing, cut short or "
                f"corrupt ({error}). Copy or download all of the checkpoint's files again."
            ) from None

    def _key(self, name: str) -> bytes:
        """C aborts on a name that it does not hold."""
        if name not in self._keys:
            hint = did_you_mean(str(name), self._keys) or f" It has: {listing(self._keys)}."
            raise NotFoundError(f"no variable named {name!r} in {self.prefix}.{hint}")
        return self._keys[name]

    def __contains__(self, name: object) -> bool:
        return name in self._keys

    def __iter__(self) -> Iterator[str]:
        check_open(self)
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def _describe(self) -> str:
        return f"{self.prefix!r}, {len(self)} values"


def restore_path(reader: CheckpointReader) -> bytes:
    """Return what a restore op must be fed to read this checkpoint, while `reader` lives."""
    return reader._pattern


def read_tensor(reader: CheckpointReader, name: str) -> CData:
    """Return a value as a tensor that frees itself. Raises as `reader[name]` does."""
    return ffi.gc(reader._read(name), lib.TF_DeleteTensor)
