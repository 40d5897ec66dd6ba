"""Undoing broadcasting, with no op at all where the graph shows that none took place."""

from __future__ import annotations

from collections import deque

from tfc.arrays.sizes import shape_of
from tfc.graph.gradients.rules.common import Grads, known
from tfc.graph.operation import Operation, Output
from tfc.graphdef import kinds

# How many tensors one search may visit, so that building stays linear in the size of the graph.
_SEARCH_LIMIT = 24


def unbroadcast(grad: Output, x: Output, *others: Output, core: int = 0) -> Output:
    """Sum `grad` over the axes along which `x` was stretched to meet `others`.

    The last `core` axes take no part in broadcasting, as with matrices in a batch.
    """
    g = x.graph
    plan = _stretched_axes(x, [other for other in others if not x._is(other)], core)
    if plan is None:
        shape = shape_of(x)
        batches = [s[:-core] if core else s for s in (shape, g.shape(grad))]
        return g.reshape(g.sum(grad, g.broadcast_gradient_args(*batches).r0), shape)
    added, stretched = plan
    if stretched:
        grad = g.sum(grad, stretched, keep_dims=True)
    return g.sum(grad, added) if added else grad


def fitted(op: Operation, *grads: Output | None) -> Grads:
    """Bring gradients of the result's shape down to the shapes of the inputs."""
    inputs = op.inputs
    return [
        None if grad is None else unbroadcast(grad, x, *inputs)
        for x, grad in zip(inputs, grads, strict=True)
    ]


def _stretched_axes(
    x: Output, others: list[Output], core: int
) -> tuple[list[int], list[int]] | None:
    """Return the axes that `x` gained and those of size 1 that grew, or None if it depends."""
    shapes = [other.shape for other in others]
    batches = [shape[: len(shape) - core] for shape in shapes if shape is not None]
    if len(batches) < len(shapes):
        return None
    own = x.shape
    if own is None:
        return None if any(batches) else ([], [])
    own = own[: len(own) - core]
    rank = max(map(len, [own, *batches]))
    stretched = []
    for axis in range(-len(own), 0):
        rivals = [
            o for o, b in zip(others, batches, strict=True) if len(b) >= -axis and b[axis] != 1
        ]
        if rivals and own[axis] == 1:
            stretched.append(rank + axis)
        elif rivals and own[axis] is None:
            is_first = len(own) == rank == -axis
            if not (is_first and _has_batch_of(x, rivals)):
                return None
    return list(range(rank - len(own))), stretched


def _has_batch_of(x: Output, others: list[Output]) -> bool:
    """Whether the first size of `x` has met those of `others` already, so they cannot stretch it.

    An unknown size might be 1, which would otherwise cost five ops per input to find out.
    """
    met, queue = {x}, deque([x])
    while queue and len(met) < _SEARCH_LIMIT:
        found = [source for source in _batch_sources(queue.popleft()) if source not in met]
        met.update(found)
        queue += found
    seen, queue = set(others), deque(others)
    while queue:
        if (tensor := queue.popleft()) not in met:
            sources = _batch_sources(tensor)
            if not sources or len(seen) > _SEARCH_LIMIT:
                return False
            queue += [source for source in sources if source not in seen]
            seen.update(sources)
    return True


def _batch_sources(x: Output) -> list[Output]:
    """Return the tensors whose first sizes, broadcast together, give that of `x`, if known."""
    op = x.operation
    kind, inputs = op.type, op.inputs
    if (kind in kinds.KEEPS_BATCH and not x.index) or (
        kind == "MatMul" and not op.get_attr("transpose_a")
    ):
        return [inputs[0]]
    if kind == "RandomUniform" and inputs[0].operation.type == "Shape":
        return list(inputs[0].operation.inputs)
    rank = len(x.shape or ())
    if kind in kinds.BROADCASTING and rank:
        shapes = [source.shape for source in inputs]
        if None not in shapes:
            pairs = zip(inputs, shapes, strict=True)
            return [source for source, s in pairs if s and len(s) == rank and s[0] != 1]
    if kind in ("Split", "ConcatV2", "Mean", "Sum", "Max") and rank:
        axis, *sources = inputs if kind == "Split" else inputs[::-1]
        value, source_rank = known(axis), len(sources[0].shape or ())
        axes = value if isinstance(value, list) else [value]
        if value is not None and source_rank and all(a % source_rank for a in axes):
            return sources
    return []
