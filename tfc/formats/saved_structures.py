"""The dicts, tuples, and ragged and sparse values of a SavedModel's signatures.

A SignatureDef of TensorFlow 2 lists only tensors. The trace of the function behind it has the rest.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfc.capi import protos
from tfc.formats.meta_graph import key_order
from tfc.graphdef import kinds, messages
from tfc.graphdef.names import node_name, split_name
from tfc.graphdef.structure import (
    RAGGED,
    SPARSE,
    SPARSE_PARTS,
    CompositeSpec,
    Container,
    Form,
    Structure,
    collapsed,
    keys_of,
)
from tfc.handles import dtypes, shapes

PLAIN_VALUES = ("bool_value", "int64_value", "float64_value", "string_value")
_CONTAINERS = {"dict_value": "dict", "list_value": "list", "tuple_value": "tuple"}
_SPEC_CLASSES = {1: SPARSE, 3: RAGGED}  # Of TypeSpecProto.
_WHOLES = "tfc_wholes/{}/{}"  # The collection for a signature's inputs or outputs.
_WRAPPER = "__inference_signature_wrapper"  # What TensorFlow puts around a signature's function.


class _UnfitError(Exception):
    """A description is not of these tensors, or is of a type of the model's own."""


def read(meta_graph: protos.Message) -> dict[str | None, Structure]:
    """Return the structure of each signature that has more than plain tensors."""
    found: dict[str | None, Structure] = {}
    for name, definition in meta_graph.signature_def.items():
        if name.startswith("__saved_model_") or not definition.outputs:
            continue
        inputs, outputs = (_side(meta_graph, name, side) for side in ("inputs", "outputs"))
        structure = Structure.of(inputs, outputs)
        keys = keys_of(Container("dict", inputs)), keys_of(structure.result)
        if meta_graph.object_graph_def.concrete_functions:
            structure = _as_traced(meta_graph, definition, structure)
        if narrowed := structure.narrowed(*keys):
            found[name] = narrowed
    return found


def note_wholes(
    meta_graph: protos.Message, signature: str, side: str, wholes: Iterable[CompositeSpec]
) -> None:
    """Keep which of a signature's "inputs" or "outputs" make up a ragged or sparse value.

    The signature itself stays one of plain tensors, which every server takes.
    """
    infos = getattr(meta_graph.signature_def[signature], side)
    for whole in (x for x in wholes if all(key in infos for key in x.parts)):
        note = protos.TensorInfo(dtype=whole.dtype.code)
        shapes.to_proto(whole.shape, note.tensor_shape)
        spec = note.composite_tensor.type_spec
        spec.type_spec_class = next(n for n, kind in _SPEC_CLASSES.items() if kind == whole.kind)
        spec.type_spec_class_name = whole.name
        for key in whole.parts:
            note.composite_tensor.components.add(name=key)
        noted = meta_graph.collection_def[_WHOLES.format(signature, side)]
        noted.bytes_list.value.append(note.SerializeToString())


def _noted_wholes(meta_graph: protos.Message, signature: str, side: str) -> Iterator[CompositeSpec]:
    noted = meta_graph.collection_def.get(_WHOLES.format(signature, side))
    infos = getattr(meta_graph.signature_def[signature], side)
    for data in noted.bytes_list.value if noted else ():
        note = protos.parse(protos.TensorInfo, data)
        spec = note.composite_tensor.type_spec
        parts = tuple(part.name for part in note.composite_tensor.components)
        kind = _SPEC_CLASSES.get(spec.type_spec_class)
        is_whole = len(parts) == len(SPARSE_PARTS) if kind == SPARSE else len(parts) > 1
        # Another program may have changed the signature since.
        if kind and is_whole and all(key in infos and infos[key].name for key in parts):
            dtype, shape = dtypes.from_code(note.dtype), shapes.from_proto(note.tensor_shape)
            yield CompositeSpec(spec.type_spec_class_name, dtype, shape, kind, parts)


def _side(meta_graph: protos.Message, signature: str, side: str) -> dict[str, Form]:
    infos = getattr(meta_graph.signature_def[signature], side)
    keys, wholes = (
        key_order(meta_graph, signature, side),
        _noted_wholes(meta_graph, signature, side),
    )
    return {
        key: _declared(infos[key], key) if isinstance(form, str) else form
        for key, form in collapsed(keys, wholes).items()
    }


def _declared(info: protos.Message, key: str) -> Form:
    if info.HasField("coo_sparse"):
        parts = tuple(f"{key}/{part}" for part in SPARSE_PARTS)
        shape = shapes.from_proto(info.tensor_shape) or None
        return CompositeSpec(key, dtypes.from_code(info.dtype), shape, SPARSE, parts)
    if not info.HasField("composite_tensor"):
        return key
    inner = enumerate(info.composite_tensor.components)
    tensors = Container("tuple", {str(i): _declared(part, f"{key}/{i}") for i, part in inner})
    try:
        whole = _composite(info.composite_tensor.type_spec, key, iter(keys_of(tensors)))
    except _UnfitError:
        return tensors
    return whole if list(whole.parts) == keys_of(tensors) else tensors


def _as_traced(
    meta_graph: protos.Message, definition: protos.Message, declared: Structure
) -> Structure:
    """A signature returns what it declares, and a saved function what it was traced with."""
    fetched = (x.name or x.coo_sparse.values_tensor_name for x in definition.outputs.values())
    inner = (y.name for x in definition.outputs.values() for y in x.composite_tensor.components)
    callers = set(map(node_name, filter(None, (*fetched, *inner))))
    calls = [x for x in meta_graph.graph_def.node if x.name in callers and x.op in kinds.CALLS]
    if len(calls) != 1:
        return declared
    by_tensor = {node_name(info.name): key for key, info in definition.inputs.items() if info.name}
    keys = [by_tensor.get(node_name(edge)) for edge in messages.data_inputs(calls[0])]
    function, result = _callee(calls[0]), declared.result
    if is_signature := function.startswith(_WRAPPER):
        function, keys = _wrapped(meta_graph.graph_def, function, keys)
    objects = meta_graph.object_graph_def
    if function not in objects.concrete_functions:
        return declared
    trace = objects.concrete_functions[function]
    specs = (spec for names, spec in map(traced, objects.nodes) if function in names)
    positional = parameters_of(spec)[0] if (spec := next(specs, None)) is not None else []
    given = arguments_of(trace.canonicalized_input_signature, positional)
    fed = [key for key in keys if key is not None]
    parameters = _forms(given, fed) or declared.parameters
    if not is_signature:
        results = sorted(definition.outputs, key=lambda k: split_name(definition.outputs[k].name))
        result = _forms([("output", trace.output_signature)], results).get("output", result)
    elif not Structure(parameters, None).inputs and parameters.keys().isdisjoint(fed):
        parameters = declared.parameters  # Each tensor has a name of its own, as in Keras.
    return Structure(parameters, result)


def _callee(call: messages.Node) -> str:
    return str(call.attr["f"].func.name) if "f" in call.attr else ""


def _wrapped(
    graph_def: protos.Message, wrapper: str, keys: list[str | None]
) -> tuple[str, list[str | None]]:
    """Return the function that a wrapper calls, and the key of each of its arguments."""
    for function in graph_def.library.function:
        if function.signature.name == wrapper:
            by_name = dict(zip((x.name for x in function.signature.input_arg), keys, strict=False))
            for node in function.node_def:
                if node.op in kinds.CALLS:
                    return _callee(node), list(map(by_name.get, messages.data_inputs(node)))
    return "", []


def _forms(values: Iterable[tuple[str, protos.Message]], keys: list[str]) -> dict[str, Form]:
    """Deal the keys out to the values; or return nothing, if they do not come out even."""
    left = iter(keys)
    try:
        forms = {name: _form(value, name, left) for name, value in values}
    except _UnfitError:
        return {}
    if next(left, None) is not None:
        return {}
    taken = {*keys, *forms}
    return {
        name: _with_short_names(form, taken) if isinstance(form, Container) else form
        for name, form in forms.items()
        if keys_of(form)
    }


def _form(value: protos.Message, path: str, keys: Iterator[str]) -> Form:
    kind = value.WhichOneof("kind")
    if kind == "type_spec_value":
        return _composite(value.type_spec_value, path, keys)
    if kind in ("tensor_spec_value", "bounded_tensor_spec_value"):
        return _next(keys)
    if kind not in (*_CONTAINERS, "named_tuple_value"):
        return None
    inner = {name: _form(member, f"{path}[{name}]", keys) for name, member in members(value)}
    return Container(_CONTAINERS.get(kind) or value.named_tuple_value.name, inner)


def _with_short_names(form: Container, taken: set[str]) -> Container:
    """A ragged or sparse value in a dict goes by its key there, where that is free."""
    renamed = dict(form.members)
    for name, member in form.members.items():
        is_free = form.kind not in ("list", "tuple") and name not in taken - {*keys_of(member)[:1]}
        if isinstance(member, Container):
            renamed[name] = _with_short_names(member, taken)
        elif isinstance(member, CompositeSpec) and is_free:
            renamed[name] = member._replace(name=name)
            taken.add(name)
    return form._replace(members=renamed)


def _composite(spec: protos.Message, name: str, keys: Iterator[str]) -> CompositeSpec:
    kind, state = _SPEC_CLASSES.get(spec.type_spec_class), spec.type_state.tuple_value.values
    if kind is None or len(state) < (3 if kind == RAGGED else 2):
        raise _UnfitError
    count = len(SPARSE_PARTS) if kind == SPARSE else state[2].int64_value + 1
    if count < 2:
        raise _UnfitError
    dtype = dtypes.from_code(state[1].tensor_dtype_value)
    shape = shapes.from_proto(state[0].tensor_shape_value)
    return CompositeSpec(name, dtype, shape, kind, tuple(_next(keys) for _ in range(count)))


def _next(keys: Iterator[str]) -> str:
    if (key := next(keys, None)) is None:
        raise _UnfitError
    return key


def traced(member: protos.Message) -> tuple[list[str], protos.Message]:
    """Return the names of an object's traces, and the FunctionSpec of its Python function."""
    if member.HasField("function"):
        return list(member.function.concrete_functions), member.function.function_spec
    bare = member.bare_concrete_function
    return [bare.concrete_function_name], bare.function_spec


def parameters_of(spec: protos.Message) -> tuple[list[str], Mapping[str, Any]]:
    """Return a Python function's positional parameters, and the defaults of all."""
    fields = dict(members(spec.fullargspec))
    empty = protos.StructuredValue()
    names = [value.string_value for _, value in members(fields.get("args", empty))]
    last = [value for _, value in members(fields.get("defaults", empty))]
    given = [*zip(names[::-1], last[::-1], strict=False)]
    given += members(fields.get("kwonlydefaults", empty))
    defaults = {name: plain_value(value) for name, value in given}
    return names[1:] if spec.is_method else names, defaults


def arguments_of(call: protos.Message, parameters: list[str]) -> list[tuple[str, protos.Message]]:
    """Return the arguments that a function was traced with, by parameter."""
    parts = [value for _, value in members(call)]
    if len(parts) != 2:
        return []
    positional = [
        (parameters[i] if i < len(parameters) else f"args_{i - len(parameters)}", value)
        for i, (_, value) in enumerate(members(parts[0]))
    ]
    return [*positional, *members(parts[1])]


def members(value: protos.Message) -> list[tuple[str, protos.Message]]:
    """Return what a container holds, in the order in which TensorFlow flattens it."""
    kind = value.WhichOneof("kind")
    if kind == "dict_value":
        return [(key, value.dict_value.fields[key]) for key in sorted(value.dict_value.fields)]
    if kind == "named_tuple_value":
        return [(pair.key, pair.value) for pair in value.named_tuple_value.values]
    items = getattr(value, kind).values if kind in ("list_value", "tuple_value") else ()
    return [(str(position), item) for position, item in enumerate(items)]


def plain_value(value: protos.Message) -> Any:
    """Return a number, flag or text; None for anything else."""
    kind = value.WhichOneof("kind")
    return getattr(value, kind) if kind in PLAIN_VALUES else None
