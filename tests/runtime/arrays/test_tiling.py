"""Running in tiles, and when XLA is paid for."""

import numpy as np
import pytest

import tfc
from tests.support import run_python
from tfc.runtime.arrays import tiling, xla


@pytest.fixture
def compiles(monkeypatch):
    """The list of the input shapes that were handed to XLA."""
    shapes, compiled = [], xla.add_compiled

    def recording(builder, inputs):
        shapes.append(inputs[0].shape)
        return compiled(builder, inputs)

    monkeypatch.setattr(xla, "add_compiled", recording)
    return shapes


def test_spans_have_one_length_and_cover_everything():
    for total in range(1, 40):
        for most in range(12):
            parts = [range(total)[s] for s in tiling.spans(total, tiling.evened(total, most))]
            assert len({len(part) for part in parts}) == 1
            assert len(parts[0]) <= max(most, 1)
            assert set().union(*parts) == set(range(total))


def test_photos_of_different_sizes_are_neither_compiled_nor_rebuilt(compiles, monkeypatch):
    graphs, prepared = [], tiling.tracing.prepare_builder
    monkeypatch.setattr(
        tiling.tracing, "prepare_builder", lambda *a, **k: graphs.append(1) or prepared(*a, **k)
    )
    for extra in [*range(12)] * 3:
        photo = np.zeros((1000 + 7 * extra, 1500 + extra, 3), "uint8")
        tfc.image.resize(photo, 64, like="pillow", fit="shorter_side")
    assert compiles == []
    assert len(graphs) <= 7


def test_a_large_shape_that_repeats_is_compiled_once(compiles):
    x = np.full((1001, 1003, 3), 7, "uint8")
    for _ in range(30):
        assert (tfc.image.resize(x, (31, 33), "bicubic", like="pillow") == 7).all()
    assert len(compiles) == 1


def test_without_xla_plain_ops_stand_in(compiles, monkeypatch, g):
    monkeypatch.setattr(xla, "available", lambda: False)
    config = tfc.nn.LRNConfig(1, 3.0, 1.0, 1.0)
    assert tfc.nn.lrn(np.ones((1, 1, 1)), config, jit=True).item() == 0.25
    tfc.nn.lrn(g.placeholder(tfc.float32, (1, 1, 1)), config, jit=True)
    assert compiles == []


@pytest.mark.parametrize("broken", [0, 3, 7])
def test_an_error_in_any_tile_reaches_the_caller(broken):
    x, result = np.ones((8, 1000), "f"), np.zeros((8, 1000), "f")
    x[broken] = np.nan
    parts = [tiling.Tile((row,), target) for row, target in zip(x, result, strict=True)]
    work = tiling.Work(lambda text, row: row.graph.check_numerics(row, text), "a bad row", parts)
    with pytest.raises(tfc.InvalidArgumentError, match="a bad row"):
        tiling.run(lambda _: work, tiling.Execution(threads=3), tiling.Compile.NEVER)


def test_it_still_works_at_exit_and_fails_cleanly_after_a_fork():
    result = run_python(
        """
        import atexit, os
        work = lambda: tfc.nn.lrn(np.ones((9, 999, 96), "f"), tfc.nn.LRNConfig(), threads=2).shape
        work()
        if not os.fork():
            try:
                work()
            except tfc.ForkError:
                print("refused", flush=True)
            os._exit(0)
        os.wait()
        atexit.register(lambda: print(work()))
        """
    )
    assert result.stdout.splitlines() == ["refused", "(9, 999, 96)"]
