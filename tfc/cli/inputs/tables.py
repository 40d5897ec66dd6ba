"""Reading CSV files as people save them. Where a file could mean two things, it is refused."""

from __future__ import annotations

import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tfc.cli.inputs import numerals
from tfc.errors import InvalidArgumentError, listing
from tfc.handles.shapes import Shape

_DELIMITERS = "\t;|, "
_SAMPLE_ROWS = 50
# What stands where a number was meant: NA, #REF!, 12%, (3), $4.
_SPOILT = re.compile(r"(#?n/?a|null|none|\?|#[\w/]+[!?])$|\W{0,2}\d", re.I)


class TableOptions(NamedTuple):
    """What the user may say to settle an ambiguous file."""

    decimal: str | None = None
    skip_rows: int | None = None
    columns: list[str] | None = None


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def numbers(self) -> int:
        return sum(map(numerals.is_number, self.filled))

    @property
    def is_text(self) -> bool:
        return not self.numbers and not all(map(_SPOILT.match, self.filled))


def read_numbers(
    text: str, path: str, shape: Shape, options: TableOptions
) -> list[list[int | float]]:
    """Return a table's rows of numbers, without titles, header, index column or empty rows.

    `shape` is that of the model's input; it tells "1,5" as two numbers from "1,5" as one.
    """
    lines, delimiter = _lines(text, options)
    delimiter = delimiter or _delimiter(lines, path, shape, options)
    header, rows = _data(list(_rows(lines, delimiter, path)), path, options)
    rows = _selected(rows, _columns(header, rows, path, options.columns), path)
    mark = options.decimal or _decimal_mark(rows, delimiter, path)
    table = []
    for row in rows:
        texts = [numerals.plain(cell, mark) for cell in row.cells]
        if None in texts:
            cell = row.cells[texts.index(None)]
            why = f" with {mark!r} as the decimal mark" if numerals.is_number(cell) else ""
            found = f"{cell[:40]!r} is not a number{why}" if cell else "the cell is empty"
            raise InvalidArgumentError(
                f"{path}, line {row.line}, value {texts.index(None) + 1}: {found}. "
                "Every cell below the header must hold a number."
            )
        table.append([numerals.value(text) for text in texts if text])
    return table


def read_strings(text: str, path: str, options: TableOptions) -> list[list[str]]:
    """Return rows of text. A header looks like any other row, so only `columns` drops it."""
    lines, delimiter = _lines(text, options, comments=False)
    filled = [line for line in lines if line.strip()]
    delimiter = delimiter or next((d for d in "\t;" if all(d in line for line in filled)), ",")
    rows = list(_rows(lines, delimiter, path))
    if not rows:
        raise InvalidArgumentError(f"{path} has no rows")
    header = rows.pop(0).cells if options.columns else []
    columns = _named(header, options.columns, path) if options.columns else _used(rows)
    return [row.cells for row in _selected(rows, columns, path)]


def _lines(text: str, options: TableOptions, comments: bool = True) -> tuple[list[str], str]:
    """Return the lines, blank where they are to be skipped, and Excel's "sep=" if there is one."""
    lines = text.split("\n")
    declared = re.fullmatch(r'"?sep=(.)"?[;,\t]*', lines[0], re.I)
    skipped = max(options.skip_rows or 0, 1 if declared else 0)
    for index, line in enumerate(lines):
        if index < skipped or (comments and re.match(r"\s*#(?!N/A|[\w/]+[!?])|```", line)):
            lines[index] = ""
    return lines, declared[1] if declared else ""


def _rows(lines: list[str], delimiter: str, path: str) -> Iterator[_Row]:
    ended = (f"{line.strip() if delimiter == ' ' else line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            row = _Row(reader.line_num, [cell.strip() for cell in cells])
            if any(row.cells):
                yield row
    except csv.Error as error:
        raise InvalidArgumentError(f"{path}, line {reader.line_num}: {error}") from None


def _delimiter(lines: list[str], path: str, shape: Shape, options: TableOptions) -> str:
    """Return the delimiter that makes the largest share of the cells numbers."""
    shares, samples = {}, {}
    for delimiter in _DELIMITERS.replace(options.decimal or "\0", ""):
        if any(delimiter in line for line in lines[: 20 * _SAMPLE_ROWS]):
            try:
                rows = list(itertools.islice(_rows(lines, delimiter, path), _SAMPLE_ROWS))
            except InvalidArgumentError:
                continue  # A long line is one oversized cell under the wrong delimiter.
            if any(len(row.cells) > 1 and row.numbers for row in rows):
                shares[delimiter] = sum(row.numbers / len(row.filled) for row in rows)
                samples[delimiter] = rows
    best = max(shares, key=shares.__getitem__, default=";" if options.decimal == "," else ",")
    if best == "," and not options.decimal and _is_one_column(samples.get(",", []), path, shape):
        return ";"
    return best


def _is_one_column(rows: list[_Row], path: str, shape: Shape) -> bool:
    """Whether rows that were split at commas are really single numbers with a decimal comma."""
    data = [row for row in rows if row.numbers == len(row.cells)]
    joined = [",".join(row.cells) for row in data]
    if not any("," in text for text in joined):
        return False
    if not all(re.fullmatch(r"[-+\u2212]?\d+(,\d+(e[-+]?\d+)?)?", text, re.I) for text in joined):
        return False
    if any(len(row.filled) == 2 and row.is_text for row in rows) or (shape and 2 in shape):
        return False
    if any(re.search(r",0\d", text) for text in joined):
        return True
    if shape is not None and all(size == 1 for size in shape[1:]):
        if len(data) > 1 or None not in shape:
            return True
    elif shape is not None and None not in shape[1:]:
        return len(data) > 1 and shape[-1] == len(data)
    example = next(text for text in joined if "," in text)
    warnings.warn(
        f"{path}: read {example!r} as two numbers. If that is a decimal comma, add '--decimal ,'.",
        stacklevel=1,
    )
    return False


def _data(rows: list[_Row], path: str, options: TableOptions) -> tuple[list[str], list[_Row]]:
    """Return the header, if any, and the rows between it and any notes below."""
    full = [index for index, row in enumerate(rows) if row.numbers == len(row.filled)]
    if not full:
        # There is a column of text, such as the rows' names.
        most = max((row.numbers for row in rows), default=0)
        full = [index for index, row in enumerate(rows) if row.numbers == most > 0]
    if not full:
        raise InvalidArgumentError(f"{path} holds no numbers")
    width = Counter(len(rows[index].filled) for index in full).most_common(1)[0][0]
    start, end = full[0], len(rows)
    # A row of the data's width with a number in it is data with a mistake, not a title.
    while start and not rows[start - 1].is_text and len(rows[start - 1].filled) >= width:
        start -= 1
    while not rows[end - 1].numbers and len(rows[end - 1].filled) < width:
        end -= 1
    header = rows[start - 1].cells if start else None
    rows = [row for row in rows[start:end] if row.cells != header]
    if header is None and options.skip_rows is None and len(rows) > 1:
        header = _numbered_header(rows, path)
        rows = rows[1:] if header else rows
    return header or [], rows


def _numbered_header(rows: list[_Row], path: str) -> list[str] | None:
    """pandas calls unnamed columns 0, 1, 2, ..., which may just as well be data."""
    first = rows[0]
    if first.filled != [str(number) for number in range(len(first.filled))]:
        return None
    if not first.cells[0] and rows[1].cells[0]:
        return first.cells
    later = [cell for row in rows[1:] for cell in row.filled]
    if len(first.filled) > 1 and all(re.search("[.,eE]", cell) for cell in later):
        raise InvalidArgumentError(
            f"{path}, line {first.line}: 0, 1, ... may be a header or data. "
            f"Add '--skip-rows {first.line}' for a header, or '--skip-rows 0' for data."
        )
    return None


def _used(rows: list[_Row]) -> list[int]:
    return sorted({index for row in rows for index, cell in enumerate(row.cells) if cell})


def _named(header: list[str], names: list[str], path: str) -> list[int]:
    for name in names:
        if name not in header:
            raise InvalidArgumentError(
                f"{path} has no column {name!r}. Its header has: {listing(filter(None, header))}."
            )
    return [header.index(name) for name in names]


def _columns(header: list[str], rows: list[_Row], path: str, names: list[str] | None) -> list[int]:
    """Return the columns that were asked for, else all but an index, empty ones and text."""
    if names:
        return _named(header, names, path)
    columns = _used(rows)
    if len(header) == len(rows[0].cells) > 1 and not header[0] and all(header[1:]):
        columns = [column for column in columns if column]
    words = []
    for column in columns if len(rows) > 1 or header else ():
        cells = (cell for row in rows for cell in row.cells[column : column + 1])
        if not any(numerals.is_number(cell) or _SPOILT.match(cell) for cell in cells):
            words.append(column)
    if words:
        found = listing(repr(header[i]) if i < len(header) else i + 1 for i in words)
        warnings.warn(f"{path}: left out columns of text: {found}", stacklevel=1)
    if len(words) == len(columns):
        raise InvalidArgumentError(f"{path} has no column of numbers")
    return [column for column in columns if column not in words]


def _selected(rows: list[_Row], columns: list[int], path: str) -> list[_Row]:
    """Keep some columns, and check that every row has them."""
    for row in rows:
        if len(row.cells) <= max(columns):
            longest = max(rows, key=lambda other: len(other.filled))
            raise InvalidArgumentError(
                f"{path}: line {row.line} has {len(row.filled)} values, but line {longest.line} "
                f"has {len(longest.filled)}. Make the rows equally long; '--skip-rows' drops a "
                "title, and '--decimal ,' reads decimal commas."
            )
    return [_Row(row.line, [row.cells[index] for index in columns]) for row in rows]


def _decimal_mark(rows: list[_Row], delimiter: str, path: str) -> str:
    """Return the mark that the first telling cell has: "1,5" tells, and "1,500" does not."""
    doubtful = None
    for row in rows:
        for cell in row.cells:
            if "." in cell or "," in cell:
                marks = [mark for mark in ".," if numerals.plain(cell, mark)]
                if len(marks) == 1:
                    return marks[0]
                if marks:
                    doubtful = doubtful or (row.line, cell)
    usual = "," if delimiter == ";" else "."
    if doubtful and usual not in doubtful[1]:
        raise InvalidArgumentError(
            f"{path}, line {doubtful[0]}: {doubtful[1]!r} may hold a decimal mark or a thousands "
            "separator. Name the decimal mark with '--decimal .' or '--decimal ,'."
        )
    return usual
