"""Running: structures, memory ownership, options and the choice of executor."""

import pickle
from collections import namedtuple

import numpy as np
import pytest

import tfc
from tfc.handles import memory
from tfc.runtime.executor import ExecutorChoice

LARGE = 100_000


@pytest.fixture
def session(g):
    with tfc.Session(g) as opened:
        yield opened


def test_structure_is_kept(g, session):
    x, z = g.placeholder(tfc.int32, name="x"), g.placeholder(tfc.int32)
    y, pair = g.add(x, z, name="y"), namedtuple("Pair", "a b")
    fetches = {"all": [y, ("y:0", "y", x)], "pair": pair(g.no_op(), None)}
    expected = {"all": [3, (3, 3, 1)], "pair": pair(None, None)}
    for feeds in ({"x": 1, z: 2}, {(x, z): (1, 2)}, [(x, 1), (z, 2)]):
        assert session.run(fetches, feeds) == expected
    assert session.prepare([x, z], fetches)(1, 2) == expected
    assert session.prepare(x, x)(5) == 5 and session.run([]) == []
    with pytest.raises(TypeError, match="expected 2 values"):
        session.prepare([x, z], y)(1)


@pytest.mark.parametrize("size", [4, LARGE])
@pytest.mark.parametrize("make", [np.empty, tfc.empty])
def test_results_are_the_callers_alone(g, session, size, make):
    x, w = g.placeholder(tfc.float32), g.variable(np.ones(size, "f"))
    same = g.identity(x)
    session.run(g.initializer())
    call = session.prepare(x, [x, same, same, x[:size], g.constant(np.ones(size, "f")), w, x * 1.0])
    value = make(size, "f")
    value[:] = 1
    kept = call(value)
    for result in call(value):
        assert (result == 1).all()
        result[:] = 9
    assert all((array == 1).all() for array in (value, *call(value)))
    value[:] = 5
    call(value)
    assert all((array == 1).all() for array in kept)


@pytest.mark.parametrize("size", [4, LARGE])
def test_a_feed_that_the_graph_keeps_is_never_shared_or_overwritten(g, session, size):
    x, queue = g.placeholder(tfc.float32), g.fifo_queue_v2([tfc.float32])
    put, value = session.prepare(x, g.queue_enqueue_v2(queue, [x])), tfc.empty(size)
    for i in range(4):
        value[:] = i
        put(value)
    take = session.prepare(fetches=g.queue_dequeue_v2(queue, [tfc.float32])[0])
    assert [take().max() for _ in range(4)] == [0, 1, 2, 3]


def test_large_arrays_are_not_copied(g, session, monkeypatch):
    x = g.placeholder(tfc.float32)
    call, value = session.prepare(x, -x), tfc.empty(LARGE)
    value[:] = 2
    monkeypatch.setattr(memory, "copy_to_tensor", None)
    result = call(value)
    assert (result == -2).all() and not result.flags.owndata


def test_changing_shapes_and_layouts(g, session, rng):
    x, z = g.placeholder(tfc.float32), g.placeholder(tfc.float32)
    call = session.prepare([x, z], [x + 1.0, z + 2.0])
    shapes = [(2, 3), (3, 2), (6,), (), (0, 2), (LARGE,), (2, LARGE // 2)]
    for _ in range(300):
        values = []
        for _ in range(2):
            shape = shapes[rng.integers(len(shapes))]
            value = (np.empty, tfc.empty)[rng.integers(2)](shape, "fd"[rng.integers(2)])
            value[...] = rng.integers(99)
            values.append(value.T if rng.integers(2) else value)
        for added, (value, result) in enumerate(zip(values, call(*values), strict=True), 1):
            assert result.shape == value.shape and (result == value + added).all()


def test_a_result_whose_shape_follows_the_values(g, session):
    x = g.placeholder(tfc.int32, (2,))
    call = session.prepare(x, g.reshape(g.range(0, x[0] * x[1], 1), x))
    for dims in [(2, 3)] * 30 + [(3, 2), (2, 3), (1, 6), (0, 4)]:
        assert call(np.array(dims, np.int32)).shape == dims


def test_a_warm_call_still_reports_errors_and_closing(g, session):
    x = g.placeholder(tfc.float32, (None,))
    call = session.prepare(x, g.check_numerics(x, "bad"))
    results = [call(np.full(2, i, "f")) for i in range(30)]
    assert [result.tolist() for result in results] == [[i, i] for i in range(30)]
    with pytest.raises(tfc.InvalidArgumentError, match="bad"):
        call(np.full(2, np.nan, "f"))
    assert [call(np.ones(2, "f")).sum() for _ in range(3)] == [2, 2, 2]
    session.close()
    with pytest.raises(tfc.ClosedError):
        call(np.ones(2, "f"))


def test_runs_that_would_end_the_process_are_refused(g, session):
    with pytest.raises(tfc.InvalidArgumentError, match="Abort"):
        session.run(g.abort())
    inside = g.neg(g.enter(1.0, "frame"))
    with pytest.raises(tfc.InvalidArgumentError, match="inside a Switch/Merge loop"):
        session.run(inside)
    assert session.run(g.exit(inside)) == -1


def test_options():
    options = tfc.SessionOptions(
        threads=3, cpu_devices=2, xla=True, timeout=1.5, gpu_memory_fraction=0.5
    )
    config = pickle.loads(pickle.dumps(options.replace(intra_op_threads=1))).config
    assert (config.intra_op_parallelism_threads, config.inter_op_parallelism_threads) == (1, 3)
    assert (config.operation_timeout_in_ms, config.gpu_options.allow_growth) == (1500, True)
    with tfc.Session(tfc.Graph(), config) as session:
        assert [d.type for d in session.list_devices()].count("CPU") == 2
    for wrong in ({"threads": -1}, {"cpu_devices": 0}, {"timeout": 0}, {"config": b"\xff"}):
        with pytest.raises(tfc.InvalidArgumentError):
            tfc.SessionOptions(**wrong)


@pytest.mark.parametrize(("in_caller", "in_pool"), [(1, 5), (5, 1), (1, 1)])
def test_the_faster_executor_is_kept(in_caller, in_pool):
    choice = ExecutorChoice(may_run_in_caller=True)
    for _ in range(20):
        choice.record(choice.options, in_caller if choice.options else in_pool)
    assert choice.settled and bool(choice.options) == (in_caller <= in_pool)


def test_frames_are_kept_for_some_shapes_and_never_pile_up(g, rng):
    x, y = g.placeholder(tfc.float32), g.placeholder(tfc.float32)
    call = tfc.Session(g).prepare([x, y], [x + 1.0, g.sum(y, [0])])
    for size in [*rng.integers(100, size=2000), *[1, 500] * 100]:
        a, b = np.full(size, size, "f"), np.ones((2, size % 3), "f")
        first, second = call(a, b.tolist() if size == 7 else b)
        assert first.tolist() == [size + 1] * size and second.tolist() == [2] * (size % 3)
    parked = call._binding.plan._parked
    assert len(parked) == 64 and max(map(len, parked.values())) <= 2


@pytest.mark.parametrize("bounded", [True, False])
def test_only_a_run_that_cannot_grow_keeps_the_gil(g, monkeypatch, bounded):
    for name in ("_BRIEF_SECONDS", "_SHORT_SECONDS", "_CLEAR_WIN", "_TIE"):
        monkeypatch.setattr(f"tfc.runtime.executor.{name}", 1e9)
    n = g.placeholder(tfc.int32, (1,))
    y = g.gather_v2([5, 5, 5], n, 0) if bounded else g.fill(n, 5)
    call = tfc.Session(g).prepare(n, y)
    assert all(call(np.ones(1, "i")).tolist() == [5] for _ in range(40))
    (frame,) = call._binding.plan._frames
    assert (frame.run_again is not frame.run) == bounded
    with pytest.raises(tfc.InvalidArgumentError):
        call(np.full(1, -4, "i"))
    assert call(np.ones(1, "i")).tolist() == [5]


@pytest.mark.parametrize("is_added_later", [False, True])
def test_tensorflows_optimiser_does_not_turn_a_maximum_into_a_minimum(g, is_added_later):
    session = tfc.Session(g, whole_graph=True) if is_added_later else None
    x, values = g.placeholder(tfc.float32, (None, 3)), np.array([[1, -1, 0.2]], "f")
    y = g.tanh(g.maximum(x, x * 2.0) + 1.0) * 3.0
    with session or tfc.Session(g, whole_graph=True) as session:
        expected = np.tanh(np.maximum(values, 2 * values) + 1) * 3
        np.testing.assert_allclose(session.run(y, {x: values}), expected, atol=1e-6)
