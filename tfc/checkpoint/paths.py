"""The names of a checkpoint's files, and finding a checkpoint from any of them."""

from __future__ import annotations

import glob
import os
import re

from tfc.capi import protos
from tfc.errors import InvalidArgumentError, MissingFileError, listing

STATE_FILE = "checkpoint"
_SUFFIX = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_OLD_SHARD = re.compile(r"-[\d?]{5}-of-\d{5}$")
_NUMBER = "[0-9]" * 5


def data_file(prefix: str, shard: int, count: int) -> str:
    """Return the name of one of a checkpoint's `count` data files."""
    return f"{prefix}.data-{shard:05}-of-{count:05}"


def data_files(prefix: str) -> list[str]:
    """Return the data files that exist for a prefix, whether or not its index names them."""
    return sorted(glob.glob(f"{glob.escape(prefix)}.data-{_NUMBER}-of-{_NUMBER}"))


def old_files(prefix: str) -> list[str]:
    """Return the file, or the shards, of a checkpoint in the format before TensorFlow 0.12."""
    if os.path.isfile(prefix):
        return [prefix]
    return sorted(glob.glob(f"{glob.escape(prefix)}-{_NUMBER}-of-{_NUMBER}"))


def recorded(folder: str) -> protos.Message:
    """Return a folder's CheckpointState, which is empty if its file is missing or unreadable."""
    from google.protobuf import text_format

    try:
        with open(os.path.join(folder, STATE_FILE), encoding="utf-8-sig") as file:
            return text_format.Parse(file.read(2**24), protos.CheckpointState())
    except (OSError, ValueError, text_format.ParseError):
        return protos.CheckpointState()


def find_prefix(path: str) -> str:
    """Return the prefix for a prefix, one of a checkpoint's files, or a folder.

    Raises `MissingFileError`, or `InvalidArgumentError` if a folder leaves the choice open.
    """
    if os.path.isfile(f"{path}.index"):
        return path
    if os.path.isdir(path):
        return _in_folder(path)
    if os.path.basename(path) == STATE_FILE and recorded(os.path.dirname(path)).ListFields():
        return _in_folder(os.path.dirname(path) or os.curdir)
    prefix = _SUFFIX.sub("", path)
    if not os.path.isfile(f"{prefix}.index"):
        prefix = _OLD_SHARD.sub("", prefix)
    if _exists(prefix):
        return prefix
    others = _prefixes(os.path.dirname(path))
    hint = f" Its folder holds: {listing(others)}." if others else ""
    raise MissingFileError(f"no checkpoint at {path}: {prefix}.index does not exist.{hint}")


def _exists(prefix: str) -> bool:
    return os.path.isfile(f"{prefix}.index") or bool(old_files(prefix))


def _prefixes(folder: str) -> list[str]:
    found = glob.glob(os.path.join(glob.escape(folder), "*.index"))
    found += glob.glob(os.path.join(glob.escape(folder), "*.meta"))
    return sorted(filter(_exists, {_SUFFIX.sub("", path) for path in found}))


def _in_folder(folder: str) -> str:
    # The recorded path may be another machine's, so only its last part counts.
    name = re.split(r"[/\\]", recorded(folder).model_checkpoint_path)[-1]
    latest = os.path.join(folder, _OLD_SHARD.sub("", name))
    if name and _exists(latest):
        return latest
    found = _prefixes(folder) or _prefixes(os.path.join(folder, "variables"))
    if not found:
        raise MissingFileError(f"the folder {folder} holds no checkpoint (no .index file)")
    if len(found) > 1:
        raise InvalidArgumentError(
            f"{folder} holds several checkpoints; name one: {listing(found)}"
        )
    return found[0]
