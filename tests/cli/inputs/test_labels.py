import pytest

from tfc.cli.inputs.labels import Labels
from tfc.errors import InvalidArgumentError

NAMES = {0: "café", 1: "tabby, tabby cat", 2: "dog"}
CLEAN = "café\ntabby, tabby cat\ndog\n"


@pytest.fixture
def names(tmp_path):
    def read(text, classes=3, encoding="utf-8"):
        (tmp_path / "labels").write_bytes(text.encode(encoding))
        return Labels(str(tmp_path / "labels")).names(classes)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", " \r\n\r\n"),
        "Label\n" + CLEAN,
        "background\n" + CLEAN,
        "My animals\n\n" + CLEAN,
        "# animals\n" + CLEAN,
        'café,\n"tabby, tabby cat",\n,\ndog,\n',
        "0 café\n1 tabby, tabby cat\n2 dog",
        "dog 2\ncafé 0\ntabby, tabby cat 1",
        "2: dog\n0: café\n1: tabby, tabby cat",
        "{0: 'café',\n 1: 'tabby, tabby cat',\n 2: 'dog'}",
        'Animals\nid,name\n0,café\n1,"tabby, tabby cat"\n2,dog',
        'id,name,count\n0,café,180\n1,"tabby, tabby cat",7\n2,dog,12',
        'id,name\n0,café\n1,"tabby,\ntabby cat"\n2,dog',
        "Pets;;\n\nCount;Name;ID\n180;café;0\n;;\n7;tabby, tabby cat;1\n12;dog;2",
        "name;id\ncafé;1\ntabby, tabby cat;2\ndog;3",
        "café;tabby, tabby cat;dog",
        '["café", "tabby, tabby cat", "dog"]',
        '{"0": ["n1", "café"], "1": ["n2", "tabby, tabby cat"], "2": ["n3", "dog"]}',
        '{"dog": 2, "café": 0, "tabby, tabby cat": 1}',
    ],
)
def test_ordinary_files(names, text):
    assert names(text) == NAMES


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings(names, encoding):
    assert names(CLEAN, encoding=encoding) == NAMES


def test_only_the_names_must_be_valid(names, tmp_path):
    assert names("id,name,größe\n0,a,é\n1,b,é\n", 2, "cp1252") == {0: "a", 1: "b"}
    with pytest.raises(InvalidArgumentError, match=r"line 2.*--encoding"):
        names("cat\nМосква\n", 2, "cp1251")  # noqa: RUF001
    assert Labels(str(tmp_path / "labels"), "cp1251").names(2) == {0: "cat", 1: "Москва"}


def test_names_that_look_like_something_else(names):
    assert names("7\n8\n9") == {0: "7", 1: "8", 2: "9"}
    assert names("1 star\n2 stars\n3 stars")[0] == "1 star"
    assert names("background\ncat\ndog")[0] == "background"
    assert names("cat\n\ndog") == {0: "cat", 2: "dog"}


@pytest.mark.parametrize(
    ("text", "message"),
    [("a\nb", "2 labels.*3 classes"), ("a\nb\nc\nd", "'a' is a heading"), ("0,a\n7,b", "class 7")],
)
def test_a_file_that_does_not_fit_is_refused(names, text, message):
    with pytest.raises(InvalidArgumentError, match=message):
        names(text)


def test_names_may_end_in_numbers(names):
    assert names("digit 2\ndigit 0\ndigit 1") == {0: "digit 2", 1: "digit 0", 2: "digit 1"}
