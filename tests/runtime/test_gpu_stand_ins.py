"""What tfc asks of a driver and of its devices. Both are pretended; there is no GPU."""

import ctypes

import numpy as np
import pytest

import tfc
from tests.compiling import shared_library
from tests.support import run_python
from tfc.capi import cuda
from tfc.handles import dlpack
from tfc.runtime import gpu
from tfc.runtime.eager import importing

GPU = "/job:localhost/replica:0/task:0/device:GPU:0"
DRIVER = """
int depth, waits, status;
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDevicePrimaryCtxRetain(void** context, int device) { *context = &depth; depth++; return 0; }
int cuCtxPushCurrent_v2(void* context) { depth++; return context != &depth; }
int cuCtxSynchronize(void) { waits += depth == 2; return status; }
int cuCtxPopCurrent_v2(void** context) { depth--; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { depth--; return 0; }
"""


@pytest.fixture
def driver(tmp_path, monkeypatch):
    if "gpu" in tfc.list_devices():
        pytest.skip("this machine has a GPU")
    (tmp_path / "driver.c").write_text(DRIVER)
    path = str(shared_library(tmp_path / "driver.c", tmp_path / "libdriver.so"))
    monkeypatch.setattr(cuda, "DRIVER_LIBRARY", path)
    return path


@pytest.fixture
def context():
    with tfc.Context(gpu_devices=0) as context, context.as_default():
        context._device_names.append(GPU)
        yield context


def test_a_driver_alone_is_no_gpu_and_asking_starts_nothing(driver):
    code = f"""
import tfc
from tfc.capi import cuda
from tfc.runtime import gpu, process
cuda.DRIVER_FILES, cuda.DRIVER_LIBRARY, gpu._built_for_gpu = [{driver!r}], {driver!r}, lambda: True
print(gpu.likely_device_type(""), gpu._answers, process._started)
"""
    assert run_python(code).stdout.strip() == "CPU [False] False"


def test_the_first_session_answers_without_a_child(driver, monkeypatch, g):
    monkeypatch.setattr(gpu, "_is_possible", lambda: True)
    monkeypatch.setattr(gpu, "_answers", [])
    monkeypatch.delattr(gpu, "_ask_a_child")
    tfc.Session(g, gpu_devices=0).close()
    assert not gpu._answers
    tfc.Session(g).close()
    assert not gpu.is_expected()


@pytest.mark.parametrize("status", [0, 1])
def test_a_gpus_memory_is_borrowed_only_after_its_work_is_done(
    driver, context, monkeypatch, status
):
    class OnGpu:
        def __dlpack__(self):
            return dlpack.export(tfc.empty(4, "f"), tfc.float32, (2, 0), None, copied=False)

    def variable(name):
        return ctypes.c_int.in_dll(ctypes.CDLL(driver), name)

    seen, variable("status").value = [], status
    monkeypatch.setattr(
        importing, "_reader", lambda: lambda *_: seen.append(variable("waits").value)
    )
    with pytest.raises(BufferError):
        tfc.eager.from_dlpack(OnGpu(), copy=False)
    assert (seen, variable("depth").value) == ([] if status else [1], 0)


def test_strings_stay_on_the_host(context):
    with tfc.eager.device("gpu"):
        scoped = tfc.TensorHandle(["a", "b"])
    for text in scoped, tfc.TensorHandle(np.array(["a", "b"]), device="gpu"):
        assert text.device.endswith("CPU:0") and (text + text).tolist() == [b"aa", b"bb"]
