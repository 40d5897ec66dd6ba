"""Calling the functions and methods that a Lambda names."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

import numpy as np

from tfc.arrays.sizes import dims
from tfc.formats.keras import configs, releases
from tfc.formats.keras.lambdas import constants, names, operators, ragged, values
from tfc.formats.keras.lambdas.errors import Unreadable
from tfc.formats.keras.lambdas.values import Dtype, Method, Named, Open, Rows, Saved, Shape, operand
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers import composites
from tfc.formats.keras.layers.ops import calling
from tfc.formats.keras.layers.ops.calling import OPERATIONS, Function
from tfc.formats.keras.layers.scaling import EPSILON
from tfc.graph import nest
from tfc.graph.operation import Output

# What the libraries call a first argument, which the tables mostly call `x`.
FIRST = (
    *("a", "condition", "data", "features", "image", "images", "indices", "input", "input_"),
    *("input_tensor", "inputs", "logits", "params", "t", "tensor", "value", "values", "x", "x1"),
)
_JOINING = ("concat", "concatenate", "stack", "pack", "add_n", "hstack", "vstack")
_TENSORFLOWS = ("tensorflow.compat.v1", "tensorflow.compat.v2")
_MAX_AXIS = 254
_TENSOR_METHODS = {"sum": "Sum", "mean": "Mean", "astype": "Cast"}  # Of Theano, JAX and PyTorch.


def attribute(layer: Layer, owner: Any, name: str) -> Any:
    """Return `owner.name`."""
    if isinstance(owner, Named):
        paths = (f"{path}.{name}" for path in owner.paths)
        return resolved(names.module(f"{owner.text}.{name}", *paths))
    if isinstance(owner, Output | np.ndarray):
        if name == "shape" and layer.has(releases.HAS_THEANO_TENSORS) and isinstance(owner, Output):
            return layer.graph.shape(owner)
        if name in ("shape", "_keras_shape"):
            return values.static_shape(owner)
        if name == "ndim":
            return len(values.static_shape(owner))
        if name == "dtype":
            return Dtype(owner.dtype.name)
    if isinstance(owner, Rows) and name == "dtype":
        return Dtype(owner.tensor.dtype.name)
    if isinstance(owner, Shape) and name in ("ndims", "rank"):
        return len(owner)
    if isinstance(owner, Dtype) and name in ("name", "base_dtype"):
        return owner
    if name == "value" and isinstance(owner, int | Open):  # A size of TensorFlow 1.
        return owner
    if name in getattr(owner, "_fields", ()) and not isinstance(owner, Method):
        return getattr(owner, name)
    return Method(owner, name)


def resolved(named: Named) -> Any:
    """Return the constant that a name stands for, or else the name."""
    path, *others = named.paths
    if path in constants.VALUES and not others:
        return constants.VALUES[path]
    return next(filter(None, map(names.value_at, named.paths)), named)


def call(layer: Layer, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Return the result of a call."""
    if isinstance(function, Method):
        return _method(layer, function, args, kwargs)
    if isinstance(function, Dtype) and len(args) == 1 and not kwargs:
        return constants.FUNCTIONS["numpy.array"](args[0], function)[()]
    if not isinstance(function, Named):
        raise Unreadable(f"calls {function!r:.60}, a function of which the file has only the name")
    own = {
        **constants.FUNCTIONS,
        **constants.with_operators(partial(operators.binary, layer)),
        **_settings(layer),
    }
    if {"keras.backend.shape", "keras.ops.shape"} <= {*function.paths}:  # A tensor, or a tuple.
        return values.Sizes(dims(*args, **kwargs))
    readings = [(path, row) for path in function.paths for row in names.functions_at(layer, path)]
    if ragged.among([args, [*kwargs.values()]]) and (readings or "builtins.abs" in function.paths):

        def dense(*args: Any, **kwargs: Any) -> Any:
            return call(layer, function, [*args], kwargs)

        return ragged.call(layer, function.paths[0].rpartition(".")[2], dense, args, kwargs)
    if found := next((own[path] for path in function.paths if path in own), None):
        return found(*args, **kwargs)
    if not readings:
        raise Unreadable(f"calls `{function.text}`, which tfc lacks")
    args, kwargs = operand(args), {key: operand(v) for key, v in kwargs.items() if key != "name"}
    fitted = [(path, row, _fitted(layer, path, row, args, kwargs)) for path, row in readings]
    results = [calling.call(layer, path, row, *given) for path, row, given in fitted if given]
    if not results:
        raise Unreadable(f"calls `{function.text}` with arguments that tfc does not understand")
    if not all(_is_same(results[0], other) for other in results[1:]):
        root = function.text.partition(".")[0]
        is_keras = readings[0][0].startswith("keras")
        one, other = ("keras.backend", "keras.ops") if is_keras else _TENSORFLOWS
        raise Unreadable(
            f"calls `{function.text}`, which depends on whether `{root}` was {one} or {other}",
            globals={root: one},
        )
    return results[0]


def with_shape(x: Any, shape: Any) -> Output:
    """Return a tensor as it is after `x.set_shape(shape)`."""
    if not isinstance(x, Output):
        raise Unreadable("sets the shape of something other than a tensor")
    sizes = [
        None if isinstance(size, Open) else operand(size) for size in constants.items_of(shape)
    ]
    shaped: Output = x.graph.ensure_shape(x, sizes)
    return shaped


def _settings(layer: Layer) -> dict[str, Function]:
    """Return the functions of the backend that build no op."""

    def phase(is_for_training: bool, x: Any, alt: Any, training: Any = None) -> Any:
        return x if values.truth(training) == is_for_training else alt

    found: dict[str, Function] = {
        "epsilon": lambda: EPSILON,
        "floatx": lambda: Dtype(layer.dtype.name),
        "backend": partial(_backend, layer),
        "image_data_format": partial(_data_format, layer),
        "image_dim_ordering": lambda: "th" if _data_format(layer) == "channels_first" else "tf",
        "learning_phase": lambda: 0,
        "in_train_phase": partial(phase, True),
        "in_test_phase": partial(phase, False),
        "print_tensor": lambda x, message="", summarize=3: layer.graph.identity(x),
        "int_shape": values.static_shape,
        "dtype": lambda x: Dtype(x.dtype.name),
    }
    return {f"keras.backend.{name}": function for name, function in found.items()}


def _backend(layer: Layer) -> str:
    if layer.version >= (3,):
        raise Unreadable("asks for the backend, which Keras 3 does not save")
    return "theano" if layer.has(releases.HAS_THEANO_TENSORS) else "tensorflow"


def _data_format(layer: Layer) -> str:
    """Keras's global setting is not saved. It was the default, unless a layer hints otherwise."""
    if stated := layer.config.get("data_format"):
        return str(stated)
    found = (entry["config"] for entry in configs.entries_in(layer.build.layers[0].config))
    layouts = [config.get("data_format") or config.get("dim_ordering") for config in found]
    if any(layout in ("channels_first", "channelsFirst", "th") for layout in layouts):
        layer.ask("data_format", "channels_first", "channels_last")
    return "channels_last"


def _fitted(
    layer: Layer, path: str, function: Function, args: list[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]] | None:
    """Return the arguments as a row of the tables takes them, or None if they are not its own."""
    signature, name = inspect.signature(function), path.rpartition(".")[2]
    first, args, kwargs = next(iter(signature.parameters)), list(args), dict(kwargs)
    keys = [first] if first in kwargs else [key for key in FIRST if key in kwargs]
    if not args and len(keys) == 1:
        args = [kwargs.pop(keys[0])]
    if layer.version < (2,) and not layer.has(releases.HAS_THEANO_TENSORS):
        args = _as_since_1(name, args)
    if not args:
        return None
    extra = {"layer": layer} if "layer" in signature.parameters else {}
    args[0] = _first(layer, name, bool(extra) and first not in ("x", "first"), args, kwargs)
    try:
        bound = signature.bind(*args, **kwargs, **extra)
    except TypeError:
        return None
    axes = nest.flatten([bound.arguments.get(key) for key in ("axis", "axes", "batch_dims")])
    if any(isinstance(axis, int) and abs(axis) > _MAX_AXIS for axis in axes):
        return None
    layout = signature.parameters.get("data_format")
    has_setting = path.startswith("keras") and not name.endswith(("to_space", "to_depth"))
    if has_setting and layout and bound.arguments.get("data_format", layout.default) is None:
        bound.arguments["data_format"] = _data_format(layer)
    return [*bound.args], {key: v for key, v in bound.kwargs.items() if key != "layer"}


def _as_since_1(name: str, args: list[Any]) -> list[Any]:
    """Before TensorFlow 1.0, these took the axis first, and a half was rounded away from zero."""
    if name == "round":
        raise Unreadable("rounds, and TensorFlow changed how in the time of Keras 1")
    is_turned = name in ("concat", "split") and len(args) > 1 and isinstance(args[0], int)
    return args[::-1] if is_turned else args


def _first(layer: Layer, name: str, is_raw: bool, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The tables take a tensor first, where the libraries take whatever converts to one."""
    first = args[0]
    if name in _JOINING:
        if not isinstance(first, list):
            raise Unreadable(f"gives `{name}` something other than a list")
        return first if values.has_tensor(first) else [_tensor(layer, part) for part in first]
    # Beside a tensor, a number takes that one's dtype.
    is_beside = np.isscalar(first) and values.has_tensor([args[1:], [*kwargs.values()]])
    if is_raw or is_beside or isinstance(first, Output | str):
        return first
    return OPERATIONS["Stack"](first) if values.has_tensor(first) else _tensor(layer, first)


def _tensor(layer: Layer, value: Any) -> Output:
    array = np.asarray(values.constant(value))
    if array.dtype.kind == "f":
        return layer.graph.constant(array.astype(layer.dtype.numpy))
    return layer.graph.convert(value)


def _is_same(x: Any, y: Any) -> bool:
    """Whether two results come from the same ops."""
    if isinstance(x, list | tuple) and isinstance(y, list | tuple):
        return len(x) == len(y) and all(map(_is_same, x, y))
    if not (isinstance(x, Output) and isinstance(y, Output)):
        return isinstance(x, int) and isinstance(y, int) and x == y
    first, second = x.operation, y.operation
    return x.name == y.name or (
        (first.type, x.index, first.node_def.attr) == (second.type, y.index, second.node_def.attr)
        and first.type != "Placeholder"
        and _is_same(first.inputs, second.inputs)
    )


def _method(layer: Layer, method: Method, args: list[Any], kwargs: dict[str, Any]) -> Any:
    owner, name = method
    if name == "to_tensor" and isinstance(owner, Rows):
        return composites.to_tensor(layer, owner.tensor, [args, kwargs])
    if name == "as_list" and isinstance(owner, Shape) and not (args or kwargs):
        return [*owner]
    if isinstance(owner, np.ndarray | Saved) and name in ("reshape", "astype"):
        function = constants.FUNCTIONS["numpy.reshape" if name == "reshape" else "numpy.array"]
        return function(owner, *([args] if len(args) > 1 else args), **kwargs)
    if isinstance(owner, Output):
        if name == "get_shape" and not (args or kwargs):
            return values.static_shape(owner)
        if name == "reshape" and not kwargs:
            return OPERATIONS["Reshape"](owner, operand(args[0] if len(args) == 1 else args))
        if name in _TENSOR_METHODS and len(args) < 2:
            given = {key: operand(value) for key, value in kwargs.items()}
            function = OPERATIONS[_TENSOR_METHODS[name]]
            return calling.call(layer, name, function, [owner, *operand(args)], given)
    raise Unreadable(f"calls the method `{name}`, which tfc lacks")
