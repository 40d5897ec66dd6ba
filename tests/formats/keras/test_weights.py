"""Each layer gets its own weights: in blocks, in shared layers, with LoRA, and when quantised."""

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import (
    VERSIONED,
    compare,
    model_of,
    run,
    save,
    seed_weights,
    values,
)

X = values(2, 3)


def block_of(keras):
    class Block(keras.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.up, self.down = (keras.layers.Dense(3, name=name) for name in ("up", "down"))

        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=(3,))

        def call(self, x):
            return self.down(self.up(x)) * self.gain

    return model_of(keras, Block(), X)


def by_path(x, config, weights):
    for path in ("up", "down"):
        kernel, bias = weights[path]
        x = x @ kernel + bias
    return x * weights[""][0]


@pytest.mark.parametrize("form", VERSIONED)
def test_sublayers_by_path(keras, tmp_path, form):
    model = block_of(keras)
    path = save(model, tmp_path, form)
    np.testing.assert_allclose(*run(path, X, custom_layers={"Block": by_path}), model(X), atol=1e-5)
    with pytest.raises(
        tfc.ModelFormatError, match=r"under 'side'.*weights\['up'\] \(\[3, 3\], \[3\]"
    ):
        tfc.load(path, custom_layers={"Block": lambda x, config, weights: weights["side"]})


@pytest.mark.parametrize("use", [lambda w: w[1], lambda w: w[-1], lambda w: w[:2], list, reversed])
def test_positions_are_refused_where_the_file_has_no_order(keras, tmp_path, use):
    path = save(block_of(keras), tmp_path, "keras")
    with pytest.raises(tfc.ModelFormatError, match=r"order.*weights\['down'\].*weights\['up'\]"):
        tfc.load(path, custom_layers={"Block": lambda x, config, weights: use(weights)})


@pytest.mark.parametrize("form", VERSIONED)
def test_a_list_of_sublayers_has_an_order(keras, tmp_path, form):
    class Stack(keras.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.steps = [keras.layers.Dense(3, use_bias=False) for _ in range(12)]

        def call(self, x):
            for step in self.steps:
                x = step(x)
            return x

    def stack(x, config, weights):
        for kernel in weights:
            x = x @ kernel
        return x

    model = model_of(keras, Stack(), X)
    (result,) = run(save(model, tmp_path, form), X, custom_layers={"Stack": stack})
    np.testing.assert_allclose(result, model(X), atol=1e-5)


def chain(keras, *steps):
    y = x = keras.Input((3,))
    for step in steps:
        y = step(y)
    return keras.Model(x, y)


def test_a_shared_layer_and_a_namesake(keras, tmp_path):
    shared, other = (keras.layers.Dense(3, name="d") for _ in range(2))
    for steps in (
        [shared, chain(keras, other), chain(keras, shared)],
        [other, chain(keras, shared), chain(keras, shared)],
        [chain(keras, shared), shared, chain(keras, other)],
    ):
        compare(seed_weights(chain(keras, *steps)), tmp_path, X, formats=["keras"])


def test_layers_shared_at_random_are_right_or_refused(keras, tmp_path):
    rng, refusals = np.random.default_rng(0), []

    def draw(pool, *models):
        steps = [*models, *(pair[rng.integers(2)] for pair in pool)]
        return chain(keras, *(steps[i] for i in rng.permutation(len(steps))))

    for _ in range(8):
        pool = [[keras.layers.Dense(3, name=name) for _ in range(2)] for name in "ab"]
        try:
            compare(
                seed_weights(draw(pool, draw(pool), draw(pool))), tmp_path, X, formats=["keras"]
            )
        except tfc.ModelFormatError as error:
            refusals.append(str(error))
    assert len(refusals) < 8
    assert all("a name of its own" in message for message in refusals)


def test_a_shared_layer_in_a_wrapper(keras, tmp_path):
    shared, x = keras.layers.Dense(3), values(2, 4, 3)
    model = model_of(keras, lambda x: keras.layers.TimeDistributed(shared)(shared(x)), x)
    compare(model, tmp_path, x, formats=["keras"])


def test_attention_with_a_frozen_projection(keras3, tmp_path):
    attention, x = keras3.layers.MultiHeadAttention(2, 3), values(2, 4, 6)
    model = model_of(keras3, lambda x: attention(x, x), x)
    attention.query_dense.trainable = False
    compare(model, tmp_path, x, formats=VERSIONED)


def test_lora(keras3, tmp_path):
    layers, ids = keras3.layers, np.array([[1, 0, 4], [2, 2, 3]], np.int32)
    steps = [
        layers.Embedding(5, 4),
        layers.Conv1D(3, 2),
        layers.EinsumDense("abc,cd->abd", (None, 4), bias_axes="d"),
        layers.Dense(2),
    ]
    model = keras3.Sequential([keras3.Input((3,), dtype="int32"), *steps])
    for step in steps:
        step.enable_lora(2, lora_alpha=3)
    compare(seed_weights(model), tmp_path, ids, formats=VERSIONED)


@pytest.mark.filterwarnings("ignore:.*were skipped")
@pytest.mark.parametrize("form", VERSIONED)
@pytest.mark.parametrize("mode", ["float8", "int4"])
def test_attention_quantised_other_than_to_int8_is_refused(keras3, tmp_path, mode, form):
    attention = keras3.layers.MultiHeadAttention(2, 3)
    model = model_of(keras3, lambda x: attention(x, x), values(2, 4, 6))
    model.quantize(mode)
    with pytest.raises(tfc.ModelFormatError, match="is quantised"):
        tfc.load(save(model, tmp_path, form))


@pytest.mark.filterwarnings("ignore:.*were skipped")
@pytest.mark.parametrize("use_bias", [True, False])
def test_int8_attention(keras3, tmp_path, use_bias):
    pytest.importorskip("keras", "3.16", "Keras before 3.16 cannot quantise these layers")
    layers, x = keras3.layers, values(2, 4, 6)

    def function(x):
        x = layers.MultiHeadAttention(2, 3, use_bias=use_bias)(x, x)
        x = layers.GroupQueryAttention(3, 4, 2, use_bias=use_bias)(x, x)
        x = layers.EinsumDense("abc,cde->abde", (4, 2, 3), "relu", "de" if use_bias else None)(x)
        x = layers.EinsumDense("abcd,cde->aeb", (5, 4))(x)
        return layers.EinsumDense("...b,bc->...c", 3)(x)

    model = model_of(keras3, function, x)
    model.quantize("int8")
    compare(model, tmp_path, x, formats=VERSIONED, atol=1e-4)
