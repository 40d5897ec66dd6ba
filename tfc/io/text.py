"""Reading text and JSON files in the encodings that editors and spreadsheets write."""

from __future__ import annotations

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tfc.errors import InvalidArgumentError, from_os_error, listing

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SNIFFED = 2**20  # Characters that tell text from a binary file.


def read_bytes(path: str, most: int = -1) -> bytes:
    """Return a file's content, or its first `most` bytes."""
    try:
        with open(path, "rb") as file:
            return file.read(most)
    except OSError as error:
        raise from_os_error(error, f"read {path}") from None


def decode(data: bytes, path: str) -> str:
    """Return a file's text with plain line ends. Raises if it is empty or not text."""
    encodings = [name for mark, name in _MARKS if data.startswith(mark)][:1]
    if not encodings and data[:2].count(0) == 1:
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding).rstrip("\x1a")
        except UnicodeDecodeError:
            continue
        if not re.search(r"[\x00-\x08\x0e-\x1a]", text[:_SNIFFED]):
            if "\r" in text:
                text = text.replace("\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
            text = text.replace("\ufeff", "").replace("\u200b", "")
            if not text or text.isspace():
                raise InvalidArgumentError(f"{path} is empty")
            return text
    hint = " Save a spreadsheet as CSV." if data.startswith((b"PK", b"\xd0\xcf")) else ""
    raise InvalidArgumentError(f"{path} is not text, nor any other format that fits here.{hint}")


def parse_json(text: str, origin: str) -> Any:
    """Return a JSON value, or a list of them for JSON Lines. Errors name `origin` and the line."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value and found[key] != value:
                raise InvalidArgumentError(f"{origin} gives {key!r} two different values")
        return found

    decoder, blank = json.JSONDecoder(object_pairs_hook=unique), re.compile(r"\S")
    values, position = [], 0
    try:
        while start := blank.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise InvalidArgumentError(
            f"{origin} is not JSON: line {error.lineno}, column {error.colno}: {_cause(error)}"
        ) from None
    except RecursionError:
        raise InvalidArgumentError(f"{origin} is nested too deeply to be an array") from None
    return values[0] if len(values) == 1 else values


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove it"
    if rest.startswith("```"):
        return "remove the Markdown fence"
    if before.endswith(",") and rest.startswith(("]", "}")):
        return "remove the comma before the closing bracket"
    if rest.startswith(("'", "\u201c", "\u2018")):
        return 'JSON needs straight double quotes (")'
    return error.msg.lower() if rest.strip() else "it ends too early"


def folded(name: object) -> str:
    """Spell a name so that letter case, and spaces or hyphens for underscores, do not count."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold().removesuffix(":0"))


def match_names(wanted: Iterable[str], given: Iterable[Any], origin: str) -> dict[str, Any]:
    """Map each wanted name to the given one that means it: the same, or else the same `folded`.

    Raises `InvalidArgumentError` if two could be meant.
    """
    wanted, given = list(wanted), list(given)
    counts, exact = Counter(given), set(wanted)
    loose: dict[str, list[Any]] = {}
    for name in given:
        if name not in exact:
            loose.setdefault(folded(name), []).append(name)
    matched: dict[str, Any] = {}
    for name in wanted:
        candidates = [name] * counts[name] or loose.pop(folded(name), [])
        if len(candidates) > 1:
            found = listing(map(repr, candidates))
            raise InvalidArgumentError(f"{origin} names {name!r} twice ({found}); rename one")
        if candidates:
            matched[name] = candidates[0]
    return matched
