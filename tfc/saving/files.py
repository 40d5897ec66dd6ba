"""Writing a SavedModel's files so that, at every moment, the old or the new model is whole.

The graph and its checkpoint have fixed names, and no rename swaps both. So where the graph
changes, the new checkpoint first goes in under a spare name, then a stand-in graph that reads it
from there. That frees the usual name for the checkpoint, and the real graph follows.
"""

from __future__ import annotations

import filecmp
import os
from collections.abc import Callable, Mapping
from contextlib import suppress

from tfc import files
from tfc.capi import protos
from tfc.checkpoint import files as checkpoint
from tfc.checkpoint import finding
from tfc.errors import Error
from tfc.formats import parsing
from tfc.graphdef import messages
from tfc.graphdef.editor import Editor
from tfc.graphdef.names import edge_to, node_name, split_name
from tfc.handles import dtypes
from tfc.loading.signatures import INIT_OP

MAIN_OP = "saved_model_main_op"
_KERAS = "keras_metadata.pb"
_GRAPH = "saved_model.pb"
_EXTRA = "assets.extra"  # Files for other programs, such as a server's warm-up requests.
_SPARE = ".pending-"


def write(
    folder: str,
    meta_graph: protos.Message,
    assets: Mapping[str, str],
    write_variables: Callable[[str], object] | None,
    original: str | None = None,
    *,
    has_objects: bool = False,
) -> None:
    """Write a SavedModel. `assets` gives the file for each tensor in `asset_file_def`.

    `original` is the folder of the SavedModel that this came from. With `has_objects`, this is
    that very model but for its variables' values.
    """
    with files.staging(folder, folder, create=True) as scratch:
        staged = None
        if write_variables is not None:
            write_variables(staged := os.path.join(scratch, "new"))
            checkpoint.flush(staged)
        with files.taking_turn(scratch):
            for asset in meta_graph.asset_file_def:
                if os.path.exists(source := assets[asset.tensor_info.name]):
                    asset.filename = _place_asset(source, os.path.join(folder, "assets"), scratch)
            if original is not None:
                _copy_extras(os.path.join(original, _EXTRA), os.path.join(folder, _EXTRA), scratch)
            _publish(folder, meta_graph, staged, original if has_objects else None, scratch)


def meta_graphs_in(folder: str) -> list[protos.Message]:
    """Return the MetaGraphDefs of the SavedModel in `folder`; none if it cannot be read."""
    if path := finding.saved_model_file(folder):
        with suppress(Error, OSError):
            if parsed := parsing.parse_as("SavedModel", _read(path) or b"", path):
                return list(parsed.message.meta_graphs)
    return []


def _publish(
    folder: str, meta_graph: protos.Message, staged: str | None, original: str | None, scratch: str
) -> None:
    """Put the graph and the checkpoint `staged` in the place of the old ones."""
    graph, prefix = os.path.join(folder, _GRAPH), os.path.join(folder, "variables", "variables")
    old, new, old_graphs = _read(graph), _serialized(meta_graph), meta_graphs_in(folder)
    keras = _read(os.path.join(original, _KERAS)) if original else None
    # Where the graph that is there can read the new checkpoint, no stand-in is needed.
    fits = new == old or (
        original is not None
        and os.path.realpath(original) == os.path.realpath(folder)
        and [meta.object_graph_def for meta in old_graphs] == [meta_graph.object_graph_def]
    )

    def put_graph(data: bytes) -> None:
        path = files.stage_bytes(data, scratch)
        files.copy_mode(f"{graph}txt", path)
        files.put(path, graph)

    # These describe the old model, and it loads without them.
    files.remove(os.path.join(folder, "fingerprint.pb"))
    if not fits:
        files.remove(os.path.join(folder, _KERAS))
    os.makedirs(os.path.dirname(prefix), exist_ok=True)
    if staged is not None:
        if not fits and os.path.exists(f"{prefix}.index"):
            suffix = _SPARE + os.urandom(4).hex()
            checkpoint.keep_modes(staged, prefix)
            checkpoint.publish(staged, prefix + suffix)
            put_graph(_serialized(_stand_in(meta_graph, suffix)))
        checkpoint.publish(staged, prefix)
    if new != old:
        put_graph(new)
    if keras is not None:
        files.put_bytes(keras, os.path.join(folder, _KERAS), scratch)
    _tidy(folder, prefix, old_graphs, meta_graph)


def _tidy(folder: str, prefix: str, old: list[protos.Message], new: protos.Message) -> None:
    """Remove what only the old model, or a killed export, had. Other files are the user's."""
    stale = [os.path.join(folder, f"{_GRAPH}txt"), *finding.files_named(prefix + _SPARE, ".*")]
    if not new.HasField("saver_def"):
        stale += [f"{prefix}.index", *finding.data_files(prefix)]
    unused = {asset.filename for meta in old for asset in meta.asset_file_def}
    unused -= {asset.filename for asset in new.asset_file_def}
    if unused and os.path.isdir(assets := os.path.join(folder, "assets")):
        stale += [os.path.join(assets, name) for name in os.listdir(assets) if name in unused]
    for path in stale:
        files.remove(path)


def _serialized(meta_graph: protos.Message) -> bytes:
    model = protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    return messages.serialize(model, "the SavedModel's graph")


def _stand_in(meta_graph: protos.Message, suffix: str) -> protos.Message:
    """Return the model as one that adds `suffix` to the checkpoint prefix that it is given."""
    copy = protos.parse(protos.MetaGraphDef, meta_graph)
    copy.ClearField("object_graph_def")  # Its loader opens the checkpoint by itself.
    if INIT_OP in copy.signature_def:  # Without objects, it would be taken for a signature.
        main_ops = copy.collection_def[MAIN_OP].node_list.value
        main_ops[:] = [
            node_name(info.name) for info in copy.signature_def[INIT_OP].outputs.values()
        ]
        del copy.signature_def[INIT_OP]
    editor = Editor(copy.graph_def)
    body = editor.main
    given = edge_to(*split_name(copy.saver_def.filename_tensor_name))
    joined = body.add("pending/prefix", "StringJoin", N=2)
    body.rewire({given: joined.name})
    tail = body.add_constant("pending/suffix", suffix.encode(), dtypes.string)
    body.set_inputs(joined, [given, tail])
    editor.save()
    return copy


def _place_asset(source: str, folder: str, scratch: str) -> str:
    """Copy an asset in, and return its name. One that the old model may need is not overwritten."""
    os.makedirs(folder, exist_ok=True)
    name, count = os.path.basename(source), 0
    stem, extension = os.path.splitext(name)
    while os.path.lexists(target := os.path.join(folder, name)):
        if _same(source, target):
            return name
        count += 1
        name = f"{stem}_{count}{extension}"
    files.put(files.stage_copy(source, scratch), target)
    return name


def _copy_extras(source: str, target: str, scratch: str) -> None:
    """Copy a folder's files in, over those of the same name."""
    if os.path.realpath(source) == os.path.realpath(target):
        return
    for parent, _, names in os.walk(source):
        inner = os.path.normpath(os.path.join(target, os.path.relpath(parent, source)))
        os.makedirs(inner, exist_ok=True)
        for name in names:
            if os.path.isfile(path := os.path.join(parent, name)):
                files.put(files.stage_copy(path, scratch), os.path.join(inner, name))


def _same(first: str, second: str) -> bool:
    if os.path.isdir(first) and os.path.isdir(second):
        names = sorted(os.listdir(first))
        pairs = ((os.path.join(first, name), os.path.join(second, name)) for name in names)
        return names == sorted(os.listdir(second)) and all(_same(*pair) for pair in pairs)
    return os.path.isfile(second) and filecmp.cmp(first, second, shallow=False)


def _read(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read()
