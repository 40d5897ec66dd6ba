"""TensorFlow's own resize kernels, for the conventions that one of them matches."""

from __future__ import annotations

from typing import Any

from tfc.graph.operation import Output
from tfc.graphdef import kinds
from tfc.handles.dtypes import DType, float32, int32, uint8
from tfc.image.conventions import Convention
from tfc.image.separable import finished
from tfc.runtime.arrays.operands import cast


def matches(convention: Convention, dtype: DType, device_type: str) -> bool:
    """Whether a stock kernel can resize pixels of `dtype` this way on that kind of device."""
    if convention.stock is None or (convention.kernel == "nearest" and dtype is not float32):
        return False
    return device_type == "CPU" or convention.stock in kinds.RESIZES_ON_EVERY_DEVICE


def apply(convention: Convention, x: Output, size: Any) -> Output:
    """Add the stock op for an NHWC batch."""
    g, stock, rule = x.graph, convention.stock or "", convention.coordinates
    size = g.convert(size, int32)
    # Kernels that only the CPU has read bytes directly, which saves a large temporary.
    if x.dtype is not uint8 or stock in kinds.RESIZES_ON_EVERY_DEVICE:
        x = cast(x, float32)
    if stock.startswith("Resize"):
        centred: dict[str, Any] = {"half_pixel_centers": True} if rule.origin == "centre" else {}
        resized = g.op(stock, x, size, align_corners=rule.aligned, **centred)[0]
    else:
        scale = g.div_no_nan(g.cast(size, float32), g.cast(g.shape(x)[1:3], float32))
        resized = g.scale_and_translate(
            x, size, scale, (0.0, 0.0), kernel_type=stock, antialias=convention.antialias
        )
    return finished(convention, resized)
