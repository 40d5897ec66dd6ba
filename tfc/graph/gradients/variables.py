"""Gradients through variables. That of a handle is the gradient of the value behind it."""

from __future__ import annotations

from tfc.graph.gradients.registry import register_gradient
from tfc.graph.operation import Operation, Output


@register_gradient("ReadVariableOp")
def _read(op: Operation, grad: Output) -> Output:
    return grad
