"""Slice and StridedSlice in one form: a start, a step and a count for each axis of the input."""

from __future__ import annotations

from typing import NamedTuple

from tfc.graphdef.messages import Node, attribute
from tfc.handles.convert import Array
from tfc.passes.optimize import sizes
from tfc.passes.optimize.sizes import Dim, Dims


class Span(NamedTuple):
    start: Dim
    step: Dim
    length: Dim


class Slices(NamedTuple):
    """The op fails unless each span lies within its axis."""

    spans: list[Span]
    shape: Dims  # With the axes that are added, and without those that are dropped.
    axes: list[int | None]  # For each of its axes, the input's.


def steps(distance: Dim, step: Dim) -> Dim:
    """Return how many steps start within a distance that has the step's sign."""
    if isinstance(step, int) and step < 0:
        distance, step = -distance, -step
    return (distance + (step - 1)) // step


def plain(shape: Dims, begin: Array, size: Array) -> Slices | None:
    """Return what a Slice takes."""
    if not begin.shape == size.shape == (len(shape),):
        return None
    spans = [
        Span(start, 1, dim - start if length == -1 else length)
        for dim, start, length in zip(shape, begin, size, strict=True)
    ]
    return Slices(spans, tuple(span.length for span in spans), list(range(len(shape))))


def strided(node: Node, shape: Dims, begin: Array, end: Array, step: Array) -> Slices | None:
    """Return what a StridedSlice takes, unless it fits no tensor of this rank."""
    if not begin.shape == end.shape == step.shape or begin.ndim != 1 or 0 in step.tolist():
        return None
    ellipsis, new, shrunk, from_start, to_end = (
        attribute(node, f"{mask}_mask")
        for mask in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
    )
    bits = [1 << i for i in range(len(begin))]
    skipped = len(shape) - sum(not (new | ellipsis) & bit for bit in bits)
    if skipped < 0 or ellipsis & (ellipsis - 1):
        return None
    spans, result = list[Span](), list[int | None]()

    def keep(count: int) -> None:
        dims = shape[len(spans) : len(spans) + count]
        result.extend(range(len(spans), len(spans) + len(dims)))
        spans.extend(Span(0, 1, dim) for dim in dims)

    for bit, first, last, stride in zip(bits, begin, end, step, strict=True):
        if ellipsis & bit:
            keep(skipped)
        elif new & bit:
            result.append(None)
        elif shrunk & bit:
            spans.append(Span(_from_front(first, shape[len(spans)]), 1, 1))
        else:
            bounds = None if from_start & bit else first, None if to_end & bit else last
            spans.append(_span(shape[len(spans)], *bounds, stride))
            result.append(len(spans) - 1)
    keep(len(shape))
    return Slices(spans, tuple(1 if i is None else spans[i].length for i in result), result)


def of_array(array: Array, found: Slices | None) -> Array | None:
    """Return the slices of an array, if they are plain numbers and lie within it."""
    if found is None:
        return None
    for axis, (start, step, length) in enumerate(found.spans):
        if not (isinstance(start, int) and isinstance(step, int) and isinstance(length, int)):
            return None
        indices = range(start, start + step * length, step)
        if length < 0 or not all(0 <= index < array.shape[axis] for index in indices):
            return None
        array = array.take(indices, axis)
    return array.reshape([dim for dim in found.shape if isinstance(dim, int)])


def _clamped(value: Dim, low: Dim, high: Dim) -> Dim:
    return sizes.combined("min", sizes.combined("max", value, low), high)


def _from_front(index: Dim, dim: Dim) -> Dim:
    return index if sizes.is_natural(index) else index + dim * _clamped(-index, 0, 1)


def _span(dim: Dim, first: Dim | None, last: Dim | None, step: Dim) -> Span:
    if not isinstance(step, int):
        return Span(sizes.unknown(), step, sizes.unknown())
    low, high = (0, dim) if step > 0 else (-1, dim - 1)
    start, stop = (
        default if index is None else _clamped(_from_front(index, dim), low, high)
        for index, default in zip((first, last), (low, high)[:: 1 if step > 0 else -1], strict=True)
    )
    return Span(start, step, sizes.combined("max", steps(stop - start, step), 0))
