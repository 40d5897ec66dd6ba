import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest

import tfc
from tests.children import Child
from tests.support import evaluate

psutil = pytest.importorskip("psutil")
child = Child(isolated=True)
OPEN = {"listen_on_all_interfaces": True}


def across(devices):
    g = tfc.Graph()
    y = x = g.placeholder(tfc.float32, (None, 2), name="x")
    for index, device in enumerate(devices):
        with g.device(device):
            y = g.mat_mul(y, g.variable(2 * np.eye(2, dtype="f")), name=f"layer{index}")
    return g, x, y


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        for _ in range(200):
            if process.status() == psutil.STATUS_ZOMBIE:
                break
            threading.Event().wait(0.1)
        else:
            return False
    return True


@child
def test_bad_arguments_start_no_process():
    with pytest.raises(ValueError, match="listen_on_all_interfaces=True"):
        tfc.LocalCluster(1)
    for workers in 0, -1, "two", {}, {"ps": 0}, {"a b": 1}:
        with pytest.raises(tfc.InvalidArgumentError):
            tfc.LocalCluster(workers, **OPEN)
    assert not psutil.Process().children()


@child
def test_a_worker_that_cannot_start_says_why():
    with pytest.raises(tfc.NotFoundError, match=r"task:\d did not start: .*absent\.so"):
        tfc.LocalCluster(2, op_libraries="absent.so", **OPEN)
    assert not psutil.Process().children()


@child
def test_layers_run_on_their_workers_until_one_is_lost():
    with tfc.LocalCluster({"ps": 1, "worker": 1}, cpu_devices=2, **OPEN) as cluster:
        assert cluster.devices == ["/job:ps/task:0", "/job:worker/task:0"]
        assert len(tfc.list_devices(target=cluster.target)) == 4
        g, x, y = across(["/job:ps", "/job:worker/cpu:1"])
        feeds = {x: [[1, 2]]}
        session = tfc.Session(g, target=cluster.target, worker_timeout=4)
        session.run(g.initializer())
        assert session.run(y, feeds).tolist() == [[4, 8]]
        placement = session.placement(y, feeds)
        assert placement["layer0"] == "/job:ps/replica:0/task:0/device:CPU:0"
        assert placement["layer1"] == "/job:worker/replica:0/task:0/device:CPU:1"

        run = session.partial_run(x, ["layer0", y])
        assert run.run("layer0", feeds).tolist() == [[2, 4]]
        assert run.run(y).tolist() == [[4, 8]]

        _, other_x, misplaced = across(["/job:worker/task:5"])
        with pytest.raises(tfc.InvalidArgumentError, match="not there"):
            evaluate(misplaced, {other_x: [[1, 2]]}, target=cluster.target)

        # A stopped process keeps its connections open, as a machine does that has lost power.
        for lose in signal.SIGSTOP, signal.SIGKILL:
            os.kill(cluster.pids[1], lose)
            with pytest.raises((tfc.UnavailableError, tfc.AbortedError)):
                session.run(y, feeds)
        os.kill(cluster.pids[0], signal.SIGSTOP)
        session.close()
    assert cluster.closed and not psutil.Process().children()
    cluster.close()
    with pytest.raises(tfc.ClosedError):
        cluster.target  # noqa: B018


@child
def test_a_busy_worker_is_not_taken_for_lost_until_it_is_killed():
    g = tfc.Graph()
    with g.device("/job:worker/task:1"):
        loops = [
            g.while_loop(lambda v: v >= 0, lambda v: (v + 1,), (start,)) for start in (0.0, 1.0)
        ]
    with tfc.LocalCluster(2, threads=1, **OPEN) as cluster:
        session = tfc.Session(g, target=cluster.target, threads=1, worker_timeout=2.5)
        with pytest.raises(tfc.DeadlineExceededError):
            session.run(loops, timeout=4)
        threading.Timer(0.5, os.kill, (cluster.pids[1], signal.SIGKILL)).start()
        with pytest.raises(tfc.UnavailableError):
            session.run(loops)


@child
def test_loopback_traffic_avoids_a_proxy_and_dropping_ends_the_workers():
    with socket.create_server(("127.0.0.1", 0)) as proxy, pytest.MonkeyPatch.context() as patch:
        patch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        patch.delenv("no_proxy", raising=False)
        cluster = tfc.LocalCluster(2, **OPEN)
        assert len(tfc.list_devices(target=cluster.target)) == 2
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    del cluster
    assert not psutil.Process().children()


@child
def test_workers_end_when_their_parent_is_killed_even_if_its_fork_lives():
    code = """if True:
        import os, sys, tfc
        cluster = tfc.LocalCluster(1, listen_on_all_interfaces=True)
        if os.fork():
            print(cluster.pids[0], flush=True)
        sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as parent:
        worker = int(parent.stdout.readline())
        assert psutil.Process(worker).status() != psutil.STATUS_ZOMBIE
        parent.kill()
        assert has_ended(worker)


def test_the_process_exits_cleanly_after_losing_workers():
    assert child.stop() == 0
