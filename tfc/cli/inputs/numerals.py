"""Reading numbers as spreadsheets spell them: decimal commas, digit groups, TRUE and FALSE."""

from __future__ import annotations

import re

_PLAIN = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.ASCII | re.I)
_TRUTH = {"true": "1", "false": "0"}
# The typographic minus, and the full-width forms that East Asian keyboards type.
_ASCII = {0x2212: ord("-"), **{code + 0xFEE0: code for code in range(0x21, 0x7F)}}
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
