"""A record as one file, whose arrays and flatbuffers are used where they lie.

The file is those large parts at aligned places, a pickle of the rest, and where that starts.
"""

from __future__ import annotations

import io
import math
import os
import pickle
from typing import IO, Any

import numpy as np

from tfc.capi import protos
from tfc.handles import dtypes, mapped
from tfc.handles.convert import Array
from tfc.handles.memory import ALIGNMENT
from tfc.lite.flatbuffer import Flatbuffer
from tfc.lite.storage import Held

_WORD = 8


def write(record: object, file: IO[bytes]) -> None:
    """Write named tuples of plain values, arrays, memoryviews, messages and flatbuffers."""

    def place(item: Any) -> tuple[Any, ...] | None:
        if hasattr(item, "SerializeToString"):
            return "message", item.DESCRIPTOR.name, item.SerializeToString()
        if isinstance(item, dtypes.DType):
            return "dtype", item.code
        if not isinstance(item, np.ndarray | memoryview | Flatbuffer):
            return None
        if isinstance(item, np.ndarray) and item.dtype.hasobject:
            return "strings", item.shape, item.ravel().tolist()
        file.write(bytes(-file.tell() % ALIGNMENT))
        start = file.tell()
        if isinstance(item, np.ndarray):
            file.write(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
            return "array", start, dtypes.as_dtype(item.dtype).code, item.shape
        item.write(file) if isinstance(item, Flatbuffer) else file.write(item)
        return type(item).__name__, start, file.tell()

    rest = io.BytesIO()
    pickler = pickle.Pickler(rest, pickle.HIGHEST_PROTOCOL)
    pickler.persistent_id = place  # type: ignore[method-assign]
    pickler.dump(record)
    file.write(rest.getvalue() + file.tell().to_bytes(_WORD, "little"))


def read(file: IO[bytes], end: int) -> Any:
    """Return the record that ends at `end` of a file, which may be closed afterwards."""
    return _parsed(mapped.of_file(file), end, file.fileno())


def spooled(arrays: dict[str, Array]) -> dict[str, Array]:
    """Return the arrays from a file without a name, whose memory goes back whole."""
    data = mapped.spooled(lambda file: write(arrays, file))
    return dict(_parsed(data, len(data), -1))


def _parsed(data: memoryview, end: int, descriptor: int) -> Any:
    start = int.from_bytes(data[end - _WORD : end], "little")
    return _Reader(descriptor, data, data[start : end - _WORD]).load()


class _Reader(pickle.Unpickler):
    def __init__(self, descriptor: int, data: memoryview, rest: memoryview) -> None:
        super().__init__(io.BytesIO(rest))
        self._descriptor, self._data = descriptor, data

    def find_class(self, module: str, name: str) -> Any:
        """Only tfc's records and warnings can be made, so that no entry can call a function."""
        is_own = module.startswith("tfc.") and "." not in name
        found = super().find_class(module, name) if is_own or module == "builtins" else None
        is_record = isinstance(found, type) and issubclass(found, tuple | Warning)
        if not (is_record or getattr(found, "is_record", False)):
            raise pickle.UnpicklingError(f"{module}.{name} is no record")
        return found

    def persistent_load(self, place: tuple[Any, ...]) -> Any:
        match place:
            case "message", name, data:
                return protos.parse(getattr(protos, name), data)
            case "dtype", code:
                return dtypes.from_code(code)
            case "strings", shape, items:
                return np.array(items, object).reshape(shape)
            case "array", start, code, shape:
                dtype = dtypes.from_code(code).numpy
                return np.frombuffer(self._data, dtype, math.prod(shape), start).reshape(shape)
            case "Flatbuffer", start, end:
                return Held(open(os.dup(self._descriptor), "rb"), start, end - start)
        return self._data[place[1] : place[2]]
