"""What a name means, by the Keras that wrote the file."""

import json

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import values
from tests.formats.keras.lambdas.storing import architecture, dumped, fixture, load
from tfc.graph import nest

K = tf = ops = SCALE = preprocess_input = None  # Only their names are stored.
X = values(2, 4, 4, 3)


def run(function, *args, x=X, **options):
    with load(function, *args, **options) as model:
        return model(x)


def refusal(function, *args, **options):
    with pytest.raises(tfc.ModelFormatError) as raised:
        load(function, *args, **options)
    return str(raised.value)


@pytest.mark.parametrize("release", fixture("backend"))
def test_old_releases_give_their_own_results(release):
    found = fixture("backend")[release]
    document = {**json.loads(found["model"]), "backend": found["backend"]}
    feeds = np.random.RandomState(0).normal(size=(2, 2, 4, 4, 3)).astype("float32")
    stated = None
    if release == "TensorFlow 1.14":  # Only a model's initialisers tell it from TensorFlow 2.0.
        layers = document["config"]["layers"]
        zeros = {"class_name": "Zeros", "config": {"dtype": "float32"}}
        layers[-1]["config"]["bias_initializer"] = zeros
        with pytest.raises(tfc.ModelFormatError, match="half_pixel_centers=False or True"):
            tfc.load(json.dumps(document).encode())
        stated = {"smooth": {"half_pixel_centers": False}}
    with tfc.load(json.dumps(document).encode(), custom_layers=stated) as model:
        results = dict(zip(model.outputs, nest.flatten(model(*feeds)), strict=True))
    assert len(results) > 15
    for name, expected in found["results"].items():
        assert results[name].shape == np.shape(expected), name
        np.testing.assert_allclose(results[name], expected, 1e-4, 1e-5, err_msg=name)


def test_resizing_is_asked_about_where_either_tensorflow_may_have_run():
    def resize(x):
        return tf.image.resize(x, (7, 5))

    old, new = run(resize, "2.2.4"), run(resize, "2.15.0")
    assert not np.allclose(old, new)
    for version in ("2.3.1", "2.2.4-tf"):
        assert "{'globals': {'tf': 'tensorflow.compat.v1'}}" in refusal(resize, version)
    for path, expected in (("tensorflow.compat.v1", old), ("tf.compat.v2", new)):
        found = run(resize, "2.3.1", stated={"globals": {"tf": path}})
        np.testing.assert_array_equal(found, expected)
    found = run(lambda x: tf.where(x > 0, x, tf.zeros_like(x)), "2.3.1")  # Alike in both.
    np.testing.assert_array_equal(found, np.maximum(X, 0))


def test_k_of_keras_3_is_read_where_the_backend_and_ops_agree():
    found = run(lambda x: K.sqrt(K.sum(K.square(x), axis=-1)) * K.shape(x)[1], "3.5.0")
    np.testing.assert_allclose(found, np.linalg.norm(X, axis=-1) * 4, 1e-5)
    found = run(lambda x: K.concatenate([x, K.l2_normalize(x)], axis=1), "3.5.0")
    assert found.shape == (2, 8, 4, 3)
    for function in (lambda x: K.sqrt(x), lambda x: K.concatenate([x, x]), lambda x: K.argmax(x)):
        assert "keras.backend or keras.ops" in refusal(function, "3.5.0")
    assert "list or an array" in refusal(lambda x: K.reshape(x, K.shape(x) * 1), "3.5.0")
    found = run(lambda x: K.concatenate([x, x]), "3.5.0", stated={"globals": {"K": "keras.ops"}})
    assert found.shape == (4, 4, 4, 3)
    assert "global name `ops`" in refusal(lambda x: ops.abs(x), "2.15.0")


def test_the_user_can_state_a_global_or_a_function():
    assert "{'f': {'globals': {'SCALE': ...}}}" in refusal(lambda x: x * SCALE)
    found = run(lambda x: x * SCALE, stated={"globals": {"SCALE": [1, 2, 3]}})
    np.testing.assert_array_equal(found, X * np.float32([1, 2, 3]))
    path = "keras.applications.xception.preprocess_input"
    for stated in ({"globals": {"preprocess_input": path}}, {"function": path}):
        found = run(lambda x: preprocess_input(x), stated=stated)
        np.testing.assert_allclose(found, X / 127.5 - 1, 1e-6)


def test_tensors_are_equal_by_their_elements_only_since_tensorflow_2():
    assert "TensorFlow 1 and 2" in refusal(lambda x: K.cast(x == 0, "float32"), "2.2.4")


def test_tensorflow_0_took_the_axis_first():
    def old(x):
        left, right = tf.split(1, 2, x)
        return tf.concat(2, [tf.mul(left, 2.0), tf.neg(right)])

    expected = np.concatenate([X[:, :2] * 2, -X[:, 2:]], 2)
    np.testing.assert_array_equal(run(old, "1.2.2"), expected)
    assert "rounds" in refusal(lambda x: K.round(x), "1.2.2")


def test_closures_from_a_loop_are_refused_where_a_graph_kept_other_values():
    functions = {}
    for i in range(2):
        functions[f"part_{i}"] = lambda x: x[:, i]  # noqa: B023
    with pytest.raises(tfc.ModelFormatError, match=r"made in a loop.*last value of i"):
        tfc.load(architecture(functions, "2.2.4"))
    with tfc.load(architecture(functions, "2.15.0")) as model:  # It calls them anew.
        np.testing.assert_array_equal(nest.flatten(model(X)), [X[:, 1]] * 2)


def closing(value):
    return [
        lambda x: x * (value * 2),
        lambda x: x * (value + value),
        lambda x: x / (value * 2.0) - value,
    ]


def test_a_saved_list_may_have_been_an_array():
    repeated, joined, scaled = closing([1, 2, 3])
    assert "list or an array" in refusal(repeated)
    assert "list or an array" in refusal(joined)
    np.testing.assert_allclose(run(scaled), X / [2, 4, 6] - [1, 2, 3], 1e-6)


def test_an_open_size_counts_only_where_none_would_have_failed():
    options = {"shape": (None, 4, 3)}
    found = run(lambda x: K.reshape(x[:, : x.shape[1] // 2], (x.shape[0], -1)), **options)
    np.testing.assert_array_equal(found, X[:, :2].reshape(2, -1))
    for function in (
        lambda x: x[:, :, : x.shape[1]],
        lambda x: x * (x.shape[1] or 7),
        lambda x: x if x.shape[1] is None else -x,
    ):
        assert "whether Keras knew the size of axis 1" in refusal(function, **options)


def test_integers_follow_tensorflow():
    x = np.arange(96, dtype=np.uint8).reshape(X.shape)
    found = run(lambda x: (x - 5) / 255, x=x, dtype="uint8")
    assert (found.shape, found.dtype) == (x.shape, np.float32)
    np.testing.assert_allclose(found, (x - np.uint8(5)) / np.float32(255), 1e-6)
    assert "does not fit uint8" in refusal(lambda x: x + 300, dtype="uint8")


def test_the_layout_is_asked_for_if_a_layer_has_its_channels_first():
    document = json.loads(architecture({"f": lambda x: K.spatial_2d_padding(x)}))
    config = {"name": "other", "data_format": "channels_first"}
    document["config"]["layers"].append({"class_name": "Flatten", "config": config})
    data = json.dumps(document).encode()
    with pytest.raises(tfc.ModelFormatError, match="data_format='channels_first' or"):
        tfc.load(data)
    with tfc.load(data, custom_layers={"Lambda": {"data_format": "channels_first"}}) as model:
        assert model(X).shape == (2, 4, 6, 5)


def test_keras_1_merges_with_a_function():
    function = dumped(lambda t, scale: t[0] - scale * t[1])
    document = json.loads(architecture({"pair": function}, "1.2.2"))
    config = {"name": "pair", "mode": function, "mode_type": "lambda", "arguments": {"scale": 2}}
    document["config"]["layers"][-1].update(class_name="Merge", config=config)
    with tfc.load(json.dumps(document).encode()) as model:
        np.testing.assert_array_equal(model(X, X), -X)


def test_output_shape_gives_a_rank_that_is_unknown():
    for shape, kind in (([4, 3], "raw"), (dumped(lambda s: (s[0], *s[2:])), "lambda")):
        options = {"output_shape": shape, "output_shape_type": kind}
        with load(lambda x: tf.squeeze(x[:, :1]), **options) as model:
            assert len(model.outputs["f"].shape) == 3
            np.testing.assert_array_equal(model(X), X[:, 0])


def test_a_decorator_of_tensorflow_2_4_names_what_it_wraps():
    def decorated(target):
        def wrapper(*args, **kwargs):
            return target(*args, **kwargs)

        return dumped(wrapper, "/lib/site-packages/tensorflow/python/util/dispatch.py")

    found = run(decorated("abs"), "2.4.0", module="tensorflow.python.ops.math_ops")
    np.testing.assert_array_equal(found, abs(X))


def test_a_sample_is_drawn_anew_in_each_call():
    def sample(x):
        return x + K.random_normal(shape=K.shape(x), mean=3.0, stddev=0.5)

    with load(sample, shape=(5000,)) as model:
        first, second = (model(np.zeros((2, 5000), np.float32)) for _ in range(2))
    assert not np.array_equal(first, second)
    np.testing.assert_allclose([first.mean(), first.std()], [3, 0.5], atol=0.05)
