"""Finding a CSV file's delimiter, header and columns, from its first lines.

A file that could mean two things is refused, with the option that settles it.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from tfc.errors import InvalidArgumentError, listing, warn
from tfc.files import valid
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape
from tfc.io import numerals, table_headers
from tfc.io.table_rows import COMMENT, PLAIN_COMMENT, SPOILT, Row, rows_of, used
from tfc.io.text import folded, match_names

WHOLE_LINE = "\x1f"  # As the delimiter, it makes each line one cell.
_DELIMITERS = "\t;|, "
_SAMPLE_ROWS, _SAMPLE_CHARACTERS, _LEAST_LINES = 50, 2**15, 5
_DECIMAL_COMMA = re.compile(r"[-+\u2212]?\d+(,\d+(e[-+]?\d+)?)?", re.I)
# Text that may start with a digit and is no spoilt number: a date, a time, a UUID, a file's name.
_LABEL = re.compile(
    r"\d{1,4}([-/.])(\d\d?|[a-z]{3})\1(\d\d?|\d{4})(?!\d)|\d{4}-\d\d$|\d\d?:\d\d"
    r"|[\da-f]{8}-[\da-f]{4}-|.+\.[a-z]{2}\w{1,2}$",
    re.I,
)


class TableOptions(NamedTuple):
    """What the user may say to settle an ambiguous file."""

    decimal: str | None = None
    skip_rows: int | None = None
    columns: list[str] | None = None


class Layout(NamedTuple):
    """Where a file's data is. `sample` has its first rows, and `skipped` counts the lines above."""

    delimiter: str
    header: list[str]
    skipped: int
    columns: list[int]  # To be read.
    known: set[int]  # A value in any other column is a mistake.
    sample: list[Row]


def of_numbers(text: str, path: str, shape: Shape, dtype: DType, options: TableOptions) -> Layout:
    """Find the numbers, leaving out titles, header, index column and outer columns of text.

    `shape` and `dtype` are the input's; they tell "1,5" as two numbers from "1,5" as one.
    """
    every, delimiter = _head(text, options)
    lines = ["" if COMMENT.match(line) else line for line in every]
    delimiter = delimiter or _delimiter(lines if any(lines) else every, path, shape, dtype, options)
    rows = list(rows_of(lines, delimiter, path))
    if not any(numerals.is_number(row.cells[0]) for row in rows):
        # The rows start with their names, and a name may start with "#".
        lines = ["" if PLAIN_COMMENT.match(line) else line for line in every]
        rows = list(rows_of(lines, delimiter, path))
    is_settled = options.skip_rows is not None
    top, data = table_headers.above_numbers(rows, path, options.columns, is_settled)
    if not data:
        raise InvalidArgumentError(f"{path} has no rows below its header")
    above = max((row.line for row in rows if row.line < data[0].line), default=0)
    skipped = next(index for index in range(above, len(lines)) if lines[index].strip("\n "))
    header = top.cells if top else []
    # Notes below the table say nothing about its columns.
    data = [row for row in data if row.is_delimited or not row.is_text] or data
    columns = _columns(header, data, path, options.columns)
    return Layout(delimiter, header, skipped, columns, {*used(data), *columns}, data)


def of_strings(text: str, path: str, options: TableOptions) -> Layout:
    """Find rows of text without a header. Raises if the first one may be a header."""
    lines, delimiter = _head(text, options)
    filled = [line for line in lines if line.strip()]
    delimiter = delimiter or next((d for d in "\t;" if all(d in line for line in filled)), ",")
    rows = list(rows_of(lines, delimiter, path))
    if not rows:
        raise InvalidArgumentError(f"{path} has no rows")
    known = used(rows) or [0]
    columns = positions(rows[0].cells, options.columns, path) if options.columns else known
    if options.skip_rows is None:
        table_headers.refuse_above_texts(rows, path, is_table=True)
    skipped = next(index for index, line in enumerate(lines) if line.strip("\n "))
    return Layout(delimiter, [], skipped, columns, {*known, *columns}, rows)


def of_names(text: str, path: str, names: Collection[str], options: TableOptions) -> Layout | None:
    """Find the header that has the most of `names`, if any has one. `columns` is left empty."""
    lines, declared = _head(text, options)
    wanted = {folded(name) for name in names}
    best: tuple[tuple[int, bool, int], str, list[Row]] | None = None
    for delimiter in declared or ",;\t| ":
        rows = [
            row._replace(cells=[row.cells[0].removeprefix("# "), *row.cells[1:]])
            for row in _sample(lines, delimiter, path)
        ]
        # Further down, a name is a word in the data. Above the header, titles are narrow.
        for index, row in enumerate(rows):
            count = len(wanted.intersection(map(folded, row.cells)))
            is_words = (
                delimiter == " " and count < len(row.cells) and not _has_numbers(rows[index:])
            )
            if count and not is_words and _can_be_header(rows, index, count):
                score = (count, delimiter != " ", len(row.filled) * 1000 + len(row.cells))
                if best is None or score > best[0]:
                    best = score, delimiter, rows[index:]
    if best is None:
        return None
    _, delimiter, (header, *rows) = best
    if len(header.cells) == 1 and any(len(row.filled) > 1 for row in rows):
        delimiter = WHOLE_LINE
    rows = [row for row in rows_of(lines, delimiter, path) if row.line > header.line]
    known = {*range(max(used([header])) + 1)}
    return Layout(delimiter, header.cells, header.line, [], known, rows)


def _has_numbers(rows: list[Row]) -> bool:
    return len(rows) > 1 and all(row.numbers == len(rows[0].cells) for row in rows[1:3])


def _can_be_header(rows: list[Row], index: int, names: int) -> bool:
    if not index or names > 1:
        return True
    above, row = rows[:index], rows[index]
    if all(len(other.filled) < len(row.filled) or COMMENT.match(other.cells[0]) for other in above):
        return True
    below = rows[index + 1 : index + 2]
    is_set_apart = row.line - above[-1].line > 1
    return index <= 3 and (is_set_apart or any(other.numbers for other in below))


def _head(text: str, options: TableOptions) -> tuple[list[str], str]:
    """Return the first lines, blank where they are to be skipped, and Excel's "sep=" if any."""
    lines: list[str] = []
    declared = re.match(r'"?sep=(.)"?[;,\t]*(\n|$)', text, re.I)
    skipped = max(options.skip_rows or 0, 1 if declared else 0)
    start = size = count = quotes = 0
    while start < len(text):
        if size > _SAMPLE_CHARACTERS and count >= _LEAST_LINES and not quotes % 2:
            break
        end = text.find("\n", start) + 1 or len(text) + 1
        line, start = text[start : end - 1], end
        if len(lines) < skipped:
            line = ""
        lines.append(line)
        size, count = size + len(line), count + bool(line)
        quotes = quotes + line.count('"') if size < 8 * _SAMPLE_CHARACTERS else 0
    return lines, declared[1] if declared else ""


def _sample(lines: list[str], delimiter: str, path: str) -> list[Row]:
    """Return the first rows with values, as far as they can be split."""
    rows = []
    # Under the wrong delimiter, a long line is one oversized cell.
    with suppress(InvalidArgumentError):
        for row in itertools.islice(rows_of(lines, delimiter, path), _SAMPLE_ROWS):
            if row.filled:
                rows.append(row)
    return rows


def _delimiter(
    lines: list[str], path: str, shape: Shape, dtype: DType, options: TableOptions
) -> str:
    """Return the delimiter that makes the largest share of the cells numbers."""
    shares, samples = {}, {}
    for delimiter in _DELIMITERS.replace(options.decimal or "\0", ""):
        if any(delimiter in line for line in lines[: 20 * _SAMPLE_ROWS]):
            rows = samples[delimiter] = _sample(lines, delimiter, path)
            if any(len(row.cells) > 1 and row.numbers for row in rows):
                shares[delimiter] = sum(row.numbers / len(row.filled) for row in rows)
    best = max(shares, key=shares.__getitem__, default=";" if options.decimal == "," else ",")
    if best == "," and _is_one_column(samples.get(",", []), path, shape, dtype, options.decimal):
        return WHOLE_LINE
    return best


def _is_one_column(
    rows: list[Row], path: str, shape: Shape, dtype: DType, decimal: str | None
) -> bool:
    """Whether rows that were split at commas are really single numbers, as 1,5 or 1,500."""
    data = [row for row in rows if row.numbers == len(row.cells)]
    joined = [",".join(row.cells) for row in data]
    widths = {len(row.cells) for row in data}
    if not any(width > 1 for width in widths):
        return False
    has_groups = all(numerals.plain(text, ".") for text in joined)
    has_decimals = not decimal and dtype.is_floating and all(map(_DECIMAL_COMMA.fullmatch, joined))
    above = [row for row in rows if row.line < data[0].line and row.is_text]
    if not (has_groups or has_decimals) or any(len(row.filled) in widths - {1} for row in above):
        return False
    if shape and widths <= set(shape):
        return False
    if any(re.search(r",0\d", text) for text in joined) or (above and decimal):
        return True
    if shape is not None and all(size == 1 for size in shape[1:]):
        if len(data) > 1 or above or None not in shape:
            return True
    elif shape is not None and None not in shape[1:]:
        return len(data) > 1 and shape[-1] == len(data)
    if decimal or widths != {2}:
        return len(widths) > 1 and has_groups
    row, text = data[0], joined[0]
    raise InvalidArgumentError(
        f"{path}, line {row.line}: {text!r} may be one number or two, and the input's shape is "
        "open. Add '--decimal .' for two, or '--decimal ,' for one with a decimal comma."
    )


def positions(header: list[str], names: list[str], path: str) -> list[int]:
    """Return where a header has each of `names`, or else the place that one counts from 1."""
    matched, found = match_names(names, header, path), []
    for name in names:
        if name in matched:
            found.append(header.index(matched[name]))
        elif name.isdecimal() and 0 < int(name) <= (len(header) or int(name)):
            found.append(int(name) - 1)
        else:
            has = valid(listing(filter(None, header)), f"the header of {path}", None)
            raise InvalidArgumentError(f"{path} has no column {name!r}. Its header has: {has}.")
    return found


def _is_word(cell: str) -> bool:
    return not numerals.is_number(cell) and bool(_LABEL.match(cell) or not SPOILT.match(cell))


def _columns(header: list[str], rows: list[Row], path: str, names: list[str] | None) -> list[int]:
    """Return the columns that were asked for, else all but an index, margins and outer text."""
    if names:
        return positions(header, names, path)
    filled = used(rows)
    # A column without values is a gap, unless it is a margin or its header is empty too.
    inner = range(filled[0], filled[-1]) if filled and not header else ()
    columns = sorted({*filled, *inner, *(i for i, name in enumerate(header) if name)})
    if len(header) == len(rows[0].cells) > 1 and not header[0] and all(header[1:]):
        columns = [column for column in columns if column]
    words = []
    for column in columns if len(rows) > 1 or header else ():
        cells = [cell for row in rows for cell in row.at([column]) if cell]
        if cells and all(map(_is_word, cells)):
            words.append(column)
    numbers = [column for column in columns if column not in words]
    if not numbers:
        raise InvalidArgumentError(f"{path} has no column of numbers")

    def shown(places: list[int]) -> str:
        return listing(repr(header[i]) if i < len(header) else i + 1 for i in places)

    if between := [column for column in words if numbers[0] < column < numbers[-1]]:
        raise InvalidArgumentError(
            f"{path} has text between its numbers, in column {shown(between)}. Turn it into "
            "numbers, or pick the columns to feed with '--columns', by name or counting from 1."
        )
    if words:
        warn(f"{path}: left out columns of text: {shown(words)}")
    return numbers
