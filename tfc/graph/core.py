"""TF_Graph itself: its nodes, names, functions and bodies. `Graph` adds the builders."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from tfc.capi import ffi, lib, protos
from tfc.errors import NotFoundError, nearest
from tfc.graph import building, internals
from tfc.graph.operation import Operation, Output
from tfc.graph.scopes import Scopes
from tfc.graphdef.names import split_name
from tfc.handles.buffer import read_buffer
from tfc.handles.pointer import CData, Pointer, c_string
from tfc.handles.shapes import shape_text
from tfc.scoped_effects import after_first_graph

if TYPE_CHECKING:
    from tfc.graph.effects import ProgramOrder
    from tfc.graph.gradients.replay import Replay
    from tfc.graph.graph import Graph
    from tfc.graph.origins import FunctionOrigins, Origin
    from tfc.graph.variable import Variable


class GraphCore(Pointer):
    """The part of `Graph` that holds and finds operations."""

    def __init__(self) -> None:
        super().__init__(lib.TF_NewGraph(), lib.TF_DeleteGraph)
        after_first_graph()
        self._serial = next(building.serials)
        # C reads edges without its own lock, so walking must not overlap with adding.
        self._lock = threading.RLock()
        # Weak, so that a dropped graph frees its weights at once rather than at a collection.
        self._operations: weakref.WeakValueDictionary[CData, Operation]
        self._operations = weakref.WeakValueDictionary()
        self._name_counts: dict[str, int] = {}
        self._function_cache: dict[str, protos.Message] = {}
        self._origins: dict[str, Origin] = {}
        self._function_origins: FunctionOrigins = {}
        self._variables: list[Variable] = []
        self._scopes = Scopes()
        self._placed_whole = False  # Whether a session needs a kernel for every op.
        # Set on a function's body: the graph around it, and placeholders for that graph's tensors.
        self._outer: Graph | None = None
        self._captures: dict[Output, Output] = {}
        self._is_function = False  # It is the top of a `Function`, which any graph may call.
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
        return int(
            protos.VersionDef.FromString(read_buffer(lib.TF_GraphVersions, self.handle)).producer
        )

    def operation(self, name: str) -> Operation:
        """Return the op of that name. Raises `NotFoundError` with the nearest name."""
        found = internals.find_operation(self._self, name)
        if found is None:
            raise self._not_found("operation", name)
        return found

    def output(self, name: str) -> Output:
        """Return the tensor "op:1", or output 0 of "op". Raises `NotFoundError`."""
        c_string(name, "a tensor name")
        op_name, index = split_name(name)
        found = internals.find_operation(self._self, op_name)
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
        found = internals.find_operation(self._self, op_name)
        return found is not None and (op_name == name or index < len(found))

    def __iter__(self) -> Iterator[Operation]:
        return iter(self.operations)

    def __len__(self) -> int:
        return len(self.operations)

    def __bool__(self) -> bool:
        return True

    def to_bytes(self) -> bytes:
        """Return the graph and its functions as a serialized GraphDef."""
        return read_buffer(lib.TF_GraphToGraphDef, self.handle)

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

    def _not_found(self, kind: str, name: str) -> NotFoundError:
        best = nearest(split_name(name)[0], (op.name for op in self.operations))
        hint = f" Did you mean {best!r}?" if best else ""
        if best and kind == "tensor" and len(op := self.operation(best)):
            hint = f" Did you mean {op[0].name!r} ({op[0].dtype}, {shape_text(op[0].shape)})?"
        return NotFoundError(f"no {kind} named {name!r} in the graph.{hint}")
