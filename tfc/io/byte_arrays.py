"""Byte strings in NumPy files, without pickle. NumPy's own string type drops NULs at the end."""

from __future__ import annotations

import numpy as np

from tfc.handles.convert import Array

_FIELDS = ("bytes", "length")


def packed(strings: Array) -> Array:
    """Return an object array of bytes in the plainest dtype that loses nothing.

    That is "S", else "V" if all are equally long, else records of `bytes` and `length`.
    """
    items = strings.ravel().tolist()
    if not any(item.endswith(b"\0") for item in items):
        return strings.astype("S")
    lengths = np.reshape(list(map(len, items)), strings.shape)
    padded = strings.astype(f"S{lengths.max()}").view(f"V{lengths.max()}")
    if lengths.min() == lengths.max():
        return padded
    records = np.empty(strings.shape, list(zip(_FIELDS, (padded.dtype, "<i8"), strict=True)))
    records["bytes"], records["length"] = padded, lengths
    return records


def unpacked(array: Array) -> Array:
    """Undo `packed`, where NumPy does not. Any other array is returned as it is."""
    if array.dtype.names != _FIELDS:
        return array
    items = [bytes(item)[:length] for item, length in array.ravel().tolist()]
    return np.array(items, object).reshape(array.shape)
