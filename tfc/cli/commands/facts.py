"""What a model file says about itself, as JSON values. Nothing here runs the model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from tfc.capi import protos
from tfc.errors import ModelFormatError
from tfc.formats.records import Source
from tfc.formats.saved_model import offer_function
from tfc.graphdef import kinds, messages
from tfc.graphdef.features import Feature
from tfc.handles import dtypes
from tfc.inputs.specs import TensorSpec, with_wholes
from tfc.loading.endpoints import choose_tensors, declared_specs, stored_shape
from tfc.loading.signatures import choose_signature, read_signatures
from tfc.programs.session import Signature
from tfc.programs.stages import Stage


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
            name: of_declared(signature, nodes)
            for name, signature in read_signatures(meta_graph, source.structures).items()
        },
        "nodes": sum(ops.values()),
        "functions": len(graph_def.library.function),
        "ops": dict(sorted(ops.items(), key=lambda item: (-item[1], item[0]))),
        "weights": _weights(graph_def),
    }


def shown_tensors(
    source: Source, signature: str | None, inputs: list[str] | None, outputs: list[str] | None
) -> Signature:
    """Return the inputs and outputs that were named, else a signature's, else the likely ones.

    Where several signatures could be meant, it is the outputs of them all.
    """
    offer_function(source, signature)
    nodes = messages.index(source.graph_def)
    signatures = read_signatures(source.meta_graph, source.structures)
    chosen = choose_signature(signatures, signature, source.label, required=False)
    if chosen is None and outputs is None and source.kind == "SavedModel":
        outputs = sorted({name for found in signatures.values() for name in found.outputs.values()})
    try:
        return choose_tensors(source, nodes, signatures.get(chosen or ""), inputs, outputs)
    except ModelFormatError:  # Nothing looks like a result.
        return Signature({}, {}, {})


def of_declared(signature: Signature, nodes: messages.Nodes) -> dict[str, list[dict[str, Any]]]:
    """Describe inputs and outputs by what the file declares."""
    inputs = declared_specs(nodes, signature.inputs, signature.shapes)
    return of_specs(signature, inputs, declared_specs(nodes, signature.outputs, signature.shapes))


def of_specs(
    tensors: Signature, inputs: Mapping[str, TensorSpec], outputs: Mapping[str, TensorSpec]
) -> dict[str, list[dict[str, Any]]]:
    """Describe inputs and outputs, whose tensors `tensors` names."""

    if structure := tensors.structure:
        inputs = with_wholes(inputs, structure.inputs)
        outputs = with_wholes(outputs, structure.outputs)

    def described(spec: TensorSpec, tensor: str) -> dict[str, Any]:
        dtype = spec.dtype.name if spec.dtype.code else None
        found = {"name": spec.name, "tensor": tensor, "dtype": dtype, "shape": spec.shape}
        if whole := spec.part_of:
            return {**found, "part_of": {**whole._asdict(), "dtype": whole.dtype.name}}
        return found

    return {
        "inputs": [described(spec, tensors.inputs[key]) for key, spec in inputs.items()],
        "outputs": [described(spec, tensors.outputs[key]) for key, spec in outputs.items()],
    }


def of_stages(stages: Iterable[Stage]) -> list[dict[str, Any]]:
    """Describe what a call runs."""
    return [stage._asdict() for stage in stages]


def of_features(features: tuple[Feature, ...]) -> list[dict[str, Any]]:
    """Describe the features of the Examples that an input takes."""
    return [
        {"name": f.name, "dtype": f.dtype.name, "shape": f.shape, "optional": not f.required}
        for f in features
    ]


def _weights(graph_def: protos.Message) -> dict[str, dict[str, int]]:
    totals = {kind: {"tensors": 0, "values": 0, "bytes": 0} for kind in ("constants", "variables")}
    for node in messages.all_nodes(graph_def):
        is_constant = node.op in kinds.CONSTANTS
        if (is_constant or node.op in kinds.VARIABLES) and "dtype" in node.attr:
            shape = stored_shape(node)
            values = 0 if shape is None else math.prod(size or 0 for size in shape)
            total = totals["constants" if is_constant else "variables"]
            total["tensors"] += 1
            total["values"] += values
            total["bytes"] += values * dtypes.from_code(node.attr["dtype"].type).size
    return totals
