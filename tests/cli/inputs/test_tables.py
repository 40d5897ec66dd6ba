import csv
import io

import numpy as np
import pytest

import tfc

TABLE = [[1.5, -2, 3], [4, 0.25, 6000]]
CLEAN = "1.5,-2,3\n4,0.25,6000\n"
AS_PEOPLE_SAVE_IT = {
    "clean": CLEAN,
    "header": "a,b,c\n" + CLEAN,
    "title": "Measured in 2024\n\nRun 7,,\nlänge,b,c\n" + CLEAN,
    "title without header": "Run 7\n" + CLEAN,
    "repeated header": "a,b,c\n1.5,-2,3\na,b,c\n4,0.25,6000\n",
    "note below": CLEAN + "\nexported on Monday\n",
    "comment": "# 1, 2, 3\n" + CLEAN,
    "semicolons": "a;b;c\n1,5;-2;3\n4;0,25;6000\n",
    "semicolons and points": CLEAN.replace(",", ";"),
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "tabs": "1,5\t-2\t3\n4\t0,25\t6.000\n",
    "spaces": "  1.5  -2 3\n  4  0.25 6e3 \n",
    "quoted decimal commas": '"1,5",-2,3\n4,"0,25",6000\n',
    "digit groups": '1.5,\N{MINUS SIGN}2,+3\n4,.25,"6,000.0"\n',
    "spaced groups": "1,5;-2;3\n4;0,25;6\xa0000\n",
    "empty rows": "\n1.5,-2,3\n,,\n\n4,0.25,6000\n,,\n",
    "margins": ",1.5, -2, 3,\n,4, 0.25, 6000,\n",
    "pandas index": ",0,1,2\n0,1.5,-2,3\n1,4,0.25,6000\n",
    "row names": '"","a","b","c"\n"r",1.5,-2,3\n"s",4,0.25,6000\n',
    "units": "a,b,c\n-,kg,m\n" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
}


@pytest.fixture
def read(cli, echo, tmp_path):
    def run(content, shape, *flags, dtype=tfc.float32, name="in.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("run", echo(shape, dtype), name, "--json", *flags)

    return run


@pytest.mark.parametrize("name", AS_PEOPLE_SAVE_IT)
def test_ordinary_files_give_the_clean_result(read, name):
    done = read(AS_PEOPLE_SAVE_IT[name], (None, None))
    assert (done.json, done.err) == ({"y": TABLE}, "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert read(f"é,ü,ß\n{CLEAN}".encode(encoding), (None, 3)).json == {"y": TABLE}
    text = '{"x": [[1, 2]], "note": "é"}'.encode(encoding)
    assert read(text, (None, 2), name="in.json").json == {"y": [[1, 2]]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,2,3\n4,,6\n", ["line 2", "empty"]),
        ("1,x,3\n4,5,6\n", ["line 1", "'x'"]),
        ("NA,NA,NA\n4,5,6\n", ["line 1", "'NA'"]),
        ("a,b,c\n1,2,3\n4,5\n", ["line 3", "2 values"]),
        ("1.234;2;3\n", ["'1.234'", "--decimal"]),
        ("1,5;2.5;3\n", ["'2.5'", "decimal mark"]),
        ("0,1,2\n0.5,1.5,2.5\n", ["header", "--skip-rows 1"]),
        ("a,b,c\n", ["no numbers"]),
        (" \n", ["empty"]),
        ("1,2\n3,4.5\n", ["[2, 2]", "[?, 3]"]),
    ],
)
def test_ambiguous_or_broken_files_name_the_cause(read, text, words):
    assert read(text, (None, 3)).failed_with("in.csv", *words)


def test_flags_settle_ambiguity(read):
    assert read("1.234;2;3\n", (None, 3), "--decimal", ",").json == {"y": [[1234, 2, 3]]}
    assert read("1.234;2;3\n", (None, 3), "--decimal", ".").json == {"y": [[1.234, 2, 3]]}
    assert read("0,1\n.5,.5\n", (None, 2), "--skip-rows", 1).json == {"y": [[0.5, 0.5]]}
    assert read("0,1\n.5,.5\n", (None, 2), "--skip-rows", 0).json == {"y": [[0, 1], [0.5, 0.5]]}


def test_columns(read):
    text = "name,a,b,kind\nfirst,1,2,x\nsecond,3,4,y\n"
    done = read(text, (None, 2))
    assert done.json == {"y": [[1, 2], [3, 4]]} and "'name', 'kind'" in done.err
    done = read(text, (None, 2), "--columns", "b,a")
    assert (done.json, done.err) == ({"y": [[2, 1], [4, 3]]}, "")
    assert read(text, (None,), "--columns", "kind", dtype=tfc.string).json == {"y": ["x", "y"]}
    assert read(text, (None, 2), "--columns", "c").failed_with("'c'", "name, a, b")


def test_a_spoilt_first_value_is_not_taken_for_a_header(read):
    assert read("share\n12%\n0.5\n", (None,)).failed_with("line 2", "'12%'")


def test_the_shape_tells_a_decimal_comma_from_a_delimiter(read):
    text = "1,5\n2,5\n"
    assert read(text, (None, 2)).json == {"y": [[1, 5], [2, 5]]}
    assert read(text, (None, 1)).json == {"y": [[1.5], [2.5]]}
    assert read(text, (None,)).json == {"y": [1.5, 2.5]}
    unknown = read(text, None)
    assert unknown.json == {"y": [[1, 5], [2, 5]]} and "--decimal" in unknown.err
    assert read(text, None, "--decimal", ",").json == {"y": [[1.5], [2.5]]}


def test_other_dtypes(read):
    big = 2**63 - 1
    assert read(f"{big},3.0,1\n", (None, 3), dtype=tfc.int64).json == {"y": [[big, 3, 1]]}
    assert read("1.5,3,1\n", (None, 3), dtype=tfc.int32).failed_with("int32", "1.5")
    assert read("300,3,1\n", (None, 3), dtype=tfc.uint8).failed_with("300")
    assert read("TRUE,false,1\n", (3,), dtype=tfc.bool).json == {"y": [True, False, True]}
    assert read('é,"a, b"\n', (None, 2), dtype=tfc.string).json == {"y": [["é", "a, b"]]}


def test_random_tables_from_the_csv_module_come_back(read, rng):
    for _ in range(25):
        table = np.round(rng.normal(size=(rng.integers(1, 5), rng.integers(3, 6))) * 100, 2)
        delimiter, mark = rng.choice([",.", ";,", "\t.", "\t,", ",,", ";."])
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter, quoting=int(rng.integers(2)))
        writer.writerows([[f"col {i}" for i in range(table.shape[1])]] * int(rng.integers(2)))
        writer.writerows([str(x).replace(".", mark) for x in row] for row in table)
        assert read(text.getvalue(), (None, None), dtype=tfc.float64).json == {"y": table.tolist()}


@pytest.mark.parametrize(
    "text",
    [
        "[[1, 2], [3, 4]]",
        '{"x:0": [[1, 2], [3, "4"]]}',
        '{"instances": [[1, 2], [3, 4]]}',
        '{"signature_name": "s", "inputs": {"x": [[1, 2], [3, 4]]}}',
        '[{"x": [1, 2]}, {"x": [3, 4]}]',
        "[1, 2]\r\n\r\n[3, 4]\r\n",
    ],
)
def test_json_forms(read, text):
    assert read(text, (None, 2), name="in.json").json == {"y": [[1, 2], [3, 4]]}


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("[[1, 2],\n]", "comma"),
        ("// note\n[1, 2]", "comments"),
        ("{'x': [1, 2]}", "double quotes"),
        ("[[1, 2], [3", "ends too early"),
        ("[[1, 2], [3]]", "rectangular"),
        ("[[1, null]]", "null"),
        ('{"x": [1, 2], "x": [3, 4]}', "two different"),
        ('{"a": [1, 2], "b": [3, 4]}', "takes 'x'"),
        pytest.param("[" * 100_000, "in.json", id="deep"),
    ],
)
def test_bad_json(read, text, word):
    assert read(text, (None, 2), name="in.json").failed_with(word)
