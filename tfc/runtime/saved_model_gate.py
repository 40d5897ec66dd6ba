"""Screening a SavedModel before libtensorflow's own loader, which also runs parts of it."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress

from tfc.capi import protos
from tfc.errors import InvalidArgumentError, MissingFileError, ModelFormatError
from tfc.graph import gate
from tfc.graph.graph import Graph
from tfc.graphdef import kinds, messages, sniffing
from tfc.graphdef.checks import newer_attributes
from tfc.graphdef.walk import called_nodes
from tfc.runtime.wildcards import linked

_FILES = ("saved_model.pb", "saved_model.pbtxt")
_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def screened_folder(folder: str, tags: Collection[str], owner: object) -> str:
    """Return the folder for libtensorflow to load: this one, or one whose graph has guards.

    That one links to the variables and assets, and lasts as long as `owner`.
    Raises `ModelFormatError` for damage or another kind of file, and `MissingFileError`.
    """
    path = _graph_file(folder)
    saved_model = _read(path)
    # With other tags, libtensorflow lists those that there are.
    wanted = (m for m in saved_model.meta_graphs if set(m.meta_info_def.tags) == set(tags))
    if (meta_graph := next(wanted, None)) is None:
        return folder
    newer_attributes.drop_stated_defaults(meta_graph)
    screening = gate.screen(meta_graph.graph_def, Graph)
    gate.refuse_damage(screening, path)
    _refuse_abort(meta_graph, path)
    _require_checkpoint(meta_graph, folder)
    if not screening.add_guards():
        return folder
    others = set(os.listdir(folder)) - {*_FILES, "fingerprint.pb"}
    copy = linked({name: os.path.realpath(os.path.join(folder, name)) for name in others}, owner)
    with open(os.path.join(copy, _FILES[0]), "wb") as file:
        file.write(messages.serialize(saved_model, "the SavedModel"))
    return copy


def _graph_file(folder: str) -> str:
    for path in (os.path.join(folder, name) for name in _FILES):
        if os.path.isfile(path):
            return path
    said = f"{folder} is not a folder that holds saved_model.pb"
    if os.path.isfile(folder):
        with open(folder, "rb") as file:
            head = file.read(sniffing.HEAD_BYTES)
        said += f". {sniffing.refusal(head, os.path.getsize(folder), 'It', 'SavedModel folder')}"
    raise MissingFileError(said)


def _read(path: str) -> protos.Message:
    from google.protobuf import text_format

    with open(path, "rb") as file:
        content = file.read()
    with suppress(InvalidArgumentError, text_format.Error, ValueError, RecursionError):
        if path.endswith(".pb"):
            saved_model = protos.parse(protos.SavedModel, content)
        else:
            saved_model = protos.SavedModel()
            pool = saved_model.DESCRIPTOR.file.pool
            text_format.Merge(content, saved_model, allow_unknown_field=True, descriptor_pool=pool)
        if any(meta_graph.HasField("meta_info_def") for meta_graph in saved_model.meta_graphs):
            return saved_model
    raise sniffing.refusal(content[: sniffing.HEAD_BYTES], len(content), path, "SavedModel")


def _require_checkpoint(meta_graph: protos.Message, folder: str) -> None:
    """Without the index libtensorflow skips the restore, and leaves the tables empty."""
    index = os.path.join(folder, "variables", "variables.index")
    if os.path.isfile(index) or not meta_graph.HasField("saver_def"):
        return
    if any(node.op in kinds.STATE for node in messages.all_nodes(meta_graph.graph_def)):
        raise MissingFileError(f"{index} is missing, and with it the state. Copy the whole folder.")


def _refuse_abort(meta_graph: protos.Message, path: str) -> None:
    graph_def = meta_graph.graph_def
    if not any(node.op in kinds.ENDS_PROCESS for node in messages.all_nodes(graph_def)):
        return
    roots = [meta_graph.saver_def.restore_op_name]
    if _INIT_SIGNATURE in meta_graph.signature_def:
        roots += [t.name for t in meta_graph.signature_def[_INIT_SIGNATURE].outputs.values()]
    for key in meta_graph.collection_def.keys() & _INIT_COLLECTIONS:
        roots += meta_graph.collection_def[key].node_list.value
    nodes = messages.index(graph_def)
    run = [nodes[name] for name in messages.ancestors(nodes, roots) if name in nodes]
    if any(
        n.op in kinds.ENDS_PROCESS
        for n in (*run, *called_nodes(run, messages.functions(graph_def)))
    ):
        raise ModelFormatError(f"loading {path} would run an Abort op, which ends this process")
