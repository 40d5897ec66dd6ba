import pickle
import re

import pytest

import tfc
from tests.support import evaluate
from tfc.capi import cuda, protos
from tfc.runtime import gpu


def error_for(device, **options):
    g = tfc.Graph()
    with g.device(device):
        y = g.constant(1.0, name="y")
    with pytest.raises(tfc.InvalidArgumentError, match=r"op 'y'.*device:CPU:0") as caught:
        evaluate(y, **options)
    return str(caught.value)


def test_the_devices_are_a_sequence_that_outlives_its_session():
    devices = tfc.list_devices(cpu_devices=3, gpu_devices=0)
    assert [device.type for device in devices] == ["CPU"] * 3
    assert devices[-1] == devices[1:][1] and devices[-1].name.endswith("/device:CPU:2")
    assert "cpu" in devices and "/CPU:2" in devices and devices[0] in devices
    assert "cpu:3" not in devices and "gpu" not in devices
    with pytest.raises(IndexError):
        devices[3]


def test_the_devices_are_those_of_python_tensorflow(tf):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        assert [d.name for d in tfc.list_devices()] == [d.name for d in session.list_devices()]


def test_a_missing_device_comes_with_its_remedy():
    assert "cpu_devices=3" in error_for("/cpu:2")
    assert "target=" in error_for("/job:worker/cpu:0")
    assert "gpu_devices=" in error_for("gpu", gpu_devices=0)


def test_a_missing_gpu_comes_with_its_likely_cause():
    if "gpu" in tfc.list_devices():
        pytest.skip("this machine has a GPU")
    assert error_for("gpu").endswith(gpu.likely_cause())


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"built": False}, "without GPU support"),
        ({"visible": "-1"}, "CUDA_VISIBLE_DEVICES='-1'"),
        ({"visible": ""}, "CUDA_VISIBLE_DEVICES=''"),
        ({"driver": False}, "No NVIDIA driver"),
        ({"failures": {"cudnn": "invalid ELF header"}}, "invalid ELF header"),
        ({"absent": "cudnn"}, r"missing \(cudnn\).*'gpu' extra"),
        ({}, "too old"),
    ],
)
def test_each_cause_is_told_apart(monkeypatch, facts, cause):
    libraries = {name: name for _, name in cuda.LIBRARIES if name != facts.get("absent")}
    monkeypatch.setattr(gpu, "_built_for_gpu", lambda: facts.get("built", True))
    monkeypatch.setattr(gpu, "prepare", lambda: facts.get("failures", {}))
    monkeypatch.setattr(cuda, "driver_present", lambda: facts.get("driver", True))
    monkeypatch.setattr(cuda, "wheel_libraries", lambda: libraries)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", facts.get("visible", "0"))
    assert re.search(cause, gpu.likely_cause())


def test_gpu_memory_grows_on_demand_by_default():
    assert tfc.SessionOptions().config.gpu_options.allow_growth


def test_an_op_without_a_kernel_breaks_no_session_of_a_loop(g):
    good = g.while_loop(lambda i: i < 3, lambda i: (i + 1,), (0,))[0]
    small = g.placeholder(tfc.qint8)
    other = tfc.Graph()
    other.import_graph_def(g.to_bytes())
    with tfc.Session(g) as session:
        with pytest.raises(tfc.UnimplementedError, match="AddN with T=qint8"):
            g.add_n([small, small])
        assert session.run(good) == 3
    other.add_n([other[small.name]] * 2)
    assert evaluate(other[good.name]) == 3


def test_whole_graph_decides_whether_an_unrelated_bad_op_matters(g):
    good = g.constant(1)
    small = g.placeholder(tfc.qint8)
    g.add_n([small, small])
    assert evaluate(good) == 1
    tuned = protos.ConfigProto()
    tuned.graph_options.rewrite_options.remapping = "OFF"
    copied = pickle.loads(pickle.dumps(tfc.SessionOptions(whole_graph=True)))
    for options in tuned, copied:
        with pytest.raises(tfc.Error, match="OpKernel"):
            evaluate(good, options=options)
    assert evaluate(good, options=tuned, whole_graph=False) == 1
