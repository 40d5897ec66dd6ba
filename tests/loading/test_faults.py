"""What a load refuses, since it would give other numbers than the file means."""

import numpy as np
import pytest

import tfc
from tests.models.builders import X, Y, dense_graph, node_named, saved_model_message, write_v1
from tfc.graphdef import messages, registry
from tfc.graphdef.checks import newer_attributes


def test_an_unknown_attribute_is_refused_with_both_versions():
    graph_def = dense_graph().to_graph_def()
    graph_def.versions.producer = 9999
    node_named(graph_def, "y").attr["from_the_future"].b = True
    with pytest.raises(
        tfc.ModelFormatError, match=rf"9999.*{tfc.library_version()}.*future.*outputs=\['product"
    ):
        tfc.load(graph_def)
    with pytest.raises(tfc.ModelFormatError, match="from_the_future"):
        tfc.Graph().import_graph_def(graph_def)
    earlier = tfc.load(graph_def, outputs="product")
    assert np.array_equal(np.maximum(earlier(X), 0), Y) and "y" not in earlier.graph


def test_a_saved_model_says_what_the_default_is(tf, tmp_path):
    folder = write_v1(tf, tmp_path / "m", "saved_model")
    model = saved_model_message(folder)
    relu = next(
        op for op in model.meta_graphs[0].meta_info_def.stripped_op_list.op if op.name == "Relu"
    )
    relu.attr.add(name="ceiling", type="int").default_value.i = -1

    def write(ceiling):
        node_named(model.meta_graphs[0].graph_def, "y").attr["ceiling"].i = ceiling
        (folder / "saved_model.pb").write_bytes(model.SerializeToString())

    write(-1)
    assert np.array_equal(tfc.load(folder)(X), Y)
    assert np.array_equal(tfc.Session.from_saved_model(folder).run("y", {"x": X}), Y)
    write(6)
    for load in (tfc.load, tfc.Session.from_saved_model):
        with pytest.raises(tfc.ModelFormatError, match=r"'ceiling' of Relu \(i: 6\)"):
            load(folder)


def test_the_known_defaults_are_tensorflows(tf):
    from tensorflow.python.framework import op_def_registry

    checked = 0
    for op in ("GatherNd", "TensorListGetItem", "MapDataset", "XlaCallModule", "BatchFunction"):
        for attribute in op_def_registry.get(op).attr:
            if any(attribute.name in added for added in newer_attributes._ADDED.values()):
                value = tfc.capi.protos.parse(tfc.capi.protos.AttrValue, attribute.default_value)
                assert newer_attributes.is_at_default(op, attribute.name, value)
                value.s = b"IGNORE"
                assert not newer_attributes.is_at_default(op, attribute.name, value)
                checked += 1
    if not checked:
        pytest.skip("this TensorFlow has none of them yet")


def test_ops_of_tensorflow_text_are_named(tf, tmp_path):
    module = tf.Module()

    def tokenize(x):
        with tf.name_scope("tokenizer"):
            tokens, positions = tf.unique(tf.abs(x))
        return tf.gather(tokens, positions)

    module.f = tf.function(tokenize, input_signature=[tf.TensorSpec([None])])
    tf.saved_model.save(module, str(tmp_path), signatures=module.f)
    model = saved_model_message(tmp_path)
    for node in messages.all_nodes(model.meta_graphs[0].graph_def):
        node.op = node.op.replace("Unique", "WordpieceTokenizeWithOffsets")
    assert registry.find("WordpieceTokenizeWithOffsets") is None
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    with pytest.raises(tfc.ModelFormatError, match=r"WithOffsets \(.*tensorflow-text") as caught:
        tfc.load(tmp_path)
    assert ":idx" not in str(caught.value)  # No name that `inputs=` would refuse.


@pytest.mark.parametrize("kind", ["checkpoint", "saved_model", "frozen"])
def test_an_unsaved_table_is_refused(tf, tmp_path, kind):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        w = v1.Variable(2.0, name="w")
        saver = v1.train.Saver()
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0, name="t")
        word = v1.placeholder(tf.string, (), "word")
        y = tf.multiply(table.lookup(word), w, "y")
        session.run([w.initializer, tf.group(table.insert("a", 5.0), name="fill")])
        if kind == "checkpoint":
            source = saver.save(session, str(tmp_path / "m"))
        elif kind == "frozen":
            source = v1.graph_util.convert_variables_to_constants(
                session, graph.as_graph_def(), ["y"]
            )
        else:
            builder = v1.saved_model.Builder(str(source := tmp_path / "m"))
            signature = v1.saved_model.predict_signature_def({"word": word}, {"y": y})
            builder.add_meta_graph_and_variables(
                session, ["serve"], {"serving_default": signature}, saver=saver
            )
            builder.save()
    with pytest.raises(tfc.ModelFormatError, match=r"table t, .* init_ops=\['t'\]"):
        tfc.load(source, outputs="y")
    assert tfc.load(source, outputs="y", init_ops="t")("a") == -2
    if kind != "frozen":
        assert tfc.load(source, outputs="y", init_ops="fill")("a") == 10


def test_a_moving_average_that_is_read_after_its_update_is_not_frozen(tf):
    from tensorflow.python.training.moving_averages import assign_moving_average

    with tf.Graph().as_default() as graph:
        mean = tf.compat.v1.get_variable("mean", initializer=2.0, use_resource=True)
        x = tf.compat.v1.placeholder(tf.float32, (), "x")
        tf.identity(assign_moving_average(mean, x, 0.5, zero_debias=False), "y")
    model = tfc.load(graph.as_graph_def(), outputs="y", init_ops=mean.initializer.name)
    assert model(4.0) == 3
    with pytest.raises(tfc.FailedPreconditionError, match="changes the variable 'mean'"):
        tfc.freeze(model)
