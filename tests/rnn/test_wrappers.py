import numpy as np
import pytest

import tfc
from tests.support import evaluate
from tfc import rnn

both = pytest.mark.parametrize("run", [rnn.dynamic_rnn, rnn.static_rnn])
X = np.random.default_rng(0).normal(size=(3, 4, 5)).astype("f")


def two_layers(run, wrap):
    g = tfc.Graph()
    cells = [rnn.LSTMCell(6, seed=0), rnn.GRUCell(2, seed=1)]
    x = g.placeholder(tfc.float32, (None, 4, 5))
    outputs, _ = run(rnn.MultiRNNCell(map(wrap, cells, range(2))), x, [4, 1, 3])
    return x, [outputs, *g.add_gradients(g.sin(outputs), [x, *g.variables])]


def devices_of(placement, *parts):
    return {d[-5:] for name, d in placement.items() if all(part in name for part in parts)}


def check_stack_on(run, devices, **options):
    x, plain = two_layers(run, lambda cell, _: cell)
    expected = evaluate(plain, {x: X})
    x, wrapped = two_layers(run, lambda cell, i: rnn.DeviceWrapper(cell, devices[i]))
    assert [v.name for v in x.graph.variables] == [v.name for v in plain[0].graph.variables]
    with tfc.Session(x.graph, **options) as session:
        session.run(x.graph.initializer())
        for ours, theirs in zip(session.run(wrapped, {x: X}), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
        forward, everything = (session.placement(y, {x: X}) for y in (wrapped[0], wrapped))
    for scope, device in zip(("lstm_cell", "gru_cell"), devices, strict=True):
        assert devices_of(forward, scope, "MatMul") == {device}
        assert devices_of(everything, scope, "MatMul") == {device}
        assert devices_of(everything, scope, "MatMul_grad") == {device}
        if run is rnn.dynamic_rnn:
            assert devices_of(forward, "while/body", scope, "MatMul") == {device}


@both
def test_each_layer_runs_on_its_device_with_the_same_results(run):
    check_stack_on(run, ["CPU:2", "CPU:1"], cpu_devices=3)


@both
@pytest.mark.gpu
def test_one_layer_on_a_gpu(run):
    check_stack_on(run, ["GPU:0", "CPU:0"])


@both
@pytest.mark.parametrize("built_before", [False, True])
def test_weights_can_stay_on_another_device(g, run, built_before):
    x, inner = g.constant(X), rnn.LSTMCell(2)
    if built_before:
        with g.device("/cpu:2"):
            inner(x[:, 0])
    cell = rnn.DeviceWrapper(inner, "/cpu:1", weights_device=None if built_before else "/cpu:2")
    outputs, _ = run(cell, x)
    update = tfc.train.SGD(0.1).minimize(outputs)
    with tfc.Session(g, cpu_devices=3) as session:
        session.run(g.initializer())
        before = session.run(outputs)
        placement = session.placement(update)
        assert session.run(outputs).sum() < before.sum()
    assert devices_of(placement, "lstm_cell", "MatMul") == {"CPU:1"}
    assert {placement[weight.name][-5:] for weight in cell.weights} == {"CPU:2"}


def test_device_scopes_merge_and_the_inner_wrapper_wins(g):
    cell = rnn.DeviceWrapper(rnn.DeviceWrapper(rnn.GRUCell(2), "cpu:1"), "/job:w/cpu:0")
    output, _ = cell(g.constant(X[0]))
    placed = {output.device, cell.zero_state(2).device, cell.weights[0].device}
    assert placed == {"/job:w/device:CPU:1"}


def test_a_wrong_device_is_an_error(g):
    with pytest.raises(tfc.InvalidArgumentError, match="not a device name"):
        rnn.DeviceWrapper(rnn.GRUCell(2), "graphics")
    cell = rnn.DeviceWrapper(rnn.GRUCell(2), "/cpu:7", weights_device="/cpu:0")
    with pytest.raises(tfc.Error, match="CPU:7"):
        evaluate(rnn.dynamic_rnn(cell, g.constant(X)))


def test_residual(g):
    inner, x = rnn.GRUCell(5), g.constant(X[0])
    cells = [inner, rnn.ResidualWrapper(inner), rnn.ResidualWrapper(inner, lambda x, y: x * y)]
    plain, added, scaled = evaluate([cell(x)[0] for cell in cells])
    np.testing.assert_allclose([added, scaled], [X[0] + plain, X[0] * plain], atol=1e-6)
    with pytest.raises(tfc.InvalidArgumentError, match="residual_fn"):
        rnn.ResidualWrapper(rnn.GRUCell(1))(x)


class Echo(rnn.RNNCell):
    state_size = output_size = 50

    def call(self, inputs, state):
        return inputs, state


def ones(g):
    return g.constant(np.ones((10, 6, 50), "f"))


@both
@pytest.mark.parametrize("variational", [False, True])
@pytest.mark.parametrize("where", ["input_keep_prob", "output_keep_prob"])
def test_dropout_and_its_gradient_drop_the_same_share(g, run, where, variational):
    x, keep = ones(g), g.placeholder(tfc.float32, ())
    cell = rnn.DropoutWrapper(Echo(), variational_recurrent=variational, seed=0, **{where: keep})
    y, _ = run(cell, x)
    with tfc.Session(g) as session:
        dropped, gradient = session.run([y, g.add_gradients(y, x)], {keep: 0.25})
        assert not np.array_equal(dropped, session.run(y, {keep: 0.25}))
        assert (session.run(y, {keep: 1.0}) == 1).all()
        assert not session.run(y, {keep: 0.0}).any()
    assert set(dropped.ravel()) == {0, 4}
    assert 0.75 < dropped.mean() < 1.25
    assert np.array_equal(dropped[:, 0], dropped[:, 1]) == variational
    np.testing.assert_array_equal(gradient, dropped)


def test_state_dropout_spares_the_memory(g):
    cell = rnn.DropoutWrapper(rnn.MultiRNNCell([rnn.LSTMCell(40)]), state_keep_prob=0.5)
    output, ((c, h),) = evaluate(cell(g.constant(X[0])))
    assert [part.all() for part in (output, c, h)] == [True, True, False]


def test_dropout_seeds(g):
    step = g.placeholder(tfc.int64, ())
    numbered, unseeded, stepped = (
        rnn.dynamic_rnn(rnn.DropoutWrapper(Echo(), 0.5, seed=seed), ones(g))[0]
        for seed in (7, None, step)
    )
    np.testing.assert_array_equal(evaluate(numbered), evaluate(numbered))
    assert not np.array_equal(evaluate(unseeded), evaluate(unseeded))
    with tfc.Session(g) as session:
        first, other, again = (session.run(stepped, {step: n}) for n in (3, 4, 3))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "make",
    [
        lambda: rnn.DropoutWrapper(Echo(), 1.5),
        lambda: rnn.DropoutWrapper(Echo(), seed=0.5),
        lambda: rnn.MultiRNNCell([]),
        lambda: rnn.LSTMCell(0),
        lambda: rnn.LSTMCell(2, proj_clip=1),
        lambda: rnn.GRUCell(2, activation="tanhh"),
    ],
)
def test_bad_settings(make):
    with pytest.raises(tfc.InvalidArgumentError):
        make()
