"""Turning variables into constants, wherever their handles go.

A tensor that carried a variable's handle or reference carries its value afterwards. So the ops
that pass it on change type, the ops that read it become plain ones, and each function that it
enters is copied with other argument types.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from tfc.capi import protos
from tfc.checkpoint.state import identity
from tfc.errors import FailedPreconditionError, NotFoundError, UnimplementedError
from tfc.graphdef import kinds
from tfc.graphdef.editor import Body, Functions, Inliner
from tfc.graphdef.messages import attribute, control_inputs, data_inputs, drop_attributes
from tfc.graphdef.names import edge_to, node_name
from tfc.handles import dtypes, shapes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.passes.repair.assignments import gather_from_value

# For each op that passes its first input on: on how many outputs.
_PASSING = {"Identity": 1, "Enter": 1, "Exit": 1, "NextIteration": 1, "Merge": 1, "Switch": 2}
_FUNCTIONAL = kinds.WHILES | kinds.BRANCHES | kinds.INLINED
_REF_UPDATES = {"AssignAdd": "Add", "AssignSub": "Sub"}
# The names that TensorFlow and Keras give to a batch norm's updates of its statistics.
_STATISTICS = re.compile(r"(^|/)(AssignMovingAvg|AssignNewValue)(_\d+)?(/|$)")
_HANDLE_HINTS = ("_output_shapes", "_handle_dtypes", "_handle_shapes", "_read_only_resource_inputs")


class _Carried(NamedTuple):
    """The variable that a tensor stood for."""

    name: str
    dtype: DType
    shape: shapes.Shape
    is_ref: bool
    observed: bool  # Whether its value can reach an output.


class Freezer:
    """Freezes one graph. `dropped` gathers the batch-norm updates that it left out."""

    def __init__(
        self, functions: Functions, inliner: Inliner, values: Mapping[tuple[bytes, bytes], Array]
    ) -> None:
        self._functions, self._inliner, self._values = functions, inliner, values
        self._copies: dict[tuple[object, ...], tuple[str, dict[int, _Carried]]] = {}
        self._observed: set[tuple[bytes, bytes]] = set()
        self.dropped: list[str] = []

    def freeze(self, body: Body) -> None:
        """Freeze a pruned graph whose calls are inlined. Raises with the node that cannot be."""
        flowing = list(body.needed([*body.results, *body.effects], control=False).values())
        nodes = (*flowing, *self._functions.called(flowing))
        self._observed = {identity(node) for node in nodes if node.op in kinds.VARIABLES}
        self._convert(body, {}, "")

    def _convert(self, body: Body, held: dict[str, _Carried], where: str) -> None:
        for node in list(body.nodes.values()):
            given = {i: held[edge] for i, edge in enumerate(data_inputs(node)) if edge in held}
            if node.op in kinds.VARIABLES:
                made = {0: self._constant(body, node)}
            elif node.op in _FUNCTIONAL:
                made = self._functional(body, node, given)
            elif given:
                made = self._use(body, node, given, where)
            else:
                continue
            node.ClearField("experimental_type")
            drop_attributes(node, _HANDLE_HINTS)
            held.update({edge_to(node.name, index): one for index, one in made.items()})
        body.prune()
        if not body.has_frames:  # Other importers choke on such waits.
            drop_needless_waits(body, self._functions)

    def _constant(self, body: Body, node: protos.Message) -> _Carried:
        key, dtype = identity(node), dtypes.from_code(node.attr["dtype"].type)
        value = self._values[key]
        held = _Carried(
            node.name, dtype, value.shape, node.op != "VarHandleOp", key in self._observed
        )
        body.become_constant(node, value, dtype)
        return held

    def _use(
        self, body: Body, node: protos.Message, given: dict[int, _Carried], where: str
    ) -> dict[int, _Carried]:
        """Rewrite an op that takes variables, and return those that come out of it."""
        first, inputs = next(iter(given.values())), list(node.input)
        if all(one.is_ref for one in given.values()):
            if node.op not in kinds.TAKES_REF:
                return {}  # It took the value all along.
            node.op = node.op.removeprefix("Ref") if node.op[3:] in _PASSING else node.op
        if node.op in _PASSING:
            node.attr["T"].type = first.dtype.code
            return dict.fromkeys(range(_PASSING[node.op]), _either(node, list(given.values())))
        if node.op == "IdentityN":
            _set_types(node, "T", given)
            return given
        if node.op == "ReadVariableOp":
            body.become(node, "Identity", inputs, T=first.dtype)
        elif node.op in kinds.INITIALIZED_TESTS:
            anchor = body.add(f"{node.name}/variable", "Identity", inputs, T=first.dtype)
            body.become_constant(node, True, dtypes.bool_)
            body.set_inputs(node, [f"^{anchor.name}"])
        elif node.op == "VariableShape":
            out_type = attribute(node, "out_type")
            body.become(node, "Shape", inputs, T=first.dtype, out_type=out_type)
        elif node.op == "ResourceGatherNd":
            body.become(
                node, "GatherNd", inputs, Tparams=first.dtype, Tindices=attribute(node, "Tindices")
            )
        elif node.op == "ResourceGather":
            gather_from_value(body, node, first.dtype)
        elif node.op in kinds.VARIABLE_WRITES:
            return self._drop_write(body, node, given, where)
        else:
            raise UnimplementedError(
                f"cannot freeze {node.name!r} ({node.op}){where}: it needs {first.name!r} as a "
                "variable, not as a value. Use tfc.export_saved_model, which keeps variables."
            )
        return {}

    def _drop_write(
        self, body: Body, node: protos.Message, given: dict[int, _Carried], where: str
    ) -> dict[int, _Carried]:
        """Leave out a write that no output can tell from none, and refuse any other."""
        first, inputs = next(iter(given.values())), data_inputs(node)
        if observed := [one.name for one in given.values() if one.observed]:
            if not _STATISTICS.search(node.name) or _is_read_back(body, node):
                raise FailedPreconditionError(
                    f"cannot freeze {node.name!r} ({node.op}){where}: it changes the variable "
                    f"{observed[0]!r}, which the outputs depend on. Choose outputs that do not "
                    "need it, or use tfc.export_saved_model, which keeps variables."
                )
            self.dropped.append(node.name)
        if node.op in _REF_UPDATES:
            body.become(node, _REF_UPDATES[node.op], inputs, T=first.dtype)
        else:
            # An Identity stays in the write's branch, which a NoOp would not.
            kept = inputs[1 if node.op == "Assign" else next(iter(given))]
            waits = [f"^{node_name(edge)}" for edge in inputs if edge != kept]
            body.become(node, "Identity", [kept, *waits], T=first.dtype)
        return {0: first} if first.is_ref else {}

    def _functional(
        self, body: Body, node: protos.Message, given: dict[int, _Carried]
    ) -> dict[int, _Carried]:
        """Point a loop, branch or call at frozen copies of its functions."""
        skipped = int(node.op in kinds.BRANCHES)  # The first input chooses the branch.
        given = {i - skipped: one for i, one in given.items() if not one.is_ref}
        if node.op == "BatchFunction":  # Only a recursive or compiled one is left by now.
            types = [*node.attr["Tin"].list.type, *node.attr["Tcaptured"].list.type]
            name, out = node.attr["f"].func.name, attribute(node, "Tout")
            body.become(node, "StatefulPartitionedCall", list(node.input), Tout=out)
            node.attr["Tin"].list.type[:], node.attr["f"].func.name = types, name
        returned: dict[int, list[_Carried]] = {}
        for key in sorted(node.attr):
            value = node.attr[key]
            for function in [value.func] if value.HasField("func") else value.list.func:
                function.name, results = self._copy(function.name, given, node)
                for index, one in results.items():
                    returned.setdefault(index, []).append(one)
        made = {index: _either(node, ones) for index, ones in returned.items()}
        if node.op in kinds.WHILES:
            _set_types(node, "T", given)
        else:
            _set_types(node, "Tin", given)
            _set_types(node, "Tout", made)
        if "output_shapes" in node.attr and (listed := node.attr["output_shapes"].list.shape):
            for index, one in made.items():
                listed[index].Clear()
                shapes.to_proto(one.shape, listed[index])
        return made

    def _copy(
        self, name: str, given: dict[int, _Carried], caller: protos.Message
    ) -> tuple[str, dict[int, _Carried]]:
        """Return a function's frozen copy, and the variables among its results."""
        key = (name, *given.items())
        if key in self._copies and self._copies[key][0] == name and given:
            raise UnimplementedError(
                f"cannot freeze {caller.name!r}: it passes variables to {name!r}, which calls "
                "itself. Use tfc.export_saved_model, which keeps variables."
            )
        if name not in self._functions.defs:
            raise NotFoundError(f"{caller.name!r} calls {name!r}, which the graph does not hold")
        if key not in self._copies:
            self._copies[key] = name, {}  # What a recursive call finds.
            if given or not self._functions.defs[name].signature.attr:
                body = self._inliner.body(name)
                held = {body.arguments[index]: one for index, one in given.items()}
                for argument, one in held.items():
                    body.nodes[argument].attr["T"].type = one.dtype.code
                self._convert(body, held, f" inside {caller.name!r}")
                results = {i: held[edge] for i, edge in enumerate(body.results) if edge in held}
                types = {index: one.dtype for index, one in results.items()}
                self._copies[key] = self._functions.add(name, body, types), results
        return self._copies[key]


def drop_needless_waits(body: Body, functions: Functions) -> None:
    """Stop waiting for nodes that have no effect and always run, such as former reads."""
    if not body.effects and not any(map(control_inputs, body.nodes.values())):
        return
    active, has_changed = set[str](), False
    for name, node in body.nodes.items():
        edges = node.input[:]
        kept = [edge for edge in edges if edge[0] != "^" or edge[1:] in active]
        if len(kept) != len(edges):
            node.input[:], has_changed = kept, True
        stateful = name not in body.arguments and functions.is_stateful(node)
        decides = node.op in kinds.INLINED or node.op in kinds.FRAMING
        if stateful or decides or any(node_name(edge) in active for edge in kept):
            active.add(name)
    if has_changed or not active.issuperset(body.effects):
        body.effects = [name for name in body.effects if name in active]
        body.prune()


def _set_types(node: protos.Message, key: str, held: Mapping[int, _Carried]) -> None:
    for index, one in held.items():
        node.attr[key].list.type[index] = one.dtype.code


def _either(node: protos.Message, choices: list[_Carried]) -> _Carried:
    """Return what is known of a tensor that is one of several variables."""
    first = choices[0]
    if any(one.dtype != first.dtype for one in choices):
        raise UnimplementedError(
            f"cannot freeze {node.name!r} ({node.op}): it chooses among variables of several dtypes"
        )
    return first if all(one.shape == first.shape for one in choices) else first._replace(shape=None)


def _is_read_back(body: Body, write: protos.Message) -> bool:
    """Whether the results use the value that a variable has after this write."""
    reads = [node for node in body.readers(write.name) if node.op in kinds.VARIABLE_READS]
    own = [node.name for node in reads if node.input[0] == write.input[0]]
    return bool(own) and not body.needed(body.results, control=False).keys().isdisjoint(own)
