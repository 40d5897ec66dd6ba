"""Reading text and JSON files, and matching the names in them."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tfc.errors import InvalidArgumentError, listing
from tfc.files import decode, valid

_SNIFFED = 2**20  # Characters that tell text from a binary file.


def as_text(data: bytes, path: str, encoding: str | None = None) -> str:
    """Return a file's text with plain line ends. Raises if it is empty or not text.

    What is used of it must pass `files.valid`.
    """
    text = decode(data, encoding).rstrip("\x1a")
    if re.search(r"[\x00-\x08\x0e-\x1a]", text[:_SNIFFED]):
        hint = "If it is text in UTF-16, add '--encoding utf-16le' (encoding= in Python)."
        if data.startswith((b"PK", b"\xd0\xcf")):
            hint = "Save a spreadsheet as CSV."
        raise InvalidArgumentError(
            f"{path} is not text, nor any other format that fits here. {hint}"
        )
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\ufeff" in text:  # Files that were joined keep their marks.
        text = re.sub(r"(?m)^\ufeff+", "", text)
    if not text or text.isspace():
        raise InvalidArgumentError(f"{path} is empty")
    return text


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


def valid_strings(value: Any, origin: str) -> None:
    """Raise unless all the text in a value, which may be nested, was decoded whole."""
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            valid(item, origin, None)
        elif isinstance(item, list):
            pending += reversed(item)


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
    return re.sub(
        r"[\s_-]+", "_", str(name).replace("\u200b", "").strip().casefold().removesuffix(":0")
    )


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
        # With and without ":0" is one tensor, while "Age" beside "age" may be another column.
        twin = name.removesuffix(":0") if name.endswith(":0") else f"{name}:0"
        twins = [twin] if counts[name] and counts[twin] and twin not in exact else []
        candidates = [name] * counts[name] + twins or loose.pop(folded(name), [])
        if len(candidates) > 1:
            found = listing(map(repr, candidates))
            raise InvalidArgumentError(f"{origin} names {name!r} twice ({found}); rename one")
        if candidates:
            matched[name] = candidates[0]
    return matched
