"""Taps: along one axis, the input pixels that each output pixel reads, and their weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfc.handles.dtypes import uint8
from tfc.image import onnx_modes
from tfc.image.arithmetic import Arithmetic, for_sizes
from tfc.image.conventions import Convention, Coordinates
from tfc.image.filters import Filter

_WEIGHT_BITS = {"pillow": 22, "opencv": 11}


class Taps(NamedTuple):
    """Tables with a row per output pixel, as arrays or outputs. Nearest has no weights."""

    indices: Any
    weights: Any = None


class _Window(NamedTuple):
    """The pixels from `first` up to `stop`, which may lie outside the image, and their weights."""

    first: Any
    stop: Any
    weights: Any
    total: Any = None  # What to divide the weights by, if not by their sum.


def taps_for(
    convention: Convention, old: Any, new: Any, all_shrink: Any = True, large: Any = False
) -> Taps:
    """Return the taps from size `old` to `new`.

    Two rules look beyond one axis: `all_shrink` says that none grows, and `large` that the
    convention's rule of that name holds.
    """
    m = for_sizes(old, new, all_shrink, large)
    old, new = m.number(old), m.number(new)
    rule, kernel = convention.coordinates, convention.kernel
    if kernel == "nearest":
        picked = _nearest(m, rule, old, new)
        if convention.large and convention.large != rule:
            picked = m.where(large, _nearest(m, convention.large, old, new), picked)
        return Taps(m.cast(m.minimum(picked, old - 1.0), np.int32)[:, 0])
    i, scale = _positions(m, rule, new), _scale(m, rule, old, new)
    if isinstance(kernel, Filter):
        window = _filtered(m, convention, kernel, i, scale)
    elif kernel == "touched":
        window = _touched(m, m.cast(i, np.float64), old, new)
    elif kernel == "overlap":
        window = _tensorflow_overlap(m, i, scale)
    else:
        window = _opencv_overlap(m, i, scale, m.divide(new, old), all_shrink)
    return _weighted(m, convention, window, old)


def onnx_taps(convention: Convention, old: Sequence[Any], new: Sequence[Any], axis: int) -> Taps:
    """Return the taps along axis 0 or 1 by ONNX's options, whose scale may depend on both."""
    m, sampling, kernel = for_sizes(*old, *new), convention.sampling, convention.kernel
    assert sampling is not None
    length = m.number(old[axis])
    precision = convention.coordinates.precision.numpy
    places, scale, _ = onnx_modes.samples(m, sampling, old, new[axis], axis, precision)
    if not isinstance(kernel, Filter):
        picked = m.minimum(onnx_modes.nearest(m, sampling, places), length - 1.0)
        return Taps(m.cast(m.maximum(picked, 0.0), np.int32)[:, 0])
    window = _around(m, convention, kernel, m.cast(places, np.float64) + 0.5, m.divide(1.0, scale))
    return _weighted(m, convention, window, length)


def _weighted(m: Arithmetic, convention: Convention, window: _Window, old: Any) -> Taps:
    first, stop, weights = (m.cast(part, np.float64) for part in window[:3])
    pixels = _pixels(m, first, stop)
    counts = pixels < stop
    if convention.edge == "drop":
        counts = counts & (pixels >= 0.0) & (pixels < old)
    weights = m.where(counts, weights, 0.0)
    total = m.row_sums(weights) if window.total is None else window.total
    weights = weights / total
    if convention.staged and convention.edge == "repeat":
        weights = _folded(m, weights, pixels, old - 1.0)
    weights = _rounded(m, convention, weights)
    # Spare taps stay inside the window, so that a NaN beyond it does not spread.
    indices = m.maximum(m.minimum(pixels, m.minimum(stop, old) - 1.0), 0.0)
    return Taps(m.cast(indices, np.int32), m.cast(weights, convention.working.numpy))


def _scale(m: Arithmetic, rule: Coordinates, old: Any, new: Any) -> Any:
    if rule.aligned:
        # One pixel has no two corners. TensorFlow then takes the plain scale, PyTorch zero.
        single = old if rule.origin == "corner" else old * 0.0
        old, new = m.where(new > 1.0, old - 1.0, single), m.maximum(new - 1.0, 1.0)
    old, new = m.cast(old, rule.precision.numpy), m.cast(new, rule.precision.numpy)
    return m.divide(1.0, m.divide(new, old)) if rule.inverted else m.divide(old, new)


def _positions(m: Arithmetic, rule: Coordinates, new: Any) -> Any:
    return m.cast(m.count(new)[:, None], rule.precision.numpy)


def _nearest(m: Arithmetic, rule: Coordinates, old: Any, new: Any) -> Any:
    i, scale = _positions(m, rule, new), _scale(m, rule, old, new)
    if rule.origin == "stepped":
        sample = m.running_sum(m.where(i < 1.0, scale * 0.5, scale))
    elif rule.origin == "fused":
        exact = m.cast(i + 0.5, np.float64) * m.cast(scale, np.float64) - 0.5
        sample = m.cast(m.cast(exact, rule.precision.numpy), np.float64) + 0.5
    else:
        sample = (i + 0.5) * scale if rule.origin == "centre" else i * scale
    if rule.stored:
        sample = m.cast(sample, rule.stored.numpy)
    return m.floor(m.cast(sample, np.float64) + (0.5 if rule.aligned else 0.0))


def _pixels(m: Arithmetic, first: Any, stop: Any) -> Any:
    """Return a table whose rows count up from `first`, as far as the widest window needs."""
    return first + m.cast(m.count(m.largest(stop - first)), first.dtype)


def _filtered(m: Arithmetic, convention: Convention, kernel: Filter, i: Any, scale: Any) -> _Window:
    rule = convention.coordinates
    # From here on, pixel j covers j to j + 1.
    centre = i * scale if rule.origin == "corner" else (i + 0.5) * scale
    if rule.origin == "corner":
        centre = m.cast(centre, np.float64) + 0.5
    if rule.stored:
        centre = m.cast(m.cast(centre - 0.5, rule.stored.numpy), np.float64) + 0.5
    if rule.steps:
        centre = m.rint(m.cast(centre, np.float64) * rule.steps) / rule.steps
    return _around(m, convention, kernel, centre, scale)


def _around(
    m: Arithmetic, convention: Convention, kernel: Filter, centre: Any, scale: Any
) -> _Window:
    width = m.cast(
        m.maximum(scale, 1.0) if convention.antialias else scale * 0.0 + 1.0, centre.dtype
    )
    reach = width * kernel.radius
    # Where a kernel ends in a step, its one user's rounding decides about the pixel on that step.
    first = m.ceil(centre - reach - 0.5) if kernel.blurs else m.floor(centre - reach + 0.5)
    stop = m.floor(centre + reach + 0.5)
    distance = (_pixels(m, first, stop) + 0.5 - centre) * m.divide(1.0, width)
    return _Window(first, stop, kernel.weight(m, distance))


def _touched(m: Arithmetic, i: Any, old: Any, new: Any) -> _Window:
    first, stop = m.floor(m.divide(i * old, new)), m.ceil(m.divide((i + 1.0) * old, new))
    return _Window(first, stop, first * 0.0 + 1.0)


def _overlap(m: Arithmetic, i: Any, scale: Any, fewest: float = 1.0) -> _Window:
    start = m.cast(i * scale, np.float64)
    # Aligned corners give a single pixel a scale of zero.
    end = m.maximum(m.cast((i + 1.0) * scale, np.float64), start + 1e-6)
    first = m.floor(start)
    stop = m.maximum(m.ceil(end), first + fewest)
    pixels = _pixels(m, first, stop)
    return _Window(first, stop, m.minimum(pixels + 1.0, end) - m.maximum(pixels, start))


def _tensorflow_overlap(m: Arithmetic, i: Any, scale: Any) -> _Window:
    """It divides by the scale, though rounded ends make a window's weights add up to a bit else."""
    first, stop, shares, _ = _overlap(m, i, scale)
    is_inside = (stop - first < 2.0) & (m.cast((i + 1.0) * scale, np.float64) < stop)
    is_inside = is_inside & ((m.cast(i * scale, np.float64) > first) | (first < 1.0))
    total = m.where(is_inside, m.row_sums(m.maximum(shares, 0.0)), m.cast(scale, np.float64))
    return _Window(first, stop, shares, total)


def _opencv_overlap(m: Arithmetic, i: Any, scale: Any, inverse: Any, all_shrink: Any) -> _Window:
    """If any axis grows, OpenCV blends just two pixels on every axis. Else it drops slivers."""
    first, stop, shares, _ = _overlap(m, i, scale, fewest=2.0)
    second = m.maximum((i + 1.0) - (first + 1.0) * inverse, 0.0)
    second = m.cast(m.cast(second, np.float32), np.float64)
    second = second - m.floor(second)
    place = _pixels(m, first, stop) - first
    blend = m.where(place < 1.0, 1.0 - second, m.where(place < 2.0, second, 0.0))
    weights = m.where(all_shrink, m.where(shares > 1e-3, shares, 0.0), blend)
    return _Window(first, stop, weights, m.where(all_shrink, scale, 1.0))


def _folded(m: Arithmetic, weights: Any, pixels: Any, last: Any) -> Any:
    """Move the weight beyond each edge onto the edge, as PyTorch does before it rounds."""
    for beyond, reached in ((pixels < 0.0, pixels <= 0.0), (pixels > last, pixels >= last)):
        moved = m.row_sums(m.where(beyond, weights, 0.0))
        weights = m.where(beyond, 0.0, m.where(reached, weights + moved, weights))
    return weights


def _rounded(m: Arithmetic, convention: Convention, weights: Any) -> Any:
    """Round weights as the library's fixed point does, where that could add up to a level."""
    overshoots = isinstance(convention.kernel, Filter) and convention.kernel.overshoots
    if not (
        (overshoots or convention.exact) and convention.rounding and convention.result is uint8
    ):
        return weights
    if convention.rounding == "torch":
        # As many bits as leave the largest weight within an int16.
        bits = m.ceil(m.log(32767.5 / m.largest(weights)) / math.log(2)) - 1.0
        unit = m.rint(m.exp(m.minimum(bits, 22.0) * math.log(2)))
    else:
        unit = float(2 ** _WEIGHT_BITS[convention.rounding])
    if convention.rounding == "opencv":
        return m.rint(weights * unit) / unit
    size = m.floor(abs(weights) * unit + 0.5) / unit  # Halves go away from zero.
    return m.where(weights < 0.0, -size, size)
