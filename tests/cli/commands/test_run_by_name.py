"""Tables by column name, and Examples, on the command line."""

import json

import pytest

import tfc
from tests.inputs.test_columns import CSV, RECORDS, graph

EXPECTED = {"total": [32.5, 4], "place": ["Köln", "007"]}
OWN = [{key: record[key] for key in ("age", "kids", "city")} for record in RECORDS]
FILES = {
    "people.csv": CSV.encode(),
    "windows.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs.tsv": CSV.replace(";", "\t").encode("utf-16"),
    "records.json": json.dumps(OWN).encode(),
    "capitals.json": json.dumps([{k.upper(): v for k, v in r.items()} for r in OWN]).encode(),
    "lines.jsonl": "\n\n".join(map(json.dumps, OWN)).encode("utf-8-sig"),
    "serving.json": json.dumps({"instances": OWN}).encode(),
}


@pytest.fixture
def model(request, tmp_path):
    (tmp_path / "model.pb").write_bytes(graph(getattr(request, "param", True)))
    return "model.pb", "--outputs", "total,place"


@pytest.mark.parametrize("model", [False, True], indirect=True, ids=["columns", "examples"])
@pytest.mark.parametrize("name", FILES)
def test_a_table_feeds_what_it_names(cli, model, name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    assert cli("run", *model, name, "--json").json == EXPECTED


@pytest.mark.parametrize("name", ["people.tfrecord", "people.tfrecord.gz", "part-00000"])
def test_records(cli, model, name):
    tfc.io.write_records(name, OWN)
    assert cli("run", *model, name, "--json").json == EXPECTED


def test_servings_request_and_typed_features(cli, model, tmp_path):
    request = {"examples": [{"age": 1}, {"age": 2.5}], "context": {"city": "Lima", "kids": 3}}
    (tmp_path / "request.json").write_text(json.dumps(request))
    expected = {"total": [4, 5.5], "place": ["Lima", "Lima"]}
    assert cli("run", *model, "request.json", "--json").json == expected
    assert cli("run", *model, "age=2", "--json").json == {"total": [3], "place": ["?"]}


def test_inspect_lists_the_features(cli, model):
    lines = [line.split() for line in cli("inspect", *model).out.splitlines()]
    assert ["feature", "age", "float32", "[]"] in lines
    assert ["feature", "kids", "int64", "[1]", "optional"] in lines


@pytest.mark.parametrize("model", [False], indirect=True)
def test_a_missing_column_is_named(cli, model, tmp_path):
    (tmp_path / "few.csv").write_text("age,kids\n1,2\n")
    assert cli("run", *model, "few.csv").failed_with("'city'")


def test_a_header_of_text(cli, g, tmp_path):
    g.identity(g.placeholder(tfc.string, (None,), name="text"), name="y")
    (tmp_path / "text.pb").write_bytes(g.to_bytes())
    for header in "text", "Text":
        (tmp_path / "in.csv").write_text(f"{header}\nhello\nworld\n")
        done = cli("run", "text.pb", "in.csv", "--json")
        assert done.json == {"y": ["hello", "world"]} and not done.err
    (tmp_path / "in.csv").write_text("sentence\nhello\nworld\n")
    assert cli("run", "text.pb", "in.csv").failed_with("may be a header", "--skip-rows 1")
    assert len(cli("run", "text.pb", "in.csv", "--json", "--skip-rows", 0).json["y"]) == 3
    assert len(cli("run", "text.pb", "in.csv", "--json", "--skip-rows", 1).json["y"]) == 2
