import pickle

import numpy as np
import pytest

import tfc
from tests.saved import session_of
from tfc.train import initializers as init

RANDOM = {
    "uniform": "RandomUniform",
    "normal": "RandomNormal",
    "truncated_normal": "TruncatedNormal",
    "glorot_uniform": "GlorotUniform",
    "glorot_normal": "GlorotNormal",
    "he_uniform": "HeUniform",
    "he_normal": "HeNormal",
    "orthogonal": "Orthogonal",
}


@pytest.mark.parametrize("name", RANDOM)
def test_a_seed_fixes_a_series_of_different_arrays(name):
    make = getattr(init, name)
    one, two = make(seed=3), make(seed=3)
    first, second = one((4, 5)), one((4, 5))
    assert (first.dtype, first.shape) == (np.float32, (4, 5))
    np.testing.assert_array_equal([first, second], [two((4, 5)), two((4, 5))])
    for other in (second, make(seed=4)((4, 5)), make()((4, 5))):
        assert not np.array_equal(first, other)
    assert one((0, 2), tfc.float64).dtype == np.float64


@pytest.mark.parametrize("shape", [(200, 300), (512, 520), (3, 3, 100, 50)])
@pytest.mark.parametrize(("name", "peer"), RANDOM.items())
def test_distribution_matches_keras(tf, name, peer, shape):
    theirs = getattr(pytest.importorskip("keras").initializers, peer)(seed=0)(shape).numpy()
    ours, points = getattr(init, name)(seed=0)(shape), [0.01, 0.1, 0.5, 0.9, 0.99]
    np.testing.assert_allclose(
        np.quantile(ours, points), np.quantile(theirs, points), atol=0.08 * theirs.std()
    )


@pytest.mark.parametrize("shape", [(6, 3), (3, 6), (64, 4096)])
def test_orthogonal(shape):
    singular = np.linalg.svd(init.orthogonal(2.0, seed=0)(shape), compute_uv=False)
    np.testing.assert_allclose(singular, 2, rtol=1e-5)


def test_constants_and_scalars():
    assert init.zeros()([2]).tolist() == [0, 0]
    assert init.ones()((), tfc.int32) == 1
    assert init.constant([1, 2])((2, 2)).tolist() == [[1, 2], [1, 2]]
    assert all(abs(init.truncated_normal(0, 1, seed)(())) <= 2 for seed in range(100))


@pytest.mark.parametrize(
    "make",
    [
        lambda: init.uniform(1, 0),
        lambda: init.normal(stddev=-1),
        lambda: init.orthogonal()((3,)),
        lambda: init.he_normal()((3, None)),
        lambda: init.he_normal()((3,), tfc.int32),
        lambda: init.constant([1, 2, 3])((2,)),
    ],
)
def test_mistakes(make):
    with pytest.raises(tfc.InvalidArgumentError):
        make()


LARGE = (4096, 64)


@pytest.mark.parametrize("dtype", [tfc.float32, tfc.bfloat16, tfc.float64])
@pytest.mark.parametrize("name", [*RANDOM, "ones"])
def test_a_large_value_is_ops_that_give_the_array_in_every_session(g, name, dtype):
    one, two = (getattr(init, name)(**{"seed": 3} if name in RANDOM else {}) for _ in range(2))
    weights = [g.variable(one(LARGE, dtype)) for _ in range(2)]
    assert len(g.to_bytes()) < 10_000
    assert {(w.shape, w.dtype) for w in weights} == {(LARGE, dtype)}
    expected = [np.asarray(two(LARGE, dtype)) for _ in weights]
    assert np.array_equal(*expected) == (name == "ones")
    for threads in (1, 2):
        with tfc.Session(g, threads=threads) as session:
            session.run(g.initializer())
            np.testing.assert_allclose(np.float64(session.run(weights)), np.float64(expected), 0, 0)


def test_a_large_value_is_still_an_array(g):
    table = init.normal(seed=0)(LARGE)
    before = np.array(table)
    assert np.array_equal(2 * table.T, (before + table).T) and table.std() == before.std()
    assert np.array_equal(pickle.loads(pickle.dumps(table)), before)
    table[0] = before[0] = 0
    table *= 3
    padded = init.normal(seed=0)(LARGE)
    padded[0] = 0
    almost = np.zeros(LARGE, "f")
    almost[9, 9] = -0.0
    wide = g.variable(init.normal(seed=0)(LARGE), tfc.float64)
    variables = [g.variable(table), g.variable(padded), g.variable(almost), wide]
    with session_of(g) as session:
        found = session.run(variables)
    np.testing.assert_array_equal(found[:2], [before * 3, before])
    assert np.signbit(found[2]).sum() == 1 and np.array_equal(found[3][1:], before[1:])
