"""Where new ops go and under which scopes: the interface of bodies, cells and optimisers.

A loop, branch or function is built in a *body*: a graph of its own, nested in the graph around it.
Users keep calling the outer graph's methods, so every new op goes to `target(graph)`, and every
input passes through `capture`, which turns an outer tensor into a parameter of the body.

This is for tfc's own layers, and not public. `internals` has what they read from a graph.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from tfc.capi import lib
from tfc.errors import InvalidArgumentError
from tfc.graph.operation import Operation, Output, as_operations
from tfc.graph.scopes import Scope, check_name
from tfc.graphdef.devices import parse_device
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_T = TypeVar("_T")

serials = itertools.count()  # Numbers the graphs in the order of their making.
# Graphs with a lower number were there before the builder that is running on a scratch graph.
_scratch_serial: ContextVar[int] = ContextVar("scratch_serial", default=0)


def target(graph: Graph) -> Graph:
    """Return where new ops go: the body that this thread is building, else `graph`."""
    if graph._serial < _scratch_serial.get():
        raise GraphFound(root(graph))
    return graph._scopes.current.body or graph


def root(graph: Graph) -> Graph:
    """Return the outermost graph around a body; for an ordinary graph, itself."""
    while graph._outer is not None:
        graph = graph._outer
    return graph


def encloses(graph: Graph, inner: Graph | None) -> bool:
    """Whether `inner` is `graph`, or a body at any depth within it."""
    while inner is not None and inner is not graph:
        inner = inner._outer
    return inner is not None


def for_xla(graph: Graph) -> bool:
    """Whether XLA will compile the ops that are added now."""
    return target(graph)._compiled


def new_body(graph: Graph) -> Graph:
    """Return an empty body that is nested in the current target."""
    body = type(graph)()
    body._outer, body._scopes = target(graph), graph._scopes
    body._compiled, body._serial = body._outer._compiled, graph._serial
    return body


def scope(graph: Graph) -> Scope:
    """Return what this thread's `with` blocks ask of new ops."""
    return graph._scopes.current


def pinned_scope(graph: Graph) -> Scope:
    """Return the current scope with its target spelt out, for `resume` to come back to."""
    return graph._scopes.current._replace(body=target(graph))


def scoped(graph: Graph, **fields: Any) -> AbstractContextManager[Scope]:
    """Replace some fields of the current `Scope` for the length of a block."""
    return graph._scopes.replaced(graph._scopes.current._replace(**fields))


def resume(graph: Graph, earlier: Scope) -> AbstractContextManager[Scope]:
    """Replace the whole `Scope` for the length of a block."""
    return graph._scopes.replaced(earlier)


def inside(body: Graph) -> AbstractContextManager[Scope]:
    """Send new ops to `body`. Name and device scopes carry on; links to outer ops cannot."""
    return scoped(body, body=body, control_inputs=(), colocated=())


def outermost(graph: Graph) -> AbstractContextManager[Scope]:
    """Send new ops to the root graph, free of control dependencies."""
    return inside(root(graph))


def only_on(graph: Graph, device: str) -> AbstractContextManager[Scope]:
    """Replace the device scopes, rather than merge with them. "" leaves the device open."""
    return scoped(graph, devices=(parse_device(device),), colocated=())


def unique_name(graph: Graph, name: str) -> str:
    """Reserve `name`, or `name_1`, ..., in the current name scope; give it without the prefix."""
    graph, prefix = target(graph), graph._scopes.current.prefix
    full, counts = check_name(name, prefix), graph._name_counts
    with graph._lock:
        count = counts.get(full, 0)
        while True:
            candidate = f"{full}_{count}" if count else full
            count += 1
            taken = candidate in counts
            if not taken and not lib.TF_GraphOperationByName(graph.handle, candidate.encode()):
                counts[candidate] = 1
                counts[full] = count
                return candidate[len(prefix) :]


def capture(graph: Graph, output: Output) -> Output:
    """Return `output` as a tensor of `graph`: itself, or a body's placeholder for it.

    Raises `InvalidArgumentError` if it belongs neither to `graph` nor to a graph around it.
    """
    source = output.operation.graph
    if source is graph:
        return output
    if source._replay is not None:
        return capture(graph, source._replay.recall(output))
    if graph._outer is None:
        target(source)  # A builder on a scratch graph starts again in that one.
        if root(source) is graph:
            raise InvalidArgumentError(
                f"{output.name!r} was made inside a loop, branch or function; return it from there"
            )
        raise InvalidArgumentError(
            f"{output.name!r} belongs to another graph. Build it in this one, or bring that graph "
            "in with import_graph_def."
        )
    outer = capture(graph._outer, output)
    if outer not in graph._captures:
        graph._captures[outer] = add_parameter(graph, "captured", outer.dtype, outer.shape, outer)
    return graph._captures[outer]


def add_parameter(
    body: Graph, name: str, dtype: DType, shape: Shape, like: Output | None
) -> Output:
    """Add a placeholder, free of all scopes. `like` is a resource or list with its contents."""
    with resume(body, Scope(body=body)):
        placeholder = body.placeholder(dtype, shape, name)
    if like is not None:
        placeholder._share_contents(like)
    return placeholder


def control_inputs_for(graph: Graph, items: Any) -> list[Operation]:
    """Return ops of `graph` that finish after those behind `items`, which may be outer ones."""
    found = []
    for op in as_operations(items):
        if op.graph is not graph and encloses(op.graph, graph):
            # Only tensors cross into a body, so one is made that waits for the op.
            with resume(graph, Scope(control_inputs=(op,), body=op.graph)):
                token = op.graph.constant(True, name="awaited")
            with resume(graph, Scope(body=graph)):
                found.append(graph.op("Identity", token, name="awaited"))
        else:
            found.append(op)
    return own_operations(graph, found)


def own_operations(graph: Graph, items: Any) -> list[Operation]:
    """Return the ops behind `items`. Raises `InvalidArgumentError` unless they are in `graph`."""
    operations = as_operations(items)
    for op in operations:
        if op.graph is not graph:
            raise InvalidArgumentError(
                f"{op.name!r} belongs to another graph, or to the other side of a loop, branch "
                "or function boundary"
            )
    return operations


class GraphFound(BaseException):
    """Stops a builder before it adds to an older graph. `except Exception` lets it through."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph


def in_its_graph(build: Callable[[Graph], _T], scratch: Graph) -> _T:
    """Return `build(scratch)`, or start again in the first older graph that it turns to.

    This finds the graph that a function's builder closes over, when nothing else names it.
    """
    token = _scratch_serial.set(scratch._serial)
    try:
        return build(scratch)
    except GraphFound as found:
        graph = found.graph
    finally:
        _scratch_serial.reset(token)
    return build(graph)
