"""Variables and mutable tables are state wherever they are, for every way in and out."""

import os
import shutil

import numpy as np
import pytest

import tfc
from tests.saved import imported, session_of, table_model
from tests.support import Case
from tfc.checkpoint import keys, restoring, state, table
from tfc.graphdef import messages
from tfc.train import restore_checkpoint, save_checkpoint


@pytest.fixture(scope="module")
def saved(tf, tmp_path_factory):
    return table_model(tf, tmp_path_factory.mktemp("table") / "m")


def scaled_table(g, start=None):
    """Return a session whose graph gives a table's entry times a variable: 7 * 10 for "a"."""
    found = g.op("MutableHashTableV2", key_dtype=tfc.string, value_dtype=tfc.float32, name="t")
    if start is not None:
        g.lookup_table_import_v2(found, [b"a"], [start])
    word = g.placeholder(tfc.string, name="word")
    g.mul(g.lookup_table_find_v2(found, word, -1.0), g.variable(10.0, name="w"), name="y")
    session = session_of(g)
    session.run(g.lookup_table_insert_v2(found, [b"a"], [7.0]))
    return session


@pytest.mark.parametrize("start", [None, 1.0])
def test_a_graph_and_a_checkpoint_give_the_table_too(g, tmp_path, start):
    path = save_checkpoint(scaled_table(g, start), tmp_path / "m")
    assert tfc.load(g.to_bytes(), outputs="y", checkpoint=path)(["a"]) == 70
    assert tfc.load(tfc.freeze(g.to_bytes(), "y", checkpoint=path))(["a"]) == 70


def test_a_checkpoint_without_the_table_is_refused_unless_the_graph_fills_it(g, tmp_path):
    path = save_checkpoint(scaled_table(g), tmp_path / "m", ["w"])
    with pytest.raises(tfc.NotFoundError, match="lacks 't-keys'"):
        tfc.load(g.to_bytes(), outputs="y", checkpoint=path)
    assert (
        tfc.load(scaled_table(tfc.Graph(), 2.0).graph.to_bytes(), outputs="y", checkpoint=path)(
            ["a"]
        )
        == 20
    )


@pytest.mark.parametrize("damage", ["cut", "flipped", "no data", "no index", "another model"])
def test_a_table_that_cannot_be_restored_is_an_error(saved, tmp_path, damage):
    folder = shutil.copytree(saved, tmp_path / "m")
    assert tfc.load(folder)(["a"]) == 7
    data = folder / "variables" / "variables.data-00000-of-00001"
    if damage == "cut":
        os.truncate(data, 3)
    elif damage == "flipped":
        data.write_bytes(bytes(byte ^ 1 for byte in data.read_bytes()))
    elif damage == "another model":
        (g := tfc.Graph()).variable(1.0)
        save_checkpoint(session_of(g), data.with_name("variables"))
    else:
        (data if damage == "no data" else data.with_name("variables.index")).unlink()
    with pytest.raises(tfc.Error, match=r"cannot restore|without its variables"):
        tfc.load(folder)


def test_damage_to_what_the_saver_left_out_is_an_error(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        early, saver = v1.Variable(2.0, name="early"), v1.train.Saver()
        tf.multiply(v1.placeholder(tf.float32, ()) * early, v1.Variable(3.0, name="late"), "y")
        path = save_checkpoint(imported(graph, v1.global_variables_initializer()), tmp_path / "m")
        saver.export_meta_graph(f"{path}.meta")
    assert tfc.load(path, outputs="y")(1.0) == 6
    os.truncate(f"{path}.data-00000-of-00001", 6)
    with pytest.raises(tfc.DataLossError, match="'late'"):
        tfc.load(path, outputs="y")


@pytest.fixture
def inner(tf):
    """A graph whose variable and table are named only inside functions."""

    def resources():
        w = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=(), shared_name="w")
        types = {"key_dtype": tf.string, "value_dtype": tf.float32}
        return w, tf.raw_ops.MutableHashTableV2(shared_name="t", **types)

    @tf.function
    def fill():
        w, found = resources()
        tf.raw_ops.AssignVariableOp(resource=w, value=10.0)
        tf.raw_ops.LookupTableInsertV2(table_handle=found, keys=["a"], values=[7.0])
        return 0

    @tf.function
    def find(word):
        w, found = resources()
        value = tf.raw_ops.LookupTableFindV2(table_handle=found, keys=word, default_value=-1.0)
        return value * tf.raw_ops.ReadVariableOp(resource=w, dtype=tf.float32)

    with tf.Graph().as_default() as graph:
        tf.identity(find(tf.compat.v1.placeholder(tf.string, (None,), "word")), "y")
        return graph, tf.identity(fill()).op


def test_state_inside_functions_goes_everywhere(inner, tmp_path):
    session, fresh = imported(*inner), imported(inner[0])
    path = save_checkpoint(session, tmp_path / "m")
    assert list(tfc.CheckpointReader(path)) == ["t-keys", "t-values", "w"]
    restore_checkpoint(fresh, path)
    assert fresh.run("y", {"word": ["a"]}) == 70
    assert tfc.load(inner[0].as_graph_def(), outputs="y", checkpoint=path)(["a"]) == 70
    assert list(tfc.CheckpointReader(save_checkpoint(fresh, path))) == ["t-keys", "t-values", "w"]


def test_state_inside_functions_is_frozen_and_exported(inner, tmp_path):
    session = imported(*inner)
    assert tfc.load(tfc.freeze(session, "y"))(["a"]) == 70
    assert tfc.load(tfc.export_saved_model(session, tmp_path, outputs="y"))(["a"]) == 70


def test_a_functions_variable_may_not_exist_yet(inner, tmp_path):
    path = save_checkpoint(imported(inner[0]), tmp_path / "m")
    with pytest.warns(tfc.ModelWarning, match="no values that fit 'w'"):
        restore_checkpoint(imported(inner[0]), path)
    with pytest.raises(tfc.NotFoundError, match="lacks 'w'"):  # It would keep its later value.
        restore_checkpoint(imported(*inner), path)


@pytest.mark.parametrize("name", ["serving_half_plus_two_tf2", "basic_pitch"])
def test_keys_follow_from_the_message_alone(name):
    folder = Case(name).path
    saved_model = tfc.capi.protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    meta_graph, reader = saved_model.meta_graphs[0], tfc.CheckpointReader(folder)
    graph_def = meta_graph.graph_def
    found = keys.Keys.of(reader, graph_def, meta_graph.saver_def.restore_op_name)
    with tfc.Session.from_saved_model(folder) as session:
        nodes = state.state_nodes(graph_def.node, messages.functions(graph_def))
        entries = {key: entry for key, node in nodes.items() if (entry := found.find(key, node))}
        assert len(entries) >= len(reader) - 1 > 0
        read = [
            session.graph.read_variable_op(session.graph[key], reader.dtype(entry.key))
            for key, entry in entries.items()
        ]
        for entry, value in zip(entries.values(), session.run(read), strict=True):
            np.testing.assert_array_equal(restoring.read(reader, entry), value)


def test_the_checksum_is_that_of_a_bitwise_crc(rng):
    for size in (0, 1, 63, 64, 65, 1000):
        data, crc = rng.bytes(size), 0xFFFFFFFF
        for byte in data:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ (crc & 1) * 0x82F63B78
        crc ^= 0xFFFFFFFF
        masked = (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF
        assert table.checksum(data) == masked


def test_a_load_by_name_still_follows_its_savers_renaming(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        w, slot = v1.Variable(1.0, name="w"), v1.Variable(0.0, name="slot")
        v1.Variable(5.0, name="average")
        tf.multiply(v1.placeholder(tf.float32, ()), w, "y")
        session = imported(graph, v1.global_variables_initializer())
        path = save_checkpoint(session, tmp_path / "m", ["w", "average"])
        v1.train.Saver({"average": w, "slot": slot}).export_meta_graph(f"{path}.meta")
    assert tfc.load(path, outputs="y")(1.0) == 5


def test_a_resource_that_only_the_restore_op_sets_is_never_left_unset(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        numbers = v1.data.make_initializable_iterator(tf.data.Dataset.range(9))
        tf.add(numbers.get_next(), w := v1.Variable(np.int64(1), name="w"), "y")
        path = save_checkpoint(imported(graph, w.initializer), tmp_path / "m")
        position = tf.data.experimental.make_saveable_from_iterator(numbers)
        v1.train.Saver([w, position]).export_meta_graph(f"{path}.meta")
    with pytest.raises(tfc.NotFoundError, match=r"cannot restore.*Iterator"):
        tfc.load(path, inputs=[], outputs="y", init_ops=numbers.initializer.name)
