"""What the rules share. Each helper answers in Python where it can, and adds ops where not."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from tfc.arrays.sizes import is_static, rank_of, shape_of
from tfc.errors import GradientError
from tfc.graph import internals
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes
from tfc.handles.dtypes import DType

# An error in place of a gradient is raised only if that gradient is needed.
Grads: TypeAlias = Sequence[Output | GradientError | None]


def attrs(op: Operation, *names: str) -> dict[str, Any]:
    """Return some attributes of `op` as keywords for a related op."""
    return {name: op.get_attr(name) for name in names}


def first_only(op: Operation, grad: Output) -> Grads:
    """Return `grad` for the first input of `op`, and None for the rest."""
    return [grad] + [None] * (len(op.inputs) - 1)


def refusal(op: Operation, reason: str) -> GradientError:
    """Return the error for a form of `op` that its rule does not cover."""
    return GradientError(f"cannot build the gradient of {op.type} ({op.name!r}): {reason}")


def known(x: Output) -> Any:
    """Return the value of `x` as Python numbers, or None if it is known only at run time."""
    value = (
        x.operation.get_attr("value")
        if x.operation.type == "Const"
        else internals.constant_value(x)
    )
    return None if value is None else value.tolist()


def integers(x: Output) -> Any:
    """Return an integer tensor as Python numbers if it is known, else as int32."""
    value = known(x)
    return cast(x, dtypes.int32) if value is None else value


def cast(x: Output, dtype: DType) -> Output:
    return x if x.dtype is dtype else x.graph.cast(x, dtype)


def conj(x: Output) -> Output:
    return x.graph.conj(x) if x.dtype.is_complex else x


def real_type(dtype: DType) -> DType:
    return {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}.get(dtype, dtype)


def real(x: Output) -> Output:
    return x.graph.real(x, Tout=real_type(x.dtype)) if x.dtype.is_complex else x


def total(terms: Iterable[Output | None]) -> Output | None:
    """Add up the terms that are there."""
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def where(mask: Output, grad: Output) -> Output:
    """Keep `grad` where `mask` holds. Unlike a product, this also drops inf and NaN."""
    return grad.graph.select_v2(mask, grad, 0)


def keep_rows(mask: Output, x: Output) -> Output:
    """Zero `x` where `mask`, which spans its leading axes, is false."""
    g = x.graph
    shape = g.concat_v2([shape_of(mask), g.fill([rank_of(x) - rank_of(mask)], 1)], 0)
    return where(g.reshape(mask, shape), x)


def sum_all(x: Output) -> Output:
    return x.graph.sum(x.graph.reshape(x, [-1]), 0)


def zeros_like(x: Output) -> Output:
    return x.graph.fill(shape_of(x), x.graph.constant(0, x.dtype))


def reshape_like(grad: Output, x: Output) -> Output:
    shape = x.shape
    # One unknown size follows from the others, so `x` need not be kept for its shape.
    if shape is not None and shape.count(None) == 1 and 0 not in shape:
        return x.graph.reshape(grad, [-1 if size is None else size for size in shape])
    if is_static(x) and grad.shape == shape:
        return grad
    return x.graph.reshape(grad, shape_of(x))
