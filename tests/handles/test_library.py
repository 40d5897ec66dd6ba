"""Loaded ops stay for good and would show in other tests, so these run in a child."""

import inspect
import os

import numpy as np
import pytest

import tfc
from tests.children import Child
from tests.compiling import add_offset_library, shared_library
from tests.support import evaluate, run_python

child = Child(isolated=True)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return str(add_offset_library(tmp_path_factory.mktemp("ops")))


def test_ops_appear_on_a_graph_that_was_in_use_before(path):
    code = """
        import os, sys
        g = tfc.Graph()
        x = g.relu(g.constant([1.0, 2.0]))
        session = tfc.Session(g)
        session.run(x)
        assert not hasattr(g, "tfc_add_offset")
        os.chdir(sys.argv[1])
        tfc.Library("add_offset.so")
        assert "tfc_add_offset" in dir(g)
        print(session.run(g.tfc_add_offset(x, offset=0.5)).tolist())
    """
    assert run_python(code, os.path.dirname(path)).stdout == "[1.5, 2.5]\n"


@child
def test_a_library_describes_its_ops_however_often_it_is_loaded(path):
    for _ in range(2):
        with tfc.Library(path) as library:
            assert library.op_types == ["TfcAddOffset"]
            assert list(tfc.ApiDefMap(library.op_list)) == ["TfcAddOffset"]
    with pytest.raises(tfc.ClosedError):
        library.op_list  # noqa: B018
    assert [kernel.device_type for kernel in tfc.kernels("TfcAddOffset")] == ["CPU"]
    assert inspect.signature(tfc.Graph().tfc_add_offset).parameters["offset"].default == 1


@child
def test_a_custom_op_outlives_its_library_handle(path):
    tfc.Library(path).close()
    g = tfc.Graph()
    y = g.tfc_add_offset(np.zeros((2, 3), "f"))
    assert y.shape == (2, 3)
    np.testing.assert_array_equal(evaluate(y), np.ones((2, 3)))


@child
def test_workers_load_op_libraries(path):
    tfc.Library(path)
    y = tfc.Graph().tfc_add_offset([1.0])
    with tfc.LocalCluster(1, op_libraries=[path], listen_on_all_interfaces=True) as cluster:
        assert evaluate(y, target=cluster.target) == [2]


def test_a_model_loads_with_its_op_library_and_not_without(path, tmp_path):
    write = """
        import pathlib, sys
        tfc.Library(sys.argv[1])
        g = tfc.Graph()
        g.tfc_add_offset(g.placeholder(tfc.float32), offset=0.5)
        pathlib.Path(sys.argv[2]).write_bytes(g.to_bytes())
    """
    run_python(write, path, model := tmp_path / "custom.pb")
    with pytest.raises(tfc.ModelFormatError, match=r"TfcAddOffset.*op_libraries"):
        tfc.load(model)
    load = "import sys; print(tfc.load(sys.argv[2], op_libraries=[sys.argv[1]])([1.0]).tolist())"
    assert run_python(load, path, model).stdout == "[1.5]\n"


def test_a_file_that_is_no_library_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.so"):
        tfc.Library(tmp_path / "absent.so")
    (tmp_path / "text.so").write_text("not a library" * 10)
    with pytest.raises(tfc.LibraryError, match=r"text\.so.*linked against"):
        tfc.Library(os.fsencode(tmp_path / "text.so"))


def test_a_library_without_ops_has_none_and_an_unresolved_one_names_the_symbol(tmp_path):
    (tmp_path / "a.c").write_text("int a;")
    assert tfc.Library(shared_library(tmp_path / "a.c", tmp_path / "a.so")).op_types == []
    (tmp_path / "b.c").write_text("extern int nowhere; int b(void) { return nowhere; }")
    with pytest.raises(tfc.LibraryError, match="nowhere"):
        tfc.Library(shared_library(tmp_path / "b.c", tmp_path / "b.so"))
