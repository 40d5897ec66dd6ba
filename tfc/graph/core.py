"""TF_Graph itself: its nodes, names, functions and bodies. `Graph` adds the builders."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, cast

from tfc.capi import ffi, lib, protos
from tfc.errors import InvalidArgumentError, NotFoundError, nearest
from tfc.graph.description import OperationDescription
from tfc.graph.flow import discovery
from tfc.graph.operation import Operation, Output, as_operations
from tfc.graph.scopes import Scope, Scopes, check_name
from tfc.graphdef import registry
from tfc.graphdef.devices import parse_device
from tfc.graphdef.names import split_name
from tfc.graphdef.registry import OpRecord
from tfc.handles.buffer import filled
from tfc.handles.dtypes import DType
from tfc.handles.pointer import CData, Pointer, c_string, py_string
from tfc.handles.shapes import Shape, shape_text
from tfc.handles.status import checked

if TYPE_CHECKING:
    from tfc.graph.flow.effects import ProgramOrder
    from tfc.graph.gradients.replay import Replay
    from tfc.graph.graph import Graph
    from tfc.graph.variable import Variable


def function_handle(function: protos.Message) -> CData:
    """Return a FunctionDef as a TF_Function that frees itself."""
    data = function.SerializeToString()
    return ffi.gc(checked(lib.TF_FunctionImportFunctionDef, data, len(data)), lib.TF_DeleteFunction)


def _copy_function(graph: CData, function: protos.Message) -> None:
    checked(lib.TF_GraphCopyFunction, graph, function_handle(function), ffi.NULL)


class GraphCore(Pointer):
    """The part of `Graph` that holds and finds operations."""

    def __init__(self) -> None:
        super().__init__(lib.TF_NewGraph(), lib.TF_DeleteGraph)
        self._serial = next(discovery.serials)
        # C reads edges without its own lock, so walking must not overlap with adding.
        self._lock = threading.RLock()
        # Weak, so that a dropped graph frees its weights at once rather than at a collection.
        self._operations: weakref.WeakValueDictionary[CData, Operation]
        self._operations = weakref.WeakValueDictionary()
        self._name_counts: dict[str, int] = {}
        self._function_cache: dict[str, protos.Message] = {}
        self._variables: list[Variable] = []
        self._scopes = Scopes()
        self._placed_whole = False  # Whether a session needs a kernel for every op.
        # Set on a function's body: the graph around it, and placeholders for that graph's tensors.
        self._outer: Graph | None = None
        self._captures: dict[Output, Output] = {}
        self._compiled = False  # XLA will compile it.
        # Set while a body is built: its side effects, and its ops that `set_shape` was used on.
        self._order: ProgramOrder | None = None
        self._refined: set[Operation] = set()
        # Set on a body whose gradient is being built: gives its tensors as the gradient sees them.
        self._replay: Replay | None = None

    def close(self) -> None:
        """Release the graph. Its memory goes once its operations and sessions are gone too."""
        super().close()
        self._variables, self._captures, self._function_cache = [], {}, {}

    @property
    def operations(self) -> list[Operation]:
        """Every op, in the order in which they were added."""
        handle, position, found = self.handle, ffi.new("size_t*"), []
        while pointer := lib.TF_GraphNextOperation(handle, position):
            found.append(Operation._wrap(self._self, handle, pointer))
        return found

    @property
    def producer(self) -> int:
        """The GraphDef version of the oldest TensorFlow that wrote part of this graph."""
        return int(protos.VersionDef.FromString(filled(lib.TF_GraphVersions, self.handle)).producer)

    def operation(self, name: str) -> Operation:
        """Return the op of that name. Raises `NotFoundError` with the nearest name."""
        found = self._find(name)
        if found is None:
            raise self._not_found("operation", name)
        return found

    def output(self, name: str) -> Output:
        """Return the tensor "op:1", or output 0 of "op". Raises `NotFoundError`."""
        c_string(name, "a tensor name")
        op_name, index = split_name(name)
        found = self._find(op_name)
        if found is None:
            raise self._not_found("tensor", name)
        if index >= len(found):
            raise NotFoundError(f"no tensor named {name!r}: {found!r} has {len(found)} outputs")
        return found[index]

    def __getitem__(self, name: str) -> Any:
        """Return the `Output` for "op:0", and the `Operation` for "op"."""
        return self.output(name) if b":" in c_string(name, "a name") else self.operation(name)

    def __contains__(self, name: object) -> bool:
        if not isinstance(name, str) or "\0" in name:
            return isinstance(name, Operation | Output) and name.graph is self
        op_name, index = split_name(name)
        found = self._find(op_name)
        return found is not None and (op_name == name or index < len(found))

    def __iter__(self) -> Iterator[Operation]:
        return iter(self.operations)

    def __len__(self) -> int:
        return len(self.operations)

    def __bool__(self) -> bool:
        return True

    def to_bytes(self) -> bytes:
        """Return the graph and its functions as a serialized GraphDef."""
        return filled(lib.TF_GraphToGraphDef, self.handle)

    def to_graph_def(self) -> protos.Message:
        """Return the graph as a GraphDef message."""
        return protos.GraphDef.FromString(self.to_bytes())

    def _describe(self) -> str:
        return f"{len(self)} operations"

    @property
    def _self(self) -> Graph:
        return cast("Graph", self)

    def _wrap(self, pointer: CData) -> Operation:
        return Operation._wrap(self._self, self.handle, pointer)

    def _find(self, name: str) -> Operation | None:
        pointer = lib.TF_GraphOperationByName(self.handle, c_string(name, "an op name"))
        return self._wrap(pointer) if pointer else None

    def _not_found(self, kind: str, name: str) -> NotFoundError:
        best = nearest(split_name(name)[0], (op.name for op in self.operations))
        hint = f" Did you mean {best!r}?" if best else ""
        if best and kind == "tensor" and len(op := self.operation(best)):
            hint = f" Did you mean {op[0].name!r} ({op[0].dtype}, {shape_text(op[0].shape)})?"
        return NotFoundError(f"no {kind} named {name!r} in the graph.{hint}")

    def _unique(self, name: str) -> str:
        """Reserve `name`, or `name_1`, ..., in the current name scope; give it without prefix."""
        graph, prefix = self._target(), self._scopes.current.prefix
        full, counts = check_name(name, prefix), graph._name_counts
        with graph._lock:
            count = counts.get(full, 0)
            while True:
                candidate = f"{full}_{count}" if count else full
                count += 1
                taken = candidate in counts
                if not taken and not lib.TF_GraphOperationByName(graph.handle, candidate.encode()):
                    counts[candidate] = 1
                    counts[full] = count
                    return candidate[len(prefix) :]

    def _describe_op(self, op_type: str, name: str) -> OperationDescription:
        return OperationDescription(self._self, op_type, name)

    def _record(self, op_type: str) -> OpRecord:
        """Return the record of a registered op, or of one of this graph's functions."""
        found = registry.find(op_type)
        if found is None and op_type in (functions := self._function_defs()):
            if self._outer is not None:  # C looks for the op type in the body itself.
                _copy_function(self.handle, functions[op_type])
            return OpRecord(functions[op_type].signature)
        return found or registry.record(op_type)

    def _function_defs(self) -> dict[str, protos.Message]:
        """Return the graph's FunctionDefs by name. They are shared, so do not change them."""
        if self._outer is not None:
            return self._root._function_defs()
        handle, cache = self.handle, self._function_cache
        with self._lock:
            count = lib.TF_GraphNumFunctions(handle)
            if count != len(cache):
                found = ffi.new("TF_Function*[]", count)
                count = checked(lib.TF_GraphGetFunctions, handle, found, count)
                for function in [ffi.gc(found[i], lib.TF_DeleteFunction) for i in range(count)]:
                    name = py_string(lib.TF_FunctionName(function))
                    if name not in cache:
                        data = filled(lib.TF_FunctionToFunctionDef, function)
                        cache[name] = protos.FunctionDef.FromString(data)
        return cache

    def _add_function(self, function: protos.Message) -> None:
        """Add a FunctionDef, which must not change afterwards, unless the graph has it already."""
        name = function.signature.name
        with self._lock:
            if self._function_defs().get(name) is not function:
                _copy_function(self.handle, function)
                self._function_cache[name] = function

    @property
    def _root(self) -> Graph:
        """The outermost graph around this body; for an ordinary graph, itself."""
        graph = self._self
        while graph._outer is not None:
            graph = graph._outer
        return graph

    def _target(self) -> Graph:
        """Return where new ops go: the body that this thread is building, else this graph."""
        if self._serial < discovery.scratch_serial.get():
            raise discovery.GraphFound(self._root)
        return self._scopes.current.body or self._self

    def _new_body(self) -> Graph:
        """Return an empty graph for a function that is nested in the current target."""
        body = type(self._self)()
        body._outer, body._scopes = self._target(), self._scopes
        body._compiled, body._serial = body._outer._compiled, self._serial
        return body

    def _inside(self, body: Graph) -> AbstractContextManager[object]:
        """Send new ops to `body`. Name and device scopes carry on; links to outer ops cannot."""
        return self._scopes.changed(body=body, control_inputs=(), colocated=())

    def _outermost(self) -> AbstractContextManager[object]:
        """Send new ops to the root graph, free of control dependencies."""
        return self._inside(self._root)

    def _only_on(self, device: str) -> AbstractContextManager[object]:
        """Replace the device scopes, rather than merge with them."""
        return self._scopes.changed(devices=(parse_device(device),), colocated=())

    def _capture(self, output: Output) -> Output:
        """Return `output` as a tensor of this graph: itself, or a body's placeholder for it."""
        source = output.operation.graph
        if source is self:
            return output
        if source._replay is not None:
            return self._capture(source._replay.recall(output))
        if self._outer is None:
            source._target()  # A builder on a scratch graph starts again in that one.
            inner = output.graph._outer is not None and output.graph._root is self
            raise InvalidArgumentError(
                f"{output.name!r} was made inside a loop, branch or function; return it from there"
                if inner
                else f"{output.name!r} belongs to another graph. Build it in this one, or bring "
                "that graph in with import_graph_def."
            )
        outer = self._outer._capture(output)
        if outer not in self._captures:
            self._captures[outer] = self._stand_in("captured", outer.dtype, outer.shape, outer)
        return self._captures[outer]

    def _stand_in(self, name: str, dtype: DType, shape: Shape, like: Output | None) -> Output:
        """Add a placeholder for a parameter of this body, free of all scopes."""
        with self._scopes.changed(**Scope(body=self._self)._asdict()):
            placeholder = self._self.placeholder(dtype, shape, name)
        if like is not None:
            placeholder._share_contents(like)
        return placeholder

    def _awaitable(self, items: Any) -> list[Operation]:
        """Return ops of this graph that end after those behind `items`, which may be outer ones."""
        found = []
        for op in as_operations(items):
            if op.graph is not self and op.graph._encloses(self._self):
                # Only tensors cross into a body, so one is made that waits for the op.
                with self._scopes.changed(**Scope(control_inputs=(op,), body=op.graph)._asdict()):
                    token = op.graph.constant(True, name="awaited")
                with self._scopes.changed(**Scope(body=self._self)._asdict()):
                    found.append(self._self.op("Identity", token, name="awaited"))
            else:
                found.append(op)
        return self._own_operations(found)

    def _encloses(self, graph: Graph | None) -> bool:
        """Whether `graph` is this one, or a body at any depth within it."""
        while graph is not None and graph is not self:
            graph = graph._outer
        return graph is not None

    def _own_operations(self, items: Any) -> list[Operation]:
        """Return the ops behind `items`, which must be in this very graph."""
        operations = as_operations(items)
        for op in operations:
            if op.graph is not self:
                raise InvalidArgumentError(
                    f"{op.name!r} belongs to another graph, or to the other side of a loop, branch "
                    "or function boundary"
                )
        return operations
