"""Gradients that a graph states for itself, in place of those that follow from its ops.

Files state them in three ways: in an attribute of a `Function`, in TensorFlow 1's list of pairs of
functions, and in the `registered_gradients` of a SavedModel, which libtensorflow drops. Each turns
into a *mark* on one node, as a rule an IdentityN. A mark names its function in an attribute, so it
stays whole when a graph is inlined, pruned or imported.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfc.capi import protos
from tfc.graphdef import attributes, messages
from tfc.graphdef.editor import Body, Editor
from tfc.graphdef.messages import Node, data_inputs
from tfc.graphdef.names import edge_to, split_name
from tfc.handles import dtypes

GRADIENT = "_tfc_gradient"  # Names the gradient: as a string on a function, as a func on a node.
OP_TYPE = "_gradient_op_type"  # The name under which TensorFlow looks up a node's gradient.
_ARGUMENTS, _TARGETS = f"{GRADIENT}_arguments", f"{GRADIENT}_targets"


class Mark(NamedTuple):
    """How a function gives the gradients of a node's inputs."""

    function: str
    # For each parameter: `i` for the gradient of output `i`, `~i` for the value of input `i`.
    # It is empty if a value that the function needs could not be found.
    arguments: list[int]
    targets: list[int]  # The input that each result is the gradient of.


def mark_of(node: Node) -> Mark | None:
    """Return a node's mark, if it has one."""
    if GRADIENT not in node.attr:
        return None
    lists = (list(node.attr[k].list.i) if k in node.attr else [] for k in (_ARGUMENTS, _TARGETS))
    return Mark(node.attr[GRADIENT].func.name, *lists)


def set_mark(node: Node, mark: Mark | None) -> None:
    """Replace or remove a node's mark."""
    messages.drop_attributes(node, (GRADIENT, _ARGUMENTS, _TARGETS))
    if mark is not None:
        node.attr[GRADIENT].func.name = mark.function
        node.attr[_ARGUMENTS].list.i[:] = mark.arguments
        node.attr[_TARGETS].list.i[:] = mark.targets


def mark_functions(editor: Editor) -> None:
    """End each function that has a gradient of its own with a mark that says the same."""
    functions, library = editor.functions, editor.graph_def.library
    stated = {pair.function_name: pair.gradient_func for pair in library.gradient}
    for name, function in functions.defs.items():
        if GRADIENT in function.attr:
            stated[name] = function.attr.pop(GRADIENT).s.decode(errors="replace")
    for name, gradient in stated.items():
        if name not in functions.defs or functions.defs[name].signature.attr:
            continue
        body, signature = functions.body(name), functions.defs[name].signature
        # The function may also take strides of tapes, which its gradient knows nothing of.
        held, results = functions.defs.get(gradient), len(body.results)
        count = len(held.signature.output_arg) if held else 0
        types = [dtypes.from_code(x.type) for x in (*signature.output_arg, *signature.input_arg)]
        passed = [*body.results, *body.arguments[:count]]
        node = body.add("own_gradient", "IdentityN", passed, T=types[: len(passed)])
        inputs = list(range(results, len(passed)))
        if held:  # Otherwise the name alone stays, and the gradient is refused.
            set_mark(node, Mark(gradient, [*(~i for i in inputs), *range(results)], inputs))
        # TensorFlow cannot read a mark. With a name that it does not know, it refuses the gradient.
        node.attr[OP_TYPE].s = f"CustomGradient-{gradient}".encode()
        body.results = [edge_to(node.name, i) for i in range(results)]
        functions.replace(name, body)


def link(graph_def: protos.Message, meta_graph: protos.Message | None) -> bool:
    """Mark the nodes that `registered_gradients` speak of, and return whether there were any.

    Only the object graph says which tensors of the forward pass such a gradient is also given.
    """
    editor = Editor(graph_def)
    known = editor.functions.defs
    registered = {
        pair.registered_op_type.encode(): pair.gradient_func
        for pair in graph_def.library.registered_gradients
        if pair.gradient_func in known
    }
    linker = _Linker(editor, (meta_graph or protos.MetaGraphDef()).object_graph_def, registered)
    changed = linker.link("", editor.main)
    for name, function in known.items():
        if not function.signature.attr and any(map(linker.concerns, function.node_def)):
            changed |= linker.link(name, body := editor.functions.body(name))
            editor.functions.replace(name, body)
    return changed


def unlink(graph_def: protos.Message) -> None:
    """Undo `link`, for a model that is written with its object graph."""
    editor, registered = Editor(graph_def), dict[str, str]()
    for name, function in editor.functions.defs.items():
        if any(GRADIENT in node.attr for node in function.node_def):
            body = editor.functions.body(name)
            for node in body.nodes.values():
                if mark := mark_of(node):
                    registered[node.attr[OP_TYPE].s.decode()] = mark.function
                    _unmark(body, node, sum(i >= 0 for i in mark.arguments))
            editor.functions.replace(name, body)
    for op_type, gradient in sorted(registered.items()):
        pairs = graph_def.library.registered_gradients
        pairs.add(gradient_func=gradient, registered_op_type=op_type)


def _unmark(body: Body, node: Node, count: int) -> None:
    set_mark(node, None)
    if 0 < count < len(inputs := data_inputs(node)):
        body.set_inputs(node, inputs[:count])
        del node.attr["T"].list.type[count:]


class _Linker:
    def __init__(
        self, editor: Editor, objects: protos.Message, registered: Mapping[bytes, str]
    ) -> None:
        self._functions, self._objects, self._registered = editor.functions, objects, registered
        self._callers: dict[str, tuple[str, str]] = {}

    def concerns(self, node: Node) -> bool:
        return OP_TYPE in node.attr and node.attr[OP_TYPE].s in self._registered

    def link(self, owner: str, body: Body) -> bool:
        nodes = list(filter(self.concerns, body.nodes.values()))
        for node in nodes:
            set_mark(node, mark_of(node) or self._mark(owner, body, node))
        return bool(nodes)

    def _mark(self, owner: str, body: Body, node: Node) -> Mark:
        name, inputs = self._registered[node.attr[OP_TYPE].s], data_inputs(node)
        signature, count = self._functions.defs[name].signature, len(inputs)
        targets, bound = list(range(count)), []
        if name in self._objects.concrete_functions:
            saved = self._objects.concrete_functions[name]
            leaves = _leaves(saved.output_signature)
            targets = [i for i, leaf in enumerate(leaves) if not leaf.HasField("none_value")]
            bound = [self._find(owner, body, index) for index in saved.bound_inputs]
        if (
            None in bound
            or len(signature.input_arg) != count + len(bound)
            or len(signature.output_arg) != len(targets)
            or (node.op != "IdentityN" and (bound or count != 1))
        ):
            return Mark(name, [], [])
        arguments = list(range(count))
        for edge, parameter in zip(filter(None, bound), signature.input_arg[count:], strict=True):
            if edge not in inputs:
                inputs.append(edge)
                node.attr["T"].list.type.append(parameter.type)
                messages.drop_attributes(node, ["_output_shapes"])
                node.ClearField("experimental_type")
            arguments.append(~inputs.index(edge))
        body.set_inputs(node, inputs)
        return Mark(name, arguments, targets)

    def _find(self, owner: str, body: Body, index: int) -> str | None:
        """Return the tensor of `body` that an object stands for."""
        if not 0 <= index < len(self._objects.nodes):
            return None
        captured = self._objects.nodes[index].captured_tensor
        edge = edge_to(*split_name(captured.name))
        if captured.concrete_function == owner and body.source(edge) is not None:
            return edge
        position = self._position(owner, index, depth=0)
        return None if position is None else body.arguments[position]

    def _position(self, name: str, index: int, depth: int) -> int | None:
        """Return the parameter through which a function gets an object from around it."""
        if not name or depth > len(self._functions.defs):
            return None
        count = len(self._functions.defs[name].signature.input_arg)
        if name in self._objects.concrete_functions:
            bound = list(self._objects.concrete_functions[name].bound_inputs)
            if index in bound and len(bound) <= count:
                return count - len(bound) + bound.index(index)
        if (found := self._caller(name)) is None:
            return None
        outer, call = found
        body, captured = self._functions.body(outer), self._objects.nodes[index].captured_tensor
        if captured.concrete_function == outer:
            edge = edge_to(*split_name(captured.name))
        elif (position := self._position(outer, index, depth + 1)) is not None:
            edge = body.arguments[position]
        else:
            return None
        passed = data_inputs(body.nodes[call])[-count:] if count else []
        return passed.index(edge) if edge in passed else None

    def _caller(self, name: str) -> tuple[str, str] | None:
        """Return a function that uses this one, and the node that does."""
        if not self._callers:
            for caller, function in self._functions.defs.items():
                for node in function.node_def:
                    for callee in attributes.function_names(node):
                        self._callers.setdefault(callee, (caller, node.name))
        return self._callers.get(name)


def _leaves(value: protos.Message) -> list[protos.Message]:
    """Flatten a StructuredValue of lists and tuples."""
    kind = value.WhichOneof("kind")
    if kind not in ("list_value", "tuple_value"):
        return [value]
    return [leaf for item in getattr(value, kind).values for leaf in _leaves(item)]
