import numpy as np
import pytest

import tfc
from tests.support import evaluate
from tfc import rnn
from tfc.graph.nest import flatten

both = pytest.mark.parametrize("run", [rnn.dynamic_rnn, rnn.static_rnn])


def stack():
    return rnn.MultiRNNCell([rnn.LSTMCell(3, True, seed=0), rnn.ResidualWrapper(rnn.GRUCell(3))])


def assert_close(first, second):
    for a, b in zip(flatten(first), flatten(second), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_loop_equals_unrolling_on_random_shapes(g, seed):
    rng, cell = np.random.default_rng(seed), stack()
    batch, steps, width = map(int, rng.integers(1, 5, 3))
    time_major, dtype = seed % 2 == 0, ("float32", "float64")[seed % 3 == 0]
    data = rng.normal(size=(steps, batch, width) if time_major else (batch, steps, width))
    lengths = rng.integers(0, steps + 1, batch) if seed > 1 else None
    start = tfc.graph.nest.map_leaves(lambda n: rng.normal(size=(batch, n)), cell.state_size)
    start = tfc.graph.nest.map_leaves(lambda a: g.constant(a.astype(dtype)), start)
    unknown, known = g.placeholder(dtype, (None, None, width)), g.constant(data.astype(dtype))
    results = []
    for run, x in ((rnn.dynamic_rnn, unknown), (rnn.static_rnn, known)):
        ys = flatten(run(cell, x, lengths, start, time_major=time_major))
        results.append([ys, g.add_gradients(list(map(g.sin, ys)), [x, start[0].c, *cell.weights])])
    assert_close(*evaluate(results, {unknown: data.astype(dtype)}))


@both
def test_a_short_row_is_as_if_run_alone(g, rng, run):
    data, cell = rng.normal(size=(2, 5, 3)).astype("f"), stack()
    data[1, 2:] = np.nan
    (outputs, state), (alone, last) = evaluate(
        [run(cell, g.constant(data), [9, 2]), run(cell, g.constant(data[1:, :2]))]
    )
    assert_close(outputs[1:, :2], alone)
    assert not outputs[1, 2:].any()
    assert outputs[0].all()
    assert_close([part[1:] for part in flatten(state)], last)


@pytest.mark.parametrize("shape", [(2, 7, 3), (1, 1, 3), (2, 0, 3), (0, 4, 3)])
def test_batch_and_steps_may_be_anything(g, shape):
    x = g.placeholder(tfc.float32, (None, None, 3))
    cell = rnn.LSTMCell(5, num_proj=2)
    outputs, state = rnn.dynamic_rnn(cell, x)
    assert (outputs.shape, state.c.shape, state.h.shape) == ((None, None, 2), (None, 5), (None, 2))
    outputs, state = evaluate([outputs, state], {x: np.ones(shape, "f")})
    assert (outputs.shape, state.c.shape) == ((*shape[:2], 2), (shape[0], 5))


def test_backward_cell_reads_each_row_from_its_own_end(g, rng):
    data, cell = rng.normal(size=(2, 4, 3)).astype("f"), rnn.GRUCell(2)
    x = g.constant(data)
    (forward, backward), _ = rnn.bidirectional_dynamic_rnn(cell, cell, x, [4, 3])
    joined, _, _ = rnn.static_bidirectional_rnn(cell, cell, x, [4, 3])
    flipped, _ = rnn.dynamic_rnn(cell, g.constant(data[1:, 2::-1]))
    forward, backward, joined, flipped = evaluate([forward, backward, joined, flipped])
    assert_close(backward[1:, :3], flipped[:, ::-1])
    assert_close(joined, np.concatenate([forward, backward], 2))


class Counter(rnn.RNNCell):
    """Takes a dict, keeps an integer, and gives two outputs."""

    state_size, output_size = 1, (2, 1)

    def call(self, inputs, state):
        return (inputs["a"] * inputs["b"], state), state + 1


@both
def test_own_cell_with_nests_and_other_dtypes(g, run):
    inputs = {"a": g.constant(np.full((1, 3, 2), 2, "f")), "b": g.constant(np.ones((1, 3, 1), "f"))}
    (products, counts), last = evaluate(run(Counter(), inputs, None, g.constant([[5]])))
    assert (products == 2).all()
    assert (counts.ravel().tolist(), last.item(), counts.dtype) == ([5, 6, 7], 8, np.int32)


@both
def test_it_learns_to_remember(g, rng, run):
    data = rng.choice([-1.0, 1.0], (32, 5, 1)).astype("f")
    outputs, _ = run(rnn.LSTMCell(8, num_proj=1, seed=0), g.constant(data))
    loss = g.mean(g.square(outputs[:, -1] - data[:, 2]), [0, 1])
    update = tfc.train.Adam(0.02).minimize(loss)
    with tfc.Session(g) as session:
        session.run(g.initializer())
        losses = [session.run([loss, update])[0] for _ in range(150)]
    assert losses[-1] < 0.05 * losses[0]


def test_two_cells_of_one_name_get_their_own_weights(g):
    x = g.placeholder(tfc.float32, (None, None, 3))
    for _ in range(2):
        x, _ = rnn.dynamic_rnn(rnn.BasicRNNCell(3), x)
    kernels = [variable.name for variable in g.variables[::2]]
    assert kernels == ["rnn/basic_rnn_cell/kernel", "rnn/basic_rnn_cell_1/kernel"]


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((2, 3), {}, r"\[batch, steps, features\]"),
        (None, {}, "unknown shape"),
        ((2, 3, None), {}, "last axis"),
        ((2, 3, 4), {"sequence_length": [1, 2, 3]}, "one length per row"),
        ((2, 3, 4), {"sequence_length": [1.5, 2]}, "integers"),
        ((2, 3, 4), {"initial_state": np.zeros((2, 5))}, "form of LSTMStateTuple"),
        ((2, 3, 4), {"initial_state": [np.zeros((3, 5))] * 2}, r"\[2, 5\], got \[3, 5\]"),
    ],
)
@both
def test_mistakes_are_explained(g, run, shape, arguments, message):
    with pytest.raises(tfc.InvalidArgumentError, match=message):
        run(rnn.LSTMCell(5), g.placeholder(tfc.float32, shape), **arguments)


def test_unrolling_needs_known_steps_and_a_graph(g):
    with pytest.raises(tfc.InvalidArgumentError, match="dynamic_rnn"):
        rnn.static_rnn(rnn.GRUCell(2), g.placeholder(tfc.float32, (2, None, 3)))
    with pytest.raises(TypeError, match="placeholder"):
        rnn.dynamic_rnn(rnn.GRUCell(2), np.ones((1, 2, 3), "f"))


@pytest.mark.parametrize("lengths", [[0, 0], [2, 1]])
def test_gradient_is_zero_for_steps_that_no_row_reaches(g, lengths):
    x = g.placeholder(tfc.float32, (None, None, 3))
    outputs, _ = rnn.dynamic_rnn(stack(), x, g.constant(lengths, tfc.int64))
    gradient = evaluate(g.add_gradients(outputs, x), {x: np.ones((2, 4, 3), "f")})
    assert gradient.any(axis=2).tolist() == [[t < n for t in range(4)] for n in lengths]


@pytest.mark.parametrize("dtype", [tfc.float16, tfc.bfloat16])
def test_half_precision_stays_near_single(g, rng, dtype):
    x = g.constant(rng.normal(size=(2, 3, 4)).astype("f"))
    single, _ = rnn.dynamic_rnn(rnn.LSTMCell(5, seed=0, cell_clip=3), x, [3, 2])
    half, _ = rnn.dynamic_rnn(rnn.LSTMCell(5, seed=0, cell_clip=3), g.cast(x, dtype), [3, 2])
    results = [[y, g.add_gradients(y, x)] for y in (single, g.cast(half, tfc.float32))]
    for a, b in zip(*evaluate(results), strict=True):
        np.testing.assert_allclose(a, b, atol=0.03)


@both
def test_inside_another_loop(g, rng, run):
    x, cell = g.constant(rng.normal(size=(2, 3, 4)).astype("f")), rnn.GRUCell(4)
    _, looped = g.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, run(cell, y)[0]), (0, x))
    twice = run(cell, run(cell, x)[0])[0]
    assert_close(*evaluate([[y, g.add_gradients(y, cell.weights)] for y in (looped, twice)]))
