import json

import numpy as np
import pytest

import tfc
from tests.support import Case


def test_inspect_a_graph(cli, g, tmp_path):
    x = g.placeholder(tfc.float32, (None, 3), name="x")
    g.relu(x @ g.constant(np.ones((3, 2), "f")), name="y")
    (tmp_path / "m.pb").write_bytes(g.to_bytes())
    report = cli("inspect", "m.pb", "--json").json
    assert report["inputs"] == [
        {"name": "x", "tensor": "x:0", "dtype": "float32", "shape": [None, 3], "optional": False}
    ]
    assert report["outputs"][0]["shape"] == [None, 2]
    assert report["weights"]["constants"] == {"tensors": 1, "values": 6, "bytes": 24}
    assert (report["producer"], report["ops"]["Relu"], report["outside"]) == (g.producer, 1, [])
    assert "output  y  float32  [?, 2]" in cli("inspect", "m.pb").out


def test_inspect_real_models(cli):
    text = cli("inspect", Case("serving_half_plus_three").path).out
    assert all(part in text for part in ("serve", "signature serving_default", "foo.txt"))
    assert "NCHW" in cli("inspect", Case("migraphx_conv_nchw").path).out.split("repairs")[1]
    report = cli("inspect", Case("java_named_signatures").path, "--json").json
    assert "add" in report["signatures"] and len(report["signatures"]) > 1


def test_inspect_tells_what_it_can_of_a_model_that_does_not_load(cli):
    done = cli("inspect", Case("minigo_tensorrt").path, "--json", "--no-repair")
    report = json.loads(done.out)
    assert done.failed_with("TensorRT", "--op-library")
    assert report["inputs"][0]["name"] == "pos_tensor" and report["ops"]["TRTEngineOp"]
    assert not report["loaded"]


def test_inspect_flags_ops_that_reach_outside(cli, g, tmp_path):
    def branch():
        with g.control_dependencies(g.write_file("written", "text")):
            return g.read_file("secret")

    g.identity(g.cond(g.placeholder(tfc.bool, ()), branch, lambda: g.constant("")), name="y")
    g.print_v2("a", output_stream="file://log", name="to_file")
    g.print_v2("a", name="to_stderr")
    (tmp_path / "m.pb").write_bytes(g.to_bytes())
    found = cli("inspect", "m.pb", "--json").json["outside"]
    assert {(f["op"], f["effect"], f["runs_on"], bool(f["function"])) for f in found} == {
        ("WriteFile", "writes files", "call", True),
        ("ReadFile", "reads files", "call", True),
        ("PrintV2", "writes files", None, False),
        ("PrintV2", "prints", None, False),
    }
    assert "in function" in cli("inspect", "m.pb").out
    assert not (tmp_path / "written").exists()


def test_inspect_does_not_load_a_model_that_writes_on_loading(cli, g, tmp_path):
    with g.control_dependencies(g.write_file("written", "text")):
        keys = g.constant([1], tfc.int64)
    table = g.hash_table_v2(tfc.int64, tfc.int64)
    g.initialize_table_v2(table, keys, keys)
    g.lookup_table_find_v2(table, g.placeholder(tfc.int64, (None,)), np.int64(0))
    (tmp_path / "m.pb").write_bytes(g.to_bytes())
    done = cli("inspect", "m.pb")
    assert "not loaded" in done.err and "on loading" in done.out
    assert not (tmp_path / "written").exists()
    assert cli("run", "m.pb", "1").code == 0 and (tmp_path / "written").exists()


def test_every_op_with_a_file_name_is_flagged():
    from tfc.capi import protos
    from tfc.cli.commands import outside_effects
    from tfc.handles.op_list import all_ops

    places = {"filename", "filenames", "file_pattern", "path", "logdir", "ckpt_path", "address"}
    ops = [op.name for op in all_ops().op if places & {a.name for a in (*op.input_arg, *op.attr)}]
    assert len(ops) > 20
    assert [name for name in ops if not outside_effects.effect_of(protos.NodeDef(op=name))] == []


def write_trapped(tf, folder, place):
    """Write a model with a WriteFile that `place` waits for, and return how to load it."""
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        write = tf.io.write_file(str(folder / "written"), "text", name="trap")

        def value(here, constant):
            with tf.control_dependencies([write] if place == here else []):
                return tf.identity(constant)

        x = v1.placeholder(tf.float32, (), name="x")
        weight = v1.Variable(value("global", 2.0), name="weight", use_resource=False)
        local = {"collections": [v1.GraphKeys.LOCAL_VARIABLES], "use_resource": False}
        total = v1.Variable(value("local", 1.0), name="total", **local)
        keys = value("unread table", tf.constant([1], tf.int64))
        v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, keys), -1)
        tf.identity(tf.multiply(x, weight, name="product") + total, name="y")
        session.run(weight.initializer)
        saver = v1.train.Saver()
        prefix = saver.save(session, str(folder / "net"))
        graph_def = graph.as_graph_def()
    (folder / "written").unlink(missing_ok=True)
    if place == "variable":
        next(node for node in graph_def.node if node.name == "weight").input.append("^trap")
        (folder / "net.pb").write_bytes(graph_def.SerializeToString())
        return ["net.pb", "--checkpoint", prefix, "--outputs", "product"]
    if place == "restore op":
        message = v1.MetaGraphDef.FromString((folder / "net.meta").read_bytes())
        name = message.saver_def.restore_op_name
        next(node for node in message.graph_def.node if node.name == name).input.append("^trap")
        (folder / "net.meta").write_bytes(message.SerializeToString())
    return ["net.meta", "--outputs", "y"]


@pytest.mark.parametrize("place", ["local", "global", "unread table", "restore op", "variable"])
def test_inspect_says_what_loading_really_runs(cli, tf, tmp_path, place):
    words, written = write_trapped(tf, tmp_path, place), tmp_path / "written"
    done = cli("inspect", *words, "--json")
    assert not written.exists()
    (trap,) = (found for found in done.json["outside"] if found["node"] == "trap")
    flags = zip(words[1::2], words[2::2], strict=True)
    tfc.load(words[0], **{flag[2:]: value for flag, value in flags}).close()
    assert written.exists() == (place != "global")
    assert trap["runs_on"] == ("load" if written.exists() else None)
    assert done.json["loaded"] != written.exists()
    assert ("would run 'trap'" in done.err) == written.exists()


@pytest.mark.parametrize("flags", [[], ["--no-load"]])
def test_nothing_is_called_harmless_in_a_model_that_cannot_be_loaded(cli, tf, tmp_path, flags):
    words = write_trapped(tf, tmp_path, "local")
    (tmp_path / "net.index").unlink()
    done = cli("inspect", *words, *flags)
    assert done.code == (0 if flags else 1)
    assert "may run  WriteFile" in done.out and "not run" not in done.out


def test_another_signature_may_run_more_on_loading(cli, tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, ())
        with tf.control_dependencies([tf.io.write_file("written", "text", name="trap")]):
            start = tf.identity(1.0)
        total = v1.Variable(start, collections=[v1.GraphKeys.LOCAL_VARIABLES], use_resource=False)
        sign = v1.saved_model.predict_signature_def
        signatures = {"a": sign({"x": x}, {"y": -x}), "b": sign({"x": x}, {"y": x + total})}
        builder = v1.saved_model.Builder("m")
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    for name, expected in (("a", "unknown"), ("b", "load")):
        (trap,) = cli("inspect", "m", "--signature", name, "--json").json["outside"]
        assert trap["runs_on"] == expected
    assert not (tmp_path / "written").exists()
