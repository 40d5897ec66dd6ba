"""tfc.WhileParams."""

import pytest

import tfc
from tests.support import evaluate


def doubling(g, x):
    params = tfc.WhileParams(g, [0, x])
    params.cond_output = params.cond_inputs[0] < 4
    i, value = params.body_inputs
    params.body_outputs = [i + 1, value + value]
    return params


def test_two_loops_run_and_their_parts_stay_readable(g):
    first = doubling(g, g.constant(1.5))
    second = doubling(g, first.finish()[1])
    assert evaluate(second.finish()) == [4, 1.5 * 256]
    assert first.closed
    assert first.body_outputs[1].operation.type == "AddV2"
    with pytest.raises(tfc.ClosedError):
        first.finish()


def test_state_may_pass_through_or_be_replaced(g):
    with tfc.WhileParams(g, [0, 5.0, 1.0]) as params:
        params.cond_output = params.cond_inputs[0] < 2
        params.body_outputs = [params.body_inputs[0] + 1, params.body_inputs[1], 9]
        assert evaluate(params.finish()) == [2, 5, 9]


def test_an_abandoned_loop_leaves_no_trace(g):
    x = g.constant(1.0)
    with tfc.WhileParams(g, x) as params:
        params.body_outputs = [-params.body_inputs[0]]
    tfc.WhileParams(g, x)
    assert g.operations == [x.operation]


def test_a_refused_loop_can_be_mended(g):
    params = doubling(g, g.constant(1.0))
    good = params.body_outputs
    for bad in (good[:1], good[::-1], [good[0], good[1][None]], [good[0], g.constant(1.0)]):
        params.body_outputs = bad
        with pytest.raises(tfc.InvalidArgumentError):
            params.finish()
    params.body_outputs = good
    assert evaluate(params.finish()) == [4, 16]


def test_its_gradient_is_refused(g):
    x = g.constant(1.0)
    with pytest.raises(tfc.GradientError, match=r"Graph\.while_loop"):
        g.add_gradients(doubling(g, x).finish()[1], x)
