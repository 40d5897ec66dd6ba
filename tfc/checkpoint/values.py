"""Getting at what a session's variables and tables hold, with as few new ops as will do.

An op that the graph already has is used where it fits. Any other is added once, under a fixed
name, so that a program may save and restore as often as it likes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tfc.capi import ffi, lib, protos
from tfc.checkpoint import state
from tfc.checkpoint.state import Part
from tfc.errors import (
    AbortedError,
    ConversionError,
    FailedPreconditionError,
    NotFoundError,
    listing,
)
from tfc.graph import building, internals
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation
from tfc.graphdef import kinds
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.pointer import check_open, py_string
from tfc.handles.shapes import compatible
from tfc.runtime.session import Session

HELPER_SCOPE = "tfc_state/"
_TWINS = f"{HELPER_SCOPE}shared/"
_T = TypeVar("_T")
_MOST_NAMED = 12
# How an uninitialised reference variable, resource variable and table fail.
_UNSET = (FailedPreconditionError, NotFoundError, AbortedError)


class _Scan:
    """The state of a graph, as far as its ops have been looked at. A graph only ever grows."""

    def __init__(self) -> None:
        self.position = 0
        self.nodes: list[protos.Message] = []  # The state, and the ops that call functions.
        self.ops: dict[str, Operation] = {}


_scans: WeakKeyDictionary[Session, _Scan] = WeakKeyDictionary()


def _remembered(find: Callable[[Operation], _T]) -> Callable[[Operation], _T]:
    """Ask C once per op. A result must not hold an op, which would keep its graph alive."""
    by_graph: WeakKeyDictionary[Graph, dict[object, _T]] = WeakKeyDictionary()

    @functools.wraps(find)
    def lookup(op: Operation) -> _T:
        known, key = by_graph.setdefault(op.graph, {}), internals.operation_key(op)
        if key not in known:
            known[key] = find(op)
        return known[key]

    return lookup


def state_ops(session: Session) -> dict[str, Operation]:
    """Return an op for each variable and mutable table of a session's graph, by checkpoint key."""
    graph = session.graph
    with internals.locked(graph):
        scan, handle = _scans.setdefault(session, _Scan()), graph.handle
        position, nodes, reached = (
            ffi.new("size_t*", scan.position),
            list(scan.nodes),
            scan.position,
        )
        while pointer := lib.TF_GraphNextOperation(handle, position):
            reached, op_type = position[0], py_string(lib.TF_OperationOpType(pointer))
            if op_type in kinds.STATE or op_type in kinds.CALLERS:
                name = py_string(lib.TF_OperationName(pointer))
                if not name.startswith(HELPER_SCOPE):
                    nodes.append(node_of(graph.operation(name)))
        if len(nodes) > len(scan.nodes):
            found = state.state_nodes(nodes, internals.function_defs(graph))
            scan.ops = {key: live_op(session, node) for key, node in found.items()}
        scan.position, scan.nodes = reached, nodes
        return dict(scan.ops)


def live_op(session: Session, node: protos.Message) -> Operation:
    """Return the session's op for a variable or table, adding one if only a function has it."""
    graph, identity = session.graph, state.identity(node)
    found = internals.find_operation(graph, node.name)
    if found is not None and found.type == node.op and state.identity(node_of(found)) == identity:
        return found
    name = f"{_TWINS}{b'/'.join(identity).hex()}"
    with _adding(graph, ""):
        if name not in graph:
            graph_def = protos.GraphDef(node=[state.twin(node, name)])
            graph_def.versions.producer = graph.producer
            graph.import_graph_def(graph_def)
    return graph.operation(name)


@_remembered
def is_twin(op: Operation) -> bool:
    """Whether an op was added to stand for state that only a function holds."""
    return op.name.startswith(_TWINS)


def without_unused(session: Session, ops: dict[str, Operation]) -> dict[str, Operation]:
    """Leave out the variables that a function would make, but has not been called to."""
    twins = [op for op in ops.values() if is_twin(op)]
    unset = set(_unset(session, twins)) if twins else ()
    return {key: op for key, op in ops.items() if op not in unset} if unset else ops


@_remembered
def node_of(op: Operation) -> protos.Message:
    """Return an op's NodeDef, which is shared and must not be changed."""
    return op.node_def


@_remembered
def parts(op: Operation) -> list[Part]:
    """Return the tensors that make up the state of a variable or table."""
    found = state.parts(node_of(op))
    # In old graphs, a reference variable's attribute gives an unknown shape as a scalar's.
    return [found[0]._replace(shape=op[0].shape)] if op.type == "VariableV2" else found


def table_op(table_type: str, verb: str) -> str:
    """Return the op type that does `verb` ("Export", "Import") to a table of this type."""
    return f"LookupTable{verb}{'V2' if table_type.endswith('V2') else ''}"


def read(session: Session, ops: Sequence[Operation], cure: str = "") -> list[list[Array]]:
    """Return each op's parts, all from one run. Raises `FailedPreconditionError` with names."""
    readers = [_reader(op) for op in ops]
    try:
        arrays = iter(session.run([name for names in readers for name in names]) if ops else ())
    except _UNSET:
        check_open(session)
        unset = list(islice(_unset(session, list(ops)), _MOST_NAMED + 1))
        if not unset:
            raise
        names = listing(repr(_label(op)) for op in unset[:_MOST_NAMED])
        more = " and more" if len(unset) > _MOST_NAMED else ""
        raise FailedPreconditionError(
            f"never initialised in this session: {names}{more}. "
            f"Run the initializer or restore a checkpoint first{cure}."
        ) from None
    return [[next(arrays) for _ in names] for names in readers]


def snapshot(
    session: Session, ops: Mapping[str, Operation], cure: str = ""
) -> dict[str, tuple[DType, Array]]:
    """Read variables and tables that are given by key, as the entries of a checkpoint."""
    values = read(session, list(ops.values()), cure)
    return {
        key + part.suffix: (part.dtype, array)
        for (key, op), arrays in zip(ops.items(), values, strict=True)
        for part, array in zip(parts(op), arrays, strict=True)
    }


def _label(op: Operation) -> str:
    return state.identity(node_of(op))[1].decode(errors="replace") if is_twin(op) else op.name


def _unset(session: Session, ops: list[Operation]) -> Iterator[Operation]:
    """Halve the search, since each distinct run has its graph optimised anew."""
    try:
        session.run([_reader(op) for op in ops])
    except _UNSET:
        if len(ops) == 1:
            yield ops[0]
        else:
            yield from _unset(session, ops[: len(ops) // 2])
            yield from _unset(session, ops[len(ops) // 2 :])


def write(session: Session, values: Mapping[Operation, Sequence[Array]]) -> None:
    """Give each variable or table its parts, in one run."""
    writers = [_writer_names(op) for op in values]
    fed = [name for _, names in writers for name in names]
    feeds = zip(fed, chain.from_iterable(values.values()), strict=True)
    if writers:
        session.run([session.graph.operation(name) for name, _ in writers], feeds)


@_remembered
def _reader(op: Operation) -> list[str]:
    """Name the tensors that give the parts of `op`."""
    types = [part.dtype for part in parts(op)]
    if opaque := [dtype for dtype in types if dtype.is_opaque]:
        raise ConversionError(f"{op.name!r} holds a {opaque[0]}, which cannot leave its session")
    if op.type in kinds.TABLES:
        op_type, attrs = table_op(op.type, "Export"), {"Tkeys": types[0], "Tvalues": types[1]}
    elif op[0].dtype is dtypes.resource:
        op_type, attrs = "ReadVariableOp", {"dtype": types[0]}
    else:
        return [op[0].name]
    found = next(_users(op, op_type), None)
    return [output.name for output in found or _helper(op, "read", op_type, op, **attrs)]


@_remembered
def _writer_names(op: Operation) -> tuple[str, list[str]]:
    writer = _writer(op)
    return writer.name, [source.name for source in writer.inputs[1:]]


def _writer(op: Operation) -> Operation:
    """Return an op whose inputs after the first can be fed the parts of `op`."""
    attrs = {}
    if op.type in kinds.TABLES:
        op_type = table_op(op.type, "Import")
    elif op[0].dtype is dtypes.resource:
        op_type = "AssignVariableOp"
    else:
        op_type, attrs = "Assign", {"validate_shape": False}
    shape = parts(op)[0].shape
    # Only a variable of fixed shape is sure to pass the shape check of an op that is not ours.
    for found in _users(op, op_type) if shape is not None and None not in shape else ():
        value = found.inputs[1]
        if (
            len(value.consumers) == 1
            and not internals.is_ref(value)
            and compatible(value.shape, shape)
        ):
            return found
    fed = [_helper(op, f"new{part.suffix}", "Placeholder", part.dtype) for part in parts(op)]
    return _helper(op, "write", op_type, op, *fed, **attrs)


def _users(op: Operation, op_type: str) -> Iterator[Operation]:
    """Yield the ops of a type that act on `op`, and set nothing else off."""
    for end in op[0].consumers:
        user = end.operation
        if end.index == 0 and user.type == op_type and not user.control_inputs:
            yield user


def _helper(op: Operation, role: str, op_type: str, *inputs: Any, **attrs: Any) -> Operation:
    graph, name = op.graph, f"{HELPER_SCOPE}{op.name}/{role.replace('-', '_')}"
    with _adding(graph, op.device):
        found = internals.find_operation(graph, name)
        return found or graph.op(op_type, *inputs, name=name, **attrs)


@contextmanager
def _adding(graph: Graph, device: str) -> Iterator[None]:
    """Add ops free of whatever scopes the caller is in."""
    with (
        internals.locked(graph),
        building.outermost(graph),
        graph.name_scope(None),
        building.only_on(graph, device),
    ):
        yield
