"""Finding the ops that a run needs."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator

from tfc.capi import protos
from tfc.graph import attributes, registry
from tfc.graph.operation import Operation, Output


def ancestors(roots: Iterable[Operation], fed: Container[Output] = ()) -> list[Operation]:
    """Return `roots` and every op that they depend on, not looking behind `fed` tensors."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        op = pending.pop()
        sources = [source.operation for source in op.inputs if source not in fed]
        for source in (*sources, *op.control_inputs):
            if source not in found:
                found[source] = None
                pending.append(source)
    return list(found)


def producers(op: Operation) -> list[Operation]:
    """Return the op behind each input."""
    return [x.operation for x in op.inputs]


def post_order(
    roots: Iterable[Operation],
    sources: Callable[[Operation], Iterable[Operation]],
    seen: set[Operation],
) -> list[Operation]:
    """Return the ops that `roots` lead to, each after its `sources`.

    Those in `seen` are left out, and the others are added to it.
    """
    order = []
    stack = [(op, False) for op in roots]
    while stack:
        op, leaving = stack.pop()
        if leaving:
            order.append(op)
        elif op not in seen:
            seen.add(op)
            stack.append((op, True))
            stack += [(source, False) for source in sources(op)]
    return order


def called_nodes(
    callers: Iterable[protos.Message], functions: dict[str, protos.Message]
) -> Iterator[protos.Message]:
    """Yield the NodeDefs of every function that the NodeDefs `callers` reach, each once."""
    seen: set[str] = set()
    pending = list(callers)
    while pending:
        node = pending.pop()
        for name in (node.op, *attributes.function_names(node)):
            if name in functions and name not in seen:
                seen.add(name)
                pending.extend(functions[name].node_def)
                yield from functions[name].node_def


def calls_functions(op_type: str) -> bool:
    """Whether an op of this type is a function, or takes one as an attribute."""
    record = registry.find(op_type)
    return record is None or record.takes_functions
