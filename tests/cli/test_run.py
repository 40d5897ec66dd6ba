import json
import os
import sys
import tracemalloc

import numpy as np
import pytest

import tfc
from tests.support import ROOT, Case, run_process


@pytest.fixture
def axpy(tmp_path):
    g = tfc.Graph()
    a, x = g.placeholder(tfc.float32, (), name="a"), g.placeholder(tfc.float32, (None, 2), name="x")
    g.identity(a * x, name="scaled")
    g.identity(x + 1.0, name="file")
    (tmp_path / "axpy.pb").write_bytes(g.to_bytes())
    return "axpy.pb"


def test_the_demo(cli):
    model, image, labels = (
        ROOT / "examples" / f"digit{n}" for n in ("s.pb", ".png", "_labels.txt")
    )
    done = cli("run", model, image, "--top", 3, "--labels", labels)
    pixels = np.asarray(pytest.importorskip("PIL.Image").open(image).convert("L"), "f") / 255
    scores = tfc.load(model)(pixels[None, :, :, None])[0]
    assert (done.code, done.err, done.out.count("\n")) == (0, "", 3)
    best = labels.read_text().split()[scores.argmax()]
    assert done.out.split()[:2] == [best, f"{scores.max():.4f}"]


def test_ways_to_give_several_inputs(cli, axpy, tmp_path):
    np.save("x.npy", np.array([1.0, 2.0]))
    np.savez("both.npz", x=[[1, 2]], a=-3)
    (tmp_path / "both.json").write_text('{"a": -3, "x": [1, 2]}')
    for words in (
        ["a=-3", "x=1,2"],
        ["x:0=x.npy", "-3"],
        ["-3", "--threads", 1, "[[1, 2]]"],
        ["both.npz"],
        ["both.json"],
    ):
        assert cli("run", axpy, *words, "--json").json == {"scaled": [[-3, -6]], "file": [[2, 3]]}


@pytest.mark.parametrize(
    ("given", "shape", "fitted"),
    [
        ((8, 8), (None, 8, 8, 1), (1, 8, 8, 1)),
        ((3, 64), (None, 8, 8, 1), (3, 8, 8, 1)),
        ((4, 4), (None, 16), (1, 16)),
        ((5, 1), (None,), (5,)),
        ((1, 5), (None, 1), (5, 1)),
        ((6,), (2, 3), (2, 3)),
        ((1, 1), (), ()),
        ((3, 2), (None, 2, 3), None),
        ((3, 2), (2, 3), None),
        ((6,), (None, 3), None),
    ],
)
def test_axes_are_fitted_only_where_that_has_one_meaning(cli, echo, given, shape, fitted):
    np.save("x.npy", np.arange(np.prod(given)).reshape(given))
    done = cli("run", echo(shape), "x.npy", "--json")
    if fitted is None:
        assert done.failed_with("x.npy has shape")
    else:
        assert np.shape(done.json["y"]) == fitted
        assert np.ravel(done.json["y"]).tolist() == list(range(np.prod(given)))


def test_an_input_with_a_default_is_passed_over(cli, g, tmp_path):
    gain = g.placeholder_with_default(2.0, (), name="gain")
    g.identity(gain * g.placeholder(tfc.float32, (None,), name="x"), name="y")
    (tmp_path / "m.pb").write_bytes(g.to_bytes())
    assert cli("run", "m.pb", "1,2", "--json").json == {"y": [2, 4]}
    assert cli("run", "m.pb", "1,2", "gain=3", "--json").json == {"y": [3, 6]}
    assert "optional" in cli("inspect", "m.pb").out


def test_a_failure_on_an_open_shape_says_what_was_fed(cli):
    assert cli("run", Case("konduit_lenet").path, "1,2,3").failed_with("'input' as [3]")


def test_class_numbers_are_not_taken_for_scores(cli, echo):
    assert cli("run", echo((None,), tfc.int64), "3,7", "--top", 1).failed_with("--outputs")


def test_strings(cli, echo, tmp_path):
    model = echo((None,), tfc.string)
    (tmp_path / "code.py").write_text("a = 1\n")
    assert cli("run", model, "code.py", "--json").json == {"y": ["a = 1\n"]}
    assert cli("run", model, "héllo, you", "--json").json == {"y": ["héllo, you"]}
    assert cli("run", model, '["a", "b"]', "--json").json == {"y": ["a", "b"]}
    assert cli("run", model, "cod.py").failed_with("code.py")


def test_printing(cli, echo):
    assert cli("run", echo((None,)), "0.5,2").out == "y: float32 [2]\n  [0.5 2. ]\n"
    assert cli("run", echo((None,)), "0.1,nan", "--json").out == '{"y": [0.1, "nan"]}\n'
    rows = cli("run", echo((None, 3)), "[[1, 3, 2], [9, 0, 0]]", "--top", 2).out
    assert rows == "row 0:\n  1  3.0000\n  2  2.0000\nrow 1:\n  0  9.0000\n  1  0.0000\n"
    picks = cli("run", echo((None, 3)), "1,3,2", "--top", 1, "--json").json
    assert picks == {"y": [[{"index": 1, "label": "1", "score": 3}]]}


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


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["a=1"], ["'x'", "NAME=FILE"]),
        (["a=1", "xx=1,2"], ["no input named 'xx'", "'x'"]),
        (["a=1", "a=2"], ["twice"]),
        (["1", "1,2", "3"], ["too many"]),
        (["1", "absent.npy"], ["no file 'absent.npy'"]),
        (["1", "axpy.pb"], ["axpy.pb is not text"]),
        (["1", "objects.npy"], ["Python objects"]),
        (["1", "1,2", "--save", "out.npy"], ["one output"]),
        (["1", "1,2", "--save", "out.txt"], [".npz"]),
        (["1", "1,2", "--save", "absent/out.npz"], ["cannot write"]),
        (["1", "1,2", "--top", "0"], ["--top"]),
        (["1", "1,2", "--labels", "absent.txt"], ["absent.txt"]),
        (["1", "1,2", "--device", "gpu:99"], ["CPU:0"]),
        (["1", "1,2", "--config", "objects.npy"], ["ConfigProto"]),
        (["--outputs", "scald"], ["scaled"]),
        (["--wrong"], ["--wrong"]),
    ],
)
def test_a_mistake_gets_one_line(cli, axpy, words, expected):
    np.save("objects.npy", np.array([{}]))
    assert cli("run", axpy, *words).failed_with(*expected)


def test_a_config_file_and_a_device(cli, axpy, tmp_path):
    (tmp_path / "two.pbtxt").write_text('device_count { key: "CPU" value: 2 }')
    words = ("run", axpy, 2, "1,2", "--device", "cpu:1", "--json")
    assert cli(*words).failed_with("CPU:0")
    assert cli(*words, "--config", "two.pbtxt").json["scaled"] == [[2, 4]]


@pytest.mark.parametrize("name", ["mtcnn", "rust_two_tags", "haskell_mnist_init", "mlnet_types"])
def test_real_models(cli, name):
    case = Case(name)
    np.savez("in.npz", **case.feed_values())
    if case.signature:
        flags = ["--signature", case.signature, "--tags", ",".join(case.tags)]
    else:
        flags = ["--inputs", ",".join(case.feeds), "--outputs", ",".join(case.fetches)]
    flags += [word for op in case.init_ops for word in ("--init-ops", op)]
    done = cli("run", case.path, "in.npz", "--save", "out.npz", *flags)
    assert done.code == 0, done.err
    with np.load("out.npz") as results:
        case.check([results[key] for key in case.fetches])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in" / "sub").mkdir(parents=True)
    files = {"a.csv": "1,2", "b.csv": "1,x", "c.json": "[3, 4]", "sub/a.csv": "5,6", ".hidden": "?"}
    for name, text in files.items():
        (tmp_path / "in" / name).write_text(text)
    return "in"


def test_a_bad_file_does_not_cost_the_others(cli, axpy, folder):
    done = cli("run", axpy, "a=2", folder, "--json")
    records = [json.loads(line) for line in done.out.splitlines()]
    assert [r["file"] for r in records] == ["in/a.csv", "in/b.csv", "in/c.json", "in/sub/a.csv"]
    scaled = [r["outputs"]["scaled"] for r in records if "error" not in r]
    assert scaled == [[[2, 4]], [[6, 8]], [[10, 12]]]
    first, last = done.err.splitlines()
    assert done.code == 1 and "in/b.csv, line 1" in first and "1 of 4" in last


def test_saving_the_results_of_many_files(cli, axpy, folder, tmp_path):
    for _ in range(2):
        assert "1 of 4" in cli("run", axpy, "a=2", f"x={folder}", "--save", "in/out").err
    assert np.load("in/out/sub/a.csv.npz")["scaled"].tolist() == [[10, 12]]
    assert cli("run", axpy, "a=2", "in/a.csv", "in/c.json", "--save", "out.jsonl").code == 0
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2
    assert cli("run", axpy, "a=2", folder, "--save", "out.npz").failed_with(".jsonl")
    (tmp_path / "empty").mkdir()
    assert cli("run", axpy, "a=2", "empty").failed_with("no files")


def test_a_missing_input_is_reported_once_for_a_folder(cli, axpy, folder):
    assert cli("run", axpy, f"x={folder}").failed_with("'a'")


def test_the_bar_shows_on_a_terminal(cli, axpy, folder, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "/4 [" in cli("run", axpy, "a=2", folder).err


def test_memory_does_not_grow_with_the_folder(cli, echo):
    os.mkdir("in")
    for index in range(60):
        np.save(f"in/{index}.npy", np.zeros(2**17, "f"))
    model = echo((None,))
    cli("run", model, "in/0.npy", "in/1.npy", "--top", 1)
    tracemalloc.start()
    done = cli("run", model, "in", "--top", 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert done.out.count(".npy") == 60 and peak < 20 * 2**19


def test_as_a_process_it_is_quiet_and_lean(echo):
    done = run_process("-X", "importtime", "-m", "tfc", "run", echo((None,)), "1,2")
    assert done.stdout == "y: float32 [2]\n  [1. 2.]\n"
    lines = done.stderr.splitlines()
    assert all(line.startswith("import time:") for line in lines)
    imported = {line.split("|")[-1].strip() for line in lines}
    assert not imported & {"tensorflow", "tqdm", "PIL", "tfc.image", "tfc.graphdef.drawing.dot"}
