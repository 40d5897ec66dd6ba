"""A resize that ends in integers has libtensorflow's, to the last level."""

import numpy as np
import pytest

import tfc
from tests.passes.lower.staging import Staged, needs_litert
from tests.support import evaluate

pytestmark = needs_litert
ENDS = {
    "cast": lambda g, y: g.cast(y, tfc.uint8),
    "clipped": lambda g, y: g.cast(g.minimum(g.maximum(y + 0.5, 0.0), 255.0), tfc.int32),
    "round": lambda g, y: g.round(y),
    "floor": lambda g, y: g.floor(g.squeeze(y)),
}


def resized(g):
    x = g.placeholder(tfc.float32, [1, 24, 24, 3])
    return x, g.resize_bilinear(x, [30, 36], half_pixel_centers=True)


@pytest.mark.parametrize("end", ENDS.values(), ids=ENDS)
def test_integers_are_exact(end, g, rng):
    x, y = resized(g)
    y, image = end(g, y), rng.integers(0, 256, x.shape).astype("f")
    np.testing.assert_array_equal(Staged(g, [x], [y])(image)[0], evaluate(y, {x: image}))


def test_classes_that_are_picked_from_a_resize_leave_it_to_litert(g):
    x, y = resized(g)
    assert Staged(g, [x], [g.cast(g.arg_max(y, 3), tfc.int32)]).engines == ["litert"]
