"""An activation or a layer norm is replaced only by the same function."""

import numpy as np
import pytest

import tfc
from tests.passes.optimize.networks import Builder
from tfc.graphdef import tensors
from tfc.passes.optimize import recognition
from tfc.passes.optimize.network import Network

SAME = {
    "Relu": [lambda g, x: g.maximum(0.0, x), lambda g, x: g.clip_by_value(x, 0.0, np.inf)],
    "Relu6": [
        lambda g, x: g.maximum(g.minimum(x, 6.0), 0.0),
        lambda g, x: g.minimum(g.relu(x), 6.0),
    ],
    "LeakyRelu": [
        lambda g, x: g.maximum(x, 0.2 * x),
        lambda g, x: g.relu(x) - 0.3 * g.relu(-x),
        lambda g, x: g.leaky_relu(x, alpha=0.1),
    ],
    "Sigmoid": [lambda g, x: 1.0 / (1.0 + g.exp(-x))],
    "Swish": [lambda g, x: g.sigmoid(x) * x, lambda g, x: x / (g.exp(-x) + 1.0)],
    "HardSwish": [
        lambda g, x: x * g.relu6(x + 3.0) / 6.0,
        lambda g, x: g.clip_by_value(x * (1 / 6) + 0.5, 0.0, 1.0) * x,
    ],
    "GeluExact": [
        lambda g, x: x * (0.5 + 0.5 * g.erf(x * 0.70710678)),
        lambda g, x: 0.5 * x * g.erfc(-x * 0.7071067811865476),
    ],
    "GeluApproximate": [
        lambda g, x: 0.5 * x * (1.0 + g.tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x)))
    ],
}
NEAR_MISSES = {
    "floor": lambda g, x: g.maximum(x, 1e-10),
    "tiny floor": lambda g, x: g.maximum(x, 1e-37),
    "floor by a sum": lambda g, x: g.relu(x) + 1e-12,
    "floor of a clip": lambda g, x: g.clip_by_value(x, 1e-8, 6.0),
    "ceiling": lambda g, x: g.minimum(g.relu(x), 6.000001),
    "far ceiling": lambda g, x: g.minimum(g.relu(x), 1e35),
    "clipped sigmoid": lambda g, x: g.clip_by_value(g.sigmoid(x), 1e-7, 1 - 1e-7),
    "lifted sigmoid": lambda g, x: g.sigmoid(x) + 1e-9,
    "shrunk tanh": lambda g, x: g.tanh(x) * 0.9999999,
    "clipped before tanh": lambda g, x: g.tanh(g.clip_by_value(x, -9.0, 9.0)),
    "sigmoid by tanh": lambda g, x: g.tanh(x * 0.5) * 0.5 + 0.5,
    "lifted elu": lambda g, x: g.elu(x) + 1e-8,
    "lifted swish": lambda g, x: x * g.sigmoid(x) + 1e-10,
    "rough sixth": lambda g, x: x * g.relu6(x + 3.0) * 0.16667,
    "NaN at minus infinity": lambda g, x: (x + g.abs(x)) * 0.5,
    "NaN at infinity": lambda g, x: g.relu(x) * 2.0 - g.relu(x),
    "times zero": lambda g, x: g.relu(x) + x * 0.0,
}


def network_of(function, shape=(4, 8)):
    g = tfc.Graph()
    y = function(g, g.placeholder(tfc.float32, shape, name="x"))
    network = Network(g.to_graph_def().node)
    for name, node in network.nodes.items():
        if node.op == "Const":
            network.arrays[name] = tensors.to_array(node.attr["value"].tensor)
    return network, network.nodes[y.operation.name]


@pytest.mark.parametrize("name", SAME)
def test_any_spelling_is_found(name):
    for function in SAME[name]:
        assert recognition.activation_at(*network_of(function))[:2] == ("x", name)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_keeps_its_values(name):
    found = recognition.activation_at(*network_of(NEAR_MISSES[name]))
    assert found is None or found.source != "x"
    b = Builder()
    y = NEAR_MISSES[name](b.g, b.g.mat_mul(b.input(None, 512), np.eye(512, dtype="f") * 2))
    x = np.resize(np.array([0, -1, 1, -50, 50, 3.0001, 1e36], "f"), (2, 512))
    fast, plain = (tfc.load(b.g.to_bytes(), outputs=y.name, optimize=o) for o in (True, False))
    np.testing.assert_allclose(fast(x), plain(x), rtol=1e-6)


def test_the_logarithm_of_a_floor():
    b = Builder()
    y = b.g.log(b.g.maximum(b.g.mat_mul(b.input(None, 512), b.random(512, 512)), 1e-10))
    with tfc.load(b.g.to_bytes(), outputs=y.name) as model:
        np.testing.assert_allclose(model(np.zeros((2, 512))), np.log(1e-10), rtol=1e-6)


def _normalized(g, x, variance=lambda v: v + 1e-3):
    centred = x - g.mean(x, -1, keep_dims=True)
    return centred * g.rsqrt(variance(g.mean(g.square(centred), -1, keep_dims=True)))


def test_a_layer_norm_gives_its_own_weights():
    gamma, beta = np.arange(8, dtype="f") - 2, np.full(8, 1e-12, "f")
    found = recognition.layer_norm_at(*network_of(lambda g, x: _normalized(g, x) * gamma + beta))
    assert (found.source, found.epsilon) == ("x", float(np.float32(1e-3)))
    assert (found.scale == gamma).all() and (found.shift == beta).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda g, x: _normalized(g, x, lambda v: g.maximum(v, 1e-12)),
        lambda g, x: _normalized(g, x, lambda v: g.minimum(v, 1e30) + 1e-3),
        lambda g, x: _normalized(g, x, lambda v: v * 1.0000001 + 1e-3),
        lambda g, x: _normalized(g, x) + x * 1e-20,
    ],
)
def test_a_near_miss_is_no_layer_norm(function):
    assert recognition.layer_norm_at(*network_of(function)) is None
