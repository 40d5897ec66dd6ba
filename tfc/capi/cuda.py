"""The NVIDIA driver, and the CUDA libraries that the `gpu` extra installs as wheels.

libtensorflow opens CUDA's libraries by bare name. Its run path reaches some of the wheels, and only
those beside the `tensorflow` folder. A library that is open already is found wherever it lies.
"""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Iterator

from tfc.capi.loader import dlopen_failure, ffi

# The folder below `nvidia` and the library in its `lib`. Each needs only those before it.
LIBRARIES = (
    ("cuda_runtime", "cudart"),
    ("nvjitlink", "nvJitLink"),
    ("cuda_nvrtc", "nvrtc"),
    ("cuda_cupti", "cupti"),
    ("cublas", "cublasLt"),
    ("cublas", "cublas"),
    ("cufft", "cufft"),
    ("curand", "curand"),
    ("cusparse", "cusparse"),
    ("cusolver", "cusolver"),
    ("cudnn", "cudnn"),
    ("nccl", "nccl"),
)
# The second is how WSL shows a GPU.
DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")
DRIVER_LIBRARY = "libcuda.so.1"


def driver_present() -> bool:
    """Whether this machine, or this container, can reach an NVIDIA driver."""
    return any(map(os.path.exists, DRIVER_FILES))


def wheel_libraries() -> dict[str, str]:
    """Return the file of each installed library by its short name, in the order to open them."""
    roots = _wheel_roots()
    found: dict[str, str] = {}
    for folder, name in LIBRARIES:
        for root in roots:
            for path in _versions(os.path.join(root, folder, "lib"), name):
                found.setdefault(name, path)
    return found


def wheel_compiler_folder() -> str | None:
    """Return the folder of the wheel with `ptxas` and `libdevice`, which XLA compiles with."""
    folders = (os.path.join(root, "cuda_nvcc") for root in _wheel_roots())
    return next(filter(has_libdevice, folders), None)


def has_libdevice(folder: str) -> bool:
    """Whether a CUDA installation has the math library that XLA links into its GPU code."""
    return os.path.isdir(os.path.join(folder, "nvvm", "libdevice"))


def preload() -> dict[str, str]:
    """Open the wheels' libraries. Return the reason for each one that could not be opened."""
    failures = {}
    for name, path in wheel_libraries().items():
        # By name first: a copy that the host has opened, or put on its library path, must win.
        if open_library(os.path.basename(path)) and (reason := open_library(path)):
            failures[name] = reason
    return failures


def synchronize(ordinal: int) -> bool:
    """Wait for all that any library of this process has queued on a GPU. False if that fails."""
    import ctypes

    try:
        driver = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return False
    device, context = ctypes.c_int(), ctypes.c_void_p()
    if driver.cuDeviceGet(ctypes.byref(device), ordinal):
        return False
    # CUDA's runtime, and so every array library, works in the device's primary context.
    if driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device):
        return False
    if not (failed := driver.cuCtxPushCurrent_v2(context)):
        failed = driver.cuCtxSynchronize()
        driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(device)
    return not failed


def _wheel_roots() -> list[str]:
    try:
        spec = importlib.util.find_spec("nvidia")
    except (ImportError, ValueError):
        return []
    return list(spec.submodule_search_locations or ()) if spec else []


def _versions(folder: str, name: str) -> Iterator[str]:
    for file in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        if re.fullmatch(rf"lib{name}\.so\.\d+", file):
            yield os.path.join(folder, file)


def open_library(path: str) -> str | None:
    """Open a library for good, or return why that fails."""
    try:
        ffi.dlopen(path, os.RTLD_LAZY | os.RTLD_LOCAL | os.RTLD_NODELETE)
    except OSError as error:
        return dlopen_failure(error)
    return None
