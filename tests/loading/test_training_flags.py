"""A flag whose default means training must be fed. Python TensorFlow writes the graphs."""

import itertools
import pickle

import numpy as np
import pytest

import tfc
from tests.passes.lower.staging import needs_litert
from tests.serving.test_batching import gather
from tests.support import Case
from tfc.cli import main

X = np.random.default_rng(0).normal(3, 2, (4, 2, 2, 3)).astype("f")


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


def fused(tf, x, training):
    moving = {} if training else {"mean": [0.0] * 3, "variance": [1.0] * 3}
    norm = tf.compat.v1.nn.fused_batch_norm
    return norm(x, [1.0] * 3, [0.0] * 3, **moving, epsilon=1e-4, is_training=training)[0]


def unfused(tf, x, flag):
    moments = tf.nn.moments(x, [0, 1, 2])
    mean, variance = tf.cond(flag, lambda: moments, lambda: (tf.zeros(3), tf.ones(3)))
    return (x - mean) / tf.sqrt(variance)


def dropout(tf, x, flag):
    return tf.cond(flag, lambda: tf.nn.dropout(x, 0.5), lambda: x)


def old_dropout(tf, x, keep):
    return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


def in_loop(tf, x, flag):
    return tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, dropout(tf, x, flag)), (0, x))[1]


# The flag's value for training, that for inference, and the network.
FLAGS = {
    "dropout": (True, False, dropout),
    "inverted": (False, True, lambda tf, x, flag: dropout(tf, x, ~flag)),
    "integer": (1, 0, lambda tf, x, flag: dropout(tf, x, tf.equal(flag, 1))),
    "fused": (
        True,
        False,
        lambda tf, x, f: tf.cond(f, lambda: fused(tf, x, True), lambda: fused(tf, x, False)),
    ),
    "unfused": (True, False, unfused),
    "selected": (True, False, lambda tf, x, flag: tf.where(flag, tf.nn.dropout(x, 0.5), x)),
    "rate": (0.3, 0.0, lambda tf, x, rate: tf.nn.dropout(x, rate)),
    "keep": (0.5, 1.0, old_dropout),
    "chosen rate": (
        True,
        False,
        lambda tf, x, flag: old_dropout(tf, x, tf.cond(flag, lambda: 0.5, lambda: 1.0)),
    ),
    "function": (True, False, lambda tf, x, f: tf.function(dropout, autograph=False)(tf, x, f)),
    "loop": (True, False, in_loop),
}


def written(tf, build, default, *, frames=False):
    """Without a default, the flag is a bool of any shape."""
    v1 = tf.compat.v1
    (v1.disable_control_flow_v2 if frames else v1.enable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, (None, 2, 2, 3), "x")
            if default is None:
                flag = v1.placeholder(tf.bool, name="flag")
            else:
                flag = v1.placeholder_with_default(default, (), "flag")
            tf.identity(build(tf, x, flag), "y")
    finally:
        v1.enable_control_flow_v2()
    return graph.as_graph_def().SerializeToString()


@pytest.mark.parametrize("frames", [False, True])
@pytest.mark.parametrize("name", FLAGS)
def test_only_a_default_that_trains_must_be_fed(frames, name, tf):
    training, inference, build = FLAGS[name]
    with tfc.load(written(tf, build, training, frames=frames), outputs=["y"]) as model:
        assert model.required_inputs == ("x", "flag")
        with pytest.raises(
            tfc.CallError, match=f"training; for inference it is {str(inference)[0]}"
        ):
            model(X)
        np.testing.assert_allclose(model(X, inference), X, rtol=1e-3)
        assert not np.allclose(model(X, training), X, rtol=0.1)
    with tfc.load(written(tf, build, inference, frames=frames), outputs=["y"]) as model:
        np.testing.assert_allclose(model(X), X, rtol=1e-3)


@pytest.mark.parametrize(
    ("default", "build"),
    [
        (True, lambda tf, x, f: tf.cond(f, lambda: x + tf.random.normal(()), lambda: x)),
        (
            True,
            lambda tf, x, f: tf.cond(f, lambda: tf.nn.moments(x, [3], keepdims=True)[1], lambda: x),
        ),
        (True, lambda tf, x, f: tf.nn.dropout(tf.cond(f, lambda: x, lambda: -x), 0.5)),
        (2.0, lambda tf, x, scale: fused(tf, x, True) * scale),
    ],
)
def test_other_defaults_hold(build, default, tf):
    assert tfc.load(written(tf, build, default), outputs=["y"]).required_inputs == ("x",)


@pytest.mark.parametrize(
    "options", [{}, {"inputs": None}, {"optimize": False, "repair": False}, {"isolated": True}]
)
def test_a_real_model(options):
    case = Case("faced_corrector")
    image = case.feed_values()["img:0"]
    with case.load(**options) as model, pickle.loads(pickle.dumps(model)) as copy:
        key = next(key for key in model.inputs if key.startswith("img"))
        for each in model, copy:
            with pytest.raises(tfc.CallError, match=r"'training'.*for inference it is False"):
                each.run({key: image})
        case.check(model.run({key: image, "training": True}).values())


def test_the_data_alone_is_not_taken_for_the_flag(capsys, tmp_path):
    case = Case("faced_corrector")
    np.save(path := str(tmp_path / "image.npy"), image := case.feed_values()["img:0"])
    with case.load(inputs=None) as model, pytest.raises(tfc.CallError, match="for inference"):
        model(image)
    words = ["run", str(case.path), path]
    assert main(words) == 1 and "for inference it is False" in capsys.readouterr().err
    assert main([*words, "training=False"]) == main([*words, "false"]) == 0


def engines(model):
    return [stage.engine for stage in model.stages]


@needs_litert
@pytest.mark.parametrize("frames", [False, True])
@pytest.mark.parametrize(
    "name", ["dropout", "inverted", "fused", "unfused", "selected", "chosen rate", "function"]
)
def test_a_flag_that_must_be_fed_costs_inference_nothing(frames, name, tf, tmp_path):
    training, inference, build = FLAGS[name]
    (path := tmp_path / "m.pb").write_bytes(written(tf, build, None, frames=frames))
    for _ in range(2):  # The second comes from the cache.
        with tfc.load(path, outputs=["y"], cache=tmp_path / "cache") as model:
            assert engines(model) == ["litert"] and set(model.required_inputs) == {"x", "flag"}
            for form in (bool, np.bool_, np.array):
                for key in ("flag", "flag:0"):
                    found = model.run({"x": X, key: form(inference)})["y"]
                    np.testing.assert_allclose(found, X, rtol=1e-3)
                    found = model.run({key: form(training), "x": X})["y"]
                    assert not np.allclose(found, X, rtol=0.1)
            with pytest.raises(tfc.CallError, match="flag"):
                model.run({"x": X})
            with pytest.raises(tfc.ConversionError, match="flag"):
                model.run({"x": X, "flag": "no"})


def test_every_value_of_several_flags_is_heeded(tf):
    v1, names = tf.compat.v1, "abcd"
    with tf.Graph().as_default() as graph:
        y = v1.placeholder(tf.float32, (None, 2, 2, 3), "x")
        for scale, name in enumerate(names, 2):
            flag = v1.placeholder(tf.bool, name=name)
            flag = flag if scale < 5 else v1.placeholder_with_default(True, (), "e")
            y = tf.where(flag, fused(tf, y, scale < 4) * scale, y + scale)
        tf.identity(y, "y")
    data = graph.as_graph_def().SerializeToString()
    with tfc.load(data, outputs="y") as model, tfc.load(data, outputs="y", optimize=False) as plain:
        cases = [*itertools.product([False, True], repeat=4)]
        cases.append(([True, False, True], False, True, False))
        for values in cases * 2:
            feeds = {"x": X, **dict(zip("abce", values, strict=True))}
            np.testing.assert_allclose(model.run(feeds)["y"], plain.run(feeds)["y"], atol=1e-4)


@needs_litert
def test_a_real_model_is_lowered_batched_and_exported_for_inference(tmp_path):
    case = Case("faced_corrector")
    image = case.feed_values()["img:0"]
    calls = [{"img:0": image[i : i + 1] * i, "training": False} for i in range(2)]
    with case.load() as model, case.load(optimize=False) as plain:
        assert engines(model) == ["litert"]
        with model.batched(2, 60) as batcher:
            results = gather(batcher, calls)
            assert batcher.batches == 1
        lite = tfc.load(tfc.export_tflite(model, tmp_path / "m.tflite"))
        for call, found in zip(calls, results, strict=True):
            for key, wanted in plain.run(call).items():
                np.testing.assert_allclose(found[key], wanted, atol=1e-5)
                np.testing.assert_allclose(lite.run(call["img:0"])[key], wanted, atol=1e-5)


@needs_litert
@pytest.mark.parametrize("name", ["rate", "keep", "selected"])
def test_dropout_that_keeps_everything_is_dropped(name, tf):
    training, inference, build = FLAGS[name]
    with tfc.load(written(tf, build, inference), outputs=["y"]) as model:
        assert engines(model) == ["litert"]
        np.testing.assert_array_equal(model(X), X)
        assert not np.allclose(model(X, flag=training), X, rtol=0.1)


@pytest.mark.parametrize("frames", [False, True])
def test_the_shapes_of_outputs_hold_for_both_values(frames, tf):
    def build(tf, x, flag):
        return tf.cond(flag, lambda: tf.nn.dropout(x, 0.5), lambda: x[..., :1])

    with tfc.load(written(tf, build, None, frames=frames), outputs=["y"]) as model:
        assert model.outputs["y"].shape in ((None, 2, 2, None), None)
        assert [model(X, flag).shape[-1] for flag in (False, True)] == [1, 3]


@pytest.mark.parametrize("default", [None, True, False])
@pytest.mark.parametrize(("key", "inference"), [("rate", 0.0), ("keep_prob", 1.0)])
def test_dropping_everything_is_no_cure_for_batch_norm(key, inference, default, tf):
    def with_default(value):
        def build(tf, x, flag):
            amount = tf.compat.v1.placeholder_with_default(value, (), key)
            return tf.compat.v1.nn.dropout(unfused(tf, x, flag), **{key: amount})

        return tfc.load(written(tf, build, default), outputs=["y"])

    np.testing.assert_allclose(with_default(inference)(x=X, flag=False), X, rtol=1e-5)
    with pytest.raises(tfc.CallError, match=f"for inference it is {inference:.0f}"):
        with_default(0.5)(x=X, flag=False)
