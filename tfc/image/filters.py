"""Resampling kernels: a pixel's weight as a function of its distance from the sample."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tfc.image.arithmetic import Arithmetic


class Filter(NamedTuple):
    """A kernel that is zero beyond `radius`. Its weights are scaled to a sum of one later."""

    radius: float
    weight: Callable[[Arithmetic, Any], Any]
    overshoots: bool = False  # It has negative lobes, so results can leave the input's range.
    blurs: bool = False  # It changes an image even when the size stays.


def _box(m: Arithmetic, x: Any) -> Any:
    return m.cast((x > -0.5) & (x <= 0.5), x.dtype)


def _triangle(m: Arithmetic, x: Any) -> Any:
    return m.maximum(1.0 - abs(x), 0.0)


def _sinc(m: Arithmetic, x: Any) -> Any:
    angle = m.maximum(abs(x) * math.pi, 1e-12)
    return m.sin(angle) / angle


def _hamming(m: Arithmetic, x: Any) -> Any:
    # Pillow's constants are float32, which shows in the last bit of a weight.
    window = float(np.float32(0.54)) + float(np.float32(0.46)) * m.cos(x * math.pi)
    return m.where(abs(x) < 1.0, _sinc(m, x) * window, 0.0)


def _lanczos(radius: float, m: Arithmetic, x: Any) -> Any:
    return m.where(abs(x) < radius, _sinc(m, x) * _sinc(m, x / radius), 0.0)


def _gaussian(m: Arithmetic, x: Any) -> Any:
    return m.where(abs(x) < 1.5, m.exp(x * x * -2.0), 0.0)


def _spline(b: float, c: float, m: Arithmetic, x: Any) -> Any:
    """The two-parameter family of cubics; with b = 0 they interpolate, and -c is the usual `a`."""
    x = abs(x)
    near = ((2 - 1.5 * b - c) * x + (2 * b + c - 3)) * x * x + (1 - b / 3)
    far = (((-b / 6 - c) * x + (b + 5 * c)) * x - (2 * b + 8 * c)) * x + (4 * b / 3 + 4 * c)
    return m.where(x < 1.0, near, m.where(x < 2.0, far, 0.0))


@lru_cache(maxsize=32)
def cubic(a: float) -> Filter:
    """Return the interpolating cubic whose slope at a distance of one pixel is `a`."""
    return Filter(2.0, partial(_spline, 0.0, -a), overshoots=True)


BOX = Filter(0.5, _box)
TRIANGLE = Filter(1.0, _triangle)
HAMMING = Filter(1.0, _hamming)
GAUSSIAN = Filter(1.5, _gaussian, blurs=True)
CUBIC, SHARP_CUBIC = cubic(-0.5), cubic(-0.75)
MITCHELL = Filter(2.0, partial(_spline, 1 / 3, 1 / 3), overshoots=True, blurs=True)
LANCZOS3, LANCZOS4, LANCZOS5 = (
    Filter(radius, partial(_lanczos, radius), overshoots=True) for radius in (3.0, 4.0, 5.0)
)
