"""One signature of a session (feeds, fetches, targets), resolved once and then run many times.

Each cffi call costs a few percent of a small model's run, so `Plan.run` makes as few as it can.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.capi import ffi, lib, protos
from tfc.errors import ConversionError, InvalidArgumentError
from tfc.graph import internals
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds
from tfc.handles import dtypes, memory
from tfc.handles.buffer import Buffer
from tfc.handles.convert import Array
from tfc.handles.pointer import CData, detach
from tfc.handles.shapes import compatible
from tfc.handles.status import error_of
from tfc.runtime import brief_calls, denormals
from tfc.runtime.executor import ExecutorChoice
from tfc.runtime.feeds import Feed
from tfc.runtime.frame import Frame, Shapes, Shortcut, Slot, Transient
from tfc.runtime.options import milliseconds
from tfc.runtime.traits import traits_of
from tfc.workers import interruptibly

if TYPE_CHECKING:
    from tfc.runtime.session import Session

_COPY_BYTES = 32 * 1024  # Up to here a copy is cheaper than sharing memory with NumPy.
_KEEP_BYTES = 32 * 1024 * 1024  # A larger input tensor is not held between calls.
_SHAPES = 64  # For how many sets of input shapes frames are kept.
_NULL = ffi.NULL
_ndarray = np.ndarray


class Plan:
    """Runs one signature, from any number of threads. It must not outlive its session's graph."""

    def __init__(
        self,
        session: Session,
        feeds: Sequence[Feed],
        fetches: Sequence[Output],
        targets: Sequence[Operation] = (),
        bound: Mapping[Output, Array] | None = None,
    ) -> None:
        """`bound` arrays are fed in every run, in place if they are aligned, and never written."""
        bound = dict(bound or {})
        self.feeds = tuple(feeds)
        fed = {feed.output: position for position, feed in enumerate(feeds)}
        if len(fed) != len(feeds):
            twice = next(f for i, f in enumerate(feeds) if fed[f.output] != i)
            raise InvalidArgumentError(f"{twice.label} is fed twice; give it once")
        for fetch in fetches:
            if fetch.dtype.is_opaque:
                raise ConversionError(f"{fetch.name!r} is a {fetch.dtype}, which cannot be fetched")
        # TensorFlow refuses to fetch a feed, and gives one buffer for a repeated fetch.
        computed = list(dict.fromkeys(fetch for fetch in fetches if fetch not in fed))
        place = {**fed, **{fetch: len(feeds) + i for i, fetch in enumerate(computed)}}
        self._order = None if len(computed) == len(fetches) else [place[f] for f in fetches]
        self._operations = [*(fetch.operation for fetch in computed), *targets]
        self.traits = traits_of(session.graph, self._operations, {*fed, *bound})
        session._require_devices(self.traits.devices)
        remote = bool(session._options.target)
        self.may_wait = self.traits.loops or self.traits.may_block or remote
        self._wait = session._remote.wait if session._remote else interruptibly
        self._writes_state = self.traits.writes_state
        self._may_share_feeds = not (self.traits.changes_state or remote)
        # In the calling thread a run ignores time-outs, and a waiting op would hold it for good.
        timed = session._options._config.operation_timeout_in_ms > 0
        needs_pool = self.traits.may_block or remote or timed
        self._may_run_in_caller = not needs_pool and denormals.can_flush()
        self.quick_bytes = -1.0  # The most input on which a run is known to be quick.
        self._choices: dict[int, ExecutorChoice] = {}
        self._frames: list[Frame] = []
        self._parked: dict[Shapes, list[Frame]] = {}  # Those that fit other shapes than of late.
        self._static_shapes = [fetch.shape for fetch in computed]
        # On a whole graph, TensorFlow's optimiser drops the tapes that a run does not read.
        if self.traits.loops and session._options._config.graph_options.place_pruned_graph:
            from tfc.graph.flow import tapes

            strides = tapes.idle_strides(self._operations, fed)
            bound.update(dict.fromkeys(strides, np.zeros((), np.int32)))
        self._bound = [
            (memory.borrow_tensor(array, x.dtype) or memory.copy_to_tensor(array, x.dtype), array)
            for x, array in bound.items()
        ]
        self._c_feeds = ffi.new("TF_Output[]", [internals.c_output(x) for x in (*fed, *bound)])
        self._c_fetches = ffi.new("TF_Output[]", [internals.c_output(fetch) for fetch in computed])
        self._c_targets = ffi.new("TF_Operation*[]", [target.handle for target in targets])
        self._c: tuple[Any, ...] = tuple(brief_calls.functions())[1:]

    @cached_property
    def is_bounded(self) -> bool:
        """Whether inputs that are no larger cannot make a run much longer."""
        return not self.may_wait and all(t in kinds.BOUNDED for t in self.traits.operations)

    def run(
        self,
        session: Session,
        values: Sequence[Any],
        timeout: float | None = None,
        traced: tuple[protos.Message, Buffer] | None = None,
    ) -> list[Array]:
        """Return the fetches for one value per feed. `traced` is RunOptions and a metadata sink."""
        handle = session._handle
        if handle is None:
            handle = session.handle  # Raises, and says why.
        if self._writes_state:
            session._tell_watchers()
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = self._new_frame(self._choice(0))
        for slot in frame.slots:
            value = values[slot.position]
            if type(value) is _ndarray and value.shape == slot.shape and value.dtype is slot.dtype:
                slot.memory[...] = value
            else:
                frame = self._load_all(frame, values)
                break

        size_of, data_of, delete, move = self._c
        arguments = frame.arguments
        if arguments is not None and timeout is None and traced is None:
            frame.run_again(arguments)
        elif self._operations:
            self._run_in_full(handle, frame, timeout, traced)

        results = []
        for shortcut in frame.shortcuts:
            tensor = shortcut.cell
            if not tensor:  # A failed run leaves its results NULL, which saves asking.
                raise error_of(frame.status)
            if size_of(tensor) == shortcut.size:
                move(shortcut.staging, data_of(tensor), shortcut.c_size)
                delete(tensor)
                tensor.value = None
                results.append(shortcut.copy())
            else:
                results.append(self._take_result(frame, shortcut.position))
        if not results and lib.TF_GetCode(frame.status):
            raise error_of(frame.status)
        if frame.transient or not self._may_share_feeds:
            self._release_inputs(frame)
        self._frames.append(frame)
        order = self._order
        return results if order is None else self._in_fetch_order(values, results, order)

    def run_one(self, session: Session, value: Any) -> Array:
        """`run` for one feed and one fetch, without its loops and lists where all is as before."""
        handle = session._handle
        try:
            frame = self._frames.pop()
        except IndexError:
            return self.run(session, (value,))[0]
        slot, arguments = frame.slots[0], frame.arguments
        same = type(value) is _ndarray and value.shape == slot.shape and value.dtype is slot.dtype
        if not (same and arguments and self._may_share_feeds and handle is not None):
            self._frames.append(frame)
            return self.run(session, (value,))[0]
        slot.memory[...] = value
        size_of, data_of, delete, move = self._c
        frame.run_again(arguments)
        shortcut = frame.shortcuts[0]
        tensor = shortcut.cell
        if not tensor:
            raise error_of(frame.status)
        result: Array
        if size_of(tensor) == shortcut.size:
            move(shortcut.staging, data_of(tensor), shortcut.c_size)
            delete(tensor)
            tensor.value = None
            result = shortcut.copy()
        else:
            result = self._take_result(frame, 0)
        self._frames.append(frame)
        return result

    def compile(self, session: Session) -> None:
        """Have TensorFlow optimise the graph and make its kernels, without running any op."""
        if self.feeds and self._operations and not session._options.target:
            # It checks the feeds' types only once the executor is built and cached.
            wrong = [dtypes.int8 if f.dtype is dtypes.uint8 else dtypes.uint8 for f in self.feeds]
            tensors = [memory.allocate(dtype, (0,)) for dtype in wrong]
            frame = self._new_frame(ExecutorChoice(False))
            frame.inputs[0 : len(tensors)] = tensors
            self._run_in_full(session.handle, frame, None, None)

    def _new_frame(self, choice: ExecutorChoice) -> Frame:
        return Frame(len(self.feeds), len(self._c_fetches), choice, self._bound)

    def _choice(self, size: int) -> ExecutorChoice:
        """Inputs within a factor of four in size share their choice of executor."""
        key = size.bit_length() // 2
        if key not in self._choices:
            self._choices[key] = ExecutorChoice(self._may_run_in_caller)
        return self._choices[key]

    def _load_all(self, frame: Frame, values: Sequence[Any]) -> Frame:
        """Feed values that do not all fit `frame`, and return the frame that holds them."""
        shapes = _small_shapes(values)
        if shapes != frame.shapes:
            frame = self._swap(frame, shapes)
        for slot in frame.slots:
            value = values[slot.position]
            if type(value) is _ndarray and value.shape == slot.shape and value.dtype is slot.dtype:
                slot.memory[...] = value
            else:
                self._load(frame, slot.position, value)
        return frame

    def _swap(self, frame: Frame, shapes: Shapes | None) -> Frame:
        """Refitting a frame costs more than a small run, so small ones are kept for their shape."""
        parked, own = self._parked, frame.shapes
        if shapes is not None:
            is_kept = own is not None and (own in parked or len(parked) < _SHAPES)
            if own is not None and is_kept:
                parked.setdefault(own, []).append(frame)
            try:
                return parked[shapes].pop()
            except (KeyError, IndexError):
                if is_kept:
                    frame = self._new_frame(self._choice(0))
        frame.shapes = shapes
        return frame

    def _load(self, frame: Frame, position: int, value: object) -> None:
        """Feed a value that is large, or does not exactly fit the tensor of the last call."""
        if type(value) is memory.CheckedTensor:
            frame.inputs[position] = value.handle
            frame.transient.append(Transient(position, value.handle, None))
            return
        feed = self.feeds[position]
        array = feed.accept(value)
        if array.nbytes != frame.sizes[position]:
            frame.sizes[position] = array.nbytes
            frame.choice, frame.arguments = self._choice(sum(frame.sizes)), None
        large = array.nbytes > _COPY_BYTES
        may_borrow = large and self._may_share_feeds and feed.dtype.size
        if may_borrow and (borrowed := memory.borrow_tensor(array, feed.dtype)):
            frame.inputs[position] = borrowed
            frame.transient.append(Transient(position, borrowed, array))
            return
        slot = frame.slots[position]
        if array.shape == slot.shape:
            slot.memory[...] = array
            return
        if slot.shape is not None:  # A static shape may be wrong for the new one.
            frame.forget_results()
        tensor = frame.inputs[position] = memory.copy_to_tensor(array, feed.dtype)
        if feed.dtype is dtypes.string or array.nbytes > _KEEP_BYTES:
            frame.transient.append(Transient(position, tensor, None))
            return
        frame.tensors[position] = tensor
        view = memory.view(tensor, feed.dtype.numpy, array.shape)
        # Without a dtype the slot never matches, so a large array comes here to be borrowed.
        frame.slots[position] = Slot(position, array.shape, None if large else view.dtype, view)

    def _release_inputs(self, frame: Frame) -> None:
        """Let go of the input tensors that the next call must not overwrite."""
        for item in frame.transient:
            frame.inputs[item.position] = frame.tensors[item.position] or _NULL
        frame.transient.clear()
        for position, tensor in enumerate(() if self._may_share_feeds else frame.tensors):
            if tensor is not None and not lib.TF_TensorMaybeMove(tensor):  # A variable kept it.
                frame.tensors[position], frame.slots[position] = None, Slot(position)

    def _take_result(self, frame: Frame, position: int) -> Array:
        """Read a result in full, and set up the shortcut for the next one of its size."""
        tensor, frame.outputs[position] = frame.outputs[position], _NULL
        try:
            array = memory.take_array(tensor)
        except BaseException:
            for rest in range(position + 1, len(frame.outputs)):
                lib.TF_DeleteTensor(frame.outputs[rest])
            raise
        static = self._static_shapes[position]
        determined = (
            static is not None and static.count(None) < 2 and compatible(static, array.shape)
        )
        if determined and 0 < array.nbytes <= _COPY_BYTES and not array.dtype.hasobject:
            staging = np.empty(array.nbytes, np.uint8)
            copy = np.ndarray(array.shape, array.dtype, staging).copy
            start, size = map(brief_calls.argument, (ffi.from_buffer(staging), array.nbytes))
            cell = frame.shortcuts[position].cell
            frame.shortcuts[position] = Shortcut(position, cell, array.nbytes, start, size, copy)
        return array

    def _run_in_full(
        self,
        handle: CData,
        frame: Frame,
        timeout: float | None,
        traced: tuple[protos.Message, Buffer] | None,
    ) -> None:
        """Make the C call with options, while timing it, or so that Ctrl-C gets through."""
        choice, metadata = frame.choice, _NULL
        options, usual = choice.options, timeout is None and traced is None
        if not usual:
            proto = traced[0] if traced else protos.RunOptions()
            if timeout is not None:
                proto.timeout_in_ms = milliseconds(timeout)
            options, metadata = Buffer(proto).handle, traced[1].handle if traced else _NULL
        feeds, fetches, targets = map(len, (self._c_feeds, self._c_fetches, self._c_targets))
        arguments = (
            handle,
            options,
            self._c_feeds,
            frame.inputs,
            feeds,
            self._c_fetches,
            frame.outputs,
            fetches,
            self._c_targets,
            targets,
            metadata,
            frame.status,
        )
        if usual and choice.settled and not self.may_wait:
            frame.settle(arguments, keep_gil=choice.is_brief and self.is_bounded)

        def call() -> list[CData]:
            start = time.perf_counter()
            frame.run(arguments)
            if usual:
                choice.record(options, time.perf_counter() - start)
            return [ffi.gc(tensor, lib.TF_DeleteTensor) for tensor in frame.outputs if tensor]

        # If the caller was interrupted, nobody gets here, and the results free themselves.
        for tensor in self._wait(call) if self.may_wait else call():
            detach(tensor)

    def _in_fetch_order(
        self, values: Sequence[Any], results: list[Array], order: list[int]
    ) -> list[Array]:
        """Answer fetches that are feeds or repeats, each with memory of its own."""
        count, spread, used = len(self.feeds), [], set()
        for index in order:
            if index < count:
                spread.append(self.feeds[index].accept(values[index]).copy())
            else:
                spread.append(
                    results[index - count].copy() if index in used else results[index - count]
                )
                used.add(index)
        return spread


def _small_shapes(values: Sequence[Any]) -> Shapes | None:
    shapes = []
    for value in values:
        if type(value) is not _ndarray or value.nbytes > _COPY_BYTES:
            return None
        shapes.append(value.shape)
    return tuple(shapes)
