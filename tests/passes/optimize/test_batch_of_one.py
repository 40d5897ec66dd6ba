import pytest

import tfc
from tests.passes.optimize.networks import Builder, compare, needs_onednn
from tests.support import run_python
from tfc.capi.loader import version_tuple

pytestmark = needs_onednn


@pytest.mark.parametrize("activation", ["relu", "leaky", "gelu"])
@pytest.mark.parametrize("shape", [(None, 512), (None, 20, 512), (None, None, 512), (2, 20, 512)])
def test_every_batch_runs_on_the_optimised_graph(activation, shape):
    b = Builder()
    x = y = b.input(*shape)
    for _ in range(2):
        y = b.activation(y @ b.random(512, 512, scale=0.05) + b.random(512), activation)
        y = y @ b.random(512, 512, scale=0.05) + b.random(512) + x
    for first in 1, 3:  # `compare` insists on the optimised graph for the first shape.
        sizes = [tuple(n if size is None else size for size in shape) for n in (first, 2, 1, 0)]
        ops = compare(b, y, *sizes)
    assert ("Conv2D+BiasAdd+Add" in ops) == (shape[1] == 20)
    assert ("Switch" in ops) == (shape[0] is None)


def test_the_weights_are_laid_out_once_for_one_row_and_once_for_more():
    # In 2.16 and 2.19, oneDNN itself wants another layout for 4 rows than for 8.
    other = 4 if version_tuple(tfc.library_version()) >= (2, 22) else 8
    code = f"""
        from tests.passes.optimize.networks import Builder
        b = Builder()
        b.input(None, 1024) @ b.random(1024, 1024)
        model = tfc.load(b.g.to_bytes())
        for rows in 1, 8, 1, 8, {other}, 1:
            model(b.random(rows, 1024))
    """
    lines = run_python(code, env={"ONEDNN_VERBOSE": "1"}).stdout.splitlines()
    if not any(",exec," in line for line in lines):
        pytest.skip("this oneDNN does not log")
    assert sum(",exec," in line and ",reorder," in line for line in lines) <= 2
