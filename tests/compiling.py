"""Building small shared libraries for tests."""

import shutil
import subprocess
from pathlib import Path

import pytest

import tfc


def shared_library(source, target, *flags):
    """Compile a C or C++ file, or skip the test where there is no compiler."""
    compiler = shutil.which("c++" if source.suffix == ".cc" else "cc")
    if compiler is None:
        pytest.skip("needs a compiler")
    command = [compiler, "-shared", "-fPIC", source, "-o", target, *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:2000]
    return target


def add_offset_library(folder):
    """Compile the op TfcAddOffset against the libtensorflow in use, and return the file."""
    library = Path(tfc.library_path())
    includes = [parent / "include" for parent in library.parents[:2]]
    include = next((path for path in includes if (path / "tensorflow/c/ops.h").exists()), None)
    if include is None:
        pytest.skip(f"{library} came without its headers")
    linked = [library, *sorted(library.parent.glob("libtensorflow_framework.so*"))[:1]]
    source = Path(__file__).parent / "handles" / "add_offset.cc"
    return shared_library(source, Path(folder) / "add_offset.so", f"-I{include}", *linked)
