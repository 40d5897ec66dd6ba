"""Finding the model in a folder, and the files that belong to a checkpoint."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from tfc.checkpoint import paths
from tfc.errors import MissingFileError, ModelFormatError, listing
from tfc.formats import parsing
from tfc.graphdef import limits, sniffing

_PART = re.compile(r"(\.meta|\.index|\.data-\d+-of-\d+|-\d{5}-of-\d{5})$")
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # Ends an index, and a single-file checkpoint.


def head_of(path: str) -> bytes:
    """Return a file's first bytes."""
    with open(path, "rb") as file:
        return file.read(sniffing.HEAD_BYTES)


def saved_model_file(folder: str) -> str | None:
    """Return the folder's saved_model.pb or .pbtxt, if it has one."""
    paths = (os.path.join(folder, f"saved_model.{ending}") for ending in ("pb", "pbtxt"))
    return next(filter(os.path.isfile, paths), None)


def is_table(path: str) -> bool:
    """Whether a file is a checkpoint's index, or a whole checkpoint of the old format."""
    if not os.path.isfile(path) or os.path.getsize(path) < len(_TABLE_MAGIC):
        return False
    with open(path, "rb") as file:
        file.seek(-len(_TABLE_MAGIC), os.SEEK_END)
        return file.read() == _TABLE_MAGIC


def is_checkpoint_part(path: str) -> bool:
    """Whether `path` is a checkpoint's prefix, index or data, as opposed to its graph."""
    if not os.path.exists(path):
        return os.path.isfile(f"{path}.meta") or weights_at(path) is not None
    return is_table(path) or re.search(r"\.data-\d+-of-\d+$", path) is not None


def prefix_of(path: str) -> str:
    """Return the name that a checkpoint's files share."""
    return _PART.sub("", path)


def weights_at(prefix: str) -> str | None:
    """Return what a restore op must be fed for the checkpoint at `prefix`, if there is one."""
    if os.path.isfile(f"{prefix}.index") or is_table(prefix):
        return prefix
    folder, name = os.path.split(prefix)
    shard = re.compile(re.escape(name) + r"-\d{5}-of-(\d{5})")
    for match in filter(None, map(shard.fullmatch, _names(folder))):
        return f"{prefix}-?????-of-{match[1]}"
    return None


def refuse_stand_ins(prefix: str) -> None:
    """Raise `ModelFormatError` if a checkpoint's file is a Git LFS pointer or a web page."""
    folder = os.path.dirname(prefix)
    for path in (os.path.join(folder, name) for name in _names(folder)):
        if prefix_of(path) == prefix and os.path.isfile(path):
            what = sniffing.foreign(head_of(path), os.path.getsize(path))
            if what and what.startswith(("a Git LFS", "an HTML")):
                raise ModelFormatError(f"{path} is {what}")


def _names(folder: str) -> list[str]:
    return sorted(os.listdir(folder or ".")) if os.path.isdir(folder or ".") else []


def latest_prefix(folder: str) -> str | None:
    """Return the checkpoint that the folder's `checkpoint` file names, if it is there."""
    named = paths.recorded(folder).model_checkpoint_path
    if not named:
        return None
    # The path is often another machine's, so the file beside this one comes first.
    for path in (re.split(r"[/\\]", named)[-1], named):
        prefix = os.path.join(folder, path.split("-?????")[0])
        if weights_at(prefix):
            return prefix
    return None


def _prefixes(folder: str) -> list[str]:
    paths = (os.path.join(folder, name) for name in _names(folder))
    return sorted({prefix_of(path) for path in paths if is_table(path)})


def _prefixes_below(folder: str) -> list[str]:
    found = []
    for parent in dict.fromkeys(map(os.path.dirname, _files(folder, folder))):
        latest = latest_prefix(parent)
        found += [latest] if latest else _prefixes(parent) or _prefixes(f"{parent}/variables")
    return sorted(set(found))


def find_weights(path: str) -> str:
    """Resolve a `checkpoint=` argument: a prefix, any of its files, or its folder."""
    if os.path.isfile(path) and os.path.basename(path) == "checkpoint" and not is_table(path):
        path = os.path.dirname(path) or "."
    prefixes = [path, prefix_of(path)]
    if os.path.isdir(path) and not weights_at(path):
        latest = latest_prefix(path)
        prefixes = [latest] if latest else _prefixes(path) or _prefixes_below(path)
        if len(prefixes) > 1:
            raise ModelFormatError(
                f"{path} holds several checkpoints. Name one: {listing(prefixes)}"
            )
    # An index is a table too, so its prefix must be tried before the file itself.
    found = next(filter(None, map(weights_at, reversed(prefixes))), None)
    if found is None:
        raise MissingFileError(f"there is no checkpoint at {path} (no .index file of that name)")
    return found


def weights_for(meta_path: str) -> str | None:
    """Return the checkpoint that goes with a .meta file: its namesake, else the folder's latest."""
    own = weights_at(prefix_of(meta_path)) or weights_at(os.path.splitext(meta_path)[0])
    if own or len(_graphs_in(os.path.dirname(meta_path))) > 1:
        return own
    latest = latest_prefix(os.path.dirname(meta_path))
    return weights_at(latest) if latest else None


def _graphs_in(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in _names(folder) if name.endswith(".meta")]


def graph_for(prefix: str) -> str:
    """Return the file with a checkpoint's graph, which may have been written only once."""
    folder = os.path.dirname(prefix)
    if os.path.isfile(own := f"{prefix}.meta"):
        return own
    if os.path.basename(prefix) == "variables" and (
        found := saved_model_file(os.path.dirname(os.path.abspath(folder)))
    ):
        return found
    if len(others := _graphs_in(folder)) == 1:
        return others[0]
    raise ModelFormatError(
        f"{prefix} is a checkpoint with weights but no graph: there is no {own}. Load the graph "
        "and pass this as checkpoint=, or read the weights with tfc.CheckpointReader."
    )


def find_model(folder: str, label: str) -> str:
    """Return the one model in a folder. The error lists the candidates if there are several."""
    if found := saved_model_file(folder):
        return found
    files = list(_files(folder, label))
    candidates = _candidates(files)
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        names = [os.path.relpath(path, folder) for path in candidates]
        raise ModelFormatError(
            f"{label} holds several models: {listing(names, 30)}. "
            f"Name one, as in {os.path.join(label, names[0])}."
        )
    archives = [path for path in files if sniffing.archive_kind(head_of(path))]
    if len(archives := [path for path in archives if not path.endswith(".npz")]) == 1:
        return archives[0]
    tables = list(filter(is_table, files))
    if tables or len(files) == 1:
        return (tables or files)[0]  # Opening it says what it is, or what it lacks.
    # The largest file is the likeliest to have been meant.
    for path in sorted(files, key=os.path.getsize, reverse=True):
        if size := os.path.getsize(path):
            what = sniffing.foreign(head_of(path), size)
            if what and not what.startswith(("an image", "a NumPy")):
                name = os.path.relpath(path, folder)
                raise ModelFormatError(f"{label} holds no TensorFlow graph. Its {name} is {what}")
    raise ModelFormatError(
        f"{label} holds no SavedModel, GraphDef or checkpoint. Its files: "
        f"{listing(os.path.relpath(path, folder) for path in files)}."
    )


def _files(folder: str, label: str) -> Iterator[str]:
    """Yield the files below `folder`. Of a SavedModel, only its graph."""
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
        paths = (os.path.join(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, paths)


def _candidates(files: list[str]) -> list[str]:
    graphs = [
        path
        for path in files
        if path == saved_model_file(os.path.dirname(path))
        or parsing.looks_like_model(head_of(path))
    ]
    found = []
    for folder in dict.fromkeys(map(os.path.dirname, graphs)):
        here = [path for path in graphs if os.path.dirname(path) == folder]
        metas = [path for path in here if path.endswith(".meta")]
        # Training leaves its unfrozen graph, and older checkpoints, beside the latest one.
        others = [path for path in here if path not in metas and not (metas and _unfrozen(path))]
        latest = latest_prefix(folder) if metas else None
        found += [*([latest] if latest else metas), *others]
    return found


def _unfrozen(path: str) -> bool:
    if os.path.basename(path).startswith("saved_model.") or os.path.getsize(path) > 2**28:
        return False
    with open(path, "rb") as file:
        return re.search(rb'(op: "|\x12[\n\x0b])(VariableV2|VarHandleOp)', file.read()) is not None
