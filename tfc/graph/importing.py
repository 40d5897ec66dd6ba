"""Importing a GraphDef into a graph: the options, the C call and the results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfc.capi import ffi, lib, protos
from tfc.errors import InvalidArgumentError
from tfc.graph import building
from tfc.graph.operation import Operation, Output, as_operations
from tfc.graph.scopes import check_name
from tfc.graph.symbolic import Symbolic
from tfc.graphdef import kinds
from tfc.graphdef.devices import DeviceSpec, parse_device
from tfc.graphdef.names import edge_to, split_name
from tfc.handles.buffer import Buffer
from tfc.handles.pointer import CData, Pointer, c_string, py_string
from tfc.handles.status import checked

if TYPE_CHECKING:
    from tfc.graph.graph import Graph
    from tfc.graph.variable import Variable


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class ImportGraphDefOptions(Pointer):
    """How `Graph.import_graph_def` joins a GraphDef to a graph.

    `prefix` goes before each imported name. `input_map` replaces imported tensors ("x:0") or
    control inputs ("^op") by this graph's. `return_outputs` and `return_operations` name what the
    results hold. Imported ops wait for `control_dependencies`, and those without a device get
    `default_device`. The `uniquify_` flags rename on a clash in place of failing.
    Under a prefix or those flags, variables and tables stay apart from others of the same name.
    """

    def __init__(
        self,
        prefix: str = "",
        input_map: Mapping[str, Symbolic | Operation] | None = None,
        return_outputs: str | Sequence[str] = (),
        control_dependencies: Any = (),
        default_device: str | None = None,
        *,
        return_operations: str | Sequence[str] = (),
        uniquify_names: bool = False,
        uniquify_prefix: bool = False,
    ) -> None:
        super().__init__(lib.TF_NewImportGraphDefOptions(), lib.TF_DeleteImportGraphDefOptions)
        handle = self.handle
        self._prefix = prefix and check_name(prefix).rstrip("/")
        self._device = str(parse_device(default_device or ""))
        self._used = as_operations(control_dependencies)  # C holds bare pointers to these.
        self._mapped: dict[str, Output] = {}
        self._returned = _names(return_outputs)
        self._uniquifies = bool(uniquify_names or uniquify_prefix)
        lib.TF_ImportGraphDefOptionsSetUniquifyNames(handle, bool(uniquify_names))
        lib.TF_ImportGraphDefOptionsSetUniquifyPrefix(handle, bool(uniquify_prefix))
        for op in self._used:
            lib.TF_ImportGraphDefOptionsAddControlDependency(handle, op.handle)
        for name, value in (input_map or {}).items():
            self._map(name, value)
        for name in self._returned:
            lib.TF_ImportGraphDefOptionsAddReturnOutput(handle, *_c_tensor_name(name))
        for name in _names(return_operations):
            lib.TF_ImportGraphDefOptionsAddReturnOperation(handle, c_string(name, "an op name"))

    def _map(self, name: str, value: Symbolic | Operation) -> None:
        key, index = _c_tensor_name(name)
        if key.startswith(b"^"):
            (op,) = as_operations(value)
            lib.TF_ImportGraphDefOptionsRemapControlDependency(self.handle, key[1:], op.handle)
        elif isinstance(value, Symbolic | Operation):
            output = value[0] if isinstance(value, Operation) else value._as_output()
            op, self._mapped[edge_to(key.decode(), index)] = output.operation, output
            lib.TF_ImportGraphDefOptionsAddInputMapping(self.handle, key, index, output._struct)
        else:
            raise TypeError(f"input_map[{name!r}] must be an Output; Graph.constant makes one")
        self._used.append(op)

    def _describe(self) -> str:
        return f"prefix={self._prefix!r} return_outputs={self._returned}"


def _c_tensor_name(name: str) -> tuple[bytes, int]:
    c_string(name, "a tensor name")
    op_name, index = split_name(name)
    return op_name.encode(), index


class ImportGraphDefResults(Pointer):
    """What an import was asked to return.

    `return_outputs` and `return_operations` are in the order asked for. `missing_input_mappings`
    lists the keys of `input_map` that the GraphDef does not hold.
    """

    def __init__(self, graph: Graph, handle: CData, variables: Sequence[Variable] = ()) -> None:
        super().__init__(handle, lib.TF_DeleteImportGraphDefResults)
        self._variables = variables
        count, ends = ffi.new("int*"), ffi.new("TF_Output**")
        lib.TF_ImportGraphDefResultsReturnOutputs(handle, count, ends)
        self.return_outputs: list[Output] = [
            Output(graph._wrap(ends[0][i].oper), ends[0][i].index) for i in range(count[0])
        ]
        ops = ffi.new("TF_Operation***")
        lib.TF_ImportGraphDefResultsReturnOperations(handle, count, ops)
        self.return_operations = [graph._wrap(ops[0][i]) for i in range(count[0])]
        names, indexes = ffi.new("char***"), ffi.new("int**")
        lib.TF_ImportGraphDefResultsMissingUnusedInputMappings(handle, count, names, indexes)
        self.missing_input_mappings = [
            f"{py_string(names[0][i])}:{indexes[0][i]}" for i in range(count[0])
        ]

    @property
    def variables(self) -> list[Variable]:
        """The imported variables. `Graph.variables` and `Graph.initializer` leave them out."""
        return list(self._variables)

    @property
    def trainable_variables(self) -> list[Variable]:
        """Those of `variables` that are trainable: no counters, slots or moving statistics."""
        return [variable for variable in self._variables if variable.trainable]

    def _describe(self) -> str:
        return f"return_outputs={[output.name for output in self.return_outputs]}"


def import_screened(
    graph: Graph,
    data: protos.ProtoLike,
    options: ImportGraphDefOptions | None = None,
    *,
    as_variable: Callable[[Operation], Variable] | None = None,
) -> ImportGraphDefResults:
    """Import a GraphDef that has been through `gate`, under the current name and device scopes.

    The results list variables only if there is `as_variable`, since that takes a walk.
    """
    options = ImportGraphDefOptions() if options is None else options
    if building.target(graph) is not building.root(graph):
        raise InvalidArgumentError(
            "a GraphDef cannot be imported inside a loop, branch or function. "
            "Import it first, and make a Function of it with Function.from_graph."
        )
    building.own_operations(graph, options._used)
    scope = building.scope(graph)
    device = DeviceSpec()
    for entry in (*scope.devices, parse_device(options._device)):
        device = device.merged(entry) if isinstance(entry, DeviceSpec) else device
    prefix = full_prefix(graph, options)
    buffer = data if isinstance(data, Buffer) else Buffer(data)
    with graph._lock:
        handle, earlier = options.handle, len(graph) if as_variable else 0
        lib.TF_ImportGraphDefOptionsSetPrefix(handle, prefix.encode())
        lib.TF_ImportGraphDefOptionsSetDefaultDevice(handle, str(device).encode())
        results = checked(
            lib.TF_GraphImportGraphDefWithResults, graph.handle, buffer.handle, handle
        )
        variables = []
        if as_variable is not None:
            added = graph.operations[earlier:]
            variables = [as_variable(op) for op in added if op.type in kinds.VARIABLES]
    return ImportGraphDefResults(graph, results, variables)


def full_prefix(graph: Graph, options: ImportGraphDefOptions) -> str:
    """Return what an import puts before each name."""
    return (building.scope(graph).prefix + options._prefix).rstrip("/")
