"""Rules that turn the ops of a TensorFlow.js graph into stock ones."""

from __future__ import annotations

from typing import Any

from tfc.errors import ModelFormatError
from tfc.graphdef import messages, registry
from tfc.graphdef.editor import ARGUMENT, Body, Rule
from tfc.graphdef.editor.ports import number_outputs
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import split_name
from tfc.handles import dtypes
from tfc.handles.dtypes import DType

# Each op with a tail of `fused_ops`, and the product at its head.
_PRODUCTS = {
    "_FusedConv2D": "Conv2D",
    "_FusedMatMul": "MatMul",
    "FusedDepthwiseConv2dNative": "DepthwiseConv2dNative",
    "_FusedDepthwiseConv2dNative": "DepthwiseConv2dNative",
    "DepthwiseConv2d": "DepthwiseConv2dNative",
}
# Each op that a tail may hold, and how many further inputs it takes.
_TAILS = {
    **dict.fromkeys(("Relu", "Relu6", "Elu", "LeakyRelu", "Sigmoid", "Tanh"), 0),
    **dict.fromkeys(("BiasAdd", "Add", "Prelu"), 1),
    "FusedBatchNorm": 4,
}


def _unfuse(body: Body, node: Node) -> str:
    """Make a chain of nodes, of which the last has the fused node's name."""
    number_outputs(body, node)
    product, inputs = _PRODUCTS[node.op], data_inputs(node)
    tail = [op for op in attribute(node, "fused_ops") or () if op != "NoOp"]
    if not set(tail) <= _TAILS.keys() or len(inputs) != 2 + sum(_TAILS[op] for op in tail):
        raise ModelFormatError(
            f"its {node.op} {node.name!r} fuses {tail} on {len(inputs)} inputs, which tfc cannot "
            "take apart. Load the model that it was converted from."
        )
    dtype = _type_of(body, inputs[1])
    known = registry.record(product).attributes
    op, attrs = product, {key: node.attr[key] for key in node.attr if key in known}
    operands, rest = inputs[:2], inputs[2:]
    for following in tail:
        previous = body.nodes[body.add_beside(node, op, operands, **{**attrs, "T": dtype})]
        _finish(body, previous)
        count = _TAILS[following]
        operands, rest = [previous.name, *rest[:count]], rest[count:]
        op, attrs = following, _tail_attributes(following, node)
    body.become(node, op, operands, **{**attrs, "T": dtype})
    _finish(body, node)
    return "Took {nodes:fused op} apart."


def _tail_attributes(op: str, fused: Node) -> dict[str, Any]:
    layout = attribute(fused, "data_format", "NHWC")
    if op == "LeakyRelu":
        return {"alpha": attribute(fused, "leakyrelu_alpha", 0.2)}
    if op == "FusedBatchNorm":
        epsilon = attribute(fused, "epsilon", 1e-4)
        return {"data_format": layout, "epsilon": epsilon, "is_training": False}
    return {"data_format": layout} if op == "BiasAdd" else {}


def _finish(body: Body, node: Node) -> None:
    if node.op == "Prelu":
        _prelu(body, node)
    elif node.op == "BiasAdd":
        _broadcast_bias(body, node)


def _prelu(body: Body, node: Node) -> str | None:
    if len(data_inputs(node)) != 2:
        return None
    number_outputs(body, node)
    x, alpha = data_inputs(node)
    dtype, slopes = _type_of(body, alpha), body.constant_value(alpha)
    if slopes is not None and (slopes <= 1).all():  # Two passes over the data, not four.
        body.become(
            node, "Maximum", [x, body.add_beside(node, "Mul", [x, alpha], T=dtype)], T=dtype
        )
    else:
        zero = body.add_constant(f"{node.name}/zero", 0, dtype, beside=node)
        below = body.add_beside(node, "Minimum", [x, zero], T=dtype)
        scaled = body.add_beside(node, "Mul", [below, alpha], T=dtype)
        body.become(node, "AddV2", [body.add_beside(node, "Relu", [x], T=dtype), scaled], T=dtype)
    return "Spelt out Prelu in {nodes}."


def _broadcast_bias(body: Body, node: Node) -> str | None:
    """The converter calls any addition after a convolution BiasAdd, and JavaScript broadcasts."""
    inputs = data_inputs(node)
    if len(inputs) != 2 or attribute(node, "data_format") != "NHWC":
        return None
    bias = body.constant_value(inputs[1])
    if bias is not None and bias.ndim == 1 and bias.size > 1:
        return None
    body.become(node, "AddV2", inputs, T=attribute(node, "T") or dtypes.float32)
    return "Turned BiasAdd into AddV2 in {nodes}."


def _squeeze(body: Body, node: Node) -> str | None:
    if "axis" not in node.attr:
        return None
    node.attr["squeeze_dims"].CopyFrom(node.attr["axis"])
    del node.attr["axis"]
    return "Renamed the attribute of {nodes:Squeeze op}."


def _type_of(body: Body, edge: str) -> DType:
    """Return a tensor's type. An op that does not say computes in float32, as JavaScript does."""
    source, index = body.source(edge), split_name(edge)[1]
    if source is not None and source.op == ARGUMENT:
        return dtypes.from_code(source.attr["T"].type)
    types = [] if source is None else messages.output_types(source)
    return types[index] if index < len(types) and types[index].code else dtypes.float32


RULES = (
    Rule(_PRODUCTS, _unfuse),
    Rule({"Prelu"}, _prelu),
    Rule({"BiasAdd"}, _broadcast_bias),
    Rule({"Squeeze"}, _squeeze),
)
