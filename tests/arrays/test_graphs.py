"""What is particular to graphs: `==`, unknown sizes, scopes and gradients."""

import numpy as np
import pytest

import tfc
from tests.arrays.peer import agree, run
from tests.support import evaluate, run_python
from tfc import xp


def test_given_to_an_op_equality_compares_values(g):
    tokens, other = g.constant([5, 7, 0, 0]), g.variable([5, 0, 0, 1])
    found = evaluate(
        [
            g.cast(tokens != 0, tfc.float32),
            g.cast(tokens == other, tfc.int32),
            g.select_v2(other != tokens, 1, 0),
            g.identity(np.array([5, 5, 0, 5]) == tokens),
            (tokens == 5) | (tokens == [0, 7, 1, 1]),
            tokens[tokens != 0],
            (tokens == tokens).sum(),
            g.pack([tokens[0] == 5, False]),
            g.constant(["a", "b"]) == "b",
        ]
    )
    assert [np.asarray(y, int).tolist() for y in found] == [
        *([1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1], [1, 0, 1, 0], [1, 1, 0, 0]),
        *([5, 7], 4, [1, 0], [0, 1]),
    ]


def test_to_python_equality_is_identity_and_adds_no_op(g):
    x, y, w = g.constant(1.0, name="x"), g.constant(1.0), g.variable(1.0)
    stranger, count = tfc.Graph().constant("text"), len(g)
    assert x == g["x:0"] and x != y and w == w and w != x and x != 1.0 and x != stranger
    assert not (x != g["x:0"] or x == y or x == None or x == x.operation)  # noqa: E711
    assert {x: 1, w: 2}[g["x:0"]] == 1 and [y, w, g["x:0"]].index(x) == 2
    assert x not in [np.ones(3), 1.0, "x:0", None, stranger, xp.ones(2)]
    assert (x == y) == False and "False" in repr(x == stranger)  # noqa: E712
    assert len(g) == count


def test_a_comparison_is_built_once_in_the_scope_where_it_was_written(g):
    x, values = g.placeholder("f", (2,)), np.zeros(2)
    with g.name_scope("here"):
        same = x == values
    values[0] = 1
    y = g.cond(g.constant(True), lambda: ~same, lambda: same)
    with tfc.Session(g) as session:
        assert same.name == "here/Equal:0" and same.shape == (2,)
        count = len(g)
        assert [r.tolist() for r in session.run([same, y], {x: [0, 1]})] == [[1, 0], [0, 1]]
        assert session.run(y, {same: [False, False]}).all() and len(g) == count


def test_comparisons_steer_loops_and_branches(g):
    count = g.while_loop(lambda i: i != 4, lambda i: i + 1, g.constant(0))
    assert evaluate(g.cond(count == 4, lambda: count * 2, lambda: count)) == 8
    assert tfc.traced(lambda x: x == 2)(np.arange(3)).tolist() == [False, False, True]


def test_sizes_that_are_known_only_in_the_run(g):
    x = g.placeholder("f", (None, None, 6))
    (batch, time, _), value = xp.shape(x), np.arange(36, dtype="f").reshape(2, 3, 6)
    cases = [
        (x.reshape(*x.shape[:2], 2, 3), (None, None, 2, 3), value.reshape(2, 3, 2, 3)),
        (x.reshape(x.shape[0], -1), (None, None), value.reshape(2, -1)),
        (x.reshape(batch * time, 6), (None, 6), value.reshape(6, 6)),
        (x.reshape(g.shape(x)), (None, None, 6), value),
        (xp.tril(xp.ones((time, time))), (None, None), np.tri(3)),
        (xp.eye(batch, 4), (None, 4), np.eye(2, 4)),
        (xp.arange(1, time * 2, 2), (None,), [1, 3, 5]),
        (xp.linspace(0, 1, time), (None,), [0, 0.5, 1]),
        (xp.full((batch, 1), x[0, 0, 5]), (None, 1), [[5], [5]]),
        (x[xp.arange(batch), time - 1], (None, 6), value[:, 2]),
        (xp.roll(x, batch, axis=1), (None, None, 6), np.roll(value, 2, 1)),
        (xp.repeat(x, batch, axis=1), (None, None, 6), np.repeat(value, 2, 1)),
        (xp.sort(-x), (None, None, 6), np.sort(-value)),
        (x.var(1, ddof=1), (None, 6), value.var(1, ddof=1)),
    ]
    results = evaluate([y for y, _, _ in cases], {x: value})
    for (y, shape, expected), result in zip(cases, results, strict=True):
        assert y.shape == shape
        np.testing.assert_array_equal(result, expected)
    assert (x.ndim, x.size) == (3, None)
    with pytest.raises(ValueError, match=r"tfc\.xp\.shape"):
        x.reshape(2, None, None)
    with pytest.raises(ValueError, match="set_shape"):
        _ = g.placeholder("f").T


def test_some_functions_need_no_rank():
    pytest.importorskip("numpy", "2.1")  # The peer, under the standard's names.

    def function(s, x):
        return [
            *(
                x[..., 1],
                s.take(x, s.argmax(x, axis=-1), axis=0),
                x @ x,
                s.reshape(x, (-1,)),
                s.flip(x),
            ),
            *(s.concat([x, x], axis=-1), s.stack([x, x], axis=-1), s.expand_dims(x, axis=-1)),
            *(s.permute_dims(x, (1, 0)), s.zeros_like(x), s.tril(x), s.roll(x, 1, axis=-1)),
            *(s.cumulative_sum(x, axis=-1), s.unique_values(x), *s.broadcast_arrays(x, x[0])),
        ]

    agree(function, np.arange(9.0).reshape(3, 3), modes=["unknown rank"], peer=np)


def test_an_index_of_unknown_rank_is_one_number(g):
    x, at = g.constant(np.arange(6).reshape(2, 3)), g.placeholder("i")
    picked = [x[at], x[at, 0], x[at, [2, 0]], x[:, at:]]
    assert [y.shape for y in picked] == [(3,), (), (2,), (2, None)] and at.ndim is None
    assert [y.tolist() for y in evaluate(picked[:3], {at: 1})] == [[3, 4, 5], 3, [5, 3]]


def test_a_handle_beside_an_output_is_a_constant(g):
    x, handle = g.constant([1.0, 2.0]), xp.asarray([3.0, 4.0], dtype=xp.float64)
    results = [handle * x, xp.where(handle > 3, x, 0), handle[xp.argmax(x)], handle == x + 2]
    assert [y.tolist() for y in evaluate(results)] == [[3, 8], [0, 2], 4, [True, True]]


def test_a_variable_is_read_once_by_a_function(g):
    w = g.variable([3.0, 1.0])
    before = sum(op.type == "ReadVariableOp" for op in g)
    y = xp.sort(w)
    assert sum(op.type == "ReadVariableOp" for op in g) == before + 1
    assert evaluate(y).tolist() == [1, 3]


def through_complex(name):
    return lambda s, x: s.real(getattr(s, name)(x + 1j * x[::-1]) * (1 + 2j))


UNARY = """abs acos asin asinh atan atanh ceil conj cos cosh exp expm1 floor log log10 log1p log2
negative positive real reciprocal round sign sin sinh sqrt square tan tanh trunc flip sort
matrix_transpose tril triu max mean min prod std sum var diff unique_values"""
BINARY = """add atan2 copysign divide floor_divide hypot logaddexp maximum minimum multiply
nextafter pow remainder subtract vecdot"""
COMPLEX = "abs exp expm1 imag log log1p log2 mean sign sqrt tanh var"
DIFFERENTIABLE = {
    **{name: lambda s, x, name=name: getattr(s, name)(x) for name in UNARY.split()},
    **{name: lambda s, x, name=name: getattr(s, name)(x, x[0] * 1.3) for name in BINARY.split()},
    **{f"complex {name}": through_complex(name) for name in COMPLEX.split()},
    "acosh": lambda s, x: s.acosh(x + 1),
    "logaddexp at a tie": lambda s, x: s.logaddexp(x, x),
    "where and clip": lambda s, x: s.where(x > 0.5, s.clip(x, 0.2, x[0, 0] + 0.01), -x),
    "running": lambda s, x: s.cumulative_prod(x, axis=-1, include_initial=True).cumsum(0),
    "corrected spread": lambda s, x: s.std(x, axis=-1, correction=1),
    "joining": lambda s, x: s.concat([s.stack([x, x * x], axis=-1), x[..., None]], axis=-1),
    "moving": lambda s, x: s.roll(s.tile(x.T, (2, 1, 2)), 1, axis=-1).reshape(2, -1),
    "repeat": lambda s, x: s.repeat(s.repeat(x, 2, axis=0), [2, 0, 1], axis=1),
    "broadcast": lambda s, x: s.broadcast_to(x[:, None], (2, 1, 2, 2, 2, 3)) * x[0],
    "meshgrid": lambda s, x: s.multiply(*s.meshgrid(x[0], x[1])),
    "filling": lambda s, x: s.full_like(x, x[0, 0]) * s.linspace(x[0, 1], x[1, 1], 3, dtype="d"),
    "products": lambda s, x: s.tensordot(x @ x.T, x, axes=1) @ x[0],
    "index arrays": lambda s, x: x[[0, 1, 1], [2, -1, 2]] * x[:, [1, 1, 0]],
    "mask": lambda s, x: x[x > 0.5],
    "take_along_axis": lambda s, x: s.take_along_axis(x, s.argsort(x, axis=0)[:, :1], axis=0),
    "softmax": lambda s, x: tfc.nn.softmax(x, 0) * tfc.nn.log_softmax(x),
    "layer_norm": lambda s, x: tfc.nn.layer_norm(x, x[0], x[1]),
    "dropout": lambda s, x: tfc.nn.dropout(x, 0.5, seed=s.argmax(x)),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_match_differences(g, rng, name):
    function, step = DIFFERENTIABLE[name], 1e-6
    value = np.array([[0.62, 0.27, 0.83], [0.13, 0.71, 0.44]])
    weights = rng.normal(size=run(function, [value], "handles")[0].shape)

    def loss(values):
        return (run(function, [values], "handles")[0] * weights).sum()

    nudges = step * np.eye(6).reshape(6, 2, 3)
    expected = [(loss(value + nudge) - loss(value - nudge)) / (2 * step) for nudge in nudges]
    x = g.placeholder("d", (None, None))
    gradient = g.add_gradients((function(xp, x) * weights).sum(), x)
    found = np.zeros(6) if gradient is None else evaluate(gradient, {x: value}).ravel()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_a_corrected_value_keeps_its_gradient(g):
    x = g.constant([4.0, -8.0])
    found = evaluate([g.add_gradients(y, x) for y in (x % 2, xp.log2(abs(x)))])
    np.testing.assert_allclose(found, [[1, 1], 1 / (np.log(2) * np.array([4, -8]))], rtol=1e-6)


def test_plain_arithmetic_and_lrn_import_none_of_this():
    code = """
import sys, tfc, tfc.nn
x = tfc.Graph().placeholder("f")
assert x * 2 + x / 3 - x is not None and x in {x, x + 1} and x != x + 1
print([name for name in sys.modules if name.startswith(("tfc.xp", "tfc.arrays."))])
"""
    assert run_python(code).stdout.strip() == "['tfc.arrays.methods']"
