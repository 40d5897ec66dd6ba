"""Simulated quantization. Training needs a slope, so the gradient passes straight through."""

from __future__ import annotations

from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, attrs, first_only
from tfc.graph.operation import Operation, Output


@register_gradient(
    "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"
)
def _fake_quant(op: Operation, grad: Output) -> Grads:
    names = ("num_bits", "narrow_range") + (("min", "max") if op.type.endswith("Args") else ())
    return op.graph.op(f"{op.type}Gradient", grad, *op.inputs, **attrs(op, *names)).outputs


@register_gradient("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3")
def _unclipped(op: Operation, grad: Output) -> Grads:
    return first_only(op, grad)


@register_gradient("QuantizeAndDequantizeV4")
def _clipped(op: Operation, grad: Output) -> Grads:
    if not op.get_attr("range_given"):  # The range is then the input's own, and clips nothing.
        return first_only(op, grad)
    return op.graph.op("QuantizeAndDequantizeV4Grad", grad, *op.inputs, **attrs(op, "axis")).outputs
