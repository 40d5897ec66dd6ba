"""Which file or folder a model is, and the version that its name gives it."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from tfc.formats.source import Source
from tfc.models.arguments import LoadArguments, absolute_path

_NUMBERED = re.compile(r"([0-9]+)(\.(pb|pbtxt|h5|hdf5|keras|zip|tgz|tar|tar\.gz|pb\.gz))?")
_NAMES_ITS_FOLDER = ("saved_model.pb", "saved_model.pbtxt")


class Place(NamedTuple):
    """Where a model came from. `origin` and `checkpoint` open that one again, not a newer one."""

    path: str | None = None
    version: int | None = None
    origin: str | None = None
    checkpoint: str | None = None


def place_of(given: object, source: Source, arguments: LoadArguments) -> Place:
    """Return the place of a model that has just been read from `given`."""
    file, checkpoint = source.path, arguments.checkpoint
    # A checkpoint that was unpacked lies in a temporary folder, so it keeps the name it was given.
    beside_graph = checkpoint is None and file is not None and file.endswith(".meta")
    read = source.fingerprint.paths
    on_disk = source.checkpoint and any(path.startswith(source.checkpoint) for path in read)
    if source.checkpoint and (beside_graph or (checkpoint is not None and on_disk)):
        folder, prefix = os.path.split(source.checkpoint)
        checkpoint = os.path.join(os.path.realpath(folder), prefix)
    if file is None or not isinstance(given, str | os.PathLike):
        return Place(checkpoint=checkpoint)
    path = _model_path(file)
    named = os.path.abspath(absolute_path(given))
    in_archive = named[len(file) :] if named.startswith(file + os.sep) else ""
    return Place(path, _version_of(path), path + in_archive, checkpoint)


def number_of(name: str) -> int | None:
    """Return the version that a name such as "7" or "7.keras" stands for, or None."""
    found = _NUMBERED.fullmatch(name)
    return int(found[1]) if found else None


def _model_path(file: str) -> str:
    """Return the path that opens the model in `file` again, wherever links lead later."""
    folder, name = os.path.split(file)
    if name in _NAMES_ITS_FOLDER:
        return os.path.realpath(folder)
    # A link to a numbered file names a version. Any other may need the files that lie beside it.
    if number_of(os.path.basename(target := os.path.realpath(file))) is not None:
        return target
    return os.path.join(os.path.realpath(folder), name)


def _version_of(path: str) -> int | None:
    """Return the number of a model's own folder or file, or else of the folder around its file."""
    folder, name = os.path.split(path)
    number = number_of(name)
    if number is None and not os.path.isdir(path):
        return number_of(os.path.basename(folder))
    return number
