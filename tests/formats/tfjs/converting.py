"""Writing TensorFlow.js graph models as its converter lays them out."""

import json

import numpy as np
from google.protobuf.json_format import MessageToDict

from tfc.capi import protos
from tfc.graphdef import messages, tensors

_NARROWED = {"int64": "int32", "float64": "float32", "float16": "float32"}


def take_weights(nodes):
    """Empty the constants, and return their values by name."""
    weights = {}
    for node in nodes:
        if node.op == "Const":
            tensor = node.attr["value"].tensor
            weights[node.name] = np.array(tensors.to_array(tensor))
            emptied = protos.TensorProto(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape)
            tensor.CopyFrom(emptied)
    return weights


def write_weights(folder, weights, shard_bytes=50):
    """Write shards so small that weights span them, and return the manifest."""
    entries, data = [], b""
    for name, value in weights.items():
        if value.dtype == object:
            dtype = "string"
            data += b"".join(len(text).to_bytes(4, "little") + text for text in value.flat)
        else:
            dtype = _NARROWED.get(value.dtype.name, value.dtype.name)
            data += value.astype(dtype).tobytes()
        entries.append({"name": name, "shape": list(value.shape), "dtype": dtype})
    paths = []
    for start in range(0, len(data), shard_bytes):
        paths.append(f"shard{len(paths)}.bin")
        (folder / paths[-1]).write_bytes(data[start : start + shard_bytes])
    return [{"paths": paths, "weights": entries}]


def write_model(folder, graph_def, initializer=None, **more):
    """Write a GraphDef, from any pool, as model.json with its shards. Return the file."""
    graph_def = protos.parse(protos.GraphDef, graph_def)
    weights = take_weights(graph_def.node)
    for name, function in messages.functions(graph_def).items():
        constants = {node.name for node in function.node_def if node.op == "Const"}
        for node in function.node_def:
            node.name = f"{name}/{node.name}" if node.op == "Const" else node.name
            node.input[:] = [
                f"{name}/{edge}" if edge.partition(":")[0] in constants else edge
                for edge in node.input
            ]
        weights.update(take_weights(function.node_def))
    if initializer is not None:
        initializer = protos.parse(protos.GraphDef, initializer)
        weights.update(take_weights(initializer.node))
        more["modelInitializer"] = MessageToDict(initializer)
    document = {
        "format": "graph-model",
        "modelTopology": MessageToDict(graph_def),
        "weightsManifest": write_weights(folder, weights),
        **more,
    }
    (folder / "model.json").write_text(json.dumps(document))
    return folder / "model.json"


def edit(path, change):
    """Let `change` alter the parsed JSON of a file."""
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
