"""A pickle, a copy and a new child are the model that they came from, or are refused."""

import copy
import os
import pickle
import shutil
import signal

import numpy as np
import pytest

import tfc
from tests.models.builders import WEIGHTS, X, Y, dense_graph, write_v1
from tests.saved import vocabulary_model
from tests.serving.models import ONES, save_version

COPIES = copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))


def keras_file(tf, path, weights=WEIGHTS):
    keras = pytest.importorskip("keras")
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "relu", use_bias=False)])
    model.set_weights([weights])
    model.save(path)
    return path


SOURCES = {
    "saved_model": lambda tf, folder: write_v1(tf, folder / "m", "saved_model"),
    "checkpoint": lambda tf, folder: write_v1(tf, folder / "m", "checkpoint"),
    "keras": lambda tf, folder: keras_file(tf, folder / "m.keras"),
    "unfrozen": lambda tf, folder: tfc.GraphEditor(dense_graph()).unfreeze().to_bytes(),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_copies_of_a_tuned_model_have_its_weights(tf, tmp_path, kind):
    model = tfc.load(SOURCES[kind](tf, tmp_path))
    x, y = (model.tensor(*side) for side in (model.inputs, model.outputs))
    adam = tfc.train.Adam(0.5)
    update = adam.minimize(model.graph.sum(y, [0, 1]), model.variables)
    tfc.train.Adam().minimize(y, model.variables)  # Its slots never get values.
    model.session.run(adam.initializer())
    model.session.run(update, {x: X})
    tuned = model(X)
    assert np.abs(tuned - Y).max() > 1
    for make in COPIES:
        other = make(make(model))
        np.testing.assert_allclose(other(X), tuned, 1e-6)
        other.session.run(other.variables[0].assign(0 * WEIGHTS))
        assert not other(X).any() and np.array_equal(model(X), tuned)


def test_an_optimised_model_its_copy_and_its_signatures_follow_a_write(tmp_path):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, 800), name="x")
    y = g.mat_mul(x, g.variable(np.ones((800, 800), "f")) * 2.0)
    with tfc.Session(g) as session:
        session.run(g.initializer())
        tfc.export_saved_model(session, tmp_path, inputs={"x": x}, outputs={"y": y})
    model, ones = tfc.load(tmp_path), np.ones((1, 800), "f")
    assert len(pickle.dumps(model)) < 5000
    model.session.run(model.variables[0].assign(np.full((800, 800), 3, "f")))
    copied = copy.deepcopy(model)
    for each in (copied, model.signatures["serving_default"]):
        assert each(ones)[0, 0] == 4800
    assert not any("Went back" in sentence for sentence in copied.optimizations)


def test_tables_and_random_initial_values_are_carried(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
        word = v1.placeholder(tf.string, (1,), "word")
        start = v1.Variable(tf.random.uniform(()))
        with tf.control_dependencies([table.insert(word, table.lookup(word) + 1)]):
            tf.add(table.lookup(word), start, "y")
        v1.global_variables_initializer()
    model = tfc.load(graph.as_graph_def(), outputs="y", init_ops="init")
    assert copy.deepcopy(model)(["a"]) == model(["a"])
    assert 2 <= copy.deepcopy(model)(["a"]) == model(["a"])


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: model.batched()])
def test_a_pickle_refuses_other_content_and_takes_the_same(tmp_path, wrap):
    save_version(folder := tmp_path / "m", 1)
    model = wrap(tfc.load(folder))
    data = pickle.dumps(model)
    folder.rename(tmp_path / "old")
    save_version(folder, 2)
    for attempt in (lambda: pickle.loads(data), lambda: pickle.dumps(model)):
        with pytest.raises(tfc.FailedPreconditionError, match=r"variables\.index has been changed"):
            attempt()
    shutil.copytree(tmp_path / "old", folder, copy_function=shutil.copy, dirs_exist_ok=True)
    assert pickle.loads(data)(ONES).sum() == copy.deepcopy(model)(ONES).sum() == 3


def test_keras_weights_and_assets_count(tf, tmp_path):
    words = vocabulary_model(tf, tmp_path / "words", ["z", "a"])
    own, other = (keras_file(tf, tmp_path / name) for name in ("own.keras", "other.keras"))
    pickles = [pickle.dumps(m) for m in (tfc.load(words), tfc.load(own, checkpoint=other))]
    next((words / "assets").iterdir()).write_text("a\nz\n")
    keras_file(tf, other, -WEIGHTS)
    for data, role in zip(pickles, ("asset", "weights"), strict=True):
        with pytest.raises(tfc.FailedPreconditionError, match=f"its {role} file"):
            pickle.loads(data)


def test_an_export_does_not_take_a_changed_asset(tf, tmp_path):
    model = tfc.load(words := vocabulary_model(tf, tmp_path / "words", ["z", "a"]))
    next((words / "assets").iterdir()).write_text("a\nz\n")
    with pytest.raises(tfc.FailedPreconditionError, match="its asset file"):
        tfc.export_saved_model(model, tmp_path / "out")
    assert tfc.load(tfc.freeze(model))(["a"]) == model(["a"])


def test_a_frozen_graph_needs_no_file(tmp_path):
    (path := tmp_path / "net.pb").write_bytes(dense_graph().to_bytes())
    model = tfc.load(path)
    path.unlink()
    assert np.array_equal(copy.deepcopy(model)(X), Y)


def test_a_new_child_refuses_a_replaced_checkpoint(tmp_path):
    for name, factor in (("graph", 1), ("weights", 2)):
        save_version(tmp_path / name, factor)
    with tfc.load(tmp_path / "graph", checkpoint=tmp_path / "weights", isolated=True) as model:
        data = pickle.dumps(model)
        for path in tmp_path.rglob("*"):
            os.utime(path, (1, 1))
        os.kill(model.pid, signal.SIGKILL)
        assert model(ONES).sum() == 6
        save_version(tmp_path / "weights", 3)
        os.kill(model.pid, signal.SIGKILL)
        for attempt in (lambda: model(ONES), lambda: pickle.loads(data)):
            with pytest.raises(tfc.FailedPreconditionError, match=r"weights file .* changed"):
                attempt()


def counter():
    """Adds its input to a total that starts at random, after counting up to that input."""
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (), name="x")
    total = g.variable(g.random_uniform(np.zeros(0, "i"), dtype=tfc.float32), name="total")
    count = g.while_loop(lambda i: i < x, lambda i: (i + 1.0,), (g.constant(0.0),))[0]
    with g.control_dependencies([total.assign_add(count)]):
        g.identity(total.read(), name="y")
    start = g.initializer().name
    return tfc.load(g.to_bytes(), outputs="y", init_ops=start, isolated=True)


@pytest.mark.parametrize("event", ["time-out", "crash"])
def test_lost_state_does_not_start_again_in_silence(event):
    with counter() as model:
        first = model(1.0)
        assert model(1.0) == pytest.approx(first + 1)
        if event == "crash":
            os.kill(model.pid, signal.SIGKILL)
        else:
            with pytest.raises(tfc.DeadlineExceededError):
                model.run(np.inf, timeout=0.3)
        for attempt in (lambda: model(1.0), lambda: model(1.0), lambda: pickle.dumps(model)):
            with pytest.raises(tfc.FailedPreconditionError, match="reset_states"):
                attempt()
        model.reset_states()
        assert model(1.0) == first


def test_a_copy_of_an_isolated_model_has_its_state():
    with counter() as model:
        first = model(1.0)
        with copy.deepcopy(model) as other:
            assert other(1.0) == model(1.0) == pytest.approx(first + 1)
        model.reset_states()  # A total is no recurrent state, and none has been lost.
        assert model(1.0) == pytest.approx(first + 2)
