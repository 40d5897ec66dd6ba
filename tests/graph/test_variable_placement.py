"""Variables go where their updates can run. This reads kernel registries, and needs no GPU."""

import numpy as np
import pytest

import tfc
from tests.support import evaluate
from tfc.graphdef.devices import parse_device
from tfc.runtime.whole_graph import needs_whole_graph

_OPTIMIZERS = [
    tfc.train.SGD,
    tfc.train.Momentum,
    tfc.train.Adagrad,
    tfc.train.Adadelta,
    tfc.train.RMSProp,
    lambda: tfc.train.RMSProp(centered=True),
    tfc.train.Adam,
]


@pytest.fixture
def gpu_build():
    if not tfc.kernels("ResourceApplyGradientDescent", "GPU"):
        pytest.skip("this libtensorflow has no GPU kernels")


def _has_gpu_kernel(op):
    options = tfc.kernels(op.type, "GPU") + tfc.kernels(op.type, "DEFAULT")
    return any(kernel.accepts(**op.attrs) for kernel in options)


@pytest.mark.parametrize("dtype", [tfc.bfloat16, tfc.float16, tfc.float32, tfc.float64])
def test_an_update_without_a_gpu_kernel_has_all_its_variables_on_the_cpu(gpu_build, g, dtype):
    for make in _OPTIMIZERS:
        make().apply_gradients([([1.0, 1.0], g.variable([1.0, 2.0], dtype))])
    updates = [op for op in g if op.type.startswith("ResourceApply")]
    # Half precision is updated in float32, and then assigned.
    assert len(updates) == (len(_OPTIMIZERS) if dtype.size > 2 else 0)
    updates += [op for op in g if op.type == "AssignVariableOp" and op.attrs["dtype"] is dtype]
    for op in updates:
        held = {parse_device(x.device).type for x in op.inputs if x.dtype is tfc.resource}
        assert held == {"CPU"} or (held == {None} and _has_gpu_kernel(op)), op
        assert dtype is tfc.bfloat16 or held == {None}, op


def test_the_default_device_yields_to_the_users_and_keeps_the_task(gpu_build, g):
    if any(k.accepts(T=tfc.bfloat16) for k in tfc.kernels("ResourceApplyGradientDescent", "GPU")):
        pytest.skip("this libtensorflow trains bfloat16 on GPUs")
    with g.device("gpu:0"):
        assert g.variable(1.0, tfc.bfloat16).device == "/device:GPU:0"
    with g.device("/job:ps/task:1"):
        assert g.variable(1.0, tfc.bfloat16).device == "/job:ps/task:1/device:CPU:*"
    assert g.variable(1.0, tfc.bfloat16, trainable=False).device == ""


def test_bfloat16_trains_with_an_optimiser_that_comes_after_the_first_run(g):
    w = g.variable([1.0, 2.0], tfc.bfloat16)
    with tfc.Session(g) as session:
        session.run(w.initializer)
        optimizer = tfc.train.Momentum(0.5)
        step = optimizer.apply_gradients([([1.0, 1.0], w)])
        session.run([v.initializer for v in optimizer.variables])
        session.run(step)
        assert session.run(w).astype(np.float32).tolist() == [0.5, 1.5]


@pytest.mark.parametrize("sparse", [True, False])
def test_the_placer_sees_an_update_that_only_a_cpu_can_run_from_the_start(g, sparse):
    w, velocity = g.variable([[1.0], [2.0]]), g.variable([[0.0], [0.0]])
    step = w.assign_add([[0.0], [-0.5]])
    if sparse:
        with g.device("cpu:1"):
            step = g.resource_sparse_apply_momentum(w, velocity, 0.5, [[1.0]], [1], 0.9)
    assert needs_whole_graph(tfc.SessionOptions(), g) == sparse
    with tfc.Session(g, cpu_devices=2, soft_placement=False) as session:
        session.run(g.initializer())
        session.run(step)
        assert session.run(w).tolist() == [[1], [1.5]]


def test_a_scatter_of_a_dtype_without_a_gpu_kernel_places_the_whole_graph(gpu_build, g):
    w = g.variable([1.0, 2.0], tfc.bfloat16, trainable=False)
    g.resource_scatter_add(w, [0], g.constant([1.0], tfc.bfloat16))
    assert not needs_whole_graph(tfc.SessionOptions(), g)
    words = g.variable(["a", "b"])
    scatter = g.resource_scatter_update(words, [0], ["c"])
    assert not _has_gpu_kernel(scatter) and needs_whole_graph(tfc.SessionOptions(), g)
    with g.control_dependencies(scatter):
        assert evaluate(words.read()).tolist() == [b"c", b"b"]
