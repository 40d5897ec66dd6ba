"""`tf.Example` messages, from and to dicts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfc.capi import protos
from tfc.errors import ConversionError
from tfc.handles import dtypes
from tfc.handles.convert import Array, to_array
from tfc.handles.dtypes import DType

_LISTS = {dtypes.float32: "float_list", dtypes.int64: "int64_list", dtypes.string: "bytes_list"}
_DTYPES = {field: dtype for dtype, field in _LISTS.items()}


def encode_example(features: Mapping[str, Any]) -> bytes:
    """Return a serialized `tf.Example`, given a value, list or array for each feature.

    Floats become float32, integers and bools int64, and text bytes. Arrays are flattened, and None
    leaves a feature out. Raises `ConversionError` for a value that fits none of these.
    """
    if not isinstance(features, Mapping):
        raise ConversionError(f"encode_example takes a dict, got {type(features).__name__}")
    lists = {}
    for name, value in features.items():
        if not isinstance(name, str):
            raise ConversionError(f"a feature is named by a str, got {name!r}")
        if value is not None:
            lists[name] = _typed_list(value, f"the feature {name!r}")
    return serialized(lists)


def decode_example(data: bytes) -> dict[str, Array]:
    """Return the features of a serialized `tf.Example`, each a vector of float32, int64 or bytes.

    Raises `InvalidArgumentError` if the data is no Example.
    """
    found = {}
    for name, feature in sorted(protos.parse(protos.Example, data).features.feature.items()):
        field = feature.WhichOneof("kind") or "float_list"
        found[name] = np.array(list(getattr(feature, field).value), _DTYPES[field].numpy)
    return found


def serialized(lists: Mapping[str, tuple[DType | None, list[Any]]]) -> bytes:
    """Return the Example with these values, which are of their types already."""
    example = protos.Example()
    example.features.SetInParent()
    entries = example.features.feature
    for name, (dtype, values) in lists.items():
        entry = entries[name]
        if dtype is not None:
            typed = getattr(entry, _LISTS[dtype])
            typed.SetInParent()
            typed.value.extend(values)
    return bytes(example.SerializeToString(deterministic=True))


def _typed_list(value: Any, what: str) -> tuple[DType | None, list[Any]]:
    if isinstance(value, list | tuple) and not value:
        return None, []  # A list without a type suits every parser.
    array, given = to_array(bytes(value) if isinstance(value, bytearray) else value, None, what)
    dtype = dtypes.float32 if given.is_floating or given.is_complex else dtypes.int64
    if given is dtypes.string:
        return given, array.ravel().tolist()
    return dtype, to_array(array, dtype, what)[0].ravel().tolist()
