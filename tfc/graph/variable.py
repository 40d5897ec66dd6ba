"""Resource variables. `imported_variables` has those that came with a file."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tfc.errors import InvalidArgumentError
from tfc.graph import building, constants, initial_values
from tfc.graph.description import OperationDescription
from tfc.graph.operation import Operation, Output
from tfc.graph.symbolic import Symbolic
from tfc.graphdef.devices import parse_device
from tfc.graphdef.kernels import kernels
from tfc.graphdef.kinds import TRAINABLE
from tfc.handles import op_list
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape, compatible, shape_text

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


class Variable(Symbolic):
    """State that a session keeps between runs. `Graph.variable` makes one; a model lists its own.

    It is usable wherever an `Output` is; each use reads it anew, under the scopes of that use.
    `resource` is its handle, and `initializer` the op that gives it its first value.
    """

    def __init__(
        self,
        graph: Graph,
        value: Any,
        dtype: DType | None = None,
        name: str | None = None,
        trainable: bool | None = None,
    ) -> None:
        # State outlives a call, so a variable made inside a body belongs to the outermost graph.
        self._graph = graph = building.root(graph)
        with building.outermost(graph):
            name = building.unique_name(graph, "Variable" if name is None else name)
            self._name = building.scope(graph).prefix + name
            what = f"the initial value of {self._name!r}"
            value = value() if callable(value) else value
            if (
                isinstance(value, Output)
                and value.graph is not graph
                and building.encloses(graph, value.graph)
            ):
                from tfc.graph import initializing

                value = initializing.copy_to_root(value, what)
            with graph.name_scope(f"{name}/initial"):
                ops = initial_values.as_ops(graph, value, dtype)
            value = value if ops is None else ops
            initial = constants.convert(graph, value, dtype, f"{name}/initial_value", what)
            self._dtype, self._shape = initial.dtype, initial.shape
            differentiable = self._dtype.is_floating or self._dtype.is_complex
            self.trainable: bool = differentiable if trainable is None else bool(trainable)
            devices = building.scope(graph).devices
            if self.trainable and _trains_only_on_cpu(self._dtype, op_list.generation):
                devices = (parse_device("cpu"), *devices)  # A device that was asked for still wins.
            with building.scoped(graph, devices=devices):
                description = OperationDescription(graph, "VarHandleOp", name)
            description.set_attr("dtype", self._dtype).set_attr("shape", self._shape)
            if differentiable and not self.trainable:
                description.set_attr(TRAINABLE, False)
            self.resource: Output = description.set_attr("shared_name", self._name).finish()[0]
            self.initial_value: Output = initial
            self.initializer: Operation = self.assign(initial, name=f"{name}/Assign")
            self._fetched: Output = self.read(name=f"{name}/Read")
        graph._variables.append(self)

    @property
    def graph(self) -> Graph:
        """The graph that holds the variable."""
        return self._graph

    @property
    def name(self) -> str:
        """The name of its op, which is also its key in a checkpoint."""
        return self._name

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._dtype

    @property
    def shape(self) -> Shape:
        """The static shape, that of the initial value."""
        return self._shape

    @property
    def device(self) -> str:
        """The device that was asked for it."""
        return self.resource.device

    def read(self, name: str | None = None) -> Output:
        """Add an op that reads the value, and return its output."""
        with self._on_own_device():
            output = self._graph.op("ReadVariableOp", self.resource, self._dtype, name=name)[0]
        if output.graph is not self._graph:
            output.set_shape(self._shape)
        return output

    def assign(self, value: Any, name: str | None = None) -> Operation:
        """Return an op that replaces the value."""
        return self._update("AssignVariableOp", value, name)

    def assign_add(self, delta: Any, name: str | None = None) -> Operation:
        """Return an op that adds to the value."""
        return self._update("AssignAddVariableOp", delta, name)

    def assign_sub(self, delta: Any, name: str | None = None) -> Operation:
        """Return an op that subtracts from the value."""
        return self._update("AssignSubVariableOp", delta, name)

    def _update(self, op_type: str, value: Any, name: str | None) -> Operation:
        what = f"the value for {self._name!r}"
        new = constants.convert(self._graph, value, self._dtype, "Const", what)
        if not compatible(new.shape, self._shape):
            raise InvalidArgumentError(
                f"{what} must have shape {shape_text(self._shape)}, got {shape_text(new.shape)}"
            )
        return self._write(op_type, new, name=name)

    def _write(self, op_type: str, *inputs: Output, name: str | None = None) -> Operation:
        with self._on_own_device():
            return self._graph.op(op_type, self.resource, *inputs, name=name)

    def _on_own_device(self) -> AbstractContextManager[object]:
        """An op that touches a resource can only run where the resource is."""
        return building.only_on(self._graph, self.device)

    def _as_output(self) -> Output:
        return self.read()

    def __repr__(self) -> str:
        return f"<tfc.Variable {self._name!r} {self._dtype} {shape_text(self._shape)}>"


def read_rows(variable: Variable, rows: Output) -> Output:
    """Return some rows of a variable, without reading the rest."""
    graph, handle = variable.graph, variable.resource
    with variable._on_own_device():
        if handle.dtype.is_opaque:
            return graph.op("ResourceGather", handle, rows, variable.dtype)[0]
        return graph.op("GatherV2", handle, rows, 0)[0]


def write_rows(variable: Variable, how: str, rows: Output, values: Output) -> Operation:
    """Return an op that changes some rows of a variable. `how` is "Update", "Add" or "Sub"."""
    written = variable._write(f"ResourceScatter{how}", rows, values)
    if not variable.resource.dtype.is_opaque:
        return written
    # After a write to rows, TensorFlow would copy the whole value for each later read.
    with variable.graph.control_dependencies(written):
        return variable._write("DisableCopyOnRead")


@lru_cache(maxsize=64)
def _trains_only_on_cpu(dtype: DType, _generation: int) -> bool:
    """Whether libtensorflow has optimiser steps for GPUs, but none for this dtype.

    A session places a variable in its first run, on a GPU if there is one, and never moves it.
    """
    # The dense steps all have kernels for the same dtypes, so the plainest stands for them.
    on_gpu = kernels("ResourceApplyGradientDescent", "GPU")
    return bool(on_gpu) and not any(kernel.accepts(T=dtype) for kernel in on_gpu)
