"""Which file or folder a model is, and the version that its name gives it."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

from tfc.files import absolute_path
from tfc.formats.records import Source

_NUMBERED = re.compile(r"([0-9]+)(\.(pb|pbtxt|h5|hdf5|keras|tflite|zip|tgz|tar|tar\.gz|pb\.gz))?")
_NAMES_ITS_FOLDER = ("saved_model.pb", "saved_model.pbtxt")


class ModelPlace(NamedTuple):
    """Where a model came from. `origin` and `checkpoint` open that one again, not a newer one."""

    path: str | None = None
    version: int | None = None
    origin: str | None = None
    checkpoint: str | None = None


def place_of(given: object, source: Source, checkpoint: str | None) -> ModelPlace:
    """Return the place of a model that has just been read from `given` and `checkpoint`."""
    file = source.path
    # A checkpoint that was unpacked lies in a temporary folder, so it keeps the name it was given.
    beside_graph = checkpoint is None and file is not None and file.endswith(".meta")
    read = source.fingerprint.paths
    on_disk = source.checkpoint and any(path.startswith(source.checkpoint) for path in read)
    if source.checkpoint and (beside_graph or (checkpoint is not None and on_disk)):
        folder, prefix = os.path.split(source.checkpoint)
        checkpoint = os.path.join(os.path.realpath(folder), prefix)
    if file is None or not isinstance(given, str | os.PathLike):
        return ModelPlace(checkpoint=checkpoint)
    path = _model_path(file)
    named = os.path.abspath(absolute_path(given))
    in_archive = named[len(file) :] if named.startswith(file + os.sep) else ""
    return ModelPlace(path, _version_of(path), path + in_archive, checkpoint)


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


def portable(source: Any) -> str | bytes:
    """Return a path or bytes that open the model in any process, and more than once."""
    if isinstance(source, str | os.PathLike):
        path = os.path.expanduser(os.fsdecode(source))
        if "://" in path or "\0" in path or not path:
            return path  # The load says what is wrong with it.
        if not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path):
            return absolute_path(path)
        with open(path, "rb") as pipe:
            return pipe.read()
    if hasattr(source, "read"):
        source = source.read()
        source = source.encode() if isinstance(source, str) else source
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    if not isinstance(source, bytes | bytearray | memoryview):
        raise TypeError(f"expected a path, bytes or a binary file, got {type(source).__name__}")
    return bytes(source)
