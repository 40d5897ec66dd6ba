"""A sequence as a TensorList, which a loop can read and write one step at a time."""

from __future__ import annotations

from tfc.graph.operation import Output
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape


class StepList:
    """`handle` is the list. One step has the shape `sizes`, of which `shape` is static."""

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
