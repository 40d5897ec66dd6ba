"""C functions that are called without releasing the GIL, for work of a few microseconds.

cffi releases it around every call. With several threads, each release then wakes another thread,
and that costs many times what such a call does. ctypes can keep it, and is quicker besides.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from tfc.capi import ffi, lib
from tfc.handles.pointer import CData, address


class BriefCalls(NamedTuple):
    """Their pointer arguments are what `argument` or `cell` returns."""

    run: Callable[..., None]
    size_of: Callable[[Any], int]
    data_of: Callable[[Any], ctypes.c_void_p]
    delete: Callable[[Any], None]
    copy: Callable[[Any, Any, Any], None]


class _Address(ctypes.c_void_p):
    """ctypes returns a subclass as it is, where it would turn a `c_void_p` into an int."""


@cache
def functions() -> BriefCalls:
    """Return TF_SessionRun, TF_TensorByteSize, TF_TensorData, TF_DeleteTensor and memmove."""

    def keeping_gil(start: int | None, result: Any) -> Any:
        function = ctypes.PYFUNCTYPE(result)(start or 0)
        function.argtypes = None  # type: ignore[assignment]  # Converting them would cost more.
        return function

    return BriefCalls(
        keeping_gil(address(lib.TF_SessionRun), None),
        keeping_gil(address(lib.TF_TensorByteSize), ctypes.c_size_t),
        keeping_gil(address(lib.TF_TensorData), _Address),
        keeping_gil(address(lib.TF_DeleteTensor), None),
        keeping_gil(ctypes.cast(ctypes.memmove, ctypes.c_void_p).value, None),
    )


def argument(value: CData | int) -> Any:
    """Return a cffi pointer or a count as an argument. It does not keep the memory alive."""
    return ctypes.c_void_p.from_param(value if isinstance(value, int) else address(value))


def cell(pointers: CData, position: int) -> ctypes.c_void_p:
    """Return a live view of one item of a cffi array of pointers, which must outlive it."""
    return ctypes.c_void_p.from_address(address(pointers) + position * ffi.sizeof("void*"))
