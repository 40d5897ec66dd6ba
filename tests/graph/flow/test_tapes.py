"""A loop keeps values only in a run that needs its gradient, whenever its session was made."""

import sys

import numpy as np
import pytest

import tfc
from tests.support import run_python
from tfc.graph.flow import tapes

F = tfc.float32

# Each form takes 2,000 steps on 100 KB, so one tape would hold 190 MiB.
_MEMORY = """
import sys

def peak():
    status = open("/proc/self/status").read()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024

def loop(x, n, step=lambda v: v.graph.tanh(v) + 0.1):
    return x.graph.while_loop(lambda i, v: i < n, lambda i, v: (i + 1, step(v)), (0, x))[1]

def recurrent(x, n):
    class Wide(tfc.rnn.RNNCell):
        state_size, output_size = 25_000, 1

        def call(self, inputs, state):
            return inputs, x.graph.tanh(state + inputs)

    return tfc.rnn.dynamic_rnn(Wide(), x.graph.fill([1, n, 1], 0.1), initial_state=x)[1]

def inner_function(x, n):
    return tfc.Function(loop, [x, n])(x, n)

def imported(x, n):
    other = tfc.Graph()
    y = loop(other.placeholder(x.dtype, x.shape, "x"), other.placeholder(n.dtype, (), "n"))
    options = tfc.ImportGraphDefOptions("other", {"x": x, "n": n}, y.name)
    return x.graph.import_graph_def(other.to_bytes(), options).return_outputs[0]

def with_gradient(x, n):
    x.graph.add_gradients(y := loop(x, n), x)
    return y

forms = {
    "plain": loop,
    "random": lambda x, n: loop(x, n, lambda v: v * x.graph.random_uniform([1, 25_000], x.dtype)),
    "nested": lambda x, n: loop(x, 2, lambda v: loop(v, n)),
    "branch": lambda x, n: x.graph.cond(n > 0, lambda: loop(x, n), lambda: x),
    "function": inner_function,
    "function in a function": lambda x, n: tfc.Function(inner_function, [x, n])(x, n),
    "own gradient": lambda x, n: tfc.Function(loop, [x, n], gradient=lambda x, n, dy: (dy, None))(
        x, n
    ),
    "rnn": recurrent,
    "imported": imported,
    "gradient not fetched": with_gradient,
    "gradient fetched": lambda x, n: x.graph.add_gradients(loop(x, n), x),
}
for name, form in forms.items():
    g = tfc.Graph()
    x, n = g.placeholder(tfc.float32, (1, 25_000)), g.placeholder(tfc.int32, ())
    session = tfc.Session(g) if sys.argv[1] == "session first" else None
    y = form(x, n)
    session = session or tfc.Session(g)
    data = np.ones(x.shape, np.float32)
    session.run(y, {x: data, n: 2})
    open("/proc/self/clear_refs", "w").write("5")  # The peak starts afresh.
    before = peak()
    session.run(y, {x: data, n: 2000})
    print(f"{name}:{peak() - before}")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/status")
@pytest.mark.parametrize("order", ["session first", "loop first"])
def test_a_forward_run_takes_flat_memory(order):
    lines = run_python(_MEMORY, order).stdout.splitlines()
    grown = {name: float(size) for name, size in (line.split(":") for line in lines)}
    assert grown.pop("gradient fetched") > 100  # So the measure does see a tape.
    assert len(grown) == 10 and {name: size for name, size in grown.items() if size > 30} == {}


def _power(x, n=3):
    return x.graph.while_loop(lambda i, v: i < n, lambda i, v: (i + 1, v * x), (0, x))[1]


def _slope_inside(x):
    """A gradient that is taken within a body reads tapes that never leave it."""
    return x.graph.add_gradients(_power(x, 4), x) / 5


_FOURTH_POWERS = {
    "plain": _power,
    "nested": lambda x: x.graph.while_loop(
        lambda i, v: i < 2, lambda i, v: (i + 1, _power(v, 1)), (0, x)
    )[1],
    "branch": lambda x: x.graph.cond(x > 0, lambda: _power(x), lambda: x),
    "function": lambda x: tfc.Function(_power, [x])(x),
    "function from bytes": lambda x: tfc.Function.from_bytes(
        tfc.Function(_power, [(F, ())]).to_bytes()
    )(x),
    "copied": lambda x: tfc.Function.from_graph(x, _power(x))(x),
    "gradient in a function": lambda x: tfc.Function(_slope_inside, [x])(x),
}


@pytest.mark.parametrize("form", _FOURTH_POWERS)
def test_gradients_added_after_a_forward_run_are_right(g, form):
    x = g.placeholder(F, ())
    with tfc.Session(g) as session:
        y = _FOURTH_POWERS[form](x)
        assert session.run(y, {x: 2}) == 16
        dx = g.add_gradients(y, x)
        assert session.run([y, dx], {x: 2}) == [16, 32]
        assert session.run(g.add_gradients(dx, x), {x: 2}) == 48
        assert session.run(y, {x: 3}) == 81


def test_a_stated_gradient_of_a_function_with_a_loop(g):
    x = g.placeholder(F, ())
    y = tfc.Function(_power, [x], gradient=lambda x, dy: dy * 7)(x)
    with tfc.Session(g, whole_graph=False) as session:
        assert session.run([y, g.add_gradients(y, x)], {x: 2}) == [16, 7]


def test_a_late_gradient_sees_the_random_draws_of_its_run(g):
    x = g.placeholder(F, ())
    with tfc.Session(g) as session:
        _, y = g.while_loop(
            lambda i, v: i < 5, lambda i, v: (i + 1, v * g.random_uniform([], F)), (0, x)
        )
        session.run(y, {x: 1})
        value, slope = session.run([y, g.add_gradients(y, x)], {x: 1})
    np.testing.assert_allclose(slope, value, rtol=1e-5)


def test_one_loops_gradient_leaves_the_tapes_of_another_idle(g):
    x = g.placeholder(F, ())
    with g.name_scope("other"):
        other = _power(x)
    dx = g.add_gradients(_power(x), x)
    idle = tapes.idle_strides([dx.operation, other.operation], {x})
    assert [stride.name for stride in idle] == ["other/while/tape_stride:0"]
