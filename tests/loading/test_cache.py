"""The cache is asked first, is private, and stays within its limit."""

import os
import pickle
import stat
import subprocess
import sys

import numpy as np
import pytest

import tfc
from tests.models.test_routing import W, X, Y, close, write
from tests.programs.test_padding import OUTPUTS, encoder
from tfc.lite import library
from tfc.loading import preparing, storage


def is_hit(model):
    return "Mapped" in model.optimizations[-1]


def test_a_hit_does_not_read_the_model_and_knows_all_about_it(tmp_path, monkeypatch):
    path = write(tmp_path, "saved_model")
    prepare = preparing.prepare

    def warning(*arguments):
        tfc.errors.warn("take note", tfc.ModelWarning)
        return prepare(*arguments)._replace(repairs=["Mended it."])

    monkeypatch.setattr(preparing, "prepare", warning)
    with pytest.warns(tfc.ModelWarning, match="take note"):
        first = tfc.load(path, cache=tmp_path / "cache")
    monkeypatch.setattr("tfc.formats.source.open_source", None)
    with pytest.warns(tfc.ModelWarning, match="take note"):
        second = tfc.load(path, cache=tmp_path / "cache")
    names = [
        "inputs",
        "outputs",
        "required_inputs",
        "signature",
        "tags",
        "repairs",
        "path",
        "version",
        "stages",
    ]
    assert is_hit(second) and second.repairs == ["Mended it."]
    assert [getattr(second, name) for name in names] == [getattr(first, name) for name in names]
    close(second.signatures["serving_default"](X), Y)


@pytest.mark.parametrize("kind", ["frozen", "saved_model"])
def test_after_a_hit_the_files_graph_outlives_the_file(tmp_path, kind):
    path = write(tmp_path, kind)
    tfc.load(path, cache=tmp_path / "cache").close()
    with tfc.load(path, cache=tmp_path / "cache") as model:
        write(tmp_path, kind, W * 0)
        close(tfc.load(path, cache=tmp_path / "cache")(X), 1)  # That replaces the entry too.
        assert is_hit(model)
        close(model.run(X, "product")["product"], X @ W)
        close(model(X), Y)


def test_other_arguments_get_another_entry(tmp_path):
    path, cache = write(tmp_path, "frozen"), tmp_path / "cache"
    tfc.load(path, cache=cache).close()
    with tfc.load(path, outputs="product", cache=cache) as model:
        assert not is_hit(model)
        close(model(X), X @ W)
    assert is_hit(tfc.load(path, cache=cache, threads=1))


def test_bytes_are_known_by_their_content(tmp_path):
    def load(weights):
        with open(write(tmp_path, "frozen", weights), "rb") as file:
            return tfc.load(file, cache=tmp_path / "cache")

    assert [is_hit(load(weights)) for weights in (W, W * 0, W)] == [False, False, True]
    close(pickle.loads(pickle.dumps(load(W)))(X), Y)


def test_state_that_the_files_do_not_give_is_not_stored(tmp_path):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, 3), name="x")
    y = g.identity(x @ g.variable(g.random_uniform([3, 2], tfc.float32)), name="y")
    start = g.initializer()
    for _ in range(2):
        model = tfc.load(g.to_bytes(), "x", "y", init_ops=start.name, cache=tmp_path)
        close(model(X[:, :3]), model.session.run(y.name, {"x:0": X[:, :3]}))
    assert not list(tmp_path.iterdir())


def test_no_entry_is_written_for_files_that_change_during_the_load(tmp_path, monkeypatch):
    path, prepare = write(tmp_path, "frozen"), preparing.prepare
    monkeypatch.setattr(
        preparing, "prepare", lambda *given: write(tmp_path, "frozen", W * 0) and prepare(*given)
    )
    close(tfc.load(path, cache=tmp_path / "cache")(X), Y)
    assert not (tmp_path / "cache").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
def test_entries_are_private(tmp_path):
    tfc.load(write(tmp_path, "frozen"), cache=tmp_path / "cache").close()
    assert {stat.S_IMODE(file.stat().st_mode) for file in (tmp_path / "cache").iterdir()} == {0o600}
    assert stat.S_IMODE((tmp_path / "cache").stat().st_mode) == 0o700


def test_writes_and_warm_ups_add_no_entry(tmp_path):
    with tfc.load(write(tmp_path, "saved_model"), cache=tmp_path / "cache") as model:
        before = sorted(os.listdir(tmp_path / "cache"))
        model.session.run(model.variables[0].assign(W * 0))
        model.warm_up()
        close(model(X), 1)
    assert sorted(os.listdir(tmp_path / "cache")) == before
    close(tfc.load(tmp_path / "model", cache=tmp_path / "cache")(X), Y)


def test_the_least_recently_used_entry_goes_first(tmp_path, monkeypatch):
    def load(name):
        with tfc.load(tmp_path / name / "model.pb", cache=tmp_path / "cache") as model:
            return is_hit(model)

    for name in "abc":
        (tmp_path / name).mkdir()
        write(tmp_path / name, "frozen")
    load("a")
    size = sum(file.stat().st_size for file in (tmp_path / "cache").iterdir())
    (tmp_path / "cache" / "notes.txt").write_text("not ours")
    monkeypatch.setenv("TFC_CACHE_MIB", str(int(2.5 * size) >> 20))
    assert list(map(load, "bacab")) == [False, True, False, True, False]
    assert len(list((tmp_path / "cache").glob("*.tfc"))) == 2
    assert (tmp_path / "cache" / "notes.txt").exists()
    monkeypatch.setenv("TFC_CACHE_MIB", "2 GB")
    with pytest.raises(tfc.InvalidArgumentError, match="TFC_CACHE_MIB"):
        load("a")


def test_an_entry_can_name_no_function(tmp_path):
    with open(tmp_path / "entry", "w+b") as file:
        storage.write([np.arange(3), os.getcwd], file)
        file.flush()
        with pytest.raises(pickle.UnpicklingError, match="no record"):
            storage.read(file, file.tell())


@pytest.mark.skipif(sys.platform != "linux" or not library.installation(), reason="needs LiteRT")
def test_batching_a_hit_needs_neither_graph_nor_libtensorflow(tmp_path):
    path, cache = str(tmp_path / "encoder.pb"), str(tmp_path / "cache")
    (tmp_path / "encoder.pb").write_bytes(encoder())
    tfc.load(path, outputs=OUTPUTS, cache=cache).close()
    program = f"""
import sys, tfc
model = tfc.load({path!r}, outputs={OUTPUTS}, cache={cache!r})
with model.batched(pad=dict(ids=0, mask=0)) as batcher:
    print(batcher.run(dict(ids=[[1, 2, 3]], mask=[[1, 1, 1]]))["weights"].shape)
print("tfc.programs.rows" in sys.modules, "libtensorflow" in open("/proc/self/maps").read())
"""
    found = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert found.stdout == "(1, 3, 3)\nFalse False\n", found.stderr
