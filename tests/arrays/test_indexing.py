"""Indexing and assignment, against NumPy."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tfc
from tests.arrays.peer import agree, arrays, assert_same, quick
from tests.support import evaluate
from tfc import xp

many = settings(quick, max_examples=5 * quick.max_examples)


@st.composite
def keys(draw, shape):
    """Any mix of integers, slices, None, '...', index arrays and masks."""
    items, axis = [], 0
    while axis < len(shape) and (any(item is ... for item in items) or draw(st.integers(0, 5))):
        size, width = shape[axis], 1
        kind = draw(st.sampled_from(["slice", "new", "gap", "mask", "number", "array", "array"]))
        if kind == "new":
            item, width = draw(st.sampled_from([None, None, True, False])), 0
        elif kind == "gap" and not any(item is ... for item in items):
            item, width = ..., draw(st.integers(0, len(shape) - axis))
        elif kind == "mask":
            width = draw(st.integers(1, len(shape) - axis))
            item = draw(hnp.arrays(bool, shape[axis : axis + width]))
        elif kind == "slice" or not size:
            item = draw(st.slices(size))
        elif kind == "number":
            item = draw(st.integers(-size, size - 1))
        else:
            own = draw(st.sampled_from([(), (1,), (2,), (3, 1), (0,)]))
            dtype = draw(st.sampled_from(["int8", "int32", "int64"]))
            item = draw(hnp.arrays(dtype, own, elements=st.integers(-size, size - 1)))
        items.append(item)
        axis += width
    return tuple(items)


@st.composite
def indexed(draw):
    x = draw(arrays(max_dims=5, max_side=3))
    x = np.arange(x.size).reshape(x.shape).astype(x.dtype)
    key = draw(keys(x.shape))
    try:
        x[key]
    except IndexError:
        assume(False)
    return x, key


@many
@given(indexed())
def test_any_key_as_in_numpy(case):
    x, key = case
    places = [at for at, item in enumerate(key) if isinstance(item, np.ndarray)]

    def function(_, x, *items):
        own = dict(zip(places, items, strict=True))
        return [x[key], x[tuple(own.get(at, item) for at, item in enumerate(key))]]

    agree(function, x, *(key[at] for at in places), peer=np)


@many
@given(indexed(), st.booleans())
def test_any_assignment_as_in_numpy(case, scalar):
    values, key = case
    x = xp.asarray(values)
    before, new = x[...], True if scalar else np.asarray(values[key] == 0)
    x[key] = new if scalar else xp.asarray(new)
    assert_same(before.numpy(), values)
    values[key] = new
    assert_same(x.numpy(), values)


def test_a_mask_with_an_empty_axis_fits_any():
    for shape in (0,), (2, 0), (0, 3):
        agree(lambda _, x, mask: x[mask], np.ones((2, 3)), np.ones(shape, bool), peer=np)


def test_lists_and_unsigned_indices(g):
    for x in xp.arange(6), xp.arange(6, graph=g):
        picked = [x[[4, -1]], x[[]], x[[True, False] * 3], x[np.array([2], "uint64")], x[[x[1], 0]]]
        picked = evaluate(picked) if isinstance(x, tfc.Output) else picked
        assert [y.tolist() for y in picked] == [[4, 5], [], [0, 2, 4], [2], [1, 0]]


@pytest.mark.parametrize(
    "key",
    [2, (0, -4), (0, 0, 0), [2], (..., ...), [True], ([0, 1], [0, 1, 2]), 0.5, "a", [[0], [-3]]],
    ids=repr,
)
def test_a_bad_key_is_an_index_error(g, key):
    for x in xp.ones((2, 3)), xp.ones((2, 3), graph=g):
        with pytest.raises(IndexError):
            x[key]
    with pytest.raises(IndexError):
        xp.ones((2, 3))[key] = 0


@pytest.mark.parametrize(
    "key", [np.ones((3, 2), bool), np.ones((1, 3), bool), np.array([[2]]), np.array([[-3]])]
)
def test_a_fed_key_that_does_not_fit_fails_the_run(g, key):
    x, fed = g.placeholder("f", (None, None)), g.placeholder(key.dtype, (None, None))
    with pytest.raises(tfc.InvalidArgumentError):
        evaluate(x[fed], {x: np.ones((2, 3), "f"), fed: key})


def test_an_assignment_loses_no_values():
    x = xp.arange(3)
    for value in 0.5, xp.ones(()):
        with pytest.raises(tfc.ConversionError):
            x[0] = value
    with pytest.raises(ValueError, match="does not broadcast"):
        x[:2] = [1, 2, 3]
    x[[0, 0, 2]] = [[7, 8, 9]]
    assert x.tolist() == [8, 1, 9]


def test_an_output_cannot_be_assigned_to(g):
    with pytest.raises(TypeError):
        xp.ones(3, graph=g)[0] = 1
