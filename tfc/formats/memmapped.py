"""A memory-mapped graph (.pbmm): raw weights and a GraphDef, with their directory at the end."""

from __future__ import annotations

from typing import Any

from tfc.capi import protos
from tfc.errors import InvalidArgumentError, ModelFormatError
from tfc.formats import parsing
from tfc.formats.records import ModelFile, Source
from tfc.graphdef import messages, tensors
from tfc.handles import dtypes

_SCHEME = b"memmapped_package://"
_GRAPH = _SCHEME + b"."
_FOOTER_BYTES = 8  # The directory's offset.
_OFFSET, _NAME, _LENGTH = 1, 2, 3  # The fields of a directory's element.


def read(file: ModelFile) -> Source | None:
    """Return the graph with its weights as constants, or None if the file is of another kind."""
    data = file.data
    end = int.from_bytes(data[-_FOOTER_BYTES:], "little")
    if not 0 < end < len(data) or data.find(_GRAPH, end) < 0:
        return None
    try:
        regions = _regions(memoryview(data)[:end], data[end:-_FOOTER_BYTES])
        parsed = parsing.parse_as("GraphDef", bytes(regions[_GRAPH]), file.label)
        if parsed is None:
            raise ValueError("its graph does not parse")
        for node in messages.all_nodes(parsed.message):
            if node.op == "ImmutableConst":
                _embed(node, regions)
    except (KeyError, TypeError, ValueError, InvalidArgumentError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelFormatError(
            f"{file.label} is a memory-mapped graph that is corrupt: {problem}. Get it again."
        ) from None
    source = Source(file.label, "GraphDef", parsed.message, is_text=False)
    source.data = protos.serialized(parsed.message, "GraphDef")
    return source


def _regions(content: memoryview, directory: bytes) -> dict[bytes, memoryview]:
    elements = [dict(_fields(element)) for _, element in _fields(directory)]
    starts = [element.get(_OFFSET, 0) for element in elements]
    # Early files have no lengths: a region goes up to the next one.
    return {
        element[_NAME]: content[start:following][: element.get(_LENGTH)]
        for element, start, following in zip(elements, starts, [*starts[1:], None], strict=True)
    }


def _fields(data: bytes) -> list[tuple[int, Any]]:
    from google.protobuf import empty_pb2, unknown_fields

    fields: Any = unknown_fields.UnknownFieldSet(protos.parse(empty_pb2.Empty, data))
    return [(field.field_number, field.data) for field in fields]


def _embed(node: messages.Node, regions: dict[bytes, memoryview]) -> None:
    name = node.attr["memory_region_name"].s
    if not name.startswith(_SCHEME):  # It names a file of its own.
        return
    dtype, tensor = dtypes.from_code(node.attr["dtype"].type), node.attr["value"].tensor
    tensor.dtype = dtype.code
    tensor.tensor_shape.CopyFrom(node.attr["shape"].shape)
    size = tensors.size_of(tensor) * dtype.size
    if not dtype.size or not 0 <= size <= len(regions[name]):
        raise ValueError(f"the region of {node.name!r} does not hold its {dtype} values")
    tensor.tensor_content = bytes(regions[name][:size])
    node.op = "Const"
    messages.drop_attributes(node, ["shape", "memory_region_name"])
