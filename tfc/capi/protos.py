"""TensorFlow's protobuf messages, as attributes of this module: `protos.GraphDef()`.

The classes live in a private pool that is built at first use, so they cannot clash with those of
a host that imports `tensorflow`. tools/generate_descriptors.py writes the descriptors.
"""

from __future__ import annotations

import os
import threading
import zlib
from typing import Any, Protocol, TypeAlias

from tfc.errors import InvalidArgumentError, ResourceExhaustedError

Message: TypeAlias = Any
MAX_BYTES = 2**31 - 1


class Serializable(Protocol):
    """A protobuf message from any pool, Python TensorFlow's included."""

    def SerializeToString(self) -> bytes: ...


ProtoLike: TypeAlias = bytes | bytearray | memoryview | Serializable

_lock = threading.Lock()
_pool: Any = None


def __getattr__(name: str) -> Any:
    if not name[0].isupper():
        raise AttributeError(name)
    from google.protobuf import message_factory

    with _lock:
        try:
            descriptor = _descriptor_pool().FindMessageTypeByName(f"tensorflow.{name}")
        except KeyError:
            raise AttributeError(f"no protobuf message named tensorflow.{name}") from None
        return globals().setdefault(name, message_factory.GetMessageClass(descriptor))


def _descriptor_pool() -> Any:
    global _pool
    if _pool is None:
        from google.protobuf import descriptor_pb2, descriptor_pool

        with open(os.path.join(os.path.dirname(__file__), "descriptors.bin"), "rb") as file:
            files = descriptor_pb2.FileDescriptorSet.FromString(zlib.decompress(file.read()))
        pool: Any = descriptor_pool.DescriptorPool()
        for descriptor in files.file:
            pool.AddSerializedFile(descriptor.SerializeToString())
        _pool = pool
    return _pool


def serialized(value: ProtoLike, what: str) -> bytes:
    """Return the bytes of a message, or of what is bytes already."""
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
    elif hasattr(value, "SerializeToString"):
        data = value.SerializeToString()
    else:
        raise TypeError(f"expected a {what} or its bytes, got {type(value).__name__}")
    if len(data) > MAX_BYTES:
        raise ResourceExhaustedError(f"the {what} has {len(data)} bytes; protobuf's limit is 2 GiB")
    return data


def parse(message_type: Any, value: ProtoLike) -> Message:
    """Return `value` as a new message of our pool. Raises `InvalidArgumentError` on garbage."""
    from google.protobuf.message import DecodeError

    what = message_type.DESCRIPTOR.name
    try:
        return message_type.FromString(serialized(value, what))
    except (DecodeError, UnicodeDecodeError) as error:
        raise InvalidArgumentError(f"the bytes are not a serialized {what}: {error}") from None


def varints(data: bytes | memoryview, position: int, count: int) -> tuple[list[int], int]:
    """Return `count` numbers and the position after them. Raises `IndexError` at the end."""
    numbers = []
    for _ in range(count):
        number = shift = 0
        while data[position] & 0x80:
            number |= (data[position] & 0x7F) << shift
            position, shift = position + 1, shift + 7
        numbers.append(number | data[position] << shift)
        position += 1
    return numbers, position
