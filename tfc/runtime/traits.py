"""What the ops of one run may do, which decides how it is safe to run them."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Sequence
from typing import NamedTuple

from tfc.errors import InvalidArgumentError
from tfc.graph import internals, walk
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds
from tfc.graphdef.walk import called_nodes


class Traits(NamedTuple):
    operations: dict[str, list[Operation]]  # Those of the graph itself, by type.
    changes_state: bool  # It may keep a feed, write to one, or give another result next time.
    writes_state: bool  # Later runs may see what it did.
    loops: bool
    may_block: bool
    devices: dict[str, str]  # Each device that is asked for, and the name of one op that asks.


def traits_of(graph: Graph, roots: Sequence[Operation], fed: Container[Output]) -> Traits:
    """Look through the ops that `roots` need, and the functions that those call.

    Raises `InvalidArgumentError` for a run that libtensorflow would not survive.
    """
    operations: dict[str, list[Operation]] = {}
    devices: dict[str, str] = {}
    for op in walk.ancestors(roots, fed):
        operations.setdefault(op.type, []).append(op)
        if (device := op.device) and device not in devices:
            devices[device] = op.name
    types = set(operations)
    if callers := [op.node_def for t in types if t in kinds.CALLERS for op in operations[t]]:
        for node in called_nodes(callers, internals.function_defs(graph)):
            types.add(node.op)
            if node.device:
                devices.setdefault(node.device, node.name)
    refuse_run(roots, types)
    return Traits(
        operations=operations,
        changes_state=any(op_type in kinds.CHANGES_STATE for op_type in types),
        writes_state=any(op_type in kinds.WRITES_STATE for op_type in types),
        loops=any(op_type in kinds.LOOPS for op_type in types),
        may_block=any(op_type in kinds.MAY_BLOCK for op_type in types),
        devices=devices,
    )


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
