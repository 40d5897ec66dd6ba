"""TF_OperationDescription: the one way by which an op enters a graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tfc.capi import ffi, lib, protos
from tfc.errors import (
    ConversionError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
    did_you_mean,
    listing,
)
from tfc.graph import building, effects, internals, origins
from tfc.graph.operation import Operation, Output, as_operations
from tfc.graph.scopes import check_name
from tfc.graph.symbolic import Symbolic
from tfc.graphdef import attributes, kinds, registry
from tfc.graphdef.checks import table, values
from tfc.graphdef.devices import DeviceSpec, parse_device
from tfc.graphdef.kernels import lacks_kernel
from tfc.graphdef.registry import Argument, Attribute, OpRecord
from tfc.handles.dtypes import DType
from tfc.handles.pointer import CData, Pointer, c_string
from tfc.handles.status import Status, checked
from tfc.handles.tensor import Tensor

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


_ANYWHERE = DeviceSpec()
_passed: set[tuple[str, ...]] = set()  # An op type, then the dtype of each input.


class OperationDescription(Pointer):
    """An op in the making: give it inputs and attributes, then call `finish()`.

    The graph's current scopes apply. libtensorflow accepts ops that later break every session, and
    cannot drop a description, so everything is checked here and C sees it only in `finish()`.
    The setters return the description, so calls can be chained.
    """

    def __init__(self, graph: Graph, op_type: str, op_name: str) -> None:
        """Raises `NotFoundError` for an unknown type, `InvalidArgumentError` for a bad name."""
        self._scope = building.scope(graph)
        self.graph = building.target(graph)
        super().__init__(self.graph.handle)
        self._record = internals.op_record(self.graph, op_type)
        self.type = op_type
        self.name = check_name(op_name, self._scope.prefix)
        self._inputs: list[Output | list[Output]] = []
        self._control_inputs = list(self._scope.control_inputs)
        self._colocated = list(self._scope.colocated)
        self._attributes: dict[str, tuple[str, Any]] = {}
        self._device = self._scoped_device = _ANYWHERE

    @property
    def device(self) -> str:
        """The device so far. A device function sees what the scopes around it have chosen."""
        return _device_name(self._scoped_device, self._device)

    def add_input(self, value: Symbolic | Operation | Sequence[Symbolic]) -> OperationDescription:
        """Add the next input. A list or tuple is a list input, as in `add_input_list`."""
        if isinstance(value, list | tuple):
            return self.add_input_list(value)
        self._inputs.append(self._own(value))
        return self

    def add_input_list(self, values: Sequence[Symbolic] | Operation) -> OperationDescription:
        """Add the next input, which is a list of tensors."""
        self._inputs.append([self._own(value) for value in values])
        return self

    def add_control_input(self, operations: Any) -> OperationDescription:
        """Make this op wait for an op, or for a sequence of them."""
        self._control_inputs += building.control_inputs_for(self.graph, operations)
        return self

    def set_device(self, device: str) -> OperationDescription:
        """Ask for a device. The parts that it names replace those of the device scope."""
        self._device = parse_device(device)
        return self

    def colocate_with(self, operations: Any) -> OperationDescription:
        """ModelPlace this op on the same device as an op, or as a sequence of them."""
        self._colocated += building.own_operations(self.graph, as_operations(operations))
        return self

    def set_attr(self, name: str, value: Any) -> OperationDescription:
        """Set an attribute of any kind, from a Python value or an AttrValue message.

        Raises `NotFoundError` for a name that the op lacks, unless it starts with "_".
        """
        known = self._record.attributes.get(name)
        if known is None and not c_string(name, "an attribute name").startswith(b"_"):
            names = self._record.attributes
            hint = did_you_mean(name, names) or f" It has: {listing(names)}."
            raise NotFoundError(f"{self.type} has no attribute {name!r}.{hint}")
        if attributes.is_message(value):
            message = protos.parse(protos.AttrValue, value)
            self._refuse(name, values.attribute_problem(message, known, self._record))
            self._attributes[name] = "message", message
            return self
        kind = known.kind if known else attributes.guess_kind(value)
        try:
            value = attributes.normalized(kind, value)
        except (TypeError, ValueError) as error:
            raise ConversionError(f"{name!r} of {self.type} must be a {kind}: {error}") from None
        if known:
            self._check_limits(known, value)
            if kind in ("int", "list(int)"):
                self._refuse(name, values.number_problem(value, name, self._record))
        if kind in ("tensor", "list(tensor)"):
            items = [value] if kind == "tensor" else value
            value = [item if isinstance(item, Tensor) else Tensor(item) for item in items]
        elif kind in ("func", "list(func)"):
            for function in [value] if kind == "func" else value:
                if not isinstance(function, str):
                    function._add_to(self.graph)
                elif function:
                    internals.op_record(building.root(self.graph), function)
        self._attributes[name] = kind, value
        return self

    def finish(self) -> Operation:
        """Add the op and close the description. On an error it is not added.

        An op that could end the process on inputs that are not known yet waits for a guard.
        """
        graph_handle = self.handle
        try:
            if self._record.takes_functions:
                self._pass_captured()
            inferred = self._check_inputs()
            for entry in self._scope.devices:
                chosen = entry if isinstance(entry, DeviceSpec) else parse_device(entry(self) or "")
                self._scoped_device = self._scoped_device.merged(chosen)
            if (order := self.graph._order) is not None:
                effect = effects.of_type(self.type) | effects.of_functions(
                    self.graph, self._callees()
                )
                self._control_inputs += order.before(effect)
            if table.checks_of(self.type):
                self._pass_gate(inferred)
            with self.graph._lock:
                op = Operation._wrap(self.graph, graph_handle, self._emit(graph_handle))
        finally:
            self.close()
            self._attributes = {}
        if order is not None:
            order.add(op, effect)
        return op

    def _finish_guard(self) -> Operation:
        """Add part of a guard, outside a body's program order: it runs only with its op."""
        with self, self.graph._lock:
            return Operation._wrap(self.graph, self.handle, self._emit(self.handle))

    def _pass_captured(self) -> None:
        from tfc.graph.captures import missing_captures

        for name, (kind, value) in self._attributes.items():
            for function in {"func": [value], "list(func)": value}.get(kind, ()):
                if found := missing_captures(self._record, self._inputs, name, function, self._own):
                    position, tensors = found
                    self._inputs[position] = [*self._inputs[position], *tensors]

    def _callees(self) -> list[str]:
        names = [] if registry.find(self.type) else [self.type]
        for kind, value in self._attributes.values() if self._record.takes_functions else ():
            if kind == "message":
                names += [value.func.name, *(function.name for function in value.list.func)]
            elif "func" in kind:
                names += [getattr(f, "name", f) for f in ([value] if kind == "func" else value)]
        return names

    def _own(self, value: object) -> Output:
        if type(value) is Output:
            return building.capture(self.graph, value)
        if isinstance(value, Operation) and len(value) == 1:
            value = value[0]
        if not isinstance(value, Symbolic):
            raise TypeError(f"an input of {self.type} must be an Output, got {value!r}")
        return building.capture(self.graph, value._as_output())

    def _refuse(self, name: str, problem: str | None) -> None:
        if problem:
            raise InvalidArgumentError(f"{name!r} of {self.type} {problem}")

    def _check_limits(self, attribute: Attribute, value: Any) -> None:
        items = value if isinstance(value, list) else [value]
        for item in items if attribute.allowed else ():
            if item not in attribute.allowed:
                kind = ConversionError if isinstance(item, DType) else InvalidArgumentError
                raise kind(
                    f"{self.type} does not take {attribute.name}={item}. "
                    f"It takes: {listing(attribute.allowed, 30)}."
                )
        if attribute.minimum is not None:
            what, size = ("length", len(value)) if isinstance(value, list) else ("value", value)
            if size < attribute.minimum:
                raise InvalidArgumentError(
                    f"the {what} of {attribute.name!r} in {self.type} must be at least "
                    f"{attribute.minimum}, got {size}"
                )

    def _check_inputs(self) -> dict[str, Any]:
        """Return the attributes that follow from the inputs."""
        record = self._record
        if len(self._inputs) != len(record.inputs):
            names = listing(argument.name for argument in record.inputs)
            raise InvalidArgumentError(
                f"{self.type} takes {len(record.inputs)} inputs ({names}), got {len(self._inputs)}"
            )
        inferred: dict[str, Any] = {}
        for argument, given in zip(record.inputs, self._inputs, strict=True):
            self._infer(argument, given, inferred)
        for name, value in inferred.items():
            self._check_limits(record.attributes[name], value)
        for attribute in record.required:
            if attribute.name not in self._attributes:
                raise InvalidArgumentError(
                    f"{self.type} needs the attribute {attribute.name!r} ({attribute.kind})"
                )
        if self.type in kinds.CONSTANTS:
            self._check_constant()
        if self.graph._placed_whole:
            self._check_kernel(self._values(inferred))
        return inferred

    def _check_constant(self) -> None:
        (kind, value), (stated, dtype) = self._attributes["value"], self._attributes["dtype"]
        if (kind, stated) == ("tensor", "type") and value[0].dtype != dtype:
            raise ConversionError(
                f"the value of {self.type} {self.name!r} is {value[0].dtype}, but its dtype is "
                f"{dtype}. Graph.constant converts values."
            )

    def _values(self, inferred: dict[str, Any]) -> dict[str, Any]:
        found = {name: attribute.default for name, attribute in self._record.attributes.items()}
        for name, (kind, value) in self._attributes.items():
            found[name] = attributes.decode(value) if kind == "message" else value
        return found | inferred

    def _pass_gate(self, inferred: dict[str, Any]) -> None:
        from tfc.graph.guarding import BuiltNode

        node = BuiltNode(self.name, self._record, self._inputs, self._values(inferred))
        self._control_inputs += node.guards(
            self.graph, self._control_inputs, self.device, type(self)
        )

    def _check_kernel(self, given: dict[str, Any]) -> None:
        if lacks_kernel(self.type, given.get, on_gpu=True):
            types = (f"{name}={v}" for name, v in given.items() if isinstance(v, DType))
            raise UnimplementedError(
                f"no device has a kernel for {self.type} with {listing(types)}, and the op would "
                f"fail every run of this graph's session. tfc.kernels({self.type!r}) lists them."
            )

    def _infer(self, argument: Argument, given: Any, inferred: dict[str, Any]) -> None:
        name = argument.type_attr
        if name and type(given) is Output and name not in self._attributes:  # The usual case.
            dtype = given.dtype
            if not argument.number_attr and inferred.setdefault(name, dtype) is dtype:
                return
        where = f"input {argument.name!r} of {self.type}"
        if argument.is_list != isinstance(given, list):
            wanted = "a list of tensors" if argument.is_list else "one tensor"
            raise InvalidArgumentError(f"{where} must be {wanted}")
        types = [item.dtype for item in given] if argument.is_list else [given.dtype]
        facts: list[tuple[str, Any]] = [(argument.type_attr, dtype) for dtype in types]
        facts += (argument.number_attr, len(types)), (argument.type_list_attr, types)
        for name, value in facts:
            if name:
                kind, stated = self._attributes.get(name, ("message", None))
                wanted = inferred.setdefault(name, value if kind == "message" else stated)
                if wanted != value:
                    raise ConversionError(
                        f"{where} has {name}={value}, but the op's other arguments have {wanted}"
                        + (". Convert one with Graph.cast." if name == argument.type_attr else "")
                    )
        for dtype in types if argument.dtype else ():
            if dtype != argument.dtype:
                raise ConversionError(f"{where} must be {argument.dtype}, got {dtype}")

    def _emit(self, graph: CData) -> CData:
        # All that can raise comes first: only TF_FinishOperation frees a description.
        inputs = [
            [item._struct for item in given] if isinstance(given, list) else given._struct
            for given in self._inputs
        ]
        controls = [op.handle for op in dict.fromkeys(self._control_inputs)]
        colocated = [op.handle for op in self._colocated]
        encoded = [(n.encode(), k, _for_c(k, v)) for n, (k, v) in self._attributes.items()]
        status = Status().handle if encoded else None
        description = lib.TF_NewOperation(graph, self.type.encode(), self.name.encode())
        for given in inputs:
            if isinstance(given, list):
                lib.TF_AddInputList(description, ffi.new("TF_Output[]", given), len(given))
            else:
                lib.TF_AddInput(description, given)
        for op in controls:
            lib.TF_AddControlInput(description, op)
        for op in colocated:
            lib.TF_ColocateWith(description, op)
        if device := self.device:
            lib.TF_SetDevice(description, device.encode())
        for name, kind, value in encoded:
            if kind == "tensor":
                lib.TF_SetAttrTensor(description, name, value[0], status)
            elif kind == "list(tensor)":
                lib.TF_SetAttrTensorList(description, name, value, len(value), status)
            else:
                lib.TF_SetAttrValueProto(description, name, value, len(value), status)
        return _finished(description, self.graph, self.type, self.name)

    def _describe(self) -> str:
        return f"{self.name!r} {self.type}, {len(self._inputs)} inputs so far"


def repeated_op(graph: Graph, op_type: str, inputs: tuple[Any, ...]) -> Operation | None:
    """Add an op without a description, if `remember` has seen one pass on inputs of these dtypes.

    Most ops of a graph are such, and checking each anew would double the time to build it.
    """
    scope, target = building.scope(graph), building.target(graph)
    key = [op_type]
    for x in inputs:
        if type(x) is not Output or x.operation.graph is not target:
            return None
        key.append(x.dtype.name)
    has_context = scope.devices or scope.control_inputs or scope.colocated
    if tuple(key) not in _passed or has_context or target._placed_whole:
        return None
    if target._order is not None:
        return None
    handle, ends = target.handle, [x._struct for x in inputs]
    name = scope.prefix + building.unique_name(graph, op_type)
    with target._lock:
        description = lib.TF_NewOperation(handle, op_type.encode(), name.encode())
        for end in ends:
            lib.TF_AddInput(description, end)
        return Operation._wrap(target, handle, _finished(description, target, op_type, name))


def remember(record: OpRecord, inputs: tuple[Any, ...]) -> None:
    """Note that an op was added with these inputs alone, if only their dtypes were checked."""
    if (
        all(type(x) is Output for x in inputs)
        and len(inputs) == len(record.inputs)
        and not any(argument.is_list for argument in record.inputs)
        and not (record.takes_functions or table.checks_of(record.type))
        and record.type.isalnum()
        and registry.find(record.type) is record
    ):
        _passed.add((record.type, *(x.dtype.name for x in inputs)))


def _finished(description: CData, graph: Graph, op_type: str, name: str) -> CData:
    try:
        pointer = checked(lib.TF_FinishOperation, description)
    except Error as error:
        raise type(error)(f"cannot add {op_type} {name!r}: {error}") from None
    origins.note(graph, name)
    return pointer


@lru_cache(maxsize=256)
def _device_name(outer: DeviceSpec, inner: DeviceSpec) -> str:
    return str(outer.merged(inner))


def _for_c(kind: str, value: Any) -> Any:
    if kind == "message":
        return value.SerializeToString()
    if "tensor" in kind:
        return [tensor.handle for tensor in value]
    return attributes.encode(kind, value)
