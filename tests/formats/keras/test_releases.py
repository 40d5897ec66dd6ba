"""What depends on the release that wrote a file, and the options that some did not save."""

import json

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import (
    FORMATS,
    VERSIONED,
    check,
    edit_config,
    model_of,
    run,
    save,
    seed_weights,
    values,
)
from tests.formats.keras.test_files import assert_gives, layer, refused, sequential, write
from tests.support import CORPUS, python_tensorflow
from tfc.formats.keras import configs

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

RELEASES = CORPUS.parent / "releases"
# The file of a model with "nearest" is the same, byte for byte.
OMITTED = {"tfkeras_1_14_bilinear": {"UpSampling2D": {"interpolation": "bilinear"}}}


@pytest.mark.parametrize(
    "name", sorted(path.parent.name for path in RELEASES.glob("*/io.npz")) or ["absent"]
)
def test_a_file_gives_what_its_release_gave(name):
    folder = RELEASES / name
    if not folder.is_dir():
        pytest.skip(f"the files of old releases are not at {RELEASES}")
    path = next(path for path in (folder / "model.json", folder / "model.h5") if path.exists())
    if name in OMITTED:
        with pytest.raises(tfc.ModelFormatError, match=r"did not save which.*custom_layers="):
            tfc.load(path)
    with np.load(folder / "io.npz") as data:
        feeds = [data[key] for key in sorted(data) if key.startswith("x")]
        (result,) = run(path, *feeds, custom_layers=OMITTED.get(name))
        np.testing.assert_allclose(result, data["y0"], atol=2e-4)


MASKED = values(2, 4, 3) * np.array([[0, 1, 1, 0], [1, 0, 1, 1]], np.float32)[..., None]


@pytest.mark.parametrize("is_sequential", [False, True])
def test_the_release_is_that_of_the_architecture(keras3, tmp_path, is_sequential):
    layers = keras3.layers
    steps = [layers.Masking(), layers.LSTM(3, return_sequences=True), layers.LSTM(2)]
    if is_sequential:
        model = seed_weights(keras3.Sequential([keras3.Input((4, 3)), *steps]))
    else:
        model = model_of(keras3, lambda x: steps[2](steps[1](steps[0](x))), MASKED)
    paths = [save(model, tmp_path, form) for form in FORMATS]
    for path in paths:
        (result,) = run(path, MASKED, checkpoint=paths[-1].with_suffix(".weights.h5"))
        np.testing.assert_allclose(result, model(MASKED), atol=1e-5)


def test_an_architecture_whose_release_matters_must_state_it(tmp_path):
    policy = {"class_name": "DTypePolicy", "config": {"name": "float32"}}
    crop = layer("RandomCrop", "crop", height=2, width=2, dtype=policy, trainable=True)
    path, x = tmp_path / "net.json", values(1, 4, 4, 3)
    path.write_text(json.dumps(sequential(crop, shape=x.shape[1:])))
    refused(path, 'does not say which wrote it.*"keras_version"')
    edit_config(path, lambda config: config.update(keras_version="3.8.0"))
    assert_gives(x, path, x)


@pytest.mark.parametrize("step", ["float32", "float64", "Identity"])
def test_what_keeps_a_mask(keras, tmp_path, step):
    def function(x):
        x, cast = keras.layers.Masking()(x), getattr(keras, "ops", python_tensorflow()).cast
        x = keras.layers.Identity()(x) if step == "Identity" else cast(x, step)
        return keras.layers.GRU(2)(x)

    check(keras, tmp_path, function, MASKED, formats=VERSIONED)


def test_layer_norm_over_axes_out_of_order(keras, tmp_path):
    check(keras, tmp_path, keras.layers.LayerNormalization(axis=[-1, 1]), values(2, 3, 4, 5))


def test_a_negative_index_counts_from_the_end(keras3, tmp_path):
    check(keras3, tmp_path, keras3.layers.Embedding(5, 2), np.array([[-1, 0, -5, 4]], np.int32))


def saved_without(model, folder, option):
    """Save a .keras folder as the releases did that omitted an option."""
    model.save(folder / "net", zipped=False)

    def omit(config):
        for entry in configs.entries_in(config):
            entry["config"].pop(option, None)

    edit_config(folder / "net" / "config.json", omit)
    return folder / "net"


@pytest.mark.parametrize("is_sequential", [False, True])
@pytest.mark.parametrize(
    ("padding", "extra"), [("same", (0, 1)), ("valid", (2, 1)), ("same", None)]
)
def test_output_padding_follows_from_the_recorded_shapes(
    keras3, tmp_path, padding, extra, is_sequential
):
    layers, x = keras3.layers, values(2, 4, 5, 3)
    transposed = layers.Conv2DTranspose(2, 3, 3, padding, output_padding=extra)
    steps = [transposed, layers.ReLU(), layers.Conv2D(1, 1)]
    if is_sequential:
        model = seed_weights(keras3.Sequential([keras3.Input(x.shape[1:]), *steps]))
    else:
        model = model_of(keras3, lambda x: steps[2](steps[1](steps[0](x))), x)
    folder = saved_without(model, tmp_path, "output_padding")
    assert_gives(model(x), folder, x)
    refused(folder, "omits its output_padding", custom_layers={transposed.name: {"strides": 1}})


@pytest.mark.filterwarnings("ignore:.*rms_scaling")
@pytest.mark.parametrize("options", [{}, {"center": False, "scale": False}, {"rms_scaling": True}])
def test_rms_scaling_follows_from_the_weights(keras3, tmp_path, options):
    model = model_of(keras3, keras3.layers.LayerNormalization(**options), MASKED)
    assert_gives(model(MASKED), saved_without(model, tmp_path, "rms_scaling"), MASKED)


@pytest.mark.filterwarnings("ignore:.*rms_scaling")
@pytest.mark.parametrize("is_rms", [False, True])
@pytest.mark.parametrize("without", ["center", "scale"])
def test_rms_scaling_is_asked_for_where_the_weights_fit_both(keras3, tmp_path, without, is_rms):
    step = keras3.layers.LayerNormalization(**{without: False}, rms_scaling=is_rms)
    model = model_of(keras3, step, MASKED)
    folder = saved_without(model, tmp_path, "rms_scaling")
    refused(folder, "rms_scaling=False or True")
    (result,) = run(folder, MASKED, custom_layers={step.name: {"rms_scaling": is_rms}})
    np.testing.assert_allclose(result, model(MASKED), atol=1e-5)


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_the_layout_of_a_scale_for_each_channel(keras3, tmp_path, layout):
    def rescale(x):
        return keras3.layers.Rescaling([1.0, 2.0, 3.0])(x)

    x, is_first = values(2, 3, 3, 3), layout == "channels_first"
    keras3.config.set_image_data_format(layout)
    try:
        open_sizes = (3, None, None) if is_first else (None, None, 3)
        check(keras3, tmp_path, rescale, x, shapes=[open_sizes])
        check(keras3, tmp_path, lambda x: keras3.layers.ZeroPadding2D()(rescale(x)), x)
        model = model_of(keras3, rescale, x)
        path, expected = save(model, tmp_path, "keras"), model(x)
    finally:
        keras3.config.set_image_data_format("channels_last")
    refused(path, "data_format='channels_last' or 'channels_first'")
    (result,) = run(path, x, custom_layers={"Rescaling": {"data_format": layout}})
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("version", "ending", "divisor"),
    [
        ("1.0.5", ":0", 4.5),
        ("1.0.6", "", 4.5),
        ("1.0.6", ":0", 4.5**0.5),
        ("1.0.7", "", 2.5),
        ("1.0.8", "", 4.5**0.5),
    ],
)
def test_what_keras_1_keeps_in_running_std(tmp_path, version, ending, divisor):
    stored = {"gamma": 1.0, "beta": 0.0, "running_mean": 0.0, "running_std": 4.0}
    weights = {"n": {f"n_{name}{ending}": np.full(3, value) for name, value in stored.items()}}
    config = sequential(layer("BatchNormalization", "n", epsilon=0.5, mode=0))
    x = values(2, 3)
    assert_gives(x / divisor, write(tmp_path / "net.h5", config, weights, version), x)


@pytest.mark.parametrize(
    ("version", "layers", "option", "value"),
    [
        ("2.2.4-tf", [layer("UpSampling2D", "up", size=1)], "interpolation", "nearest"),
        ("1.2.2", [layer("UpSampling2D", "up", size=1)], "data_format", "channels_last"),
    ],
)
def test_an_option_that_was_not_saved_is_asked_for(tmp_path, version, layers, option, value):
    path = write(tmp_path / "net.h5", sequential(*layers, shape=(2, 4, 3)), {}, version)
    refused(path, f"custom_layers={{'UpSampling2D': {{'{option}': '{value}'")
    assert_gives(MASKED[None], path, MASKED[None], custom_layers={"up": {option: value}})


@pytest.mark.parametrize(
    ("version", "options", "starts_at_zero"),
    [
        ("2.2.4", {}, False),
        ("2.2.4", {"unroll": True}, True),
        ("2.2.5", {}, True),
        ("2.1.6-tf", {}, False),
        ("2.2.4-tf", {}, True),
        ("tfjs-layers 4.22.0", {"unroll": True}, False),
    ],
)
def test_a_masked_first_step_of_a_stateful_layer(tmp_path, version, options, starts_at_zero):
    options = {"units": 1, "stateful": True, "use_bias": False, **options}
    config = sequential(layer("Masking", "m"), layer("SimpleRNN", "r", **options), shape=(1, 1))
    config["config"][0]["config"]["batch_input_shape"][0] = 1
    weights = {"r": {name: np.ones((1, 1), np.float32) for name in ("k:0", "r:0")}}
    with tfc.load(write(tmp_path / "net.h5", config, weights, version)) as model:
        first = model([[[1.0]]])
        np.testing.assert_allclose(first, [[np.tanh(1)]], rtol=1e-5)
        np.testing.assert_array_equal(model([[[0.0]]]), 0 * first if starts_at_zero else first)


def test_a_prediction_may_have_been_scaled_back(keras2, tmp_path):
    layers, x = keras2.layers, values(2, 3)
    back = layers.Normalization(mean=1, variance=4, invert=True, name="back")
    model = model_of(keras2, lambda x: back(layers.Dense(2)(x)), x)
    path = save(model, tmp_path, "json")
    edit_config(path, lambda config: config["config"]["layers"][-1]["config"].pop("invert"))
    refused(path, "may have had invert=False or True")
    assert_gives(model(x), path, x, custom_layers={"back": {"invert": True}})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", VERSIONED)
def test_a_sequential_that_starts_with_feature_columns(keras2, tmp_path, form):
    tf = python_tensorflow()
    columns = tf.feature_column
    age = columns.numeric_column("age")
    city = columns.categorical_column_with_vocabulary_list("city", ["a", "b"])
    crossed = columns.crossed_column([columns.bucketized_column(age, [30]), city], 5)
    features = [age, columns.embedding_column(city, 2), columns.indicator_column(crossed)]
    model = keras2.Sequential([keras2.layers.DenseFeatures(features), keras2.layers.Dense(2)])
    feeds = {"age": np.array([[20], [40]], np.float32), "city": np.array([["b"], ["z"]])}
    tensors = {key: tf.constant(feed) for key, feed in feeds.items()}
    model(tensors)
    expected = seed_weights(model)(tensors)
    with tfc.load(save(model, tmp_path, form)) as loaded:
        np.testing.assert_allclose(loaded(**feeds), expected, atol=1e-5)


@pytest.mark.parametrize(("version", "steps"), [("3.9.2", 1), ("3.12.0", 2)])
def test_attention_that_was_recorded_without_masks(keras3, tmp_path, version, steps):
    """So it is after an inner model, whose mask these releases learn of only when it runs."""
    layers, x = keras3.layers, np.array([[[1, 2], [0, 0]]], np.float32)

    def function(x):
        x = layers.Masking()(x)
        return layers.GlobalAveragePooling1D()(layers.Attention(name="att")([x, x]))

    def record(config):
        config["keras_version"] = version
        (entry,) = (item for item in config["config"]["layers"] if item["name"] == "att")
        entry["inbound_nodes"][0]["kwargs"]["mask"] = [None, None]
        config["config"]["layers"][-1]["inbound_nodes"][0]["kwargs"].pop("mask", None)

    path = save(model_of(keras3, function, x), tmp_path, "json")
    edit_config(path, record)
    unmasked = np.asarray(layers.Attention()([x, x]))
    np.testing.assert_allclose(run(path, x)[0], unmasked[:, :steps].mean(1), 1e-5)
