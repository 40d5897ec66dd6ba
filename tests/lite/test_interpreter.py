"""An interpreter as a host needs it: threads, deadlines, memory, forks and silence."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import tfc
from tests.passes.lower.staging import needs_litert, network_of
from tests.passes.lower.test_ops import weights
from tests.passes.lower.test_rewrites import tokens, transformer
from tests.support import run_python
from tfc.lite.interpreter import Interpreter
from tfc.lite.storage import Region
from tfc.passes.lower.stages import lower

pytestmark = needs_litert
on_linux = pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="reads /proc")
WIDTH = 1024
KERNEL, ROWS = weights(WIDTH, WIDTH) / 32, weights(8, WIDTH)


def lowered(inputs, y):
    (stage,) = lower(*network_of(y.graph, inputs, [y]))
    return bytes(stage.flatbuffer)


def dense(kernel, layers=1):
    g = tfc.Graph()
    x = y = g.placeholder(tfc.float32, [None, WIDTH])
    for _ in range(layers):
        y = g.tanh(g.mat_mul(y, kernel))
    return lowered([x], y)


@pytest.fixture(scope="module")
def data():
    return dense(KERNEL)


def check(interpreter, rows=ROWS, kernel=KERNEL):
    np.testing.assert_allclose(interpreter.run([rows])[0], np.tanh(rows @ kernel), atol=1e-5)


def test_results_are_new_arrays_whatever_the_layout_of_the_input(data):
    with Interpreter(data) as interpreter:
        (first,) = interpreter.run([ROWS])
        kept = first.copy()
        for rows in (-ROWS, np.asfortranarray(ROWS), ROWS[::-2], ROWS[:0], weights(300, WIDTH)):
            check(interpreter, rows)
    np.testing.assert_array_equal(first, kept)


def test_a_wrong_shape_is_named_and_does_no_harm(data):
    interpreter = Interpreter(data)
    for wrong, words in ((ROWS[0], "2 axes"), (ROWS[:, :9], r"\(8, 1024\), not \(8, 9\)")):
        with pytest.raises(tfc.InvalidArgumentError, match=words):
            interpreter.run([wrong])
    with pytest.raises(tfc.errors.CallError, match="takes 1 inputs, not 2"):
        interpreter.run([ROWS, ROWS])
    with pytest.raises(tfc.ResourceExhaustedError, match="fewer rows"):
        interpreter.run([np.broadcast_to(ROWS[0], (2**21, WIDTH))])
    check(interpreter)


def test_many_threads_with_their_own_shapes_get_their_own_results():
    interpreter = Interpreter(lowered(*transformer(tfc.Graph())))
    feeds = [tokens(1 + i % 11, 1 + i % 7) for i in range(40)]
    wanted = [interpreter.run(one)[0] for one in feeds]
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda one: interpreter.run(one)[0], feeds * 10))
    for pair in zip(found, wanted * 10, strict=True):
        np.testing.assert_array_equal(*pair)
    assert len(interpreter._instances) <= 8 + interpreter._most_running


def test_a_run_lets_python_go_on_and_a_deadline_does_not_wait_for_it():
    interpreter, rows = Interpreter(dense(KERNEL, 40), threads=1), weights(512, WIDTH)
    interpreter.run([rows[:1]])
    with pytest.raises(tfc.DeadlineExceededError):
        interpreter.run([rows], timeout=0.02)
    assert not interpreter._idle  # This thread is back, and the run is still going on.
    assert interpreter.run([rows[:1]], timeout=60)[0].shape == (1, WIDTH)


def test_closing_lets_calls_end_and_refuses_more(data):
    interpreter, outcomes = Interpreter(data), []

    def call():
        try:
            while True:
                check(interpreter)
                outcomes.append(None)
        except tfc.ClosedError as error:
            outcomes.append(error)

    threads = [threading.Thread(target=call) for _ in range(6)]
    for thread in threads:
        thread.start()
    while len(outcomes) < 20:
        time.sleep(0.001)
    interpreter.close()
    interpreter.close()
    for thread in threads:
        thread.join()
    assert sum(x is not None for x in outcomes) == 6 and not interpreter._instances


@on_linux
@pytest.mark.parametrize("threads", [1, 3])
def test_the_thread_count_takes_effect_and_idle_threads_use_no_cpu(data, threads):
    process = psutil.Process()
    before = {thread.id for thread in process.threads()}

    def added():
        return {x.id: x.user_time + x.system_time for x in process.threads() if x.id not in before}

    with Interpreter(data, threads=threads) as interpreter:
        check(interpreter)
        assert len(added()) == threads - 1
        time.sleep(0.2)
        idle = added()
        time.sleep(0.2)
        assert added() == idle


@on_linux
def test_packed_weights_are_stored_shared_and_checked(data, tmp_path):
    path, other = str(tmp_path / "packed"), dense(-KERNEL)
    first = Interpreter(data, packed=path)
    assert first.lacks_packed
    first.store_packed(path)
    stored = os.stat(path)
    assert stored.st_size > KERNEL.nbytes and stored.st_mode & 0o777 == 0o600
    second = Interpreter(data, packed=path)
    check(second)
    assert not second.lacks_packed and os.stat(path).st_mtime_ns == stored.st_mtime_ns
    assert path in {one.path for one in psutil.Process().memory_maps()}
    stranger = Interpreter(other, packed=path)
    assert stranger.lacks_packed
    check(stranger, kernel=-KERNEL)
    content = (tmp_path / "packed").read_bytes()
    for damaged in (content[:-9], content[:9999] + bytes(64) + content[10063:], b""):
        os.remove(path)
        (tmp_path / "packed").write_bytes(damaged)
        again = Interpreter(data, packed=path)
        assert again.lacks_packed
        check(again)
    check(first)


def test_a_region_of_a_file_runs_after_the_file_is_gone(data, tmp_path):
    (path := tmp_path / "entry").write_bytes(bytes(4160) + data + b"more")
    interpreter = Interpreter(Region(str(path), 4160, len(data)))
    with pytest.raises(tfc.DataLossError, match="cut short"):
        Interpreter(Region(str(path), 4160, len(data) + 5))
    path.unlink()
    check(interpreter)


def test_a_profile_names_each_kernel(data):
    timings = Interpreter(data).profile([ROWS])
    assert "Fully Connected" in timings[0].kernel and timings[0].seconds > 0
    assert len(timings) == 2


@on_linux
def test_a_host_hears_nothing_forks_and_gets_its_memory_back(tmp_path):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, None, 256])
    y = g.einsum([x, weights(256, 16384)], "abc,cd->abd")
    y = g.max(g.reshape(y, g.pack([g.shape(x)[0], -1, 64, 256])), [2])
    (tmp_path / "model").write_bytes(lowered([x], y))
    code = """
        import os, sys, psutil
        from tfc.lite import library
        from tfc.lite.interpreter import Interpreter
        from tfc.lite.storage import Region

        def private():
            return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) / 1024

        def call(batch, length):
            return model.run([np.ones((batch, length, 256), "f")])[0]

        library.opened()
        start, files = private(), psutil.Process().num_fds()
        model = Interpreter(Region(sys.argv[1], 0, os.path.getsize(sys.argv[1])), threads=2)
        wanted = call(2, 8)
        if not (child := os.fork()):
            os._exit(not np.array_equal(call(2, 8), wanted) or model.close() is not None)
        assert os.waitpid(child, 0)[1] == 0
        for batch in range(1, 60):
            call(batch, 1 + 120 // batch)
        assert private() - start < 80, private() - start  # The weights are 16 MiB, as is a call.
        model.close()
        assert private() - start < 8, private() - start
        assert psutil.Process().num_fds() == files
        assert "libtensorflow" not in open("/proc/self/maps").read()
    """
    result = run_python(code, tmp_path / "model", env={"PYTHONWARNINGS": "ignore"})
    assert (result.stdout, result.stderr) == ("", "")
