"""Arrays as the plain values that JSON and CSV hold."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfc.handles.convert import Array

_BLOCK = 2**16
_EXACT_POWER = 22  # A float64 holds the powers of ten up to here.


def as_lists(array: Array) -> Any:
    """Return an array as nested lists. JSON has no NaN or infinity, so those become text."""
    if array.dtype.kind in "iub":
        return array.tolist()
    if array.dtype.kind == "c":
        return as_lists(np.stack([array.real, array.imag], -1))
    if array.dtype.kind == "O":
        return np.array(list(map(plain, array.flat)), object).reshape(array.shape).tolist()
    numbers = _shortest(array.ravel())
    if (odd := ~np.isfinite(numbers)).any():
        texts = numbers[odd].astype(str).tolist()
        numbers = numbers.astype(object)
        numbers[odd] = texts
    return numbers.reshape(array.shape).tolist()


def plain(item: Any) -> Any:
    """Return one element as text or a Python number."""
    if isinstance(item, bytes):
        return item.decode("utf-8", "backslashreplace")
    return int(item) if isinstance(item, np.integer) else float(str(item))


def finite(item: Any) -> Any:
    """Spell NaN and infinity as text."""
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item


def _shortest(values: Array) -> Array:
    """Widen floats so that float32's 0.1 does not grow to seventeen digits."""
    if values.dtype == np.float64:
        return values
    if values.dtype != np.float32 or len(values) < 50:
        bits, where = np.unique(values.view(f"u{values.itemsize}"), return_inverse=True)
        return np.array(list(map(plain, bits.view(values.dtype))), np.float64)[where]
    blocks = (values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK))
    return np.concatenate(list(map(_shortest_float32, blocks)))


def _shortest_float32(values: Array) -> Array:
    """Round to 6, 7, 8 and 9 digits, and keep the first that gives the same float32 back."""
    with np.errstate(all="ignore"):
        result = values.astype(np.float64)
        left = np.flatnonzero(np.isfinite(values) & (values != 0))
        for digits in range(6, 10):
            exact = result[left]
            places = digits - 1 - np.floor(np.log10(np.abs(exact)))
            scale = 10.0 ** np.abs(places)
            rounded = np.where(
                places < 0, np.rint(exact / scale) * scale, np.rint(exact * scale) / scale
            )
            fits = (rounded.astype(np.float32) == values[left]) & (np.abs(places) <= _EXACT_POWER)
            result[left[fits]], left = rounded[fits], left[~fits]
    result[left] = values[left].astype(str).astype(np.float64)
    return result
