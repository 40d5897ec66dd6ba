"""The kernels as guests in a process: threads, forks, exit, and what they leave alone."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfc
from tests.support import run_python
from tfc.native import library, recurrent


def test_array_calls_do_not_open_libtensorflow():
    code = """
        x = np.ones((1, 4, 5, 6, 3), "f")
        for like, methods in tfc.image.METHODS.items():
            for method in methods:
                for dtype in "uint8", "uint16", "float32":
                    tfc.image.resize(x[0].astype(dtype), (7, 3), method, like, fit="pad")
        tfc.image.resize_volumes(x, 1, 2, 3)
        tfc.image.resize_3d(x, (2, 7, 3))
        tfc.image.resize_3d(x > 0, (2, 7, 3), "labels")
        tfc.nn.lrn_grad(x, tfc.nn.lrn(x, tfc.nn.LRNConfig()), tfc.nn.LRNConfig())
        try:
            tfc.image.resize(x[0], (7, 3), device="cpu")
        except tfc.LibraryError:
            print("only now")
        """
    assert run_python(code, env={"TFC_LIBRARY": os.devnull}).stdout == "only now\n"


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_they_work_in_children_forked_during_a_call_and_at_exit():
    code = """
        import atexit, os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x = np.random.default_rng(0).random((9, 999, 96), "f")
        work = lambda: tfc.nn.lrn(x, tfc.nn.LRNConfig(), threads=3)
        expected = work()

        def forever():
            while True:
                work()

        threading.Thread(target=forever, daemon=True).start()
        for _ in range(10):
            if not os.fork():
                is_right = (work() == expected).all()
                os._exit(0 if is_right and len(os.listdir("/proc/self/task")) == 3 else 1)
            assert os.wait()[1] == 0
        atexit.register(lambda: print((work() == expected).all()))
        """
    assert run_python(code).stdout == "True\n"


def test_calls_from_many_threads_share_the_helpers(rng):
    x = rng.integers(0, 256, (400, 600, 3), "uint8")

    def work(threads):
        return tfc.image.resize(x, (90, 70), "bicubic", "pillow", threads=threads).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert {*pool.map(work, [2, 3, 8, 100] * 25)} == {work(1)}


def test_python_runs_during_a_call():
    cell = recurrent.Cell("lstm", np.zeros((1, 1024), "f"), np.zeros((256, 1024), "f"))
    x, finished, interval = np.zeros((1, 20000, 1), "f"), [], sys.getswitchinterval()
    library.opened()
    thread = threading.Thread(target=lambda: finished.append(recurrent.run(cell, x, threads=1)))
    sys.setswitchinterval(100)  # The thread keeps the GIL until it lets go by itself.
    try:
        thread.start()
        assert not finished
    finally:
        sys.setswitchinterval(interval)
        thread.join()
    assert finished


def test_the_callers_denormal_numbers_come_back():
    tiny = np.float32(1e-40)
    tfc.nn.lrn(np.ones((1, 1, 8), "f"), tfc.nn.LRNConfig())
    assert (tiny * np.float32(2)).view("I") == 2 * tiny.view("I") != 0


def test_a_missing_build_names_the_way_out():
    with pytest.raises(tfc.LibraryError, match="pip install"):
        library.opened("absent")
