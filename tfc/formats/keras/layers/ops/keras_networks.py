"""The functions of `keras.ops` for networks, images and signals."""

from __future__ import annotations

import math
from typing import Any

from tfc.arrays import manipulation
from tfc.arrays.sizes import dim
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import activations, attention, audio, images, windows
from tfc.formats.keras.layers.normalization import layer_norm, unit_length
from tfc.formats.keras.layers.ops import shared
from tfc.formats.keras.layers.ops.calling import Function, alike, cast, enter_operations, floats
from tfc.formats.keras.layers.pooling import pool
from tfc.formats.keras.layers.scaling import EPSILON
from tfc.formats.keras.layers.shaping import per_axis, rank_of, shape_of
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.handles import dtypes

_ACTIVATIONS = (
    "HardSigmoid HardSilu HardTanh LogSigmoid Mish Relu Relu6 Selu Sigmoid Silu Softplus Softsign "
    "SparsePlus SparseSigmoid TanhShrink"
)


def _activation(name: str) -> Function:
    return lambda x, *, layer: activations.activate(layer, name, floats(x))


def _along(name: str) -> Function:
    def function(x: Output, axis: int = -1, *, layer: Layer) -> Any:
        y = activations.activate(layer, name, manipulation.moveaxis(x, axis, -1))
        return manipulation.moveaxis(y, -1, axis)

    return function


def _is_first(data_format: str | None) -> bool:
    if data_format not in (None, "channels_first", "channels_last"):
        raise ValueError(f"the data_format {data_format!r} is unknown")
    return data_format == "channels_first"


def _on_batch(function: Function) -> Function:
    """Return a function of a batch with its channels last, for either layout."""

    def moved(inputs: Output, *args: Any, data_format: str | None = None, **options: Any) -> Any:
        if not _is_first(data_format):
            return function(inputs, *args, **options)
        y = function(manipulation.moveaxis(inputs, 1, -1), *args, **options)
        return manipulation.moveaxis(y, -1, 1)

    return moved


def _on_images(function: Function) -> Function:
    """Likewise for a function that also takes a single image."""

    def moved(x: Output, *, data_format: str | None = None, **options: Any) -> Output:
        x, is_single = images.planes_last(x, _is_first(data_format)), rank_of(x) == 3
        y = function(x[None] if is_single else x, **options)
        return images.planes_restored(y[0] if is_single else y, _is_first(data_format))

    return moved


def _pooling(is_max: bool) -> Function:
    def function(x: Output, pool_size: Any, strides: Any = None, padding: str = "valid") -> Output:
        rank = rank_of(x) - 2
        return pool(
            x, is_max, per_axis(pool_size, rank), per_axis(strides or pool_size, rank), padding
        )

    return _on_batch(function)


def _convolution(convolve: Function) -> Function:
    def function(
        x: Output, kernel: Any, strides: Any = 1, padding: str = "valid", dilation_rate: Any = 1
    ) -> Any:
        rank = rank_of(x) - 2
        return convolve(
            *alike(x, kernel), per_axis(strides, rank), padding, per_axis(dilation_rate, rank)
        )

    return function


def _separable(x: Output, depthwise_kernel: Any, pointwise_kernel: Any, **options: Any) -> Any:
    y = _convolution(windows.convolve_each)(x, depthwise_kernel, **options)
    return _convolution(windows.convolve)(y, pointwise_kernel)


def _one_hot(
    x: Output, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Output:
    place = axis % (rank_of(x) + 1)
    y = x.graph.one_hot(cast(x, dtypes.int64), num_classes, 1.0, 0.0, axis=place)
    return cast(y, dtype)


def _multi_hot(
    inputs: Output, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Output:
    y = inputs.graph.max(_one_hot(inputs, num_classes, axis), min(rank_of(inputs) - 1, 1))
    return cast(y, dtype)


def _spread(value: Any, x: Output, axes: Any) -> Any:
    """Return a value for each place on some axes, so that it broadcasts over `x`."""
    if value is None:
        return None
    axes = [axis % rank_of(x) for axis in nest.flatten(axes)]
    shape = [dim(x, axis) if axis in axes else 1 for axis in range(rank_of(x))]
    return manipulation.reshape(alike(x, value)[1], shape)


def _batch_norm(
    x: Output,
    mean: Any,
    variance: Any,
    offset: Any = None,
    scale: Any = None,
    *,
    axis: int,
    epsilon: float = 1e-3,
) -> Output:
    mean, variance, offset, scale = (_spread(v, x, axis) for v in (mean, variance, offset, scale))
    return shared.batch_normalization(x, mean, variance, offset, scale, epsilon)


def _layer_norm(
    x: Output,
    gamma: Any = None,
    beta: Any = None,
    *,
    axis: Any = -1,
    epsilon: Any = None,
    rms_scaling: bool = False,
) -> Output:
    x, epsilon = floats(x), EPSILON if epsilon is None else epsilon
    gamma, beta = _spread(gamma, x, axis), _spread(beta, x, axis)
    if rms_scaling:
        variance = shared.variance(x, axis, True)
        return shared.batch_normalization(x, 0.0, variance, None, gamma, epsilon)
    return layer_norm(x, gamma, beta, nest.flatten(axis), epsilon)


def _rms_norm(x: Output, scale: Any = None, axis: Any = -1, epsilon: Any = None) -> Output:
    squares = shared.reduction("Mean")(x * x, axis, True)
    epsilon = EPSILON if epsilon is None else epsilon
    return shared.batch_normalization(x, 0.0, squares, None, scale, epsilon)


def _normalize(x: Output, axis: Any = -1, order: int = 2, epsilon: Any = None) -> Output:
    least = EPSILON if epsilon is None else epsilon
    if order == 2:
        return unit_length(floats(x), shared.axes_of(x, axis), least)
    return floats(x) / x.graph.maximum(shared.norm(x, order, axis, True), least)


def _dot_product_attention(
    query: Output,
    key: Output,
    value: Output,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: Any = None,
    attn_logits_soft_cap: Any = None,
) -> Output:
    if attn_logits_soft_cap is not None:
        raise ValueError("tfc lacks attn_logits_soft_cap")
    graph, allowed = query.graph, []
    if mask is not None:
        mask = cast(graph.convert(mask), dtypes.bool_)
        allowed.append(mask[(None,) * (4 - rank_of(mask))])
    if is_causal:
        allowed.append(attention.offsets(query, key, 1) >= 0)
    query *= 1 / math.sqrt(dim(key, -1)) if scale is None else scale
    bias = None if bias is None else alike(query, bias)[1]
    return attention.attend(query, key, value, allowed, [1], bias=bias)[0]


def _resize(x: Output, size: Any, fill_mode: str = "constant", **options: Any) -> Output:
    if fill_mode != "constant":
        raise ValueError(f"the fill_mode {fill_mode!r} is unknown")
    return images.resize(x, size, **options)


def _patches(
    x: Output, size: Any, strides: Any = None, dilation_rate: Any = 1, padding: str = "valid"
) -> Output:
    window, steps, rates = (
        [1, *per_axis(value, 2), 1] for value in (size, strides or size, dilation_rate)
    )
    return x.graph.extract_image_patches(x, window, steps, rates, padding.upper())


def _margins(x: Output, sign: int, word: str, options: dict[str, Any]) -> list[Any]:
    """Return what to add or remove on each side, given any two of the sides and the target."""
    pairs = []
    for axis, sides in enumerate((("top", "bottom", "height"), ("left", "right", "width")), 1):
        before, after = (options.pop(f"{side}_{word}", None) for side in sides[:2])
        target = options.pop(f"target_{sides[2]}", None)
        if before is None or after is None:
            rest = sign * (target - dim(x, axis)) - (before or after or 0)
            before, after = (rest, after) if before is None else (before, rest)
        pairs.append([before, after])
    if options:
        raise ValueError(f"the options {list(options)} are unknown")
    return pairs


def _crop_images(x: Output, **options: Any) -> Output:
    (top, bottom), (left, right) = _margins(x, -1, "cropping", options)
    return x[:, top : dim(x, 1) - bottom, left : dim(x, 2) - right]


def _grayscale(x: Output) -> Output:
    return x if shape_of(x)[-1] == 1 else cast(shared.grayscale(floats(x)), x.dtype)


def _parts(z: Output) -> list[Output]:
    real = dtypes.float64 if z.dtype is dtypes.complex128 else dtypes.float32
    return [z.graph.real(z, Tout=real), z.graph.imag(z, Tout=real)]


def _fourier(op_type: str) -> Function:
    return lambda x: _parts(x[0].graph.op(op_type, x[0].graph.complex(*x))[0])


def _fake_quant(
    inputs: Output,
    min_vals: Any,
    max_vals: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    axis: Any = None,
) -> Any:
    options: dict[str, Any] = {"num_bits": num_bits, "narrow_range": narrow_range}
    graph, (x, *bounds) = inputs.graph, alike(inputs, min_vals, max_vals)
    if axis is None:
        return graph.fake_quant_with_min_max_vars(x, *map(shared.squeeze, bounds), **options)
    x = manipulation.moveaxis(x, axis, -1)
    y = graph.fake_quant_with_min_max_vars_per_channel(x, *bounds, **options)
    return manipulation.moveaxis(y, -1, axis)


enter_operations(
    {
        **{name: _activation(name) for name in _ACTIVATIONS.split()},
        "ReLU": lambda x, negative_slope=0, max_value=None, threshold=0: activations.relu(
            x, negative_slope, max_value, threshold
        ),
        "LeakyRelu": lambda x, negative_slope=0.2: activations.relu(x, negative_slope),
        "Elu": lambda x, alpha=1.0: shared.where(x > 0, x, x.graph.elu(x) * alpha),
        "Celu": lambda x, alpha=1.0: shared.where(x > 0, x, x.graph.expm1(x / alpha) * alpha),
        "Gelu": lambda x, approximate=True: activations.gelu(x, approximate),
        "Glu": _along("glu"),
        "Sparsemax": _along("sparsemax"),
        "SoftShrink": lambda x, threshold=0.5: x - shared.clip(x, -threshold, threshold),
        "HardShrink": lambda x, threshold=0.5: shared.where(abs(x) > threshold, x, 0),
        "Threshold": lambda x, threshold, default_value: shared.where(
            x > threshold, x, default_value
        ),
        "Squareplus": lambda x, b=4: (x + x.graph.sqrt(x * x + b)) * 0.5,
        "Softmax": activations.softmax,
        "LogSoftmax": activations.log_softmax,
        "OneHot": _one_hot,
        "MultiHot": _multi_hot,
        "Moments": lambda x, axes, keepdims=False, synchronized=False: shared.mean_and_variance(
            x, axes, keepdims
        ),
        "BatchNorm": _batch_norm,
        "LayerNorm": _layer_norm,
        "RMSNorm": _rms_norm,
        "Normalize": _normalize,
        "DotProductAttention": _dot_product_attention,
        "FakeQuantWithMinMaxVars": _fake_quant,
        "MaxPool": _pooling(True),
        "AveragePool": _pooling(False),
        "Conv": _on_batch(_convolution(windows.convolve)),
        "DepthwiseConv": _on_batch(_convolution(windows.convolve_each)),
        "SeparableConv": _on_batch(_separable),
        # Images.
        "Resize": _on_images(_resize),
        "ExtractPatches": _on_images(_patches),
        "PadImages": _on_images(
            lambda x, **sides: windows.pad(x, _margins(x, 1, "padding", sides))
        ),
        "CropImages": _on_images(_crop_images),
        "RGBToGrayscale": _on_images(_grayscale),
        "RGBToHSV": _on_images(lambda x: x.graph.op("RGBToHSV", x)[0]),
        "HSVToRGB": _on_images(lambda x: x.graph.op("HSVToRGB", x)[0]),
        "DepthToSpace": _on_batch(lambda x, block_size: x.graph.depth_to_space(x, block_size)),
        "SpaceToDepth": _on_batch(lambda x, block_size: x.graph.space_to_depth(x, block_size)),
        # Signals. A complex tensor is a pair of its parts.
        "ExtractSequences": lambda x, sequence_length, sequence_stride: audio.frames(
            x, sequence_length, sequence_stride
        ),
        "STFT": lambda x, **options: _parts(audio.stft(x, **options)),
        "RFFT": lambda x, fft_length=None: _parts(audio.spectrum(x, fft_length or dim(x, -1))),
        "FFT": _fourier("FFT"),
        "FFT2": _fourier("FFT2D"),
        "IFFT2": _fourier("IFFT2D"),
    }
)
