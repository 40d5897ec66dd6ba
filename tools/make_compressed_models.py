"""Write tests/formats/keras/compressed.tar.xz: pruned and quantised models, with their results.

It needs tensorflow-model-optimization, whose pin of absl-py keeps it out of the test environment.
"""

import tarfile
import tempfile
from pathlib import Path

import numpy as np
import tensorflow_model_optimization as tfmot
import tf_keras as keras
from tensorflow_model_optimization.python.core.quantization.keras import quantize
from tf_keras import layers

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(4, 6, 6, 2)).astype(np.float32)
IDS = np.array([[1, 3, 0, 0], [2, 2, 4, 1]], np.int32)


def seeded(x, y):
    model = keras.Model(x, y)
    for weight in model.weights:
        values = RANDOM.normal(0, 0.5, weight.shape)
        weight.assign(abs(values) + 0.1 if "variance" in weight.name else values)
    return model


def convolving():
    x = keras.Input(IMAGES.shape[1:])
    y = layers.ReLU(6)(layers.BatchNormalization()(layers.Conv2D(3, 2)(x)))
    y = layers.Add()([y, layers.DepthwiseConv2D(3, padding="same")(y)])
    y = layers.Conv2DTranspose(2, 2, activation="relu")(layers.MaxPooling2D()(y))
    y = layers.Activation("swish")(layers.SeparableConv2D(3, 1)(y))
    y = layers.Dense(4, "gelu", trainable=False)(layers.GlobalAveragePooling2D()(y))
    return seeded(x, layers.Dense(3, "softmax")(layers.Dense(4, use_bias=False)(y)))


def sequences():
    x = keras.Input(IDS.shape[1:], dtype="int32")
    y = layers.GRU(2, return_sequences=True)(layers.Embedding(5, 2, mask_zero=True)(x))
    return seeded(x, layers.LSTM(2)(layers.MultiHeadAttention(2, 2)(y, y)))


def pruned(model):
    model = tfmot.sparsity.keras.prune_low_magnitude(model)
    for layer in model.layers:
        for _, mask, _ in getattr(layer, "pruning_vars", ()):
            mask.assign(RANDOM.integers(2, size=mask.shape))
    return model


def models():
    api, both = tfmot.quantization.keras, ("keras", "h5")
    x = keras.Input(IMAGES.shape[1:])
    small = api.quantize_annotate_model(
        seeded(x, layers.Dense(2, "sigmoid")(layers.Conv2D(3, 2)(x)))
    )
    yield "annotated", small, IMAGES, ["keras"]
    narrow = api.experimental.default_n_bit.DefaultNBitQuantizeScheme(False, 4, 6)
    with api.quantize_scope():
        fixed = api.quantize_model(convolving())
        quantized = {
            "8_bits": api.quantize_model(convolving()),
            "4_bits": api.quantize_apply(small, narrow),
            "fixed": quantize.fix_input_output_range(fixed, input_min=-2.0, input_max=2.0),
        }
    for name, model in quantized.items():
        model(IMAGES, training=True)  # It learns the ranges.
        yield name, model, IMAGES, both
    yield "pruned", pruned(convolving()), IMAGES, both
    yield "pruned_sequences", pruned(sequences()), IDS, ["keras"]


def main():
    target = Path(__file__).parents[1] / "tests/formats/keras/compressed.tar.xz"
    with tempfile.TemporaryDirectory() as folder, tarfile.open(target, "w:xz") as archive:
        for name, model, x, forms in models():
            for form in forms:  # Before the call, which multiplies the kernels by their masks.
                model.save(f"{folder}/{name}.{form}")
            np.savez(f"{folder}/{name}.npz", x=x, y=model(x))
        for path in sorted(Path(folder).iterdir()):
            archive.add(path, path.name)


if __name__ == "__main__":
    main()
