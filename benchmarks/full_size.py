"""Full-size networks beside OpenVINO, LiteRT, ONNX Runtime and Python TensorFlow, in float32.

Each side has its own process. `python -m benchmarks.full_size [NAME...]` takes any of
`keras.applications` too. With `--keep FOLDER`, the models are written once, and found there again.
"""

import argparse
import importlib.util
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import ROOT, duration, in_child, print_table, taking_turns
from benchmarks.small_network import first_result

NAMES = ("MobileNetV2", "EfficientNetB0", "ResNet50", "Encoder", "MiniLM")
# Each makes `run`, for a dict of feeds, from `path` or the files beside it. All have their default
# settings, but LiteRT's default is one thread.
PROGRAMS = {
    "tfc": """
import tfc
model = tfc.load(path, **options)
run = lambda feeds: next(iter(model.run(feeds).values()))
""",
    "OpenVINO": """
import sys
sys.modules["openvino.tools.ovc"] = None  # Importing the converter starts a usage reporter.
import openvino
core = openvino.Core()
compiled = core.compile_model(core.read_model(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
request = compiled.create_infer_request()
run = lambda feeds: request.infer([feeds["x"]])[0]
""",
    "LiteRT": """
import os
from ai_edge_litert.interpreter import Interpreter
threads = len(os.sched_getaffinity(0))
runner = Interpreter(stem + ".tflite", num_threads=threads).get_signature_runner()
run = lambda feeds: next(iter(runner(**feeds).values()))
""",
    "ONNX Runtime": """
import onnxruntime
session = onnxruntime.InferenceSession(stem + ".onnx")
ends = [(x.name, "i8" if "int" in x.type else "f") for x in session.get_inputs()]
ends = [(name, name.removesuffix(":0"), kind) for name, kind in ends]
run = lambda feeds: session.run(None, {a: np.asarray(feeds[b], kind) for a, b, kind in ends})[0]
""",
    "Python TensorFlow": """
import tensorflow as tf
if path.endswith(".pb"):
    with tf.Graph().as_default() as graph, open(path, "rb") as file:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read()), name="")
    session = tf.compat.v1.Session(graph=graph)
    run = lambda feeds: session.run("Identity:0", {"x:0": feeds["x"]})
else:
    loaded = tf.saved_model.load(path)
    run = lambda feeds: loaded.serve(feeds["x"]).numpy()
""",
}
CHECK = "np.testing.assert_allclose(call(), wanted, atol=1e-3 * np.abs(wanted).max())\n"
# The sizes that a call goes through.
TOKENS = {
    "1x12": [(1, 12)],
    "1x64": [(1, 64)],
    "8x64": [(8, 64)],
    "a new length each call": [(1, n) for n in (9, 40, 17, 33, 21, 12, 48, 26)],
    "a new batch size each call": [(n, 12) for n in (1, 7, 3, 10, 2, 5, 12, 4, 9, 6)],
}


def program(side, path, **options):
    """Return code that makes `call`, on the example beside the model."""
    return f"""
import numpy as np
path, stem, options = {str(path)!r}, {str(path).removesuffix(".pb")!r}, {options!r}
example = dict(np.load(stem + ".npz"))
wanted = example.pop("y")
{PROGRAMS[side]}
call = lambda: run(example)
"""


def calls(folder, names):
    has_onnx = all((folder / f"{name}.onnx").exists() for name in names)
    sides = [side for side in PROGRAMS if has_onnx or side != "ONNX Runtime"]
    rows, ratios = [], []
    for name in names:
        for form, path in (("frozen", folder / f"{name}.pb"), ("SavedModel", folder / name)):
            ours, *theirs = taking_turns([program(x, path) + CHECK for x in sides], rounds=30)
            ratios.append(ours / np.array(theirs))
            times = map(duration, (ours, *theirs))
            rows.append([f"{name}, {form}", *times, *(f"{ratio:.2f}" for ratio in ratios[-1])])
    means = (f"{statistics.geometric_mean(column):.2f}" for column in np.transpose(ratios))
    rows.append(["geometric mean", *[""] * len(sides), *means])
    print_table("One call, batch 1", ["", *sides, *(f"tfc / {x}" for x in sides[1:])], rows)
    if not has_onnx:
        print("\nSkipped ONNX Runtime: its files need tf2onnx.")


def starts(folder, name, cache, rounds=7):
    frozen = folder / f"{name}.pb"
    weights, rows = frozen.stat().st_size / 2**20, []
    for form, path in (("frozen", frozen), ("SavedModel", folder / name)):
        codes = {side: program(side, path) for side in PROGRAMS if side != "ONNX Runtime"}
        codes["tfc, from its cache"] = program("tfc", path, cache=cache)
        turns = [[first_result(f"{code}call()") for code in codes.values()] for _ in range(rounds)]
        found = dict(zip(codes, np.min(turns, axis=0), strict=True))
        for side, (seconds, peak) in found.items():
            ratios = (f"{ratio:.2f}" for ratio in found[side] / found["OpenVINO"])
            rows.append([f"{form}, {side}", duration(seconds), f"{peak:.0f} MiB", *ratios])
    header = ["", "time", "peak memory", "time to OpenVINO's", "memory to OpenVINO's"]
    print_table(f"{name} ({weights:.0f} MiB), new process to first result", header, rows)


def sentences(path):
    codes = {side: program(side, path) + CHECK for side in ("tfc", "ONNX Runtime", "LiteRT")}
    codes["tfc in int8"] = program("tfc", path, quantize="int8")
    rows = []
    for label, sizes in TOKENS.items():
        cycle = "from benchmarks.sentence_encoder import tokens\n"
        cycle += f"feeds = [tokens(*size) for size in {sizes}]\n"
        cycle += "call = lambda: [run(one) for one in feeds]\n"
        times = taking_turns([code + cycle for code in codes.values()], rounds=20)
        ours, onnx, lite, small = np.array(times) / len(sizes)
        ratios = (f"{ratio:.2f}" for ratio in (ours / onnx, ours / lite, small / ours))
        rows.append([label, *map(duration, (ours, onnx, lite, small)), *ratios])
    header = ["tokens", *codes, "tfc / ONNX Runtime", "tfc / LiteRT", "int8 / float"]
    print_table("MiniLM, one call", header, rows)
    exec(codes["tfc in int8"], scope := {})
    found, wanted = scope["call"]().mean(1)[0], scope["wanted"].mean(1)[0]
    cosine = found @ wanted / np.linalg.norm(found) / np.linalg.norm(wanted)
    print(f"\nIn int8, a sentence's embedding has a cosine of {cosine:.4f} with TensorFlow's.")


def workers(path, cache, count=4):
    def total(code):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [sys.executable, "-c", f"{code}{CHECK}print(flush=True)\ninput()"]
        with ExitStack() as stack:
            children = [
                stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes))
                for _ in range(count)
            ]
            if not all(child.stdout.readline() for child in children):
                raise RuntimeError(f"this program failed:\n{code}")
            return sum(psutil.Process(child.pid).memory_full_info().pss for child in children)

    codes = {side: program(side, path) for side in ("ONNX Runtime", "LiteRT")}
    codes["tfc, from its cache"] = cached = program("tfc", path, cache=cache)
    first_result(cached)
    rows = [[side, f"{total(code) / 2**20:.0f} MiB"] for side, code in codes.items()]
    print_table(f"{count} workers with MiniLM", ["", "total PSS"], rows)


def measure(folder, names, cache):
    networks = [name for name in names if name != "MiniLM"]
    if missing := [name for name in networks if not (folder / f"{name}.tflite").exists()]:
        in_child("benchmarks.networks", folder, *missing)
    if networks:
        calls(folder, networks)
    if "ResNet50" in names:
        starts(folder, "ResNet50", cache)
    if "MiniLM" in names:
        if not (folder / "MiniLM.npz").exists():
            if not importlib.util.find_spec("transformers"):
                print("\nSkipped MiniLM: it needs the extra 'bench', and the model hub.")
                return
            in_child("benchmarks.sentence_encoder", folder)
        workers(folder / "MiniLM", cache)
        sentences(folder / "MiniLM")


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    given = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        measure(folder, given.names, str(Path(scratch, "cache")))


if __name__ == "__main__":
    main(sys.argv[1:])
