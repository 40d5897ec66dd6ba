"""Locally connected layers: convolutions with a kernel of its own for each position."""

from __future__ import annotations

import itertools
import math

import numpy as np

from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.activations import activate
from tfc.formats.keras.layers.shaping import (
    channels_restored,
    is_channels_first,
    per_axis,
    reshape,
    shape_of,
    spatial_rank,
)
from tfc.formats.keras.rules import REQUIRED, rule
from tfc.graph.operation import Output
from tfc.graphdef import limits
from tfc.handles.convert import Array


@rule(
    "LocallyConnected1D",
    "LocallyConnected2D",
    options={
        "filters": REQUIRED,
        "kernel_size": REQUIRED,
        "strides": 1,
        "padding": "valid",
        "data_format": "channels_last",
        "activation": None,
        "use_bias": True,
        "implementation": 1,
    },
)
def locally_connected(layer: Layer, x: Output) -> Output:
    graph, filters, shape = layer.graph, layer["filters"], shape_of(x)[1:]
    if None in shape:
        layer.refuse("needs an input of known sizes")
    given = [size or 0 for size in shape]
    window = per_axis(layer["kernel_size"], spatial_rank(layer))
    if math.prod(given) * math.prod(window) * filters * 4 > limits.CONSTANT_BYTES:
        layer.refuse("is too large")
    lengths, patches = _patches(layer, given)
    kernel = _kernel(layer, given, lengths, patches)
    flat = reshape(layer.floats(x), [-1, math.prod(given)])
    # The index -1 marks padding, and wraps around to this column of zeros.
    flat = graph.pad(flat, [[0, 0], [0, 1]])
    gathered = graph.gather_v2(flat, (patches % (math.prod(given) + 1)).astype(np.int32), 1)
    y = graph.transpose(graph.transpose(gathered, [1, 0, 2]) @ kernel, [1, 0, 2])
    y = channels_restored(layer, reshape(y, [-1, *lengths, filters]))
    if layer["use_bias"]:
        # Keras reshapes this, even where a transposition would be right.
        y += reshape(layer.weight("bias", (*lengths, filters)), shape_of(y)[1:])
    return activate(layer, layer["activation"], y)


def _patches(layer: Layer, given: list[int]) -> tuple[list[int], Array]:
    """Return the output's sizes, and for each position the flat indices that it reads."""
    rank, first = spatial_rank(layer), is_channels_first(layer)
    window, strides = (per_axis(layer[name], rank) for name in ("kernel_size", "strides"))
    numbers = np.arange(math.prod(given)).reshape(given)
    if layer["padding"] == "same":
        pairs = [(size // 2, (size - 1) // 2) for size in window]
        numbers = np.pad(
            numbers, [(0, 0), *pairs] if first else [*pairs, (0, 0)], constant_values=-1
        )
    spatial = numbers.shape[1:] if first else numbers.shape[:-1]
    starts = [range(0, n - k + 1, s) for n, k, s in zip(spatial, window, strides, strict=True)]
    patches = []
    for corner in itertools.product(*starts):
        part = tuple(slice(at, at + size) for at, size in zip(corner, window, strict=True))
        patches.append(numbers[(slice(None), *part) if first else part].ravel())
    return [len(axis) for axis in starts], np.array(patches)


def _kernel(layer: Layer, given: list[int], lengths: list[int], patches: Array) -> Output:
    """Return the kernel as (positions, size of a patch, filters), from any implementation's."""
    filters, first = layer["filters"], is_channels_first(layer)
    if layer["implementation"] == 1:
        return layer.weight("kernel", (*patches.shape, filters))
    positions, channels = np.arange(len(patches))[:, None, None], np.arange(filters)
    outputs = channels * len(patches) + positions if first else positions * filters + channels
    inputs, outputs = np.broadcast_arrays(patches[..., None], outputs)
    is_read = inputs >= 0
    if layer["implementation"] == 2:  # A full matrix.
        stored = layer.array(
            "kernel", [*given, *([filters, *lengths] if first else [*lengths, filters])]
        )
        kernel = stored.reshape(math.prod(given), -1)[inputs, outputs] * is_read
    elif layer["implementation"] == 3:  # Its entries, sorted by output and then by input.
        stored = layer.array("kernel", (int(is_read.sum()),))
        order = np.lexsort((inputs[is_read], outputs[is_read]))
        kernel = np.zeros(inputs.shape, stored.dtype)
        kernel[is_read] = stored[np.argsort(order)]
    else:
        layer.refuse(f"has the unknown implementation {layer['implementation']}")
    return layer.weight("kernel", value=kernel)
