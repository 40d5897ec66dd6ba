"""Ragged and sparse values, dicts and tuples, against Python TensorFlow."""

import asyncio
import collections
import json
import pickle
import shutil

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import import_keras, save
from tfc.cli import main
from tfc.graphdef.structure import CompositeSpec
from tfc.inputs import composites

sparse = pytest.importorskip("scipy.sparse")
Pair = collections.namedtuple("Pair", "low high")
ROWS, SCALES = [[1.0, 2.0], [], [3.0]], [1.0, 2.0, 3.0]
SCALED = [[1, 2], [], [9]]
MATRIX = np.array([[0, 2, 0, 0], [0, 0, 0, 0], [1, 0, 0, 5]], np.float32)


def lists(value):
    return [lists(item) for item in value] if isinstance(value, list) else value.tolist()


@pytest.fixture(scope="module")
def saved(tf, tmp_path_factory):
    """A module, and its folders: with the signature of `scale`, and without any."""
    ragged, vector = tf.RaggedTensorSpec([None, None]), tf.TensorSpec([None])
    module, folder = tf.Module(), tmp_path_factory.mktemp("structured")
    module.w = tf.Variable(1.0)

    def scale(rows, scales):
        scaled = rows.values * tf.gather(scales, rows.value_rowids()) * module.w
        return {"scaled": rows.with_values(scaled), "sums": tf.reduce_sum(rows, 1)}

    def nested(features, pair, shift=1.0):
        total = features["a"] + tf.sparse.reduce_sum(features["bag"], 1) + shift
        ends = Pair(pair[0] - pair[1], [features["bag"] * 2.0])
        return {"total": total, "ends": ends, "nothing": None, "one": (pair[1],)}

    features = {"a": vector, "bag": tf.SparseTensorSpec([None, 4])}
    module.scale = tf.function(scale, [ragged, vector])
    module.nested = tf.function(nested, [features, (vector, vector), tf.TensorSpec([])])
    module.words = tf.function(tf.strings.split, [tf.TensorSpec([None], tf.string)])
    module.dense = tf.function(lambda pair: {"y": pair[0] - pair[1]}, [[vector, vector]])
    module.unary = tf.function(lambda x: {"y": -x}, [vector])
    tf.saved_model.save(module, str(folder / "signed"), signatures=module.scale)
    tf.saved_model.save(module, str(folder / "bare"), signatures={})
    return module, folder / "signed", folder / "bare"


def test_a_signature_takes_and_gives_ragged_values(tf, saved):
    module, signed, _ = saved
    model = tfc.load(signed)
    expected = module.scale(tf.ragged.constant(ROWS), tf.constant(SCALES))
    assert expected["scaled"].to_list() == SCALED
    forms = [ROWS, tuple(map(np.array, ROWS)), tf.ragged.constant(ROWS), np.array(ROWS, object)]
    for rows in forms:
        for scaled, sums in (model(rows, SCALES), model(scales=SCALES, rows=rows)):
            assert (lists(scaled), sums.tolist()) == (SCALED, expected["sums"].numpy().tolist())
    assert lists(model(np.ones((2, 1)), [2, 3])[0]) == [[2], [3]]
    assert lists(model([[], []], [2, 3])[0]) == [[], []]
    assert lists(model.run((ROWS, SCALES), "scaled")["scaled"]) == SCALED
    assert lists(asyncio.run(model.run_async((ROWS, SCALES)))["scaled"]) == SCALED
    records = [{"rows": r, "scales": s, "id": 1} for r, s in zip(ROWS, SCALES, strict=True)]
    assert lists(model(records)[0]) == SCALED
    assert lists(model(pytest.importorskip("pandas").DataFrame(records))[0]) == SCALED


def test_the_parts_keep_their_keys(saved):
    model = tfc.load(saved[1])
    assert list(model.inputs) == ["rows", "rows_1", "scales"]
    whole = model.inputs["rows_1"].part_of
    assert whole == ("rows", tfc.float32, (None, None), "ragged", ("rows", "rows_1"))
    assert model.inputs["scales"].part_of is None
    assert "ragged" in str(model.outputs["scaled/0"]) and "ragged" in repr(model.inputs)
    parts = {"rows": [1, 2, 3], "rows_1": [0, 2, 2, 3], "scales": SCALES}
    results = model.run(parts)
    assert {key: x.tolist() for key, x in results.items()} == {
        "scaled/0": [1, 2, 9],
        "scaled/1": [0, 2, 2, 3],
        "sums": [3, 0, 3],
    }
    assert lists(results["scaled"]) == lists(model(*parts.values())[0]) == SCALED
    assert list(model.run(parts, ["scaled/1"])) == ["scaled/1"]
    assert lists(tfc.load(saved[1], outputs="scaled")(ROWS, SCALES)) == SCALED
    assert tfc.load(saved[1], outputs="scaled/0")(ROWS, SCALES).tolist() == [1, 2, 9]


@pytest.mark.parametrize("index", [1, 2])
def test_a_function_takes_and_returns_what_it_was_saved_with(tf, saved, index):
    model, pair = tfc.load(saved[index], signature="nested"), ([4.0], [1.0])
    features = {"a": SCALES, "bag": sparse.csc_matrix(MATRIX)}
    given = {"a": tf.constant(SCALES), "bag": tf.sparse.from_dense(MATRIX)}
    expected = saved[0].nested(given, tuple(map(tf.constant, pair)), 1.0)
    calls = (
        model(features, pair, 1),
        model(given, shift=1, pair=pair),
        model(**features, pair=pair, shift=1),
    )
    for got in (*calls, pickle.loads(pickle.dumps(calls[0]))):
        assert got.keys() == expected.keys() and got["nothing"] is None
        assert got["total"].tolist() == expected["total"].numpy().tolist()
        assert type(got["one"]) is tuple and got["ends"].low == 3
        (bag,), (wanted,) = got["ends"].high, expected["ends"].high
        assert isinstance(bag, tfc.SparseValue)
        for name, part in bag._asdict().items():
            np.testing.assert_array_equal(part, getattr(wanted, name))
    assert model({"a": SCALES, "bag": bag}, pair, 0)["total"].tolist() == [5, 2, 15]


def test_dense_values_in_containers(saved):
    found = tfc.load(saved[2], signature="dense").signatures
    a, b = np.float32([5, 7]), np.float32([1, 2])
    for y in (found["dense"]([a, b]), found["dense"](a, b), found["dense"](pair=(a, b))):
        assert y["y"].tolist() == [4, 5]
    assert [found["unary"](a)["y"].tolist() for _ in range(2)] == [[-5, -7]] * 2
    assert lists(found["words"](["a b", ""])) == [[b"a", b"b"], []]


def test_a_keras_model_with_a_list_of_inputs(tf, tmp_path):
    keras = import_keras("tf_keras")
    ids, bag = keras.Input((None,), ragged=True, dtype="int32"), keras.Input((4,), sparse=True)
    y = tf.reduce_sum(keras.layers.Embedding(9, 2)(ids), 1) + keras.layers.Dense(2)(bag)
    (net := keras.Model([ids, bag], y)).save(tmp_path)
    rows, model = [[1, 8], [], [0]], tfc.load(tmp_path)
    expected = net([tf.ragged.constant(rows), tf.sparse.from_dense(MATRIX)])
    given = rows, sparse.csr_array(MATRIX)
    for got in (model(*given), model(list(given))):
        np.testing.assert_allclose(got, expected, atol=1e-6)


@pytest.mark.parametrize("form", ["h5", "keras"])
def test_a_keras_file(tf, tmp_path, form):
    keras = import_keras("tf_keras")
    ids = keras.Input((None,), ragged=True, dtype="int32", name="ids")
    bag = keras.Input((4,), sparse=True, name="bag")
    net = keras.Model([ids, bag], [keras.layers.Embedding(9, 2)(ids), keras.layers.Dense(2)(bag)])
    rows, model = [[1, 8], [], [0]], tfc.load(save(net, tmp_path, form))
    steps, y = net([tf.ragged.constant(rows), tf.sparse.from_dense(MATRIX)])
    for got in (
        model(rows, sparse.csr_array(MATRIX)),
        model(bag=sparse.coo_array(MATRIX), ids=rows),
    ):
        assert lists(got[0]) == steps.to_list()
        np.testing.assert_allclose(got[1], y, atol=1e-6)
    with pytest.raises(tfc.InvalidArgumentError, match=r"'bag' \(sparse float32, \[\?, 4\]"):
        model(rows, sparse.eye(3))


def test_an_export_of_keras_3_keeps_its_order_and_its_function(tf, tmp_path):
    keras, one = import_keras("keras"), np.ones((1, 1), "f")
    z, a = (keras.Input((1,), name=name) for name in "za")
    keras.Model([z, a], [z * n - a for n in range(12)]).export(tmp_path / "list", verbose=False)
    keras.Model([z, a], {"y": z - a, "x": z + a}).export(tmp_path / "dict", verbose=False)
    assert np.ravel(tfc.load(tmp_path / "list")(z=one, a=one)).tolist() == list(range(-1, 11))
    with tfc.load(tmp_path / "dict", signature="serve()") as model:
        for each in (model, pickle.loads(pickle.dumps(model))):
            assert each([5 * one, one]) == {"y": 4, "x": 6}
        assert model.signatures["serve"](z=5 * one, a=one) == (6, 4)


def test_a_signature_of_tensorflow_1(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.sparse_placeholder(tf.float32)
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": x * 2.0})
    got = tfc.load(tmp_path / "m")(sparse.lil_matrix(MATRIX))
    assert (got.values.tolist(), got.dense_shape.tolist()) == ([4, 2, 10], [3, 4])


@pytest.mark.parametrize("way", ["isolated", "watch", "batched", "pickle", "cache", "export"])
def test_whatever_stands_in_for_a_model(saved, tmp_path, way):
    model = tfc.load(saved[1], isolated=way == "isolated", cache=tmp_path / "cache")
    if way == "watch":
        shutil.copytree(saved[1], tmp_path / "1")
        model = tfc.watch(tmp_path)
    elif way == "cache":
        model = tfc.load(saved[1], cache=tmp_path / "cache")
        assert "Mapped" in model.optimizations[-1]
    elif way == "export":
        tfc.export_saved_model(model, tmp_path / "again")
        model = tfc.load(tmp_path / "again")
    elif way != "isolated":
        model = model.batched() if way == "batched" else pickle.loads(pickle.dumps(model))
    with model:
        assert model.inputs["rows"].part_of.kind == "ragged"
        assert lists(model(ROWS, SCALES)[0]) == SCALED
        examples = [*zip(ROWS, SCALES, strict=True), ([3.0], 1.0), ("x", 1.0)]
        *done, bad = model.run_batches(examples, 8)
        assert [x.outputs["scaled"].tolist() for x in done] == [*SCALED, [3]]
        assert [x.outputs["sums"] for x in done] == [3, 0, 3, 3]
        assert isinstance(bad.error, tfc.ConversionError)
        (whole,) = model.run_batches([(ROWS, SCALES)])
        assert lists(whole.outputs["scaled"]) == SCALED


def test_rows_of_a_table_and_of_a_matrix(saved):
    found = tfc.load(saved[2], signature="scale").signatures
    done = found["scale"].run_batches({"rows": ROWS, "scales": SCALES}, 2, errors="raise")
    assert [x.outputs["scaled"].tolist() for x in done] == SCALED
    done = found["words"].run_batches(["a b", "c"], 2, errors="raise")
    assert [x.outputs["output"].tolist() for x in done] == [[b"a", b"b"], [b"c"]]
    items = [({"a": 0, "bag": row}, (1, 1), 0) for row in sparse.csr_matrix(MATRIX)]
    done = found["nested"].run_batches(items, 2, errors="raise")
    assert [x.outputs["total"] for x in done] == [2, 0, 6]


def test_mistakes_are_named(saved):
    found = tfc.load(saved[2], signature="scale").signatures
    with pytest.raises(tfc.ConversionError, match=r"'rows' \(ragged.*a list of lists.*one row"):
        found["scale"]([1.0, 2.0], [1.0])
    outside = tfc.SparseValue([[0, 4]], [1.0], [1, 4])
    for features, pair, words in [
        ({"a": [1], "bag": MATRIX}, ([1], [1]), "SciPy matrix"),
        ({"a": [1], "bag": sparse.eye(3)}, ([1], [1]), r"cannot have the shape \[3, 3\]"),
        ({"a": [1], "bag": outside}, ([1], [1]), r"entry at \[0, 4\]"),
        ({"a": [1]}, ([1], [1]), "'features' takes a dict of 'a', 'bag'"),
        ({"a": [1], "bag": sparse.eye(4)}, [[1]], "'pair' takes a tuple of 2 items"),
    ]:
        with pytest.raises(tfc.Error, match=words):
            found["nested"](features, pair, 1)


@pytest.mark.parametrize("seed", range(20))
def test_parts_are_those_of_tensorflow(tf, seed):
    rng = np.random.default_rng(seed)
    depth, inner = int(rng.integers(1, 4)), (2,) * (seed % 2)

    def draw(level):
        if level < 0:
            return rng.integers(9, size=inner).tolist()
        return [draw(level - 1) for _ in range(rng.integers(4))]

    rows, keys = draw(depth), tuple(map(str, range(depth + 1)))
    spec = CompositeSpec("x", tfc.int32, (None,) * (depth + 1) + inner, "ragged", keys)
    parts = composites.parts_of(rows, spec)
    assert (
        tf.RaggedTensor.from_nested_row_splits(parts["0"], [*parts.values()][1:]).to_list() == rows
    )
    assert lists(composites.whole_of(parts, spec)) == rows
    places = rng.integers(3, size=(2, 12))  # Unsorted, and with repeats.
    matrix = sparse.coo_matrix((rng.integers(1, 9, 12), places), (3, 3))
    spec = CompositeSpec("x", tfc.int32, None, "sparse", ("i", "v", "s"))
    dense = tf.sparse.to_dense(tf.SparseTensor(*composites.parts_of(matrix, spec).values()))
    assert matrix.nnz == 12 and dense.numpy().tolist() == matrix.toarray().tolist()


def test_on_the_command_line(saved, tmp_path, capsys):
    def output(*words):
        assert main(list(map(str, words))) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    path, rows = tmp_path / "given.json", tmp_path / "rows.json"
    path.write_text(json.dumps({"rows": ROWS, "scales": SCALES}))
    rows.write_text(json.dumps(ROWS))
    parts = ["rows=1,2,3", "rows_1=0,2,2,3", "scales=1,2,3"]
    for words in ([path], [rows, "1,2,3"], [f"rows={rows}", "1,2,3"], parts):
        got = json.loads(output("run", saved[1], *words, "--json"))
        assert (got["scaled"], got["scaled/0"]) == (SCALED, [1, 2, 9])
    assert "scaled: ragged float32 [3, ?]\n  [1. 2.]\n  []\n" in output("run", saved[1], path)
    files = rows, shutil.copy(rows, tmp_path / "more.json")
    lines = output("run", saved[1], *files, "scales=1,2,3", "--json", "--batch", 2).splitlines()
    assert [json.loads(line)["outputs"]["scaled"] for line in lines] == [SCALED] * 2
    bag = {"indices": [[0, 1]], "values": [2], "dense_shape": [1, 4]}
    path.write_text(
        json.dumps({"features": {"a": [1], "bag": bag}, "pair": [[1], [1]], "shift": 0})
    )
    assert "[3.]" in output("run", saved[2], "--signature", "nested", path)
    assert "part of ragged 'rows' [?, ?]" in output("inspect", saved[1])
    described = json.loads(output("inspect", saved[1], "--json", "--no-load"))
    assert described["outputs"][1]["part_of"]["name"] == "scaled"
    assert output("inspect", saved[1], "--signature", "nested").count("part of sparse 'bag'") >= 3


@pytest.mark.parametrize("kind", ["ragged", "sparse"])
def test_an_export_keeps_what_belongs_together(tf, tmp_path, kind):
    keras = import_keras("tf_keras")
    is_ragged = kind == "ragged"
    x = keras.Input((None if is_ragged else 4,), name="x", **{kind: True})
    layer = keras.layers.Embedding(5, 2) if is_ragged else keras.layers.Dense(2)
    keras.Model(x, layer(x)).save(tmp_path / "model.h5")
    model = first = tfc.load(tmp_path / "model.h5")
    feed = ROWS if is_ragged else sparse.csr_matrix(MATRIX)
    for folder in ("once", "twice"):
        model = tfc.load(tfc.export_saved_model(model, tmp_path / folder))
        assert lists(model(feed)) == lists(first(feed))
        assert {x.part_of for x in model.inputs.values()} == {
            x.part_of for x in first.inputs.values()
        }
    served = tf.saved_model.load(str(tmp_path / "twice")).signatures["serving_default"]
    assert served.structured_outputs.keys() == first.outputs.keys()


def test_a_version_that_groups_its_tensors_otherwise(tf, tmp_path):
    def publish(number, function, grouped=tuple):
        module, vector = tf.Module(), tf.TensorSpec([None])
        module.f = tf.function(function, [grouped([vector, vector])])
        tf.saved_model.save(module, str(tmp_path / str(number)), signatures={})

    publish(1, lambda pair: {"y": pair[0] - pair[1]})
    with tfc.watch(tmp_path, 3600) as live:
        publish(2, lambda pair: {"y": pair[0] + pair[1], "z": pair[0]})
        assert live.refresh() == 2
        publish(3, lambda pair: {"y": [pair[0] * pair[1]], "z": pair[0]})
        with pytest.warns(tfc.ModelWarning, match="calls that work now would fail"):
            assert live.refresh() == 2
        assert live(([1], [2]))["y"].tolist() == [3]


def test_a_version_that_no_longer_takes_a_ragged_value(tf, tmp_path):
    def publish(number, function, specs):
        module = tf.Module()
        module.f = tf.function(function, specs)
        tf.saved_model.save(module, str(tmp_path / str(number)), signatures=module.f)

    publish(1, lambda rows: {"y": rows.values}, [tf.RaggedTensorSpec([None, None])])
    with tfc.watch(tmp_path, 3600) as live:
        parts = [tf.TensorSpec(x.shape, x.dtype.numpy, key) for key, x in live.inputs.items()]
        publish(2, lambda a, b: {"y": a}, parts)
        with pytest.warns(tfc.ModelWarning, match="input 'rows' is put together in another way"):
            assert live.refresh() == 1
        assert live(ROWS).tolist() == [1, 2, 3]
