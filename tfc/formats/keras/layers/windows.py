"""Convolving over one to three axes, channels last, with the kernels that every device has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfc.arrays.sizes import dim
from tfc.formats.keras.layers.shaping import reshape, shape_of
from tfc.graph.operation import Output


def convolve(
    x: Output, kernel: Output, strides: Sequence[int], padding: str, dilation: Sequence[int]
) -> Output:
    """Convolve with a kernel of (*window, channels of a group, filters).

    `padding` is "valid", "same", "causal" or "full".
    """
    graph, (*window, width, filters) = x.graph, _known(kernel)
    channels = shape_of(x)[-1] or width
    if channels > width == 1 and len(window) < 3:
        kernel = reshape(kernel, [*window, channels, filters // channels])
        return convolve_each(x, kernel, strides, padding, dilation)
    if len(window) < 3:
        return _slide("Conv2D", x, kernel, strides, padding, dilation)
    if channels == width:
        return _slide("Conv3D", x, kernel, strides, padding, dilation)
    rest = strides, padding, dilation
    groups = zip(*(graph.split(-1, t, channels // width) for t in (x, kernel)), strict=True)
    return graph.concat_v2([convolve(part, own, *rest) for part, own in groups], -1)


def convolve_each(
    x: Output, kernel: Output, strides: Sequence[int], padding: str, dilation: Sequence[int]
) -> Output:
    """Convolve each channel on its own, with a kernel of (*window, channels, multiplier)."""
    return _slide("DepthwiseConv2dNative", x, kernel, strides, padding, dilation)


def spans(window: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """Return how far a dilated window reaches on each axis."""
    return [(size - 1) * rate + 1 for size, rate in zip(window, dilation, strict=True)]


def pad(x: Output, pairs: Sequence[Sequence[Any]], value: float = 0) -> Output:
    """Pad the spatial axes by a pair each."""
    paddings = [[0, 0], *map(list, pairs), [0, 0]]
    return x.graph.pad_v2(x, paddings, value) if value else x.graph.pad(x, paddings)


def as_image(x: Output, function: Callable[[Output], Output]) -> Output:
    """Apply a function of images to sequences, as images of one row."""
    return x.graph.op("Squeeze", function(x.graph.expand_dims(x, 1)), squeeze_dims=[1])[0]


def _known(kernel: Output) -> list[int]:
    return [size or 0 for size in shape_of(kernel)]


def _slide(
    op: str,
    x: Output,
    kernel: Output,
    strides: Sequence[int],
    padding: str,
    dilation: Sequence[int],
) -> Output:
    graph, reach = x.graph, spans(_known(kernel)[:-2], dilation)
    if padding in ("causal", "full"):
        x = pad(x, [(span - 1, span - 1 if padding == "full" else 0) for span in reach])
        padding = "valid"
    if padding not in ("valid", "same"):
        raise ValueError(f"the padding {padding!r} is unknown")
    if len(reach) == 1:
        # The one row takes any stride, and the depthwise kernel wants two equal ones.
        rest = graph.expand_dims(kernel, 0), [*strides] * 2, padding, [1, *dilation]
        return as_image(x, lambda image: _slide(op, image, *rest))
    is_dilated, is_depthwise = max(dilation) > 1, op.startswith("Depthwise")
    if op == "Conv2D" or not (is_dilated or (is_depthwise and len(set(strides)) > 1)):
        settings: dict[str, Any] = {"strides": [1, *strides, 1], "dilations": [1, *dilation, 1]}
        return graph.op(op, x, kernel, padding=padding.upper(), **settings)[0]
    # These kernels lack dilation, or unequal strides: take every position, then the wanted ones.
    if padding == "same":
        x = pad(x, [_same(dim(x, 1 + i), reach[i], strides[i]) for i in range(len(reach))])
    ones = [1] * len(reach)
    if is_dilated:
        extra = [[0, -dim(x, 1 + i) % rate] for i, rate in enumerate(dilation)]
        y = _slide(op, graph.space_to_batch_nd(x, dilation, extra), kernel, ones, "valid", ones)
        y = graph.batch_to_space_nd(y, dilation, extra)
    else:
        y = _slide(op, x, kernel, ones, "valid", ones)
    return y if max(strides) == 1 else y[(slice(None), *(slice(None, None, s) for s in strides))]


def _same(size: Any, span: int, stride: int) -> tuple[Any, Any]:
    total = span - 1 if stride == 1 else span - 1 - (size - 1) % stride
    total = max(total, 0) if isinstance(total, int) else total.graph.maximum(total, 0)
    return total // 2, total - total // 2
