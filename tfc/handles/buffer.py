"""TF_Buffer: a run of bytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfc.capi import ffi, lib, protos
from tfc.handles.pointer import CData, Pointer, with_owner
from tfc.handles.status import checked


class Buffer(Pointer):
    """Bytes for or from the C API. `bytes(buffer)` copies them out, `view()` does not."""

    __slots__ = ()

    def __init__(self, data: protos.ProtoLike | None = None) -> None:
        """Hold bytes or a serialized message; without `data`, be empty for C to fill."""
        if data is None:
            super().__init__(lib.TF_NewBuffer(), lib.TF_DeleteBuffer)
        else:
            memory = ffi.from_buffer(protos.serialized(data, "protobuf message"))
            self._point_at(memory, len(memory), memory)

    @classmethod
    def _borrowing(cls, memory: CData, size: int, owner: object) -> Buffer:
        buffer = cls.__new__(cls)
        buffer._point_at(memory, size, owner)
        return buffer

    def _point_at(self, memory: CData, size: int, owner: object) -> None:
        struct = ffi.new("TF_Buffer*", {"data": memory, "length": size})
        Pointer.__init__(self, struct, owner=owner)

    def view(self) -> memoryview:
        """Return the bytes without a copy. The view stays valid after `close()`."""
        handle = self.handle
        if not handle.length:
            return memoryview(b"")
        view = memoryview(ffi.buffer(with_owner(handle.data, handle), handle.length))
        return view.toreadonly()

    def __bytes__(self) -> bytes:
        return bytes(self.view())

    def __buffer__(self, flags: int) -> memoryview:
        return self.view()

    def __len__(self) -> int:
        return int(self.handle.length)

    def _describe(self) -> str:
        return f"{len(self)} bytes"


def read_buffer(function: Callable[..., Any], *arguments: Any) -> bytes:
    """Call a C function that ends in (TF_Buffer*, TF_Status*), and return what it wrote."""
    with Buffer() as buffer:
        checked(function, *arguments, buffer.handle)
        return bytes(buffer)


def take_bytes(handle: CData) -> bytes:
    """Free a TF_Buffer that C handed over, and return its bytes."""
    with Pointer(handle, lib.TF_DeleteBuffer):
        return bytes(ffi.buffer(handle.data, handle.length)) if handle.length else b""
