"""Finding large constants in a serialised GraphDef, since protobuf gives only copies of them."""

from __future__ import annotations

from tfc.capi import protos

_LEAST_BYTES = 2**16
# The numbers of the fields on the way from a GraphDef to a constant's bytes.
_NODE, _NAME, _ATTRIBUTE, _KEY, _VALUE, _TENSOR, _CONTENT = 1, 1, 5, 1, 2, 8, 4
_NOTHING = memoryview(b"")


def large_contents(data: bytes) -> dict[str, memoryview]:
    """Return the `tensor_content` of each node's large "value", from a graph that has parsed."""
    found = {}
    for node in _fields(memoryview(data), _NODE) if len(data) >= _LEAST_BYTES else ():
        if len(node) >= _LEAST_BYTES:
            attributes = {bytes(_last(x, _KEY)): x for x in _fields(node, _ATTRIBUTE)}
            if content := _last(attributes.get(b"value", _NOTHING), _VALUE, _TENSOR, _CONTENT):
                found[str(_last(node, _NAME), "utf-8", "replace")] = content
    return found


def _last(message: memoryview, *path: int) -> memoryview:
    """Of a field that is written twice, the last counts."""
    for number in path:
        *_, message = _NOTHING, *_fields(message, number)
    return message


def _fields(message: memoryview, wanted: int) -> list[memoryview]:
    """Return the values of one field of bytes or messages; none if a group is in the way."""
    position, found = 0, []
    while position < len(message):
        (tag,), position = protos.varints(message, position, 1)
        if (kind := tag & 7) in (3, 4):
            return []
        if kind in (1, 5):
            position += 8 if kind == 1 else 4
            continue
        (size,), position = protos.varints(message, position, 1)
        if kind == 2:
            if tag >> 3 == wanted:
                found.append(message[position : position + size])
            position += size
    return found
