"""A bounded reader of the code objects that Python's `marshal` writes, from 2.7 to 3.14."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from tfc.formats.keras.lambdas.errors import Damaged

MAX_BYTES = 2**18
_MAX_OBJECTS = 2**15  # A reference counts as all that it stands for.
_MAX_DEPTH = 24
_MAX_DIGITS = 20  # Of 15 bits each.
_SINGLE = {"N": None, "T": True, "F": False, ".": ...}
_IS_FREE = 0x80

# The stream has no version. These are the Pythons that begin each order of a code's fields.
_COUNTS = {
    (2, 7): ("arguments", "locals", "stack", "flags"),
    (3, 5): ("arguments", "keywords", "locals", "stack", "flags"),
    (3, 8): ("arguments", "positional", "keywords", "locals", "stack", "flags"),
    (3, 11): ("arguments", "positional", "keywords", "stack", "flags"),
}


class Code(NamedTuple):
    """A function's code, as plain values."""

    layout: tuple[int, int]
    name: str
    filename: str
    arguments: int
    keywords: int  # How many more can be given by name only.
    flags: int
    stack: int
    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    locals: tuple[str, ...]  # The parameters come first.
    cells: tuple[str, ...]  # As the instructions for a closure's variables number them.
    free: tuple[str, ...]  # Those of them whose values are stored beside the code.
    lines: bytes


def read(data: bytes) -> list[Code]:
    """Return the code that the whole of `data` is, in each layout that fits it."""
    found = []
    for layout in _COUNTS if len(data) <= MAX_BYTES else ():
        reader = _Reader(data, layout)
        try:
            code = reader.value(0)
        except Damaged:
            continue
        if isinstance(code, Code) and reader.at == len(data):
            found.append(code)
    return found


class _Reader:
    def __init__(self, data: bytes, layout: tuple[int, int]) -> None:
        self.data, self.layout = data, layout
        self.at = self.objects = 0
        self.kept: list[tuple[Any, int] | None] = []  # Each with the objects that it holds.

    def value(self, depth: int) -> Any:
        before = self.objects
        self.objects += 1
        if depth > _MAX_DEPTH or self.objects > _MAX_OBJECTS:
            raise Damaged
        byte, slot = self._take(1)[0], len(self.kept)
        is_old = self.layout == (2, 7)
        if is_kept := byte == ord("t") if is_old else byte & 0x80:
            self.kept.append(None)
        value = self._of_kind(chr(byte if is_old else byte & 0x7F), depth + 1)
        if is_kept:
            self.kept[slot] = value, self.objects - before
        return value

    def _of_kind(self, kind: str, depth: int) -> Any:
        if kind in _SINGLE:
            return _SINGLE[kind]
        match kind:
            case "i" | "I" | "g":
                return self._number({"i": "<i", "I": "<q", "g": "<d"}[kind])
            case "y":
                return complex(self._number("<d"), self._number("<d"))
            case "l":
                return self._long()
            case "s":
                return self._take(self._number("<I"))
            case "t" | "u" | "a" | "A" | "z" | "Z":
                size = self._number("<B" if kind in "zZ" else "<I")
                text = self._take(size)
                # Python 2 interns any string of letters, even a table of lines.
                return text if kind == "t" and self.layout == (2, 7) else _text(text)
            case "(" | ")" | ">":
                count = self._number("<B" if kind == ")" else "<I")
                return tuple(self.value(depth) for _ in range(count))
            case ":":
                return slice(self.value(depth), self.value(depth), self.value(depth))
            case "r" | "R":
                index = self._number("<I")
                if index >= len(self.kept) or (kept := self.kept[index]) is None:
                    raise Damaged
                self.objects += kept[1]
                return kept[0]
            case "c":
                return self._code(depth)
        raise Damaged

    def _take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise Damaged
        return self.data[self.at - size : self.at]

    def _number(self, form: str) -> Any:
        return struct.unpack(form, self._take(struct.calcsize(form)))[0]

    def _long(self) -> int:
        count = self._number("<i")
        if abs(count) > _MAX_DIGITS:
            raise Damaged
        size: int = sum(self._number("<H") << 15 * i for i in range(abs(count)))
        return -size if count < 0 else size

    def _field(self, depth: int, kind: type) -> Any:
        if type(value := self.value(depth)) is not kind:
            raise Damaged
        return value

    def _names(self, depth: int) -> tuple[str, ...]:
        return tuple(map(_text, self._field(depth, tuple)))

    def _code(self, depth: int) -> Code:
        counts = {key: self._number("<I") for key in _COUNTS[self.layout]}
        bytecode, constants = self._field(depth, bytes), self._field(depth, tuple)
        names, local = self._names(depth), self._names(depth)
        is_new = self.layout == (3, 11)
        if is_new:
            kinds = self._field(depth, bytes)
            if len(kinds) != len(local):
                raise Damaged
            cells = local
            free = tuple(name for name, kind in zip(local, kinds, strict=True) if kind & _IS_FREE)
        else:
            free = self._names(depth)
            cells = self._names(depth) + free
        filename, name = _text(self.value(depth)), _text(self.value(depth))
        if is_new:
            self._field(depth, str)  # The qualified name.
        self._take(4)  # The first line.
        lines = self._field(depth, bytes)
        if is_new:
            self._field(depth, bytes)  # The handlers, whose instructions `bytecode` does not know.
        arguments, keywords, flags = counts["arguments"], counts.get("keywords", 0), counts["flags"]
        if arguments + keywords + (flags & 12).bit_count() > len(local):  # With * and **.
            raise Damaged
        head = self.layout, name, filename, arguments, keywords, flags, counts["stack"]
        return Code(*head, bytecode, constants, names, local, cells, free, lines)


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, str):
        raise Damaged
    return value
