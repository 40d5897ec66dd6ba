"""Which checkpoint a path means, and the names of its files.

A checkpoint is known by its prefix: "run/m" for run/m.index, and "run/" for run/.index.
Folders are listed and never globbed, so no character of a path is special.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from tfc.capi import protos
from tfc.errors import MissingFileError, ModelFormatError, listing
from tfc.files import decode, read_bytes
from tfc.graphdef import limits, sniffing

RECORD = "checkpoint"  # The file that names a folder's latest checkpoint.
TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # Ends an index, and an old checkpoint's files.
_DATA = r"\.data-\d+-of-\d+"
_OLD_SHARD = r"-[\d?]{5}-of-\d{5}"


def find(path: str) -> str:
    """Return the prefix for a prefix, one of a checkpoint's files, or a folder.

    Raises `MissingFileError`, or `ModelFormatError` if a folder leaves the choice open.
    """
    folder, name = os.path.split(path)
    if found := existing(prefix_of(path)) if os.path.isfile(path) else existing(path):
        return found
    if os.path.isdir(path):
        return _in_folder(path)
    if name == RECORD and read_record(folder).ListFields():
        return _in_folder(folder or os.curdir)
    prefix = prefix_of(path)
    if existing(prefix) or os.path.isfile(prefix) or old_files(prefix):
        return prefix  # If it is damaged, opening it says how.
    others = _prefixes(folder)
    hint = f" Its folder holds: {listing(others)}." if others else ""
    raise MissingFileError(f"there is no checkpoint at {path}: no file {prefix}.index.{hint}")


def existing(prefix: str) -> str | None:
    """Return `prefix` if a checkpoint has exactly that one."""
    if os.path.isfile(f"{prefix}.index") or any(map(is_table, old_files(prefix))):
        return prefix
    return None


def prefix_of(path: str) -> str:
    """Return the name that a checkpoint's files share, given one of them."""
    if os.path.isfile(f"{path}.index"):
        return path
    return re.sub(rf"(\.meta|\.index|{_DATA}|{_OLD_SHARD})\Z", "", path) or f".{os.sep}"


def absolute(prefix: str) -> str:
    """Return a prefix that does not depend on the current folder. An empty name stays empty."""
    folder, name = os.path.split(prefix)
    return os.path.join(os.path.realpath(folder), name)


def is_part(path: str) -> bool:
    """Whether `path` is a checkpoint's prefix, index or data, as opposed to its graph."""
    if not os.path.exists(path):
        return os.path.isfile(f"{path}.meta") or existing(path) is not None
    return is_table(path) or re.search(rf"{_DATA}\Z", path) is not None


def is_table(path: str) -> bool:
    """Whether a file is a checkpoint's index, or a checkpoint of the old format."""
    if not os.path.isfile(path) or os.path.getsize(path) < len(TABLE_MAGIC):
        return False
    if not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        file.seek(-len(TABLE_MAGIC), os.SEEK_END)
        return file.read() == TABLE_MAGIC


def data_file(prefix: str, shard: int, count: int) -> str:
    """Return the name of one of a checkpoint's `count` data files."""
    return f"{prefix}.data-{shard:05}-of-{count:05}"


def data_files(prefix: str) -> list[str]:
    """Return the data files that exist for a prefix, whether or not its index names them."""
    return files_named(prefix, _DATA)


def old_files(prefix: str) -> list[str]:
    """Return the file, or the shards, of a checkpoint in the format before TensorFlow 0.12."""
    return [prefix] if os.path.isfile(prefix) else files_named(prefix, _OLD_SHARD)


def files_of(prefix: str | None) -> list[str]:
    """Return the files of a checkpoint in either format."""
    if prefix is None:
        return []
    if os.path.isfile(index := f"{prefix}.index"):
        return [index, *data_files(prefix)]
    return old_files(prefix)


def files_named(prefix: str, ending: str) -> list[str]:
    """Return the paths that are `prefix` followed by the regular expression `ending`."""
    folder, start = os.path.split(prefix)
    rests = (name[len(start) :] for name in _names(folder) if name.startswith(start))
    return [prefix + rest for rest in rests if re.fullmatch(ending, rest)]


def refuse_stand_ins(prefix: str) -> None:
    """Raise `ModelFormatError` if a checkpoint's file is a Git LFS pointer or a web page."""
    for path in filter(os.path.isfile, files_named(prefix, rf"|\.index|{_DATA}|{_OLD_SHARD}")):
        if os.access(path, os.R_OK):
            with open(path, "rb") as file:
                what = sniffing.identify(file.read(sniffing.HEAD_BYTES), os.path.getsize(path))
            if what and what.kind in ("lfs", "html"):
                raise ModelFormatError(f"{path} is {what.says}")


def read_record(folder: str) -> protos.Message:
    """Return a folder's CheckpointState, which is empty if its file is missing or unreadable."""
    if not os.path.isfile(path := os.path.join(folder, RECORD)):
        return protos.CheckpointState()
    from google.protobuf import text_format

    try:
        return text_format.Parse(decode(read_bytes(path, 2**24)), protos.CheckpointState())
    except (OSError, ValueError, text_format.ParseError):
        return protos.CheckpointState()


def latest(folder: str) -> str | None:
    """Return the checkpoint that a folder's `checkpoint` file names, if it is there."""
    named = re.sub(rf"{_OLD_SHARD}\Z", "", read_record(folder).model_checkpoint_path)
    if not named:
        return None
    # The folder may have been copied or come from another machine, so what is in it comes first.
    steps = re.split(r"[/\\]", named)
    steps[-1] = "" if steps[-1] == os.curdir else steps[-1]
    tails = [os.path.join(folder or os.curdir, *steps[start:]) for start in range(len(steps))]
    tails = [tail if folder else tail.removeprefix(f".{os.sep}") or tail for tail in tails]
    exact = os.path.join(folder, named)
    if len(steps) > 1 and _is_subfolder(folder, steps[:-1]):
        return existing(tails[0])  # Its namesake further up is another checkpoint.
    inside = absolute(exact).startswith(os.path.join(os.path.realpath(folder), ""))
    return next(filter(existing, [exact, *tails] if inside else [*tails, exact]), None)


def refuse_lost(folder: str) -> None:
    """Raise `MissingFileError` if a folder's `checkpoint` file names one that is gone."""
    record = read_record(folder)
    named = record.model_checkpoint_path
    if named and latest(folder) is None:
        others = _prefixes(folder)
        if len(others) == 1 and _was_renamed(others[0], record):
            return
        choice = f": {listing(others)}" if others else " by its path"
        raise MissingFileError(
            f"{os.path.join(folder, RECORD)} says that the latest checkpoint is {named!r}, which "
            f"is not there. Get its files, or if you mean another, name that one{choice}."
        )


def _was_renamed(prefix: str, record: protos.Message) -> bool:
    """Whether the record was written in another folder, and knows no checkpoint named like this."""

    def series(path: str) -> str:
        return re.sub(r"[-\d]", "", re.split(r"[/\\]", re.sub(rf"{_OLD_SHARD}\Z", "", path))[-1])

    named, here = record.model_checkpoint_path, os.path.dirname(absolute(prefix))
    is_foreign = re.match(r"/|\w:", named) and not absolute(named).startswith(here + os.sep)
    known = map(series, (named, *record.all_model_checkpoint_paths))
    return bool(is_foreign) and series(prefix) not in known


def for_graph(meta_path: str) -> str | None:
    """Return the checkpoint that goes with a .meta file: its namesake, else the folder's latest."""
    folder = os.path.dirname(meta_path)
    own = existing(prefix_of(meta_path)) or existing(os.path.splitext(meta_path)[0])
    return own if own or len(meta_files(folder)) > 1 else latest(folder)


def meta_files(folder: str) -> list[str]:
    """Return the .meta files in a folder."""
    return files_named(os.path.join(folder, ""), r"(?!\._).*\.meta")


def saved_model_file(folder: str) -> str | None:
    """Return the folder's saved_model.pb or .pbtxt, if it has one."""
    paths = (os.path.join(folder, f"saved_model.{ending}") for ending in ("pb", "pbtxt"))
    return next(filter(os.path.isfile, paths), None)


def files_below(folder: str, label: str) -> Iterator[str]:
    """Yield the files below `folder`. Of a SavedModel, only the newest version's graph."""
    count, seen = 0, set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        deep = os.path.relpath(parent, folder).count(os.sep) >= limits.FOLDER_DEPTH - 1
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if not deep and not f.startswith((".", "__MACOSX")))
        versions = [f for f in folders if f.isdecimal() and saved_model_file(f"{parent}/{f}")]
        # An export that was cut short leaves temp-<version> behind.
        stale = [f for f in folders if versions and re.fullmatch(r"temp-(b')?\d+'?", f)]
        for older in (*sorted(versions, key=int)[:-1], *stale):
            folders.remove(older)
        if found := saved_model_file(parent):
            folders.clear()
            names = [os.path.basename(found)]
        count += len(names) + 1
        if count > limits.FOLDER_FILES:
            raise ModelFormatError(
                f"{label} holds too many files to search. Name the model itself."
            )
        shown = (name for name in names if name[0] != "." or name in (".meta", ".index"))
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in sorted(shown)))


def _is_subfolder(folder: str, steps: list[str]) -> bool:
    is_plain = not {"", os.curdir, os.pardir} & set(steps)
    return is_plain and os.path.isdir(os.path.join(folder, *steps))


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder or os.curdir))
    except (OSError, ValueError):
        return []


def _prefixes(folder: str) -> list[str]:
    """Return a folder's checkpoints: the sound ones, else those that only have the name of one."""
    paths = [os.path.join(folder, name) for name in _names(folder) if not name.startswith("._")]
    found = list(filter(is_table, paths)) or [path for path in paths if path.endswith(".index")]
    return sorted(set(map(prefix_of, found)))


def _candidates(folder: str) -> list[str]:
    if found := latest(folder):
        return [found]
    refuse_lost(folder)
    return _prefixes(folder) or _prefixes(os.path.join(folder, "variables"))


def _in_folder(folder: str) -> str:
    found = _candidates(folder)
    if not found:
        below = dict.fromkeys(map(os.path.dirname, files_below(folder, folder)))
        found = sorted({prefix for parent in below for prefix in _candidates(parent)})
    if not found:
        raise MissingFileError(f"there is no checkpoint in the folder {folder} (no .index file)")
    if len(found) > 1:
        raise ModelFormatError(f"{folder} holds several checkpoints. Name one: {listing(found)}")
    return found[0]
