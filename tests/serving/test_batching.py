import asyncio
import gc
import time
import weakref

import numpy as np
import pytest

import tfc
from tests.serving.models import FOREVER, ONES, in_thread, lookup, scaling, spinning, until

HOUR = 3600


def gather(batcher, items, **keywords):
    async def main():
        calls = (batcher.run_async(item, **keywords) for item in items)
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(main())


def model_of(function, shape=(None, 3)):
    g = tfc.Graph()
    g.identity(function(g, g.placeholder(tfc.float32, shape, name="x")), name="y")
    return tfc.load(g.to_bytes(), outputs="y")


def test_threads_and_coroutines_share_a_batch():
    with tfc.load(scaling()).batched(8, max_wait=HOUR) as batcher:
        threads = [in_thread(batcher, ONES * i) for i in range(4)]
        awaited = gather(batcher, [ONES * i for i in range(4, 8)])
        results = [each.result(30) for each in threads] + [each["y"] for each in awaited]
        assert [y.tolist() for y in results] == [[[2 * i] * 3] for i in range(8)]
        assert batcher.batches == 1 and all(y.base is None for y in results)


def test_each_caller_gets_its_own_rows(rng):
    """Seeded mixtures of sizes, widths and flags, against the model itself."""
    g = tfc.Graph()
    x, scale = g.placeholder(tfc.float32, (None, None), name="x"), g.placeholder(tfc.float32, ())
    g.mul(x, scale), g.sum(x, [1])
    model = tfc.load(g.to_bytes())
    items = [
        (rng.integers(9, size=(rng.integers(0, 12), rng.integers(1, 4))), rng.integers(2))
        for _ in range(300)
    ]
    with model.batched(8, max_wait=0.05) as batcher:
        for item, result in zip(items, gather(batcher, items), strict=True):
            np.testing.assert_equal(result, model.run(item))
        assert batcher.batches < len(items)


def test_a_batch_is_never_larger_than_the_limit():
    model = model_of(lambda g, x: x * 0.0 + g.cast(g.shape(x)[0], tfc.float32))
    with model.batched(5, max_wait=0.05, check=False) as batcher:
        sizes = [r["y"][0, 0] for r in gather(batcher, [np.ones((n, 3)) for n in (2, 2, 2, 2, 9)])]
    assert sizes == [4, 4, 4, 4, 9]


def test_a_bad_request_does_not_fail_its_neighbours():
    ids = [[1], [99], [2, 3], [[1]], [4], [-1], ["a"], [5]]
    with tfc.load(lookup()).batched(7, max_wait=0.2) as batcher:
        results = gather(batcher, ids)
    good = {i: r["y"].tolist() for i, r in enumerate(results) if isinstance(r, dict)}
    assert good == {0: [10], 2: [20, 30], 4: [40], 7: [50]}
    assert "99" in str(results[1]) and "-1" in str(results[5])


def test_an_endless_request_does_not_fail_its_neighbours():
    with tfc.load(spinning()) as model, model.batched(2, max_wait=HOUR) as batcher:
        good = in_thread(batcher, [3.0])
        with pytest.raises(tfc.DeadlineExceededError):
            batcher.run(FOREVER, timeout=0.5)
        assert good.result(30).tolist() == [3]


def test_a_full_queue_refuses_at_once_and_expired_calls_make_room():
    with tfc.load(scaling()).batched(100, max_wait=HOUR, max_queue=3) as batcher:
        errors = gather(batcher, [ONES] * 5, timeout=0.05)
        expected = [tfc.DeadlineExceededError] * 3 + [tfc.ResourceExhaustedError] * 2
        assert list(map(type, errors)) == expected
        assert (batcher.waiting, batcher.batches) == (0, 0)


@pytest.mark.parametrize("max_wait", [0, 0.05])
def test_a_lone_caller_is_answered(max_wait):
    with tfc.load(scaling()).batched(max_wait=max_wait) as batcher:
        start = time.monotonic()
        assert batcher.run(ONES, timeout=30)["y"].sum() == 6
        assert time.monotonic() - start >= max_wait


@pytest.mark.parametrize("wait", [False, True])
def test_closing(wait):
    model = tfc.load(scaling())
    batcher = model.batched(max_wait=HOUR)
    call = in_thread(batcher, ONES)
    until(lambda: batcher.waiting)
    batcher.close(wait=wait)
    if wait:
        assert call.result(30).sum() == 6
    else:
        assert isinstance(call.exception(30), tfc.CancelledError)
    assert model(ONES).sum() == 6


def test_closing_the_model_fails_the_calls():
    batcher = tfc.load(scaling()).batched()
    batcher.model.close()
    with pytest.raises(tfc.ClosedError):
        batcher(ONES)


def test_a_dropped_batcher_frees_its_model():
    batcher = tfc.load(scaling()).batched()
    batcher(ONES)
    model = weakref.ref(batcher.model)
    del batcher
    until(lambda: gc.collect() is None or model() is None)


@pytest.mark.parametrize(
    ("function", "shape", "text"),
    [
        (lambda g, x: g.sum(x, [0, 1]), (None, 3), "no batch axis"),
        (lambda g, x: g.sum(x, [0]), (None, 3), "no batch axis"),
        (lambda g, x: x * 2.0, (1, 3), "no batch axis"),
        (lambda g, x: g.reshape(x, [-1]), (None, 3), "no batch axis"),
        (lambda g, x: g.transpose(x, [1, 0]), (None, None), "no batch axis"),
        (lambda g, x: x - g.mean(x, [0]), (None, 3), "depends on the other rows"),
        (lambda g, x: g.cumsum(x, 0), (None, 3), "depends on the other rows"),
    ],
)
def test_models_that_cannot_be_batched(function, shape, text):
    with pytest.raises(tfc.InvalidArgumentError, match=text):
        model_of(function, shape).batched()


def test_random_results_are_not_taken_for_mixed_rows():
    noisy = model_of(lambda g, x: x + g.random_uniform(g.shape(x), tfc.float32))
    assert noisy.batched()(ONES).shape == (1, 3)


def test_a_missing_batch_axis_that_shows_only_in_a_run():
    with model_of(lambda g, x: g.sum(x, [0]), None).batched(max_wait=0.05) as batcher:
        errors = gather(batcher, [ONES] * 2)
        assert all("no batch axis" in str(error) for error in errors)
        # Three calls of three columns would fit by chance.
        assert all("no batch axis" in str(error) for error in gather(batcher, [ONES] * 3))


@pytest.mark.parametrize(
    "keywords", [{"max_batch_size": 0}, {"max_queue": 1.5}, {"max_wait": -1}, {"max_wait": None}]
)
def test_bad_settings(keywords):
    with pytest.raises(tfc.InvalidArgumentError, match=next(iter(keywords))):
        tfc.load(scaling()).batched(**keywords)
