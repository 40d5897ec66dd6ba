"""Gradients through loops, branches and functions, against finite differences and unrolling."""

import numpy as np
import pytest

import tfc
from tests.support import evaluate

F = tfc.float64


def repeat(g, count, step, state):
    return g.while_loop(lambda i, s: i < count, lambda i, s: (i + 1, step(i, s)), (0, state))[1]


def recurrence(g, x, w):
    return repeat(g, 3, lambda i, h: g.tanh(h @ w) * g.cast(i + 1, F), x)


def no_steps(g, x, w):
    return repeat(g, 0, lambda i, h: h @ w, x) ** 3.0 * g.sum(w * w, [0, 1])


def nested_loops(g, x, w):
    return repeat(g, 3, lambda i, h: repeat(g, i, lambda j, k: g.sin(k @ w) + h, h * x), x)


def branch_in_loop(g, x, w):
    def step(i, h):
        return g.cond(g.equal(i % 2, 0), lambda: g.tanh(h @ w), lambda: g.exp(h) * x)

    return repeat(g, 3, step, x)


def loop_in_branch(g, x, w):
    return g.cond(g.sum(w * w, [0, 1]) > 0.0, lambda: recurrence(g, x, w), lambda: x)


def untaken_branch(g, x, w):
    return g.cond(g.sum(w * w, [0, 1]) < 0.0, lambda: recurrence(g, x, w), lambda: g.sin(x))


def growing_state(g, x, w):
    return repeat(g, 2, lambda i, h: g.concat_v2([h, g.tanh(h @ w)], 0), x)


def rotating_state(g, x, w):
    return repeat(g, 4, lambda i, s: (s[1], s[2], g.sin(s[0] @ w)), (x, x * 0.0, g.cos(x)))[0]


def overwritten_state(g, x, w):
    return repeat(g, 2, lambda i, h: g.sin(w), g.reshape(x @ w, [2, 3])) + g.sum(x**3.0, 0)


def data_dependent_length(g, x, w):
    return g.while_loop(lambda h: g.sum(h * h, [0, 1]) < 50.0, lambda h: h * (w[0] ** 2.0 + 1.5), x)


def scan_over_lists(g, x, w):
    items = g.tensor_list_from_tensor(x, [3])

    def step(i, state):
        h, seen = state
        h = g.tanh(h @ w + g.tensor_list_get_item(items, i, [3], F))
        return h, g.tensor_list_set_item(seen, i, h)

    state = g.constant(np.zeros(3)), g.tensor_list_reserve([3], 2, F)
    return g.tensor_list_stack(repeat(g, 2, step, state)[1], [3], F)


def list_that_reads_itself(g, x, w):
    def step(i, seen):
        last = g.tensor_list_get_item(seen, i, [2, 3], F)
        return g.tensor_list_push_back(seen, g.sin(last @ w))

    start = g.tensor_list_push_back(g.empty_tensor_list([2, 3], -1, F), x)
    return g.tensor_list_stack(repeat(g, 3, step, start), [2, 3], F)


def list_ops(g, x, w):
    items = g.tensor_list_scatter_v2(x @ w, [2, 0], [3], 4)
    items = g.tensor_list_scatter_into_existing_list(items, w[:2], [1, 2])
    items, last = g.tensor_list_pop_back(g.tensor_list_resize(items, 3), [3], F)
    picked = g.tensor_list_gather(items, [0, 1, 0], [3], F) * last
    pieces = g.tensor_list_split(picked, [-1, 3], np.array([2, 1]))
    joined = g.tensor_list_concat_v2(pieces, [-1, 3], np.zeros(0, np.int64), F).tensor
    return g.sin(g.optional_get_value(g.optional_from_value([joined, x]), [F, F], [None] * 2)[0])


def function_with_captures(g, x, w):
    f = tfc.Function(lambda a: {"y": g.softplus(a @ w), "unused": a * a}, [x])
    return f(f(x)["y"])["y"]


def function_with_loop(g, x, w):
    f = tfc.Function(lambda a, b: recurrence(a.graph, a, b), [(F, (None, 3)), (F, (3, 3))])
    return repeat(g, 2, lambda i, h: f(h, w), f(x, w))


def compiled_function(g, x, w):
    return tfc.Function(lambda a: g.tanh(a @ w), [x], xla=True)(x)


def compiled_loop(g, x, w):
    return tfc.Function(lambda a: recurrence(g, a, w), [x], xla=True)(x)


def gradient_inside_loop(g, x, w):
    squared = w * w

    def step(i, h):
        return h - g.add_gradients(g.sin(h @ squared), w)[:2] * 0.1

    return repeat(g, 2, step, x)


PROGRAMS = [
    *(recurrence, no_steps, nested_loops, branch_in_loop, loop_in_branch, untaken_branch),
    *(growing_state, rotating_state, overwritten_state, data_dependent_length, scan_over_lists),
    *(list_that_reads_itself, list_ops, function_with_captures, function_with_loop),
    *(compiled_function, compiled_loop, gradient_inside_loop),
]


def check_by_differences(session, y, xs, grads, feeds, rng):
    """Compare each gradient with the change of `y` along a random direction."""
    for x, found in zip(xs, session.run(grads, feeds), strict=True):
        direction, value = rng.normal(size=found.shape), feeds.get(x)
        value = session.run(x) if value is None else value
        ends = []
        for moved in (value + 1e-6 * direction, value - 1e-6 * direction, value):
            if isinstance(x, tfc.Variable):
                session.run(x.assign(moved))
            ends.append(session.run(y, {**feeds, x: moved} if x in feeds else feeds))
        expected = (ends[0] - ends[1]) / 2e-6
        np.testing.assert_allclose((found * direction).sum(), expected, rtol=1e-5, atol=1e-6)


def total(g, y):
    return g.sum(g.reshape(g.sin(y), [-1]), 0)


@pytest.mark.parametrize("program", PROGRAMS)
def test_first_and_second_order_after_the_session_has_run(g, rng, program):
    x, w = g.placeholder(F, (None, 3)), g.variable(rng.normal(size=(3, 3)) / 2)
    feeds = {x: rng.normal(size=(2, 3))}
    y = total(g, program(g, x, w))
    with tfc.Session(g) as session:
        session.run(g.initializer())
        session.run(y, feeds)
        first = g.add_gradients(y, [x, w])
        check_by_differences(session, y, [x, w], first, feeds, rng)
        z = total(g, first[0]) + total(g, first[1])
        check_by_differences(session, z, [x, w], g.add_gradients(z, [x, w]), feeds, rng)


def test_nested_loops_keep_their_tapes_with_ops_that_a_gpu_has(g):
    x = g.placeholder(tfc.float32, ())

    def twice(step, start):
        return g.while_loop(lambda i, h: i < 2, lambda i, h: (i + 1, step(h)), (0, start))[1]

    y = twice(lambda h: twice(lambda h: h * x, h), x)
    slope = g.add_gradients(y, x)
    curvature = g.add_gradients(slope, x)
    for function in g.to_graph_def().library.function:
        for node in function.node_def:
            if node.op == "TensorListSetItem":
                assert node.attr["element_dtype"].type != tfc.variant.code
    assert evaluate([y, slope, curvature], {x: 2}) == [32, 80, 160]
