"""The gradient of a table that was only looked up in, as the rows that it touches.

Such a gradient is a sum of ops that scatter values into zeros. The same ops, with the distinct
row numbers counted from 0, give those rows alone: the same sums, in the same order.
"""

from __future__ import annotations

from typing import NamedTuple

from tfc.graph import building
from tfc.graph.operation import Operation, Output
from tfc.graphdef.walk import post_order
from tfc.handles import dtypes

_SEGMENT_GRADIENTS = tuple(f"SparseSegment{kind}Grad" for kind in ("Sum", "Mean", "SqrtN"))


class SparseRows(NamedTuple):
    """A tensor that is zero but for some rows."""

    ids: Output  # Distinct.
    values: Output


def as_rows(gradient: Output) -> SparseRows | None:
    """Return a gradient as rows, in ops that do not need it; None unless it is of that form."""
    g = gradient.graph
    ops = post_order([gradient.operation], lambda op: [x.operation for x in _tables(op)])
    scatters = [op for op in ops if not _tables(op)]
    if not all(map(_is_scatter, scatters)):
        return None
    with building.only_on(g, gradient.device):
        picks = [_picked_rows(op) for op in scatters]
        flat = [g.reshape(g.cast(x, dtypes.int64), [-1]) for x in picks]
        # A negative number leaves its values out, which is a zero gradient for row 0.
        ids, places = g.unique(g.maximum(flat[0] if len(flat) == 1 else g.concat_v2(flat, 0), 0))
        count = g.size(ids)
        sizes = [g.size(x) for x in flat]
        parts = [places] if len(flat) == 1 else g.split_v(places, g.pack(sizes), 0, len(flat))
        made: dict[Operation, Output] = {}
        for op, picked, part in zip(scatters, picks, parts, strict=True):
            renumbered = g.cast(g.reshape(part, g.shape(picked)), picked.dtype)
            made[op] = _scattered(op, g.select_v2(picked < 0, picked, renumbered), count)
        for op in ops:
            if op not in made:
                made[op] = _repeated(op, [made[x.operation] for x in _tables(op)])
    return SparseRows(ids, made[gradient.operation])


def _tables(op: Operation) -> list[Output]:
    """Return an op's table-sized inputs, if zeros in those give zeros in the same places."""
    kind, inputs = op.type, list(op.inputs)
    if op.control_inputs:
        return []
    if kind in ("AddN", "Identity", "Neg", "Cast"):
        return inputs
    if kind in ("Mul", "RealDiv") and inputs[1].shape == ():
        return inputs[:1]
    return inputs[1:] if kind == "Mul" and inputs[0].shape == () else []


def _repeated(op: Operation, tables: list[Output]) -> Output:
    g, kind = op.graph, op.type
    if kind == "AddN":
        return g.add_n(tables)
    if kind == "Cast":
        return g.cast(tables[0], op[0].dtype)
    (table,) = _tables(op)
    return g.op(kind, *(tables[0] if x == table else x for x in op.inputs))[0]


def _is_scatter(op: Operation) -> bool:
    if op.control_inputs:
        return False
    if op.type == "ScatterNd":
        shape = op.inputs[0].shape or ()
        ignores = op.attrs.get("bad_indices_policy") == "IGNORE"
        return len(shape) > 1 and bool(shape[-1]) and not ignores
    return op.type in ("UnsortedSegmentSum", *_SEGMENT_GRADIENTS)


def _picked_rows(op: Operation) -> Output:
    return op.inputs[0][..., 0] if op.type == "ScatterNd" else op.inputs[1]


def _scattered(op: Operation, rows: Output, count: Output) -> Output:
    """Return what a scatter gives with other row numbers, in a table of `count` rows."""
    g, inputs = op.graph, op.inputs
    if op.type == "ScatterNd":
        indices, values, shape = inputs
        indices = g.concat_v2([rows[..., None], indices[..., 1:]], -1)
        shape = g.concat_v2([g.cast(count, shape.dtype)[None], shape[1:]], 0)
        return g.scatter_nd(indices, values, shape)
    return g.op(op.type, inputs[0], rows, *inputs[2:-1], count)[0]
