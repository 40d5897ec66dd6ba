"""Finding the ops of a run that would fail, or wait forever, for want of a feed."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from tfc.graph import walk
from tfc.graph.operation import Operation, Output
from tfc.models.guessing import ITERATORS, PLACEHOLDERS, QUEUE_READS

_FILLERS = ("QueueEnqueue", "MakeIterator", "Stage", "MapStage", "OrderedMapStage", "BarrierInsert")


def starved(
    operations: Mapping[str, list[Operation]], fed: Container[Output], primed: Container[str]
) -> list[Operation]:
    """Return those of a run's ops (given by type) that nothing supplies with data.

    `primed` names the queues and iterators that an init op has filled.
    """
    found: list[Operation] = []
    filled = supplied(op for t in operations if t.startswith(_FILLERS) for op in operations[t])
    for op_type, ops in operations.items():
        if op_type in PLACEHOLDERS:
            # Waiting for a placeholder is satisfied by feeding it.
            found += (op for op in ops if op[0] not in fed)
        elif op_type in ITERATORS or QUEUE_READS.fullmatch(op_type):
            for op in ops:
                stores = {s.operation.name: s.operation.type for s in op.inputs} or {"": ""}
                if not any(
                    n in primed or n in filled or t == "OneShotIterator" for n, t in stores.items()
                ):
                    found.append(op)
    return found


def supplied(operations: Iterable[Operation]) -> set[str]:
    """Name the queues and iterators that these ops fill; "" stands for a staging area."""
    names: set[str] = set()
    for op in operations:
        if op.type.startswith(_FILLERS):
            names.update([""] if "Stage" in op.type else (s.operation.name for s in op.inputs))
    return names


def can_go_unfed(tensor: Output, others: Container[Output], primed: Container[str]) -> bool:
    """Whether an input has a default, or a pipeline that works."""
    op = tensor.operation
    if op.type != "PlaceholderWithDefault" and op.type not in ITERATORS:
        return False
    by_type: dict[str, list[Operation]] = {}
    for ancestor in walk.ancestors([op], others):
        by_type.setdefault(ancestor.type, []).append(ancestor)
    return not starved(by_type, others, primed)
