"""Fused losses. Their second output is a gradient, which second derivatives pass through."""

from __future__ import annotations

from tfc.arrays.sizes import shape_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.activations import through_softmax
from tfc.graph.gradients.rules.broadcasting import fitted
from tfc.graph.gradients.rules.common import Grads, first_only, refusal, total
from tfc.graph.operation import Operation, Output


@register_gradient("L2Loss")
def _l2_loss(op: Operation, grad: Output) -> Output:
    return op.inputs[0] * grad


@register_gradient("SparseSoftmaxCrossEntropyWithLogits", zeros=False)
def _sparse_cross_entropy(op: Operation, grad: Output | None, second: Output | None) -> Grads:
    g = op.graph
    direct = None if grad is None else g.expand_dims(grad, -1) * op[1]
    curved = None if second is None else through_softmax(g.softmax(op.inputs[0]), second)
    return total([direct, curved]), None


@register_gradient("SoftmaxCrossEntropyWithLogits", zeros=False)
def _cross_entropy(op: Operation, grad: Output | None, second: Output | None) -> Grads:
    g = op.graph
    logits, labels = (_all_classes(x, op[1]) for x in op.inputs)
    by_logits, by_labels = [], []
    if grad is not None:
        grad = g.expand_dims(grad, -1)
        # The op gives softmax - labels, which is the slope only if each label row sums to 1.
        mass = g.sum(labels, -1, keep_dims=True)
        by_logits.append(grad * mass * op[1] + grad * (mass - 1) * labels)
        by_labels.append(-grad * g.log_softmax(logits))
    if second is not None:
        by_logits.append(through_softmax(g.softmax(logits), second))
        by_labels.append(-second)

    return fitted(op, total(by_logits), total(by_labels))


def _all_classes(x: Output, full: Output) -> Output:
    """Undo the op's own broadcasting, where that could have stretched the class axis."""
    shape = x.shape
    if shape and shape[-1] not in (None, 1):
        return x
    return x.graph.broadcast_to(x, shape_of(full))


@register_gradient("CTCLoss", zeros=False)
def _ctc_loss(op: Operation, grad: Output | None, second: Output | None) -> Grads:
    if grad is None or second is not None:
        raise refusal(op, "the fused kernel has no second derivative")
    return first_only(op, op.graph.expand_dims(grad, -1) * op[1])
