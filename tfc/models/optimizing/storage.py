"""An optimised graph as one file, whose weights are used where they lie.

The file is a header in JSON, the graph, each weight at an aligned place, and a checksum.
"""

from __future__ import annotations

import json
import math
import zlib
from typing import IO, Any

import numpy as np

from tfc.capi import protos
from tfc.handles import dtypes
from tfc.handles.memory import ALIGNMENT
from tfc.passes.optimize.records import Optimized

_WORD = 8


def write(optimized: Optimized, file: IO[bytes], key: bytes | None = None) -> None:
    """Write the file. With a `key`, it gets a checksum that fits no other key."""
    graph = protos.serialized(optimized.graph_def, "optimised graph")
    weights = {n: [dtypes.as_dtype(x.dtype).code, x.shape] for n, x in optimized.weights.items()}
    fields = {**optimized._asdict(), "graph_def": len(graph), "weights": weights}
    header = json.dumps(fields).encode()
    checksum, position = zlib.crc32(key or b""), 0

    def put(data: Any) -> None:
        nonlocal checksum, position
        checksum = zlib.crc32(data, checksum) if key else 0
        position += len(data)
        file.write(data)

    put(len(header).to_bytes(_WORD, "little") + header + graph)
    for array in optimized.weights.values():
        put(bytes(-position % ALIGNMENT))
        put(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    file.write(checksum.to_bytes(_WORD, "little"))


def is_whole(data: memoryview, key: bytes) -> bool:
    """Whether a file is as it was written for `key`."""
    return zlib.crc32(data[:-_WORD], zlib.crc32(key)) == _number(data[-_WORD:])


def read(data: memoryview) -> Optimized:
    """Return what a whole file holds. The weights are views of `data`."""
    position = _WORD + _number(data[:_WORD])
    fields = json.loads(bytes(data[_WORD:position]))
    graph_def = protos.parse(protos.GraphDef, data[position : position + fields["graph_def"]])
    position += fields["graph_def"]
    weights = {}
    for name, (code, shape) in fields["weights"].items():
        position += -position % ALIGNMENT
        flat = np.frombuffer(data, dtypes.from_code(code).numpy, math.prod(shape), position)
        weights[name] = flat.reshape(shape)
        position += flat.nbytes
    shapes = {name: None if s is None else tuple(s) for name, s in fields["shapes"].items()}
    return Optimized(**{**fields, "graph_def": graph_def, "weights": weights, "shapes": shapes})


def _number(data: memoryview) -> int:
    return int.from_bytes(data, "little")
