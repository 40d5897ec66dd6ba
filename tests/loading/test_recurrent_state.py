"""`reset_states` gives what Keras gives after its own, and touches nothing else."""

import json
import pickle

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import import_keras, save, seed_weights, values

FEEDS = [values(2, 1, 3, seed=seed) for seed in range(2)]


def stateful(keras, unroll=False):
    layers, x = keras.layers, keras.Input((1, 3), batch_size=2)
    options = {"stateful": True, "unroll": unroll}
    y = layers.Bidirectional(layers.GRU(2, return_sequences=True, **options))(x)
    y = layers.SimpleRNN(2, return_sequences=True, **options)(layers.BatchNormalization()(y))
    return seed_weights(keras.Model(x, layers.LSTM(2, **options)(y)))


def assert_starts_again(model, expected):
    for _ in range(2):
        model.reset_states()
        np.testing.assert_allclose([model(feed) for feed in FEEDS], expected, atol=1e-5)
    assert not np.allclose(model(FEEDS[0]), expected[0], atol=1e-4)


@pytest.mark.parametrize("unroll", [False, True])
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_every_kind_of_keras_file(tmp_path, package, unroll):
    net = stateful(import_keras(package), unroll)
    expected = [np.asarray(net(feed)) for feed in FEEDS]  # So a SavedModel has a state.
    net.export(tmp_path / "m", verbose=False) if package == "keras" else net.save(tmp_path / "m")
    for path in (tmp_path / "m", save(net, tmp_path, "h5"), save(net, tmp_path, "keras")):
        with tfc.load(path) as model:
            assert_starts_again(model, expected)


@pytest.fixture(scope="module")
def net():
    keras = import_keras("tf_keras")
    layer = keras.layers.LSTM(2, stateful=True, batch_input_shape=(2, 1, 3), name="lstm")
    net = seed_weights(keras.Sequential([layer]))
    return net, [np.asarray(net(feed)) for feed in FEEDS]


def test_tensorflow_js(net, tmp_path):
    arrays = dict(zip(("kernel", "recurrent_kernel", "bias"), net[0].get_weights(), strict=True))
    specs = [{"name": f"lstm/{n}", "shape": a.shape, "dtype": "float32"} for n, a in arrays.items()]
    manifest = [{"paths": ["w.bin"], "weights": specs}]
    document = {"modelTopology": json.loads(net[0].to_json()), "weightsManifest": manifest}
    (tmp_path / "model.json").write_text(json.dumps(document))
    (tmp_path / "w.bin").write_bytes(b"".join(a.tobytes() for a in arrays.values()))
    assert_starts_again(tfc.load(tmp_path), net[1])


def test_whatever_stands_in_for_a_model(net, tmp_path):
    net[0].save(tmp_path / "1")
    with tfc.watch(tmp_path, isolated=True) as watcher:
        for model in (watcher.model, watcher):
            assert_starts_again(model, net[1])
        assert watcher.model.restarts == 0
    for model in (watcher, watcher.model):
        with pytest.raises(tfc.ClosedError):
            model.reset_states()


def test_a_batcher(g):
    x, h = g.placeholder(tfc.float32, (None, 3), name="x"), g.variable(np.zeros((1, 3), "f"))
    with g.control_dependencies([h.assign(new := g.tanh(h.read() @ values(3, 3) + x[:1]))]):
        g.identity(new + x, name="y")
    start = g.initializer().name
    with tfc.load(g.to_bytes(), outputs="y", init_ops=start).batched() as batcher:
        first = batcher(FEEDS[0][:, 0])
        assert not np.allclose(batcher(FEEDS[0][:, 0]), first)
        batcher.reset_states()
        np.testing.assert_array_equal(batcher(FEEDS[0][:, 0]), first)


def test_fine_tuned_weights_stay(net, tmp_path):
    model = tfc.load(save(net[0], tmp_path, "h5"))
    model.session.run([w.assign(w.read() * 2.0) for w in model.trainable_variables])
    expected = [model(feed) for feed in FEEDS]
    assert not np.allclose(expected, net[1], atol=1e-3)
    assert_starts_again(model, expected)
    assert_starts_again(pickle.loads(pickle.dumps(model)), expected)
    tfc.export_saved_model(model, tmp_path / "again")
    assert_starts_again(tfc.load(tmp_path / "again"), expected)


@pytest.mark.parametrize("run", [tfc.rnn.dynamic_rnn, tfc.rnn.static_rnn])
def test_a_checkpoint(g, tmp_path, run):
    x = g.placeholder(tfc.float32, (2, 1, 3), name="x")
    y = g.identity(run(tfc.rnn.LSTMCell(2, stateful=True, seed=1), x)[0], name="y")
    with tfc.Session(g) as session:
        session.run(g.initializer())
        expected = [session.run(y, {x: feed}) for feed in FEEDS]
        prefix = tfc.train.save_checkpoint(session, tmp_path / "net")
    assert_starts_again(tfc.load(g.to_bytes(), outputs="y", checkpoint=prefix), expected)


def test_a_checkpoint_of_tensorflow_1(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (2, 1, 3), "x")
        h = v1.Variable(tf.zeros((2, 3)), use_resource=False)
        w = v1.Variable(values(3, 3), use_resource=False)
        step = lambda i, h: (i + 1, tf.tanh(h @ w + x[:, 0]))  # noqa: E731
        y = tf.identity(h.assign(v1.while_loop(lambda i, _: i < 2, step, (0, h))[1]), "y")
        session.run(v1.global_variables_initializer())
        expected = [session.run(y, {x: feed}).copy() for feed in FEEDS]
        v1.train.Saver().save(session, str(tmp_path / "net"))
    assert_starts_again(tfc.load(tmp_path, outputs="y"), expected)


def test_what_a_call_learns_is_no_recurrent_state(tf, tmp_path):
    module = tf.Module()
    module.all = w, speed, mean, u = [tf.Variable(values(3, 3, seed=seed)) for seed in range(4)]

    @tf.function(input_signature=[tf.TensorSpec((3, 3))])
    def train(x):
        mean.assign(0.9 * mean + 0.1 * x)
        u.assign(tf.math.l2_normalize(u @ u))
        loss = tf.reduce_sum(((x - mean) @ w * u) ** 2)
        speed.assign(0.9 * speed + tf.gradients(loss, w)[0])
        w.assign(w - 0.01 * speed)
        return loss

    tf.saved_model.save(module, str(tmp_path), signatures=train)
    model, x = tfc.load(tmp_path), values(3, 3, seed=9)
    for _ in range(3):
        np.testing.assert_allclose(model(x), train(x), rtol=1e-4)
        model.reset_states()


def test_a_model_without_state_stays_as_it_is(g):
    g.identity(g.placeholder(tfc.float32) * 2.0 + 1.0, name="y")
    model = tfc.load(g.to_bytes())
    model.reset_states()
    assert model(1.0) == 3


def _step(tf, module, x):
    return module.h.assign(tf.tanh(x + module.h @ tf.eye(3) * 0.5)) + 0


def _in_a_branch(tf, module, x):
    return tf.cond(tf.reduce_any(x != 0), lambda: _step(tf, module, x), lambda: x)


def _assigned_in_a_case(tf, module, x):
    new = tf.tanh(x + module.h @ tf.eye(3) * 0.5)
    index = tf.cast(tf.reduce_any(x != 0), tf.int32)
    tf.switch_case(index, [lambda: module.h + 0, lambda: module.h.assign(new) + 0])
    return new


def _in_a_branch_in_a_loop(tf, module, x):
    tf.while_loop(lambda i, _: i < 2, lambda i, _: (i + 1, _in_a_branch(tf, module, x)), (0, x))
    return module.h + 0


@pytest.mark.parametrize("build", [_in_a_branch, _assigned_in_a_case, _in_a_branch_in_a_loop])
def test_state_that_is_assigned_inside_control_flow(tf, tmp_path, build):
    module, x = tf.Module(), values(2, 3)
    module.h, module.total = tf.Variable(tf.zeros((2, 3))), tf.Variable(tf.zeros((2, 3)))

    def serve(x):
        total = tf.cond(
            tf.reduce_any(x != 0), lambda: module.total.assign(module.total + x), lambda: x
        )
        return {"h": build(tf, module, x), "total": total}

    module.serve = tf.function(serve, input_signature=[tf.TensorSpec((2, 3))], autograph=False)
    tf.saved_model.save(module, str(tmp_path), signatures=module.serve)
    expected = [module.serve(x)["h"].numpy() for _ in range(2)]
    with tfc.load(tmp_path) as model:
        for _ in range(2):
            results = [model.run(x) for _ in range(2)]
            np.testing.assert_allclose([one["h"] for one in results], expected, atol=1e-6)
            model.reset_states()
    np.testing.assert_allclose(results[1]["total"], 4 * x, 1e-6)  # A total is no recurrent state.
