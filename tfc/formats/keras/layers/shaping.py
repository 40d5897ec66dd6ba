"""What rules share for working with shapes and channel layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfc.formats.keras import keras_1
from tfc.formats.keras.layer import Layer
from tfc.graph.operation import Output


def shape_of(x: Output) -> tuple[int | None, ...]:
    """Return the static shape. Raises `ValueError` if not even the rank is known."""
    if (shape := x.shape) is None:
        raise ValueError("the rank of its input is unknown")
    return shape


def rank_of(x: Output) -> int:
    """Return the number of axes."""
    return len(shape_of(x))


def reshape(x: Output, shape: Sequence[Any]) -> Output:
    """Reshape to sizes that are ints or scalar tensors. One unknown size needs no tensor."""
    unknown = [size for size in shape if not isinstance(size, int) or size <= 0]
    if len(unknown) == 1 and isinstance(unknown[0], Output):
        shape = [size if isinstance(size, int) else -1 for size in shape]
    return x.graph.reshape(x, list(shape))


def per_axis(value: Any, rank: int) -> list[Any]:
    """Return an option that is one value, or one for each spatial axis, as a list."""
    values = list(value) if isinstance(value, list | tuple) else [value] * rank
    if len(values) != rank:
        raise ValueError(f"expected {rank} values, got {value}")
    return values


def is_channels_first(layer: Layer) -> bool:
    """Return what the option `data_format` says."""
    if layer["data_format"] == keras_1.OMITTED:
        layer.ask("data_format", "channels_last", "channels_first")
    if layer["data_format"] not in ("channels_first", "channels_last"):
        layer.refuse(f"has the unknown data_format {layer['data_format']!r}")
    return bool(layer["data_format"] == "channels_first")


def channels_last(layer: Layer, x: Output) -> Output:
    """Return the layer's input with its channels last, where CPU kernels want them."""
    if not is_channels_first(layer) or rank_of(x) < 3:
        return x
    return x.graph.transpose(x, [0, *range(2, rank_of(x)), 1])


def channels_restored(layer: Layer, y: Output) -> Output:
    """Undo `channels_last` on the layer's result."""
    if not is_channels_first(layer) or (rank := rank_of(y)) < 3:
        return y
    return y.graph.transpose(y, [0, rank - 1, *range(1, rank - 1)])


def spatial_rank(layer: Layer) -> int:
    """Return the number in a class name such as Conv2DTranspose."""
    return next(int(letter) for letter in layer.class_name if letter.isdigit())
