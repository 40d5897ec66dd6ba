"""Rewrites for tensors with few channels.

XNNPACK's kernels work along the last axis, 16 or 32 numbers at a time, and many are called anew
for each pixel. These rules give them a longer axis. None multiplies by a zero of its own, which
would spread a NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tfc.lite.schema import SAME
from tfc.passes.lower import arithmetic, products, strides
from tfc.passes.lower.fragments import FLOAT, Builder, Op, Value
from tfc.passes.lower.rewrites import LAYERS, Listing
from tfc.passes.optimize import sizes
from tfc.passes.optimize.sizes import Dim, Size
from tfc.passes.optimize.slicing import Span

_FEW, _WIDE = 8, 64  # Channels.
_LEAST_PIXELS = 512
_MOST_TILED = 2**14  # Elements of a constant, which should stay in the nearest cache.
_MOST_PARTS = 5  # That XNNPACK joins.
_LEAST_DEPTH = 64
_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE")


def widen(listing: Listing) -> None:
    """Change a listing whose activations are not fused yet."""
    convolved = {op.inputs[0] for op in listing.ops if op.kind in LAYERS}

    def rule(listing: Listing, op: Op) -> Op | None:
        # XNNPACK merges a padding into the convolution after it.
        is_merged = op.kind == "PAD" and op.output in convolved
        if op.kind not in _RULES or op.output.dtype != FLOAT or is_merged:
            return None
        builder = Builder(op.output.name)
        result = _RULES[op.kind](builder, op)
        return None if result is None else listing.extend(builder, result, op.output)

    listing.apply(rule)


def _is_narrow(shape: Sequence[Dim], most: int) -> bool:
    """Whether there are many pixels of few channels. An unknown first size counts as 1."""
    if not 2 <= len(shape) <= 5 or not isinstance(shape[-1], int) or shape[-1] > most:
        return False
    return sizes.estimate(shape[:-1]) >= _LEAST_PIXELS


def _is_free_to_reshape(shape: Sequence[Dim]) -> bool:
    return sum(isinstance(dim, Size) for dim in shape) < 2


def _tiled_constant(f: Builder, op: Op) -> Value | None:
    """A constant for each channel becomes one for a whole row of pixels."""
    shape = op.output.shape
    row = [dim for dim in shape[-2:] if isinstance(dim, int)]
    if len(row) < 2 or math.prod(row) > _MOST_TILED or not _is_narrow(shape, _WIDE):
        return None
    for index, constant in enumerate(op.inputs):
        data, other = constant.data, op.inputs[1 - index]
        if data is not None and other.shape == shape and 1 < data.size == data.shape[-1]:
            inputs = [other, Value.of(np.tile(data.ravel(), (row[0], 1)))]
            return f.op(op.kind, *inputs[:: 1 if index else -1], **op.options)
    return None


def _padding(f: Builder, op: Op) -> Value | None:
    """Channels that get no padding become part of the axis before them."""
    x, amounts = op.inputs[0], op.inputs[1].data
    if amounts is None or not (_is_narrow(x.shape, _FEW) and _is_free_to_reshape(x.shape)):
        return None
    if amounts[-1].any():
        return None
    rows = f.reshape(x, [*x.shape[:-2], x.shape[-2] * x.shape[-1]])
    merged = [*amounts[:-2].tolist(), [int(n) * x.shape[-1] for n in amounts[-2]]]
    return f.reshape(f.pad(rows, merged), op.output.shape)


def _concatenation(f: Builder, op: Op) -> Value | None:
    """Single channels are joined as planes, and many parts a few at a time."""
    parts, axis, shape = op.inputs, op.options["axis"], op.output.shape
    are_single = axis == len(shape) - 1 and all(_is_narrow(x.shape, 1) for x in parts)
    if are_planes := are_single and _is_free_to_reshape(shape):
        parts, axis = [f.reshape(x, [1, *shape[:-1]]) for x in parts], 0
    elif not _MOST_PARTS < len(parts) <= _MOST_PARTS**2:
        return None
    while len(parts) > 1:
        starts = range(0, len(parts), _MOST_PARTS)
        parts = [f.concat(parts[i : i + _MOST_PARTS], axis) for i in starts]
    return f.transpose(parts[0], [*range(1, len(shape)), 0]) if are_planes else parts[0]


def _softmax(f: Builder, op: Op) -> Value | None:
    """The classes of a mask become planes."""
    x, rank = op.inputs[0], len(op.output.shape)
    if not _is_narrow(x.shape, _FEW):
        return None
    planes = f.transpose(x, [rank - 1, *range(rank - 1)])
    shifted = f.op("SUB", planes, f.reduce("REDUCE_MAX", planes, [0]))
    powers = f.op("ADD", f.op("EXP", shifted), arithmetic.overflow(f, shifted))
    return f.transpose(f.op("DIV", powers, f.reduce("SUM", powers, [0])), [*range(1, rank), 0])


def _convolution(f: Builder, op: Op) -> Value | None:
    """Each row of the filter gives channels of its own, which are then shifted and summed."""
    (x, weights, bias), (batch, height, width, _) = op.inputs, op.output.shape
    assert weights.data is not None and bias.data is not None
    count, rows, columns, depth = weights.data.shape
    if not _is_narrow(op.output.shape, _FEW) or op.options["stride_h"] > 1 or x.shape[-1] != depth:
        return None
    if rows < 2 or rows * columns * depth < _LEAST_DEPTH or not np.isfinite(weights.data).all():
        return None
    flat = weights.data.transpose(1, 0, 2, 3).reshape(rows * count, 1, columns, depth)
    inputs = x, Value.of(flat), Value.of(np.zeros(rows * count, FLOAT))
    shape, options = [batch, x.shape[1], width, rows * count], {**op.options, "dilation_h": 1}
    wide = f.op("CONV_2D", *inputs, shape=shape, depth=columns * depth, **options)
    planes = f.transpose(wide, [0, 3, 1, 2])
    if op.options["padding"] == SAME:
        amounts = products.same_padding(0, strides.spans_of(op)[0], 1)
        planes = f.pad(planes, [(0, 0), (0, 0), amounts, (0, 0)])
    starts = ((0, row * count, row * op.options["dilation_h"], 0) for row in range(rows))
    lengths = batch, count, height, width
    parts = (f.slice(planes, list(map(Span, start, [1] * 4, lengths))) for start in starts)
    total = reduce(lambda a, b: f.op("ADD", a, b), parts, Value.of(bias.data.reshape(-1, 1, 1)))
    return f.transpose(total, [0, 2, 3, 1])


_RULES: dict[str, Callable[[Builder, Op], Value | None]] = {
    **dict.fromkeys(_ARITHMETIC, _tiled_constant),
    "PAD": _padding,
    "CONCATENATION": _concatenation,
    "SOFTMAX": _softmax,
    "CONV_2D": _convolution,
}
