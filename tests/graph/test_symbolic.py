"""Operators, indexing, scopes and variables."""

import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices

import tfc
from tests.support import evaluate

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge"]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, dtype) for name in ARITHMETIC for dtype in ("f", "i")),
        *((name, dtype) for name in ("and_", "or_", "xor") for dtype in ("?", "i")),
    ],
)
def test_operators_match_numpy_from_both_sides(g, name, dtype):
    apply = getattr(operator, name)
    a, b = np.array([[-7], [0], [5]]).astype(dtype), np.array([2, -3]).astype(dtype)
    x, y = g.constant(a), g.variable(b)
    for result in evaluate([apply(x, y), apply(a, y), apply(x, b)]):
        assert result.dtype == apply(a, b).dtype
        np.testing.assert_allclose(result, apply(a, b), rtol=1e-6)


@pytest.mark.parametrize("left", [(3,), (2, 3), (4, 2, 3)])
@pytest.mark.parametrize("right", [(3,), (3, 5), (4, 3, 5)])
def test_matrix_product(g, rng, left, right):
    a, b = rng.normal(size=left), rng.normal(size=right)
    np.testing.assert_allclose(evaluate(a @ g.constant(b)), a @ b)


def test_unary_operators_and_powers(g):
    x = g.constant(-3.0)
    assert evaluate([-x, abs(x), x**2, 2**x, ~(x > 0)]) == [3, 3, 9, 0.125, True]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(basic_indices((4, 1, 5), allow_newaxis=True))
def test_indexing_matches_numpy(key):
    value = np.arange(20).reshape(4, 1, 5)
    picked = tfc.Graph().constant(value)[key]
    assert picked.shape == value[key].shape
    np.testing.assert_array_equal(evaluate(picked), value[key])


def test_indexing_by_outputs_and_mistakes(g):
    x, at = g.constant(np.arange(5)), g.constant(-1, tfc.int64)
    assert [r.tolist() for r in evaluate([x[at], x[2:at]])] == [4, [2, 3]]
    for key, kind in ((5, IndexError), ((0, 0), IndexError), ([0.0], TypeError), (1.0, TypeError)):
        with pytest.raises(kind):
            x[key]


def test_equality_is_identity(g):
    x = g.constant(1.0, name="x")
    assert x == g["x:0"] == tfc.Output(g["x"], 0) != g.constant(1.0)
    assert len({x, g["x:0"], tfc.Graph().constant(1.0, name="x")}) == 2


def test_scopes_nest_and_names_are_unique(g):
    first, second = g.no_op(), g.no_op(name="NoOp_1")
    assert g.no_op().name == "NoOp_2"
    with g.name_scope("a"), g.device("/job:w/gpu:1"), g.control_dependencies(first):
        with g.name_scope("b"), g.device("/task:2/CPU"), g.control_dependencies([second]):
            inner = g.no_op(name="n")
        with g.name_scope(None), g.device(None), g.control_dependencies(None):
            free = g.no_op(name="n")
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(g.no_op, name="n").result()
    assert (inner.name, inner.device) == ("a/b/n", "/job:w/task:2/device:CPU:1")
    assert set(inner.control_inputs) == {first, second}
    assert [(op.name, op.device, op.control_inputs) for op in (free, other)] == [
        ("n", "", ()),
        ("n_1", "", ()),
    ]


def test_a_device_function(g):
    with g.device(lambda op: "cpu:1" if op.type == "Neg" else None):
        y = -g.constant(1.0)
    assert (y.device, y.operation.inputs[0].device) == ("/device:CPU:1", "")


def test_variables(g):
    w, count = g.variable([1.0, 2.0], name="w"), g.variable(0)
    assert g.trainable_variables == [w] and (w.name, w.shape, count.dtype) == ("w", (2,), tfc.int32)
    with g.control_dependencies(w.assign_sub([1.0, 1.0])):
        after = w * 2
    with tfc.Session(g) as session, tfc.Session(g) as fresh:
        session.run(g.initializer())
        assert session.run(after).tolist() == [0, 2]
        session.run([w.assign([5.0, 6.0]), count.assign_add(3)])
        assert (session.run(w).tolist(), session.run(count)) == ([5, 6], 3)
        with pytest.raises(tfc.FailedPreconditionError):
            fresh.run(w)
    with pytest.raises(ValueError, match=r"must have shape \[2\]"):
        w.assign([1.0])


def test_a_variable_may_start_from_another(g):
    first = g.variable(np.ones(3, "f"))
    second = g.variable(first * 2)
    third = g.variable(second + first)
    assert evaluate(third).tolist() == [3, 3, 3]
