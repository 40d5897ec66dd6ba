"""What ops do besides computing, and keeping that in program order inside a body."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from tfc.capi import protos
from tfc.graph import internals
from tfc.graphdef import attributes, kinds
from tfc.graphdef.walk import called_nodes
from tfc.handles import op_list

if TYPE_CHECKING:
    from tfc.graph.graph import Graph
    from tfc.graph.operation import Operation


class Effect(enum.Flag):
    NONE = 0
    READS = enum.auto()  # Gives the same again, unless something wrote in between.
    DRAWS = enum.auto()  # Gives something else each time.
    CHECKS = enum.auto()  # Has to run, and does no harm if it runs twice.
    WRITES = enum.auto()  # Has to run exactly once.


def of_type(op_type: str) -> Effect:
    """Return the effect of an op type itself, apart from the functions that it calls."""
    return _of_type(op_type, op_list.generation)


@lru_cache(maxsize=4096)
def _of_type(op_type: str, _generation: int) -> Effect:
    if op_type not in kinds.STATEFUL or op_type in kinds.WITHOUT_EFFECT:
        return Effect.NONE
    if op_type in kinds.STATE_READS:
        return Effect.READS
    if op_type in kinds.RANDOM:
        return Effect.DRAWS
    return Effect.CHECKS if op_type in kinds.CHECKS else Effect.WRITES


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
