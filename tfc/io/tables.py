"""Reading the cells of a CSV file, a block at a time, once its layout is known."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from tfc.errors import InvalidArgumentError
from tfc.files import UNDECODED, valid
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape
from tfc.io import numerals, table_headers, table_layout, table_rows
from tfc.io.table_layout import Layout, TableOptions
from tfc.io.table_rows import COMMENT, MISSING, PLAIN_COMMENT, Row

_BLOCK_CHARACTERS, _BLOCK_CELLS = 2**18, 2**15


@dataclass(frozen=True)
class TableFile:
    """A CSV or text file for a model to read, with what the file does not say.

    It stands wherever such a path does. The options are those of `tfc run`.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    encoding: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InvalidArgumentError(f"decimal is '.' or ',', got {self.decimal!r}")
        if isinstance(self.columns, str):
            raise TypeError(f"columns is a list of names, got {self.columns!r}")

    def __fspath__(self) -> str:
        return os.fspath(self.path)


class Column(NamedTuple):
    """A column to read. If it `may_lack` values, an empty cell becomes None."""

    position: int
    dtype: DType
    may_lack: bool = False
    has_default: bool = False


def read_numbers(text: str, path: str, shape: Shape, dtype: DType, options: TableOptions) -> Array:
    """Return a table's numbers, without titles, header, index column or empty rows.

    `shape` and `dtype` are those of the model's input. The result is not yet of that dtype.
    """
    layout = table_layout.of_numbers(text, path, shape, dtype, options)
    columns = [Column(position, dtype) for position in layout.columns]
    return _Reader(text, path, layout, columns, options).read()


def read_strings(text: str, path: str, options: TableOptions) -> Array:
    """Return rows of text. Only `options.columns` or `options.skip_rows` drops a header."""
    layout = options.columns and table_layout.of_names(text, path, options.columns, options)
    if options.columns and layout and not all(map(str.isdecimal, options.columns)):
        positions = table_layout.positions(layout.header, options.columns, path)
    else:
        layout = table_layout.of_strings(text, path, options)
        positions = layout.columns
    columns = [Column(position, dtypes.string) for position in positions]
    return _Reader(text, path, layout, columns, options).read()


def read_lines(text: str, path: str, options: TableOptions) -> Array:
    """Return the lines of plain text as they are, less the blank ones."""
    numbered = itertools.islice(
        enumerate(text.split("\n"), 1), max(options.skip_rows or 0, 0), None
    )
    rows = [Row(n, [valid(line, path, n)], False) for n, line in numbered if line.strip()]
    if not rows:
        raise InvalidArgumentError(f"{path} has no rows")
    if options.skip_rows is None:
        table_headers.refuse_above_texts(rows[:2], path, is_table=False)
    return np.array([row.cells for row in rows], object)


def read_columns(
    text: str, path: str, layout: Layout, columns: Sequence[Column], options: TableOptions
) -> list[Array]:
    """Return a vector for each column below a header, not yet of its dtype."""
    return list(_Reader(text, path, layout, columns, options).read().T)


class _Reader:
    """NumPy reads the blocks that hold plain numbers, and the csv module all others."""

    def __init__(
        self, text: str, path: str, layout: Layout, columns: Sequence[Column], options: TableOptions
    ) -> None:
        self._text, self._path, self._layout, self._columns = text, path, layout, columns
        self._positions = [column.position for column in columns]
        self._numeric = [c.position for c in columns if c.dtype is not dtypes.string]
        self._exact = any(c.dtype.is_integer for c in columns)
        self._width = max(self._positions) + 1
        self._known = layout.known
        self._start = 0
        for _ in range(layout.skipped):
            self._start = text.find("\n", self._start) + 1 or len(text)
        self._blank = 0  # The last blank line.
        self._has_names = 0 not in self._numeric and (
            0 in self._positions
            or not any(numerals.is_number(row.cells[0]) for row in layout.sample)
        )  # If rows start with text, one that starts with a word or "#" may be data.
        self._note: Row | None = None  # It may only be followed by more notes.
        self._mark = options.decimal or self._decimal_mark()
        self._note = None  # Looking for the mark may have come upon one.

    def read(self) -> Array:
        blocks = [block for block in self._blocks() if len(block)]
        if not blocks:
            raise InvalidArgumentError(f"{self._path} has no rows below its header")
        return np.concatenate(blocks)

    def _pieces(self) -> Iterator[str]:
        text, start = self._text, self._start
        while start < len(text):
            end = text.find("\n", start + _BLOCK_CHARACTERS) + 1 or len(text)
            yield text[start:end]
            start = end

    def _blocks(self) -> Iterator[Array]:
        line, pieces = self._layout.skipped, self._pieces()
        for piece in pieces:
            block = self._plain_numbers(piece)
            if block is not None:
                yield block
            else:
                # A quoted cell may go on in the next piece.
                rest = itertools.chain([piece], pieces if '"' in piece else ())
                yield from map(self._converted, self._batches(rest, line))
            line += piece.count("\n")

    def _plain_numbers(self, piece: str) -> Array | None:
        delimiter = self._layout.delimiter
        if len(self._numeric) < len(self._columns) or self._note or piece.isspace():
            return None
        if self._mark == ",":
            if "." in piece or delimiter == ",":
                return None
            piece = piece.replace(",", ".")
        lines = piece.split("\n")
        is_whole = self._positions == list(range(self._width)) and len(self._known) <= self._width
        if ('"' in piece or delimiter == " ") and not is_whole:
            return None
        try:
            block = np.loadtxt(
                lines,
                delimiter=None if delimiter == " " else delimiter,
                comments=None,
                quotechar='"',
                usecols=None if is_whole else self._positions,
                ndmin=2,
            )
        except ValueError:
            return None
        if not is_whole:  # NumPy has not looked at how long the rows are.
            if {line.count(delimiter) for line in lines if line} != {max(self._known)}:
                return None
            if "#" in piece:
                return None
        is_rounded = self._exact and (np.abs(block) >= numerals.EXACT_INTEGERS).any()
        return None if is_rounded or block.shape[1] != len(self._columns) else block

    def _batches(self, pieces: Iterator[str], line: int) -> Iterator[list[Row]]:
        """Yield the rows that hold data, with their cells not yet stripped."""
        lines = (line for piece in pieces for line in piece.removesuffix("\n").split("\n"))
        rows = table_rows.split(lines, self._layout.delimiter, self._path, line)
        size = max(_BLOCK_CELLS // self._width, 1)
        while batch := list(itertools.islice(rows, size)):
            yield [row for row in batch if self._is_data(row)]

    def _is_data(self, row: Row) -> bool:
        cells, header = row.cells, self._layout.header
        # Most rows end here: all is in place, and the first number looks like one.
        if self._width <= len(cells) == len(self._known) > max(self._known) and not self._note:
            first = cells[self._numeric[0]] if self._numeric else ""
            if first.lstrip("-")[:1].isdigit() and not cells[0].startswith("#"):
                return True
        row = row.stripped()
        if not row.filled:
            if not row.is_delimited:
                self._blank = row.line
                return False
            self._check_empty(row)
        elif self._numeric or len(header) > 1:
            if row.filled == [name for name in header if name] or self._is_comment(row):
                return False
            if self._is_note(row):
                self._note = self._note or row
                return False
        if self._note:
            raise self._wrong_length(self._note)
        has_extra = any(cell for index, cell in enumerate(row.cells) if index not in self._known)
        if has_extra or len(row.cells) < self._width:
            raise self._wrong_length(row)
        return True

    def _is_comment(self, row: Row) -> bool:
        if self._has_names:
            return not row.is_delimited and bool(PLAIN_COMMENT.match(row.cells[0]))
        is_whole = len(row.cells) > max(self._known) and 0 not in self._numeric
        is_whole = is_whole and all(map(numerals.is_number, row.at(self._numeric)))
        return bool(COMMENT.match(row.cells[0])) and not (is_whole and self._layout.header)

    def _is_note(self, row: Row) -> bool:
        """Whether a row is a remark below the table, and not data with values missing."""
        if row.is_delimited or not row.is_text or len(row.filled) >= len(self._known):
            return False
        return not self._has_names or self._note is not None or self._blank == row.line - 1

    def _check_empty(self, row: Row) -> None:
        """pandas writes a row of missing values just as a spreadsheet writes an empty one."""
        is_empty_text = len(row.cells) == 1 and not self._numeric
        if not is_empty_text and not all(column.has_default for column in self._columns):
            raise InvalidArgumentError(
                f"{self._path}, line {row.line}: the row's cells are empty. Fill them in, or "
                "remove the line."
            )

    def _wrong_length(self, row: Row) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"{self._path}: line {row.line} has {len(row.filled)} values, but the table has "
            f"{len(self._known)} columns. Make the rows equally long, and quote text that "
            "holds the delimiter; '--skip-rows' drops a title, and '--decimal ,' reads "
            "decimal commas."
        )

    def _converted(self, rows: list[Row]) -> Array:
        block = np.empty((len(rows), len(self._columns)), object)
        for index, column in enumerate(self._columns):
            cells = [row.cells[column.position] for row in rows]
            if column.dtype is dtypes.string:
                if UNDECODED in "".join(cells):
                    for row, cell in zip(rows, cells, strict=True):
                        valid(cell, self._path, row.line - cell.count("\n"))
                empty = None if column.may_lack else ""
                block[:, index] = [cell.strip() or empty for cell in cells]
            elif (values := self._plain_column(cells)) is not None:
                block[:, index] = values
            else:
                block[:, index] = [self._numbers(row, [column])[0] for row in rows]
        is_plain = not self._exact and not any(c.may_lack for c in self._columns)
        if is_plain and len(self._numeric) == len(self._columns):
            try:
                return block.astype(np.float64)
            except OverflowError:
                pass
        return block

    def _plain_column(self, cells: list[str]) -> Array | None:
        joined = "\0".join(cells)
        if "_" in joined or not joined.isascii() or (self._mark == "," and "." in joined):
            return None
        if self._mark == "," and cells:
            cells = joined.replace(",", ".").split("\0")
        try:
            values = np.fromiter(map(float, cells), np.float64)
        except ValueError:
            return None
        return None if (np.abs(values) >= numerals.EXACT_INTEGERS).any() else values

    def _numbers(self, row: Row, columns: Sequence[Column]) -> list[Any]:
        values: list[Any] = []
        for column in columns:
            cell = row.cells[column.position].strip()
            if text := numerals.plain(cell, self._mark):
                values.append(numerals.value(text))
            elif column.dtype is dtypes.string or (column.may_lack and MISSING.fullmatch(cell)):
                values.append(None)
            else:
                raise self._not_a_number(cell, row.line, column)
        return values

    def _not_a_number(self, cell: str, line: int, column: Column) -> InvalidArgumentError:
        valid(cell, self._path, line)
        why = f" with {self._mark!r} as the decimal mark" if numerals.is_number(cell) else ""
        found = f"{cell[:40]!r} is not a number{why}" if cell else "the cell is empty"
        name = "".join(self._layout.header[column.position :][:1])
        place = f"column {name!r}" if name else f"value {self._columns.index(column) + 1}"
        return InvalidArgumentError(
            f"{self._path}, line {line}, {place}: {found}. "
            "Each needs a number, or nan. '--skip-rows' drops a title, and '--columns' picks "
            "the columns to feed."
        )

    def _decimal_mark(self) -> str:
        """Return the mark that the first telling cell has: "1,5" tells, and "1,500" does not."""
        delimiter = self._layout.delimiter
        usual, other = (",", ".") if delimiter == ";" else (".", ",")
        # With only the usual mark in the file, nothing can speak against it.
        sign = '"' if delimiter == other else other
        if not self._numeric or self._text.find(sign, self._start) < 0:
            return usual
        doubtful = None
        for row in itertools.chain.from_iterable(
            self._batches(self._pieces(), self._layout.skipped)
        ):
            for cell in row.at(self._numeric):
                if "." in cell or "," in cell:
                    marks = [mark for mark in ".," if numerals.plain(cell.strip(), mark)]
                    if len(marks) == 1:
                        return marks[0]
                    if marks:
                        doubtful = doubtful or (row.line, cell.strip())
        if doubtful and usual not in doubtful[1]:
            raise InvalidArgumentError(
                f"{self._path}, line {doubtful[0]}: {doubtful[1]!r} may hold a decimal mark or a "
                "thousands separator. Name the decimal mark with '--decimal .' or '--decimal ,'."
            )
        return usual
