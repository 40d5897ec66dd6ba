"""TensorFlow's functions that make new tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.ops import shared
from tfc.formats.keras.layers.ops.calling import Function, alike, cast, either, lists, op
from tfc.formats.keras.layers.shaping import shape_of
from tfc.graph.operation import Output
from tfc.handles import dtypes


def _one_hot(
    indices: Output,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
) -> Output:
    given = [value for value in (on_value, off_value) if value is not None]
    dtype = dtype or (alike(*given, beside=indices)[0].dtype if given else dtypes.float32)
    on, off = (
        cast(indices.graph.convert(value), dtype)
        for value in (either(on_value, 1), either(off_value, 0))
    )
    return indices.graph.one_hot(indices, depth, on, off, axis=either(axis, -1))


def _sequence_mask(lengths: Output, maxlen: Any = None, dtype: Any = "bool") -> Output:
    graph, lengths = lengths.graph, cast(lengths, dtypes.int32)
    if maxlen is None:
        maxlen = graph.maximum(shared.reduction("Max")(lengths), 0)
    return cast(
        graph.range(0, cast(graph.convert(maxlen), dtypes.int32), 1) < lengths[..., None], dtype
    )


def _range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Output:
    bounds = alike(*((0, start) if limit is None else (start, limit)), delta)
    return bounds[0].graph.range(*(cast(bound, dtype) for bound in bounds))


def _fill(value: int) -> Function:
    return lambda shape, dtype="float32", *, layout=None, layer: layer.graph.fill(
        lists(shape), cast(layer.graph.constant(value), dtype)
    )


def _like(op_type: str) -> Function:
    return lambda x, dtype=None, *, optimize=True, layout=None: cast(op(op_type)(x), dtype)


def _constant(
    value: Any, dtype: Any = None, shape: Any = None, *, verify_shape: bool = False, layer: Layer
) -> Output:
    x = layer.graph.constant(value if isinstance(value, np.ndarray) else lists(value), dtype)
    if shape is None:
        return x
    is_single = math.prod(size or 0 for size in shape_of(x)) == 1
    return x.graph.fill(shape, x.graph.reshape(x, [])) if is_single else x.graph.reshape(x, shape)


def _draw(op_type: str, shape: Any, dtype: Any, layer: Layer) -> Output:
    if not dtypes.as_dtype(dtype).is_floating:
        raise ValueError(f"tfc draws floating-point numbers only, not {dtype}")
    return layer.graph.op(op_type, lists(shape), dtype=dtype)[0]


def _normal(op_type: str) -> Function:
    return lambda shape, mean=0.0, stddev=1.0, dtype="float32", seed=None, *, layer: (
        _draw(op_type, shape, dtype, layer) * stddev + mean
    )


def _uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = "float32",
    seed: Any = None,
    *,
    layer: Layer,
) -> Any:
    return _draw("RandomUniform", shape, dtype, layer) * (either(maxval, 1) - minval) + minval


FUNCTIONS: dict[str, Function] = {
    "zeros": _fill(0),
    "ones": _fill(1),
    "fill": lambda dims, value, *, layout=None, layer: layer.graph.fill(lists(dims), value),
    "zeros_like": _like("ZerosLike"),
    "ones_like": _like("OnesLike"),
    "range": _range,
    "one_hot": _one_hot,
    "sequence_mask": _sequence_mask,
    "constant": _constant,
    "random.normal": _normal("RandomStandardNormal"),
    "random.truncated_normal": _normal("TruncatedNormal"),
    "random.uniform": _uniform,
}
