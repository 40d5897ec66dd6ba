"""Matrix, vector and tensor products."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfc.arrays import elementwise, manipulation, reductions, sizes
from tfc.arrays.emitting import Array, emit
from tfc.arrays.promotion import array, common, operands, require
from tfc.arrays.typed import array_function, view_function
from tfc.errors import InvalidArgumentError
from tfc.handles.shapes import compatible, shape_text


def _mismatch(function: str, x1: Any, x2: Any) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{function} cannot multiply the shapes {shape_text(x1.shape)} and "
        f"{shape_text(x2.shape)}: the axes that it sums over must exist and have equal sizes"
    )


@array_function
def matmul(x1: Array, x2: Array, /) -> Array:
    """Return `x1 @ x2`. A vector is a row on the left and a column on the right."""
    (x1, x2), dtype = common(x1, x2)
    require(dtype, "biufc", "matmul")
    left, right = x1.shape, x2.shape
    if () in (left, right) or (left and right and not compatible(left[-1:], right[-2:][:1])):
        raise _mismatch("matmul", x1, x2)
    ranks = [None if shape is None else len(shape) for shape in (left, right)]
    if ranks[1] == 1:
        return matmul(x1, x2[:, None])[..., 0]
    if ranks[0] == 1:
        return matmul(x1[None], x2)[..., 0, :]
    return emit("MatMul" if ranks == [2, 2] else "BatchMatMulV2", x1, x2)


@view_function
def matrix_transpose(x: Array, /) -> Array:
    """Return `x` with its last two axes swapped."""
    x = array(x)
    if sizes.rank(x) < 2:
        raise InvalidArgumentError(f"a matrix has two axes or more, got {shape_text(x.shape)}")
    return manipulation.moveaxis(x, -1, -2)


@array_function
def tensordot(x1: Array, x2: Array, /, *, axes: int | Sequence[Any] = 2) -> Array:
    """Return sums of products over pairs of axes: two lists, or the last and first `axes` ones."""
    x1, x2 = operands(x1, x2)
    if not isinstance(axes, list | tuple):
        if (count := operator.index(axes)) < 0:  # type: ignore[arg-type]
            raise InvalidArgumentError(f"the number of axes cannot be negative, got {count}")
        axes = range(-count, 0), range(count)
    first, second = axes
    left, right = sizes.some_axes(first, sizes.rank(x1)), sizes.some_axes(second, sizes.rank(x2))
    if not compatible(tuple(x1.shape[at] for at in left), tuple(x2.shape[at] for at in right)):
        raise _mismatch("tensordot", x1, x2)
    a = manipulation.moveaxis(x1, left, range(-len(left), 0))
    b = manipulation.moveaxis(x2, right, range(len(right)))
    a_sizes, b_sizes, split = sizes.dims(a), sizes.dims(b), sizes.rank(a) - len(left)
    rows, columns = a_sizes[:split], b_sizes[len(right) :]
    a = sizes.reshaped(a, [sizes.product(rows), sizes.product(a_sizes[split:])])
    b = sizes.reshaped(b, [sizes.product(b_sizes[: len(right)]), sizes.product(columns)])
    return sizes.reshaped(matmul(a, b), rows + columns)


@array_function
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """Return the dot products along `axis`, with `x1` conjugated. The other axes broadcast."""
    x1, x2 = operands(x1, x2)
    a, b = (manipulation.moveaxis(item, axis, -1) for item in (x1, x2))
    if not compatible(a.shape[-1:], b.shape[-1:]):
        raise _mismatch("vecdot", x1, x2)
    if None in (a.shape[-1], b.shape[-1]):  # A product would broadcast a size of 1.
        return matmul(elementwise.conj(a)[..., np.newaxis, :], b[..., np.newaxis])[..., 0, 0]
    return reductions.sum(elementwise.conj(a) * b, axis=-1, dtype=a.dtype)
