"""Ops that hand a gradient on as it is, and those that end it."""

from __future__ import annotations

from tfc.graph.gradients.registry import not_differentiable, register_gradient
from tfc.graph.gradients.rules.common import Grads, cast, first_only, real, refusal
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
