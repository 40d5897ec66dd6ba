"""No GPU is needed: stand-ins take the place of NVIDIA's libraries, in the wheels' layout."""

import importlib.metadata
import os
import re
from pathlib import Path

import pytest

import tfc
from tests.compiling import shared_library
from tests.support import run_python
from tfc.capi import cuda

FOLDERS = {folder for folder, _ in cuda.LIBRARIES}


def stand_in(folder, file, value):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "source.c").write_text(f"int copy = {value};")
    return shared_library(folder / "source.c", folder / file, f"-Wl,-soname,{file}")


def test_every_folder_on_the_wheels_run_path_is_covered():
    framework = Path(tfc.library_path()).with_name("libtensorflow_framework.so.2")
    text = framework.read_bytes() if framework.exists() else b""
    folders = {name.decode() for name in re.findall(rb"\$ORIGIN/\.\./nvidia/(\w+)/lib", text)}
    if not folders:
        pytest.skip("this libtensorflow is not a wheel built for CUDA")
    assert folders - {"cuda_nvcc", "nvshmem"} <= FOLDERS


def test_every_library_wheel_of_the_gpu_extra_is_covered():
    try:
        required = " ".join(importlib.metadata.requires("tensorflow"))
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs the tensorflow wheel")
    wheels = {name.replace("-", "_") for name in re.findall(r"nvidia-([\w-]+)-cu\d+", required)}
    # nvcc holds programs, which TensorFlow finds itself; nvshmem serves only XLA across machines.
    assert wheels - {"cuda_nvcc", "nvshmem"} == FOLDERS


def test_libraries_are_found_by_name_once_a_session_is_made(tmp_path):
    if not tfc.kernels("Conv2D", "GPU"):
        pytest.skip("this libtensorflow was built without GPU support")
    wheels, own = tmp_path / "nvidia", tmp_path / "own"
    stand_in(wheels / "cuda_nvrtc" / "lib", "libnvrtc.so.99", 1)
    stand_in(wheels / "curand" / "lib", "libcurand.so.99", 2)
    stand_in(own, "libcurand.so.99", 3)
    (wheels / "cufft" / "lib").mkdir(parents=True)
    (wheels / "cufft" / "lib" / "libcufft.so.99").write_text("damaged" * 20)
    code = """
        import ctypes, sys
        from tfc.capi import cuda
        from tfc.runtime import gpu
        cuda.DRIVER_FILES = (sys.executable,)
        tfc.Session(tfc.Graph())
        for name in "libnvrtc.so.99", "libcurand.so.99":
            print(ctypes.c_int.in_dll(ctypes.CDLL(name), "copy").value)
        print(*gpu.prepare(), "tensorflow" in sys.modules)
    """
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    result = run_python(code, env={"PYTHONPATH": path, "LD_LIBRARY_PATH": str(own)})
    assert result.stdout.split() == ["1", "3", "cufft", "False"]


def test_nothing_is_searched_or_opened_without_a_driver(monkeypatch):
    from tfc.runtime import gpu

    monkeypatch.setattr(cuda, "DRIVER_FILES", ())
    monkeypatch.setattr(cuda, "wheel_libraries", lambda: pytest.fail("searched"))
    assert gpu.prepare.__wrapped__() == {}
