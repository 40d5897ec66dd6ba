"""Ragged and sparse inputs, fed by their parts."""

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import VERSIONED, save, seed_weights, values
from tests.support import python_tensorflow
from tfc.graph import nest

IDS = [[1, 3], [4], [], [2, 2, 0, 1]]
tf = K = None  # The Lambdas need these as globals.


@pytest.fixture
def lambdas(keras2):
    """Return what applies each of some functions to a tensor, as a Lambda layer."""
    globals().update(tf=python_tensorflow(), K=keras2.backend)
    return lambda x, *functions: [keras2.layers.Lambda(function)(x) for function in functions]


def parts_of(value, key):
    if hasattr(value, "nested_row_splits"):
        parts = dict(enumerate([value.flat_values, *value.nested_row_splits]))
    elif hasattr(value, "indices"):
        parts = {name: getattr(value, name) for name in ("indices", "values", "dense_shape")}
    else:
        return {key: np.asarray(value)}
    return {f"{key}/{name}": np.asarray(part) for name, part in parts.items()}


def check(keras, folder, function, feed, shape, formats=VERSIONED):
    kind = "sparse" if hasattr(feed, "indices") else "ragged"
    x = keras.Input(shape, dtype=feed.dtype.name, name="x", **{kind: True})
    model = seed_weights(keras.Model(x, function(x)))
    expected = [part for y in nest.flatten(model(feed)) for part in parts_of(y, "y").values()]
    for form in formats:
        with tfc.load(save(model, folder, form)) as loaded:
            assert list(loaded.inputs) == list(parts_of(feed, "x"))
            results = list(loaded.run(parts_of(feed, "x")).values())
        assert len(results) == len(expected)
        for result, wanted in zip(results, expected, strict=True):
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5)


def test_ragged_steps_and_reductions(keras2, tmp_path):
    tf, layers = python_tensorflow(), keras2.layers

    def function(ids):
        x = layers.Embedding(5, 3)(layers.Hashing(5)(ids))
        y = layers.TimeDistributed(layers.Dense(3))(layers.Dropout(0.5)(x))
        y = layers.Concatenate()([layers.Add()([x, y]), layers.Dense(2, "relu")(x)])
        pooled = [layers.GlobalAveragePooling1D()(y), layers.GlobalMaxPooling1D()(y)]
        return [y, *pooled, tf.reduce_sum(y, axis=1), tf.reduce_mean(y, axis=1), y.to_tensor()]

    check(keras2, tmp_path, function, tf.ragged.constant(IDS), (None,))


def test_ragged_sequences(keras2, tmp_path):
    layers = keras2.layers

    def function(ids):
        x = keras2.Sequential([keras2.Input((None,), ragged=True), layers.Embedding(5, 3)])(ids)
        x = layers.Bidirectional(layers.GRU(2, return_sequences=True))(x)
        back = layers.SimpleRNN(2, return_sequences=True, go_backwards=True)(x)
        return [
            x,
            back,
            layers.Bidirectional(layers.LSTM(2))(x),
            *layers.LSTM(2, return_state=True)(x),
        ]

    check(keras2, tmp_path, function, python_tensorflow().ragged.constant(IDS), (None,))


def test_lambdas_on_ragged_tensors(keras2, lambdas, tmp_path):
    def function(ids):
        x = keras2.layers.Embedding(5, 3)(ids)
        y = keras2.layers.Dense(3)(x)
        return [
            *lambdas(ids, lambda x: x.to_tensor(), lambda x: x / 2, lambda x: tf.reduce_mean(x, 1)),
            *lambdas(ids, lambda x: tf.cast((x > 1) & ~(x > 3), tf.float32)),
            *lambdas(
                x,
                lambda x: x,
                lambda x: 1 - x * 2 + [1.0, 2.0, 3.0],
                lambda x: tf.nn.relu(-x) + K.sqrt(x) * tf.cast(abs(x) > 0.2, x.dtype),
                lambda x: tf.clip_by_value(x, clip_value_min=-0.1, clip_value_max=0.2),
                lambda x: tf.reduce_mean(x, axis=1),
                lambda x: K.sum(x * x, 1, True)[:, 0, :2],
                lambda x: K.max(x, axis=-2),
                lambda x: x / tf.reduce_sum(tf.exp(x), -1, keepdims=True),
                lambda x: tf.reduce_min(x, axis=2),
                lambda x: tf.reduce_mean(x.to_tensor(), 1),
            ),
            *lambdas([x, y], lambda t: tf.maximum(t[0], t[1]) - t[0]),
        ]

    check(keras2, tmp_path, function, tf.ragged.constant(IDS), (None,))


def test_a_lambda_on_two_ragged_axes_of_another_dtype(keras2, lambdas, tmp_path):
    feed = tf.ragged.constant([IDS[:2], IDS[2:]], tf.float64)
    check(keras2, tmp_path, lambda x: lambdas(x, lambda x: x * 2, lambda x: x), feed, (None, None))


def test_tensorflow_s_functions_on_ragged_tensors(keras2, lambdas, tmp_path):
    def function(ids):
        x = keras2.layers.Embedding(5, 3)(ids)
        return [x * 2, 1 - x, tf.tanh(x) + x, tf.reduce_sum(x, -1), tf.reduce_max(x, [1], True)]

    check(keras2, tmp_path, function, tf.ragged.constant(IDS), (None,))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, :1],
        lambda x: x.flat_values,
        lambda x: x.row_lengths(),
        lambda x: x.to_tensor(1.0),
        lambda x: x * x.shape[-1],
        lambda x: x == 0,
        lambda x: x - tf.reduce_mean(x, 1, keepdims=True),
        lambda x: x * [[[1.0, 2.0]]],
        lambda x: tf.concat([x, x], 1),
        lambda x: tf.reverse(x, [1]),
        lambda x: tf.reduce_sum(x),
        lambda x: tf.reduce_sum(x, 0),
        lambda x: tf.reduce_sum(x, [1, 2]),
        lambda x: tf.reduce_mean(tf.cast(x, "int32"), 2),
        lambda x, mask: x * tf.cast(mask, "float32")[:, :, None],
    ],
)
def test_other_lambdas_on_ragged_tensors_are_refused(keras2, lambdas, tmp_path, function):
    ids = keras2.Input((None,), ragged=True)
    model = keras2.Model(ids, lambdas(keras2.layers.Embedding(5, 2, mask_zero=True)(ids), function))
    with pytest.raises(
        tfc.ModelFormatError, match=r"Lambda layer .*SavedModel\. It reads:\nlambda"
    ):
        tfc.load(save(model, tmp_path, "h5"))


def test_ragged_masks(keras2, lambdas, tmp_path):
    layers = keras2.layers

    def function(ids):
        x, other = (layers.Embedding(6, 3, mask_zero=True)(i) for i in (ids, ids % 2))
        plain = layers.Embedding(5, 3)(ids)
        inner = keras2.Sequential([keras2.Input((None, 3), ragged=True), layers.Dense(2)])
        steps = [layers.Dense(2), layers.Dropout(0.5), layers.ReLU(), layers.LayerNormalization()]
        steps += [layers.Identity(), layers.Rescaling(2.0), layers.Activation("tanh"), inner]
        merges = [layers.Add, layers.Multiply, layers.Maximum, layers.Concatenate]
        ys = [
            *(x, x * 2, tf.cast(x, tf.float32)),
            *(step(x) for step in steps),
            *(merge()([x, y]) for merge in merges for y in (other, plain)),
            *lambdas(x, lambda x: x, lambda x: x * 2, lambda x: tf.cast(x, "float32")),
            layers.TimeDistributed(layers.Dense(2))(x),
            layers.TimeDistributed(layers.Masking())(plain * tf.cast(plain > 0, "float32")),
        ]
        return [
            *(layers.GlobalAveragePooling1D()(y) for y in ys),
            layers.GlobalAveragePooling1D(keepdims=True)(x),
            layers.GlobalMaxPooling1D()(x),
            *lambdas(x, lambda x: tf.reduce_mean(x, 1)),
            layers.GlobalAveragePooling1D()(x.to_tensor()),
            x,
        ]

    check(keras2, tmp_path, function, tf.ragged.constant([*IDS, [0], [0, 3]]), (None,))


def test_two_ragged_axes(keras, tmp_path):
    feed = python_tensorflow().ragged.constant([IDS[:2], IDS[2:]])
    check(keras, tmp_path, keras.layers.Embedding(5, 3), feed, (None, None))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_rows_of_categories(keras2, tmp_path, is_sparse):
    layers, feed = keras2.layers, python_tensorflow().ragged.constant([["a", "z", "a"], [], ["b"]])

    def function(x):
        ids = layers.StringLookup(vocabulary=["a", "b"])(x)
        hot = layers.StringLookup(vocabulary=["a", "b"], output_mode="multi_hot")(x)
        return [hot, layers.CategoryEncoding(3, "count")(ids)]

    check(keras2, tmp_path, function, feed.to_sparse() if is_sparse else feed, (None,))


def test_sparse_numbers(keras, tmp_path):
    x = values(4, 6)
    feed = python_tensorflow().sparse.from_dense(x * (x > 0))

    def function(x):
        y = keras.layers.Dense(6, "relu")(x)
        return keras.layers.Add()([x, y]) if keras.__name__ == "keras" else y

    check(keras, tmp_path, function, feed, (6,))


def test_a_layer_that_mixes_ragged_steps_is_refused(keras3, tmp_path):
    x = keras3.Input((None, 3), ragged=True)
    model = keras3.Model(x, keras3.layers.Conv1D(2, 2)(x))
    with pytest.raises(tfc.ModelFormatError, match=r"Conv1D.*ragged or sparse.*SavedModel"):
        tfc.load(save(model, tmp_path, "keras"))


@pytest.mark.parametrize("splits", [[], [0, 9], [0, 3, 1], [0, 1], [1, 3], [-1, 2]])
def test_row_splits_that_do_not_fit_are_an_error(keras2, tmp_path, splits):
    x = keras2.Input((None, 1), ragged=True, name="x")
    ends = [keras2.layers.GRU(2)(x), keras2.layers.GlobalMaxPooling1D()(x), x.to_tensor()]
    feeds = {"x/0": values(2, 1), "x/1": np.array(splits, np.int64)}
    with tfc.load(save(keras2.Model(x, ends), tmp_path, "h5")) as model:
        for key in model.outputs:
            with pytest.raises(tfc.InvalidArgumentError, match="row splits"):
                model.run(feeds, key)
