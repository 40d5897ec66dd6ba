"""Graph.while_loop and Graph.cond."""

import gc
import weakref
from collections import namedtuple

import numpy as np
import pytest

import tfc
from tests.support import evaluate

Pair = namedtuple("Pair", "left right")


def test_nested_state_keeps_its_form(g):
    start = 0, {"pair": Pair(1.0, np.ones(2)), "words": ["a"]}

    def body(i, state):
        left, right = state["pair"]
        return [i + 1, {"words": [state["words"][0] + "b"], "pair": (left * 2, right + right)}]

    i, state = evaluate(g.while_loop(lambda i, _: i < 3, body, start))
    assert (i, state["pair"].left, state["words"][0]) == (3, 8, b"abbb")
    assert state["pair"].right.tolist() == [8, 8]


@pytest.mark.parametrize("start", [1, [1], (1,)])
def test_a_single_value_as_state(g, start):
    result = evaluate(g.while_loop(lambda i: i < 100, lambda i: i * 3, start))
    assert np.shape(result) == np.shape(start)
    assert np.sum(result) == 243


def test_nested_loops_capture_from_every_level(g):
    n, scale = g.placeholder(tfc.int32, ()), g.variable(2)

    def outer(i, total):
        inner = g.while_loop(
            lambda j, t: j < i, lambda j, t: (j + 1, t + i * j * scale), (0, total)
        )
        return i + 1, inner[1]

    total = g.while_loop(lambda i, _: i < n, outer, (0, 0))[1]
    assert evaluate(total, {n: 6}) == sum(2 * i * j for i in range(6) for j in range(i))


def test_a_shape_that_varies_is_relaxed_and_no_more(g):
    def body(i, rows, fixed):
        return i + 1, g.concat_v2([rows, rows], 0), fixed + 1.0

    _, rows, fixed = g.while_loop(lambda i, *_: i < 3, body, (0, np.ones((1, 2)), np.ones(4)))
    assert (rows.shape, fixed.shape) == ((None, 2), (4,))
    assert evaluate(rows).shape == (8, 2)


def test_shape_invariants_spare_the_second_call(g):
    seen = []

    def body(rows):
        seen.append(rows.shape)
        return g.concat_v2([rows, rows], 0)

    rows = g.while_loop(lambda r: g.size(r) < 9, body, np.ones((1, 2)), (None, 2))
    assert seen == [(None, 2)]
    assert evaluate(rows).shape == (8, 2)
    with pytest.raises(tfc.InvalidArgumentError, match="shape_invariants says"):
        g.while_loop(lambda r: True, body, np.ones((1, 2)), (1, 2))


@pytest.mark.parametrize("limit", [4, np.int64(4)])
def test_maximum_iterations(g, limit):
    assert evaluate(g.while_loop(lambda i: True, lambda i: i + 1, 0, maximum_iterations=limit)) == 4


def test_an_endless_loop_times_out(g):
    endless = g.while_loop(lambda x: True, lambda x: x + 1.0, 0.0)
    with tfc.Session(g) as session, pytest.raises(tfc.DeadlineExceededError):
        session.run(endless, timeout=0.2)


def test_side_effects_run_in_program_order(g):
    v = g.variable(np.int64(1))

    def body(i, seen):
        v.assign(v * 3 % 1009)
        before = v.read()
        g.cond(g.equal(i % 2, 0), lambda: v.assign_add(5), lambda: None)
        inner = g.while_loop(lambda j, _: j < 2, lambda j, t: (j + 1, t + v), (0, before))[1]
        tfc.Function(lambda: v.assign_sub(1), graph=g)()
        return i + 1, seen + inner + v

    value, seen = 1, 0
    for i in range(200):
        before = value = value * 3 % 1009
        value += 0 if i % 2 else 5
        seen += before + 2 * value + value - 1
        value -= 1
    steps, found = g.while_loop(lambda i, _: i < 200, body, (0, np.int64(0)))
    with tfc.Session(g) as session:
        for fetch, expected in ((steps, 200), (found, seen)):
            session.run(g.initializer())
            assert session.run(fetch) == expected
            assert session.run(v) == value


def test_the_condition_sees_what_the_body_wrote(g):
    v = g.variable(0)

    def body(steps):
        v.assign_add(3)
        return steps + 1

    assert evaluate(g.while_loop(lambda _: v < 300, body, 0)) == 100


def test_a_loop_waits_for_control_dependencies(g):
    v = g.variable(1.0)
    with g.control_dependencies(v.assign(g.sum(np.ones(10**6, "f"), 0))):
        result = g.while_loop(lambda x: x < 1.0, lambda x: x + v, 0.0)
    assert evaluate(result) == 10**6


def test_devices_in_bodies_count_for_gradients_too(g):
    x = g.placeholder(tfc.float32, (2, 2))

    def far(h):
        with g.device("/cpu:2"):
            return g.sin(h, name="branch_op")

    def body(i, h):
        with g.device("/cpu:1"):
            h = g.mat_mul(h, x, name="loop_op")
        return i + 1, g.cond(i < 5, lambda: far(h), lambda: h)

    y = g.while_loop(lambda i, _: i < 3, body, (0, x))[1]
    with tfc.Session(g, cpu_devices=3) as session:
        placed = session.placement([y, g.add_gradients(y, x)], {x: np.eye(2)})

    def devices(part):
        return {device[-5:] for name, device in placed.items() if part in name}

    assert devices("/loop_op_grad/MatMul") == {"CPU:1"}
    assert devices("/branch_op_grad/Cos") == {"CPU:2"}
    assert {d[-5:] for name, d in placed.items() if name.endswith("/loop_op")} == {"CPU:1"}


def test_nothing_is_kept_unless_a_gradient_is_fetched(g):
    x, count = g.placeholder(tfc.float32, (3,)), g.variable(0)

    def inner(h):
        return g.while_loop(lambda j, _: j < 2, lambda j, k: (j + 1, g.tanh(k)), (0, h))[1]

    f = tfc.Function(inner, [x])

    def body(i, h):
        h = g.cond(i < 1, lambda: inner(h), lambda: f(h)) * g.random_uniform([3], tfc.float32)
        h = inner(h) * g.cast(count, tfc.float32)
        count.assign_add(1)
        return i + 1, h

    y = f(g.while_loop(lambda i, _: i < 3, body, (0, x))[1])
    dx = g.add_gradients(y, x)
    with tfc.Session(g) as session:
        session.run(g.initializer())
        forward, both = (session.placement(f, {x: np.ones(3)}) for f in (y, dx))
    assert any("/tape" in name for name in both)
    assert [name for name in forward if "/tape" in name] == []


@pytest.mark.parametrize(
    ("cond", "body", "message"),
    [
        (lambda i, x: i, lambda i, x: (i, x), "condition must be bool"),
        (lambda i, x: x < 1.0, lambda i, x: (i, x), "must be a scalar"),
        (lambda i, x: None, lambda i, x: (i, x), "got None"),
        (lambda i, x: i < 1, lambda i, x: i, "expected 2 items"),
        (lambda i, x: i < 1, lambda i, x: (x, x), "must be int32"),
    ],
)
def test_a_bad_loop_is_refused_and_harms_nothing(g, cond, body, message):
    with pytest.raises(tfc.InvalidArgumentError, match=message):
        g.while_loop(cond, body, (0, np.ones(2, "f")))
    assert evaluate(g.constant(1) + 1) == 2


def test_a_tensor_cannot_leave_its_body(g):
    leaked = []
    g.while_loop(lambda i: i < 1, lambda i: leaked.append(i + 1) or leaked[0], 0)
    with pytest.raises(tfc.InvalidArgumentError, match="inside a loop"):
        g.neg(leaked[0])


def test_cond_runs_only_the_chosen_branch(g):
    pred, v = g.placeholder(tfc.bool), g.variable(0)

    def counted():
        v.assign_add(1)
        return {"a": 1, "b": [np.ones((2, 3))], "c": None}

    result = g.cond(pred, counted, lambda: {"b": [np.zeros((4, 3))], "a": v * 10, "c": None})
    assert result["b"][0].shape == (None, 3)
    assert result["c"] is None
    with tfc.Session(g) as session:
        session.run(g.initializer())
        found = [session.run(result["a"], {pred: p}) for p in (True, False, True, False)]
        assert found == [1, 10, 1, 20]
        with pytest.raises(tfc.InvalidArgumentError):
            session.run(result["a"], {pred: [False, False]})


def test_cond_of_actions_gives_an_operation(g):
    pred, v = g.placeholder(tfc.bool, ()), g.variable(0)
    action = g.cond(pred, lambda: v.assign_add(1), lambda: None)
    with tfc.Session(g) as session:
        session.run(g.initializer())
        assert [session.run(action, {pred: p}) for p in (True, False, True)] == [None] * 3
        assert session.run(v) == 2


def test_a_bad_cond_is_refused(g):
    x, outside = g.constant(1.0), g.no_op()
    with pytest.raises(tfc.ConversionError, match="must be float32"):
        g.cond(True, lambda: x, lambda: g.constant(1))
    with pytest.raises(tfc.InvalidArgumentError, match="expected 2 items"):
        g.cond(True, lambda: (x, x), lambda: x)
    with pytest.raises(tfc.InvalidArgumentError, match="one branch only"):
        g.cond(True, lambda: x, lambda: None)
    with pytest.raises(tfc.InvalidArgumentError, match="made outside"):
        g.cond(True, lambda: outside, lambda: None)
    with pytest.raises(TypeError, match="lambda"):
        g.cond(True, x, x)


def test_bodies_do_not_keep_their_graph_alive():
    gc.disable()
    try:
        g = tfc.Graph()
        x = g.constant(1.0)
        y = g.while_loop(
            lambda h: h < 9.0, lambda h: h.graph.cond(h < 2.0, lambda: h * 3, h.__neg__), x
        )
        g.add_gradients(y, x)
        alive = weakref.ref(g)
        del g, x, y
        assert alive() is None
    finally:
        gc.enable()


def test_a_variable_may_start_from_a_loop_over_another(g):
    first = g.variable(g.random_uniform([], tfc.float32) + 1.0)
    second = g.variable(g.while_loop(lambda h: h < 1.0, lambda h: h + first, 0.0))
    with tfc.Session(g) as session:
        session.run(g.initializer())
        assert session.run(second) == session.run(first)
        session.run(first.assign(7.0))
        session.run(second.initializer)
        assert session.run([first, second]) == [7, 7]


def test_a_loop_without_state_is_refused(g):
    with pytest.raises(tfc.InvalidArgumentError, match="needs state"):
        g.while_loop(lambda: True, lambda: (), ())
