"""Python and NumPy values as tensors of a graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.errors import ConversionError
from tfc.graph import building
from tfc.graph.description import OperationDescription
from tfc.graph.operation import Operation, Output
from tfc.graph.symbolic import Symbolic
from tfc.handles import dtypes, memory
from tfc.handles.convert import to_array
from tfc.handles.dtypes import DType
from tfc.handles.tensor import Tensor

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_PYTHON_TYPES = (int, float, list, tuple, range)


def symbols_in(value: Any) -> Iterator[Symbolic]:
    """Yield the outputs and variables that `value` is, or holds in nested lists."""
    if isinstance(value, Symbolic):
        yield value
    elif isinstance(value, Operation):
        yield from value
    elif isinstance(value, list | tuple):
        for item in value:
            if not isinstance(item, int | float):
                yield from symbols_in(item)


def is_typed(value: Any) -> bool:
    """Whether a value brings its own dtype, as NumPy's do and Python's numbers do not."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, np.generic) or not isinstance(value, _PYTHON_TYPES)


def natural_dtype(value: Any, what: str) -> DType:
    """Return a value's own dtype. Python's numbers are float32 and int32 where they fit."""
    if isinstance(own := getattr(value, "dtype", None), DType):
        return own
    array, dtype = to_array(value, None, what)
    if is_typed(value):
        return dtype
    if dtype is dtypes.int64 and (not array.size or -(2**31) <= array.min() <= array.max() < 2**31):
        return dtypes.int32
    return dtypes.float32 if dtype is dtypes.float64 else dtype


def constant(graph: Graph, value: Any, dtype: DType | None, name: str, what: str) -> Output:
    """Add a Const. `what` names the value in errors."""
    array, dtype = to_array(value, dtype or natural_dtype(value, what), what)
    description = OperationDescription(graph, "Const", building.unique_name(graph, name))
    tensor = Tensor.from_handle(memory.copy_to_tensor(array, dtype), owned=False)
    return description.set_attr("dtype", dtype).set_attr("value", tensor).finish()[0]


def convert(graph: Graph, value: Any, dtype: DType | None, name: str, what: str) -> Output:
    """Return `value` as a tensor of the graph being built; a list that holds outputs is packed."""
    if isinstance(value, Operation):
        if len(value) != 1:
            raise ConversionError(f"{what} is one tensor, but {value!r} has {len(value)} outputs")
        value = value[0]
    if isinstance(value, Symbolic):
        output = building.capture(building.target(graph), value._as_output())
        if dtype is not None and output.dtype != dtype:
            raise ConversionError(
                f"{what} must be {dtype}, but {value.name!r} is {output.dtype}. "
                "Convert it with Graph.cast."
            )
        return output
    symbol = next(symbols_in(value), None)
    if symbol is None:
        return constant(graph, value, dtype, name, what)
    items = [convert(graph, item, dtype or symbol.dtype, name, what) for item in value]
    return (
        OperationDescription(graph, "Pack", building.unique_name(graph, name))
        .add_input(items)
        .finish()[0]
    )
