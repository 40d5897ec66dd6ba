"""Finding and opening libLiteRt, and the one environment in which all models are compiled."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from tfc.errors import InternalError, LibraryError
from tfc.lite._ffi import ffi as ffi
from tfc.scoped_effects import after_fork, holding_forks_back, muted_c_stderr

# The C API and the names of its options change between releases, without a word.
_RELEASE = "2.4."
_FILE = {"win32": "libLiteRt.dll", "darwin": "libLiteRt.dylib"}.get(sys.platform, "libLiteRt.so")
_ONLY_CPU, _ONLY_SILENCE = (24, (2, 1)), (25, (2, 4))

_opening = threading.Lock()


class Installation(NamedTuple):
    path: str
    version: str


class Library(NamedTuple):
    api: Any
    libc: Any
    environment: Any


@cache
def installation() -> Installation | None:
    """Return the libLiteRt that tfc can use, if there is one. This opens nothing."""
    spec = importlib.util.find_spec("ai_edge_litert")  # Importing it would open more libraries.
    if spec is None or spec.origin is None:
        return None
    folder, prefix = os.path.dirname(spec.origin), "ai_edge_litert-"
    for name in os.listdir(os.path.dirname(folder)):
        if name.startswith(prefix + _RELEASE) and os.path.isfile(os.path.join(folder, _FILE)):
            version = name.removeprefix(prefix).removesuffix(".dist-info")
            return Installation(os.path.join(folder, _FILE), version)
    return None


def opened() -> Library:
    """Return the library. Raises `LibraryError` if it is not installed or does not open."""
    with _opening:
        return _open()


@cache
def _open() -> Library:
    if (found := installation()) is None:
        raise LibraryError(
            f"LiteRT is not installed. Run: pip install 'ai-edge-litert=={_RELEASE}*'"
        )
    try:
        # It leaves a function to be called at exit, which is after cffi would have closed it.
        api = ffi.dlopen(found.path, getattr(os, "RTLD_NODELETE", 0))
    except OSError as error:
        raise LibraryError(f"cannot open {found.path}: {error}") from None
    options = ffi.new("EnvironmentOption[]", [_ONLY_CPU, _ONLY_SILENCE])
    environment = created(api.LiteRtCreateEnvironment, len(options), options)
    library = Library(api, ffi.dlopen("ucrtbase" if os.name == "nt" else None), environment)
    _let_it_greet(library)
    return library


def created(create: Callable[..., int], *arguments: Any) -> Any:
    """Return the handle that a function gives through its last parameter."""
    handle = ffi.new("void **")
    if status := create(*arguments, handle):
        raise InternalError(f"LiteRT failed with status {status}")
    return handle[0]


def compile_model(library: Library, model: Any, cpu: str, runtime: str) -> Any:
    """Return a compiled model, or None if LiteRT refuses. The options are TOML."""
    api, libc = library.api, library.libc
    options = ffi.gc(created(api.LiteRtCreateOptions), api.LiteRtDestroyOptions)
    api.LiteRtSetOptionsHardwareAccelerators(options, 1)
    for name, text in ((b"cpu_options", cpu), (b"runtime_options_string", runtime)):
        copy, free = libc.strdup(os.fsencode(text)), ffi.addressof(libc, "free")
        api.LiteRtAddOpaqueOptions(
            options, created(api.LiteRtCreateOpaqueOptions, name, copy, free)
        )
    handle = ffi.new("void **")
    with holding_forks_back():
        failed = api.LiteRtCreateCompiledModel(library.environment, model, options, handle)
    return None if failed else handle[0]


def return_memory() -> None:
    """Have glibc give what is free back to the system."""
    if _open.cache_info().currsize and (trim := getattr(_open().libc, "malloc_trim", None)):
        trim(0)


def _let_it_greet(library: Library) -> None:
    """The first XNNPACK delegate of a process prints a line at every log level, so make it here."""
    from tfc.lite.flatbuffer import Flatbuffer

    graph = {"tensors": [{"shape": [1]}], "inputs": [0], "outputs": [0], "operators": []}
    data = bytes(Flatbuffer({"version": 3, "codes": [], "subgraphs": [graph], "buffers": [{}]}))
    api = library.api
    model = created(api.LiteRtCreateModelFromBuffer, library.environment, data, len(data))
    with muted_c_stderr(library.libc):
        compiled = compile_model(library, model, "num_threads = 1", "error_reporter_mode = 2")
    if compiled is None:
        raise LibraryError("LiteRT cannot compile for this CPU")
    api.LiteRtDestroyCompiledModel(compiled)
    api.LiteRtDestroyModel(model)


def _renew_lock() -> None:
    global _opening
    _opening = threading.Lock()


after_fork(_renew_lock)
