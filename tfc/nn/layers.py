"""Small layers that every network has, for a graph's tensors and for handles."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfc import xp
from tfc.arrays import sizes
from tfc.arrays.emitting import Array, cast, constant, emit, fresh, is_array, is_symbolic
from tfc.arrays.promotion import array, require, summing
from tfc.arrays.typed import array_function
from tfc.errors import InvalidArgumentError
from tfc.handles import dtypes
from tfc.handles.dtypes import DTypeLike, as_dtype


def _floats(x: Array, function: str, *beside: Any) -> Array:
    x = array(x, beside)
    require(x.dtype, "f", function)
    return x


@array_function
def softmax(x: Array, axis: int = -1) -> Array:
    """Return `exp(x)` scaled to a sum of 1 along `axis`, without overflow."""
    x = _floats(x, "softmax")
    return cast(sizes.over_axes("Softmax", summing(x), axis), x.dtype)


@array_function
def log_softmax(x: Array, axis: int = -1) -> Array:
    """Return the logarithm of `softmax`, which stays finite where that rounds to 0."""
    x = _floats(x, "log_softmax")
    return cast(sizes.over_axes("LogSoftmax", summing(x), axis), x.dtype)


@array_function
def one_hot(
    indices: Array, depth: Any, *, axis: int = -1, dtype: DTypeLike = dtypes.float32
) -> Array:
    """Return `indices` with a new axis of size `depth`, which is 1 at each index and else 0.

    An index below 0 or from `depth` on gives all zeros, so -1 can mark padding.
    """
    indices, depth = array(indices, depth), sizes.as_size(depth)
    require(indices.dtype, "iu", "one_hot")
    sizes.check_sizes([depth, *filter(None, indices.shape or ())])
    if indices.shape is not None or axis < -1:
        axis = sizes.one_axis(axis, sizes.rank(indices) + 1)
    on, off = (np.asarray(value, as_dtype(dtype).numpy) for value in (1, 0))
    wide = indices if indices.dtype is dtypes.int32 else cast(indices, dtypes.int64)
    return emit("OneHot", wide, depth, on, off, axis=axis)


@array_function
def layer_norm(
    x: Array,
    scale: Array = None,
    offset: Array = None,
    *,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-5,
) -> Array:
    """Return `x` with mean 0 and variance 1 over `axis`, times `scale` and plus `offset`.

    Those two broadcast against `x`. `epsilon` is added to the variance: the default is PyTorch's,
    and Keras has 1e-3. Floats of 16 bits are normalised in float32.
    """
    x = _floats(x, "layer_norm", scale, offset)
    if not epsilon >= 0:
        raise InvalidArgumentError(f"epsilon cannot be negative, got {epsilon}")
    wide = summing(x)
    centred = wide - xp.mean(wide, axis=axis, keepdims=True)
    variance = xp.mean(xp.square(centred), axis=axis, keepdims=True)
    y = centred * emit("Rsqrt", variance + epsilon)
    y = y if scale is None else y * scale
    return cast(y if offset is None else y + offset, x.dtype)


@array_function
def dropout(x: Array, rate: Any, *, training: Any = True, seed: Any = None) -> Array:
    """Return `x` with each element zeroed at the probability `rate`, and the rest scaled up.

    `rate` and `training` may be scalar tensors, to be fed. In a graph each run draws anew, and a
    number as `seed` repeats the same series in each new session. An integer tensor as `seed`, or
    any `seed` with a handle, alone decides what is dropped. Give each layer a seed of its own.
    """
    x = _floats(x, "dropout", rate, training, seed)
    wide = summing(x)
    if is_symbolic(rate):
        rate = xp.astype(rate, wide.dtype)
    elif not 0 <= (rate := float(rate)) <= 1:
        raise InvalidArgumentError(f"rate must be from 0 to 1, got {rate}")
    if is_symbolic(training):
        rate = xp.where(training, rate, constant(0, wide.dtype, training))
    elif not training or (not is_array(rate) and rate == 0):
        return fresh(x)
    divisor = 1 - rate + (rate >= 1)  # Where nothing is kept, the gradient must not be 0 / 0.
    kept = cast(_noise(xp.asarray(x, graph=_graph_of(rate, seed)), seed), wide.dtype) >= rate
    return cast(xp.where(kept, wide / divisor, 0), x.dtype)


def _graph_of(*values: Any) -> Any:
    return next((value.graph for value in values if is_symbolic(value)), None)


def _noise(x: Array, seed: Any) -> Array:
    """Return uniform float32 numbers in the shape of `x`."""
    shape = emit("Shape", x)
    if seed is None:
        return emit("RandomUniform", shape, dtype=dtypes.float32)
    is_tensor = is_array(seed) and seed.dtype.is_integer and seed.shape in ((), None)
    if not is_tensor and not isinstance(seed, numbers.Integral):
        raise InvalidArgumentError(f"seed is an integer or a scalar integer tensor, got {seed!r}")
    seed = xp.astype(seed, dtypes.int64) if is_tensor else int(seed) % 2**63
    if is_symbolic(x) and not is_tensor:  # With both seeds 0, the op would choose its own.
        return emit("RandomUniform", shape, dtype=dtypes.float32, seed=seed, seed2=1)
    pair = xp.stack([array(seed, x), 1])
    return emit("StatelessRandomUniform", shape, pair, dtype=dtypes.float32)
