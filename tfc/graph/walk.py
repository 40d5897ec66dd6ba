"""Finding the operations that a run needs."""

from __future__ import annotations

from collections.abc import Container, Iterable

from tfc.graph.operation import Operation, Output
from tfc.graphdef.walk import closure


def ancestors(roots: Iterable[Operation], fed: Container[Output] = ()) -> list[Operation]:
    """Return `roots` and every op that they depend on, not looking behind `fed` tensors."""

    def sources(op: Operation) -> list[Operation]:
        return [*(x.operation for x in op.inputs if x not in fed), *op.control_inputs]

    return list(closure(roots, sources))


def producers(op: Operation) -> list[Operation]:
    """Return the op behind each input."""
    return [x.operation for x in op.inputs]
