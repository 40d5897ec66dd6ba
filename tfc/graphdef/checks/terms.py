"""Arithmetic on integers and truths, some of which only a run can tell.

What is known is computed at once. The rest comes back as a `Term`: the ops that would compute it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType

ABSENT = -1  # An item past the end of a vector, such as the size of an axis that is not there.


class Read(NamedTuple):
    """One of the checked node's own inputs."""

    tensor: Any
    dtype: DType


class Term(NamedTuple):
    """An op on terms, `Read`s and constants. Equal terms are computed once."""

    op: str
    inputs: tuple[Any, ...]
    attributes: tuple[tuple[str, Any], ...]


_AT_ONCE: dict[str, Callable[[Any, Any], Any]] = {
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
}
_REDUCTIONS: dict[str, Callable[[Any], Any]] = {"Sum": np.sum, "Prod": np.prod, "All": np.all}


def _term(op: str, *inputs: Any, **attributes: Any) -> Term:
    hashable = (tuple(x.tolist()) if isinstance(x, np.ndarray) else x for x in inputs)
    return Term(op, tuple(hashable), tuple(attributes.items()))


def _disguised(read: Read) -> Term:
    """Return an input with a new first axis, and a shape that the graph optimiser cannot infer.

    It takes every op to be valid, so it would infer what the op needs, and fold the guard away.
    """
    zero = _term("Cast", 0, SrcT=dtypes.int64, DstT=dtypes.float32)
    unfoldable = _term("CheckNumerics", zero, T=dtypes.float32, message="")
    axis = _term("Cast", unfoldable, SrcT=dtypes.float32, DstT=dtypes.int32)
    return _term("ExpandDims", read, axis, T=read.dtype, Tdim=dtypes.int32)


def shape_of(read: Read) -> Any:
    """Return the shape of an input, or of the variable that it names."""
    if read.dtype is dtypes.resource:
        return _term("VariableShape", read, out_type=dtypes.int64)
    integer = dtypes.int64
    if read.dtype is dtypes.variant:  # It cannot be given an axis.
        return _term("Shape", read, T=read.dtype, out_type=integer)
    shape = _term("Shape", _disguised(read), T=read.dtype, out_type=integer)
    return sliced(shape, 1, None, None)


def values_of(read: Read) -> Term:
    """Return the elements of an input as a vector."""
    cast = _term("Cast", _disguised(read), SrcT=read.dtype, DstT=dtypes.int64)
    return _term("Reshape", cast, (-1,), T=dtypes.int64, Tshape=dtypes.int64)


def rows_of(matrix: Read, dtype: DType) -> Term:
    """Return the number of rows of a CSR sparse matrix, which no shape tells."""
    first = _term("Cast", 0, SrcT=dtypes.int64, DstT=dtypes.int32)
    pointers = _term("CSRSparseMatrixComponents", matrix, first, type=dtype)
    count = _term("Size", pointers, T=dtypes.int32, out_type=dtypes.int64)
    return _term("Sub", count, 1, T=dtypes.int64)


def invertible(matrices: Read, value: Array | None) -> Any:
    """Whether complex matrices are so far from singular that no rounding makes them so.

    Their singular values must also have squares that neither overflow nor vanish.
    """
    dtype = matrices.dtype
    real = dtypes.float32 if dtype is dtypes.complex64 else dtypes.float64
    limits = np.finfo(real.numpy)
    ratio = 2 ** int(limits.nmant - 1)
    if value is not None:
        if not value.size or not np.isfinite(value).all():
            return not value.size
        singular = np.linalg.svd(value.astype(complex), compute_uv=False)
        floor = np.maximum(singular.max(-1) / ratio, np.sqrt(limits.tiny))
        return bool(np.all(singular.min(-1) > floor) and singular.max() < np.sqrt(limits.max))
    sizes = _term("Real", _term("Svd", matrices, compute_uv=False, T=dtype), T=dtype, Tout=real)
    squares = _term("Square", sizes, T=real)
    least, most = (_term(op, squares, -1, T=real, Tidx=dtypes.int64) for op in ("Min", "Max"))
    divisor = _term("Square", _term("Cast", ratio, SrcT=dtypes.int64, DstT=real), T=real)
    each = _term("Greater", least, _term("RealDiv", most, divisor, T=real), T=real)
    return reduced("All", _term("Reshape", each, (-1,), T=dtypes.bool_, Tshape=dtypes.int64))


def binary(op: str, left: Any, right: Any) -> Any:
    """Apply an arithmetic or comparing op."""
    if isinstance(left, Term) or isinstance(right, Term):
        return _term(op, left, right, T=dtypes.int64)
    return _AT_ONCE[op](left, right)


def logical(op: str, left: Any, right: Callable[[], Any]) -> Any:
    """Apply "LogicalAnd" or "LogicalOr". `right` is not called if `left` decides."""
    decisive = op == "LogicalOr"
    if not isinstance(left, Term):
        return decisive if bool(left) is decisive else right()
    if isinstance(other := right(), Term):
        return _term(op, left, other)
    return decisive if bool(other) is decisive else left


def reduced(op: str, vector: Any) -> Any:
    """Apply "Sum", "Prod" or "All" to a vector."""
    if not isinstance(vector, Term):
        return _REDUCTIONS[op](vector).item()
    types = {} if op == "All" else {"T": dtypes.int64}
    return _term(op, vector, 0, Tidx=dtypes.int64, **types)


def length(vector: Any) -> Any:
    """Return the number of items of a vector."""
    if isinstance(vector, Term):
        return _term("Size", vector, T=dtypes.int64, out_type=dtypes.int64)
    return len(vector)


def item(vector: Any, index: int) -> Any:
    """Return an item of a vector, or `ABSENT`. It never fails, since a run takes no short cut."""
    if not isinstance(vector, Term):
        found = vector[index] if -len(vector) <= index < len(vector) else ABSENT
        return found.item() if isinstance(found, np.generic) else found
    padding = (ABSENT,) * (abs(index) + 1)
    padded = _joined(vector, padding) if index >= 0 else _joined(padding, vector)
    bounds = (index,), (index + 1,), (1,)
    integer = dtypes.int64
    return _term("StridedSlice", padded, *bounds, T=integer, Index=integer, shrink_axis_mask=1)


def sliced(vector: Any, start: int | None, stop: int | None, step: int | None) -> Any:
    """Return `vector[start:stop:step]`, for a positive step."""
    if not isinstance(vector, Term):
        return vector[start:stop:step]
    bounds, integer = ((start or 0,), (stop or 0,), (step or 1,)), dtypes.int64
    to_end = int(stop is None)
    return _term("StridedSlice", vector, *bounds, T=integer, Index=integer, end_mask=to_end)


def same(left: Any, right: Any) -> Any:
    """Whether two shapes are equal."""
    if not (isinstance(left, Term) or isinstance(right, Term)):
        return np.array_equal(left, right)
    # Joined both ways round they have one length, so that nothing is broadcast.
    one, other = _joined(left, (ABSENT,), right), _joined(right, (ABSENT,), left)
    return reduced("All", binary("Equal", one, other))


def _joined(*vectors: Any) -> Term:
    return _term("ConcatV2", *vectors, 0, N=len(vectors), T=dtypes.int64, Tidx=dtypes.int64)
