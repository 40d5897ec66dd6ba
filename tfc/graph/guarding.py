"""Applying the table of checks to an op that is being built."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tfc.errors import InvalidArgumentError
from tfc.graph import building, internals
from tfc.graph.operation import Operation, Output
from tfc.graph.scopes import Scope
from tfc.graphdef import kinds, registry
from tfc.graphdef.checks import conditions, guards
from tfc.graphdef.registry import OpRecord
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


def checked_shape(tensor: Output) -> Shape:
    """Return a tensor's static shape, and for a variable's handle the declared one."""
    if not tensor.dtype.is_opaque:
        return tensor.shape
    op = tensor.operation
    shape: Shape = op.get_attr("shape") if op.type in kinds.VARIABLES else None
    return shape


class BuiltNode:
    """An op in the making, as a `NodeView`."""

    def __init__(
        self,
        name: str,
        record: OpRecord,
        inputs: Sequence[Output | list[Output]],
        attributes: dict[str, Any],
    ) -> None:
        self.name, self.record, self._attributes = name, record, attributes
        self._inputs = {a.name: x for a, x in zip(record.inputs, inputs, strict=True)}

    def attribute(self, name: str) -> Any:
        return self._attributes[name]

    def tensors(self, argument: str) -> list[Output]:
        given = self._inputs[argument]
        return given if isinstance(given, list) else [given]

    def dtype(self, tensor: Output) -> DType:
        return tensor.dtype

    def shape(self, tensor: Output) -> Shape:
        return checked_shape(tensor)

    def value(self, tensor: Output) -> Array | None:
        value: Array | None = internals.constant_value(tensor)
        return value

    def guards(
        self, graph: Graph, waits: list[Operation], device: str, describe: Callable[..., Any]
    ) -> list[Operation]:
        """Add the guards that the op must wait for. `describe` is `OperationDescription`.

        Raises `InvalidArgumentError` if it is known already that the op would end the process.
        """
        problem, unsettled = conditions.judge(self)
        if problem:
            raise InvalidArgumentError(f"{self.record.type} {self.name!r} {problem}")
        # A copy of an op comes with copies of its guards, and XLA has kernels of its own.
        if not unsettled or guards.is_guarded(op.name for op in waits) or building.for_xla(graph):
            return []

        def add(name: str, op: str, inputs: list[Any], attrs: dict[str, Any], after: Any) -> Any:
            description = describe(graph, op, building.unique_name(graph, name))
            remaining = iter(inputs)
            for argument in registry.record(op).inputs:
                count = attrs.get(argument.number_attr) or len(
                    attrs.get(argument.type_list_attr, "")
                )
                items = [next(remaining) for _ in range(count or 1)]
                description.add_input(items if argument.is_list else items[0])
            for key, value in attrs.items():
                description.set_attr(key, value)
            added = description.set_device(device).add_control_input(after)._finish_guard()
            return added[0] if len(added) else added

        with building.resume(graph, Scope(body=graph)):
            return guards.add_guards(self, unsettled, add, waits)
