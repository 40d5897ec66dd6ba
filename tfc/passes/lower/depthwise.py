"""A depthwise convolution of a size that XNNPACK has no kernel for, as a sum of smaller ones.

It would fill a small filter with zeros, which spread a NaN. One of more than 25 taps it would run
as a convolution with a group for each channel, some ten times slower.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from tfc.lite.schema import SAME, VALID
from tfc.passes.lower import products, strides
from tfc.passes.lower.fragments import FLOAT, Builder, Op, Value
from tfc.passes.lower.rewrites import Listing
from tfc.passes.optimize.slicing import Span

_MOST_TAPS = 1024
_LEAST_CHANNELS = 8


class _Piece(NamedTuple):
    top: int
    left: int
    height: int
    width: int


def split(listing: Listing) -> None:
    """Change a listing whose activations are not fused yet."""
    listing.apply(_as_sum, if_any=["DEPTHWISE_CONV_2D", "CONV_2D"])


@cache
def _pieces(height: int, width: int) -> tuple[_Piece, ...]:
    """Cut a filter into the fewest that XNNPACK has a kernel of just that size for."""
    if height * width in (1, *products.TAPS):
        return (_Piece(0, 0, height, width),)
    cuts = [
        (*_pieces(n, width), *(x._replace(top=x.top + n) for x in _pieces(height - n, width)))
        for n in range(height // 2, 0, -1)
    ]
    cuts += [
        (*_pieces(height, n), *(x._replace(left=x.left + n) for x in _pieces(height, width - n)))
        for n in range(width // 2, 0, -1)
    ]
    return min(cuts, key=len)


def _as_sum(listing: Listing, op: Op) -> Op | None:
    # To XNNPACK, a convolution from one channel to one is depthwise too.
    is_single = op.kind == "CONV_2D" and op.inputs[1].shape[::3] == (1, 1)
    if not is_single and (op.kind != "DEPTHWISE_CONV_2D" or op.options["multiplier"] != 1):
        return None
    (x, weights, bias), shape, options = op.inputs, op.output.shape, op.options
    assert weights.data is not None
    _, height, width, channels = weights.data.shape
    count = height * width
    is_left = count > _MOST_TAPS or (count > max(products.TAPS) and channels < _LEAST_CHANNELS)
    if count in products.TAPS or is_left:
        return None
    steps, gaps = ([options[f"{name}_{axis}"] for axis in "hw"] for name in ("stride", "dilation"))
    f = Builder(op.output.name)
    if options["padding"] == SAME:
        amounts = map(products.same_padding, x.shape[1:3], strides.spans_of(op), steps)
        x = f.pad(x, [(0, 0), *amounts, (0, 0)])
    total = None
    for piece in sorted(_pieces(height, width), key=lambda one: -one.height * one.width):
        axes = zip(piece[:2], piece[2:], shape[1:3], steps, gaps, strict=True)
        spans = [
            Span(at * gap, 1, (n - 1) * step + (taps - 1) * gap + 1)
            for at, taps, n, step, gap in axes
        ]
        seen = f.slice(x, [Span(0, 1, shape[0]), *spans, Span(0, 1, channels)])
        taps = weights.data[:, piece.top :, piece.left :][:, : piece.height, : piece.width]
        if taps.size == channels:
            seen = seen if steps == [1, 1] else products.subsampled(f, seen, steps)
            part = f.op("MUL", seen, Value.of(taps.ravel()))
            part = f.op("ADD", part, bias) if total is None else part
        else:
            inputs = (
                seen,
                Value.of(taps),
                bias if total is None else Value.of(np.zeros(channels, FLOAT)),
            )
            work, valid = piece.height * piece.width, {**options, "padding": VALID}
            part = f.op(op.kind, *inputs, shape=shape, depth=work, **valid)
        total = part if total is None else f.op("ADD", total, part)
    assert total is not None
    return listing.extend(f, total, op.output)
