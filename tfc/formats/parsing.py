"""From the bytes of one file to a GraphDef, MetaGraphDef or SavedModel message."""

from __future__ import annotations

import re
from typing import NamedTuple

from tfc import files
from tfc.capi import protos
from tfc.errors import InvalidArgumentError, ModelFormatError
from tfc.graphdef import limits, sniffing


class Parsed(NamedTuple):
    message: protos.Message
    is_text: bool


def check_size(size: int, label: str) -> None:
    """Refuse a file that no protobuf parser can read."""
    if size > limits.MESSAGE_BYTES:
        raise ModelFormatError(
            f"{label} is larger than 2 GiB, protobuf's limit for one graph. "
            "Keep weights this large in a SavedModel or a checkpoint."
        )


def parse_as(name: str, data: bytes, label: str) -> Parsed | None:
    """Parse `data`, binary or text, if it holds the message `name`, and else return None.

    Raises `ModelFormatError` for a file that is too large, or a text of that kind with a mistake.
    """
    check_size(len(data), label)
    is_text = sniffing.text_of(data[: sniffing.HEAD_BYTES]) is not None
    # A long licence comment may come before the first field.
    if is_text and (written := sniffing.text_message_type(data[: 64 * sniffing.HEAD_BYTES])):
        if written != name:
            return None
        return Parsed(_parse_text(files.decode(data), name, label), is_text=True)
    try:
        message = protos.parse(getattr(protos, name), data)
    except InvalidArgumentError:
        return None
    return Parsed(message, is_text=False) if _holds_graph(name, message) else None


def _holds_graph(name: str, message: protos.Message) -> bool:
    if name == "SavedModel":
        return any(_holds_graph("MetaGraphDef", meta) for meta in message.meta_graphs)
    return sniffing.holds_nodes(message if name == "GraphDef" else message.graph_def)


def _parse_text(text: str, name: str, label: str) -> protos.Message:
    from google.protobuf import text_format

    message = getattr(protos, name)()
    try:
        text_format.Merge(text, message, descriptor_pool=message.DESCRIPTOR.file.pool)
        # Only the binary parser limits depth, and libtensorflow will use that one.
        protos.parse(type(message), message)
    except (RecursionError, InvalidArgumentError):
        raise ModelFormatError(
            f"{label} is nested more than {limits.MESSAGE_DEPTH} deep, which protobuf cannot read"
        ) from None
    except (text_format.Error, ValueError, TypeError, OverflowError) as error:
        if files.UNDECODED in re.sub(r"(?m)^\s*#.*", "", text):
            raise ModelFormatError(
                f"{label} is a text {name} with bytes that are not valid UTF-8. Save it as UTF-8."
            ) from None
        raise ModelFormatError(
            f"{label} is a text {name} that is truncated or has a mistake: "
            + str(error)[:300].replace(files.UNDECODED, "?")
        ) from None
    if not _holds_graph(name, message):
        raise ModelFormatError(f"{label} is a text {name} without any nodes")
    return message
