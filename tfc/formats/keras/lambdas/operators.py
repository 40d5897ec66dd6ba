"""Python's operators on a Lambda's values: by TensorFlow's rules, or else by Python's own."""

from __future__ import annotations

import ast
import operator
from functools import partial
from typing import Any

import numpy as np

from tfc.formats.keras import releases
from tfc.formats.keras.lambdas import names, ragged, values
from tfc.formats.keras.lambdas.errors import Unreadable
from tfc.formats.keras.lambdas.values import Dtype, Open, Rows, Saved, Shape, is_sequence, operand
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.ops import tensorflow
from tfc.formats.keras.layers.ops.calling import Function, alike
from tfc.graph.operation import Output

_MAX_BITS = 1024
_MAX_ITEMS = 2**16
# Each operator on constants, and TensorFlow's function for it.
_BINARY: dict[type, tuple[Function, str | None]] = {
    ast.Add: (operator.add, "add"),
    ast.Sub: (operator.sub, "subtract"),
    ast.Mult: (operator.mul, "multiply"),
    ast.Div: (operator.truediv, "truediv"),
    ast.FloorDiv: (operator.floordiv, "floordiv"),
    ast.Mod: (operator.mod, "mod"),
    ast.Pow: (operator.pow, "pow"),
    ast.MatMult: (operator.matmul, "matmul"),
    ast.BitAnd: (operator.and_, None),
    ast.BitOr: (operator.or_, None),
    ast.BitXor: (operator.xor, None),
    ast.LShift: (operator.lshift, "left_shift"),
    ast.RShift: (operator.rshift, "right_shift"),
    ast.Lt: (operator.lt, "less"),
    ast.LtE: (operator.le, "less_equal"),
    ast.Gt: (operator.gt, "greater"),
    ast.GtE: (operator.ge, "greater_equal"),
    ast.Eq: (operator.eq, "equal"),
    ast.NotEq: (operator.ne, "not_equal"),
}
# What == means for a ragged tensor depends on the release of TensorFlow.
_NOT_ON_RAGGED: dict[type, str] = {ast.MatMult: "@", ast.Eq: "==", ast.NotEq: "!="}


def unary(layer: Layer, kind: type[ast.unaryop], x: Any) -> Any:
    """Return `-x`, `+x`, `~x` or `not x`."""
    if kind is ast.Not:
        return not values.truth(x)
    if isinstance(x, Rows):
        return ragged.call(layer, "operator", partial(unary, layer, kind), [x], {})
    function: Any = {ast.USub: operator.neg, ast.UAdd: operator.pos}.get(kind, operator.invert)
    return function(operand(x) if isinstance(x, Output | Open) else _number(x))


def binary(layer: Layer, kind: type, x: Any, y: Any, floors: bool = False) -> Any:
    """Return the result of arithmetic or of an ordering. `floors` is for Python 2's `/`."""
    function, name = _BINARY[kind]
    if kind in (ast.Add, ast.Mult) and (joined := _joined(kind, x, y)) is not None:
        return joined
    if isinstance(x, Rows) or isinstance(y, Rows):
        name = _NOT_ON_RAGGED.get(kind, "operator")
        return ragged.call(layer, name, partial(binary, layer, kind, floors=floors), [x, y], {})
    if values.has_tensor([x, y]):
        if not any(isinstance(v, Output | Open | Saved) for v in (x, y)):
            raise Unreadable("calculates with a list of tensors")
        x, y = _tensors(layer, operand(x), operand(y))
        name = "div" if floors and kind is ast.Div else name
        return (tensorflow.FUNCTIONS[name] if name else function)(x, y)
    x, y = _number(x), _number(y)
    if kind is ast.MatMult:
        values.check_size([np.size(x), np.size(y)])
    else:
        values.check_size(np.broadcast_shapes(np.shape(x), np.shape(y)))
    if (
        isinstance(x, int)
        and isinstance(y, int)
        and kind in (ast.Pow, ast.LShift)
        and y > _MAX_BITS
    ):
        raise Unreadable("calculates an integer that is too large")
    if floors and kind is ast.Div and all(np.asarray(v).dtype.kind in "biu" for v in (x, y)):
        function = operator.floordiv
    return function(x, y)


def _number(value: Any) -> Any:
    """Only an array would not have been an error here."""
    found = values.constant(value)
    return np.array(found) if is_sequence(value) else value


def _tensors(layer: Layer, x: Any, y: Any) -> list[Output]:
    pair = [x, y]
    if layer.has(releases.HAS_THEANO_TENSORS):  # It widens where TensorFlow wraps around.
        is_narrow = [
            isinstance(v, Output) and v.dtype.is_integer and v.dtype.size < 4 for v in pair
        ]
        if any(is_narrow):
            raise Unreadable("calculates with narrow integers, whose rules differ in Theano")
    tensors = alike(x, y)
    if tensors[0].dtype.is_integer:
        limits = np.iinfo(tensors[0].dtype.numpy)
        given = (np.asarray(v) for v in pair if not values.has_tensor(v))
        if any(((v < limits.min) | (v > limits.max)).any() for v in given):
            raise Unreadable(f"calculates with a number that does not fit {limits.dtype}")
    return tensors


def _joined(kind: type, x: Any, y: Any) -> Any:
    """Return the sum of two sequences, or a sequence's repetition. None if it is neither."""
    if kind is ast.Mult and not is_sequence(x):
        x, y = y, x
    if not (is_sequence(x) and (is_sequence(y) if kind is ast.Add else isinstance(y, int))):
        return None
    saved = [part for part in (x, y) if isinstance(part, Saved)]
    # Sizes beside a tuple in the code are joined to it. Anything else might be an array.
    is_shape = kind is ast.Add and len(saved) == 1 and all(map(_is_size, (*x, *y)))
    if saved and (not is_shape or isinstance(saved[0], values.Sizes)):
        raise Unreadable("adds or repeats a value that may have been either a list or an array")
    if len(x) * (y if kind is ast.Mult else 1) > _MAX_ITEMS:
        raise Unreadable("makes a list that is too long")
    items = [*x, *y] if kind is ast.Add else [*x] * y
    if isinstance(x, Shape) or isinstance(y, Shape):
        return Shape(items)
    return items if isinstance(x, list) or isinstance(y, list) else tuple(items)


def _is_size(value: Any) -> bool:
    return value is None or isinstance(value, int | Open | Output)


def compare(layer: Layer, kind: type, x: Any, y: Any) -> Any:
    """Return the result of any comparison."""
    x, y = values.known(x), values.known(y)
    if kind in (ast.Is, ast.IsNot):
        if not any(v is None or isinstance(v, bool) for v in (x, y)):
            raise Unreadable("asks whether two values are the same object")
        return (x is y) == (kind is ast.Is)
    if kind in (ast.In, ast.NotIn):
        items = [*y] if is_sequence(y) or isinstance(y, dict) else None
        if items is None:
            raise Unreadable("looks for a value in something other than a list")
        return any(values.truth(compare(layer, ast.Eq, x, v)) for v in items) == (kind is ast.In)
    if any(map(is_sequence, (x, y))) and not any(
        isinstance(v, Output | np.ndarray) for v in (x, y)
    ):
        raise Unreadable("compares lists")
    if kind in (ast.Eq, ast.NotEq):
        if any(v is None or isinstance(v, str) for v in (x, y)):
            if any(isinstance(v, Output) for v in (x, y)) and None not in (_flat(x), _flat(y)):
                raise Unreadable("compares a tensor with text")
            return (_flat(x) == _flat(y)) == (kind is ast.Eq)
        if values.has_tensor([x, y]) and names.tensorflow_of(layer) != (2,):
            raise Unreadable("has == or != on tensors, which TensorFlow 1 and 2 read differently")
    return binary(layer, kind, x, y)


def _flat(value: Any) -> Any:
    if isinstance(value, Dtype):
        return str(value)
    if isinstance(value, np.ndarray):
        raise Unreadable("compares an array with None or text")
    return "<tensor>" if isinstance(value, Output) else operand(value)


def index(owner: Any, key: Any) -> Any:
    """Return `owner[key]`."""
    if isinstance(owner, Output):
        if isinstance(key, list | Saved) and not all(isinstance(part, slice) for part in key):
            raise Unreadable("indexes a tensor with a list, which the backends read differently")
        parts = [_part(part) for part in (key if is_sequence(key) else [key])]
        return owner[tuple(parts)]
    if isinstance(owner, dict):
        return owner[key]
    if isinstance(owner, Saved) and isinstance(key, tuple):
        owner = np.array(values.constant(owner))
    if isinstance(owner, np.ndarray | np.generic):
        parts = [_part(part) for part in (key if isinstance(key, tuple) else [key])]
        if not all(part is None or part is ... or isinstance(part, int | slice) for part in parts):
            raise Unreadable("indexes an array with more than numbers and slices")
        return np.asarray(owner)[tuple(parts)]
    if not is_sequence(owner):
        raise Unreadable(f"takes an item of {operand(owner)!r:.60}")
    found = owner[_part(key)]
    is_kept = isinstance(key, slice) and isinstance(owner, Saved | Shape)
    return type(owner)(found) if is_kept else found


def _part(part: Any) -> Any:
    if isinstance(part, slice):
        return slice(*map(_part, (part.start, part.stop, part.step)))
    return operand(values.known(part))  # As an index, None would have been no error.
