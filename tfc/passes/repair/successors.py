"""Ops that libtensorflow has dropped or changed, rewritten to what they used to compute."""

from __future__ import annotations

import struct

from tfc.capi import protos
from tfc.graphdef import messages
from tfc.graphdef.messages import Node, data_inputs
from tfc.graphdef.names import node_name
from tfc.handles import dtypes
from tfc.passes.repair.editing import Body, bodies, counted

# Their successors took over batches, and lost the prefix.
_RENAMED = {
    f"Batch{name}": name
    for name in (
        *("Cholesky", "CholeskyGrad", "SelfAdjointEigV2", "Svd"),
        *("MatrixBandPart", "MatrixDeterminant", "MatrixDiag", "MatrixDiagPart", "MatrixInverse"),
        *("MatrixSetDiag", "MatrixSolve", "MatrixSolveLs", "MatrixTriangularSolve"),
        *("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D"),
    )
}
# These still run in a graph older than the GraphDef version given.
_REMOVED_IN = {"TopK": 7, "BatchNormWithGlobalNormalization": 9}


def replace_removed_ops(graph_def: protos.Message, present: set[str]) -> list[str]:
    """Replace each removed op that has an exact successor."""
    producer = graph_def.versions.producer
    removed = present & {*_RENAMED, *(op for op, last in _REMOVED_IN.items() if producer >= last)}
    changes: dict[tuple[str, str], list[str]] = {}
    for body in bodies(graph_def) if removed else ():
        for node in [node for node in body.nodes if node.op in removed]:
            before = node.op
            if after := _replace(body, node):
                changes.setdefault((before, after), []).append(node.name)
    return [
        f"Replaced the removed op {before} by {after} in {counted(names)}."
        for (before, after), names in changes.items()
    ]


def _replace(body: Body, node: Node) -> str | None:
    inputs = data_inputs(node)
    if node.op in _RENAMED:
        node.op = _RENAMED[node.op]
    elif node.op == "TopK" and len(inputs) == 1 and 0 <= node.attr["k"].i < 2**31:
        messages.set_inputs(node, [*inputs, body.constant(node, "k", node.attr["k"].i)])
        del node.attr["k"]
        node.op = "TopKV2"
    elif node.op == "BatchNormWithGlobalNormalization" and len(inputs) == 5:
        _expand_batch_norm(body, node, *inputs)
        return "its arithmetic"
    else:
        return None
    return str(node.op)


def _expand_batch_norm(
    body: Body, node: Node, x: str, mean: str, variance: str, beta: str, gamma: str
) -> None:
    code = node.attr["T"].type

    def apply(op_type: str, *inputs: str) -> str:
        return body.output(body.add(node, op_type.lower(), op_type, inputs, T=code))

    epsilon = body.constant(node, "epsilon", node.attr["variance_epsilon"].f)
    cast = body.add(node, "cast", "Cast", [epsilon], SrcT=dtypes.float32.code, DstT=code)
    scale = apply("Rsqrt", apply("Add", variance, body.output(cast)))
    if node.attr["scale_after_normalization"].b:
        scale = apply("Mul", scale, gamma)
    body.become(node, "Add", [apply("Mul", apply("Sub", x, mean), scale), beta], T=code)


def fill_empty_ranges(graph_def: protos.Message, present: set[str]) -> list[str]:
    """Weights quantized with min == max all meant that value, and now dequantize to NaN."""
    nodes = messages.index(graph_def) if "Dequantize" in present else {}
    changed = []
    for node in nodes.values():
        if (
            node.op != "Dequantize"
            or "mode" not in node.attr
            or node.attr["mode"].s != b"MIN_FIRST"
        ):
            continue
        sources = [nodes.get(node_name(reference)) for reference in data_inputs(node)]
        tensors = [s.attr["value"].tensor for s in sources if s is not None and s.op == "Const"]
        if (
            len(tensors) == 3
            and (low := _scalar(tensors[1])) is not None
            and low == _scalar(tensors[2])
        ):
            code = dtypes.float32.code
            messages.set_inputs(node, (), map(node_name, data_inputs(node)))
            messages.become(node, "Const", dtype=code)
            filled = protos.TensorProto(
                dtype=code, tensor_shape=tensors[0].tensor_shape, float_val=[low]
            )
            node.attr["value"].tensor.CopyFrom(filled)
            changed.append(node.name)
    return [
        f"Replaced Dequantize over an empty range, which now gives NaN, by its one value in "
        f"{counted(changed)}."
    ] * bool(changed)


def _scalar(tensor: protos.Message) -> float | None:
    if tensor.dtype != dtypes.float32.code or any(d.size != 1 for d in tensor.tensor_shape.dim):
        return None
    if len(tensor.tensor_content) == 4:
        return float(struct.unpack("<f", tensor.tensor_content)[0])
    return float(tensor.float_val[0]) if tensor.float_val else 0.0
