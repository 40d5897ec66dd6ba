"""The `weightsManifest` of a TensorFlow.js model: groups of weights, each stored in shards."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from tfc.errors import Error, MissingFileError, ModelFormatError, listing
from tfc.formats import folders
from tfc.formats.fingerprints import WEIGHTS, note
from tfc.graphdef import limits, sniffing
from tfc.handles.convert import Array

_TYPES = {
    "float32": "<f4",
    "int32": "<i4",
    "bool": "?",
    "complex64": "<c8",
    "float16": "<f2",
    "uint8": "u1",
    "uint16": "<u2",
}
_LENGTH_BYTES = 4  # Each string follows its length.
_PADDING_BYTES = 3  # Some writers fill the last shard up to a whole word.


def read_weights(manifest: Any, path: str | None, label: str) -> dict[str, Array]:
    """Return the weights by name, in the manifest's order, with quantised ones expanded.

    `path` is the model's JSON file, and the shards lie in its folder. Raises `MissingFileError`
    if one is absent, and `ModelFormatError` if one lies elsewhere or does not fit the manifest.
    """
    weights: dict[str, Array] = {}
    stored = expanded = 0
    try:
        for group in manifest:
            if not group["weights"]:
                continue
            shards = [_shard_path(name, path, label) for name in group["paths"]]
            stored += sum(map(os.path.getsize, shards))
            _check_size(stored, label)
            cursor = _Cursor(shards, label)
            for entry in group["weights"]:
                value = weights[str(entry["name"])] = _decode(entry, cursor)
                expanded += value.nbytes
                _check_size(expanded, label)
            cursor.finish()
    except Error:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ModelFormatError(f"{label} has a malformed weightsManifest: {problem}") from None
    return weights


def _check_size(size: int, label: str) -> None:
    if size > limits.MESSAGE_BYTES:
        raise ModelFormatError(f"{label} has more than 2 GiB of weights, the limit for one graph")


def _shard_path(name: str, path: str | None, label: str) -> str:
    if path is None:
        raise ModelFormatError(
            f"{label} is a TensorFlow.js model whose weights are in other files, such as "
            f"{name!r}. Load it by its path, or pack it with them in one archive."
        )
    shard = folders.named_by(path, name, label)
    if not os.path.isfile(shard):
        raise MissingFileError(
            f"{label} is a TensorFlow.js model without its weights file {name!r}. "
            "Get the whole folder."
        )
    return shard


class _Cursor:
    """Reads on through the shards of one group; a weight may span several."""

    def __init__(self, shards: list[str], label: str) -> None:
        parts = []
        for shard in shards:
            with open(shard, "rb") as file:
                parts.append(file.read())
            note(WEIGHTS, shard, parts[-1])
            _refuse_stand_in(parts[-1], shard)
        self._data = memoryview(b"".join(parts))
        self._position = 0
        self._label, self._names = label, listing(map(os.path.basename, shards), 3)

    def take(self, size: int, weight: str) -> memoryview:
        start, self._position = self._position, self._position + size
        if self._position > len(self._data):
            raise ModelFormatError(
                f"the weights of {self._label} are truncated: {self._names} end after "
                f"{len(self._data)} bytes, within {weight!r}. Download them again."
            )
        return self._data[start : self._position]

    def finish(self) -> None:
        if len(self._data) > self._position + _PADDING_BYTES:
            raise ModelFormatError(
                f"{self._label} describes {self._position} bytes of weights, but {self._names} "
                f"hold {len(self._data)}, so they are another model's, or another conversion's. "
                "Get the JSON file and its weights from one place, or convert the model again."
            )


def _refuse_stand_in(data: bytes, shard: str) -> None:
    """A download may leave a pointer or a web page under the shard's name."""
    found = sniffing.identify(data[: sniffing.HEAD_BYTES], len(data))
    if found is not None and found.kind in ("lfs", "html"):
        raise ModelFormatError(f"{shard} is {found.says}")


def _decode(entry: dict[str, Any], cursor: _Cursor) -> Array:
    name, shape, dtype = entry["name"], entry["shape"], entry["dtype"]
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"{name!r} has the shape {shape}")
    count = math.prod(shape)
    if dtype == "string":
        items = []
        for _ in range(count):
            size = int.from_bytes(cursor.take(_LENGTH_BYTES, name), "little")
            items.append(bytes(cursor.take(size, name)))
        return np.array(items, object).reshape(shape)
    quantization = entry.get("quantization")
    stored_as = quantization["dtype"] if quantization else dtype
    if not {dtype, stored_as} <= _TYPES.keys():
        raise ValueError(f"{name!r} is {dtype} stored as {stored_as}; known are {listing(_TYPES)}")
    kind = np.dtype(_TYPES[stored_as])
    values: Array = np.frombuffer(cursor.take(count * kind.itemsize, name), kind)
    if quantization and kind.kind == "u":
        values = values * float(quantization["scale"]) + float(quantization["min"])
        if dtype == "int32":
            values = np.floor(values + 0.5)  # As JavaScript rounds.
    return values.astype(_TYPES[dtype], copy=False).reshape(shape)
