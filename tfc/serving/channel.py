"""Messages between a host and its child: the data in shared memory, and a note on a socket.

The two take turns, so one region serves both ways. It has no name in any file system, and so it
goes with the last process that holds it, however that ends.
"""

from __future__ import annotations

import mmap
import os
import pickle
import socket
import struct
import tempfile
from typing import Any

import numpy as np

from tfc.errors import ResourceExhaustedError
from tfc.handles.memory import ALIGNMENT

_NOTE = struct.Struct("QQ")  # Where the pickle starts and ends. Its arrays lie before it.
_TAKEN = 0  # The byte that says whether the last message has been picked up.
_FIRST_BYTES = 1 << 20
_KEEP_BYTES = 1 << 26  # Memory beyond this is given back after each exchange.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class Channel:
    """One end. It owns `connection` and the descriptor `memory`."""

    def __init__(self, connection: socket.socket, memory: int) -> None:
        self._connection = connection
        self._file = open(memory, "r+b", buffering=0)  # noqa: SIM115
        self._timeout: float | None = None
        connection.settimeout(None)
        self._reach = 0
        self._map = self._mapped(_FIRST_BYTES)

    @classmethod
    def pair(cls) -> tuple[Channel, socket.socket, int]:
        """Return one end, and the socket and descriptor from which a child makes the other."""
        if hasattr(os, "memfd_create"):
            memory = os.memfd_create("tfc-isolated")
        else:
            with tempfile.TemporaryFile() as file:
                memory = os.dup(file.fileno())
        ours, theirs = socket.socketpair()
        return cls(ours, memory), theirs, memory

    @property
    def was_taken(self) -> bool:
        """Whether the other end has picked up the last message that this end sent."""
        return bool(self._map[_TAKEN])

    def write(self, *message: Any) -> bytes:
        """Put `message` into the shared memory, and return the note for `announce`.

        The numeric arrays in its dicts are copied just once, to where TensorFlow can read them.
        """
        items = [dict(item) if type(item) is dict else item for item in message]
        spans, arrays, start = [], [], ALIGNMENT
        for place, item in enumerate(items):
            for key, value in item.items() if type(item) is dict else ():
                if type(value) is np.ndarray and not value.dtype.hasobject:
                    # Pickling a dtype takes longer than all the rest.
                    dtype = value.dtype.char if value.dtype.isbuiltin == 1 else value.dtype
                    spans.append((place, key, value.shape, dtype, start))
                    arrays.append(value)
                    item[key] = None
                    start += -(-value.nbytes // ALIGNMENT) * ALIGNMENT
        data = pickle.dumps((items, spans))
        shared = self._memory(start + len(data))
        for array, span in zip(arrays, spans, strict=True):
            np.ndarray(array.shape, array.dtype, shared, span[-1])[...] = array
        shared[start : start + len(data)] = data
        shared[_TAKEN] = 0
        return _NOTE.pack(start, start + len(data))

    def announce(self, note: bytes) -> None:
        """Hand the turn to the other end. Raises `OSError` if that has gone."""
        self._connection.sendall(note, _NO_SIGPIPE)

    def wait(self, timeout: float | None) -> bytes | None:
        """Return the next note, or None after `timeout`. Raises `EOFError` if none can come."""
        if timeout != self._timeout:
            self._connection.settimeout(timeout)
            self._timeout = timeout
        try:
            note = self._connection.recv(_NOTE.size)
        except (TimeoutError, BlockingIOError):
            return None
        except ConnectionError:
            raise EOFError from None
        if len(note) < _NOTE.size:
            raise EOFError
        return note

    def read(self, note: bytes, *, copy: bool) -> Any:
        """Return a note's message. Without `copy`, its arrays last until the next `write`."""
        start, stop = _NOTE.unpack(note)
        shared = self._memory(stop)
        shared[_TAKEN] = 1
        items, spans = pickle.loads(shared[start:stop])
        for place, key, shape, dtype, offset in spans:
            array = np.ndarray(shape, dtype, shared, offset)
            items[place][key] = array.copy() if copy else array
        return items

    def trim(self) -> None:
        """Give back the memory that one huge call took. Only on this end's turn."""
        if self._reach > _KEEP_BYTES and hasattr(mmap, "MADV_REMOVE"):
            self._map.madvise(mmap.MADV_REMOVE, _KEEP_BYTES)
        self._reach = 0

    def close(self) -> None:
        """Close this process's descriptors. The mapping goes with this object."""
        self._connection.close()
        self._file.close()

    def _memory(self, size: int) -> mmap.mmap:
        if size > len(self._map):
            self._map = self._mapped(size + size // 4)
        self._reach = max(self._reach, size)
        return self._map

    def _mapped(self, size: int) -> mmap.mmap:
        descriptor = self._file.fileno()
        try:
            if os.fstat(descriptor).st_size < size:
                os.ftruncate(descriptor, size)
            return mmap.mmap(descriptor, size)
        except OSError as error:
            raise ResourceExhaustedError(
                f"cannot get {size:,} bytes of shared memory for an isolated model: {error}"
            ) from None
