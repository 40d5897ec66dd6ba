"""The functions of `keras.backend`, which is `K` in most code, from Keras 1 on."""

from __future__ import annotations

from typing import Any

from tfc import image
from tfc.arrays import indexing, manipulation, numpy_style
from tfc.arrays.sizes import dim, dims, product
from tfc.formats.keras import releases
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import activations, images, merging, windows
from tfc.formats.keras.layers.normalization import unit_length
from tfc.formats.keras.layers.ops import keras_functions, shared, tensorflow
from tfc.formats.keras.layers.ops.calling import OPERATIONS, Function, alike, cast, either, floats
from tfc.formats.keras.layers.pooling import pool
from tfc.formats.keras.layers.scaling import EPSILON
from tfc.formats.keras.layers.shaping import per_axis, rank_of, reshape
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.handles import dtypes

_TF, _KERAS = tensorflow.FUNCTIONS, keras_functions.FUNCTIONS
# These are as in `keras.ops`, and so build the same ops.
_AS_IN_OPS = (
    "abs all any cast cos elu equal exp greater greater_equal less less_equal log logsumexp max "
    "maximum min minimum not_equal ones ones_like prod round sigmoid sign sin softmax softplus "
    "softsign square squeeze stack std stop_gradient sum tanh var zeros zeros_like"
)
_IS_FIRST: dict[Any, bool] = {
    "channels_first": True,
    "th": True,
    "channels_last": False,
    "tf": False,
}
_NEVER_NEGATIVE = ("Abs", "Exp", "Relu", "Sigmoid", "Softplus", "Square", "SquaredDifference")


def _is_never_negative(x: Output, depth: int = 6) -> bool:
    op = x.operation
    if op.type == "Const":
        return bool((op.get_attr("value") >= 0).all())
    if op.type in _NEVER_NEGATIVE or not depth:
        return op.type in _NEVER_NEGATIVE
    parts = (_is_never_negative(part, depth - 1) for part in op.inputs)
    if op.type in ("Sum", "Mean"):
        return next(parts)
    if op.type == "Maximum":
        return any(parts)
    is_square = op.type == "Mul" and op.inputs[0].name == op.inputs[1].name
    if op.type == "Pow" and (power := op.inputs[1].operation).type == "Const":
        is_square = bool((power.get_attr("value") == 2).all())
    return is_square or (op.type in ("AddV2", "Mul") and all(parts))


def _sqrt(x: Output) -> Any:
    """It gives 0 for a negative number, and so differs from that of `keras.ops` only there."""
    return OPERATIONS["Sqrt"](x if _is_never_negative(x) else x.graph.maximum(x, 0))


def _mean(x: Output, axis: Any = None, keepdims: bool = False, *, layer: Layer) -> Any:
    if x.dtype is dtypes.bool_ or layer.has(releases.HAS_THEANO_TENSORS):
        x = floats(x)
    return shared.reduction("Mean")(x, axis, keepdims)


def _l2_normalize(x: Output, axis: Any = None, *, layer: Layer) -> Output:
    is_coarse = layer.has(releases.HAS_THEANO_TENSORS) and layer.version >= (2, 1)
    return unit_length(x, shared.axes_of(x, axis), EPSILON**0.5 if is_coarse else 1e-6)


def _batch_dot(x: Any, y: Any, axes: Any = None, *, layer: Layer) -> Output:
    """Multiply the rows in pairs. Early releases are only TensorFlow's product of matrices."""
    x, y = alike(x, y)
    ranks, stated = [rank_of(x), rank_of(y)], None if axes is None else per_axis(axes, 2)
    axes = stated or [ranks[0] - 1, max(ranks[1] - 2, 1)]
    is_early = [not releases.MULTIPLIES_ANY_BATCHES.of(r) for r in layer.build.writers]
    if all(is_early) and ranks[0] == ranks[1] > 2:
        flips = axes[0] != ranks[0] - 1, axes[1] == ranks[1] - 1
        matrices: Output = _TF["matmul"](x, y, *flips)
        return matrices
    if any(is_early) and (max(ranks) > 3 or not stated or min(axes) < 1):
        raise ValueError(f"tfc lacks the early batch_dot of ranks {ranks} over the axes {stated}")
    return merging.dot_rows([x, y], axes)


def _switch(condition: Output, then_expression: Any, else_expression: Any) -> Output:
    """The condition belongs to the first axes."""
    x, y = alike(then_expression, else_expression, beside=condition)
    if rank_of(condition):
        condition = condition[(..., *[None] * (rank_of(x) - rank_of(condition)))]
    return shared.where(condition, x, y)


def _centres_pixels(layer: Layer) -> bool:
    """TensorFlow 1.15 began to, and states the same version of Keras as 1.13 and 1.14."""
    if (stated := layer.config.get("half_pixel_centers")) is not None:
        return bool(stated)
    if any(release.on_tensorflow_1 for release in layer.build.writers):
        layer.ask("half_pixel_centers", False, True)
    return layer.has(releases.CENTRES_PIXELS)


def _resize_images(
    x: Output,
    height_factor: int,
    width_factor: int,
    data_format: str | None = None,
    interpolation: str = "nearest",
    *,
    layer: Layer,
) -> Output:
    x = images.planes_last(x, _IS_FIRST[data_format])
    size = dim(x, 1) * height_factor, dim(x, 2) * width_factor
    if interpolation == "nearest":
        y = indexing.repeat(indexing.repeat(x, height_factor, axis=1), width_factor, axis=2)
    elif layer.has(releases.HAS_THEANO_TENSORS):
        raise ValueError("tfc lacks Theano's bilinear upsampling")
    elif _centres_pixels(layer):
        y = images.resize(x, size, interpolation)
    else:
        y = image.resize(x, size, interpolation, "tensorflow1", jit=False)
    return images.planes_restored(y, _IS_FIRST[data_format])


def _spatial_padding(
    x: Output, padding: Any = ((1, 1), (1, 1)), data_format: str | None = None
) -> Output:
    y = images.planes_last(x, _IS_FIRST[data_format])
    y = windows.pad(y, [per_axis(side, 2) for side in padding])
    return images.planes_restored(y, _IS_FIRST[data_format])


def _on_planes(layer: Layer, x: Output, data_format: str | None, function: Function) -> Output:
    if layer.has(releases.HAS_THEANO_TENSORS):
        raise ValueError("tfc lacks Theano's windows in a Lambda")
    is_first = _IS_FIRST[data_format]
    return images.planes_restored(function(images.planes_last(x, is_first)), is_first)


def _pool(
    x: Output,
    pool_size: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    pool_mode: str = "max",
    *,
    layer: Layer,
) -> Output:
    settings = {"max": True, "avg": False}[pool_mode], [*pool_size], [*strides], padding
    return _on_planes(layer, x, data_format, lambda x: pool(x, *settings))


def _convolution(
    x: Output,
    kernel: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = (1, 1),
    *,
    layer: Layer,
) -> Output:
    x, kernel = alike(x, kernel)
    settings = per_axis(strides, 2), padding, per_axis(dilation_rate, 2)
    return _on_planes(layer, x, data_format, lambda x: windows.convolve(x, kernel, *settings))


def _constant(value: Any, dtype: Any = None, shape: Any = None, *, layer: Layer) -> Any:
    return _TF["constant"](value, dtype or layer.dtype, shape, layer=layer)


def _normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = None,
    seed: Any = None,
    *,
    std: Any = None,
    layer: Layer,
) -> Any:
    return _KERAS["random.normal"](shape, mean, either(std, stddev), dtype, layer=layer)


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = "int32") -> Any:
    return OPERATIONS["Arange"](start, stop, step, dtype)


def _index_of(name: str) -> Function:
    return lambda x, axis=-1: _TF[name](x, axis)


def _running(name: str) -> Function:
    return lambda x, axis=0: _TF[name](x, axis)


FUNCTIONS: dict[str, Function] = {
    **{
        name: function
        for name in _AS_IN_OPS.split()
        if (function := keras_functions.function_for(f"ops.{name}"))
    },
    **{name: _index_of(name) for name in ("argmax", "argmin")},
    **{name: _running(name) for name in ("cumsum", "cumprod")},
    "sqrt": _sqrt,
    "pow": lambda x, a: _TF["pow"](x, a),
    "clip": lambda x, min_value, max_value: shared.clip(x, min_value, max_value),
    "mean": _mean,
    "relu": lambda x, alpha=0.0, max_value=None, threshold=0.0: activations.relu(
        x, alpha, max_value, threshold
    ),
    "hard_sigmoid": lambda x: activations.clip(x * 0.2 + 0.5, 0, 1),
    "l2_normalize": _l2_normalize,
    "dot": OPERATIONS["Dot"],
    "batch_dot": _batch_dot,
    "pool2d": _pool,
    "conv2d": _convolution,
    "switch": _switch,
    "identity": lambda x: x.graph.identity(x),
    "cast_to_floatx": lambda x, *, layer: cast(layer.graph.convert(x), layer.dtype),
    # New tensors.
    "constant": _constant,
    "variable": lambda value, dtype=None, *, layer: _constant(value, dtype, layer=layer),
    "arange": _arange,
    "one_hot": lambda indices, num_classes: OPERATIONS["OneHot"](indices, num_classes),
    "random_normal": _normal,
    "random_uniform": _KERAS["random.uniform"],
    "truncated_normal": _KERAS["random.truncated_normal"],
    "dropout": lambda x, level, noise_shape=None, seed=None: _TF["dropout"](x, level, noise_shape),
    # Shapes, and moving elements.
    "shape": lambda x: x.graph.shape(x),
    "ndim": rank_of,
    "reshape": lambda x, shape: manipulation.reshape(x, shape),
    "flatten": lambda x: numpy_style.ravel(x),
    "batch_flatten": lambda x: reshape(x, [dim(x, 0), product(dims(x)[1:])]),
    "expand_dims": lambda x, axis=-1, *, dim=None: OPERATIONS["ExpandDims"](x, either(dim, axis)),
    "concatenate": lambda tensors, axis=-1: shared.concatenate(tensors, axis),
    "transpose": lambda x: numpy_style.transpose(x, None),
    "permute_dimensions": lambda x, pattern: numpy_style.transpose(x, pattern),
    "reverse": lambda x, axes: x.graph.reverse_v2(x, nest.flatten(axes)),
    "gather": lambda reference, indices, *, layer: _TF["gather"](reference, indices, layer=layer),
    "slice": lambda x, start, size: _TF["slice"](x, start, size),
    "tile": lambda x, n: OPERATIONS["Tile"](x, n),
    "repeat": lambda x, n: x.graph.tile(x[:, None], [1, n, 1]),
    "repeat_elements": lambda x, rep, axis: indexing.repeat(x, rep, axis=axis),
    "resize_images": _resize_images,
    "temporal_padding": lambda x, padding=(1, 1): windows.pad(x, [per_axis(padding, 2)]),
    "spatial_2d_padding": _spatial_padding,
}
