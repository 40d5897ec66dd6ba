"""Running the command line in this process, on small models that the tests build."""

import json
from typing import NamedTuple

import pytest

import tfc
from tfc.cli import main


class Done(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def failed_with(self, *words):
        assert self.code != 0
        assert self.err.startswith("tfc: ") and self.err.count("\n") == 1, self.err
        assert all(word in self.err for word in words), self.err
        return True


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run `tfc` with some words, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TFC_TRACEBACK", raising=False)

    def run(*words):
        code = main([str(word) for word in words])
        return Done(code, *capsys.readouterr())

    return run


@pytest.fixture
def echo(tmp_path):
    """Write a model whose output y is its input x, and return the path."""

    def write(shape, dtype=tfc.float32):
        g = tfc.Graph()
        g.identity(g.placeholder(dtype, shape, name="x"), name="y")
        (tmp_path / "echo.pb").write_bytes(g.to_bytes())
        return tmp_path / "echo.pb"

    return write


@pytest.fixture
def axpy(tmp_path):
    g = tfc.Graph()
    a, x = g.placeholder(tfc.float32, (), name="a"), g.placeholder(tfc.float32, (None, 2), name="x")
    g.identity(a * x, name="scaled")
    g.identity(x + 1.0, name="file")
    (tmp_path / "axpy.pb").write_bytes(g.to_bytes())
    return "axpy.pb"
