"""Convolutions over one to three axes: plain, depthwise, separable and transposed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tfc.arrays.sizes import dims
from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import windows
from tfc.formats.keras.layers.activations import activate
from tfc.formats.keras.layers.core import LORA
from tfc.formats.keras.layers.shaping import (
    channels_last,
    channels_restored,
    is_channels_first,
    per_axis,
    rank_of,
    reshape,
    shape_of,
    spatial_rank,
)
from tfc.formats.keras.layers.windows import convolve
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output

__all__ = ["convolve"]

_WINDOW = {
    "kernel_size": REQUIRED,
    "strides": 1,
    "padding": "valid",
    "data_format": "channels_last",
    "dilation_rate": 1,
    "activation": None,
    "use_bias": True,
}
_FILTERS = {**_WINDOW, "filters": REQUIRED}


def _option(layer: Layer, name: str) -> list[Any]:
    return per_axis(layer[name], spatial_rank(layer))


def _per_image(layer: Layer, x: Output, function: Callable[[Output], Output]) -> Output:
    """Apply a function of one batch axis and channels last, then the bias and the activation."""
    x, rank = layer.floats(x), spatial_rank(layer)
    outer = dims(x)[: -rank - 1] if rank_of(x) > rank + 2 else None
    if outer is not None:  # Keras 2 takes several batch axes.
        x = reshape(x, [-1, *dims(x)[-rank - 1 :]])
    y = function(channels_last(layer, x))
    if layer["use_bias"]:
        y = layer.graph.bias_add(y, layer.weight("bias", (shape_of(y)[-1],)))
    y = channels_restored(layer, y)
    if outer is not None:
        y = reshape(y, [*outer, *dims(y)[1:]])
    return activate(layer, layer["activation"], y)


def _kernel(layer: Layer, name: str, shape: list[Any]) -> Output:
    """Return a kernel of (*window, inputs, outputs), however the file's Keras laid it out."""
    axes = tuple(range(len(shape) - 2))
    flips = layer.has(releases.FLIPS_KERNELS) and name != "depthwise_kernel"
    if layer.version >= (2,) and not flips:
        return layer.weight(name, shape)
    if layer.version >= (2,):
        array = layer.array(name, shape)
    elif len(axes) == 1:
        array = layer.array(name, [None] * 4 if layer.weights.left else [shape[0], 1, *shape[1:]])
        is_older = array.shape[:2] != (shape[0], 1) or array.shape[3] != shape[2]
        array = (array.transpose(2, 3, 1, 0) if is_older else array)[:, 0]
    elif is_channels_first(layer):
        array = layer.array(name, [shape[-1], shape[-2], *shape[:-2]])
        array = array.transpose(*(axis + 2 for axis in axes), 1, 0)
    else:
        array = layer.array(name, shape)
    return layer.weight(name, value=np.flip(array, axes) if flips else array)


def padded(
    layer: Layer, x: Output, kernel: Output, padding: str, dilation: list[int]
) -> tuple[Output, str]:
    """Return an input and a padding that mean in TensorFlow what these do in the file's Keras."""
    if padding != "same" or not layer.has(releases.PADS_MORE_BEFORE):
        return x, padding
    reach = windows.spans(dims(kernel)[:-2], dilation)
    # It pads both sides alike, and crops the result of all but a separable convolution.
    cropped = not layer.class_name.startswith("Separable")
    return windows.pad(x, [(span // 2, (span - cropped) // 2) for span in reach]), "valid"


def _dilation(layer: Layer) -> list[int]:
    is_plain = not layer.class_name.startswith("Depthwise") and "Transpose" not in layer.class_name
    if is_plain or not layer.has(releases.DILATES_ONLY_PLAIN_KERNELS):
        return _option(layer, "dilation_rate")
    return [1] * spatial_rank(layer)


def _slide(layer: Layer, function: Callable[..., Output], x: Output, kernel: Output) -> Output:
    x, padding = padded(layer, x, kernel, layer["padding"], _dilation(layer))
    return function(x, kernel, _option(layer, "strides"), padding, _dilation(layer))


@rule("Conv1D", "Conv2D", "Conv3D", options={**_FILTERS, "groups": 1}, ignored=LORA)
def convolution(layer: Layer, x: Output) -> Output:
    def function(x: Output) -> Output:
        channels = shape_of(x)[-1]
        width = None if channels is None else channels // layer["groups"]
        kernel = _kernel(layer, "kernel", [*_option(layer, "kernel_size"), width, layer["filters"]])
        return _slide(layer, convolve, x, kernel)

    return _per_image(layer, x, function)


def _depthwise(layer: Layer, x: Output) -> Output:
    shape = [*_option(layer, "kernel_size"), shape_of(x)[-1], layer["depth_multiplier"]]
    return _slide(layer, windows.convolve_each, x, _kernel(layer, "depthwise_kernel", shape))


@rule(
    "DepthwiseConv1D",
    "DepthwiseConv2D",
    options={**_WINDOW, "depth_multiplier": 1},
    ignored=["groups", "filters"],
)
def depthwise(layer: Layer, x: Output) -> Output:
    return _per_image(layer, x, lambda x: _depthwise(layer, x))


@rule(
    "SeparableConv1D",
    "SeparableConv2D",
    options={**_FILTERS, "depth_multiplier": 1},
    ignored=["groups"],
)
def separable(layer: Layer, x: Output) -> Output:
    def function(x: Output) -> Output:
        y, ones = _depthwise(layer, x), [1] * spatial_rank(layer)
        kernel = _kernel(layer, "pointwise_kernel", [*ones, shape_of(y)[-1], layer["filters"]])
        return convolve(y, kernel, ones, "valid", ones)

    return _per_image(layer, x, function)


@rule(
    *(f"Conv{rank}DTranspose" for rank in (1, 2, 3)),
    options={**_FILTERS, "output_padding": None, "output_shape": None},
    ignored=["groups"],
)
def transposed(layer: Layer, x: Output) -> Output:
    def function(x: Output) -> Output:
        graph, rank, filters = layer.graph, spatial_rank(layer), layer["filters"]
        window, channels = _option(layer, "kernel_size"), shape_of(x)[-1]
        if layer.version < (2,):
            kernel = _kernel(layer, "kernel", [*window, channels, filters])
            kernel = graph.transpose(kernel, [0, 1, 3, 2])
        else:
            kernel = _kernel(layer, "kernel", [*window, filters, channels])
        kernel = _spread(kernel, _dilation(layer))
        (batch, *given, _), reach = dims(x), windows.spans(window, _dilation(layer))
        strides, padding = _option(layer, "strides"), layer["padding"]
        lengths, kept = _transposed_lengths(layer, given, reach), None
        if padding != "valid" and layer.has(releases.PADS_MORE_BEFORE):
            if padding == "same" and any(span % 2 == 0 for span in reach):
                layer.refuse("has an even kernel and 'same' padding, which Theano crops amiss")
            starts = [span // 2 if padding == "same" else span - 1 for span in reach]
            kept = [slice(at, at + size) for at, size in zip(starts, lengths, strict=True)]
            lengths = [n * s + k - 1 for n, s, k in zip(given, strides, reach, strict=True)]
            padding = "valid"

        def apply(x: Output) -> Output:
            row = [1] if rank == 1 else []
            return graph.op(
                "Conv3DBackpropInputV2" if rank == 3 else "Conv2DBackpropInput",
                [batch, *row, *lengths, filters],
                graph.expand_dims(kernel, 0) if row else kernel,
                x,
                strides=[1, *row, *strides, 1],
                padding=padding.upper(),
            )[0]

        y = windows.as_image(x, apply) if rank == 1 else apply(x)
        return y if kept is None else y[(slice(None), *kept)]

    return _per_image(layer, x, function)


def _transposed_lengths(layer: Layer, given: list[Any], reach: list[int]) -> list[Any]:
    rank, padding = len(given), layer["padding"]
    spatial = slice(-rank, None) if is_channels_first(layer) else slice(-rank - 1, -1)
    if stated := layer["output_shape"]:  # Keras 1
        return list(stated[spatial])
    strides, extras = _option(layer, "strides"), _option(layer, "output_padding")
    # Keras 3 long omitted `output_padding`, but recorded the shape that it gave.
    shape = None if "output_padding" in layer.config else layer.recorded
    recorded = list(shape)[spatial] if shape else [None] * rank
    lengths = []
    for size, span, stride, extra, known in zip(
        given, reach, strides, extras, recorded, strict=True
    ):
        least = {"valid": span, "same": span % 2, "full": 2 - span}[padding]
        usual = {"valid": max(span, stride), "same": stride, "full": least}[padding]
        last = usual if extra is None else least + extra
        if known is not None and isinstance(size, int):
            last = known - (size - 1) * stride
            if last != usual and not 0 <= last - least < stride:
                layer.refuse(
                    f"omits its output_padding, and none turns {size} into the recorded {known}"
                )
        lengths.append((size - 1) * stride + last)
    return lengths


def _spread(kernel: Output, dilation: list[int]) -> Output:
    """Put zeros between a kernel's taps, since the CPU's transposed kernels lack dilation."""
    graph = kernel.graph
    for axis, rate in enumerate(dilation):
        if rate > 1:
            shape = dims(kernel)
            gaps = [[0, rate - 1 if i == axis + 1 else 0] for i in range(len(shape) + 1)]
            shape[axis] *= rate
            kernel = reshape(graph.pad(graph.expand_dims(kernel, axis + 1), gaps), shape)
            kernel = kernel[(*[slice(None)] * axis, slice(1 - rate))]
    return kernel
