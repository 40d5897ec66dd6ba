"""What the ops of one run may do, which decides how it is safe to run them."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from typing import NamedTuple

from tfc.graph import registry, walk
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation, Output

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


def traits_of(graph: Graph, roots: Iterable[Operation], fed: Container[Output]) -> Traits:
    """Look through the ops that `roots` need, and the functions that those call."""
    operations: dict[str, list[Operation]] = {}
    devices: dict[str, str] = {}
    for op in walk.ancestors(roots, fed):
        operations.setdefault(op.type, []).append(op)
        if (device := op.device) and device not in devices:
            devices[device] = op.name
    types = set(operations)
    if callers := [
        op.node_def for t in filter(walk.calls_functions, types) for op in operations[t]
    ]:
        for node in walk.called_nodes(callers, graph._function_defs()):
            types.add(node.op)
            if node.device:
                devices.setdefault(node.device, node.name)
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


def _writes_ref(op_type: str) -> bool:
    return not (op_type.startswith("Ref") or _READERS.fullmatch(op_type))
