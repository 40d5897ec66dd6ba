"""Protobuf messages from JSON, in each spelling that TensorFlow.js has written.

Protobuf's own reader takes only the newest: old files have lists of numbers for bytes.
"""

from __future__ import annotations

import base64
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from tfc.capi import protos
from tfc.graphdef import limits

_FLOATS = (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE)
_SIZE = "tensorflow.TensorShapeProto.Dim.size"
_AS_WRITTEN = (FieldDescriptor.TYPE_BOOL, FieldDescriptor.TYPE_STRING)


def fill(message: protos.Message, document: Any, depth: int = 0) -> None:
    """Set a message's fields. Raises `ValueError`, `TypeError` and the like for bad values."""
    if depth > limits.MESSAGE_DEPTH // 2:  # A map's entry is a message too.
        raise ValueError("it is nested too deeply")
    fields = _fields(message.DESCRIPTOR)
    for key, value in document.items():
        field = fields.get(key)
        if field is None or value is None:  # As the binary parser does with a newer field.
            continue
        held = getattr(message, field.name)
        if field.message_type is None and hasattr(held, "extend"):
            held.extend([_scalar(field, item) for item in value])
        elif field.message_type is None:
            setattr(message, field.name, _scalar(field, value))
        elif field.message_type.GetOptions().map_entry:
            _fill_map(held, field.message_type.fields_by_name, value, depth)
        elif hasattr(held, "add"):
            for item in value:
                fill(held.add(), item, depth + 1)
        else:
            held.SetInParent()
            fill(held, value, depth + 1)


@cache
def _fields(descriptor: Any) -> dict[str, Any]:
    return {key: field for field in descriptor.fields for key in (field.name, field.json_name)}


def _fill_map(held: Any, entry: Any, document: Any, depth: int) -> None:
    for text, value in document.items():
        key = _scalar(entry["key"], text)
        if entry["value"].message_type is None:
            held[key] = _scalar(entry["value"], value)
        else:
            fill(held[key], value, depth + 1)


def _scalar(field: Any, value: Any) -> Any:
    if field.type in _AS_WRITTEN:
        return value
    if field.type in _FLOATS:
        return float(value)
    if field.type == FieldDescriptor.TYPE_BYTES:
        return _bytes(value)
    if field.enum_type is not None and value in field.enum_type.values_by_name:
        return field.enum_type.values_by_name[value].number
    if isinstance(value, dict):  # JavaScript's 64-bit integer.
        return value["high"] * 2**32 + value["low"] % 2**32
    # An optimiser numbers the unknown sizes of a shape from -2 down.
    return max(int(value), -1) if field.full_name == _SIZE else int(value)


def _bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return base64.b64decode(value, validate=True)
    if isinstance(value, dict):  # A Node.js Buffer, or a Uint8Array keyed by position.
        value = value.get("data", value.values())
    return bytes(list(value))
