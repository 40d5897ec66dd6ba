"""Checkpoints and freezing, against Python TensorFlow on the same graph."""

import os
import tempfile
import time
from statistics import median
from unittest import mock

import numpy as np

import tfc
from benchmarks.harness import duration, print_table


def timed(calls, seconds=3.0):
    """Run calls in turn. Return each one's median time outside `fsync`, and that inside it."""
    fsync, waits = os.fsync, []

    def timed_fsync(descriptor):
        start = time.perf_counter()
        fsync(descriptor)
        waits.append(time.perf_counter() - start)

    def once(call):
        waits.clear()
        start = time.perf_counter()
        call()
        return time.perf_counter() - start - sum(waits), sum(waits)

    with mock.patch("os.fsync", timed_fsync):
        for call in calls:
            call()
        rounds, end = [], time.perf_counter() + seconds
        while len(rounds) < 5 or time.perf_counter() < end:
            rounds.append([once(call) for call in calls])
    return [list(map(median, zip(*times, strict=True))) for times in zip(*rounds, strict=True)]


def compare(tf, layers, width, folder):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as theirs:
        y = x = v1.placeholder(tf.float32, (None, width), "x")
        for layer in range(layers):
            y = tf.nn.relu(y @ v1.get_variable(f"w{layer}", (width, width), use_resource=True))
        saver = v1.train.Saver()
        theirs.run(v1.global_variables_initializer())
        g = tfc.Graph()
        g.import_graph_def(graph.as_graph_def())
        ours = tfc.Session(g)
        ours.run(g.operation("init"))
        assert np.isfinite(ours.run(y.name, {x.name: np.ones((1, width))})).all()
        jobs = {
            "save": (
                lambda: tfc.train.save_checkpoint(ours, f"{folder}/ours"),
                lambda: saver.save(theirs, f"{folder}/theirs", write_meta_graph=False),
            ),
            "restore": (
                lambda: tfc.train.restore_checkpoint(ours, f"{folder}/ours"),
                lambda: saver.restore(theirs, f"{folder}/theirs"),
            ),
            "freeze": (
                lambda: tfc.freeze(ours, y.name),
                lambda: v1.graph_util.convert_variables_to_constants(
                    theirs, graph.as_graph_def(), [y.op.name]
                ).SerializeToString(),
            ),
        }
        for name, calls in jobs.items():
            (mine, wait), (peer, _) = timed(calls)
            size = f"{layers} variables, {layers * width**2 * 4 / 2**20:.3g} MiB"
            yield (
                name,
                size,
                duration(mine),
                duration(peer),
                f"{mine / peer:.2f}",
                duration(wait or None),
            )


def main():
    tfc.Session(tfc.Graph()).close()
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        rows = [row for size in ((500, 16), (16, 1024)) for row in compare(tf, *size, folder)]
    header = ("Job", "Model", "tfc", "Python TensorFlow", "Ratio", "tfc's wait for the disk")
    print_table("Saving (only tfc waits for the disk, which is counted apart)", header, rows)


if __name__ == "__main__":
    main()
