import numpy as np
import pytest

import tfc
from tests.support import ROOT, Case, run_process


def test_the_demo(cli):
    model, image, labels = (
        ROOT / "examples" / f"digit{n}" for n in ("s.pb", ".png", "_labels.txt")
    )
    done = cli("run", model, image, "--scale", "unit", "--top", 3, "--labels", labels)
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


def test_strings(cli, echo, tmp_path):
    model = echo((None,), tfc.string)
    (tmp_path / "code.py").write_text("a = 1\n")
    assert cli("run", model, "code.py", "--json").json == {"y": ["a = 1\n"]}
    assert cli("run", model, "héllo, you", "--json").json == {"y": ["héllo, you"]}
    assert cli("run", model, '["a", "b"]', "--json").json == {"y": ["a", "b"]}
    assert cli("run", model, "cod.py").failed_with("code.py")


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


def test_as_a_process_it_is_quiet_and_lean(echo):
    done = run_process("-X", "importtime", "-m", "tfc", "run", echo((None,)), "1,2")
    assert done.stdout == "y: float32 [2]\n  [1. 2.]\n"
    lines = done.stderr.splitlines()
    assert all(line.startswith("import time:") for line in lines)
    imported = {line.split("|")[-1].strip() for line in lines}
    assert not imported & {"tensorflow", "tqdm", "PIL", "tfc.image", "tfc.graphdef.drawing.dot"}


def test_a_request_runs_only_on_the_signature_that_it_names(cli, g, tmp_path):
    x = g.placeholder(tfc.float32, (None,), name="x")
    signatures = {"serving_default": ({"x": x}, {"y": x + 1}), "times": ({"x": x}, {"y": x * 9})}
    with tfc.Session(g) as session:
        tfc.export_saved_model(session, "saved", signatures=signatures)
    (tmp_path / "in.json").write_text('{"signature_name": "times", "instances": [2]}')
    assert cli("run", "saved", "in.json").failed_with("--signature times")
    assert cli("run", "saved", "in.json", "--signature", "times", "--json").json == {"y": [18]}


def test_a_scale_for_saving_needs_a_picture(cli, echo):
    done = cli("run", echo((None,)), "1,2", "-o", "out.npy", "--save-scale", "unit")
    assert done.failed_with("--save-scale", "PNG")
