"""Recurrent layers and their wrappers against Keras."""

import json

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import (
    VERSIONED,
    check,
    compare,
    edit_config,
    model_of,
    run,
    save,
    seed_weights,
    values,
)
from tfc.graph import nest


def gappy(*shape):
    """Sequences with masked steps at the start, in the middle, at the end, and throughout."""
    x = values(*shape)
    x[0, :2] = x[1, 2] = x[1, -1] = x[2] = 0
    return x


def test_options(keras, tmp_path):
    layers = keras.layers

    def function(x):
        stack = [layers.LSTMCell(3), layers.GRUCell(2), layers.LSTMCell(4, use_bias=False)]
        made = [
            layers.SimpleRNN(3, activation="relu", return_sequences=True, return_state=True),
            layers.GRU(4, go_backwards=True, return_sequences=True, dropout=0.5),
            layers.GRU(4, reset_after=False, recurrent_activation="hard_sigmoid"),
            layers.GRU(2, use_bias=False, unroll=True),
            layers.LSTM(4, return_state=True, activation="softsign"),
            layers.LSTM(2, unroll=True, go_backwards=True, return_sequences=True),
            layers.RNN(layers.SimpleRNNCell(2, use_bias=False), go_backwards=True),
            layers.RNN(stack, return_sequences=True),
        ]
        return nest.flatten([layer(x) for layer in made])

    check(keras, tmp_path, function, values(2, 5, 3))


def test_masks(keras, tmp_path):
    layers = keras.layers

    def function(x):
        x = layers.Masking()(x)
        made = [
            layers.LSTM(3, return_sequences=True, return_state=True),
            layers.GRU(3, go_backwards=True, return_sequences=True, zero_output_for_mask=True),
            layers.SimpleRNN(2, zero_output_for_mask=True),
            layers.RNN([layers.GRUCell(2), layers.LSTMCell(3)]),
        ]
        results = nest.flatten([layer(x) for layer in made])
        return [*results, layers.GRU(2)(results[0])]

    check(keras, tmp_path, function, gappy(4, 5, 3), shapes=[(None, 3)], formats=VERSIONED)


def test_initial_states(keras, tmp_path):
    layers = keras.layers

    def function(x, h, flags):
        masked, shared = layers.Masking()(x), layers.LSTM(3, return_state=True)
        _, *state = shared(x)
        both = layers.Bidirectional(layers.GRU(3, return_sequences=True))
        return [
            *shared(x, initial_state=state),
            layers.GRU(3, return_sequences=True)(masked, initial_state=h),
            layers.SimpleRNN(3, return_sequences=True)(x, initial_state=[h], mask=flags),
            layers.LSTM(3)(x, initial_state=state, mask=flags),
            both(masked, initial_state=[h, state[1]]),
        ]

    x = gappy(4, 5, 3)
    check(keras, tmp_path, function, x, values(4, 3, seed=1), x.any(-1))


def test_bidirectional(keras, tmp_path):
    layers = keras.layers

    def function(x):
        x = layers.Masking()(x)
        other = layers.GRU(2, go_backwards=True, return_sequences=True, activation="relu")
        made = [
            layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
            layers.Bidirectional(layers.GRU(2), merge_mode="sum"),
            layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True), merge_mode="mul"),
            layers.Bidirectional(layers.RNN(layers.GRUCell(2)), merge_mode="ave"),
            layers.Bidirectional(layers.GRU(2, return_sequences=True), merge_mode=None),
            layers.Bidirectional(layers.LSTM(2, return_sequences=True), backward_layer=other),
        ]
        results = nest.flatten([layer(x) for layer in made])
        return [*results, layers.GRU(2)(results[0])]

    check(keras, tmp_path, function, gappy(4, 5, 3), formats=VERSIONED)


def test_bidirectional_states(keras, tmp_path):
    layer = keras.layers.Bidirectional(keras.layers.LSTM(2, return_state=True))
    check(keras, tmp_path, layer, values(2, 4, 3))


def test_time_major(keras2, tmp_path):
    layers = keras2.layers

    def function(x):
        x = layers.Masking()(x)
        both = layers.Bidirectional(layers.GRU(2, time_major=True, return_sequences=True))
        return layers.LSTM(3, time_major=True, go_backwards=True)(x), both(x)

    check(keras2, tmp_path, function, gappy(4, 5, 3))


def test_cells_as_layers(keras, tmp_path):
    def function(x, h):
        y, state = keras.layers.LSTMCell(3)(x, [h, h])
        return nest.flatten([y, state[1], keras.layers.GRUCell(3)(y, [h])[0]])

    check(keras, tmp_path, function, values(2, 4), values(2, 3, seed=1), formats=["keras"])


def test_a_stateful_model_goes_on_where_its_last_call_ended(keras, tmp_path):
    layers = keras.layers
    x = keras.Input((None, 3), batch_size=2)
    y = layers.Bidirectional(layers.GRU(2, stateful=True, return_sequences=True))(x)
    model = seed_weights(keras.Model(x, layers.LSTM(2, stateful=True)(y)))
    feeds = [values(2, 4, 3, seed=seed) for seed in range(3)]
    expected = [np.asarray(model(feed)) for feed in feeds]
    with tfc.load(save(model, tmp_path, "keras")) as loaded:
        np.testing.assert_allclose([loaded(feed) for feed in feeds], expected, atol=1e-5)
        loaded.session.run(loaded.graph.operation("reset_states"))
        np.testing.assert_allclose(loaded(feeds[0]), expected[0], atol=1e-5)


def test_convolving(keras, tmp_path):
    layers = keras.layers

    def function(line, image, volume):
        first = layers.ConvLSTM2D(2, 3, padding="same", return_sequences=True, return_state=True)
        steps, *state = first(image)
        return [
            layers.ConvLSTM1D(2, 2, strides=2, go_backwards=True, use_bias=False)(line),
            steps,
            *state,
            layers.ConvLSTM2D(3, (2, 1), dilation_rate=2)(steps),
            layers.Bidirectional(layers.ConvLSTM2D(2, 2, return_sequences=True))(image),
            layers.ConvLSTM3D(2, 2, recurrent_activation="hard_sigmoid")(volume),
        ]

    check(
        keras,
        tmp_path,
        function,
        values(2, 3, 6, 2),
        values(2, 3, 5, 4, 2),
        values(1, 2, 3, 3, 3, 1),
    )


def test_convolving_with_channels_first(keras3, tmp_path):
    def model(x, **layout):
        layer = keras3.layers.ConvLSTM2D(2, 2, return_sequences=True, return_state=True, **layout)
        return model_of(keras3, layer, x)

    x = values(2, 3, 5, 4, 3)
    expected = [np.moveaxis(np.asarray(y), -1, -3) for y in model(x)(x)]
    x = np.moveaxis(x, -1, 2)
    compare(model(x, data_format="channels_first"), tmp_path, x, expected=expected)


def test_time_distributed(keras, tmp_path):
    layers = keras.layers

    def function(frames, words):
        inner = keras.Sequential(
            [keras.Input((4, 4, 2)), layers.Conv2D(2, 2), layers.BatchNormalization()]
        )
        inner.add(layers.Flatten())
        embedded = layers.TimeDistributed(layers.Embedding(5, 3, mask_zero=True))(words)
        sentences = layers.TimeDistributed(layers.GRU(2))(embedded)
        dense = layers.TimeDistributed(layers.Dense(2))(
            layers.Embedding(5, 3, mask_zero=True)(words[:, 0])
        )
        return (
            layers.TimeDistributed(inner)(frames),
            layers.LSTM(2)(sentences),
            layers.GRU(2)(dense),
        )

    words = np.array([[[1, 2, 0], [0, 0, 0]], [[3, 0, 0], [4, 1, 2]]], np.int32)
    check(
        keras,
        tmp_path,
        function,
        values(2, 3, 4, 4, 2),
        words,
        shapes=[(None, 4, 4, 2), (2, 3)],
        formats=VERSIONED,
    )


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_cudnn_weights(keras2, tmp_path, kind):
    """Keras converts them for its plain layers, which gives the reference."""
    h5py = pytest.importorskip("h5py")
    x = values(2, 4, 5)
    model = model_of(keras2, getattr(keras2.layers, kind)(3, name="rnn"), x)
    path = save(model, tmp_path, "json")
    with h5py.File(path.with_suffix(".h5"), "r+") as file:
        group = file["rnn"]
        name = group.attrs["weight_names"][2]
        del group[name]
        group[name] = values({"LSTM": 24, "GRU": 18}[kind])
    model.load_weights(str(path.with_suffix(".h5")))
    np.testing.assert_allclose(run(path, x)[0], model(x), atol=1e-5)

    def rename(config):
        entry = config["config"]["layers"][1]
        entry.update(class_name=f"CuDNN{kind}", config={"name": "rnn", "units": 3})

    edit_config(path, rename)
    np.testing.assert_allclose(run(path, x)[0], model(x), atol=1e-5)


def write_old_file(path, version, layers, weights):
    """Write a Sequential as the Keras of many backends did."""
    h5py = pytest.importorskip("h5py")
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = version
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": layers})
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = [entry["config"]["name"].encode() for entry in layers]
        for entry in layers:
            name = entry["config"]["name"]
            group, arrays = root.create_group(name), weights.get(name, [])
            group.attrs["weight_names"] = [f"param_{i}".encode() for i in range(len(arrays))]
            for i, array in enumerate(arrays):
                group[f"param_{i}"] = array
    return path


@pytest.mark.parametrize("consume_less", ["cpu", "gpu"])
@pytest.mark.parametrize(("kind", "order"), [("LSTM", [0, 2, 1, 3]), ("GRU", [0, 1, 2])])
def test_keras_1_gates(keras2, tmp_path, kind, order, consume_less):
    x, options = values(2, 4, 5), {"reset_after": False} if kind == "GRU" else {}
    layer = getattr(keras2.layers, kind)(3, recurrent_activation="hard_sigmoid", **options)
    model = model_of(keras2, layer, x)
    arrays = layer.get_weights()
    if consume_less == "cpu":
        arrays = [np.split(array, len(order), -1)[gate] for gate in order for array in arrays]
    config = {
        "name": "rnn",
        "output_dim": 3,
        "batch_input_shape": [None, 4, 5],
        "dropout_W": 0.1,
        "inner_activation": "hard_sigmoid",
        "consume_less": consume_less,
    }
    entries = [{"class_name": kind, "config": config}]
    path = write_old_file(tmp_path / "old.h5", "1.2.2", entries, {"rnn": arrays})
    np.testing.assert_allclose(run(path, x)[0], model(x), atol=1e-5)


def test_an_old_bidirectional_repeats_its_state_at_masked_steps(keras2, tmp_path):
    layers, x = keras2.layers, gappy(3, 5, 2)
    ways = [layers.SimpleRNN(2, return_sequences=True, go_backwards=back) for back in (False, True)]
    forward, backward = model_of(keras2, lambda x: [w(layers.Masking()(x)) for w in ways], x)(x)
    inner = {
        "class_name": "SimpleRNN",
        "config": {"name": "a", "units": 2, "return_sequences": True},
    }
    entries = [
        {"class_name": "Masking", "config": {"name": "mask", "batch_input_shape": [None, 5, 2]}},
        {"class_name": "Bidirectional", "config": {"name": "both", "layer": inner}},
    ]
    weights = {"both": [array for way in ways for array in way.get_weights()]}
    path = write_old_file(tmp_path / "old.h5", "2.2.4", entries, weights)
    np.testing.assert_allclose(run(path, x)[0], np.dstack([forward, backward[:, ::-1]]), atol=1e-5)


def test_a_cell_of_the_user_s_is_refused_with_the_way_out(keras3, tmp_path):
    class Mine(keras3.layers.SimpleRNNCell):
        pass

    x = values(2, 3, 2)
    path = save(model_of(keras3, keras3.layers.RNN(Mine(2), name="loop"), x), tmp_path, "keras")
    with pytest.raises(tfc.ModelFormatError, match=r"'loop'.*Mine.*custom_layers"):
        tfc.load(path)
