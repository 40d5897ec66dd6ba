"""Nothing that the command line gives is lost: no key, no flag and no second value."""

import io
import json

import numpy as np
import pytest

import tfc

PIXELS = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)


@pytest.fixture
def scaled(g, tmp_path):
    x = g.placeholder(tfc.float32, (None,), name="x")
    factor = g.placeholder_with_default(g.constant(1.0), shape=(), name="factor")
    g.identity(x * factor, name="y")
    (tmp_path / "scaled.pb").write_bytes(g.to_bytes())
    return "run", "scaled.pb", "--inputs", "x,factor", "--json"


def write(folder, name, key):
    if name.endswith(".npz"):
        np.savez(folder / name, **{"x": [1.0, 2.0], key: 3.0})
    texts = {
        "in.json": json.dumps({"x": [1, 2], key: 3}),
        "in.jsonl": "\n".join(json.dumps({"x": x, key: 3}) for x in (1, 2)),
        "in.csv": f"x,{key}\n1,3\n2,3\n",
    }
    if name in texts:
        (folder / name).write_text(texts[name])


@pytest.mark.parametrize("name", ["in.json", "in.jsonl", "in.npz", "in.csv"])
def test_a_slip_does_not_leave_the_default(cli, scaled, tmp_path, name):
    for slip in "factr", "fac", "facotr", "scale_factor":
        write(tmp_path, name, slip)
        assert cli(*scaled, name).failed_with(repr(slip), "'factor'")
    write(tmp_path, name, "label")
    assert cli(*scaled, name).json == {"y": [1, 2]}
    write(tmp_path, name, "factor")
    assert cli(*scaled, name).json == {"y": [3, 6]}
    assert cli(*scaled, name, "factor=2").failed_with("'factor'", "twice")
    assert cli(*scaled, name, "x=5,6").failed_with("'x'", "twice")
    assert cli(*scaled, f"x={name}", f"factor={name}").json == {"y": [3, 6]}


@pytest.mark.parametrize(
    "flag",
    ["--scale unit", "--bgr", "--resize 2", "--rate 8000", "--skip-rows 0", "--encoding latin-1"],
)
def test_a_flag_that_applies_to_no_input_is_refused(cli, echo, tmp_path, flag):
    (tmp_path / "many").mkdir()
    np.save(tmp_path / "many" / "a.npy", [1.0, 2.0])
    for given in "many/a.npy", "many", "1,2":
        assert cli("run", echo((2,)), given, *flag.split()).failed_with(flag.split()[0], "applies")
    assert cli("bench", echo((2,)), *flag.split()).failed_with(flag.split()[0], "applies")


def test_a_flag_may_apply_to_some_inputs(cli, echo, tmp_path):
    (tmp_path / "many").mkdir()
    np.save(tmp_path / "many" / "a.npy", [1.0, 2.0])
    (tmp_path / "many" / "b.csv").write_text("1,5;2\n")
    done = cli("run", echo((2,)), "many", "--decimal", ",", "--json")
    assert [json.loads(x)["outputs"]["y"] for x in done.out.splitlines()] == [[1, 2], [1.5, 2]]


@pytest.fixture
def pipe(monkeypatch):
    return lambda data: monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))


def test_standard_input(cli, echo, pipe, tmp_path):
    np.save(array := io.BytesIO(), [[1.0, 2.0]])
    for data in b"a,b\n1,2\n", b"[[1, 2]]", b'{"x": [1, 2]}', array.getvalue():
        for word in "-", "x=-":
            pipe(data)
            assert cli("run", echo((None, 2)), word, "--json").json == {"y": [[1, 2]]}
    tfc.io.write_records(records := tmp_path / "records.gz", [b"a, b", b"c"])
    for data in b"a, b\nc\n", b'["a, b", "c"]', records.read_bytes():
        pipe(data)
        assert cli("run", echo((None,), tfc.string), "-", "--json").json == {"y": ["a, b", "c"]}
    pytest.importorskip("PIL.Image").fromarray(PIXELS).save(image := io.BytesIO(), "png")
    pipe(image.getvalue())
    assert cli("run", echo((2, 2, 3), tfc.uint8), "-", "--json").json == {"y": PIXELS.tolist()}
    pipe(b"1,2\n")
    assert cli("bench", echo((None, 2)), "-", "--runs", 1).code == 0


def test_standard_input_is_read_once(cli, axpy, pipe):
    pipe(b"")
    assert cli("run", axpy, "-", "-").failed_with("only once")
    assert cli("run", axpy, "2", "-").failed_with("standard input", "empty")
