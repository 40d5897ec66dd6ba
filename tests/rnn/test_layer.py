"""The layer contract, on a bare cell and through each wrapper."""

import gc
import weakref

import numpy as np
import pytest

import tfc
from tests.support import evaluate
from tfc import rnn

both = pytest.mark.parametrize("run", [rnn.dynamic_rnn, rnn.static_rnn])
X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("f")
WRAPS = {
    "bare": lambda cell: cell,
    "device": lambda cell: rnn.DeviceWrapper(cell, "/cpu:0"),
    "nested": lambda cell: rnn.DropoutWrapper(rnn.ResidualWrapper(cell, lambda _, y: y)),
}


@pytest.fixture(params=WRAPS)
def wrap(request):
    return WRAPS[request.param]


def test_before_and_after_the_first_call(g, wrap):
    cell = wrap(rnn.LSTMCell(5, num_proj=2))
    assert (cell.built, cell.graph, cell.dtype, cell.scope_name) == (False, None, None, None)
    assert (cell.state_size, cell.output_size, cell.weights) == ((5, 2), 2, [])
    for name in ("input", "output", "input_shape", "output_mask", "name_scope"):
        assert not hasattr(cell, name)
    with pytest.raises(tfc.FailedPreconditionError, match="Call it"):
        _ = cell.output_shape
    x = g.placeholder(tfc.float64, (None, 3))
    with g.name_scope("model"):
        y, _ = cell(x)
    assert (cell.built, cell.graph, cell.dtype) == (True, g, tfc.float64)
    assert (cell.input, cell.output, cell.input_mask, cell.output_mask) == (x, y, None, None)
    assert (cell.input_shape, cell.output_shape) == ((None, 3), (None, 2))
    assert cell.scope_name == "model/lstm_cell"
    assert cell.variables == cell.weights == g.variables
    with cell.name_scope:
        assert g.constant(1, name="extra").name == "model/lstm_cell/extra:0"
    assert cell(x)[0].name.startswith("model/lstm_cell/")
    assert len(g.variables) == 3
    with pytest.raises(tfc.InvalidArgumentError, match="another graph"):
        cell(tfc.Graph().placeholder(tfc.float64, (None, 3)))


def test_names_and_submodules():
    a, b = rnn.BasicRNNCell(2), rnn.GRUCell(2, name="top")
    wrapper = rnn.DeviceWrapper(a, "cpu")
    stack = rnn.MultiRNNCell([wrapper, b, b])
    assert (stack.submodules, wrapper.submodules, a.submodules) == ((wrapper, a, b), (a,), ())
    names = [cell.name for cell in (stack, *stack.submodules)]
    assert names == ["multi_rnn_cell", "device_wrapper", "basic_rnn_cell", "top"]
    assert wrapper.cell is a


def test_zero_state(g, wrap):
    cell = wrap(rnn.LSTMCell(3, num_proj=2))
    arrays = cell.zero_state(2)
    cell(g.constant(X[:, 0]), arrays)
    for state in (arrays, *evaluate([cell.zero_state(2), cell.zero_state(g.constant(2))])):
        assert (state.c.tolist(), state.h.tolist()) == ([[0] * 3] * 2, [[0] * 2] * 2)
    assert cell.zero_state(1, tfc.float64).h.dtype is tfc.float64


def test_input_spec_is_enforced(g, wrap):
    cell = wrap(rnn.MultiRNNCell([rnn.GRUCell(2)]))
    with pytest.raises(tfc.InvalidArgumentError, match=r"shape \[\?, \?\], got \[2, 4, 3\]"):
        cell(g.constant(X))
    cell(g.constant(X[0]))
    assert cell.input_spec == rnn.InputSpec("float32", (None, 3))
    with pytest.raises(tfc.InvalidArgumentError, match=r"shape \[\?, 3\], got \[4, 2\]"):
        cell(g.constant(X[0, :, :2]))
    with pytest.raises(tfc.ConversionError, match="float32 inputs, got float64"):
        cell(g.constant(X[0].astype("d")))
    cell.input_spec = rnn.InputSpec(shape=(7, 3))
    with pytest.raises(tfc.InvalidArgumentError, match=r"\[7, 3\]"):
        cell(g.constant(X[0]))


def test_frozen_cells_are_not_trained(g, wrap):
    low, high = rnn.GRUCell(2, trainable=False), rnn.GRUCell(2)
    cell = wrap(rnn.MultiRNNCell([low, high]))
    outputs, _ = rnn.dynamic_rnn(cell, g.constant(X))
    assert cell.trainable_variables == cell.trainable_weights == high.weights
    assert cell.non_trainable_variables == cell.non_trainable_weights == low.weights
    update = tfc.train.SGD().minimize(outputs)
    with tfc.Session(g) as session:
        session.run(g.initializer())
        before, _, after = map(session.run, (cell.weights, update, cell.weights))
    assert list(map(np.array_equal, before, after)) == [True] * 4 + [False] * 4
    cell.trainable = False
    assert (cell.trainable, high.trainable, g.trainable_variables) == (False, False, [])
    cell.trainable = True
    assert g.trainable_variables == cell.weights


def test_nodes_link_cells(g, wrap):
    inner = rnn.GRUCell(3)
    first, second = wrap(inner), rnn.GRUCell(2)
    middle, state = first(g.constant(X[0]))
    second(middle)
    first(g.constant(X[1]), state)
    (node,) = second.inbound_nodes
    assert len(first.inbound_nodes) == 2
    assert first.outbound_nodes == inner.outbound_nodes == [node]
    assert (node.layer, node.inputs, node.inbound_layers[0]) == (second, middle, first)
    assert second.outbound_nodes == []
    rnn.dynamic_rnn(second, g.constant(X))
    assert len(second.inbound_nodes) == 2


def test_masks(g, wrap):
    inner, mask = rnn.GRUCell(2), g.constant([True, False])
    cell = wrap(inner)
    output, state = evaluate(cell(g.constant(X[:, 0]), np.full((2, 2), 7.0), mask))
    assert cell.input_mask == cell.output_mask == inner.input_mask == mask
    assert (output[1].tolist(), state[1].tolist()) == ([0, 0], [7, 7])
    assert output[0].tolist() == state[0].tolist() != [7, 7]
    assert cell.supports_masking
    inner.supports_masking = False
    assert not cell.supports_masking
    with pytest.raises(tfc.InvalidArgumentError, match="supports_masking"):
        rnn.dynamic_rnn(cell, g.constant(X), [1, 2])


@both
def test_regularisers_give_losses_with_gradients(g, wrap, run):
    cell = wrap(rnn.BasicRNNCell(2, kernel_regularizer=g.l2_loss))
    assert (cell.activity_regularizer, cell.losses) == (None, [])
    cell.activity_regularizer = abs
    outputs, _ = run(cell, g.constant(X), [3, 1])
    kernel = cell.weights[0]
    losses = [g.add_n(cell.losses), g.l2_loss(kernel) + g.sum(abs(outputs), [0, 1, 2]) / 2.0]
    ours, expected = evaluate([[loss, g.add_gradients(loss, kernel)] for loss in losses])
    for a, b in zip(ours, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6)


class Watcher(rnn.RNNCell):
    state_size = output_size = 3

    def build(self, input_shape):
        self.seen = self.add_weight("seen", (), tfc.train.initializers.zeros(), dtype=tfc.int32)

    def call(self, inputs, state):
        self.add_metric(inputs, "level")
        self.add_update(self.seen.assign_add(1))
        return inputs, state


@both
def test_metrics_and_updates(g, wrap, run):
    cell = wrap(Watcher())
    outputs, _ = run(cell, g.constant(X))
    (seen,) = cell.non_trainable_weights
    assert {metric.name for metric in cell.metrics} == {"level"}
    with tfc.Session(g) as session:
        session.run(g.initializer())
        session.run(cell.updates)
        assert session.run(seen) == 4
        session.run(outputs)
        assert session.run(seen) == 8
        levels = session.run([metric.value for metric in cell.metrics])
    np.testing.assert_allclose(np.mean(levels), X.mean(), rtol=1e-5)


@both
def test_stateful_cells_carry_on_from_run_to_run(g, wrap, run):
    inner = rnn.MultiRNNCell([rnn.LSTMCell(2), rnn.GRUCell(2)])
    cell, x = wrap(inner), g.placeholder(tfc.float32, (2, 2, 3))
    whole, _ = run(cell, g.constant(X))
    assert (cell.stateful, cell.updates) == (False, [])
    with pytest.raises(tfc.FailedPreconditionError, match="stateful=True"):
        cell.reset_states()
    cell.stateful = True
    part, _ = run(cell, x)
    assert (inner.stateful, len(cell.updates), len(cell.non_trainable_weights)) == (True, 3, 3)
    with tfc.Session(g) as session:
        session.run(g.initializer())
        for _ in range(2):
            halves = [session.run(part, {x: half}) for half in np.split(X, 2, axis=1)]
            np.testing.assert_allclose(np.concatenate(halves, 1), session.run(whole), atol=1e-6)
            session.run(cell.reset_states())
    with pytest.raises(tfc.InvalidArgumentError, match="static batch size"):
        run(wrap(rnn.GRUCell(2, stateful=True)), g.placeholder(tfc.float32, (None, 2, 3)))


class Numbering(rnn.RNNCell):
    state_size = output_size = 3

    def call(self, inputs, state):
        return inputs * 0 + len(self.inbound_nodes), state


def test_a_dynamic_cell_is_called_for_each_step(g, wrap):
    cell = wrap(Numbering(dynamic=True))
    assert (cell.dynamic, wrap(Numbering()).dynamic) == (True, False)
    assert evaluate(rnn.dynamic_rnn(cell, g.constant(X))[0])[0, :, 0].tolist() == [0, 1, 2, 3]
    with pytest.raises(tfc.InvalidArgumentError, match="is dynamic"):
        rnn.dynamic_rnn(cell, g.placeholder(tfc.float32, (2, None, 3)))


def test_history_keeps_no_graph_alive():
    g = tfc.Graph()
    rnn.dynamic_rnn(rnn.MultiRNNCell([rnn.GRUCell(2)]), g.constant(X))
    alive = weakref.ref(g)
    del g
    gc.collect()
    assert alive() is None
