import numpy as np
import pytest

from tests.support import evaluate
from tfc import train


@pytest.mark.parametrize("limit", [0.1, 2.0, 100.0])
def test_matches_tensorflow(g, tf, rng, limit):
    arrays = [rng.normal(size=shape).astype("f") for shape in [(3, 4), (5,), ()]]
    gradients = [g.constant(array) for array in arrays]
    joint, norm = tf.clip_by_global_norm([tf.constant(array) for array in arrays], limit)
    pairs = [
        (train.clip_by_global_norm(gradients, limit), joint),
        (train.clip_by_norm(gradients, limit), [tf.clip_by_norm(a, limit) for a in arrays]),
        (train.clip_by_value(gradients, limit), [np.clip(a, -limit, limit) for a in arrays]),
        ([train.global_norm(gradients)], [norm]),
    ]
    for ours, theirs in pairs:
        for a, b in zip(evaluate(ours), theirs, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-5)


@pytest.mark.parametrize("clip", [train.clip_by_global_norm, train.clip_by_norm])
def test_none_zero_and_half_precision(g, clip):
    assert clip([None], 1.0) == [None]
    missing, zero = evaluate(clip([None, g.constant([0.0, 0.0])], g.constant(1.0)))
    assert missing is None
    assert zero.tolist() == [0, 0]
    (large,) = evaluate(clip([g.constant(np.float16([3000, 4000]))], 5.0))
    np.testing.assert_allclose(large, [3, 4], rtol=1e-2)
