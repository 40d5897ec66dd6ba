import numpy as np
import pytest

import tfc
from tests.saved import session_of
from tests.support import run_python
from tfc import train

KINDS = "SGD Momentum Adagrad Adadelta RMSProp Ftrl Adam Adamax Nadam"


@pytest.mark.parametrize("kind", KINDS.split())
def test_an_optimiser_that_was_not_initialised_is_named(g, kind):
    w, optimizer = g.variable(1.0), getattr(train, kind)()
    with session_of(g) as session:
        update = optimizer.minimize(w * w)
        with pytest.raises(tfc.Error, match=r"not been initialised.*optimizer\.initializer\(\)"):
            session.run(update)
        session.run(optimizer.initializer())
        session.run(update)


def test_an_op_of_onednn_names_its_switch():
    code = """
import numpy as np, tfc
g = tfc.Graph()
for ops, constant in (g, g.constant), (tfc.eager, tfc.TensorHandle):
    a, b = constant([[1]], tfc.quint8), constant([[1]], tfc.qint8)
    try:
        y = ops.quantized_mat_mul_with_bias_and_dequantize(
            a, b, np.ones(1, "f"), 0.0, 1.0, -1.0, 1.0, 0.0, 1.0, tfc.float32
        )
        tfc.Session(g).run(y)
    except tfc.Error as error:
        print(error)
"""
    printed = run_python(code, env={"TF_ENABLE_ONEDNN_OPTS": "0"}).stdout
    assert printed.count("TF_ENABLE_ONEDNN_OPTS=1") == 2


def test_a_masked_array_is_told_to_be_filled(g):
    masked = np.ma.masked_array([1.0, 2.0], [False, True])
    with pytest.raises(tfc.ConversionError, match=r"\.filled\("):
        g.constant(masked)
