"""Matrix products and Einsum."""

from __future__ import annotations

from tfc.arrays.sizes import dim, shape_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.broadcasting import unbroadcast
from tfc.graph.gradients.rules.common import Grads, cast, conj
from tfc.graph.operation import Operation, Output


@register_gradient("MatMul", "SparseMatMul")
def _mat_mul(op: Operation, grad: Output) -> Grads:
    g, inputs = op.graph, op.inputs
    a, b = (conj(cast(x, grad.dtype)) for x in inputs)
    turn_a, turn_b = op.get_attr("transpose_a"), op.get_attr("transpose_b")
    if turn_a:
        da = g.mat_mul(b, grad, transpose_a=turn_b, transpose_b=True)
    elif not turn_b and _is_short(grad, b):
        # Packing a large transposed operand takes Eigen longer than the product itself.
        da = g.transpose(g.mat_mul(b, grad, transpose_b=True), [1, 0])
    else:
        da = g.mat_mul(grad, b, transpose_b=not turn_b)
    if turn_b:
        db = g.mat_mul(grad, a, transpose_a=True, transpose_b=turn_a)
    else:
        db = g.mat_mul(a, grad, transpose_a=not turn_a)
    return cast(da, inputs[0].dtype), cast(db, inputs[1].dtype)


def _is_short(grad: Output, weights: Output) -> bool:
    """Whether `grad` is known to have far fewer rows than a large matrix of weights."""
    rows, (height, width) = (grad.shape or (None,))[0], weights.shape or (None, None)
    return bool(rows and height and width and 2 * rows <= height and height * width >= 2**16)


@register_gradient("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_mat_mul(op: Operation, grad: Output) -> Grads:
    g, inputs = op.graph, op.inputs
    a, b = (cast(x, grad.dtype) for x in inputs)
    turn_a, turn_b = op.get_attr("adj_x"), op.get_attr("adj_y")
    if turn_a:
        da = g.batch_mat_mul_v2(b, grad, adj_x=turn_b, adj_y=True)
    else:
        da = g.batch_mat_mul_v2(grad, b, adj_y=not turn_b)
    left, right, others = a, grad, [a]
    if len(b.shape or ()) == 2 and not turn_a:
        # One matrix for the whole batch: a tall product does the sum over the batch too.
        left, right, others = _rows(a), _rows(grad), []
    if turn_b:
        db = g.batch_mat_mul_v2(right, left, adj_x=True, adj_y=turn_a)
    else:
        db = g.batch_mat_mul_v2(left, right, adj_x=not turn_a)
    if op.type != "BatchMatMul":
        da, db = unbroadcast(da, a, b, core=2), unbroadcast(db, b, *others, core=2)
    return cast(da, inputs[0].dtype), cast(db, inputs[1].dtype)


def _rows(x: Output) -> Output:
    g, width = x.graph, dim(x, -1)
    height = -1 if isinstance(width, int) and width else g.prod(shape_of(x)[:-1], 0)
    return g.reshape(x, [height, width])


@register_gradient("SparseTensorDenseMatMul")
def _sparse_dense(op: Operation, grad: Output) -> Grads:
    g, (indices, values, shape, b) = op.graph, op.inputs
    turn_a, turn_b = op.get_attr("adjoint_a"), op.get_attr("adjoint_b")
    db = g.sparse_tensor_dense_mat_mul(indices, values, shape, grad, adjoint_a=not turn_a)
    rows, inner = indices[:, int(turn_a)], indices[:, int(not turn_a)]
    factors = g.gather_v2(g.transpose(b, [1, 0]) if turn_b else conj(b), inner, 0)
    da = g.sum(g.gather_v2(grad, rows, 0) * factors, 1)
    db = conj(g.transpose(db, [1, 0])) if turn_b else db
    return None, conj(da) if turn_a else da, None, db


@register_gradient("Einsum")
def _einsum(op: Operation, grad: Output) -> Grads:
    left, result = op.get_attr("equation").replace(" ", "").split("->")
    operands = list(zip(left.split(","), op.inputs, strict=True))
    return [
        _einsum_operand(op, *operands[i], [(result, grad)], operands[:i] + operands[i + 1 :])
        for i in range(len(operands))
    ]


_Labelled = list[tuple[str, Output]]


def _einsum_operand(
    op: Operation, labels: str, x: Output, result: _Labelled, others: _Labelled
) -> Output:
    """Contract the gradient with the other operand, which leaves the labels of `x`."""
    g = op.graph
    sources = result + [(text, conj(other)) for text, other in others]
    present = set("".join(text for text, _ in sources))
    head, dots, tail = labels.partition("...")
    axes = {label: axis for axis, label in enumerate(head)}
    axes.update({label: axis - len(tail) for axis, label in enumerate(tail)})
    # The ellipsis goes first, where broadcasting can be undone as for a batch of matrices.
    batch = "..." if "." in present else ""
    kept = "".join(label for label in axes if label in present)
    equation = ",".join(text for text, _ in sources) + "->" + batch + kept
    grad = g.einsum([tensor for _, tensor in sources], equation)
    grad = _unbroadcast_batch(grad, labels, x, others)
    # A label that only `x` has was summed over, so every position along it gets the same.
    for label in sorted(axes.keys() - present):
        ones = g.fill([dim(x, axes[label])], g.constant(1, x.dtype))
        grad = g.einsum([grad, ones], f"{dots}{kept},{label}->{dots}{kept}{label}")
        kept += label
    # A repeated label in the result puts the values on a diagonal.
    return grad if labels == dots + kept else g.einsum([grad], f"{dots}{kept}->{labels}")


def _unbroadcast_batch(grad: Output, labels: str, x: Output, others: _Labelled) -> Output:
    """Sum the leading axes of `grad` down to those that the ellipsis stands for in `x`."""
    if not others or "..." not in others[0][0]:
        return grad
    g, (other_labels, other) = x.graph, others[0]
    shape, other_shape = x.shape, other.shape
    if shape is not None and other_shape is not None:
        batch, other_batch = shape[_ellipsis(labels)], other_shape[_ellipsis(other_labels)]
        added = max(len(other_batch) - len(batch), 0)
        if all(size not in (None, 1) for size in batch[len(batch) - len(other_batch) + added :]):
            return g.sum(grad, list(range(added))) if added else grad
    own, theirs = shape_of(x)[_ellipsis(labels)], shape_of(other)[_ellipsis(other_labels)]
    summed = g.sum(grad, g.broadcast_gradient_args(own, theirs).r0)
    rest = g.shape(grad)[g.maximum(g.size(own), g.size(theirs)) :]
    return g.reshape(summed, g.concat_v2([own, rest], 0))


def _ellipsis(labels: str) -> slice:
    head, dots, tail = labels.partition("...")
    return slice(len(head), -len(tail) or None) if dots else slice(0, 0)
