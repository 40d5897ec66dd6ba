"""Lending memory to NumPy and PyTorch, borrowing theirs, and feeding what only has DLPack."""

import gc
import weakref

import numpy as np
import pytest

import tfc
from tests.support import ROOT, evaluate, skip_unless_borrowing
from tfc import TensorHandle, eager
from tfc.runtime.eager import importing

DTYPES = "bool int8 uint16 int32 uint64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905


class Lender:
    """An array that speaks nothing but DLPack."""

    def __init__(self, array, device=(1, 0)):
        self._array, self._device = array, device

    def __dlpack__(self, **keywords):
        if self._device != (1, 0) and keywords.get("dl_device") != (1, 0):
            raise BufferError("the memory is on a GPU")
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self._device


class OldLender(Lender):
    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


def aligned(values, dtype="float32"):
    array = tfc.empty(np.shape(values), dtype)
    array[...] = values
    return array


def start(value):
    return np.asarray(value).ctypes.data


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (2, 3, 4)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_both_ways_without_a_copy(dtype, shape):
    skip_unless_borrowing()
    array = aligned(np.arange(np.prod(shape)).reshape(shape) % 3, dtype)
    handle = eager.from_dlpack(array, copy=False)
    back = np.from_dlpack(handle)
    assert (handle.dtype, handle.shape) == (back.dtype, back.shape) == (array.dtype, shape)
    np.testing.assert_array_equal(back, array)
    assert not array.size or start(back) == start(array)


@pytest.mark.parametrize(
    "view",
    [lambda a: a[1:], lambda a: a.T, lambda a: a[::-1, ::2], lambda a: np.broadcast_to(a, a.shape)],
)
def test_memory_that_kernels_cannot_use_is_copied(view):
    array = view(aligned(np.arange(15).reshape(3, 5)))
    handle = eager.from_dlpack(array)
    np.testing.assert_array_equal(handle + handle, 2 * array)
    assert not np.shares_memory(np.asarray(handle), array)
    with pytest.raises(BufferError, match="needs a copy"):
        eager.from_dlpack(array, copy=False)


def test_a_library_without_dlpack_copies_and_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(importing, "_reader", importing._reader.__wrapped__)
    monkeypatch.setattr(importing, "_READER_NAMES", ["TFE_Absent"])
    array = aligned([1, 2])
    handle = eager.from_dlpack(array)
    assert handle.tolist() == [1, 2] and start(handle) != start(array)
    with pytest.raises(BufferError, match="built without DLPack"):
        eager.from_dlpack(array, copy=False)


def test_copy_true_copies():
    array = aligned([1, 2])
    handle = eager.from_dlpack(array, copy=True)
    assert start(handle) != start(array)
    assert start(eager.from_dlpack(handle, copy=True)) != start(handle)
    assert start(eager.from_dlpack(handle)) == start(handle)
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        assert start(np.from_dlpack(handle, copy=True)) != start(handle)


def test_borrowed_memory_lives_as_long_as_anything_uses_it():
    skip_unless_borrowing()
    array = aligned(np.arange(64))
    alive = weakref.ref(array)
    reshaped = eager.reshape(eager.from_dlpack(array, copy=False), [8, 8])
    del array
    gc.collect()
    assert alive() is not None and reshaped.numpy()[7, 7] == 63
    reshaped.close()
    assert alive() is None


def test_lent_memory_outlives_its_handle_and_context():
    with tfc.Context() as context, TensorHandle(np.arange(9999), context=context) as handle:
        array = np.from_dlpack(handle + 1)
    del context, handle
    gc.collect()
    assert array.sum() == 9999 * 10000 // 2


def test_state_shares_no_memory_with_other_libraries():
    skip_unless_borrowing()
    torch = pytest.importorskip("torch")
    array, variable = aligned([1, 2]), eager.var_handle_op(tfc.float32, (2,))
    eager.assign_variable_op(variable, eager.from_dlpack(array, copy=False))
    array[:] = 0
    torch.from_dlpack(eager.read_variable_op(variable, tfc.float32)).zero_()
    assert eager.read_variable_op(variable, tfc.float32).numpy().tolist() == [1, 2]
    constant = tfc.Function(lambda x: x.graph.constant([3.0]), [tfc.int32])
    for _ in range(2):
        (result,) = eager.partitioned_call([0], [tfc.float32], constant)
        assert result == 3
        torch.from_dlpack(result).zero_()


@pytest.mark.parametrize("name", ["float32", "bfloat16", "bool", "complex64", "float8_e5m2"])
def test_pytorch(name):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(32.0).reshape(4, 8).to(getattr(torch, name))
    handle = eager.from_dlpack(tensor)
    back = torch.from_dlpack(handle)
    assert (handle.dtype, back.dtype) == (name, tensor.dtype)
    assert back.view(torch.uint8).tolist() == tensor.view(torch.uint8).tolist()
    is_shared = importing.can_borrow() and name != "float8_e5m2"
    assert (back.data_ptr() == tensor.data_ptr()) == is_shared


def test_pytorch_s_lazy_views_and_tracked_tensors_give_their_values():
    torch = pytest.importorskip("torch")
    z = torch.tensor([1 + 2j])
    assert eager.from_dlpack(z.conj()).numpy() == 1 - 2j
    assert eager.from_dlpack(torch._neg_view(torch.ones(1))).numpy() == -1
    assert eager.from_dlpack(torch.ones(1, requires_grad=True)).numpy() == 1


def test_refusals():
    with pytest.raises(BufferError, match="no type for string"):
        np.from_dlpack(TensorHandle("a"))
    with pytest.raises(BufferError, match="DLPack device"):
        TensorHandle(1).__dlpack__(dl_device=(2, 0))
    with pytest.raises(tfc.ConversionError, match="no __dlpack__"):
        eager.from_dlpack([1])


@pytest.mark.parametrize("lend", [Lender, OldLender, lambda array: Lender(array, (2, 0))])
@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a[::-1, 1::2], lambda a: a[:0], lambda a: a[1, 2, ...]]
)
def test_anything_with_dlpack_is_a_feed(g, lend, view):
    array = view(np.arange(12, dtype="i").reshape(3, 4))
    if lend not in (Lender, OldLender):
        pytest.importorskip("numpy", minversion="2.1")
    x = g.placeholder(tfc.float32)
    np.testing.assert_array_equal(evaluate(x + 1, {x: lend(array)}), array + 1)
    np.testing.assert_array_equal(eager.from_dlpack(lend(array)), array)


def test_a_model_takes_dlpack():
    images = np.random.default_rng(0).random((3, 8, 8, 1), "f")
    with tfc.load(ROOT / "examples/digits.pb") as model:
        for given in Lender(images), TensorHandle(images):
            np.testing.assert_array_equal(model(given), model(images))
            (result,) = model.run(given).values()
            np.testing.assert_array_equal(result, model(images))


def test_bfloat16_feeds_through_dlpack(g):
    x = g.placeholder(tfc.float32)
    assert evaluate(-x, {x: Lender(TensorHandle([1.5], tfc.bfloat16))}) == -1.5
