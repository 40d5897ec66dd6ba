"""Calling the function that a node stands for, and giving its operands one dtype."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from tfc.arrays import emitting, promotion
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.rules import rule
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.handles import dtypes

# It takes the arguments of the function that it stands for, and the `Layer` if it names `layer`.
# Those that it takes by position are in the same order in every release.
Function: TypeAlias = Callable[..., Any]

OPERATIONS: dict[str, Function] = {}  # Those of Keras 3, by their classes.

# To the dtype that a tensor has, these return that very tensor, and so its mask.
_CONVERSIONS = re.compile(
    r"(^|\.)(Cast|ConvertToTensor|cast|cast_to_floatx|convert_to_tensor|to_float|linear)$"
)
_KINDS = "bifc"  # A mix takes the last of its kinds.
_USUAL = (dtypes.bool_, dtypes.int32, dtypes.float32, dtypes.complex64)


def call(
    layer: Layer, name: str, function: Function, args: Any, kwargs: dict[str, Any], mask: Any = None
) -> Any:
    """Return the function's result. An argument that it lacks is refused."""
    signature = inspect.signature(function)
    # A function may have an argument called `mask`, which is not the mask of its input.
    own = nest.flatten(layer.mask_of(args[0]) if args else None)
    if any(leaf is not None and not any(leaf is m for m in own) for leaf in nest.flatten(mask)):
        kwargs["mask"] = mask
    kwargs.pop("name", None)
    if "layer" in signature.parameters:
        kwargs["layer"] = layer
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        layer.refuse(f"is called with arguments that tfc does not understand ({error})")
    result, x = function(*args, **kwargs), args[0] if args else None
    if isinstance(x, Output) and _CONVERSIONS.search(name):
        is_same = result.dtype is (dtypes.float16 if x in layer.build.halves else x.dtype)
        return layer.masked(result, layer.mask_of(x) if is_same else None)
    return nest.map_leaves(lambda y: layer.masked(y, None), result)


def enter_operations(table: Mapping[str, Function]) -> None:
    """Enter a rule for each operation of Keras 3. A key may list several, with spaces."""
    for names, function in table.items():
        OPERATIONS.update(dict.fromkeys(names.split(), function))
        rule(*(f"ops.{name}" for name in names.split()), ignored=None, casts=False)(
            _operation(function)
        )


def _operation(function: Function) -> Function:
    def build(layer: Layer, /, *args: Any, mask: Any = None, **kwargs: Any) -> Any:
        # Releases differ in what they keep in the config and what in the call.
        options = {key: value for key, value in layer.config.items() if key != "trainable"}
        policy = options.get("dtype")
        if isinstance(policy, dict) or "dtype" not in inspect.signature(function).parameters:
            options.pop("dtype", None)
        return call(layer, layer.class_name, function, args, {**options, **kwargs}, mask)

    return build


def alike(*values: Any, beside: Any = None, floating: bool = False) -> list[Output]:
    """Return tensors of one dtype. A constant decides only the kind, never the width."""
    graph = emitting.arrays_in([values, beside])[0].graph
    items = [graph.convert(v) if emitting.arrays_in([v]) else np.asarray(v) for v in values]
    kinds = [
        np.dtype(item.dtype.numpy if isinstance(item, Output) else item.dtype) for item in items
    ]
    letters = [kind.kind.replace("u", "i").replace("V", "f") for kind in kinds]
    if not set(letters) <= set(_KINDS):
        return [graph.convert(value) for value in values]
    top = max([*letters, "f" if floating else "b"], key=_KINDS.index)
    tensors = [
        item.dtype
        for item, letter in zip(items, letters, strict=True)
        if letter == top and isinstance(item, Output)
    ]
    dtype = reduce(promotion.promote, tensors) if tensors else _USUAL[_KINDS.index(top)]
    return [
        cast(item, dtype) if isinstance(item, Output) else graph.constant(item.astype(dtype.numpy))
        for item in items
    ]


def cast(x: Output, dtype: Any) -> Output:
    """Return `x` in a dtype, or as it is for None."""
    is_same = dtype is None or dtypes.as_dtype(dtype) is x.dtype
    return x if is_same else x.graph.cast(x, dtype)


def lists(value: Any) -> Any:
    """Return a nest with lists in place of its tuples."""
    return [*map(lists, value)] if isinstance(value, list | tuple) else value


def either(*values: Any) -> Any:
    """Return the one that was given of an argument's new and old names."""
    return next((value for value in values if value is not None), None)


def by_position(function: Function, names: str) -> Function:
    """Return `function` for callers that give these arguments, after the first, by position."""

    def named(first: Any, *args: Any, **kwargs: Any) -> Any:
        keys = names.split()[: len(args)]
        return function(first, **dict(zip(keys, args, strict=True)), **kwargs)

    return named


def floats(x: Output) -> Output:
    """Return integers and flags as float32, and anything else as it is."""
    return alike(x, floating=True)[0]


def unary(function: Function, floating: bool = False) -> Function:
    """Return `function` for an operand that either library calls `x`."""
    return lambda x: function(floats(x) if floating else x)


def binary(function: Function, floating: bool = False) -> Function:
    """Return `function` for two operands of any dtypes; TensorFlow calls the second `y`."""
    return lambda x, y: function(*alike(x, y, floating=floating))


def op(op_type: str) -> Function:
    """Return a function that adds an op with one result."""
    return lambda *inputs: inputs[0].graph.op(op_type, *inputs)[0]
