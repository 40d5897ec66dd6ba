"""Initial values for weights.

Each function returns an initialiser: a function of a shape and a dtype that gives an array. A
seeded one gives the same series of arrays in every program, so layers that share it still differ.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfc.errors import InvalidArgumentError
from tfc.handles import dtypes
from tfc.handles.dtypes import DTypeLike
from tfc.handles.shapes import as_dims

__all__ = [
    "Initializer",
    "constant",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "normal",
    "ones",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "zeros",
]

_Dims = tuple[int, ...]
_Draw = Callable[[np.random.Generator, _Dims], NDArray[Any]]

_CUT = 2.0
_DENSITY_AT_CUT = math.exp(-(_CUT**2) / 2) / math.sqrt(2 * math.pi)
_STDDEV_AFTER_CUT = math.sqrt(1 - 2 * _CUT * _DENSITY_AT_CUT / math.erf(_CUT / math.sqrt(2)))


class Initializer(Protocol):
    """What makes the first value of a weight."""

    def __call__(self, shape: Iterable[int], dtype: DTypeLike = ..., /) -> NDArray[Any]:
        """Return an array of that shape; float32 unless `dtype` says otherwise."""


def constant(value: ArrayLike) -> Initializer:
    """Return an initialiser that broadcasts `value` to the shape."""

    def initialize(shape: Iterable[int], dtype: DTypeLike = dtypes.float32) -> NDArray[Any]:
        dims, kind = as_dims(shape), dtypes.as_dtype(dtype).numpy
        try:
            return np.full(dims, value, kind)
        except ValueError:
            raise InvalidArgumentError(
                f"a constant of shape {list(np.shape(value))} cannot fill {kind} {list(dims)}"
            ) from None

    return initialize


def zeros() -> Initializer:
    """Return an initialiser of zeros."""
    return constant(0)


def ones() -> Initializer:
    """Return an initialiser of ones."""
    return constant(1)


def uniform(low: float = -0.05, high: float = 0.05, seed: int | None = None) -> Initializer:
    """Return an initialiser that draws evenly from `low` to `high`."""
    if not low <= high:
        raise InvalidArgumentError(f"low must not be above high, got {low} and {high}")
    return _random(lambda rng, dims: rng.uniform(low, high, dims), seed)


def normal(mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> Initializer:
    """Return an initialiser that draws from a normal distribution."""
    _check_spread(stddev)
    return _random(lambda rng, dims: rng.normal(mean, stddev, dims), seed)


def truncated_normal(
    mean: float = 0.0, stddev: float = 0.05, seed: int | None = None
) -> Initializer:
    """Return an initialiser like `normal` that stays within two `stddev` of the mean."""
    _check_spread(stddev)
    return _random(lambda rng, dims: mean + stddev * _truncated(rng, dims), seed)


def glorot_uniform(seed: int | None = None) -> Initializer:
    """Return a uniform initialiser of variance 2 / (fan in + fan out), for tanh and sigmoid."""
    return _scaled(_unit_uniform, lambda fan_in, fan_out: fan_in + fan_out, seed)


def glorot_normal(seed: int | None = None) -> Initializer:
    """Return a truncated normal initialiser of variance 2 / (fan in + fan out)."""
    return _scaled(_unit_truncated, lambda fan_in, fan_out: fan_in + fan_out, seed)


def he_uniform(seed: int | None = None) -> Initializer:
    """Return a uniform initialiser of variance 2 / fan in, for ReLU."""
    return _scaled(_unit_uniform, lambda fan_in, _: fan_in, seed)


def he_normal(seed: int | None = None) -> Initializer:
    """Return a truncated normal initialiser of variance 2 / fan in."""
    return _scaled(_unit_truncated, lambda fan_in, _: fan_in, seed)


def orthogonal(gain: float = 1.0, seed: int | None = None) -> Initializer:
    """Return an initialiser of orthogonal matrices; all axes but the last count as rows."""

    def draw(rng: np.random.Generator, dims: _Dims) -> NDArray[Any]:
        if len(dims) < 2:
            raise InvalidArgumentError(f"an orthogonal weight has 2 axes or more, got {list(dims)}")
        rows, columns = math.prod(dims[:-1]), dims[-1]
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        # QR picks signs by a rule of its own, which would skew the distribution.
        q = q * np.copysign(gain, np.diagonal(r))
        return np.reshape(q if rows >= columns else q.T, dims)

    return _random(draw, seed)


def _random(draw: _Draw, seed: int | None) -> Initializer:
    rng = np.random.default_rng(seed)

    def initialize(shape: Iterable[int], dtype: DTypeLike = dtypes.float32) -> NDArray[Any]:
        kind = dtypes.as_dtype(dtype)
        if not kind.is_floating:
            raise InvalidArgumentError(f"random weights are floating-point numbers, not {kind}")
        return np.asarray(draw(rng, as_dims(shape))).astype(kind.numpy)

    return initialize


def _scaled(unit: _Draw, fan: Callable[[int, int], int], seed: int | None) -> Initializer:
    def draw(rng: np.random.Generator, dims: _Dims) -> NDArray[Any]:
        # A kernel is [window..., in, out]; a vector counts as both its input and its output.
        window = math.prod(dims[:-2])
        fan_in, fan_out = dims[-2:] if len(dims) > 1 else (math.prod(dims),) * 2
        return unit(rng, dims) * math.sqrt(2 / max(1, window * fan(fan_in, fan_out)))

    return _random(draw, seed)


def _truncated(rng: np.random.Generator, dims: _Dims) -> NDArray[Any]:
    values = rng.standard_normal(dims)
    while count := np.count_nonzero(outside := np.abs(values) > _CUT):
        values[outside] = rng.standard_normal(count)
    return values


def _unit_truncated(rng: np.random.Generator, dims: _Dims) -> NDArray[Any]:
    return np.asarray(_truncated(rng, dims) / _STDDEV_AFTER_CUT)


def _unit_uniform(rng: np.random.Generator, dims: _Dims) -> NDArray[Any]:
    return rng.uniform(-math.sqrt(3), math.sqrt(3), dims)


def _check_spread(stddev: float) -> None:
    if not stddev >= 0:
        raise InvalidArgumentError(f"stddev must not be negative, got {stddev}")
