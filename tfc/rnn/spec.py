"""What a cell accepts as input."""

from __future__ import annotations

from dataclasses import dataclass

from tfc.errors import ConversionError, InvalidArgumentError
from tfc.graph.operation import Output
from tfc.handles.dtypes import DTypeLike, as_dtype
from tfc.handles.shapes import Shape, as_shape, compatible, shape_text


@dataclass(frozen=True)
class InputSpec:
    """A dtype and a shape that every input must fit. None, also as a size, allows anything."""

    dtype: DTypeLike | None = None
    shape: Shape = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", None if self.dtype is None else as_dtype(self.dtype))
        object.__setattr__(self, "shape", as_shape(self.shape))

    @property
    def ndim(self) -> int | None:
        """The rank that is required, if any."""
        return None if self.shape is None else len(self.shape)

    def check(self, value: Output, owner: str) -> None:
        """Raise `InvalidArgumentError` unless `value` can fit; `owner` is named in the message."""
        if self.dtype is not None and value.dtype != self.dtype:
            raise ConversionError(
                f"{owner} takes {self.dtype} inputs, got {value.dtype}. Convert with Graph.cast."
            )
        if not compatible(value.shape, self.shape):
            raise InvalidArgumentError(
                f"{owner} takes inputs of shape {shape_text(self.shape)}, "
                f"got {shape_text(value.shape)}"
            )
