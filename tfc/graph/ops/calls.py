"""From a Python call to an op of a graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfc.capi import lib
from tfc.graph import building, constants
from tfc.graph.description import OperationDescription, remember, repeated_op
from tfc.graph.operation import Operation
from tfc.graph.ops import binding
from tfc.graph.symbolic import Symbolic
from tfc.graphdef import attributes, kinds
from tfc.graphdef.registry import Argument, OpRecord
from tfc.handles import dtypes
from tfc.handles.dtypes import DType
from tfc.handles.status import checked
from tfc.handles.tensor import Tensor

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


def add_op(
    graph: Graph, record: OpRecord, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None
) -> Operation:
    """Add an op, given its inputs and then its attributes."""
    is_bare = name is None and not kwargs
    if is_bare and (op := repeated_op(graph, record.type, args)) is not None:
        return op
    given = binding.bind(record, args, kwargs)
    if record.type in kinds.CONSTANTS and not attributes.is_message(given["value"]):
        given["value"] = Tensor(given["value"], given["dtype"])
    values = [(a, binding.items_of(record, a, given.pop(a.name))) for a in record.inputs]
    name = building.unique_name(
        graph, record.type.lstrip("_").replace(">", "") if name is None else name
    )
    description = OperationDescription(graph, record.type, name)
    for key, value in binding.stated(record, given).items():
        description.set_attr(key, value)
    types: dict[str, DType] = {}
    for argument, items in values:
        outputs = []
        for item in items:
            if isinstance(item, Symbolic):
                outputs.append(_for_argument(item, argument))
                continue
            dtype = binding.input_type(record, argument, given, values, types, _dtype_of_symbol)
            what = f"input {argument.name!r} of {record.type}"
            outputs.append(constants.convert(graph, item, dtype, f"{name}/{argument.name}", what))
        description.add_input(outputs if argument.is_list else outputs[0])
    op = description.finish()
    if is_bare:
        remember(record, args)
    return op


def _dtype_of_symbol(items: list[Any]) -> DType | None:
    return next((symbol.dtype for symbol in constants.symbols_in(items)), None)


def _for_argument(value: Symbolic, argument: Argument) -> Symbolic:
    """A variable stands for its handle where the op wants a resource."""
    if argument.dtype is dtypes.resource and value.dtype is not dtypes.resource:
        return getattr(value, "resource", value)
    return value


def results(record: OpRecord, op: Operation) -> Any:
    """Return what an op method gives: the op, an output, a list, or a named tuple of those."""
    if not record.outputs:
        return op
    if len(record.outputs) == 1 and not record.outputs[0].is_list:
        return op[0]
    return binding.grouped(record, op.outputs, output_counts(record, op))


def output_counts(record: OpRecord, op: Operation) -> list[int]:
    """Return how many tensors each of the record's outputs stands for."""
    length = lib.TF_OperationOutputListLength
    return [checked(length, op.handle, a.name.encode()) if a.is_list else 1 for a in record.outputs]
