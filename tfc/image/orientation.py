"""Applying a photo's EXIF orientation, to an array or in a graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfc.graph.operation import Output
from tfc.handles.convert import Array
from tfc.handles.dtypes import int32, int64, uint8

TAG = 0x0112
# For each orientation: swap the axes, then reverse the rows, then the columns.
_TURNS = (
    (False, False, False),  # None is recorded.
    (False, False, False),
    (False, False, True),
    (False, True, True),
    (False, True, False),
    (True, False, False),
    (True, False, True),
    (True, True, True),
    (True, True, False),
)
_RECORD_BYTES = 2**16  # The most that a JPEG's segment holds.
_ENTRY_BYTES = 12


def turned(pixels: Array, orientation: object) -> Array:
    """Return HWC pixels upright. A value that is no orientation counts as none."""
    if not isinstance(orientation, int) or not 1 < orientation < len(_TURNS):
        return pixels
    swaps, *reverses = _TURNS[orientation]
    pixels = pixels.swapaxes(0, 1) if swaps else pixels
    return np.ascontiguousarray(np.flip(pixels, tuple(np.flatnonzero(reverses))))


def add_turn(image: Output, data: Output, is_jpeg: Output) -> Output:
    """As `turned`, for the JPEG or PNG file `data`. TensorFlow's decoders ignore its record."""
    g = image.graph
    mark = g.cond(is_jpeg, lambda: _after(data, b"Exif\0\0"), lambda: _after(data, b"eXIf"))

    def turn() -> Output:
        swaps, rows, columns = g.unpack(g.gather_v2(np.array(_TURNS), _recorded(mark), 0), num=3)
        swapped = g.cond(swaps, lambda: g.transpose(image, [1, 0, 2]), lambda: image)
        flipped = g.cond(rows, lambda: g.reverse_v2(swapped, [0]), lambda: swapped)
        return g.cond(columns, lambda: g.reverse_v2(flipped, [1]), lambda: flipped)  # type: ignore[no-any-return]

    return g.cond(g.equal(mark, b""), lambda: image, turn)  # type: ignore[no-any-return]


def _after(data: Output, mark: bytes) -> Output:
    """Return the bytes that follow the first `mark`; none if there is no such mark."""
    g = data.graph
    parts = g.string_split_v2(data[None], mark, maxsplit=1)[1]
    return g.substr(g.concat_v2([parts, [b""]], 0)[1], 0, _RECORD_BYTES)


def _recorded(record: Output) -> Output:
    """Find the orientation in an EXIF record, which is laid out as a TIFF file; else give 0."""
    g = record.graph
    values = g.decode_raw(record, uint8)
    is_little, last = g.equal(values[0], ord("I")), g.size(values, out_type=int64) - 1

    def number(start: Any, size: int) -> Output:
        places = g.minimum(g.convert(start, int64)[..., None] + np.arange(size), last)
        weights = 256 ** np.arange(size, dtype=np.int64)
        digits = g.cast(g.gather_v2(values, places, 0), int64)
        return g.sum(digits * g.select_v2(is_little, weights, weights[::-1]), -1)

    table = number(4, 4)
    entries = table + 2 + g.range(np.int64(0), number(table, 2), np.int64(1)) * _ENTRY_BYTES
    is_tag = g.logical_and(g.equal(number(entries, 2), TAG), g.equal(number(2, 2), 42))
    found = g.sum(number(entries + 8, 2) * g.cast(is_tag, int64), 0)
    return g.cast(found * g.cast(found < len(_TURNS), int64), int32)
