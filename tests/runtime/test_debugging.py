"""Where a failing op was built, and which op first gave NaN or infinity."""

import inspect
import pickle

import numpy as np
import pytest

import tfc


def divide(a, b):
    return a // b  # culprit


def culprit_line():
    return f'File "{__file__}", line {inspect.getsourcelines(divide)[1] + 1}, in divide'


def decoy(g, x):
    return g.while_loop(lambda i: i < 0, lambda i: i // 2, x)


BUILDERS = {
    "plain": lambda g, x: divide(1, x),
    "loop": lambda g, x: g.while_loop(lambda i: i < 3, lambda i: divide(i, x), decoy(g, x)),
    "branch": lambda g, x: g.cond(x < 1, lambda: divide(1, x), lambda: x // 2),
    "function": lambda g, x: tfc.Function(lambda a: divide(1, a), [tfc.int32])(x),
    "branch in a function": lambda g, x: tfc.Function(
        lambda a: a.graph.cond(a < 1, lambda: divide(1, a), lambda: a), [(tfc.int32, ())]
    )(x),
}


@pytest.mark.parametrize("whole_graph", [False, True])
@pytest.mark.parametrize("name", BUILDERS)
def test_a_failing_op_names_its_line(g, name, whole_graph):
    x = g.placeholder(tfc.int32, ())
    y = BUILDERS[name](g, x)
    session = tfc.Session(g, whole_graph=whole_graph)
    for run in session.run, session.profile, lambda y, _: session.prepare(x, y)(0):
        with pytest.raises(tfc.InvalidArgumentError, match="division by zero") as caught:
            run(y, {x: 0})
        text = str(pickle.loads(pickle.dumps(caught.value)))
        assert text.count(f"{culprit_line()}\n    return a // b  # culprit") == 1
        assert "decoy" not in text.split(culprit_line())[0]


def test_unfed_placeholders_guards_and_builders_name_the_user_s_line(g):
    x, length = g.placeholder(tfc.float32, (None, None, 1)), g.placeholder(tfc.int32, (1,))
    session = tfc.Session(g)
    with pytest.raises(tfc.InvalidArgumentError, match=r"x, length = g.placeholder"):
        session.run(x + 1)
    with pytest.raises(tfc.InvalidArgumentError, match=r"session.run\(g.rfft"):
        session.run(g.rfft(x, length), {x: np.ones((1, 1, 1)), length: [0]})
    resized = tfc.image.resize(x, (4, 4))
    with pytest.raises(tfc.InvalidArgumentError, match=r"resized = tfc.image.resize"):
        session.run(resized, {x: np.ones((0, 0, 1))})


def test_no_file_holds_the_lines(g):
    def built(source):
        graph = tfc.Graph()
        exec(compile(source, "/secret/place.py", "exec"), {"g": graph})
        return graph

    source = "g.while_loop(lambda i: i < 3, lambda i: i // 0, 0, name='loop')"
    one, other = built(source), built("\n\n" + source)
    assert one.to_graph_def() == other.to_graph_def() and b"secret" not in one.to_bytes()
    g.import_graph_def(one.to_bytes())
    with pytest.raises(tfc.InvalidArgumentError) as caught:
        tfc.Session(g).run(g.operations[-1])
    assert "was built" not in str(caught.value)


def started(g):
    session = tfc.Session(g)
    session.run(g.initializer())
    return session


def test_the_first_op_is_found_with_its_inputs_and_line(g):
    x = g.placeholder(tfc.float32, (None,))
    root = g.sqrt(x - 1, name="root")
    y = g.sum(g.log(root * 0) + g.exp(x), 0)
    session, size = tfc.Session(g), len(g)
    found = session.find_non_finite(y, {x: [2, 0.5, 0]})
    assert (found.output, found.name, found.type, found.function) == (root, "root", "Sqrt", None)
    assert found.inputs[0].tolist() == [1, -0.5, -1]
    assert "Sqrt 'root' gave NaN in 2 of 3 elements, first at [1]." in str(found)
    assert "there -0.5" in str(found) and "root = g.sqrt" in str(found)
    assert "gave infinity" in str(session.find_non_finite({"y": y}, {x: [2]}))
    assert "was fed NaN" in str(session.find_non_finite(y, {x: [np.nan]}))
    assert session.find_non_finite(root, {x: [2]}) is None
    assert len(g) == size


@pytest.mark.parametrize("dtype", [tfc.float16, tfc.bfloat16, tfc.float64, tfc.complex64])
def test_every_floating_type(g, dtype):
    x = g.placeholder(dtype)
    found = tfc.Session(g).find_non_finite(-g.log(x), {x: [1, 0]})
    assert "Log 'Log' gave infinity in 1 of 2" in str(found)


def test_a_mask_of_infinities_is_no_fault_until_it_makes_one(g):
    x = g.placeholder(tfc.float32, (1, 2))
    some, none = (x + np.float32([[first, -np.inf]]) for first in (0, -np.inf))
    session, feeds = tfc.Session(g), {x: [[1, 2]]}
    assert session.find_non_finite(g.softmax(some), feeds) is None
    assert session.find_non_finite(g.softmax(none), feeds).type == "Softmax"
    assert session.find_non_finite(some, feeds).type == "Const"


def test_a_training_step_is_searched_but_not_taken(g):
    w = g.variable([0.0, 4.0], name="w")
    step = tfc.train.Adam(0.1).minimize(g.sum(g.sqrt(w), 0))
    session = started(g)
    before = session.run(g.variables)
    assert "gradients" in session.find_non_finite(step).name
    np.testing.assert_equal(session.run(g.variables), before)


def test_loops_branches_and_calls_are_looked_into(g):
    w, x = g.variable(1.0), g.placeholder(tfc.float32, ())
    root = tfc.Function(lambda v: v.graph.sqrt(v, name="root"), [x])

    def step(i, total):
        return i + 1, total + g.cond(i > 0, lambda: root(x - w * g.cast(i, "float32")), lambda: x)

    total = g.while_loop(lambda i, _: i < 9, step, (0, 0.0))[1]
    found = started(g).find_non_finite(total * 2, {x: 3.5})
    assert (found.name, found.inputs[0], "While" in found.output.operation.type) == (
        "root",
        -0.5,
        True,
    )
    assert "root = tfc.Function" in str(found)


def test_tensorflow_1_s_branches_and_loops_do_not_stop_the_search(g):
    x = g.placeholder(tfc.float32, ())
    no, yes = g.switch(x, x > 0)
    merged = g.merge([g.neg(no), g.square(yes)])[0]
    with tfc.WhileParams(g, [merged]) as loop:
        loop.cond_output, loop.body_outputs = loop.cond_inputs[0] < 9, [loop.body_inputs[0] * 3]
        y = g.sqrt(-loop.finish()[0])
    assert tfc.Session(g).find_non_finite(y, {x: 1}).output == y


def test_a_saved_model_is_looked_into(tf, tmp_path):
    module = tf.Module()
    module.w = tf.Variable([1.0, -1.0])
    module.f = tf.function(lambda x: tf.math.log(x * module.w) + 1, [tf.TensorSpec([2])])
    tf.saved_model.save(module, tmp_path, module.f)
    with tfc.load(tmp_path) as model:
        (x,), (y,) = model.inputs, model.outputs
        found = model.session.find_non_finite(model.tensor(y), {model.tensor(x): [1, 1]})
    assert found.type == "Log" and found.inputs[0].tolist() == [1, -1]
