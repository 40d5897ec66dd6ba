"""Tensor values, between NumPy and the TensorProto message."""

from __future__ import annotations

import itertools
import math

import numpy as np

from tfc.capi import protos
from tfc.errors import InvalidArgumentError
from tfc.handles import dtypes, shapes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType

# Where a type's values are listed, and as what, if that is not `int_val`.
_FIELDS = {
    "float32": ("float_val", "f4"),
    "float64": ("double_val", "f8"),
    "float16": ("half_val", "u2"),
    "bfloat16": ("half_val", "u2"),
    "complex64": ("scomplex_val", "f4"),
    "complex128": ("dcomplex_val", "f8"),
    "int64": ("int64_val", "i8"),
    "uint32": ("uint32_val", "u4"),
    "uint64": ("uint64_val", "u8"),
    "bool": ("bool_val", "?"),
}


def size_of(tensor: protos.Message) -> int:
    """Return how many elements a TensorProto stands for."""
    return math.prod(dim.size for dim in tensor.tensor_shape.dim)


def to_array(tensor: protos.Message, content: memoryview | None = None) -> Array:
    """Return a TensorProto's value, read-only. Raises `InvalidArgumentError` if it has none.

    `content` is its `tensor_content`, which is then used where it lies.
    """
    dtype, shape = dtypes.from_code(tensor.dtype), [dim.size for dim in tensor.tensor_shape.dim]
    try:
        values, size = (
            _stored_values(tensor, dtype, content or tensor.tensor_content),
            math.prod(shape),
        )
        if min(shape, default=0) < 0 or tensor.tensor_shape.unknown_rank:
            raise ValueError("its shape is not fully known")
        if len(values) == 1:
            return np.broadcast_to(values.reshape(()), shape)
        if len(values) < size:  # The last value stands for the rest.
            values = np.concatenate([values, np.repeat(values[-1:], size - len(values))])
        return values[:size].reshape(shape)
    except (IndexError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"cannot read a {dtype} constant of {shape}: {error}") from None


def _stored_values(tensor: protos.Message, dtype: DType, content: bytes | memoryview) -> Array:
    if dtype is dtypes.string:
        strings = _unpacked(bytes(content), size_of(tensor)) if content else list(tensor.string_val)
        return np.array(strings or [b""], object)
    if dtype.is_opaque:
        raise ValueError("only libtensorflow reads this encoding")
    kind = dtype.numpy
    if content:
        if len(content) != size_of(tensor) * kind.itemsize:
            raise ValueError(f"it holds {len(content)} bytes")
        return np.frombuffer(content, kind)
    if tensor.float8_val:
        return np.frombuffer(tensor.float8_val, kind)
    field, stored_as = _FIELDS.get(dtype.name, ("int_val", f"u{kind.itemsize}"))
    listed = list(getattr(tensor, field))
    return np.array(listed).astype(stored_as).view(kind) if listed else np.zeros(1, kind)


def _unpacked(content: bytes, count: int) -> list[bytes]:
    """libtensorflow writes the length of each string as a varint, and then all the strings."""
    lengths, start = protos.varints(content, 0, count)
    if start + sum(lengths) != len(content):
        raise ValueError(f"it holds {len(content)} bytes")
    return [content[a:b] for a, b in itertools.pairwise(itertools.accumulate([start, *lengths]))]


def fill(tensor: protos.Message, value: Array, dtype: DType) -> None:
    """Make a TensorProto hold `value`, an array of `dtype`."""
    tensor.Clear()
    tensor.dtype = dtype.code
    tensor.tensor_shape.SetInParent()
    shapes.to_proto(value.shape, tensor.tensor_shape)
    if dtype is dtypes.string:
        tensor.string_val.extend(value.flat)
    else:
        tensor.tensor_content = value.tobytes()
