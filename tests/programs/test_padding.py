"""Padded batches, against the same model on each request alone."""

import pickle

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import PACKAGES, import_keras
from tests.programs.test_following import both_forms
from tests.programs.verdicts import verdict_of
from tests.serving.test_batching import gather
from tfc.programs.padding import Padding
from tfc.runtime.deadline import Deadline

PAD, BUCKETS = {"ids": 0, "mask": 0}, (16, 32, 64)
TABLE = np.random.default_rng(0).normal(size=(50, 16)).astype("f")


def encoder(*, heeds_mask=True, positions=100):
    """Attention of width 16, which is also a bucket and a request's length."""
    g = tfc.Graph()
    ids, mask = (g.placeholder(tfc.int32, (None, None), name=key) for key in PAD)
    places = np.linspace(0, 1, positions, dtype="f")[:, None]
    x = g.gather_v2(TABLE, ids, 0) + g.gather_v2(places, g.range(0, g.shape(ids)[1], 1), 0)
    bias = (g.cast(mask, tfc.float32)[:, None] - 1.0) * (1e9 if heeds_mask else 0.0)
    weights = g.softmax(g.batch_mat_mul_v2(x, x, adj_y=True) * 0.1 + bias, name="weights")
    tokens = g.batch_mat_mul_v2(weights, x, name="tokens")
    g.identity(tokens[:, 0], name="first"), g.identity(tokens[:, 1:], name="rest")
    g.transpose(tokens, [0, 2, 1], name="across")
    return g.to_bytes()


OUTPUTS = ["weights", "tokens", "first", "rest", "across"]


def load_encoder(**changes):
    return tfc.load(encoder(**changes), outputs=OUTPUTS)


def requests(rng, lengths):
    return [{"ids": rng.integers(1, 50, (1, n)), "mask": np.ones((1, n), int)} for n in lengths]


def of_floats(function, shape=(None, None)):
    g = tfc.Graph()
    g.identity(function(g, g.placeholder(tfc.float32, shape, name="x")), name="y")
    return tfc.load(g.to_bytes(), outputs="y")


def assert_own(model, items, results):
    for item, result in zip(items, results, strict=True):
        assert isinstance(result, dict), result
        for key, alone in model.run(item).items():
            assert (result[key].shape, result[key].dtype) == (alone.shape, alone.dtype)
            np.testing.assert_allclose(result[key], alone, atol=1e-4)


def count_refused(model, items, results):
    """All the other items have to be right."""
    refused = 0
    for item, (_, outputs, error) in zip(items, results, strict=True):
        if error is None:
            np.testing.assert_allclose(outputs["y"], model(item[None])[0], 1e-5)
        else:
            assert "changes output 'y'" in str(error)
            refused += 1
    return refused


@pytest.mark.parametrize(("buckets", "most"), [(BUCKETS, 12), (None, 6)])
def test_each_caller_gets_its_own_length(rng, buckets, most):
    model, items = load_encoder(), requests(rng, rng.integers(8, 41, 128))
    with model.batched(max_wait=0.2, pad=PAD, buckets=buckets) as batcher:
        assert_own(model, items, gather(batcher, items))
        assert batcher.batches <= most


def record_shapes(model, monkeypatch):
    shapes, run = [], model._program.run
    noting = lambda feeds, *rest: shapes.append(feeds["ids"].shape) or run(feeds, *rest)  # noqa: E731
    monkeypatch.setattr(model._program, "run", noting)
    return shapes


@pytest.mark.parametrize(("buckets", "most"), [(BUCKETS, 1.1), (None, 1.2)])
def test_waiting_calls_go_with_those_of_near_lengths(rng, monkeypatch, buckets, most):
    model, lengths = load_encoder(), rng.integers(8, 41, 128)
    shapes, items = record_shapes(model, monkeypatch), requests(rng, lengths)
    with model.batched(32, 60, check=False, pad=PAD, buckets=buckets) as batcher:
        with batcher._program.queue._changed:  # All are waiting before the first batch is taken.
            futures = [batcher._program.submit(x, None, Deadline(None)) for x in items]
        batcher._program.queue.hurry()
        results = [future.result() for future in futures]
    assert len(shapes) <= 12 and max(rows for rows, _ in shapes) <= 32
    assert sum(rows * length for rows, length in shapes) < most * lengths.sum()
    assert_own(model, items, results)


def test_run_batches_parts_many_items_by_length_and_few_not(rng, monkeypatch):
    model = load_encoder()
    shapes = record_shapes(model, monkeypatch)
    for lengths, expected in (([17, 32] * 16, {(16, 17), (16, 32)}), ([17, 32, 18], {(3, 32)})):
        items = [{k: x[0] for k, x in one.items()} for one in requests(rng, lengths)]
        for _ in range(2):  # The first round earns trust.
            shapes.clear()
            results = list(model.run_batches(items, 32, pad=PAD, buckets=BUCKETS, errors="raise"))
        assert {shape for shape in shapes if shape[0] > 1} == expected
        assert [len(result.outputs["tokens"]) for result in results] == lengths


def test_any_items_are_grouped_whole_and_within_the_limit(rng):
    for _ in range(200):
        padding = Padding({}, BUCKETS if rng.random() < 0.5 else ())
        items = list(zip(*rng.integers(1, [[200], [12]], (2, rng.integers(1, 40))), strict=True))
        batches = padding.batches(items, 8)
        assert sorted(index for batch in batches for index in batch) == list(range(len(items)))
        assert batches[0][0] == 0  # The oldest is served first.
        assert all(len(x) == 1 or sum(items[index][1] for index in x) <= 8 for x in batches)


def test_few_requests_run_twice_once_padding_is_trusted(rng, monkeypatch):
    model, runs = load_encoder(), []
    run = model._program.run
    monkeypatch.setattr(model._program, "run", lambda *given: runs.append(1) or run(*given))
    items = [{k: x[0] for k, x in one.items()} for one in requests(rng, rng.integers(8, 41, 640))]
    assert len(list(model.run_batches(items, 32, pad=PAD, errors="raise"))) == 640
    assert 20 + 640 // 40 < len(runs) < 90


def test_lengths_beyond_the_buckets_and_buckets_beyond_the_model(rng):
    model, items = load_encoder(positions=48), requests(rng, [1, 16, 17, 33, 40, 48, 49])
    for buckets in ((4, 20), BUCKETS, None):
        with model.batched(max_wait=0.05, pad=PAD, buckets=buckets) as batcher:
            *results, too_long = gather(batcher, items)
        assert_own(model, items[:-1], results)
        assert isinstance(too_long, tfc.InvalidArgumentError)


def test_run_batches_keeps_the_order(rng):
    model, items = load_encoder(), requests(rng, rng.integers(1, 80, 70))
    examples = [{key: x[0] for key, x in item.items()} for item in items]
    results = model.run_batches(examples, 32, pad=PAD, buckets=BUCKETS, errors="raise")
    assert_own(model, items, [{k: x[None] for k, x in each.outputs.items()} for each in results])


def test_two_open_axes_and_sizes_that_are_computed(rng):
    kernel = rng.normal(size=(3, 3, 1, 2)).astype("f")
    model = of_floats(
        lambda g, x: g.conv2d(x, kernel, [1, 2, 1, 1], "VALID"), (None, None, None, 1)
    )
    items = [rng.normal(size=(rng.integers(1, 3), *rng.integers(3, 12, 2), 1)) for _ in range(40)]
    with model.batched(max_wait=0.1, pad={"x": 0}) as batcher:
        assert_own(model, items, gather(batcher, items))
        assert batcher.batches < 6


def test_texts_are_padded_too():
    g = tfc.Graph()
    g.string_length(g.placeholder(tfc.string, (None, None), name="words"), name="y")
    model, items = tfc.load(g.to_bytes()), [["a" * n] * n for n in range(1, 20)]
    results = model.run_batches(items, 8, pad={"words": ""}, errors="raise")
    assert [each.outputs["y"].tolist() for each in results] == [[n] * n for n in range(1, 20)]


@pytest.mark.parametrize("buckets", [BUCKETS, None])
def test_padding_that_changes_a_result_is_refused_at_the_first_call(rng, buckets):
    with (
        load_encoder(heeds_mask=False).batched(pad=PAD, buckets=buckets) as batcher,
        pytest.raises(
            tfc.InvalidArgumentError, match=r"padding '\w+' from 5 to \d+ changes output"
        ),
    ):
        batcher.run(requests(rng, [5])[0])


@pytest.mark.parametrize("lucky", [1, 200])
@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda g, x: g.max(x, [1]), (1, 2), (-2, -1)),
        (lambda g, x: g.mean(x, [1]), (0, 0), (1, 2)),
        (lambda g, x: g.mean(g.relu(x - 1000.0), [1]), (1, 2), (2000, 3000)),
    ],
)
def test_lucky_requests_let_no_wrong_result_through(rng, lucky, function, good, bad):
    model = of_floats(function)
    with model.batched(max_wait=0.02, pad={"x": 0}, buckets=BUCKETS) as batcher:
        items = [rng.uniform(*good, (1, n)) for n in rng.integers(2, 16, lucky)]
        assert_own(model, items, gather(batcher, items))
        items = [rng.uniform(*(good, bad)[n % 2], (1, n)) for n in range(2, 15)]
        results = gather(batcher, items)
    assert_own(model, items[::2], results[::2])
    assert all("changes output 'y'" in str(error) for error in results[1::2])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("width", [1, 3])
def test_a_maximum_that_padding_seldom_wins_gives_no_wrong_result(seed, width):
    g, rng = tfc.Graph(), np.random.default_rng(seed)
    ids = g.placeholder(tfc.int32, (None, None), name="ids")
    taps = rng.normal(size=(1, width, 16, 2)).astype("f")
    features = g.conv2d(g.gather_v2(TABLE, ids, 0)[:, None], taps, [1] * 4, "VALID")
    g.max(g.relu(features), [1, 2], name="y")
    model = tfc.load(g.to_bytes())
    items = [rng.integers(1, 50, n) for n in rng.integers(100, 250, 200)]
    results = list(model.run_batches(items, 32, pad={"ids": 0}, buckets=(128, 256)))
    assert count_refused(model, items, results) < len(items)


def test_a_model_that_is_told_its_lengths_earns_trust(rng, caplog):
    g = tfc.Graph()
    x, n = g.placeholder(tfc.float32, (None, None), name="x"), g.placeholder("int32", (None,), "n")
    is_real = g.less(g.range(0, g.shape(x)[1], 1), n[:, None])
    g.max(g.select_v2(is_real, x, -1e9), [1], name="y")
    items = [{"x": rng.normal(size=n), "n": n} for n in rng.integers(20, 40, 64)]
    results = tfc.load(g.to_bytes()).run_batches(items, 32, pad={"x": 0}, errors="raise")
    found = [result.outputs["y"] for result in results]
    np.testing.assert_allclose(found, [item["x"].max() for item in items], 1e-6)
    assert not caplog.records


@pytest.mark.parametrize("check", [True, False])
def test_a_length_that_the_graph_does_not_show_is_not_guessed(check):
    model = of_floats(lambda g, x: g.gather_v2(x, g.where(g.fill(g.shape(x)[1:], 1))[:, 0], 1))
    with (
        model.batched(pad={"x": 0}, check=check) as batcher,
        pytest.raises(tfc.InvalidArgumentError, match="does not show the lengths of output 'y'"),
    ):
        batcher(np.ones((1, 3)))


def test_an_input_that_shares_the_axis_has_to_be_named():
    with pytest.raises(tfc.InvalidArgumentError, match="'mask' shares an open axis with 'ids'"):
        load_encoder().batched(pad={"ids": 0})
    g = tfc.Graph()  # Here only a run shows it.
    a, b = (g.placeholder(tfc.float32, (None, None), name=key) for key in "ab")
    g.add(a, g.reshape(b, g.shape(a)), name="y")
    item = {"a": np.ones(3), "b": np.ones(3)}
    (result,) = tfc.load(g.to_bytes()).run_batches([item], 2, pad={"a": 0})
    assert "'b' shares an open axis with 'a'" in str(result.error)


def test_an_input_with_an_axis_of_its_own_need_not_be_named(rng):
    g = tfc.Graph()
    a, b = (g.placeholder(tfc.float32, (None, None), name=key) for key in "ab")
    g.mul(a[:, :, None], b[:, None], name="y")
    model = tfc.load(g.to_bytes())
    items = [{"a": rng.random((1, n)), "b": rng.random((1, 4))} for n in range(1, 9)]
    with model.batched(8, 60, pad={"a": 0}) as batcher:
        assert_own(model, items, gather(batcher, items))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"buckets": BUCKETS}, "needs pad="),
        ({"pad": 0}, "pad is a dict"),
        ({"pad": {"idz": 0}}, "no input named 'idz'"),
        ({"pad": {**PAD, "ids": 0.5}}, "padding of input 'ids'"),
        ({"pad": {**PAD, "ids": [0, 0]}}, "one value"),
        *(({"pad": PAD, "buckets": bad}, "positive lengths") for bad in (16, (), (0,), (1.5,))),
    ],
)
def test_bad_arguments(arguments, message):
    model = load_encoder()
    with pytest.raises(tfc.Error, match=message):
        model.batched(**arguments)
    with pytest.raises(tfc.Error, match=message):
        model.run_batches([], 4, **arguments)


def test_what_cannot_be_padded():
    with pytest.raises(tfc.InvalidArgumentError, match="no open axis"):
        of_floats(lambda g, x: x * 2.0, (None, 3)).batched(pad={"x": 0})
    with pytest.raises(tfc.InvalidArgumentError, match="needs a batch_size"):
        load_encoder().run_batches([], pad=PAD)


def test_each_version_is_checked(rng, tmp_path):
    (tmp_path / "1.pb").write_bytes(encoder())
    items = requests(rng, rng.integers(8, 16, 40))
    with (
        tfc.watch(tmp_path, outputs=OUTPUTS) as live,
        live.batched(pad=PAD, buckets=BUCKETS) as batcher,
    ):
        assert_own(live, items, gather(batcher, items))
        (tmp_path / "2.pb").write_bytes(encoder(heeds_mask=False))
        assert live.refresh() == 2
        assert all("changes output" in str(error) for error in gather(batcher, items))
        (tmp_path / "3.pb").write_bytes(encoder())
        assert live.refresh() == 3
        assert_own(live, items, gather(batcher, items))


@pytest.mark.parametrize("isolated", [False, True])
def test_a_pickle_keeps_the_padding(rng, isolated):
    items = requests(rng, range(8, 16))
    with tfc.load(encoder(), outputs=OUTPUTS, isolated=isolated) as model:
        data = pickle.dumps(model.batched(8, 60, pad=PAD, buckets=BUCKETS))
        with pickle.loads(data) as batcher, batcher.model:
            assert_own(model, items, gather(batcher, items))
            assert batcher.batches == 1


def masked_by_input(keras):
    layers = keras.layers
    ids, mask = (keras.Input((None,), dtype="int32", name=key) for key in PAD)
    x = layers.Embedding(50, 8)(ids)
    x = x + layers.MultiHeadAttention(2, 4)(x, x, attention_mask=mask[:, None, :])
    return keras.Model([ids, mask], layers.Dense(3)(layers.LayerNormalization()(x)))


def masked_by_zeros(keras):
    layers, ids = keras.layers, keras.Input((None,), dtype="int32", name="ids")
    x = layers.Embedding(50, 8, mask_zero=True)(ids)
    y = layers.Add()([x, layers.MultiHeadAttention(2, 4)(x, x)])
    mean = layers.GlobalAveragePooling1D()(layers.Embedding(50, 8, mask_zero=True)(ids))
    return keras.Model(ids, [layers.Dense(3)(y), mean])


def recurrent(keras):
    layers, ids = keras.layers, keras.Input((None,), dtype="int32", name="ids")
    x = layers.Embedding(50, 8, mask_zero=True)(ids)
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x)
    return keras.Model(ids, layers.Dense(3)(layers.GRU(3, return_sequences=True)(x)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("build", [masked_by_input, masked_by_zeros, recurrent])
def test_keras_networks_with_masks(rng, package, build, tmp_path):
    keras = import_keras(package)
    for model in both_forms(keras, build(keras), tmp_path):
        verdict = verdict_of(model)
        assert verdict.kind == "independent", (model.path, verdict.reason)
        items = [{k: one[k] for k in model.inputs} for one in requests(rng, range(1, 17))]
        with model.batched(16, 60, pad=dict.fromkeys(model.inputs, 0)) as batcher:
            assert_own(model, items, gather(batcher, items))


@pytest.mark.parametrize("barred", [1, 15])
@pytest.mark.parametrize("bar", [-1e2, -1e4, -1e9, -np.inf])
def test_a_barred_logit_hides_no_change_in_the_others(rng, bar, barred):
    bias = np.float32([bar] * barred + [0] * (16 - barred))
    model = of_floats(lambda g, x: g.mean(x, [1]) + bias, (None, None, 16))
    items = [rng.normal(size=(n, 16)) for n in rng.integers(3, 17, 64)]
    results = model.run_batches(items, 16, pad={"x": 0}, buckets=(8, 16))
    assert 0 < count_refused(model, items, results) < len(items)


def test_windows_that_start_by_the_length_are_always_compared(rng):
    def strided(g, x):  # Of the lengths from 3 to 128, only 65 and 66 move the taps.
        x = g.max_pool(x[:, None], [1, 1, 1, 1], [1, 1, 2, 1], "VALID")
        return g.conv2d(x, np.ones((1, 3, 1, 1), "f"), [1, 1, 32, 1], "SAME")[:, 0]

    model = of_floats(strided, (None, None, 1))
    lengths = [*rng.integers(40, 60, 32), *rng.integers(80, 90, 32), 65, *[75] * 15]
    items = [rng.uniform(1, 2, (n, 1)) for n in lengths]
    for item in items:
        item[1:3, 0] = 1, 2  # No item has a new extreme.
        item[-16:] *= 0  # Nor does the end, where padding comes, matter.
    results = model.run_batches(items, 16, pad={"x": 0})
    assert count_refused(model, items, results) < len(items)
