"""Small models whose speed, failures and version a test can control."""

import threading
import time
from concurrent.futures import Future

import numpy as np

import tfc


def scaling(factor=2.0, width=3, output="y"):
    g = tfc.Graph()
    g.identity(g.placeholder(tfc.float32, (None, width), name="x") * factor, name=output)
    return g.to_bytes()


def spinning(factor=1.0):
    """Counts up to the sum of its input before it answers, so an infinite input never ends."""
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None,), name="x")
    total = g.sum(x, [0])
    count = g.while_loop(lambda i: i < total, lambda i: (i + 1.0,), (g.constant(0.0),))[0]
    g.identity(x * factor + g.minimum(count, 0.0), name="y")
    return g.to_bytes()


def heavy():
    """One op whose time grows with the cube of its input, and that nothing can interrupt."""
    g = tfc.Graph()
    n = g.placeholder(tfc.int32, (), name="n")
    ones = g.fill(g.pack([n, n]), 1.0)
    g.sum(g.mat_mul(ones, ones), [0, 1], name="y")
    return g.to_bytes()


def lookup():
    """Fails inside TensorFlow for an index past 9."""
    g = tfc.Graph()
    ids = g.placeholder(tfc.int32, (None,), name="ids")
    g.gather_v2(np.arange(10, dtype="f") * 10, ids, 0, name="y")
    return g.to_bytes()


def save_version(folder, factor):
    """Export y = x * factor, with the factor in a variable."""
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, 3), name="x")
    y = x * g.variable(np.float32(factor), name="factor")
    with tfc.Session(g) as session:
        session.run(g.initializer())
        tfc.export_saved_model(session, folder, inputs={"x": x}, outputs={"y": y})


def in_thread(function, *arguments, **keywords):
    future = Future()

    def job():
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=job, daemon=True).start()
    return future


def until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.005)


FOREVER = np.array([np.inf], "f")
ONES = np.ones((1, 3), "f")
