"""The same input gives the same output on every call, whatever came in between."""

import sys

import numpy as np
import pytest

import tfc
from tfc.image import resize, resize_3d, resize_volumes
from tfc.runtime import denormals

PHOTO = (1080, 1920, 3)
JOBS = {
    "pillow-bilinear": (PHOTO, "uint8", lambda x: resize(x, (224, 224), like="pillow")),
    "pillow-bicubic": (PHOTO, "uint8", lambda x: resize(x, (224, 224), "bicubic", "pillow")),
    "torch-bicubic": (PHOTO, "uint8", lambda x: resize(x, (99, 99), "bicubic", "torch")),
    "floats": ((8, 32, 32, 3), "f", lambda x: resize(x, (224, 224))),
    "trilinear": ((1, 32, 32, 32, 4), "f", lambda x: resize_3d(x, (60, 60, 60))),
    "repeat": ((1, 32, 32, 32, 4), "f", lambda x: resize_volumes(x, 2, 2, 2)),
    "lrn": ((1, 55, 55, 128), "f", lambda x: tfc.nn.lrn(x, tfc.nn.LRNConfig())),
    "lrn-batch": ((2, 55, 55, 96), "f", lambda x: tfc.nn.lrn(x, tfc.nn.LRNConfig())),
}


@pytest.mark.parametrize("name", JOBS)
def test_builders(name, rng):
    shape, dtype, job = JOBS[name]
    x = (rng.random(shape, "f") * 256).astype(dtype)
    first = job(x)
    assert [call for call in range(25) if not np.array_equal(job(x), first)] == []


@pytest.mark.parametrize("method", ["nearest", "bicubic", "lanczos3"])
def test_the_kernel_and_xla_agree(method, rng):
    for height, width, *size in rng.integers(5, 200, (2, 4)):
        x = rng.integers(0, 256, (height, width, 3), "uint8")
        plain, compiled = (resize(x, size, method, "pillow", jit=jit) for jit in (False, True))
        np.testing.assert_array_equal(plain, compiled)


def test_a_traced_shape_stays_with_the_graph_that_first_served_it():
    left_open = tfc.traced(lambda x: x.shape.count(None), cache_size=2)
    shapes = [(1, 1), (2, 1), (2, 2), (3, 1), (3, 3)]
    answers = [[int(left_open(np.ones(shape))) for shape in shapes] for _ in range(3)]
    assert answers == [[0, 1, 2, 1, 2]] * 3


@pytest.mark.parametrize("can_flush", [True, False])
def test_both_executors_flush_denormals(can_flush, g, monkeypatch):
    if not can_flush:
        monkeypatch.setattr(denormals, "_control", lambda: None)
    x, tiny = g.placeholder(tfc.float32, (4,)), np.full(4, 1e-39, "f")
    y = x * 1e30
    with tfc.Session(g) as session:
        call = session.prepare(x, y)
        results = [call(tiny) for _ in range(25)] + [session.run(y, {x: tiny}) for _ in range(25)]
        np.testing.assert_array_equal(results, [call(tiny, timeout=60)] * 50)


def test_the_callers_arithmetic_is_left_as_it_was(g):
    x = g.placeholder(tfc.float32, ())
    call = tfc.Session(g).prepare(x, g.check_numerics(x, "bad"))
    call(1.0)
    assert sys.float_info.min / 2 > 0
    with pytest.raises(tfc.InvalidArgumentError):
        call(np.nan)
    assert sys.float_info.min / 2 > 0
