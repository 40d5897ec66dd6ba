"""Emitting an op: into a graph if an input belongs to one, else through a handle's emitter."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from tfc.graphdef import registry
from tfc.graphdef.kernels import lacks_kernel
from tfc.handles import dtypes
from tfc.handles.dtypes import DType

# An `Output`, a `Variable` or a `TensorHandle`; as an argument, also NumPy's and Python's values.
Array: TypeAlias = Any

# The dtypes that hold all values of another, narrowest first. Nothing holds uint64, but int64 has
# the same bits after moving, adding and multiplying.
_WIDER = {
    dtypes.bool_: (dtypes.uint8, dtypes.int32),
    dtypes.int8: (dtypes.int32,),
    dtypes.int16: (dtypes.int32,),
    dtypes.uint8: (dtypes.int32,),
    dtypes.uint16: (dtypes.int32,),
    dtypes.uint32: (dtypes.int64,),
    dtypes.uint64: (dtypes.int64,),
    dtypes.float16: (dtypes.float32,),
    dtypes.bfloat16: (dtypes.float32,),
}


class Emitter(Protocol):
    """Where ops go: a graph, or a context that runs them at once."""

    def emit(self, op_type: str, inputs: Sequence[Any], attrs: dict[str, Any]) -> Sequence[Array]:
        """Return an op's outputs."""

    def constant(self, array: Any, dtype: DType) -> Array:
        """Return an array that holds these NumPy values."""

    def to_device(self, x: Array, device: str) -> Array:
        """Return `x` on a device."""


class GraphEmitter(NamedTuple):
    """Adds ops to a graph."""

    graph: Any

    def emit(self, op_type: str, inputs: Sequence[Any], attrs: dict[str, Any]) -> Sequence[Array]:
        outputs: Sequence[Array] = self.graph.op(op_type, *inputs, **attrs)
        return outputs

    def constant(self, array: Any, dtype: DType) -> Array:
        return self.graph.constant(array, dtype, name="operand")

    def to_device(self, x: Array, device: str) -> Array:
        with self.graph.device(device):
            return self.graph.op("Identity", x)[0]


_defaults: list[Callable[[], Emitter]] = []


def set_default_emitter(find: Callable[[], Emitter]) -> None:
    """Say where ops go whose inputs are all NumPy's or Python's. A later layer knows."""
    _defaults[:] = [find]


def is_symbolic(value: object) -> bool:
    """Whether this is a tensor or variable of a graph."""
    return hasattr(value, "_as_output")


def is_array(value: object) -> bool:
    """Whether this is one of tfc's own arrays."""
    return hasattr(value, "_pairs_with")


def arrays_in(values: Iterable[Any]) -> list[Array]:
    """Return tfc's arrays among `values`, and in the lists that those hold."""
    found = []
    for value in values:
        if hasattr(value, "_pairs_with"):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += arrays_in(value)
    return found


def emitter_of(*values: Any) -> Emitter:
    """Return the graph of any of the values, else the context of any, else the default one."""
    arrays = arrays_in(values)
    for array in arrays:
        if is_symbolic(array):
            return GraphEmitter(array.graph)
    emitter: Emitter = arrays[0]._emitter if arrays else _defaults[0]()
    return emitter


def dtype_of(value: Any) -> DType:
    """Return the dtype of an array, NumPy's included."""
    return dtypes.as_dtype(value.dtype)


def constant(value: Any, dtype: DType, beside: Any) -> Array:
    """Return `value`, cast as NumPy would, where ops on `beside` go."""
    return emitter_of(beside).constant(np.asarray(value, dtype.numpy), dtype)


def snapshot(value: Any) -> Any:
    """Return a value as it is now, safe from later assignments."""
    if isinstance(value, list | tuple):
        return [snapshot(item) for item in value]
    if is_array(value):
        return value if is_symbolic(value) else duplicate(value)
    return copy.copy(value)


def fresh(x: Array) -> Array:
    """Return `x` as a result. A handle can be assigned to, so that takes a new one."""
    return x._as_output() if is_symbolic(x) else _emit("Identity", [x], {})[0]


def duplicate(x: Array) -> Array:
    """Return `x` in memory of its own, which DLPack has lent to no other library."""
    return x if is_symbolic(x) else copy.copy(x)


def apart(result: Array, *sources: Any) -> Array:
    """Return `result`, or a duplicate if it lies in the memory of one of `sources`.

    A kernel with nothing to do hands its input on, which another library may write through DLPack.
    """
    if is_symbolic(result):
        return result
    return duplicate(result) if result._emitter.overlaps(result, arrays_in(sources)) else result


def to_device(x: Array, device: str | None) -> Array:
    """Return `x` on `device`; with none given, `x` itself."""
    if device is not None and not isinstance(device, str):
        raise TypeError(f"a device is a name such as 'cpu' or x.device, got {device!r}")
    return emitter_of(x).to_device(x, device) if device else x


def emit(op_type: str, /, *inputs: Any, **attrs: Any) -> Array:
    """Return the first output of `emit_all`."""
    return emit_all(op_type, *inputs, **attrs)[0]


def emit_all(op_type: str, /, *inputs: Any, **attrs: Any) -> Sequence[Array]:
    """Return an op's outputs. Where its kernel lacks the dtype, it runs on a wider one.

    An input is an array, a list of arrays, a NumPy value, or Python's integers for int32.
    """
    data = _data_of(op_type)
    if data is None:
        return _emit(op_type, inputs, attrs)
    first = inputs[data.inputs[0]]
    dtype = dtype_of(first[0] if isinstance(first, list) else first)
    carrier = dtype if dtype is dtypes.float32 else _carrier(op_type, data.attribute, dtype)
    if carrier is dtype:
        return _emit(op_type, inputs, attrs)
    widened = [cast(v, carrier) if at in data.inputs else v for at, v in enumerate(inputs)]
    outputs = _emit(op_type, widened, attrs)
    return [cast(y, dtype) if at in data.outputs else y for at, y in enumerate(outputs)]


def cast(x: Any, dtype: DType) -> Any:
    """Return an array, a NumPy value or a list of those in `dtype`; `x` itself if it has that."""
    if isinstance(x, list):
        return [cast(item, dtype) for item in x]
    if not is_array(x):
        return x.astype(dtype.numpy)
    return x if x.dtype is dtype else _emit("Cast", [x], {"DstT": dtype})[0]


def _emit(op_type: str, inputs: Sequence[Any], attrs: dict[str, Any]) -> Sequence[Array]:
    emitter = emitter_of(*inputs)
    if not isinstance(emitter, GraphEmitter):  # A graph makes constants itself, named by their op.
        inputs = [_as_handle(emitter, value) for value in inputs]
    return emitter.emit(op_type, inputs, attrs)


def _as_handle(emitter: Emitter, value: Any) -> Any:
    if is_array(value):
        return value
    if isinstance(value, list) and value and hasattr(value[0], "dtype"):
        return [_as_handle(emitter, item) for item in value]
    array = np.asarray(value, getattr(value, "dtype", np.int32))
    return emitter.constant(array, dtype_of(array))


class _Data(NamedTuple):
    """The attribute for the dtype that an op works on, and the inputs and outputs that have it."""

    attribute: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@cache
def _data_of(op_type: str) -> _Data | None:
    record = registry.record(op_type)
    name = "Tparams" if "Tparams" in record.attributes else "T"
    inputs, outputs = (
        tuple(at for at, argument in enumerate(arguments) if argument.type_attr == name)
        for arguments in (record.inputs, record.outputs)
    )
    return _Data(name, inputs, outputs) if inputs else None


@cache
def _carrier(op_type: str, attribute: str, dtype: DType) -> DType:
    """Return `dtype` if the CPU has a kernel for it, else a wider one for which it has."""
    attributes = registry.record(op_type).attributes
    allowed = attributes[attribute].allowed
    for candidate in (dtype, *_WIDER.get(dtype, ())):
        # An attribute without a default is that of indices.
        chosen = {name: known.default or dtypes.int32 for name, known in attributes.items()}
        chosen[attribute] = candidate
        if (not allowed or candidate in allowed) and not lacks_kernel(op_type, chosen.get):
            return candidate
    return dtype
