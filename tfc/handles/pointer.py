"""The lifetime rules of every C handle."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias, TypeVar

from tfc.capi import ffi
from tfc.errors import ClosedError, ResourceExhaustedError

CData: TypeAlias = Any
_Self = TypeVar("_Self", bound="Pointer")


class Pointer:
    """Holds one C handle: closes it on `close()`, at the end of `with`, or when dropped.

    The C object is freed when the last reference to its cffi pointer goes, and `close()` only
    gives up this object's reference. So a call that is still running in another thread, or an
    array that borrows the memory, keeps it valid without a lock.
    """

    __slots__ = ("__weakref__", "_handle")

    def __init__(
        self, handle: CData, delete: Callable[[CData], object] | None = None, owner: object = None
    ) -> None:
        """Own `handle` if `delete` is given. Otherwise borrow it, and keep `owner` alive."""
        self._handle: CData = None
        if not handle:
            raise ResourceExhaustedError(f"TensorFlow could not allocate a {type(self).__name__}")
        if delete is not None:
            handle = ffi.gc(handle, delete)
        elif owner is not None:
            handle = with_owner(handle, owner)
        self._handle = handle

    @property
    def handle(self) -> CData:
        """The cffi pointer, valid for as long as it is referenced. Raises `ClosedError`."""
        handle = self._handle
        if handle is None:
            raise ClosedError(f"this {type(self).__name__} is closed; make a new one")
        return handle

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._handle is None

    def close(self) -> None:
        """Release the handle. Closing twice is harmless."""
        self._handle = None

    def __enter__(self: _Self) -> _Self:
        check_open(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} holds a C handle and cannot be pickled or copied")

    def __repr__(self) -> str:
        details = "closed" if self.closed else self._describe()
        return f"<tfc.{type(self).__name__} {details}>"

    def _describe(self) -> str:
        return f"at {address(self.handle):#x}"


def check_open(pointer: Pointer) -> None:
    """Raise what using `pointer` would: `ClosedError`, or for a session also `ForkError`."""
    _ = pointer.handle


def detach(handle: CData) -> None:
    """Cancel the finalizer of a handle from `ffi.gc`, since something else frees it now."""
    ffi.gc(handle, None)


def with_owner(pointer: CData, owner: object) -> CData:
    """Return a copy of `pointer` that keeps `owner` alive."""
    return ffi.gc(pointer, lambda _pointer, _owner=owner: None)


def address(pointer: CData) -> int:
    """Return a pointer's value."""
    return int(ffi.cast("uintptr_t", pointer))


def c_string(text: str, what: str) -> bytes:
    """Encode text for C, which would silently cut it at a NUL."""
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, got {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{what} must not hold a NUL character, got {text!r}")
    return text.encode("utf-8", "surrogateescape")


def py_string(pointer: CData) -> str:
    """Decode a C string."""
    text: str = ffi.string(pointer).decode("utf-8", "replace")
    return text
