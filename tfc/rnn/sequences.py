"""A batch of sequences, checked and turned time-major, and as a list of its steps."""

from __future__ import annotations

from typing import Any

from tfc.arrays.sizes import dim
from tfc.errors import ConversionError, InvalidArgumentError
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.handles import dtypes
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape, compatible, shape_text
from tfc.rnn import tensors


class Sequences:
    """`values` is a nest of [steps, batch, ...] tensors; `lengths` is int32 [batch], or None."""

    def __init__(self, inputs: Any, lengths: Any, time_major: bool) -> None:
        self.graph = g = tensors.graph_of(inputs, "the input sequences")
        self._time_major = time_major
        self.values = self.as_given(nest.map_leaves(self._checked, inputs))
        first, *others = nest.flatten(self.values)
        for other in others:
            if not compatible(first.shape[:2], other.shape[:2]):
                raise InvalidArgumentError(
                    "all inputs must have the same steps and batch size, got "
                    f"{shape_text(first.shape[:2])} and {shape_text(other.shape[:2])}"
                )
        self.dtype = first.dtype
        self.steps, self.batch = dim(first, 0), dim(first, 1)
        self.static_steps, self.static_batch = first.shape[:2]
        self.lengths: Output | None = None
        if lengths is not None:
            self.lengths = g.clip_by_value(self._checked_lengths(lengths), 0, self.steps)

    def as_given(self, values: Any) -> Any:
        """Swap between the caller's layout and time-major; the swap is its own inverse."""
        if self._time_major:
            return values
        g = self.graph
        return nest.map_leaves(lambda x: g.transpose(x, [1, 0, *range(2, len(x.shape))]), values)

    def mask(self, time: int | Output) -> Output | None:
        """Return which rows are still within their sequence at a step."""
        return None if self.lengths is None else self.lengths > time

    def reversed(self, values: Any) -> Any:
        """Return time-major `values` with each row reversed within its length."""
        g, lengths = self.graph, self.lengths
        if lengths is None:
            return nest.map_leaves(lambda x: g.reverse_v2(x, [0]), values)
        return nest.map_leaves(lambda x: g.reverse_sequence(x, lengths, 0, batch_dim=1), values)

    def _checked(self, value: Any) -> Output:
        x = self.graph.convert(value)
        if x.shape is None or len(x.shape) < 3:
            layout = "steps, batch" if self._time_major else "batch, steps"
            raise InvalidArgumentError(
                f"sequences have shape [{layout}, features], but {x.name!r} has "
                f"{shape_text(x.shape)}"
            )
        return x

    def _checked_lengths(self, value: Any) -> Output:
        lengths = self.graph.convert(value)
        if not lengths.dtype.is_integer:
            raise ConversionError(f"sequence_length must hold integers, got {lengths.dtype}")
        if not compatible(lengths.shape, (self.static_batch,)):
            raise InvalidArgumentError(
                f"sequence_length has one length per row, shape "
                f"{shape_text((self.static_batch,))}; got {shape_text(lengths.shape)}"
            )
        return self.graph.cast(lengths, dtypes.int32)


class StepList:
    """A sequence as a TensorList, which a loop can read and write one step at a time.

    `handle` is the list. One step has the shape `sizes`, of which `shape` is static.
    """

    def __init__(self, handle: Output, sizes: Output, shape: Shape, dtype: DType) -> None:
        self.handle, self._sizes, self._shape, self._dtype = handle, sizes, shape or (), dtype

    @classmethod
    def of(cls, x: Output) -> StepList:
        """Return the steps of a time-major tensor."""
        g = x.graph
        sizes = g.shape(x)[1:]
        return cls(g.tensor_list_from_tensor(x, sizes), sizes, (x.shape or ())[1:], x.dtype)

    def item(self, time: int | Output) -> Output:
        """Return one step."""
        static = [-1 if size is None else size for size in self._shape]
        x = self.handle.graph.tensor_list_get_item(self.handle, time, static, self._dtype)
        x.set_shape(self._shape)
        return x

    def stacked(self, handle: Output, steps: int | None) -> Output:
        """Return a later version of the list as a time-major tensor."""
        g = handle.graph
        with g.device(self.handle.device):
            count = -1 if steps is None else steps
            x = g.tensor_list_stack(handle, self._sizes, self._dtype, num_elements=count)
        x.set_shape((steps, *self._shape))
        return x
