"""Moving data between NumPy arrays and raw TF_Tensor pointers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tfc.capi import ffi, lib
from tfc.errors import ConversionError, ResourceExhaustedError
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType, DTypeLike
from tfc.handles.pointer import CData, address, with_owner
from tfc.handles.shapes import MAX_ELEMENTS, as_dims

ALIGNMENT = 64  # TensorFlow copies memory that is aligned to less.
_FEW_BYTES = 4096  # Copying these twice is faster than making a view.
_STRING_CELL = 24


class CheckedTensor(NamedTuple):
    """A tensor that a run takes as it is, since its maker has checked its dtype and shape."""

    handle: CData


def empty(shape: int | Iterable[int], dtype: DTypeLike = dtypes.float32) -> Array:
    """Return an uninitialised array that is aligned, so that it can be fed without a copy.

    It is still copied where the graph could keep it (a variable, a queue), and where it is so
    small that a copy is the faster way. Raises `ConversionError` for strings and opaque types.
    """
    dtype, dims = dtypes.as_dtype(dtype), as_dims(shape)
    if not dtype.size:
        raise ConversionError(f"tfc.empty makes arrays of numbers or bools, not of {dtype}")
    size = math.prod(dims) * dtype.size
    try:
        raw = np.empty(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise _no_memory(dtype, dims) from None
    return np.ndarray(dims, dtype.numpy, raw, -address(ffi.from_buffer(raw)) % ALIGNMENT)


def allocate(dtype: DType, dims: tuple[int, ...]) -> CData:
    """Return a tensor that is freed when dropped. Numbers are uninitialised, strings empty."""
    if dtype.is_opaque or not dtypes.is_known(dtype):
        raise ConversionError(f"a {dtype} tensor can only be made by an op")
    size = math.prod(dims) * (dtype.size or _STRING_CELL)
    tensor = size <= MAX_ELEMENTS and lib.TF_AllocateTensor(dtype.code, dims, len(dims), size)
    if not tensor:
        raise _no_memory(dtype, dims)
    tensor = ffi.gc(tensor, lib.TF_DeleteTensor)
    if size and not lib.TF_TensorData(tensor):
        raise _no_memory(dtype, dims)
    if size and dtype is dtypes.string:
        # Zeros are an empty string; deleting a tensor with garbage in its cells would crash.
        np.frombuffer(ffi.buffer(lib.TF_TensorData(tensor), size), np.uint8)[:] = 0
    return tensor


def _no_memory(dtype: DType, dims: tuple[int, ...]) -> ResourceExhaustedError:
    return ResourceExhaustedError(f"out of memory for a {dtype} tensor of shape {list(dims)}")


def copy_to_tensor(array: Array, dtype: DType) -> CData:
    """Return a tensor with a copy of an array that `to_array` gave."""
    tensor = allocate(dtype, array.shape)
    if dtype is dtypes.string:
        cells = ffi.cast("TF_TString*", lib.TF_TensorData(tensor))
        for index, item in enumerate(array.flat):
            lib.TF_StringCopy(cells + index, item, len(item))
    elif 0 < array.nbytes <= _FEW_BYTES and array.dtype == dtype.numpy:
        ffi.memmove(lib.TF_TensorData(tensor), array.tobytes(), array.nbytes)
    else:
        view(tensor, dtype.numpy, array.shape)[...] = array
    return tensor


def borrow_tensor(array: Array, dtype: DType) -> CData | None:
    """Return a tensor on the array's own memory, or None if its layout does not allow that.

    The array must outlive every use that TensorFlow makes of the tensor.
    """
    if not array.flags.c_contiguous or (start := array.ctypes.data) % ALIGNMENT:
        return None
    # There is nothing to free, but NULL crashes, and a Python callback would need the GIL on
    # TensorFlow's threads. TF_Version ignores its arguments and does nothing.
    keep = ffi.cast("TF_Deallocator", lib.TF_Version)
    memory = ffi.cast("void*", start)
    tensor = lib.TF_NewTensor(
        dtype.code, array.shape, array.ndim, memory, array.nbytes, keep, ffi.NULL
    )
    return ffi.gc(tensor, lib.TF_DeleteTensor)


def dims_of(tensor: CData) -> tuple[int, ...]:
    """Return a tensor's shape."""
    size_of = lib.TF_Dim
    return tuple([size_of(tensor, axis) for axis in range(lib.TF_NumDims(tensor))])


def view(tensor: CData, numpy: np.dtype[Any], dims: tuple[int, ...]) -> Array:
    """Return a writable array on a numeric tensor's memory, which keeps `tensor` alive."""
    size = math.prod(dims) * numpy.itemsize
    try:
        if not size:
            return np.empty(dims, numpy)
        return np.ndarray(
            dims, numpy, ffi.buffer(with_owner(lib.TF_TensorData(tensor), tensor), size)
        )
    except ValueError as error:
        raise ConversionError(f"NumPy cannot hold a tensor of shape {dims}: {error}") from None


def strings_of(tensor: CData, dims: tuple[int, ...]) -> Array:
    """Return a string tensor's items as an object array of bytes."""
    cells = ffi.cast("TF_TString*", lib.TF_TensorData(tensor))
    result = np.empty(math.prod(dims), object)
    for index in range(result.size):
        cell = cells + index
        result[index] = ffi.unpack(lib.TF_StringGetDataPointer(cell), lib.TF_StringGetSize(cell))
    return result.reshape(dims)


def take_array(tensor: CData) -> Array:
    """Consume a tensor that C handed over, and return an array that is the caller's alone.

    A fetched tensor may share memory with a constant, a variable or a feed. It is copied then, so
    the feeds must still be alive when this is called.
    """
    tensor = ffi.gc(tensor, lib.TF_DeleteTensor)
    dtype, dims = dtypes.from_code(lib.TF_TensorType(tensor)), dims_of(tensor)
    if dtype is dtypes.string:
        return strings_of(tensor, dims)
    # Asked first: the answer is no once anything else refers to the memory.
    exclusive = lib.TF_TensorMaybeMove(tensor)
    array = view(tensor, dtype.numpy, dims)
    return array if exclusive else array.copy()
