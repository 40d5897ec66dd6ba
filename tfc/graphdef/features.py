"""Finding the features of `tf.Example` that a graph parses, and the tensors that carry them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from tfc.capi import protos
from tfc.errors import Error
from tfc.graphdef import attributes, kinds, messages, tensors
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import node_name, split_name, tensor_name
from tfc.graphdef.walk import closure
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape, shape_text

# The input whose items these ops hand on unchanged.
_CARRIED = {
    **dict.fromkeys(("Identity", "StopGradient", "Snapshot", "EnsureShape", "Enter"), 0),
    **dict.fromkeys(("Reshape", "Squeeze", "ExpandDims", "Pack", "Unpack", "Switch"), 0),
    **dict.fromkeys(("StridedSlice", "Slice", "GatherV2", "PlaceholderWithDefault"), 0),
    **dict.fromkeys(("TensorListFromTensor", "TensorListGetItem"), 0),
    **dict.fromkeys(("TensorArrayScatterV3", "TensorArrayReadV3"), 2),
}
_Edge = tuple[str, str]  # A function's name, or "" for the main graph, and a tensor in it.


class Feature(NamedTuple):
    """A feature of a `tf.Example`, as a model reads it.

    `shape` is that of one example's value; `(None,)` is any number of values. A feature that is
    not `required` may be left out.
    """

    name: str
    dtype: DType
    shape: Shape
    required: bool

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype}, {shape_text(self.shape)})"


def parsed_features(graph_def: protos.Message) -> dict[str, tuple[Feature, ...]]:
    """Return the features by each tensor of the main graph whose Examples reach a parser."""
    if not any(node.op in kinds.EXAMPLE_PARSERS for node in messages.all_nodes(graph_def)):
        return {}
    flow = _Flow(graph_def)
    found: dict[str, dict[str, Feature]] = {}
    for scope, nodes in flow.nodes.items():
        for node in nodes.values():
            if node.op not in kinds.EXAMPLE_PARSERS:
                continue
            try:
                features = _features(node, scope, flow)
            except (Error, LookupError, TypeError, ValueError):
                continue  # Its keys are computed, or it is damaged. It still takes bytes.
            for owner, edge in flow.origins((scope, node.input[0])):
                if not owner:
                    found.setdefault(tensor_name(edge), {}).update(features)
    return {tensor: tuple(each[n] for n in sorted(each)) for tensor, each in found.items() if each}


def _features(node: Node, scope: str, flow: _Flow) -> dict[str, Feature]:
    def keys(edges: list[str]) -> list[Any]:
        return [key for edge in edges for key in flow.constant((scope, edge)).flat]

    edges, dense_types = data_inputs(node), attribute(node, "Tdense")
    list_types = [*attribute(node, "sparse_types"), *attribute(node, "ragged_value_types", [])]
    defaults = edges[len(edges) - len(dense_types) :]
    if node.op == "ParseSingleExample":
        list_keys, dense_keys = attribute(node, "sparse_keys"), attribute(node, "dense_keys")
    elif node.op == "ParseExampleV2":
        list_keys, dense_keys = keys([edges[2], edges[4]]), keys([edges[3]])
    else:
        middle = 2 + len(list_types)
        list_keys = keys(edges[2:middle])
        dense_keys = keys(edges[middle : middle + len(dense_types)])
    features = [
        Feature(_text(key), dtype, (None,), False)
        for key, dtype in zip(list_keys, list_types, strict=True)
    ]
    shapes = attribute(node, "dense_shapes")
    for key, dtype, shape, edge in zip(dense_keys, dense_types, shapes, defaults, strict=True):
        features.append(Feature(_text(key), dtype, shape, flow.is_empty((scope, edge))))
    return {feature.name: feature for feature in features}


def _text(key: bytes | str) -> str:
    return key if isinstance(key, str) else key.decode()


class _Flow:
    """Follows values back to where they came from, into and out of functions."""

    def __init__(self, graph_def: protos.Message) -> None:
        self._functions = messages.functions(graph_def)
        self.nodes = {"": messages.index(graph_def)}
        for name, function in self._functions.items():
            self.nodes[name] = {node.name: node for node in function.node_def}
        self._callers: dict[str, list[tuple[str, Node]]] = {}
        for scope, nodes in self.nodes.items() if self._functions else ():
            for node in nodes.values():
                for name in self._callees(node):
                    self._callers.setdefault(name, []).append((scope, node))

    def origins(self, edge: _Edge) -> list[_Edge]:
        """Return `edge` and every tensor that is handed on to it."""
        return list(closure([edge], self._sources))

    def constant(self, edge: _Edge) -> Array:
        """Raises `LookupError` unless the value is a constant's."""
        for scope, name in self.origins(edge):
            node = self.nodes[scope].get(node_name(name))
            if node is not None and node.op in kinds.CONSTANTS and "value" in node.attr:
                return tensors.to_array(node.attr["value"].tensor)
        raise LookupError(edge)

    def is_empty(self, edge: _Edge) -> bool:
        try:
            return not self.constant(edge).size
        except (Error, LookupError):
            return False

    def _callees(self, node: Node) -> list[str]:
        return [n for n in (node.op, *attributes.function_names(node)) if n in self._functions]

    def _sources(self, edge: _Edge) -> Iterator[_Edge]:
        scope, name = edge
        node = self.nodes[scope].get(node_name(name))
        if node is None:
            yield from self._arguments(scope, name)
        elif node.op in _CARRIED:
            yield from ((scope, source) for source in data_inputs(node)[_CARRIED[node.op] :][:1])
        elif node.op in kinds.INLINED or node.op in self._functions:
            for callee in self._callees(node):
                function = self._functions[callee]
                for result in function.signature.output_arg[split_name(name)[1] :][:1]:
                    yield callee, function.ret.get(result.name, "")

    def _arguments(self, scope: str, name: str) -> Iterator[_Edge]:
        parameters = [a.name for a in self._functions[scope].signature.input_arg] if scope else []
        for outer, caller in self._callers.get(scope, ()) if name in parameters else ():
            position = parameters.index(name) + (caller.op in kinds.BRANCHES)
            yield from ((outer, source) for source in data_inputs(caller)[position:][:1])
