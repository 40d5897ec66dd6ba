"""`tfc export`, and the other commands on what it writes."""

import json

import numpy as np
import pytest
from PIL import Image

import tfc
from tests.lite.test_foreign import converted
from tests.models.test_profile import two_engines
from tests.support import ROOT
from tfc.loading.own_graph import OwnGraph

pytest.importorskip("ai_edge_litert")
DIGITS, DIGIT = ROOT / "examples" / "digits.pb", ROOT / "examples" / "digit.png"


@pytest.mark.parametrize("out", ["net.tflite", "net.pb", "net.PBTXT", "saved", "v1.2", "my.net/"])
def test_each_format_gives_the_same_results(cli, out):
    done = cli("export", DIGITS, out)
    assert done.code == 0 and "inputs:  image (float32, [?, 8, 8, 1])" in done.out
    found, wanted = (cli("run", x, DIGIT, "--scale", "unit", "--json").json for x in (out, DIGITS))
    np.testing.assert_allclose(found["probabilities"], wanted["probabilities"], atol=1e-5)
    kind = "TFLite" if "tflite" in out else "GraphDef" if out.startswith("net") else "SavedModel"
    assert cli("inspect", out, "--no-load", "--json").json["kind"] == kind


def test_text_is_text(cli, axpy, tmp_path):
    for command in ("export", "freeze"):
        assert cli(command, axpy, f"{command}.pbtxt").code == 0
        assert (tmp_path / f"{command}.pbtxt").read_text().startswith("node {")


def test_named_ends_make_a_saved_model_s_signature(cli, axpy):
    assert cli("export", axpy, "whole").code == 0
    assert cli("export", "whole", "part", "--outputs", "file").code == 0
    with tfc.load("part") as model:
        assert list(model.outputs) == ["file"] and model(x=[[1, 2]]).tolist() == [[2, 3]]


def test_refusals_write_nothing(cli, axpy, echo, tmp_path):
    text = echo([None], tfc.string)
    assert cli("export", axpy, "saved").code == cli("export", axpy, "a.tflite").code == 0
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert cli("export", axpy, "net.onnx").failed_with("names no format")
    assert cli("export", axpy, axpy).failed_with("the model itself")
    assert cli("export", "saved", "saved/").failed_with("the model itself")
    assert cli("export", axpy, "net.pb", "--quantize", "int8").failed_with("--quantize")
    assert cli("export", axpy, "net.tflite", "--keep-devices").failed_with("--keep-devices")
    assert cli("export", text, "net.tflite").failed_with("cannot be written as TFLite")
    assert cli("export", "a.tflite", "net.pb").failed_with("has no graph")
    assert cli("freeze", axpy, "net.tflite").failed_with("tfc export")
    assert cli("draw", "a.tflite").failed_with("has no TensorFlow graph")
    assert cli("bench", "a.tflite", "--compare").failed_with("only one way")
    assert cli("run", "a.tflite", "--quantize", "int8").failed_with("--quantize is not for")
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_a_quantised_input_shows_its_range_and_takes_its_own_integers(cli, tf, tmp_path):
    pixels = np.arange(0, 256, 17, np.uint8).reshape(1, 4, 4, 1)
    settings = {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "representative_dataset": lambda: [[pixels / np.float32(127.5) - 1]],
        "inference_input_type": tf.int8,
    }
    data = converted(tf, lambda x: {"y": x + x}, tf.TensorSpec([1, 4, 4, 1]), **settings)
    (tmp_path / "q.tflite").write_bytes(data)
    Image.fromarray(pixels[0, ..., 0]).save("x.png")
    np.save("x.npy", (pixels.astype(int) - 128).astype(np.int8))
    for given in ("x.png", "x.npy"):
        found = cli("run", "q.tflite", given, "--json").json["y"]
        np.testing.assert_allclose(found, 2 * (pixels / 127.5 - 1), atol=0.04)
    (fed,) = cli("inspect", "q.tflite", "--json").json["inputs"]
    assert (fed["dtype"], fed["quantized"]["dtype"]) == ("float32", "int8")


def test_inspect_shows_the_stages_and_their_causes(cli, tmp_path):
    (tmp_path / "net.pb").write_bytes(two_engines())
    stages = cli("inspect", "net.pb", "--json").json["stages"]
    assert [tfc.Stage(**x) for x in stages] == tfc.load("net.pb").stages
    assert "stages" not in cli("inspect", "net.pb", "--no-load").out
    assert "'middle' (Lgamma)" in cli("inspect", "net.pb").out.split("\nstages\n")[1]
    (own,) = cli("inspect", "net.pb", "--json", "--no-optimize").json["stages"]
    assert own["engine"] == "tensorflow"


def test_finding_the_stages_runs_no_op_with_an_effect(cli, g, tmp_path):
    with g.control_dependencies([g.write_file("written.txt", "text")]):
        constant = g.identity(g.constant(np.ones((2, 2), "f"))) + 1.0
    g.mat_mul(g.placeholder(tfc.float32, (None, 2)), constant, name="y")
    (tmp_path / "net.pb").write_bytes(g.to_bytes())
    assert cli("inspect", "net.pb", "--json").json["stages"]
    assert not (tmp_path / "written.txt").exists()


def test_bench_shows_kernels_and_the_error_of_int8(cli, tmp_path):
    (tmp_path / "net.pb").write_bytes(two_engines())
    words = "bench", "net.pb", "--runs", 1, "--profile", "--compare", "--quantize", "int8"
    report = cli(*words, "--json").json
    error = report["int8_error"]["y"]
    assert error["largest"] > 0 and 0.9 < error["cosine"] < 1 and report["float_median"] > 0
    assert "Lgamma" in json.dumps(report["profile"])
    assert all(x in cli(*words).out for x in ("int8 speed-up", "cosine 0.9", "Lgamma"))


def test_an_image_s_range_is_found_without_building_the_graph(cli, g, tmp_path, monkeypatch):
    x = g.placeholder(tfc.float32, (1, 8, 8, 1))
    g.conv2d(x / 255.0, np.ones((3, 3, 1, 64), "f"), [1, 1, 1, 1], "SAME", name="y")
    (tmp_path / "net.pb").write_bytes(g.to_bytes())
    monkeypatch.delattr(OwnGraph, "_import_and_restore")
    found, wanted = (
        cli("run", "net.pb", DIGIT, "--json", *x).json for x in ([], ["--scale", "none"])
    )
    assert found == wanted
