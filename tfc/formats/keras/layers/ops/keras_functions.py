"""Keras's own functions by their paths below `keras`, as a Lambda calls them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfc.arrays.sizes import dims
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import activations
from tfc.formats.keras.layers.normalization import unit_length
from tfc.formats.keras.layers.ops import keras_arrays, keras_networks, shared, tensorflow_creation
from tfc.formats.keras.layers.ops.calling import OPERATIONS, Function, alike, by_position, floats
from tfc.formats.keras.layers.shaping import rank_of
from tfc.graph.operation import Output

__all__ = ["FUNCTIONS", "function_for", "keras_arrays", "keras_networks"]  # Those enter the rows.

# A function of `keras.ops` is named like its class. `ReLU` is the class of an activation.
_OPERATIONS = {name.lower(): row for name, row in OPERATIONS.items() if name != "ReLU"}
_FAMILIES = {
    "caffe": "resnet resnet50 vgg16 vgg19",
    "tf": "inception_resnet_v2 inception_v3 mobilenet mobilenet_v2 nasnet resnet_v2 xception",
    "torch": "densenet",
    None: "convnext efficientnet efficientnet_v2 mobilenet_v3 regnet resnet_rs",  # In the model.
}
_BGR_MEANS = (103.939, 116.779, 123.68)
_MEANS, _DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_ACTIVATIONS = (
    "exponential hard_sigmoid hard_silu hard_swish hard_tanh linear log_sigmoid mish relu6 selu "
    "sigmoid silu softplus softsign swish tanh tanh_shrink"
)


def _preprocess(x: Output, data_format: str | None = None, mode: str = "caffe") -> Any:
    """Scale images of 0 to 255 as the models trained on ImageNet expect."""
    x, is_first = floats(x), data_format == "channels_first"

    def per_channel(values: Any) -> Any:
        return np.array(values, x.dtype.numpy).reshape((3, 1, 1) if is_first else 3)

    if mode == "tf":
        return x / 127.5 - 1
    if mode == "torch":
        return (x / 255 - per_channel(_MEANS)) / per_channel(_DEVIATIONS)
    if mode != "caffe":
        raise ValueError(f"the mode {mode!r} is unknown")
    return x.graph.reverse_v2(x, [-3 if is_first else -1]) - per_channel(_BGR_MEANS)


def _family(mode: str | None) -> Function:
    if mode is None or mode == "tf":  # The layout does not matter, so it is not asked for.
        return lambda x, data_format="any": x if mode is None else _preprocess(x, mode="tf")
    return lambda x, data_format=None: _preprocess(x, data_format, mode)


def _activation(name: str) -> Function:
    return lambda x, *, layer: activations.activate(layer, name, x)


def _relu(
    x: Output, negative_slope: Any = 0, max_value: Any = None, threshold: Any = 0, *, alpha: Any = 0
) -> Output:
    return activations.relu(x, negative_slope or alpha, max_value, threshold)


def _drawn(name: str) -> Function:
    draw = tensorflow_creation.FUNCTIONS[f"random.{name}"]
    if name == "uniform":
        return lambda shape, minval=0.0, maxval=1.0, dtype=None, seed=None, *, layer: draw(
            shape, minval, maxval, dtype or layer.dtype, layer=layer
        )
    return lambda shape, mean=0.0, stddev=1.0, dtype=None, seed=None, *, layer: draw(
        shape, mean, stddev, dtype or layer.dtype, layer=layer
    )


def _filled(name: str) -> Function:
    fill = tensorflow_creation.FUNCTIONS[name]
    return lambda shape, dtype=None, *, layer: fill(
        [shape] if isinstance(shape, int) else shape, dtype or layer.dtype, layer=layer
    )


def _resize(
    images: Output,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    *,
    data_format: str | None = None,
    **options: Any,
) -> Any:
    if not images.dtype.is_floating:
        raise ValueError("the dtype of resized integers depends on the release and the backend")
    options.update(size=size, interpolation=interpolation, antialias=antialias)
    return OPERATIONS["Resize"](images, data_format=data_format, **options)


def _compared(x: Any, y: Any) -> list[Output]:
    pair = alike(x, y, floating=True)
    if rank_of(pair[0]) != rank_of(pair[1]):
        raise ValueError("the releases broadcast a loss's operands of two ranks differently")
    return pair


def _mean_error(op_type: str) -> Function:
    def function(x: Any, y_pred: Any) -> Any:
        x, y = _compared(x, y_pred)
        return x.graph.mean(x.graph.op(op_type, y - x)[0], -1)

    return function


def _cosine_loss(x: Any, y_pred: Any, axis: int = -1, *, layer: Layer) -> Any:
    if layer.version < (2, 4):
        raise ValueError("the sign of cosine_similarity depends on the release")
    least = 1e-6 if layer.version < (3,) else 1e-7
    x, y = (unit_length(part, axis, least) for part in _compared(x, y_pred))
    return -x.graph.sum(x * y, axis)


FUNCTIONS: dict[str, Function] = {
    # Where a function's arguments are not those of its class.
    "ops.average": by_position(OPERATIONS["Average"], "axis weights"),
    "ops.pad": by_position(OPERATIONS["Pad"], "pad_width mode constant_values"),
    "ops.einsum": shared.einsum,
    "ops.full": lambda shape, fill_value, dtype=None, *, layer: OPERATIONS["Full"](
        fill_value, shape, dtype, layer=layer
    ),
    "ops.image.resize": _resize,
    "ops.swish": OPERATIONS["Silu"],
    "ops.hard_swish": OPERATIONS["HardSilu"],
    "ops.shape": lambda x: tuple(dims(x)),
    "ops.ndim": rank_of,
    "ops.zeros": _filled("zeros"),
    "ops.ones": _filled("ones"),
    **{f"random.{name}": _drawn(name) for name in ("normal", "uniform", "truncated_normal")},
    **{f"activations.{name}": _activation(name) for name in _ACTIVATIONS.split()},
    "activations.relu": _relu,
    "activations.leaky_relu": OPERATIONS["LeakyRelu"],
    "activations.elu": OPERATIONS["Elu"],
    "activations.gelu": activations.gelu,
    "activations.softmax": activations.softmax,
    "activations.log_softmax": activations.log_softmax,
    **{f"losses.{name}": _mean_error("Square") for name in ("mse", "MSE", "mean_squared_error")},
    **{f"losses.{name}": _mean_error("Abs") for name in ("mae", "MAE", "mean_absolute_error")},
    "losses.cosine_similarity": _cosine_loss,
    "applications.imagenet_utils.preprocess_input": _preprocess,
    **{
        f"applications.{family}.preprocess_input": _family(mode)
        for mode, families in _FAMILIES.items()
        for family in families.split()
    },
}


def function_for(path: str) -> Function | None:
    """Return what stands for a function of Keras other than those of its backend."""
    module, _, name = path.rpartition(".")
    if module in ("ops.numpy", "ops.nn"):
        module, path = "ops", f"ops.{name}"
    if path in FUNCTIONS or module not in ("ops", "ops.image", "ops.linalg"):
        return FUNCTIONS.get(path)
    return _OPERATIONS.get(name.replace("_", ""))
