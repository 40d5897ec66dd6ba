"""Telling a TensorFlow.js graph model from other files. `tfjs/graph.py` reads it."""

from __future__ import annotations

import os
from typing import Any

from tfc.capi import protos
from tfc.errors import ModelFormatError
from tfc.formats.fingerprints import WEIGHTS, note
from tfc.formats.records import ModelFile, Source
from tfc.graphdef import sniffing

_OLD_MANIFEST = "weights_manifest.json"


def read(file: ModelFile) -> Source | None:
    """Return the model of a model.json, or None if the file is of another kind."""
    if not sniffing.is_json(file.data) or b'"modelTopology"' not in file.data:
        return None
    document = _parse(file.data, file.label)
    topology = document.get("modelTopology") if isinstance(document, dict) else None
    if not isinstance(topology, dict) or "node" not in topology:
        return None
    from tfc.formats.tfjs import graph

    return graph.from_document(document, file)


def with_weights_beside(graph_def: protos.Message, file: ModelFile) -> Source | None:
    """Return the model if a GraphDef is of the first TensorFlow.js format, else None.

    That one was binary, with empty constants and their manifest in a file of its own.
    """
    path = os.path.join(os.path.dirname(file.path or ""), _OLD_MANIFEST)
    is_beside = file.path is not None and os.path.isfile(path)
    if not is_beside and os.path.basename(file.path or file.label) != "tensorflowjs_model.pb":
        return None
    from tfc.formats.tfjs import graph

    values = [node.attr["value"].tensor for node in graph_def.node if node.op == "Const"]
    weights = [tensor for tensor in values if tensor.tensor_shape.dim]
    if not any(map(graph.is_emptied, weights)) or any(tensor.tensor_content for tensor in values):
        return None
    if not is_beside:
        raise ModelFormatError(
            f"{file.label} is a TensorFlow.js graph without its weights: there is no "
            f"{_OLD_MANIFEST} beside it. Get the whole folder."
        )
    note(WEIGHTS, path)
    with open(path, "rb") as manifest:
        return graph.from_graph(graph_def, _parse(manifest.read(), path), file)


def _parse(data: bytes, label: str) -> Any:
    import json

    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ModelFormatError(
            f"{label} is a TensorFlow.js file that is truncated, nested too deeply or has a "
            f"mistake: {error}"
        ) from None
