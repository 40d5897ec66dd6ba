"""What a flatbuffer takes and gives."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np

from tfc.errors import (
    InvalidArgumentError,
    ModelFormatError,
    NotFoundError,
    UnimplementedError,
    did_you_mean,
    listing,
)
from tfc.lite import schema, shapes
from tfc.lite.flatbuffer import Array, Table
from tfc.lite.shapes import Formulas

DEFAULT_SIGNATURE = "serving_default"
ROOMS = "tfc.rooms"
_STATEFUL = ("ASSIGN_VARIABLE", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "MULTINOMIAL")
_MOST_AXES = 8


class Spec(NamedTuple):
    """An input or output. If it has a `scale`, an integer q stands for (q - zero_point) * scale."""

    key: str
    name: str  # The tensor's.
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    scale: Array | None = None  # These two broadcast to the tensor.
    zero_point: Array | None = None

    def quantized(self, value: Array) -> Array:
        """Return real numbers as the nearest integers of this end, as its QUANTIZE op would."""
        assert self.scale is not None and self.zero_point is not None
        if np.isnan(value).any():
            raise InvalidArgumentError(
                f"{self.key!r} is quantised to {self.dtype}, which has no NaN"
            )
        limits, steps = np.iinfo(self.dtype), np.rint(value / self.scale) + self.zero_point
        return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype)

    def dequantized(self, value: Array) -> Array:
        """Return the real numbers that integers of this end stand for, in float32."""
        assert self.scale is not None and self.zero_point is not None
        steps = value.astype(np.int64) - self.zero_point  # NumPy 1 would keep the narrow type.
        return np.asarray(steps * self.scale, np.float32)


class Signature(NamedTuple):
    """A subgraph, and its tensors by key."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class Contents(NamedTuple):
    """What running a model's first signature needs."""

    name: str  # For messages.
    signature: str
    subgraph: int
    inputs: list[Spec]
    outputs: list[Spec]
    formulas: Formulas | None  # If tfc has lowered it.
    rooms: list[int]  # Else where the file has the most elements that each output may have.
    results: int  # The outputs beyond so many are only for messages.
    loops: bool
    is_stateful: bool


def op_code(table: Table) -> int:
    """Old files have only the short field, and new ones have 127 there for a larger code."""
    return int(max(table["short_code"], table["code"]))


def signatures(model: Table) -> dict[str, Signature]:
    """A file that has none gets one, of its first subgraph, with its tensors' names as keys."""
    found = {
        one["key"]: Signature(
            one["subgraph"],
            *({x["name"]: x["tensor"] for x in one[side]} for side in ("inputs", "outputs")),
        )
        for one in model["signatures"]
    }
    if found:
        return found
    graph = model["subgraphs"][0]
    tensors = graph["tensors"]

    def keyed(side: str) -> dict[str, int]:
        indices = graph[side].tolist()
        names = [tensors[index]["name"] for index in indices]
        is_clear = all(names) and len(set(names)) == len(names)
        keys = names if is_clear else [f"{side[:-1]}_{i}" for i in range(len(names))]
        return dict(zip(keys, indices, strict=True))

    return {DEFAULT_SIGNATURE: Signature(0, keyed("inputs"), keyed("outputs"))}


def choose(found: dict[str, Signature], key: str | None, name: str) -> str:
    """Return `key`, or else the only or the usual one. Raises `NotFoundError`."""
    if key is None:
        key = next(iter(found)) if len(found) == 1 else DEFAULT_SIGNATURE
    if key not in found:
        raise NotFoundError(
            f"no signature {key!r} in {name}.{did_you_mean(key, found)} "
            f"Give signature= one of: {listing(map(repr, found))}."
        )
    return key


def spec(key: str, tensor: Table, name: str) -> Spec:
    """Raises `UnimplementedError` for a tensor that LiteRT's C API cannot carry."""
    dtype, shape = schema.DTYPES.get(tensor["type"]), tensor["shape"].tolist()
    if dtype is None or len(shape) > _MOST_AXES:
        kind = schema.TYPE_NAMES[tensor["type"]].lstrip("-")
        raise UnimplementedError(
            f"{key!r} of {name} is {kind} with {len(shape)} axes, and tfc passes LiteRT only "
            f"numbers with up to {_MOST_AXES}. Load the model that the file was converted from."
        )
    sizes = tensor["shape_signature"].tolist() or shape
    found = Spec(key, tensor["name"], dtype, tuple(None if n < 0 else n for n in sizes))
    steps = tensor["quantization"]
    if steps is None or dtype.kind not in "iu" or not steps["scale"].any():
        return found
    axes = [-1 if axis == steps["axis"] else 1 for axis in range(len(shape))]
    scale, zero = (
        steps[x].reshape(axes if len(steps[x]) > 1 else ()) for x in ("scale", "zero_point")
    )
    return found._replace(scale=scale.copy(), zero_point=zero.copy())


def contents(data: memoryview, name: str) -> Contents:
    """Read a flatbuffer that tfc has written."""
    model = Table.root(data)
    key, signature = next(iter(signatures(model).items()))
    graphs, buffers = model["subgraphs"], model["buffers"]
    tensors = graphs[signature.subgraph]["tensors"]
    notes = {entry["name"]: buffers[entry["buffer"]]["data"] for entry in model["metadata"]}
    formulas = json.loads(notes[shapes.METADATA].tobytes()) if shapes.METADATA in notes else None
    if formulas is None and ROOMS not in notes:
        raise ModelFormatError(
            f"{name} was not written for calls by tfc. Open it as a .tflite file."
        )
    codes = set(map(op_code, model["codes"]))
    has_variables = formulas is None and any(x["is_variable"] for g in graphs for x in g["tensors"])
    return Contents(
        name,
        key,
        signature.subgraph,
        [spec(key, tensors[index], name) for key, index in signature.inputs.items()],
        [spec(key, tensors[index], name) for key, index in signature.outputs.items()],
        formulas,
        [] if formulas else notes[ROOMS].view(np.int32).tolist(),
        results=formulas["results"] if formulas else len(signature.outputs),
        loops=schema.BUILTINS["WHILE"].code in codes,
        is_stateful=has_variables or any(schema.BUILTINS[op].code in codes for op in _STATEFUL),
    )
