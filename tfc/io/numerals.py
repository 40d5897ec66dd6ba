"""Reading numbers as spreadsheets spell them: decimal commas, digit groups, TRUE and FALSE."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

import numpy as np

from tfc.errors import ConversionError
from tfc.handles import dtypes
from tfc.handles.convert import Array, to_array
from tfc.handles.dtypes import DType
from tfc.io.text import valid_strings

EXACT_INTEGERS = 2.0**53  # Below this, a float64 holds every integer.

_PLAIN = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.ASCII | re.I)
_TRUTH = {"true": "1", "false": "0"}
# The typographic minus, a zero-width space, and the full-width forms of East Asian keyboards.
_ASCII = {0x2212: ord("-"), 0x200B: None, **{code + 0xFEE0: code for code in range(0x21, 0x7F)}}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}' \xa0\u202f\u2019]\d{{3}})+(?=[{mark}]|$)")
    for mark, other in (".,", ",.")
}


def plain(cell: str, mark: str) -> str | None:
    """Return a cell as Python spells numbers, or None if it is none with this decimal mark."""
    if mark == "." and _PLAIN.fullmatch(cell):
        return cell
    cell = _TRUTH.get(cell.lower(), cell).translate(_ASCII)
    if groups := _GROUPED[mark].match(cell):
        cell = re.sub(r"[^-+\d]", "", groups[0]) + cell[groups.end() :]
    if mark == ",":
        if "." in cell or cell.endswith(","):
            return None
        cell = cell.replace(",", ".")
    return cell if _PLAIN.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return plain(cell, ".") is not None or plain(cell, ",") is not None


def value(text: str) -> int | float:
    """Return what `plain` gave as a number. Integers stay exact."""
    return int(text) if text.lstrip("+-").isdigit() and len(text) < 100 else float(text)


def as_dtype(written: Any, dtype: DType, what: str, first: int = 0) -> Array:
    """Convert values that were read from text or a table, where 3.0 may mean 3, and 1 true.

    Raises `ConversionError`, which names `what`, for a value that `dtype` cannot hold. Its
    rows count from `first`.
    """
    if dtype is dtypes.string:
        _refuse_gaps(written, what, first)
        valid_strings(written, what)
        return to_array(written, dtype, what)[0]
    array = _numeric_array(written, exact=not (dtype.is_floating or dtype.is_complex))
    if array is None:
        _refuse_gaps(written, what, first)
        cells = np.array(written, object)
        flat = [_number(cell, dtype, what) for cell in cells.ravel()]
        return to_array(flat, dtype, what)[0].reshape(cells.shape)
    if (dtype.is_floating or dtype.is_complex) or array.dtype.kind in "bc":
        return to_array(array, dtype, what)[0]
    with np.errstate(invalid="ignore"):
        whole = array if array.dtype.kind in "iu" else array.astype(np.int64)
    whole = whole.astype(bool) if dtype is dtypes.bool_ else whole
    if (wrong := whole != array).any():
        raise ConversionError(f"{what} must hold {dtype} values, got {array[wrong][0]}")
    return to_array(whole, dtype, what)[0]


def _refuse_gaps(written: Any, what: str, first: int) -> None:
    def has_gap(item: Any) -> bool:
        return item is None or (isinstance(item, list) and any(map(has_gap, item)))

    is_objects = isinstance(written, np.ndarray) and written.dtype.kind == "O"
    rows = written.tolist() if is_objects else written
    for index, row in enumerate(rows if isinstance(rows, list) else ()):
        if has_gap(row):
            raise ConversionError(
                f"{what} lacks a value (null) in row {first + index}; fill or drop it"
            )


def _numeric_array(written: Any, exact: bool) -> Array | None:
    """Return the values as an array of numbers, if NumPy makes one without rounding integers."""
    try:
        array = np.asarray(written)
    except ValueError:
        return None
    if array.dtype.kind in "OSUT":
        return None
    is_rounded = exact and array.dtype.kind == "f" and (np.abs(array) >= EXACT_INTEGERS).any()
    return None if is_rounded else array


def _number(cell: Any, dtype: DType, what: str) -> Any:
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, str) and (text := plain(cell.strip(), ".")) and "," not in cell:
        cell = value(text)
    if isinstance(cell, list | np.ndarray):
        raise ConversionError(f"{what} is not rectangular: its lists differ in length or depth")
    if isinstance(cell, Decimal):
        cell = value(str(cell))
    if not isinstance(cell, int | float):
        found = "null" if cell is None else repr(cell)[:40]
        raise ConversionError(f"{what} must hold {dtype} numbers, got {found}")
    if dtype.is_floating or dtype.is_complex:
        return cell
    if dtype is dtypes.bool_:
        if cell in (0, 1):
            return bool(cell)
    elif isinstance(cell, int) or cell.is_integer():
        return int(cell)
    raise ConversionError(f"{what} must hold {dtype} values, got {cell}")
