"""A graph or a function's body in one editable form, for freezing and exporting.

A GraphDef spells a tensor "op:1" and a FunctionDef "op:output:1". Here both use the first.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfc.capi import protos
from tfc.errors import ResourceExhaustedError
from tfc.graphdef import attributes, registry
from tfc.graphdef.messages import data_inputs, drop_dangling_colocation
from tfc.graphdef.names import edge_to, node_name
from tfc.graphdef.registry import OpRecord
from tfc.graphdef.walk import called_nodes
from tfc.handles import dtypes, shapes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType

ARGUMENT = "_Arg"
_FRAMING = frozenset({"Switch", "RefSwitch", "_SwitchN", "Enter", "RefEnter"})
_BACK_EDGES = frozenset({"NextIteration", "RefNextIteration"})


def control_inputs(node: protos.Message) -> list[str]:
    """Return a node's control inputs, each with its "^"."""
    return [edge for edge in node.input if edge.startswith("^")]


def drop_attributes(node: protos.Message, keys: Iterable[str]) -> None:
    """Remove those of the attributes that a node has."""
    for key in keys:
        if key in node.attr:
            del node.attr[key]


def become(node: protos.Message, op: str, inputs: Iterable[str] = (), **attrs: Any) -> None:
    """Turn a node into another op, under the same name and on the same device."""
    node.op, node.input[:] = op, list(dict.fromkeys(inputs) if op == "NoOp" else inputs)
    node.ClearField("attr")
    node.ClearField("experimental_type")
    for key, value in attrs.items():
        node.attr[key].ParseFromString(attributes.encode(attributes.guess_kind(value), value))


def become_constant(node: protos.Message, dtype: DType, value: Array) -> None:
    """Turn a node into a Const that keeps its control inputs."""
    become(node, "Const", control_inputs(node), dtype=dtype)
    tensor = node.attr["value"].tensor
    tensor.dtype = dtype.code
    tensor.tensor_shape.SetInParent()
    shapes.to_proto(value.shape, tensor.tensor_shape)
    if dtype is dtypes.string:
        tensor.string_val.extend(value.flat)
    else:
        tensor.tensor_content = value.tobytes()


class Body:
    """Nodes by name. `results` are the tensors wanted of them, `effects` the nodes to run too."""

    def __init__(self, nodes: Iterable[protos.Message] = ()) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.arguments: list[str] = []
        self.results: list[str] = []
        self.effects: list[str] = []
        self._counts: dict[str, int] = {}
        for node in self.nodes.values():
            if any(edge.endswith(":0") for edge in node.input):
                node.input[:] = [edge.removesuffix(":0") for edge in node.input]

    @property
    def has_frames(self) -> bool:
        """Whether control edges also tell here which loop or branch a node belongs to."""
        return any(node.op in _FRAMING for node in self.nodes.values())

    def unique(self, name: str) -> str:
        """Return `name`, with a number if a node has it already."""
        candidate = name
        while candidate in self.nodes:
            self._counts[name] = self._counts.get(name, 0) + 1
            candidate = f"{name}_{self._counts[name]}"
        return candidate

    def add(self, name: str, op: str, inputs: Iterable[str] = (), **attrs: Any) -> protos.Message:
        """Add a node under `name` or the nearest free one, and return it."""
        node = protos.NodeDef(name=self.unique(name))
        become(node, op, inputs, **attrs)
        self.nodes[node.name] = node
        return node

    def add_constant(self, name: str, dtype: DType, value: Array) -> str:
        """Add a Const, and return its name."""
        node = self.add(name, "Const")
        become_constant(node, dtype, value)
        return str(node.name)

    def rewire(self, moved: Mapping[str, str]) -> None:
        """Make the nodes that have a key of `moved` as an input take its value instead."""
        for node in self.nodes.values() if moved else ():
            if any(edge in moved for edge in node.input):
                node.input[:] = [moved.get(edge, edge) for edge in node.input]

    def rename(self, old: str, new: str) -> None:
        """Give a node a name that is free."""

        def follow(edge: str) -> str:
            return edge.replace(old, new, 1) if node_name(edge) == old else edge

        self.nodes = {new if name == old else name: node for name, node in self.nodes.items()}
        self.nodes[new].name = new
        edges = {edge for node in self.nodes.values() for edge in node.input if old in edge}
        self.rewire({edge: follow(edge) for edge in edges})
        for edge_list in (self.arguments, self.results, self.effects):
            edge_list[:] = map(follow, edge_list)

    def needed(self, roots: Iterable[str], *, control: bool = True) -> dict[str, protos.Message]:
        """Return the nodes behind `roots`, each after its inputs, a loop's way back aside."""
        found: dict[str, protos.Message] = {}
        seen: set[str] = set()
        starts = [node_name(root) for root in roots]
        for start in starts:
            stack = [(start, False)]
            while stack:
                name, inputs_done = stack.pop()
                if inputs_done:
                    found[name] = self.nodes[name]
                elif name not in seen:
                    seen.add(name)
                    stack.append((name, True))
                    node = self.nodes[name]
                    for source in map(
                        node_name, reversed(node.input if control else data_inputs(node))
                    ):
                        if self.nodes[source].op in _BACK_EDGES:
                            starts.append(source)
                        else:
                            stack.append((source, False))
        return found

    def prune(self) -> None:
        """Keep the arguments and what the results and effects need, in running order."""
        self.nodes = self.needed([*self.arguments, *self.results, *self.effects])


class Functions:
    """A function library that bodies are taken from and added to."""

    def __init__(self, library: protos.Message) -> None:
        self.defs = {function.signature.name: function for function in library.function}

    def record(self, node: protos.Message) -> OpRecord:
        """Return the record of a node's op, which may be one of the functions."""
        function = self.defs.get(node.op)
        return registry.record(node.op) if function is None else OpRecord(function.signature)

    def ports(self, node: protos.Message) -> Iterator[str]:
        """Yield a node's outputs in order, as a FunctionDef spells them."""
        record = self.record(node)
        for output in record.outputs:
            count: Any = 1
            if key := output.number_attr or output.type_list_attr:
                given = key in node.attr
                count = (
                    attributes.decode(node.attr[key]) if given else record.attributes[key].default
                )
            for index in range(count if isinstance(count, int) else len(count or ())):
                yield f"{node.name}:{output.name}:{index}"

    def body(self, name: str) -> Body:
        """Return a copy of a function's body, with a node for each argument."""
        function = protos.FunctionDef()
        function.CopyFrom(self.defs[name])
        spelling = {
            port: edge_to(node.name, index)
            for node in function.node_def
            for index, port in enumerate(self.ports(node))
        }
        for node in function.node_def:
            node.input[:] = [spelling.get(edge, edge) for edge in node.input]
        body, signature = Body(function.node_def), function.signature
        for argument in signature.input_arg:
            dtype = dtypes.from_code(argument.type)
            body.arguments.append(body.add(argument.name, ARGUMENT, T=dtype).name)
        returned = [function.ret[output.name] for output in signature.output_arg]
        body.results = [spelling.get(port, port) for port in returned]
        body.effects = [function.control_ret[key] for key in sorted(function.control_ret)]
        return body

    def add(self, original: str, body: Body, result_types: Mapping[int, DType]) -> str:
        """Add a changed body of a function, with some results' new types; return its new name."""
        source = self.defs[original]
        function = protos.FunctionDef(signature=source.signature)
        signature = function.signature
        spelling = {
            edge_to(node.name, index): port
            for node in body.nodes.values()
            if node.op != ARGUMENT
            for index, port in enumerate(self.ports(node))
        }
        function.node_def.extend(node for node in body.nodes.values() if node.op != ARGUMENT)
        for node in function.node_def:
            node.input[:] = [spelling.get(edge, edge) for edge in node.input]
        for argument, name in zip(signature.input_arg, body.arguments, strict=True):
            _retype(argument, body.nodes[name].attr["T"].type)
        for index, (output, result) in enumerate(
            zip(signature.output_arg, body.results, strict=True)
        ):
            function.ret[output.name] = spelling.get(result, result)
            if index in result_types:
                _retype(output, result_types[index].code)
        signature.control_output[:] = list(dict.fromkeys(body.effects))
        function.control_ret.update({name: name for name in body.effects})
        # Named by content, so that two frozen models can be imported into one graph.
        digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
        signature.name = f"{original}_{digest[:8]}"
        self.defs[signature.name] = function
        return str(signature.name)

    def called(self, nodes: Iterable[protos.Message]) -> Iterator[protos.Message]:
        """Yield the nodes of every function that `nodes` reach."""
        return called_nodes(nodes, self.defs)

    def write(self, body: Body, graph_def: protos.Message) -> None:
        """Put a body's nodes, and the functions that they reach, into an empty GraphDef."""
        nodes = list(body.nodes.values())
        graph_def.node.extend(nodes)
        used = {
            n for x in (*nodes, *self.called(nodes)) for n in (x.op, *attributes.function_names(x))
        }
        graph_def.library.function.extend(self.defs[n] for n in sorted(used & self.defs.keys()))


def _retype(argument: protos.Message, code: int) -> None:
    if argument.type != code:
        argument.CopyFrom(type(argument)(name=argument.name, type=code))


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
