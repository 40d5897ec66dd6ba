"""Which ops and tensors lie on a path that a gradient can take."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from tfc.graph.flow import tapes
from tfc.graph.gradients import registry
from tfc.graph.operation import Operation, Output
from tfc.graphdef.walk import post_order

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


def carries(x: Output) -> bool:
    """Whether a tensor can have a gradient. Resources and lists have that of their contents."""
    dtype = x.dtype
    return dtype.is_floating or dtype.is_complex or dtype.is_opaque


def origin(x: Output) -> Output:
    """Return the tensor that `x` is an unchanged copy of, or else `x`."""
    while x.operation.type == "Identity" or tapes.is_cut(x.operation):
        x = x.operation.inputs[0]
    return x


class Paths:
    """The paths from `xs` to `ys`.

    `live` holds the tensors on them. `inputs` has the inputs of each op on them, and lists an op
    after those that it reads. `feedback` maps a loop's state to its value after a step.
    """

    def __init__(
        self,
        ys: Iterable[Output],
        xs: Iterable[Output],
        feedback: Mapping[Output, Output] | None = None,
    ) -> None:
        self._links: dict[Graph, dict[Output, Output]] = {}
        self._feedback = feedback or {}
        self._readers: dict[Output, list[Operation]] = defaultdict(list)
        self._used: dict[Operation, list[Output]] = defaultdict(list)
        upstream = self._walk_back(ys)
        self.live = {x for x in xs if x in self._readers}
        pending, between = list(self.live), set()
        while pending:
            for op in self._readers[pending.pop()]:
                if op not in between:
                    between.add(op)
                    pending += self._used[op]
                    self.live.update(self._used[op])
        self.inputs = {op: inputs for op, inputs in upstream.items() if op in between}

    def _walk_back(self, ys: Iterable[Output]) -> dict[Operation, tuple[Output, ...]]:
        inputs: dict[Operation, tuple[Output, ...]] = {}

        def sources(op: Operation) -> list[Operation]:
            inputs[op] = self._sources(op)
            carrying = list(filter(self._use, inputs[op]))
            for x in carrying:
                self._readers[x].append(op)
            return [x.operation for x in carrying]

        order = post_order([y.operation for y in ys if self._use(y)], sources, set())
        return {op: inputs[op] for op in order}

    def _use(self, x: Output) -> bool:
        if x not in self._readers:
            if not carries(x):
                return False
            self._readers[x] = []
            self._used[x.operation].append(x)
        return True

    def _sources(self, op: Operation) -> tuple[Output, ...]:
        op_type, graph = op.type, op.graph
        if op_type != "Placeholder":
            entry = registry.entry_of(op)
            return op.inputs if entry is None or entry.rule else ()
        # A gradient that is taken inside a body follows what the body captured back out.
        if graph not in self._links:
            self._links[graph] = {inner: outer for outer, inner in graph._captures.items()}
        source = self._feedback.get(op[0], self._links[graph].get(op[0]))
        return () if source is None else (source,)
