"""The standard's other functions, against array-api-strict, on handles and in graphs."""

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
    INTEGERS,
    MODES,
    NUMBERS,
    REALS,
    agree,
    arrays,
    quick,
    strict,
)
from tfc import xp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ANY_RANK = (*MODES, "unknown rank")


def axis_of(x):
    return st.integers(-x.ndim, x.ndim - 1)


def axes_of(x):
    several = hnp.valid_tuple_axes(x.ndim)
    return st.none() | several | axis_of(x) if x.ndim else st.none() | several


def reduces_nothing(x, axis):
    return any(x.shape[at] == 0 for at in (range(x.ndim) if axis is None else np.ravel(axis)))


@pytest.mark.parametrize(
    ("name", "dtypes", "tame"),
    [
        ("sum", NUMBERS, True),
        ("prod", INTEGERS, False),
        ("mean", FLOATS + COMPLEX, True),
        ("max", REALS, False),
        ("min", REALS, False),
        ("all", ALL, False),
        ("any", ALL, False),
        ("count_nonzero", ALL, False),
    ],
)
@quick
@given(st.data())
def test_reductions(name, dtypes, tame, data):
    x = data.draw(arrays(dtypes, tame=tame))
    options = {"axis": data.draw(axes_of(x)), "keepdims": data.draw(st.booleans())}
    assume(name not in ("max", "min") or not reduces_nothing(x, options["axis"]))
    agree(lambda space, x: getattr(space, name)(x, **options), x, close=True, modes=ANY_RANK)


@quick
@given(arrays(FLOATS, tame=True, min_side=2), st.sampled_from([0, 0.5, 1]), st.data())
def test_spread(x, correction, data):
    axis = data.draw(axes_of(x))
    assume(correction < 1 or (x.ndim and axis != ()))
    options = {"axis": axis, "correction": correction}
    agree(lambda s, x: [s.var(x, **options), s.std(x, **options)], x, close=True, modes=ANY_RANK)


def test_statistics_of_too_little():
    none, one = xp.ones(0), xp.ones(1)
    assert all(map(xp.isnan, [xp.mean(none), xp.var(none), xp.std(one, correction=1)]))
    assert (xp.sum(none), xp.prod(none)) == (0, 1)
    for function in xp.max, xp.argmin:
        with pytest.raises(ValueError, match="empty axis"):
            function(none)


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "sum"])
def test_one_nan_in_a_long_array_is_found(name):
    x = np.ones((3, 20000), "f")
    x[1, 12345] = np.nan
    agree(lambda s, x: [getattr(s, name)(x, axis=axis) for axis in (None, 0, 1)], x)


def test_half_floats_are_added_in_float32():
    x = xp.ones(5000, dtype=xp.float16)
    assert (xp.sum(x), xp.mean(x * 100), xp.cumulative_sum(x)[-1]) == (5000, 100, 5000)


@quick
@given(arrays(NUMBERS, tame=True, min_dims=1), st.booleans(), st.integers(0, 3), st.data())
def test_running_totals_and_differences(x, initial, n, data):
    axis = data.draw(axis_of(x))
    options = {"axis": axis, "include_initial": initial}

    def function(space, x):
        return [
            space.cumulative_sum(x, **options),
            space.cumulative_prod(x, **options, dtype=x.dtype),
            space.diff(x, axis=axis, n=n),
            space.diff(x, axis=axis, n=n + 1, prepend=x, append=x),
        ]

    agree(function, x, close=True)


@quick
@given(arrays(REALS, min_dims=1, max_side=6), st.booleans(), st.data())
def test_sorting(x, descending, data):
    options = {"axis": data.draw(axis_of(x)), "descending": descending}
    agree(lambda space, x: [space.argsort(x, **options), space.sort(x, **options)], x, close=True)


def test_a_long_sort_is_stable_with_nan_last(rng):
    x = rng.choice([0.0, -0.0, 1, -1, np.nan, -np.nan, np.inf], 5000)
    agree(lambda s, x: [s.argsort(x), s.argsort(x, descending=True), s.sort(x)], x)


@quick
@given(arrays(REALS, min_side=1), st.booleans(), st.data())
def test_argmax_and_argmin(x, keepdims, data):
    options = {"axis": data.draw(st.none() | axis_of(x)) if x.ndim else None, "keepdims": keepdims}
    agree(lambda space, x: [space.argmax(x, **options), space.argmin(x, **options)], x)


@quick
@given(arrays(REALS, min_dims=1, max_dims=1, max_side=9), st.data())
def test_searchsorted(x, data):
    wanted, side = data.draw(arrays([x.dtype])), data.draw(st.sampled_from(["left", "right"]))

    def function(space, x, wanted):
        return [
            space.searchsorted(x, wanted, side=side, sorter=space.argsort(x)),
            space.searchsorted(space.sort(x), x, side=side),
        ]

    agree(function, x, wanted)


@quick
@given(arrays(tame=True))
def test_sets(x):
    def function(space, x):
        values = space.sort(space.real(space.astype(space.unique_values(x), space.complex128)))
        return [*space.unique_all(x), *space.unique_counts(x), *space.unique_inverse(x), values]

    agree(function, x)


def test_each_nan_is_unique_and_zeros_are_one():
    values, counts = xp.unique_counts(xp.asarray([np.nan, 0.0, -0.0, np.nan]))
    assert counts.tolist() == [2, 1, 1] and xp.isnan(values).tolist() == [False, True, True]


@quick
@given(arrays(min_dims=1), st.data())
def test_manipulation(x, data):
    axis, axes = data.draw(axis_of(x)), data.draw(axes_of(x))
    order = tuple(data.draw(st.permutations(range(x.ndim))))
    counts = tuple(data.draw(st.lists(st.integers(0, 2), max_size=5)))
    shift, times = data.draw(st.integers(-9, 9)), data.draw(st.integers(0, 3))

    def function(space, a):
        return [
            space.concat([a, a], axis=axis),
            space.concat([a, a], axis=None),
            space.stack([a, a], axis=axis),
            space.expand_dims(a, axis=axis),
            space.squeeze(space.expand_dims(a, axis=axis), axis=axis),
            space.flip(a, axis=axes),
            space.moveaxis(a, order[:2], order[::-1][:2]),
            space.permute_dims(a, order),
            space.reshape(a, x.shape[::-1]),
            space.reshape(a, (-1,)),
            space.roll(a, shift, axis=axes),
            space.tile(a, counts),
            space.repeat(a, times, axis=axis),
            space.repeat(a, times),
            space.broadcast_to(a, (2, 1, 2, *x.shape)),
            *space.broadcast_arrays(a, space.expand_dims(a, axis=0)),
            *space.nonzero(a),
        ]

    agree(function, x)
    if x.shape[axis]:
        agree(lambda space, a: space.unstack(a, axis=axis), x, modes=MODES[:2])


@quick
@given(arrays(min_dims=1, min_side=1), st.data())
def test_picking(x, data):
    axis = data.draw(axis_of(x))
    size, dtype = x.shape[axis], data.draw(st.sampled_from(["int8", "int32", "int64"]))
    shape = [data.draw(st.sampled_from([1, own])) for own in x.shape]
    shape[axis] = data.draw(st.integers(0, 3))
    indices = data.draw(hnp.arrays(dtype, shape, elements=st.integers(-size, size - 1)))
    counts = data.draw(hnp.arrays(dtype, st.sampled_from([1, size]), elements=st.integers(0, 3)))

    def function(space, x, indices, counts):
        return [
            space.take(x, space.reshape(indices, (-1,)), axis=axis),
            space.take_along_axis(x, indices, axis=axis),
            space.repeat(x, counts, axis=axis),
        ]

    agree(function, x, indices, counts)


def test_more_axes_than_kernels_have(rng):
    x = rng.integers(9, size=(2, 1, 2, 2, 1, 2, 2, 2, 2, 2))

    def function(s, x):
        other = x[:, :, :1, :, :, :1, :, :1, :, :1]
        return [
            x[1, ..., None, ::-1, 0],
            x[x > 4],
            x[s.nonzero(x)],
            x - other,
            other * x[:1, :, :, :1, :, :, :1, :, :1, :],
            s.where(other > 4, x, 0),
            s.flip(x, axis=(0, 3)),
            s.argmax(x, axis=3),
            s.sum(x, axis=(0, 2, 5, 7, 9)),
            s.sort(x, axis=2),
            s.cumulative_sum(x, axis=2),
            s.roll(x, 1, axis=3),
            s.tile(x, (2,) + (1,) * 8),
            s.tril(x),
            x @ x.mT,
        ]

    agree(function, x)


@quick
@given(st.sampled_from(NUMBERS), st.data())
def test_products(dtype, data):
    shapes = hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0)
    a, b = (data.draw(arrays([dtype], s, tame=True)) for s in data.draw(shapes).input_shapes)
    axis, count = data.draw(st.integers(-a.ndim, -1)), data.draw(st.integers(0, a.ndim))

    def function(space, a, b):
        turned = space.moveaxis(a, tuple(range(-count, 0)), tuple(range(count)))
        return [
            a @ b,
            space.vecdot(a, a, axis=axis),
            space.tensordot(a, turned, axes=count),
            space.tensordot(a, a, axes=([axis], [axis])),
            space.matrix_transpose(a[None, ...]),
        ]

    agree(function, a, b, close=True)


@quick
@given(arrays(min_dims=2), st.integers(-5, 5))
def test_creation_like_an_array(x, k):
    def function(space, x):
        rows = space.reshape(x, (-1,))[:3]
        grids = space.meshgrid(rows, rows[:2], rows[:1]) if x.dtype != space.bool else []
        return [
            space.tril(x, k=k),
            space.triu(x, k=k),
            space.zeros_like(x),
            space.ones_like(x, dtype=space.uint16),
            space.full_like(x, True),
            *grids,
        ]

    agree(function, x) if x.size >= 3 else agree(lambda space, x: space.triu(x, k=k), x)


@quick
@given(arrays(tame=True), st.sampled_from(ALL))
def test_astype(x, dtype):
    assume(x.dtype.kind != "c" or dtype in COMPLEX)
    agree(lambda space, x: space.astype(x, getattr(space, dtype)), x, modes=ANY_RANK)


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("arange", (5,), {"dtype": "uint8"}),
        ("arange", (5, -4, -2), {"dtype": "int64"}),
        ("arange", (5, 1), {"dtype": "int16"}),
        ("arange", (2**64 - 4, 2**64 - 1), {"dtype": "uint64"}),
        ("arange", (0.5, 3, 0.3), {"dtype": "float64"}),
        ("arange", (3,), {"dtype": "float32"}),
        ("linspace", (0.1, 7, 6), {"dtype": "float32"}),
        ("linspace", (1, 2j, 4), {"dtype": "complex128", "endpoint": False}),
        ("linspace", (3, 4, 1), {"dtype": "float64"}),
        ("linspace", (3, 4, 0), {"dtype": "float64"}),
        ("eye", (3, 4), {"dtype": "bool", "k": 1}),
        ("eye", (3,), {"dtype": "complex64", "k": -7}),
        ("eye", (0, 2), {"dtype": "uint32"}),
        ("full", ((2, 0), 7), {"dtype": "uint16"}),
        ("full", (3, 2**64 - 1), {"dtype": "uint64"}),
        ("ones", ((),), {"dtype": "bool"}),
        ("zeros", (2,), {"dtype": "complex128"}),
        ("asarray", ([[1, 2**63]],), {"dtype": "uint64"}),
        ("asarray", (1e300,), {"dtype": "float32"}),
    ],
)
def test_creation(name, args, options):
    def function(space, beside):
        home = {"graph": beside.graph} if isinstance(beside, tfc.Output) else {}
        typed = options | {"dtype": getattr(space, options["dtype"])}
        return getattr(space, name)(*args, **typed, **home)

    agree(function, 0, close=True, modes=MODES[:2])


def test_limits_and_kinds_of_dtypes():
    info, their_info = xp.__array_namespace_info__(), strict.__array_namespace_info__()
    for kind in None, "bool", "integral", "numeric", ("real floating", "unsigned integer"):
        assert set(info.dtypes(kind=kind)) == set(their_info.dtypes(kind=kind))
    for name in NUMBERS:
        which = "iinfo" if name in INTEGERS else "finfo"
        ours = getattr(xp, which)(xp.ones(1, dtype=name))._asdict()
        theirs = getattr(strict, which)(getattr(strict, name))
        assert getattr(strict, ours.pop("dtype").name) == theirs.dtype
        assert ours == {field: getattr(theirs, field) for field in ours}


@pytest.mark.parametrize(
    ("mistake", "kind"),
    [
        (lambda x: xp.sum(x, axis=2), IndexError),
        (lambda x: xp.sum(x, axis=(0, -2)), ValueError),
        (lambda x: xp.expand_dims(x, axis=3), IndexError),
        (lambda x: xp.squeeze(x, axis=0), ValueError),
        (lambda x: xp.reshape(x, (4, -1)), ValueError),
        (lambda x: xp.reshape(x, (-1, -1)), ValueError),
        (lambda x: xp.reshape(x, (1,) * 300 + (6,)), ValueError),
        (lambda x: xp.permute_dims(x, (0, 0)), ValueError),
        (lambda x: xp.concat([x, x[:0, :2]]), ValueError),
        (lambda x: xp.stack([]), ValueError),
        (lambda x: xp.broadcast_to(x, (3,)), ValueError),
        (lambda x: xp.tile(x, (2**40, 2**40)), ValueError),
        (lambda x: xp.repeat(x, -1), ValueError),
        (lambda x: xp.repeat(x, [1, -1], axis=0), ValueError),
        (lambda x: xp.take(x, [0]), ValueError),
        (lambda x: xp.take(x, [2], axis=0), IndexError),
        (lambda x: xp.cumulative_sum(x), ValueError),
        (lambda x: xp.vecdot(x, x[:, :1]), ValueError),
        (lambda x: xp.tensordot(x, x.T), ValueError),
        (lambda x: x @ x, ValueError),
        (lambda x: x[0, 0] @ x, ValueError),
        (lambda x: xp.nonzero(x[0, 0]), ValueError),
        (lambda x: xp.astype(x * 1j, xp.float32), TypeError),
        (lambda x: xp.sort(x * 1j), TypeError),
        (lambda x: xp.zeros(-1), ValueError),
        (lambda x: xp.zeros((None, 3)), TypeError),
        (lambda x: xp.arange(0, 3, 0), ValueError),
        (lambda x: xp.arange(300, dtype=xp.int8), TypeError),
        (lambda x: xp.asarray([1], copy=False), ValueError),
        (lambda x: xp.isdtype(x.dtype, "float"), ValueError),
    ],
)
def test_mistakes_raise_our_errors(g, mistake, kind):
    for x in xp.ones((2, 3)), xp.ones((2, 3), graph=g):
        with pytest.raises(kind) as caught:
            mistake(x)
        assert isinstance(caught.value, tfc.Error)
