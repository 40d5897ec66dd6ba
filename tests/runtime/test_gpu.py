"""What tfc decides where it expects a GPU. The GPU is pretended; all ops run on the CPU."""

import os
import warnings

import numpy as np
import pytest

import tfc
from tfc.capi import cuda
from tfc.runtime import gpu, switches
from tfc.runtime.arrays import xla


@pytest.fixture(autouse=True)
def pretend(monkeypatch):
    monkeypatch.setattr(gpu, "is_expected", lambda: True)
    monkeypatch.setattr(gpu, "_fixed_memory_settings", {})
    monkeypatch.setattr(xla, "_failed_devices", set())


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    folder = tmp_path / "nvidia" / "cuda_nvcc"
    (folder / "nvvm" / "libdevice").mkdir(parents=True)
    monkeypatch.setattr(cuda, "_wheel_roots", lambda: [str(folder.parent)])
    return folder


@pytest.mark.parametrize(
    ("first", "second", "late"),
    [
        ({}, {"gpu_memory_fraction": 0.5}, "gpu_memory_fraction=0.5"),
        ({}, {"gpu_memory_growth": False}, "gpu_memory_growth=False"),
        ({"gpu_memory_growth": False}, {"gpu_memory_growth": True}, "gpu_memory_growth=True"),
        ({"gpu_memory_fraction": 0.5}, {"gpu_memory_fraction": 0.5}, None),
        ({"gpu_memory_fraction": 0.5, "gpu_memory_growth": False}, {}, None),
        ({"gpu_devices": 0}, {"gpu_memory_fraction": 0.5}, None),
    ],
)
def test_a_memory_setting_that_comes_too_late_is_reported(first, second, late, g):
    tfc.Session(g, **first).close()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tfc.Session(g, tfc.SessionOptions(**second)).close()
    assert [str(w.message).split()[0] for w in caught] == ([late] if late else [])
    assert all(w.filename == __file__ for w in caught)


@pytest.mark.parametrize(("device", "on_gpu"), [(None, True), ("/job:a", True), ("cpu", False)])
def test_no_device_means_the_gpu(device, on_gpu, g):
    x = g.placeholder(tfc.float32, (1, 8, 8, 9))
    with g.device(device):
        tfc.nn.lrn(x, tfc.nn.LRNConfig())
        tfc.image.resize(x, (3, 3), "lanczos3")
    types = {op.type for op in g}
    assert ("LRN" in types, "ScaleAndTranslate" not in types) == (on_gpu, on_gpu)


def test_a_function_compiled_for_the_cpu_keeps_the_cpus_ops(g):
    tfc.nn.lrn(g.placeholder(tfc.float32, (1, 8, 8, 9)), tfc.nn.LRNConfig(), jit=True, device="cpu")
    (function,) = g.to_graph_def().library.function
    assert "LRN" not in {node.op for node in function.node_def}


def test_the_sum_that_picks_pixels_is_pinned_to_a_cpu_on_any_machine(g, monkeypatch):
    monkeypatch.setattr(gpu, "is_expected", lambda: False)
    tfc.image.resize(g.placeholder(tfc.uint8, (None, None, 3)), (3, 3), "nearest", "pillow")
    assert {op.device for op in g if op.type == "Cumsum"} == {"/device:CPU:0"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "--xla_gpu_cuda_data_dir={}"),
        ("--xla_dump_to=a", "--xla_dump_to=a --xla_gpu_cuda_data_dir={}"),
        ("--xla_gpu_cuda_data_dir=/own", "--xla_gpu_cuda_data_dir=/own"),
        ("flags.txt", "flags.txt"),
    ],
)
def test_xla_is_told_where_the_wheel_is(before, after, compiler, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", before)
    switches.set_up_cuda()
    assert os.environ["XLA_FLAGS"] == after.format(compiler)


def test_a_graph_is_compiled_for_a_gpu_only_if_there_is_a_compiler(compiler, monkeypatch):
    def is_compiled():
        g = tfc.Graph()
        tfc.nn.lrn(g.placeholder(tfc.float32, (64, 1024, 64)), tfc.nn.LRNConfig())
        return bool(g.to_graph_def().library.function)

    monkeypatch.setattr(gpu, "_CUDA_FOLDERS", ())
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    assert is_compiled()
    (compiler / "nvvm" / "libdevice").rmdir()
    assert not is_compiled()


def test_plain_ops_stand_in_where_xla_cannot_compile(monkeypatch):
    attempts = []

    def failing(builder, inputs):
        attempts.append(builder)
        raise tfc.InternalError("libdevice not found")

    monkeypatch.setattr(xla, "add_compiled", failing)
    double = tfc.traced(lambda x: x * 2, jit=True)
    with pytest.warns(RuntimeWarning, match="libdevice"):
        assert double(np.float32(2)) == 4
    assert (double(np.float32(3)), len(attempts)) == (6, 1)
    with pytest.raises(tfc.InternalError):
        tfc.traced(abs, jit=True, device="cpu")(1.0)
