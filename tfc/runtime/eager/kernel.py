"""TFE_Op: an op with its attributes and device set, to be run on many inputs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tfc import workers
from tfc.capi import ffi, lib
from tfc.errors import AlreadyExistsError, CancelledError, DeadlineExceededError
from tfc.graphdef import attributes, kinds
from tfc.graphdef.checks import table
from tfc.handles import dtypes
from tfc.handles.dtypes import DType
from tfc.handles.pointer import CData, check_open
from tfc.handles.status import Status, checked, error_of
from tfc.runtime.eager.context import Context
from tfc.runtime.eager.vetting import CallView, Vetted, flat

# With this name TensorFlow makes a new variable each time, and frees it with its last handle.
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"
_KEEPS_INPUTS = (kinds.CHANGES_STATE | kinds.CALLERS) - kinds.RANDOM - kinds.OPTIMIZER_STEPS
_LENDS_OUTPUTS = (
    kinds.STATEFUL | kinds.CALLERS | kinds.CONSTANTS | kinds.READS_FILES
) - kinds.RANDOM
_REMEMBERED_SHAPES = 256
_PLAIN = (bool, int, str, bytes, type(None))
_serials = itertools.count()


class PreparedOp:
    """What is the same for all calls of one op with given attributes, input types and device.

    `copies_inputs` and `copies_outputs` say that the op shares memory with state, such as a
    variable. A handle must not, since it may share its own with another library.
    """

    def __init__(self, context: Context, vetted: Vetted, device: str) -> None:
        op_type, node = vetted.record.type, vetted.node
        self.device = device
        self.output_types = vetted.output_types
        self.output_counts = vetted.output_counts
        self.copies_inputs = op_type in _KEEPS_INPUTS
        self.copies_outputs = op_type in _LENDS_OUTPUTS
        self.is_checked = bool(table.checks_of(op_type))
        self.may_not_end = vetted.may_not_end
        self.is_plain = not (
            self.copies_inputs or self.copies_outputs or self.is_checked or self.may_not_end
        )
        self.is_reusable = True
        self._record = vetted.record
        if self.is_checked:
            self._values = {name: attributes.decode(node.attr[name]) for name in node.attr}
            self._sound_shapes: set[tuple[Any, ...]] = set()
        if "shared_name" in node.attr and not node.attr["shared_name"].s:
            self._name_resource(vetted)
        self._attributes = [(key.encode(), node.attr[key].SerializeToString()) for key in node.attr]
        self._idle: list[tuple[CData, CData, CData, CData]] = []
        self._add_input, self._execute, self._code = (
            lib.TFE_OpAddInput,
            lib.TFE_Execute,
            lib.TF_GetCode,
        )
        for function in vetted.functions:
            if not lib.TFE_ContextHasFunction(context.handle, function.signature.name.encode()):
                data = function.SerializeToString()
                with suppress(AlreadyExistsError):  # Another thread came first.
                    checked(lib.TFE_ContextAddFunctionDef, context.handle, data, len(data))

    def _name_resource(self, vetted: Vetted) -> None:
        """In a graph each such op has a resource of its own. Here all would get the same one."""
        name = vetted.node.attr["shared_name"]
        if vetted.record.type in kinds.VARIABLES:
            name.s = _ANONYMOUS
        elif dtypes.resource in self.output_types:
            name.s, self.is_reusable = b"eager_%d" % next(_serials), False

    def check(self, inputs: Sequence[Any]) -> None:
        """Raise `InvalidArgumentError` if the op would end the process on these handles."""
        shapes = tuple([handle.shape for handle in flat(inputs)])
        if shapes not in self._sound_shapes:
            call = CallView(self._record, self._values, inputs)
            call.judge()
            if not call.read_values and len(self._sound_shapes) < _REMEMBERED_SHAPES:
                self._sound_shapes.add(shapes)

    def run(self, context: Context, inputs: Sequence[CData]) -> list[CData]:
        """Return the outputs, which the caller must delete. Raises the op's `tfc.Error`."""
        try:
            frame = self._idle.pop()
            is_new = False
        except IndexError:
            frame, is_new = self._new_frame(context), True
        op, status, results, count = frame
        add_input = self._add_input
        for pointer in inputs:
            add_input(op, pointer, status)
        self._execute(op, results, count, status)
        if self._code(status):
            raise error_of(status)
        outputs = list(results)
        # A run leaves the op with its attributes and without inputs, which saves making it again.
        if not is_new or not lib.TFE_OpGetFlatInputCount(op, status):
            self._idle.append(frame)
        return outputs

    def run_cancellably(self, context: Context, inputs: Sequence[CData], adopt: Any) -> Any:
        """Return `adopt(outputs)`. Ctrl-C, the context's time-out and `close()` end the op."""
        op, status, results, count = self._new_frame(context)
        manager = ffi.gc(lib.TFE_NewCancellationManager(), lib.TFE_DeleteCancellationManager)
        checked(lib.TFE_OpSetCancellationManager, op, manager)
        for pointer in inputs:
            checked(lib.TFE_OpAddInput, op, pointer)

        def execute(_manager: CData) -> Any:
            lib.TFE_Execute(op, results, count, status)
            if lib.TF_GetCode(status):
                raise error_of(status)
            return adopt(list(results))

        context._cancellations.add(manager)
        try:
            check_open(context)  # It may have been closed before it knew of this op.
            return self._wait(partial(execute, manager), context._timeout)
        except CancelledError:
            if context.closed:
                raise CancelledError(f"the context was closed during {self._record.type}") from None
            raise
        except BaseException:
            lib.TFE_CancellationManagerStartCancel(manager)
            raise
        finally:
            context._cancellations.discard(manager)

    def _wait(self, job: Any, timeout: float | None) -> Any:
        if timeout is None:
            return workers.interruptibly(job)
        from concurrent.futures import wait

        future = workers.in_background(job)
        if not wait([future], timeout).done:
            raise DeadlineExceededError(
                f"{self._record.type} had not ended after the context's timeout of {timeout} s"
            )
        return future.result()

    def _new_frame(self, context: Context) -> tuple[CData, CData, CData, CData]:
        handle, lifetime = context.handle, context._lifetime
        op = checked(lib.TFE_NewOp, handle, self._record.type.encode())
        lifetime.add_user(None)
        op = ffi.gc(op, lifetime.finalizer(lib.TFE_DeleteOp))
        for name, value in self._attributes:
            checked(lib.TFE_OpSetAttrValueProto, op, name, value, len(value))
        if self.device:
            checked(lib.TFE_OpSetDevice, op, self.device.encode())
        count = len(self.output_types)
        return op, Status().handle, ffi.new("TFE_TensorHandle*[]", count), ffi.new("int*", count)


def with_attributes(key: list[Any], attrs: dict[str, Any]) -> tuple[Any, ...]:
    """Return a kernel's whole key, or an empty one if it is not worth keeping."""
    try:
        return (*key, *attrs, *map(frozen, attrs.values()))
    except LookupError:
        return ()


def frozen(value: Any) -> Any:
    """Return a key that equals another only for a value that is sure to mean the same.

    Raises `LookupError` for a value that has none.
    """
    kind = type(value)
    if kind is tuple or kind is list:
        return tuple(map(frozen, value))
    if kind is DType:
        return DType, value.code
    if kind in _PLAIN or isinstance(value, type | np.dtype):
        return kind, value
    if isinstance(value, float | np.generic):  # 0.0 equals -0.0, and NaN nothing.
        return kind, repr(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size <= 64:
        return kind, value.dtype, value.shape, value.tobytes()
    if attributes.is_message(value) and value.ByteSize() <= 256:
        return kind, value.SerializeToString()
    if hasattr(value, "to_function_def"):  # Its name ends in a digest of its contents.
        return kind, value.name
    raise LookupError(value)
