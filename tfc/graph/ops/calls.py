"""From a Python call to an op: binding arguments, inferring types and grouping the outputs."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator, ValuesView
from functools import cache
from typing import TYPE_CHECKING, Any

from tfc.capi import lib
from tfc.errors import CallError, ConversionError, did_you_mean, listing
from tfc.graph import building, constants
from tfc.graph.description import OperationDescription
from tfc.graph.operation import Operation
from tfc.graph.symbolic import Symbolic
from tfc.graphdef import attributes, kinds
from tfc.graphdef.registry import Argument, Attribute, OpRecord
from tfc.handles import dtypes
from tfc.handles.convert import to_array
from tfc.handles.dtypes import DType
from tfc.handles.status import checked
from tfc.handles.tensor import Tensor

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_PREFERRED = (dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64, dtypes.complex64)


def add_op(
    graph: Graph, record: OpRecord, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None
) -> Operation:
    """Add an op, given its inputs and then its attributes."""
    given = _bind(record, args, kwargs)
    if record.type in kinds.CONSTANTS and not attributes.is_message(given["value"]):
        given["value"] = Tensor(given["value"], given["dtype"])
    values = [(a, _items(record, a, given.pop(a.name))) for a in record.inputs]
    name = building.unique_name(
        graph, record.type.lstrip("_").replace(">", "") if name is None else name
    )
    description = OperationDescription(graph, record.type, name)
    for key, value in given.items():
        # None leaves an attribute at its default, but is also how a shape says "unknown".
        attribute = record.attributes.get(key)
        if value is not None or (attribute and attribute.kind == "shape"):
            description.set_attr(key, value)
    types: dict[str, DType] = {}
    for argument, items in values:
        outputs = []
        for item in items:
            if isinstance(item, Symbolic):
                outputs.append(_for_argument(item, argument))
                continue
            dtype = argument.dtype
            if attr := argument.type_attr:
                stated = given.get(attr)
                dtype = types[attr] = types.get(attr) or (
                    _infer(record, attr, values) if stated is None else dtypes.as_dtype(stated)
                )
            what = f"input {argument.name!r} of {record.type}"
            outputs.append(constants.convert(graph, item, dtype, f"{name}/{argument.name}", what))
        description.add_input(outputs if argument.is_list else outputs[0])
    return description.finish()


def _for_argument(value: Symbolic, argument: Argument) -> Symbolic:
    """A variable stands for its handle where the op wants a resource."""
    if argument.dtype is dtypes.resource and value.dtype is not dtypes.resource:
        return getattr(value, "resource", value)
    return value


def _bind(record: OpRecord, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    if len(args) > len(record.positional):
        raise CallError(
            f"{record.type} takes {len(record.positional)} positional arguments "
            f"({listing(record.positional)}), got {len(args)}. Optional attributes go by keyword."
        )
    given = dict(zip(record.positional, args, strict=False))
    for keyword, value in kwargs.items():
        key = keyword if keyword.startswith("_") else record.keywords.get(keyword)
        if key is None:
            names = record.parameters.values()
            hint = did_you_mean(keyword, names) or f" It has: {listing(names, 30)}."
            raise CallError(f"{record.type} has no input or attribute {keyword!r}.{hint}")
        if key in given:
            raise CallError(f"{record.type} got two values for {keyword!r}")
        given[key] = value
    if missing := [name for name in record.positional if name not in given]:
        raise CallError(f"{record.type} also needs: {listing(missing)}")
    return given


def _items(record: OpRecord, argument: Argument, value: Any) -> list[Any]:
    if not argument.is_list or isinstance(value, Symbolic):
        return [value]
    if isinstance(value, list | tuple | Operation | range | Iterator | ValuesView):
        return list(value)
    raise ConversionError(f"input {argument.name!r} of {record.type} must be a list of tensors")


def _infer(record: OpRecord, attr: str, values: list[tuple[Argument, list[Any]]]) -> DType:
    """Choose a type attribute: by an Output, else by NumPy values, else by Python's."""
    items = [item for argument, items in values if argument.type_attr == attr for item in items]
    symbol = next(constants.symbols_in(items), None)
    if symbol is not None:
        return symbol.dtype
    what = f"an input of {record.type}"
    attribute = record.attributes[attr]
    typed = [constants.natural_dtype(item, what) for item in items if constants.is_typed(item)]
    natural = [constants.natural_dtype(item, what) for item in items]
    default = [attribute.default] if attribute.default and attribute.allowed else []
    # The default suits Python's numbers if it is of their kind: indices are int32 or int64.
    usual = [d for d in default if d.is_integer or all(n.is_floating for n in natural)]
    for dtype in (*typed, *usual, *natural, *default, *_PREFERRED, *attribute.allowed):
        if _takes(attribute, dtype, items):
            return dtype
    return natural[0]


def _takes(attribute: Attribute, dtype: DType, items: list[Any]) -> bool:
    if attribute.allowed and dtype not in attribute.allowed:
        return False
    try:
        for item in items:
            to_array(item, dtype, "")
    except ConversionError:
        return False
    return True


def results(record: OpRecord, op: Operation) -> Any:
    """Return what an op method gives: the op, an output, a list, or a named tuple of those."""
    if not record.outputs:
        return op
    if len(record.outputs) == 1 and not record.outputs[0].is_list:
        return op[0]
    groups: list[Any] = []
    start = 0
    for argument in record.outputs:
        count = 1
        if argument.is_list:
            count = checked(lib.TF_OperationOutputListLength, op.handle, argument.name.encode())
        groups.append(list(op[start : start + count]) if argument.is_list else op[start])
        start += count
    return groups[0] if len(groups) == 1 else _result_type(record)(*groups)


@cache
def _result_type(record: OpRecord) -> Any:
    return namedtuple(record.type.lstrip("_").replace(">", ""), record.result_fields, rename=True)
