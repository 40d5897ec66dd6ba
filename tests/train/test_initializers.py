import numpy as np
import pytest

import tfc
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


@pytest.mark.parametrize("shape", [(200, 300), (3, 3, 100, 50)])
@pytest.mark.parametrize(("name", "peer"), RANDOM.items())
def test_distribution_matches_keras(tf, name, peer, shape):
    theirs = getattr(pytest.importorskip("keras").initializers, peer)(seed=0)(shape).numpy()
    ours, points = getattr(init, name)(seed=0)(shape), [0.01, 0.1, 0.5, 0.9, 0.99]
    np.testing.assert_allclose(
        np.quantile(ours, points), np.quantile(theirs, points), atol=0.08 * theirs.std()
    )


@pytest.mark.parametrize("shape", [(6, 3), (3, 6)])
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
