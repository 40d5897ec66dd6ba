"""Ops that libtensorflow has dropped or changed, rewritten to what they used to compute."""

from __future__ import annotations

import numpy as np

from tfc.capi import protos
from tfc.graphdef import kinds, messages, tensors
from tfc.graphdef.editor import Body, Rule
from tfc.graphdef.messages import Node, data_inputs
from tfc.graphdef.names import node_name
from tfc.handles import dtypes

# Their successors took over batches, and lost the prefix.
_BATCHED = kinds.Kind(
    "Batch(Cholesky|CholeskyGrad|SelfAdjointEigV2|Svd|I?FFT([23]D)?)"
    " BatchMatrix(BandPart|Determinant|Diag|DiagPart|Inverse|SetDiag|Solve|SolveLs|TriangularSolve)"
)
# These still run in a graph older than the GraphDef version given.
_REMOVED_IN = {"TopK": 7, "BatchNormWithGlobalNormalization": 9}


def rules(producer: int) -> list[Rule[Body]]:
    """Return the rules for a graph of this GraphDef version."""
    removed = {op for op, last in _REMOVED_IN.items() if producer >= last}
    return [
        Rule(_BATCHED, _drop_prefix),
        Rule(removed & {"TopK"}, _top_k),
        Rule(removed & {"BatchNormWithGlobalNormalization"}, _expand_batch_norm),
        Rule({"Dequantize"}, _fill_empty_range),
    ]


def _replaced(old: str, new: str) -> str:
    return f"Replaced the removed op {old} by {new} in {{nodes}}."


def _drop_prefix(body: Body, node: Node) -> str:
    node.op = node.op.removeprefix("Batch")
    return _replaced(f"Batch{node.op}", node.op)


def _top_k(body: Body, node: Node) -> str | None:
    inputs, k = data_inputs(node), node.attr["k"].i
    if len(inputs) != 1 or not 0 <= k < 2**31:
        return None
    body.set_inputs(node, [*inputs, body.add_constant(f"{node.name}/k", k, dtypes.int32, node)])
    del node.attr["k"]
    node.op = "TopKV2"
    return _replaced("TopK", "TopKV2")


def _expand_batch_norm(body: Body, node: Node) -> str | None:
    if len(inputs := data_inputs(node)) != 5:
        return None
    x, mean, variance, beta, gamma = inputs
    dtype, float32 = dtypes.from_code(node.attr["T"].type), dtypes.float32

    def apply(op_type: str, *inputs: str) -> str:
        return body.add_beside(node, op_type, inputs, T=dtype)

    value = node.attr["variance_epsilon"].f
    epsilon = body.add_constant(f"{node.name}/epsilon", value, float32, beside=node)
    epsilon = body.add_beside(node, "Cast", [epsilon], SrcT=float32, DstT=dtype)
    scale = apply("Rsqrt", apply("Add", variance, epsilon))
    if node.attr["scale_after_normalization"].b:
        scale = apply("Mul", scale, gamma)
    body.become(node, "Add", [apply("Mul", apply("Sub", x, mean), scale), beta], T=dtype)
    return _replaced("BatchNormWithGlobalNormalization", "its arithmetic")


def _stored(body: Body, edge: str) -> protos.Message:
    """Return the TensorProto of a constant, which a frozen variable's read may hand on, or None."""
    node = body.nodes.get(edge)
    if node is not None and node.op == "Identity" and node.input:
        node = body.nodes.get(node.input[0])
    return node.attr["value"].tensor if node is not None and node.op == "Const" else None


def _fill_empty_range(body: Body, node: Node) -> str | None:
    """Weights whose range has no 255 steps in float32 meant its minimum, and now give NaN."""
    inputs = data_inputs(node)
    if messages.attribute(node, "mode") != "MIN_FIRST" or len(inputs) != 3:
        return None
    weights, *bounds = (_stored(body, edge) for edge in inputs)
    if any(t is None or t.dtype != dtypes.float32.code or tensors.size_of(t) != 1 for t in bounds):
        return None
    low, high = (float(tensors.to_array(bound).item()) for bound in bounds)
    steps = 2.0 ** (8 * dtypes.from_code(node.attr["T"].type).size) - 1
    # The kernel divides by the step, and flushes subnormal numbers to zero.
    if not 0 <= high - low < steps * float(np.finfo(np.float32).tiny):
        return None
    waits = [f"^{node_name(edge)}" for edge in inputs]
    if weights is None:
        shape = body.add_beside(node, "Shape", inputs[:1], T=node.attr["T"])
        value = body.add_constant(f"{node.name}/value", low, dtypes.float32, beside=node)
        body.become(node, "Fill", [shape, value], T=dtypes.float32)
    else:
        filled = protos.AttrValue(tensor={"dtype": dtypes.float32.code, "float_val": [low]})
        filled.tensor.tensor_shape.CopyFrom(weights.tensor_shape)
        body.become(node, "Const", waits, dtype=dtypes.float32, value=filled)
    return (
        "Replaced Dequantize over an empty range, which now gives NaN, by its one value in {nodes}."
    )
