"""Elementwise functions, operators and promotion, against array-api-strict."""

import inspect
import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tfc
from tests.arrays.peer import (
    ALL,
    COMPLEX,
    FLOATS,
    MODES,
    REALS,
    agree,
    arrays,
    assert_same,
    elements,
    expect,
    quick,
    run,
    strict,
)
from tfc import xp
from tfc.arrays import elementwise

ROWS = {
    name: len(inspect.signature(function).parameters)
    for name, function in vars(elementwise).items()
    if name in xp.__all__ and name not in ("clip", "where")
}
EXACT = """add ceil conj copysign floor imag multiply negative nextafter positive real remainder
round subtract trunc"""
INF, NAN = math.inf, math.nan
REAL_EDGES = [0.0, 0.5, 1, 1.5, 2, 2.5, 3, 1e-5, 1e-18, 30, 100, 1e5, 1e18, INF, NAN]
INTEGER_EDGES = [0, 1, 2, 3, 7, 8, 31, 33, 64, 100, -1, -2, -7]


def edges(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        return np.array([sign * value for value in REAL_EDGES for sign in (1, -1)], dtype)
    if dtype.kind == "c":
        parts = [0.25, -0.5, 2, -3]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    known = np.iinfo(dtype)
    values = [*INTEGER_EDGES, known.min, known.min + 1, known.max - 1, known.max]
    return np.array([value for value in values if value >= known.min], dtype)


def edge_operands(name, dtype):
    left = right = edges(dtype)
    if ROWS[name] == 1:
        return [left]
    if left.dtype.kind in "iu" and name in ("floor_divide", "remainder"):
        right = left[left != 0]
    elif left.dtype.kind in "iu" and (name == "pow" or "shift" in name):
        right = left[left >= 0]
    elif name == "floor_divide" and dtype in FLOATS:  # Elsewhere NumPy leaves the standard.
        left = right = left[(abs(left) <= 100) & (left * 2 % 1 == 0)]
    elif name == "nextafter":  # A denormal result is written as zero.
        left = left[left != 0]
    return [left[:, None], right]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ROWS)
def test_every_row_on_the_edge_values_of_every_dtype(name):
    cases = []
    for dtype in ALL:
        values = edge_operands(name, dtype)
        try:
            expect(lambda space, *items: getattr(space, name)(*items), values)
        except (TypeError, ValueError):
            continue  # The standard leaves this dtype open.
        cases.append(values)

    def each(space, *items):
        count = ROWS[name]
        return [getattr(space, name)(*items[at : at + count]) for at in range(0, len(items), count)]

    flat = list(itertools.chain(*cases))
    expected = expect(each, flat)
    assert expected
    for mode in ("handles", "known sizes", "unknown rank"):
        for actual, wanted in zip(run(each, flat, mode), expected, strict=True):
            assert_same(actual, wanted, close=name not in EXACT.split() or actual.dtype.kind == "c")


SPECIAL = [
    ("floor_divide", (INF, 3.0), INF),
    ("floor_divide", (-INF, 3.0), -INF),
    ("floor_divide", (3.0, -INF), -0.0),
    ("floor_divide", (-0.0, 3.0), -0.0),
    ("sqrt", (-0.0,), -0.0),
    ("tanh", (-INF,), -1.0),
    ("expm1", (-0.0,), -0.0),
    ("atan2", (-0.0, 0.0), -0.0),
    ("pow", (-0.0, 3.0), -0.0),
    ("log2", (2.0**29,), 29.0),
    ("log10", (1000.0,), 3.0),
    ("sqrt", (complex(-4, -0.0),), complex(0, -2)),
    ("log", (complex(-0.0, 0),), complex(-INF, math.pi)),
    ("log", (complex(NAN, INF),), complex(INF, NAN)),
    ("log1p", (complex(-1, 0),), complex(-INF, 0)),
    ("log1p", (complex(INF, 2),), complex(INF, 0)),
    ("expm1", (complex(INF, 0),), complex(INF, 0)),
    ("expm1", (complex(-0.0, 0),), 0j),
    ("expm1", (complex(-INF, 1),), complex(-1, 0)),
    ("tanh", (complex(INF, 2),), complex(1, 0)),
    ("pow", (0j, 0j), 1 + 0j),
    ("sign", (0j,), 0j),
]


@pytest.mark.parametrize("width", [0, 1])
@pytest.mark.parametrize(("name", "numbers", "expected"), SPECIAL)
def test_the_standards_special_cases(name, numbers, expected, width):
    dtype = (COMPLEX if isinstance(expected, complex) else FLOATS)[width]
    # Kernels have one code for whole vectors, and another for the rest.
    for size, mode in itertools.product([(), 33], MODES[:2]):
        values = [np.full(size, number, dtype) for number in numbers]
        (actual,) = run(lambda space, *items: getattr(space, name)(*items), values, mode)
        assert_same(actual, np.full(size, expected, dtype))


@pytest.mark.parametrize("name", ["atan2", "divide", "maximum", "minimum", "pow", "remainder"])
def test_a_python_number_on_either_side(name):
    """Kernels have other code for scalars, and the graph optimiser rewrites by constants."""
    numbers = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, 3.0, INF, -INF, NAN]

    def function(space, x):
        call = getattr(space, name)
        # NumPy takes a root for a scalar power of a half, against the standard.
        right = (lambda n: space.full_like(x, n)) if space is strict else (lambda n: n)
        return [y for number in numbers for y in (call(x, right(number)), call(number, x))]

    for dtype in FLOATS:
        agree(function, edges(dtype), close=True, modes=MODES[:2])


def test_a_complex_logarithm_does_not_overflow():
    agree(lambda space, z: space.log(z), np.array([1e20j, 3e38 + 3e38j], "F"), close=True)


def test_promotion_of_every_pair_of_dtypes():
    for first, second in itertools.product(ALL, ALL):
        ours = getattr(xp, first), getattr(xp, second)
        theirs = getattr(strict, first), getattr(strict, second)
        assert xp.can_cast(*ours) == strict.can_cast(*theirs)
        try:
            expected = strict.result_type(*theirs)
        except TypeError:
            if "bool" not in (first, second):
                with pytest.raises(tfc.ConversionError, match="astype"):
                    xp.result_type(*ours)
        else:
            assert getattr(strict, xp.result_type(*ours).name) == expected
            agree(lambda _, a, b: a == b, np.ones(2, first), np.ones((), second), modes=MODES[:1])


OPERATORS = "add sub mul truediv floordiv mod and_ or_ xor lshift rshift lt le gt ge eq ne"


@pytest.mark.parametrize("name", OPERATORS.split())
@quick
@given(st.data())
def test_operators_promote_and_broadcast(name, data):
    family = ["int8", "uint8", "int32", "uint32", "int64"]
    if name == "truediv" or (name in "add sub mul eq ne" and data.draw(st.booleans())):
        family = FLOATS + COMPLEX
    shapes = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=7))
    a, b = (data.draw(arrays(family, shape, tame=True)) for shape in shapes.input_shapes)
    b = np.where(b.real > 0, b, 2).astype(b.dtype)
    apply = getattr(operator, name)
    agree(lambda _, x, y: [apply(x, y), apply(x, 2), apply(3, y)], a, b, close=True)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
)
def test_in_place_operators_change_the_handle_and_no_other(name):
    values, apply = np.array([5, 9], "int32"), getattr(operator, f"__i{name}__")
    x = xp.asarray(values)
    alias, others = x, [+x, x[...], x.reshape(2), x.astype(x.dtype), xp.abs(x), xp.concat([x])]
    assert apply(x, xp.asarray(2, dtype=xp.int8)) is alias
    assert_same(x.numpy(), apply(values.copy(), 2))
    assert all(other.tolist() == [5, 9] for other in others)


def test_in_place_operators_keep_dtype_and_shape(g):
    x = xp.ones(2)
    for other, says in (
        (xp.ones(2, dtype=xp.float64), "float32 to float64"),
        (xp.ones((3, 2)), "change the shape"),
        (g.constant(1.0), "no value until"),
    ):
        with pytest.raises(tfc.InvalidArgumentError, match=says):
            x += other
    assert x.tolist() == [1, 1]


def test_numbers_and_numpy_arrays_adapt_to_ours():
    x, mask, count = xp.ones(2), xp.asarray([True, False]), xp.arange(2, dtype=xp.int8)
    results = x * np.ones(2), x * 1j, x * mask, 1 - mask, count + 1, count / 2, xp.sqrt(count)
    names = "float32 complex64 float32 int64 int8 float64 float64"
    assert [y.dtype.name for y in results] == names.split()
    assert xp.where(mask, 1.0, 0).dtype == xp.result_type(xp.bool, 1.0) == xp.float32
    for mistake in lambda: count * 0.5, lambda: count + 300, lambda: x + count, lambda: x & x:
        with pytest.raises(tfc.ConversionError):
            mistake()


@pytest.mark.parametrize(
    "name", ["add", "hypot", "log2", "logaddexp", "nextafter", "remainder", "round", "sin"]
)
def test_float16_as_in_numpy(name):
    values = np.array([-2.5, -0.0, 0.5, 3, 1000, INF, NAN], "float16")
    values = [values] if ROWS[name] == 1 else [values[:, None], values]
    call = lambda space, *items: getattr(space, name)(*items)  # noqa: E731
    actual, expected = run(call, values, "handles")[0], expect(call, values, np)[0]
    assert actual.dtype == np.float16
    np.testing.assert_allclose(actual, expected, rtol=0 if name == "nextafter" else 2e-3)


@quick
@given(st.data())
def test_where_and_clip(data):
    shapes = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_dims=7))
    dtype = data.draw(st.sampled_from(REALS))
    a, b, c = (data.draw(arrays([dtype], shape)) for shape in shapes.input_shapes)
    agree(lambda space, a, b, c: [space.where(a > 0, b, c), space.where(a > 0, 1, c)], a, b, c)
    low, high = sorted(np.array(data.draw(elements(dtype)), dtype).item() for _ in range(2))
    assume(low <= high)
    agree(lambda space, a: [space.clip(a, low, high), space.clip(a, max=high)], a, close=True)


def test_clip_takes_bounds_past_the_dtype():
    assert xp.clip(xp.asarray([1, 200], dtype=xp.uint8), -5, 1000).tolist() == [1, 200]
