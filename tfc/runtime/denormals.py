"""Giving the calling thread the floating-point mode of TensorFlow's own threads, for one run.

Those read and write denormal numbers as zero. A run in the calling thread would otherwise give
other numbers than the same run on the pool.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple


class _ModeAccess(NamedTuple):
    """How a platform's C library gets and sets the mode, and where the flush bits are in it."""

    getter: str
    setter: str
    word: int
    bits: int


_LAYOUTS = {
    ("linux", "x86_64"): _ModeAccess("fegetmode", "fesetmode", 1, 0x8040),
    ("linux", "aarch64"): _ModeAccess("fegetmode", "fesetmode", 0, 1 << 24),
    ("darwin", "x86_64"): _ModeAccess("fegetenv", "fesetenv", 1, 0x8040),
    ("darwin", "arm64"): _ModeAccess("fegetenv", "fesetenv", 2, 1 << 24),
}
_Mode = ctypes.c_uint32 * 8


class _Control(NamedTuple):
    get: Callable[[Any], object]
    set: Callable[[Any], object]
    flushing: Any


def can_flush() -> bool:
    """Whether `flushing` has an effect on this platform."""
    return _control() is not None


def flushing(function: Callable[..., Any]) -> Callable[[tuple[Any, ...]], None]:
    """Return `function(*arguments)` with denormals flushed. It serves one thread at a time."""
    control = _control()
    if control is None:
        return lambda arguments: function(*arguments)
    get_mode, set_mode, flush = control
    saved = ctypes.byref(_Mode())

    def call(arguments: tuple[Any, ...]) -> None:
        get_mode(saved)
        try:
            set_mode(flush)
            function(*arguments)
        finally:
            set_mode(saved)

    return call


@cache
def _control() -> _Control | None:
    try:
        layout = _LAYOUTS[sys.platform, os.uname().machine]
        # Unlike cffi, PyDLL keeps the GIL, and releasing it would cost more than these calls do.
        library = ctypes.PyDLL("libm.so.6" if sys.platform == "linux" else None)
        get_mode, set_mode = library[layout.getter], library[layout.setter]
    except (KeyError, AttributeError, OSError):
        return None
    get_mode.restype = set_mode.restype = None
    saved, flush = _Mode(), _Mode()
    get_mode(saved)
    get_mode(flush)
    flush[layout.word] |= layout.bits
    try:
        set_mode(flush)
        works = sys.float_info.min / 2 == 0
    finally:
        set_mode(saved)
    return _Control(get_mode, set_mode, ctypes.byref(flush)) if works else None
