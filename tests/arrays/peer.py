"""Running one function on array-api-strict and on tfc in each of its modes, and comparing."""

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tfc
from tests.support import evaluate
from tfc import xp
from tfc.handles.shapes import compatible

strict = pytest.importorskip("array_api_strict")

SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float64"]
COMPLEX = ["complex64", "complex128"]
REALS = INTEGERS + FLOATS
NUMBERS = REALS + COMPLEX
ALL = ["bool", *NUMBERS]
MODES = ("handles", "known sizes", "unknown sizes")

# --hypothesis-profile=deep, from conftest.py, searches for longer and at random.
quick = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
if settings.get_current_profile_name() != "deep":
    quick = settings(quick, max_examples=12, derandomize=True)


def elements(dtype, tame=False):
    """Any value but a denormal one; if `tame`, small whole ones, whose sums are exact."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return st.booleans()
    if not tame:
        return hnp.from_dtype(dtype, allow_subnormal=False)
    whole = st.integers(0 if dtype.kind == "u" else -3, 3)
    return st.builds(complex, whole, whole) if dtype.kind == "c" else whole


@st.composite
def arrays(draw, dtypes=ALL, shape=None, tame=False, **limits):
    dtype = draw(st.sampled_from(dtypes))
    if shape is None:
        limits = {"min_dims": 0, "max_dims": 4, "min_side": 0, "max_side": 4} | limits
        shape = hnp.array_shapes(**limits)
    return draw(hnp.arrays(dtype, shape, elements=elements(dtype, tame)))


def _several(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def run(function, values, mode):
    """Return `function(xp, *arrays)` as a list of NumPy arrays."""
    if mode == "handles":
        handles = [xp.asarray(value) for value in values]
        results = _several(function(xp, *handles))
        assert all(isinstance(item, tfc.TensorHandle) for item in results)
        return [item.numpy() for item in results]
    g = tfc.Graph()
    shapes = {"known sizes": np.shape, "unknown sizes": lambda value: [None] * value.ndim}
    inputs = [g.placeholder(v.dtype, shapes[mode](v) if mode in shapes else None) for v in values]
    outputs = _several(function(xp, *inputs))
    results = evaluate(outputs, dict(zip(inputs, values, strict=True)))
    for output, result in zip(outputs, results, strict=True):
        assert compatible(output.shape, result.shape)
    return [np.asarray(result) for result in results]


def assert_same(actual, expected, close=False):
    """Signs of zero count too, unless the values need only be `close`."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "c" and not close:
        assert_same(actual.real, expected.real)
        assert_same(actual.imag, expected.imag)
    elif close and expected.dtype.kind in "fc":
        tolerance = 200 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)
        if expected.dtype.kind == "f":
            zeros = expected == 0
            np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


def expect(function, values, peer=strict):
    with np.errstate(all="ignore"):
        results = _several(function(peer, *(peer.asarray(np.array(value)) for value in values)))
    if peer is np:
        return list(map(np.asarray, results))
    # NumPy 1 does not lend a read-only array.
    return [np.from_dlpack(peer.asarray(item, copy=True)) for item in results]


def agree(function, *values, modes=MODES, close=False, peer=strict):
    """Assert that tfc gives the peer's dtypes, shapes and values."""
    values = [np.asarray(value) for value in values]
    expected = expect(function, values, peer)
    for mode in modes:
        for pair in zip(run(function, values, mode), expected, strict=True):
            assert_same(*pair, close)
