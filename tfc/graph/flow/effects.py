"""What ops do besides computing, and keeping that in program order inside a body."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING

from tfc.capi import protos
from tfc.graph import internals
from tfc.graphdef import attributes, kinds, registry
from tfc.graphdef.walk import called_nodes

if TYPE_CHECKING:
    from tfc.graph.graph import Graph
    from tfc.graph.operation import Operation


class Effect(enum.Flag):
    NONE = 0
    READS = enum.auto()  # Gives the same again, unless something wrote in between.
    DRAWS = enum.auto()  # Gives something else each time.
    CHECKS = enum.auto()  # Has to run, and does no harm if it runs twice.
    WRITES = enum.auto()  # Has to run exactly once.


_KINDS = {
    Effect.NONE: r"VarHandleOp|HashTableV2|CheckNumerics(V2)?"
    r"|StatefulPartitionedCall|While|If|Case",
    Effect.READS: r"ReadVariableOp|ResourceGather(Nd)?|VariableShape|VarIsInitializedOp"
    r"|LookupTable(Find|Size|Export)V2",
    Effect.DRAWS: r"Random(?!ShuffleQueue|Dataset)\w+|\w*TruncatedNormal|Multinomial"
    r"|\w+CandidateSampler|SampleDistortedBoundingBox(V2)?",
    Effect.CHECKS: r"Assert",
}


@cache
def of_type(op_type: str) -> Effect:
    """Return the effect of an op type itself, apart from the functions that it calls."""
    if op_type in ("FractionalAvgPool", "FractionalMaxPool"):  # Random, yet not marked stateful.
        return Effect.DRAWS
    record = registry.find(op_type)
    if record is None or not record.is_stateful:
        return Effect.NONE
    found = (kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, op_type))
    return next(found, Effect.WRITES)


def of_functions(graph: Graph, names: Iterable[str]) -> Effect:
    """Return the effects of running some of the graph's functions."""
    callers = [protos.NodeDef(op=name) for name in names]
    effect = Effect.NONE
    for node in called_nodes(callers, internals.function_defs(graph)) if callers else ():
        effect |= of_type(node.op)
    return effect


def of_operation(op: Operation) -> Effect:
    """Return the effects of an op and of the functions that it calls."""
    effect = of_type(op_type := op.type)
    if op_type in kinds.CALLERS:
        effect |= of_functions(op.graph, [op_type, *attributes.function_names(op.node_def)])
    return effect


def written_parameters(name: str, functions: Mapping[str, protos.Message]) -> set[int]:
    """Return the positions of the resources that a function may change."""
    function = functions[name]
    aliases = {n.name: n.input[0] for n in function.node_def if n.op == "Identity"}
    written: set[str] = set()
    for node in function.node_def:
        inputs = [source for source in node.input if not source.startswith("^")]
        if of_type(node.op) is Effect.WRITES:
            written.update(inputs)
            continue
        for callee in {node.op, *attributes.function_names(node)} & functions.keys() - {name}:
            # A branch's parameters come after the op's own input, the predicate.
            skipped = len(inputs) - len(functions[callee].signature.input_arg)
            written.update(inputs[skipped + i] for i in written_parameters(callee, functions))
    origins = set()
    for source in written:
        while (source := source.partition(":")[0]) in aliases:
            source = aliases[source]
        origins.add(source)
    return {i for i, arg in enumerate(function.signature.input_arg) if arg.name in origins}


class ProgramOrder:
    """Makes each write in a body wait for what came before it, and each read for the last write."""

    def __init__(self) -> None:
        self._write: list[Operation] = []
        self._reads: list[Operation] = []

    @property
    def has_writes(self) -> bool:
        return bool(self._write)

    def before(self, effect: Effect) -> list[Operation]:
        """Return the ops that a new op with this effect must wait for."""
        if effect & (Effect.WRITES | Effect.CHECKS):
            return self._write + self._reads
        return self._write if effect & Effect.READS else []

    def add(self, op: Operation, effect: Effect) -> None:
        """Note an op that was given what `before` asked for."""
        if effect & (Effect.WRITES | Effect.CHECKS):
            self._write, self._reads = [op], []
        elif effect & Effect.READS:
            self._reads.append(op)

    def is_latest(self, op: Operation) -> bool:
        return op in self._write or op in self._reads[-1:]

    def replace_latest(self, op: Operation, substitute: Operation) -> None:
        """Let later ops wait for `substitute` in place of `op`."""
        (self._write if op in self._write else self._reads)[-1] = substitute
