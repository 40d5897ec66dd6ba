"""tfc.Function."""

import numpy as np
import pytest

import tfc
from tests.support import evaluate

VECTOR = tfc.float32, (None,)


def halve_until_small(x):
    g = x.graph
    return g.while_loop(lambda h: g.max(h, 0) > 1.0, lambda h: h * 0.5, x)


def test_one_function_serves_many_graphs():
    f = tfc.Function(lambda a, b: {"sum": a + b, "both": (a, b * 2)}, [VECTOR, tfc.float32])
    assert f.inputs == [VECTOR, (tfc.float32, None)]
    for g in (tfc.Graph(), tfc.Graph()):
        result = f(g.constant([1.0, 2.0]), 10)
        assert len(result["both"][0].shape) == 1
        found = evaluate(result)
        assert (found["sum"].tolist(), found["both"][1]) == ([11, 12], 20)


def test_equal_functions_share_a_name_and_others_do_not(g):
    f, same, other = (tfc.Function(lambda x, k=k: x * k, [VECTOR], "scale") for k in (2, 2, 3))
    assert f.name == same.name != other.name
    assert evaluate(other(same(f([1.0], graph=g)))) == 12


def test_bytes_carry_callees_and_the_gradient(g):
    inner = tfc.Function(halve_until_small, [VECTOR], gradient=lambda x, dy: dy * 7.0)
    outer = tfc.Function(lambda x: inner(x) + halve_until_small(x), [VECTOR])
    x = g.constant([4.0, 1.0])
    y = tfc.Function.from_bytes(outer.to_bytes())(x)
    np.testing.assert_array_equal(evaluate([y, g.add_gradients(y, x)]), [[2, 0.5], [7.25, 7.25]])
    with pytest.raises(tfc.InvalidArgumentError, match="which is missing"):
        tfc.Function.from_function_def(outer.to_function_def())


def test_a_gradient_may_be_a_function_and_may_leave_inputs_out(g):
    x, k = g.constant([0.4, 1.7]), g.constant([2.0, 2.0])
    doubled = tfc.Function(lambda x, dy: dy * 2.0, [VECTOR, VECTOR])
    rounded = tfc.Function(g.round, [x], gradient=doubled)
    scaled = tfc.Function(g.mul, [x, k], gradient=lambda x, k, dy: (dy * x, None))
    found = evaluate(g.add_gradients(scaled(rounded(x), k), [x, k]))
    np.testing.assert_array_equal(found, [[0, 4], [0, 0]])


def test_from_graph_cuts_at_the_inputs_and_shares_variables(g):
    x, w = g.placeholder(tfc.float32, (2,), name="x"), g.variable(3.0)
    hidden = x + 100.0
    y = halve_until_small(hidden) * w
    result = tfc.Function.from_graph(hidden, y)([2.0, 1.0])
    assert evaluate(result).tolist() == [3, 1.5]
    assert evaluate(g.add_gradients(result, w)) == 1.5
    with pytest.raises(tfc.InvalidArgumentError, match="'x', a Placeholder"):
        tfc.Function.from_graph([], y)


def test_from_graph_takes_a_long_imported_chain(g):
    y = g.placeholder(tfc.float32, (), name="x")
    for _ in range(1500):
        y = g.neg(y)
    source = tfc.Graph()
    source.import_graph_def(g.to_bytes())
    f = tfc.Function.from_graph(source["x:0"], [source[y.name]])
    assert evaluate(f(5.0, graph=tfc.Graph())) == [5]


def test_captures_tie_a_function_to_its_graph(g):
    w = g.variable(3.0)
    f = tfc.Function(lambda x: x * w, [VECTOR], graph=g)
    assert evaluate(f([2.0])) == 6
    with pytest.raises(tfc.InvalidArgumentError, match="another graph"):
        f(tfc.Graph().constant([1.0]))
    assert evaluate(tfc.Function(lambda x: x * w, [VECTOR])([2.0])) == 6


def test_a_variable_can_be_an_argument(g):
    def bump(handle):
        handle.graph.assign_add_variable_op(handle, 1.0)
        return handle.graph.read_variable_op(handle, tfc.float32)

    assert evaluate(tfc.Function(bump, [tfc.resource])(g.variable(3.0))) == 4


def test_a_function_is_an_attribute_value(g):
    square, negate = (tfc.Function(f, [VECTOR]) for f in (lambda x: x * x, lambda x: -x))
    index, x = g.placeholder(tfc.int32, ()), g.constant([3.0])
    (y,) = g.case(index, [x], [tfc.float32], [square, negate])
    fetches = [y, g.add_gradients(y, x)]
    assert np.ravel([evaluate(fetches, {index: i}) for i in (0, 1)]).tolist() == [9, 6, -3, -1]


def test_xla_really_compiles(g):
    x = g.placeholder(tfc.float32, (1,))
    y = tfc.Function(lambda x: g.string_to_number(g.as_string(x)), [x], xla=True)(x)
    with pytest.raises(tfc.InvalidArgumentError, match="XLA"):
        evaluate(y, {x: [1]})


def test_xla_takes_loops_that_were_built_without_it(g):
    def program(x):
        return g.cond(x[0] > 0.0, lambda: g.exp(halve_until_small(x)), lambda: x)

    x = g.placeholder(tfc.float32, (2,))
    plain = tfc.Function(program, [x])
    compiled = [
        tfc.Function(program, [x], xla=True),
        tfc.Function(plain, [x], xla=True),
        tfc.Function.from_graph(x, program(x), xla=True),
        tfc.Function.from_graph(x, plain(x), xla=True),
    ]
    found = evaluate([f(x) for f in compiled], {x: [4, 2]})
    np.testing.assert_allclose(found, np.exp([[1, 0.5]] * 4), rtol=1e-6)


def test_bad_calls_are_refused(g):
    f = tfc.Function(lambda x: x, [VECTOR])
    with pytest.raises(tfc.CallError, match="graph="):
        f([1.0])
    with pytest.raises(tfc.CallError, match="takes 1 inputs, got 2"):
        f([1.0], [1.0], graph=g)
    with pytest.raises(tfc.ConversionError, match="must be float32"):
        f(g.constant([1]))
    with pytest.raises(tfc.InvalidArgumentError, match=r"must have shape \[\?\]"):
        f(g.constant(1.0))
    f.close()
    with pytest.raises(tfc.ClosedError):
        f([1.0], graph=g)


def test_bad_definitions_are_refused():
    for data in (b"", b"\xff\xff"):
        with pytest.raises(tfc.InvalidArgumentError):
            tfc.Function.from_bytes(data)
        with pytest.raises(tfc.InvalidArgumentError):
            tfc.Function.from_function_def(data)
    f = tfc.Function(lambda x: -x, [VECTOR])
    for spoil in (
        lambda d: setattr(d.node_def[0], "op", "Nge"),
        lambda d: d.node_def[0].input.append("nowhere:y:0"),
        lambda d: d.ret.clear(),
        lambda d: setattr(d.signature.output_arg[0], "type", 3),
        lambda d: setattr(d.signature.input_arg[0], "type", 0),
    ):
        spoil(definition := f.to_function_def())
        with pytest.raises(tfc.Error):
            tfc.Function.from_function_def(definition)
