"""The peak memory that building and initialising a large model adds, beside TensorFlow.

Each figure comes from a process of its own. Run as `python -m benchmarks.initializing`.
"""

import json
import sys

import psutil

from benchmarks.harness import in_child, print_table

WIDTH = 5222
WEIGHT_BYTES = 2 * WIDTH * WIDTH * 4


def with_tfc():
    import tfc

    def start(width):
        g, draw = tfc.Graph(), tfc.train.initializers.glorot_uniform(seed=0)
        y = g.placeholder(tfc.float32, (None, width))
        for _ in range(2):
            y = g.relu(y @ g.variable(draw((width, width))))
        tfc.train.Momentum().minimize(y)
        tfc.Session(g).run(g.initializer())

    return start


def with_tensorflow():
    import tensorflow.compat.v1 as tf

    def start(width):
        with tf.Graph().as_default():
            y = tf.placeholder(tf.float32, (None, width))
            for layer in range(2):
                y = tf.nn.relu(y @ tf.get_variable(f"w{layer}", (width, width)))
            tf.train.MomentumOptimizer(0.01, 0.9).minimize(y)
            tf.Session().run(tf.global_variables_initializer())

    return start


CONTENDERS = {"tfc": with_tfc, "Python TensorFlow": with_tensorflow}


def added_bytes(contender):
    import resource

    start = CONTENDERS[contender]()
    start(4)  # The library's own memory does not count.
    before = psutil.Process().memory_info().rss
    start(WIDTH)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit - before


def main():
    added = {name: in_child("benchmarks.initializing", name) for name in CONTENDERS}
    print_table(
        f"Two dense layers of {WEIGHT_BYTES >> 20} MiB with Momentum, built and initialised",
        ["", "Added peak memory", "Times the weights"],
        [[name, f"{size >> 20} MiB", f"{size / WEIGHT_BYTES:.1f}"] for name, size in added.items()],
    )


if __name__ == "__main__":
    print(json.dumps(added_bytes(sys.argv[1]))) if sys.argv[1:] else main()
