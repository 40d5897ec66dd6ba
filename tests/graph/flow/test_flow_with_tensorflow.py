"""Functions, loops and gradients carried to Python TensorFlow and back."""

import numpy as np
import pytest

import tfc
from tests.support import evaluate
from tfc.graph.gradients import registry

X = np.linspace(-1, 1, 6, dtype="f").reshape(2, 3)
W = np.cos(np.arange(9, dtype="f")).reshape(3, 3)


def imported(graph_def):
    g = tfc.Graph()
    g.import_graph_def(graph_def)
    return g


def test_our_graph_and_its_gradients_run_there(g, tf):
    x, w = g.placeholder(tfc.float32, (None, 3), name="x"), g.variable(W)
    f = tfc.Function(lambda h: g.tanh(h @ w), [x])

    def body(i, h):
        return i + 1, g.cond(i < 2, lambda: f(h), lambda: g.sin(h) * x)

    y = g.while_loop(lambda i, _: i < 4, body, (0, x))[1]
    fetches, init = [y, *g.add_gradients(y, [x, w])], g.initializer()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(g.to_bytes()), name="")
        session.run(init.name)
        theirs = session.run([fetch.name for fetch in fetches], {"x:0": X})
    for found, expected in zip(evaluate(fetches, {x: X}), theirs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def programs(tf):
    def loop(x, step, count=3):
        return tf.while_loop(lambda i, _: i < count, lambda i, h: (i + 1, step(i, h)), (0, x))[1]

    def branching(i, h):
        return tf.cond(i < 1, lambda: tf.tanh(h @ W), lambda: h * h)

    def with_gradient(x):
        y = loop(x, branching)
        return tf.gradients(y, x)[0] * y

    return {
        "nested": lambda x: loop(x, lambda i, h: loop(h, lambda j, k: tf.sin(k @ W) + x, i)),
        "branching": lambda x: loop(x, branching),
        "case": lambda x: loop(x, lambda i, h: tf.switch_case(i, [lambda: h * x, lambda: h @ W])),
        "scan": lambda x: tf.scan(lambda h, row: tf.tanh(h * row + 1), x),
        "map": lambda x: tf.map_fn(tf.function(lambda row: tf.nn.softplus(row) * x[0]), x),
        "with gradient": with_gradient,
    }


@pytest.mark.parametrize("name", ["nested", "branching", "case", "scan", "map", "with gradient"])
def test_their_graph_is_differentiated_here(tf, name):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (None, 3), name="x")
        y = tf.identity(programs(tf)[name](x), name="y")
        g = imported(graph.as_graph_def())
        dx = tf.gradients(y, x)[0]
        with tf.compat.v1.Session() as session:
            expected = session.run([y, dx], {x: X})
    found = evaluate([g["y:0"], g.add_gradients(g["y:0"], g["x:0"])], {"x:0": X})
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_a_saved_model_is_differentiated_by_input_and_variable(tf, tmp_path):
    class Model(tf.Module):
        def __init__(self):
            self.w, self.calls = tf.Variable(W, name="w"), tf.Variable(0, name="calls")

        @tf.function(input_signature=[tf.TensorSpec((None, 3))])
        def __call__(self, x):
            tf.debugging.assert_all_finite(x, "x")

            def body(i, h):
                self.calls.assign_add(1)
                tf.debugging.assert_less(i, 9)
                return i + 1, tf.nn.selu(h @ self.w)

            return tf.while_loop(lambda i, _: i < 3, body, (0, x * x))[1]

    model, x = Model(), tf.constant(X)
    tf.saved_model.save(model, tmp_path, signatures=model.__call__)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = model(x)
    expected = tape.gradient(y, [x, model.w])
    with tfc.Session.from_saved_model(tmp_path) as session:
        g, signature = session.graph, session.meta_graph.signature_def["serving_default"]
        x, y = g[signature.inputs["x"].name], g[signature.outputs["output_0"].name]
        session.run(y, {x: X})
        _, *found = session.run([y, *g.add_gradients(y, [x, g["w:0"]])], {x: X})
        assert session.run(g.read_variable_op(g["calls:0"], tfc.int32)) == 6
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("around", ["loop", "branch", "function"])
@pytest.mark.parametrize("reason", ["draws random numbers", "also changes"])
def test_what_cannot_be_repeated_is_refused(tf, around, reason):
    with tf.Graph().as_default() as graph:
        x, v = tf.compat.v1.placeholder(tf.float32, (), name="x"), tf.Variable(1.0)

        @tf.function
        def step(h):
            if reason == "draws random numbers":
                return h * tf.random.uniform(())
            return h * v.assign_add(1.0)

        build = {
            "loop": lambda: tf.while_loop(lambda h: h < 9, lambda h: [step(h)], [x])[0],
            "branch": lambda: tf.cond(x > 0, lambda: step(x), lambda: x),
            "function": lambda: step(x),
        }
        tf.identity(build[around](), name="y")
    g = imported(graph.as_graph_def())
    with pytest.raises(tfc.GradientError, match=f"{reason}|side effects"):
        g.add_gradients(g["y:0"], g["x:0"])


def test_tensorflow_1_branches_have_a_gradient_and_its_loops_do_not(tf):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, (), name="x")

            def positive():
                return v1.cond(x > 2, lambda: x * x * x, lambda: tf.constant(1.0))

            tf.identity(v1.cond(x > 0, positive, lambda: -x), name="y")
            state = v1.while_loop(lambda a, b: b < 9, lambda a, b: (b * x, a), (1.0, 1.0))
            tf.identity(state[1], name="z")
    finally:
        v1.enable_control_flow_v2()
    g = imported(graph.as_graph_def())
    dx = g.add_gradients(g["y:0"], g["x:0"])
    assert [evaluate(dx, {"x:0": value}) for value in (3, 1, -1)] == [27, 0, -1]
    with pytest.raises(tfc.GradientError, match="Switch and Merge"):
        g.add_gradients(g["z:0"], g["x:0"])


def test_their_function_def_is_called_here(g, tf):
    concrete = tf.function(lambda x: tf.math.erf(x) * 2).get_concrete_function(X)
    x = g.constant(X)
    y = tfc.Function.from_function_def(concrete.function_def)(x)
    assert y.shape == X.shape
    np.testing.assert_allclose(evaluate(y), concrete(X), rtol=1e-6)
    slope = 4 / np.sqrt(np.pi) * np.exp(-X * X)
    np.testing.assert_allclose(evaluate(g.add_gradients(y, x)), slope, rtol=1e-5)


def test_a_direct_call_uses_the_gradient_that_the_library_states(tf):
    from tensorflow.python.framework.function import Defun

    with tf.Graph().as_default() as graph:
        stated = Defun(tf.float32, tf.float32, func_name="stated")(lambda x, dy: dy * 7)
        inner = Defun(tf.float32, grad_func=stated, func_name="inner")(lambda x: x * x)
        outer = Defun(tf.float32, func_name="outer")(lambda x: inner(x) * x)
        tf.identity(outer(tf.constant(3.0, name="x")), name="y")
    g = imported(graph.as_graph_def())
    assert evaluate(g.add_gradients(g["y:0"], g["x:0"])) == 7 * 3 + 9


def test_a_custom_gradient_that_was_lost_is_refused_until_it_has_a_rule(tf, monkeypatch):
    with tf.Graph().as_default() as graph:
        tf.identity(tf.nn.silu(tf.constant(0.0, name="x")), name="y")
    g = imported(graph.as_graph_def())
    with pytest.raises(tfc.GradientError, match=r"custom_gradient.*register_gradient"):
        g.add_gradients(g["y:0"], g["x:0"])
    assert evaluate(g.add_gradients(g["y:0"] * 2, g["y:0"])) == 2
    monkeypatch.setattr(registry, "_entries", dict(registry.entries()))
    tfc.register_gradient("CustomGradient")(lambda op, *grads: grads)
    assert evaluate(g.add_gradients(g["y:0"], g["x:0"])) == 0.5


def test_a_gradient_function_that_is_named_but_absent_is_refused(tf):
    from tensorflow.python.framework.function import Defun

    with tf.Graph().as_default() as graph:
        square = Defun(tf.float32, func_name="square")(lambda x: x * x)
        tf.identity(square(tf.compat.v1.placeholder(tf.float32, (), "x")), name="y")
    graph_def = graph.as_graph_def()
    graph_def.library.gradient.add(function_name="square", gradient_func="absent")
    g = imported(graph_def)
    with tfc.Session(g) as session:
        frozen = tfc.Graph()
        frozen.import_graph_def(tfc.freeze(session, [g["y:0"]]))
    for each in g, frozen:
        with pytest.raises(tfc.GradientError, match="absent"):
            each.add_gradients(each["y:0"], each["x:0"])
