"""A function library: taking bodies out of FunctionDefs, and putting them back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from tfc.capi import protos
from tfc.graphdef import limits, registry, walk
from tfc.graphdef.editor.body import ARGUMENT, Body
from tfc.graphdef.messages import Node, Nodes, output_counts
from tfc.graphdef.names import edge_to, split_name
from tfc.graphdef.registry import OpRecord
from tfc.handles import dtypes
from tfc.handles.dtypes import DType


class Functions:
    """FunctionDefs by name, in `defs`."""

    def __init__(self, functions: Iterable[protos.Message]) -> None:
        self.defs = {function.signature.name: function for function in functions}

    def record(self, node: Node) -> OpRecord | None:
        """Return the record of a node's op, which may be one of the functions; None if unknown."""
        function = self.defs.get(node.op)
        return registry.find(node.op) if function is None else OpRecord(function.signature)

    def is_stateful(self, node: Node) -> bool:
        """Whether a node's op or function is marked as stateful, or is unknown."""
        record = self.record(node)
        return record is None or record.is_stateful

    def called(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """Yield the nodes of every function that `nodes` reach."""
        return walk.called_nodes(nodes, self.defs)

    def body(self, name: str) -> Body:
        """Return a copy of a function's body, with an `ARGUMENT` node for each parameter."""
        function = protos.FunctionDef()
        function.CopyFrom(self.defs[name])
        signature, nodes = function.signature, {node.name: node for node in function.node_def}
        for node in nodes.values():
            node.input[:] = [edge for port in node.input for edge in self._edges(port, nodes)]
        body = Body(nodes.values())
        for argument in signature.input_arg:
            body.arguments.append(
                body.add(argument.name, ARGUMENT, T=dtypes.from_code(argument.type)).name
            )
        returned = (function.ret.get(output.name, output.name) for output in signature.output_arg)
        body.results = [edge for port in returned for edge in self._edges(port, nodes)]
        body.effects = [function.control_ret[key] for key in sorted(function.control_ret)]
        return body

    def replace(self, name: str, body: Body) -> None:
        """Make `body` the body of the function that it was taken from."""
        self._fill(self.defs[name], body, {})

    def add(self, original: str, body: Body, result_types: Mapping[int, DType]) -> str:
        """Add a changed body of a function, with some results' new types; return its new name."""
        import hashlib  # A load would wait here while libtensorflow opens.

        function = protos.FunctionDef(signature=self.defs[original].signature)
        self._fill(function, body, result_types)
        # Named by content, so that two frozen models can be imported into one graph.
        digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
        function.signature.name = name = f"{original}_{digest[:8]}"
        self.defs[name] = function
        return name

    def _fill(self, function: protos.Message, body: Body, types: Mapping[int, DType]) -> None:
        signature = function.signature
        nodes = {name: node for name, node in body.nodes.items() if node.op != ARGUMENT}
        del function.node_def[:]
        function.node_def.extend(nodes.values())
        for node in function.node_def:
            node.input[:] = [self._port(edge, nodes) for edge in node.input]
        for argument, name in zip(signature.input_arg, body.arguments, strict=True):
            _retype(argument, body.nodes[name].attr["T"].type)
        for output, result in zip(signature.output_arg, body.results, strict=False):
            function.ret[output.name] = self._port(result, nodes)
        for index, dtype in types.items():
            _retype(signature.output_arg[index], dtype.code)
        if set(function.control_ret.values()) != set(body.effects):
            signature.control_output[:] = list(dict.fromkeys(body.effects))
            function.control_ret.clear()
            function.control_ret.update({name: name for name in body.effects})

    def _outputs(self, name: str, nodes: Nodes) -> dict[str, int]:
        record = self.record(nodes[name]) if name in nodes else None
        return {} if record is None else output_counts(nodes[name], record)

    def _edges(self, port: str, nodes: Nodes) -> list[str]:
        """Translate "op:output:1", or "op:output" for all of a list. Anything else stays."""
        output, index = split_name(port)
        name, _, wanted = output.partition(":")
        first = 0
        for candidate, count in self._outputs(name, nodes).items() if wanted else ():
            if candidate == wanted and output == port:
                return [edge_to(name, first + i) for i in range(min(count, limits.LIST_LENGTH))]
            if candidate == wanted and index < count:
                return [edge_to(name, first + index)]
            first += count
        return [port]

    def _port(self, edge: str, nodes: Nodes) -> str:
        name, index = split_name(edge)
        for output, count in self._outputs(name, nodes).items():
            if index < count:
                return f"{name}:{output}:{index}"
            index -= count
        return edge


def _retype(argument: protos.Message, code: int) -> None:
    if argument.type != code:
        argument.CopyFrom(type(argument)(name=argument.name, type=code))
