"""Finding and opening libtensorflow, its C declarations, and its protobuf messages."""

from tfc.capi.loader import ffi, lib, library_path, library_version

__all__ = ["ffi", "lib", "library_path", "library_version"]
