import numpy as np
import pytest

import tfc
from tfc import rnn


class Summing(rnn.RNNCell):
    def __init__(self, shape):
        super().__init__()
        self.spec = rnn.InputSpec(shape=shape)

    @property
    def state_size(self):
        return self.spec

    output_size = state_size

    def call(self, inputs, state):
        return state + inputs, state + inputs


@pytest.mark.parametrize("run", [rnn.dynamic_rnn, rnn.static_rnn])
def test_a_state_may_be_a_feature_map(run):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, 4, 2, 3))
    outputs, state = run(Summing((None, 2, 3)), x, sequence_length=[4, 2])
    values = np.random.default_rng(0).random((2, 4, 2, 3), "f")
    with tfc.Session(g) as session:
        steps, last = session.run([outputs, state], {x: values})
    np.testing.assert_allclose(steps[0], values[0].cumsum(0), rtol=1e-6)
    np.testing.assert_allclose(last[1], values[1, :2].sum(0), rtol=1e-6)


def test_a_state_of_unknown_size_must_be_given():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, 4, None, 3))
    with pytest.raises(tfc.InvalidArgumentError, match="Pass an initial state"):
        rnn.dynamic_rnn(Summing((None, None, 3)), x)
    _, state = rnn.dynamic_rnn(Summing((None, None, 3)), x, initial_state=x[:, 0])
    with tfc.Session(g) as session:
        assert (session.run(state, {x: np.ones((1, 4, 5, 3), "f")}) == 5).all()
