"""softmax, log_softmax, one_hot, layer_norm and dropout."""

import numpy as np
import pytest

import tfc
from tests.support import evaluate
from tfc import nn, xp


@pytest.fixture(params=["handles", "graph"])
def run(request, g):
    def on_handles(function, value):
        return function(xp.asarray(value)).numpy()

    def in_graph(function, value):
        x = g.placeholder(value.dtype, [None] * value.ndim)
        return evaluate(function(x), {x: value})

    return on_handles if request.param == "handles" else in_graph


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_as_in_pytorch(run, rng, name, axis):
    torch = pytest.importorskip("torch")
    value = rng.normal(size=(2, 3, 4)).astype("f") * 100
    value[0, 0, 0] = -np.inf
    expected = getattr(torch, name)(torch.from_numpy(value), axis).numpy()
    found = run(lambda x: getattr(nn, name)(x, axis), value)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_layer_norm_as_in_pytorch(run, rng, dtype):
    torch = pytest.importorskip("torch")
    value, scale, offset = (rng.normal(size=s).astype(dtype) for s in [(2, 3, 4), (3, 4), (3, 4)])
    value *= 1000  # The squares are past float16.
    x, *weights = (torch.from_numpy(item).double() for item in (value, scale, offset))
    expected = torch.nn.functional.layer_norm(x, (3, 4), *weights).numpy()
    found = run(lambda x: nn.layer_norm(x, scale, offset, axis=(1, 2)), value)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, atol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_one_hot(run, dtype):
    indices = np.array([2, -1, 0, 3], dtype)
    expected = indices[:, None] == np.arange(3)
    assert run(lambda x: nn.one_hot(x, 3), indices).tolist() == expected.tolist()
    found = run(lambda x: nn.one_hot(x, 3, axis=-2, dtype=xp.uint32), indices)
    assert found.dtype == "uint32" and found.tolist() == expected.T.tolist()


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_dropout_keeps_the_mean(run, dtype):
    ones = np.ones(20000, dtype)
    found = run(lambda x: nn.dropout(x, 0.75, seed=0), ones)
    assert found.dtype == dtype and set(found) == {0, 4} and 0.73 < (found == 0).mean() < 0.77
    assert not run(lambda x: nn.dropout(x, 1), ones).any()
    assert (run(lambda x: nn.dropout(x, 0.5, training=False), ones) == 1).all()


def test_dropout_seeds(g):
    x, step = xp.ones(64, graph=g), g.placeholder("i", ())
    layers = [nn.dropout(x, 0.5, seed=seed) for seed in (None, 0, step)]
    runs = []
    for _ in range(2):
        with tfc.Session(g) as session:
            runs += [session.run(layers, {step: at}) for at in (1, 2)]
    free, seeded, stepped = ([y.tobytes() for y in series] for series in zip(*runs, strict=True))
    assert len(set(free)) == 4
    assert seeded[:2] == seeded[2:] and stepped[:2] == stepped[2:]
    assert len(set(seeded)) == len(set(stepped)) == 2
    at_once = [nn.dropout(xp.ones(64), 0.5, seed=s).numpy().tobytes() for s in (1, 1, None, None)]
    assert at_once[0] == at_once[1] == stepped[0] and at_once[2] != at_once[3]


def test_dropout_with_fed_settings_and_its_gradient(g):
    x, rate, training = xp.ones(64, graph=g), g.placeholder("d", ()), g.placeholder("?", ())
    y = nn.dropout(x, rate, training=training)
    fetches = [y, g.add_gradients(y, x)]
    for chance, on, values in (0.5, True, {0, 2}), (0.5, False, {1}), (1, True, {0}):
        result, gradient = evaluate(fetches, {rate: chance, training: on})
        assert set(result) == values and result.tolist() == gradient.tolist()


def test_mistakes():
    x = xp.ones((2, 2))
    for mistake, says in (
        (lambda: nn.softmax(xp.arange(2)), "takes real floating"),
        (lambda: nn.softmax(x, 2), "axis 2"),
        (lambda: nn.softmax(x[0, 0]), "axis -1"),
        (lambda: nn.one_hot(x, 2), "integer"),
        (lambda: nn.one_hot([0], -1), "negative"),
        (lambda: nn.dropout(x, 1.5), "from 0 to 1"),
        (lambda: nn.dropout(x, 0.5, seed=0.5), "seed is an integer"),
        (lambda: nn.layer_norm(x, epsilon=-1), "negative"),
    ):
        with pytest.raises(tfc.Error, match=says):
            mistake()
