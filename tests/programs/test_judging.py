"""One rule for every way of batching: no row changes another's result."""

import asyncio
import pickle

import numpy as np
import pytest

import tfc
from tests.programs.verdicts import check_own_results
from tests.serving.models import scaling
from tfc.programs.trial import agree, difference

X = np.arange(18, dtype="f").reshape(6, 3) ** 2


def graph(function, shape=(None, 3)):
    g = tfc.Graph()
    g.identity(function(g, g.placeholder(tfc.float32, shape, name="x")), name="y")
    return g.to_bytes()


def centred(g, x):
    return x - g.mean(x, [0, 1])


def opaque(function):
    """Hide the rows from the analysis, behind an op that it has no rule for."""
    return lambda g, x: function(g, g.bitcast(g.bitcast(x, tfc.int32), tfc.float32))


def answers(batcher, rows=X):
    async def main():
        return await asyncio.gather(*(batcher.run_async(row[None]) for row in rows))

    return asyncio.run(main())


def ys(batcher, rows=X):
    return np.concatenate([each["y"] for each in answers(batcher, rows)])


CENTRED = X - X.mean(1, keepdims=True)


@pytest.mark.parametrize("isolated", [False, True])
def test_dependent_rows_are_refused_or_run_singly(isolated):
    with tfc.load(graph(centred), isolated=isolated) as model:
        with pytest.raises(tfc.InvalidArgumentError, match=r"depends on the other rows.*Mean"):
            model.batched()
        check_own_results(model, X)


def test_an_unknown_rank_is_judged_on_the_calls(caplog):
    with tfc.load(graph(centred, None)).batched(6, max_wait=60) as batcher:
        np.testing.assert_allclose(ys(batcher), CENTRED, rtol=1e-4)
        np.testing.assert_allclose(ys(pickle.loads(pickle.dumps(batcher))), CENTRED, rtol=1e-4)
    assert "singly, since the Mean op" in caplog.text


def test_check_can_be_turned_off():
    with tfc.load(graph(centred)).batched(6, max_wait=60, check=False) as batcher:
        for front in (batcher, pickle.loads(pickle.dumps(batcher))):
            np.testing.assert_allclose(ys(front), X - X.mean(), rtol=1e-5)


@pytest.mark.parametrize("isolated", [False, True])
def test_each_version_is_judged(tmp_path, isolated):
    (tmp_path / "1.pb").write_bytes(scaling())
    with tfc.watch(tmp_path, 3600, isolated=isolated) as live, live.batched(6, 60) as batcher:
        stream = live.run_batches(np.tile(X, (2, 1)), 6, errors="raise")
        assert [next(stream).outputs["y"][1] for _ in X] == (2 * X[:, 1]).tolist()
        for version, data, expected, runs in (
            (2, graph(centred), CENTRED, 6),
            (3, scaling(3.0), 3 * X, 7),
        ):
            (tmp_path / f"{version}.pb").write_bytes(data)
            assert live.refresh() == version
            np.testing.assert_allclose(ys(batcher), expected, rtol=1e-4)
            assert batcher.batches == runs
            if version == 2:
                np.testing.assert_allclose([r.outputs["y"] for r in stream], CENTRED, rtol=1e-4)


def test_a_version_that_arrives_between_the_verdict_and_the_run(tmp_path):
    (tmp_path / "1.pb").write_bytes(scaling())
    with tfc.watch(tmp_path, 3600) as live, live.batched(6, 60) as batcher:

        def swap_first(*arguments):
            del program.run
            (tmp_path / "2.pb").write_bytes(graph(centred))
            live.refresh()
            return program.run(*arguments)

        program = live._program
        program.run = swap_first
        np.testing.assert_allclose(ys(batcher), CENTRED, rtol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        centred,
        lambda g, x: x / g.maximum(g.max(x, [0, 1]), 100.0),  # Only larger rows show it.
        lambda g, x: x - g.minimum(g.min(x, [0, 1]), 0.0),  # Only negative rows.
        lambda g, x: x * g.cast(g.shape(x)[0] > 2, tfc.float32),  # Only more rows.
    ],
)
def test_a_trial_finds_what_equal_requests_hide(function):
    model = tfc.load(graph(opaque(function)))
    with model.batched(2, max_wait=60) as batcher:
        ys(batcher, X[[0, 0]])
        assert batcher.batches == 2
    check_own_results(model, X - 50)


def test_a_trial_finds_padding_to_a_neighbours_length(g):
    x = g.placeholder(tfc.string, (None,), name="x")
    words = g.string_split_v2(x, " ")
    g.fill(g.shape(x), words[2][1], name="y")
    model = tfc.load(g.to_bytes(), outputs="y")
    found = model.run_batches(["a", "b", "c d", "e"], 2, errors="raise")
    assert [result.outputs["y"] for result in found] == [1, 1, 2, 1]


def test_rows_that_pass_a_trial_are_joined():
    with tfc.load(graph(opaque(lambda g, x: x * 2.0))).batched(6, max_wait=60) as batcher:
        for _ in range(5):
            assert ys(batcher).tolist() == (2 * X).tolist()
        assert batcher.batches == 5


@pytest.mark.parametrize("declared", [4, None])
@pytest.mark.parametrize("hide", [lambda function: function, opaque])
@pytest.mark.parametrize(
    "function", [centred, lambda g, x: x + np.arange(4, dtype="f")[:, None] * 1e-9 * x**4]
)
def test_a_fixed_batch_is_not_filled_with_rows_that_count(declared, hide, function):
    data = graph(lambda g, x: hide(function)(g, g.reshape(x, [4, 3])), (declared, 3))
    results = list(tfc.load(data).run_batches(X, 4))
    assert all("exactly 4 rows" in str(result.error) for result in results)


def test_a_model_with_state_sees_each_item_alone(g):
    x, calls = g.placeholder(tfc.float32, (None, 3), name="x"), g.variable(np.float32(0))
    with g.control_dependencies([calls.assign_add(1.0)]):
        g.mul(g.ones_like(x), calls.read(), name="y")
    start = g.initializer()
    model = tfc.load(g.to_bytes(), outputs="y", init_ops=[start.name])
    assert [r.outputs["y"][0] for r in model.run_batches(X, 4)] == [1, 2, 3, 4, 5, 6]
    with model.batched(6, max_wait=60) as batcher:
        assert ys(batcher)[:, 0].tolist() == [7, 8, 9, 10, 11, 12]


@pytest.mark.parametrize("count", [1, 3, 6])
def test_an_output_that_no_row_changes_is_given_whole(g, count):
    g.mul(g.placeholder(tfc.float32, (None, 3), name="x"), 2.0, name="y")
    g.identity(g.constant([b"a", b"b", b"c"]), name="classes")
    model = tfc.load(g.to_bytes(), outputs=["y", "classes"])
    with model.batched(count, max_wait=60) as batcher:
        results = [*answers(batcher), *(r.outputs for r in model.run_batches(X, count))]
        assert batcher.batches == 6 // count
    assert [each["classes"].tolist() for each in results] == [[b"a", b"b", b"c"]] * 12


@pytest.mark.parametrize(("dtype", "noise"), [("f", 1e-6), ("e", 1e-3)])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_rounding_is_told_from_change_at_any_scale(rng, scale, dtype, noise):
    x = rng.normal(0, scale, 4000)
    rounded = x + rng.normal(0, scale * noise, x.shape)
    assert difference({"y": x.astype(dtype)}, {"y": rounded.astype(dtype)}) is None
    rounded[7] += scale
    assert difference({"y": x.astype(dtype)}, {"y": rounded.astype(dtype)}) == "y"


def test_large_entries_excuse_no_change_in_small_ones():
    assert not agree(np.float32([600, 450, 0.9]), np.float32([600, 450, 0.7]))
    assert not agree(np.float32([-1e9, 0.5, np.nan]), np.float32([-1e9, 0.4, np.nan]))
    assert agree(np.float32([5, 1e-7, np.inf, np.nan]), np.float32([5, -2e-7, np.inf, np.nan]))
    assert not agree(np.float32([1]), np.float32([1.0015]))
    assert not agree(np.float16([1]), np.float16([1.01]))
