"""Signatures made from the functions that were saved with a SavedModel."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfc.capi import protos
from tfc.formats.meta_graph import has_noted_order, note_order
from tfc.formats.saved_objects import SavedObjects
from tfc.formats.saved_structures import (
    PLAIN_VALUES,
    arguments_of,
    members,
    parameters_of,
    plain_value,
    traced,
)
from tfc.graphdef.messages import parameter_shapes
from tfc.handles import dtypes, shapes
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape

_CALL = "__call__"
_CONTAINERS = ("_generic_user_object", "trackable_dict_wrapper", "trackable_list_wrapper")
_KERAS_INTERNALS = (
    "keras_api",
    "call_and_return_all_conditional_losses",
    "call_and_return_conditional_losses",
)
_NO_DEFAULT = object()


class _Parameter(NamedTuple):
    key: str
    dtype: DType
    shape: Shape
    default: Any = None


class _ConcreteFunction(NamedTuple):
    """A function as it was traced for one set of arguments."""

    function: str
    inputs: list[_Parameter]
    outputs: list[_Parameter]
    settings: list[str]  # The Python arguments that were not left at their defaults.


def add_signatures(meta_graph: protos.Message) -> None:
    """Add a call and a SignatureDef for each trace, with keys in the function's order.

    A trace has its function's name, with any arguments that it fixes: "__call__(training=True)".
    It is "serve()" if the file has a signature "serve" too.
    """
    saved, declared = SavedObjects(meta_graph), set(meta_graph.signature_def)
    for path, function in _functions(saved):
        namesakes = [name for name in declared if name.partition("(")[0] == path]
        if any(name != path or has_noted_order(meta_graph, name) for name in namesakes):
            continue
        seen = []
        for trace in _traces(saved, function):
            form = [trace.settings, *(tensor[1:3] for tensor in trace.inputs)]
            captured = [saved.tensor(index) for index in saved.traces[trace.function].bound_inputs]
            if form in seen or not trace.outputs or None in captured:
                continue
            seen.append(form)
            settings = ", ".join(trace.settings)
            name = plain = f"{path}({settings})" if settings or namesakes else path
            numbers = itertools.count(1)
            while name in meta_graph.signature_def:
                name = f"{plain}_{next(numbers)}"
            _add_call(saved, trace, list(map(str, captured)), path, meta_graph.signature_def[name])
            note_order(meta_graph, name, "inputs", [tensor.key for tensor in trace.inputs])
            note_order(meta_graph, name, "outputs", [tensor.key for tensor in trace.outputs])
    saved.editor.save()


def _functions(saved: SavedObjects) -> Iterator[tuple[str, protos.Message]]:
    """Yield the functions of the root, and of the modules in it, by their dotted paths."""
    pending, seen = [("", 0)], {0}
    for path, index in pending:
        for child in saved.objects[index].children:
            name, position = child.local_name, child.node_id
            is_private = (name.startswith("_") and name != _CALL) or name in _KERAS_INTERNALS
            if is_private or position in seen or not 0 <= position < len(saved.objects):
                continue
            seen.add(position)
            member = saved.objects[position]
            inner = path if path and name == _CALL else f"{path}.{name}".lstrip(".")
            if member.WhichOneof("kind") in ("function", "bare_concrete_function"):
                yield inner, member
            elif member.user_object.identifier in _CONTAINERS:
                pending.append((inner, position))


def _traces(saved: SavedObjects, member: protos.Message) -> Iterator[_ConcreteFunction]:
    names, spec = traced(member)
    parameters, defaults = parameters_of(spec)
    for name in names:
        if name not in saved.traces or name not in saved.editor.functions.defs:
            continue
        trace, function = saved.traces[name], saved.editor.functions.defs[name]
        inputs, settings = [], []
        for key, value in arguments_of(trace.canonicalized_input_signature, parameters):
            default = defaults.get(key, _NO_DEFAULT)
            if value.WhichOneof("kind") not in PLAIN_VALUES:
                inputs += _tensors(value, key, None if default is _NO_DEFAULT else default)
            elif (plain := plain_value(value)) != default and (key, plain) != ("training", False):
                settings.append(f"{key}={plain!r}")
        count = len(function.signature.input_arg) - len(trace.bound_inputs)
        stated = zip(function.signature.input_arg[:count], parameter_shapes(function), strict=False)
        flat_inputs = [_Parameter(a.name, dtypes.from_code(a.type), shape) for a, shape in stated]
        flat_outputs = [
            _Parameter(f"output_{position}", dtypes.from_code(result.type), None)
            for position, result in enumerate(function.signature.output_arg)
        ]
        outputs = _tensors(trace.output_signature, "", None)
        if count >= 0:
            yield _ConcreteFunction(
                name, _keyed(inputs, flat_inputs), _keyed(outputs, flat_outputs), settings
            )


def _keyed(nested: list[_Parameter], flat: list[_Parameter]) -> list[_Parameter]:
    """A ragged or sparse value is several tensors, which only the function itself names."""
    if [t.dtype for t in nested] != [t.dtype for t in flat]:
        return flat
    keyed = [t._replace(key=t.key or other.key) for t, other in zip(nested, flat, strict=True)]
    return keyed if len({t.key for t in keyed}) == len(keyed) else flat


def _tensors(value: protos.Message, key: str, default: Any) -> list[_Parameter]:
    """A dict's tensors have its keys, and a list's are numbered."""
    if value.HasField("tensor_spec_value"):
        spec = value.tensor_spec_value
        return [
            _Parameter(key, dtypes.from_code(spec.dtype), shapes.from_proto(spec.shape), default)
        ]
    found = []
    for name, member in members(value):
        if value.WhichOneof("kind") in ("list_value", "tuple_value"):
            name = f"{key}_{name}" if key else ""
        found += _tensors(member, name, None)
    return found


def _add_call(
    saved: SavedObjects,
    trace: _ConcreteFunction,
    captured: list[str],
    path: str,
    signature: protos.Message,
) -> None:
    body, arguments = saved.editor.main, []
    for tensor in trace.inputs:
        name = re.sub(r"[^A-Za-z0-9]+", "_", f"{path} {tensor.key}").strip("_") or "input"
        dtype = tensor.dtype
        if _is_usable_default(tensor):
            value = tensor.default.encode() if dtype is dtypes.string else tensor.default
            default = body.add_constant(f"{name}/default", value, dtype)
            node = body.add(name, "PlaceholderWithDefault", [default])
        else:
            node = body.add(name, "Placeholder")
        body.become(node, node.op, node.input, dtype=dtype, shape=tensor.shape)
        arguments.append(node.name)
        _describe(signature.inputs[tensor.key], f"{node.name}:0", tensor)
    stated = saved.editor.functions.defs[trace.function].signature
    call = body.add(
        "StatefulPartitionedCall",
        "StatefulPartitionedCall",
        [*arguments, *captured],
        Tin=[dtypes.from_code(argument.type) for argument in stated.input_arg],
        Tout=[tensor.dtype for tensor in trace.outputs],
        f=trace.function,
    )
    for position, tensor in enumerate(trace.outputs):
        _describe(signature.outputs[tensor.key], f"{call.name}:{position}", tensor)


def _is_usable_default(tensor: _Parameter) -> bool:
    if tensor.default is None or tensor.shape or tensor.dtype.is_opaque:
        return False
    return isinstance(tensor.default, str) == (tensor.dtype is dtypes.string)


def _describe(info: protos.Message, name: str, tensor: _Parameter) -> None:
    info.name, info.dtype = name, tensor.dtype.code
    shapes.to_proto(tensor.shape, info.tensor_shape)
