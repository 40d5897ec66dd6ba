"""Loaded models that use tfc's own kernels, each side in its own process.

Bidirectional recurrent layers beside ONNX Runtime's op on one thread, and AlexNet with its LRN
layers beside OpenVINO. `python -m benchmarks.stages [recurrent | alexnet]` runs one of the two.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import full_size
from benchmarks.harness import duration, in_child, print_table, taking_turns

UNITS, FEATURES, STEPS = 64, 32, 200
ONNX_GATES = {"LSTM": [0, 3, 1, 2], "GRU": [0, 1, 2]}  # Keras's, in ONNX's order.
RECURRENT = """
import numpy as np
example = np.load({example!r})
x, y = (np.repeat(example[key], {batch}, 0) for key in "xy")
path = {path!r}
if path.endswith(".onnx"):
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feeds = onnxruntime.InferenceSession(path, options), dict(x=x.swapaxes(0, 1).copy())
    call = lambda: session.run(None, feeds)[0]
    found = call().transpose(2, 0, 1, 3).reshape(y.shape)
else:
    import tfc
    model = tfc.load(path, threads=1)
    call = lambda: model(x)
    found = call()
np.testing.assert_allclose(found, y, atol=1e-5)
"""


def write_recurrent(folder, kind):
    """Write the layer as a Keras file, a SavedModel and one ONNX op, with an example."""
    import keras
    from onnx import TensorProto, helper, numpy_helper

    keras.utils.set_random_seed(0)
    layer = getattr(keras.layers, kind)(UNITS, return_sequences=True)
    model = keras.Sequential([keras.Input((None, FEATURES)), keras.layers.Bidirectional(layer)])
    x = np.random.default_rng(0).normal(size=(1, STEPS, FEATURES)).astype(np.float32)
    np.savez(folder / f"{kind}.npz", x=x, y=model(x))
    model.save(folder / f"{kind}.keras")
    model.export(str(folder / kind), verbose=False)

    def reordered(weights):
        gates = np.split(weights, len(ONNX_GATES[kind]), -1)
        return np.concatenate([gates[i] for i in ONNX_GATES[kind]], -1)

    weights = list(map(reordered, model.get_weights()))
    biases = [b.ravel() if kind == "GRU" else np.pad(b, (0, len(b))) for b in weights[2::3]]
    arrays = {"W": [w.T for w in weights[::3]], "R": [w.T for w in weights[1::3]], "B": biases}
    options = {"direction": "bidirectional", "hidden_size": UNITS}
    options |= {"linear_before_reset": 1} if kind == "GRU" else {}
    graph = helper.make_graph(
        [helper.make_node(kind, ["x", *arrays], ["y"], **options)],
        kind,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, None, FEATURES])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.stack(pair), name) for name, pair in arrays.items()],
    )
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / f"{kind}.onnx").write_bytes(made.SerializeToString())


def recurrent(folder):
    in_child("benchmarks.stages", "--write", folder)
    rows = []
    for kind in ONNX_GATES:
        for batch in (1, 32):
            given = {"example": str(folder / f"{kind}.npz"), "batch": batch}
            paths = (f"{folder / kind}{suffix}" for suffix in (".keras", "", ".onnx"))
            *ours, theirs = taking_turns([RECURRENT.format(path=x, **given) for x in paths])
            ratios = (f"{seconds / theirs:.2f}" for seconds in ours)
            rows.append([f"Bi{kind}, batch {batch}", *map(duration, (*ours, theirs)), *ratios])
    header = ["", ".keras", "SavedModel", "ONNX Runtime", ".keras / it", "SavedModel / it"]
    print_table(f"{UNITS} units, {STEPS} steps of {FEATURES} features, one thread", header, rows)


def write_alexnet(folder):
    """Write the frozen graph with seeded weights, and an example."""
    import tfc

    g, rng = tfc.Graph(), np.random.default_rng(0)

    def weights(*shape):
        return rng.standard_normal(shape, np.float32) * float(np.sqrt(2 / np.prod(shape[:-1])))

    x = y = g.placeholder(tfc.float32, [None, 227, 227, 3], name="x")
    for index, (size, channels) in enumerate([(11, 96), (5, 256), (3, 384), (3, 384), (3, 256)]):
        window = ([1] * 4, "SAME") if index else ([1, 4, 4, 1], "VALID")
        y = g.conv2d(y, weights(size, size, y.shape[-1], channels), *window)
        y = g.relu(g.bias_add(y, weights(100, channels)[0]))
        if index < 2:
            y = g.lrn(y, depth_radius=2, bias=2.0, alpha=1e-4, beta=0.75)
        if index in (0, 1, 4):
            y = g.max_pool(y, [1, 3, 3, 1], [1, 2, 2, 1], "VALID")
    y = g.reshape(y, [-1, 6 * 6 * 256])
    for width in (4096, 4096, 1000):
        y = g.bias_add(g.mat_mul(y, weights(y.shape[-1], width)), weights(100, width)[0])
        y = g.relu(y) if width > 1000 else g.softmax(y)
    (folder / "AlexNet.pb").write_bytes(g.to_graph_def().SerializeToString())
    image = rng.random((1, 227, 227, 3), np.float32)
    with tfc.Session(g) as session:
        np.savez(folder / "AlexNet.npz", x=image, y=session.run(y, {x: image}))


def alexnet(folder):
    write_alexnet(folder)
    sides = ("tfc", "OpenVINO")
    path = folder / "AlexNet.pb"
    ours, theirs = taking_turns([full_size.program(side, path) + full_size.CHECK for side in sides])
    row = ["AlexNet", duration(ours), duration(theirs), f"{ours / theirs:.2f}"]
    print_table("With its LRN layers, batch 1", ["", *sides, "tfc / OpenVINO"], [row])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        for name in ONNX_GATES:
            write_recurrent(Path(sys.argv[2]), name)
        print("null")
    else:
        with tempfile.TemporaryDirectory() as place:
            for benchmark in (recurrent, alexnet):
                if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
                    benchmark(Path(place))
