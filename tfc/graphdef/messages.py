"""Reading a GraphDef message and its nodes. `editor` changes how they are joined."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from tfc.capi import protos
from tfc.errors import ResourceExhaustedError
from tfc.graphdef import attributes, registry
from tfc.graphdef.names import node_name, split_name, tensor_name
from tfc.graphdef.walk import closure
from tfc.handles import dtypes, shapes
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape, merged_shape

Node: TypeAlias = protos.Message
Nodes: TypeAlias = Mapping[str, Node]


def index(graph_def: protos.Message) -> dict[str, Node]:
    """Return the top-level nodes by name, in file order."""
    return {node.name: node for node in graph_def.node}


def functions(graph_def: protos.Message) -> dict[str, protos.Message]:
    """Return the FunctionDefs by name."""
    return {function.signature.name: function for function in graph_def.library.function}


def all_nodes(graph_def: protos.Message) -> Iterator[Node]:
    """Yield the nodes of the graph and of all its functions."""
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def data_inputs(node: Node) -> list[str]:
    """Return a node's inputs without its control inputs."""
    # Here and in other walks, a slice is read several times faster than the field itself.
    return [reference for reference in node.input[:] if not reference.startswith("^")]


def control_inputs(node: Node) -> list[str]:
    """Return a node's control inputs, each with its "^"."""
    return [edge for edge in node.input[:] if edge.startswith("^")]


def attribute(node: Node, name: str, default: Any = None) -> Any:
    """Return an attribute's value: the node's, else its op's default, else `default`."""
    if name in node.attr:  # Indexing a protobuf map would add the missing key.
        return attributes.decode(node.attr[name])
    record = registry.find(node.op)
    declared = record.attributes.get(name) if record else None
    return default if declared is None or declared.required else declared.default


def set_attributes(node: Node, values: Mapping[str, Any]) -> None:
    """Set attributes from Python values or AttrValues."""
    record = registry.find(node.op)
    for name, value in values.items():
        if attributes.is_message(value):
            node.attr[name].CopyFrom(value)
            continue
        declared = record.attributes.get(name) if record else None
        kind = declared.kind if declared else attributes.guess_kind(value)
        node.attr[name].ParseFromString(attributes.encode(kind, value))


def drop_attributes(node: Node, names: Iterable[str]) -> None:
    """Remove those of the attributes that a node has."""
    for name in names:
        if name in node.attr:
            del node.attr[name]


def ancestors(nodes: Nodes, roots: Iterable[str], fed: Container[str] = ()) -> set[str]:
    """Name the nodes that `roots` need, not looking behind `fed` tensors (spelt "a:0").

    The result includes names that are referred to but not in `nodes`.
    """

    def unfed(references: Iterable[str]) -> list[str]:
        return [node_name(r) for r in references if not fed or tensor_name(r) not in fed]

    return set(closure(unfed(roots), lambda n: unfed(nodes[n].input[:]) if n in nodes else ()))


def consumers(nodes: Nodes, control: bool = True) -> dict[str, list[str]]:
    """Map each name to the nodes that read it or, with `control`, wait for it."""
    found: dict[str, list[str]] = {name: [] for name in nodes}
    for name, node in nodes.items():
        for reference in node.input[:] if control else data_inputs(node):
            found.setdefault(node_name(reference), []).append(name)
    return found


def drop_dangling_colocation(nodes: Iterable[Node]) -> list[str]:
    """Remove colocation with nodes that are not among `nodes`, and name the nodes changed."""
    by_name = {node.name: node for node in nodes}
    changed = []
    for name, node in by_name.items():
        if "_class" in node.attr:
            groups = node.attr["_class"].list.s
            kept = [g for g in groups if g.removeprefix(b"loc:@").decode("latin-1") in by_name]
            if len(kept) < len(groups):
                changed.append(name)
                groups[:] = kept
                if not kept:
                    del node.attr["_class"]
    return changed


def settle_devices(graph_def: protos.Message, *, clear: bool) -> None:
    """Drop colocation with nodes that are gone; with `clear`, all of it and the devices too."""
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        drop_dangling_colocation(nodes)
        for node in nodes if clear else ():
            node.ClearField("device")
            drop_attributes(node, ["_class"])


def serialize(message: protos.Message, what: str) -> bytes:
    """Return a message's bytes, the same each time. Raises `ResourceExhaustedError` past 2 GiB."""
    from google.protobuf.message import EncodeError

    try:
        data: bytes = message.SerializeToString(deterministic=True)
        if len(data) <= protos.MAX_BYTES:
            return data
    except (EncodeError, ValueError):
        pass
    raise ResourceExhaustedError(f"{what} would be larger than protobuf's limit of 2 GiB")


def output_counts(node: Node, record: registry.OpRecord) -> dict[str, int]:
    """Return how many tensors each of a node's named outputs has."""
    counts = {}
    for argument in record.outputs:
        value = attribute(node, argument.number_attr or argument.type_list_attr, 1)
        counts[argument.name] = value if isinstance(value, int) else len(_as_list(value))
    return counts


def output_types(node: Node) -> list[DType]:
    """Return the types of a node's outputs; none if its op is not registered."""
    record = registry.find(node.op)
    if record is None:
        return []
    types: list[DType] = []
    for argument, count in zip(record.outputs, output_counts(node, record).values(), strict=True):
        if argument.type_list_attr:
            types += map(_as_type, _as_list(attribute(node, argument.type_list_attr)))
        else:
            types += [_argument_type(node, argument)] * min(count, 2**16)
    return types


def _argument_type(node: Node, argument: registry.Argument) -> DType:
    return argument.dtype or _as_type(attribute(node, argument.type_attr))


def _as_type(value: object) -> DType:
    """A damaged file may hold anything in a type's place."""
    return value if isinstance(value, DType) else dtypes.from_code(0)


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def tensor_type(nodes: Nodes, tensor: str) -> DType | None:
    """Return a tensor's type, going by its readers where its own op is not registered."""
    # From a function, such an op's outputs keep their names, as in "op:tokens".
    position = split_name(tensor)[1]
    if position < len(types := output_types(nodes[node_name(tensor)])):
        return types[position]
    for node in nodes.values():
        record = registry.find(node.op)
        for argument, reference in zip(record.inputs if record else (), node.input, strict=False):
            if record is None or argument.type_list_attr:
                break
            if tensor_name(reference) == tensor:
                return _argument_type(node, argument)
            if argument.is_list:
                break
    return None


def parameter_shapes(function: protos.Message) -> list[Shape]:
    """Return the static shapes that a FunctionDef states for its parameters."""
    count = len(function.signature.input_arg)
    listed = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else ()
    found = [shapes.from_proto(shape) for shape in listed] if len(listed) == count else None
    found = found or [None] * count
    for i in function.arg_attr.keys() & range(count):
        stated = function.arg_attr[i].attr.get("_output_shapes")
        if stated is not None and stated.list.shape:
            found[i] = shapes.from_proto(stated.list.shape[0])
    return found


def stated_shape(node: Node, tensor: str, producer: int) -> Shape:
    """Return what a node says of the shape of one of its tensors, as an import would read it."""
    shape = attribute(node, "shape") if node.op.startswith("Placeholder") else None
    if shape == () and node.op == "Placeholder" and producer < 22:
        shape = None  # Old files wrote [] for unknown.
    for recorded in _as_list(attribute(node, "_output_shapes"))[split_name(tensor)[1] :][:1]:
        shape = merged_shape(shape, recorded) if isinstance(recorded, tuple) else shape
    return shape
