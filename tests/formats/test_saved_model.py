"""What the objects of a TensorFlow 2 SavedModel add to its graph."""

import pickle

import numpy as np
import pytest

import tfc
from tests.models.builders import saved_model_message
from tests.support import Case


@pytest.fixture
def doubled(tf, tmp_path):
    """A Keras 3 model whose restore op fills copies of the variables."""
    keras = pytest.importorskip("keras", minversion="3")
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.set_weights([np.array([[2.0]]), np.array([1.0])])
    tf.saved_model.save(model, str(tmp_path / "saved"))
    return tmp_path / "saved"


def test_keras_3_saved_by_tensorflow(tf, doubled, tmp_path):
    model = tfc.load(doubled)
    tfc.export_saved_model(model, tmp_path / "again")
    others = tfc.freeze(model), tmp_path / "again"
    for each in (model, tfc.load(doubled, optimize=False), *map(tfc.load, others)):
        assert each([[3.0]]).tolist() == [[7]]
    theirs = tf.saved_model.load(str(tmp_path / "again")).signatures["serving_default"]
    assert theirs(tf.constant([[3.0]]))["output_0"].numpy().tolist() == [[7]]


@pytest.mark.parametrize("optimize", [True, False])
def test_no_load_succeeds_while_a_needed_variable_is_unset(tf, tmp_path, optimize):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        early, late = v1.Variable(2.0, name="early"), v1.Variable(3.0, name="late")
        x, training = v1.placeholder(tf.float32, ()), v1.placeholder_with_default(False, ())
        part = tf.cond(training, lambda: x * late, lambda: x * early)
        session.run(early.initializer)
        signatures = {
            name: v1.saved_model.predict_signature_def({"x": x}, {"y": y})
            for name, y in {"whole": x * early * late, "part": part, "start": x * early}.items()
        }
        builder = v1.saved_model.Builder(str(tmp_path / "saved"))
        builder.add_meta_graph_and_variables(
            session, ["serve"], signatures, saver=v1.train.Saver([early])
        )
        builder.save()

    def load(signature, **options):
        return tfc.load(tmp_path / "saved", signature=signature, optimize=optimize, **options)

    for options in ({}, {"init_ops": "early/Assign"}):
        with pytest.raises(tfc.ModelFormatError, match="no values for late"):
            load("whole", **options)
    assert (load("whole", init_ops="late/Assign")(1.0), load("start")(1.0)) == (6, 2)
    with pytest.warns(tfc.ModelWarning, match="late"):  # Only one branch reads it.
        assert load("part")(1.0) == 2
    graph_def = saved_model_message(tmp_path / "saved").meta_graphs[0].graph_def
    with pytest.raises(tfc.ModelFormatError, match=r"init_ops= does not set \(late\)"):
        tfc.load(graph_def, outputs=signatures["whole"].outputs["y"].name, init_ops="early/Assign")


def test_a_model_with_only_a_call(tf, tmp_path):
    module = tf.Module()
    module.factor = tf.Variable(3.0)
    module.__call__ = tf.function(lambda x: module.factor * x)
    module.__call__.get_concrete_function(tf.TensorSpec([None]))
    tf.saved_model.save(module, str(tmp_path / "saved"), signatures={})
    model = tfc.load(tmp_path / "saved")
    assert (model.signature, list(model.signatures)) == ("__call__", ["__call__"])
    tfc.export_saved_model(model, tmp_path / "again")
    others = tfc.freeze(model), tmp_path / "again"
    for each in (model, pickle.loads(pickle.dumps(model)), *map(tfc.load, others)):
        assert each([1, 2]).tolist() == [3, 6]


def test_saved_functions_keep_their_arguments_and_what_they_capture(tf, tmp_path):
    (tmp_path / "note.txt").write_text("hello")
    module, scalar = tf.Module(), tf.TensorSpec([])
    module.words = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), -1)
    module.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)
    module.counts.insert(["a"], [5])
    module.note, offset = tf.saved_model.Asset(str(tmp_path / "note.txt")), tf.constant([10, 20])
    module.a, module.b = tf.Variable(1.0), tf.Variable(100.0)

    def call(z, a, training=False, scale=2.0):
        return (z - a) * scale + (module.b if training else module.a)

    def look(text):
        found = module.words[text["word"]] + module.counts.lookup(text["word"]) + offset
        return {"note": tf.io.read_file(module.note), "found": found}

    module.__call__, module.inner = tf.function(call), tf.Module()
    for training in (True, False):
        module.__call__.get_concrete_function(scalar, scalar, training, scalar)
    module.inner.look = tf.function(look, [{"word": tf.TensorSpec([None], tf.string)}])
    module.rows = tf.function(lambda x: tf.reduce_sum(x, 1), [tf.RaggedTensorSpec([None, None])])
    module.twice = tf.function(lambda x: (x + x, x))
    for dtype in (tf.float32, tf.string):
        module.twice.get_concrete_function(tf.TensorSpec([], dtype))
    tf.saved_model.save(module, str(tmp_path / "saved"), signatures={})
    model = tfc.load(tmp_path / "saved")
    assert (list(model.inputs), model(5, 1), model(5, 1, scale=1)) == (["z", "a", "scale"], 9, 5)
    found = model.signatures
    assert found["__call__(training=True)"](5, 1) == 108
    looked = found["inner.look"].run({"word": ["a", "b"]})
    assert (looked["found"].tolist(), looked["note"].item()) == ([16, 19], b"hello")
    assert found["rows"]([1, 2, 3], [0, 2, 3]).tolist() == [3, 3]
    assert (found["twice"](2)[0], found["twice_1"]("a")[0]) == (4, b"aa")


def test_a_real_model_without_a_signature(tf):
    path = Case("detext_no_signature").path
    feeds = {
        "sentences": ["hello world", "a"],
        "min_len": 2,
        "max_len": 5,
        "num_cls": 1,
        "num_sep": 1,
    }
    expected = tf.saved_model.load(str(path))({key: tf.constant(x) for key, x in feeds.items()})
    found = tfc.load(path).run(feeds)
    assert {k: x.tolist() for k, x in found.items()} == {
        k: x.numpy().tolist() for k, x in expected.items()
    }


@pytest.mark.parametrize("optimize", [True, False])
def test_the_session_has_the_meta_graph_of_a_saved_model(optimize):
    path = Case("serving_half_plus_two_tf2").path
    meta_graph = tfc.load(path, optimize=optimize).session.meta_graph
    with tfc.Session.from_saved_model(path) as session:
        assert meta_graph.signature_def == session.meta_graph.signature_def
        assert {n.name for n in meta_graph.graph_def.node} >= {
            n.name for n in session.meta_graph.graph_def.node
        }
    assert Case("konduit_lenet").load().session.meta_graph is None
