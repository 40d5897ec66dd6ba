"""A TensorFlow.js graph model: a GraphDef with its constants apart, in JavaScript's types."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tfc.capi import protos
from tfc.errors import ModelFormatError, listing
from tfc.formats.records import ModelFile, Source
from tfc.formats.tfjs import json_messages, ops
from tfc.formats.tfjs.manifest import read_weights
from tfc.graphdef import kinds, messages, tensors
from tfc.graphdef.editor import Body, Editor, rewrite_everywhere
from tfc.graphdef.messages import Node
from tfc.graphdef.names import node_name, tensor_name
from tfc.handles import dtypes
from tfc.handles.convert import Array

KIND = "TensorFlow.js graph"
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def from_document(document: dict[str, Any], file: ModelFile) -> Source:
    """Return the model that a parsed model.json describes, with stock ops only."""
    graph_def, initializer = protos.GraphDef(), protos.GraphDef()
    try:
        json_messages.fill(graph_def, document["modelTopology"])
        json_messages.fill(initializer, document.get("modelInitializer") or {})
        metadata = document.get("userDefinedMetadata") or {}
        signature = metadata.get("signature") or document.get("signature") or {}
        inputs, outputs = (_tensors(signature, side) for side in ("inputs", "outputs"))
        made = _resources(document.get("initializerSignature") or {}, "outputs")
        captured = {name: made[key] for key, name in _resources(signature, "inputs").items()}
    except _MALFORMED as error:
        raise ModelFormatError(
            f"{file.label} is a TensorFlow.js graph model with a malformed graph: {error!r}"
        ) from None
    source = from_graph(graph_def, document.get("weightsManifest"), file, initializer, captured)
    # The converter lists tensors that it has removed, and tables among the inputs.
    nodes = messages.index(graph_def)
    source.inputs, source.outputs = (
        {key: t for key, t in side.items() if node_name(t) in nodes and t not in captured}
        for side in (inputs, outputs)
    )
    return source


def from_graph(
    graph_def: protos.Message,
    manifest: Any,
    file: ModelFile,
    initializer: protos.Message = None,
    captured: Mapping[str, str] | None = None,
) -> Source:
    """Put the weights into a graph, and join it with the graph that fills its tables.

    `captured` has the initializer's tensor for each placeholder that stands for a table.
    """
    weights = read_weights(manifest or [], file.path, file.label)
    try:
        for graph in filter(None, (graph_def, initializer)):
            _fill_constants(graph.node, weights, "")
            for function in graph.library.function:
                _drop_prefix(function)
                _fill_constants(function.node_def, weights, f"{function.signature.name}/")
        if initializer is not None and initializer.node:
            _join(graph_def, initializer, captured or {})
        for node in messages.all_nodes(graph_def):
            # The converter sets devices only to have ops fused, and leaves its optimiser's notes.
            node.ClearField("device")
            messages.drop_attributes(node, [key for key in node.attr if key.startswith("_")])
        rewrite_everywhere(graph_def, ops.RULES)
    except ModelFormatError as error:
        raise ModelFormatError(f"cannot read {file.label}: {error}") from None
    return Source(file.label, KIND, graph_def, is_text=False)


def _tensors(signature: dict[str, Any], side: str) -> dict[str, str]:
    infos = signature.get(side) or {}
    return {key: tensor_name(info.get("name") or key) for key, info in infos.items()}


def _resources(signature: dict[str, Any], side: str) -> dict[int, str]:
    names, infos = _tensors(signature, side), signature.get(side) or {}
    return {info["resourceId"]: names[key] for key, info in infos.items() if "resourceId" in info}


def _drop_prefix(function: protos.Message) -> None:
    """The converter puts the function's name before each constant, and before only some edges."""
    prefix = f"{function.signature.name}/"
    constants = [node.name for node in function.node_def if node.op == "Const"]
    if not constants or not all(name.startswith(prefix) for name in constants):
        return
    own = {node.name for node in function.node_def if node.op != "Const"}

    def original(edge: str) -> str:
        name = node_name(edge)
        return edge if name in own else edge.replace(name, name.removeprefix(prefix), 1)

    for node in function.node_def:
        node.name = original(node.name)
        node.input[:] = [original(edge) for edge in node.input]
    function.ret.update({key: original(edge) for key, edge in function.ret.items()})


def _fill_constants(nodes: Iterable[Node], weights: Mapping[str, Array], prefix: str) -> None:
    read = {node_name(edge) for node in nodes for edge in messages.data_inputs(node)}
    lacking = []
    for node in nodes:
        if node.op != "Const":
            continue
        tensor = node.attr["value"].tensor
        value = weights.get(prefix + node.name, weights.get(node.name))
        if value is not None:
            _fill_constant(node, value)
        elif node.name in read and is_emptied(tensor):
            lacking.append(prefix + node.name)
    if lacking:
        raise ModelFormatError(
            f"its weightsManifest has no values for {listing(lacking, 3)}. "
            "Get the model.json that was written with the weights."
        )


def _fill_constant(node: Node, value: Array) -> None:
    """The graph says int64 or float64 where JavaScript, and so the manifest, has 32 bits."""
    code = node.attr["dtype"].type or node.attr["value"].tensor.dtype
    dtype = dtypes.from_code(code) if code else dtypes.as_dtype(value.dtype)
    is_text = value.dtype == object
    if is_text != (dtype is dtypes.string) or dtype.is_opaque or not dtypes.is_known(dtype):
        raise ModelFormatError(
            f"its constant {node.name!r} is {dtype}, but stored as {value.dtype}"
        )
    node.attr["dtype"].type = dtype.code
    converted = value if is_text else value.astype(dtype.numpy, copy=False)
    tensors.fill(node.attr["value"].tensor, converted, dtype)


def is_emptied(tensor: protos.Message) -> bool:
    """Whether a TensorProto has elements but no values, as the converter leaves each."""
    fields = {field.name for field, _ in tensor.ListFields()}
    return fields <= {"dtype", "tensor_shape", "version_number"} and tensors.size_of(tensor) > 0


def _join(
    graph_def: protos.Message, initializer: protos.Message, captured: Mapping[str, str]
) -> None:
    """Add the initializer's nodes, which a load then runs as it does any that fill a table."""
    editor, other = Editor(graph_def), Body(initializer.node)
    main = editor.main
    # Models from TensorFlow 1 have each table in both graphs, under one name.
    shared = {n for n, node in main.nodes.items() if node.op in kinds.TABLES and n in other.nodes}
    added = {n: main.add(f"initializer/{n}", "NoOp") for n in other.nodes if n not in shared}

    def moved(edge: str) -> str:
        name = node_name(edge)
        return edge.replace(name, added[name].name, 1) if name in added else edge

    for name, node in added.items():
        original = other.nodes[name]
        main.become(node, original.op, map(moved, original.input), **original.attr)
    for placeholder, tensor in captured.items():
        if (node := main.source(placeholder)) is not None:
            table = moved(_behind_identities(other, tensor))
            main.become(node, "Identity", [table], T=dtypes.resource)
    editor.functions.defs = {**messages.functions(initializer), **editor.functions.defs}
    editor.save()


def _behind_identities(body: Body, edge: str) -> str:
    """The initializer's results wait for the filling, which each call would then repeat."""
    for _ in body.nodes:
        node = body.source(edge)
        if node is None or node.op != "Identity" or not node.input:
            break
        edge = node.input[0]
    return edge
