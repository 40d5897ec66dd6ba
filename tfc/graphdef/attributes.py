"""Attribute values, between Python and the AttrValue message."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfc.capi import protos
from tfc.handles import dtypes, shapes
from tfc.handles.dtypes import DType

_FIELDS = {
    "string": "s",
    "int": "i",
    "float": "f",
    "bool": "b",
    "type": "type",
    "shape": "shape",
    "func": "func",
}
_NEVER_FUNCTIONS = frozenset({"T", "dtype", "_output_shapes"})  # Most of a graph's attributes.


def is_message(value: object) -> bool:
    """Whether `value` is an AttrValue, from any descriptor pool."""
    return type(value).__name__ == "AttrValue" and hasattr(value, "SerializeToString")


def guess_kind(value: Any) -> str:
    """Return the kind of an attribute that the registry does not describe, such as `_noinline`."""
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], list | tuple | None):
            return "list(shape)"
        return f"list({guess_kind(value[0]) if value else 'int'})"
    for types, kind in (
        (bool | np.bool_, "bool"),
        (numbers.Integral, "int"),
        (numbers.Real, "float"),
        (str | bytes, "string"),
        (DType | np.dtype | type, "type"),
    ):
        if isinstance(value, types):
            return kind
    return "func" if hasattr(value, "to_function_def") else "tensor"


def normalized(kind: str, value: Any) -> Any:
    """Return `value` in the form that `decode` gives. Raises `TypeError` if it is another kind."""
    if kind.startswith("list("):
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise TypeError(f"expected a list, got {value!r}")
        return [normalized(kind[5:-1], item) for item in value]
    if kind == "type":
        dtype = dtypes.as_dtype(value)
        if not dtypes.is_known(dtype):
            raise TypeError(f"{dtype} is not a type that tfc knows")
        return dtype
    if kind == "shape":
        return shapes.as_shape(value)
    if kind == "int":
        if not -(2**63) <= operator.index(value) < 2**63:
            raise TypeError(f"{value} does not fit in 64 bits")
        return operator.index(value)
    if kind == "float" and not isinstance(value, str | bytes):
        return float(value)
    if kind == "bool" and isinstance(value, int | np.bool_) and value in (0, 1):
        return bool(value)
    if kind == "string" and isinstance(value, str | bytes):
        return value if isinstance(value, str) else _text(value)
    if kind == "tensor" or (kind == "func" and guess_kind(value) in ("string", "func")):
        return value
    raise TypeError(f"got {value!r}")


def encode(kind: str, value: Any) -> bytes:
    """Serialize a normalized value as an AttrValue. Tensors go through the C API instead."""
    message = protos.AttrValue()
    if kind.startswith("list("):
        kind = kind[5:-1]
        message.list.SetInParent()
        items = getattr(message.list, _FIELDS[kind])
        for item in value:
            if kind in ("shape", "func"):
                _fill(kind, item, items.add())
            else:
                items.append(_scalar(kind, item))
    elif kind in ("shape", "func"):
        _fill(kind, value, getattr(message, kind))
    else:
        setattr(message, _FIELDS[kind], _scalar(kind, value))
    data: bytes = message.SerializeToString()
    return data


def _scalar(kind: str, value: Any) -> Any:
    if kind == "type":
        return value.code
    return value.encode() if isinstance(value, str) else value


def _fill(kind: str, value: Any, message: protos.Message) -> None:
    message.SetInParent()
    if kind == "shape":
        shapes.to_proto(value, message)
    else:
        message.name = value if isinstance(value, str) else value.name


def decode(message: protos.Message) -> Any:
    """Read an AttrValue. Strings are str where they are UTF-8; a function is its name."""
    field = message.WhichOneof("value")
    if field != "list":
        return _decoded(field, getattr(message, field)) if field else None
    return [_decoded(f.name, item) for f, items in message.list.ListFields() for item in items]


def _decoded(field: str, value: Any) -> Any:
    if field == "s":
        return _text(value)
    if field == "type":
        return dtypes.from_code(value)
    if field == "shape":
        return shapes.from_proto(value)
    return value.name if field == "func" else value


def _text(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def function_names(node: protos.Message) -> Iterator[str]:
    """Yield the functions that a NodeDef's attributes name."""
    attributes = node.attr
    for key in attributes:
        if key in _NEVER_FUNCTIONS:
            continue
        value = attributes[key]
        field = value.WhichOneof("value")
        if field == "func":
            yield value.func.name
        elif field == "list":
            yield from (function.name for function in value.list.func)
