"""Resizing batches of volumes: by whole factors, or to any size."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfc.arrays.sizes import dims
from tfc.errors import ConversionError, InvalidArgumentError
from tfc.graph.operation import Output
from tfc.graph.symbolic import Symbolic
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.image import conventions, fitting, layout, resampling, separable
from tfc.image.conventions import Convention
from tfc.native.picking import Picker
from tfc.runtime.arrays import operands
from tfc.runtime.arrays.execution import Execution, in_tensorflow

_RANK = "a batch of volumes has rank 5 (NDHWC or NCDHW)"
# Each method's name for images, whose rule PyTorch applies along all three axes.
_METHODS = {
    "trilinear": "bilinear",
    "area": "area",
    "nearest": "nearest",
    "nearest_exact": "nearest_exact",
    "labels": "bilinear",
}


@operands.typed_builder
def resize_volumes(
    x: Any,
    depth_factor: int,
    height_factor: int,
    width_factor: int,
    data_format: str = operands.CHANNELS_LAST,
    *,
    jit: bool | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """Return a 5-D `Output` or array of any dtype with each voxel repeated, as Keras does.

    Raises `InvalidArgumentError` for another rank, or a factor that is not a positive integer.
    """
    operands.check_layout(x, data_format)
    first, execution = operands.channels_first(data_format), Execution(jit, device, threads)
    given = (depth_factor, height_factor, width_factor)
    factors = fitting.checked_sizes(given, 3, "the factors are positive integers", symbolic=False)
    by_axis = (1, 1, *factors) if first else (1, *factors, 1)
    if isinstance(x, Symbolic):
        with operands.builder_scope(x, "resize_volumes", execution) as x:
            shape = operands.shape_of(x, (5,), _RANK)
            fused = bool(jit and x.dtype.size) and operands.should_compile(x, jit)
            repeated = operands.add_builder(lambda x: _repeated(by_axis, fused, x), [x], fused)
            repeated.set_shape([n and n * f for n, f in zip(shape, by_axis, strict=True)])
            return repeated
    array = operands.as_array(x, "the volumes")
    operands.shape_of(array, (5,), _RANK)
    result = layout.blank([n * f for n, f in zip(array.shape, by_axis, strict=True)], array.dtype)
    if result.size:
        _repeat_into(
            layout.to_batch(array, first), layout.to_batch(result, first), factors, execution
        )
    is_text = isinstance(x, np.ndarray) and x.dtype.kind in "SU"
    return _as_text(result, x.dtype) if is_text else operands.like_inputs(result, [x])


def _as_text(strings: Array, dtype: np.dtype[Any]) -> Array:
    """TensorFlow's strings are bytes, whatever they were before."""
    encoded = strings.astype(bytes)
    return (np.char.decode(encoded, "utf-8") if dtype.kind == "U" else encoded).astype(dtype)


def _repeat_into(x: Array, result: Array, factors: list[int], execution: Execution) -> None:
    if execution.allows_kernels and not x.dtype.hasobject:
        old = x.shape[1:4]
        picks = [
            np.arange(size * factor) // factor for size, factor in zip(old, factors, strict=True)
        ]
        Picker(old, picks)(x, result, execution.threads)
        return
    if x.dtype.hasobject:
        execution = execution._replace(jit=False)  # XLA has no strings.
    in_tensorflow(_repeated, (1, *factors, 1), [x], [], result, execution)


def _repeated(factors: tuple[int, ...], fused: bool, x: Output) -> Output:
    """There is a factor for each axis."""
    g, sizes = x.graph, dims(x)
    if fused:
        spread = g.reshape(x, [n for size in sizes for n in (size, 1)])
        spread = g.broadcast_to(
            spread, [n for pair in zip(sizes, factors, strict=True) for n in pair]
        )
        return g.reshape(spread, [n * f for n, f in zip(sizes, factors, strict=True)])
    # Inner axes first: their short copies are the slow ones, and the data is still small.
    for axis in reversed(range(len(factors))):
        if factors[axis] > 1:
            indices = g.range(0, sizes[axis] * factors[axis], 1) // factors[axis]
            x = separable.gathered(x, indices, axis, x.dtype)
    return x


@operands.typed_builder
def resize_3d(
    x: Any,
    size: Any,
    method: str = "trilinear",
    align_corners: bool = False,
    data_format: str = operands.CHANNELS_LAST,
    *,
    jit: bool | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """Return a 5-D `Output` or array at `size`, (depth, height, width), in its own dtype.

    "trilinear", "area", "nearest" and "nearest_exact" give PyTorch's numbers. "labels" gives each
    voxel the integer label with the most trilinear weight around it. Raises
    `InvalidArgumentError`, listing what is allowed, for a wrong rank, size, method or option.
    """
    operands.check_layout(x, data_format)
    first, execution = operands.channels_first(data_format), Execution(jit, device, threads)
    if isinstance(x, Symbolic):
        with operands.builder_scope(x, "resize_3d", execution) as x:
            convention, sizes = _checked(x, size, method, align_corners)
            resized = resampling.add(convention, layout.to_batch(x, first), sizes, jit)
            return layout.from_batch(resized, 5, first)
    array = operands.as_array(x, "the volumes")
    convention, sizes = _checked(array, size, method, align_corners)
    result = layout.blank(layout.resized_shape(array.shape, sizes, first), array.dtype)
    source, target = layout.to_batch(array, first), layout.to_batch(result, first)
    resampling.compute(convention, source, target, execution)
    return operands.like_inputs(result, [x])


def _checked(
    x: Output | Array, size: Any, method: str, align_corners: bool
) -> tuple[Convention, list[Any]]:
    operands.shape_of(x, (5,), _RANK)
    flat, dtype = _METHODS[operands.one_of(method, _METHODS, "method")], dtypes.as_dtype(x.dtype)
    if align_corners and flat != "bilinear":
        raise InvalidArgumentError(f"align_corners is for trilinear and labels, not for {method}")
    if method != "labels":
        convention = conventions.choose("torch", flat, None, align_corners, dtype)
    elif dtype.is_integer or dtype is dtypes.bool_:
        blending = conventions.choose("torch", flat, None, align_corners, dtypes.float32)
        convention = blending._replace(votes=True)
    else:
        raise ConversionError(f"labels are integers or bools, got {dtype}. Use 'trilinear' for it.")
    wanted = "size is (depth, height, width), three integers"
    return convention, fitting.checked_sizes(size, 3, wanted, isinstance(x, Output))
