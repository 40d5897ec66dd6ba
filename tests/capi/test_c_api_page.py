"""The C API in docs/contributing.md against the code, and against the library's own header."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

import tfc
from tests.support import ROOT

PAGE = (ROOT / "docs" / "contributing.md").read_text()
CLASSES, UNWRAPPED = PAGE.split("## C handles")[1].split("## C functions that")


def first_column(section):
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return re.findall(r"`([\w*]+)`", " ".join(cells))


def test_every_handle_class_is_listed():
    offered = {name: getattr(tfc, name) for name in tfc.__all__}
    classes = {n for n, x in offered.items() if isinstance(x, type) and issubclass(x, tfc.Pointer)}
    assert set(first_column(CLASSES)) == classes - {"Pointer"}


def test_every_function_is_either_declared_or_listed():
    header = Path(tfc.library_path()).parent / "include" / "tensorflow" / "c" / "c_api.h"
    if not header.exists():
        pytest.skip("this libtensorflow came without its headers")
    code = re.sub(r"//.*", "", header.read_text())
    exported = set(re.findall(r"TF_CAPI_EXPORT[^;(]*?\b(TF_\w+)\s*\(", code))
    ours = "".join(path.read_text() for path in (ROOT / "tfc/capi/headers").glob("*.h"))
    patterns = first_column(UNWRAPPED)
    listed = {name for name in exported if any(fnmatchcase(name, p) for p in patterns)}
    assert len(exported) > 100
    assert listed == exported - set(re.findall(r"\b(TF_\w+)\(", ours))
