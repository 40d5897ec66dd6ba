"""Attention layers against Keras."""

import numpy as np
import pytest

from tests.formats.keras.comparing import VERSIONED, check, values
from tfc.graph import nest


def padded(*shape, seed=0):
    x = values(*shape, seed=seed)
    x[0, -2:] = x[1, 0] = x[2] = 0
    return x


def test_einsum_dense(keras, tmp_path):
    def function(x):
        dense = keras.layers.EinsumDense
        return [
            dense("abc,cde->abde", (None, 2, 3), activation="gelu", bias_axes="d")(x),
            dense("...x,xy->...y", 5, bias_axes="y")(x),
            dense("ab...,bc->ac...", (2,), bias_axes="c")(x),
            dense("abc,bcd->ad", (3,))(x),
        ]

    check(keras, tmp_path, function, values(2, 4, 3))


def test_dot_and_additive(keras, tmp_path):
    layers = keras.layers

    def function(q, v, k):
        mq, mv = layers.Masking()(q), layers.Masking()(v)
        results = [
            layers.Attention()([q, v]),
            layers.Attention(use_scale=True, dropout=0.3)(
                [mq, mv, k], return_attention_scores=True
            ),
            layers.Attention(use_scale=True, score_mode="concat")([q, v], use_causal_mask=True),
            layers.AdditiveAttention()([q, mv], use_causal_mask=True),
            layers.AdditiveAttention(use_scale=False)([mq, v, k]),
        ]
        return nest.flatten([results, layers.GRU(2)(results[-1])])

    check(
        keras,
        tmp_path,
        function,
        padded(3, 4, 3),
        padded(3, 5, 3, seed=1),
        values(3, 5, 3, seed=2),
        formats=VERSIONED,
    )


def test_heads(keras, tmp_path):
    heads = keras.layers.MultiHeadAttention

    def function(q, v, k, allowed):
        shared = heads(2, 3)
        results = [
            shared(q, q),
            shared(query=q, value=q, use_causal_mask=True),
            heads(3, 2, value_dim=4, use_bias=False, output_shape=(2, 3))(q, v, k),
            heads(2, 2, dropout=0.1)(q, v, attention_mask=allowed),
            heads(2, 2)(q, v, attention_mask=allowed, return_attention_scores=True),
        ]
        return nest.flatten(results)

    allowed = values(2, 4, 5) > 0
    allowed[0, 1] = False
    feeds = values(2, 4, 6), values(2, 5, 3, seed=1), values(2, 5, 2, seed=2), allowed
    check(
        keras,
        tmp_path,
        function,
        *feeds,
        shapes=[(None, 6), (None, 3), (None, 2), (None, None)],
        formats=VERSIONED,
    )


def test_heads_take_the_masks_of_their_inputs(keras, tmp_path):
    layers = keras.layers

    def function(q, v):
        def attend(**options):
            return layers.MultiHeadAttention(2, 3, **options)(
                layers.Masking()(q), layers.Masking()(v)
            )

        first = attend()
        return first, attend(dropout=0.2), layers.GRU(2)(first)

    check(keras, tmp_path, function, padded(4, 4, 3), padded(4, 5, 3, seed=1), formats=VERSIONED)


def test_attention_axes(keras, tmp_path):
    def function(x):
        made = [keras.layers.MultiHeadAttention(2, 2, attention_axes=a) for a in (None, (1, 3))]
        rows = keras.layers.MultiHeadAttention(2, 2, attention_axes=2)(x[:, 0], x[:, 1])
        return nest.flatten([rows, *(layer(x, x, return_attention_scores=True) for layer in made)])

    check(keras, tmp_path, function, values(2, 3, 2, 4, 3))


def test_groups_gates_and_windows(keras3, tmp_path):
    pytest.importorskip("keras", "3.15")
    layers = keras3.layers

    def function(q, v, allowed):
        grouped = layers.GroupQueryAttention
        results = [
            grouped(3, 4, 2)(q, v, attention_mask=allowed),
            grouped(2, 3, 1, use_bias=False)(
                q, q, use_causal_mask=True, return_attention_scores=True
            ),
            grouped(2, 2, 2, use_gate=True, sliding_window=2)(q, v),
            layers.MultiHeadAttention(2, 3, use_gate=True, sliding_window=2)(q, q),
        ]
        return nest.flatten(results)

    allowed = np.tril(np.ones((2, 4, 5), bool))
    check(keras3, tmp_path, function, values(2, 4, 6), values(2, 5, 6, seed=1), allowed)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_the_masks_that_are_left_after_attention(keras, tmp_path):
    """Keras 3 takes them off the inputs, so a layer beside it has one only if it runs earlier."""
    layers, x = keras.layers, padded(4, 4, 3)

    def mean(x):
        return layers.GlobalAveragePooling1D()(x)

    def attend(x):
        return layers.MultiHeadAttention(2, 2)(x, x)

    inner = keras.Input((4, 3))
    bodies = [
        lambda x: mean(layers.Add()([x, attend(x)])),
        lambda x: mean(layers.Add()([x, attend(layers.Dropout(0.1)(x))])),
        lambda x: mean(layers.Add()([x, attend(layers.LayerNormalization()(x))])),
        lambda x: mean(layers.Add()([x, keras.Model(inner, attend(inner))(x)])),
        lambda x: layers.Multiply()([attend(x), x]),
        lambda x: layers.Add()([attend(x), attend(x)]),
        lambda x: layers.Add()([mean(x), mean(attend(x))]),
        lambda x: mean(layers.Add()([layers.Dense(3)(x), attend(x)])),
        lambda x: mean(layers.Add()([attend(x), layers.Dense(3)(x)])),
    ]

    def function(x):
        return [body(layers.Masking()(x)) for body in bodies]

    check(keras, tmp_path, function, x, formats=["keras"])
