"""A user's own blocks and models: supplied with `weights.layer`, or left out."""

import inspect
import pickle

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import (
    FORMATS,
    VERSIONED,
    compare,
    model_of,
    run,
    save,
    seed_weights,
    values,
)
from tests.formats.keras.test_files import layer, refused, sequential, write
from tests.support import python_tensorflow
from tfc.formats.keras import configs, custom, releases, rules
from tfc.formats.keras.layer import Build, Layer
from tfc.formats.keras.weights import Weights

X = values(2, 5, 8)
pytestmark = pytest.mark.filterwarnings("ignore:.*(build|does not support masking)")


def block_class(keras):
    layers = keras.layers

    class TransformerBlock(layers.Layer):
        def __init__(self, embed_dim=8, num_heads=2, ff_dim=6, **options):
            super().__init__(**options)
            self.sizes = {"embed_dim": embed_dim, "num_heads": num_heads, "ff_dim": ff_dim}
            self.att = layers.MultiHeadAttention(num_heads, embed_dim)
            self.ffn = keras.Sequential([layers.Dense(ff_dim, "relu"), layers.Dense(embed_dim)])
            self.norm1, self.norm2 = (layers.LayerNormalization(epsilon=1e-6) for _ in range(2))
            self.dropout = layers.Dropout(0.1)

        def call(self, x):
            x = self.norm1(x + self.dropout(self.att(x, x)))
            return self.norm2(x + self.ffn(x))

        def get_config(self):
            return {**super().get_config(), **self.sizes}

    return TransformerBlock


def transformer(x, config, weights):
    width, heads, layer = config["embed_dim"], config["num_heads"], weights.layer
    x = x + layer("att", "MultiHeadAttention", num_heads=heads, key_dim=width)(x, x)
    x = layer("norm1", "LayerNormalization", epsilon=1e-6)(x)
    y = layer("ffn/layers/dense", "Dense", units=config["ff_dim"], activation="relu")(x)
    y = layer("ffn/layers/dense_1", "Dense", units=width)(y)
    return layer("norm2", "LayerNormalization", epsilon=1e-6)(x + y)


def transformer_in_hdf5(x, config, weights):
    att, *ffn, norm1, norm2 = weights.paths
    up, down = ffn if len(ffn) == 2 else (f"{ffn[0]}/{path}" for path in weights[ffn[0]].paths)
    x = x + weights.layer(att, "MultiHeadAttention", num_heads=2, key_dim=8)(x, x)
    x = weights.layer(norm1, "LayerNormalization", epsilon=1e-6)(x)
    y = weights.layer(up, "Dense", units=6, activation="relu")(x)
    y = weights.layer(down, "Dense", units=8)(y)
    return weights.layer(norm2, "LayerNormalization", epsilon=1e-6)(x + y)


def two_blocks(keras):
    block = block_class(keras)
    return model_of(keras, lambda x: block(name="second")(block(name="first")(x)), X)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_transformer_block(keras, tmp_path, form, is_nested):
    model = two_blocks(keras)
    model = model_of(keras, model, X) if is_nested else model
    has_names = form == "h5" or (form == "json" and keras.__name__ == "tf_keras")
    given = {"TransformerBlock": transformer_in_hdf5 if has_names else transformer}
    (result,) = run(save(model, tmp_path, form), X, custom_layers=given)
    np.testing.assert_allclose(result, model(X), atol=1e-4)


def test_sublayers_have_names_and_each_weight_is_there_once(keras3, tmp_path):
    model = two_blocks(keras3)
    path, given = save(model, tmp_path, "keras"), {"TransformerBlock": transformer}
    with tfc.load(path, custom_layers=given, outputs="first/att") as loaded:
        np.testing.assert_allclose(loaded(X), model.get_layer("first").att(X, X), atol=1e-4)
        np.testing.assert_allclose(pickle.loads(pickle.dumps(loaded))(X), loaded(X))
        constants = [op for op in loaded.graph.operations if op.type == "Const"]
        assert sum(op.outputs[0].shape == (8, 2, 8) for op in constants) == 2 * 3


@pytest.mark.parametrize("form", VERSIONED)
def test_the_refusal_lists_config_paths_and_shapes(keras, tmp_path, form):
    path = save(two_blocks(keras), tmp_path, form)
    listed = r"'ff_dim': 6.*weights\['[\w/]*query\w*'\] \(\[8, 2, 8\], \[2, 8\]\).*weights\.layer\("
    refused(path, rf"custom_layers=\{{'TransformerBlock'.*{listed}")


@pytest.mark.parametrize(
    ("path", "class_name", "config", "pattern"),
    [
        ("nrom1", "LayerNormalization", {}, r"Nothing is stored under 'nrom1'.*weights\['norm1'\]"),
        ("norm1", "LayerNorm", {}, "Keras's own classes, got 'LayerNorm'"),
        ("norm1", "LayerNormalization", {"eps": 1}, "does not understand: eps=1"),
        ("norm1", "LayerNormalization", {"center": False}, "'norm1' does not use"),
        ("ffn/layers/dense", "Dense", {"units": 7}, r"shape \[8, 7\].*\[8, 6\]"),
        ("ffn/layers/dense", "Dense", {}, "lacks the option 'units'"),
    ],
)
def test_mistakes(keras3, tmp_path, path, class_name, config, pattern):
    def block(x, _, weights):
        return weights.layer(path, class_name, **config)(x)

    saved = save(model_of(keras3, block_class(keras3)(), X), tmp_path, "keras")
    refused(saved, pattern, custom_layers={"TransformerBlock": block})


def test_recurrent_sublayers_with_masks_and_statistics(keras, tmp_path):
    layers, ids = keras.layers, np.array([[1, 3, 0, 0], [2, 2, 4, 1]], np.int32)

    class Encoder(layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.table = layers.Embedding(5, 3, mask_zero=True, name="table")
            self.both = layers.Bidirectional(layers.GRU(2), name="both")
            self.lstm, self.norm = (
                layers.LSTM(4, name="lstm"),
                layers.BatchNormalization(name="norm"),
            )

        def call(self, ids):
            x = self.table(ids)
            return self.norm(self.both(x) + self.lstm(x))

    def encoder(ids, config, weights):
        x = weights.layer("table", "Embedding", input_dim=5, output_dim=3, mask_zero=True)(ids)
        gru = {"class_name": "GRU", "config": {"units": 2}}
        y = weights.layer("both", "Bidirectional", layer=gru)(x)
        y += weights.layer("lstm", "LSTM", units=4)(x)
        return weights.layer("", "Dropout", rate=0.5)(
            weights.layer("norm", "BatchNormalization")(y)
        )

    model = model_of(keras, Encoder(), ids)
    expected = model(ids)
    for form in VERSIONED:
        (result,) = run(save(model, tmp_path, form), ids, custom_layers={"Encoder": encoder})
        np.testing.assert_allclose(result, expected, atol=1e-5, err_msg=form)


def test_the_defaults_are_those_of_the_constructors(keras):
    version = tuple(map(int, keras.__version__.split(".")[:3]))
    writer = releases.Release(version, "keras" if version >= (3,) else "tf.keras")
    build, differences = Build("net", [writer], {}), []
    with build.graph:
        parent = Layer(build, configs.spec_of({"class_name": "Layer"}, (2,)), Weights())
    for name, kind in inspect.getmembers(keras.layers, inspect.isclass):
        if rules.find(name) is None:
            continue
        ours = custom._constructed(parent, name, {})["config"]
        for key, parameter in inspect.signature(kind.__init__).parameters.items():
            default = parameter.default
            if key not in ours or default in (None, parameter.empty):
                continue
            if set(np.ravel(default).tolist()) != set(np.ravel(ours[key]).tolist()):
                differences.append(f"{name}({key}={default!r}): {ours[key]!r}")
    assert not differences, "; ".join(differences)


@pytest.mark.parametrize("form", VERSIONED)
def test_a_subclass_of_a_layer_on_its_own_weights(keras, tmp_path, form):
    class Doubled(keras.layers.Dense):
        def call(self, x):
            return 2 * super().call(x)

    def doubled(x, config, weights):
        return 2 * weights.layer("", "Dense", **config)(x)

    model = model_of(keras, Doubled(3, "tanh"), X)
    (result,) = run(save(model, tmp_path, form), X, custom_layers={"Doubled": doubled})
    np.testing.assert_allclose(result, model(X), atol=1e-5)


def test_defaults_that_the_file_does_not_tell_are_asked_for(tmp_path):
    path = write(tmp_path / "net.h5", sequential(layer("Block", "own")), {}, "2.2.4-tf")
    given = {"Block": lambda x, config, weights: weights.layer("lstm", "LSTM", units=2)(x)}
    refused(path, "TensorFlow 1 or 2.*its recurrent_activation:", custom_layers=given)


def subclassed(keras):
    class Net(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.a, self.b = keras.layers.Dense(3, name="a"), keras.layers.Dense(2, name="b")
            self.gain = self.add_weight(name="gain", shape=(2,))

        def call(self, x):
            return self.b(self.a(x)) * self.gain

    model = Net()
    model(X)
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    return seed_weights(model)


def net(x, config, weights):
    a, b = ("a", "b") if "a" in weights else ("layers/dense", "layers/dense_1")
    x = weights.layer(a, "Dense", units=3)(x)
    return weights.layer(b, "Dense", units=2)(x) * weights[""][0]


def test_a_subclassed_model(keras, tmp_path):
    model = subclassed(keras)
    path = save(model, tmp_path, "keras")
    refused(path, r"custom_layers=\{'Net'.*weights\['\S+'\] \(\[8, 3\], \[3\]\).*\[2\]\)\. weights")
    with tfc.load(path, custom_layers={"Net": net}) as loaded:
        np.testing.assert_allclose(loaded.run({"input": X[:1]})["output"], model(X[:1]), atol=1e-5)
    (result,) = run(path, X[:, :2], custom_layers={"Net": net, "input": {"batch_shape": [2, 2, 8]}})
    np.testing.assert_allclose(result, model(X[:, :2]), atol=1e-5)


@pytest.mark.parametrize("name", ["net.weights.h5", "net.h5"])
def test_a_subclassed_model_from_its_weights_alone(keras, tmp_path, name):
    model, path = subclassed(keras), tmp_path / name
    is_whole = name == "net.h5" and keras.__name__ == "keras"
    (model.save if is_whole else model.save_weights)(str(path))
    given = {"Net" if is_whole else "Model": net}
    refused(path, f"custom_layers={{'{next(iter(given))}'")
    refused(path, "does not state the shape of its input", custom_layers=given)
    (result,) = run(path, X, custom_layers={**given, "input": {"batch_shape": [None, None, 8]}})
    np.testing.assert_allclose(result, model(X), atol=1e-5)


def test_a_subclassed_model_with_several_ends(keras, tmp_path):
    class Pair(keras.Model):
        def call(self, xs):
            return {"sum": xs["a"] + xs["b"], "a": xs["a"]}

    model, feeds = Pair(), {"a": X, "b": 2 * X}
    model(feeds)
    given = {"Pair": lambda xs, config, weights: {"sum": xs["a"] + xs["b"], "a": xs["a"]}}
    with tfc.load(save(model, tmp_path, "keras"), custom_layers=given) as loaded:
        np.testing.assert_allclose(loaded.run(feeds)["sum"], model(feeds)["sum"], atol=1e-5)


def test_a_class_that_only_trains_in_its_own_way(keras, tmp_path):
    class Trainer(keras.Model):
        def train_step(self, data):
            return {}

    class Steps(keras.Sequential):
        def train_step(self, data):
            return {}

    x = keras.Input(X.shape[1:])
    inner = Steps([keras.Input(X.shape[1:]), keras.layers.Dense(3)])
    model = seed_weights(Trainer(x, keras.layers.Dense(2)(inner(x))))
    compare(model, tmp_path, X)
    with tfc.load(save(model, tmp_path, "keras")) as loaded:
        assert f"the Trainer {model.name!r} as a plain Functional" in " ".join(loaded.repairs)
    compare(inner, tmp_path, X)
    compare(model_of(keras, model, X), tmp_path, X)

    def doubled(x, config, weights):
        return 2 * weights.layer("", "Functional", **config)(x)

    (result,) = run(save(model, tmp_path, "keras"), X, custom_layers={"Trainer": doubled})
    np.testing.assert_allclose(result, 2 * model(X), atol=1e-5)


@pytest.mark.parametrize("form", VERSIONED)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_layer_that_the_outputs_do_not_need(keras, tmp_path, form, is_nested):
    class CTCLayer(keras.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=())

        def call(self, labels, y):
            return y * self.gain

    x, labels = keras.Input(X.shape[1:], name="image"), keras.Input((3,), name="label")
    y = keras.layers.Dense(4, "softmax", name="probabilities")(x)
    end = keras.layers.Dense(1, name="end")(CTCLayer(name="ctc")(labels, y))
    model, wanted = seed_weights(keras.Model([x, labels], end)), keras.Model(x, y)
    if is_nested:
        model = keras.Model([x, labels], model([x, labels]))
    path = save(model, tmp_path, form)
    with tfc.load(path, outputs="probabilities") as loaded:
        assert list(loaded.inputs) == ["image"]
        np.testing.assert_allclose(loaded(X), wanted(X), atol=1e-5)
    for outputs in (None, "ctc", ["probabilities", "end"], "end:0"):
        refused(path, "CTCLayer.*outputs=", outputs=outputs)
    with pytest.raises(tfc.NotFoundError, match="no tensor named"):
        tfc.load(path, outputs="probabilitys")


@pytest.mark.parametrize(
    ("version", "entry"),
    [
        ("2.15.0", layer("Attention", "own")),
        ("2.2.4", layer("Attention", "own", use_scale=False)),
        ("2.15.0", layer("LayerNormalization", "own")),
        ("2.3.1", layer("LayerNormalization", "own", axis=-1)),
        ("2.8.0", layer("GroupNormalization", "own", groups=1, center=False, scale=False)),
        ("2.15.0", layer("MultiHeadAttention", "own", num_heads=2, d_model=4)),
        ("2.15.0", layer("FixedDropout", "own", rate=0.5, always=True)),
        ("2.15.0", layer("QuantizeLayer", "own")),
    ],
)
def test_a_name_is_no_proof_of_a_class(tmp_path, version, entry):
    path = write(tmp_path / "net.h5", sequential(entry), {}, version)
    refused(path, "'own'.*is of a class that tfc lacks")


def test_a_block_takes_and_makes_masks(keras, tmp_path):
    tf, ids = python_tensorflow(), np.array([[1, 2, 0], [3, 0, 0]], np.int32)

    class Tokens(keras.layers.Layer):
        def call(self, ids):
            return tf.cast(ids[..., None], "float32") + 1

        def compute_mask(self, ids, mask=None):
            return getattr(keras, "ops", tf).not_equal(ids, 0)

    class Total(keras.layers.Layer):
        def call(self, x, mask=None):
            return tf.reduce_sum(x * tf.cast(mask[..., None], x.dtype), 1)

    def function(ids):
        x = Tokens()(ids)
        return [keras.layers.GRU(2)(x), Total()(x)]

    def tokens(ids, config, weights):
        return weights.masked(ids[..., None].astype("float32") + 1, ids.graph.not_equal(ids, 0))

    def total(x, config, weights, mask):
        return (x * mask[..., None].astype("float32")).sum(1)

    model = model_of(keras, function, ids)
    path = save(model, tmp_path, "keras")
    results = run(path, ids, custom_layers={"Tokens": tokens, "Total": total})
    for result, expected in zip(results, model(ids), strict=True):
        np.testing.assert_allclose(result, expected, 1e-4, 1e-5)
