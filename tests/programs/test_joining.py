"""What `run_batches` stacks, passes once and pads."""

import numpy as np
import pytest

import tfc
from tfc.programs.front import program_of

X = np.arange(18, dtype="f").reshape(6, 3)


def results(g, items, batch_size):
    """Return the outputs, and how many runs succeeded."""
    with tfc.load(g.to_bytes(), outputs="y") as model:
        runner, runs = program_of(model), []
        run = runner.run
        runner.run = lambda *arguments: (run(*arguments), runs.append(1))[0]
        found = [r.outputs["y"] for r in model.run_batches(items, batch_size, errors="raise")]
    return np.array(found).tolist(), len(runs)


@pytest.mark.parametrize("shape", [(), None])
def test_a_flag_is_passed_once(g, shape):
    x = g.placeholder(tfc.float32, (None, 3), name="x")
    flag = g.placeholder(tfc.bool, shape, name="is_training")
    plain, training = g.switch(x, flag)
    g.identity(g.merge([plain * 1, training * 2])[0], name="y")
    items = [{"x": row, "is_training": index >= 4} for index, row in enumerate(X)]
    assert results(g, items, 6) == ([*X[:4].tolist(), *(X[4:] * 2).tolist()], 2)
    assert results(g, {"x": X, "is_training": False}, 6) == (X.tolist(), 1)


def test_a_scalar_of_unknown_rank_is_whatever_the_graph_takes():
    for use in (lambda g, x: g.fill([3], x), lambda g, x: x[:, None]):
        g = tfc.Graph()
        x = g.placeholder(tfc.float32, (None, 3), name="x")
        g.mul(x, use(g, g.placeholder(tfc.float32, None, name="keep")), name="y")
        found, runs = results(g, [{"x": row, "keep": 0.5} for row in X], 6)
        assert found == (X / 2).tolist() and runs <= 2  # A trial, and the batch.


@pytest.mark.parametrize("batch_size", [1, 3, 4, 32])
@pytest.mark.parametrize("declared", [4, None])
def test_a_batch_size_that_is_part_of_the_graph(g, batch_size, declared):
    g.mul(g.reshape(g.placeholder(tfc.float32, (declared, 3), name="x"), [4, 3]), 2.0, name="y")
    assert results(g, X, batch_size)[0] == (X * 2).tolist()


def test_an_output_without_a_batch_axis_is_not_cut_into_rows(g):
    g.sum(g.placeholder(tfc.float32, (None, 3), name="x"), 0, name="y")
    with pytest.raises(tfc.InvalidArgumentError, match="one row for each"):
        results(g, X, 2)
