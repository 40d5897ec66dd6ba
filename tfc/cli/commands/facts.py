"""What a model file says about itself, as JSON values. Nothing here runs the model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tfc.capi import protos
from tfc.cli.commands import side_effects
from tfc.errors import ModelFormatError
from tfc.formats.source import Source
from tfc.graphdef import messages
from tfc.graphdef.names import split_name
from tfc.handles import dtypes, shapes
from tfc.handles.shapes import Shape
from tfc.models.choosing import choose_tensors
from tfc.models.signature import Signature, choose_signature, read_signatures


def of_source(source: Source) -> dict[str, Any]:
    """Return all that does not depend on the choice of inputs and outputs."""
    graph_def, meta_graph = source.graph_def, source.meta_graph
    nodes = messages.index(graph_def)
    ops = Counter(node.op for node in messages.all_nodes(graph_def))
    return {
        "model": source.label,
        "kind": source.kind,
        "producer": graph_def.versions.producer,
        "tensorflow_version": (meta_graph and meta_graph.meta_info_def.tensorflow_version) or None,
        "tags": source.tags,
        "tag_sets": source.tag_sets,
        "checkpoint": source.checkpoint,
        "assets": sorted(set(source.assets.values())),
        "signatures": {
            name: ends_of(signature, nodes)
            for name, signature in read_signatures(meta_graph).items()
        },
        "nodes": sum(ops.values()),
        "functions": len(graph_def.library.function),
        "ops": dict(sorted(ops.items(), key=lambda item: (-item[1], item[0]))),
        "weights": _weights(graph_def),
    }


def choose_ends(
    source: Source, signature: str | None, inputs: list[str] | None, outputs: list[str] | None
) -> Signature:
    """Return the inputs and outputs that were named, else a signature's, else the likely ones.

    Where several signatures could be meant, it is the outputs of them all.
    """
    nodes, signatures = messages.index(source.graph_def), read_signatures(source.meta_graph)
    chosen = choose_signature(signatures, signature, source.label, required=False)
    if chosen is None and outputs is None and source.kind == "SavedModel":
        outputs = sorted({name for found in signatures.values() for name in found.outputs.values()})
    try:
        return choose_tensors(nodes, signatures.get(chosen or ""), inputs, outputs, source.label)
    except ModelFormatError:  # Nothing looks like a result.
        return Signature({}, {}, {})


def ends_of(signature: Signature, nodes: messages.Nodes) -> dict[str, list[dict[str, Any]]]:
    """Describe inputs and outputs by what the file declares."""

    def described(tensors: Mapping[str, str]) -> list[dict[str, Any]]:
        found = []
        for key, tensor in tensors.items():
            node = nodes.get(split_name(tensor)[0])
            dtype = messages.tensor_type(nodes, tensor) if node else None
            shape = signature.shapes.get(tensor) or (_stored_shape(node) if node else None) or None
            found.append(end(key, tensor, dtype, shape))
        return found

    return {"inputs": described(signature.inputs), "outputs": described(signature.outputs)}


def end(key: str, tensor: str, dtype: dtypes.DType | None, shape: Shape) -> dict[str, Any]:
    """Describe one input or output."""
    return {"name": key, "tensor": tensor, "dtype": dtype and dtype.name, "shape": shape}


def _stored_shape(node: protos.Message) -> Shape:
    if node.op == "Const" and "value" in node.attr:
        return shapes.from_proto(node.attr["value"].tensor.tensor_shape)
    return shapes.from_proto(node.attr["shape"].shape) if "shape" in node.attr else None


def _weights(graph_def: protos.Message) -> dict[str, dict[str, int]]:
    totals = {kind: {"tensors": 0, "values": 0, "bytes": 0} for kind in ("constants", "variables")}
    for node in messages.all_nodes(graph_def):
        if (node.op == "Const" or node.op in messages.VARIABLE_OPS) and "dtype" in node.attr:
            shape = _stored_shape(node)
            values = 0 if shape is None else math.prod(size or 0 for size in shape)
            total = totals["constants" if node.op == "Const" else "variables"]
            total["tensors"] += 1
            total["values"] += values
            total["bytes"] += values * dtypes.from_code(node.attr["dtype"].type).size
    return totals


def outside(source: Source, ends: Signature, init_ops: list[str]) -> list[dict[str, Any]]:
    """Return the ops that reach outside, each with when it runs: "load", "call" or None."""
    graph_def = source.graph_def
    everything = side_effects.findings(graph_def)
    if not everything:
        return []
    signatures = read_signatures(source.meta_graph).values()
    results = [tensor for found in (ends, *signatures) for tensor in found.outputs.values()]
    on_call = set(side_effects.findings(graph_def, results, set(ends.inputs.values())))
    on_load = set(side_effects.findings(graph_def, [*side_effects.load_roots(source), *init_ops]))
    return [
        {
            **found._asdict(),
            "runs_on": "load" if found in on_load else "call" if found in on_call else None,
        }
        for found in everything
    ]
