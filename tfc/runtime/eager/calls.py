"""From a Python call to an op that runs at once."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfc.errors import ConversionError
from tfc.graph.ops import binding
from tfc.graphdef import attributes, kinds
from tfc.graphdef.registry import OpRecord
from tfc.handles.dtypes import DType
from tfc.handles.tensor import Tensor
from tfc.runtime.eager.context import asked_device
from tfc.runtime.eager.handle import HandleEmitter, TensorHandle, emitter_of
from tfc.runtime.eager.kernel import frozen

_FRESH_OUTPUTS = kinds.BROADCASTING - kinds.Kind("SelectV2")
_REMEMBERED_CALLS, _SHORT_LIST = 1024, 16


class _BoundCall(NamedTuple):
    """A call with its plain values converted, and None in the place of each handle."""

    inputs: list[TensorHandle | None]
    attrs: dict[str, Any]


def caller(record: OpRecord) -> Callable[..., Any]:
    """Return a function of an op's arguments that runs it."""
    arguments = (*record.inputs, *record.outputs)
    is_unary = len(record.inputs) == len(record.outputs) == 1
    is_unary = is_unary and not (record.required or any(a.is_list for a in arguments))

    def function(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
        if is_unary and len(args) == 1 and type(args[0]) is TensorHandle and not kwargs:
            return args[0]._emitter.run(record.type, args, kwargs)[1][0]  # Nothing to bind.
        return call(record, args, kwargs)

    return function


def call(record: OpRecord, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run an op, given its inputs and then its attributes, and return what its function does."""
    emitter, key = _signature(record, args, kwargs)
    bound = emitter and emitter.context._bound_calls.get(key)
    if emitter and bound:
        inputs = [args[i] if x is None else x for i, x in enumerate(bound.inputs)]
        kernel, outputs = emitter.run(record.type, inputs, bound.attrs)
    else:
        runner, inputs, attrs = _bind(record, args, kwargs)
        kernel, outputs = runner.run(record.type, inputs, attrs)
        if emitter is runner and len(args) >= len(inputs):
            _remember(runner, key, record, args, _BoundCall(inputs, attrs), outputs)
    if len(record.outputs) == 1 and not record.outputs[0].is_list:
        return outputs[0]
    return binding.grouped(record, outputs, kernel.output_counts) if record.outputs else None


def _signature(
    record: OpRecord, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[HandleEmitter | None, tuple[Any, ...]]:
    """Return a key for all that binding depends on, and the emitter; None if there is no key."""
    if not args or type(args[0]) is not TensorHandle:
        return None, ()
    key: list[Any] = [record.type, asked_device.get(), *kwargs]
    try:
        for value in (*args, *kwargs.values()):
            if type(value) is TensorHandle:
                key.append(value._dtype.code)
            elif isinstance(value, list | tuple) and len(value) > _SHORT_LIST:
                return None, ()
            else:
                key.append(frozen(value))
    except LookupError:
        return None, ()
    return args[0]._emitter, tuple(key)


def _remember(
    emitter: HandleEmitter,
    key: tuple[Any, ...],
    record: OpRecord,
    args: tuple[Any, ...],
    bound: _BoundCall,
    outputs: list[TensorHandle],
) -> None:
    """Keep a call's converted values, unless an output could share their memory and lend it out."""
    kept = [None if x is given else x for x, given in zip(bound.inputs, args, strict=False)]
    types = () if record.type in _FRESH_OUTPUTS else [output.dtype for output in outputs]
    if any(x is not None and (isinstance(x, list) or x.dtype in types) for x in kept):
        return
    # A handle among the attributes stands in the key by its dtype alone.
    if not record.takes_functions and next(_handles_in([*bound.attrs.values()]), None) is None:
        context = emitter.context
        with context._lock:
            if len(context._bound_calls) >= _REMEMBERED_CALLS:
                context._bound_calls.clear()
            context._bound_calls[key] = _BoundCall(kept, copy.deepcopy(bound.attrs))


def _bind(
    record: OpRecord, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[HandleEmitter, list[Any], dict[str, Any]]:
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
    return emitter, inputs, binding.stated(record, given)


def _handles_in(value: Any) -> Iterator[TensorHandle]:
    if isinstance(value, TensorHandle):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            if not isinstance(item, int | float):
                yield from _handles_in(item)


def _dtype_of_handle(items: list[Any]) -> DType | None:
    return next((handle.dtype for handle in _handles_in(items)), None)


def _convert(emitter: HandleEmitter, value: Any, dtype: DType | None, what: str) -> TensorHandle:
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
