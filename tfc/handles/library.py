"""TF_Library: a shared library of custom ops and kernels."""

from __future__ import annotations

import os
import re

from tfc.capi import ffi, lib, library_version, protos
from tfc.errors import Error, LibraryError, MissingFileError, listing
from tfc.files import absolute_path
from tfc.handles import op_list
from tfc.handles.pointer import Pointer, c_string
from tfc.handles.status import checked


def anchored(given: str | os.PathLike[str]) -> str:
    """Return an item of `op_libraries=` as an absolute path, or as the name of a package."""
    is_name = isinstance(given, str) and re.fullmatch(r"[A-Za-z][\w-]*", given)
    return str(given) if is_name and not os.path.exists(given) else absolute_path(given)


class Library(Pointer):
    """Loads custom ops, which then are methods of every `Graph` and can be imported.

    Loading runs the file's code. The ops stay for the life of the process, also after `close()`,
    and loading a file again is harmless. `path` is the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises `MissingFileError`, or `LibraryError` if the file cannot be loaded."""
        # The dynamic loader would look for a bare name anywhere but in the current folder.
        self.path = os.path.abspath(os.fsdecode(path))
        name = c_string(self.path, "the path")
        if not os.path.isfile(self.path):
            raise MissingFileError(f"there is no op library at {self.path}")
        load = lib.TF_LoadLibrary
        try:
            handle = checked(load, name)
        except Error as error:
            raise LibraryError(
                f"cannot load the op library {self.path}: {error}. It must be a shared library "
                f"for this machine, linked against libtensorflow {library_version()}."
            ) from None
        finally:
            op_list.note_new_ops()  # Even a library that fails may have registered some.
        super().__init__(handle, lib.TF_DeleteLibraryHandle)

    @property
    def op_list(self) -> protos.Message:
        """The ops that the library added, as an OpList message."""
        handle = self.handle
        buffer = lib.TF_GetOpList(handle)
        data = bytes(ffi.buffer(buffer.data, buffer.length)) if buffer.length else b""
        return protos.OpList.FromString(data)

    @property
    def op_types(self) -> list[str]:
        """The types of the ops that the library added, sorted."""
        return sorted(op.name for op in self.op_list.op)

    def _describe(self) -> str:
        return f"{self.path} with {listing(self.op_types)}"
