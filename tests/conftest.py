"""Fixtures for the whole suite. Plain helpers are in tests/support.py."""

import compileall
import signal
import sys

import numpy as np
import pytest

import tfc
from tests import support


@pytest.fixture
def g():
    return tfc.Graph()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def tf():
    return support.python_tensorflow()


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and the tests' children would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # Hundreds of children import tfc, and each would compile it anew.
    if sys.dont_write_bytecode and not hasattr(config, "workerinput"):
        compileall.compile_dir(support.ROOT / "tfc", quiet=2)
    config.addinivalue_line("markers", "gpu: needs a GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        with tfc.Session(tfc.Graph()) as session:
            if "gpu" not in session.list_devices():
                pytest.skip("this machine has no GPU")


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a time, as an archive does, and all workers must name a test alike."""
    return argname if isinstance(val, bytes) else None
