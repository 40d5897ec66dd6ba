"""TF_Status, and calling C functions that report through one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfc import errors
from tfc.capi import lib
from tfc.handles.pointer import CData, Pointer, c_string, py_string

_MAX_CODE = 16


class Status(Pointer):
    """The outcome of a C call: a code (0 is success) and a message."""

    __slots__ = ()

    def __init__(self, code: int = 0, message: str = "") -> None:
        super().__init__(lib.TF_NewStatus(), lib.TF_DeleteStatus)
        if code:
            self.set(code, message)

    @property
    def code(self) -> int:
        """TensorFlow's status code; each class in `tfc.errors` has its own as `code`."""
        return int(lib.TF_GetCode(self.handle))

    @property
    def message(self) -> str:
        """The error's text, empty on success."""
        handle = self.handle
        return py_string(lib.TF_Message(handle))

    @property
    def ok(self) -> bool:
        """Whether the code is 0."""
        return self.code == 0

    def set(self, code: int, message: str = "") -> None:
        """Replace the code and message. Raises `ValueError` for an unknown code."""
        if not 0 <= code <= _MAX_CODE:
            raise ValueError(f"a status code is 0 to {_MAX_CODE}, got {code}")
        lib.TF_SetStatus(self.handle, code, c_string(message, "the message"))

    def check(self) -> None:
        """Raise the `tfc.Error` for this status, unless it is a success."""
        handle = self.handle
        if lib.TF_GetCode(handle):
            raise error_of(handle)

    def _describe(self) -> str:
        return "OK" if self.ok else f"{type(error_of(self.handle)).__name__}: {self.message}"


def error_of(status: CData) -> errors.Error:
    """Return the exception for a failed TF_Status."""
    return errors.from_status(lib.TF_GetCode(status), py_string(lib.TF_Message(status)).strip())


def checked(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a C function whose last parameter is a status; return its result or raise."""
    status = lib.TF_NewStatus()
    try:
        result = function(*arguments, status)
        if lib.TF_GetCode(status):
            raise error_of(status)
        return result
    finally:
        lib.TF_DeleteStatus(status)
