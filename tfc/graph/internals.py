"""What tfc's other layers may ask of a graph, its tensors and its functions, beyond the public API.

`building` has what they need to add ops.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from tfc.capi import ffi, lib, protos
from tfc.graph.building import root
from tfc.graph.operation import Operation, Output
from tfc.graph.symbolic import Symbolic
from tfc.graphdef import registry
from tfc.graphdef.registry import OpRecord
from tfc.handles import dtypes, memory
from tfc.handles.buffer import read_buffer
from tfc.handles.pointer import CData, c_string, py_string
from tfc.handles.status import checked

if TYPE_CHECKING:
    from tfc.graph.graph import Graph
    from tfc.graph.variable import Variable


def locked(graph: Graph) -> AbstractContextManager[object]:
    """Keep other threads from adding to `graph` for the length of a block. It may be nested."""
    return graph._lock


def find_operation(graph: Graph, name: str) -> Operation | None:
    """Return the op of that name, or None."""
    pointer = lib.TF_GraphOperationByName(graph.handle, c_string(name, "an op name"))
    return graph._wrap(pointer) if pointer else None


def require_kernels(graph: Graph) -> None:
    """Refuse new ops without a kernel from now on: a session places the whole of `graph`."""
    graph._placed_whole = True


def c_output(output: Output) -> tuple[CData, int]:
    """Return what cffi takes in place of a TF_Output. Raises `ClosedError`."""
    return output._struct


def as_output(value: Symbolic) -> Output:
    """Return an `Output` itself, and for a `Variable` a new read in the current scope."""
    return value._as_output()


def fetched_read(variable: Variable) -> Output:
    """Return the read that stands for a variable among a run's fetches. No op is added."""
    return variable._fetched


def is_ref(output: Output) -> bool:
    """Whether a tensor is a mutable reference, as TensorFlow 1's variables give."""
    return bool(lib.TF_OperationOutputType(output._struct) > dtypes.REF_OFFSET)


def constant_value(output: Output) -> Any:
    """Return the value as an array if it follows from constants and shapes, else None."""
    if output.dtype.is_opaque:
        return None
    found = ffi.new("TF_Tensor*[1]")
    graph = output.operation._graph_handle
    known = checked(lib.TF_TryEvaluateConstant, graph, output._struct, found)
    return memory.take_array(found[0]) if known else None


def op_record(graph: Graph, op_type: str) -> OpRecord:
    """Return the record of a registered op, or of one of the graph's functions."""
    found = registry.find(op_type)
    if found is None and op_type in (functions := function_defs(graph)):
        if graph._outer is not None:  # C looks for the op type in the body itself.
            _copy_function(graph, functions[op_type])
        return OpRecord(functions[op_type].signature)
    return found or registry.record(op_type)


def function_defs(graph: Graph) -> dict[str, protos.Message]:
    """Return the root graph's FunctionDefs by name. They are shared, so do not change them."""
    graph = root(graph)
    handle, cache = graph.handle, graph._function_cache
    with graph._lock:
        count = lib.TF_GraphNumFunctions(handle)
        if count != len(cache):
            found = ffi.new("TF_Function*[]", count)
            count = checked(lib.TF_GraphGetFunctions, handle, found, count)
            for function in [ffi.gc(found[i], lib.TF_DeleteFunction) for i in range(count)]:
                name = py_string(lib.TF_FunctionName(function))
                if name not in cache:
                    data = read_buffer(lib.TF_FunctionToFunctionDef, function)
                    cache[name] = protos.FunctionDef.FromString(data)
    return cache


def add_function(graph: Graph, function: protos.Message) -> None:
    """Add a FunctionDef, which must not change afterwards, to the root graph if that lacks it."""
    graph, name = root(graph), function.signature.name
    with graph._lock:
        if function_defs(graph).get(name) is not function:
            _copy_function(graph, function)
            graph._function_cache[name] = function


def function_handle(function: protos.Message) -> CData:
    """Return a FunctionDef as a TF_Function that frees itself."""
    data = function.SerializeToString()
    return ffi.gc(checked(lib.TF_FunctionImportFunctionDef, data, len(data)), lib.TF_DeleteFunction)


def _copy_function(graph: Graph, function: protos.Message) -> None:
    checked(lib.TF_GraphCopyFunction, graph.handle, function_handle(function), ffi.NULL)
