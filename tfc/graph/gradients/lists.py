"""Gradients of tensor lists and optionals.

The gradient of a list is a list of the same length, in which an item that was never set is zero.
"""

from __future__ import annotations

from tfc.arrays.sizes import shape_of
from tfc.graph.flow import tapes
from tfc.graph.gradients.accumulation import zeros_for
from tfc.graph.gradients.registry import not_differentiable, register_gradient
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes

Grads = list[Output | None]

not_differentiable("EmptyTensorList", "TensorListReserve", "OptionalNone")


def _like(op: Operation, grad: Output) -> Output:
    """Return a zero gradient for the list that `op` reads."""
    graph, source = op.graph, op.inputs[0]
    if grad.dtype is dtypes.variant:  # TensorFlow cannot make up an item that is itself a list.
        return zeros_for(source)
    return graph.tensor_list_reserve(-1, graph.tensor_list_length(source), grad.dtype)


def _item_shape(stacked: Output) -> Output:
    return shape_of(stacked)[1:]


@register_gradient("TensorListPushBack")
def _push_back(op: Operation, grad: Output) -> Grads:
    item = op.inputs[1]
    return list(op.graph.tensor_list_pop_back(grad, shape_of(item), item.dtype))


@register_gradient("TensorListPopBack")
def _pop_back(op: Operation, rest: Output | None, item: Output | None) -> Grads:
    rest = zeros_for(op[0]) if rest is None else rest
    return [op.graph.tensor_list_push_back(rest, zeros_for(op[1]) if item is None else item), None]


@register_gradient("TensorListGetItem")
def _get_item(op: Operation, grad: Output) -> Grads:
    return [op.graph.tensor_list_set_item(_like(op, grad), op.inputs[1], grad), None, None]


@register_gradient("TensorListSetItem")
def _set_item(op: Operation, grad: Output) -> Grads:
    graph, (source, index, item) = op.graph, op.inputs
    if tapes.appended_value(op) is not None:
        rest, item_grad = graph.tensor_list_pop_back(grad, shape_of(item), item.dtype)
        return [rest, None, item_grad]
    item_grad = graph.tensor_list_get_item(grad, index, shape_of(item), item.dtype)
    # Made from the item, so that the list is read first and can then be changed in place.
    rest = graph.tensor_list_set_item(grad, index, graph.zeros_like(item_grad))
    if op.attrs.get("resize_if_index_out_of_bounds"):
        rest = graph.tensor_list_resize(rest, graph.tensor_list_length(source))
    return [rest, None, item_grad]


@register_gradient("TensorListFromTensor")
def _from_tensor(op: Operation, grad: Output) -> Grads:
    tensor = op.inputs[0]
    return [op.graph.tensor_list_stack(grad, _item_shape(tensor), tensor.dtype), None]


@register_gradient("TensorListStack")
def _stack(op: Operation, grad: Output) -> Grads:
    return [op.graph.tensor_list_from_tensor(grad, _item_shape(grad)), None]


@register_gradient("TensorListResize")
def _resize(op: Operation, grad: Output) -> Grads:
    if tapes.is_cut(op):
        return [grad, None]
    graph = op.graph
    return [graph.tensor_list_resize(grad, graph.tensor_list_length(op.inputs[0])), None]


@register_gradient("TensorListGather")
def _gather(op: Operation, grad: Output) -> Grads:
    graph = op.graph
    # An item that was gathered twice gets the sum of both gradients.
    indices, places = graph.unique(op.inputs[1])
    summed = graph.unsorted_segment_sum(grad, places, graph.size(indices))
    return [
        graph.tensor_list_scatter_into_existing_list(_like(op, grad), summed, indices),
        None,
        None,
    ]


@register_gradient("TensorListScatter", "TensorListScatterV2")
def _scatter(op: Operation, grad: Output) -> Grads:
    tensor, indices, *sizes = op.inputs
    gathered = op.graph.tensor_list_gather(grad, indices, _item_shape(tensor), tensor.dtype)
    return [gathered, None, *[None] * len(sizes)]


@register_gradient("TensorListScatterIntoExistingList")
def _scatter_into(op: Operation, grad: Output) -> Grads:
    graph, (source, tensor, indices) = op.graph, op.inputs
    gathered = graph.tensor_list_gather(grad, indices, _item_shape(tensor), tensor.dtype)
    rest = graph.tensor_list_scatter_into_existing_list(grad, graph.zeros_like(gathered), indices)
    return [graph.tensor_list_resize(rest, graph.tensor_list_length(source)), gathered, None]


@register_gradient("TensorListConcat", "TensorListConcatV2")
def _concat(op: Operation, grad: Output, _: None) -> Grads:
    graph = op.graph
    item_shape = graph.concat_v2([[-1], _item_shape(grad)], 0)
    return [graph.tensor_list_split(grad, item_shape, op[1]), *[None] * (len(op.inputs) - 1)]


@register_gradient("TensorListSplit")
def _split(op: Operation, grad: Output) -> Grads:
    graph, (tensor, _, lengths) = op.graph, op.inputs
    item_shape = graph.concat_v2([[-1], _item_shape(tensor)], 0)
    return [graph.tensor_list_concat_v2(grad, item_shape, lengths, tensor.dtype).tensor, None, None]


@register_gradient("OptionalFromValue")
def _from_value(op: Operation, grad: Output) -> Grads:
    items = op.inputs
    return list(op.graph.optional_get_value(grad, [x.dtype for x in items], [None] * len(items)))


@register_gradient("OptionalGetValue")
def _get_value(op: Operation, *grads: Output | None) -> Output:
    filled = [zeros_for(y) if grad is None else grad for y, grad in zip(op, grads, strict=True)]
    return op.graph.optional_from_value(filled)
