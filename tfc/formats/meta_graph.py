"""A MetaGraphDef: the .meta file of a TensorFlow 1 checkpoint."""

from __future__ import annotations

import os
import re

from tfc.capi import protos
from tfc.checkpoint import finding
from tfc.formats import parsing
from tfc.formats.records import ModelFile, Source


def read(file: ModelFile) -> Source | None:
    """Return the graph with the checkpoint beside it, or None if the file is of another kind."""
    parsed = parsing.parse_as("MetaGraphDef", file.data, file.label)
    if parsed is None:
        return None
    source = source_of(parsed.message, file, "MetaGraph", is_text=parsed.is_text)
    if file.path is not None:
        source.checkpoint = file.checkpoint or finding.for_graph(file.path)
    return source


def source_of(meta_graph: protos.Message, file: ModelFile, kind: str, *, is_text: bool) -> Source:
    """Return a MetaGraphDef's graph, tags and assets."""
    source = Source(file.label, kind, meta_graph.graph_def, is_text=is_text)
    source.meta_graph = meta_graph
    source.tags = sorted(meta_graph.meta_info_def.tags)
    source.tag_sets = [source.tags]
    if file.path is not None:
        folder = os.path.join(os.path.dirname(file.path), "assets")
        for asset in _asset_defs(meta_graph):
            source.assets[asset.tensor_info.name] = os.path.join(folder, asset.filename)
    return source


def key_order(meta_graph: protos.Message, signature: str, side: str) -> list[str]:
    """Return the keys of a signature's "inputs" or "outputs": as noted, or else sorted."""
    keys, name = getattr(meta_graph.signature_def[signature], side), _order_name(signature, side)
    if name in meta_graph.collection_def:
        noted = meta_graph.collection_def[name].bytes_list.value
        if sorted(order := [key.decode(errors="replace") for key in noted]) == sorted(keys):
            return order
    return sorted(keys, key=_with_whole_number)


def _with_whole_number(key: str) -> tuple[str, str]:
    """TensorFlow numbers the members of a list, so "output_10" comes after "output_2"."""
    return re.sub(r"(?<=_)[0-9]+$", lambda number: number[0].zfill(9), key), key


def has_noted_order(meta_graph: protos.Message, signature: str) -> bool:
    """Whether tfc has made this signature."""
    return _order_name(signature, "outputs") in meta_graph.collection_def


def note_order(meta_graph: protos.Message, signature: str, side: str, keys: list[str]) -> None:
    """Keep the order of a signature's keys, which its own map does not."""
    noted = meta_graph.collection_def[_order_name(signature, side)].bytes_list.value
    noted[:] = [key.encode() for key in keys]


def _order_name(signature: str, side: str) -> str:
    return f"tfc_order/{signature}/{side}"


def _asset_defs(meta_graph: protos.Message) -> list[protos.Message]:
    if meta_graph.asset_file_def or "saved_model_assets" not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    packed = meta_graph.collection_def["saved_model_assets"].any_list.value
    return [protos.parse(protos.AssetFileDef, item.value) for item in packed]
