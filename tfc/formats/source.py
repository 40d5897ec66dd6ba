"""From whatever the user names to one graph, with its checkpoint and assets."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

from tfc.capi import protos
from tfc.errors import (
    Error,
    MissingFileError,
    ModelFormatError,
    NotFoundError,
    did_you_mean,
    from_os_error,
    listing,
)
from tfc.formats import folders, parsing
from tfc.graphdef import limits, sniffing

if TYPE_CHECKING:
    from tfc.formats.archives import Unpacker

PathLike: TypeAlias = str | os.PathLike[str]
SourceLike: TypeAlias = PathLike | bytes | bytearray | memoryview | BinaryIO | protos.Serializable


class Source:
    """An opened model file. Closing it removes what was unpacked."""

    def __init__(self, label: str) -> None:
        self.label = label  # What messages call it.
        self.kind = "GraphDef"  # Or "SavedModel" or "MetaGraph".
        self.origin: str | bytes | None = None  # The path or the bytes that open it again.
        self.graph_def: protos.Message = None
        self.data: bytes | None = None  # `graph_def` serialized, where the file is just that.
        self.is_text = False
        self.meta_graph: protos.Message = None
        self.checkpoint: str | None = None
        self.tags: list[str] = []
        self.tag_sets: list[list[str]] = []
        self.assets: dict[str, str] = {}  # The tensor to feed, and the file's path.
        self._temporary: str | None = None
        self._remove_temporary: Callable[[], object] | None = None
        self._unpacker: Unpacker | None = None
        self._depth = 0
        self._archives: dict[str, str] = {}  # Each unpacked path, and the file that it came from.

    def forget_graph(self) -> None:
        """Free the parsed graph, once libtensorflow has its own copy."""
        if self.meta_graph is not None:
            self.meta_graph.ClearField("graph_def")
            # A message's memory goes only with the whole of it.
            self.meta_graph = protos.parse(protos.MetaGraphDef, self.meta_graph)
        self.graph_def = self.data = None

    def close(self) -> None:
        """Remove the temporary folder, if there is one."""
        if self._remove_temporary is not None:
            self._remove_temporary()

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _scratch(self) -> str:
        if self._temporary is None:
            import tempfile

            self._temporary = tempfile.mkdtemp(prefix="tfc-")
            self._remove_temporary = weakref.finalize(self, _remove, self._temporary, os.getpid())
        return self._temporary

    def _unpack(self, path: str, kind: str) -> str:
        from tfc.formats.archives import Unpacker

        self._depth += 1
        if self._depth > limits.ARCHIVE_DEPTH:
            raise ModelFormatError(
                f"{self.label} nests archives more than {limits.ARCHIVE_DEPTH} deep, the limit. "
                "Unpack it yourself."
            )
        self._unpacker = self._unpacker or Unpacker(self._scratch())
        target = self._unpacker.unpack(path, kind, self.label)
        self._archives[target] = path
        return target

    def _as_named(self, text: str) -> str:
        """Spell temporary paths as the paths inside archives that `load` takes."""
        for target, archive in reversed(self._archives.items()):
            text = text.replace(target, archive)
        return text

    def _beside(self, path: str) -> str:
        """Return where a file lay before it was decompressed, less an ending such as ".gz"."""
        while path in self._archives:
            packed = self._archives[path]
            path = packed if packed in self._archives else os.path.splitext(packed)[0]
        return os.path.abspath(path)


def _remove(folder: str, owner: int) -> None:
    import shutil

    # A forked child that exits must leave its parent's assets alone.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def open_source(
    source: SourceLike, tags: str | Iterable[str] | None = None, checkpoint: PathLike | None = None
) -> Source:
    """Find and parse the graph. Raises `ModelFormatError` or `MissingFileError`."""
    opened = Source("the given data")
    try:
        path, data = _path_or_data(source, opened)
        if path is not None:
            path = _locate(opened, path)
            parsing.check_size(os.path.getsize(path), opened.label)
            with open(path, "rb") as file:
                data = file.read()
        _read(opened, data, path, tags)
        if checkpoint is not None:
            opened.checkpoint = _given_weights(opened, os.path.expanduser(checkpoint))
    except BaseException as error:
        opened.close()
        if isinstance(error, Error) and opened._archives:
            raise type(error)(opened._as_named(str(error))) from None
        if isinstance(error, OSError) and not isinstance(error, Error):
            raise from_os_error(error, f"read {error.filename or opened.label}") from None
        raise
    return opened


def _path_or_data(source: object, opened: Source) -> tuple[str | None, bytes]:
    if isinstance(source, str | os.PathLike):
        path = opened.label = os.path.expanduser(os.fsdecode(source))
        if "://" in path or "\0" in path or not path:
            raise MissingFileError(f"{path[:200]!r} is not a local path. Download the model first.")
        opened.origin = os.path.abspath(path)
        if not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path):
            return path, b""
        with open(path, "rb") as pipe:  # It can be read only once.
            source = pipe.read(limits.MESSAGE_BYTES + 1)
    elif hasattr(source, "read"):
        name = getattr(source, "name", None)
        opened.label = name if isinstance(name, str) else opened.label
        try:
            source = source.read()
        except UnicodeDecodeError:
            raise TypeError(
                f"open {opened.label} in binary mode ('rb'), or pass its path"
            ) from None
        source = source.encode() if isinstance(source, str) else source
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    if not isinstance(source, bytes | bytearray | memoryview):
        raise TypeError(f"expected a path, bytes or a binary file, got {type(source).__name__}")
    data = opened.origin = bytes(source)
    if not sniffing.archive_kind(data[: sniffing.HEAD_BYTES]):
        return None, data
    path = os.path.join(opened._scratch(), "given")
    with open(path, "wb") as file:
        file.write(data)
    return path, b""


def _locate(opened: Source, path: str) -> str:
    """Follow folders, archives and checkpoint files down to the file that holds the graph."""
    while True:
        if os.path.isdir(path):
            path = folders.find_model(path, opened.label)
        elif folders.is_checkpoint_part(path):
            prefix = folders.prefix_of(path)
            opened.checkpoint = folders.weights_at(prefix)
            return folders.graph_for(prefix)
        elif not os.path.exists(path):
            path = _inside_archive(opened, path)
        elif kind := sniffing.archive_kind(head := folders.head_of(path)):
            path = opened._unpack(path, kind)
        elif sniffing.text_message_type(head) == "CheckpointState":
            latest = folders.latest_prefix(os.path.dirname(path))
            if latest is None:
                raise MissingFileError(f"{opened.label} names a checkpoint that is not beside it")
            path = latest
        elif os.path.getsize(path) > limits.MESSAGE_BYTES and sniffing.foreign(head, 1):
            raise parsing.refusal(head, os.path.getsize(path), opened.label)
        else:
            return path


def _given_weights(opened: Source, path: str) -> str:
    """Resolve `checkpoint=`, which may be an archive or lie in one."""
    outer, inner = _split_at_existing(path)
    packed = os.path.isfile(outer) and not folders.is_checkpoint_part(outer)
    if packed and (kind := sniffing.archive_kind(folders.head_of(outer))):
        opened._depth = 0
        path = os.path.join(opened._unpack(outer, kind), inner)
    return folders.find_weights(os.path.abspath(path))


def _split_at_existing(path: str) -> tuple[str, str]:
    outer = os.path.abspath(path)
    while not os.path.exists(outer):
        outer = os.path.dirname(outer)
    return outer, os.path.relpath(path, outer)


def _inside_archive(opened: Source, path: str) -> str:
    """Resolve a path such as zoo.tar.gz/net/frozen.pb."""
    outer, inner = _split_at_existing(path)
    if os.path.isfile(outer) and (kind := sniffing.archive_kind(folders.head_of(outer))):
        return os.path.join(opened._unpack(outer, kind), inner)
    names = os.listdir(outer) if os.path.isdir(outer) else []
    hint = did_you_mean(inner.split(os.sep)[0], names)
    if not hint and opened._archives:
        hint = f" {outer} holds: {listing(sorted(names), 30)}."
    raise MissingFileError(f"there is no file or folder {opened.label}.{hint}")


def _read(opened: Source, data: bytes, path: str | None, tags: str | Iterable[str] | None) -> None:
    kind, message, opened.is_text = parsing.parse(data, opened.label)
    if kind == "CheckpointState":
        raise ModelFormatError(f"{opened.label} only names a checkpoint. Load it by its path.")
    if kind == "GraphDef":
        opened.graph_def, opened.data = message, None if opened.is_text else data
        return
    metas = list(message.meta_graphs) if kind == "SavedModel" else [message]
    opened.tag_sets = [sorted(meta.meta_info_def.tags) for meta in metas]
    position = _choose(opened, tags) if kind == "SavedModel" else 0
    opened.tags, opened.meta_graph = opened.tag_sets[position], metas[position]
    opened.graph_def = opened.meta_graph.graph_def
    opened.kind = "SavedModel" if kind == "SavedModel" else "MetaGraph"
    if path is None:
        return
    path = opened._beside(path)
    folder = os.path.dirname(path)
    if kind == "SavedModel":
        opened.checkpoint = folders.weights_at(os.path.join(folder, "variables", "variables"))
    else:
        opened.checkpoint = opened.checkpoint or folders.weights_for(path)
    for asset in _asset_defs(opened.meta_graph):
        opened.assets[asset.tensor_info.name] = os.path.join(folder, "assets", asset.filename)


def _choose(opened: Source, tags: str | Iterable[str] | None) -> int:
    sets = opened.tag_sets
    choices = listing(sets)
    if tags is None:
        serving = [found for found in sets if "serve" in found]
        for candidates in (sets, serving, [found for found in sets if found == ["serve"]]):
            if len(candidates) == 1:
                return sets.index(candidates[0])
        raise ModelFormatError(f"{opened.label} holds several graphs. Choose with tags=: {choices}")
    wanted = sorted(set((tags if isinstance(tags, str) else ",".join(tags)).split(",")) - {""})
    wider = [found for found in sets if set(wanted) <= set(found)]
    if wanted not in sets and len(wider) != 1:
        raise NotFoundError(f"{opened.label} has no graph with tags {wanted}. It has: {choices}")
    return sets.index(wanted if wanted in sets else wider[0])


def _asset_defs(meta_graph: protos.Message) -> list[protos.Message]:
    if meta_graph.asset_file_def or "saved_model_assets" not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    packed = meta_graph.collection_def["saved_model_assets"].any_list.value
    return [protos.parse(protos.AssetFileDef, item.value) for item in packed]
