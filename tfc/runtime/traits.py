"""What the ops of one run may do, which decides how it is safe to run them."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from tfc.errors import InvalidArgumentError
from tfc.graph import walk
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds, registry
from tfc.graphdef.walk import called_nodes

_ENTERS, _EXITS = ("Enter", "RefEnter"), ("Exit", "RefExit")
_LOOPS = frozenset({"NextIteration", "RefNextIteration", "While", "StatelessWhile", "For"})
# Stateful ops that neither change anything that outlives the run nor keep an input.
_READERS = re.compile(
    r"Variable(V2)?|VarHandleOp|ReadVariableOp|VarIsInitializedOp|VariableShape|ResourceGather(Nd)?"
    r"|(Mutable)?HashTable(V2)?|LookupTable(Find|Size|Export)(V2)?|Assert|CheckNumerics(V2)?"
    r"|TensorArray\w*|Stack(Push|Pop|Close)?V2|StatefulPartitionedCall|While|If|Case"
)
# Stateful ops that always finish by themselves. Any other one may wait, on a queue for instance.
_PROMPT = re.compile(
    r"Assign\w*|Resource(Apply|SparseApply|Scatter|Strided)\w*|Random(?!ShuffleQueue)\w+"
    r"|TruncatedNormal|Multinomial|LookupTable\w+|InitializeTable(V2)?|Print(V2)?|Timestamp"
)


class Traits(NamedTuple):
    operations: dict[str, list[Operation]]  # Those of the graph itself, by type.
    changes_state: bool  # It may keep a feed, write to one, or give another result next time.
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
        for node in called_nodes(callers, graph._function_defs()):
            types.add(node.op)
            if node.device:
                devices.setdefault(node.device, node.name)
    if "Abort" in types:
        raise InvalidArgumentError("the run needs an Abort op, which would end this process")
    if not operations.keys().isdisjoint(_ENTERS):
        for op in filter(_is_inside_loop, roots):
            raise InvalidArgumentError(
                f"{op.name!r} is inside a Switch/Merge loop, so it has no one value to fetch. "
                "Fetch one of the loop's Exit ops, or what follows them."
            )
    records = [record for record in map(registry.find, types) if record is not None]
    stateful = [r.type for r in records if r.is_stateful and not _READERS.fullmatch(r.type)]
    writes = any(
        r.type.startswith("Inplace") or (any(a.is_ref for a in r.inputs) and _writes_ref(r.type))
        for r in records
    )
    return Traits(
        operations=operations,
        changes_state=bool(stateful) or writes,
        loops=not _LOOPS.isdisjoint(types),
        may_block=any(not _PROMPT.fullmatch(op_type) for op_type in stateful),
        devices=devices,
    )


def _is_inside_loop(op: Operation | None) -> bool:
    """Any path back to a source crosses as many more Enter than Exit ops as `op` is deep."""
    depth, seen = 0, set()
    while op is not None and op not in seen:
        seen.add(op)
        depth += (op.type in _ENTERS) - (op.type in _EXITS)
        sources = (*(tensor.operation for tensor in op.inputs), *op.control_inputs)
        op = next((s for s in sources if not s.type.endswith("NextIteration")), None)
    return depth > 0


def _writes_ref(op_type: str) -> bool:
    return not (op_type.startswith("Ref") or _READERS.fullmatch(op_type))
