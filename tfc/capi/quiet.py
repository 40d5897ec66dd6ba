"""Keeping libtensorflow's start-up messages, and tfc's switches, away from the host."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_LOG_LINE = rb"WARNING: All log messages before|[IWE]\d{4} [\d:.]+ |[\d-]{10} [\d:.]+: [IWE] "


@contextmanager
def environment_default(name: str, value: str) -> Iterator[None]:
    """Show C code a variable for the length of the block, unless the user has set it."""
    if name in os.environ:
        yield
        return
    os.putenv(name, value)
    try:
        yield
    finally:
        if name not in os.environ:
            os.unsetenv(name)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence TensorFlow's logs within the block, unless the user has asked for them."""
    if os.environ.get(_LEVEL, "3") != "3":
        yield
        return
    # Some start-up lines are printed at every level, so the level alone is not enough.
    with environment_default(_LEVEL, "3"), _filtered_stderr():
        yield


@contextmanager
def _filtered_stderr() -> Iterator[None]:
    """Collect what goes to descriptor 2, then pass on the lines that are not TensorFlow's."""
    try:
        saved = os.dup(2)
    except OSError:  # A daemon may have no stderr.
        yield
        return
    try:
        with open(_scratch_descriptor(), "rb") as scratch:
            os.dup2(scratch.fileno(), 2)
            try:
                yield
            finally:
                os.dup2(saved, 2)
                scratch.seek(0)
                with suppress(OSError):
                    os.write(2, b"".join(x for x in scratch if not re.match(_LOG_LINE, x)))
    finally:
        os.close(saved)


def _scratch_descriptor() -> int:
    with suppress(AttributeError, OSError):
        return os.memfd_create("tfc-start-up")
    return os.open(os.devnull, os.O_RDWR)
