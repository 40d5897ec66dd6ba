"""TensorFlow 1's own cells write a checkpoint; ours restore it and must give the same numbers."""

from types import SimpleNamespace

import numpy as np
import pytest

import tfc
from tfc import rnn

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated:UserWarning")

X = np.random.default_rng(0).normal(size=(3, 5, 4)).astype("f")
LENGTHS = [4, 0, 2]
CELLS = {
    "basic": lambda m: m.BasicRNNCell(6),
    "relu": lambda m: m.BasicRNNCell(6, activation="relu"),
    "gru": lambda m: m.GRUCell(6),
    "lstm": lambda m: m.LSTMCell(6),
    "full lstm": lambda m: m.LSTMCell(
        6, use_peepholes=True, num_proj=3, forget_bias=0.3, cell_clip=0.5, proj_clip=0.2
    ),
    "stack": lambda m: m.MultiRNNCell(
        [
            m.ResidualWrapper(m.GRUCell(4)),
            m.DropoutWrapper(m.DeviceWrapper(m.LSTMCell(5), "/cpu:0")),
        ]
    ),
}


@pytest.fixture(scope="module")
def legacy(tf):
    modules = ("legacy_cells", "legacy_cell_wrappers")
    cells, wrappers = (pytest.importorskip(f"tf_keras.src.layers.rnn.{name}") for name in modules)
    return SimpleNamespace(**{**vars(cells), **vars(wrappers)})


@pytest.mark.parametrize(
    ("runner", "kind"),
    [
        *(("dynamic_rnn", kind) for kind in CELLS),
        ("static_rnn", "stack"),
        ("bidirectional_dynamic_rnn", "lstm"),
        ("static_bidirectional_rnn", "gru"),
    ],
)
def test_outputs_states_and_gradients(g, tf, legacy, rng, tmp_path, runner, kind):
    v1, prefix = tf.compat.v1, str(tmp_path / "old")

    def build(module, cells, x, unstack, **extra):
        directions = [CELLS[kind](cells) for _ in range(2 if "bidirectional" in runner else 1)]
        given = unstack(x) if "static" in runner else x
        results = getattr(module, runner)(*directions, given, sequence_length=LENGTHS, **extra)
        return tfc.graph.nest.flatten(results)

    with tf.Graph().as_default(), v1.Session() as session:
        x = tf.constant(X)
        results = build(v1.nn, legacy, x, lambda x: tf.unstack(x, axis=1), dtype=tf.float32)
        weights = v1.global_variables()
        gradients = tf.gradients([tf.sin(y) for y in results], [x, *weights])
        session.run([w.assign(rng.normal(0, 0.5, w.shape).astype("f")) for w in weights])
        v1.train.Saver().save(session, prefix, write_meta_graph=False)
        expected = session.run([*results, *gradients])

    x = g.constant(X)
    results = build(rnn, rnn, x, lambda x: g.unpack(x, 5, axis=1))
    assert [w.name for w in g.variables] == [w.op.name for w in weights]
    gradients = g.add_gradients([g.sin(y) for y in results], [x, *g.variables])
    with tfc.Session(g) as session:
        tfc.train.restore_checkpoint(session, prefix)
        for ours, theirs in zip(session.run([*results, *gradients]), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_a_trained_model_opens_in_tensorflow_in_all_three_forms(g, tf, tmp_path):
    x = g.placeholder(tfc.float32, (None, None, 4), name="x")
    cell = rnn.MultiRNNCell([rnn.DeviceWrapper(rnn.LSTMCell(3), f"/cpu:{i}") for i in range(2)])
    y = g.identity(rnn.dynamic_rnn(cell, x)[0], name="y")
    update = tfc.train.Adam(0.1).minimize(g.square(y - 0.5))
    with tfc.Session(g, cpu_devices=2) as session:
        session.run(g.initializer())
        for _ in range(5):
            session.run(update, {x: X})
        expected, weights = session.run([y, cell.weights], {x: X})
        frozen = tfc.freeze(session, [y])
        tfc.train.save_checkpoint(session, tmp_path / "model")
        tfc.export_saved_model(session, tmp_path / "saved", inputs={"x": x}, outputs={"y": y})

    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(frozen), name="")
        np.testing.assert_allclose(session.run("y:0", {"x:0": X}), expected, atol=1e-6)
    for variable, value in zip(cell.weights, weights, strict=True):
        stored = tf.train.load_variable(str(tmp_path / "model"), variable.name)
        np.testing.assert_array_equal(stored, value)
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    served = loaded.signatures["serving_default"](x=tf.constant(X))["y"]
    np.testing.assert_allclose(served, expected, atol=1e-6)
