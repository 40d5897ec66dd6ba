"""The reverse pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfc.errors import GradientError
from tfc.graph import nest
from tfc.graph.gradients import registry
from tfc.graph.operation import Operation, Output
from tfc.graph.variable import Variable

if TYPE_CHECKING:
    from tfc.graph.graph import Graph


def add_gradients(graph: Graph, ys: Any, xs: Any, grad_ys: Any) -> Any:
    flat_ys = [graph.convert(y) for y in nest.flatten(ys)]
    flat_xs = [x.resource if isinstance(x, Variable) else x for x in nest.flatten(xs)]
    given = [None] * len(flat_ys) if grad_ys is None else grad_ys
    if not isinstance(ys, list | tuple) and grad_ys is not None:
        given = [grad_ys]
    with graph.name_scope(graph._unique("gradients")):
        seeds = [
            graph.ones_like(y) if dy is None else graph.convert(dy, y.dtype)
            for y, dy in zip(flat_ys, given, strict=True)
        ]
        return nest.pack_like(xs, backpropagate(graph, flat_ys, seeds, flat_xs))


def _carries(x: Output) -> bool:
    return x.dtype.is_floating or x.dtype.is_complex or x.dtype.is_opaque


def backpropagate(
    graph: Graph, ys: Sequence[Output], seeds: Sequence[Output], xs: Sequence[Output]
) -> list[Output | None]:
    entries = registry.entries()
    inputs: dict[Operation, tuple[Output, ...]] = {}
    order = []
    stack = [(y.operation, False) for y in ys]
    while stack:
        op, done = stack.pop()
        if done:
            order.append(op)
        elif op not in inputs:
            inputs[op] = op.inputs
            stack.append((op, True))
            stack += [(x.operation, False) for x in inputs[op] if _carries(x)]
    live = set(filter(_carries, xs))
    between = []
    for op in order:
        entry = entries.get(op.type)
        if not live.isdisjoint(inputs[op]) and (entry is None or entry.rule):
            live.update(filter(_carries, op))
            between.append(op)
    parts: dict[Output, list[Output]] = {}
    for y, seed in zip(ys, seeds, strict=True):
        if y in live:
            parts.setdefault(y, []).append(seed)

    def total(x: Output) -> Output | None:
        if len(parts.get(x, ())) > 1:
            with graph._only_on(x.device):
                parts[x] = [graph.add_n(parts[x])]
        return parts[x][0] if x in parts else None

    for op in reversed(between):
        grads = [total(y) for y in op]
        if all(grad is None for grad in grads):
            continue
        entry = entries.get(op.type)
        if entry is None or entry.rule is None:
            raise GradientError(f"no gradient is registered for {op.type} ({op.name!r})")
        with graph._only_on(op.device), graph.name_scope(f"{op.name}_grad"):
            for i, y in enumerate(op):
                if grads[i] is None and entry.zeros and _carries(y) and not y.dtype.is_opaque:
                    grads[i] = graph.zeros_like(y)
            found = entry.rule(op, *grads)
        found = found if isinstance(found, list | tuple) else [found]
        for x, grad in zip(inputs[op], found, strict=True):
            if grad is not None and x in live:
                if not x.dtype.is_opaque:
                    grad.set_shape(x.shape)
                parts.setdefault(x, []).append(grad)
    return [total(x) for x in xs]
