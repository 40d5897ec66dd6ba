"""Diagonals, inverses, solvers and factorisations of batches of matrices."""

from __future__ import annotations

from typing import Any

from tfc.arrays.sizes import dim, rank_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.broadcasting import unbroadcast
from tfc.graph.gradients.rules.common import Grads, attrs, cast, conj, real, refusal, sum_all
from tfc.graph.operation import Operation, Output


def _adjoint(x: Output) -> Output:
    g, rank = x.graph, rank_of(x)
    order = g.concat_v2([g.range(0, rank - 2, 1), [rank - 1, rank - 2]], 0)
    return conj(g.transpose(x, order))


def _lower(x: Output) -> Output:
    return x.graph.matrix_band_part(x, -1, 0)


def _half_lower(x: Output) -> Output:
    """Return the lower triangle with half the diagonal: this plus its adjoint mirrors `x`."""
    return _lower(x) - x.graph.matrix_band_part(x, 0, 0) / 2


def _real_part(x: Output) -> Output:
    return cast(real(x), x.dtype)


def _gaps(values: Output) -> Output:
    return values[..., None, :] - values[..., :, None]


def _alignment(op: Operation) -> dict[str, Any]:
    return attrs(op, "align") if op.type.endswith("V3") else {"align": "LEFT_LEFT"}


def _band(op: Operation, position: int) -> Any:
    return op.inputs[position] if op.type.endswith(("V2", "V3")) else 0


def _placed(op: Operation, diagonals: Output, band: Any) -> Output:
    """Put diagonals into zeros of the shape of the op's first input."""
    rows, columns = (dim(op.inputs[0], axis) for axis in (-2, -1))
    return op.graph.matrix_diag_v3(diagonals, band, rows, columns, 0, **_alignment(op))


@register_gradient("MatrixDiagV2", "MatrixDiagV3")
def _diag(op: Operation, grad: Output) -> Grads:
    picked = op.graph.matrix_diag_part_v3(grad, _band(op, 1), 0, **_alignment(op))
    return picked, None, None, None, sum_all(grad) - sum_all(picked)


@register_gradient("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def _diag_part(op: Operation, grad: Output) -> Grads:
    placed = _placed(op, grad, _band(op, 1))
    if op.type == "MatrixDiagPart":
        return [placed]
    return placed, None, sum_all(grad) - sum_all(placed)


@register_gradient("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def _set_diag(op: Operation, grad: Output) -> Grads:
    g, band = op.graph, _band(op, 2)
    picked = g.matrix_diag_part_v3(grad, band, 0, **_alignment(op))
    return [grad - _placed(op, picked, band), picked, None][: len(op.inputs)]


@register_gradient("MatrixInverse")
def _inverse(op: Operation, grad: Output) -> Output:
    product = op.graph.batch_mat_mul_v2
    found = -product(op[0], product(grad, op[0], adj_y=True), adj_x=True)
    return _adjoint(found) if op.get_attr("adjoint") else found


def _through_log_determinant(op: Operation, grad: Output) -> Output:
    return grad[..., None, None] * op.graph.matrix_inverse(op.inputs[0], adjoint=True)


@register_gradient("MatrixDeterminant")
def _determinant(op: Operation, grad: Output) -> Output:
    return _through_log_determinant(op, grad * conj(op[0]))


@register_gradient("LogMatrixDeterminant")
def _log_determinant(op: Operation, by_sign: Output, grad: Output) -> Output:
    if grad.dtype.is_complex:  # The sign then holds the imaginary part of the logarithm.
        turn = by_sign * conj(op[0])
        grad = _real_part(grad) + turn - _real_part(turn)
    return _through_log_determinant(op, grad)


@register_gradient("MatrixSolve", "MatrixTriangularSolve")
def _solve(op: Operation, grad: Output) -> Grads:
    g, (a, b), adjoint = op.graph, op.inputs, op.get_attr("adjoint")
    options = {} if op.type == "MatrixSolve" else attrs(op, "lower")
    by_b = g.op(op.type, a, grad, adjoint=not adjoint, **options)[0]
    left, right = (op[0], by_b) if adjoint else (by_b, op[0])
    by_a = -g.batch_mat_mul_v2(left, right, adj_y=True)
    if not options:
        return by_a, by_b
    by_a = _lower(by_a) if options["lower"] else g.matrix_band_part(by_a, 0, -1)
    return unbroadcast(by_a, a, b, core=2), unbroadcast(by_b, b, a, core=2)


@register_gradient("Cholesky")
def _cholesky(op: Operation, grad: Output) -> Output:
    g, factor = op.graph, op[0]
    middle = _half_lower(g.batch_mat_mul_v2(factor, grad, adj_x=True))
    half = g.matrix_triangular_solve(factor, middle + _adjoint(middle), adjoint=True)
    return g.matrix_triangular_solve(factor, _adjoint(half), adjoint=True) / 2


@register_gradient("SelfAdjointEigV2")
def _eigh(op: Operation, by_values: Output, by_vectors: Output) -> Output:
    g, (values, vectors) = op.graph, op
    middle = g.matrix_diag(_real_part(by_values))
    if op.get_attr("compute_v"):
        turn = g.batch_mat_mul_v2(vectors, by_vectors, adj_x=True)
        middle += g.div_no_nan(turn, _gaps(values))
    else:
        vectors = g.self_adjoint_eig_v2(op.inputs[0]).v
    found = g.batch_mat_mul_v2(g.batch_mat_mul_v2(vectors, middle), vectors, adj_y=True)
    return _half_lower(found + _adjoint(found))


def _static_sides(x: Output) -> tuple[int, int] | None:
    rows, columns = (x.shape or (None, None))[-2:]
    return None if rows is None or columns is None else (rows, columns)


_NOT_UNIQUE = "the extra columns of full_matrices=True are not unique; use full_matrices=False"


@register_gradient("Qr")
def _qr(op: Operation, by_q: Output, by_r: Output) -> Output:
    g, (a,), (q, r) = op.graph, op.inputs, op
    sides, product = _static_sides(a), g.batch_mat_mul_v2
    if op.get_attr("full_matrices") and not (sides and sides[0] <= sides[1]):
        raise refusal(op, _NOT_UNIQUE)
    # The columns of a wide matrix beyond its square part are just rotated by q.
    side = dim(q, -1)
    square, by_square, by_rest = r[..., :side], by_r[..., :side], by_r[..., side:]
    by_q += product(a[..., side:], by_rest, adj_y=True)
    middle = _half_lower(product(square, by_square, adj_y=True) - product(by_q, q, adj_x=True))
    right = by_q + product(q, middle + _adjoint(middle))
    found = _adjoint(g.matrix_triangular_solve(square, _adjoint(right), lower=False))
    return g.concat_v2([found, product(q, by_rest)], -1)


@register_gradient("Svd", zeros=False)
def _svd(op: Operation, by_s: Output | None, by_u: Output | None, by_v: Output | None) -> Output:
    g, (a,) = op.graph, op.inputs
    sides, product = _static_sides(a), g.batch_mat_mul_v2
    has_vectors = op.get_attr("compute_uv")
    is_thin = not op.get_attr("full_matrices") or (sides and sides[0] == sides[1])
    s, u, v = op.outputs if has_vectors and is_thin else g.svd(a)
    middle = g.matrix_diag(g.zeros_like(s) if by_s is None else _real_part(by_s))
    if not has_vectors or (by_u is None and by_v is None):
        return product(product(u, middle), v, adj_y=True)
    if not is_thin:
        raise refusal(op, _NOT_UNIQUE)
    by_u = g.zeros_like(u) if by_u is None else by_u
    by_v = g.zeros_like(v) if by_v is None else by_v
    turn_u, turn_v = product(u, by_u, adj_x=True), product(v, by_v, adj_x=True)
    skew_u, skew_v = turn_u - _adjoint(turn_u), turn_v - _adjoint(turn_v)
    row, column = s[..., None, :], s[..., :, None]
    middle += g.div_no_nan(skew_u * row + column * skew_v, _gaps(g.square(s)))
    if a.dtype.is_complex:
        middle += g.div_no_nan(g.matrix_band_part(skew_u, 0, 0), 2 * row)
    # In a matrix that is not square, the vectors can also leave the space that they span.
    left = product(u, middle) + g.div_no_nan(by_u - product(u, turn_u), row)
    right = g.div_no_nan(by_v - product(v, turn_v), row)
    return product(left, v, adj_y=True) + product(u, right, adj_y=True)
