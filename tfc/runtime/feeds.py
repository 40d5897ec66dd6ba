"""Checking a fed value, and making a tensor of it."""

from __future__ import annotations

from typing import NamedTuple

from tfc.errors import InvalidArgumentError
from tfc.graph.operation import Output
from tfc.handles.convert import Array, to_array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape, compatible, shape_text


class Feed(NamedTuple):
    """A tensor that is fed, what it accepts, and what it is called in errors."""

    output: Output
    dtype: DType
    shape: Shape
    label: str

    @classmethod
    def of(cls, output: Output, name: str | None = None) -> Feed:
        """Describe a feed by the graph's own dtype and static shape."""
        return cls(output, output.dtype, output.shape, f"input {name or output.name!r}")

    def accept(self, value: object) -> Array:
        """Return `value` as an array of the right dtype. TensorFlow does not check its shape."""
        return accepted(value, self.dtype, self.shape, self.label)


def accepted(value: object, dtype: DType, shape: Shape, label: str) -> Array:
    """Return `value` as an array of `dtype`. Raises `InvalidArgumentError`, naming `label`."""
    array, _ = to_array(value, dtype, label)
    if not compatible(array.shape, shape):
        batched = shape and compatible((1, *array.shape), shape)
        hint = " Add a batch axis with value[None]." if batched else ""
        raise InvalidArgumentError(
            f"{label} must have shape {shape_text(shape)}, got {shape_text(array.shape)}.{hint}"
        )
    return array
