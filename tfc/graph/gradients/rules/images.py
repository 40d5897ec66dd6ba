"""Resizing, cropping and patches."""

from __future__ import annotations

from tfc.arrays.sizes import dim, dims, shape_of
from tfc.graph.gradients.registry import register_gradient
from tfc.graph.gradients.rules.common import Grads, attrs, cast, refusal, sum_all
from tfc.graph.operation import Operation, Output
from tfc.handles import dtypes

_GRID = ("align_corners", "half_pixel_centers")
_FILTER = ("kernel_type", "antialias")


def _extent(images: Output) -> Output:
    return images.graph.convert(dims(images, 4)[1:3])


@register_gradient("ResizeBilinear", "ResizeBicubic")
def _resize(op: Operation, grad: Output) -> Grads:
    images = op.inputs[0]
    # The kernel reads only the shape of the images, but takes fewer types than the resize does.
    found = op.graph.op(f"{op.type}Grad", grad, cast(images, grad.dtype), **attrs(op, *_GRID))
    return cast(found[0], images.dtype), None


@register_gradient("ResizeNearestNeighbor")
def _resize_nearest(op: Operation, grad: Output) -> Grads:
    size = _extent(op.inputs[0])
    return op.graph.resize_nearest_neighbor_grad(grad, size, **attrs(op, *_GRID)), None


@register_gradient("ResizeBilinearGrad", "ResizeBicubicGrad", "ResizeNearestNeighborGrad")
def _resize_grad(op: Operation, grad: Output) -> Grads:
    resize = op.type.removesuffix("Grad")
    return op.graph.op(resize, grad, _extent(op.inputs[0]), **attrs(op, *_GRID))[0], None


@register_gradient("ResizeArea")
def _resize_area(op: Operation, grad: Output) -> Grads:
    """There is no kernel for this, but resizing an identity matrix reveals an axis's weights."""
    g, (images, size) = op.graph, op.inputs
    for axis, equation in enumerate(("bhwc,hy->bywc", "bywc,wx->byxc")):
        length = dim(images, axis + 1)
        identity = g.reshape(g.diag(g.fill([length], 1.0)), [1, length, 1, length])
        weights = g.resize_area(identity, [size[axis], 1], **attrs(op, "align_corners"))
        grad = g.einsum([grad, weights[0, :, 0]], equation)
    return cast(grad, images.dtype), None


@register_gradient("ScaleAndTranslate")
def _scale_and_translate(op: Operation, grad: Output) -> Grads:
    images, _, scale, shift = op.inputs
    wide, options = cast(images, grad.dtype), attrs(op, *_FILTER)
    found = op.graph.scale_and_translate_grad(grad, wide, scale, shift, **options)
    missing = refusal(op, "only its images have one, not its scale or translation")
    return cast(found, images.dtype), None, missing, missing


@register_gradient("ScaleAndTranslateGrad")
def _scale_and_translate_grad(op: Operation, grad: Output) -> Grads:
    dy, _, scale, shift = op.inputs
    found = op.graph.scale_and_translate(grad, _extent(dy), scale, shift, **attrs(op, *_FILTER))
    missing = refusal(op, "its scale and translation have none")
    return found, None, missing, missing


def _by_boxes(op: Operation, dy: Output, images: Output) -> Output | None:
    if op.get_attr("method") == "nearest":
        return None
    return op.graph.crop_and_resize_grad_boxes(dy, images, *op.inputs[1:3])


@register_gradient("CropAndResize")
def _crop_and_resize(op: Operation, grad: Output) -> Grads:
    images, boxes, owners, _ = op.inputs
    by_images = op.graph.crop_and_resize_grad_image(
        grad, boxes, owners, shape_of(images), grad.dtype, **attrs(op, "method")
    )
    return cast(by_images, images.dtype), _by_boxes(op, grad, images), None, None


@register_gradient("CropAndResizeGradImage")
def _crop_and_resize_grad(op: Operation, grad: Output) -> Grads:
    dy, boxes, owners, _ = op.inputs
    crops = op.graph.crop_and_resize(grad, boxes, owners, _extent(dy), **attrs(op, "method"))
    return crops, _by_boxes(op, dy, grad), None, None


@register_gradient("AdjustContrastv2")
def _adjust_contrast(op: Operation, grad: Output) -> Grads:
    g, (images, factor) = op.graph, op.inputs
    centred = images - g.mean(images, [-3, -2], keep_dims=True)
    return g.adjust_contrastv2(grad, factor), cast(sum_all(grad * centred), factor.dtype)


@register_gradient("ExtractImagePatches", "ExtractVolumePatches")
def _patches(op: Operation, grad: Output) -> Output:
    """Cut the same patches from an image of pixel numbers, to learn where each value came from."""
    g, (images,) = op.graph, op.inputs
    names = ("ksizes", "strides", "padding") + (("rates",) if "Image" in op.type else ())
    rank = len(op.get_attr("ksizes"))
    batch, *extent, channels = dims(images, rank)
    count = g.prod(extent, 0)
    # Padding gives 0, so count from 1: it then becomes -1, which the sum leaves out.
    numbers = g.reshape(cast(g.range(1, count + 1, 1), dtypes.float64), [1, *extent, 1])
    sources = cast(g.op(op.type, numbers, **attrs(op, *names))[0], dtypes.int32) - 1
    rows = g.transpose(g.reshape(grad, [batch, g.size(sources), channels]), [1, 0, 2])
    summed = g.unsorted_segment_sum(rows, g.reshape(sources, [-1]), count)
    return g.reshape(g.transpose(summed, [1, 0, 2]), shape_of(images))


@register_gradient("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def _projective_transform(op: Operation, grad: Output) -> Grads:
    """Transform images of pixel numbers, to learn what each value was made of, and by how much.

    The up to four pixels behind a value differ in whether their row and column are even.
    """
    g, (images, transforms, size, *fill) = op.graph, op.inputs
    batch, height, width, channels = dims(images, 4)
    rows, columns = g.range(0, height, 1)[:, None, None], g.range(0, width, 1)[:, None]
    masks = cast(g.equal(rows % 2 * 2 + columns % 2, [0, 1, 2, 3]), dtypes.int32)
    probe = cast(g.concat_v2([masks, masks * rows, masks * columns], 2), dtypes.float32)
    probes = g.tile(probe[None], [dim(transforms, 0), 1, 1, 1])
    options = attrs(op, "interpolation", "fill_mode")
    moved = g.op(op.type, probes, transforms, size, *[0.0] * len(fill), **options)[0]
    weights, *weighted = g.split(3, moved, 3)
    row, column = (cast(g.round(g.div_no_nan(x, weights)), dtypes.int32) for x in weighted)
    sources = (g.range(0, batch, 1)[:, None, None, None] * height + row) * width + column
    weights = cast(weights, grad.dtype)
    shares = weights[..., None] * grad[..., None, :]
    summed = g.unsorted_segment_sum(shares, sources, batch * height * width)
    found: Grads = [
        g.reshape(summed, [batch, height, width, channels]),
        refusal(op, "only its images have one, not its transforms"),
        None,
    ]
    outside = 1 - g.sum(weights, 3, keep_dims=True)
    return [*found, *(cast(sum_all(grad * outside), x.dtype) for x in fill)]
