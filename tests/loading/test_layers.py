"""Inner layers by name."""

import json
import pickle

import numpy as np
import pytest

import tfc
from tests.models.builders import X, dense_graph
from tests.support import ROOT, Case
from tfc.cli import main

IMAGES = np.random.default_rng(0).normal(size=(2, 6, 6, 3)).astype("f")
NAMES = ["conv2d", "norm", "global_average_pooling2d", "head", "dense", "dense_1"]


@pytest.fixture(scope="module", params=["tf_keras", "keras", "keras file"])
def saved(request, tf, tmp_path_factory):
    """Return a saved network, and Keras's value for each of its layers."""
    keras = pytest.importorskip(request.param.split()[0])
    keras.utils.set_random_seed(0)
    layers, image = keras.layers, keras.Input((6, 6, 3), name="image")
    inner = layers.Dense(5, activation="sigmoid", name="inner")
    steps = [
        layers.Conv2D(4, 3, activation="relu", name=NAMES[0]),
        layers.BatchNormalization(beta_initializer="ones", name=NAMES[1]),
        layers.GlobalAveragePooling2D(name=NAMES[2]),
        keras.Sequential([keras.Input((4,)), inner], name=NAMES[3]),
        layers.Dense(3, activation="tanh", name=NAMES[4]),
        layers.Dense(2, name=NAMES[5]),
    ]
    x, value, values = image, IMAGES, {}
    for step in steps:
        x, value = step(x), step(value)
        values[step.name] = np.asarray(value)
    path, network = tmp_path_factory.mktemp("layers") / "net", keras.Model(image, x)
    if request.param == "keras":
        network.export(str(path), verbose=False)
    else:
        network.save(path := path.with_suffix(".keras") if "file" in request.param else path)
    return path, {**values, "inner": values["head"]}


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_load_at_a_layer(saved):
    path, values = saved
    model = tfc.load(path, outputs=list(values))
    for each in (model, pickle.loads(pickle.dumps(model))):
        for name, found in each.run(IMAGES).items():
            close(found, values[name])
            assert each.outputs[name].shape == (None, *found.shape[1:])
    close(tfc.load(path, inputs="inner")(values["inner"]), values["dense_1"])
    with pytest.raises(tfc.NotFoundError, match="Did you mean 'global_average_pooling2d"):
        tfc.load(path, outputs="global_average_pool")


def test_run_at_a_layer(saved):
    path, values = saved
    model = tfc.load(path)
    (key,) = model.outputs
    for name, found in model.run(IMAGES, outputs=list({key: 0, **values})).items():
        close(found, values.get(name, values["dense_1"]))
    close(model.run({"norm": values["norm"][::-1]})[key], values["dense_1"][::-1])
    close(model(IMAGES), values["dense_1"])
    close(
        model.session.run(model.tensor("inner"), {model.tensor("image"): IMAGES}), values["inner"]
    )
    assert model.tensor(key).shape == (None, 2) and model.tensor(key).graph is model.graph
    with pytest.raises(tfc.NotFoundError, match="Did you mean 'global_average_pooling2d"):
        model.tensor("global_average_pool")


def test_freeze_at_a_layer(saved):
    path, values = saved
    for source in (path, tfc.load(path)):
        frozen = tfc.load(tfc.freeze(source, NAMES[2]))
        assert (list(frozen.inputs), list(frozen.outputs)) == (["image"], [NAMES[2]])
        close(frozen(IMAGES), values[NAMES[2]])
        rest = tfc.load(tfc.freeze(source, inputs={"features": NAMES[2]}))
        close(rest(features=values[NAMES[2]]), values["dense_1"])
    close(tfc.load(tfc.freeze(path), outputs="inner")(IMAGES), values["inner"])


@pytest.mark.parametrize("flags", [[], ["--no-load"]])
def test_inspect_lists_the_layers(saved, capsys, flags):
    path, values = saved
    assert main(["inspect", str(path), "--tensors", "--json", *flags]) == 0
    listed = {row["name"]: row["shape"] for row in json.loads(capsys.readouterr().out)["tensors"]}
    assert [name for name in listed if name in NAMES] == NAMES
    assert all(listed[name] == [None, *values[name].shape[1:]] for name in NAMES)
    assert list(tfc.load(path, outputs=list(listed)).outputs) == list(listed)


def test_a_plain_graph_lists_every_tensor_and_has_layers_too(capsys):
    case = Case("konduit_lenet")
    assert main(["inspect", str(case.path), "--tensors"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["fc7_1", "float32", "[?,", "84]", "Relu", "(Lenet/fc7_1/Relu:0)"] in rows
    assert ["Lenet/fc7_1/MatMul:0", "float32", "[?,", "84]", "MatMul"] in rows
    assert case.load().tensor("fc7_1").name == "Lenet/fc7_1/Relu:0"
    assert tfc.load(dense_graph().to_bytes()).tensor("product").shape == (None, 2)


def test_layers_in_nested_functions_and_with_several_results(tf, tmp_path):
    module = tf.Module()
    module.w = tf.Variable(2.0)

    @tf.function
    def scaled(x):
        return module.w * x

    def network(x):
        with tf.name_scope("first"):
            x = scaled(x)
        with tf.name_scope("pair"):
            low, high = tf.subtract(x, 1.0, name="low"), tf.add(x, 1.0, name="high")
        return scaled(low * high)

    module.call = tf.function(network, [tf.TensorSpec([])])
    tf.saved_model.save(module, str(tmp_path), module.call)
    model = tfc.load(tmp_path)
    assert model.run(3.0, outputs=["first", "pair/low"]) == {"first": 6, "pair/low": 5}
    assert model.run({"first": 3.0})["output_0"] == tfc.load(tmp_path, inputs="first")(3.0) == 16
    with pytest.raises(tfc.NotFoundError, match=r"several results.*'pair/low', 'pair/high'"):
        model.tensor("pair")


@pytest.mark.parametrize(
    ("scopes", "variables"),
    [
        (["net_1/dense_1", "net_1/dense_1_2"], ["dense", "dense_1"]),
        (["net_1/dense_1", "net_1/dense_2"], ["dense_1", "dense_2"]),
    ],
)
def test_early_keras_3_adds_a_number_to_each_scope(tf, tmp_path, scopes, variables):
    module = tf.Module()
    module.kernels = [tf.Variable(2.0, name=f"{name}/kernel") for name in variables]

    def network(x):
        for scope, kernel in zip(scopes, module.kernels, strict=True):
            with tf.name_scope(f"{scope}/"):
                x = x * kernel
        return x

    module.call = tf.function(network, [tf.TensorSpec([])])
    tf.saved_model.save(module, str(tmp_path), module.call)
    for source in tmp_path, tfc.freeze(tmp_path):
        assert tfc.load(source, outputs=variables)(1.0) == (2, 4)


def test_a_layer_of_a_real_early_keras_3_model():
    folder = ROOT.parent / "shared/shipped/jaeger_keras3_saved_model"
    if not folder.is_dir():
        pytest.skip(f"the real model is not at {folder}")
    io = np.load(folder / "io.npz")
    model = tfc.load(folder / "jaeger_fragment_graph", outputs="outdense", optimize=False)
    found = model(*(io[f"feed_{i}"] for i in range(6)))
    np.testing.assert_allclose(found, io["fetch_1"], rtol=1e-4, atol=1e-5)


def test_freezing_an_output_with_an_inputs_key_names_its_new_one(tmp_path):
    g = dense_graph()
    with tfc.Session(g) as session:
        tfc.export_saved_model(session, tmp_path / "m", inputs={"v": "x"}, outputs={"v": "y"})
    with pytest.warns(tfc.ModelWarning, match="'v'.*'v_1'"):
        frozen = tfc.load(tfc.freeze(tmp_path / "m"))
    assert list(frozen.run({"v": X})) == ["v_1"]
