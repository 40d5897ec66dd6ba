"""Calling a model: by position, by key, in batches, from threads and from asyncio."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfc
from tests.models.builders import WEIGHTS, X, Y, dense_graph


@pytest.fixture
def model():
    with tfc.load(dense_graph().to_bytes()) as loaded:
        yield loaded


def counter():
    g = tfc.Graph()
    total = g.variable(0.0, name="total")
    with g.control_dependencies(total.assign_add(g.placeholder(tfc.float32, (), name="x"))):
        g.identity(total, name="y")
    g.initializer()
    return tfc.load(g.to_bytes(), outputs="y", init_ops="init")


def endless():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (), name="x")
    g.identity(g.while_loop(lambda v: v > 0, lambda v: (v * 1.0,), (x,))[0], name="y")
    return tfc.load(g.to_bytes(), outputs="y")


def test_every_way_to_call(model):
    for result in (
        *(model(X), model(x=X), model(X.tolist()), model(X.astype(">f8"))),
        *(model.run({"x": X})["y"], model.run({"x:0": X})["y"], model.run(X)["y"]),
    ):
        np.testing.assert_array_equal(result, Y)
    assert list(model.run({"x": X}, outputs=["product:0", "x"])) == ["product:0", "x"]


@pytest.mark.parametrize(
    ("call", "kind", "says"),
    [
        (lambda m: m.run({"xx": X}), KeyError, r"Did you mean 'x' \(float32, \[\?, 3\]\)"),
        (lambda m: m.run({"x": X}, outputs="prodcut"), KeyError, "Did you mean 'product'"),
        (lambda m: m(X[0]), ValueError, r"input 'x' must have shape \[\?, 3\].*batch axis"),
        (lambda m: m(X + 1j), TypeError, "input 'x' must be float32"),
        (lambda m: m(X, X), TypeError, "takes 1 inputs"),
        (lambda m: m(), TypeError, "need a value for 'x'"),
        (lambda m: m(X, x=X), ValueError, "fed twice"),
        (lambda m: m.run({"x": X}, timeout=-1), ValueError, "positive number"),
    ],
)
def test_mistakes(model, call, kind, says):
    with pytest.raises(kind, match=says) as caught:
        call(model)
    assert isinstance(caught.value, tfc.Error)
    np.testing.assert_array_equal(model(X), Y)


def test_closed(model):
    model(X)
    model.close()
    for call in (model, model.run, model.warm_up):
        with pytest.raises(tfc.ClosedError):
            call(X)


def test_each_thread_gets_its_own_results_and_errors(g):
    g.gather_v2(np.arange(100) * 3, g.placeholder(tfc.int32, (None,), name="at"), 0)
    model = tfc.load(g.to_bytes())

    def work(start):
        for i in range(300):
            if i % 10 == 9:
                with pytest.raises(tfc.InvalidArgumentError, match=f"= {1000 + start} is not in"):
                    model([1000 + start])
            else:
                at = np.full(1 + i % 3, start, np.int32)
                assert model(at).tolist() == (at * 3).tolist()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_timeout_leaves_the_model_usable():
    model = endless()
    with pytest.raises(TimeoutError):
        model.run({"x": 1.0}, timeout=0.05)
    assert model(-1.0) == -1


def test_the_event_loop_goes_on_during_a_run_and_close_cancels_it():
    model = endless()

    async def main():
        stuck = asyncio.ensure_future(model.run_async({"x": 1.0}))
        await asyncio.sleep(0.2)
        results = await asyncio.gather(*(model.run_async(-float(i)) for i in range(50)))
        assert [result["y"] for result in results] == [-i for i in range(50)]
        assert not stuck.done()
        model.close()
        with pytest.raises(tfc.CancelledError):
            await stuck

    asyncio.run(main())


def test_neither_warming_up_nor_tuning_touches_state():
    model = counter()
    model.warm_up()
    model.warm_up({"x": 100.0})
    assert [model(1.0) for _ in range(40)] == list(range(1, 41))


def test_warm_up_makes_up_no_values_for_a_loop(g):
    x = g.placeholder(tfc.float32, (), name="x")
    g.identity(g.while_loop(lambda v: v < 1, lambda v: (v * 2.0,), (x,))[0], name="y")
    model = tfc.load(g.to_bytes(), outputs="y")
    model.warm_up()
    assert model(0.75) == 1.5


def test_batches_are_lazy(model):
    stream = (np.full(3, i, "f") for i in itertools.count())
    results = list(itertools.islice(model.run_batches(stream, batch_size=4), 6))
    assert [result.index for result in results] == list(range(6))
    np.testing.assert_array_equal(results[5].outputs["y"], 5 * WEIGHTS.sum(0))
    assert next(stream)[0] == 8


@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_a_bad_item_spoils_no_other(g, batch_size):
    g.check_numerics(g.placeholder(tfc.float32, name="x"), "input", name="y")
    model = tfc.load(g.to_bytes())
    items = ["1", "nan", "3", "four", "5"]
    results = list(model.run_batches(items, batch_size, read=float))
    assert [r.outputs and r.outputs["y"] for r in results] == [1, None, 3, None, 5]
    assert [type(r.error) for r in results[1::2]] == [tfc.InvalidArgumentError, ValueError]
    with pytest.raises(tfc.InvalidArgumentError):
        list(model.run_batches(items, batch_size, read=float, errors="raise"))


def test_pytorch_tensors_are_feeds(model):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X)
    for value in (x, x.clone().requires_grad_(), x.bfloat16(), x.repeat(1, 1).T.T):
        np.testing.assert_array_equal(model(value), Y)


def test_batches_stop_at_a_closed_model():
    model = tfc.load(dense_graph().to_bytes())
    model.close()
    with pytest.raises(tfc.ClosedError):
        list(model.run_batches([X[0]], batch_size=2))
