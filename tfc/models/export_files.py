"""Writing a SavedModel's files so that, at every moment, the old or the new model is whole.

The graph and its checkpoint have fixed names, and no rename swaps both. So where the graph
changes, the new checkpoint first goes in under a spare name, then a stand-in graph that reads it
from there. That frees the usual name for the checkpoint, and the real graph follows.
"""

from __future__ import annotations

import filecmp
import glob
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from tfc.capi import protos
from tfc.errors import Error
from tfc.graph.importing import split_name
from tfc.handles import checkpoint_paths, dtypes
from tfc.models import bodies
from tfc.models.bodies import Body
from tfc.train import checkpoint_files
from tfc.train.checkpoint_files import put, sync

KERAS_METADATA = "keras_metadata.pb"
_GRAPH = "saved_model.pb"
_SPARE = ".pending-"


def write(
    folder: str,
    meta_graph: protos.Message,
    assets: Mapping[str, str],
    write_variables: Callable[[str], object] | None,
    keras_metadata: str | None = None,
) -> None:
    """Write a SavedModel. `assets` gives the file for each tensor in `asset_file_def`."""
    with checkpoint_files.staging(folder, folder) as scratch:
        staged, prefix = (
            os.path.join(scratch, "new"),
            os.path.join(folder, "variables", "variables"),
        )
        if write_variables is not None:
            write_variables(staged)
        old = _read(os.path.join(folder, _GRAPH))
        for asset in meta_graph.asset_file_def:
            if os.path.exists(source := assets[asset.tensor_info.name]):
                asset.filename = _place_asset(source, os.path.join(folder, "assets"), scratch)
        new, metadata = _serialized(meta_graph), _read(keras_metadata) if keras_metadata else None

        def put_bytes(name: str, data: bytes) -> None:
            path = os.path.join(scratch, os.urandom(4).hex())
            with open(path, "xb") as file:
                file.write(data)
            sync(path)
            put(path, os.path.join(folder, name))

        # These describe the old graph, and a model loads without them.
        _remove(os.path.join(folder, "fingerprint.pb"))
        if new != old or metadata is None:
            _remove(os.path.join(folder, KERAS_METADATA))
        os.makedirs(os.path.dirname(prefix), exist_ok=True)
        if write_variables is not None:
            if new != old and os.path.exists(f"{prefix}.index"):
                suffix = _SPARE + os.urandom(4).hex()
                checkpoint_files.publish(staged, prefix + suffix)
                put_bytes(_GRAPH, _serialized(_stand_in(meta_graph, suffix)))
            checkpoint_files.publish(staged, prefix)
        if new != old:
            put_bytes(_GRAPH, new)
        if metadata is not None:
            put_bytes(KERAS_METADATA, metadata)

        stale = [
            os.path.join(folder, f"{_GRAPH}txt"),
            *glob.glob(f"{glob.escape(prefix)}{_SPARE}*"),
        ]
        if write_variables is None:
            stale += [f"{prefix}.index", *checkpoint_paths.data_files(prefix)]
        for name in _asset_names(old) - {asset.filename for asset in meta_graph.asset_file_def}:
            if name == os.path.basename(name) and name.strip("."):
                stale.append(os.path.join(folder, "assets", name))
        for path in stale:
            _remove(path)


def _serialized(meta_graph: protos.Message) -> bytes:
    model = protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    return bodies.serialize(model, "the SavedModel's graph")


def _stand_in(meta_graph: protos.Message, suffix: str) -> protos.Message:
    """Return the model as one that adds `suffix` to the checkpoint prefix that it is given."""
    copy = protos.parse(protos.MetaGraphDef, meta_graph)
    copy.ClearField("object_graph_def")  # Its loader opens the checkpoint by itself.
    body = Body(copy.graph_def.node)
    known = len(body.nodes)
    given = bodies.edge_to(*split_name(copy.saver_def.filename_tensor_name))
    joined = body.add("pending/prefix", "StringJoin", N=2)
    body.rewire({given: joined.name})
    tail = body.add_constant("pending/suffix", dtypes.string, np.array(suffix.encode(), object))
    joined.input[:] = [given, tail]
    copy.graph_def.node.extend(list(body.nodes.values())[known:])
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

    def copy(original: str, staged: str) -> None:
        shutil.copyfile(original, staged)
        sync(staged)

    staged = os.path.join(scratch, os.urandom(4).hex())
    if os.path.isdir(source):
        shutil.copytree(source, staged, copy_function=copy)
    else:
        copy(source, staged)
    os.replace(staged, target)
    return name


def _same(first: str, second: str) -> bool:
    if os.path.isdir(first) and os.path.isdir(second):
        names = sorted(os.listdir(first))
        pairs = ((os.path.join(first, name), os.path.join(second, name)) for name in names)
        return names == sorted(os.listdir(second)) and all(_same(*pair) for pair in pairs)
    return os.path.isfile(second) and filecmp.cmp(first, second, shallow=False)


def _asset_names(saved_model: bytes | None) -> set[str]:
    with suppress(Error):
        graphs = protos.parse(protos.SavedModel, saved_model or b"").meta_graphs
        return {asset.filename for meta in graphs for asset in meta.asset_file_def}
    return set()


def _read(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read()


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)
