"""Opening libtensorflow at first use."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tfc.capi import search
from tfc.errors import LibraryError, UnimplementedError
from tfc.scoped_effects import after_fork, quiet

try:
    from tfc.capi._ffi import ffi as _generated
except ModuleNotFoundError as error:
    if error.name != "tfc.capi._ffi":
        raise
    raise ImportError(
        "tfc has not been built. Run 'pip install .' or 'python build_ffi.py' in its checkout."
    ) from None

ffi: Any = _generated
OLDEST = (2, 16)

# NODELETE: the library's exit handlers crash once it is unmapped. LAZY saves a third of the start.
_FLAGS = 0 if sys.platform == "win32" else os.RTLD_LAZY | os.RTLD_LOCAL | os.RTLD_NODELETE


class _Opened(NamedTuple):
    functions: Any
    path: str
    version: str


_lock = threading.Lock()
_opened: _Opened | None = None


class _LazyLibrary:
    """The C functions. The first one that is looked up opens the library."""

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(("TF_", "TFE_")):
            raise AttributeError(name)
        opened = _open()
        try:
            function = getattr(opened.functions, name)
        except (AttributeError, ffi.error):
            raise UnimplementedError(
                f"libtensorflow {opened.version} ({opened.path}) has no function {name}. "
                "Run 'pip install --upgrade tensorflow' to get a newer one."
            ) from None
        setattr(self, name, function)
        return function


lib: Any = _LazyLibrary()


def library_path() -> str:
    """Return the libtensorflow file in use, opening it if need be. Raises `LibraryError`."""
    return _open().path


def library_version() -> str:
    """Return libtensorflow's version, such as "2.22.0". Raises `LibraryError`."""
    return _open().version


def is_open() -> bool:
    """Whether this process has opened the library."""
    return _opened is not None


def version_tuple(version: str) -> tuple[int, ...]:
    """Return (major, minor) of a version text."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def dlopen_failure(error: OSError) -> str:
    """Return the dynamic loader's reason, without cffi's account of its second attempt."""
    return str(error).split(".  Additionally")[0]


def mapper() -> Callable[[], object] | None:
    """Return a function that does the slow part of opening the library, without the GIL.

    None if the library is open, or has no path. A failure is left for the first use to report.
    """
    if _opened is not None or sys.platform != "linux":
        return None
    import ctypes

    paths = (path for place in search.places() for path in place.paths)
    path = next((path for path in paths if not os.path.isabs(path) or os.path.exists(path)), "")
    return (
        partial(ctypes.CDLL(None).dlopen, os.fsencode(path), _FLAGS)
        if os.path.isabs(path)
        else None
    )


def _open() -> _Opened:
    global _opened
    if _opened is None:
        with _lock:
            if _opened is None:
                with quiet():
                    _opened = _first_usable()
    return _opened


def _first_usable() -> _Opened:
    report: list[str] = []
    for place in search.places():
        outcome = "not found"
        for path in place.paths:
            try:
                functions = ffi.dlopen(path, _FLAGS)
                version = ffi.string(functions.TF_Version()).decode()
            except OSError as error:
                if os.path.exists(path):
                    outcome = _why_not(path, error)
                continue
            except ffi.error:
                outcome = f"{path} is not libtensorflow: it has no TF_Version"
                continue
            if version_tuple(version) >= OLDEST:
                return _Opened(functions, path, version)
            # Two TensorFlow builds cannot share a process, so the search ends here.
            raise _failure([*report, f"{place.label}: {path} is version {version}, too old"])
        report.append(f"{place.label}: {outcome}")
    raise _failure(report)


def _why_not(path: str, error: OSError) -> str:
    cause = dlopen_failure(error)
    # Python or NumPy has loaded the system's older copy of a library that this build brings along.
    if re.search(r"version `.*' not found", cause):
        return f"{cause}. Start Python with LD_LIBRARY_PATH={os.path.dirname(path)}"
    return cause


def _failure(report: list[str]) -> LibraryError:
    oldest = ".".join(map(str, OLDEST))
    names = ", ".join(search.file_names())
    searched = "".join(f"\n  {line}" for line in report)
    unset = f" and unset {search.VARIABLE}" if os.environ.get(search.VARIABLE) else ""
    return LibraryError(
        f"found no usable libtensorflow {oldest} or later ({names}). Searched:{searched}\n"
        f"Run 'pip install \"tensorflow>={oldest}\"'{unset}, "
        f"or set {search.VARIABLE} to the library's file."
    )


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


after_fork(_renew_lock)
