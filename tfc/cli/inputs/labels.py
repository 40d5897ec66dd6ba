"""Reading the names of classes: one a line, numbered, as a table, or as JSON."""

from __future__ import annotations

import csv
import re
from typing import Any

from tfc.errors import InvalidArgumentError
from tfc.files import UNDECODED, read_bytes, valid
from tfc.io.numerals import is_number
from tfc.io.text import as_text, folded, parse_json

_INDEX = re.compile(r"(\d{1,9})(\.0*)?")
_HEADING = re.compile(
    r"(?i)((class|category|display|label)[ _]?)?(labels?|names?|class(es)?|categor(y|ies))"
    r"|background|dummy|.*:"
)
_QUOTED = re.compile(r'(?:^|(?<=[,;\t|])) *"(?:[^"]|"")*"(?= *(?:[,;\t|]|$))', re.M)
# The likeliest heading for the column of names comes first.
_NAME_COLUMNS = (
    r"(display|common|english)_?names?",
    r"((class|category|label)_?)?names?",
    r"(class_?)?labels?|class(es)?|categor(y|ies)|descriptions?|species",
)
_INDEX_COLUMN = re.compile(r"((class|category|label)_?)?(id|index|idx|number|no\.?|#)|class|label|")
_MOST_HEADINGS = 3
_Table = dict[int, str] | list[str]  # Names by number, or in order.


class Labels:
    """A label file. It is fitted to the number of classes, which settles what is a heading."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self._path = path
        text = self._text = as_text(read_bytes(path), path, encoding)
        self._lines: list[str] = []
        self._fitted: dict[int, dict[int, str]] = {}
        if path.lower().endswith(".json") or re.match(r'\s*(\[\s*)?[\[{]\s*"', text):
            self._numbered = self._from_json(parse_json(text, path))
        else:
            # A line break within quotes is part of a name.
            text = _QUOTED.sub(lambda cell: re.sub(r"\s*\n\s*", " ", cell[0]), text)
            lines = [line.replace("\xa0", " ").strip(" ") for line in text.rstrip().split("\n")]
            lines = [line for line in lines if not re.match(r"(?i)# |sep=.$|```", line)]
            filled = [line for line in lines if _cell(line)]
            self._lines = [_cell(line) for line in lines]
            table = _by_header(filled) or _numbered([line.strip() for line in filled])
            self._numbered = self._from_table(table)

    def names(self, classes: int) -> dict[int, str]:
        """Return the name of each class by index. Raises if the file does not fit the count."""
        if classes not in self._fitted:
            names = self._fit(classes)
            for name in names.values():
                if UNDECODED in name:
                    at = self._text.find(name)
                    valid(name, self._path, None if at < 0 else self._text.count("\n", 0, at) + 1)
            self._fitted[classes] = names
        return self._fitted[classes]

    def _fit(self, classes: int) -> dict[int, str]:
        if self._numbered:
            if sorted(self._numbered) == list(range(1, classes + 1)):
                return {number - 1: name for number, name in self._numbered.items()}
            if max(self._numbered) >= classes:
                raise InvalidArgumentError(
                    f"{self._path} names class {max(self._numbered)}, but the output has "
                    f"{classes} classes. Is it the label file of this model?"
                )
            return self._numbered
        names = [line for line in self._lines if line]
        readings = [names, self._lines]
        extra = len(names) - classes
        if extra > 0:
            starts = [index for index, line in enumerate(self._lines) if line]
            set_apart = not self._lines[starts[extra] - 1] and starts[-1] - starts[extra] < classes
            if set_apart or _HEADING.fullmatch(names[extra - 1]):
                readings.append(names[extra:])
        if len(names) == 1:
            readings += [[*map(_cell, names[0].split(delimiter))] for delimiter in "\t;,"]
        for reading in readings:
            if len(reading) == classes:
                return {index: name for index, name in enumerate(reading) if name}
        advice = "Is it the label file of this model?"
        if 0 < extra <= 3:
            advice = f"If {names[0]!r} is a heading, remove it or put an empty line below it."
        raise InvalidArgumentError(
            f"{self._path} has {len(names)} labels, but the output has {classes} classes. {advice}"
        )

    def _from_table(self, table: _Table) -> dict[int, str]:
        if isinstance(table, dict):
            return table
        self._lines = table
        return {}

    def _from_json(self, value: Any) -> dict[int, str]:
        if isinstance(value, dict):
            value = value.get("id2label", value.get("labels", value))
        if isinstance(value, list) and not any(isinstance(item, dict) for item in value):
            self._lines = [_json_name(item) for item in value]
            return {}
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            header = list(dict.fromkeys(key for item in value for key in item))
            rows = [[str(item.get(key, "")) for key in header] for item in value]
            if table := _below(header, rows):
                return self._from_table(table)
        if isinstance(value, dict) and all(key.isdecimal() for key in value):
            return {int(key): _json_name(item) for key, item in value.items()}
        if isinstance(value, dict) and all(isinstance(item, int) for item in value.values()):
            return {number: name for name, number in value.items()}
        raise InvalidArgumentError(
            f'{self._path} must hold a list of names, or an object like {{"0": "cat"}}'
        )


def _json_name(item: Any) -> str:
    # Keras keeps ["n01440764", "tench"].
    return str(item[-1] if isinstance(item, list) and item else item)


def _cell(text: str) -> str:
    """Undo what a spreadsheet does to a column of names: empty cells beside it, and quotes."""
    text = text.strip(",;\t ")
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" and '","' not in text:
        return text[1:-1].replace('""', '"').strip()
    return text


def _numbered(lines: list[str]) -> dict[int, str]:
    """Read lines like "3: cat", "3,cat" or "cat;3" below any headings; else return nothing."""
    for delimiter in "\t;,|: ":
        rows = [_pair(cells, delimiter) for cells in _without_counts(lines, delimiter)]
        headings = next((index for index, row in enumerate(rows) if row), 0)
        pairs = [row for row in rows[headings:] if row]
        found = dict(pairs)
        complete = len(found) == len(rows) - headings > 1 and headings <= _MOST_HEADINGS
        # "1 star", "2 stars" are names, and so are "tank", "shop: 1", "shop: 2".
        could_be_names = delimiter == " " or (headings and delimiter == ":")
        if complete and (0 in found or not could_be_names):
            return found
    # "cat 2", "dog 0", "rat 1" are numbered, while "digit 2", "digit 0", "digit 1" are names.
    ends = [line.rpartition(" ") for line in lines]
    numbers = {name.strip(): end for name, _, end in ends if name}
    if len(lines) > 1 and set(numbers.values()) == set(map(str, range(len(lines)))):
        return {int(end): name for name, end in numbers.items()}
    return {}


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter in ": ":
        return list(map(_cell, line.strip("{}").split(delimiter, 1)))
    reader = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
    return list(map(_cell, next(reader)))


def _without_counts(lines: list[str], delimiter: str) -> list[list[str]]:
    """Split lines into cells, less the last columns that hold only numbers: 6,six,180."""
    rows = [list(filter(None, _split(line, delimiter))) for line in lines]
    data = [row for row in rows if row and _INDEX.fullmatch(row[0])]
    while data and all(len(row) > 2 and is_number(row[-1]) for row in data):
        for row in data:
            row.pop()
    return rows


def _by_header(lines: list[str]) -> _Table:
    """Read a table whose header says which column has the names; else return nothing."""
    for delimiter in "\t;,|":
        rows = [_split(line, delimiter) for line in lines]
        for index, row in enumerate(rows[: _MOST_HEADINGS + 1]):
            if sum(map(bool, row)) > 1 and (found := _below(row, rows[index + 1 :])):
                return found
    return {}


def _below(header: list[str], rows: list[list[str]]) -> _Table:
    names, width = list(map(folded, header)), len(header)
    rows = [[*row, *[""] * (width - len(row))] for row in rows if row != header]
    while rows and sum(map(bool, rows[-1])) == 1 and sum(map(bool, rows[0])) > 1:
        if _INDEX.fullmatch("".join(rows[-1])) or rows[-1].index("".join(rows[-1])):
            break
        rows.pop()  # A remark below the table.
    if not rows or any(map(is_number, header)) or any(any(row[width:]) for row in rows):
        return {}
    whole = [i for i in range(width) if all(_INDEX.fullmatch(row[i]) for row in rows)]
    numbers = next((i for i in whole if _INDEX_COLUMN.fullmatch(names[i])), None)
    others = [i for i in range(width) if i != numbers]
    headed = (i for form in _NAME_COLUMNS for i in others if re.fullmatch(form, names[i]))
    texts = (i for i in others if not all(is_number(row[i]) or not row[i] for row in rows))
    column = next(headed, None)
    if numbers is None and whole and column is not None:
        # Under any heading, a column that counts through the rows is the index.
        counting = (i for i in whole if i != column and _counts([row[i] for row in rows]))
        numbers = next(counting, None)
    if column is None and numbers is not None:
        column = next(texts, None)
    if column is None:
        return {}
    if numbers is None:
        return [row[column] for row in rows]
    found = {int(float(row[numbers])): row[column] for row in rows}
    return found if len(found) == len(rows) else {}


def _counts(cells: list[str]) -> bool:
    numbers = sorted(int(float(cell)) for cell in cells)
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _pair(cells: list[str], delimiter: str) -> tuple[int, str] | None:
    if len(cells) > 1 and (number := _INDEX.fullmatch(cells[0])):
        return int(number[1]), ", ".join(cells[1:])
    if len(cells) == 2 and delimiter != " " and (number := _INDEX.fullmatch(cells[1])):
        return int(number[1]), cells[0]
    return None
