"""Runs that libtensorflow would not survive, of a graph that is sound."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tfc.errors import InvalidArgumentError
from tfc.graph.operation import Operation
from tfc.graphdef import kinds


def refuse_run(roots: Iterable[Operation], types: Collection[str]) -> None:
    """Raise `InvalidArgumentError` unless `roots`, which need ops of these `types`, may run."""
    if any(op_type in kinds.ENDS_PROCESS for op_type in types):
        raise InvalidArgumentError("the run needs an Abort op, which would end this process")
    if any(op_type in kinds.ENTERS for op_type in types):
        for op in filter(_is_inside_loop, roots):
            raise InvalidArgumentError(
                f"{op.name!r} is inside a Switch/Merge loop, so it has no one value to fetch. "
                "Fetch one of the loop's Exit ops, or what follows them."
            )


def _is_inside_loop(op: Operation | None) -> bool:
    """Any path back to a source crosses as many more Enter than Exit ops as `op` is deep."""
    depth, seen = 0, set()
    while op is not None and op not in seen:
        seen.add(op)
        depth += (op.type in kinds.ENTERS) - (op.type in kinds.EXITS)
        sources = (*(tensor.operation for tensor in op.inputs), *op.control_inputs)
        op = next((source for source in sources if source.type not in kinds.BACK_EDGES), None)
    return depth > 0
