"""Sizes that are an int where the graph knows them, and a tensor where it does not."""

import numpy as np
import pytest

import tfc
from tfc.arrays import sizes

SHAPE = (2, 3, 1, 2, 4, 2)
VALUES = np.random.default_rng(0).normal(size=SHAPE).astype("f")
PARTLY = (None, 3, 1, None, 4, 2)


def evaluate(x, results):
    with tfc.Session(x.graph) as session:
        return session.run([x.graph.convert(y) for y in results], {x: VALUES})


@pytest.mark.parametrize("stated", [SHAPE, PARTLY, None])
def test_sizes_are_the_same_however_much_is_known(g, stated):
    x = g.placeholder("f", stated)
    found = [sizes.dims(x, 6), sizes.shape_of(x), [sizes.dim(x, axis) for axis in range(-6, 0)]]
    assert [tuple(each) for each in evaluate(x, found)] == [SHAPE] * 3
    others = [sizes.rank_of(x), sizes.dim(x, g.constant(-2)), sizes.larger(sizes.dim(x, 0), 3)]
    assert evaluate(x, others) == [6, 4, 3]


def test_known_sizes_add_no_op(g):
    x = g.placeholder("f", PARTLY)
    assert (sizes.rank_of(x), sizes.dim(x, -2), sizes.larger(sizes.dim(x, 1), 2)) == (6, 4, 3)
    assert len(list(g)) == 1


@pytest.mark.parametrize("stated", [SHAPE, PARTLY])
@pytest.mark.parametrize("axes", [-1, 0, (1, 4), (-1, -2), tuple(range(6))])
def test_an_op_of_the_last_axis_works_over_any(g, stated, axes):
    x = g.placeholder("f", stated)
    y = sizes.over_axes("Softmax", x, axes)
    expected = np.exp(VALUES) / np.exp(VALUES).sum(axes, keepdims=True)
    assert y.shape == stated
    np.testing.assert_allclose(evaluate(x, [y])[0], expected, rtol=1e-5)
