"""Splitting and joining the heads of attention without a reshape.

XNNPACK works out only one size of a reshape. With both the batch and the length unknown, each
batch size would need a compiled model of its own, and an exported file would fall into dozens of
delegates. The dense layers on either side can do the reshape's job.
"""

from __future__ import annotations

import numpy as np

from tfc.lite.schema import VALID
from tfc.passes.lower import rewrites
from tfc.passes.lower.fragments import FLOAT, Builder, Op, Value
from tfc.passes.lower.rewrites import Listing
from tfc.passes.optimize.sizes import Dims, Size


def without_reshapes(listing: Listing) -> None:
    """Change a listing whose biases are in their layers, and whose activations are not."""
    listing.apply(_split, _join)
    listing.apply(rewrites.join_reshapes, rewrites.join_transposes)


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
    window = dict.fromkeys(("stride_h", "stride_w", "dilation_h", "dilation_w"), 1)
    shape = [*x.shape[:2], 1, len(weights)]
    result = f.op("CONV_2D", *inputs, shape=shape, depth=weights.shape[1], padding=VALID, **window)
    # XNNPACK has no squeeze either.
    result = f.reduce("SUM", result, [2], keep=False)
    return listing.extend(f, f.reshape(result, op.output.shape), op.output)
