"""The functions that left with TensorFlow 1, or before it."""

from __future__ import annotations

from typing import Any

from tfc.formats.keras.layers.ops import tensorflow_arrays, tensorflow_creation
from tfc.formats.keras.layers.ops.calling import Function, alike, cast
from tfc.graph.operation import Output

_TODAY = {**tensorflow_arrays.FUNCTIONS, **tensorflow_creation.FUNCTIONS}
_RENAMED = {
    "random_normal": "random.normal",
    "random_uniform": "random.uniform",
    "truncated_normal": "random.truncated_normal",
    "matrix_band_part": "band_part",
    "compat.v1.linalg.transpose": "matrix_transpose",
}
_CASTS = {"float": "float32", "double": "float64", "int32": "int32", "int64": "int64"}


def divide(x: Any, y: Any) -> Output:
    """Return Python 2's quotient, which floors integers."""
    x, y = alike(x, y)
    quotient: Output = x.graph.op("FloorDiv" if x.dtype.is_integer else "RealDiv", x, y)[0]
    return quotient


def _to(dtype: str) -> Function:
    return lambda x: cast(x, dtype)


FUNCTIONS: dict[str, Function] = {
    **{old: _TODAY[new] for old, new in _RENAMED.items()},
    **{f"to_{name}": _to(dtype) for name, dtype in _CASTS.items()},
    "div": divide,
}

# The names of TensorFlow 0.12, on which Keras 1 ran.
EARLIEST = {
    "mul": "multiply",
    "sub": "subtract",
    "neg": "negative",
    "pack": "stack",
    "unpack": "unstack",
    "batch_matmul": "matmul",
}
