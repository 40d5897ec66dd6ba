"""Start-up, memory and the cost of one call, on a 32-64-64-10 network with batch 1."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, duration, in_child, print_table, seconds_per_call

SIZES = (32, 64, 64, 10)
# Each makes `call`, with that library's default settings.
PROGRAMS = {
    "tfc": """
import numpy as np, tfc
model = tfc.load(folder + "/net.pb")
x = np.ones((1, 32), "f")
call = lambda: model(x)
""",
    "Python TensorFlow": """
import numpy as np, tensorflow as tf
graph = tf.Graph()
with graph.as_default(), open(folder + "/net.pb", "rb") as file:
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read()), name="")
session = tf.compat.v1.Session(graph=graph)
y, feeds = graph.get_tensor_by_name("y:0"), {graph.get_tensor_by_name("x:0"): np.ones((1, 32), "f")}
call = lambda: session.run(y, feeds)
""",
    "ONNX Runtime": """
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(folder + "/net.onnx")
feeds = {"x": np.ones((1, 32), "f")}
call = lambda: session.run(None, feeds)[0]
""",
    # TF_SessionRun in the calling thread, on one fixed input, with the result freed unread.
    "bare C call": """
import numpy as np, tfc
from tfc.capi import ffi, lib, protos
graph = tfc.Graph()
with open(folder + "/net.pb", "rb") as file:
    graph.import_graph_def(file.read())
keep = tfc.Session(graph, whole_graph=True), tfc.Tensor(np.ones((1, 32), "f")), tfc.Status()
session, tensor, status = (item.handle for item in keep)
options = tfc.Buffer(protos.RunOptions(inter_op_thread_pool=-1)).handle
x, y = (ffi.new("TF_Output[]", [graph[name].handle]) for name in ("x:0", "y:0"))
inputs, outputs, null = ffi.new("TF_Tensor*[]", [tensor]), ffi.new("TF_Tensor*[1]"), ffi.NULL
run, delete = lib.TF_SessionRun, lib.TF_DeleteTensor
def call():
    run(session, options, x, inputs, 1, y, outputs, 1, null, 0, null, status)
    delete(outputs[0])
call()
keep[2].check()
""",
}


def write_networks(folder):
    """Write the same network as a GraphDef and as ONNX, and return its result on ones."""
    import onnx
    from onnx import helper, numpy_helper

    import tfc

    rng, graph = np.random.default_rng(0), tfc.Graph()
    value = graph.placeholder(tfc.float32, (None, SIZES[0]), name="x")
    expected, nodes, weights, name = np.ones((1, SIZES[0]), "f"), [], [], "x"
    for i in range(len(SIZES) - 1):
        w = rng.normal(0, 0.2, SIZES[i : i + 2]).astype("f")
        b = rng.normal(size=SIZES[i + 1]).astype("f")
        last = i == len(SIZES) - 2
        value = graph.bias_add(value @ w, b, name="y" if last else None)
        expected = expected @ w + b
        weights += [numpy_helper.from_array(w, f"w{i}"), numpy_helper.from_array(b, f"b{i}")]
        nodes.append(helper.make_node("Gemm", [name, f"w{i}", f"b{i}"], [name := f"sum{i}"]))
        if not last:
            value, expected = graph.relu(value), np.maximum(expected, 0)
            nodes.append(helper.make_node("Relu", [name], [name := f"relu{i}"]))
    Path(folder, "net.pb").write_bytes(graph.to_bytes())
    ends = [
        [helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, ["n", size])]
        for key, size in (("x", SIZES[0]), (name, SIZES[-1]))
    ]
    network = helper.make_graph(nodes, "net", *ends, weights)
    model = helper.make_model(network, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, Path(folder, "net.onnx"))
    return expected


def first_result(program):
    """Return the seconds from starting a process to its first line, and its peak memory in MiB."""
    peak = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", f"{program}\nprint(flush=True)\n{peak}"],
        cwd=ROOT,
        # An installed package has its bytecode, so let the checkout have it too.
        env={k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as child:
        child.stdout.readline()
        return time.perf_counter() - start, int(child.stdout.read()) / 1024


def main(rounds=5):
    with tempfile.TemporaryDirectory() as folder:
        expected = write_networks(folder)
        samples = {name: [] for name in PROGRAMS}
        for _ in range(rounds):
            for name, program in PROGRAMS.items():
                start = first_result(f"folder = {folder!r}\n{program}\ncall()")
                seconds, result = in_child("benchmarks.small_network", name, folder)
                if name != "bare C call":
                    np.testing.assert_allclose(result, expected, atol=1e-4)
                samples[name].append((*start, seconds))
    best = {name: np.min(found, axis=0) for name, found in samples.items()}
    ratios = best["tfc"] / best["Python TensorFlow"]
    labels = ("new process to first result", "peak memory", "one warm call")
    spellings = (duration, "{:.0f} MiB".format, duration)
    rows = [
        [label, *(spell(found[i]) for found in best.values()), f"{ratios[i]:.2f}"]
        for i, (label, spell) in enumerate(zip(labels, spellings, strict=True))
    ]
    print_table("Small network", ["", *PROGRAMS, "tfc / Python TensorFlow"], rows)
    bare, onnx = (best["tfc"][2] / best[name][2] for name in ("bare C call", "ONNX Runtime"))
    print(f"\nOne call is {bare:.2f} of the bare call, and {onnx:.2f} of ONNX Runtime's.")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        scope = {"folder": sys.argv[2]}
        exec(PROGRAMS[sys.argv[1]], scope)
        call = scope["call"]
        print(json.dumps([seconds_per_call(call, rounds=40), np.asarray(call()).tolist()]))
