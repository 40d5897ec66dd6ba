"""Zeros and sums of gradients, for tensors, variables and lists alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfc.arrays.sizes import shape_of
from tfc.graph.operation import Output
from tfc.handles import dtypes
from tfc.handles.dtypes import DType

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


def zeros_for(x: Output, dtype: DType | None = None) -> Output:
    """Return the zero gradient of `x`. For a resource, `dtype` is that of its variable."""
    graph = x.graph
    if x.dtype is dtypes.variant:
        return graph.zeros_like(x)
    shape = graph.variable_shape(x) if x.dtype is dtypes.resource else shape_of(x)
    return graph.fill(shape, graph.constant(0, dtype or x.dtype), name="zeros")


def add_up(graph: Graph, parts: Sequence[Output]) -> Output:
    """Return the sum of the gradients of one tensor."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].dtype is not dtypes.variant:
        return graph.add_n(parts)
    # Adding whole lists would make each step of a loop over a list cost the length of the list.
    dense = [part for part in parts if not _has_one_item(part)] or parts[:1]
    total = dense[0] if len(dense) == 1 else graph.add_n(dense)
    rest = list(parts)
    for part in dense:
        rest.remove(part)
    for part in rest:
        _, index, item = part.operation.inputs
        earlier = graph.tensor_list_get_item(total, index, shape_of(item), item.dtype)
        total = graph.tensor_list_set_item(total, index, earlier + item)
    return total


def _has_one_item(x: Output) -> bool:
    if x.operation.type != "TensorListSetItem":
        return False
    empty, _, item = x.operation.inputs
    return empty.operation.type == "TensorListReserve" and item.dtype is not dtypes.variant
