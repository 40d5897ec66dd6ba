"""Telling a table's header from its first row of data. One that may be either is refused."""

from __future__ import annotations

import itertools
import re
from collections import Counter

from tfc.errors import InvalidArgumentError, listing
from tfc.files import UNDECODED
from tfc.io import numerals
from tfc.io.table_rows import MISSING, SPOILT, Row
from tfc.io.text import folded

_YEARS = range(1900, 2101)
_GAP = re.compile(
    rf"{MISSING.pattern}|n\.a\.?|<na>|nil|missing|unknown|err(or)?|fail(ed)?|invalid|pending|tbd",
    re.I,
)
_WORD = re.compile(rf"[\w{UNDECODED}]")
_NAME = re.compile(r"[^\W\d][\w-]{0,30}( [\w-]{1,20}){0,2}|")
_HEADING = re.compile(
    r"(\w+_)?(text|review|sentence|comment|message|tweet|title|description|content|input)s?"
)


def above_numbers(
    rows: list[Row], path: str, names: list[str] | None, is_settled: bool
) -> tuple[Row | None, list[Row]]:
    """Return the header, if any, and the rows of data. Only titles are left out.

    `names` are columns that the header has. With `is_settled`, a first row of numbers is data.
    """
    wanted = set(map(folded, names or ()))
    numeric = _numeric_columns(rows, path)
    whole = (i for i, row in enumerate(rows) if all(map(numerals.is_number, row.at(numeric))))
    first = next(whole, next(i for i, row in enumerate(rows) if row.numbers))
    headers = [row for row in rows[:first] if _is_header(row, numeric)]
    # Small whole numbers are places of columns, and may well stand in the data too.
    if not all(name.isdecimal() and int(name) <= len(rows[first].cells) for name in wanted):
        named = [row for row in rows[: first + 1] if wanted <= set(map(folded, row.cells))]
        if named and not headers:
            headers = named
        elif named:  # Units may follow the names.
            return named[-1], [row for row in rows if row.line > max(named + headers).line]
    if headers:
        header = next(row for row in headers if row.cells == headers[-1].cells)
        return header, [r for r in rows if r.line > header.line and r.cells != header.cells]
    data = list(itertools.dropwhile(lambda row: row.is_text and not row.is_delimited, rows))
    if is_settled or len(data) < 2:
        return None, data
    top = data[0]
    if top.cells == ["", *map(str, range(len(top.cells) - 1))] and top.filled and data[1].cells[0]:
        return top, data[1:]  # pandas numbers unnamed columns, and leaves its index unnamed.
    if _may_be_numbered(top.at(numeric), [x for row in data[1:] for x in row.at(numeric) if x]):
        raise _in_doubt(top, path)
    return None, data


def refuse_above_texts(rows: list[Row], path: str, *, is_table: bool) -> None:
    """Raise if the first row of texts may be a header. Plain lines seldom have one."""
    if len(rows) < 2 or not rows[0].filled or not all(map(_NAME.fullmatch, rows[0].cells)):
        return
    first = rows[0]
    words = [max(len(cell.split()) for cell in row.cells) for row in rows if row.filled]
    if any(_HEADING.fullmatch(folded(cell)) for cell in first.cells):
        if is_table or words[0] == 1:
            raise _in_doubt(first, path)
    elif is_table and (len(first.filled) > 1 or words[0] < max(2, min(words[1:], default=0))):
        raise _in_doubt(first, path)


def _in_doubt(row: Row, path: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{path}, line {row.line}: {listing(map(repr, row.filled), 4)} may be a header or data. "
        f"Add '--skip-rows {row.line}' for a header, or '--skip-rows {row.line - 1}' for data."
    )


def _numeric_columns(rows: list[Row], path: str) -> list[int]:
    """Return the columns that mostly hold numbers."""
    found = [[i for i, cell in enumerate(row.cells) if numerals.is_number(cell)] for row in rows]
    counts = Counter(itertools.chain.from_iterable(found))
    if not counts:
        raise InvalidArgumentError(f"{path} holds no numbers")
    return sorted(i for i, count in counts.items() if 2 * count >= max(counts.values()))


def _is_header(row: Row, numeric: list[int]) -> bool:
    """Whether a row has a name, and no gap, above each column of numbers."""
    if len(row.cells) == 1 and numeric != [0]:
        return False
    cells = row.at(i for i in numeric if i < len(row.cells) and (i or row.cells[0]))
    if not all(cells) or row.numbers:
        return False
    # One name is enough, since "Na" may well be one too.
    return any(_WORD.search(x) and not (SPOILT.match(x) or _GAP.fullmatch(x)) for x in cells)


def _may_be_numbered(cells: list[str], below: list[str]) -> bool:
    """Whether numbers may be the names of columns: a count from 0, years, or even steps."""
    if not all(cell.isascii() and cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    numbers = list(map(int, cells))
    steps = {b - a for a, b in itertools.pairwise(numbers)}
    is_count = numbers == list(range(len(numbers)))
    are_years = all(n in _YEARS for n in numbers) and len(set(numbers)) == len(numbers)
    if not any(cell.lstrip("-").isdecimal() for cell in below):
        return is_count or are_years or (len(numbers) > 2 and len(steps) == 1 and 0 not in steps)
    more_years = all(len(x) == 4 and x.isdecimal() and int(x) in _YEARS for x in below)
    return len(numbers) > 1 and (is_count or (are_years and (steps == {1} or not more_years)))
