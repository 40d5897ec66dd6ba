"""TF_Tensor: an n-dimensional value in TensorFlow's memory."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfc.capi import ffi, lib
from tfc.errors import ConversionError
from tfc.handles import dtypes, memory
from tfc.handles.buffer import Buffer
from tfc.handles.convert import Array, to_array
from tfc.handles.dtypes import DType, DTypeLike
from tfc.handles.pointer import CData, Pointer
from tfc.handles.shapes import as_dims, shape_text


class Tensor(Pointer):
    """A value in TensorFlow's memory. Sessions take and give arrays, so few programs need one."""

    __slots__ = ()

    def __init__(self, value: object, dtype: DTypeLike | None = None) -> None:
        """Copy `value`: an array, a list, bytes, or anything else that NumPy can read.

        Raises `ConversionError` if it does not fit `dtype`.
        """
        wanted = None if dtype is None else dtypes.as_dtype(dtype)
        if wanted is None and isinstance(value, Tensor):
            wanted = value.dtype
        super().__init__(memory.copy_to_tensor(*to_array(value, wanted, "the tensor's value")))

    @classmethod
    def allocate(cls, dtype: DTypeLike, dims: int | Iterable[int]) -> Tensor:
        """Return a tensor of zeros or empty strings. Raises `MemoryError` if it is too large."""
        dtype = dtypes.as_dtype(dtype)
        tensor = cls.from_handle(memory.allocate(dtype, as_dims(dims)), owned=False)
        if dtype.size and (size := tensor.nbytes):
            np.frombuffer(ffi.buffer(lib.TF_TensorData(tensor.handle), size), np.uint8)[:] = 0
        return tensor

    @classmethod
    def from_handle(cls, handle: CData, *, owned: bool, owner: object = None) -> Tensor:
        """Wrap a `TF_Tensor*`. An owned one is deleted here; a borrowed one keeps `owner` alive."""
        if not isinstance(handle, ffi.CData) or ffi.typeof(handle).kind != "pointer" or not handle:
            raise TypeError(f"expected a cffi pointer to a TF_Tensor, got {handle!r}")
        tensor = cls.__new__(cls)
        delete = lib.TF_DeleteTensor if owned else None
        Pointer.__init__(tensor, ffi.cast("TF_Tensor*", handle), delete, (handle, owner))
        return tensor

    @property
    def dtype(self) -> DType:
        """The element type."""
        return dtypes.from_code(lib.TF_TensorType(self.handle))

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return memory.dims_of(self.handle)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the tensor's memory; for strings, of their cells alone."""
        return int(lib.TF_TensorByteSize(self.handle))

    def numpy(self) -> Array:
        """Return a writable array on the tensor's memory, valid even after `close()`.

        Strings are copied into an object array of bytes.
        """
        handle = self.handle
        if self.dtype is dtypes.string:
            return memory.strings_of(handle, self.shape)
        return memory.view(handle, self.dtype.numpy, self.shape)

    def data(self) -> Buffer:
        """Return the raw bytes without a copy. Raises `ConversionError` for strings."""
        handle = self.handle
        if not self.dtype.size:
            raise ConversionError(f"a {self.dtype} tensor has no flat bytes; use .numpy()")
        return Buffer._borrowing(lib.TF_TensorData(handle), self.nbytes, handle)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = self.numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def _describe(self) -> str:
        return f"{self.dtype} {shape_text(self.shape)}"
