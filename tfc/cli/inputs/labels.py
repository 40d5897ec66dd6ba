"""Reading the names of classes: one a line, numbered, as a table, or as JSON."""

from __future__ import annotations

import csv
import re
from typing import Any

from tfc.cli.inputs.text import decode, parse_json, read_bytes
from tfc.errors import InvalidArgumentError

_INDEX = re.compile(r"(\d{1,9})(\.0*)?")
_HEADING = re.compile(
    r"(?i)((class|category|display|label)[ _]?)?(labels?|names?|class(es)?|categor(y|ies))"
    r"|background|dummy|.*:"
)


class Labels:
    """A label file. It is fitted to the number of classes, which settles what is a heading."""

    def __init__(self, path: str) -> None:
        self._path = path
        text = decode(read_bytes(path), path)
        self._lines: list[str] = []
        self._fitted: dict[int, dict[int, str]] = {}
        if path.lower().endswith(".json") or re.match(r'\s*[\[{]\s*"', text):
            self._numbered = self._from_json(parse_json(text, path))
        else:
            lines = [line.replace("\xa0", " ").strip() for line in text.rstrip().split("\n")]
            lines = [line for line in lines if not re.match(r"(?i)# |sep=.$|```", line)]
            self._numbered = _numbered([line for line in lines if _cell(line)])
            self._lines = [_cell(line) for line in lines]

    def names(self, classes: int) -> dict[int, str]:
        """Return the name of each class by index. Raises if the file does not fit the count."""
        if classes not in self._fitted:
            self._fitted[classes] = self._fit(classes)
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

    def _from_json(self, value: Any) -> dict[int, str]:
        if isinstance(value, dict):
            value = value.get("id2label", value.get("labels", value))
        if isinstance(value, list) and not any(isinstance(item, dict) for item in value):
            self._lines = [_json_name(item) for item in value]
            return {}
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
        rows = [_pair(line, delimiter) for line in lines]
        headings = next((index for index, row in enumerate(rows) if row), 0)
        pairs = [row for row in rows[headings:] if row]
        found = dict(pairs)
        complete = len(found) == len(rows) - headings > 1 and headings <= 3
        # "1 star", "2 stars" are names, and so are "tank", "shop: 1", "shop: 2".
        could_be_names = delimiter == " " or (headings and delimiter == ":")
        if complete and (0 in found or not could_be_names):
            return found
    return {}


def _pair(line: str, delimiter: str) -> tuple[int, str] | None:
    if delimiter in ": ":
        cells = line.strip("{}").split(delimiter, 1)
    else:
        cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
    cells = [cell for cell in map(_cell, cells) if cell]
    if len(cells) > 1 and (number := _INDEX.fullmatch(cells[0])):
        return int(number[1]), ", ".join(cells[1:])
    if len(cells) == 2 and delimiter != " " and (number := _INDEX.fullmatch(cells[1])):
        return int(number[1]), cells[0]
    return None
