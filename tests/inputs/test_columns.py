"""Tables by column name and `tf.Example`, through each kind of model."""

import asyncio
import pickle

import numpy as np
import pytest

import tfc
from tests.support import CORPUS, run_python
from tfc.capi import protos

COLUMNS = {"id": [7, 8], "city": ["Köln", "007"], "kids": [2, 0], "age": [30.5, 4.0]}
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
CSV = "People\n\nID;City;kids;Age\n7;Köln;2;30,5\n\n8;007;0;4\n"
EXPECTED = {"total": [32.5, 4], "place": ["Köln".encode(), b"007"]}
pytestmark = pytest.mark.filterwarnings("ignore:the model does not read 'id'")


def graph(parses):
    g = tfc.Graph()
    if parses:
        texts = g.placeholder(tfc.string, (None,), name="texts")
        defaults = [np.zeros(0, "f"), np.int64([1]), np.array(b"?", object)]
        age, kids, city = g.parse_example_v2(
            texts,
            *map(g.constant, [np.zeros(0, object)] * 2),
            g.constant(["age", "kids", "city"]),
            g.constant(np.zeros(0, object)),
            list(map(g.constant, defaults)),
            num_sparse=0,
            sparse_types=[],
            ragged_value_types=[],
            ragged_split_types=[],
            dense_shapes=[(), (1,), ()],
        )[3]
    else:
        age = g.placeholder(tfc.float32, (None,), name="age")
        kids = g.placeholder(tfc.int64, (None, 1), name="kids")
        city = g.placeholder(tfc.string, (None,), name="city")
    g.add_v2(age, g.cast(kids[:, 0], tfc.float32), name="total")
    g.identity(city, name="place")
    return g.to_bytes()


@pytest.fixture(scope="module", params=["plain", "batched", "watched", "isolated"])
def front(request):
    return request.param


@pytest.fixture(scope="module", params=["columns", "examples"])
def model(request, front, tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    (folder / "1.pb").write_bytes(graph(request.param == "examples"))
    open_model = tfc.watch if front == "watched" else tfc.load
    opened = open_model(folder, outputs=list(EXPECTED), isolated=front == "isolated")
    with opened, opened.batched() if front == "batched" else opened as model:
        yield model


@pytest.fixture(params=["dict", "arrays", "records", "path", "str", "pandas", "polars"])
def table(request, tmp_path):
    if request.param in ("pandas", "polars"):
        return pytest.importorskip(request.param).DataFrame(COLUMNS)
    (path := tmp_path / "people.csv").write_text(CSV, "utf-16")
    arrays = {name: np.array(column) for name, column in COLUMNS.items()}
    forms = {"dict": COLUMNS, "arrays": arrays, "records": RECORDS, "path": path, "str": str(path)}
    return forms[request.param]


def lists(outputs):
    return {key: array.tolist() for key, array in outputs.items()}


def test_every_table_gives_the_same(model, table):
    assert lists(model.run(table)) == EXPECTED
    assert lists(model.run(table, timeout=60)) == EXPECTED
    assert lists(asyncio.run(model.run_async(table))) == EXPECTED
    assert [y.tolist() for y in model(table)] == list(EXPECTED.values())
    rows = [lists(result.outputs) for result in model.run_batches(table, 8, errors="raise")]
    assert {key: [row[key] for row in rows] for key in EXPECTED} == EXPECTED


@pytest.fixture(scope="module")
def plain():
    with tfc.load(graph(False), outputs=list(EXPECTED)) as model:
        yield model


@pytest.fixture(scope="module")
def parser():
    with tfc.load(graph(True), outputs=list(EXPECTED)) as model:
        yield model


def test_faults_in_a_table_are_named(plain):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(COLUMNS, index=[5, 3])
    assert lists(plain.run(frame.astype({"kids": float, "city": "category"}))) == EXPECTED
    assert plain(frame.drop(columns="age"), age=[1, 2])[0].tolist() == [3, 2]
    with pytest.raises(tfc.CallError, match=r"no column for 'age'.*Should 'ages'"):
        plain(frame.rename(columns={"age": "ages"}))
    with pytest.raises(tfc.ConversionError, match=r"'city'.*row 1"):
        plain(frame.assign(city=["a", None]))
    with pytest.raises(tfc.ConversionError, match=r"'kids'.*1\.5"):
        plain(frame.assign(kids=[1.5, 2]))
    with pytest.raises(tfc.InvalidArgumentError, match="twice"):
        plain(pandas.concat([frame, frame["age"]], axis=1))
    first, second = plain.run_batches(frame.assign(city=[None, "b"]), 2)
    assert "row 0" in str(first.error) and second.outputs["total"] == 4
    with pytest.raises(tfc.NotFoundError, match="Did you mean 'age'"):
        plain.run({"ages": [1.0], "kids": [[1]], "city": ["a"]})


@pytest.mark.parametrize("shape", [(None, 2), (None, None), None])
def test_one_wide_input_takes_all_columns(g, tmp_path, shape):
    g.identity(g.placeholder(tfc.float32, shape, name="x"), name="y")
    (tmp_path / "a.csv").write_text("x,z\n1,2\n")
    with tfc.load(g.to_bytes()) as model:
        assert model(tmp_path / "a.csv").tolist() == [[1, 2]]
        frame = pytest.importorskip("pandas").DataFrame({"x": [1], "z": [2]})
        assert model(frame).tolist() == [[1, 2]]
        assert model([{"x": [3, 4]}]).tolist() == [[3, 4]]


def test_text_for_a_text_input_is_no_path(g):
    g.identity(g.placeholder(tfc.string, (), name="x"), name="y")
    with tfc.load(g.to_bytes()) as model:
        assert model("a.csv") == b"a.csv"


def test_no_table_library_is_imported():
    run_python(
        "import sys, tfc\n"
        "g = tfc.Graph(); g.identity(g.placeholder(tfc.float32, (None,), name='x'))\n"
        "model = tfc.load(g.to_bytes()); model([1.0])\n"
        "assert 'tfc.io' not in sys.modules\n"
        "assert model([{'x': 2}]) == 2\n"
        "assert not {'pandas', 'polars', 'PIL', 'soundfile'} & set(sys.modules)"
    )


def test_the_forms_of_examples(parser, tmp_path):
    assert [tuple(f) for f in pickle.loads(pickle.dumps(parser.features["texts"]))] == [
        ("age", tfc.float32, (), True),
        ("city", tfc.string, (), False),
        ("kids", tfc.int64, (1,), False),
    ]
    tfc.io.write_records(path := tmp_path / "a.tfrecord.gz", RECORDS)
    request = {"signature_name": "s", "examples": RECORDS}
    for feeds in (path, request, {"texts": RECORDS}, [*map(tfc.io.encode_example, RECORDS)]):
        assert lists(parser.run(feeds)) == EXPECTED
    assert [r.outputs["total"] for r in parser.run_batches(path)] == EXPECTED["total"]
    # An integer becomes the float that the graph wants, and what is missing gets its default.
    assert lists(parser.run({"age": 3})) == {"total": [4], "place": [b"?"]}
    assert parser(age=[3, 4], kids=[None, 2.0])[0].tolist() == [4, 6]
    shared = {"context": {"city": {"b64": "AP8="}}, "examples": [{"age": 1}, {"age": 2}]}
    assert parser.run(shared)["place"].tolist() == [b"\0\xff"] * 2


def test_faults_in_examples_are_named(parser):
    with pytest.raises(tfc.InvalidArgumentError, match=r"age.*required"):
        parser({"kids": 1})
    with pytest.raises(tfc.ConversionError, match=r"'kids'.*row 1.*2 values"):
        parser([{"age": 1}, {"age": 1, "kids": [1, 2]}])
    with pytest.raises(tfc.InvalidArgumentError, match="one length"):
        parser({"age": [1, 2, 3], "kids": [1, 2]})
    for slip in {"age": 1, "kid": 2}, [{"age": 1, "kid": 2}], [RECORDS[0], {"age": 1, "Kids": 2}]:
        with pytest.raises(tfc.CallError, match=r"'[Kk]ids?'.*Rename it to 'kids'"):
            parser(slip)
    assert parser([{"age": 1, "id": 2, "label": 3}])[0].tolist() == [2]
    with pytest.raises(tfc.CallError, match="'age' beside the Examples"):
        parser({"texts": [tfc.io.encode_example({"age": 1})], "age": [2]})


def test_an_input_is_given_once(plain, tmp_path):
    (path := tmp_path / "people.csv").write_text(CSV, "utf-8")
    for table in COLUMNS, RECORDS, path:
        with pytest.raises(tfc.CallError, match=r"'age' is \w+ twice"):
            plain(table, age=[1, 2])
    with pytest.raises(tfc.InvalidArgumentError, match="twice"):
        plain([{**record, "age:0": 1} for record in RECORDS])
    with pytest.raises(tfc.InvalidArgumentError, match="twice"):
        plain.run({"age": [1], "age:0": [2], "kids": [[1]], "city": ["a"]})


def test_two_keys_of_one_tensor_must_agree(g, tmp_path):
    g.identity(g.placeholder(tfc.float32, (), name="x") * 2.0, name="y")
    saved = protos.SavedModel(saved_model_schema_version=1)
    meta = saved.meta_graphs.add(graph_def=g.to_graph_def())
    meta.meta_info_def.tags.append("serve")
    signature = meta.signature_def["serving_default"]
    signature.inputs["a"].name = signature.inputs["b"].name = "x:0"
    signature.outputs["y"].name = "y:0"
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    with tfc.load(tmp_path) as model:
        assert model(3, 3) == model(a=3) == model(b=3) == 6
        for call in lambda: model(1, 2), lambda: model.run({"b": 1, "a": 2}):
            with pytest.raises(tfc.CallError, match="one tensor"):
                call()
    with tfc.Session(g) as session, pytest.raises(tfc.InvalidArgumentError, match="twice"):
        session.find_non_finite("y", {"x": 1.0, "x:0": 2.0})


def test_a_file_takes_what_it_does_not_say(plain, g, tmp_path):
    (path := tmp_path / "people.csv").write_bytes("age,kids,city\n1,2,Москва\n".encode("cp1251"))
    with pytest.raises(tfc.InvalidArgumentError, match=r"line 2.*TableFile\(path, encoding="):
        plain(path)
    file = tfc.io.TableFile(path, encoding="cp1251")
    assert plain(file)[1].tolist() == ["Москва".encode()]
    assert [row.outputs["total"] for row in plain.run_batches(file, 2)] == [3]
    g.identity(g.placeholder(tfc.float32, (None, 2), name="x"), name="y")
    path.write_text("2021,2022\n3,4\n")
    with tfc.load(g.to_bytes()) as model:
        with pytest.raises(tfc.InvalidArgumentError, match=r"TableFile\(path, skip_rows="):
            model(path)
        assert model(tfc.io.TableFile(path, skip_rows=1)).tolist() == [[3, 4]]
        assert model(tfc.io.TableFile(path, columns=["2022", "2021"])).tolist() == [[4, 3]]


def test_parsers_that_tensorflow_builds(tf, tmp_path):
    spec = {
        "point": tf.io.FixedLenFeature([2], tf.float32),
        "tags": tf.io.VarLenFeature(tf.string),
        "steps": tf.io.RaggedFeature(tf.int64),
    }

    def total(found):
        count = tf.size(found["tags"].values) + tf.cast(tf.reduce_sum(found["steps"]), tf.int32)
        return tf.reduce_sum(found["point"]) + tf.cast(count, tf.float32)

    inner = tf.function(
        lambda texts: total(tf.io.parse_example(tf.function(tf.identity)(texts), spec))
    )

    def single(text):
        return total(tf.io.parse_single_example(text, spec))

    builders = {
        "nested": lambda texts: inner(texts),
        "mapped": lambda texts: tf.reduce_sum(tf.map_fn(single, texts, "float32")),
        "branch": lambda texts: tf.cond(tf.size(texts) > 0, lambda: inner(texts), lambda: 0.0),
    }
    given = tf.TensorSpec([None], tf.string, "texts")
    signatures = {k: tf.function(f).get_concrete_function(given) for k, f in builders.items()}
    tf.saved_model.save(tf.Module(), str(tmp_path), signatures)
    with tfc.load(tmp_path, signature="nested") as loaded:
        for model in loaded.signatures.values():
            assert [str(f) for f in model.features["texts"]] == [
                "'point' (float32, [2])",
                "'steps' (int64, [?])",
                "'tags' (string, [?])",
            ]
            assert model({"point": [1, 2], "tags": ["a", "b"], "steps": [10, 20]}) == 35
            assert model({"point": [[1, 2], [3, 4]], "tags": ["a", ["b", "c"]]}) == 13
            with pytest.raises(tfc.InvalidArgumentError, match="one Example with 3 values"):
                model({"steps": [1, 2, 3]})


@pytest.mark.parametrize("name", ["serving_half_plus_three", "serving_half_plus_two_tf2"])
def test_servings_own_models(name):
    if not (CORPUS / name).exists():
        pytest.skip("the corpus is absent")
    with tfc.load(CORPUS / name / "00000123") as loaded:
        parsers = [m for key, m in loaded.signatures.items() if m.features and "y2" not in key]
        assert parsers
        for model in parsers:
            y = model({"examples": [{"x": 2}, {"x": 4.0}]})
            assert y.ravel().tolist() == ([4, 5] if "three" in name else [3, 4])


@pytest.mark.parametrize("isolated", [False, True])
def test_a_request_for_another_signature_is_refused(isolated, tmp_path):
    with tfc.load(graph(parses=True)) as model:
        ends = {"texts": model.tensor("texts")}, {"total": model.tensor("total")}
        tfc.export_saved_model(model.session, tmp_path, *ends, signatures={"other": ends})
    request = {"signature_name": "other", "examples": RECORDS}
    refusal = pytest.raises(tfc.InvalidArgumentError, match="asks for the signature 'other'")
    with tfc.load(tmp_path, isolated=isolated) as model, refusal:
        model.run(request)
    with tfc.load(tmp_path, signature="other") as model:
        assert model.run(request)["total"].tolist() == EXPECTED["total"]
