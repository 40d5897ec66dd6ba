"""Arrays that go through libtensorflow, and when XLA is used for them."""

import numpy as np
import pytest

import tfc
from tfc.runtime.arrays import execution, tracing, xla


@pytest.fixture
def compiles(monkeypatch):
    """The list of the input shapes that were handed to XLA."""
    shapes, compiled = [], xla.add_compiled

    def recording(builder, inputs):
        shapes.append(inputs[0].shape)
        return compiled(builder, inputs)

    monkeypatch.setattr(xla, "add_compiled", recording)
    return shapes


def test_images_of_different_sizes_are_neither_compiled_nor_rebuilt(compiles, monkeypatch):
    graphs, prepared = [], tracing.prepare_builder
    monkeypatch.setattr(
        tracing, "prepare_builder", lambda *a, **k: graphs.append(1) or prepared(*a, **k)
    )
    for extra in [*range(12)] * 3:
        image = np.zeros((100 + 7 * extra, 150 + extra, 3), "int32")
        tfc.image.resize(image, 16, like="pillow", fit="shorter_side")
    assert compiles == []
    assert 1 <= len(graphs) <= 7


def test_jit_compiles_a_shape_once(compiles):
    x = np.full((101, 103, 3), 7, "uint8")
    for _ in range(3):
        assert (tfc.image.resize(x, (31, 33), "bicubic", like="pillow", jit=True) == 7).all()
    assert len(compiles) == 1


def test_without_xla_plain_ops_stand_in(compiles, monkeypatch, g):
    monkeypatch.setattr(xla, "available", lambda: False)
    config = tfc.nn.LRNConfig(1, 3.0, 1.0, 1.0)
    assert tfc.nn.lrn(np.ones((1, 1, 1)), config, jit=True).item() == 0.25
    tfc.nn.lrn(g.placeholder(tfc.float32, (1, 1, 1)), config, jit=True)
    assert compiles == []


def test_a_large_batch_runs_a_few_items_at_a_time(monkeypatch, rng):
    x, config = rng.standard_normal((7, 5, 9)), tfc.nn.LRNConfig(alpha=0.5)
    expected = tfc.nn.lrn(x, config)
    monkeypatch.setattr(execution, "_RUN_BYTES", 4 * 9 * 8)
    np.testing.assert_allclose(tfc.nn.lrn_plain(x, x, config), expected, 1e-14)
