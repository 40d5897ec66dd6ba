"""The functions of NumPy, `math` and Python itself that a Lambda may call on constants."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tfc.formats.keras.lambdas import values
from tfc.formats.keras.lambdas.errors import Unreadable
from tfc.formats.keras.lambdas.values import Open, constant, is_sequence, operand
from tfc.formats.keras.layers.ops.calling import Function, cast
from tfc.formats.keras.layers.shaping import shape_of
from tfc.graph.operation import Output
from tfc.handles import dtypes

_NUMBERS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}
VALUES: dict[str, Any] = {
    **{f"{module}.{name}": v for module in ("numpy", "math") for name, v in _NUMBERS.items()},
    "numpy.newaxis": None,
    "tensorflow.newaxis": None,
    "builtins.True": True,  # Python 2 looks these up.
    "builtins.False": False,
    "builtins.None": None,
    "builtins.Ellipsis": ...,
}
_ON_EACH = "abs ceil cos exp floor log log2 log10 sin sqrt square tanh"
_REDUCING = "max mean min prod sum"
_MATH = "ceil cos exp floor log log2 log10 pow sin sqrt tanh"


def items_of(value: Any) -> list[Any]:
    """Return what iterating over a value gives."""
    if isinstance(value, Output):
        if (count := shape_of(value)[0]) is None or count > 256:
            raise Unreadable("unpacks a tensor whose first size is open or large")
        return [value[i] for i in range(count)]
    if not (is_sequence(value) or isinstance(value, np.ndarray)):
        raise Unreadable(f"unpacks {operand(value)!r:.60}")
    return [*value]


def _array(value: Any, dtype: Any = None) -> Any:
    array = np.array(constant(value))
    return array if dtype is None else array.astype(dtypes.as_dtype(operand(dtype)).numpy)


def _numpy(name: str) -> Function:
    return lambda x: getattr(np, name)(constant(x))


def _reducing(name: str) -> Function:
    return lambda a, axis=None, *, keepdims=False: getattr(np, name)(
        constant(a), axis=tuple(axis) if is_sequence(axis) else axis, keepdims=keepdims
    )


def _math(name: str) -> Function:
    return lambda *numbers: getattr(math, name)(*map(constant, numbers))


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    values.check_size(constant(shape))
    return _array(np.full(constant(shape), constant(fill_value)), dtype)


def _arange(*bounds: Any, dtype: Any = None) -> Any:
    start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    values.check_size((constant(stop) - constant(start)) / constant(step))
    return _array(np.arange(*map(constant, bounds)), dtype)


def _converter(kind: type, dtype: str) -> Function:
    def convert(x: Any) -> Any:
        if isinstance(x, Open | Output):  # This worked only where Keras knew the number.
            return cast(operand(x), dtype)
        return kind(constant(x))

    return convert


def _length(value: Any) -> Any:
    return values.static_shape(value)[0] if isinstance(value, Output) else len(items_of(value))


def _is_instance(value: Any, kinds: Any) -> bool:
    """Only the questions about lists and tuples, by which code tells one input from several."""
    asked = {getattr(kind, "paths", [""])[0] for kind in (kinds if is_sequence(kinds) else [kinds])}
    if not asked <= {"builtins.list", "builtins.tuple"}:
        raise Unreadable("asks for the class of a value")
    # Layers are called with lists, and that is also what Keras's own load gives them.
    if (
        len(asked) == 1
        and is_sequence(value)
        and not (type(value) is list and "builtins.list" in asked)
    ):
        raise Unreadable("asks whether a value is a list or a tuple, which a file stores alike")
    return is_sequence(value)


def _eye(size: Any, *, dtype: Any = None) -> Any:
    values.check_size([constant(size)] * 2)
    return _array(np.eye(constant(size)), dtype)


def _extreme(function: Function) -> Function:
    return lambda *items: function(constant(items[0] if len(items) == 1 else items))


FUNCTIONS: dict[str, Function] = {
    **{f"numpy.{name}": _numpy(name) for name in _ON_EACH.split()},
    **{f"numpy.{name}": _reducing(name) for name in _REDUCING.split()},
    **{f"math.{name}": _math(name) for name in _MATH.split()},
    "numpy.array": _array,
    "numpy.asarray": _array,
    "numpy.zeros": lambda shape, dtype=None: _full(shape, 0.0, dtype),
    "numpy.ones": lambda shape, dtype=None: _full(shape, 1.0, dtype),
    "numpy.full": _full,
    "numpy.eye": _eye,
    "numpy.arange": _arange,
    "numpy.reshape": lambda a, shape: np.reshape(constant(a), constant(shape)),
    "numpy.expand_dims": lambda a, axis: np.expand_dims(constant(a), constant(axis)),
    "builtins.abs": lambda x: abs(operand(x) if values.has_tensor(x) else constant(x)),
    "builtins.bool": values.truth,
    "builtins.int": _converter(int, "int32"),
    "builtins.float": _converter(float, "float32"),
    "builtins.isinstance": _is_instance,
    "builtins.len": _length,
    "builtins.list": items_of,
    "builtins.tuple": lambda items: tuple(items_of(items)),
    "builtins.max": _extreme(max),
    "builtins.min": _extreme(min),
    "builtins.range": lambda *bounds: _arange(*bounds).tolist(),
    "builtins.slice": slice,
    "builtins.print": lambda *parts, **options: None,
}


def with_operators(binary: Callable[[type, Any, Any], Any]) -> dict[str, Function]:
    """Return the builtins that stand for an operator, which depends on the layer."""

    def total(items: Any) -> Any:
        if isinstance(items, Output):  # NumPy's and the backend's are often imported by this name.
            raise Unreadable("calls `sum` on a tensor, and there are several of that name")
        return reduce(lambda x, y: binary(ast.Add, x, y), items_of(items))

    return {"builtins.sum": total, "builtins.pow": lambda x, y: binary(ast.Pow, x, y)}
