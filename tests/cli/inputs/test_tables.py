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
    "blank lines": "\n1.5,-2,3\n \n\n4,0.25,6000\n\n",
    "empty row above the header": "Run 7,,\n,,\na,b,c\n" + CLEAN,
    "header with sodium": "RI,Na,Mg\n" + CLEAN,
    "unnamed spacer": "a,,b,c\n1.5,,-2,3\n4,,0.25,6000\n",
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
    for shape in None, (None, None):
        assert read(text, shape).failed_with("line 1", "'1,5'", "--decimal")
        assert read(text, shape, "--decimal", ".").json == {"y": [[1, 5], [2, 5]]}
        assert read(text, shape, dtype=tfc.int32).json == {"y": [[1, 5], [2, 5]]}
    assert read(text, None, "--decimal", ",").json == {"y": [[1.5], [2.5]]}


@pytest.mark.parametrize("header", ["", "price\n", "x\n"])
@pytest.mark.parametrize("text", ["1,500\n2,250\n", "1,500\n2,000\n", '"1,500"\n"2,250"\n'])
def test_a_comma_before_three_digits_in_one_column(read, header, text):
    assert read(header + text, (None,)).failed_with("'1,500'", "--decimal")
    assert read(header + text, (None,), "--decimal", ".").json["y"][0] == 1500
    assert read(header + text, (None,), "--decimal", ",").json["y"][0] == 1.5


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("a,b,c,kind\n5.1,,1.4,setosa\n4.9,3.0,1.4,setosa\n", 2),
        ("5.1,,1.4,setosa\n4.9,3.0,1.4,setosa\n", 1),
        ("7,NA,\n1,2,3\n4,5,6\n", 1),
        ("a,b,c\n7,NA,\n1,2,3\n", 2),
        ("1.5,2\n3,4\nNA,\n", 3),
        ("a,b\n1,2\n3,4\nNA\n", 4),
        ("a,b\n1,2\n,\n3,4\n", 3),
        ("a,b\n,\n3,4\n", 2),
        ("a,b\nerror,error\n3,4\n", 2),
        ("a,b\n3,4\n,\n", 3),
        (",\n3.5,4\n", 1),
        ("a\tb\n3\t4\n\t\n", 3),
        ('a\n1\n""\n3\n', 3),
        ('a\n""\n3\n', 2),
        ('x\n1\n""\n', 3),
        ("name,a,b\nBob,NA,NA\nAl,1,2\n", 2),
        ("name,a,b\nBob,,\nAl,1,2\n", 2),
        ("name,a,b\nBob\nAl,1,2\n", 2),
        ("name,a,b\nAl,1,2\nBob\n", 3),
        ("tag,a,b\nAl,1,2\n#hashtag\nBob,3,4\n", 3),
        ("tag,a,b\n#hashtag,1\nBob,3,4\n", 2),
        ("a,b,c\n1,,3\n4,,6\n", 2),
        ("1,,3\n", 1),
        ('a,b\n1,2\n3,"4\n5,6\n', 3),
    ],
)
@pytest.mark.filterwarnings("ignore:.*columns of text")
def test_no_row_vanishes(read, text, line):
    done = read(text, (None, None))
    assert done.code and f"line {line}" in done.err, done


def test_any_gap_that_pandas_writes_is_named(read, rng):
    pandas = pytest.importorskip("pandas")
    for _ in range(60):
        table = rng.normal(size=(4, rng.integers(1, 4))).round(2) + 0.001
        gaps = rng.random(table.shape) < 0.4
        gaps[rng.integers(4)] = False
        frame = pandas.DataFrame(np.where(gaps, np.nan, table)).add_prefix("c")
        if rng.integers(2):
            frame.insert(rng.choice([0, table.shape[1]]), "kind", ["a", "#b", "c d", "e"])
        header, mark = bool(rng.integers(2)), rng.choice(["", "NA"])
        text = frame.to_csv(index=False, header=header, na_rep=mark, sep=rng.choice([*",;\t"]))
        done = read(text, (None, table.shape[1]), dtype=tfc.float64)
        if gaps.any():
            lines = np.flatnonzero(gaps.any(1)) + 1 + header
            assert done.code and any(f"line {line}" in done.err for line in lines), text
        else:
            assert np.allclose(done.json["y"], table), text


def test_a_name_may_start_with_a_hash(read):
    for header in "", "tag,a,b\n":
        assert read(f"{header}#one,1,2\n#two,3,4\n", (None, 2)).json == {"y": [[1, 2], [3, 4]]}
    assert read("x,n\n#tag\nb,1\n", (None,), dtype=tfc.string).json == {"y": ["#tag", "b"]}


@pytest.mark.parametrize("header", ["2021,2022,2023", "0,1,2", "2000,2010,2015"])
def test_numbers_that_may_be_a_header(read, header):
    text = f"{header}\n4,5,6\n7,8,9\n"
    assert read(text, (None, 3)).failed_with("line 1", "--skip-rows 1", "--skip-rows 0")
    assert len(read(text, (None, 3), "--skip-rows", 1).json["y"]) == 2
    assert len(read(text, (None, 3), "--skip-rows", 0).json["y"]) == 3


def test_numbers_that_are_no_header(read):
    assert read("1,2,3\n4,5,6\n", (None, 3)).json == {"y": [[1, 2, 3], [4, 5, 6]]}
    assert read("0\n1\n2\n", (None,)).json == {"y": [0, 1, 2]}
    assert read("0,1,2\n", (None, 3)).json == {"y": [[0, 1, 2]]}


def test_text_between_numbers(read):
    text = "1,m,2\n3,f,4\n"
    assert read("age,sex,kids\n" + text, (None, 2)).failed_with("'sex'", "--columns")
    assert read(text, (None, 2)).failed_with("column 2", "--columns")
    assert read(text, (None, 2), "--columns", "3,1").json == {"y": [[2, 1], [4, 3]]}


def test_only_text_that_is_used_must_be_valid(read):
    text = "x,заметка\nМосква,a\n".encode("cp1251")  # noqa: RUF001
    assert read(text, (None,), dtype=tfc.string).failed_with("line 2", "--encoding")
    for name in "cp1251", "windows-1251", "1251":
        assert read(text, (None,), "--encoding", name, dtype=tfc.string).json == {"y": ["Москва"]}
    assert read(text, (None,), "--encoding", "hex").failed_with("no text encoding 'hex'")
    stray = "x,note\nKöln\u200b,".encode() + b"\xff\n"
    assert read(stray, (None,), dtype=tfc.string).json == {"y": ["Köln\u200b"]}
    assert read(b'["caf\xe9"]', (None,), dtype=tfc.string, name="a.json").failed_with("--encoding")
    unmarked = CLEAN.encode("utf-16-be")
    assert read(unmarked, (None, 3)).failed_with("--encoding")
    assert read(unmarked, (None, 3), "--encoding", "utf-16be").json == {"y": TABLE}


def test_plain_text_is_a_value_on_each_line(read, echo, tmp_path):
    lines = ["great", 'Well, "fine"', "#1 film; really"]
    text = "\r\n".join(lines) + "\r\n\r\n"
    assert read(text, (None,), dtype=tfc.string, name="a.txt").json == {"y": lines}
    with tfc.load(echo((None,), tfc.string)) as model:
        assert model(tmp_path / "a.txt").tolist() == [line.encode() for line in lines]
    assert read(text, (), dtype=tfc.string, name="a.txt").failed_with("3 texts", "--bytes raw")
    assert read(text, (), "--bytes", "raw", dtype=tfc.string, name="a.txt").json == {"y": text}
    for name in "a.txt", "a.csv":
        done = read("review\ngood film\nbad film\n", (None,), dtype=tfc.string, name=name)
        assert done.failed_with("'review'", "--skip-rows")
        assert (
            len(read("good film\nbad film\n", (None,), dtype=tfc.string, name=name).json["y"]) == 2
        )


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
        ("[[1, 2], [1, null]]", "(null) in row 1"),
        ('[{"x": [1, 2]}, {"x": null}]', "(null) in row 1"),
        ('{"x": [1, 2], "x:0": [3, 4]}', "twice"),
        ('{"x": [1, 2], "x": [3, 4]}', "two different"),
        ('{"a": [1, 2], "b": [3, 4]}', "takes 'x'"),
        pytest.param("[" * 100_000, "in.json", id="deep"),
    ],
)
def test_bad_json(read, text, word):
    assert read(text, (None, 2), name="in.json").failed_with(word)


@pytest.mark.parametrize(
    "label",
    ["2024-01-31", "1/2/24", "31.01.2024", "2024-01-31T10:00:00Z", "1-Jan-24", "9:30", "007.png"],
)
def test_dates_and_file_names_are_text(read, label):
    done = read(f"key,a,b\n{label},1,2\n{label},3,4\n", (None, 2))
    assert done.json == {"y": [[1, 2], [3, 4]]} and "'key'" in done.err
    assert read(f"key,a\n{label},1\n5,3\n", (None, None)).failed_with("line 2", label)


@pytest.mark.parametrize("cell", ["12%", "1.5kg", "$4", "1.5e", "1.234.567,8 m"])
def test_a_column_of_spoilt_numbers_is_not_left_out(read, cell):
    assert read(f"a;b\n1;{cell}\n3;{cell}\n", (None, None)).failed_with("line 2")
