"""The C memory that one call of a plan works in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfc.capi import ffi, lib
from tfc.handles.convert import Array
from tfc.handles.pointer import CData
from tfc.handles.status import Status
from tfc.runtime import denormals
from tfc.runtime.executor import ExecutorChoice


@dataclass(slots=True)
class Slot:
    """An input tensor that the next call may overwrite, if its value has this shape and dtype."""

    position: int
    shape: tuple[int, ...] | None = None
    dtype: np.dtype[Any] | None = None
    memory: Any = None


@dataclass(slots=True)
class Shortcut:
    """How to read a small result whose size tells its shape: move it to `staging`, call `copy`."""

    position: int
    size: int = -1
    staging: CData = None
    copy: Any = None


class Transient(NamedTuple):
    """An input tensor for this call alone, and the array whose memory it borrows."""

    position: int
    tensor: CData
    owner: Array | None


class Frame:
    """The C memory of one call in flight, which later calls use again."""

    def __init__(
        self, feeds: int, fetches: int, choice: ExecutorChoice, bound: Sequence[tuple[CData, Array]]
    ) -> None:
        """`bound` are the tensors that every call feeds after its own, and their memory."""
        self.bound = bound  # A run that its caller gave up on still reads them.
        self.status = Status().handle
        self.run = denormals.flushing(lib.TF_SessionRun)
        self.inputs = ffi.new("TF_Tensor*[]", [ffi.NULL] * feeds + [tensor for tensor, _ in bound])
        self.outputs = ffi.new("TF_Tensor*[]", fetches)
        self.tensors: list[Any] = [None] * feeds  # Owns what `inputs` points at.
        self.slots = [Slot(position) for position in range(feeds)]
        self.transient: list[Transient] = []
        self.sizes = [0] * feeds
        self.choice = choice
        self.arguments: tuple[Any, ...] | None = None  # Of TF_SessionRun, once they are settled.
        self.shortcuts = [Shortcut(position) for position in range(fetches)]
