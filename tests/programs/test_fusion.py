import numpy as np
import pytest

import tfc


@pytest.mark.parametrize("slope", [0.25, 2.0, -0.5])
@pytest.mark.parametrize("optimize", [True, False])
def test_a_maximum_with_its_own_multiple_stays_a_maximum(g, slope, optimize):
    x = g.placeholder(tfc.float32, (None, 4), name="x")
    y = g.maximum(g.identity(x) * slope, x)
    g.string_to_number(g.as_string(y), name="z")  # These keep it on libtensorflow.
    values = np.array([[-1, 1, 2, -3]], "f")
    with tfc.load(g.to_bytes(), optimize=optimize) as model:
        assert model(values).tolist() == np.maximum(values, slope * values).tolist()
