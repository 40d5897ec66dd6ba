"""Ops that hand a gradient on as it is, and those that end it."""

from __future__ import annotations

from tfc.graph.gradients.registry import not_differentiable, register_gradient
from tfc.graph.gradients.rules.common import Grads, attrs, cast, first_only, real, refusal
from tfc.graph.operation import Operation, Output

not_differentiable("StopGradient", "ZerosLike", "OnesLike")
# Constant between their steps.
not_differentiable("Floor", "Ceil", "Round", "Rint", "FloorDiv", "TruncateDiv")
# These rearrange bits or draw boxes, and are no functions of real numbers in any useful sense.
not_differentiable("Bitcast", "DrawBoundingBoxes", "DrawBoundingBoxesV2")


@register_gradient(
    "Identity",
    "RefIdentity",
    "Snapshot",
    "DeepCopy",
    "EnsureShape",
    "GuaranteeConst",
    "PlaceholderWithDefault",
    "DebugGradientIdentity",
    "Print",
    "XlaSharding",
    "QuantizeAndDequantizeV2",
    "QuantizeAndDequantizeV3",
    "ReadVariableOp",  # The gradient of a handle is that of the value behind it.
)
def _identity(op: Operation, grad: Output) -> Grads:
    return first_only(op, grad)


@register_gradient("IdentityN", zeros=False)
def _identity_n(op: Operation, *grads: Output | None) -> Grads:
    return grads


@register_gradient("CheckNumerics", "CheckNumericsV2")
def _check_numerics(op: Operation, grad: Output) -> Output:
    return op.graph.op(op.type, grad, f"in the gradient of: {op.get_attr('message')}")[0]


@register_gradient("PreventGradient")
def _prevent(op: Operation, grad: Output) -> Output:
    raise refusal(op, f"the graph forbids it. {op.get_attr('message')}".strip())


@register_gradient("Cast")
def _cast(op: Operation, grad: Output) -> Output:
    dtype = op.inputs[0].dtype
    return cast(grad if dtype.is_complex else real(grad), dtype)


# Training needs a slope, so the gradient passes straight through simulated quantization.
@register_gradient(
    "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"
)
def _fake_quant(op: Operation, grad: Output) -> Grads:
    names = ("num_bits", "narrow_range") + (("min", "max") if op.type.endswith("Args") else ())
    return op.graph.op(f"{op.type}Gradient", grad, *op.inputs, **attrs(op, *names)).outputs


@register_gradient("QuantizeAndDequantizeV4")
def _clipped(op: Operation, grad: Output) -> Grads:
    if not op.get_attr("range_given"):  # The range is then the input's own, and clips nothing.
        return first_only(op, grad)
    return op.graph.op("QuantizeAndDequantizeV4Grad", grad, *op.inputs, **attrs(op, "axis")).outputs
