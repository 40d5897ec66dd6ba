"""From whatever the user names to one graph, by the reader for its kind of file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, TypeAlias

from tfc.capi import protos
from tfc.checkpoint import finding
from tfc.errors import Error, InvalidArgumentError, from_os_error
from tfc.formats import (
    fingerprints,
    keras_model,
    memmapped,
    meta_graph,
    parsing,
    saved_model,
    tfjs_graph,
)
from tfc.formats.fingerprints import ASSET, WEIGHTS, note
from tfc.formats.locating import Locator
from tfc.formats.records import ModelFile, Source
from tfc.graphdef import sniffing

__all__ = ["PathLike", "Source", "SourceLike", "open_source"]

PathLike: TypeAlias = str | os.PathLike[str]
SourceLike: TypeAlias = PathLike | bytes | bytearray | memoryview | BinaryIO | protos.Serializable


def _read_graph_def(file: ModelFile) -> Source | None:
    """Return a GraphDef, frozen or not, or None if the file is of another kind."""
    parsed = parsing.parse_as("GraphDef", file.data, file.label)
    if parsed is None:
        return None
    if (converted := tfjs_graph.with_weights_beside(parsed.message, file)) is not None:
        return converted
    source = Source(file.label, "GraphDef", parsed.message, is_text=parsed.is_text)
    if not parsed.is_text:
        source.data = file.data
    return source


# A row for each kind of file, tried in order. A reader returns None for a file that is not its own.
_READERS: tuple[Callable[[ModelFile], Source | None], ...] = (
    keras_model.read,
    tfjs_graph.read,
    memmapped.read,
    _read_graph_def,
    meta_graph.read,
    saved_model.read,
)


def open_source(
    given: SourceLike,
    tags: list[str] | None = None,
    checkpoint: PathLike | None = None,
    custom_layers: Mapping[str, Callable[..., Any]] | None = None,
    outputs: list[str] | None = None,
    on_graph: Callable[[], object] | None = None,
) -> Source:
    """Find and parse the graph. Raises `ModelFormatError` or `MissingFileError`.

    With `on_graph`, a TFLite file is taken too, as a source that has only `data`. It is called
    before a file of any other kind is read.
    """
    locator = Locator()
    try:
        recording = fingerprints.Recording((given, checkpoint), locator.is_temporary)
        with recording.listening():
            file = locator.find_graph(given, tags, on_graph)
            file = file._replace(custom_layers=custom_layers, outputs=outputs)
            if on_graph and sniffing.is_tflite(file.data):
                source = Source(file.label, "TFLite", None, is_text=False)
                source.data = file.data
            else:
                source = _with_weights(file, checkpoint, locator)
        source.fingerprint = recording.finish()
    except BaseException as error:
        locator.close()
        if isinstance(error, Error) and locator.archives:
            raise type(error)(locator.with_archive_paths(str(error))) from None
        if isinstance(error, OSError) and not isinstance(error, Error):
            raise from_os_error(error, f"read {error.filename or locator.label}") from None
        raise
    # The locator outlives the load, and must not keep a large file's bytes alive.
    source.origin, locator.origin = locator.origin, None
    source.path = locator.path
    source.cleanup = locator.close
    return source


def _with_weights(file: ModelFile, checkpoint: PathLike | None, locator: Locator) -> Source:
    if checkpoint is not None and keras_model.is_keras(file.data):
        weights = locator.unpacked(os.path.expanduser(checkpoint))
        file, checkpoint = file._replace(weights=weights), None
    source = _read(file)
    if file.custom_layers and not keras_model.is_keras(file.data):
        raise InvalidArgumentError(
            f"custom_layers= is for Keras models, but {file.label} is a {source.kind}"
        )
    if checkpoint is not None:
        source.checkpoint = locator.find_weights(os.path.expanduser(checkpoint))
    elif source.kind == "MetaGraph" and source.checkpoint is not None:
        for folder in locator.searched:
            finding.refuse_lost(folder)
    for path in finding.files_of(source.checkpoint):
        note(WEIGHTS, path)
    for path in source.assets.values():
        note(ASSET, path)
    return source


def _read(file: ModelFile) -> Source:
    for read in _READERS:
        if (source := read(file)) is not None:
            return source
    raise sniffing.refusal(file.data[: sniffing.HEAD_BYTES], len(file.data), file.label)
