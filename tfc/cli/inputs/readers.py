"""Reading one file or typed value for a model's inputs. A file's content decides its format."""

from __future__ import annotations

import argparse
import base64
import io
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.cli.inputs import fitting, images, numerals, tables
from tfc.cli.inputs.text import decode, parse_json, read_bytes
from tfc.cli.inputs.text import names as comma_separated
from tfc.errors import InvalidArgumentError, MissingFileError, did_you_mean, listing
from tfc.handles import dtypes
from tfc.handles.convert import Array

if TYPE_CHECKING:
    from tfc.models.signature import TensorSpec

Specs = Mapping[str, "TensorSpec"]

_NUMPY = (b"\x93NUMPY", b"PK\x03\x04")
_HEADER_BYTES = 4096
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how input files are read."""
    images.add_flags(parser)
    group = parser.add_argument_group("other files")
    group.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help="a CSV file's decimal mark: . or ,"
    )
    group.add_argument(
        "--columns", type=comma_separated, metavar="NAMES", help="the CSV columns to feed, in order"
    )
    group.add_argument("--skip-rows", type=int, metavar="N", help="lines above a CSV file's data")
    group.add_argument(
        "--bytes",
        choices=("raw", "base64"),
        help="feed a string input any file unparsed: as it is, or in web-safe base64",
    )


def key_of(name: str, specs: Specs) -> str | None:
    """Return the key of the input that `name` means, with or without ":0"."""
    spellings = (name, f"{name}:0", name.removesuffix(":0"))
    return next((spelling for spelling in spellings if spelling in specs), None)


def read(word: str, key: str, specs: Specs, args: argparse.Namespace) -> dict[str, Array]:
    """Return the feeds in a file or typed value: for `key`, or those of `specs` that it names."""
    if not os.path.exists(word):
        return _feeds(_literal(word, specs[key]), key, specs, repr(word))
    return read_file(word, key, specs, args)


def read_file(path: str, key: str, specs: Specs, args: argparse.Namespace) -> dict[str, Array]:
    """As `read`, for what is known to be a file."""
    spec, data = specs[key], read_bytes(path)
    suffix = os.path.splitext(path)[1].lower()
    options = tables.TableOptions(args.decimal, args.skip_rows, args.columns)
    value: Any
    if spec.dtype is dtypes.string and args.bytes:
        value = base64.urlsafe_b64encode(data) if args.bytes == "base64" else data
    elif data.startswith(_NUMPY) or suffix in (".npy", ".npz"):
        value = _numpy(data, path)
    elif suffix in _JSON_SUFFIXES:
        value = _from_json(parse_json(decode(data, path), path))
    elif spec.dtype is dtypes.string:
        is_table = suffix in (".csv", ".tsv")
        value = tables.read_strings(decode(data, path), path, options) if is_table else data
    elif images.is_image(data, suffix):
        value = images.prepare(data, path, spec, args)
    elif (text := decode(data, path)).lstrip()[0] in "[{" and suffix != ".csv":
        value = _from_json(parse_json(text, path))
    else:
        value = tables.read_numbers(text, path, spec.shape, options)
    return _feeds(value, key, specs, path)


def _feeds(value: Any, key: str, specs: Specs, origin: str) -> dict[str, Array]:
    if not isinstance(value, dict):
        fit = fitting.from_array if isinstance(value, np.ndarray) else fitting.from_written
        return {key: fit(value, specs[key], origin)}
    named = {found: name for name in value if (found := key_of(name, specs))}
    # One array for one input needs no name, and np.savez gives it none.
    if not named and len(value) == 1 and (len(specs) == 1 or "arr_0" in value):
        named = {key: next(iter(value))}
    if not named:
        raise InvalidArgumentError(
            f"{origin} holds {listing(map(repr, value))}, "
            f"but the model takes {listing(map(repr, specs))}. Name the entries after the inputs."
        )
    feeds = {}
    for found, name in named.items():
        if isinstance(value[name], dict):
            raise InvalidArgumentError(f"{name!r} in {origin} is an object; expected a list")
        feeds.update(_feeds(value[name], found, specs, f"{name!r} in {origin}"))
    return feeds


def _literal(word: str, spec: TensorSpec) -> Any:
    if spec.dtype is dtypes.string:
        if re.match(r'\[\s*[\["]|"', word):
            return _from_json(parse_json(word, repr(word)))
        # A mistyped file name must not be taken for the text itself.
        if not re.fullmatch(r"\S*\.[A-Za-z]\w{0,4}", word):
            return word
    elif word.startswith(("[", "{")):
        return _from_json(parse_json(word, repr(word)))
    else:
        texts = [numerals.plain(part, ".") for part in re.split(r"\s*,\s*|\s+", word.strip())]
        if None not in texts:
            values = [numerals.value(text) for text in texts if text]
            return values if len(values) > 1 else values[0]
    folder, name = os.path.split(word)
    hint = did_you_mean(name, os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ""
    if spec.dtype is dtypes.string and not hint:
        hint = f" To feed that text itself, write '\"{word}\"'."
    raise MissingFileError(
        f"there is no file {word!r}, and it is no {spec.dtype} value for {spec.name!r}.{hint}"
    )


def _numpy(data: bytes, path: str) -> Array | dict[str, Array]:
    if not data.startswith(_NUMPY):
        raise InvalidArgumentError(f"{path} is not a NumPy file; write it with numpy.save")
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        found = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # Damage shows as an error of zipfile, zlib, tokenize or NumPy.
        cause = "it holds Python objects" if _holds_objects(data) else error
        raise InvalidArgumentError(f"{path} cannot be read as NumPy arrays: {cause}") from None
    if isinstance(found, dict) and not all(isinstance(x, np.ndarray) for x in found.values()):
        raise InvalidArgumentError(
            f"{path} is a zip file, but not of NumPy arrays. Save a spreadsheet as CSV."
        )
    return found


def _holds_objects(data: bytes) -> bool:
    """Whether the header of an array in a .npy or .npz file has the object type."""
    import zipfile

    heads = [data[:_HEADER_BYTES]]
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as archive:
        heads = [archive.open(name).read(_HEADER_BYTES) for name in archive.namelist()]
    return any(b"'|O'" in head.partition(b"}")[0] for head in heads)


def _from_json(value: Any) -> Any:
    """Unwrap a TensorFlow Serving request, and turn a list of records into a dict of columns."""
    if isinstance(value, dict):
        keys = value.keys() - {"signature_name"}
        if keys == {"instances"} or (keys == {"inputs"} and isinstance(value["inputs"], dict)):
            value = value[keys.pop()]
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        names = dict.fromkeys(name for item in value for name in item)
        return {name: [item.get(name) for item in value] for name in names}
    return value
