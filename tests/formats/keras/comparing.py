"""Building a model with seeded weights in Keras, saving it in each format, and comparing."""

import json
import logging
import warnings
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import tfc
from tests.support import python_tensorflow
from tfc.graph import nest

PACKAGES = ("keras", "tf_keras")
FORMATS = ("keras", "h5", "json")
VERSIONED = ("keras", "h5")  # What depends on the release needs a file that states it.


def import_keras(package):
    """Return Keras 3 ("keras") or Keras 2 ("tf_keras"), or skip."""
    python_tensorflow()
    logging.getLogger("absl").setLevel(logging.ERROR)
    return pytest.importorskip(package)


def values(*shape, seed=0):
    """Return seeded float32 values."""
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def seed_weights(model, seed=0):
    """Give every floating-point weight a seeded value; a variance is positive."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        old = np.asarray(weight.numpy())
        if old.dtype.kind == "f":
            new = rng.normal(0, 0.5, old.shape)
            weight.assign(
                (np.abs(new) + 0.1 if "variance" in weight.name else new).astype(old.dtype)
            )
    return model


def model_of(keras, function, *feeds, shapes=None):
    """Return the seeded model of `function(*inputs)`. `shapes` replaces those of the feeds."""
    shapes = shapes or [feed.shape[1:] for feed in feeds]
    inputs = [
        keras.Input(shape, dtype="string" if feed.dtype.kind in "OSU" else feed.dtype.name)
        for feed, shape in zip(feeds, shapes, strict=True)
    ]
    with _without_gpu_gradients(keras):
        outputs = function(*inputs)
    return seed_weights(keras.Model(inputs if len(inputs) > 1 else inputs[0], outputs))


def _without_gpu_gradients(keras):
    """To learn an LSTM's shapes, Keras 2 also derives its cuDNN twin, in a graph that it drops."""
    if keras.__name__ != "tf_keras":
        return nullcontext()
    return mock.patch("tf_keras.src.layers.rnn.gru_lstm_utils.function_register")


def save(model, folder, form):
    """Save a model as "keras", "h5", or "json" with weights beside it, and return the path."""
    folder = folder / form
    folder.mkdir(exist_ok=True)
    path = folder / f"net.{form}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if form == "json":
            path.write_text(model.to_json())
            is_old = any(kind.__module__.startswith("tf_keras") for kind in type(model).__mro__)
            model.save_weights(str(folder / ("net.h5" if is_old else "net.weights.h5")))
        else:
            model.save(str(path))
    return path


def run(path, *feeds, **arguments):
    """Load a file with tfc and return its results as a list, feeding by position."""
    with tfc.load(path, **arguments) as model:
        assert "could not be optimised" not in " ".join(model.optimizations)
        return nest.flatten(model(*feeds))


def compare(model, folder, *feeds, formats=FORMATS, expected=None, rtol=1e-4, atol=1e-5):
    """Check tfc's results for each format against Keras's own, or against `expected`."""
    if expected is None:
        tensors = [python_tensorflow().constant(feed) for feed in feeds]
        expected = model(tensors if len(tensors) > 1 else tensors[0], training=False)
    expected = [np.asarray(value) for value in nest.flatten(expected)]
    for form in formats:
        results = run(save(model, folder, form), *feeds)
        assert len(results) == len(expected), form
        for result, wanted in zip(results, expected, strict=True):
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), form
            if wanted.dtype.kind in "fc":
                np.testing.assert_allclose(result, wanted, rtol=rtol, atol=atol, err_msg=form)
            else:
                np.testing.assert_array_equal(result, wanted, err_msg=form)


def check(keras, folder, function, *feeds, shapes=None, **options):
    """`compare` the model of a layer, or of any function of Keras tensors."""
    compare(model_of(keras, function, *feeds, shapes=shapes), folder, *feeds, **options)


def edit_config(path, change):
    """Apply `change(config)` to an architecture JSON, in place."""
    config = json.loads(path.read_text())
    change(config)
    path.write_text(json.dumps(config))
