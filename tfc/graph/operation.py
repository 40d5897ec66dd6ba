"""A graph's operations, and their outputs and inputs. The graph owns their memory."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, overload

from tfc.capi import ffi, lib, protos
from tfc.errors import InvalidArgumentError, NotFoundError, OutOfRangeError, did_you_mean, listing
from tfc.graph.symbolic import Symbolic
from tfc.graphdef import attributes
from tfc.handles import dtypes, memory
from tfc.handles.buffer import read_buffer, take_bytes
from tfc.handles.dtypes import DType
from tfc.handles.pointer import CData, Pointer, c_string, py_string
from tfc.handles.shapes import Shape, ShapeLike, as_shape, shape_text
from tfc.handles.status import checked

if TYPE_CHECKING:
    from tfc.graph.graph import Graph
    from tfc.graph.scopes import Scopes


class Operation(Pointer):
    """A node of a graph. It indexes and unpacks to its outputs, and keeps its graph alive."""

    __slots__ = ("_count", "_dtypes", "_graph_handle", "_key", "_shapes", "graph")

    graph: Graph
    _graph_handle: CData
    _key: CData
    _count: int
    # By output: what has been read from C and cannot change. Building asks for it over and over.
    _dtypes: dict[int, DType]
    _shapes: dict[int, Shape]

    def __init__(self) -> None:
        raise TypeError("operations come from a Graph: use graph.op(...) or graph['name']")

    @classmethod
    def _wrap(cls, graph: Graph, graph_handle: CData, pointer: CData) -> Operation:
        op = graph._operations.get(pointer)
        if op is None or op._handle is None:
            op = cls.__new__(cls)
            op._handle = op._key = pointer
            op.graph, op._graph_handle = graph, graph_handle
            op._count = lib.TF_OperationNumOutputs(pointer)
            op._dtypes, op._shapes = {}, {}
            graph._operations[pointer] = op
        return op

    def _sibling(self, pointer: CData) -> Operation:
        return self._wrap(self.graph, self._graph_handle, pointer)

    @property
    def name(self) -> str:
        """The name, unique in the graph."""
        return py_string(lib.TF_OperationName(self.handle))

    @property
    def type(self) -> str:
        """The op type, such as "MatMul"."""
        return py_string(lib.TF_OperationOpType(self.handle))

    @property
    def device(self) -> str:
        """The device that was asked for, possibly empty. `Session.placement` has the real one."""
        return py_string(lib.TF_OperationDevice(self.handle))

    @property
    def outputs(self) -> tuple[Output, ...]:
        """The tensors that this op makes."""
        return tuple(Output(self, index) for index in range(self._count))

    @property
    def inputs(self) -> tuple[Output, ...]:
        """The tensors that this op reads, in order."""
        handle = self.handle
        with self.graph._lock:
            count = lib.TF_OperationNumInputs(handle)
            found = ffi.new("TF_Output[]", count)
            lib.TF_OperationAllInputs(handle, found, count)
        return tuple([Output(self._sibling(x.oper), x.index) for x in found])

    @property
    def control_inputs(self) -> tuple[Operation, ...]:
        """The ops that must finish before this one starts."""
        return self._related(lib.TF_OperationNumControlInputs, lib.TF_OperationGetControlInputs)

    @property
    def control_outputs(self) -> tuple[Operation, ...]:
        """The ops that wait for this one."""
        return self._related(lib.TF_OperationNumControlOutputs, lib.TF_OperationGetControlOutputs)

    def _related(self, count_of: Any, read: Any) -> tuple[Operation, ...]:
        with self.graph._lock:
            count = count_of(self.handle)
            if not count:
                return ()
            found = ffi.new("TF_Operation*[]", count)
            read(self.handle, found, count)
        return tuple(map(self._sibling, found))

    @property
    def node_def(self) -> protos.Message:
        """A copy of this op as a NodeDef message."""
        return protos.NodeDef.FromString(read_buffer(lib.TF_OperationToNodeDef, self.handle))

    @property
    def attrs(self) -> dict[str, Any]:
        """Every attribute by name, as `get_attr` gives them."""
        return {name: self.get_attr(name) for name in sorted(self.node_def.attr)}

    def get_attr(self, name: str) -> Any:
        """Return an attribute: a number, bool, str, `DType`, shape, array, or a list of those.

        A function is given by its name. Raises `NotFoundError` if there is no such attribute.
        """
        key = c_string(name, "an attribute name")
        try:
            data = read_buffer(lib.TF_OperationGetAttrValueProto, self.handle, key)
        except InvalidArgumentError:
            names = sorted(self.node_def.attr)
            hint = did_you_mean(name, names) or f" It has: {listing(names)}."
            raise NotFoundError(f"{self.name!r} has no attribute {name!r}.{hint}") from None
        message = protos.AttrValue.FromString(data)
        if message.HasField("tensor"):
            found = ffi.new("TF_Tensor*[1]")
            checked(lib.TF_OperationGetAttrTensor, self.handle, key, found)
            return memory.take_array(found[0])
        if count := len(message.list.tensor):
            found = ffi.new("TF_Tensor*[]", count)
            checked(lib.TF_OperationGetAttrTensorList, self.handle, key, found, count)
            return [memory.take_array(tensor) for tensor in found]
        return attributes.decode(message)

    def _annotation(self, name: str) -> protos.Message | None:
        """Return the AttrValue of an attribute that starts with "_", or None."""
        # It is mostly absent, and gradients ask for it at every op: so no exception is made.
        handle, buffer, status = self.handle, lib.TF_NewBuffer(), lib.TF_NewStatus()
        lib.TF_OperationGetAttrValueProto(handle, name.encode(), buffer, status)
        is_absent = lib.TF_GetCode(status)
        lib.TF_DeleteStatus(status)
        data = take_bytes(buffer)
        return None if is_absent else protos.AttrValue.FromString(data)

    def __len__(self) -> int:
        return self._count

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Output]:
        return iter(self.outputs)

    @overload
    def __getitem__(self, index: int) -> Output: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Output, ...]: ...
    def __getitem__(self, index: int | slice) -> Output | tuple[Output, ...]:
        if isinstance(index, slice):
            return self.outputs[index]
        return Output(self, index + self._count if -self._count <= index < 0 else index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operation) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def _describe(self) -> str:
        device = f" on {self.device}" if self.device else ""
        return f"{self.name!r} {self.type}{device}"


class _Port(Pointer):
    """An op and a position."""

    __slots__ = ("_hash", "_index", "operation")

    def __init__(self, operation: Operation, index: int = 0) -> None:
        if not isinstance(operation, Operation):
            raise TypeError(f"expected an Operation, got {type(operation).__name__}")
        self._handle = operation.handle
        self.operation = operation
        self._index = index = operator.index(index)
        count = self._limit()
        if not 0 <= index < count:
            kind = type(self).__name__.lower()
            raise OutOfRangeError(f"{operation.name!r} has {count} {kind}s, so no {kind} {index}")
        self._hash = hash(self._handle) + index

    @property
    def index(self) -> int:
        """The position among the op's outputs or inputs."""
        return self._index

    def _limit(self) -> int:
        raise NotImplementedError

    @property
    def _struct(self) -> tuple[CData, int]:
        """What cffi takes in place of the C struct."""
        return self._handle or super().handle, self._index

    @property
    def handle(self) -> CData:
        """The TF_Output or TF_Input struct. Raises `ClosedError`."""
        return ffi.new("TF_Input*" if isinstance(self, Input) else "TF_Output*", self._struct)[0]

    @property
    def graph(self) -> Graph:
        """The graph that holds the op."""
        return self.operation.graph

    def _at(self, other: _Port) -> bool:
        return self._index == other._index and self.operation._key == other.operation._key

    def __hash__(self) -> int:
        return self._hash


class Output(_Port, Symbolic):
    """One tensor that an op makes. Its operators, indexing and NumPy's methods add ops.

    Given to an op, `a == b` compares values. To Python it is true if both are the same tensor.
    """

    __slots__ = ()

    def _is(self, other: object) -> bool:
        return type(other) is Output and self._at(other)

    def __eq__(self, other: object, /) -> Output:  # type: ignore[override]
        if type(other) is type(self) is Output:  # Each run looks its feeds and fetches up.
            return _Comparison("equal", self, other, self._at(other))
        return super().__eq__(other)

    __hash__ = _Port.__hash__

    def _limit(self) -> int:
        return self.operation._count

    def _as_output(self) -> Output:
        return self

    @property
    def name(self) -> str:
        """The op's name and the index, as in "dense/Relu:0"."""
        return f"{self.operation.name}:{self._index}"

    @property
    def dtype(self) -> DType:
        """The element type."""
        known = self.operation._dtypes
        if self._index not in known or self._handle is None:
            known[self._index] = dtypes.from_code(lib.TF_OperationOutputType(self._struct))
        return known[self._index]

    @property
    def device(self) -> str:
        """The device that was asked for its op."""
        return self.operation.device

    @property
    def shape(self) -> Shape:
        """The static shape: None for a size, or in place of the tuple, where it is unknown."""
        op, struct = self.operation, self._struct
        if self._index in op._shapes:
            return op._shapes[self._index]
        graph = op._graph_handle
        rank = checked(lib.TF_GraphGetTensorNumDims, graph, struct)
        if rank < 0:
            return None
        dims = ffi.new("int64_t[]", rank)
        if rank:
            checked(lib.TF_GraphGetTensorShape, graph, struct, dims, rank)
        shape = tuple([None if size < 0 else size for size in dims])
        if None not in shape:
            op._shapes[self._index] = shape
        return shape

    def set_shape(self, shape: ShapeLike) -> None:
        """Add to the static shape. Raises `InvalidArgumentError` if the two contradict."""
        known = as_shape(shape)
        if known is not None:
            dims = [-1 if size is None else size for size in known]
            graph = self.operation._graph_handle
            checked(lib.TF_GraphSetTensorShape, graph, self._struct, dims, len(dims))
            if self.graph._order is not None:
                self.graph._refined.add(self.operation)

    def _contents(self) -> bytes:
        """Return what shape inference knows of the values in a resource or list, serialized."""
        if not self.dtype.is_opaque:
            return b""
        with self.graph._lock:
            found = lib.TF_GetHandleShapeAndType(self.operation._graph_handle, self._struct)
        return take_bytes(found) if found else b""

    def _share_contents(self, other: Output) -> None:
        """Tell shape inference that this resource or list holds the same as `other`."""
        if data := other._contents():
            graph = self.operation._graph_handle
            with self.graph._lock:
                checked(lib.TF_SetHandleShapeAndType, graph, self._struct, data, len(data))

    @property
    def consumers(self) -> tuple[Input, ...]:
        """The inputs that read this tensor."""
        with self.graph._lock:
            count = lib.TF_OperationOutputNumConsumers(self._struct)
            found = ffi.new("TF_Input[]", count)
            lib.TF_OperationOutputConsumers(self._struct, found, count)
        return tuple(Input(self.operation._sibling(x.oper), x.index) for x in found)

    def _describe(self) -> str:
        return f"{self.name!r} {self.dtype} {shape_text(self.shape)}"


class _Comparison(Output):
    """What `==` and `!=` give. Dicts and lists compare too, so the op waits for a real use."""

    __slots__ = ("_function", "_operands", "_scope", "_scopes", "_truth")

    def __init__(self, function: str, left: Symbolic, right: Any, truth: bool) -> None:
        if not isinstance(right, _UNCHANGING):
            from tfc.arrays.emitting import snapshot

            right = snapshot(right)
        self._function, self._operands, self._truth = function, (left, right), truth
        self._scopes: Scopes = left._scopes if type(left) is _Comparison else left.graph._scopes
        self._scope = self._scopes.current

    def __getattr__(self, name: str) -> Any:
        if name not in ("_handle", *_Port.__slots__):
            raise AttributeError(f"an Output has no attribute {name!r}")
        from tfc.arrays.elementwise import equal, not_equal

        with self._scopes.replaced(self._scope):
            made = (equal if self._function == "equal" else not_equal)(*self._operands)
        Output.__init__(self, made.operation, made.index)
        return getattr(self, name)

    def _as_output(self) -> Output:
        return Output(self.operation, self._index)

    def _is(self, other: object) -> bool:
        return self is other or self._truth is other

    def __bool__(self) -> bool:
        return self._truth

    def __repr__(self) -> str:
        left, right = self._operands
        return f"<tfc.Output {self._function}({left!r}, {right!r}), to Python {self._truth}>"


_UNCHANGING = (Symbolic, int, float, str)
Symbolic._comparison = _Comparison


class Input(_Port):
    """One place where an op reads a tensor."""

    __slots__ = ()
    __hash__ = _Port.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Input) and self._at(other)

    def _limit(self) -> int:
        return int(lib.TF_OperationNumInputs(self._handle))

    @property
    def source(self) -> Output:
        """The tensor that is read here."""
        return self.operation.inputs[self._struct[1]]

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.source.dtype

    def _describe(self) -> str:
        return f"{self._index} of {self.operation.name!r}, from {self.source.name!r}"


def as_operations(items: Any) -> list[Operation]:
    """Return the ops behind one operation, output or variable, or behind any nest of them."""
    if isinstance(items, Operation):
        return [items]
    if isinstance(items, Symbolic):
        return [items._as_output().operation]
    if isinstance(items, str | bytes) or not hasattr(items, "__iter__"):
        raise TypeError(f"expected an Operation, an Output or a sequence of them, got {items!r}")
    nested = items.values() if isinstance(items, dict) else items
    return [op for item in nested for op in as_operations(item)]
