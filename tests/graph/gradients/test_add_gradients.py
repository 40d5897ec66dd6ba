"""The reverse pass and its registry. The rules of single ops are tested in gradients/."""

import numpy as np
import pytest

import tfc
from tests.support import evaluate, run_python
from tfc.graph.gradients import registry


@pytest.fixture
def rules(monkeypatch):
    """A copy of the registry that a test may change."""
    monkeypatch.setattr(registry, "_entries", dict(registry.entries()))
    return registry.entries()


def test_results_are_nested_like_xs(g):
    x, w, unused, whole = g.constant([1.0, 2.0]), g.variable(3.0), g.constant(1.0), g.constant(2)
    y = x * w * w * g.cast(whole, tfc.float32)
    found = evaluate(g.add_gradients(y, {"x": [x, x], "w": w, "none": (unused, whole)}))
    assert np.array(found["x"]).tolist() == [[18, 18]] * 2
    assert (found["w"], found["none"]) == (36, (None, None))


def test_several_ys_with_weights(g):
    x = g.constant([1.0, 2.0])
    a = x * x
    dx, da = g.add_gradients(
        [a, a * 3.0, x, a], [x, a], [[1, 10], None, 100, g.constant([1.0, 1.0])]
    )
    assert np.array(evaluate([dx, da])).tolist() == [[110, 156], [5, 14]]
    assert evaluate(g.add_gradients(a, x, [1, 0])).tolist() == [2, 0]
    assert evaluate(g.add_gradients(a, x, [x])).tolist() == [2, 8]
    assert evaluate(g.add_gradients([a], x, x)).tolist() == [2, 8]


def test_an_op_without_a_rule_matters_only_on_a_path(g, rules):
    del rules["Exp"]
    x, other = g.constant(0.0), g.constant(0.0)
    y = x * g.exp(other) * g.stop_gradient(g.exp(x)) * g.exp(g.stop_gradient(x))
    assert evaluate(g.add_gradients(y, x)) == 1
    with pytest.raises(tfc.GradientError, match=r"for Exp, the type of 'odd'"):
        g.add_gradients(g.exp(x, name="odd"), x)


def test_bad_arguments_are_refused(g):
    x = g.constant([1.0, 2.0])
    with pytest.raises(tfc.InvalidArgumentError, match="another graph"):
        g.add_gradients(x, tfc.Graph().constant(1.0))
    with pytest.raises(tfc.InvalidArgumentError, match=r"shape \[2\], got \[3\]"):
        g.add_gradients(x, x, np.ones(3, "f"))
    with pytest.raises(tfc.InvalidArgumentError, match="expected 2 items"):
        g.add_gradients([x, x], x, [x])
    with pytest.raises(TypeError, match="Outputs or Variables"):
        g.add_gradients(x, np.ones(2))


def test_a_users_rule_wins_even_before_ours_are_loaded():
    code = """
        tfc.register_gradient("Neg")(lambda op, grad: grad * 5.0)
        g = tfc.Graph()
        x = g.constant(1.0)
        print(tfc.Session(g).run(g.add_gradients(-x, x)))
    """
    assert run_python(code).stdout.split() == ["5.0"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda op, dy: [dy, dy], "gave 2 gradients"),
        (lambda op, dy: dy[None], "needs shape"),
        (lambda op, dy: op.graph.cast(dy, tfc.float64), "rule for Neg"),
        (lambda op, dy: tfc.GradientError("not today"), "not today"),
    ],
)
def test_a_faulty_rule_is_reported(g, rules, rule, message):
    tfc.register_gradient("Neg")(rule)
    x = g.constant([1.0])
    with pytest.raises(tfc.Error, match=message):
        g.add_gradients(-x, x)


def test_depth_is_no_limit(g):
    def chain(y):
        for _ in range(1200):
            y = -y
        return y

    x = g.placeholder(tfc.float32, ())
    y = chain(g.while_loop(lambda h: h < 8.0, lambda h: chain(h) * h, x))
    assert evaluate(g.add_gradients(y, x), {x: 2}) == 32


def dropped(g, h):
    return h * g.floor(g.random_uniform(g.shape(h), tfc.float32) + 0.9) * 2.0


def in_loop(g, step, x):
    return g.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, step(h)), (0, x))[1]


WRAPPERS = {
    "loop": in_loop,
    "nested": lambda g, step, x: in_loop(g, lambda h: in_loop(g, step, h), x),
    "branch": lambda g, step, x: in_loop(
        g, lambda h: g.cond(x[0] > 0, lambda: step(h), lambda: h), x
    ),
    "function": lambda g, step, x: in_loop(g, tfc.Function(step, [x]), x),
    "loop in function": lambda g, step, x: tfc.Function(lambda h: in_loop(g, step, h), [x])(x),
    "compiled": lambda g, step, x: tfc.Function(step, [x], xla=True)(x),
}


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_draws_and_side_effects_happen_once(g, wrapper, imported):
    x, calls = g.placeholder(tfc.float32, (500,), name="x"), g.variable(0)

    def step(h):
        calls.assign_add(1)
        return dropped(g, h)

    y, init, count = WRAPPERS[wrapper](g, step, x), g.initializer(), calls.read()
    if imported:
        data, g = g.to_bytes(), tfc.Graph()
        g.import_graph_def(data)
        x, y, init, count = (g[item.name] for item in (x, y, init, count))
    feeds = {x: np.ones(500)}
    with tfc.Session(g) as session:
        session.run(init)
        first, once = session.run(y, feeds), session.run(count)
        # y is linear in x, so at ones it is its own gradient.
        value, grad = session.run([y, g.add_gradients(y, x)], feeds)
        assert session.run(count) == 2 * once
    assert 0 < np.count_nonzero(value) < 500
    assert not np.array_equal(value, first)
    np.testing.assert_array_equal(grad, value)


def test_a_gradient_sees_the_values_that_the_steps_read(g):
    x, w = g.constant(1.0), g.variable(1.0)

    def step(h):
        w.assign_add(1.0)
        return h * w

    assert evaluate(g.add_gradients(in_loop(g, step, x), [x, w])) == [24, 12 + 8 + 6]


def test_state_that_x_does_not_reach_needs_no_rule(g, rules):
    del rules["Exp"]
    x, other = g.constant(2.0), g.constant(0.0)
    state = g.while_loop(lambda a, b: a < 9.0, lambda a, b: (a * x * g.exp(b), b), (1.0, other))
    assert evaluate(g.add_gradients(state[0], x)) == 32
    assert g.add_gradients(state[1], x) is None
    with pytest.raises(tfc.GradientError, match="Exp"):
        g.add_gradients(state[0], other)


def test_rows_gathered_in_a_loop_have_a_dense_gradient(g):
    table = g.variable(np.arange(6, dtype="f").reshape(3, 2))

    def body(i, product):
        row = g.cond(i > 0, lambda: g.resource_gather(table, i, tfc.float32), lambda: product)
        return i + 1, product * row

    grad = g.add_gradients(g.while_loop(lambda i, _: i < 3, body, (0, np.ones(2, "f")))[1], table)
    assert grad.shape == (3, 2)
    assert evaluate(grad).tolist() == [[0, 0], [4, 5], [2, 3]]
