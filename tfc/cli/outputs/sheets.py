"""Results as CSV, in which a spreadsheet finds no formula."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfc.cli.outputs.values import as_lists
from tfc.errors import InvalidArgumentError, listing
from tfc.handles.convert import Array
from tfc.handles.shapes import shape_text

_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?\Z)\s*[-+=@]|[\t\r]")


def text_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would compute."""
    return f"'{text}" if _FORMULA.match(text) else text


def encoded(rows: Iterable[Iterable[Any]]) -> bytes:
    """Return rows as CSV in UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode("utf-8", "backslashreplace")


def cells(array: Array, rows: int) -> list[list[Any]]:
    """Return an array's values in so many rows."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    table = as_lists(array.reshape(rows, array.size // rows if rows else 0))
    return [list(map(text_cell, row)) for row in table] if array.dtype.kind == "O" else list(table)


def table(
    outputs: Mapping[str, Array], *, whole: bool = False
) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows of outputs side by side.

    With `whole`, outputs that do not share a first axis make one row; else they are refused.
    """
    counts = {array.shape[:1] for array in outputs.values()}
    if len(counts) > 1 and not whole and any(count not in ((), (1,)) for count in counts):
        found = listing(f"{key} is {shape_text(array.shape)}" for key, array in outputs.items())
        raise InvalidArgumentError(
            f"a .csv file needs outputs with equally many rows, but {found}. "
            "Save as .npz or .json, or choose some with --outputs."
        )
    count = math.prod(counts.pop()) if len(counts) == 1 else 1
    header: list[str] = []
    rows: list[list[Any]] = [[] for _ in range(count)]
    for key, array in outputs.items():
        own = cells(array, count)
        width = len(own[0]) if own else math.prod(array.shape[1:])
        header += [key] if width == 1 else [f"{key}_{index}" for index in range(width)]
        for row, more in zip(rows, own, strict=True):
            row += more
    return list(map(text_cell, header)), rows
