"""A flag whose default means training must be fed. Python TensorFlow writes the graphs."""

import pickle

import numpy as np
import pytest

import tfc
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
    v1 = tf.compat.v1
    (v1.disable_control_flow_v2 if frames else v1.enable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, (None, 2, 2, 3), "x")
            tf.identity(build(tf, x, v1.placeholder_with_default(default, (), "flag")), "y")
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
