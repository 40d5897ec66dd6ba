"""An optimised model stays the same model."""

import gc
import os
import pickle
import shutil
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfc
from tests.support import Case, corpus_names, run_python

WIDTH = 1024  # Large enough for the file's graph to be set aside.
RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((2, WIDTH), "f"), RNG.standard_normal((WIDTH, WIDTH), "f") / 32
Y = np.maximum(X @ W * 2 + 1, 0)


def write(folder, kind, weights=W):
    g = tfc.Graph()
    x, w = g.placeholder(tfc.float32, (None, WIDTH), name="x"), g.variable(weights, name="w")
    y = g.relu(g.mat_mul(x, w, name="product") * 2.0 + 1.0, name="y")
    with tfc.Session(g) as session:
        session.run(g.initializer())
        if kind == "saved_model":
            return tfc.export_saved_model(session, folder / "model", {"x": x}, {"y": y})
        (folder / "model.pb").write_bytes(tfc.freeze(session, y))
    return str(folder / "model.pb")


@pytest.fixture(params=["frozen", "saved_model"])
def kind(request):
    return request.param


@pytest.fixture
def path(tmp_path, kind):
    return write(tmp_path, kind)


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_calls_and_mistakes_leave_the_files_graph_unbuilt(path):
    with tfc.load(path) as model, tfc.load(path, optimize=False) as plain:
        assert (model.inputs, model.outputs) == (plain.inputs, plain.outputs)
        assert any("Folded" in said for said in model.optimizations) and not plain.optimizations
        model.warm_up()
        for result in model(X), model(X), model(x=X), model.run({"x:0": X}, "y")["y"]:
            close(result, Y)
        close(next(model.run_batches(X, 2)).outputs["y"], Y[0])
        close(pickle.loads(pickle.dumps(model))(X), Y)
        with pytest.raises(tfc.InvalidArgumentError, match="must have shape"):
            model(X[0])
        with pytest.raises(tfc.CallError):
            model()
        for signature in model.signatures.values():
            close(signature(X), Y)
        assert not model._own.is_imported
    with pytest.raises(tfc.ClosedError):
        model(X)
    with pytest.raises(tfc.ClosedError):
        model.session.run("y:0", {"x:0": X})


def test_the_files_graph_outlives_the_file(tmp_path, path, kind):
    with tfc.load(path) as model:
        (tmp_path / "new").mkdir()
        write(tmp_path / "new", kind, W * 0)
        shutil.copytree(
            tmp_path / "new", tmp_path, dirs_exist_ok=True
        )  # In place, not by a rename.
        with ThreadPoolExecutor(4) as pool:
            for inner in pool.map(lambda _: model.run(X, "product")["product"], range(4)):
                close(inner, X @ W)
        close(model.run({"product": X @ W * 0})["y"], 1)
        assert not any(op.type.startswith("_") for op in model.graph)
        close(tfc.load(tfc.freeze(model))(X), Y)
        (gradient,) = model.graph.add_gradients(
            [model.graph.output("y")], [model.graph.output("x")]
        )
        close(model.session.run(gradient, {"x:0": X}), (Y > 0) * 2 @ W.T)
        close(model(X), Y)
        assert not any("own graph" in said for said in model.optimizations)


@pytest.mark.parametrize("how", ["assign", "restore", "prepared"])
def test_calls_see_new_values(tmp_path, how):
    path = write(tmp_path, "saved_model")
    with tfc.load(path) as model:
        same = model.signatures["serving_default"]
        for _ in range(30):  # Until the fastest path is in use.
            close(model(X), Y)
        tfc.export_saved_model(model, tmp_path / "copy")
        tfc.train.save_checkpoint(model.session, tmp_path / "ckpt")
        assign = model.graph.assign_variable_op(model.graph.output("w"), W * 0)
        prepared = model.session.prepare([], assign)
        assert not any("own graph" in said for said in model.optimizations)
        if how == "restore":
            tfc.train.restore_checkpoint(model.session, write(tmp_path, "saved_model", W * 0))
        else:
            prepared() if how == "prepared" else model.session.run(assign)
        close(model(X), 1)
        close(same.run(X)["y"], 1)
        assert "written to" in model.optimizations[-1]
        model.warm_up()
        assert model.optimizations and not any("own graph" in s for s in model.optimizations)
        close(model(X), 1)
        tfc.train.restore_checkpoint(model.session, tmp_path / "ckpt")
        close(model(X), Y)


def test_closing_the_session_closes_the_model(path):
    model = tfc.load(path)
    model(X)
    model.session.close()
    assert model.closed
    with pytest.raises(tfc.ClosedError):
        model(X)


def test_a_bug_in_the_optimiser_is_not_swallowed(path, monkeypatch):
    monkeypatch.setattr("tfc.passes.optimize.cleanup.merge_repeats", lambda *_: unknown)  # noqa: F821
    with pytest.raises(NameError):
        tfc.load(path)


def test_the_cache(tmp_path, path, kind, monkeypatch):
    def load():
        with tfc.load(path, cache=tmp_path / "cache") as model:
            return model(X), "Mapped" in model.optimizations[-1], model.run(X, "product")["product"]

    first, hit, _ = load()
    (entry,) = (tmp_path / "cache").glob("*.tfc")
    second, hit_again, inner = load()
    assert (hit, hit_again) == (False, True) and (first == second).all()
    close(inner, X @ W)
    whole = entry.read_bytes()
    middle = len(whole) // 2
    for damaged in b"", whole[:middle], whole[:middle] + b"x" * 8 + whole[middle + 8 :]:
        entry.write_bytes(damaged)
        result, hit, _ = load()
        assert not hit and (result == first).all() and load()[1]
    write(tmp_path, kind, W * 0)
    close(load()[0], 1)
    for other in (tmp_path / "cache").iterdir():
        other.write_bytes(whole)  # Sound, but of the old weights.
    close(load()[0], 1)
    monkeypatch.setenv("TFC_CACHE", str(tmp_path / "cache"))
    assert "Mapped" in tfc.load(path).optimizations[-1]
    assert not tfc.load(path, optimize=False).optimizations


def test_several_writers_share_a_cache(tmp_path, path):
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: tfc.load(path, cache=tmp_path / "cache")(X), range(8)):
            close(result, Y)
    assert len(list((tmp_path / "cache").glob("*.tfc"))) == 1


def test_a_cache_that_cannot_be_written_warns(tmp_path, path):
    (tmp_path / "file").touch()
    with pytest.warns(tfc.ModelWarning, match="not cached"):
        close(tfc.load(path, cache=tmp_path / "file")(X), Y)
    with pytest.raises(tfc.InvalidArgumentError, match="optimize=True"):
        tfc.load(path, cache=tmp_path, optimize=False)


@pytest.mark.parametrize("name", corpus_names(expect=("runs", "needs_repair")))
def test_real_models_from_the_cache(tmp_path, name):
    case = Case(name)
    case.load(cache=tmp_path).close()
    with case.load(cache=tmp_path) as model:
        case.check(model.run(case.feed_values(), case.fetches).values())
        said = " ".join(model.optimizations)
        assert "Mapped" in said or "state of its own" in said or case.init_ops, said
        assert "could not" not in said and "some calls" not in said


@pytest.mark.skipif(sys.platform != "linux", reason="reads glibc's and Linux's counters")
@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="files then have names until closed")
def test_memory_comes_back_and_nothing_stays_on_disk(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    code = """
        import os, sys, psutil
        def load(seed):
            g = tfc.Graph()
            x = g.placeholder(tfc.float32, (None, 1024))
            for _ in range(10):
                x = g.relu(g.mat_mul(x, np.full((1024, 1024), seed, "f") * np.eye(1024, dtype="f")))
            data = g.to_bytes()
            del g, x
            model = tfc.load(data)
            del data
            assert model(np.ones((1, 1024)))[0, 0] == seed**10 and not os.listdir(sys.argv[1])
            return model
        load(1).close()
        before = psutil.Process().memory_info().rss
        for seed in range(2, 5):
            load(seed).close()
        assert psutil.Process().memory_info().rss - before < 30e6
    """
    run_python(code, scratch, env={"TMPDIR": str(scratch)})


def two_networks():
    g = tfc.Graph()
    a, b = (g.placeholder(tfc.float32, (None, 3), name=name) for name in "ab")
    factor = g.placeholder_with_default(2.0, (), name="factor")
    g.identity(a @ W[:3, :2] * factor, name="p"), g.identity(g.tanh(b @ W[:3, :4]), name="q")
    return tfc.load(g.to_bytes(), outputs=["p", "q"])


def test_other_inputs_than_the_usual_ones_get_a_program_of_their_own():
    x = X[:, :3]
    with two_networks() as model:
        assert model.required_inputs == ("a", "b")
        close(model(x, x)[0], x @ W[:3, :2] * 2)
        close(model(a=x, b=x, factor=3.0)[0], x @ W[:3, :2] * 3)
        close(model.run({"b:0": x}, "q:0")["q:0"], np.tanh(x @ W[:3, :4]))
        assert list(model.run({"b": x, "a": x}, ["q", "p"])) == ["q", "p"]
        with pytest.raises(tfc.CallError, match="need a value for 'b'"):
            model.run({"a": x})
        assert not model._own.is_imported
        with pytest.raises(tfc.CallError, match="need a value for 'b'"):
            model.run({"a": x}, "q")


def test_a_model_that_is_dropped_goes_without_a_garbage_collection(path):
    gc.disable()
    try:
        model = tfc.load(path)
        model(X), model(X)
        program = weakref.ref(model._program.optimized.program)
        del model
        assert program() is None
    finally:
        gc.enable()
