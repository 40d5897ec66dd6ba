"""Tensors, buffers, statuses and the conversion of values."""

import array
import gc
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tfc
from tfc.capi import ffi, lib

NUMERIC = [d for d in vars(tfc).values() if isinstance(d, tfc.DType) and d.size]
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (1, 2, 1, 2, 1), (200, 200)])
def test_every_dtype_passes_through_a_session(g, rng, dtype, shape):
    value = rng.integers(0, 4, shape).astype(dtype.numpy)
    tensor = tfc.Tensor(value, dtype)
    assert (tensor.dtype, tensor.shape, tensor.nbytes) == (dtype, shape, value.nbytes)
    x = g.placeholder(dtype)
    with tfc.Session(g) as session:
        for result in session.run([g.identity(x), g.constant(value, dtype)], {x: tensor}):
            assert (result.dtype, result.shape) == (value.dtype, shape)
            assert result.tobytes() == value.tobytes() and result.flags.writeable


@quick
@given(
    arrays.arrays(
        st.one_of(
            arrays.integer_dtypes(),
            arrays.unsigned_integer_dtypes(),
            arrays.floating_dtypes(),
            arrays.complex_number_dtypes(),
        ),
        arrays.array_shapes(min_dims=0, min_side=0),
    ),
    st.data(),
)
def test_any_layout_and_byte_order(value, data):
    view = np.asarray(value[data.draw(arrays.basic_indices(value.shape))]).T
    view.flags.writeable = False
    np.testing.assert_array_equal(tfc.Tensor(view).numpy(), view)


@quick
@given(st.lists(st.binary(max_size=60), max_size=5))
def test_strings_keep_every_byte(items):
    items = [*items, b"a\0", b"\0" * 40]
    assert tfc.Tensor(items).numpy().tolist() == items


@quick
@given(st.lists(st.integers(-(2**65), 2**65), min_size=1), st.sampled_from(NUMERIC))
def test_integers_arrive_exactly_or_not_at_all(values, dtype):
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        if limits.min <= min(values) and max(values) <= limits.max:
            assert tfc.Tensor(values, dtype).numpy().tolist() == values
        else:
            with pytest.raises(tfc.ConversionError, match="does not fit"):
                tfc.Tensor(values, dtype)


def test_other_sources():
    class Wrapped:
        def __array__(self, dtype=None, copy=None):
            return np.array([1.5])

    assert tfc.Tensor(Wrapped()).numpy().tolist() == [1.5]
    assert tfc.Tensor(array.array("h", [1, 2])).dtype == tfc.int16
    assert tfc.Tensor(memoryview(b"ab")).numpy().tolist() == [97, 98]
    assert tfc.Tensor(np.array([["é"]])).numpy().tolist() == [["é".encode()]]
    assert tfc.Tensor([], tfc.int32).shape == (0,)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        *((1.0, tfc.int32), (1j, tfc.float32), (2, tfc.bool), (np.int8(-1), tfc.uint64)),
        *((1e39, tfc.float32), (70000, tfc.float16), ("1", tfc.float32), (1, tfc.string)),
        *((None, tfc.float32), ([[1], [2, 3]], None), ({}, None), (0, tfc.resource)),
        *((np.datetime64("2020"), None), (np.ma.masked_array([1], [True]), None)),
    ],
)
def test_refused_conversions(value, dtype):
    with pytest.raises(tfc.ConversionError):
        tfc.Tensor(value, dtype)


def test_views_outlive_the_tensor():
    with tfc.Tensor.allocate(tfc.int32, (50_000,)) as tensor:
        view, raw = tensor.numpy(), tensor.data()
    with pytest.raises(tfc.ClosedError):
        tensor.numpy()
    assert repr(tensor) == "<tfc.Tensor closed>"
    del tensor
    gc.collect()
    view[-1] = 7
    assert bytes(raw) == view.tobytes() and view.sum() == 7


def test_owned_and_borrowed_handles():
    owner = tfc.Tensor([1, 2])
    borrowed = tfc.Tensor.from_handle(owner.handle, owned=False)
    owner.close()
    assert borrowed.numpy().tolist() == [1, 2]
    raw = lib.TF_AllocateTensor(tfc.uint8.code, [3], 1, 3)
    assert repr(tfc.Tensor.from_handle(raw, owned=True)) == "<tfc.Tensor uint8 [3]>"
    with pytest.raises(TypeError):
        tfc.Tensor.from_handle(ffi.NULL, owned=True)


def test_empty_is_aligned():
    assert all(tfc.empty((n, 3), "int16").ctypes.data % 64 == 0 for n in range(1, 50))


def test_dtypes():
    assert tfc.float32 == np.float32 and tfc.float32 != np.float64 and tfc.qint8 != tfc.int8
    assert np.zeros(1, tfc.bfloat16).dtype.name == "bfloat16"
    assert pickle.loads(pickle.dumps(tfc.string)) is tfc.string is tfc.as_dtype(bytes)
    with pytest.raises(TypeError, match="Did you mean 'float32'"):
        tfc.as_dtype("flaot32")


def test_status_and_buffer():
    status = tfc.Status()
    status.check()
    for code in range(1, 17):
        status.set(code, "why")
        with pytest.raises(tfc.Error, match=r"^why$") as caught:
            status.check()
        assert caught.value.code == code and not status.ok
    assert (bytes(tfc.Buffer(b"a\0b")), bytes(tfc.Buffer())) == (b"a\0b", b"")
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(status)
