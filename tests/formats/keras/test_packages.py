"""Layers of other packages that need no code: EfficientNet's, Addons', and those that compress."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from tests.formats.keras.comparing import (
    VERSIONED,
    check,
    run,
    values,
)
from tests.formats.keras.test_files import dense, layer, refused, sequential, write
from tests.support import python_tensorflow

X = values(4, 6, 6, 2)


def test_fixed_dropout(keras, tmp_path):
    class FixedDropout(keras.layers.Dropout):
        pass

    check(keras, tmp_path, FixedDropout(0.5, noise_shape=(None, 1, 1, 1)), X)


def addons_activations(tf):
    return {
        "gelu": lambda x: tf.nn.gelu(x, approximate=True),
        "hardshrink": lambda x: tf.where(abs(x) > 0.5, x, 0),
        "lisht": lambda x: x * tf.tanh(x),
        "mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
        "rrelu": lambda x: tf.nn.leaky_relu(x, 11 / 48),
        "snake": lambda x: x + tf.sin(x) ** 2,
        "softshrink": lambda x: tf.sign(x) * tf.nn.relu(abs(x) - 0.5),
        "tanhshrink": lambda x: x - tf.tanh(x),
    }


def test_the_activations_of_addons(keras2, tmp_path):
    functions = addons_activations(python_tensorflow())
    with keras2.utils.custom_object_scope({}):
        for name, function in functions.items():
            function.__name__ = name
            keras2.utils.register_keras_serializable("Addons")(function)
        layers = [keras2.layers.Activation(function) for function in functions.values()]
        check(keras2, tmp_path, lambda x: [step(x) for step in layers], X, atol=1e-6)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-3)


_PLAIN = {"groups": -1, "center": False, "scale": False}


@pytest.mark.parametrize(
    ("name", "config", "stored", "function"),
    [
        ("Mish", {}, {}, lambda x: x * np.tanh(np.log1p(np.exp(x)))),
        ("Snake", {}, {"Variable:0": np.float32(2)}, lambda x: x + np.sin(2 * x) ** 2 / 2),
        ("Maxout", {"num_units": 3, "axis": 1}, {}, lambda x: np.maximum(x[:, :3], x[:, 3:])),
        ("TLU", {}, {"tau:0": X[0]}, lambda x: np.maximum(x, X[0])),
        ("InstanceNormalization", _PLAIN, {}, lambda x: standardized(x, (1, 2))),
        ("Sparsemax", {}, {}, lambda x: np.clip((1 + x - x[..., ::-1]) / 2, 0, 1)),
    ],
)
def test_the_layers_of_addons(tmp_path, name, config, stored, function):
    entry = sequential(layer(f"Addons>{name}", "own", **config), shape=X.shape[1:])
    path = write(tmp_path / "net.h5", entry, {"own": stored})
    np.testing.assert_allclose(*run(path, X), function(X), atol=1e-5)


def test_an_activation_of_another_package_is_not_taken_for_its_namesake(tmp_path):
    refused(write(tmp_path / "net.h5", dense(activation="Mine>gelu")), "activation 'gelu'")


@pytest.fixture(scope="module")
def compressed(tmp_path_factory):
    """What `tools/make_compressed_models.py` wrote."""
    folder = tmp_path_factory.mktemp("compressed")
    with tarfile.open(Path(__file__).with_name("compressed.tar.xz")) as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"{kind}.{form}"
            for kind in ("8_bits", "4_bits", "fixed", "pruned")
            for form in VERSIONED
        ),
        "annotated.keras",
        "pruned_sequences.keras",
    ],
)
def test_pruning_and_quantisation_aware_training(compressed, name):
    with np.load((compressed / name).with_suffix(".npz")) as data:
        np.testing.assert_allclose(*run(compressed / name, data["x"]), data["y"], atol=1e-5)


def test_a_quantize_config_of_one_s_own_is_refused(compressed):
    given = {"QuantizeWrapperV2": {"quantize_config": {"class_name": "Mine", "config": {}}}}
    refused(compressed / "8_bits.h5", "quantised by a Mine", custom_layers=given)
