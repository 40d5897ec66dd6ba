"""Loading and running a 500 MiB frozen graph once, and how loading grows with size and nodes."""

import tempfile
import time
from pathlib import Path

import numpy as np

import tfc
from benchmarks.harness import duration, print_table
from benchmarks.small_network import first_result

WIDTH = 2048
PROGRAMS = {
    "tfc": """
import numpy as np, tfc
tfc.load(path)(np.ones((1, width), "f"))
""",
    "Python TensorFlow": """
import numpy as np, tensorflow as tf
with tf.Graph().as_default() as graph, open(path, "rb") as file:
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read()), name="")
tf.compat.v1.Session(graph=graph).run("y:0", {"x:0": np.ones((1, width), "f")})
""",
}


def write_chain(path, layers, width):
    rng = np.random.default_rng(0)
    with tfc.Graph() as graph:
        value = graph.placeholder(tfc.float32, (None, width), name="x")
        for _ in range(layers):
            value = graph.tanh(value @ (rng.random((width, width), "f") / width))
        graph.identity(value, name="y")
        path.write_bytes(graph.to_bytes())
    return path


def write_elementwise(path, count):
    with tfc.Graph() as graph:
        value = graph.placeholder(tfc.float32, (None, 16), name="x")
        for _ in range(count // 3):
            value = graph.tanh(value * 1.01 + 0.5)
        path.write_bytes(graph.to_bytes())
    return path


def load_seconds(path, **options):
    start = time.perf_counter()
    tfc.load(path, **options).close()
    return time.perf_counter() - start


def cost_of_optimizing(folder):
    paths = {
        "a chain of 3,000 elementwise ops": write_elementwise(Path(folder, "chain.pb"), 3000),
        "30,000 nodes": write_chain(Path(folder, "long.pb"), 10000, 2),
    }
    rows = []
    for label, path in paths.items():
        turns = [[load_seconds(path, optimize=flag) for flag in (True, False)] for _ in range(3)]
        full, plain = np.min(turns, axis=0)
        rows.append([label, duration(full), duration(plain), f"{full / plain:.1f}"])
    print_table(
        "What optimising adds to a load", ["", "default", "`optimize=False`", "ratio"], rows
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        large = write_chain(Path(folder, "large.pb"), 32, WIDTH)
        setting = f"path, width = {str(large)!r}, {WIDTH}\n"
        ours, theirs = (first_result(setting + program) for program in PROGRAMS.values())
        rows = [
            ["time", duration(ours[0]), duration(theirs[0]), f"{ours[0] / theirs[0]:.2f}"],
            [
                "peak memory",
                f"{ours[1]:.0f} MiB",
                f"{theirs[1]:.0f} MiB",
                f"{ours[1] / theirs[1]:.2f}",
            ],
        ]
        empty = first_result(
            f"path, width = {str(write_chain(Path(folder, 'e.pb'), 1, 2))!r}, 2{PROGRAMS['tfc']}"
        )
        above = (ours[1] - empty[1]) / (large.stat().st_size >> 20)
        rows.append(["above a tiny model's, in weights", f"{above:.1f}", "-", "-"])
        size = large.stat().st_size >> 20
        print_table(
            f"A {size} MiB frozen graph, to its first result", ["", *PROGRAMS, "ratio"], rows
        )
        pairs = {
            "8 times the weights": (write_chain(Path(folder, "a.pb"), 4, WIDTH), large),
            "10 times the nodes (3,000 to 30,000)": tuple(
                write_chain(Path(folder, f"{layers}.pb"), layers, 2) for layers in (1000, 10000)
            ),
        }
        rows = []
        for label, paths in pairs.items():
            small, big = (min(load_seconds(path) for _ in range(2)) for path in paths)
            rows.append([label, duration(small), duration(big), f"{big / small:.1f}"])
        print_table("Growth of `tfc.load`", ["", "small", "large", "factor"], rows)
        cost_of_optimizing(folder)


if __name__ == "__main__":
    main()
