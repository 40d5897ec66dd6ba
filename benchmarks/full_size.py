"""Full-size networks beside OpenVINO in float32 and Python TensorFlow, each in its own process.

`python -m benchmarks.full_size [NAME...]` takes any of `keras.applications` too.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import duration, in_child, print_table, taking_turns
from benchmarks.small_network import first_result

NAMES = ("MobileNetV2", "EfficientNetB0", "ResNet50", "Encoder")
# Each makes `call` from `path` and `x`, with that library's default settings.
PROGRAMS = {
    "tfc": """
import tfc
model = tfc.load(path, cache=cache)
call = lambda: model(x)
""",
    "OpenVINO": """
import sys
sys.modules["openvino.tools.ovc"] = None  # Importing the converter starts a usage reporter.
import openvino
core = openvino.Core()
compiled = core.compile_model(core.read_model(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
request = compiled.create_infer_request()
call = lambda: request.infer([x])[0]
""",
    "Python TensorFlow": """
import tensorflow as tf
if path.endswith(".pb"):
    with tf.Graph().as_default() as graph, open(path, "rb") as file:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read()), name="")
    session = tf.compat.v1.Session(graph=graph)
    call = lambda: session.run("Identity:0", {"x:0": x})
else:
    loaded = tf.saved_model.load(path)
    call = lambda: loaded.serve(x).numpy()
""",
}


def program(side, path, cache=None):
    example = f"{str(path).removesuffix('.pb')}.npz"
    start = f"import numpy as np\npath, cache = {str(path)!r}, {cache!r}\n"
    return f"{start}x = np.load({example!r})['x']\n{PROGRAMS[side]}"


def checked(side, path):
    example = f"{str(path).removesuffix('.pb')}.npz"
    check = "np.testing.assert_allclose(call(), y, atol=1e-3 * np.abs(y).max())"
    return f"{program(side, path)}y = np.load({example!r})['y']\n{check}"


def calls(folder, names):
    rows, ratios = [], []
    for name in names:
        for form, path in (("frozen", folder / f"{name}.pb"), ("SavedModel", folder / name)):
            ours, *theirs = taking_turns([checked(side, path) for side in PROGRAMS], rounds=30)
            ratios.append(ours / np.array(theirs))
            times = map(duration, (ours, *theirs))
            rows.append([f"{name}, {form}", *times, *(f"{ratio:.2f}" for ratio in ratios[-1])])
    means = (f"{statistics.geometric_mean(column):.2f}" for column in np.transpose(ratios))
    rows.append(["geometric mean", "", "", "", *means])
    peers = (f"tfc / {side}" for side in list(PROGRAMS)[1:])
    print_table("One call, batch 1", ["", *PROGRAMS, *peers], rows)


def starts(folder, name, rounds=3):
    def best(code):
        return np.min([first_result(f"{code}\ncall()") for _ in range(rounds)], axis=0)

    frozen, cache = folder / f"{name}.pb", str(folder / "cache")
    tiny = "import numpy as np, tfc\nmodel = tfc.load('examples/digits.pb')\n"
    empty = best(f"{tiny}call = lambda: model(np.zeros((1, 8, 8, 1)))")[1]
    weights, rows = frozen.stat().st_size / 2**20, []
    for form, path in (("frozen", frozen), ("SavedModel", folder / name)):
        found = {side: best(program(side, path)) for side in PROGRAMS}
        found["tfc, from its cache"] = best(program("tfc", path, cache))
        for side, (seconds, peak) in found.items():
            above = f"{(peak - empty) / weights:.1f}" if side.startswith("tfc") else "-"
            ratio = f"{seconds / found['OpenVINO'][0]:.2f}"
            rows.append([f"{form}, {side}", duration(seconds), ratio, f"{peak:.0f} MiB", above])
    header = ["", "time", "to OpenVINO's", "peak memory", "above a tiny model's, in weights"]
    print_table(f"{name} ({weights:.0f} MiB), new process to first result", header, rows)


def main(names):
    with tempfile.TemporaryDirectory() as folder:
        in_child("benchmarks.networks", folder, *names)
        calls(Path(folder), names)
        if "ResNet50" in names:
            starts(Path(folder), "ResNet50")


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
