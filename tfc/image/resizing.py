"""`resize`: images to a new size, with the numbers of a named library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfc.arrays.sizes import dims
from tfc.errors import InvalidArgumentError, listing
from tfc.graph.operation import Output
from tfc.graph.symbolic import Symbolic
from tfc.handles.convert import Array, to_array
from tfc.handles.dtypes import DType, as_dtype, uint8
from tfc.handles.shapes import shape_text
from tfc.image import conventions, fitting, layout, onnx_modes, pillow_images, resampling
from tfc.image.conventions import Convention
from tfc.image.onnx_modes import OnnxOptions, Sampling
from tfc.runtime.arrays import operands
from tfc.runtime.arrays.execution import Execution
from tfc.runtime.arrays.operands import Value

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Request(NamedTuple):
    """The arguments that are the same for each image of a list."""

    like: str
    method: str
    antialias: bool | None
    align_corners: bool
    sampling: Sampling | None
    size: Any
    first: bool
    fit: str
    fill: Any
    execution: Execution

    def convention(self, dtype: DType) -> Convention:
        return conventions.choose(
            self.like, self.method, self.antialias, self.align_corners, dtype, self.sampling
        )


@operands.typed_builder
def resize(
    x: Any,
    size: Any = None,
    method: str = "bilinear",
    like: str = "tensorflow",
    antialias: bool | None = None,
    align_corners: bool = False,
    data_format: str = operands.CHANNELS_LAST,
    *,
    fit: str = "stretch",
    fill: Any = 0,
    jit: bool | None = None,
    device: str | None = None,
    threads: int | None = None,
    **onnx: Unpack[OnnxOptions],
) -> Any:
    """Return `x` at `size`, (height, width), with the numbers and the dtype that `like` gives.

    `x` is HW, HWC or NHWC (or channels first), or a list of images, which becomes one batch. An
    `Output` or a handle gives one, anything else an array. `METHODS` lists each library's methods.

    `fit` keeps the aspect ratio: "pad" centres the image on `fill`, "crop" keeps its middle, and
    "shorter_side" takes one int as `size`. `jit` forces XLA on or off. With `like="onnx"`, the
    other keywords are the attributes of ONNX's Resize, `roi`, and `scales` in place of `size`.
    Raises `InvalidArgumentError`, listing what is allowed, for a wrong rank, size, method or
    option.
    """
    operands.check_layout(x, data_format)
    request = _Request(
        like,
        method,
        antialias,
        align_corners,
        onnx_modes.checked(onnx, like, align_corners),
        size,
        operands.channels_first(data_format),
        operands.one_of(fit, fitting.FITS, "fit"),
        fill,
        Execution(jit, device, threads),
    )
    if isinstance(x, list | tuple) and all(map(_is_image, x)):
        return operands.like_inputs(_batched(x, request), x)
    return operands.like_inputs(_resized(x, request), [x])


def _is_image(item: object) -> bool:
    """Tell the items of a list of images from the rows of an image written as nested lists."""
    if isinstance(item, Symbolic) or pillow_images.is_image(item):
        return True
    return not isinstance(item, list | tuple) and np.ndim(item) >= 2  # type: ignore[arg-type]


def _resized(x: Any, request: _Request) -> Any:
    if isinstance(x, Symbolic):
        with operands.builder_scope(x, "resize", request.execution) as x:
            return _add(x, request)
    if not pillow_images.is_image(x):
        return _compute(operands.as_array(x, "the image"), request)
    pixels = pillow_images.pixels_of(x, request.like, mixes=request.method != "nearest")
    if request.first and pixels.array.ndim > 2:
        raise InvalidArgumentError(
            "a Pillow image has its channels last. Leave data_format out, and transpose the result."
        )
    if pixels.only_picked:
        request.convention(uint8)  # Pillow checks the method that it then ignores.
        request = request._replace(method="nearest")
    return _compute(pixels.array, request, pixels.premultiplied)


def _batched(images: Any, request: _Request) -> Any:
    g = next((image.graph for image in images if isinstance(image, Symbolic)), None)
    results = []
    for image in images:
        if not pillow_images.is_image(image):
            image = g.convert(image) if g else operands.as_array(image, "an image of the list")
            operands.shape_of(image, (2, 3), "a list holds single images, of rank 2 or 3")
        results.append(_resized(image, request))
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


def _checked(x: Output | Array, request: _Request) -> tuple[Convention, Any, list[Any]]:
    """Return the convention, `x` as a batch, and the size that was asked for as two numbers."""
    operands.shape_of(x, (2, 3, 4), "resize takes rank 2 (HW), 3 (HWC or CHW) or 4 (NHWC or NCHW)")
    convention, symbolic = request.convention(as_dtype(x.dtype)), isinstance(x, Output)
    batch: Any = layout.to_batch(x, request.first)  # type: ignore[type-var]
    size, sampling = request.size, request.sampling
    wanted = "size is (height, width), two integers"
    if sampling is not None and (sampling.scales or sampling.policy != "stretch"):
        if request.fit != "stretch" or (sampling.scales and size is not None):
            raise InvalidArgumentError(
                "scales take the place of size, and neither they nor keep_aspect_ratio_policy go "
                f"with a fit; got size={size!r} and fit={request.fit!r}"
            )
        if not sampling.scales:
            box = fitting.checked_sizes(size, 2, wanted, symbolic)
            convention = convention._replace(sampling=(sampling := sampling._replace(box=(*box,))))
        size, wanted = (
            onnx_modes.sizes(sampling, _old_size(batch)),
            "the scaled size is two integers",
        )
    elif request.fit == "shorter_side":
        wanted = "with fit='shorter_side', size is one integer"
        return convention, batch, 2 * fitting.checked_sizes([size], 1, wanted, symbolic)
    return convention, batch, fitting.checked_sizes(size, 2, wanted, symbolic)


def _old_size(batch: Output | Array) -> list[Any]:
    return dims(batch)[1:3] if isinstance(batch, Output) else [*batch.shape[1:3]]


def _fill(fill: Any, dtype: DType, what: str = "fill") -> Array:
    if isinstance(fill, int | float) and fill in (0, 1):  # These suit every dtype, bool too.
        fill = bool(fill)
    elif isinstance(fill, float) and fill.is_integer() and what != "fill":  # ONNX has only floats.
        fill = int(fill)
    value = to_array(fill, dtype, what)[0]
    if value.ndim:
        raise InvalidArgumentError(f"{what} is one number, got {fill!r}")
    return value


def _outside(convention: Convention, batch: Any, size: list[Any]) -> tuple[Any, Array] | None:
    """Return which pixels ONNX's crop takes from the image, and the value of the others."""
    sampling = convention.sampling
    if sampling is None or (inside := onnx_modes.inside(sampling, _old_size(batch), size)) is None:
        return None
    return inside, _fill(sampling.outside, convention.result, "extrapolation_value")


def _add(x: Output, request: _Request) -> Output:
    g, fit = x.graph, request.fit
    convention, batch, box = _checked(x, request)
    scaled = box if fit == "stretch" else fitting.scaled_size(fit, _old_size(batch), box)
    result = resampling.add(convention, batch, scaled, request.execution.jit)
    if outside := _outside(convention, batch, scaled):
        result = g.select_v2(outside[0], result, outside[1])
    if fit == "crop":
        result = _middle(result, scaled, box)
    elif fit == "pad":
        sides = zip(fitting.margins(scaled, box), scaled, box, strict=True)
        padding = [[0, 0], *([m, outer - inner - m] for m, inner, outer in sides), [0, 0]]
        result = g.pad_v2(result, padding, _fill(request.fill, result.dtype))
    if fit != "shorter_side":
        count, *_, channels = batch.shape
        result.set_shape([count, *(None if isinstance(s, Output) else s for s in box), channels])
    return layout.from_batch(result, len(x.shape or ()), request.first)


def _compute(x: Array, request: _Request, premultiplied: Array | None = None) -> Array:
    fit, first = request.fit, request.first
    convention, batch, box = _checked(x, request)
    scaled = fitting.scaled_size(fit, _old_size(batch), box)
    divides = premultiplied is not None and scaled != _old_size(batch)
    if divides and premultiplied is not None:
        batch = layout.to_batch(premultiplied, first)

    def blank(size: list[int]) -> Array:
        return layout.blank(layout.resized_shape(x.shape, size, first), convention.result)

    result = blank(box if fit == "pad" else scaled)
    target = layout.to_batch(result, first)
    if fit == "pad":
        result[...] = _fill(request.fill, convention.result)
        target = _middle(target, box, scaled)
    resampling.compute(convention, batch, target, request.execution)
    if divides:
        pillow_images.divide_by_alpha(target)
    if outside := _outside(convention, batch, scaled):
        np.copyto(target, outside[1], where=~outside[0])
    if fit == "crop":
        whole, result = layout.to_batch(result, first), blank(box)
        layout.to_batch(result, first)[...] = _middle(whole, scaled, box)
    return result


def _middle(batch: Value, outer: list[Any], inner: list[Any]) -> Value:
    top, left = fitting.margins(inner, outer)
    return batch[:, top : top + inner[0], left : left + inner[1]]
