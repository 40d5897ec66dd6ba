"""The values that a Lambda's expressions have, besides tensors and Python's own."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tfc.arrays.sizes import dim
from tfc.formats.keras.lambdas.errors import Unreadable
from tfc.formats.keras.layers.shaping import shape_of
from tfc.graph.operation import Output

MAX_ELEMENTS = 2**22  # Of an array that the code makes.


class Saved(tuple[Any, ...]):
    """What may have been a list, a tuple or an array, since a file stores those alike."""


class Sizes(Saved):
    """The shape that `K.shape` gives in Keras 3, which may have been a tensor or a tuple."""


class Shape(tuple[Any, ...]):
    """A static shape, of ints and `Open` sizes."""


class Dtype(str):
    """A dtype, which compares equal to its name."""


class Open:
    """A size that is not known here. The code saw either None or a number in its place.

    Wherever None would have been an error, it therefore stands for the size of each run.
    """

    def __init__(self, x: Output, axis: int) -> None:
        self.x, self.axis = x, axis


class Rows:
    """A ragged tensor. It is no `Output`, so nothing takes its values for a dense tensor."""

    def __init__(self, tensor: Output) -> None:
        self.tensor = tensor


class Named:
    """A module or a function, with each full path that its name may have."""

    def __init__(self, text: str, *paths: str) -> None:
        self.text, self.paths = text, paths  # The text is as the code spells it.


class Method(NamedTuple):
    """A method of a value, about to be called."""

    owner: Any
    name: str


def static_shape(x: Any) -> Shape:
    """Return the shape of a tensor or an array."""
    sizes = shape_of(x) if isinstance(x, Output) else np.shape(constant(x))
    return Shape(Open(x, axis) if size is None else size for axis, size in enumerate(sizes))


def is_sequence(value: Any) -> bool:
    """Whether a value is a list or a tuple of any kind."""
    return isinstance(value, list | tuple) and not isinstance(value, Method)


def operand(value: Any) -> Any:
    """Return a value as the functions of the tables take it."""
    if isinstance(value, Named | Method):
        name = value.text if isinstance(value, Named) else value.name
        raise Unreadable(f"uses `{name}` as a value, and tfc does not know which")
    if isinstance(value, Rows):
        raise Unreadable("uses a ragged tensor where tfc takes only dense ones")
    if isinstance(value, Open):
        return dim(value.x, value.axis)
    if isinstance(value, list | tuple):
        return [*map(operand, value)]
    if isinstance(value, Dtype):
        return str(value)
    return value.item() if isinstance(value, np.integer | np.bool_) else value


def has_tensor(value: Any) -> bool:
    """Whether a value depends on the layer's input."""
    if isinstance(value, list | tuple):
        return any(map(has_tensor, value))
    return isinstance(value, Output | Open)


def constant(value: Any) -> Any:
    """Return `operand(value)`, which must be numbers that are known now."""
    if has_tensor(value):
        raise Unreadable("gives Python or NumPy a value that is known only when the model runs")
    value = operand(value)
    if not isinstance(value, int) and np.asarray(value).dtype.kind not in "biufc":
        raise Unreadable(f"calculates with {value!r:.60}, which is no number")
    return value


def known(value: Any) -> Any:
    """Return a value for a use in which None is no error."""
    if isinstance(value, Open):
        raise Unreadable(
            f"depends on whether Keras knew the size of axis {value.axis}, which is open here"
        )
    return value


def truth(value: Any) -> bool:
    """Return what `if value` would find."""
    if isinstance(value, Output):
        raise Unreadable("branches on the values of a tensor")
    return bool(known(value) if is_sequence(value) else operand(known(value)))


def check_size(shape: Any) -> None:
    """Refuse an array of a shape that is too large to make."""
    if not np.prod(np.abs(np.asarray(shape, float))) <= MAX_ELEMENTS:
        raise Unreadable(f"makes a constant of more than {MAX_ELEMENTS} elements, the limit")
