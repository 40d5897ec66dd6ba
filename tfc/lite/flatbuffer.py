"""Writing and reading flatbuffers by `schema`.

The `flatbuffers` package builds from the back, in one growing buffer, and so copies all weights
several times. Here tables come first, and each array goes from where it is straight to the file.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from tfc.errors import DataLossError
from tfc.lite import schema

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Fields: TypeAlias = Mapping[str, Any]

ALIGNMENT = 64
_SPARE = 128  # XNNPACK reads a little past the end of a tensor.
_MOST_BYTES = 2**31 - 1  # That an offset reaches.
_BLOCK = 2**18


class Union(NamedTuple):
    """A table in a field that takes several kinds."""

    kind: str
    fields: Fields


class Marked:
    """A number or a short vector, whose `position` in the file is set when it is laid out."""

    def __init__(self, values: Array) -> None:
        self.values, self.position = values, 0


def operator_code(kind: str, version: int = 1) -> Fields:
    """Return the OperatorCode of a builtin op."""
    code = schema.BUILTINS[kind].code
    return {"short_code": min(code, 127), "code": code, "version": version}


def operator(
    kind: str, code_index: int | Marked, inputs: list[int], output: int, options: Fields
) -> Fields:
    """Return the Operator of a builtin op."""
    fields: dict[str, Any] = {"code_index": code_index, "inputs": inputs, "outputs": [output]}
    if table := schema.BUILTINS[kind].options:
        fields |= {"options_type": schema.OPTION_NUMBERS[table], "options": Union(table, options)}
    return fields


class Flatbuffer:
    """A laid out model, which still refers to its weights.

    A buffer's "data" is an array, a `Marked`, or a function that is called once all marks have
    their positions. A `Table` of the file `tail` may stand for a table or vector; that file is
    then written after the new tables.
    """

    def __init__(self, model: Fields, tail: memoryview | None = None) -> None:
        self._head = bytearray(4) + schema.IDENTIFIER
        self._later: list[tuple[int, Array | Callable[[], Array]]] = []
        self._indexes: dict[bytes, int] = {}
        self._into_tail: list[tuple[int, int]] = []
        arrays = (one.get("data") for one in model["buffers"] if isinstance(one, Mapping))
        total = sum(x.nbytes + ALIGNMENT for x in arrays if isinstance(x, np.ndarray))
        self._is_huge = total > _MOST_BYTES - 2**26
        self._link(0, self._table("Model", model))
        self._pieces: list[tuple[int, Array]] = []
        self.size = len(self._head)
        if tail is not None:
            start = self._append(np.frombuffer(tail, np.uint8))
            for field, position in self._into_tail:
                self._link(field, start + position)
        # The last is the first: what is computed late must be within an offset's reach.
        for field, data in sorted(self._later, key=lambda pair: not callable(pair[1])):
            if callable(data) or not self._is_huge:
                self._link(field, self._append(data() if callable(data) else data) - 4)
            else:
                struct.pack_into("<QQ", self._head, field, self._append(data), data.nbytes)
        self.size += _SPARE

    def write(self, file: IO[bytes]) -> None:
        """Write `size` bytes where the file stands."""
        file.write(self._head)
        end = len(self._head)
        for start, array in self._pieces:
            file.write(bytes(start - end - 4) + struct.pack("<I", array.nbytes % 2**32))
            file.writelines(block.data for block in _blocks(array))
            end = start + array.nbytes
        file.write(bytes(_SPARE))

    def __bytes__(self) -> bytes:
        self.write(file := io.BytesIO())
        return file.getvalue()

    def _append(self, array: Array) -> int:
        start = self.size + 4 + -(self.size + 4) % ALIGNMENT
        self._pieces.append((start, array))
        self.size = start + array.nbytes
        return start

    def _link(self, field: int, target: int) -> None:
        struct.pack_into("<I", self._head, field, target - field)

    def _put(self, data: bytes, alignment: int, skew: int = 0) -> int:
        self._head += bytes(-(len(self._head) + skew) % alignment) + data
        return len(self._head) - len(data)

    def _table(self, name: str, fields: Fields) -> int:
        data = fields.get("data")
        if is_outside := self._is_huge and isinstance(data, np.ndarray):
            fields = {"offset": 0, "size": 0}
        layout = _layout(name, tuple(fields))
        if (index := self._indexes.get(layout.vtable)) is None:
            index = self._indexes[layout.vtable] = self._put(layout.vtable, 2)
        start = len(self._head) + -len(self._head) % 8
        numbers, children = [start - index], []
        for (offset, kind), value in zip(layout.fields, fields.values(), strict=True):
            if len(kind) > 1:
                children.append((start + offset, kind, value))
                value = 0
            elif type(value) is Marked:
                value.position, value = start + offset, value.values.flat[0]
            numbers.append(value)
        self._put(layout.body.pack(*numbers), 8)
        if is_outside and data is not None:
            self._later.append((start + layout.fields[0][0], data))
        for child in children:
            self._child(*child)
        return start

    def _child(self, field: int, kind: str, value: Any) -> None:
        if isinstance(value, Table):
            self._into_tail.append((field, value.position))
        elif isinstance(value, Union):
            self._link(field, self._table(*value))
        elif kind == "text":
            data = value.encode()
            self._link(field, self._put(struct.pack("<I", len(data)) + data + b"\0", 4))
        elif kind[0] != "[":
            self._link(field, self._table(kind, value))
        elif len(kind) > 2:
            start = self._put(struct.pack("<I", len(value)) + bytes(4 * len(value)), 4)
            self._link(field, start)
            for index, item in enumerate(value):
                self._child(start + 4 + 4 * index, kind[1:], item)
        elif kind == "[B" and not isinstance(value, Marked):
            self._later.append((field, value))
        else:
            array = value.values if isinstance(value, Marked) else np.asarray(value, kind[1])
            count = array.nbytes // struct.calcsize(kind[1])
            start = self._put(struct.pack("<I", count) + array.tobytes(), 16, 4)
            self._link(field, start)
            if isinstance(value, Marked):
                value.position = start + 4


class _Layout(NamedTuple):
    vtable: bytes  # Where each field is. Tables with the same fields share one.
    body: struct.Struct
    fields: list[tuple[int, str]]  # The offset and kind of each.


@cache
def _layout(name: str, keys: tuple[str, ...]) -> _Layout:
    declared = [schema.TABLES[name][key] for key in keys]
    offsets = [0] * (1 + max((field.slot for field in declared), default=-1))
    letters = "<i"
    for slot, kind in declared:
        letter = kind if len(kind) == 1 else "I"
        letters += "x" * (-struct.calcsize(letters) % struct.calcsize("<" + letter))
        offsets[slot] = struct.calcsize(letters)
        letters += letter
    body, count = struct.Struct(letters), len(offsets) + 2
    index = struct.pack(f"<{count}H", 2 * count, body.size, *offsets)
    return _Layout(index, body, [(offsets[slot], kind) for slot, kind in declared])


def _blocks(array: Array) -> Iterator[Array]:
    """Yield an array's bytes in order. A transposed one is gathered in blocks that fit a cache."""
    if array.flags.c_contiguous:
        yield array.reshape(-1).view(np.uint8)
        return
    step = max(16, _BLOCK * len(array) // array.nbytes)
    for start in range(0, len(array), step):
        # The first copy reads whole cache lines, and leaves the second nothing far to fetch.
        yield np.ascontiguousarray(array[start : start + step].copy("K")).reshape(-1).view(np.uint8)


class Table:
    """A table in a file, whose fields are items. Raises `DataLossError` where it leads outside."""

    def __init__(self, data: memoryview, position: int, kind: str) -> None:
        self._data, self.position, self._fields = data, position, schema.TABLES[kind]
        self._index = position - self._read("i", position)

    @classmethod
    def root(cls, data: memoryview) -> Table:
        """Return a file's Model."""
        return cls(data, int.from_bytes(data[:4], "little"), "Model")

    def __getitem__(self, name: str) -> Any:
        """An absent field is 0, "", an empty vector, or None for a table."""
        kind, at = self._fields[name].kind, self._field(name)
        if len(kind) == 1:
            return self._read(kind, at) if at else 0
        start = at and at + self._read("I", at)
        if kind != "text" and kind[0] != "[":
            return Table(self._data, start, kind) if at else None
        letter = "B" if kind == "text" else kind[1] if len(kind) == 2 else "I"
        count = self._read("I", start) if at else 0
        self._check(start + 4, count * struct.calcsize(letter))
        items = np.frombuffer(self._data, letter, count, start + 4)
        if kind == "text":
            return items.tobytes().decode(errors="replace")
        if len(kind) == 2:
            return items
        places = (start + 4 + 4 * index + step for index, step in enumerate(items.tolist()))
        return [Table(self._data, place, kind[1:]) for place in places]

    def keep(self, name: str, tables: list[Table]) -> None:
        """Cut a vector down to these of its tables, in a file that can be written to."""
        at = self._field(name)
        start = at + self._read("I", at)
        steps = (table.position - (start + 4 + 4 * i) for i, table in enumerate(tables))
        struct.pack_into(f"<{1 + len(tables)}I", self._data, start, len(tables), *steps)

    def __contains__(self, name: str) -> bool:
        return bool(self._field(name))

    def _field(self, name: str) -> int:
        entry = 4 + 2 * self._fields[name].slot
        offset = self._read("H", self._index + entry) if entry < self._read("H", self._index) else 0
        return int(offset and self.position + offset)

    def _read(self, letter: str, position: int) -> Any:
        self._check(position, struct.calcsize(letter))
        return struct.unpack_from("<" + letter, self._data, position)[0]

    def _check(self, position: int, size: int) -> None:
        if not 0 <= position <= len(self._data) - size:
            raise DataLossError(f"it points to byte {position + size:,} of {len(self._data):,}")
