"""The gate for eager ops, which is that of graphs.

Each new kind of call is first built in a scratch graph, on placeholders of unknown shape. That
checks its types and attributes. The table's conditions are then judged on each call's own tensors.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tfc.capi import protos
from tfc.errors import Error, InvalidArgumentError, UnimplementedError
from tfc.graph import advice, internals
from tfc.graph.description import OperationDescription
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation
from tfc.graph.ops.calls import output_counts
from tfc.graphdef import kinds, registry
from tfc.graphdef.checks import conditions
from tfc.graphdef.registry import OpRecord
from tfc.graphdef.walk import called_nodes
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape
from tfc.runtime.traits import refuse_run

_NEEDS_GRAPH = kinds.FRAMING | kinds.TRANSFERS | kinds.PLACEHOLDERS | kinds.XLA_ONLY
_UNENDING = kinds.MAY_BLOCK | kinds.LOOPS


class Vetted(NamedTuple):
    """An op with its attributes and the types of its inputs, found fit to run."""

    record: OpRecord
    node: protos.Message
    functions: list[protos.Message]
    output_types: list[DType]
    output_counts: list[int]
    may_not_end: bool


def vet(op_type: str, inputs: Sequence[Any], attrs: dict[str, Any]) -> Vetted:
    """Check an op on `inputs`, which are handles or lists of them. Raises as building it would."""
    record = registry.record(op_type)
    if op_type in _NEEDS_GRAPH or any(a.is_ref for a in (*record.inputs, *record.outputs)):
        raise UnimplementedError(
            f"{op_type} has a meaning only in a graph, so it cannot run at once. "
            "Build it in a tfc.Graph."
        )
    if op_type in kinds.ONEDNN_ONLY:  # It would give an empty array.
        raise UnimplementedError(advice.needs_onednn(op_type))
    op = _build(record, inputs, attrs)
    node = op.node_def
    functions = internals.function_defs(op.graph) if record.takes_functions else {}
    types = {op_type, *(inner.op for inner in called_nodes([node], functions))}
    refuse_run((), types)
    return Vetted(
        record,
        node,
        list(functions.values()),
        [output.dtype for output in op],
        output_counts(record, op),
        any(each in _UNENDING for each in types),
    )


def _build(record: OpRecord, inputs: Sequence[Any], attrs: dict[str, Any]) -> Operation:
    graph, name = Graph(), record.type.lstrip("_").replace(">", "")

    def stand_in(handle: Any) -> Any:
        return graph.placeholder(handle.dtype, name="input")

    description = OperationDescription(graph, record.type, name)
    for given in inputs:
        is_list = isinstance(given, list | tuple)
        description.add_input([stand_in(x) for x in given] if is_list else stand_in(given))
    for key, value in attrs.items():
        description.set_attr(key, value)
    try:
        return description.finish()
    except Error as error:
        text = str(error).replace(f"cannot add {record.type} {name!r}", f"cannot run {name}")
        raise type(error)(text.replace("Graph.cast", "tfc.eager.cast")) from None


class CallView:
    """An op and its actual inputs, as a `NodeView`. `read_values` tells if more than shapes did."""

    def __init__(self, record: OpRecord, attributes: dict[str, Any], inputs: Sequence[Any]) -> None:
        self.name, self.record, self._attributes = record.type, record, attributes
        self._inputs = {a.name: x for a, x in zip(record.inputs, inputs, strict=True)}
        self._flat = flat(inputs)
        self.read_values = False

    def attribute(self, name: str) -> Any:
        return self._attributes[name]

    def tensors(self, argument: str) -> list[int]:
        # Positions stand for the handles, whose own == compares values.
        wanted = flat([self._inputs[argument]])
        return [next(i for i, x in enumerate(self._flat) if x is each) for each in wanted]

    def dtype(self, tensor: int) -> DType:
        dtype: DType = self._flat[tensor].dtype
        return dtype

    def shape(self, tensor: int) -> Shape:
        handle = self._flat[tensor]
        if handle.dtype is not dtypes.resource:
            return tuple(handle.shape)
        self.read_values = True
        (sizes,) = handle._emitter.emit("VariableShape", (handle,), {"out_type": dtypes.int64})
        return tuple(sizes.numpy().tolist())

    def value(self, tensor: int) -> Array | None:
        self.read_values = True
        array: Array = self._flat[tensor].__array__()
        return array

    def judge(self) -> None:
        """Raise `InvalidArgumentError` if the kernel would end the process."""
        problem, _ = conditions.judge(self)
        if problem:
            raise InvalidArgumentError(f"{self.name} {problem}")


def flat(inputs: Iterable[Any]) -> list[Any]:
    """Return the handles of an op's inputs, with its list inputs spread out."""
    return [x for given in inputs for x in (given if isinstance(given, list | tuple) else (given,))]
