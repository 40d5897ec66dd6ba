"""`resize`: images to a new size, with the numbers of a named library."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfc.errors import InvalidArgumentError, listing
from tfc.graph.operation import Output
from tfc.graph.symbolic import Symbolic
from tfc.handles.convert import Array, to_array
from tfc.handles.dtypes import DType, as_dtype
from tfc.handles.shapes import shape_text
from tfc.image import conventions, fitting, layout, resampling
from tfc.image.conventions import Convention
from tfc.runtime.arrays import operands
from tfc.runtime.arrays.operands import Value
from tfc.runtime.arrays.tiling import Execution


class _Request(NamedTuple):
    """The arguments that are the same for each image of a list."""

    convention: Callable[[DType], Convention]
    size: Any
    first: bool
    fit: str
    fill: Any
    execution: Execution


def resize(
    x: Any,
    size: Any,
    method: str = "bilinear",
    like: str = "tensorflow",
    antialias: bool | None = None,
    align_corners: bool = False,
    data_format: str = "channels_last",
    *,
    fit: str = "stretch",
    fill: Any = 0,
    jit: bool | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """Return `x` at `size`, (height, width), with the numbers and the dtype that `like` gives.

    `x` is HW, HWC or NHWC (or channels first), or a list of images, which becomes one batch. An
    `Output` gives an `Output`, anything else an array. `METHODS` lists each library's methods.

    `fit` keeps the aspect ratio: "pad" centres the image on `fill`, "crop" keeps its middle, and
    "shorter_side" takes one int as `size`. `jit` forces XLA on or off. Raises
    `InvalidArgumentError`, listing what is allowed, for a wrong rank, size, method or option.
    """
    request = _Request(
        partial(conventions.choose, like, method, antialias, align_corners),
        size,
        operands.channels_first(data_format),
        operands.one_of(fit, fitting.FITS, "fit"),
        fill,
        Execution(jit, device, threads),
    )
    if isinstance(x, list | tuple) and all(map(_is_image, x)):
        return _batched(x, request)
    return _resized(x, request)


def _is_image(item: object) -> bool:
    """Tell the items of a list of images from the rows of an image written as nested lists."""
    if isinstance(item, Symbolic):
        return True
    return not isinstance(item, list | tuple) and np.ndim(item) >= 2  # type: ignore[arg-type]


def _resized(x: Any, request: _Request) -> Any:
    if isinstance(x, Symbolic):
        with operands.builder_scope(x, "resize", request.execution) as x:
            return _add(x, request)
    return _compute(operands.as_array(x, "the image"), request)


def _batched(images: Any, request: _Request) -> Any:
    g = next((image.graph for image in images if isinstance(image, Symbolic)), None)
    images = [g.convert(x) if g else operands.as_array(x, "an image of the list") for x in images]
    for image in images:
        operands.shape_of(image, (2, 3), "a list holds single images, of rank 2 or 3")
    results = [_resized(image, request) for image in images]
    kinds = dict.fromkeys(f"{result.dtype} {shape_text(result.shape)}" for result in results)
    if not results or (len(kinds) > 1 and g is None):
        raise InvalidArgumentError(
            "a batch needs one or more images that come out in one dtype and shape; got "
            f"{listing(kinds)}. Give all the same channels, and a fit other than 'shorter_side'."
        )
    if g is None:
        return np.stack(results)
    with g.device(request.execution.device or ""):
        return g.pack(results, name="batch")


def _checked(x: Output | Array, request: _Request) -> tuple[Convention, list[Any]]:
    """Return the convention, and the size that was asked for as two numbers."""
    operands.shape_of(x, (2, 3, 4), "resize takes rank 2 (HW), 3 (HWC or CHW) or 4 (NHWC or NCHW)")
    convention, symbolic = request.convention(as_dtype(x.dtype)), isinstance(x, Output)
    if request.fit == "shorter_side":
        wanted = "with fit='shorter_side', size is one integer"
        return convention, 2 * fitting.checked_sizes([request.size], 1, wanted, symbolic)
    wanted = "size is (height, width), two integers"
    return convention, fitting.checked_sizes(request.size, 2, wanted, symbolic)


def _fill(request: _Request, dtype: DType) -> Array:
    fill = request.fill
    if isinstance(fill, int | float) and fill in (0, 1):  # These suit every dtype, bool too.
        fill = bool(fill)
    value = to_array(fill, dtype, "fill")[0]
    if value.ndim:
        raise InvalidArgumentError(f"fill is one number, got {request.fill!r}")
    return value


def _add(x: Output, request: _Request) -> Output:
    g, fit = x.graph, request.fit
    convention, box = _checked(x, request)
    batch = layout.to_batch(x, request.first)
    scaled = (
        box if fit == "stretch" else fitting.scaled_size(fit, operands.sizes_of(batch)[1:3], box)
    )
    result = resampling.add(convention, batch, scaled, request.execution.jit)
    if fit == "crop":
        result = _middle(result, scaled, box)
    elif fit == "pad":
        sides = zip(fitting.margins(scaled, box), scaled, box, strict=True)
        padding = [[0, 0], *([m, outer - inner - m] for m, inner, outer in sides), [0, 0]]
        result = g.pad_v2(result, padding, _fill(request, result.dtype))
    if fit != "shorter_side":
        count, *_, channels = batch.shape or ()
        result.set_shape([count, *(None if isinstance(s, Output) else s for s in box), channels])
    return layout.from_batch(result, len(x.shape or ()), request.first)


def _compute(x: Array, request: _Request) -> Array:
    fit, first = request.fit, request.first
    convention, box = _checked(x, request)
    scaled = fitting.scaled_size(fit, layout.to_batch(x, first).shape[1:3], box)

    def blank(size: list[int]) -> Array:
        return layout.blank(layout.resized_shape(x.shape, size, first), convention.result)

    result = blank(box if fit == "pad" else scaled)
    source, target = layout.paired(x, result, first)
    if fit == "pad":
        result[...] = _fill(request, convention.result)
        target = _middle(target, box, scaled)
    resampling.compute(convention, source, target, request.execution)
    if fit == "crop":
        whole, result = layout.to_batch(result, first), blank(box)
        layout.to_batch(result, first)[...] = _middle(whole, scaled, box)
    return result


def _middle(batch: Value, outer: list[Any], inner: list[Any]) -> Value:
    top, left = fitting.margins(inner, outer)
    return batch[:, top : top + inner[0], left : left + inner[1]]
