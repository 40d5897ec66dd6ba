"""Matching the words of a command line (FILE, VALUE, NAME=FILE, NAME=VALUE) to a model's inputs."""

from __future__ import annotations

import argparse
import itertools
import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tfc.cli.inputs import kinds, readers
from tfc.cli.inputs.kinds import Kind
from tfc.cli.inputs.readers import Specs
from tfc.errors import CallError, NotFoundError, did_you_mean, listing
from tfc.files import read_bytes
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.shapes import shape_text
from tfc.inputs.columns import Wanted
from tfc.models.model import Model
from tfc.programs.front import program_of


class Feeds(NamedTuple):
    """The values that every run gets, and the files or folders that give one run each."""

    fixed: dict[str, Array]
    key: str = ""
    paths: tuple[str, ...] = ()


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the inputs, and the flags for reading them."""
    parser.add_argument(
        "values",
        nargs="*",
        default=[],
        metavar="[NAME=]INPUT",
        help="a file (.npy, .npz, JSON, CSV, TFRecord, an image, a sound), a folder of them, "
        "- for standard input, or a value like 0.5 or 1,2,3. "
        "Those without a name go to the model's inputs in order",
    )
    readers.add_flags(parser)


def gather(model: Model, args: argparse.Namespace) -> Feeds:
    """Read what the command line gives. Inputs that it leaves out are left out."""
    # Words without a name go first to the inputs that have no default.
    required = [
        key for key in model.required_inputs if key not in program_of(model).traits.training_flags
    ]
    specs = {key: model.inputs[key] for key in (*required, *model.inputs)}
    fixed: dict[str, Array] = {}
    named: dict[str, str] = {}
    features: dict[str, str] = {}
    bare = []
    for word in args.values:
        name, equals, value = word.partition("=")
        if equals and name not in specs and name in wanted_of(model, specs).fields:
            if features.setdefault(name, value) != value:
                raise CallError(f"the feature {name!r} is given twice")
            continue
        key, value = _split(word, specs)
        if key in named:
            raise CallError(f"the input {key!r} is given twice")
        if key is None:
            bare.append(value)
        else:
            named[key] = value
    if [*named.values(), *bare].count(kinds.STDIN) > 1:
        raise CallError("'-' is given twice, but standard input can be read only once")
    seen: list[Kind] = []

    def read(word: str, key: str, wanted: Wanted) -> None:
        values, kind = readers.read(word, key, wanted, args)
        fixed.update(values)
        seen.extend([kind] if kind else [])

    if features:
        fixed.update(readers.read_features(features, wanted_of(model, specs.keys() - named)))
    free = {key: spec for key, spec in specs.items() if key not in named and key not in fixed}
    many: list[tuple[str, tuple[str, ...]]] = []
    for key, word in named.items():
        if os.path.isdir(word):
            many.append((key, (word,)))
        else:
            # NAME=FILE picks one entry, so the file's others give nothing twice.
            read(word, key, wanted_of(model, [key])._replace(given=()))
    free = {key: spec for key, spec in free.items() if key not in fixed}
    files, names = (
        sum(map(readers.exists, bare)),
        {k: (s.part_of or s).name for k, s in free.items()},
    )
    # Of several words, only JSON files would each be a whole ragged or sparse value.
    if not all(word.lower().endswith(".json") or os.path.isdir(word) for word in bare):
        names = {key: key for key in free}
    if len({names[key] for key in free.keys() & required or free}) == 1 and (
        files > 1 or (files and len(bare) > len(free))
    ):
        many.append((next(iter(free)), tuple(bare)))
        bare = []
    for word in bare:
        if not free:
            raise CallError(f"{word!r} is one input too many. The model takes: {describe(specs)}.")
        key = next(iter(free))
        if os.path.isdir(word):
            many.append((key, (word,)))
            del free[key]
        else:
            read(word, key, wanted_of(model, free))
            free = {key: spec for key, spec in free.items() if key not in fixed}
    if len(many) > 1:
        raise CallError(
            "only one input can come from a folder. For several, put each run's inputs in one "
            ".npz or JSON file, named after the inputs."
        )
    key, paths = many[0] if many else ("", ())
    if kinds.STDIN in paths:
        raise CallError("'-' cannot be one of many files; save standard input to a file first")
    later = _kinds(paths, key, wanted_of(model, specs.keys() - fixed.keys()), args)
    kinds.refuse_idle_flags(itertools.chain(seen, later), args)
    return Feeds(fixed, key, paths)


def _kinds(
    paths: Collection[str], key: str, wanted: Wanted, args: argparse.Namespace
) -> Iterator[Kind]:
    """Yield the kinds of the files that are yet to be read."""
    for path in paths:
        below = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        for file in below if os.path.isdir(path) else [path]:
            # A pipe can be read only once, and a file that cannot be read gets its report later.
            is_readable = os.path.isfile(file) and os.access(file, os.R_OK)
            head = read_bytes(file, kinds.HEAD_BYTES) if is_readable else b""
            yield kinds.kind_of(file, head, key, wanted, args)


def wanted_of(model: Model, keys: Collection[str]) -> Wanted:
    """Return what a file may give, of the inputs with these keys."""
    return Wanted.of(program_of(model), model.inputs.keys() - set(keys))


def _split(word: str, specs: Specs) -> tuple[str | None, str]:
    name, equals, value = word.partition("=")
    if equals and (key := readers.key_of(name, specs)):
        return key, os.path.expanduser(value)
    if equals and re.fullmatch(r"[\w./:-]+", name) and not os.path.exists(word):
        takes_text = any(spec.dtype is dtypes.string for spec in specs.values())
        if did_you_mean(name, specs) or not takes_text or os.path.exists(value):
            return input_named(name, specs), value
    return None, word


def input_named(name: str, specs: Specs) -> str:
    """Return the key of an input. Raises `NotFoundError` with the nearest name."""
    key = readers.key_of(name, specs)
    if key is None:
        hint = did_you_mean(name, specs) or f" It takes: {describe(specs)}."
        raise NotFoundError(
            f"the model has no input named {name!r}.{hint} --inputs makes any tensor an input."
        )
    return key


def describe(specs: Specs) -> str:
    """List inputs with their types and shapes, for a message."""
    return listing(f"{key} ({spec.dtype}, {shape_text(spec.shape)})" for key, spec in specs.items())
