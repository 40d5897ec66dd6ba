"""Image and LRN builders under device scopes."""

from functools import cache, partial

import numpy as np
import pytest

import tfc
from tests.image.peers import CONVENTIONS
from tests.support import evaluate

PIXELS, FLOATS = ("uint8", "float32"), ("float16", "float32", "float64")
BUILDERS = {
    **{
        name: (partial(tfc.image.resize, size=(5, 9), **options), 4, PIXELS)
        for name, options in CONVENTIONS.items()
    },
    "pad": (partial(tfc.image.resize, size=(5, 9), like="pillow", fit="pad"), 3, PIXELS),
    "crop": (partial(tfc.image.resize, size=(5, 9), like="pillow", fit="crop"), 3, PIXELS),
    "to_float": (tfc.image.to_float, 3, ("uint8",)),
    "repeat": (lambda x: tfc.image.resize_volumes(x, 2, 1, 3), 5, PIXELS),
    "trilinear": (partial(tfc.image.resize_3d, size=(3, 9, 4)), 5, FLOATS),
    "labels": (
        partial(tfc.image.resize_3d, size=(3, 9, 4), method="labels"),
        5,
        ("uint8", "int32"),
    ),
    "lrn": (partial(tfc.nn.lrn, config=tfc.nn.LRNConfig()), 4, FLOATS),
    "lrn-even": (partial(tfc.nn.lrn, config=tfc.nn.LRNConfig(4, beta=0.6)), 3, FLOATS),
    "lrn_grad": (lambda x: tfc.nn.lrn_grad(x, x, tfc.nn.LRNConfig()), 4, FLOATS),
}


@cache
def gpu_kernels(op_type):
    return [k for k in tfc.kernels(op_type) if k.device_type in ("GPU", "DEFAULT")]


def has_gpu_kernel(op):
    kernels = gpu_kernels(op.type)
    attrs = {name: op.get_attr(name) for name in {n for k in kernels for n in k.constraints}}
    return any(k.accepts(**attrs) for k in kernels)


@pytest.mark.parametrize("name", BUILDERS)
def test_every_op_under_a_gpu_scope_has_a_gpu_kernel(name, g):
    if not gpu_kernels("Conv2D"):
        pytest.skip("this libtensorflow was built without GPU kernels")
    builder, rank, dtypes = BUILDERS[name]
    for dtype in dtypes:
        for size in (7, None):
            x = g.placeholder(dtype, (size,) * rank)
            with g.device("/gpu:0"):
                assert "GPU" in builder(x).device
    on_gpu = [op for op in g if "GPU" in op.device]
    assert {f"{op.type} {op[0].dtype}" for op in on_gpu if not has_gpu_kernel(op)} == set()


@pytest.mark.parametrize("name", ["pillow-nearest", "tensorflow-lanczos3", "crop", "repeat", "lrn"])
def test_ops_follow_the_scope_to_a_second_cpu(name, g, rng):
    builder, rank, _ = BUILDERS[name]
    x, value = g.placeholder(tfc.float32, (None,) * rank), rng.random((4,) * rank, "f")
    with g.device("/cpu:1"):
        y = builder(x)
    assert {op.device for op in g.operations[1:]} == {"/device:CPU:1"}
    np.testing.assert_allclose(evaluate(y, {x: value}, cpu_devices=2), builder(value), atol=1e-5)


def test_arrays_run_on_the_device_that_is_named(rng):
    x = rng.random((4, 4), "f")
    expected = tfc.image.resize(x, (3, 3))
    np.testing.assert_array_equal(tfc.image.resize(x, (3, 3), device="/cpu:1"), expected)
    with pytest.raises(tfc.Error, match="GPU:99"):
        tfc.image.resize(x, (3, 3), device="/gpu:99")


@pytest.mark.gpu
@pytest.mark.parametrize("name", BUILDERS)
def test_a_gpu_gives_the_cpus_numbers(name, rng):
    builder, rank, dtypes = BUILDERS[name]
    for dtype in dtypes:
        x = (rng.random((7,) * rank) * 200).astype(dtype)
        result = tfc.traced(builder, device="/gpu:0")(x)
        tolerance = 1 if x.dtype.itemsize <= 2 else 0.02
        np.testing.assert_allclose(result.astype("d"), builder(x), atol=tolerance)
