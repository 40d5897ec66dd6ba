"""Settings that are either a number or a scalar of the graph."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, TypeAlias

from tfc.errors import InvalidArgumentError
from tfc.graph.operation import Output
from tfc.graph.symbolic import Symbolic
from tfc.handles.dtypes import DType
from tfc.handles.shapes import shape_text

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

Scalar: TypeAlias = float | Symbolic


def checked(name: str, value: Scalar, *, positive: bool = False, below: float = math.inf) -> Scalar:
    """Return `value` if it is a scalar tensor, or a number from 0 up to `below`."""
    if isinstance(value, Symbolic):
        if value.shape not in (None, ()):
            raise InvalidArgumentError(f"{name} must be a scalar, got {shape_text(value.shape)}")
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is a number or a scalar tensor, got {value!r}")
    number = float(value)
    if not 0 <= number < below or (positive and not number):
        least = "above 0" if positive else "at least 0"
        most = "finite" if below == math.inf else f"below {below:g}"
        raise InvalidArgumentError(f"{name} must be {least} and {most}, got {value!r}")
    return number


def as_tensor(graph: Graph, value: Scalar, dtype: DType) -> Output:
    """Return `value` as a tensor of `dtype`, since one setting serves weights of any dtype."""
    if isinstance(value, Symbolic) and value.dtype != dtype:
        return graph.cast(value, dtype)
    return graph.convert(value, dtype)
