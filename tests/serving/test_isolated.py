import asyncio
import io
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import tfc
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
from tests.support import ROOT, Case, corpus_names, run_python

psutil = pytest.importorskip("psutil")
DIGITS = str(ROOT / "examples" / "digits.pb")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def until_running(model):
    child = psutil.Process(model.pid)
    before = child.cpu_times().user
    until(lambda: child.cpu_times().user > before + 0.05)


@pytest.fixture(scope="module")
def model():
    with tfc.load(io.BytesIO(spinning()), isolated=True) as model:
        yield model


def test_a_crash_fails_one_call_and_no_other(model):
    model([1.0])
    pid, doomed = model.pid, in_thread(model, FOREVER)
    until_running(model)
    queued = [in_thread(model, [float(i)]) for i in range(4)]
    os.kill(pid, signal.SIGKILL)
    assert isinstance(doomed.exception(60), tfc.AbortedError)
    assert "SIGKILL" in str(doomed.exception())
    assert [each.result(60)[0] for each in queued] == [0, 1, 2, 3]
    assert model.pid != pid and not psutil.pid_exists(pid)


def test_a_child_that_is_lost_while_idle_fails_no_call(model):
    model([1.0])
    restarts = model.restarts
    os.kill(model.pid, signal.SIGKILL)
    assert model([2.0]) == 2 and model.restarts == restarts + 1


def test_a_time_out_in_the_queue_leaves_the_child_alone(model):
    async def main():
        calls = model.run_async([2e5]), model.run_async(FOREVER, timeout=0.01)
        return await asyncio.gather(*calls, return_exceptions=True)

    model([1.0])
    pid, (first, second) = model.pid, asyncio.run(main())
    assert first["y"] == 2e5 and "did not run" in str(second) and model.pid == pid


def test_a_time_out_ends_even_a_single_op():
    with tfc.load(heavy(), isolated=True, threads=1) as model:
        pid = model.pid
        with pytest.raises(tfc.DeadlineExceededError):
            model.run(8000, timeout=0.2)
        assert not psutil.pid_exists(pid)
        # Calls that cannot wait for the new child must not end that one too.
        with pytest.raises(tfc.DeadlineExceededError, match="did not run"):
            model.run(2, timeout=0.01)
        assert model(2) == 8 and model.restarts == 1


def test_a_call_that_is_only_late_costs_no_child(model):
    start = time.monotonic()
    model([3e4])
    usual, pid = time.monotonic() - start, model.pid
    with pytest.raises(tfc.DeadlineExceededError):
        model.run([3e3], timeout=usual / 50)
    assert model([1.0]) == 1 and model.pid == pid


def test_arrays_of_any_size_are_the_callers_own(rng):
    g = tfc.Graph()
    x, half = g.placeholder(tfc.float32, name="x"), g.placeholder(tfc.bfloat16, name="half")
    g.concat_v2([x, x], 0, name="y"), g.neg(half, name="z")
    with tfc.load(g.to_bytes(), ["x", "half"], ["y", "z"], isolated=True) as model:
        values = [rng.random(size, "f") for size in (0, 1, 1025, 300_000, 9_000_000, 7, 300_000)]
        values.append(rng.random((300, 200), "f").T[::2])
        results = [model(x, x[:5000].astype(tfc.bfloat16)) for x in values]
    for x, (y, z) in zip(values, results, strict=True):
        assert np.array_equal(y, np.concatenate([x, x])) and y.flags.writeable
        assert np.array_equal(z, -x[:5000].astype(tfc.bfloat16))


def test_a_new_child_gets_the_same_version_or_none(tmp_path, monkeypatch):
    save_version(tmp_path / "base/1", 1)
    monkeypatch.chdir(tmp_path)
    with tfc.load("base", isolated=True) as model:
        monkeypatch.chdir(ROOT)
        save_version(tmp_path / "base/2", 2)
        os.kill(model.pid, signal.SIGKILL)
        assert model(ONES)[0, 0] == 1 and model.signature == "serving_default"
        shutil.copytree(tmp_path / "base/2", tmp_path / "base/1", dirs_exist_ok=True)
        os.kill(model.pid, signal.SIGKILL)
        with pytest.raises(tfc.FailedPreconditionError, match="has been changed"):
            model(ONES)


def test_closing_ends_the_run_and_the_child():
    model = tfc.load(spinning(), isolated=True)
    pid, running = model.pid, in_thread(model, FOREVER)
    until_running(model)
    model.close()
    assert isinstance(running.exception(30), tfc.CancelledError)
    assert not psutil.pid_exists(pid) and model.pid is None


def test_errors_of_a_load_come_through_and_leave_nothing(tmp_path):
    children = psutil.Process().children()
    with pytest.raises(tfc.MissingFileError, match=r"absent\.pb"):
        tfc.load(tmp_path / "absent.pb", isolated=True)
    with pytest.raises(tfc.InvalidArgumentError, match="threads"):
        tfc.load(scaling(), threads=-1, isolated=True)
    assert set(psutil.Process().children()) <= set(children)


def test_the_graph_is_out_of_reach(model):
    with pytest.raises(AttributeError, match="another process"):
        _ = model.graph


def test_the_host_never_opens_the_library_and_may_fork():
    result = run_python(f"""
        import gc, os, psutil, signal, threading
        image = np.ones((1, 8, 8, 1))
        model = tfc.load({DIGITS!r}, isolated=True)
        batcher = model.batched()
        expected, pid = batcher(image), model.pid
        if not (fork := os.fork()):
            assert np.allclose(tfc.load({DIGITS!r})(image), expected)
            assert np.array_equal(batcher(image), expected) and model.pid != pid
            model.close()
            raise SystemExit(0)
        assert os.waitpid(fork, 0)[1] == 0
        assert np.array_equal(model(image), expected) and model.pid == pid
        assert not any("libtensorflow" in each.path for each in psutil.Process().memory_maps())
        del model, batcher
        gc.collect()
        assert not psutil.pid_exists(pid)
    """)
    assert result.stderr == ""


def test_ctrl_c_ends_the_run(tmp_path):
    (tmp_path / "net.pb").write_bytes(spinning())
    run_python(f"""
        import signal
        model = tfc.load({str(tmp_path / "net.pb")!r}, isolated=True)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            model([np.inf])
        except KeyboardInterrupt:
            assert model([3.0]) == 3 and model.restarts == 1
    """)


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="files then have names until closed")
def test_a_busy_child_dies_with_a_killed_host_and_leaves_nothing(tmp_path):
    (tmp_path / "net.pb").write_bytes(spinning())
    archive = shutil.make_archive(tmp_path / "net", "zip", tmp_path, "net.pb")
    (scratch := tmp_path / "scratch").mkdir()
    code = (
        f"import tfc; model = tfc.load({archive!r}, isolated=True); print(model.pid, flush=True); "
        "model([float('inf')] * 100_000)"
    )
    env = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, env=env) as host:
        try:
            pid = int(host.stdout.readline())
            shared = [m.path for m in psutil.Process(pid).memory_maps() if "tfc-isolated" in m.path]
            assert shared and not any(map(os.path.exists, shared)) and os.listdir(scratch)
            time.sleep(0.3)
        finally:
            host.kill()
    until(lambda: is_gone(pid))
    assert os.listdir(scratch) == []


@pytest.mark.parametrize("name", corpus_names(kind=["saved_model"])[:1])
def test_real_models(name):
    case = Case(name)
    with case.load(isolated=True) as model:
        case.check(model.run(case.feed_values(), case.fetches).values())
