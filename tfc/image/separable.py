"""The separable engine: one pass of taps per axis, over a batch with its channels last."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import add, and_, mul
from typing import Any, NamedTuple

import numpy as np

from tfc.arrays.sizes import dims
from tfc.graph.operation import Output
from tfc.graphdef.devices import parse_device
from tfc.handles import dtypes
from tfc.image.arithmetic import for_sizes
from tfc.image.conventions import Convention
from tfc.image.filters import Filter
from tfc.image.taps import Taps, onnx_taps, taps_for
from tfc.runtime.arrays.operands import cast, device_type, transposed

_MOST_UNROLLED = 64
_MANY_TAPS = 8
_TORCH_SMALL = 128  # Up to this height plus width, PyTorch runs other kernels.


class Pass(NamedTuple):
    """Taps, and the axis of the batch that they apply to."""

    axis: int
    taps: Taps


def passes_for(convention: Convention, old: Sequence[Any], new: Sequence[Any]) -> list[Pass]:
    """Return the passes between two lists of spatial sizes, which are ints or outputs."""
    pairs = list(enumerate(zip(old, new, strict=True), 1))
    all_shrink = True
    if convention.kernel == "opencv_overlap":
        all_shrink = reduce(and_, [a >= b for _, (a, b) in pairs])
    large = convention.large is not None and (len(new) == 3 or reduce(add, new) > _TORCH_SMALL)
    if convention.staged:
        pairs = _staged_order(convention, old, new)
    elif not convention.votes:
        # The innermost axis is the slow one, so it goes where the data is small.
        growing = [(axis, (a, b)) for axis, (a, b) in pairs if _known(a, b) and a < b]
        pairs = [pair for pair in pairs if pair not in growing] + growing[:-2] + growing[:-3:-1]
    always = convention.votes or (isinstance(convention.kernel, Filter) and convention.kernel.blurs)
    always = always or (convention.sampling is not None and not convention.sampling.is_plain)
    pairs = [(axis, (a, b)) for axis, (a, b) in pairs if always or not (_known(a, b) and a == b)]
    if convention.sampling is not None:
        return [Pass(axis, onnx_taps(convention, old, new, axis - 1)) for axis, _ in pairs]
    return [Pass(axis, taps_for(convention, a, b, all_shrink, large)) for axis, (a, b) in pairs]


def _known(*sizes: Any) -> bool:
    return not any(isinstance(size, Output) for size in sizes)


def _staged_order(
    convention: Convention, old: Sequence[Any], new: Sequence[Any]
) -> list[tuple[int, tuple[Any, Any]]]:
    """Clipping makes the order count: across first, unless Pillow 13 finds down much cheaper."""
    (height, width), (new_height, new_width) = old, new
    across = (2, (width, new_width))
    if convention.rounding != "pillow":
        return [across, (1, (height, new_height))]
    down_first = (height > new_height) & (height - new_height > 2 * (width - new_width))
    between = for_sizes(down_first).where(down_first, new_height, height)
    between = int(between) if _known(between) else between
    # One of the two vertical passes changes nothing; with unknown sizes, either may be the one.
    return [(1, (height, between)), across, (1, (between, new_height))]


def apply(
    convention: Convention, x: Output, passes: Sequence[Pass], fused: bool, fenced: bool = False
) -> Output:
    """Add the passes. `fused` says that XLA will compile them, which favours other ops.

    `fenced` keeps XLA from merging passes, which would compute one again for each tap of the next.
    It is faster, but has no gradient.
    """
    if convention.votes:
        return _voted(x, passes)

    def fence(value: Output) -> Output:
        return value.graph.xla_optimization_barrier([value])[0] if fenced else value

    for position, (axis, taps) in enumerate(passes):
        x = fence(x) if position else x
        if taps.weights is None:
            x = gathered(x, taps.indices, axis, x.dtype)
            continue
        # Loops are fast only along long runs of memory, and the last axis has short ones. In
        # compiled code, turning pays only for many taps over the whole input.
        heavy = fenced and not position and taps.weights.shape[1] >= _MANY_TAPS
        turn = axis if axis == len(x.shape or ()) - 2 and (heavy or not fused) else 0
        x = fence(_rotated(x, turn)) if turn else x
        x = _weighted(x, axis - turn, taps, convention.working, fused)
        x = finished(convention, x) if convention.staged else x
        x = _rotated(fence(x), -turn) if turn else x
    return finished(convention, x)


def gathered(x: Output, indices: Any, axis: int, dtype: dtypes.DType) -> Output:
    """Return the slices of `x` at `indices`, as `dtype`."""
    if x.dtype.is_integer and device_type(x) != "CPU":
        # A GPU gathers only some integer types; these hold the same values or bits.
        exact = dtypes.float32 if x.dtype.size <= 2 else dtypes.int64
        x = cast(x, dtype if dtype.is_floating else exact)
    return cast(x.graph.gather_v2(x, indices, axis), dtype)


def _rotated(x: Output, turn: int) -> Output:
    axes = list(range(len(x.shape or ())))
    return transposed(x, axes[turn:] + axes[:turn])


def _weighted(x: Output, axis: int, taps: Taps, dtype: dtypes.DType, fused: bool) -> Output:
    g, sizes = x.graph, dims(x)
    indices, weights = g.convert(taps.indices), g.convert(taps.weights)
    outer, inner = sizes[:axis], sizes[axis + 1 :]
    flat = g.reshape(x, [reduce(mul, outer or [1]), sizes[axis], reduce(mul, inner)])
    new, count = dims(indices)

    def picked(which: Output) -> Output:
        return gathered(flat, which, 1, dtype)

    if fused and _known(count) and count <= _MOST_UNROLLED:
        total = reduce(add, (picked(indices[:, t]) * weights[:, t, None] for t in range(count)))
    elif parse_device(flat.device).type == "CPU":  # A GPU's matrix product may drop to 10 bits.
        total = g.batch_mat_mul_v2(weights[:, None], picked(indices))
    else:
        total = g.sum(picked(indices) * weights[..., None], 2)
    return g.reshape(total, [*outer, new, *inner])


def finished(convention: Convention, x: Output) -> Output:
    """Return sums in the result's dtype; integers are rounded and clipped, so they never wrap."""
    dtype, g = convention.result, x.graph
    if dtype.is_integer and x.dtype.is_floating:
        limits = np.iinfo(dtype.numpy)
        # float64 rounds the largest 64-bit integers up, and so out of range.
        most = float(limits.max) if dtype.size < 8 else float(np.nextafter(float(limits.max), 0))
        x = g.minimum(g.maximum(x + 0.5, float(limits.min)), most)
        x = g.floor(x) if limits.min else x  # The cast rounds toward zero.
    return cast(x, dtype)


def _voted(x: Output, passes: Sequence[Pass]) -> Output:
    """Give each voxel the label whose neighbours weigh most; the smallest one wins a tie."""
    g, rank = x.graph, len(x.shape or ())
    # Both types hold the labels exactly, and have every kernel on a GPU too.
    corners, shares = [cast(x, dtypes.float32 if x.dtype.size <= 2 else dtypes.int64)], []
    for axis, taps in reversed(passes):
        indices, weights = g.convert(taps.indices), g.convert(taps.weights)
        corners = [g.gather_v2(c, indices[:, tap], axis) for c in corners for tap in (0, -1)]
        along = [-1 if other == axis else 1 for other in range(rank)]
        shares.append([g.reshape(weights[:, tap], along) for tap in (0, -1)])
    volumes = [reduce(mul, factors) for factors in product(*shares)]
    scores: list[Output] = []
    same: dict[tuple[int, int], Output] = {}
    for a in range(len(corners)):
        for b in range(a + 1, len(corners)):
            same[a, b] = same[b, a] = cast(g.equal(corners[a], corners[b]), dtypes.float32)
        scores.append(reduce(add, (v if a == b else same[a, b] * v for b, v in enumerate(volumes))))
    best, top = corners[0], scores[0]
    for label, score in zip(corners[1:], scores[1:], strict=True):
        wins = (score > top) | (g.equal(score, top) & (label < best))
        best, top = g.select_v2(wins, label, best), g.maximum(score, top)
    return cast(best, x.dtype)
