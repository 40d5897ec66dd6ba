"""One pass over a GraphDef and its functions, for nodes that libtensorflow would not survive."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

from tfc.capi import protos
from tfc.graphdef import kinds, messages, registry
from tfc.graphdef.checks import conditions, guards, loops, newer_attributes, table, values
from tfc.graphdef.checks.survey import survey
from tfc.graphdef.editor import Body, Editor, Functions
from tfc.graphdef.messages import Node, parameter_shapes
from tfc.graphdef.names import node_name
from tfc.graphdef.registry import OpRecord
from tfc.graphdef.walk import called_functions
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape

# The type and shape of tensors that come from outside a body, by their edges without ":0".
Outer: TypeAlias = Mapping[str, tuple[DType, Shape]]

_INDEXED_EDGE = re.compile(r"[^:^]+:[0-9]{1,6}")
_MAIN = ""


class Fault(NamedTuple):
    # "op" or "attribute" (not registered), "input" (not in the graph), "weightless" or "corrupt".
    kind: str
    detail: str


class Inference(Protocol):
    """What libtensorflow infers for a body's tensors."""

    def shape(self, edge: str) -> Shape: ...
    def value(self, edge: str) -> Array | None: ...


# Given a body, what is outside it, and the names of the nodes that must be kept from C.
Infer: TypeAlias = Callable[[Body, Outer, Container[str]], Inference]


class Screening:
    """`faults` holds the top-level nodes that are unsound or call a function that is.

    `broken_functions` has the faults of each function, and `unknown_attributes` the attributes
    that this libtensorflow does not know and can do without. What only a run can tell is left to
    `add_guards`.
    """

    def __init__(
        self,
        graph_def: protos.Message,
        infer: Infer,
        outer: Outer | None = None,
        content: bytes | None = None,
    ) -> None:
        """`content` is `graph_def` as bytes, with which a large graph takes less time."""
        self._graph_def, self._infer = graph_def, infer
        self._functions = Functions(graph_def.library.function)
        self._records: dict[str, OpRecord | None] = {}
        self._sound: set[tuple[str, str, bytes]] = set()  # An op, an attribute and its value.
        self._open: dict[str, list[tuple[_NodeDefView, list[conditions.Open]]]] = {}
        self.unknown_attributes: list[tuple[Node, str]] = []
        surveyed = None if content is None else survey(content, len(graph_def.node))
        self.faults, to_check = self._each_alone(
            self._nodes.values() if surveyed is None else self._suspects(surveyed.forms)
        )
        are_linked = surveyed is not None and surveyed.are_linked
        for name, node in () if are_linked else self._nodes.items():
            for edge in node.input:
                if edge not in self._nodes and (fault := _edge_fault(name, edge, self._nodes)):
                    self.faults.setdefault(name, []).append(fault)
        if to_check:
            self._together(_MAIN, Body(self._nodes.values()), to_check, outer or {}, self.faults)
        found = ((name, self._of_function(name)) for name in self._functions.defs)
        self.broken_functions = {name: faults for name, faults in found if faults}
        for name, node in self._nodes.items() if self.broken_functions else ():
            called = (
                called_functions([node], self._functions.defs) if node.op in kinds.CALLERS else []
            )
            if inner := [f for callee in called for f in self.broken_functions.get(callee, ())]:
                self.faults.setdefault(name, []).extend(inner)

    @property
    def op_types(self) -> Iterable[str]:
        """The ops of the graph and of its functions."""
        return self._records.keys()

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        return messages.index(self._graph_def)

    def _suspects(self, forms: list[bytes]) -> list[Node]:
        """Try one node of each form, and return all those whose form needs a closer look."""
        nodes, doubtful = self._graph_def.node, set()
        for form, index in dict(zip(forms, range(len(forms)), strict=True)).items():
            node = nodes[index]
            if self._alone(node, op := node.op) or self.unknown_attributes or _has_checks(op):
                doubtful.add(form)
                self.unknown_attributes.clear()
        return [nodes[i] for i, form in enumerate(forms) if form in doubtful] if doubtful else []

    def add_guards(self, keep: Container[str] = ()) -> bool:
        """Guard the GraphDef's nodes, but not in the functions `keep`. Return if it changed."""
        if not self._open:
            return False
        editor = Editor(self._graph_def)
        for name, nodes in self._open.items():
            if name != _MAIN and (name in keep or name not in editor.functions.defs):
                continue
            body = editor.main if name == _MAIN else editor.functions.body(name)
            for view, unsettled in nodes:
                if view.name in body.nodes:  # A load may have left it out since.
                    _guard(body, view, unsettled)
            if name != _MAIN:
                editor.functions.replace(name, body)
        editor.save()
        return True

    def _of_function(self, name: str) -> list[Fault]:
        function = self._functions.defs[name]
        faults, to_check = self._each_alone(function.node_def)
        signature = function.signature
        if any(
            a.type and not values.is_type(a.type)
            for a in (*signature.input_arg, *signature.output_arg)
        ):
            faults[name] = [Fault("corrupt", f"the function {name!r} has an unknown type")]
        elif to_check and not signature.attr:  # A template's attributes are not known yet.
            body = self._functions.body(name)
            types = (dtypes.from_code(argument.type) for argument in signature.input_arg)
            stated = zip(types, parameter_shapes(function), strict=True)
            self._together(
                name, body, to_check, dict(zip(body.arguments, stated, strict=True)), faults
            )
        return [fault for found in faults.values() for fault in found]

    def _each_alone(self, nodes: Iterable[Node]) -> tuple[dict[str, list[Fault]], list[str]]:
        """Return the faults of ops and attributes, and name the sound nodes that have checks."""
        faults, names_by_op = {}, dict[str, list[str]]()
        for node in nodes:
            if found := self._alone(node, op := node.op):
                faults[node.name] = found
            else:
                names_by_op.setdefault(op, []).append(node.name)
        checked = filter(_has_checks, names_by_op)
        return faults, [name for op in checked if self._records[op] for name in names_by_op[op]]

    def _alone(self, node: Node, op: str) -> list[Fault]:
        if op not in self._records:
            self._records[op] = registry.find(op) if re.fullmatch(r"[\w>.-]+", op) else None
        record = self._records[op]
        if record is None and op not in self._functions.defs:
            return [Fault("op", op)]
        attributes, found, is_constant = node.attr, [], op in kinds.CONSTANTS
        for key in attributes:
            form = op, key, b"" if is_constant else attributes[key].SerializeToString()
            if form in self._sound:
                continue
            known = record.attributes.get(key) if record else None
            if record and not known and not key.startswith("_"):
                if newer_attributes.is_at_default(op, key, attributes[key]):
                    self.unknown_attributes.append((node, key))
                else:
                    found.append(Fault("attribute", newer_attributes.describe(node, key)))
            elif problem := values.attribute_problem(attributes[key], known, record):
                found.append(Fault("corrupt", f"attribute {key!r} of {node.name!r} {problem}"))
            elif not is_constant:
                self._sound.add(form)
        if is_constant and not found and (problem := values.constant_problem(node)):
            kind = "corrupt" if values.holds_value(node) else "weightless"
            found.append(Fault(kind, f"the constant {node.name!r} {problem}"))
        return found

    def _together(
        self, label: str, body: Body, names: list[str], outer: Outer, faults: dict[str, list[Fault]]
    ) -> None:
        """Check nodes with their inputs. Those come first, since inference would crash on them."""
        withheld = {*faults, *names}
        inference = self._infer(body, outer, withheld)
        wanted = set(names)
        for name, node in body.needed(names, control=False).items():
            if name not in wanted:
                continue
            problem = loops.problem(node, body, self._functions) if node.op in loops.PARTS else None
            view = _NodeDefView(node, inference)
            if not problem and view.is_complete():
                problem, unsettled = conditions.judge(view)
                if unsettled and not guards.is_guarded(
                    map(node_name, messages.control_inputs(node))
                ):
                    self._open.setdefault(label, []).append((view, unsettled))
            if problem:
                faults.setdefault(name, []).append(
                    Fault("corrupt", f"the {node.op} {name!r} {problem}")
                )
            elif name not in faults:
                withheld.discard(name)


def _has_checks(op: str) -> bool:
    return bool(table.checks_of(op)) or op in loops.PARTS


def _edge_fault(reader: str, edge: str, nodes: Container[str]) -> Fault | None:
    if node_name(edge) not in nodes:
        return Fault("input", repr(node_name(edge)))
    if ":" in edge and not _INDEXED_EDGE.fullmatch(edge):
        return Fault("corrupt", f"{reader!r} reads {edge!r}")
    return None


class _NodeDefView:
    """A NodeDef as a `NodeView`. Its tensors are pairs of an edge and a type."""

    def __init__(self, node: Node, inference: Inference) -> None:
        self.name, self.record = node.name, registry.record(node.op)
        self._node, self._inference = node, inference

    def is_complete(self) -> bool:
        """Whether the node has its attributes and inputs. If not, libtensorflow refuses it."""
        declared = self.record.attributes.values()
        return all(
            self.attribute(a.name) is not None for a in declared if a.kind != "shape"
        ) and sum(map(len, self._inputs.values())) == len(messages.data_inputs(self._node))

    @cached_property
    def _inputs(self) -> dict[str, list[tuple[str, DType]]]:
        edges, found = iter(messages.data_inputs(self._node)), {}
        for argument in self.record.inputs:
            if argument.type_list_attr:
                types = self.attribute(argument.type_list_attr)
            else:
                count = self.attribute(argument.number_attr) if argument.number_attr else 1
                types = [argument.dtype or self.attribute(argument.type_attr)] * count
            found[argument.name] = [(next(edges, ""), dtype) for dtype in types]
        return found

    def attribute(self, name: str) -> Any:
        return messages.attribute(self._node, name)

    def tensors(self, argument: str) -> list[tuple[str, DType]]:
        return self._inputs[argument]

    def dtype(self, tensor: tuple[str, DType]) -> DType:
        return tensor[1]

    def shape(self, tensor: tuple[str, DType]) -> Shape:
        return self._inference.shape(tensor[0])

    def value(self, tensor: tuple[str, DType]) -> Array | None:
        return self._inference.value(tensor[0])


def _guard(body: Body, view: _NodeDefView, unsettled: list[conditions.Open]) -> None:
    node = body.nodes[view.name]

    def add(name: str, op: str, inputs: list[Any], attributes: dict[str, Any], waits: Any) -> Any:
        edges = [edge for edge, _ in inputs] + [f"^{node_name(edge)}" for edge, _ in waits]
        added = body.add(name, op, edges, **({} if op == "Const" else attributes))
        if op == "Const":
            body.become_constant(added, attributes["value"], attributes["dtype"])
        added.device = node.device
        return added.name, None

    waits = [(edge, None) for edge in messages.control_inputs(node)]
    asserts = guards.add_guards(view, unsettled, add, waits)
    body.set_inputs(node, [*messages.data_inputs(node), *(f"^{name}" for name, _ in asserts)])
