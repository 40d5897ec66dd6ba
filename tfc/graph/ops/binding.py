"""How a Python call maps to an op's record, be the op added to a graph or run at once."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence, ValuesView
from functools import cache
from typing import Any

from tfc.errors import CallError, ConversionError, did_you_mean, listing
from tfc.graph import constants
from tfc.graph.operation import Operation
from tfc.graph.symbolic import Symbolic
from tfc.graphdef.registry import Argument, Attribute, OpRecord
from tfc.handles import dtypes
from tfc.handles.convert import to_array
from tfc.handles.dtypes import DType

_PREFERRED = (dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64, dtypes.complex64)


def bind(record: OpRecord, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments by their registered names. Raises `CallError`."""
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


def items_of(record: OpRecord, argument: Argument, value: Any) -> list[Any]:
    """Return what was given for an input as a list, with an item for each tensor."""
    if not argument.is_list or isinstance(value, Symbolic):
        return [value]
    if isinstance(value, list | tuple | Operation | range | Iterator | ValuesView):
        return list(value)
    if isinstance(getattr(value, "dtype", None), DType):  # A handle, which is one tensor.
        return [value]
    raise ConversionError(f"input {argument.name!r} of {record.type} must be a list of tensors")


def stated(record: OpRecord, attrs: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes to set. None keeps a default, but is how a shape says "unknown"."""
    known = record.attributes
    return {
        key: value
        for key, value in attrs.items()
        if value is not None or (key in known and known[key].kind == "shape")
    }


def input_type(
    record: OpRecord,
    argument: Argument,
    attrs: dict[str, Any],
    values: list[tuple[Argument, list[Any]]],
    chosen: dict[str, DType],
    tensor_dtype: Callable[[list[Any]], DType | None],
) -> DType | None:
    """Return the type that a plain value must get as an input. `chosen` keeps what was inferred."""
    attr = argument.type_attr
    if not attr:
        return argument.dtype
    if attr not in chosen:
        given = attrs.get(attr)
        chosen[attr] = (
            _infer(record, attr, values, tensor_dtype) if given is None else dtypes.as_dtype(given)
        )
    return chosen[attr]


def _infer(
    record: OpRecord,
    attr: str,
    values: list[tuple[Argument, list[Any]]],
    tensor_dtype: Callable[[list[Any]], DType | None],
) -> DType:
    """Choose a type attribute: by a tensor, else by NumPy values, else by Python's."""
    items = [item for argument, items in values if argument.type_attr == attr for item in items]
    if (found := tensor_dtype(items)) is not None:
        return found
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


def grouped(record: OpRecord, outputs: Sequence[Any], counts: Sequence[int]) -> Any:
    """Return an op's flat outputs as one tensor, a list, or a named tuple of those."""
    groups: list[Any] = []
    start = 0
    for argument, count in zip(record.outputs, counts, strict=True):
        groups.append(list(outputs[start : start + count]) if argument.is_list else outputs[start])
        start += count
    return groups[0] if len(groups) == 1 else _result_type(record)(*groups)


@cache
def _result_type(record: OpRecord) -> Any:
    return namedtuple(record.type.lstrip("_").replace(">", ""), record.result_fields, rename=True)
