"""Recurrent loops run on our kernels if they are proved to be a cell, and only then."""

import os
import pickle

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import PACKAGES, import_keras, model_of, save, values
from tests.passes.lower.staging import assert_same, compare, needs_litert
from tests.support import python_tensorflow, run_python
from tfc.graph import nest
from tfc.native import recurrent

pytestmark = [needs_litert, pytest.mark.filterwarnings("ignore:Layer .* with a mask attached")]
ACTIVATIONS = ["tanh", "relu", "elu", "selu", "swish", "softsign", "linear", "sigmoid"]
GATES = ["sigmoid", "hard_sigmoid", "softsign", "tanh"]
SEEDS = range(*map(int, os.environ.get("TFC_RECURRENT_SEEDS", "0 3").split()))


def engines(model):
    return [stage.engine for stage in model.stages]


def export(model, folder):
    if type(model).__module__.startswith("tf_keras"):
        model.save(str(folder / "saved"), include_optimizer=False)
    else:
        model.export(str(folder / "saved"), verbose=False)
    return folder / "saved"


def padded(batch, steps, features, seed=0):
    """Sequences with steps of zeros anywhere, and one that has no others."""
    x = values(batch, steps, features, seed=seed)
    x[np.random.default_rng(seed).random((batch, steps)) < 0.3] = 0
    x[2:3] = 0
    return x


def random_model(keras, seed):
    """Return a model of one or two recurrent layers, and feeds for it."""
    rng, layers = np.random.default_rng(seed), keras.layers

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def layer(**options):
        options |= {
            "use_bias": pick(True, True, False),
            "go_backwards": pick(False, False, not merge),
        }
        if pick(False, True):
            options["activation"] = pick(*ACTIVATIONS)
            options |= {} if kind == "SimpleRNN" else {"recurrent_activation": pick(*GATES)}
        if kind == "GRU":
            options["reset_after"] = pick(True, False)
        if kind != "SimpleRNN" and keras.__name__ == "tf_keras":
            options |= {"dropout": pick(0, 0.1), "recurrent_dropout": pick(0, 0, 0.1)}
        made = getattr(layers, kind)(units, **options)
        return layers.Bidirectional(made, merge_mode=merge) if merge else made

    kind, units = pick("LSTM", "LSTM", "GRU", "GRU", "SimpleRNN"), pick(1, 3, 9)
    merge, masks, starts = pick(None, None, "concat", "sum"), pick(True, False), pick(0, 0, 1)
    x = padded(4, pick(1, 5, 5), pick(1, 3, 3), seed)
    count = starts * (2 if kind == "LSTM" else 1) * (2 if merge else 1)
    feeds = [x, *(values(4, units, seed=seed + i) for i in range(count))]

    def function(x, *state):
        x = layers.Masking()(x) if masks else x
        if pick(False, False, True):
            x = layer(return_sequences=True)(x)
        flags = ("return_sequences", "return_state", "zero_output_for_mask")
        last = layer(**{flag: pick(True, False) for flag in flags})
        return last(x, initial_state=list(state)) if state else last(x)

    shapes = [(pick(None, x.shape[1]), x.shape[2]), *[(units,)] * count]
    return model_of(keras, function, *feeds, shapes=shapes), feeds


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("package", PACKAGES)
def test_random_layers_give_what_keras_does(package, seed, tmp_path):
    keras = import_keras(package)
    model, feeds = random_model(keras, seed + 1000 * PACKAGES.index(package))
    tensors = [python_tensorflow().constant(x) for x in feeds]
    expected = nest.flatten(model(tensors if len(feeds) > 1 else tensors[0], training=False))
    with tfc.load(save(model, tmp_path, "h5")) as loaded:
        assert "kernel" in engines(loaded) and "tensorflow" not in engines(loaded), loaded.stages
        for pair in zip(nest.flatten(loaded(*feeds)), expected, strict=True):
            assert_same(*pair, 1e-4)
    path = export(model, tmp_path)
    with tfc.load(path) as loaded, tfc.load(path, optimize=False) as plain:
        assert "kernel" in engines(loaded) and "tensorflow" not in engines(loaded), loaded.stages
        fed = {
            key: feeds[0] if len(spec.shape) == 3 else feeds[i % (len(feeds) - 1) + 1]
            for i, (key, spec) in enumerate(loaded.inputs.items())
        }
        for pair in zip(*(nest.flatten(x(**fed)) for x in (loaded, plain)), strict=True):
            assert_same(*pair, 1e-4)


@pytest.fixture(scope="module")
def two_ways(tmp_path_factory):
    """The path of a Bidirectional LSTM, an input and Keras's output."""
    keras, x = import_keras("keras"), values(3, 6, 4)
    layer = keras.layers.Bidirectional(keras.layers.LSTM(5, return_sequences=True))
    model = model_of(keras, layer, x, shapes=[(None, 4)])
    return save(model, tmp_path_factory.mktemp("two_ways"), "keras"), x, model(x).numpy()


def test_both_directions_are_one_call_and_the_graph_keeps_its_loops(two_ways):
    path, x, y = two_ways
    with tfc.load(path, threads=2) as model:
        assert [(stage.engine, stage.ops) for stage in model.stages] == [("kernel", 1)]
        assert_same(model(x), y)
        assert_same(model(x.astype(float)[::-1]), y[::-1])
        assert_same(pickle.loads(pickle.dumps(model))(x), y)
        assert sum("While" in node.op for node in model.graph.to_graph_def().node) == 2
        assert model(x[:0]).shape == (0, 6, 10)
        assert model(x[:, :0]).shape == (3, 0, 10)
        with pytest.raises(tfc.InvalidArgumentError, match=r"input .*\[3, 6, 2\]"):
            model(x[..., :2])
        profile = model.profile(x)
        assert [op.type for op in profile.ops] == ["LSTM"]
    with pytest.raises(tfc.ClosedError):
        model(x)


def test_xla_keeps_the_loops(two_ways):
    with tfc.load(two_ways[0], options=tfc.SessionOptions(xla=True)) as model:
        assert engines(model) == ["tensorflow"]


def test_a_long_call_stops_at_its_deadline(two_ways, monkeypatch):
    monkeypatch.setattr(recurrent, "_SUMS_AT_ONCE", 1)
    with tfc.load(two_ways[0]) as model, pytest.raises(tfc.DeadlineExceededError):
        model.run(np.zeros((1, 10**7, 4), np.float32), timeout=0.01)


def test_from_the_cache_it_needs_no_libtensorflow_and_works_after_a_fork(two_ways, tmp_path):
    path, x, y = two_ways
    tfc.load(path, cache=tmp_path / "cache").close()
    np.savez(tmp_path / "example.npz", x=x, y=y)
    code = """
import os, sys
model = tfc.load(sys.argv[1], cache=sys.argv[2] + "/cache")
example = np.load(sys.argv[2] + "/example.npz")
x, y = np.tile(example["x"], (500, 1, 1)), np.tile(example["y"], (500, 1, 1))
assert np.allclose(model(x), y, atol=1e-5)
if not os.fork():
    os._exit(int(not np.allclose(model(x), y, atol=1e-5)))
assert os.wait()[1] == 0
assert "libtensorflow" not in open("/proc/self/maps").read()
"""
    run_python(code, path, tmp_path)


def test_export_names_the_loop(two_ways, tmp_path):
    with tfc.load(two_ways[0]) as model, pytest.raises(tfc.UnimplementedError, match="While"):
        tfc.export_tflite(model, tmp_path / "net.tflite")


def test_a_saved_loop_that_fails_without_steps_still_does(tmp_path):
    keras, x = import_keras("tf_keras"), values(2, 3, 4)
    path = export(model_of(keras, keras.layers.GRU(2), x, shapes=[(None, 4)]), tmp_path)
    for optimize in (False, True):
        with tfc.load(path, optimize=optimize) as model, pytest.raises(tfc.InvalidArgumentError):
            model(x[:, :0])


@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize("masked", ["state", "zero", "previous"])
def test_a_run_in_pieces_has_the_same_bits(masked, sequences, monkeypatch):
    cell = recurrent.Cell("lstm", values(3, 8), values(2, 8, seed=1))
    x, state = padded(5, 7, 3), [values(5, 2, seed=i) for i in range(4)]

    def run():
        options = {"masked": masked, "return_sequences": sequences}
        return recurrent.run_both_ways(cell, cell, x, x.any(2), state, **options)

    whole = run()
    monkeypatch.setattr(recurrent, "_SUMS_AT_ONCE", 2 * 5 * 2 * cell.columns * 5)
    np.testing.assert_equal(tuple(run()), tuple(whole))


def lstm_loop(change, dtype=tfc.float32):
    """An LSTM that is written out op by op, with one thing changed."""
    g = tfc.Graph()
    x, start = g.placeholder(dtype, [None, None, 3]), g.placeholder(dtype, [None, 2])
    steps = g.shape(x)[0]
    inputs = g.tensor_list_from_tensor(x, [-1, 3])
    kernel, recurrent_kernel = (values(n, 8, seed=n).astype(dtype.numpy) for n in (3, 2))

    def body(i, h, c, outputs):
        at = {"first_input": 0, "backwards": steps - 1 - i}.get(change, i)
        item = g.tensor_list_get_item(inputs, at, [-1, 3], dtype)
        total = g.mat_mul(c if change == "feeds_memory" else h, recurrent_kernel)
        total += g.mat_mul(item, kernel)
        gates = g.split(1, total * 2 if change == "scaled" else total, 4)
        write, keep, candidate, show = gates[::-1] if change == "other_order" else gates
        keep = g.sigmoid({"peephole": keep + c, "forget_bias": keep + 1}.get(change, keep))
        write = g.tanh(write) if change == "mixed_gates" else g.sigmoid(write)
        new = keep * (h if change == "keeps_output" else c) + write * g.tanh(candidate)
        new = g.maximum(new, -0.1) if change == "clipped" else new
        output = g.sigmoid(show) * g.tanh(c if change == "old_memory" else new)
        written = {"writes_memory": new, "writes_old": h}.get(change, output)
        outputs = g.tensor_list_set_item(outputs, i, written)
        return i + (2 if change == "skips" else 1), output, new, outputs

    outputs = g.tensor_list_reserve(g.shape(start), steps, dtype)
    first, limit = int(change == "starts_late"), steps - 1 if change == "stops_early" else steps
    ends = g.while_loop(lambda i, *_: i < limit, body, [first, start, start * 2, outputs])
    y = g.tensor_list_stack(ends[3], g.shape(start), dtype)
    if change == "shares_a_run":  # A list ties what comes before the loop to what follows.
        y = g.tensor_list_stack(
            g.tensor_list_push_back(inputs, g.pad(ends[1], [[0, 0], [0, 1]])), [-1, 3], dtype
        )
    feeds = [values(5, 4, 3).astype(dtype.numpy), values(4, 2).astype(dtype.numpy)]
    return compare([x, start], [y, ends[1], ends[2]], [feeds]).engines


@pytest.mark.parametrize("change", [None, "other_order"])
def test_a_loop_is_known_by_what_it_computes(change):
    assert "kernel" in lstm_loop(change)


@pytest.mark.parametrize(
    "change",
    [
        *("first_input", "backwards", "feeds_memory", "scaled", "peephole", "forget_bias"),
        *("mixed_gates", "keeps_output", "clipped", "old_memory", "writes_memory", "writes_old"),
        *("skips", "starts_late", "stops_early"),
    ],
)
def test_a_loop_that_is_nearly_a_cell_stays_a_loop(change):
    assert "kernel" not in lstm_loop(change)


def test_a_loop_beside_a_list_that_outlives_it_is_right():
    assert "tensorflow" in lstm_loop("shares_a_run")


def test_float64_stays_a_loop():
    assert "kernel" not in lstm_loop(None, tfc.float64)
