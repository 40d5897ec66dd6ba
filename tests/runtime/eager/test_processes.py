"""Eager ops beside threads, signals, forks and the end of the interpreter."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfc
from tests.support import run_process, run_python
from tfc import TensorHandle, eager


def wait_for_ever():
    return eager.queue_dequeue_v2(eager.fifo_queue_v2([tfc.int32]), [tfc.int32])


def test_threads_share_kernels_and_handles():
    shared = TensorHandle(np.arange(16))

    def work(number):
        own = TensorHandle(np.int64(number))
        for step in range(300):
            own = eager.add_v2(own, shared)
            if step % 50 == 0:
                with pytest.raises(tfc.InvalidArgumentError):
                    eager.add_v2(own, shared[:3])
        return own.numpy()

    with ThreadPoolExecutor(6) as pool:
        for number, result in enumerate(pool.map(work, range(6))):
            np.testing.assert_array_equal(result, number + 300 * np.arange(16))


def test_closing_while_other_threads_run_ops():
    for _ in range(10):
        context = tfc.Context(threads=1)
        x = TensorHandle(np.ones((40, 40), "f"), context=context)

        def work(x=x):
            with pytest.raises(tfc.ClosedError):
                while True:
                    assert eager.mat_mul(x, x).numpy()[0, 0] == 40

        with ThreadPoolExecutor(3) as pool:
            running = [pool.submit(work) for _ in range(3)]
            time.sleep(0.01)
            context.close()
            x.close()
            assert [future.result() for future in running] == [None] * 3


def test_close_and_the_timeout_end_a_wait_or_a_loop():
    with tfc.Context() as context, context.as_default():
        threading.Timer(0.2, context.close).start()
        with pytest.raises((tfc.CancelledError, tfc.ClosedError)):
            wait_for_ever()
    endless = tfc.Function(lambda x: x.graph.while_loop(lambda i: i > 0, lambda i: i, x), ["int32"])
    with tfc.Context(timeout=0.1) as context, context.as_default():
        for call in wait_for_ever, lambda: eager.partitioned_call([1], [tfc.int32], endless):
            with pytest.raises(tfc.DeadlineExceededError):
                call()
        assert eager.add_v2(1, 2) == 3
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:  # The loop has really stopped.
        before = time.process_time()
        time.sleep(0.1)
        if time.process_time() - before < 0.005:
            return
    pytest.fail("the cancelled loop still uses the CPU")


def test_scopes_belong_to_their_thread():
    with tfc.Context(cpu_devices=2) as context, context.as_default(), eager.device("cpu:1"):
        other = ThreadPoolExecutor(1).submit(TensorHandle, 1).result()
    assert other.context is tfc.Context.default() and other.device.endswith("CPU:0")


def test_ctrl_c_ends_a_wait_and_takes_nothing_from_the_queue():
    run_python(
        """
        import os, signal, threading
        queue = tfc.eager.fifo_queue_v2([tfc.int32])
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            tfc.eager.queue_dequeue_v2(queue, [tfc.int32])
        except KeyboardInterrupt:
            tfc.eager.queue_enqueue_v2(queue, [5])
            assert tfc.eager.queue_dequeue_v2(queue, [tfc.int32])[0] == 5
        else:
            raise SystemExit("not interrupted")
        """
    )


def test_forking():
    run_python(
        """
        import gc, os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        def in_child(work):
            if not (pid := os.fork()):
                work()
                raise SystemExit(0)
            assert os.waitpid(pid, 0)[1] == 0

        tfc.eager.add_v2  # The library is open, but has no threads yet.
        in_child(lambda: tfc.eager.add_v2(1, 2).numpy())
        held = [tfc.TensorHandle(np.ones((300, 300), "f")) + 0]

        def refused():
            x = held.pop()
            for call in lambda: x + x, lambda: tfc.TensorHandle(1), tfc.Context, x.__copy__:
                try:
                    call()
                except tfc.ForkError:
                    continue
                os._exit(1)
            assert x.numpy().sum() == 90000
            del x
            gc.collect()

        held[0] + held[0]
        in_child(refused)
        assert (held[0] @ held[0]).numpy()[0, 0] == 300
        """
    )


def test_exit_with_ops_in_flight_and_memory_lent_both_ways():
    result = run_python(
        """
        import threading, time
        x = tfc.eager.from_dlpack(tfc.empty((64, 64)))
        kept = [x, x.__dlpack__(), np.from_dlpack(x + 1), tfc.Context()]
        kept.append(kept)
        queue = tfc.eager.fifo_queue_v2([tfc.int32])

        def compute():
            while True:
                x @ x

        for work in compute, lambda: tfc.eager.queue_dequeue_v2(queue, [tfc.int32]):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
        """
    )
    assert result.stderr == ""


def test_a_sample_of_the_sweep():
    ops = "MultiDeviceIteratorInit QuantizedInstanceNorm LRNGrad GatherV2 Xla.* GetSessionHandle.*"
    run_process("-m", "tools.sweep", "--eager", "--rounds", "1", *ops.split())
