"""Moving a stride up, so that no op computes pixels that a later one skips.

A ResNet halves its image with 1x1 convolutions, which read a quarter of the block before them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeAlias

from tfc.lite.schema import SAME, VALID
from tfc.passes.lower import products
from tfc.passes.lower.fragments import BROADCASTING, FLOAT, UNARY, Builder, Op, Value
from tfc.passes.lower.rewrites import Listing
from tfc.passes.optimize import sizes

_Strides: TypeAlias = tuple[int, int]
_ALL = (1, 1)
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")


def move_up(listing: Listing) -> None:
    """Change a listing whose activations are not fused yet."""
    wanted = _wanted(listing) if any(op.kind in _CONVOLUTIONS for op in listing.ops) else {}
    if not wanted:
        return
    small: dict[Value, Value] = {}
    f = Builder("stride")
    for op in listing.ops:
        strides, inputs, options = wanted.get(op, _ALL), list(op.inputs), op.options
        if op.kind in _CONVOLUTIONS and inputs[0] in small:
            inputs[0], options = small[inputs[0]], _with_strides(op, _ALL)
        elif op.kind in _CONVOLUTIONS and strides != _ALL:
            if options["padding"] == SAME:  # With a stride, SAME would pad otherwise.
                amounts = (products.same_padding(0, span, 1) for span in spans_of(op))
                inputs[0] = f.pad(inputs[0], [(0, 0), *amounts, (0, 0)])
            options = _with_strides(op, strides)
        elif strides != _ALL:
            inputs = [
                small.get(x) or (products.subsampled(f, x, strides) if _is_image(x, op) else x)
                for x in inputs
            ]
        output = op.output
        if strides != _ALL:
            batch, *space, channels = output.shape
            fewer = (sizes.shifted(n, s - 1, s) for n, s in zip(space, strides, strict=True))
            output = small[op.output] = replace(output, shape=(batch, *fewer, channels))
        f.ops.append(replace(op, inputs=inputs, output=output, options=options))
    listing.ops = f.ops
    listing.apply()


def _wanted(listing: Listing) -> dict[Op, _Strides]:
    """Return the ops of whose results only every n-th pixel is read, and that can skip the rest."""
    read = dict.fromkeys(listing.results, _ALL)
    wanted: dict[Op, _Strides] = {}
    for op in reversed(listing.ops):
        strides = read.get(op.output, _ALL)
        if op.kind in _CONVOLUTIONS:
            own = op.options["stride_h"], op.options["stride_w"]
            strides = strides if own == _ALL else _ALL
            passed = _ALL if spans_of(op) != [1, 1] else strides if own == _ALL else own
        else:
            passed = strides = strides if strides != _ALL and _is_pointwise(op) else _ALL
        if strides != _ALL:
            wanted[op] = strides
        for x in op.inputs:
            own = passed if op.kind in _CONVOLUTIONS or _is_image(x, op) else _ALL
            read[x] = own if read.get(x, own) == own else _ALL
    return wanted


def spans_of(op: Op) -> list[int]:
    weights = op.inputs[1].data
    assert weights is not None
    dilations = op.options["dilation_h"], op.options["dilation_w"]
    return [(n - 1) * d + 1 for n, d in zip(weights.shape[1:3], dilations, strict=True)]


def _with_strides(op: Op, strides: _Strides) -> dict[str, object]:
    return {**op.options, "padding": VALID, "stride_h": strides[0], "stride_w": strides[1]}


def _is_image(x: Value, op: Op) -> bool:
    fits = len(x.shape) == 4 and x.shape[1:3] == op.output.shape[1:3]
    return fits and x.dtype == FLOAT and x.data is None


def _is_pointwise(op: Op) -> bool:
    if op.kind not in UNARY and op.kind not in BROADCASTING:
        return False
    return all(_is_image(x, op) or set(x.shape[-3:-1]) <= {1} for x in op.inputs)
