"""DLPack capsules: reading another library's, and making our own."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from tfc.capi import ffi
from tfc.handles import dtypes
from tfc.handles.dtypes import DType
from tfc.handles.pointer import CData, address, with_owner

CPU, CUDA = (1, 0), 2
HOST_DEVICES = (1, 3, 11, 13)  # Plain, pinned and managed memory, all of which the CPU can read.

# DLPack's code and bits for each type.
_FORMS = {
    **{dtypes.as_dtype(f"int{bits}"): (0, bits) for bits in (8, 16, 32, 64)},
    **{dtypes.as_dtype(f"uint{bits}"): (1, bits) for bits in (8, 16, 32, 64)},
    **{dtypes.as_dtype(f"float{bits}"): (2, bits) for bits in (16, 32, 64)},
    dtypes.bfloat16: (4, 16),
    dtypes.complex64: (5, 64),
    dtypes.complex128: (5, 128),
    dtypes.bool_: (6, 8),
    dtypes.float8_e4m3fn: (10, 8),
    dtypes.float8_e5m2: (12, 8),
}
_TYPES = {form: dtype for dtype, form in _FORMS.items()}
_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"
_USED = b"used_dltensor"  # A capsule keeps only a pointer to its name.
_IS_COPY = 2


def _python_api(name: str, result: Any, *parameters: Any) -> Any:
    # A prototype of our own, since those on `ctypes.pythonapi` are shared with the host.
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *parameters)((name, ctypes.pythonapi))


_is_valid = _python_api("PyCapsule_IsValid", ctypes.c_int, ctypes.c_char_p)
_pointer = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)
_rename = _python_api("PyCapsule_SetName", ctypes.c_int, ctypes.c_char_p)


class Loan:
    """The memory that a capsule lends. It stays valid for as long as `capsule` is referenced."""

    def __init__(self, capsule: object) -> None:
        """Raises `BufferError` for anything but an unused capsule of a type that tfc has."""
        self.capsule = capsule
        self.is_versioned = bool(_is_valid(capsule, _VERSIONED))
        if self.is_versioned:
            self.managed = ffi.cast("DLManagedTensorVersioned*", _pointer(capsule, _VERSIONED))
            if self.managed.major != 1:
                raise BufferError(f"DLPack version {self.managed.major} is unknown; tfc reads 1")
        elif _is_valid(capsule, _PLAIN):
            self.managed = ffi.cast("DLManagedTensor*", _pointer(capsule, _PLAIN))
        else:
            raise BufferError(f"expected an unused DLPack capsule, got {capsule!r}")
        self.tensor = tensor = self.managed.tensor
        self.shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
        self.start = address(tensor.data) + tensor.byte_offset
        dtype = _TYPES.get((tensor.code, tensor.bits))
        if dtype is None or tensor.lanes != 1:
            raise BufferError(
                f"TensorFlow has no type for DLPack's code {tensor.code} of {tensor.bits} bits"
            )
        self.dtype = dtype
        self._compact = tuple(math.prod(self.shape[axis + 1 :]) for axis in range(tensor.ndim))
        self._strides = tuple(tensor.strides[0 : tensor.ndim]) if tensor.strides else self._compact

    @property
    def is_compact(self) -> bool:
        """Whether the elements lie in row-major order without gaps."""
        layout = zip(self.shape, self._strides, self._compact, strict=True)
        return all(size == 1 or stride == compact for size, stride, compact in layout)

    def array(self) -> np.ndarray[Any, Any]:
        """Return a read-only array on host memory, which keeps the capsule alive."""
        numpy = self.dtype.numpy
        if 0 in self.shape:
            return np.empty(self.shape, numpy)
        strides = [stride * numpy.itemsize for stride in self._strides]
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        first = with_owner(ffi.cast("char*", self.start - before), self.capsule)
        data = ffi.buffer(first, sum(map(abs, reaches)) + numpy.itemsize)
        array = np.ndarray(self.shape, numpy, data, before, strides)
        array.flags.writeable = False
        return array

    def hand_over(self) -> None:
        """Note that whoever was given `managed` will call its deleter, not the capsule."""
        _rename(self.capsule, _USED)


def to_numpy(value: Any) -> np.ndarray[Any, Any]:
    """Return the values of anything with `__dlpack__`, without a copy if they are on the host.

    Raises `BufferError` if their library cannot bring them there.
    """
    on_host = not hasattr(value, "__dlpack_device__") or (
        value.__dlpack_device__()[0] in HOST_DEVICES
    )
    keywords = {} if on_host else {"dl_device": CPU}
    try:
        loan = Loan(value.__dlpack__(max_version=(1, 0), **keywords))
    except TypeError:  # The first protocol had no keywords but `stream`.
        loan = Loan(value.__dlpack__())
    if loan.tensor.device_type not in HOST_DEVICES:
        raise BufferError(
            f"this {type(value).__name__} is on another device, and its library does not copy it "
            "to the CPU through DLPack; move it there first"
        )
    return loan.array()


def check_exportable(dtype: DType) -> None:
    """Raise `BufferError` unless DLPack has this type."""
    if dtype not in _FORMS:
        raise BufferError(f"DLPack has no type for {dtype}")


def stand_in(data: CData, dtype: DType, shape: tuple[int, ...], owner: object) -> Any:
    """Return an array on a device's memory, for `export` alone: its elements must not be read."""
    size = math.prod(shape) * dtype.size
    if not size:
        return np.empty(shape, dtype.numpy)
    return np.ndarray(shape, dtype.numpy, ffi.buffer(with_owner(data, owner), size))


def export(
    array: np.ndarray[Any, Any],
    dtype: DType,
    device: tuple[int, int],
    max_version: tuple[int, int] | None,
    *,
    copied: bool,
) -> object:
    """Return a capsule on `array`, which must be of our own making.

    NumPy makes it, and its type and device are filled in afterwards. So its destructor is in C,
    where one in Python could run neither at shutdown nor while an exception is under way.
    """
    array.flags.writeable = True  # The first protocol cannot lend read-only memory.
    array = array.view(array.dtype if dtype.is_complex else f"u{dtype.size}")
    versioned = max_version is not None and max_version[0] >= 1
    try:
        loan = Loan(array.__dlpack__(max_version=(1, 0)) if versioned else array.__dlpack__())
    except TypeError:  # NumPy before 2.1.
        loan = Loan(array.__dlpack__())
    loan.tensor.code, loan.tensor.bits = _FORMS[dtype]
    loan.tensor.device_type, loan.tensor.device_id = device
    if loan.is_versioned and copied:
        loan.managed.flags |= _IS_COPY
    return loan.capsule
