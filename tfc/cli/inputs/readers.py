"""Reading one file or typed value for a model's inputs. A file's content decides its format."""

from __future__ import annotations

import argparse
import base64
import io
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tfc.cli import flags
from tfc.cli.inputs import fitting, images, kinds, sounds, wholes
from tfc.cli.inputs.kinds import Kind
from tfc.errors import CallError, InvalidArgumentError, MissingFileError, did_you_mean, listing
from tfc.files import codec, read_bytes
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.inputs import columns, example_dicts, table_files
from tfc.inputs.columns import Bound, Wanted
from tfc.inputs.specs import TensorSpec
from tfc.io import byte_arrays, frames, numerals, records
from tfc.io.table_layout import TableOptions
from tfc.io.text import as_text, match_names, parse_json

Specs = Mapping[str, TensorSpec]

_HEADER_BYTES = 4096


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how input files are read."""
    images.add_flags(parser)
    sounds.add_flags(parser)
    group = parser.add_argument_group("other files")
    group.add_argument(
        "--encoding",
        type=_encoding,
        metavar="NAME",
        help="of text without a byte-order mark (default: utf-8)",
    )
    group.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help="a CSV file's decimal mark: . or ,"
    )
    group.add_argument(
        "--columns", type=flags.names, metavar="NAMES", help="the CSV columns to feed, in order"
    )
    group.add_argument("--skip-rows", type=int, metavar="N", help="lines above a CSV file's data")
    group.add_argument(
        "--bytes",
        choices=("raw", "base64"),
        help="feed a string input any file unparsed: as it is, or in web-safe base64",
    )


def _encoding(name: str) -> str:
    try:
        codec(name)
    except InvalidArgumentError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return name


def key_of(name: str, specs: Specs) -> str | None:
    """Return the key of the input that `name` means, with or without ":0"."""
    spellings = (name, f"{name}:0", name.removesuffix(":0"))
    parts = (key for key, spec in specs.items() if spec.part_of and spec.part_of.name == name)
    return next((spelling for spelling in spellings if spelling in specs), next(parts, None))


def exists(word: str) -> bool:
    """Whether a word names a file, a folder or standard input."""
    return word == kinds.STDIN or os.path.exists(word)


def read(
    word: str, key: str, wanted: Wanted, args: argparse.Namespace
) -> tuple[dict[str, Array], Kind | None]:
    """Return the feeds in a file or typed value, for `key` or those `wanted` that it names.

    A file's kind comes with them.
    """
    if not exists(word):
        return _feeds(_literal(word, key, wanted), key, wanted, repr(word)), None
    return _read_file(word, key, wanted, args)


def read_features(words: Mapping[str, str], wanted: Wanted) -> dict[str, Array]:
    """Return the feeds for features of Examples that were typed as NAME=VALUE."""
    fields = wanted.fields
    if not words.keys() <= fields.keys():
        raise CallError(f"{listing(words)} cannot be given beside the Examples themselves")
    specs = {name: TensorSpec(name, fields[name].dtype, None) for name in words}
    values = {name: _literal(word, name, Wanted(specs, (), {})) for name, word in words.items()}
    return _fitted(example_dicts.with_examples(wanted, values, "the values"), wanted, "the values")


def read_file(path: str, key: str, wanted: Wanted, args: argparse.Namespace) -> dict[str, Array]:
    """Return the feeds in what is known to be a file."""
    return _read_file(path, key, wanted, args)[0]


def _read_file(
    path: str, key: str, wanted: Wanted, args: argparse.Namespace
) -> tuple[dict[str, Array], Kind]:
    data = _standard_input() if path == kinds.STDIN else read_bytes(path)
    spec, kind = wanted.specs[key], kinds.kind_of(path, data[: kinds.HEAD_BYTES], key, wanted, args)
    origin = "standard input" if path == kinds.STDIN else path
    value: Any
    if kind == "records":
        key = columns.record_input(wanted, path, data) or key
        value = list(records.records_in(data, origin))
    elif kind in ("bytes", "wav"):
        data = sounds.as_wav(data, origin, args) if kind == "wav" else data
        value = base64.urlsafe_b64encode(data) if args.bytes == "base64" else data
    elif kind == "numpy":
        value = _numpy(data, origin)
    elif kind == "image":
        value = images.prepare(data, origin, spec, args)
    elif kind == "sound":
        value = sounds.prepare(data, origin, spec, args)
    else:
        text = as_text(data, origin, args.encoding)
        del data
        if kind != "json":
            return _table(text, origin, key, wanted, args), kind
        value = parse_json(text, origin)
    return _feeds(value, key, wanted, origin), kind


def _standard_input() -> bytes:
    data = sys.stdin.buffer.read() if sys.stdin is not None else b""
    if not data:
        raise InvalidArgumentError("'-' stands for standard input, which is empty")
    return data


def _table(
    text: str, path: str, key: str, wanted: Wanted, args: argparse.Namespace
) -> dict[str, Array]:
    spec, options = wanted.specs[key], TableOptions(args.decimal, args.skip_rows, args.columns)
    # Other words of the command line may give what the table lacks.
    table = table_files.read(wanted, key, text, path, options, partly=True)
    if isinstance(table, Bound):
        return _fitted(table.feeds(), wanted, path)
    if spec.dtype is dtypes.string and spec.shape in ((), (1,)) and table.size > 1:
        raise InvalidArgumentError(
            f"{path} has {table.size} texts, but the input {spec.name!r} takes one. To feed the "
            "whole file as one, add '--bytes raw'."
        )
    return {key: fitting.from_written(table, spec, path)}


def _fitted(feeds: dict[str, Array], wanted: Wanted, origin: str) -> dict[str, Array]:
    return {key: fitting.with_axes(x, wanted.specs[key], origin) for key, x in feeds.items()}


def _feeds(value: Any, key: str, wanted: Wanted, origin: str) -> dict[str, Array]:
    specs = wanted.specs
    value = _unwrapped(value, key, wanted, origin)
    whole: dict[str, Array] = {}
    if wanted.structure:
        whole, value = wholes.taken(value, key, wanted.structure, specs)
        if whole and not value:
            return whole
    if not isinstance(value, dict):
        fit = fitting.from_array if isinstance(value, np.ndarray) else fitting.from_written
        return {key: fit(value, specs[key], origin)}
    named = match_names(specs, value, origin)
    # One array for one input needs no name, and np.savez gives it none.
    if not named and len(value) == 1 and (len(specs) == 1 or "arr_0" in value):
        columns.refuse_twice(wanted, value, origin)
        named = {} if key in wanted.features and "arr_0" not in value else {key: next(iter(value))}
    if not named:
        raise InvalidArgumentError(
            f"{origin} holds {listing(map(repr, value))}, but the model takes "
            f"{listing(map(repr, wanted.fields))}. Name the entries after the inputs."
        )
    columns.refuse_lost(wanted, named, value, origin)
    if specs.keys() - named.keys() - set(wanted.required):  # One may be meant for a default.
        columns.warn_of_unused(value.keys() - named.values(), origin)
    feeds = whole
    for found, name in named.items():
        item = (
            columns.from_base64(value[name]) if specs[found].dtype is dtypes.string else value[name]
        )
        if isinstance(item, dict):
            raise InvalidArgumentError(f"{name!r} in {origin} is an object; expected a list")
        fit = fitting.from_array if isinstance(item, np.ndarray) else fitting.from_written
        feeds[found] = fit(item, specs[found], f"{name!r} in {origin}")
    return feeds


def _unwrapped(value: Any, key: str, wanted: Wanted, origin: str) -> Any:
    """Open a TensorFlow Serving request, encode Examples, and turn records into columns."""
    if isinstance(value, dict):
        if "signature_name" not in wanted.fields:
            wanted.check_request(value, origin)
        keys = value.keys() - {"signature_name"}
        if keys == {"instances"} or (keys == {"inputs"} and "inputs" not in wanted.fields):
            value = value[keys.pop()]
        elif keys == {"inputs"} and isinstance(value["inputs"], dict):
            value = value["inputs"]
    if wanted.specs[key].dtype is dtypes.string:
        value = columns.from_base64(value)
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        frame = frames.of_records(value, origin)
        if wanted.features:
            return columns.bind_frame(wanted, frame, origin, partly=True).feeds()
        table = {name: frame.column(name) for name in frame.names}
        for found, name in match_names(wanted.specs, table, origin).items():
            if wanted.specs[found].shape == ():  # It takes the value that all the records share.
                shared = columns.from_base64(table[name])
                table[name] = columns.as_input(shared, wanted.specs[found], origin)
        return table
    if isinstance(value, dict) and wanted.features:
        return example_dicts.with_examples(wanted, value, origin)
    return value


def _literal(word: str, key: str, wanted: Wanted) -> Any:
    spec = wanted.specs[key]
    if spec.dtype is dtypes.string:
        is_nested = wanted.features or spec.part_of
        if re.match(r'\[\s*[\["]|"', word) or (is_nested and word.startswith(("[", "{"))):
            return parse_json(word, repr(word))
        # A mistyped file name must not be taken for the text itself.
        if not re.fullmatch(r"\S*\.[A-Za-z]\w{0,4}", word):
            return word
    elif word.startswith(("[", "{")):
        return parse_json(word, repr(word))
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
    if not data.startswith(kinds.NUMPY):
        raise InvalidArgumentError(f"{path} is not a NumPy file; write it with numpy.save")
    stream = io.BytesIO(data)
    try:
        loaded = np.load(stream, allow_pickle=False)
        found = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # Damage shows as an error of zipfile, zlib, tokenize or NumPy.
        cause = "it holds Python objects" if _holds_objects(data) else error
        raise InvalidArgumentError(f"{path} cannot be read as NumPy arrays: {cause}") from None
    if not isinstance(found, dict) and data.startswith(kinds.NUMPY[0], stream.tell()):
        raise InvalidArgumentError(
            f"{path} holds several arrays, saved one after another. Join them, or use numpy.savez."
        )
    if isinstance(found, dict) and not all(isinstance(x, np.ndarray) for x in found.values()):
        raise InvalidArgumentError(
            f"{path} is a zip file, but not of NumPy arrays. Save a spreadsheet as CSV."
        )
    if isinstance(found, dict):
        return {name: byte_arrays.unpacked(array) for name, array in found.items()}
    return byte_arrays.unpacked(found)


def _holds_objects(data: bytes) -> bool:
    """Whether the header of an array in a .npy or .npz file has the object type."""
    import zipfile

    heads = [data[:_HEADER_BYTES]]
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as archive:
        heads = [archive.open(name).read(_HEADER_BYTES) for name in archive.namelist()]
    return any(b"'|O'" in head.partition(b"}")[0] for head in heads)
