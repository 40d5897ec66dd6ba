"""A batcher, a watcher and an isolated model are called as a Model is."""

import asyncio
import pickle

import numpy as np
import pytest

import tfc

X = np.array([[1, 2, 3], [4, 5, 6]], "f")
WORDS = np.array([b"a\0", b"b"], object)


def graph():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, 3), name="x")
    words = g.placeholder(tfc.string, (None,), name="words")
    scale = g.placeholder_with_default(g.constant(2.0), (), name="scale")
    g.add_v2(g.mul(x, scale, name="inner"), 1.0, name="y")
    g.string_join([words, words], name="twice")
    return g.to_bytes()


@pytest.fixture(scope="module", params=["plain", "batched", "watched", "isolated", "all"])
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    (folder / "4.pb").write_bytes(graph())
    kind = request.param
    ends = {"inputs": ["x", "words", "scale"], "outputs": ["y", "twice"]}
    ends["isolated"] = kind in ("isolated", "all")
    opened = tfc.watch(folder, **ends) if kind in ("watched", "all") else tfc.load(folder, **ends)
    with opened, opened.batched() if kind in ("batched", "all") else opened as front:
        yield front
    assert front.closed and "closed" in repr(front)
    for call in (front, front.run, front.warm_up, lambda x: asyncio.run(front.run_async(x))):
        with pytest.raises(tfc.ClosedError):
            call(X)


def test_description(model):
    assert list(model.inputs) == ["x", "words", "scale"] and list(model.outputs) == ["y", "twice"]
    assert model.inputs["x"] == tfc.TensorSpec("x", tfc.float32, (None, 3))
    assert model.required_inputs == ("x", "words")
    assert model.version == 4 and model.path.endswith("4.pb") and "'twice'" in repr(model)


def test_ways_to_call(model):
    model.warm_up()
    model.warm_up((X, WORDS))
    feeds = {"words": ["a\0", "b"], "x": X.tolist()}
    for y, twice in (
        model(X, WORDS),
        model(np.asfortranarray(X, "d"), words=WORDS),
        model(X, WORDS, 2),
        model.run(feeds).values(),
        model.run((X, WORDS), timeout=30).values(),
        asyncio.run(model.run_async(feeds, timeout=30)).values(),
    ):
        assert y.tolist() == (X * 2 + 1).tolist() and y.flags.writeable
        assert twice.tolist() == [b"a\0a\0", b"bb"]
    assert model(X, WORDS, scale=0)[0].tolist() == np.ones((2, 3)).tolist()


def test_inner_tensors(model):
    assert model.run({"inner": [[1, 2, 3]]}, "y")["y"].tolist() == [[2, 3, 4]]
    assert model.run({"x": X}, ["inner"])["inner"].tolist() == (X * 2).tolist()


def test_run_batches(model):
    items = [(X[0], "a"), ([1, 2], "b"), (X[1], "c")]
    first, bad, last = model.run_batches(items, batch_size=3)
    assert first.outputs["y"].tolist() == [3, 5, 7] and last.outputs["twice"] == b"cc"
    assert isinstance(bad.error, tfc.InvalidArgumentError)


def test_mistakes(model):
    for error, text, call in (
        (tfc.InvalidArgumentError, "must have shape", lambda: model(X[0], WORDS)),
        (tfc.ConversionError, "'x'", lambda: model([["a"] * 3], WORDS)),
        (tfc.CallError, "need a value for 'words'", lambda: model(X)),
        (tfc.CallError, "takes 3 inputs", lambda: model(1, 2, 3, 4)),
        (tfc.InvalidArgumentError, "fed twice", lambda: model(X, WORDS, 1, x=X)),
        (tfc.NotFoundError, "Did you mean 'words'", lambda: model(X, word=WORDS)),
        (tfc.NotFoundError, "no output", lambda: model.run((X, WORDS), "z")),
    ):
        with pytest.raises(error, match=text):
            call()


def test_dlpack_feeds(model):
    class Foreign:
        __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

    assert model(Foreign(), WORDS)[0].tolist() == (X * 2 + 1).tolist()


def test_pickling(model):
    with pickle.loads(pickle.dumps(model)) as copy:
        assert copy.version == 4 and copy(X, WORDS)[0].tolist() == (X * 2 + 1).tolist()
