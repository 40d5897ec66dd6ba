"""Lambda layers in the files that Keras saves, against Keras's own results."""

import json

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import check, compare, import_keras, model_of, run, save, values
from tests.formats.keras.lambdas.storing import architecture
from tests.support import python_tensorflow
from tfc.graph import nest

tf = K = ops = None  # The functions need these as globals.
X = values(2, 4, 4, 3)
PADDED = values(2, 5, 3) * (np.arange(5) < np.array([[3], [4]]))[..., None].astype(np.float32)


@pytest.fixture(autouse=True)
def modules():
    library = python_tensorflow()
    globals().update(tf=library, K=library.keras.backend, ops=import_keras("keras").ops)


def test_arguments_defaults_and_closures(keras, tmp_path):
    means, scale, axes = np.array([1, 2, 3], np.float32), np.float32(0.5), (1, 2)

    def network(x):
        layer = keras.layers.Lambda(
            lambda x, shift, power=2: tf.reduce_mean((x - means) * scale, axes) ** power + shift,
            arguments={"shift": [1.0, 2.0, 3.0]},
            output_shape=lambda shape: (shape[0], shape[3]),
            name="mine",
        )
        return keras.layers.Dense(2)(layer(keras.layers.Conv2D(3, 1)(x)) + layer(x))

    check(keras, tmp_path, network, X)
    with tfc.load(tmp_path / "keras" / "net.keras") as model:
        assert model.repairs == [
            "Read the Lambda layer 'mine' as lambda x, shift, power: "
            "tf.reduce_mean((x - means) * scale, axes) ** power + shift, "
            "with axes=[1, 2], means=[1.0, 2.0, 3.0], scale=0.5, power=2, shift=[1.0, 2.0, 3.0]"
        ]


def test_several_inputs_and_outputs(keras, tmp_path):
    def network(a, b):
        low, high = keras.layers.Lambda(lambda t: tf.split(t[0] - t[1], 2, axis=1))([a, b])
        named = keras.layers.Lambda(lambda t: {"z": t[0] * 2, "a": t[1] + 1})([low, high])
        steps = keras.layers.TimeDistributed(keras.layers.Lambda(lambda x: x[:, 0]))
        return [named["z"], steps(named["a"])]

    check(keras, tmp_path, network, X, -X[::-1])


def test_normalize(keras, tmp_path):
    functions = [
        lambda x: tf.linalg.normalize(x, axis=-1)[0],
        lambda x: tf.linalg.normalize(x, np.inf, 1)[1],
        lambda x: tf.linalg.normalize(tensor=x, axis=(1, 2))[0],
        lambda x: tf.linalg.normalize(x)[0] * tf.nn.l2_loss(x),
    ]
    check(keras, tmp_path, lambda x: [keras.layers.Lambda(f)(x) for f in functions], PADDED)


def test_a_sequential_that_starts_with_a_lambda(keras, tmp_path):
    layers = [keras.Input((4, 4, 3)), keras.layers.Lambda(lambda x: x / 127.5 - 1.0)]
    compare(keras.Sequential([*layers, keras.layers.Conv2D(2, 3)]), tmp_path, X * 100)


def test_layers_after_a_size_that_only_output_shape_has(keras3, tmp_path):
    keras = keras3

    def network(x):
        layers = keras.layers
        x = layers.Lambda(lambda x: tf.reshape(x, [tf.shape(x)[0], 4, -1]), (4, 12))(x)
        later = [layers.Dense(2), layers.Conv1D(2, 3), layers.SeparableConv1D(2, 3), layers.GRU(2)]
        later += [layers.BatchNormalization(), layers.LayerNormalization(), layers.Flatten()]
        later += [layers.PReLU(), layers.Reshape((-1, 2)), layers.Conv1D(4, 1, groups=2)]
        return [layer(x) for layer in later]

    check(keras, tmp_path, network, X, formats=["keras"])


def test_masks(keras, tmp_path):
    def network(x):
        layer, x = keras.layers.Lambda, keras.layers.Masking()(x)
        functions = [
            layer(lambda x: x),
            layer(lambda x: x * 1),
            layer(lambda x: tf.cast(x, "float32")),
            layer(lambda x: x + 1, mask=lambda x, mask: mask),
            layer(lambda x: x[:, 1:], mask=lambda x, mask: None if mask is None else mask[:, 1:]),
            layer(
                lambda x, mask=None: x if mask is None else tf.cast(mask[..., None], x.dtype) + x
            ),
        ]
        return [keras.layers.GlobalAveragePooling1D()(function(x)) for function in functions]

    check(keras, tmp_path, network, PADDED, formats=["keras", "h5"])


def test_training_is_off(keras, tmp_path):
    layer = keras.layers.Lambda(lambda x, training=True: x * 2 if training else x * 3)
    check(keras, tmp_path, layer, X)


def test_functions_stored_by_name(keras, tmp_path):
    families = ("vgg16", "densenet", "mobilenet_v2", "efficientnet", "imagenet_utils")
    functions = [getattr(keras.applications, family).preprocess_input for family in families]
    functions += [tf.nn.local_response_normalization]
    if keras.__name__ == "keras":  # Keras 2 saves only the decorators of these.
        pytest.importorskip("keras", "3.16")  # Before that, a .keras file lacks their modules.
        functions += [tf.nn.softmax, tf.abs, tf.image.rgb_to_grayscale, tf.math.l2_normalize]
        functions += [keras.activations.gelu, keras.ops.gelu, keras.ops.image.rgb_to_hsv]
        functions += [K.sigmoid, K.l2_normalize, K.expand_dims]

    def network(x):
        layers = [keras.layers.Lambda(function) for function in functions]
        layers += [keras.layers.Lambda(tf.nn.lrn, arguments={"depth_radius": 1}, name="near")]
        return [layer(x) for layer in layers]

    check(keras, tmp_path, network, abs(X) * 3)
    with tfc.load(tmp_path / "h5" / "net.h5") as model:
        assert "as keras.applications.vgg16.preprocess_input" in model.repairs[0]
        assert model.repairs[-1].endswith("nn.lrn, with depth_radius=1")


def preprocess_input(x):
    return x * 3


def test_a_user_s_function_is_not_taken_for_a_library_s(keras3, keras2, tmp_path):
    path = save(model_of(keras3, keras3.layers.Lambda(preprocess_input), X), tmp_path, "keras")
    with pytest.raises(tfc.ModelFormatError, match=r"preprocess_input`, of which .* only the name"):
        tfc.load(path)
    check(keras2, tmp_path, keras2.layers.Lambda(preprocess_input), X)  # It saves the code.


def scaling(x, scale):
    return x * scale


def test_a_function_is_supplied_by_its_name_for_all_its_layers(keras3, tmp_path):
    def network(x):
        return [keras3.layers.Lambda(scaling, arguments={"scale": s})(x) for s in (2, 3)]

    path = save(model_of(keras3, network, X), tmp_path, "keras")
    with pytest.raises(tfc.ModelFormatError, match=r"custom_layers=\{'scaling': lambda x"):
        tfc.load(path)
    given = {"scaling": lambda x, config, weights: scaling(x, **config["arguments"])}
    np.testing.assert_array_equal(run(path, X, custom_layers=given), [X * 2, X * 3])


def test_set_shape_and_isinstance(keras2, tmp_path):
    def doubled(x):
        x = x[0] - x[1] if isinstance(x, list) else x
        y = tf.image.resize(x, tf.shape(x)[1:3] * 2)
        y.set_shape([x.shape[0], 8, 8, 3])
        return y

    def network(x):
        return [keras2.layers.Lambda(doubled)(given) for given in (x, [x, x * x])]

    check(keras2, tmp_path, network, X, formats=["h5"])


def test_a_decorated_function_of_keras_2_is_asked_for(keras2, tmp_path):
    model = model_of(keras2, keras2.layers.Lambda(tf.nn.softmax, name="soft"), X)
    path = save(model, tmp_path, "h5")
    with pytest.raises(tfc.ModelFormatError, match=r"nn_ops.*only the decorator.*'function'"):
        tfc.load(path)
    (y,) = run(path, X, custom_layers={"soft": {"function": "tf.nn.softmax"}})
    np.testing.assert_allclose(y, model(X), 1e-5)


def test_an_activation_that_is_a_lambda(keras3, tmp_path):
    layer = keras3.layers.GRU(
        2, activation=lambda x: ops.tanh(x) * 2, recurrent_activation=lambda x: ops.sigmoid(-x)
    )
    check(
        keras3,
        tmp_path,
        lambda x: keras3.layers.Dense(2, lambda x: x * x)(layer(x)),
        PADDED,
        formats=["keras"],
    )


def test_a_tensorflow_js_model(tmp_path):
    entry = json.loads(architecture({"f": lambda x: x[..., 0] * 2}))
    topology = {"keras_version": "2.2.4", "backend": "tensorflow", "model_config": entry}
    document = {"format": "layers-model", "modelTopology": topology, "weightsManifest": []}
    (tmp_path / "model.json").write_text(json.dumps(document))
    np.testing.assert_array_equal(run(tmp_path / "model.json", X), [X[..., 0] * 2])


BACKEND = """
all(x > 0, 1); any(x > 0, axis=-1); arange(3.0, dtype="float32") + x; argmin(x); cos(x); sin(x)
cumsum(x, 1); cumprod(x); dot(x, K.constant([[1, 2]] * 3)); dot(x, x[0, :2, :3]); elu(x, 0.5)
batch_dot(x, x, axes=-1); batch_dot(x[:, 0, 0], x[:, 1, 0]); exp(x); flatten(x); gather(x, [1, 0])
equal(K.round(x), 1); not_equal(K.sign(x), 1); less(x, 0); less_equal(0.5, x); greater_equal(x, 0)
hard_sigmoid(x); log(K.abs(x)); min(x, 1); minimum(0.0, x); ones_like(x); zeros_like(x); pow(x, 3)
prod(x, -1); reverse(x, 1); sigmoid(x); softplus(x); softsign(x); squeeze(x[:, :1], 1); tanh(x)
stack([x, x], 2); stop_gradient(x); tile(x, [1, 2, 1, 1]); transpose(x); clip(x, 1, 0); relu(x)
mean(K.cast(x * 9, "int32"), 1); mean(x > 0); softmax(x, 1); switch(x[:, :, 0, 0] > 0, x, -x)
spatial_2d_padding(x, ((1, 0), (2, 3))); temporal_padding(x[:, 0], (1, 2)); cast_to_floatx(x > 0)
resize_images(x, 2, 3, "channels_last", "bilinear"); ones((1, 3)) + x; sqrt(x); exp(2.0) * x
pool2d(x, (2, 3), (1, 2), "same", pool_mode="avg"); pool2d(x, (2, 2)); print_tensor(x[0, 0, 0])
conv2d(x, K.ones((3, 2, 3, 2)), (2, 1), "same"); dot(x, K.constant(np.eye(3) + 1))
"""
TENSORFLOW = """
einsum("bhwc,bhwd->bcd", x, x); constant([1.0, 2, 3]) * x; constant(2.0, shape=[3]) * x
reduce_sum(input_tensor=x, axis=1); concat(values=[x, x], axis=1); math.top_k(x, 2).indices
nn.crelu(x); pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT"); reverse(x, [1]); maximum(0.0, x)
nn.max_pool(x, 2, 2, "SAME"); range(3, dtype=tf.float32) * x; argmax(x, 1); gather(x, [1], axis=2)
nn.leaky_relu(x, 0.3); clip_by_value(x, 0, 1); zeros([tf.shape(x)[0], 2]); unstack(x, axis=1)[2]
compat.v1.image.resize(x, (5, 7)); compat.v1.image.resize_area(x, (3, 2)); norm(x, 1, -1)
compat.v1.linalg.transpose(x); keras.activations.relu(x, 0.1, 1); one_hot(tf.argmax(x, -1), 3)
image.resize_with_crop_or_pad(x, 7, 1); image.resize_with_crop_or_pad(x, 3, 5); image.rot90(x)
image.central_crop(x, 0.5); image.central_crop(x, 0.3); image.rot90(x[:, 1:], -1)
image.sobel_edges(x); image.adjust_contrast(x, 2.0); clip_by_norm(x, 1.5, -1); clip_by_norm(x, 2)
image.resize_with_pad(x, 7, 10); image.resize_with_pad(x[:, 1:], 9, 5, "nearest")
image.rgb_to_yuv(x); abs(tf.signal.rfft(x)); abs(tf.signal.rfft(x, [8]))
keras.losses.mse(x, x * x); keras.losses.mae(x, -x); keras.losses.cosine_similarity(x, x + 1, 1)
"""
OPS = """
sum(x, 1, True); average(x, 1); pad(x, ((0, 0), (1, 2), (0, 0), (0, 0))); einsum("bhwc->bc", x)
full((3,), 2.0) * x; image.resize(x, (5, 7), "nearest"); reshape(x, (ops.shape(x)[0], -1))
concatenate([x, x]); swish(x); split(x, 2, 1)[0]; top_k(x, 2)[1]; max_pool(x, 2); ones(3) * x
normalize(x); take(x, [0, 2], axis=1); where(x > 0, x, 0); nn.relu(x); argmax(x, -1); tile(x, 2)
"""


@pytest.mark.parametrize(
    ("module", "calls"), [("K", BACKEND), ("tf", TENSORFLOW), ("ops", OPS)], ids=["K", "tf", "ops"]
)
def test_functions(module, calls, keras2):
    names = {"tf": tf, "K": keras2.backend, "ops": ops, "np": np}
    texts = [f"lambda x: {module}.{call}" for call in calls.strip().replace("\n", "; ").split("; ")]
    functions = {f"f{i}": eval(text, names) for i, text in enumerate(texts)}
    with tfc.load(architecture(functions, "2.15.0" if module == "K" else "3.16.0")) as model:
        results = nest.flatten(model(X))
    for text, function, y in zip(texts, functions.values(), results, strict=True):
        expected = np.asarray(function(tf.constant(X)))
        assert (y.shape, y.dtype) == (expected.shape, expected.dtype), text
        np.testing.assert_allclose(y * 1, expected * 1, 1e-4, 1e-5, err_msg=text)


def test_an_activation_as_keras_3_15_saves_it(keras3):
    model = model_of(keras3, keras3.layers.Activation(lambda x: x * x), X)
    saved = json.loads(model.to_json())
    config = saved["config"]["layers"][-1]["config"]
    config["activation"] = config["activation"].get("config", config["activation"])
    saved["keras_version"] = "3.15.1"
    np.testing.assert_allclose(tfc.load(json.dumps(saved).encode())(X), X * X, 1e-6)
