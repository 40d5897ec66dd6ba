"""Using a checkpoint's numbers where they lie in a mapped copy of its files.

libtensorflow's reader would copy each, into memory that its allocator never gives back.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from tfc.capi import protos
from tfc.checkpoint import table
from tfc.errors import Error
from tfc.graphdef import tensors
from tfc.handles import dtypes
from tfc.handles.convert import Array


class MappedCheckpoint:
    """`files` has the content of each by the ending of its name, such as ".index"."""

    def __init__(self, files: Mapping[str, memoryview]) -> None:
        self._files, self._entries, self._shards = files, dict[bytes, bytes](), 0
        with suppress(ValueError, IndexError, Error):
            entries = dict(table.entries(io.BytesIO(files.get(".index", b""))))
            header = protos.parse(protos.BundleHeaderProto, entries.get(b"", b""))
            if header.endianness == header.LITTLE and sys.byteorder == "little":
                self._entries, self._shards = entries, header.num_shards

    def get(self, key: str) -> Array | None:
        """Return a read-only view of a whole, sound value.

        Strings, slices, the old format and the words for damage are left to `CheckpointReader`.
        """
        stored = self._entries.get(key.encode("utf-8", "surrogateescape"), b"")
        with suppress(Error):
            entry = protos.parse(protos.BundleEntryProto, stored)
            file = self._files.get(f".data-{entry.shard_id:05}-of-{self._shards:05}")
            if file is None or entry.slices or not dtypes.from_code(entry.dtype).size:
                return None
            content = file.toreadonly()[entry.offset : entry.offset + entry.size]
            if content and table.checksum(np.frombuffer(content, np.uint8)) == entry.crc32c:
                described = protos.TensorProto(dtype=entry.dtype, tensor_shape=entry.shape)
                return tensors.to_array(described, content)
        return None
