"""TensorFlow's functions for networks, images and signals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfc import image
from tfc.arrays import manipulation
from tfc.arrays.sizes import dim, dims
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import activations, audio, windows
from tfc.formats.keras.layers.ops import shared
from tfc.formats.keras.layers.ops.calling import Function, alike, by_position, cast
from tfc.formats.keras.layers.pooling import pool
from tfc.formats.keras.layers.shaping import rank_of, shape_of
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.handles import dtypes

_OLD_METHODS = ("bilinear", "nearest", "bicubic", "area")  # By their numbers in TensorFlow 1.
_YUV = (
    (0.299, -0.14714119, 0.61497538),
    (0.587, -0.28886916, -0.51496512),
    (0.114, 0.43601035, -0.10001026),
)


def _is_first(data_format: str | None) -> bool:
    return (data_format or "").startswith("NC")


def _moved(x: Output, data_format: str | None, function: Function) -> Any:
    """Apply a function of a batch with its channels last."""
    if not _is_first(data_format):
        return function(x)
    return manipulation.moveaxis(function(manipulation.moveaxis(x, 1, -1)), -1, 1)


def _spatial(value: Any, x: Output, data_format: str | None) -> list[int]:
    """Return a setting for each spatial axis, from one number, one each, or one for every axis."""
    values, rank = nest.flatten(1 if value is None else value), rank_of(x) - 2
    if len(values) != rank + 2:
        return values * rank if len(values) == 1 else values
    spatial = values[2:] if _is_first(data_format) else values[1:-1]
    if math.prod(values) != math.prod(spatial):
        raise ValueError(f"{values} reaches across the batch or the channels")
    return spatial


def _pooling(is_max: bool) -> Function:
    def function(x: Output, ksize: Any, strides: Any, padding: str, data_format: Any = None) -> Any:
        window, steps = (_spatial(value, x, data_format) for value in (ksize, strides))
        return _moved(x, data_format, lambda x: pool(x, is_max, window, steps, padding))

    return function


def _convolution(convolve: Function) -> Function:
    def function(
        x: Output,
        filters: Any = None,
        strides: Any = None,
        padding: Any = "VALID",
        *,
        data_format: Any = None,
        dilations: Any = None,
        filter: Any = None,
        stride: Any = None,
        rate: Any = None,
        dilation_rate: Any = None,
        use_cudnn_on_gpu: Any = None,
    ) -> Any:
        x, kernel = alike(x, filter if filters is None else filters)
        settings = strides or stride, dilations or rate or dilation_rate
        steps, rates = (_spatial(value, x, data_format) for value in settings)
        if not isinstance(padding, str):
            x, padding = shared.pad(x, padding, "constant", 0), "valid"
        return _moved(x, data_format, lambda x: convolve(x, kernel, steps, padding.lower(), rates))

    return function


def _blocks(op_type: str) -> Function:
    return lambda x, block_size, *, data_format="NHWC": _moved(
        x, data_format, lambda x: x.graph.op(op_type, x, block_size)[0]
    )


def _last_axis(function: Function) -> Function:
    def along(x: Output, axis: Any = None, *, dim: Any = None) -> Any:
        return function(x, next((a for a in (axis, dim) if a is not None), -1))

    return along


def _dropout(
    x: Output, rate: Any = None, noise_shape: Any = None, seed: Any = None, *, keep_prob: Any = None
) -> Output:
    """The function, unlike the layer, drops in inference too."""
    graph, rate = x.graph, 1 - keep_prob if rate is None else rate
    draws = graph.random_uniform(graph.shape(x) if noise_shape is None else noise_shape, x.dtype)
    return graph.select_v2(draws >= rate, x / (1 - rate), 0)


def _resize(
    x: Output,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Any:
    antialias = antialias and method not in ("nearest", "area")
    size = _new_size(x, size, preserve_aspect_ratio)
    return image.resize(x, size, method, antialias=antialias, jit=False)


def _old_resize(
    x: Output,
    size: Any,
    method: Any = 0,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
) -> Any:
    method = _OLD_METHODS[method] if isinstance(method, int) else method
    size = _new_size(x, size, preserve_aspect_ratio)
    return image.resize(x, size, method, "tensorflow1", align_corners=align_corners, jit=False)


def _old_resize_by(method: str) -> Function:
    def function(
        x: Output, size: Any, align_corners: bool = False, *, half_pixel_centers: bool = False
    ) -> Any:
        return (
            _resize(x, size, method)
            if half_pixel_centers
            else _old_resize(x, size, method, align_corners)
        )

    return function


def _new_size(x: Output, size: Any, keeps_ratio: bool) -> list[Any]:
    if keeps_ratio:
        graph = x.graph
        have = cast(graph.shape(x)[-3:-1], dtypes.float32)
        scale = graph.min(cast(graph.convert([size[0], size[1]]), dtypes.float32) / have, 0)
        size = cast(graph.round(have * scale), dtypes.int32)
    return [size[0], size[1]]


def _crop(
    x: Output, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Output:
    rows = slice(offset_height, offset_height + target_height)
    return x[..., rows, offset_width : offset_width + target_width, :]


def _pad(
    x: Output, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Output:
    rows = [offset_height, target_height - offset_height - dim(x, -3)]
    columns = [offset_width, target_width - offset_width - dim(x, -2)]
    return x.graph.pad(x, [[0, 0], rows, columns, [0, 0]][-rank_of(x) :])


def _crop_or_pad(x: Output, target_height: Any, target_width: Any) -> Output:
    spare = dim(x, -3) - target_height, dim(x, -2) - target_width
    cut, added = ([_at_least_0(sign * n // 2) for n in spare] for sign in (1, -1))
    x = _crop(x, cut[0], cut[1], target_height, target_width)
    return _pad(x, added[0], added[1], target_height, target_width)


def _resize_with_pad(
    x: Output,
    target_height: int,
    target_width: int,
    method: str = "bilinear",
    antialias: bool = False,
) -> Output:
    """The sizes are worked out in float32, whose rounding decides a row here and there."""
    graph, target = x.graph, np.array([target_height, target_width], np.float32)
    have, shape = cast(graph.shape(x)[-3:-1], dtypes.float32), shape_of(x)
    fitted = have / graph.max(have / target, 0)
    size, before = (
        cast(fitted, dtypes.int32),
        cast((graph.constant(target) - fitted) / 2, dtypes.int32),
    )
    y = _resize(x, size, method, antialias=antialias)
    y = _pad(y, before[0], before[1], target_height, target_width)
    return graph.ensure_shape(y, [*shape[:-3], target_height, target_width, shape[-1]])


def _at_least_0(size: Any) -> Any:
    return size.graph.maximum(size, 0) if isinstance(size, Output) else max(size, 0)


def _central_crop(x: Output, central_fraction: float) -> Output:
    def kept(size: Any) -> slice:
        if isinstance(size, Output):
            whole = cast(size, dtypes.float64)
            start: Any = cast((whole - whole * central_fraction) / 2, dtypes.int32)
        else:
            start = int((size - size * central_fraction) / 2)
        return slice(start, size - start)

    return x[..., kept(dim(x, -3)), kept(dim(x, -2)), :]


def _rot90(x: Output, k: int = 1) -> Output:
    for _ in range(k % 4):
        x = manipulation.moveaxis(x.graph.reverse_v2(x, [-2]), -2, -3)
    return x


def _sobel_edges(x: Output) -> Output:
    down = np.outer([-1, 0, 1], [1, 2, 1])
    kernels = np.stack([down, down.T], -1)[:, :, None].repeat(dim(x, 3), 2)
    padded = shared.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "reflect", 0)
    y = windows.convolve_each(padded, alike(padded, kernels)[1], [1, 1], "valid", [1, 1])
    return manipulation.reshape(y, [*dims(x), 2])


def _clip_by_norm(x: Output, clip_norm: Any, axes: Any = None) -> Any:
    length = x.graph.sqrt(x.graph.sum(x * x, shared.axes_of(x, axes), keep_dims=True))
    return x * clip_norm / x.graph.maximum(length, clip_norm)


def _standardize(x: Output) -> Output:
    graph, x, axes = x.graph, cast(x, dtypes.float32), [-3, -2, -1]
    mean, variance = shared.mean_and_variance(x, axes, True)
    count = cast(graph.prod(graph.shape(x)[-3:], 0), dtypes.float32)
    return (x - mean) / graph.sqrt(graph.maximum(variance, 1 / count))


def _convert_image(x: Output, dtype: Any, saturate: bool = False) -> Output:
    """Integers span their whole range, and floating-point numbers 0 to 1."""
    target = dtypes.as_dtype(dtype)
    if target is x.dtype or (x.dtype.is_floating and target.is_floating):
        return cast(x, target)
    if target.is_floating:
        return cast(x, target) * (1 / np.iinfo(x.dtype.numpy).max)
    if x.dtype.is_integer:
        raise ValueError("tfc does not convert images between two integer dtypes")
    scaled = x * (np.iinfo(target.numpy).max + 0.5)
    return shared.saturate_cast(scaled, target) if saturate else cast(scaled, target)


def _frame(
    x: Output,
    frame_length: int,
    frame_step: int,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: int = -1,
) -> Any:
    axis %= rank_of(x)
    x = manipulation.moveaxis(x, axis, -1)
    if pad_end:
        size = dim(x, -1)
        missing = x.graph.maximum(
            (-(-size // frame_step) - 1) * frame_step + frame_length - size, 0
        )
        x = shared.pad(x, [[0, 0]] * (rank_of(x) - 1) + [[0, missing]], "constant", pad_value)
    return manipulation.moveaxis(
        audio.frames(x, frame_length, frame_step), (-2, -1), (axis, axis + 1)
    )


def _stft(
    x: Output,
    frame_length: int,
    frame_step: int,
    fft_length: int | None = None,
    window_fn: Any = "hann_window",
    pad_end: bool = False,
) -> Output:
    name = window_fn and str(window_fn).removesuffix("_window")
    window = audio.window_of(name, frame_length).astype(x.dtype.numpy)
    length = fft_length or 2 ** math.ceil(math.log2(frame_length))
    return audio.spectrum(_frame(x, frame_length, frame_step, pad_end) * window, length)


def _activation(name: str) -> Function:
    def function(x: Output, *, layer: Layer) -> Output:
        return activations.activate(layer, name, x)

    return function


FUNCTIONS: dict[str, Function] = {
    "log_sigmoid": _activation("log_sigmoid"),
    "leaky_relu": lambda x, alpha=0.2: x.graph.leaky_relu(x, alpha=float(alpha)),
    "gelu": activations.gelu,
    **dict.fromkeys(("silu", "swish"), lambda x, beta=1.0: x * x.graph.sigmoid(x * beta)),
    "softmax": _last_axis(activations.softmax),
    "log_softmax": _last_axis(activations.log_softmax),
    "dropout": _dropout,
    "compat.v1.nn.dropout": by_position(_dropout, "keep_prob noise_shape seed"),
    "crelu": lambda x, *, axis=-1: x.graph.relu(shared.concatenate([x, -x], axis)),
    "clip_by_norm": _clip_by_norm,
    "bias_add": lambda x, bias, data_format=None: _moved(
        x, data_format, lambda x: x.graph.bias_add(*alike(x, bias))
    ),
    "moments": lambda x, axes, shift=None, *, keepdims=None, keep_dims=None: (
        shared.mean_and_variance(x, axes, keepdims or keep_dims)
    ),
    "batch_normalization": lambda x, mean, variance, offset, scale, variance_epsilon: (
        shared.batch_normalization(x, mean, variance, offset, scale, variance_epsilon)
    ),
    **{f"max_pool{rank}": _pooling(True) for rank in ("", "_v2", "1d", "2d", "3d")},
    **{f"avg_pool{rank}": _pooling(False) for rank in ("", "_v2", "1d", "2d", "3d")},
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution"), _convolution(windows.convolve)),
    "compat.v1.nn.convolution": by_position(
        _convolution(windows.convolve), "filter padding strides"
    ),
    "depthwise_conv2d": _convolution(windows.convolve_each),
    "depth_to_space": _blocks("DepthToSpace"),
    "space_to_depth": _blocks("SpaceToDepth"),
    # Images.
    "image.resize": _resize,
    "compat.v1.image.resize": _old_resize,
    "compat.v1.image.resize_images": _old_resize,
    "image.resize_bilinear": _old_resize_by("bilinear"),
    "image.resize_area": lambda x, size, align_corners=False: _old_resize(
        x, size, "area", align_corners
    ),
    "image.resize_bicubic": _old_resize_by("bicubic"),
    "image.resize_nearest_neighbor": _old_resize_by("nearest"),
    "image.crop_to_bounding_box": _crop,
    "image.pad_to_bounding_box": _pad,
    "image.resize_with_crop_or_pad": _crop_or_pad,
    "image.resize_image_with_crop_or_pad": _crop_or_pad,
    "image.resize_with_pad": _resize_with_pad,
    "image.central_crop": _central_crop,
    "image.rot90": _rot90,
    "image.sobel_edges": _sobel_edges,
    "image.adjust_contrast": lambda x, contrast_factor: _convert_image(
        x.graph.adjust_contrastv2(_convert_image(x, dtypes.float32), contrast_factor), x.dtype, True
    ),
    "image.flip_left_right": lambda x: x.graph.reverse_v2(x, [-2]),
    "image.flip_up_down": lambda x: x.graph.reverse_v2(x, [-3]),
    "image.extract_patches": lambda x, sizes, strides, rates, padding: (
        x.graph.extract_image_patches(x, list(sizes), list(strides), list(rates), padding)
    ),
    "image.per_image_standardization": _standardize,
    "image.convert_image_dtype": _convert_image,
    "image.rgb_to_grayscale": lambda x: _convert_image(
        shared.grayscale(_convert_image(x, dtypes.float32)), x.dtype
    ),
    "image.rgb_to_yuv": lambda x: shared.tensordot(x, _YUV, 1),
    "image.grayscale_to_rgb": lambda x: shared.concatenate([x] * 3, -1),
    # Signals.
    "signal.frame": _frame,
    "signal.rfft": lambda x, fft_length=None: audio.spectrum(
        x, dim(x, -1) if fft_length is None else fft_length[0]
    ),
    "signal.stft": _stft,
}
