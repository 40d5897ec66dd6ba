"""Ops that move or repeat elements: their gradient moves them back, or adds the copies up."""

from __future__ import annotations

from tfc.arrays.sizes import rank_of, shape_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.broadcasting import unbroadcast
from tfc.graph.gradients.rules.common import (
    Grads,
    attrs,
    cast,
    first_only,
    integers,
    reshape_like,
    sum_all,
)
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes

# Each op's inverse, which takes the same further inputs, and the attributes that they share.
_INVERSES = {
    "Reverse": ("Reverse", ()),
    "ReverseV2": ("ReverseV2", ()),
    "ReverseSequence": ("ReverseSequence", ("seq_dim", "batch_dim")),
    "SpaceToDepth": ("DepthToSpace", ("block_size", "data_format")),
    "DepthToSpace": ("SpaceToDepth", ("block_size", "data_format")),
    "SpaceToBatch": ("BatchToSpace", ("block_size",)),
    "BatchToSpace": ("SpaceToBatch", ("block_size",)),
    "SpaceToBatchND": ("BatchToSpaceND", ()),
    "BatchToSpaceND": ("SpaceToBatchND", ()),
    "MirrorPad": ("MirrorPadGrad", ("mode",)),
    "MirrorPadGrad": ("MirrorPad", ("mode",)),
    "MatrixBandPart": ("MatrixBandPart", ()),
    "MatrixDiag": ("MatrixDiagPart", ()),
    "Diag": ("DiagPart", ()),
    "DiagPart": ("Diag", ()),
}


@register_gradient(*_INVERSES)
def _inverse(op: Operation, grad: Output) -> Grads:
    op_type, names = _INVERSES[op.type]
    return first_only(op, op.graph.op(op_type, grad, *op.inputs[1:], **attrs(op, *names))[0])


@register_gradient("Reshape", "Squeeze", "ExpandDims")
def _reshape(op: Operation, grad: Output) -> Grads:
    return first_only(op, reshape_like(grad, op.inputs[0]))


@register_gradient("Transpose", "ConjugateTranspose")
def _transpose(op: Operation, grad: Output) -> Grads:
    g, order = op.graph, integers(op.inputs[1])
    if isinstance(order, list):
        back = sorted(range(len(order)), key=lambda position: order[position] % len(order))
        return g.op(op.type, grad, g.constant(back, dtypes.int32))[0], None
    return g.op(op.type, grad, g.invert_permutation(order % g.size(order)))[0], None


@register_gradient("Roll")
def _roll(op: Operation, grad: Output) -> Grads:
    _, shift, axis = op.inputs
    return op.graph.roll(grad, -shift, axis), None, None


@register_gradient("BroadcastTo")
def _broadcast_to(op: Operation, grad: Output) -> Grads:
    return unbroadcast(grad, op.inputs[0], op[0]), None


@register_gradient("Fill")
def _fill(op: Operation, grad: Output) -> Grads:
    return None, reshape_like(sum_all(grad), op.inputs[1])


@register_gradient("Tile")
def _tile(op: Operation, grad: Output) -> Grads:
    g, (x, multiples) = op.graph, op.inputs
    # Each axis becomes (copy, position), and the copies are added up.
    pairs = g.pack([cast(multiples, dtypes.int32), shape_of(x)], axis=1)
    return g.sum(g.reshape(grad, g.reshape(pairs, [-1])), g.range(0, 2 * rank_of(x), 2)), None


@register_gradient("LinSpace")
def _lin_space(op: Operation, grad: Output) -> Grads:
    g = op.graph
    share = g.lin_space(g.constant(0, grad.dtype), 1, op.inputs[2])
    return g.sum(grad * (1 - share), 0), g.sum(grad * share, 0), None


@register_gradient("Range")
def _range(op: Operation, grad: Output) -> Grads:
    steps = cast(op.graph.range(0, op.graph.size(grad), 1), grad.dtype)
    return sum_all(grad), None, sum_all(grad * steps)


@register_gradient("OneHot")
def _one_hot(op: Operation, grad: Output) -> Grads:
    g, (indices, depth, _, _) = op.graph, op.inputs
    hot = g.one_hot(indices, depth, g.constant(1, grad.dtype), 0, axis=op.get_attr("axis"))
    return None, None, sum_all(grad * hot), sum_all(grad * (1 - hot))
