"""Getting at what a session's variables and tables hold, with as few new ops as will do.

An op that the graph already has is used where it fits. Any other is added once, under a fixed
name, so that a program may save and restore as often as it likes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from tfc.errors import (
    AbortedError,
    ConversionError,
    FailedPreconditionError,
    NotFoundError,
    listing,
)
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape, compatible
from tfc.runtime.session import Session

VARIABLES = frozenset({"VarHandleOp", "VariableV2", "Variable"})
_MUTABLE = ("MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
MUTABLE_TABLES = frozenset({*_MUTABLE, *(f"{name}V2" for name in _MUTABLE)})
TABLES = MUTABLE_TABLES | {"HashTable", "HashTableV2"}
HELPER_SCOPE = "tfc_state/"
_T = TypeVar("_T")
_MOST_NAMED = 12
# How an uninitialised reference variable, resource variable and table fail.
_UNSET = (FailedPreconditionError, NotFoundError, AbortedError)


class Part(NamedTuple):
    """One tensor of a variable (its value) or of a table (its keys, its values)."""

    suffix: str  # What a checkpoint key has after the op's name.
    dtype: DType
    shape: Shape


def _remembered(find: Callable[[Operation], _T]) -> Callable[[Operation], _T]:
    """Ask C once per op. A result must not hold an op, which would keep its graph alive."""
    by_graph: WeakKeyDictionary[Graph, dict[object, _T]] = WeakKeyDictionary()

    @functools.wraps(find)
    def lookup(op: Operation) -> _T:
        known = by_graph.setdefault(op.graph, {})
        if op._key not in known:
            known[op._key] = find(op)
        return known[op._key]

    return lookup


@_remembered
def parts(op: Operation) -> list[Part]:
    """Return the tensors that make up the state of a variable or table."""
    if op.type in TABLES:
        return [Part(f"-{x}s", op.get_attr(f"{x}_dtype"), None) for x in ("key", "value")]
    shape = op.get_attr("shape") if op.type == "VarHandleOp" else op[0].shape
    return [Part("", op.get_attr("dtype"), shape)]


def table_op(table_type: str, verb: str) -> str:
    """Return the op type that does `verb` ("Export", "Import") to a table of this type."""
    return f"LookupTable{verb}{'V2' if table_type.endswith('V2') else ''}"


def read(session: Session, ops: Sequence[Operation], cure: str = "") -> list[list[Array]]:
    """Return each op's parts, all from one run. Raises `FailedPreconditionError` with names."""
    readers = {op: _reader(op) for op in ops}
    try:
        values: list[list[Array]] = session.run([readers[op] for op in ops]) if ops else []
    except _UNSET:
        session.handle  # noqa: B018 - raises if closed
        unset = list(islice(_unset(session, list(ops), readers), _MOST_NAMED + 1))
        if not unset:
            raise
        names = listing(repr(op.name) for op in unset[:_MOST_NAMED])
        raise FailedPreconditionError(
            f"never initialised in this session: {names}{' and more' * (len(unset) > _MOST_NAMED)}"
            f". Run the initializer or restore a checkpoint first{cure}."
        ) from None
    return values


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


def _unset(
    session: Session, ops: list[Operation], readers: Mapping[Operation, list[str]]
) -> Iterator[Operation]:
    """Halve the search, since each distinct run has its graph optimised anew."""
    try:
        session.run([readers[op] for op in ops])
    except _UNSET:
        if len(ops) == 1:
            yield ops[0]
        else:
            yield from _unset(session, ops[: len(ops) // 2], readers)
            yield from _unset(session, ops[len(ops) // 2 :], readers)


def write(session: Session, values: Mapping[Operation, Sequence[Array]]) -> None:
    """Give each variable or table its parts, in one run."""
    writers = [_writer_names(op) for op in values]
    feeds = [(fed, arrays) for (_, fed), arrays in zip(writers, values.values(), strict=True)]
    session.run([session.graph.operation(name) for name, _ in writers], feeds)


@_remembered
def _reader(op: Operation) -> list[str]:
    """Name the tensors that give the parts of `op`."""
    types = [part.dtype for part in parts(op)]
    if opaque := [dtype for dtype in types if dtype.is_opaque]:
        raise ConversionError(f"{op.name!r} holds a {opaque[0]}, which cannot leave its session")
    if op.type in TABLES:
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
    if op.type in TABLES:
        op_type = table_op(op.type, "Import")
    elif op[0].dtype is dtypes.resource:
        op_type = "AssignVariableOp"
    else:
        op_type, attrs = "Assign", {"validate_shape": False}
    shape = parts(op)[0].shape
    # Only a variable of fixed shape is sure to pass the shape check of an op that is not ours.
    for found in _users(op, op_type) if shape is not None and None not in shape else ():
        value = found.inputs[1]
        if len(value.consumers) == 1 and not value._is_ref and compatible(value.shape, shape):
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
    with graph._lock, graph._outermost(), graph.name_scope(None), graph._only_on(op.device):
        return graph._find(name) or graph.op(op_type, *inputs, name=name, **attrs)
