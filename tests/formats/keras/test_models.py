"""How layers are joined: Sequential, functional, nested and shared, and what a `Model` can do."""

import pickle

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import (
    FORMATS,
    check,
    compare,
    import_keras,
    model_of,
    run,
    save,
    seed_weights,
    values,
)
from tests.support import run_process, run_python


def block(keras, name=None):
    layers = keras.layers
    x = keras.Input((3,))
    y = layers.BatchNormalization()(layers.Dense(3, name="first")(x))
    y = layers.Dense(3, name="frozen", trainable=False)(y)
    return keras.Model(x, layers.Dense(3)(y), name=name)


def test_sequential_in_sequential(keras, tmp_path):
    layers = keras.layers
    inner = keras.Sequential([layers.Dense(3), layers.BatchNormalization(), block(keras)])
    model = keras.Sequential([inner, layers.Dense(2)])
    model.build((None, 4))
    compare(seed_weights(model), tmp_path, values(2, 4))


def test_shared_layers_and_models(keras, tmp_path):
    def function(x, y):
        shared, inner = keras.layers.Dense(3), block(keras)
        between = keras.layers.Dense(3)(shared(x))
        return [shared(between), inner(inner(shared(y))), inner(x), block(keras)(y)]

    check(keras, tmp_path, function, values(2, 3), values(2, 3, seed=1))


def test_a_layer_that_two_models_share(keras, tmp_path):
    def function(x):
        shared = keras.layers.Dense(3)
        first = keras.Sequential([keras.Input((3,)), shared, keras.layers.Dense(3)])
        second = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3), shared])
        return second(first(x))

    check(keras, tmp_path, function, values(2, 3), formats=["keras", "h5"])


def test_a_sequential_that_lost_a_second_use_is_refused(tmp_path):
    keras = import_keras("keras")
    shared, last = keras.layers.Dense(3), keras.layers.Dense(3)
    keras.Sequential([keras.Input((3,)), shared, shared, last]).save(tmp_path / "twice.keras")
    with pytest.raises(tfc.ModelFormatError, match="used one of its Dense layers twice"):
        tfc.load(tmp_path / "twice.keras")


def test_inner_model_with_several_ends(keras, tmp_path):
    layers = keras.layers

    def function(x, y):
        b, a = keras.Input((3,), name="b"), keras.Input((2,), name="a")
        ends = {"z": layers.Dense(1)(b), "m": layers.Dense(2)(a)}
        found = keras.Model({"b": b, "a": a}, ends)({"a": y, "b": x})
        p, q = keras.Model([b, a], list(ends.values()))([x, y])
        return [found["z"], layers.Concatenate()([q, found["m"], p])]

    check(keras, tmp_path, function, values(2, 3), values(2, 2), formats=["keras", "h5"])


@pytest.mark.parametrize("form", FORMATS)
def test_dict_ends_keep_their_keys(keras, tmp_path, form):
    layers = keras.layers
    b, a = keras.Input((3,), name="b"), keras.Input((2,), name="a")
    ends = {"score": layers.Dense(1, name="d1")(b), "code": layers.Dense(2, name="d2")(a)}
    model = seed_weights(keras.Model({"b": b, "a": a}, ends))
    feeds = {"a": values(2, 2), "b": values(2, 3)}
    with tfc.load(save(model, tmp_path, form)) as loaded:
        results = loaded.run(feeds)
    assert results.keys() == ends.keys()
    for key, expected in model(feeds).items():
        np.testing.assert_allclose(results[key], expected, atol=1e-5)


def test_weights_of_renamed_layers_go_by_position(keras2, tmp_path):
    inner = block(keras2)
    x = values(2, 3)
    model = model_of(keras2, lambda x: keras2.layers.Dense(2)(inner(x)), x)
    path = save(model, tmp_path, "h5")
    with pytest.importorskip("h5py").File(path, "a") as file:
        config = file.attrs["model_config"]
        for i, layer in enumerate(inner.layers):
            config = config.replace(f'"{layer.name}"', f'"renamed_{i}"')
        file.attrs["model_config"] = config
    close(run(path, x)[0], model(x))


def test_layers_that_only_a_loss_needs_are_left_out(keras2, tmp_path):
    x = keras2.Input((3,))
    model = keras2.Model(x, keras2.layers.Dense(2)(x))
    model.add_loss(keras2.layers.Lambda(lambda t: t[0, 0])(keras2.layers.Dense(1)(x)))
    compare(seed_weights(model), tmp_path, values(2, 3), formats=["h5"])


def test_any_batch_size_runs(keras, tmp_path):
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)])
    model(values(4, 3, 2))
    compare(seed_weights(model), tmp_path, values(3, 3, 2))
    assert run(save(model, tmp_path, "h5"), values(0, 3, 2))[0].shape == (0, 2)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A path, an input, and the results of each layer."""
    keras = import_keras("tf_keras")
    layers = keras.layers
    base = keras.Sequential([layers.Conv2D(3, 2, name="conv"), layers.BatchNormalization()], "base")
    model = keras.Sequential(
        [
            keras.Input((5, 5, 2), name="image"),
            base,
            layers.GlobalAveragePooling2D(name="pool"),
            layers.Dropout(0.5, name="drop"),
            layers.Dense(2, activation="softmax", name="scores"),
        ]
    )
    x = values(2, 5, 5, 2)
    results = {"conv": np.asarray(seed_weights(model).layers[0].layers[0](x))}
    y = x
    for layer in model.layers:
        y = results[layer.name] = np.asarray(layer(y))
    return save(model, tmp_path_factory.mktemp("small"), "h5"), x, results


def close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-6)


def test_layers_by_name(small):
    path, x, results = small
    with tfc.load(path) as model:
        assert [str(spec) for spec in (*model.inputs.values(), *model.outputs.values())] == [
            "'image' (float32, [?, 5, 5, 2])",
            "'scores' (float32, [?, 2])",
        ]
        for name, result in model.run({"image": x}, ["base", "pool", "drop"]).items():
            close(result, results[name])
    for name in ("base/conv", "conv"):
        with tfc.load(path, outputs=name) as model:
            close(model(x), results["conv"])
    with tfc.load(path, inputs="pool") as model:
        close(model(results["pool"]), results["scores"])


def test_freeze_export_and_pickle(small, tmp_path):
    path, x, results = small
    run_process("-m", "tfc", "freeze", path, tmp_path / "new.pb")
    with tfc.load(tfc.freeze(path, outputs="pool")) as frozen:
        close(frozen(x), results["pool"])
    with tfc.load(path) as model, tfc.load(path.read_bytes()) as from_bytes:
        tfc.export_saved_model(model, tmp_path / "exported")
        copies = [pickle.loads(pickle.dumps(item)) for item in (model, from_bytes)]
    for copy in (*copies, tfc.load(tmp_path / "new.pb"), tfc.load(tmp_path / "exported")):
        with copy:
            close(copy.run({"image": x})["scores"], results["scores"])


def test_commands(small, tmp_path):
    path, x, results = small
    np.save(tmp_path / "x.npy", x)
    printed = run_python(
        """
        import sys
        from tfc.cli import main
        path, folder = sys.argv[1:]
        assert not main(["inspect", path])
        assert not main(["draw", path, "-o", f"{folder}/net.dot"])
        assert not main(["run", path, f"{folder}/x.npy", "--save", f"{folder}/y.npy"])
        assert not {"keras", "tf_keras", "tensorflow"} & set(sys.modules)
        """,
        path,
        tmp_path,
    ).stdout
    assert all(word in printed for word in ("Keras", "image", "scores"))
    assert "pool" in (tmp_path / "net.dot").read_text()
    close(np.load(tmp_path / "y.npy"), results["scores"])
