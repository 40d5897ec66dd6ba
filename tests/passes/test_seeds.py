"""A seed that a call moves on and never uses is no state."""

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import import_keras
from tfc.models.model import router_of
from tfc.programs.verdicts import usual_question

X = np.random.default_rng(0).random((3, 5, 2), "f")


def test_keras_3_exports_with_recurrent_dropout(tmp_path):
    keras = import_keras("keras")
    x = keras.Input((None, 2), name="x")
    y = keras.layers.LSTM(3, dropout=0.5, return_sequences=True)(x)
    y = keras.layers.Bidirectional(keras.layers.GRU(2, dropout=0.5, recurrent_dropout=0.5))(y)
    source = keras.Model(x, y)
    source.export(str(tmp_path / "model"), verbose=False)
    with tfc.load(tmp_path / "model") as model, model.batched() as batcher:
        assert "kernel" in [stage.engine for stage in model.stages]
        router, question = router_of(model), usual_question(model.inputs, model.outputs)
        assert router.follow_rows(question).kind != "dependent"
        for call in (model, model, batcher):
            np.testing.assert_allclose(call(X), source(X), atol=1e-5)


@pytest.mark.parametrize("use", ["none", "output", "other signature", "input", "counter"])
def test_only_an_idle_seed_stands_still(tf, tmp_path, use):
    module, spec = tf.Module(), [tf.TensorSpec([None], tf.int32)]
    module.seed = tf.Variable(0 if use == "counter" else [0, 0])

    def call(x):
        module.seed.assign(module.seed + (x[0] if use == "input" else 1))
        return {"y": x + module.seed[0] if use == "output" else x * 2}

    signatures = {"serving_default": tf.function(call, spec)}
    if use == "other signature":
        signatures["peek"] = tf.function(lambda x: {"y": x + module.seed[0]}, spec)
    tf.saved_model.save(module, str(tmp_path), signatures=signatures)
    with tfc.load(tmp_path) as model:
        assert [model([1]).item() for _ in range(2)] == ([2, 3] if use == "output" else [2, 2])
        (seed,) = model.variables
        assert np.max(model.session.run(seed)) == (0 if use == "none" else 2)
