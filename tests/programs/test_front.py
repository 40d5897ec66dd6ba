"""Deadlines, closing and versions: what every model has."""

import asyncio
import os
import pickle
import shutil
import time

import numpy as np
import pytest

import tfc
from tests.models.builders import write_v1
from tests.serving.models import (
    FOREVER,
    ONES,
    heavy,
    in_thread,
    save_version,
    scaling,
    spinning,
    until,
)
from tests.support import run_python


def counting():
    """Spins as `spinning` does, and counts the runs that have begun."""
    g = tfc.Graph()
    x, runs = g.placeholder(tfc.float32, (), name="x"), g.variable(0.0, name="runs")
    with g.control_dependencies([g.assign_add_variable_op(runs.resource, 1.0)]):
        start = g.identity(x)
    g.identity(g.while_loop(lambda v: v > 0, lambda v: (v - 1.0,), (start,))[0], name="y")
    g.identity(runs, name="count")
    init = g.initializer().name
    return tfc.load(g.to_bytes(), inputs="x", outputs="y", init_ops=init)


def test_a_call_that_expires_in_the_queue_does_not_run():
    async def main(model):
        stuck = [asyncio.create_task(model.run_async(np.inf, timeout=2)) for _ in range(32)]
        await asyncio.sleep(0)
        late = [model.run_async(0.0, timeout=0.05) for _ in range(200)]
        errors = await asyncio.gather(*late, return_exceptions=True)
        assert all(isinstance(e, tfc.DeadlineExceededError) for e in errors)
        assert all("did not run" in str(error) for error in errors)
        assert not any(task.done() for task in stuck)
        await asyncio.gather(*stuck, return_exceptions=True)
        assert (await model.run_async(0.0))["y"] == 0

    with counting() as model:
        asyncio.run(main(model))
        assert model.run(outputs="count")["count"] <= 33


def test_cancelled_calls_of_one_model_do_not_hold_up_another():
    async def main(stuck, other):
        tasks = [asyncio.create_task(stuck.run_async(FOREVER)) for _ in range(40)]
        await asyncio.sleep(0.1)
        for task in tasks:
            task.cancel()
        assert (await other.run_async(ONES, timeout=30))["y"].tolist() == [[2, 2, 2]]

    with tfc.load(spinning()) as stuck, tfc.load(scaling()) as other:
        asyncio.run(main(stuck, other))


@pytest.mark.parametrize("optimize", [True, False])
def test_the_caller_is_released_while_a_long_op_goes_on(optimize):
    with tfc.load(heavy(), threads=1, optimize=optimize) as model, tfc.load(scaling()) as other:
        model(2)
        with pytest.raises(tfc.DeadlineExceededError, match=r"0\.3 s"):
            model.run(5000, timeout=0.3)  # Time enough for the op to begin on a busy machine.
        assert other.run(ONES, timeout=30)["y"].sum() == 6
        assert optimize or not model._program._pool.is_idle
        assert other.session._options.config.use_per_session_threads


@pytest.mark.parametrize("timeout", [0, -1, "1", float("nan")])
def test_a_bad_timeout(timeout):
    model = tfc.load(scaling())
    with pytest.raises(tfc.InvalidArgumentError, match="positive number"):
        model.run(ONES, timeout=timeout)
    with pytest.raises(tfc.InvalidArgumentError, match="positive number"):
        asyncio.run(model.run_async(ONES, timeout=timeout))
    assert model.run(ONES, timeout=float("inf"))["y"].sum() == 6
    model.close(wait=True)


@pytest.mark.parametrize("how", ["call", "run"])
def test_closing_can_wait_for_a_run(how):
    model = tfc.load(spinning())
    model([1.0])
    running = in_thread(model if how == "call" else lambda x: model.run(x)["y"], [1e5])
    until(lambda: model._program.calls.running)
    model.close(wait=True)
    assert running.result(30).tolist() == [1e5] and model.closed
    with pytest.raises(tfc.ClosedError):
        model([1.0])


def test_closing_from_the_event_loop_waits_for_queued_calls():
    async def main(model):
        tasks = [asyncio.create_task(model.run_async([500.0 + i])) for i in range(50)]
        await asyncio.sleep(0)
        model.close(wait=True)
        return [result["y"][0] for result in await asyncio.gather(*tasks)]

    assert asyncio.run(main(tfc.load(spinning()))) == [500 + i for i in range(50)]


def test_a_second_close_cancels_what_the_first_waits_for():
    model = tfc.load(spinning())
    running = in_thread(model, FOREVER)
    until(lambda: model._program.calls.running)
    time.sleep(0.2)
    closing = in_thread(model.close, wait=True)
    until(lambda: model.closed)
    with pytest.raises(tfc.ClosedError):
        model([1.0])
    assert not closing.done()
    model.close()
    closing.result(30)
    assert isinstance(running.exception(30), tfc.CancelledError | tfc.ClosedError)


def test_a_signal_handler_may_close_the_model_that_it_interrupted():
    run_python("""
        import signal
        from tests.serving.models import FOREVER, spinning
        model = tfc.load(spinning())
        model([1.0])
        signal.signal(signal.SIGALRM, lambda *_: model.close(wait=True))
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            model(FOREVER)
        except tfc.CancelledError:
            assert model.closed
    """)


@pytest.mark.parametrize("through", ["base", "link"])
def test_a_pickle_keeps_its_version(tmp_path, through):
    base = tmp_path / "base"
    save_version(base / "1", 1)
    (tmp_path / "link").symlink_to(base / "1")
    model = tfc.load(tmp_path / through)
    assert (model.path, model.version) == (os.path.realpath(base / "1"), 1)
    data = pickle.dumps(model)
    save_version(base / "2", 2)
    (tmp_path / "link").unlink()
    (tmp_path / "link").symlink_to(base / "2")
    copy = pickle.loads(data)
    assert (copy.version, copy(ONES).sum(), tfc.load(tmp_path / through).version) == (1, 3, 2)
    assert copy.signatures["serving_default"].version == 1
    shutil.rmtree(base / "1")
    with pytest.raises(tfc.MissingFileError):
        pickle.loads(data)


def test_the_place_of_a_frozen_graph(tmp_path):
    (tmp_path / "7").mkdir()
    for name, version in (("7/net.pb", 7), ("12.pb", 12), ("net.pb", None)):
        (tmp_path / name).write_bytes(scaling())
        model = pickle.loads(pickle.dumps(tfc.load(tmp_path / name)))
        assert (model.path, model.version) == (os.path.realpath(tmp_path / name), version)
    assert (tfc.load(scaling()).path, tfc.load(scaling()).version) == (None, None)


def test_a_pickle_of_a_model_in_an_archive(tmp_path):
    save_version(tmp_path / "zoo/a", 1)
    save_version(tmp_path / "zoo/b", 2)
    archive = shutil.make_archive(tmp_path / "zoo", "zip", tmp_path / "zoo")
    with tfc.load(f"{archive}/b") as model:
        data = pickle.dumps(model)
    assert pickle.loads(data)(ONES).sum() == 6


def test_a_pickle_keeps_its_checkpoint(tf, tmp_path):
    prefix = write_v1(tf, tmp_path / "run", "checkpoint")
    model = tfc.load(prefix.parent)
    data = pickle.dumps(model)
    for file in prefix.parent.glob("net-7.*"):
        (prefix.parent / file.name.replace("7", "8")).write_bytes(b"damaged")
    (prefix.parent / "checkpoint").write_text('model_checkpoint_path: "net-8"\n')
    np.testing.assert_array_equal(pickle.loads(data)(ONES), model(ONES))
