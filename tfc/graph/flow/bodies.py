"""Bodies: the graphs inside functions, loops and branches, and how they become FunctionDefs."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from tfc.capi import ffi, lib, protos
from tfc.errors import InvalidArgumentError
from tfc.graph import building, effects, internals, origins
from tfc.graph.description import OperationDescription
from tfc.graph.effects import Effect, ProgramOrder
from tfc.graph.operation import Operation, Output
from tfc.graphdef import attributes, kinds
from tfc.graphdef.checks import guards
from tfc.handles import dtypes
from tfc.handles.buffer import read_buffer
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape
from tfc.handles.status import checked

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


class BodyGraph:
    """A function in the making, nested in whatever graph or body `around` is building."""

    def __init__(self, around: Graph, compiled: bool = False) -> None:
        self.graph = building.new_body(around)
        self.graph._compiled |= compiled
        self.order = self.graph._order = ProgramOrder()
        self.parameters: list[Output] = []
        self._must_run: list[Operation] = []

    def entered(self) -> AbstractContextManager[object]:
        """Send new ops to this body."""
        return building.inside(self.graph)

    def parameter(self, dtype: DType, shape: Shape, like: Output | None = None) -> Output:
        """Add the next parameter. `like` is a resource or list whose contents it will share."""
        self.parameters.append(building.add_parameter(self.graph, "input", dtype, shape, like))
        return self.parameters[-1]

    def require(self, op: Operation) -> None:
        """Make an op of this body run with its side effects, whether or not it has any."""
        if op.graph is not self.graph:
            raise InvalidArgumentError(
                f"{op.name!r} was made outside the branch or function that returns it, so it would "
                "not run there. Make it inside."
            )
        with self.entered():
            waits = [op, *self.order.before(Effect.WRITES)]
            self.order.add(self.graph.group(waits), Effect.WRITES)

    def after_side_effects(self, results: Sequence[Output], always: bool = False) -> list[Output]:
        """Return `results`, held back until the body's side effects are done."""
        graph = self.graph
        results = [building.capture(graph, result) for result in results]
        if not (always or self.order.has_writes):
            return results
        with self.entered():
            self._must_run = [graph.group(self.order.before(Effect.WRITES), name="side_effects")]
            with graph.control_dependencies(self._must_run):
                return [identity(result) for result in results]

    def to_function(
        self, label: str, results: Sequence[Output], captured: Sequence[Output]
    ) -> protos.Message:
        """End the body and return its FunctionDef, whose last parameters stand for `captured`."""
        graph = self.graph
        results = [building.capture(graph, result) for result in results]
        parameters = self.parameters + [building.capture(graph, x) for x in captured]
        function = to_function_def(graph, label, parameters, results, self._must_run)
        # These point back at the body, which would hold the graph around it until a collection.
        graph._captures, graph._refined, graph._order = {}, set(), None
        return function

    def install(self, label: str, results: Sequence[Output], captured: Sequence[Output]) -> str:
        """Finish the body, add the function to the outermost graph, and return its name."""
        function = self.to_function(label, results, captured)
        internals.add_function(self.graph, function)
        origins.note_body(self.graph, function.signature.name)
        return str(function.signature.name)


def captured_by(bodies: Iterable[BodyGraph]) -> list[Output]:
    """Return the outer tensors that any of the bodies uses."""
    return list(dict.fromkeys(outer for body in bodies for outer in body.graph._captures))


def values_to_keep(graph: Graph, costly: bool = True) -> list[Output]:
    """Return the tensors of a body that a gradient cannot, or should not, compute again."""
    kept: list[Output] = []
    for op in graph.operations:
        op_type = op.type
        if not costly:
            keep = bool(effects.of_operation(op) & (Effect.DRAWS | Effect.WRITES))
        else:
            keep = effects.of_type(op_type) is not Effect.NONE or op_type not in kinds.CHEAP
        # A second reference to a list would make the next change to it a copy.
        skipped = (dtypes.resource, dtypes.variant if op_type in kinds.LIST_OPS else None)
        if keep and not guards.is_part(op.name):
            kept += [output for output in op if output.dtype not in skipped]
    return kept


def common_shape(first: Shape, second: Shape) -> Shape:
    """Return the most that is known of a tensor that may have either shape."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def identity(value: Output, name: str | None = None) -> Output:
    """Add an Identity on the device of `value`."""
    with building.only_on(value.graph, value.device):
        return value.graph.op("Identity", value, name=name)[0]


def visible_outputs(
    op: Operation, indices: Iterable[int], scope: str, witness: int | None
) -> list[Output]:
    """Return some outputs of a loop, branch or call, in a form that leaves the others unused.

    Fetching the op itself, or waiting for it, would compute what it keeps for gradients too.
    `witness` is an output that is not ready before the op's side effects are done.
    """
    graph = op.graph
    outputs = [identity(op[i], f"{scope}/output") for i in indices]
    if graph._order is not None and graph._order.is_latest(op):
        done = [] if witness is None else [identity(op[witness], f"{scope}/done")]
        if outputs or done:
            graph._order.replace_latest(op, graph.group(outputs + done, name=f"{scope}/finished"))
    return outputs


def control_flow_op(
    graph: Graph, op_type: str, name: str, inputs: Sequence[Any], **attrs: Any
) -> Operation:
    """Add a While, If or Case, or its stateless form if its functions allow."""
    names = [value for value in attrs.values() if isinstance(value, str)]
    stateless = not effects.of_functions(graph, [*names, *attrs.get("branches", ())])
    description = OperationDescription(graph, f"Stateless{op_type}" if stateless else op_type, name)
    for value in inputs:
        description.add_input(value)
    for key, value in attrs.items():
        description.set_attr(key, value)
    if not building.for_xla(graph):
        # Only then do devices in the bodies count, and are unused outputs left uncomputed.
        description.set_attr("_lower_using_switch_merge", True)
    return description.finish()


def to_function_def(
    graph: Graph,
    label: str,
    parameters: Sequence[Output],
    results: Sequence[Output],
    must_run: Sequence[Operation],
) -> protos.Message:
    """Return a whole graph as a FunctionDef, named by `label` and its contents."""
    inputs = {parameter.operation for parameter in parameters}
    operations = [op for op in graph.operations if op not in inputs]
    names = [ffi.new("char[]", b"result_%d" % i) for i in range(len(results))]
    handle = checked(
        lib.TF_GraphToFunctionWithControlOutputs,
        graph.handle,
        b"body",
        False,  # No hash is appended to the name.
        len(operations),
        [op.handle for op in operations],
        len(parameters),
        ffi.new("TF_Output[]", [x._struct for x in parameters]),
        len(results),
        ffi.new("TF_Output[]", [y._struct for y in results]),
        names,
        len(must_run),
        [op.handle for op in must_run],
        ffi.NULL,  # The names of the control outputs.
        ffi.NULL,  # Options.
        ffi.NULL,  # A description.
    )
    data = read_buffer(lib.TF_FunctionToFunctionDef, ffi.gc(handle, lib.TF_DeleteFunction))
    function = protos.FunctionDef.FromString(data)
    for op, node in zip(operations, function.node_def, strict=True):
        if op in graph._refined:
            shapes = attributes.encode("list(shape)", [output.shape for output in op])
            node.attr["_output_shapes"].ParseFromString(shapes)
    name_by_digest(function, label)
    return function


def name_by_digest(function: protos.Message, label: str) -> None:
    """Give a function a name that only an equal function has, in any graph or process."""
    function.signature.name = ""
    digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
    function.signature.name = f"{re.sub(r'[^A-Za-z0-9]+', '_', label).strip('_')}_{digest[:16]}"
