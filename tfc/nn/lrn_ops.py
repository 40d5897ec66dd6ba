"""Local response normalisation and its gradient as stock ops.

The CPU's own LRN kernel is not used: it multiplies by a band matrix or keeps a running sum, so it
is slow, and one huge channel spoils all the others.
"""

from __future__ import annotations

from functools import reduce
from operator import add
from typing import Any, NamedTuple

from tfc.graph.operation import Output
from tfc.handles import dtypes
from tfc.nn.lrn_config import LRNConfig
from tfc.runtime.arrays.operands import cast, device_type

_LONGEST_SUM = 8


class LRNSetup(NamedTuple):
    """A config, and the axes that its window lies along."""

    config: LRNConfig
    axes: tuple[int, ...]

    @property
    def alpha(self) -> float:
        """The factor on the sum of squares."""
        return float(self.config.alpha / self.config.n ** len(self.axes))


def forward(layer: LRNSetup, x: Output) -> Output:
    """Add y = x / scale ** beta."""
    if attributes := stock_attributes(layer, x):
        return x.graph.lrn(x, **attributes)
    wide = _widened(x)
    return cast(wide * _inverse_power(_scale(layer, wide), layer.config.beta), x.dtype)


def backward(layer: LRNSetup, x: Output, dy: Output) -> Output:
    """Add the gradient with respect to `x`, given the one with respect to y."""
    g, dtype, config = x.graph, x.dtype, layer.config
    if attributes := stock_attributes(layer, x):
        return g.lrn_grad(dy, x, g.lrn(x, **attributes), **attributes)
    x, dy = _widened(x), _widened(dy)
    scale = _scale(layer, x)
    direct = dy * _inverse_power(scale, config.beta)
    # A value is in the windows of those that its own window, mirrored, covers.
    shared = _window_sum(direct * (x / scale), layer.axes, *config.window[::-1])
    return cast(direct - x * shared * (2 * layer.alpha * config.beta), dtype)


def stock_attributes(layer: LRNSetup, x: Output) -> dict[str, Any] | None:
    """Return the LRN op's attributes, if `x` is bound for a GPU and cuDNN takes this layer."""
    config, radius = layer.config, layer.config.n // 2
    if (
        device_type(x) == "GPU"
        and x.dtype is dtypes.float32
        and layer.axes == (3,)
        and len(x.shape or ()) == 4
        and config.n % 2
        and 1 <= radius <= 7
        # The op compares in double precision, after the attribute was rounded to single.
        and min(config.beta / 0.01, config.k / 1e-5) > 1.000001
    ):
        return {"depth_radius": radius, "bias": config.k, "alpha": layer.alpha, "beta": config.beta}
    return None


def _widened(x: Output) -> Output:
    """Squares overflow float16 from 256 on."""
    return x if x.dtype is dtypes.float64 else cast(x, dtypes.float32)


def _scale(layer: LRNSetup, x: Output) -> Output:
    squares = _window_sum(x.graph.square(x), layer.axes, *layer.config.window)
    return squares * layer.alpha + layer.config.k


def _inverse_power(scale: Output, beta: float) -> Output:
    """Roots are several times faster than a general power."""
    g = scale.graph
    if beta == 0.5:
        return g.rsqrt(scale)
    if beta == 0.75:
        root = g.rsqrt(g.sqrt(scale))
        return g.square(root) * root
    return g.reciprocal(scale) if beta == 1 else scale**-beta


def _window_sum(x: Output, axes: tuple[int, ...], before: int, after: int) -> Output:
    shape = x.shape or ()
    for axis in axes:
        size = shape[axis]
        reach = [side if size is None else min(side, max(size - 1, 0)) for side in (before, after)]
        if any(reach):
            padding = [reach if other == axis else [0, 0] for other in range(len(shape))]
            x = _sliding_sum(x.graph.pad(x, padding), axis, sum(reach) + 1)
    return x


def _sliding_sum(x: Output, axis: int, width: int) -> Output:
    """Sum each run of `width` values. Nothing is ever subtracted, so a huge value stays local."""

    def shifted(source: Output, start: int, dropped: int) -> Output:
        return source[(*[slice(None)] * axis, slice(start, start - dropped or None))]

    if width <= _LONGEST_SUM:
        return reduce(add, [shifted(x, start, width - 1) for start in range(width)])
    half = width // 2
    halves = _sliding_sum(x, axis, half)
    total = shifted(halves, 0, width - half) + shifted(halves, half, width - half)
    return total + shifted(x, width - 1, width - 1) if width % 2 else total
