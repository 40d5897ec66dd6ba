"""TFE_TensorHandle, and the emitter that makes handles by running ops."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfc.arrays.value_methods import ValueMethods
from tfc.capi import ffi, lib
from tfc.errors import ConversionError, InvalidArgumentError
from tfc.graph import constants
from tfc.handles import dlpack, dtypes, memory
from tfc.handles.convert import Array, to_array
from tfc.handles.dtypes import DType, DTypeLike
from tfc.handles.pointer import CData, Pointer, address, check_open, py_string
from tfc.handles.shapes import shape_text
from tfc.handles.status import checked
from tfc.runtime import process
from tfc.runtime.eager import vetting
from tfc.runtime.eager.context import Context, asked_device, short_name
from tfc.runtime.eager.context import device as on_device
from tfc.runtime.eager.kernel import PreparedOp, with_attributes

_CACHED_KERNELS = 4096


class TensorHandle(Pointer, ValueMethods["TensorHandle"]):
    """An array on a device, which ops of `tfc.eager` and `tfc.xp` take and give.

    No op changes one: `x += 1` and `x[0] = 1` give `x` new memory.
    """

    __slots__ = ("_asked", "_dtype", "_emitter", "_shape")
    _asked: str  # The device on which its user put it or an input of it; "" if on none.
    _dtype: DType
    _emitter: HandleEmitter
    _shape: tuple[int, ...] | None

    def __init__(
        self,
        value: object,
        dtype: DTypeLike | None = None,
        *,
        device: str | None = None,
        context: Context | None = None,
    ) -> None:
        """Copy `value`. Arrays keep their dtype; Python's numbers are float32 or int32.

        Raises `ConversionError` if it does not fit `dtype`, and `InvalidArgumentError` for a
        device that is not there.
        """
        self._handle = None
        emitter = emitter_of(context)
        wanted = None if dtype is None else dtypes.as_dtype(dtype)
        made = emitter.convert(value, wanted, "the handle's value")
        self._emitter = emitter
        self._rebind(made if device is None else emitter.to_device(made, device))

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        handle = self.handle
        if self._shape is None:
            self._shape = checked(_dims, handle)
        return self._shape

    @property
    def device(self) -> str:
        """The full name of the device that holds the values."""
        names = self._emitter.context._device_names
        if len(names) == 1:
            check_open(self)
            return names[0]
        return py_string(checked(lib.TFE_TensorHandleBackingDeviceName, self.handle))

    @property
    def context(self) -> Context:
        """The context that runs this handle's ops."""
        return self._emitter.context

    def numpy(self) -> Array:
        """Return a copy of the values. `np.asarray` gives a read-only array without a copy.

        Strings are an object array of bytes. Raises `ConversionError` for resources and variants.
        """
        return self.__array__(copy=True)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        numpy, on_cpu = self._dtype.numpy, ":CPU:" in self.device
        changes = dtype is not None and np.dtype(dtype) != numpy
        if copy is False and (changes or not on_cpu or self._dtype is dtypes.string):
            raise ValueError(f"{self._summary()} cannot become such an array without a copy")
        if not on_cpu:
            process.check_not_forked()
        tensor = ffi.gc(checked(lib.TFE_TensorHandleResolve, self.handle), lib.TF_DeleteTensor)
        if self._dtype is dtypes.string:
            array = memory.strings_of(tensor, self.shape)
        else:
            array = memory.view(tensor, numpy, self.shape)
        if copy or changes:
            return array.astype(dtype or numpy)
        array.flags.writeable = False
        return array

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Return a DLPack capsule on this handle's memory. Raises `BufferError` for strings."""
        dlpack.check_exportable(self._dtype)
        here = self.__dlpack_device__()
        wanted = here if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        if wanted != here and (wanted != dlpack.CPU or copy is False):
            raise BufferError(f"{self._summary()} cannot be lent on DLPack device {wanted}")
        if wanted == dlpack.CPU:
            array = self.__array__(copy=copy or None)
            return dlpack.export(array, self._dtype, wanted, max_version, copied=bool(copy))
        process.check_not_forked()
        handle = (self._emitter.duplicate(self) if copy else self).handle
        # This waits for the device, so the values are ready on any stream.
        data = checked(lib.TFE_TensorHandleDevicePointer, handle)
        array = dlpack.stand_in(data, self._dtype, self.shape, handle)
        return dlpack.export(array, self._dtype, wanted, max_version, copied=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        """Return DLPack's number for the kind of device, and the device's own."""
        kind, number = self.device.rsplit(":", 2)[1:]
        return dlpack.CPU if kind == "CPU" else (dlpack.CUDA, int(number))

    def __reduce__(self) -> Any:
        if self._dtype.is_opaque:
            return super().__reduce__()
        return TensorHandle, (self.numpy(), self._dtype)

    def __copy__(self) -> TensorHandle:
        return self._emitter.duplicate(self)

    def __deepcopy__(self, memo: object) -> TensorHandle:
        return self._emitter.duplicate(self)

    def __repr__(self) -> str:
        if self.closed:
            return "<tfc.TensorHandle closed>"
        head = f"<tfc.TensorHandle {self._summary()}"
        if self._dtype.is_opaque:
            return f"{head}>"
        text = np.array2string(self.__array__(), separator=", ")
        return f"{head}:\n{text}>" if "\n" in text else f"{head}: {text}>"

    def __str__(self) -> str:
        return repr(self) if self.closed or self._dtype.is_opaque else str(self.__array__())

    def __format__(self, spec: str) -> str:
        return format(self.__array__()[()], spec) if spec else str(self)

    def _summary(self) -> str:
        device = short_name(self.device)
        where = "" if device == "CPU:0" else f" on {device}"
        return f"{self._dtype} {shape_text(self.shape)}{where}"

    def _rebind(self, other: TensorHandle) -> None:
        """Hold `other`'s tensor from now on."""
        self._dtype, self._shape, self._asked = other._dtype, other._shape, other._asked
        self._handle = other.handle


class HandleEmitter:
    """Runs ops in one context, and wraps what they give."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._add_user = context._lifetime.add_user
        self._release = context._lifetime.finalizer(lib.TFE_DeleteTensorHandle)

    def emit(
        self, op_type: str, inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> list[TensorHandle]:
        """Run an op on handles and lists of them, and return its outputs as a flat list."""
        if len(inputs) == 2 and not attrs:  # An operator: `run` without its loops and lists.
            x, y = inputs
            if type(x) is type(y) is TensorHandle and x._emitter is y._emitter is self:
                context, pointers = self.context, (x._handle, y._handle)
                device = asked_device.get() or x._asked or y._asked
                kernel = context._kernels.get((op_type, x._dtype.code, y._dtype.code, device))
                if kernel and kernel.is_plain and pointers[0] and pointers[1] and context._handle:
                    return self._adopt(kernel, kernel.run(context, pointers))
        return self.run(op_type, inputs, attrs)[1]

    def run(
        self, op_type: str, inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> tuple[PreparedOp, list[TensorHandle]]:
        """Run an op, and return its kernel and its outputs."""
        context, device = self.context, asked_device.get()
        key: list[Any] = [op_type]
        pointers = []
        for given in inputs:
            handles: Sequence[TensorHandle] = (given,)
            if type(given) is not TensorHandle and isinstance(given, list | tuple):
                handles = given
                key.append(-len(given))
            for handle in handles:
                pointer = handle._handle
                if pointer is None or handle._emitter is not self:
                    self._refuse(handle, op_type)
                pointers.append(pointer)
                key.append(handle._dtype.code)
                device = device or handle._asked
        key.append(device)
        whole = with_attributes(key, attrs) if attrs else tuple(key)
        kernel = context._kernels.get(whole)
        if kernel is None or context._handle is None:
            kernel = self._new_kernel(whole, op_type, inputs, attrs, device)
        if kernel.is_plain:
            return kernel, self._adopt(kernel, kernel.run(context, pointers))
        return kernel, self._run_with_care(kernel, inputs, pointers)

    def constant(self, array: Array, dtype: DType) -> TensorHandle:
        """Return a handle with a copy of an array that `to_array` gave."""
        if self.context._handle is None:
            check_open(self.context)
        tensor = memory.copy_to_tensor(array, dtype)
        handle = self.wrap(checked(lib.TFE_NewTensorHandle, tensor), dtype, "")
        if dtype is dtypes.string:
            # Only deleting `tensor` frees its strings, and only if nothing shares them by then.
            with on_device(None):
                (handle,) = self.emit("StringJoin", ([handle],), {})
        handle._shape = array.shape
        device = asked_device.get()
        return self.to_device(handle, device) if device else handle

    def convert(self, value: Any, dtype: DType | None, what: str) -> TensorHandle:
        """Return a handle with a copy of any value. `what` names it in errors."""
        if type(value) is np.ndarray:
            return self.constant(*to_array(value, dtype, what))
        if (symbol := next(constants.symbols_in(value), None)) is not None:
            raise ConversionError(
                f"{what} is {symbol.name!r}, which is part of a graph and has no value yet. "
                "Add the op to that graph, or run the graph first."
            )
        return self.constant(*to_array(value, dtype or constants.natural_dtype(value, what), what))

    def to_device(self, handle: TensorHandle, device: str) -> TensorHandle:
        """Return a handle with the same values on a device, where its ops will then run."""
        name = self.context._full_name(device)
        if handle._dtype is dtypes.resource and name != handle.device:
            raise InvalidArgumentError(f"a resource stays on {handle.device}, where it was made")
        if handle._dtype is dtypes.string and ":CPU:" not in name:
            name = self.context._device_names[0]  # Strings exist only in the host's memory.
        pointer = checked(
            lib.TFE_TensorHandleCopyToDevice, handle.handle, self.context.handle, name.encode()
        )
        return self.wrap(pointer, handle._dtype, name)

    def duplicate(self, handle: TensorHandle) -> TensorHandle:
        """Return a handle with the same values, in memory that no other library can reach."""
        if not handle._dtype.size:  # Strings and opaque values are never lent.
            return self.emit("Identity", (handle,), {})[0]
        if ":CPU:" in handle.device:
            copy = self.constant(handle.__array__(), handle._dtype)
            return self.to_device(copy, handle.device) if handle._asked else copy
        return self.to_device(self.to_device(handle, "cpu"), handle.device)

    def overlaps(self, handle: TensorHandle, others: Sequence[TensorHandle]) -> bool:
        """Whether `handle` starts within the memory of one of `others`."""
        if not handle._dtype.size:
            return False
        start = _start(handle)
        for other in others:
            offset = start - _start(other) if other._dtype.size else -1
            if 0 <= offset < math.prod(other.shape) * other._dtype.size:
                return True
        return False

    def wrap(self, pointer: CData, dtype: DType, device: str) -> TensorHandle:
        """Return the handle that owns a new `TFE_TensorHandle*`."""
        handle = _new(TensorHandle)
        self._add_user(None)
        handle._handle = _gc(pointer, self._release)
        handle._dtype, handle._emitter, handle._asked, handle._shape = dtype, self, device, None
        return handle

    def _adopt(self, kernel: PreparedOp, pointers: list[CData]) -> list[TensorHandle]:
        device, types = kernel.device, kernel.output_types
        if len(pointers) == 1:
            return [self.wrap(pointers[0], types[0], device)]
        return [self.wrap(p, dtype, device) for p, dtype in zip(pointers, types, strict=True)]

    def _run_with_care(
        self, kernel: PreparedOp, inputs: Sequence[Any], pointers: list[CData]
    ) -> list[TensorHandle]:
        if kernel.is_checked:
            kernel.check(inputs)
        if kernel.copies_inputs:
            pointers = [self._unshared(handle).handle for handle in vetting.flat(inputs)]
        if kernel.may_not_end:
            outputs: list[TensorHandle] = kernel.run_cancellably(
                self.context, pointers, lambda results: self._adopt(kernel, results)
            )
        else:
            outputs = self._adopt(kernel, kernel.run(self.context, pointers))
        return [self._unshared(x) for x in outputs] if kernel.copies_outputs else outputs

    def _unshared(self, handle: TensorHandle) -> TensorHandle:
        return self.duplicate(handle) if handle._dtype.size else handle

    def _new_kernel(
        self,
        key: tuple[Any, ...],
        op_type: str,
        inputs: Sequence[Any],
        attrs: dict[str, Any],
        device: str,
    ) -> PreparedOp:
        context = self.context
        check_open(context)
        full_name = device and context._full_name(device)
        kernel = PreparedOp(context, vetting.vet(op_type, inputs, attrs), full_name)
        if key and kernel.is_reusable:
            with context._lock:
                kernels = context._kernels
                if len(kernels) >= _CACHED_KERNELS:
                    del kernels[next(iter(kernels))]
                kernels[key] = kernel
        return kernel

    def _refuse(self, handle: TensorHandle, op_type: str) -> None:
        check_open(handle)
        check_open(handle.context)
        raise InvalidArgumentError(
            f"the inputs of {op_type} belong to two contexts. Copy one over with "
            "tfc.TensorHandle(x, context=...)."
        )


def emitter_of(context: Context | None = None) -> HandleEmitter:
    """Return the one emitter of a context, by default of `Context.default()`."""
    if context is None:
        context = Context.default()
    elif not isinstance(context, Context):
        raise TypeError(f"context must be a tfc.Context, got {type(context).__name__}")
    emitter = context._emitter()
    if emitter is None:
        check_open(context)
        with context._lock:
            emitter = context._emitter() or HandleEmitter(context)
            context._emitter = weakref.ref(emitter)  # Weak, so that the two form no cycle.
    return emitter


_new, _gc = object.__new__, ffi.gc


def _start(handle: TensorHandle) -> int:
    return address(checked(lib.TFE_TensorHandleDevicePointer, handle.handle))


def _dims(handle: CData, status: CData) -> tuple[int, ...]:
    size_of, rank = lib.TFE_TensorHandleDim, lib.TFE_TensorHandleNumDims(handle, status)
    return tuple([size_of(handle, axis, status) for axis in range(rank)])
