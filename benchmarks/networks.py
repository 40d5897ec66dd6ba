"""Writing full-size networks with seeded weights. Its arguments are a folder and names."""

import importlib.util
import sys
from pathlib import Path

import numpy as np

_POSITIVE = ("gamma", "moving_variance", "variance")


def build(name):
    """Return a network of `keras.applications`, or "Encoder": 4 blocks, 128 tokens, width 256."""
    import keras

    keras.utils.set_random_seed(0)
    if name == "Encoder":
        layers = keras.layers
        x = start = keras.Input((128, 256))
        for _ in range(4):
            x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
            wide = layers.Dense(1024, activation="gelu")(x)
            x = layers.LayerNormalization()(x + layers.Dense(256)(wide))
        model = keras.Model(start, x)
    else:
        model = getattr(keras.applications, name)(weights=None)
    # Fresh biases and batch norms are zeros and ones, which an optimiser could drop.
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1 and "float" in weight.dtype:
            low, high = (0.5, 1.5) if weight.name in _POSITIVE else (-0.2, 0.2)
            weight.assign(rng.uniform(low, high, weight.shape))
    return model


def write(folder, name):
    """Write NAME.pb, the SavedModel NAME, and NAME.npz with an input and Keras's result.

    For the peers, TensorFlow's converter writes NAME.tflite, and tf2onnx NAME.onnx if it is there.
    """
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = build(name)
    shape = tuple(size or 224 for size in model.input_shape[1:])
    spec = tf.TensorSpec((None, *shape), tf.float32, "x")
    model.export(str(folder / name), verbose=False, input_signature=[spec])
    function = tf.function(lambda x: model(x, training=False)).get_concrete_function(spec)
    frozen = convert_variables_to_constants_v2(function).graph.as_graph_def()
    (folder / f"{name}.pb").write_bytes(frozen.SerializeToString())
    x = np.random.default_rng(0).random((1, *shape), "f")
    np.savez(folder / f"{name}.npz", x=x, y=function(x))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / name))
    (folder / f"{name}.tflite").write_bytes(converter.convert())
    if importlib.util.find_spec("tf2onnx"):
        write_onnx(frozen, folder / f"{name}.onnx")


def write_onnx(graph_def, path):
    import tensorflow as tf
    import tf2onnx

    # tf2onnx has no rule for the Erfc in Keras's GELU.
    for node in [node for node in graph_def.node if node.op == "Erfc"]:
        erf = graph_def.node.add(
            name=f"{node.name}/erf", op="Erf", input=node.input, attr=node.attr
        )
        one = graph_def.node.add(
            name=f"{node.name}/one", op="Const", attr={"dtype": node.attr["T"]}
        )
        one.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(1.0))
        node.op, node.input[:] = "Sub", [one.name, erf.name]
    ends = {"input_names": ["x:0"], "output_names": ["Identity:0"]}
    tf2onnx.convert.from_graph_def(graph_def, **ends, output_path=str(path))


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        write(Path(sys.argv[1]), wanted)
    print("null")
