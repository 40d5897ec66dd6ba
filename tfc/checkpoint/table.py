"""The sorted table that a checkpoint's index, or a whole old-style checkpoint, is stored as.

libtensorflow trusts a table's footer, which has no checksum, and aborts on a bad one. It also
skips a damaged block in silence. So the frame of a table is checked here before C sees it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from tfc.capi import protos
from tfc.checkpoint.finding import TABLE_MAGIC, data_files
from tfc.errors import DataLossError, Error, from_os_error
from tfc.handles.convert import Array

_FOOTER_BYTES = 48
_TRAILER_BYTES = 5  # After each block: how it is compressed, and its checksum.


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise from_os_error(error, f"read {path}") from None
    except (ValueError, IndexError) as error:
        raise DataLossError(
            f"{path} is not a whole checkpoint file: {error}. Copy or download it again."
        ) from None


def check_table(path: str, *, contents: bool) -> None:
    """Raise `DataLossError` unless the file is a table; with `contents`, one with sound blocks."""
    with _opened(path) as file:
        for offset, size in _data_blocks(file):
            if contents:
                _block(file, offset, size)


def shard_count(index: str) -> int:
    """Return the number of data files that an index names. Raises `DataLossError`."""
    with _opened(index) as file:
        _, header = next(entries(file), (b"", b""))
        return int(protos.parse(protos.BundleHeaderProto, header).num_shards)


def entries(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Yield each key and value. Raises `ValueError` or `IndexError` where there is damage."""
    for place in _data_blocks(file):
        yield from _items(_block(file, *place))


def lacks_data(prefix: str) -> bool:
    """Whether a checkpoint has a sound index, but fewer data files than that names."""
    try:
        return len(data_files(prefix)) < shard_count(f"{prefix}.index")
    except Error:
        return False


def with_shard_count(index: str, count: int) -> bytes:
    """Return an index that this libtensorflow wrote, changed to name `count` (< 128) data files."""
    with open(index, "rb") as file:
        offset, size = _data_blocks(file)[0]
        _, old = next(entries(file))
        file.seek(0)
        data = bytearray(file.read())
    header = protos.parse(protos.BundleHeaderProto, old)
    header.num_shards = count
    start, end = data.index(old), offset + size + 1
    data[start : start + len(old)] = header.SerializeToString()
    data[end : end + 4] = checksum(bytes(data[offset:end])).to_bytes(4, "little")
    return bytes(data)


def _data_blocks(file: BinaryIO) -> list[tuple[int, int]]:
    """Return the offset and size of each block of entries."""
    end = file.seek(0, os.SEEK_END) - _FOOTER_BYTES
    file.seek(max(end, 0))
    footer = file.read()
    if end < 0 or not footer.endswith(TABLE_MAGIC):
        raise ValueError("it is cut short, or another kind of file")

    def place(data: bytes, skip: int = 0) -> tuple[int, int]:
        offset, size = protos.varints(data, 0, skip + 2)[0][skip:]
        if offset + size + _TRAILER_BYTES > end:
            raise ValueError("a block lies past its end")
        return offset, size

    return [place(value) for _, value in _items(_block(file, *place(footer, skip=2)))]


def _block(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    data = file.read(size + _TRAILER_BYTES)
    if checksum(data[:-4]).to_bytes(4, "little") != data[-4:]:
        raise ValueError(f"the block at byte {offset} fails its checksum")
    return _unsnappy(data[:size]) if data[size] else data[:size]


def _items(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A key is stored without the start that it shares with the one before."""
    key, position, end = b"", 0, len(block) - 4 * (1 + int.from_bytes(block[-4:], "little"))
    while position < end:
        (shared, key_size, value_size), position = protos.varints(block, position, 3)
        key = key[:shared] + block[position : position + key_size]
        position += key_size + value_size
        yield key, block[position - value_size : position]


def _unsnappy(data: bytes) -> bytes:
    _, position = protos.varints(data, 0, 1)
    result = bytearray()
    while position < len(data):
        kind, size = data[position] & 3, (data[position] >> 2) + 1
        width = (max(size - 60, 0), 1, 2, 4)[kind]
        number = int.from_bytes(data[position + 1 : position + 1 + width], "little")
        position += 1 + width
        if kind == 0:
            size = number + 1 if width else size
            result += data[position : position + size]
            position += size
            continue
        if kind == 1:
            number, size = number | (size - 1) >> 3 << 8, (size - 1 & 7) + 4
        for _ in range(size):  # The copy may overlap what it writes.
            result.append(result[-number])
    return bytes(result)


def checksum(data: bytes | Array) -> int:
    """CRC-32C, rotated and offset as checkpoints and TFRecords store it."""
    import google_crc32c

    crc = int(google_crc32c.value(data))
    return (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF
