"""Large initial values as ops. libtensorflow holds a constant a dozen times over."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.handles import dtypes
from tfc.handles.dtypes import DType

if TYPE_CHECKING:
    from tfc.graph.graph import Graph
    from tfc.graph.operation import Output

LEAST_ELEMENTS = 2**18
_FILLED = (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64, dtypes.int64)


class Recipe:
    """An array that ops can make."""

    dtype: np.dtype[Any]

    def as_ops(self, graph: Graph) -> Output | None:
        """Add the ops, or return None if the array may no longer hold what they give."""
        raise NotImplementedError


def as_ops(graph: Graph, value: object, dtype: DType | None) -> Output | None:
    """Return ops that give `value`, if it is large and a recipe or one number throughout."""
    if isinstance(value, Recipe):
        return value.as_ops(graph) if dtype is None or dtype.numpy == value.dtype else None
    if type(value) is not np.ndarray or value.size < LEAST_ELEMENTS:
        return None
    if value.dtype not in [each.numpy for each in _FILLED]:
        return None
    bits = value.view(f"u{value.itemsize}")  # As numbers, 0.0 would equal -0.0.
    if bits.flat[0] != bits.flat[-1] or bits.min() != bits.max():
        return None
    return graph.fill(list(value.shape), graph.constant(np.asarray(value.flat[0]), dtype))
