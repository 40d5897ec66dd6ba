"""How fast graphs and their gradients are built, and how fast a loop trains, beside TensorFlow.

Each figure comes from a process of its own. Run as `python -m benchmarks.building`. To compare with
another commit, add the folder of a checkout of it in which `build_ffi.py` has run.
"""

import json
import subprocess
import sys
import time

import numpy as np

from benchmarks.harness import ROOT, duration, in_child, print_table, seconds_per_call

BATCH, STEPS, UNITS = 32, 100, 128


class Ours:
    def __init__(self):
        import tfc

        self.tfc, self.g = tfc, tfc.Graph()
        self.tanh, self.sigmoid, self.variable = self.g.tanh, self.g.sigmoid, self.g.variable
        self.while_loop, self.gradients = self.g.while_loop, self.g.add_gradients

    def placeholder(self, shape):
        return self.g.placeholder(np.float32, shape)

    def gates(self, x, h, kernel, bias):
        g = self.g
        return g.split(1, g.bias_add(g.concat_v2([x, h], 1) @ kernel, bias), 4)

    def reader(self, x):
        items = self.g.tensor_list_from_tensor(x, x.shape[1:])
        return lambda i: self.g.tensor_list_get_item(items, i, x.shape[1:], np.float32)

    def session(self):
        session = self.tfc.Session(self.g)
        session.run(self.g.initializer())
        return session


class Theirs:
    def __init__(self):
        import tensorflow as tf

        self.tf = tf
        tf.compat.v1.disable_eager_execution()
        tf.compat.v1.reset_default_graph()
        self.tanh, self.sigmoid, self.variable = tf.tanh, tf.sigmoid, tf.Variable
        self.while_loop, self.gradients = tf.while_loop, tf.gradients

    def placeholder(self, shape):
        return self.tf.compat.v1.placeholder(np.float32, shape)

    def gates(self, x, h, kernel, bias):
        tf = self.tf
        return tf.split(tf.nn.bias_add(tf.concat([x, h], 1) @ kernel, bias), 4, 1)

    def reader(self, x):
        return self.tf.TensorArray(np.float32, STEPS, element_shape=x.shape[1:]).unstack(x).read

    def session(self):
        session = self.tf.compat.v1.Session()
        session.run(self.tf.compat.v1.global_variables_initializer())
        return session


def chain(kind, count):
    """Return the seconds to build a chain of ops, and then its gradient: the best of three."""
    times = []
    for size in (30, count, count, count):
        api = kind()
        x = y = api.placeholder((4, 4))
        start = time.perf_counter()
        for _ in range(size // 3):
            y = api.tanh(y * x + x)
        built = time.perf_counter()
        api.gradients(y, x)
        times.append((built - start, time.perf_counter() - built))
    return [min(column) for column in zip(*times[1:], strict=True)]


def lstm_step(kind):
    """Return the seconds for one step of gradient descent on an LSTM."""
    api, rng = kind(), np.random.default_rng(0)
    x = api.placeholder((STEPS, BATCH, UNITS))
    kernel = api.variable(rng.normal(0, 0.05, (2 * UNITS, 4 * UNITS)).astype("f"))
    bias = api.variable(np.zeros(4 * UNITS, "f"))
    read = api.reader(x)

    def step(t, c, h):
        enter, forget, new, leave = api.gates(read(t), h, kernel, bias)
        c = api.sigmoid(forget) * c + api.sigmoid(enter) * api.tanh(new)
        return t + 1, c, api.sigmoid(leave) * api.tanh(c)

    zeros = np.zeros((BATCH, UNITS), "f")
    h = api.while_loop(lambda t, c, h: t < STEPS, step, (0, zeros, zeros))[2]
    grads = api.gradients(h * h, [kernel, bias])
    train = [v.assign_sub(1e-6 * dv) for v, dv in zip((kernel, bias), grads, strict=True)]
    session, feeds = api.session(), {x: rng.normal(size=x.shape).astype("f")}
    session.run(train, feeds)
    return seconds_per_call(lambda: session.run(train, feeds), seconds=3)


# Runs in either checkout, so it uses the public names alone. CPU time bears a busy machine.
COSTS = """
import time, tfc

def chain(step):
    g = tfc.Graph()
    x = y = g.placeholder(tfc.float32, (4, 4))
    for _ in range(3333):
        y = step(g, x, y)
    return g

def least(job):
    times = []
    for _ in range(5):
        start = time.process_time()
        kept = job()
        times.append(time.process_time() - start)
        del kept
    return min(times)

for step in lambda g, x, y: g.tanh(y * x + x), lambda g, x, y: g.tanh(y + 1.0):
    data = chain(step).to_bytes()
    print(least(lambda: chain(step)), least(lambda: tfc.Graph().import_graph_def(data)))
"""


def against(other):
    """Print what building and importing 10,000 ops cost here and in another checkout."""

    def costs(folder):
        printed = subprocess.check_output([sys.executable, "-c", COSTS], cwd=folder)
        return [float(word) for word in printed.split()]

    ours, theirs = np.min([[costs(ROOT), costs(other)] for _ in range(3)], axis=0)
    labels = ["Build a chain", "Import it", "Build a chain with constants", "Import it"]
    print_table(
        "Against another checkout, in CPU time",
        ["10,000 ops", "This one", "The other", "Ratio"],
        [
            [label, duration(a), duration(b), f"{a / b:.2f}"]
            for label, a, b in zip(labels, ours, theirs, strict=True)
        ],
    )


def main():
    def measure(*arguments):
        return in_child("benchmarks.building", *arguments)

    small, ours, theirs = measure("Ours", 1000), measure("Ours", 10_000), measure("Theirs", 10_000)
    step, their_step = measure("Ours"), measure("Theirs")
    print_table(
        "Building graphs",
        ["Task", "tfc", "Python TensorFlow", "Ratio"],
        [
            [label, duration(a), duration(b), f"{a / b:.2f}"]
            for label, a, b in (
                ("Build a chain of 10,000 ops", ours[0], theirs[0]),
                ("Build its gradient", ours[1], theirs[1]),
                ("Run a training step of an LSTM loop", step, their_step),
            )
        ],
    )
    print_table(
        "Ten times the ops",
        ["Task", "1,000 ops", "10,000 ops", "Ratio"],
        [
            [label, duration(a), duration(b), f"{b / a:.1f}"]
            for label, a, b in zip(
                ("Build a chain", "Build its gradient"), small, ours, strict=True
            )
        ],
    )


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    elif sys.argv[1] not in ("Ours", "Theirs"):
        against(sys.argv[1])
    else:
        kind = {"Ours": Ours, "Theirs": Theirs}[sys.argv[1]]
        print(json.dumps(chain(kind, int(sys.argv[2])) if sys.argv[2:] else lstm_step(kind)))
