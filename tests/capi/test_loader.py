"""Finding and opening the library, each time in a new process."""

import os
import shutil
import subprocess
import sys

import pytest

import tfc
from tests.support import ROOT, run_python
from tfc.capi import lib, protos, search

FIRST_RESULT = f"""
import os, sys
before = dict(os.environ), os.fstat(2)
model = tfc.load({str(ROOT / "examples" / "digits.pb")!r})
assert model(np.zeros((1, 8, 8, 1))).shape == (1, 10)
try:
    g = tfc.Graph()
    tfc.Session(g).run(g.check_numerics(np.nan, "fails"))
except tfc.InvalidArgumentError:
    pass
"""


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_start_up_is_silent_and_leaves_the_host_as_it_was(onednn):
    checks = """
assert before[0] == dict(os.environ) and os.path.samestat(before[1], os.fstat(2))
assert not {"tensorflow", "keras", "tqdm", "asyncio"} & set(sys.modules)
assert os.system('test -z "$TF_CPP_MIN_LOG_LEVEL$TF_OVERRIDE_GLOBAL_THREADPOOL"') == 0
print("the host's own", file=sys.stderr)
"""
    result = run_python(FIRST_RESULT + checks, env={"TF_ENABLE_ONEDNN_OPTS": onednn})
    assert (result.stdout, result.stderr) == ("", "the host's own\n")


def test_logs_can_be_asked_for():
    assert run_python(FIRST_RESULT, env={"TF_CPP_MIN_LOG_LEVEL": "0"}).stderr


def test_import_opens_nothing_and_a_load_does_not_read_the_registry():
    run_python(f"""
        import sys
        from tfc.capi import lib, loader
        assert loader._opened is None and "google.protobuf" not in sys.modules
        for optimize in True, False:
            model = tfc.load({str(ROOT / "examples" / "digits.pb")!r}, optimize=optimize)
            model(np.zeros((1, 8, 8, 1)))
        assert "TF_SessionRun" in vars(lib) and "TF_GetAllOpList" not in vars(lib)
    """)


def failure_with(library):
    code = "try:\n tfc.Graph()\nexcept tfc.LibraryError as error:\n print(error)"
    return run_python(code, env={"TFC_LIBRARY": str(library)}).stdout


def test_a_missing_library_says_where_it_looked_and_what_to_run(tmp_path):
    message = failure_with(tmp_path / "nothing.so")
    assert all(word in message for word in ("nothing.so", "not found", "pip install", "unset"))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("source", "says"),
    [
        ('const char* TF_Version(void) { return "2.9.1"; }', "2.9.1, too old"),
        ("int x;", "no TF_Version"),
    ],
)
def test_a_wrong_library(tmp_path, source, says):
    path = tmp_path / search.file_names()[0]
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source.encode(), check=True
    )
    assert says in failure_with(tmp_path)


@pytest.mark.parametrize(
    ("platform", "name"),
    [
        ("linux", "lib/libtensorflow.so.2"),
        ("darwin", "lib/libtensorflow.2.dylib"),
        ("win32", "Library/bin/tensorflow.dll"),
    ],
)
def test_search_order(tmp_path, monkeypatch, platform, name):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).touch()
    monkeypatch.delenv("TFC_LIBRARY", raising=False)
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path))
    monkeypatch.setattr(sys, "platform", platform)
    wheel, conda, *_, system = search.places()
    assert "wheel" in wheel.label and "system" in system.label
    assert conda.paths == (os.path.join(tmp_path, name),)


def test_a_function_that_the_library_lacks_fails_when_used():
    with pytest.raises(tfc.UnimplementedError, match=r"TF_FromTheFuture.*upgrade"):
        lib.TF_FromTheFuture()


def test_messages_convert_from_python_tensorflow(tf):
    theirs = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=3)
    assert protos.parse(protos.ConfigProto, theirs).intra_op_parallelism_threads == 3
