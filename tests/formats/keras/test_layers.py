"""Each layer, with seeded weights and unusual options, against Keras 3 and Keras 2.

Layers that take the same input are outputs of one model, which keeps this quick.
"""

import numpy as np
import pytest

from tests.formats.keras.comparing import (
    FORMATS,
    VERSIONED,
    check,
    compare,
    model_of,
    run,
    save,
    values,
)
from tfc.capi.loader import version_tuple

FIRST = {"data_format": "channels_first"}


def each(*layers):
    return lambda x: [layer(x) for layer in layers if layer]


def optional(keras, name, *args, **kwargs):
    """Return a layer if this Keras has it."""
    return getattr(keras.layers, name)(*args, **kwargs) if hasattr(keras.layers, name) else None


def grid(rank, channels=4):
    return values(2, *(9, 8, 7)[:rank], channels)


def test_dense(keras, tmp_path):
    layers = keras.layers
    function = each(
        layers.Dense(4, activation="hard_sigmoid"),
        layers.Dense(2, use_bias=False, activation=layers.LeakyReLU(0.1)),
        optional(keras, "TernaryDense", 3),
        optional(keras, "TernaryDense", 3, threshold=0.2),
    )
    check(keras, tmp_path, function, values(2, 5, 3), shapes=[(None, 3)])


def test_activation_functions(keras, tmp_path):
    names = [name for name in dir(keras.activations) if name[0] != "_"]
    names = sorted(set(names) - {"get", "serialize", "deserialize", "threshold"})
    function = each(*map(keras.layers.Activation, names))
    is_early = (3,) <= version_tuple(keras.__version__) < (3, 16)  # Its sparsemax differs.
    check(keras, tmp_path, function, 3 * values(5, 6), formats=VERSIONED if is_early else FORMATS)


def test_activation_layers(keras, tmp_path):
    layers = keras.layers
    function = each(
        layers.ReLU(),
        layers.ReLU(6),
        layers.ReLU(negative_slope=0.2),
        layers.ReLU(1.5, 0.1, 0.5),
        layers.ReLU(6, threshold=1),
        layers.LeakyReLU(),
        layers.LeakyReLU(1.5),
        layers.ELU(0.4),
        layers.PReLU(),
        layers.PReLU(shared_axes=[1, 2]),
        layers.Softmax(1),
        layers.Softmax((1, 2)),
        optional(keras, "ThresholdedReLU", 0.3),
    )
    check(keras, tmp_path, function, 4 * grid(2))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("is_known", [True, False])
def test_convolutions(keras, tmp_path, rank, is_known):
    def layer(name, *args, **kwargs):
        return optional(keras, name.format(rank), *args, **kwargs)

    sizes, strides = (2, 3, 2)[:rank], (2, 1, 3)[:rank]
    # A release that omits it records nothing of a model's last layer.
    is_saved = "output_padding" in keras.layers.Conv2DTranspose(1, 1).get_config()
    function = each(
        layer("Conv{}D", 3, sizes, strides, activation="relu"),
        layer("Conv{}D", 3, sizes, 2, "same", use_bias=False),
        layer("Conv{}D", 2, sizes, padding="same", dilation_rate=(3, 2, 1)[:rank]),
        layer("Conv{}D", 6, 2, groups=2),
        layer("Conv{}D", 8, 3, padding="same", groups=4),
        rank == 1 and layer("Conv{}D", 2, 3, padding="causal", dilation_rate=2),
        layer("DepthwiseConv{}D", sizes, 2, "same", depth_multiplier=2),
        layer("DepthwiseConv{}D", sizes, padding="same", dilation_rate=3),
        layer("SeparableConv{}D", 3, sizes, 2, depth_multiplier=2, activation="tanh"),
        layer("SeparableConv{}D", 3, 3, dilation_rate=2),
        layer("Conv{}DTranspose", 3, sizes, strides),
        layer("Conv{}DTranspose", 2, sizes, 2, "same", activation="sigmoid"),
        is_saved and layer("Conv{}DTranspose", 2, 3, 2, "valid", output_padding=1),
        is_saved and layer("Conv{}DTranspose", 2, 3, 3, "same", output_padding=1),
        # Keras 3 itself needs oneDNN for this one.
        (rank, keras.__name__) == (2, "tf_keras")
        and layer("Conv{}DTranspose", 2, 3, dilation_rate=2),
    )
    shapes = None if is_known else [(*[None] * rank, 4)]
    formats = ("keras", "h5") if is_known else ("json",)
    check(keras, tmp_path, function, grid(rank), shapes=shapes, formats=formats, atol=1e-4)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_channels_first_is_channels_last_transposed(keras, tmp_path, rank):
    """Keras itself cannot run most of these on a CPU without oneDNN."""

    def function(**layout):
        def layer(name, *args, **kwargs):
            return optional(keras, name.format(rank), *args, **kwargs, **layout)

        return each(
            layer("Conv{}D", 3, 2, 2, "same"),
            layer("SeparableConv{}D", 3, 2),
            layer("DepthwiseConv{}D", 2),
            layer("Conv{}DTranspose", 3, 2, 2),
            layer("MaxPooling{}D", 3, 2, "same"),
            layer("AveragePooling{}D", 2),
            layer("GlobalAveragePooling{}D", keepdims=True),
            layer("GlobalMaxPooling{}D"),
            layer("Flatten"),
            rank > 1 and layer("ZeroPadding{}D", ((1, 2), (0, 3), (1, 0))[:rank]),
            rank > 1 and layer("Cropping{}D", ((1, 2), (0, 3), (1, 0))[:rank]),
            rank > 1 and layer("UpSampling{}D", (2, 3, 1)[:rank]),
        )

    x = grid(rank)
    last = model_of(keras, function(), x)
    first = model_of(keras, function(**FIRST), np.moveaxis(x, -1, 1))
    expected = [np.moveaxis(np.asarray(y), -1, 1) for y in last(x)]
    compare(first, tmp_path, np.moveaxis(x, -1, 1), expected=expected, formats=["h5"])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pooling_and_reshaping(keras, tmp_path, rank):
    def layer(name, *args, **kwargs):
        return optional(keras, name.format(rank), *args, **kwargs)

    pairs = (1, 2) if rank == 1 else ((1, 2), (0, 3), (2, 0))[:rank]
    function = each(
        layer("MaxPooling{}D"),
        layer("MaxPooling{}D", (3, 2, 2)[:rank], (2, 1, 3)[:rank], "same"),
        layer("AveragePooling{}D", 3, 2, "same"),
        layer("GlobalMaxPooling{}D", keepdims=True),
        layer("GlobalAveragePooling{}D"),
        layer("ZeroPadding{}D", pairs),
        layer("ZeroPadding{}D", 2),
        layer("Cropping{}D", pairs),
        layer("UpSampling{}D", 3 if rank == 1 else (2, 3, 1)[:rank]),
        layer("Flatten"),
        layer("Reshape", (2, -1)),
        layer("Permute", (rank + 1, *range(1, rank + 1))),
        layer("SpatialDropout{}D", 0.5),
    )
    check(keras, tmp_path, function, grid(rank), shapes=[(*[None] * rank, 4)])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_adaptive_pooling(keras3, tmp_path, rank):
    size = 2 if rank == 1 else (2, 4, 2)[:rank]
    layers = [optional(keras3, f"Adaptive{k}Pooling{rank}D", size) for k in ("Max", "Average")]
    if not all(layers):
        pytest.skip("this Keras has no adaptive pooling")
    check(keras3, tmp_path, each(*layers), grid(rank), formats=["keras"])


def test_interpolation(keras, tmp_path):
    methods = ["bilinear", "bicubic", "lanczos3", "lanczos5"]
    if keras.__name__ == "tf_keras":
        methods += ["area", "gaussian", "mitchellcubic"]
    layers = [keras.layers.UpSampling2D((2, 3), interpolation=method) for method in methods]
    check(keras, tmp_path, each(*layers), grid(2), atol=1e-4)


@pytest.mark.parametrize("implementation", [1, 2, 3])
def test_locally_connected(keras2, tmp_path, implementation):
    layers, given = keras2.layers, {"implementation": implementation}

    def function(x, y):
        return [
            layers.LocallyConnected1D(2, 3, 2, activation="tanh", **given)(x),
            layers.LocallyConnected2D(3, (2, 3), (2, 1), **given)(y),
            layers.LocallyConnected2D(3, 2, **FIRST, **given)(y),
            layers.LocallyConnected2D(
                2, (2, 3), 2, "same" if implementation > 1 else "valid", **given
            )(y),
        ]

    check(keras2, tmp_path, function, grid(1), values(2, 5, 4, 3), formats=["h5"])


def test_normalization(keras, tmp_path):
    layers, is_old = keras.layers, keras.__name__ == "tf_keras"
    function = each(
        layers.BatchNormalization(),
        layers.BatchNormalization(epsilon=0.1, scale=False),
        layers.BatchNormalization(axis=1, center=False),
        is_old and layers.BatchNormalization(axis=[1, 3]),
        layers.LayerNormalization(),
        layers.LayerNormalization((1, 3), epsilon=0.1, center=False),
        layers.LayerNormalization(1, scale=False),
        not is_old and layers.LayerNormalization(rms_scaling=True),
        layers.GroupNormalization(2),
        layers.GroupNormalization(3, axis=1, center=False),
        layers.GroupNormalization(-1, epsilon=0.1),
        layers.UnitNormalization((1, 2)),
        optional(keras, "RMSNormalization", epsilon=0.1),
        not is_old and layers.SpectralNormalization(layers.Conv2D(2, 3)),
    )
    check(keras, tmp_path, function, grid(2), atol=1e-4)


def test_merging(keras, tmp_path):
    layers = keras.layers

    def function(x, y, row):
        names = ("Add", "Average", "Maximum", "Minimum", "Multiply")
        return [
            *(getattr(layers, name)()([x, y, row]) for name in names),
            layers.Subtract()([x, y]),
            layers.Concatenate(1)([x, y, x]),
            layers.Dot(1)([x, y]),
            layers.Dot((2, 1), normalize=True)([x, row]),
            layers.Dot(-1)([row, row]),
            layers.RepeatVector(3)(row),
        ]

    check(keras, tmp_path, function, values(2, 5, 3), values(2, 5, 3, seed=1), values(2, 3))


def test_masks(keras, tmp_path):
    """The average shows which steps each layer's mask keeps."""
    layers = keras.layers

    def function(tokens, steps):
        x = layers.Embedding(5, 3, mask_zero=True)(tokens)
        y = layers.Masking(-1)(steps)
        inner = keras.Sequential([keras.Input((4, 3)), layers.Dense(3), layers.Dropout(0.5)])
        names = ("Add", "Maximum", "Multiply", "Concatenate")
        found = [
            x,
            layers.BatchNormalization()(layers.Dense(2, activation="relu")(y)),
            layers.Conv1D(2, 1)(x),
            inner(x),
            layers.Add()([x, steps]),
            *(getattr(layers, name)()([x, y]) for name in names),
        ]
        return [*found, *(layers.GlobalAveragePooling1D()(item) for item in found)]

    steps = values(2, 4, 3)
    steps[:, 1] = steps[0, 3] = -1
    tokens = np.array([[1, 2, 0, 0], [4, 3, 1, 0]], np.int32)
    check(keras, tmp_path, function, tokens, steps)


def test_what_acts_only_in_training_passes_through(keras, tmp_path):
    layers = keras.layers
    function = each(
        layers.Dropout(0.5),
        layers.GaussianNoise(1.0),
        layers.GaussianDropout(0.5),
        layers.AlphaDropout(0.5),
        layers.ActivityRegularization(0.1),
        layers.Identity(),
        layers.RandomFlip(),
        layers.RandomRotation(0.2),
        layers.RandomZoom(0.2),
        layers.RandomTranslation(0.2, 0.2),
        layers.RandomContrast(0.2),
        layers.RandomBrightness(0.2),
        optional(keras, "RandomHeight", 0.2),
        optional(keras, "RandomHue", 0.2),
        optional(keras, "RandomErasing"),
        optional(keras, "MixUp"),
    )
    check(keras, tmp_path, function, 200 * abs(grid(2, 3)), formats=["keras", "json"])


def test_calls_with_training_in_keras_2(keras2, tmp_path):
    layers, x = keras2.layers, values(50, 40)
    frozen = layers.BatchNormalization(trainable=False)

    def norms(x):
        return [layers.BatchNormalization()(x, training=True), frozen(x, training=True)]

    model = model_of(keras2, norms, x)
    path = save(model, tmp_path, "h5")
    for result, expected in zip(run(path, x), model(x), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)
    model = model_of(keras2, lambda x: layers.Dropout(0.25)(x, training=True), x)
    (result,) = run(save(model, tmp_path, "h5"), x)
    assert 0.2 < (result == 0).mean() < 0.3
    np.testing.assert_allclose(result[result != 0], x[result != 0] / 0.75, rtol=1e-6)


def test_reversible_embedding(keras3, tmp_path):
    def function(tokens):
        tied = keras3.layers.ReversibleEmbedding(5, 3, logit_soft_cap=0.5)
        untied = keras3.layers.ReversibleEmbedding(5, 3, tie_weights=False)
        return [layer(layer(tokens), reverse=True) for layer in (tied, untied)]

    check(keras3, tmp_path, function, np.array([[1, 4, 0]], np.int32), formats=["keras"])


def test_int8_and_lora(keras3, tmp_path):
    layers, tokens = keras3.layers, np.array([[1, 4, 0]], np.int32)
    model = model_of(keras3, lambda x: layers.Dense(4)(layers.Embedding(5, 6)(x)), tokens)
    model.quantize("int8")
    compare(model, tmp_path, tokens, formats=["keras"])
    x = values(2, 3)
    check(keras3, tmp_path, layers.Dense(4, lora_rank=2), x, formats=["keras"])


def test_dtypes(keras, tmp_path):
    layers = keras.layers

    def function(x):
        precise = layers.Dense(3, dtype="float64")(x)
        return [precise, layers.Dense(2)(precise), layers.Dense(2, dtype="mixed_float16")(x)]

    check(keras, tmp_path, function, values(2, 3), rtol=1e-2, atol=1e-2)
