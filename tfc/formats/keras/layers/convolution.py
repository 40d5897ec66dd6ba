"""Convolutions over one to three axes: plain, depthwise, separable and transposed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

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
    sizes,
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
    outer = sizes(x)[: -rank - 1] if rank_of(x) > rank + 2 else None
    if outer is not None:  # Keras 2 takes several batch axes.
        x = reshape(x, [-1, *sizes(x)[-rank - 1 :]])
    y = function(channels_last(layer, x))
    if layer["use_bias"]:
        y = layer.graph.bias_add(y, layer.weight("bias", (shape_of(y)[-1],)))
    y = channels_restored(layer, y)
    if outer is not None:
        y = reshape(y, [*outer, *sizes(y)[1:]])
    return activate(layer, layer["activation"], y)


def _kernel(layer: Layer, name: str, shape: list[Any]) -> Output:
    """Return a kernel of (*window, inputs, outputs), however the file's Keras laid it out."""
    axes = tuple(range(len(shape) - 2))
    if layer.version >= (2,) and layer.build.backend != "theano":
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
    # Theano convolves, where the others correlate.
    return layer.weight(
        name, value=np.flip(array, axes) if layer.build.backend == "theano" else array
    )


def _slide(layer: Layer, function: Callable[..., Output], x: Output, kernel: Output) -> Output:
    padding, dilation = layer["padding"], _option(layer, "dilation_rate")
    if padding == "same" and layer.build.backend == "theano":
        reach = windows.spans(_option(layer, "kernel_size"), dilation)
        x, padding = windows.pad(x, [(span // 2, (span - 1) // 2) for span in reach]), "valid"
    return function(x, kernel, _option(layer, "strides"), padding, dilation)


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
        kernel = _spread(kernel, _option(layer, "dilation_rate"))
        batch, *lengths, _ = sizes(x)
        lengths, strides = _transposed_lengths(layer, lengths), _option(layer, "strides")

        def apply(x: Output) -> Output:
            row = [1] if rank == 1 else []
            return graph.op(
                "Conv3DBackpropInputV2" if rank == 3 else "Conv2DBackpropInput",
                [batch, *row, *lengths, filters],
                graph.expand_dims(kernel, 0) if row else kernel,
                x,
                strides=[1, *row, *strides, 1],
                padding=layer["padding"].upper(),
            )[0]

        return windows.as_image(x, apply) if rank == 1 else apply(x)

    return _per_image(layer, x, function)


def _transposed_lengths(layer: Layer, given: list[Any]) -> list[Any]:
    if stated := layer["output_shape"]:  # Keras 1
        return list(stated[-2:] if is_channels_first(layer) else stated[-3:-1])
    reach = windows.spans(_option(layer, "kernel_size"), _option(layer, "dilation_rate"))
    strides, extras = _option(layer, "strides"), _option(layer, "output_padding")
    lengths = []
    for size, span, stride, extra in zip(given, reach, strides, extras, strict=True):
        if layer["padding"] == "valid":
            last = max(span, stride) if extra is None else span + extra
        else:
            last = stride if extra is None else span % 2 + extra
        lengths.append((size - 1) * stride + last)
    return lengths


def _spread(kernel: Output, dilation: list[int]) -> Output:
    """Put zeros between a kernel's taps, since the CPU's transposed kernels lack dilation."""
    graph = kernel.graph
    for axis, rate in enumerate(dilation):
        if rate > 1:
            shape = sizes(kernel)
            gaps = [[0, rate - 1 if i == axis + 1 else 0] for i in range(len(shape) + 1)]
            shape[axis] *= rate
            kernel = reshape(graph.pad(graph.expand_dims(kernel, axis + 1), gaps), shape)
            kernel = kernel[(*[slice(None)] * axis, slice(1 - rate))]
    return kernel
