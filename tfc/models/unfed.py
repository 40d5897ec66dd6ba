"""Finding the ops of a run that would fail, or wait forever, for want of a feed."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from tfc.graph import walk
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds

_STAGING_AREA = ""  # It has no op of its own to be named by.


def unfed_ops(
    operations: Mapping[str, list[Operation]], fed: Container[Output], filled: Container[str]
) -> list[Operation]:
    """Return those of a run's ops (given by type) that nothing supplies with data.

    `filled` names the queues and iterators that an init op has filled.
    """
    fillers = (op for t in operations if t in kinds.PIPELINE_FILLERS for op in operations[t])
    filled_now = filled_by(fillers)

    def has_data(reader: Operation) -> bool:
        stores = walk.producers(reader)
        names = [store.name for store in stores] or [_STAGING_AREA]
        starts_itself = any(store.type == "OneShotIterator" for store in stores)
        return starts_itself or any(name in filled or name in filled_now for name in names)

    found: list[Operation] = []
    for op_type, ops in operations.items():
        if op_type in kinds.PLACEHOLDERS:
            # Waiting for a placeholder is satisfied by feeding it.
            found += (op for op in ops if op[0] not in fed)
        elif op_type in kinds.ITERATOR_READS or op_type in kinds.QUEUE_READS:
            found += (op for op in ops if not has_data(op))
    return found


def inference_value(op: Operation) -> str | None:
    """Return what to feed a placeholder whose default meant training; None for any other op."""
    attributes = op.node_def.attr if op.type in kinds.PLACEHOLDERS else {}
    if kinds.FOR_INFERENCE not in attributes:
        return None
    return str(attributes[kinds.FOR_INFERENCE].s.decode(errors="replace"))


def advice(lacking: Iterable[Operation]) -> str:
    """Return the end of a message that says why a flag has no default, if one is `lacking`."""
    return "".join(
        f". By default, {op.name!r} would run dropout or batch norm as in training; for "
        f"inference it is {value}"
        for op in lacking
        if (value := inference_value(op))
    )


def filled_by(operations: Iterable[Operation]) -> set[str]:
    """Name the queues and iterators that these ops fill."""
    names: set[str] = set()
    for op in operations:
        if op.type in kinds.STAGING:
            names.add(_STAGING_AREA)
        elif op.type in kinds.PIPELINE_FILLERS:
            names.update(store.name for store in walk.producers(op))
    return names


def can_go_unfed(tensor: Output, others: Container[Output], filled: Container[str]) -> bool:
    """Whether an input has a default, or a pipeline that works."""
    op = tensor.operation
    if op.type != "PlaceholderWithDefault" and op.type not in kinds.ITERATOR_READS:
        return False
    by_type: dict[str, list[Operation]] = {}
    for ancestor in walk.ancestors([op], others):
        by_type.setdefault(ancestor.type, []).append(ancestor)
    return not unfed_ops(by_type, others, filled)
