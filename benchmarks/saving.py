"""Checkpoints and freezing, against Python TensorFlow on the same graph."""

import tempfile

import numpy as np

import tfc
from benchmarks.harness import duration, print_table, seconds_per_call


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
            mine, peer = (seconds_per_call(call, 0.5, 3) for call in calls)
            size = f"{layers} variables, {layers * width**2 * 4 / 2**20:.3g} MiB"
            yield name, size, duration(mine), duration(peer), f"{mine / peer:.2f}"


def main():
    tfc.Session(tfc.Graph()).close()
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        rows = [row for size in ((500, 16), (16, 1024)) for row in compare(tf, *size, folder)]
    header = ("Job", "Model", "tfc", "Python TensorFlow", "Ratio")
    print_table("Saving (only tfc waits until the files are on the disk)", header, rows)


if __name__ == "__main__":
    main()
