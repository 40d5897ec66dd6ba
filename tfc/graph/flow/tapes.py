"""Tapes: the lists on which a loop keeps, step by step, the values that its gradient will need.

A session never sees a change to an op that it has run, so tapes cannot be added along with the
gradient; every loop has them from the start. TensorFlow's graph optimiser drops those that a run
does not read, but it is off in a session that places only what each run needs. So each loop also
has a *stride*, a constant 1: step `i` writes to item `i * stride`. Such a session feeds 0 for it in
a run without the gradient, and then no tape grows past one item.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from tfc.graph import building, internals, walk
from tfc.graph.description import OperationDescription
from tfc.graph.operation import Operation, Output
from tfc.graph.scopes import Scope
from tfc.graphdef import kinds
from tfc.graphdef.walk import called_nodes
from tfc.handles import dtypes
from tfc.handles.tensor import Tensor

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_MARK = "_tfc_tape"  # The attribute of a stride, and of an op that writes to a tape.


def new_stride(graph: Graph, scope_name: str) -> Output:
    """Add a stride where a run can feed it: in the root graph, or at the top of a `Function`."""
    top = building.target(graph)
    while top._outer is not None and not top._is_function:
        top = top._outer
    with building.resume(graph, Scope(building.scope(graph).prefix, body=top)):
        name = building.unique_name(top, f"{scope_name}/tape_stride")
        description = OperationDescription(top, "Const", name).set_attr(_MARK, True)
        description.set_attr("dtype", dtypes.int32).set_attr("value", Tensor(1, dtypes.int32))
        return description.finish()[0]


def write(tape: Output, index: Output, value: Output) -> Output:
    """Add the op by which a step puts `value` on a tape, and return the tape after it."""
    if value.dtype is dtypes.variant:  # A GPU can append a list to a list, but not set one there.
        cut = tape.graph.op("TensorListResize", tape, index, name="tape", **{_MARK: True})
        return tape.graph.op("TensorListPushBack", cut[0], value, name="tape")[0]
    attrs = {"resize_if_index_out_of_bounds": True, _MARK: True}
    return tape.graph.op("TensorListSetItem", tape, index, value, name="tape", **attrs)[0]


def appended_value(op: Operation) -> Output | None:
    """Return the value that `op` appends to the list that is its first input, or None."""
    op_type = op.type
    if op_type == "TensorListPushBack" or (op_type == "TensorListSetItem" and _is_marked(op)):
        return op.inputs[-1]
    return None


def is_cut(op: Operation) -> bool:
    """Whether `op` only cuts a tape to the length that it has in any run with a gradient."""
    return op.type == "TensorListResize" and _is_marked(op)


def strides_among(operations: Iterable[Operation]) -> list[Output]:
    """Return the strides that some of `operations` give."""
    return [op[0] for op in operations if op.type == "Const" and _is_marked(op)]


def idle_strides(roots: Iterable[Operation], fed: Container[Output]) -> list[Output]:
    """Return the strides of the loops whose tapes a run of `roots` would fill and never read."""
    operations = walk.ancestors(roots, fed)
    strides = [stride for stride in strides_among(operations) if stride not in fed]
    if not strides:
        return []
    needed = set(walk.ancestors(filter(_may_read_tape, operations), fed))
    return [stride for stride in strides if stride.operation not in needed]


def _may_read_tape(op: Operation) -> bool:
    if op.type not in kinds.CALLERS:
        return op.type in kinds.LIST_POPS
    nodes = called_nodes([op.node_def], internals.function_defs(op.graph))
    return any(node.op in kinds.LIST_POPS for node in nodes)


def _is_marked(op: Operation) -> bool:
    return op._annotation(_MARK) is not None
