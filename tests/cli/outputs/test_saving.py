import json
import os

import numpy as np
import pytest

import tfc


def test_saving(cli, axpy, echo, tmp_path):
    assert cli("run", axpy, 2, "1,2", "--save", "out.npz").code == 0
    assert {k: v.tolist() for k, v in np.load("out.npz").items()} == {
        "scaled": [[2, 4]],
        "file": [[2, 3]],
    }
    cli("run", axpy, 2, "1,2", "--save", "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["scaled"] == [[2, 4]]
    cli("run", axpy, 2, "1,2", "--save", "out.csv", "--outputs", "scaled")
    assert np.loadtxt("out.csv", delimiter=",").tolist() == [2, 4]
    cli("run", echo((None,), tfc.string), "text", "--save", "out.npy")
    assert np.load("out.npy").tolist() == [b"text"]
    cli("run", echo((None,), tfc.bfloat16), "1.5", "--save", "out.npy")
    assert np.load("out.npy").tolist() == [1.5]


def test_text_stays_text_in_a_spreadsheet(cli, echo, tmp_path):
    texts = json.dumps(["=1+1", "@SUM(1)", " +A1", "-2.5", "a=b"])
    assert cli("run", echo((None,), tfc.string), texts, "--save", "out.csv").code == 0
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["'=1+1", "'@SUM(1)", "' +A1", "-2.5", "a=b"]


@pytest.mark.parametrize("texts", [["a\0", "\0\0"], ["a\0", "", "bc\0\0"], ["a\0b", "c"]])
def test_bytes_that_end_in_nul_stay_whole(cli, echo, texts):
    model = echo((None,), tfc.string)
    assert cli("run", model, json.dumps(texts), "--save", "out.npy").code == 0
    items = np.load("out.npy")
    if items.dtype.names:
        items = [bytes(item["bytes"])[: item["length"]] for item in items]
    assert [bytes(item).decode() for item in items] == texts
    assert cli("run", model, "out.npy", "--json").json == {"y": texts}


def test_json_has_the_shortest_digits_that_give_each_float_back(cli, echo, rng, tmp_path):
    values = rng.integers(2**32, size=3000, dtype=np.uint32).view("f")
    values = np.concatenate([values[np.isfinite(values)], rng.random(3000, "f"), np.float32([0.1])])
    np.save("in.npy", values)
    assert cli("run", echo((None,)), "in.npy", "--save", "out.json").code == 0
    found = json.loads((tmp_path / "out.json").read_text())["y"]
    assert np.array_equal(np.float32(found), values) and found[-1] == 0.1
    assert max(len(repr(value)) for value in found[-3000:]) <= len("1.23456789e-05")


@pytest.mark.parametrize(
    "flags",
    [("--scale", "unit"), ("--scale", "signed"), ("--mean", "0.4", "--bgr"), ("--mean", "120")],
)
@pytest.mark.parametrize("shape", [(None, 5, 7, 3), (1, 3, 5, 7)])
def test_an_image_comes_back_as_it_went_in(cli, echo, flags, rng, shape):
    image = pytest.importorskip("PIL.Image")
    pixels = rng.integers(256, size=(5, 7, 3), dtype=np.uint8)
    image.fromarray(pixels).save("in.png")
    done = cli("run", echo(shape), "in.png", "--save", "out.png", *flags)
    assert (done.code, done.err) == (0, "") and np.array_equal(image.open("out.png"), pixels)
    assert cli("run", echo((None,)), "1,2", "--save", "out.png").failed_with("holds an image")


@pytest.mark.parametrize(("scale", "low", "high"), [("none", 0, 255), ("signed", -1, 1)])
@pytest.mark.parametrize("sparse", [False, True])
def test_an_image_of_another_range_is_not_clipped(cli, echo, high, low, rng, scale, sparse):
    pixels = (
        np.full((1, 20, 20, 1), 255 * (low < 0))
        if sparse
        else rng.integers(256, size=(1, 20, 20, 1))
    )
    pixels[0, 0, :2, 0] = 0, 255
    np.save("in.npy", pixels / 255 * (high - low) + low)
    words = "run", echo(None), "in.npy", "-o", "out.png"
    assert cli(*words).failed_with("--save-scale") and not os.path.exists("out.png")
    assert cli(*words, "--save-scale", scale).code == 0
    assert np.array_equal(tfc.image.read("out.png"), pixels[0])


def test_the_best_classes_are_saved(cli, echo, tmp_path):
    (tmp_path / "names.txt").write_text("ant\nbee\ncat\n")
    np.save("in.npy", [[0.25, 0.125, 0.5]])
    words = "run", echo((None, 3)), "in.npy", "--top", 2, "--labels", "names.txt"
    shown = cli(*words, "--json").json
    for kind in "json", "jsonl", "csv", "npz":
        assert cli(*words, "-o", f"out.{kind}").code == 0
    assert json.loads((tmp_path / "out.json").read_text()) == shown
    assert json.loads((tmp_path / "out.jsonl").read_text()) == {"file": "in.npy", "outputs": shown}
    rows = (tmp_path / "out.csv").read_text().split()
    assert rows == ["label_1,score_1,label_2,score_2", "cat,0.5,ant,0.25"]
    assert {key: array.tolist() for key, array in np.load("out.npz").items()} == {
        "y": [[0.25, 0.125, 0.5]],
        "y_top_index": [[2, 0]],
        "y_top_label": [["cat", "ant"]],
        "y_top_score": [[0.5, 0.25]],
    }
