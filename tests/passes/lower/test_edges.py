"""Sizes, strides and moments at which LiteRT leaves its usual kernels."""

import os

import numpy as np
import pytest

import tfc
from tests.passes.lower.staging import compare, needs_litert
from tests.passes.lower.test_ops import weights
from tests.support import run_python

pytestmark = needs_litert


@pytest.mark.parametrize("kind", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("size", [None, 10])
@pytest.mark.parametrize(
    ("window", "strides"), [((2, 2), (3, 2)), ((3, 4), (5, 5)), ((1, 3), (2, 2))]
)
def test_a_pool_that_skips_pixels_keeps_infinity(kind, padding, size, window, strides):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, size, size, 4])
    y = getattr(g, kind)(x, [1, *window, 1], [1, *strides, 1], padding)
    images = [weights(2, n, size or n + 2, 4).copy() for n in ([size] if size else range(4, 11))]
    for image in images:
        image[0, 0, 1, 2] = np.inf
    compare([x], y, [[image] for image in images])


def test_a_product_over_nothing_is_zero():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, None, 16])
    attention = g.softmax(g.transpose(x[:, :, :1], [0, 2, 1]))
    outputs = [g.batch_mat_mul_v2(attention, x) + 1.0, g.batch_mat_mul_v2(x, x, adj_x=True)]
    lengths = (3, 0, 3, 0, 0)
    compare([x], outputs, [[weights(2, 3, 16)[:, :length]] for length in lengths])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_while_a_thread_compiles_answers(tmp_path):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, 64], name="x")
    g.softmax(g.relu(x @ weights(64, 64)), name="y")
    with tfc.load(g.to_bytes(), inputs=["x"], outputs=["y"]) as model:
        tfc.export_tflite(model, tmp_path / "model.tflite")
    code = """
        import os, signal, sys, threading, time

        def in_child(work):
            if not (child := os.fork()):
                signal.alarm(10)
                os._exit(work())
            return os.waitpid(child, 0)[1] != 0

        def call():
            return model(np.ones((2, 64), "f")).shape != (2, 64)

        def trial():  # XNNPACK sets itself up under a lock, once in each process.
            threading.Thread(target=call).start()
            time.sleep(step * 1e-4)
            return in_child(call)

        model = tfc.load(sys.argv[1])
        for step in range(30):
            assert not in_child(trial)
    """
    run_python(code, tmp_path / "model.tflite", env={"PYTHONWARNINGS": "ignore"})
