"""Getting at what a session's variables and tables hold, with as few new ops as will do.

An op that the graph already has is used where it fits. Any other is added once, under a fixed
name, so that a program may save and restore as often as it likes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tfc.capi import ffi, lib, protos
from tfc.checkpoint import state
from tfc.checkpoint.state import StateTensor
from tfc.errors import (
    AbortedError,
    ConversionError,
    FailedPreconditionError,
    NotFoundError,
    listing,
)
from tfc.graph import building, internals
from tfc.graph.graph import Graph
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.handles.dtypes import DType
from tfc.handles.memory import CheckedTensor
from tfc.handles.pointer import check_open, py_string
from tfc.handles.shapes import compatible
from tfc.runtime.plan import Plan
from tfc.runtime.prepared import Binding
from tfc.runtime.session import Session

HELPER_SCOPE = "tfc_state/"
_TWINS = f"{HELPER_SCOPE}shared/"
_MOST_NAMED = 12
_MOST_PLANS = 8
# How an uninitialised reference variable, resource variable and table fail.
_UNSET = (FailedPreconditionError, NotFoundError, AbortedError)


class Accessor:
    """A variable or table of a graph, with the ops that read and set it."""

    def __init__(self, op: Operation) -> None:
        self.op, self.node, self.parts = op, op.node_def, parts(op)
        self.is_twin = op.name.startswith(_TWINS)  # It stands for state that only a function has.
        self.name = state.identity(self.node)[1].decode("latin-1") if self.is_twin else op.name

    @cached_property
    def reads(self) -> list[Output]:
        """The tensors that give its parts."""
        op, types = self.op, [part.dtype for part in self.parts]
        if opaque := [dtype for dtype in types if dtype.is_opaque]:
            raise ConversionError(
                f"{self.name!r} holds a {opaque[0]}, which cannot leave its session"
            )
        if op.type in kinds.TABLES:
            op_type, attrs = table_op(op.type, "Export"), {"Tkeys": types[0], "Tvalues": types[1]}
        elif op[0].dtype is dtypes.resource:
            op_type, attrs = "ReadVariableOp", {"dtype": types[0]}
        else:
            return [op[0]]
        found = next(self._users(op_type), None)
        return list(found or self._add("read", op_type, op, **attrs))

    @cached_property
    def writer(self) -> Operation:
        """An op whose inputs after the first can be fed its parts."""
        op, shape, attrs = self.op, self.parts[0].shape, {}
        if op.type in kinds.TABLES:
            op_type = table_op(op.type, "Import")
        elif op[0].dtype is dtypes.resource:
            op_type = "AssignVariableOp"
        else:
            op_type, attrs = "Assign", {"validate_shape": False}
        # Only a variable of fixed shape is sure to pass the shape check of an op that is not ours.
        for found in self._users(op_type) if shape is not None and None not in shape else ():
            value = found.inputs[1]
            unshared = len(value.consumers) == 1 and not internals.is_ref(value)
            if unshared and compatible(value.shape, shape):
                return found
        fed = [self._add(f"new{part.suffix}", "Placeholder", part.dtype) for part in self.parts]
        return self._add("write", op_type, op, *fed, **attrs)

    def _users(self, op_type: str) -> Iterator[Operation]:
        """Yield the ops of a type that act on this one, and set nothing else off."""
        for end in self.op[0].consumers:
            user = end.operation
            if end.index == 0 and user.type == op_type and not user.control_inputs:
                yield user

    def _add(self, role: str, op_type: str, *inputs: Any, **attrs: Any) -> Operation:
        graph, name = self.op.graph, f"{HELPER_SCOPE}{self.op.name}/{role.replace('-', '_')}"
        with _adding(graph, self.op.device):
            found = internals.find_operation(graph, name)
            return found or graph.op(op_type, *inputs, name=name, **attrs)


class _SessionMemo:
    """What has been worked out for one session. Its graph only ever grows, so it all stays true."""

    def __init__(self) -> None:
        self.position = 0  # How far the graph's ops have been looked at.
        self.nodes: list[protos.Message] = []  # Of those, the state and the callers of functions.
        self.everything: dict[str, Accessor] = {}
        self.accessors: dict[Operation, Accessor] = {}
        self.plans: dict[tuple[bool, tuple[Accessor, ...]], Plan] = {}


_Item = TypeVar("_Item", Operation, Accessor)
_known: WeakKeyDictionary[Session, _SessionMemo] = WeakKeyDictionary()


def accessor(session: Session, op: Operation | Accessor) -> Accessor:
    """Return the one accessor of a variable or table."""
    if isinstance(op, Accessor):
        return op
    made = _known_of(session).accessors
    return made.get(op) or made.setdefault(op, Accessor(op))


def all_state(session: Session) -> dict[str, Accessor]:
    """Return every variable and mutable table of a session's graph, by checkpoint key."""
    graph, known = session.graph, _known_of(session)
    with internals.locked(graph):
        handle, cursor = graph.handle, ffi.new("size_t*", known.position)
        position, nodes = known.position, list(known.nodes)
        while pointer := lib.TF_GraphNextOperation(handle, cursor):
            position, op_type = cursor[0], py_string(lib.TF_OperationOpType(pointer))
            if op_type in kinds.STATE or op_type in kinds.CALLERS:
                name = py_string(lib.TF_OperationName(pointer))
                if not name.startswith(HELPER_SCOPE):
                    nodes.append(graph.operation(name).node_def)
        if len(nodes) > len(known.nodes):
            found = state.state_nodes(nodes, internals.function_defs(graph))
            known.everything = {k: accessor(session, live_op(session, n)) for k, n in found.items()}
        known.position, known.nodes = position, nodes
        return dict(known.everything)


def live_op(session: Session, node: protos.Message) -> Operation:
    """Return the session's op for a variable or table, adding one if only a function has it."""
    graph, identity = session.graph, state.identity(node)
    found = internals.find_operation(graph, node.name)
    if found is not None and found.type == node.op and state.identity(found.node_def) == identity:
        return found
    name = f"{_TWINS}{b'/'.join(identity).hex()}"
    with _adding(graph, ""):
        if name not in graph:
            graph_def = protos.GraphDef(node=[state.twin(node, name)])
            graph_def.versions.producer = graph.producer
            graph.import_graph_def(graph_def)
    return graph.operation(name)


def parts(op: Operation) -> list[StateTensor]:
    """Return the tensors that make up the state of a variable or table."""
    found = state.parts(op.node_def)
    if op.type in kinds.VARIABLES and op[0].dtype is not dtypes.resource:
        return [found[0]._replace(shape=op[0].shape)]  # It may be known better than it is declared.
    return found


def table_op(table_type: str, verb: str) -> str:
    """Return the op type that does `verb` ("Export", "Import") to a table of this type."""
    return f"LookupTable{verb}{'V2' if table_type.endswith('V2') else ''}"


def read(session: Session, ops: Sequence[Operation]) -> list[list[Array]]:
    """Return each op's parts, all from one run. Raises `FailedPreconditionError` with names."""
    items = [accessor(session, op) for op in ops]
    arrays = iter(_read(session, items, ""))
    return [[next(arrays) for _ in item.parts] for item in items]


def snapshot(
    session: Session, chosen: Mapping[str, Operation | Accessor], cure: str = ""
) -> dict[str, tuple[DType, Array]]:
    """Read variables and tables that are given by key, as the entries of a checkpoint."""
    items = [accessor(session, item) for item in chosen.values()]
    arrays = iter(_read(session, items, cure))
    return {
        key + part.suffix: (part.dtype, next(arrays))
        for key, item in zip(chosen, items, strict=True)
        for part in item.parts
    }


def without_unused(session: Session, chosen: Mapping[str, _Item]) -> dict[str, _Item]:
    """Leave out the variables that only a function has, and that no call has made yet."""
    items = {key: accessor(session, item) for key, item in chosen.items()}
    unset = set(_uninitialized(session, [item for item in items.values() if item.is_twin]))
    return {key: item for key, item in chosen.items() if items[key] not in unset}


def initialized(session: Session, chosen: Mapping[str, Accessor]) -> dict[str, Accessor]:
    """Leave out the variables that have no value."""
    unset = set(_uninitialized(session, list(chosen.values())))
    return {key: item for key, item in chosen.items() if item not in unset}


def _uninitialized(session: Session, items: Sequence[Accessor]) -> Iterator[Accessor]:
    """Yield those without a value. The search halves, since each distinct run is optimised anew."""
    try:
        if items:
            session.run([item.reads for item in items])
    except _UNSET:
        check_open(session)
        if len(items) == 1:
            yield items[0]
        else:
            yield from _uninitialized(session, items[: len(items) // 2])
            yield from _uninitialized(session, items[len(items) // 2 :])


def write(session: Session, values: Mapping[Accessor, Sequence[Array | CheckedTensor]]) -> None:
    """Give each variable or table its parts, in one run."""
    if values:
        fed = [value for given in values.values() for value in given]
        _plan(session, tuple(values), writing=True).run(session, fed)


def _read(session: Session, items: Sequence[Accessor], cure: str) -> list[Array]:
    try:
        return _plan(session, tuple(items), writing=False).run(session, ()) if items else []
    except _UNSET:
        unset = list(islice(_uninitialized(session, items), _MOST_NAMED + 1))
        if not unset:
            raise
        names = listing(repr(item.name) for item in unset[:_MOST_NAMED])
        more = " and more" if len(unset) > _MOST_NAMED else ""
        raise FailedPreconditionError(
            f"never initialised in this session: {names}{more}. "
            f"Run the initializer or restore a checkpoint first{cure}."
        ) from None


def _plan(session: Session, items: tuple[Accessor, ...], *, writing: bool) -> Plan:
    """`Session.run` would take longer to sort out hundreds of tensors than to run them."""
    plans = _known_of(session).plans
    if (plan := plans.get((writing, items))) is None:
        if writing:
            writers = [item.writer for item in items]
            plan = Binding(session, [x for op in writers for x in op.inputs[1:]], writers).plan
        else:
            plan = Binding(session, [], [x for item in items for x in item.reads]).plan
        if len(plans) >= _MOST_PLANS:
            plans.clear()
        plans[writing, items] = plan
    return plan


def _known_of(session: Session) -> _SessionMemo:
    return _known.get(session) or _known.setdefault(session, _SessionMemo())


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
