import numpy as np
import pytest

import tfc


@pytest.fixture
def session(g):
    a, b = g.placeholder(tfc.float32, (), name="a"), g.placeholder(tfc.float32, (), name="b")
    first = g.add_v2(a, g.random_uniform(np.zeros(0, "i"), tfc.float32), name="first")
    g.mul(first, b, name="second")
    with tfc.Session(g, whole_graph=True) as session:
        yield session


def test_a_later_step_sees_the_values_of_an_earlier_one(session):
    with session.partial_run(["a", "b"], ["first", "second"]) as run:
        first = run.run("first", {"a": 1})
        assert run.run({"out": "second"}, {"b": 2}) == {"out": 2 * first}
        assert "0 feeds and 0 fetches" in repr(run)


def test_a_step_may_only_feed_or_only_fetch(session):
    run = session.partial_run(["a", "b"], ["first", "second"])
    assert run.run(feeds={"b": 0}) == ()
    assert run.run(feeds={"a": 1}) == ()
    assert run.run("second") == 0
    assert 1 <= run.run("first") < 2


def test_a_refused_step_leaves_the_run_usable(session):
    run = session.partial_run(["a", "b"], ["first", "second"])
    for fetch, feeds, message in [
        ("second", {"a": 1}, "needs 'b:0'"),
        ("RandomUniform", {"a": 1}, "not declared as a fetch"),
        ("first", {"second": 1}, "not declared as a feed"),
        ("first", {"a": [1, 2]}, "must have shape"),
        ("first", [("a", 1), ("a:0", 1)], "fed twice"),
    ]:
        with pytest.raises(tfc.InvalidArgumentError, match=message):
            run.run(fetch, feeds)
    first = run.run("first", {"a": 1})
    with pytest.raises(tfc.InvalidArgumentError, match="has been used"):
        run.run("first")
    assert run.run("second", {"b": 1}) == first


def test_a_side_effect_happens_once(g, session):
    count = g.variable(np.float32(0))
    bump = count.assign_add(g["a:0"])
    with g.control_dependencies(bump):
        early, late = g.identity(g["a:0"]), g.identity(g["b:0"])
    session.run(g.initializer())
    with pytest.raises(tfc.InvalidArgumentError, match="control dependency"):
        session.partial_run("a", bump)
    run = session.partial_run(["a", "b"], [early, late])
    assert (run.run(early, {"a": 5}), run.run(late, {"b": 1})) == (5, 1)
    assert session.run(count) == 5


def test_a_fetch_that_needs_an_undeclared_feed_is_an_error(session):
    with pytest.raises(tfc.InvalidArgumentError, match="b"):
        session.partial_run("a", "second").run("second", {"a": 1})


def test_a_failing_op_is_raised(g, session):
    bad = g.check_numerics(g["a:0"] / 0.0, "overflow")
    with pytest.raises(tfc.InvalidArgumentError, match="overflow"):
        session.partial_run("a", bad).run(bad, {"a": 1})


def test_an_unfinished_run_survives_its_session(session):
    run = session.partial_run(["a", "b"], ["first", "second"])
    run.run("first", {"a": 1})
    session.close()
    with pytest.raises(tfc.ClosedError):
        run.run("second", {"b": 1})
    run.close()


def test_a_default_session_says_what_it_needs(session):
    with pytest.raises(tfc.FailedPreconditionError, match="whole_graph=True"):
        tfc.Session(session.graph).partial_run("a", "first")
