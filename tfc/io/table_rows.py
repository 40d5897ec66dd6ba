"""Splitting the lines of a CSV file into rows of cells."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfc.errors import InvalidArgumentError
from tfc.io import numerals

COMMENT = re.compile(r"\s*#(?!N/A|[\w/]+[!?])|```")
PLAIN_COMMENT = re.compile(r"\s*#(?![\w/])|```")  # Unlike a hashtag or a colour.
MISSING = re.compile(r"(#?n/?a|null|none|\?)?", re.I)
# What stands where a number was meant: NA, #REF!, 12%, (3), $4.
SPOILT = re.compile(r"(#?n/?a|null|none|\?|#[\w/]+[!?])$|\W{0,2}\d", re.I)


class Row(NamedTuple):
    """A row that `is_delimited` has a separator or quotes. Below the header, it is always data."""

    line: int  # On which it ends.
    cells: list[str]
    is_delimited: bool

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def numbers(self) -> int:
        return sum(map(numerals.is_number, self.filled))

    @property
    def is_text(self) -> bool:
        return not self.numbers and not all(map(SPOILT.match, self.filled))

    def at(self, positions: Iterable[int]) -> list[str]:
        """Return some of the cells. Those beyond the row's end are empty."""
        return [self.cells[index] if index < len(self.cells) else "" for index in positions]

    def stripped(self) -> Row:
        """Return the row without spaces around its cells."""
        return Row(self.line, [cell.strip() for cell in self.cells], self.is_delimited)


def split(
    lines: Iterable[str], delimiter: str, path: str, above: int = 0, *, is_cut: bool = False
) -> Iterator[Row]:
    """Yield a row for each line or quoted run of lines. `above` counts the file's earlier lines.

    Lines that are cut from a longer file may end within quotes.
    """
    last: str | None = ""
    is_spaced = delimiter == " "  # Any sentence has that separator.

    def ended() -> Iterator[str]:
        nonlocal last
        for last in lines:
            yield f"{last.strip() if is_spaced else last}\n"
        last = None

    reader = csv.reader(ended(), delimiter=delimiter, skipinitialspace=True)
    line = above
    try:
        for cells in reader:
            if last is None and not is_cut:
                raise csv.Error("a quote is left open")
            line = above + reader.line_num
            yield Row(
                line, cells, (len(cells) > 1 and not is_spaced) or last is None or '"' in last
            )
    except csv.Error as error:
        raise InvalidArgumentError(
            f"{path}, line {line + 1}: {error}. Close each quote, and double those within a cell."
        ) from None


def rows_of(lines: list[str], delimiter: str, path: str) -> Iterator[Row]:
    """Yield the stripped rows of a file's first lines, less the blank ones."""
    rows = (row.stripped() for row in split(lines, delimiter, path, is_cut=True))
    return (row for row in rows if row.is_delimited or any(row.cells))


def used(rows: Iterable[Row]) -> list[int]:
    """Return the columns in which any row has a value."""
    return sorted({index for row in rows for index, cell in enumerate(row.cells) if cell})
