"""Handles on another library's memory."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from functools import cache
from typing import Any

from tfc.capi import cuda, ffi, library_path
from tfc.errors import ConversionError
from tfc.handles import dlpack, memory
from tfc.handles.convert import Array, to_array
from tfc.handles.status import Status
from tfc.runtime.eager.context import Context, asked_device
from tfc.runtime.eager.handle import HandleEmitter, TensorHandle, emitter_of

_COPY_BYTES = 32 * 1024  # Up to here a copy is the faster way.
# The reader is exported under its C++ name only: that of GCC and Clang, or that of Windows.
_READER_NAMES = (
    "_ZN10tensorflow20TFE_HandleFromDLPackEPvP10TSL_StatusP11TFE_Context",
    "?TFE_HandleFromDLPack@tensorflow@@YAPEAUTFE_TensorHandle@@"
    "PEAXPEAUTSL_Status@@PEAUTFE_Context@@@Z",
)


def from_dlpack(
    value: Any,
    /,
    *,
    device: str | None = None,
    copy: bool | None = None,
    context: Context | None = None,
) -> TensorHandle:
    """Return a handle for anything with `__dlpack__`, on the same memory where that is possible.

    That needs a row-major array without gaps that is writable and starts at a multiple of 64
    bytes, as PyTorch's and `tfc.empty`'s do. Raises `BufferError` if `copy=False` and it does not.
    """
    if not hasattr(value, "__dlpack__"):
        raise ConversionError(
            f"a {type(value).__name__} has no __dlpack__; tfc.TensorHandle(value) copies any array"
        )
    is_handle = isinstance(value, TensorHandle)
    emitter = emitter_of(context or (value.context if is_handle else None))
    handle: TensorHandle
    if is_handle and value._emitter is emitter:
        handle = emitter.duplicate(value) if copy else emitter.emit("Identity", (value,), {})[0]
    elif (shared := _shared(value, emitter)) is not None:
        handle = emitter.duplicate(shared) if copy else shared
    elif copy is False and not can_borrow():
        raise BufferError(
            f"this {type(value).__name__} needs a copy: {library_path()} was built without DLPack. "
            "Leave out copy=False, or use the library of the tensorflow wheel."
        )
    elif copy is False:
        raise BufferError(
            f"this {type(value).__name__} needs a copy: TensorFlow takes only writable row-major "
            f"memory without gaps that starts at a multiple of {memory.ALIGNMENT} bytes, such as "
            "that of tfc.empty"
        )
    else:
        handle = emitter.constant(*to_array(value, None, "the array"))
    if not (device := device or asked_device.get()):
        return handle
    moved = emitter.to_device(handle, device)
    if copy is False and moved.__dlpack_device__() != handle.__dlpack_device__():
        raise BufferError(f"the array is on {handle.device}, and needs a copy to be on {device}")
    return moved


def adopt_array(array: Array, beside: TensorHandle) -> TensorHandle:
    """Return a handle for an array that nothing else will write to, placed as `beside` is."""
    emitter = beside._emitter
    handle = _shared(array, emitter) if array.nbytes > _COPY_BYTES else None
    if handle is None:
        handle = emitter.constant(*to_array(array, None, "the result"))
    return emitter.to_device(handle, beside._asked) if beside._asked else handle


def can_borrow() -> bool:
    """Whether this libtensorflow exports its DLPack reader, as the wheels do."""
    return _reader() is not None


@cache
def _reader() -> Any:
    """Return `TFE_HandleFromDLPack`. cffi cannot declare a name such as Windows gives it."""
    library = ctypes.CDLL(library_path())
    for name in _READER_NAMES:
        with suppress(AttributeError):
            start = ctypes.cast(library[name], ctypes.c_void_p).value
            return ffi.cast("void* (*)(void*, TF_Status*, void*)", start)
    return None


def _shared(value: Any, emitter: HandleEmitter) -> TensorHandle | None:
    """Return a handle on `value`'s own memory, or None if TensorFlow cannot use that."""
    context = emitter.context.handle
    if hasattr(value, "is_neg") and value.is_neg():  # PyTorch would lend it without its sign.
        return None
    try:
        # Asked in the first protocol, which TensorFlow speaks, a read-only array refuses.
        loan = dlpack.Loan(value.__dlpack__())
    except (BufferError, RuntimeError, TypeError):
        return None
    tensor = loan.tensor
    if 0 in loan.shape:
        return emitter.constant(loan.array(), loan.dtype)
    # Kernels abort on memory that is not aligned.
    if loan.start % memory.ALIGNMENT or tensor.byte_offset or not loan.is_compact:
        return None
    on_gpu = tensor.device_type == dlpack.CUDA
    device = f"/job:localhost/replica:0/task:0/device:GPU:{tensor.device_id}" if on_gpu else ""
    if on_gpu and device not in emitter.context._device_names:
        return None
    # The lender's work may still be queued, and TensorFlow's stream waits for no other.
    if on_gpu and not cuda.synchronize(tensor.device_id):
        return None
    if not on_gpu and (tensor.device_type, tensor.device_id) != dlpack.CPU:
        return None
    if can_borrow():
        status = Status()
        pointer = _reader()(loan.managed, status.handle, context)
        if pointer and status.ok:
            loan.hand_over()
            return emitter.wrap(pointer, loan.dtype, device)
    return None
