"""Giving data the dtype and axes that an input wants, where that has only one meaning."""

from __future__ import annotations

import math
from typing import Any

from tfc.errors import InvalidArgumentError
from tfc.handles.convert import Array, to_array
from tfc.handles.shapes import compatible, shape_text
from tfc.inputs.specs import TensorSpec, as_real
from tfc.io import numerals


def from_written(value: Any, spec: TensorSpec, origin: str) -> Array:
    """Fit values that were read from text, where 3.0 may mean 3, and 1 may mean true."""
    what = f"{origin} (for the input {spec.name!r})"
    return with_axes(numerals.as_dtype(value, spec.dtype, what), spec, origin)


def from_array(array: Array, spec: TensorSpec, origin: str) -> Array:
    """Fit an array by the rules of any feed."""
    array = as_real(array, spec)
    converted, _ = to_array(array, spec.dtype, f"{origin} (for the input {spec.name!r})")
    return with_axes(converted, spec, origin)


def with_axes(array: Array, spec: TensorSpec, origin: str) -> Array:
    """Add or drop axes of size 1, or fold and unfold flat samples. Nothing is ever transposed."""
    shape, given = spec.shape, array.shape
    if shape is None:
        return array
    long = tuple(size for size in given if size != 1)
    options = [given, (1, *given), (*given, 1), (1, *given, 1), long, (1, *long), (*long, 1)]
    if len(long) <= 1:
        options += [(array.size, *[1] * (len(shape) - 1)), (*[1] * (len(shape) - 1), array.size)]
    if shape and None not in shape[1:]:
        sample = tuple(size or 0 for size in shape[1:])
        long_sample = tuple(size for size in sample if size != 1)
        for batch, rest in ((1, given), (given[0] if given else 1, given[1:])):
            long_rest = tuple(size for size in rest if size != 1)
            same_order = long_rest == long_sample or min(len(long_rest), len(long_sample)) <= 1
            if same_order and math.prod(rest) == math.prod(sample):
                options.append((batch, *sample))
    if len(long) <= 1 and None not in shape and math.prod(filter(None, shape)) == array.size:
        options.append(tuple(size or 0 for size in shape))
    for option in options:
        if compatible(option, shape) and math.prod(option) == array.size:
            return array.reshape(option)
    raise InvalidArgumentError(
        f"{origin} has shape {shape_text(given)}, "
        f"but the input {spec.name!r} takes {shape_text(shape)}"
    )
