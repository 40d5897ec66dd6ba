import inspect
import json
import shutil

import numpy as np
import pytest

import tfc
from tests.support import Case, run_process


def test_help_and_unknown_commands(cli):
    assert "inspect" in cli("--help").out
    assert cli("--version").out == f"tfc {tfc.__version__}\n"
    assert cli().code == 2
    assert cli("inpsect").failed_with("'inspect'")
    assert cli("run").failed_with("MODEL")


@pytest.mark.parametrize("command", ["inspect", "run", "bench", "freeze"])
def test_every_argument_of_load_has_a_flag(cli, command):
    other = {"source": "MODEL", "op_libraries": "--op-library", "options": "--config"}
    other["repair"] = "--no-repair"
    text = cli(command, "--help").out
    for name in inspect.signature(tfc.load).parameters:
        assert other.get(name, f"--{name.replace('_', '-')}") in text


@pytest.mark.parametrize("command", ["inspect", "run", "bench", "draw"])
def test_a_file_that_is_no_model(cli, command):
    assert cli(command, "absent.pb").failed_with("absent.pb")
    assert cli(command, Case("wrong_onnx").path).failed_with("ONNX")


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
    done = cli("inspect", Case("minigo_tensorrt").path, "--json")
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
    from tfc.cli.commands import side_effects
    from tfc.handles.op_list import all_ops

    places = {"filename", "filenames", "file_pattern", "path", "logdir", "ckpt_path", "address"}
    ops = [op.name for op in all_ops().op if places & {a.name for a in (*op.input_arg, *op.attr)}]
    assert len(ops) > 20
    assert [name for name in ops if not side_effects.effect_of(protos.NodeDef(op=name))] == []


def test_bench(cli, echo):
    report = cli("bench", echo((None, None, 2)), "--runs", 7, "--batch", 3, "--json").json
    assert (report["runs"], report["inputs"]) == (7, {"x": [3, 64, 2]})
    assert 0 < report["fastest"] <= report["median"] <= report["p99"]
    assert cli("bench", echo(None)).failed_with("x=FILE", "--shape")
    assert cli("bench", echo(None), "--shape", "x=2,5", "--runs", 1, "--json").json["inputs"] == {
        "x": [2, 5]
    }
    assert "median" in cli("bench", echo(None), "1,2", "--seconds", 0.01).out


def test_doctor(cli, monkeypatch):
    monkeypatch.setenv("TF_TOKEN_example", "private")
    done = cli("doctor")
    assert done.code == 0 and "private" not in done.out
    assert all(x in done.out for x in (tfc.library_path(), tfc.library_version(), "CPU:0: works"))
    lost = run_process("-m", "tfc", "doctor", env={"TFC_LIBRARY": "absent.so"}, check=False)
    assert lost.returncode == 1 and "pip install" in lost.stderr and "Traceback" not in lost.stderr


def test_freeze(cli):
    case = Case("mlnet_cifar_ckpt")
    done = cli("freeze", case.path, "frozen.pb", "--outputs", "Output")
    assert done.code == 0 and "Input (float32" in done.out
    case.check([tfc.load("frozen.pb")(*case.feed_values().values())])
    assert cli("freeze", "frozen.pb", "./frozen.pb").failed_with("the model itself")
    assert cli("freeze", "frozen.pb", ".").failed_with("folder")


def test_draw(cli, tmp_path, monkeypatch):
    path = Case("haskell_mnist_init").path
    text = cli("draw", path, "--outputs", "Wx_b/Softmax").out
    assert "Softmax" in text and "?\N{MULTIPLICATION SIGN}10" in text and "train" not in text
    assert "train" in cli("draw", path, "--all").out
    assert "TRTEngineOp" in cli("draw", Case("minigo_tensorrt").path).out
    assert cli("draw", path, "-o", "a.jpg").failed_with(".svg")
    assert cli("draw", path, "--outputs", "Wx_b/Softmx").failed_with("Wx_b/Softmax")
    if shutil.which("dot"):
        assert cli("draw", path, "-o", "a.png").code == 0
        assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setenv("PATH", "")
    assert cli("draw", path, "-o", "a.svg").failed_with("Graphviz")
