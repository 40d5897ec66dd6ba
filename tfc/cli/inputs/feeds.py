"""Matching the words of a command line (FILE, VALUE, NAME=FILE, NAME=VALUE) to a model's inputs."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Collection
from typing import NamedTuple

from tfc.cli.inputs import readers
from tfc.cli.inputs.readers import Specs
from tfc.errors import CallError, NotFoundError, did_you_mean, listing
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.shapes import shape_text
from tfc.models.columns import Wanted
from tfc.models.front import runner_of
from tfc.models.model import Model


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
        "or a value like 0.5 or 1,2,3. Those without a name go to the model's inputs in order",
    )
    readers.add_flags(parser)


def gather(model: Model, args: argparse.Namespace) -> Feeds:
    """Read what the command line gives. Inputs that it leaves out are left out."""
    # Words without a name go first to the inputs that have no default.
    specs = {key: model.inputs[key] for key in (*model.required_inputs, *model.inputs)}
    fixed: dict[str, Array] = {}
    named: dict[str, str] = {}
    features: dict[str, str] = {}
    bare = []
    for word in args.values:
        name, equals, value = word.partition("=")
        if equals and name not in specs and name in wanted_of(model, specs).fields:
            features[name] = value
            continue
        key, value = _split(word, specs)
        if key in named:
            raise CallError(f"the input {key!r} is given twice")
        if key is None:
            bare.append(value)
        else:
            named[key] = value
    if features:
        fixed.update(readers.read_features(features, wanted_of(model, specs.keys() - named)))
    free = {key: spec for key, spec in specs.items() if key not in named and key not in fixed}
    many: list[tuple[str, tuple[str, ...]]] = []
    for key, word in named.items():
        if os.path.isdir(word):
            many.append((key, (word,)))
        else:
            fixed.update(readers.read(word, key, wanted_of(model, [key]), args))
    files = sum(map(os.path.exists, bare))
    if len(free.keys() & model.required_inputs or free) == 1 and (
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
            fixed.update(readers.read(word, key, wanted_of(model, free), args))
            free = {key: spec for key, spec in free.items() if key not in fixed}
    if len(many) > 1:
        raise CallError(
            "only one input can come from a folder. For several, put each run's inputs in one "
            ".npz or JSON file, named after the inputs."
        )
    if not many:
        return Feeds(fixed)
    key, paths = many[0]
    return Feeds(fixed, key, paths)


def wanted_of(model: Model, keys: Collection[str]) -> Wanted:
    """Return what a file may give, of the inputs with these keys."""
    return Wanted.of(runner_of(model), model.inputs.keys() - set(keys))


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
