"""What a GraphDef of many small nodes holds, found without a step of Python for each node.

Its bytes are parsed as other messages, so that protobuf's own code does the gathering.
"""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

# By message: its fields, as name, number, whether repeated, and message type or else bytes.
_MESSAGES = {
    # A message field that is not repeated merges all its occurrences, and joins their lists.
    "Merged": [("node", 1, False, "Links")],
    "Links": [("name", 1, True, ""), ("input", 3, True, "")],
    "Forms": [("node", 1, True, "Form")],
    "Form": [("op", 2, False, ""), ("attr", 5, True, "")],
    "Items": [("node", 1, True, "")],
}
_EDGE = re.compile(rb"\^([^:^]+)|([^:^]+):[0-9]{1,6}")
_LEAST_NODES = 200
_MOST_BYTES_A_NODE = 1024  # Beyond this there are weights, which parsing would copy.


class Survey(NamedTuple):
    forms: list[bytes]  # For each node, its op and attributes: equal bytes mean equal ones.
    are_linked: bool  # Whether every input is well spelt, and names a node that is there.


def survey(content: bytes, count: int) -> Survey | None:
    """Survey a serialized GraphDef of `count` nodes, if that is faster than to look at each."""
    if count < _LEAST_NODES or len(content) > count * _MOST_BYTES_A_NODE:
        return None
    classes = _classes()
    links, forms = (classes[name].FromString(content) for name in ("Merged", "Forms"))
    forms.DiscardUnknownFields()
    items = classes["Items"].FromString(forms.SerializeToString())
    names = set(links.node.name[:])
    others = map(_EDGE.fullmatch, set(links.node.input[:]) - names)
    return Survey(items.node[:], all(edge and (edge[1] or edge[2]) in names for edge in others))


@cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="survey.proto")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for name, number, is_repeated, kind in fields:
            field = described.field.add(name=name, number=number, type_name=kind or None)
            field.label = field.LABEL_REPEATED if is_repeated else field.LABEL_OPTIONAL
            field.type = field.TYPE_MESSAGE if kind else field.TYPE_BYTES
    return dict(message_factory.GetMessages([file]))
