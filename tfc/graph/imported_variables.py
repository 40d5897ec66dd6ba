"""The variables that came with an imported graph, as `Variable`s."""

from __future__ import annotations

import re
import threading
from contextlib import AbstractContextManager
from functools import cached_property
from weakref import WeakValueDictionary

from tfc.errors import FailedPreconditionError, InvalidArgumentError
from tfc.graph import building
from tfc.graph.operation import Operation, Output
from tfc.graph.scopes import Scope
from tfc.graph.variable import Variable
from tfc.graphdef import kinds
from tfc.handles import dtypes
from tfc.handles.pointer import CData

# What TensorFlow, Keras and Sonnet call the state that is updated, but not by a gradient.
_UNTRAINED = re.compile(
    r"(^|/)(moving_(mean|variance|stddev)|ExponentialMovingAverage|beta[12]_power|beta_[12]"
    r"|global_step|learning_rate)(_\d+)?(/|$)"
)
# A variable keeps its graph alive, so the op's address is not reused while it is in here.
_made: WeakValueDictionary[CData, Variable] = WeakValueDictionary()
_lock = threading.Lock()


def variable_of(op: Operation, trainable: bool | None = None) -> Variable:
    """Return the one `Variable` for an imported op. `trainable` is what its file says, if that."""
    found = _made.get(op._key)
    if found is None:
        kind = _Imported if op[0].dtype is dtypes.resource else _RefVariable
        found = kind(op, trainable)
        with _lock:
            found = _made.setdefault(op._key, found)
    return found


class _Imported(Variable):
    """Making one adds no op, so the graph stays the file's until the variable is used."""

    def __init__(self, op: Operation, trainable: bool | None) -> None:
        self._graph, self._name, self.resource = op.graph, op.name, op[0]
        self._dtype = op.get_attr("dtype")
        self._shape = op.get_attr("shape") if op[0].dtype is dtypes.resource else op[0].shape
        if trainable is None:
            stated = op._annotation(kinds.TRAINABLE)
            trainable = _looks_trained(op) if stated is None else stated.b
        self.trainable = bool(trainable) and (self._dtype.is_floating or self._dtype.is_complex)

    @cached_property
    def initializer(self) -> Operation:  # type: ignore[override]
        own = re.compile(rf"{re.escape(self._name)}/Assign(VariableOp)?")
        for end in self.resource.consumers:
            if end.operation.type in kinds.ASSIGNMENTS and own.fullmatch(end.operation.name):
                return end.operation
        raise FailedPreconditionError(
            f"{self._name!r} came without an initial value. Restore a checkpoint, or assign one."
        )

    @property
    def initial_value(self) -> Output:  # type: ignore[override]
        return self.initializer.inputs[1]

    @cached_property
    def _fetched(self) -> Output:  # type: ignore[override]
        if self.resource.dtype is not dtypes.resource:
            return self.resource
        with self._free_of_scopes():
            return self.read(name=f"{self._name}/Read")

    def _free_of_scopes(self) -> AbstractContextManager[object]:
        return building.resume(self._graph, Scope(body=self._graph))


class _RefVariable(_Imported):
    """A variable of TensorFlow 1: a mutable tensor, with ops of its own."""

    def read(self, name: str | None = None) -> Output:
        self._check_outside_bodies()
        # An Identity would share the memory, and so change with a later write.
        copies = self._dtype is not dtypes.string and not self._dtype.is_opaque
        with self._on_own_device():
            return self._graph.op("Snapshot" if copies else "Identity", self.resource, name=name)[0]

    def _write(self, op_type: str, *inputs: Output, name: str | None = None) -> Operation:
        self._check_outside_bodies()
        op_type = op_type.removeprefix("Resource").removesuffix("VariableOp")
        free = op_type == "Assign" and (self._shape is None or None in self._shape)
        with self._on_own_device():
            options = {"validate_shape": False} if free else {}
            written = self._graph.op(op_type, self.resource, *inputs, name=name, **options)
            return self._graph.group(written, name="written")

    def _check_outside_bodies(self) -> None:
        if building.target(self._graph) is not self._graph:
            raise InvalidArgumentError(
                f"{self._name!r} is a reference variable of TensorFlow 1, which a loop, branch or "
                "function cannot hold. Read it outside and use that tensor, and write it outside."
            )


def _looks_trained(op: Operation) -> bool:
    """Judge a variable of a file that does not say: slots and statistics are not trained."""
    if _UNTRAINED.search(op.name):
        return False
    for end in op[0].consumers:
        user = end.operation.type
        if user in kinds.OPTIMIZER_STEPS:
            return end.index == 0
    return True
