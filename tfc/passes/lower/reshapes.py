"""Doing without reshapes that have several unknown sizes.

XNNPACK works out only one. With both the batch and the length unknown, each batch size would need
a compiled model of its own, and an exported file would fall into dozens of delegates.
"""

from __future__ import annotations

import numpy as np

from tfc.lite.schema import VALID
from tfc.passes.lower import products, rewrites
from tfc.passes.lower.fragments import FLOAT, INT32, Builder, Op, Value, added_ones, pattern
from tfc.passes.lower.rewrites import Listing
from tfc.passes.optimize.sizes import Dims, Size


def around_heads(listing: Listing) -> None:
    """Let the dense layers on either side of attention split and join its heads."""
    listing.apply(_split, _join, if_any=["BATCH_MATMUL"])
    listing.apply(rewrites.join_reshapes, rewrites.join_transposes, if_any=["BATCH_MATMUL"])


def of_single_axes(listing: Listing) -> None:
    """XNNPACK has no op to add or drop an axis, but can broadcast and sum."""
    done: dict[tuple[Value, Dims], Value] = {}

    def rule(listing: Listing, op: Op) -> Op | None:
        x, shape = op.inputs[0], op.output.shape
        if op.kind != "RESHAPE" or x.dtype != FLOAT or sum(isinstance(n, Size) for n in shape) < 2:
            return None
        f = Builder(op.output.name)
        before, after = (tuple(n for n in one if n != 1) for one in (x.shape, shape))
        if pattern(before) != pattern(after) or (len(before), len(after)) == (
            len(x.shape),
            len(shape),
        ):
            return None
        if (x, shape) not in done:
            # What is left in the middle is a reshape that most calls will not need.
            if added_ones(shape, x.shape):
                before = after = shape
            elif added_ones(x.shape, shape):
                before = after = x.shape
            done[x, shape] = _with_ones(f, f.reshape(_without_ones(f, x, before), after), shape)
        return listing.extend(f, done[x, shape], op.output)

    listing.apply(rule, if_any=["RESHAPE"])


def _without_ones(f: Builder, x: Value, shape: Dims) -> Value:
    dropped = added_ones(shape, x.shape)
    return f.reduce("SUM", x, dropped, keep=False) if dropped else x


def _with_ones(f: Builder, x: Value, shape: Dims) -> Value:
    if not (added := added_ones(x.shape, shape)):
        return x
    leading = f.op("MUL", x, Value.of(np.ones([1] * len(shape), FLOAT)))
    order = np.argsort([*added, *(axis for axis in range(len(shape)) if axis not in added)])
    return f.op("TRANSPOSE", leading, Value.of(order, INT32), shape=shape)


def _heads(shape: Dims) -> tuple[int, int] | None:
    """Return the number and width of the heads, if the batch and length before them are unknown."""
    match shape:
        case (Size(), Size(), int(count), int(width)):
            return count, width
    return None


def _split(listing: Listing, op: Op) -> Op | None:
    """A product that broadcasts its input over the heads gives them apart."""
    if op.kind != "RESHAPE" or (heads := _heads(op.output.shape)) is None:
        return None
    layer = listing.private(op.inputs[0], "FULLY_CONNECTED")
    if layer is None or layer.output.shape != (*op.output.shape[:2], heads[0] * heads[1]):
        return None
    x, weights, *bias = layer.inputs
    assert weights.data is not None
    (batch, length, depth), f = x.shape, Builder(op.output.name)
    inputs = f.reshape(x, [batch, 1, length, depth]), Value.of(weights.data.reshape(1, *heads, -1))
    shape = [batch, heads[0], length, heads[1]]
    result = f.op("BATCH_MATMUL", *inputs, shape=shape, depth=depth, adj_y=True)
    for one in bias:
        result = f.op("ADD", result, f.reshape(one, [heads[0], 1, heads[1]]))
    return listing.extend(f, f.transpose(result, [0, 2, 1, 3]), op.output)


def _join(listing: Listing, op: Op) -> Op | None:
    """A convolution whose window spans the heads sums over them."""
    reshape = listing.private(op.inputs[0], "RESHAPE") if op.kind == "FULLY_CONNECTED" else None
    if reshape is None or (heads := _heads((x := reshape.inputs[0]).shape)) is None:
        return None
    weights, f = op.inputs[1].data, Builder(op.output.name)
    assert weights is not None
    if weights.shape[1] != heads[0] * heads[1]:
        return None
    bias = op.inputs[2:] or [Value.of(np.zeros(len(weights), FLOAT))]
    inputs = x, Value.of(weights.reshape(-1, 1, *heads)), *bias
    window = products.window_options([1, 1], [1, 1])
    shape = [*x.shape[:2], 1, len(weights)]
    result = f.op("CONV_2D", *inputs, shape=shape, depth=weights.shape[1], padding=VALID, **window)
    result = f.reduce("SUM", result, [2], keep=False)
    return listing.extend(f, f.reshape(result, op.output.shape), op.output)
