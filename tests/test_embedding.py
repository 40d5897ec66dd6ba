"""Living in someone else's process: each test is a host of its own."""

import os

import pytest

from tests.support import ROOT, run_process, run_python

DIGITS = str(ROOT / "examples" / "digits.pb")
ENDLESS = """
import os, signal, threading, time
g = tfc.Graph()
x, kept = g.placeholder(tfc.float32, ()), g.variable(7.0)
loop = g.while_loop(lambda v: v > 0, lambda v: (v * 1.0,), (x,))[0]
blocked = g.queue_dequeue_v2(g.fifo_queue_v2([tfc.float32]), [tfc.float32])[0]
session = tfc.Session(g)
session.run(g.initializer())
"""


def test_ctrl_c_interrupts_and_the_session_keeps_its_variables():
    run_python(
        ENDLESS
        + """
signal.signal(signal.SIGINT, signal.default_int_handler)
for stuck in (loop, blocked):
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        session.run(stuck, {x: 1.0})
    except KeyboardInterrupt:
        assert session.run(kept) == 7 and session.run(loop, {x: -1.0}) == -1
    else:
        raise SystemExit("the run ended")
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
session.close()
"""
    )


def test_exit_with_runs_in_flight():
    result = run_python(
        ENDLESS
        + """
heavy = g.sum(g.random_uniform([600, 600], tfc.float32) @ np.ones((600, 600), "f"), [0, 1])
def forever(fetch):
    while True:
        session.run(fetch, {x: 1.0})
for fetch in (loop, blocked, heavy, kept):
    threading.Thread(target=forever, args=(fetch,), daemon=True).start()
time.sleep(0.5)
"""
    )
    assert result.stderr == ""


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="reads Linux's thread times")
def test_each_model_has_its_own_thread_count():
    run_python("""
        import psutil
        g = tfc.Graph()
        x = g.placeholder(tfc.float32)
        g.mat_mul(x, x)
        value = np.ones((1500, 1500), "f")

        def busy_threads(model):
            model(value)
            before = {t.id: t.user_time for t in psutil.Process().threads()}
            model(value)
            spent = [t.user_time - before.get(t.id, 0) for t in psutil.Process().threads()]
            return sum(seconds > sum(spent) / 5 for seconds in spent)

        two, one = (tfc.load(g.to_bytes(), threads=n) for n in (2, 1))
        assert max(busy_threads(two) for _ in range(5)) == 2
        assert min(busy_threads(one) for _ in range(3)) == 1
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forking():
    run_python(f"""
        import multiprocessing
        image = np.zeros((1, 8, 8, 1))

        def outcome(load):
            def child():
                try:
                    (tfc.load({DIGITS!r}) if load else model)(image)
                except tfc.ForkError as error:
                    raise SystemExit(3 if "spawn" in str(error) else 1)
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join()
            return process.exitcode

        tfc.Graph()
        assert outcome(load=True) == 0
        model = tfc.load({DIGITS!r}, threads=2, optimize=False)
        model(image)
        assert (outcome(load=False), outcome(load=True)) == (3, 3)
        model(image)
        model = tfc.load({DIGITS!r}, threads=2)
        model(image)
        assert outcome(load=False) == (3 if model.stages[0].engine == "tensorflow" else 0)
    """)


def test_a_spawned_pool():
    run_python(f"""
        import multiprocessing
        model = tfc.load({DIGITS!r})
        images = np.random.default_rng(0).random((2, 1, 8, 8, 1))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            np.testing.assert_allclose(pool.map(model, images), [model(i) for i in images], 1e-5)
    """)


@pytest.mark.parametrize("tfc_first", [True, False])
def test_neighbours(tf, tfc_first):
    for name in ("torch", "onnxruntime", "onnx", "cv2"):
        pytest.importorskip(name)
    ours = f"assert tfc.load({DIGITS!r})(np.zeros((1, 8, 8, 1))).shape == (1, 10)\n"
    theirs = """
import tempfile, cv2, onnxruntime, tensorflow as tf, torch
from benchmarks.small_network import write_networks
assert tf.function(lambda x: x * 2)(tf.constant(2.0)) == 4
assert (torch.eye(9) @ torch.eye(9)).sum() == 9
assert cv2.resize(np.ones((2, 2), "f"), (4, 4)).sum() == 16
with tempfile.TemporaryDirectory() as folder:
    expected = write_networks(folder)
    network = onnxruntime.InferenceSession(folder + "/net.onnx")
    assert np.allclose(network.run(None, {"x": np.ones((1, 32), "f")})[0], expected, atol=1e-4)
"""
    run_python((ours if tfc_first else "") + theirs + ours)


def example(name, *needs):
    for module in needs:
        pytest.importorskip(module)
    return run_process(ROOT / "examples" / name).stdout


def test_dask_example():
    assert "64 batches on 2 workers, with 2 loads" in example("dask_pool.py", "distributed")


def test_data_loader_example():
    accuracy = example("torch_loader.py", "torch", "sklearn").split()[-1]
    assert float(accuracy.rstrip("%")) > 97
