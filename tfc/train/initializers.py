"""Initial values for weights.

Each function returns an initialiser: a function of a shape and a dtype that gives an array. A
seeded one gives the same series of arrays in every program, so layers that share it still differ.
A large random array is drawn only when it is read, or by ops in the graph of its variable.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfc.errors import InvalidArgumentError
from tfc.graph.graph import Graph
from tfc.graph.initial_values import LEAST_ELEMENTS
from tfc.handles import dtypes
from tfc.handles.dtypes import DType, DTypeLike
from tfc.handles.shapes import as_dims
from tfc.train.drawn import DrawnArray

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

_CUT = 2.0  # As in TensorFlow's op.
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
    return _random(lambda source, dims: source.uniform(low, high, dims), seed)


def normal(mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> Initializer:
    """Return an initialiser that draws from a normal distribution."""
    _check_spread(stddev)
    return _random(lambda source, dims: source.normal(dims) * stddev + mean, seed)


def truncated_normal(
    mean: float = 0.0, stddev: float = 0.05, seed: int | None = None
) -> Initializer:
    """Return an initialiser like `normal` that stays within two `stddev` of the mean."""
    _check_spread(stddev)
    return _random(lambda source, dims: source.truncated(dims) * stddev + mean, seed)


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

    def draw(source: _Source, dims: _Dims) -> Any:
        rows, columns = math.prod(dims[:-1]), dims[-1]
        q, diagonal = source.qr(source.normal((max(rows, columns), min(rows, columns))))
        # QR picks signs by a rule of its own, which would skew the distribution.
        q = q * np.copysign(gain, diagonal)
        return (q if rows >= columns else q.T).reshape(dims)

    return _random(draw, seed, least_rank=2)


class _Arrays(NamedTuple):
    """Draws with NumPy, in float64."""

    rng: np.random.Generator

    def uniform(self, low: float, high: float, dims: _Dims) -> Any:
        return self.rng.uniform(low, high, dims)

    def normal(self, dims: _Dims) -> Any:
        return self.rng.standard_normal(dims)

    def truncated(self, dims: _Dims) -> Any:
        values = self.rng.standard_normal(dims)
        while count := np.count_nonzero(outside := np.abs(values) > _CUT):
            values[outside] = self.rng.standard_normal(count)
        return values

    def qr(self, x: Any) -> tuple[Any, Any]:
        q, r = np.linalg.qr(x)
        return q, np.diagonal(r)


class _OpDraws(NamedTuple):
    """Draws with stateless ops, whose seed alone decides what they give."""

    graph: Graph
    seed: NDArray[np.int64]
    dtype: DType

    def uniform(self, low: float, high: float, dims: _Dims) -> Any:
        unit = self.graph.stateless_random_uniform(dims, self.seed, dtype=self.dtype)
        return unit * (high - low) + low

    def normal(self, dims: _Dims) -> Any:
        return self.graph.stateless_random_normal(dims, self.seed, dtype=self.dtype)

    def truncated(self, dims: _Dims) -> Any:
        return self.graph.stateless_truncated_normal(dims, self.seed, dtype=self.dtype)

    def qr(self, x: Any) -> tuple[Any, Any]:
        q, r = self.graph.qr(x)
        return q, self.graph.matrix_diag_part(r)


_Source: TypeAlias = _Arrays | _OpDraws
_Draw: TypeAlias = Callable[[_Source, _Dims], Any]


def _random(draw: _Draw, seed: int | None, least_rank: int = 0) -> Initializer:
    rng = np.random.default_rng(seed)

    def initialize(shape: Iterable[int], dtype: DTypeLike = dtypes.float32) -> NDArray[Any]:
        kind, dims = dtypes.as_dtype(dtype), as_dims(shape)
        if not kind.is_floating:
            raise InvalidArgumentError(f"random weights are floating-point numbers, not {kind}")
        if len(dims) < least_rank:
            raise InvalidArgumentError(
                f"this initialiser needs {least_rank} axes or more, got {list(dims)}"
            )
        if math.prod(dims) < LEAST_ELEMENTS:
            return np.asarray(draw(_Arrays(rng), dims)).astype(kind.numpy)
        pair = rng.integers(2**63, size=2)

        def build(graph: Graph) -> Any:
            wide = kind if kind is dtypes.float64 else dtypes.float32
            return draw(_OpDraws(graph, pair, wide), dims).astype(kind)

        return cast("NDArray[Any]", DrawnArray(build, dims, kind))

    return initialize


def _scaled(unit: _Draw, fan: Callable[[int, int], int], seed: int | None) -> Initializer:
    def draw(source: _Source, dims: _Dims) -> Any:
        # A kernel is [window..., in, out]; a vector counts as both its input and its output.
        window = math.prod(dims[:-2])
        fan_in, fan_out = dims[-2:] if len(dims) > 1 else (math.prod(dims),) * 2
        return unit(source, dims) * math.sqrt(2 / max(1, window * fan(fan_in, fan_out)))

    return _random(draw, seed)


def _unit_truncated(source: _Source, dims: _Dims) -> Any:
    return source.truncated(dims) / _STDDEV_AFTER_CUT


def _unit_uniform(source: _Source, dims: _Dims) -> Any:
    return source.uniform(-math.sqrt(3), math.sqrt(3), dims)


def _check_spread(stddev: float) -> None:
    if not stddev >= 0:
        raise InvalidArgumentError(f"stddev must not be negative, got {stddev}")
