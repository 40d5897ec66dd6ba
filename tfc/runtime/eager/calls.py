"""From a Python call to an op that runs at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tfc.errors import ConversionError
from tfc.graph.ops import binding
from tfc.graphdef import attributes, kinds
from tfc.graphdef.registry import OpRecord
from tfc.handles.dtypes import DType
from tfc.handles.tensor import Tensor
from tfc.runtime.eager.handle import Emitter, TensorHandle, emitter_of


def caller(record: OpRecord) -> Callable[..., Any]:
    """Return a function of an op's arguments that runs it."""
    op_type = record.type
    is_simple = len(record.outputs) == 1 and not any(
        argument.is_list for argument in (*record.inputs, *record.outputs)
    )
    # With handles for all its arguments, such an op has nothing to bind, infer or group.
    arity = len(record.inputs) if is_simple and record.inputs and not record.required else -1

    def function(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
        if len(args) == arity and not kwargs:
            for argument in args:
                if type(argument) is not TensorHandle:
                    break
            else:
                return args[0]._emitter.run(op_type, args, kwargs)[1][0]
        return call(record, args, kwargs)

    return function


def call(record: OpRecord, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run an op, given its inputs and then its attributes, and return what its function does."""
    given = binding.bind(record, args, kwargs)
    if record.type in kinds.CONSTANTS and not attributes.is_message(given["value"]):
        given["value"] = Tensor(given["value"], given["dtype"])
    values = [(a, binding.items_of(record, a, given.pop(a.name))) for a in record.inputs]
    first = next((x for _, items in values for x in _handles_in(items)), None)
    emitter = emitter_of() if first is None else first._emitter
    types: dict[str, DType] = {}
    inputs: list[Any] = []
    for argument, items in values:
        for index, item in enumerate(items):
            if not isinstance(item, TensorHandle):
                dtype = binding.input_type(record, argument, given, values, types, _dtype_of_handle)
                what = f"input {argument.name!r} of {record.type}"
                items[index] = _convert(emitter, item, dtype, what)
        inputs.append(items if argument.is_list else items[0])
    kernel, outputs = emitter.run(record.type, inputs, binding.stated(record, given))
    return binding.grouped(record, outputs, kernel.output_counts) if record.outputs else None


def _handles_in(value: Any) -> Iterator[TensorHandle]:
    if isinstance(value, TensorHandle):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            if not isinstance(item, int | float):
                yield from _handles_in(item)


def _dtype_of_handle(items: list[Any]) -> DType | None:
    return next((handle.dtype for handle in _handles_in(items)), None)


def _convert(emitter: Emitter, value: Any, dtype: DType | None, what: str) -> TensorHandle:
    """A list that holds handles is packed on their device."""
    if isinstance(value, TensorHandle):
        if dtype is not None and value.dtype is not dtype:
            raise ConversionError(
                f"{what} must be {dtype}, got {value.dtype}. Convert it with tfc.eager.cast."
            )
        return value
    if (inner := _dtype_of_handle([value])) is None:
        return emitter.convert(value, dtype, what)
    items = [_convert(emitter, item, dtype or inner, what) for item in value]
    return emitter.emit("Pack", (items,), {})[0]
