"""Undoing what tf.keras does on Windows: it turns every byte 0x5C of the code into 0x2F.

That is meant for the backslashes of the file's name, but it also hits instructions, sizes and
numbers: unpacking is instruction 92, and 115.0 becomes 15.875.
"""

from __future__ import annotations

import itertools
import struct
from typing import Any

from tfc.formats.keras.lambdas import unmarshal
from tfc.formats.keras.lambdas.errors import Unreadable
from tfc.formats.keras.lambdas.unmarshal import Code

_SLASH, _BACKSLASH = b"/\\"
_MAX_PLACES = 6
_SHORT = 12  # A number that someone typed has no more characters.
_CAUSE = "tf.keras on Windows stores the bytes 47 and 92 alike, and the code may come from there"


class Doubt:
    """In place of a constant that may have been either of several numbers."""

    def __init__(self, values: list[Any]) -> None:
        self.text = f"a number that is {' or '.join(map(repr, values))}: {_CAUSE}"


def originals(data: bytes) -> list[Code]:
    """Return every code that may have been stored as `data`. Most of them do not decode."""
    codes = unmarshal.read(data)
    if _BACKSLASH in data:
        return codes
    if not codes:  # One of its sizes may have been 92.
        places = [i for i, byte in enumerate(data) if byte == _SLASH][:16]
        codes = [code for i in places for code in unmarshal.read(_restored(data, [i]))]
    found = []
    for code in codes:
        if code.filename.startswith("/") and not code.filename.startswith("//"):
            found.append(code)
            continue
        objects = len(code.constants) + len(code.names) + len(code.locals)
        if code.bytecode.count(_SLASH) > _MAX_PLACES or (objects > 60 and b"r/\0\0\0" in data):
            raise Unreadable(f"has code that can be read in several ways: {_CAUSE}")
        lines = code.lines
        if code.layout == (3, 8):  # Its spans are even.
            lines = _restored(lines, [i for i in range(0, len(lines), 2) if lines[i] == _SLASH])
        code = code._replace(constants=_constant(code.constants), lines=lines)
        found += [code._replace(bytecode=variant) for variant in _variants(code.bytecode)]
    return found


def _restored(data: bytes, places: Any) -> bytes:
    copy = bytearray(data)
    for place in places:
        copy[place] = _BACKSLASH
    return bytes(copy)


def _variants(data: bytes, first: int = 0) -> list[bytes]:
    places = [i for i in range(first, len(data)) if data[i] == _SLASH]
    subsets = (s for n in range(len(places) + 1) for s in itertools.combinations(places, n))
    return [_restored(data, subset) for subset in subsets]


def _constant(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_constant, value))
    if isinstance(value, slice):
        return slice(*_constant((value.start, value.stop, value.step)))
    if isinstance(value, float):
        # The three lowest bytes are beyond the precision of float32.
        values = [struct.unpack("<d", v)[0] for v in _variants(struct.pack("<d", value), 3)]
        whole = (struct.unpack("<d", v)[0] for v in _variants(struct.pack("<d", value)))
        values = [v for v in whole if len(repr(v)) <= _SHORT] or values
    elif type(value) is int and abs(value) < 2**31:
        values = [struct.unpack("<i", v)[0] for v in _variants(struct.pack("<i", value))]
    else:
        return value
    return values[0] if len(values) == 1 else Doubt(values)
