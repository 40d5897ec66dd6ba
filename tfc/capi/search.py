"""Where libtensorflow may be, in the order in which the places are tried."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

VARIABLE = "TFC_LIBRARY"

# The C API is in the `_cc` library of wheels, and in the plain one of standalone builds.
_FILE_NAMES = {
    "linux": ("libtensorflow.so.2", "libtensorflow.so", "libtensorflow_cc.so.2"),
    "darwin": ("libtensorflow.2.dylib", "libtensorflow.dylib", "libtensorflow_cc.2.dylib"),
    "win32": (
        "tensorflow.dll",
        "tensorflow_cc.dll",
        os.path.join("python", "_pywrap_tensorflow_common.dll"),
        os.path.join("python", "_pywrap_tensorflow_internal.pyd"),
    ),
}
_SYSTEM_FOLDERS = {"linux": ("/usr/local/lib",), "darwin": ("/usr/local/lib", "/opt/homebrew/lib")}


class Location(NamedTuple):
    """One place to look: what it is called in an error, and the files there to try."""

    label: str
    paths: tuple[str, ...]


def file_names() -> tuple[str, ...]:
    """Return the library's possible file names on this platform."""
    return _FILE_NAMES.get(sys.platform, _FILE_NAMES["linux"])


def wheel_folder() -> str | None:
    """Return the folder of the installed `tensorflow` package, without importing it."""
    try:
        spec = importlib.util.find_spec("tensorflow")
    except (ImportError, ValueError):
        spec = None
    # A host may have blocked or stubbed the name in sys.modules.
    spec = spec or importlib.machinery.PathFinder.find_spec("tensorflow")
    return next(iter(spec.submodule_search_locations or ()), None) if spec else None


def places() -> Iterator[Location]:
    """Yield the places to search. TFC_LIBRARY, when set, is the only one."""
    chosen = os.path.expanduser(os.environ.get(VARIABLE, ""))
    if chosen:
        label = f"{VARIABLE}={chosen}"
        if os.path.isdir(chosen):
            yield _in_folders(label, chosen, os.path.join(chosen, "lib"))
        else:
            yield Location(label, (os.path.abspath(chosen) if os.path.exists(chosen) else chosen,))
        return
    wheel = wheel_folder()
    if wheel:
        yield _in_folders(f"the tensorflow wheel in {wheel}", wheel)
    else:
        yield Location("a tensorflow wheel (none is installed)", ())
    below = ("Library", "bin") if sys.platform == "win32" else ("lib",)
    prefixes = dict.fromkeys(filter(None, (os.environ.get("CONDA_PREFIX"), sys.prefix)))
    folders = [os.path.join(prefix, *below) for prefix in prefixes]
    for folder in (*folders, *_SYSTEM_FOLDERS.get(sys.platform, ())):
        yield _in_folders(folder, folder)
    yield Location("the system's library path", tuple(n for n in file_names() if os.sep not in n))


def _in_folders(label: str, *folders: str) -> Location:
    paths = (os.path.abspath(os.path.join(f, name)) for f in folders for name in file_names())
    return Location(label, tuple(path for path in paths if os.path.isfile(path)))
