"""Finding a CSV file's delimiter, header and columns, from its first lines.

Where a file could mean two things, it is refused or a warning says which was taken.
"""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tfc.errors import InvalidArgumentError, listing, warn
from tfc.handles.shapes import Shape
from tfc.io import numerals
from tfc.io.text import folded, match_names

WHOLE_LINE = "\x1f"  # As the delimiter, it makes each line one cell.
COMMENT = re.compile(r"\s*#(?!N/A|[\w/]+[!?])|```")
# What stands where a number was meant: NA, #REF!, 12%, (3), $4.
SPOILT = re.compile(r"(#?n/?a|null|none|\?|#[\w/]+[!?])$|\W{0,2}\d", re.I)
_DELIMITERS = "\t;|, "
_SAMPLE_ROWS, _SAMPLE_CHARACTERS, _LEAST_LINES = 50, 2**15, 5
_LIKE_A_NAME = re.compile(r"[^\W\d][\w-]{0,30}( [\w-]{1,20}){0,2}|")


class TableOptions(NamedTuple):
    """What the user may say to settle an ambiguous file."""

    decimal: str | None = None
    skip_rows: int | None = None
    columns: list[str] | None = None


class Row(NamedTuple):
    line: int  # On which it ends.
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def numbers(self) -> int:
        return sum(map(numerals.is_number, self.filled))

    @property
    def is_text(self) -> bool:
        return not any(map(numerals.is_number, self.cells)) and not all(
            map(SPOILT.match, self.filled)
        )


class Layout(NamedTuple):
    """Where a file's data is. `sample` has its first rows, and `skipped` counts the lines above."""

    delimiter: str
    header: list[str]
    skipped: int
    columns: list[int]  # To be read.
    known: set[int]  # A value in any other column is a mistake.
    sample: list[Row]


def of_numbers(text: str, path: str, shape: Shape, options: TableOptions) -> Layout:
    """Find the numbers, leaving out titles, header, index column and columns of text.

    `shape` is that of the model's input; it tells "1,5" as two numbers from "1,5" as one.
    """
    lines, delimiter = _head(text, options, comments=True)
    delimiter = delimiter or _delimiter(lines, path, shape, options)
    every = list(rows_of(lines, delimiter, path))
    header, rows = _data(every, path, options)
    columns = _columns(header, rows, path, options.columns)
    above = max((row.line for row in every if row.line < rows[0].line), default=0)
    skipped = next(index for index in range(above, len(lines)) if lines[index].strip())
    return Layout(delimiter, header, skipped, columns, set(_used(rows)), rows)


def of_strings(text: str, path: str, options: TableOptions) -> Layout:
    """Find rows of text. A header looks like any other row, so a warning names a likely one."""
    lines, delimiter = _head(text, options, comments=False)
    filled = [line for line in lines if line.strip()]
    delimiter = delimiter or next((d for d in "\t;" if all(d in line for line in filled)), ",")
    rows = list(rows_of(lines, delimiter, path))
    if not rows:
        raise InvalidArgumentError(f"{path} has no rows")
    first = rows[0]
    if options.columns:
        positions(
            first.cells, options.columns, path
        )  # Raises, or `of_names` would have found them.
    if options.skip_rows is None and rows[1:] and all(map(_LIKE_A_NAME.fullmatch, first.cells)):
        warn(
            f"{path}, line {first.line}: read {listing(map(repr, first.filled))} as data, but it "
            f"may be a header. Add '--skip-rows {first.line}' for a header, or '--skip-rows 0' "
            "for data."
        )
    skipped = next(index for index, line in enumerate(lines) if line.strip())
    return Layout(delimiter, [], skipped, _used(rows), set(_used(rows)), rows)


def of_names(text: str, path: str, names: Collection[str], options: TableOptions) -> Layout | None:
    """Find the header that has the most of `names`, if any has one. `columns` is left empty."""
    lines, declared = _head(text, options, comments=False)
    wanted = {folded(name) for name in names}
    best: tuple[tuple[int, bool, int], str, list[Row]] | None = None
    for delimiter in declared or ",;\t| ":
        try:
            rows = list(itertools.islice(rows_of(lines, delimiter, path), _SAMPLE_ROWS))
        except InvalidArgumentError:
            continue  # A long line is one oversized cell under the wrong delimiter.
        rows = [Row(row.line, [row.cells[0].removeprefix("# "), *row.cells[1:]]) for row in rows]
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
    known = {*range(max(_used([header])) + 1)}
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


def _head(text: str, options: TableOptions, comments: bool) -> tuple[list[str], str]:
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
        if len(lines) < skipped or (comments and COMMENT.match(line)):
            line = ""
        lines.append(line)
        size, count = size + len(line), count + bool(line)
        quotes = quotes + line.count('"') if size < 8 * _SAMPLE_CHARACTERS else 0
    return lines, declared[1] if declared else ""


def rows_of(lines: list[str], delimiter: str, path: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    ended = (f"{line.strip() if delimiter == ' ' else line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            row = Row(reader.line_num, [cell.strip() for cell in cells])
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
                rows = list(itertools.islice(rows_of(lines, delimiter, path), _SAMPLE_ROWS))
            except InvalidArgumentError:
                continue  # A long line is one oversized cell under the wrong delimiter.
            if any(len(row.cells) > 1 and row.numbers for row in rows):
                shares[delimiter] = sum(row.numbers / len(row.filled) for row in rows)
                samples[delimiter] = rows
    best = max(shares, key=shares.__getitem__, default=";" if options.decimal == "," else ",")
    if best == "," and not options.decimal and _is_one_column(samples.get(",", []), path, shape):
        return ";"
    return best


def _is_one_column(rows: list[Row], path: str, shape: Shape) -> bool:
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
    warn(f"{path}: read {example!r} as two numbers. If that is a decimal comma, add '--decimal ,'.")
    return False


def _data(rows: list[Row], path: str, options: TableOptions) -> tuple[list[str], list[Row]]:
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


def _numbered_header(rows: list[Row], path: str) -> list[str] | None:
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


def _used(rows: list[Row]) -> list[int]:
    return sorted({index for row in rows for index, cell in enumerate(row.cells) if cell})


def positions(header: list[str], names: list[str], path: str) -> list[int]:
    """Return where a header has each of `names`. Raises if it lacks one."""
    matched = match_names(names, header, path)
    for name in names:
        if name not in matched:
            raise InvalidArgumentError(
                f"{path} has no column {name!r}. Its header has: {listing(filter(None, header))}."
            )
    return [header.index(matched[name]) for name in names]


def _columns(header: list[str], rows: list[Row], path: str, names: list[str] | None) -> list[int]:
    """Return the columns that were asked for, else all but an index, empty ones and text."""
    if names:
        return positions(header, names, path)
    columns = _used(rows)
    if len(header) == len(rows[0].cells) > 1 and not header[0] and all(header[1:]):
        columns = [column for column in columns if column]
    words = []
    for column in columns if len(rows) > 1 or header else ():
        cells = (cell for row in rows for cell in row.cells[column : column + 1])
        if not any(numerals.is_number(cell) or SPOILT.match(cell) for cell in cells):
            words.append(column)
    if words:
        found = listing(repr(header[i]) if i < len(header) else i + 1 for i in words)
        warn(f"{path}: left out columns of text: {found}")
    if len(words) == len(columns):
        raise InvalidArgumentError(f"{path} has no column of numbers")
    return [column for column in columns if column not in words]
