"""One call of every runnable frozen graph in the corpus, with each side in a process of its own."""

import json
import statistics
import sys

import numpy as np

from benchmarks.harness import duration, in_child, print_table, taking_turns
from tests.support import CORPUS, Case, corpus_names


def with_tfc(case, optimize=True):
    model, feeds = case.load(optimize=optimize), case.feed_values()
    return lambda: list(model.run(feeds).values())


def with_tensorflow(case):
    import tensorflow as tf
    from google.protobuf import text_format

    graph_def, data = tf.compat.v1.GraphDef(), case.path.read_bytes()
    if case.kind == "graphdef_text":
        text_format.Parse(data, graph_def)
    else:
        graph_def.ParseFromString(data)
    for node in graph_def.node:
        node.device = ""
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    session = tf.compat.v1.Session(graph=graph)
    session.run(case.init_ops)
    fetches = list(map(graph.get_tensor_by_name, case.fetches))
    given = {name if ":" in name else f"{name}:0": x for name, x in case.feed_values().items()}
    feeds = {graph.get_tensor_by_name(name): value for name, value in given.items()}
    return lambda: session.run(fetches, feeds)


def with_opencv(case):
    import cv2

    net = cv2.dnn.readNetFromTensorflow(str(case.path))
    (value,) = case.feed_values().values()
    blob = np.ascontiguousarray(value.transpose(0, 3, 1, 2)) if value.ndim == 4 else value
    names = [name.removesuffix(":0") for name in case.fetches]

    def call():
        net.setInput(blob)
        return net.forward(names)

    # OpenCV has its own layout, so only the values can be compared.
    with np.load(case.folder / "io.npz") as data:
        for i, result in enumerate(call()):
            expected = np.sort(data[f"fetch_{i}"], None)
            np.testing.assert_allclose(np.sort(result, None), expected, case.rtol, case.atol)
    return call


def with_openvino(case):
    sys.modules["openvino.tools.ovc"] = None  # Importing the converter starts a usage reporter.
    import openvino

    core, feeds = openvino.Core(), case.feed_values()
    compiled = core.compile_model(
        core.read_model(case.path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    request, outputs = compiled.create_infer_request(), list(map(compiled.output, case.fetches))
    return lambda: list(map(request.infer(feeds).__getitem__, outputs))


SIDES = {
    "tfc": with_tfc,
    "unoptimised": lambda case: with_tfc(case, optimize=False),
    "tensorflow": with_tensorflow,
    "openvino": with_openvino,
    "opencv": with_opencv,
}


def checked_call(side, name):
    case = Case(name)
    call = SIDES[side](case)
    if side != "opencv":
        case.check(list(map(np.asarray, call())))
    return call


def runs(side, name):
    """OpenVINO and OpenCV refuse many of these files, and may crash on one."""
    try:
        return in_child("benchmarks.corpus", side, name)
    except RuntimeError:
        return False


def measure(name):
    """Return the seconds of a call, for each side that runs the model."""
    sides = [side for side in SIDES if side not in ("openvino", "opencv") or runs(side, name)]
    start = "from benchmarks.corpus import checked_call\ncall = checked_call"
    programs = [f"{start}({side!r}, {name!r})" for side in sides]
    return dict(zip(sides, taking_turns(programs, rounds=20, seconds=0.05), strict=True))


def main():
    if not CORPUS.is_dir():
        print(f"\nSkipped the real models: there is no corpus at {CORPUS}.")
        return
    rows, ratios, gains = [], [], {}
    for name in corpus_names(expect=("runs",), kind=("graphdef", "graphdef_text")):
        seconds = measure(name)
        ratios.append(seconds["tfc"] / seconds["tensorflow"])
        gains[name] = seconds["tfc"] / seconds["unoptimised"]
        times = [duration(seconds.get(side)) for side in SIDES]
        rows.append([name, *times[:3], f"{ratios[-1]:.2f}", *times[3:]])
    header = ["model", "tfc", "`optimize=False`", "`Session.run`", "tfc / `Session.run`"]
    print_table("Real frozen graphs", [*header, "OpenVINO", "OpenCV dnn"], rows)
    mean = statistics.geometric_mean(ratios)
    print(f"\nThe geometric mean of the ratios is {mean:.2f}; the worst is {max(ratios):.2f}.")
    least = max(gains, key=gains.get)
    print(f"Against `optimize=False`, the worst is {gains[least]:.2f} ({least}).")


if __name__ == "__main__":
    print(json.dumps(bool(checked_call(*sys.argv[1:])))) if sys.argv[1:] else main()
