"""The ways in which people write bodies, gradients and op calls without reading the manual."""

import numpy as np
import pytest

import tfc
from tfc.graph.gradients import registry


@pytest.fixture
def g():
    return tfc.Graph()


def run(g, fetches, feeds=None):
    with tfc.Session(g, threads=1) as session:
        session.run(g.initializer())
        return session.run(fetches, feeds)


def test_a_builder_may_close_over_a_graph_that_it_was_not_given(g):
    x, w = g.constant(3.0), g.variable(2.0)
    before = len(g)
    free = tfc.Function(lambda a: g.constant(2.0) * g.square(a), [tfc.float32])
    tied = tfc.Function(lambda a: a * x * w, [tfc.float32])
    assert len(g) == before
    other = tfc.Graph()
    assert run(other, free(other.constant(3.0))) == 18
    assert run(g, [tied(x), *g.add_gradients(tied(x), [x, w])]) == [18, 12, 9]


def test_a_builder_keeps_a_side_effect_that_no_result_uses(g):
    count = g.variable(0)

    def counted(a):
        count.assign_add(1)
        return a

    y = tfc.Function(counted, [tfc.float32])(1.0)
    with g.control_dependencies(y):
        assert run(g, count.read()) == 1


def test_a_gradient_may_close_over_a_graph_that_its_builder_never_used(g):
    x = g.constant(3.0)
    f = tfc.Function(lambda a: a * 2, [tfc.float32], gradient=lambda a, dy: g.neg(dy))
    assert run(g, g.add_gradients(f(x), x)) == -1


def test_a_call_without_tensors_goes_to_the_graph_of_the_builder(g):
    assert run(g, tfc.Function(lambda a: g.square(a), [tfc.float32])(3.0)) == 9


def test_nested_builders_find_their_graphs(g):
    x = g.constant(3.0)

    def outer(a):
        return tfc.Function(lambda b: b * a + x, [tfc.float32])(a)

    assert run(g, tfc.Function(outer, [tfc.float32])(x)) == 12


def test_bare_state_may_come_back_in_a_sequence_of_one(g):
    scalar = g.while_loop(lambda i: i < 5, lambda i: (i + 1,), 0)
    keyed = g.while_loop(lambda d: d["i"] < 5, lambda d: [{"i": d["i"] + 1}], {"i": 0})
    whole = g.while_loop(lambda v: v[0] < 5, lambda v: [v + 1], g.constant([0]))
    row = g.while_loop(lambda v: v[0] < 5, lambda v: [v[0] + 1], g.constant([0]))
    found = run(g, [scalar, keyed["i"], whole, row])
    assert [value.tolist() for value in found] == [5, 5, [5], [5]]


def test_branches_agree_on_python_values_in_either_order(g):
    pair = g.constant([3.0, 4.0])
    for a, b, wanted in [(1, 2.5, 1), ([1, 2], pair, [1, 2]), (1, np.float64(2), 1)]:
        one = g.cond(True, lambda a=a: {"y": a}, lambda b=b: {"y": b})["y"]
        two = g.cond(False, lambda b=b: b, lambda a=a: a)
        assert one.dtype is two.dtype
        assert [value.tolist() for value in run(g, [one, two])] == [wanted, wanted]


def test_several_results_are_not_stacked_to_match_one(g):
    x = g.constant(1.0)
    with pytest.raises(tfc.InvalidArgumentError, match="expected 2 items"):
        g.cond(True, lambda: x, lambda: (x, x))
    assert run(g, g.cond(True, lambda: [x, 2], lambda: g.zeros_like([1.0, 1.0]))).tolist() == [1, 2]


def test_a_builder_finds_the_graph_of_a_built_cell(g):
    cell, x = tfc.rnn.GRUCell(2), g.constant([[1.0]])
    direct = cell(x)[0]
    f = tfc.Function(lambda a: cell(a)[0], [(tfc.float32, (1, 1))])
    np.testing.assert_allclose(*run(g, [f(x), direct]), rtol=1e-6)


def test_a_body_that_is_built_again_makes_its_variables_once(g):
    cached = []

    def inner(j, v):
        if not cached:
            cached.append(g.variable(3.0))
        return j + 1, g.concat_v2([v, v], 0) * g.variable(2.0) * cached[0]

    def outer(i, v):
        return i + 1, g.while_loop(lambda j, _: j < 1, inner, (0, v))[1]

    _, y = g.while_loop(lambda i, _: i < 2, outer, (0, g.constant([1.0])))
    assert len(g.variables) == 2
    assert run(g, g.add_gradients(y, g.variables)) == [96, 144]


def test_a_variable_in_a_body_starts_from_ops_of_that_body(g):
    x = g.constant(2.0)

    def body(i, t):
        return i + 1, t * g.cond(True, lambda: g.variable(g.fill([], 1.0) + x), lambda: 0.0)

    assert run(g, g.while_loop(lambda i, _: i < 2, body, (0, 1.0))[1]) == 9
    with pytest.raises(tfc.InvalidArgumentError, match="depends on a loop's state"):
        g.while_loop(lambda t: t < 2, lambda t: t + g.variable(t * 2), 1.0)


def test_a_body_waits_for_an_outer_op(g):
    w = g.variable(1.0)
    reset = w.assign(7.0)

    def read():
        with g.control_dependencies(reset):
            return w.read()

    assert run(g, g.cond(True, read, lambda: 0.0)) == 7
    assert run(g, g.while_loop(lambda t: t < 10, lambda t: t + read(), 0.0)) == 14


def test_grad_ys_may_be_listed_or_not(g):
    s, v = g.constant(1.0), g.constant([1.0, 1.0])
    assert run(g, g.add_gradients(s * 2, s, [3.0])) == 6
    for ys in (v * 2, [v * 2]):
        for weights in ([1, 2], [[1, 2]], np.array([1, 2]), [np.array([1, 2])]):
            assert run(g, g.add_gradients(ys, v, weights)).tolist() == [2, 4]


def test_grad_ys_of_another_size_than_the_fed_one_are_not_summed(g):
    x, s = g.placeholder(tfc.float32, (None,)), g.constant(1.0)
    gradient = g.add_gradients(x + s, s, np.ones(5))
    assert run(g, gradient, {x: np.ones(5, "f")}) == 5
    with pytest.raises(tfc.InvalidArgumentError):
        run(g, gradient, {x: np.ones(2, "f")})


def test_gradient_overrides_are_followed_or_refused(g, tf, monkeypatch):
    with tf.Graph().as_default() as graph:
        x = tf.constant(1.25, name="x")
        with graph.gradient_override_map({"Round": "Identity", "Relu": "Guided"}):
            tf.identity(tf.round(x) * 3, name="through")
            tf.nn.relu(x, name="guided")
    g.import_graph_def(graph.as_graph_def().SerializeToString())
    assert run(g, g.add_gradients(g["through:0"], g["x:0"])) == 3
    with pytest.raises(tfc.GradientError, match="Relu 'guided' with 'Guided'"):
        g.add_gradients(g["guided:0"], g["x:0"])
    monkeypatch.setattr(registry, "_entries", dict(registry.entries()))
    tfc.register_gradient("Guided")(lambda op, grad: grad * 5)
    assert run(g, g.add_gradients(g["guided:0"], g["x:0"])) == 5


def test_const_converts_or_refuses_a_value_of_another_dtype(g):
    assert run(g, g.const([1, 2], tfc.float32)).dtype == np.float32
    description = tfc.OperationDescription(g, "Const", "c").set_attr("dtype", tfc.float32)
    with pytest.raises(tfc.ConversionError, match="is int32, but its dtype is float32"):
        description.set_attr("value", np.int32(1)).finish()


def test_list_inputs_take_iterators_and_axis_is_a_keyword(g):
    assert run(g, g.add_n(g.constant(i) for i in range(4))) == 6
    assert run(g, g.sum(g.expand_dims(g.pack(range(4)), axis=0), axis=1)).tolist() == [6]


def test_an_op_that_is_repeated_is_built_like_the_first(g):
    x, other = g.placeholder(tfc.float32, (2,)), g.placeholder(tfc.float32, (3,))
    first, second = (g.atan2(x, x).operation.node_def for _ in range(2))
    assert (first.name, second.name, second.attr) == ("Atan2", "Atan2_1", first.attr)
    with g.name_scope("inner"), g.device("cpu:0"), g.control_dependencies(other):
        op = g.atan2(x, x).operation
    assert (op.name, op.device) == ("inner/Atan2", "/device:CPU:0") and op.control_inputs
    for wrong in other, g.placeholder(tfc.float64), tfc.Graph().placeholder(tfc.float32):
        with pytest.raises(tfc.Error):
            g.atan2(x, wrong)
