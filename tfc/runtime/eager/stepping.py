"""Running a graph's function one op at a time, so that each result can be looked at."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfc.capi import protos
from tfc.errors import UnimplementedError
from tfc.graphdef import kinds, registry
from tfc.graphdef.editor import ARGUMENT, Body, Functions
from tfc.graphdef.messages import data_inputs
from tfc.graphdef.names import split_name
from tfc.runtime.eager.handle import HandleEmitter, TensorHandle

Handles = list[TensorHandle]
# Is given the function's name, the node, its inputs and its outputs.
Watcher = Callable[[str, protos.Message, Handles, Handles], None]

_NOT_REPEATED = (kinds.REACHES_OUTSIDE - kinds.PRINTS) | kinds.MAY_BLOCK | kinds.CALLERS
_SKIPPED = kinds.CHECKS | kinds.Kind("NoOp PrintV2")


class Stepper:
    """Runs nodes at once, following calls, branches and loops into their functions."""

    def __init__(
        self, emitter: HandleEmitter, library: Mapping[str, protos.Message], watch: Watcher
    ) -> None:
        self._emitter, self._library, self._watch = emitter, library, watch
        self._bodies: dict[str, tuple[Body, list[protos.Message]]] = {}

    def run(self, node: protos.Message, inputs: Handles, function: str = "") -> Handles:
        """Return a node's outputs. Raises `UnimplementedError` if it reaches outside the graph."""
        op, attr = node.op, node.attr
        if op in self._library:
            return self._call(op, inputs)
        if op in kinds.CALLS:
            return self._call(attr["f"].func.name, inputs)
        if op in kinds.IFS:
            branch = "then_branch" if _holds(inputs[0]) else "else_branch"
            return self._call(attr[branch].func.name, inputs[1:])
        if op in kinds.CASES:
            branches, index = attr["branches"].list.func, int(inputs[0].numpy())
            return self._call(
                branches[index if 0 <= index < len(branches) else -1].name, inputs[1:]
            )
        if op in kinds.WHILES:
            while _holds(self._call(attr["cond"].func.name, inputs)[0]):
                inputs = self._call(attr["body"].func.name, inputs)
            return inputs
        if op in _SKIPPED:
            return []
        if op in _NOT_REPEATED:
            raise UnimplementedError(f"{op} cannot be run a second time")
        attrs = {key: attr[key] for key in sorted(attr) if not key.startswith("_")}
        outputs = self._emitter.emit(op, _grouped(node, inputs), attrs)
        self._watch(function, node, inputs, outputs)
        return outputs

    def _call(self, name: str, arguments: Sequence[TensorHandle]) -> Handles:
        body, order = self._opened(name)
        values = {key: [x] for key, x in zip(body.arguments, arguments, strict=True)}

        def value_of(edge: str) -> TensorHandle:
            source, index = split_name(edge)
            return values[source][index]

        for node in order:
            values[node.name] = self.run(node, list(map(value_of, data_inputs(node))), name)
        return list(map(value_of, body.results))

    def _opened(self, name: str) -> tuple[Body, list[protos.Message]]:
        if name not in self._bodies:
            body = Functions(self._library.values()).body(name)
            needed = body.needed([*body.effects, *body.results]).values()
            self._bodies[name] = body, [node for node in needed if node.op != ARGUMENT]
        return self._bodies[name]


def _holds(predicate: TensorHandle) -> bool:
    value = predicate.numpy()
    return bool(value.size if value.ndim else value)


def _grouped(node: protos.Message, inputs: Handles) -> list[Any]:
    """Return flat inputs as the op's record has them, with a list for each list input."""
    remaining = iter(inputs)
    grouped: list[Any] = []
    for argument in registry.record(node.op).inputs:
        if argument.number_attr:
            grouped.append([next(remaining) for _ in range(node.attr[argument.number_attr].i)])
        elif argument.type_list_attr:
            grouped.append([next(remaining) for _ in node.attr[argument.type_list_attr].list.type])
        else:
            grouped.append(next(remaining))
    return grouped
