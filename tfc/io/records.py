"""TFRecord files: byte strings, each with its length and checksums."""

from __future__ import annotations

import io
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import Any

from tfc.checkpoint import table
from tfc.errors import ConversionError, DataLossError, InvalidArgumentError, from_os_error
from tfc.files import replacing
from tfc.io.examples import encode_example

_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
_CHUNK = 2**24
_NAME = re.compile(r"\.(tf)?records?(-\d+-of-\d+)?(\.(gz|zz?|zlib))?$|\.tfrec$", re.I)


def read_records(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """Lazily yield the records of a TFRecord file, which may be compressed with gzip or zlib.

    Raises `MissingFileError` at once, and `DataLossError` on reaching a damaged record.
    """
    label = os.fsdecode(path)
    try:
        os.stat(label)
    except OSError as error:
        raise from_os_error(error, f"read {label}") from None
    return _read(lambda: open(label, "rb"), label)


def records_in(data: bytes, label: str) -> Iterator[bytes]:
    """As `read_records`, for a file's content."""
    return _read(lambda: io.BufferedReader(io.BytesIO(data)), label)


def write_records(
    path: str | os.PathLike[str], records: Iterable[Any], *, compression: str | None = None
) -> int:
    """Write a TFRecord file, and return the number of records. A failure leaves the old file.

    A record is bytes, a protobuf message, or a dict, which `encode_example` encodes. `compression`
    is "gzip" or "none"; by default, it is "gzip" for a name that ends in ".gz".
    """
    import gzip

    if compression is None:
        compression = "gzip" if os.fsdecode(path).lower().endswith(".gz") else "none"
    if compression not in ("gzip", "none"):
        raise InvalidArgumentError(f"compression is 'gzip' or 'none', got {compression!r}")
    if isinstance(records, bytes | str | Mapping):
        raise ConversionError("write_records takes several records; put a single one in a list")
    count = 0
    with replacing(path) as file:
        packed = gzip.GzipFile("", "wb", 6, file, mtime=0) if compression == "gzip" else None
        with packed or nullcontext(file) as stream:
            for record in records:
                data = _as_bytes(record, count)
                header = _HEADER.pack(len(data), table.checksum(len(data).to_bytes(8, "little")))
                stream.write(header + data + _CHECKSUM.pack(table.checksum(data)))
                count += 1
    return count


def is_record_file(path: str, head: bytes = b"") -> bool:
    """Whether a file's name, or else its first bytes, are those of a TFRecord file."""
    if _NAME.search(path) or _length(head[: _HEADER.size]) is not None:
        return True
    with suppress(zlib.error):
        either = zlib.decompressobj(32 + zlib.MAX_WBITS)  # It takes gzip and zlib.
        return _length(either.decompress(head, _HEADER.size)) is not None
    return False


def _as_bytes(record: Any, index: int) -> bytes:
    if isinstance(record, Mapping):
        return encode_example(record)
    if isinstance(record, bytes | bytearray | memoryview):
        return bytes(record)
    if hasattr(record, "SerializeToString"):
        return bytes(record.SerializeToString())
    raise ConversionError(
        f"record {index} is a {type(record).__name__}; expected bytes, a dict or a protobuf message"
    )


def _length(header: bytes) -> int | None:
    """Return the length that a header gives, unless it is no header."""
    if len(header) < _HEADER.size or any(header[5:8]):
        return None
    length, checksum = _HEADER.unpack(header)
    return int(length) if checksum == table.checksum(header[:8]) else None


def _is_zlib(head: bytes) -> bool:
    """The first byte names the method, and a window of any size; the second is a check."""
    return len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0


def _inflated(data: bytes) -> bytes:
    """Unpack all the zlib streams in `data`, since appending to a file adds one."""
    parts = []
    while data:
        stream = zlib.decompressobj()
        parts.append(stream.decompress(data))
        if not stream.eof:
            raise EOFError("its compressed data ends too early")
        data = stream.unused_data
    return b"".join(parts)


def _read(opened: Callable[[], io.BufferedReader], path: str) -> Iterator[bytes]:
    import gzip

    try:
        with opened() as file:
            head = file.peek(_HEADER.size)[: _HEADER.size]
            stream: Any = file
            # A plain file's first length may look like either mark.
            if _length(head) is None and head.startswith(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=file)
            elif _length(head) is None and _is_zlib(head):
                stream = io.BytesIO(_inflated(file.read()))
            yield from _records(stream, path)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataLossError(f"{path} is cut short, damaged or no TFRecord file: {error}") from None
    except OSError as error:
        raise from_os_error(error, f"read {path}") from None


def _records(stream: Any, path: str) -> Iterator[bytes]:
    index = 0
    while header := stream.read(_HEADER.size):
        length = _length(header)
        if length is None and not index:
            raise DataLossError(f"{path} is not a TFRecord file: it starts with {header!r}")
        # In pieces, so that a false length does not ask for terabytes.
        parts, left = [], length or 0
        while left and (part := stream.read(min(left, _CHUNK))):
            parts.append(part)
            left -= len(part)
        data, footer = b"".join(parts), stream.read(_CHECKSUM.size)
        if length is None or footer != _CHECKSUM.pack(table.checksum(data)):
            fault = "is cut short" if len(footer) < _CHECKSUM.size else "has a wrong checksum"
            raise DataLossError(f"record {index} of {path} {fault}; the ones before it are whole")
        yield data
        index += 1
