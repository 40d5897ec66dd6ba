"""Resizing images.

Where a place falls on a pixel or before the first, TensorFlow reads that pixel alone. XNNPACK also
reads the next, with a weight of zero, which spreads a NaN. So it gets only resizes without such
places, and the others pick TensorFlow's pixels by index.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfc.handles.convert import Array
from tfc.passes.lower.fragments import FLOAT, INT32, Fragment, Value
from tfc.passes.optimize import sizes
from tfc.passes.optimize.sizes import Dim
from tfc.passes.optimize.slicing import Span

_FACTORS = range(2, 33)
_TINY = 1e-20


class _Taps(NamedTuple):
    """For each place of an axis: the pixel before it, the one after, and the latter's weight."""

    before: Value
    after: Value
    weight: Value


def resize(f: Fragment) -> Value:
    x, options = f[0], {name: f.attribute(name) for name in ("align_corners", "half_pixel_centers")}
    f.need(not all(options.values()), "it has two ways to place its pixels")
    for dim in (*x.shape[1:3], *f.shape[1:3]):
        f.require(1, "<=", dim, "an image must have a size of at least {}, not {}")
    if f.node.op != "ResizeBilinear":
        f.need(x.dtype in (FLOAT, np.uint8), f"it resizes {x.dtype}")
        size = Value.of_sizes(f.shape[1:3])
        return f.op("RESIZE_NEAREST_NEIGHBOR", x, size, shape=f.shape, **options)

    def natively(x: Value, shape: sizes.Dims) -> Value:
        size = Value.of_sizes(shape[1:3], is_setting=True)
        return f.op("RESIZE_BILINEAR", f.cast(x, FLOAT), size, shape=shape, depth=4, **options)

    axes = list(zip(x.shape[1:3], f.shape[1:3], strict=True))
    if all(old == new for old, new in axes):  # TensorFlow then copies, and so keeps an infinity.
        return f.cast(x, FLOAT)
    if all(_reads_two_pixels(f, *axis) for axis in axes):
        return natively(x, f.shape)
    down, across = (next((k for k in _FACTORS[::2] if old * k == new), 0) for old, new in axes)
    if options["half_pixel_centers"] and down and across:
        # These fall on no pixel, and with the first repeated none lies before it.
        for axis in (1, 2):
            x = f.concat([f.part(x := f.cast(x, FLOAT), axis, Span(0, 1, 1)), x], axis)
        batch, height, width, channels = f.shape
        spans = Span(0, 1, batch), Span(down, 1, height), Span(across, 1, width)
        larger = natively(x, (batch, height + down, width + across, channels))
        return f.slice(larger, [*spans, Span(0, 1, channels)])
    # Pixels are slower to pick than rows, so they are picked where the rows are fewer.
    shrinks = isinstance(f.shape[1], int) and not (
        isinstance(x.shape[1], int) and x.shape[1] <= f.shape[1]
    )
    copies = _copies(f, axes)
    for axis in (1, 2) if shrinks else (2, 1):
        x = _along(f, x, axis, copies)
    return x


def _copies(f: Fragment, axes: list[tuple[Dim, Dim]]) -> Value | None:
    """Return 1 in a call that keeps both sizes, and else 0; None if no call can."""
    for old, new in axes:
        if (isinstance(new - old, int) and new != old) or any(old * k == new for k in _FACTORS):
            return None
    changes = sum(sizes.combined("max", new - old, old - new) for old, new in axes)
    return f.cast(Value.of_sizes(1 - sizes.combined("min", changes, 1)), FLOAT)


def _along(f: Fragment, x: Value, axis: int, copies: Value | None) -> Value:
    taps, shape = _taps(f, x.shape[axis], f.shape[axis]), list(x.shape)
    shape[axis] = f.shape[axis]
    before, after = (
        f.cast(f.op("GATHER", x, index, shape=shape, axis=axis, batch_dims=0), FLOAT)
        for index in taps[:2]
    )
    weight = f.reshape(taps.weight, [shape[axis], *[1] * (3 - axis)])
    if copies is not None:  # x + (-t * x - x) * -t is x, also for an infinity.
        tiny = f.op("MUL", copies, _TINY)
        after = f.op("MUL", after, f.op("SUB", f.op("SUB", 1, copies), tiny))
        weight = f.op("SUB", weight, tiny)
    return f.op("ADD", before, f.op("MUL", f.op("SUB", after, before), weight))


def _spans(f: Fragment, old: Dim, new: Dim) -> tuple[Dim, Dim]:
    """Return the two lengths whose quotient is the step from one place to the next."""
    return (
        (old - 1, sizes.combined("max", new - 1, 1)) if f.attribute("align_corners") else (old, new)
    )


def _places(f: Fragment, old: int, new: int) -> Array:
    half = np.float32(0.5 * f.attribute("half_pixel_centers"))
    source, target = np.array(_spans(f, old, new), FLOAT)
    places: Array = (np.arange(new, dtype=FLOAT) + half) * (source / target) - half
    return places


def _reads_two_pixels(f: Fragment, old: Dim, new: Dim) -> bool:
    """Whether every place does, up to the last pixel. XNNPACK's places may differ by rounding."""
    if not (isinstance(old, int) and isinstance(new, int)):
        return False
    places = _places(f, old, new)
    is_between = (places > 0) & (np.abs(places - np.rint(places)) > 1e-6 * old)
    return old == 1 or bool((is_between | (places > old - 1)).all())


def _taps(f: Fragment, old: Dim, new: Dim) -> _Taps:
    if isinstance(old, int) and isinstance(new, int):
        known = _places(f, old, new)
        low, high = (Value.of(end(known).clip(0, old - 1), INT32) for end in (np.floor, np.ceil))
        return _Taps(low, high, Value.of(known - np.floor(known)))
    source, target, last = (
        f.cast(Value.of_sizes(n), FLOAT) for n in (*_spans(f, old, new), old - 1)
    )
    counted = f.op("RANGE", *map(Value.of_sizes, (0, new, 1)), shape=[new])
    half = 0.5 * f.attribute("half_pixel_centers")
    centres = f.op("ADD", f.cast(counted, FLOAT), half)
    places = f.op("SUB", f.op("MUL", centres, f.op("DIV", source, target)), half)
    floor, ceiling = f.op("FLOOR", places), f.op("CEIL", places)
    before, after = (
        f.cast(f.op("MINIMUM", f.op("RELU", x), last), INT32) for x in (floor, ceiling)
    )
    return _Taps(before, after, f.op("SUB", places, floor))
