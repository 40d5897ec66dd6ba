"""Local response normalisation of float32 arrays, and its gradient."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tfc.native import library
from tfc.native.library import Array, Scratch, require

_BLOCK = 2048  # Values of one task, which stay in the first cache.
_STRIP = 256  # Of a line whose neighbours lie far off. Shorter ones defeat the prefetcher.
_LARGE_BLOCK = 64 * 1024


class Window(NamedTuple):
    """y = x / (k + alpha * sum of squares) ** beta, with alpha as TensorFlow has it: undivided.

    The sum reaches `before` and `after` along each of `axes`: one to three, in a row.
    """

    axes: tuple[int, ...]
    before: int
    after: int
    k: float
    alpha: float
    beta: float


def lrn(
    window: Window,
    x: Array,
    dy: Array | None = None,
    result: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Return `x` normalised; or with `dy`, the gradient for y, the gradient for `x`.

    `result` is C-contiguous, and may be an input. Raises `InvalidArgumentError`.
    """
    if result is None:
        result = library.aligned(4 * x.size).view(np.float32).reshape(x.shape)
    given = {"x": x} if dy is None else {"x": x, "dy": dy}
    arrays = [*given.values(), result]
    alike = all(array.dtype == np.float32 and array.shape == x.shape for array in arrays)
    require(alike, "LRN's arrays are float32, and of one shape", *arrays)
    require(result.flags.c_contiguous and result.flags.writeable, "LRN's result is contiguous")
    axes = window.axes
    in_a_row = 1 <= len(axes) <= 3 and axes == tuple(range(x.ndim))[axes[0] :][: len(axes)]
    require(in_a_row, f"a window lies along one to three axes in a row, not along {axes}", x)
    require(min(window.before, window.after) >= 0, "a window's reach is not negative")
    threads = library.thread_count(threads, 2 * len(arrays) * x.nbytes)
    if x.size:
        data = {name: _readable(array, result) for name, array in given.items()}
        _job(window, x.shape, dy is not None, threads).run({**data, "result": result})
    return result


@lru_cache(maxsize=64)  # To plan a job takes longer than to run a small one.
def _job(window: Window, shape: tuple[int, ...], is_gradient: bool, threads: int) -> library.Job:
    axes = window.axes
    outer, inner = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
    sizes = (1,) * (3 - len(axes)) + shape[axes[0] : axes[-1] + 1]
    before, after = (tuple(min(n - 1, side) for n in sizes) for side in window[1:3])
    volume = math.prod(sizes)
    fitting = max(_BLOCK // volume, min(_STRIP, _LARGE_BLOCK // volume), 16)
    width = min(inner, library.rounded_up(fitting, 16))
    # A gap of whole vectors keeps the lines aligned, if their length does.
    gap = library.rounded_up(max(before[2], after[2]), 8) if inner == 1 else 0
    block = (volume // sizes[2]) * (sizes[2] + gap) * width
    group = min(outer, max(1, _BLOCK // block)) if width == inner else 1
    lines, unused = Scratch(4 * (gap + group * block), zeroed=True), Scratch(4 * gap)
    values = Scratch(4 * group * volume * width)
    job = {
        "outer": outer,
        "sizes": sizes,
        "inner": inner,
        "before": before,
        "after": after,
        "k": window.k,
        "alpha": window.alpha,
        "beta": window.beta,
        "group": group,
        "width": width,
        "gap": gap,
        "squares": lines,
        "spare": lines if len(axes) > 1 else unused,
        "terms": lines if is_gradient else unused,
        "scales": values,
        "direct": values if is_gradient else unused,
    }
    return library.Job("Lrn", job, threads)


def _readable(x: Array, result: Array) -> Array:
    """A block is read before it is written, so only a shifted overlap needs a copy."""
    x = np.ascontiguousarray(x)
    is_shifted = np.may_share_memory(x, result) and x.ctypes.data != result.ctypes.data
    return x.copy() if is_shifted else x
