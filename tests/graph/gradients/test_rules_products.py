import numpy as np

from tests.support import evaluate


def test_a_few_rows_times_large_weights(g, rng):
    """This shape has a form of its own, too large for the finite-difference table."""
    rows, weights, seed = (rng.normal(size=shape) for shape in ((4, 300), (300, 256), (4, 256)))
    x, w = g.constant(rows), g.constant(weights)
    dx, dw = evaluate(g.add_gradients(x @ w, [x, w], g.constant(seed)))
    np.testing.assert_allclose(dx, seed @ weights.T, atol=1e-10)
    np.testing.assert_allclose(dw, rows.T @ seed, atol=1e-10)
