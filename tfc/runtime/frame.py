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
from tfc.runtime import brief_calls, denormals
from tfc.runtime.executor import ExecutorChoice

Shapes = tuple[tuple[int, ...], ...]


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
    cell: Any  # Where the run leaves the tensor.
    size: int = -1
    staging: Any = None
    c_size: Any = None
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
        self.run = self.run_again = denormals.flushing(lib.TF_SessionRun)
        self.inputs = ffi.new("TF_Tensor*[]", [ffi.NULL] * feeds + [tensor for tensor, _ in bound])
        self.outputs = ffi.new("TF_Tensor*[]", fetches)
        self.tensors: list[Any] = [None] * feeds  # Owns what `inputs` points at.
        self.slots = [Slot(position) for position in range(feeds)]
        self.transient: list[Transient] = []
        self.sizes = [0] * feeds
        self.choice = choice
        self.arguments: tuple[Any, ...] | None = None  # Of `run_again`, once they are settled.
        self.shapes: Shapes | None = None  # Of the inputs, while all are small arrays.
        self.forget_results()

    def forget_results(self) -> None:
        """Have the next results read in full."""
        places = range(len(self.outputs))
        self.shortcuts = [Shortcut(i, brief_calls.cell(self.outputs, i)) for i in places]

    def settle(self, arguments: tuple[Any, ...], *, keep_gil: bool) -> None:
        """Have `run_again` make this call. Its caller has to keep the session's handle alive."""
        if keep_gil:
            self.run_again = denormals.flushing(brief_calls.functions().run)
            self.arguments = tuple(map(brief_calls.argument, arguments))
        else:
            self.run_again = self.run
            self.arguments = ffi.cast("TF_Session*", arguments[0]), *arguments[1:]
