"""An array function gives an `Output` for one, and a `TensorHandle` for one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from tfc.arrays.emitting import apart

if TYPE_CHECKING:
    from tfc.arrays.methods import ArrayMethods

_Rest = ParamSpec("_Rest")
_R = TypeVar("_R")


class ArrayFunction(Protocol[_Rest]):
    """A function whose result is an array of the same kind as its first argument."""

    @overload
    def __call__(
        self,
        x: ArrayMethods[_R] | Sequence[ArrayMethods[_R]],
        /,
        *args: _Rest.args,
        **kwargs: _Rest.kwargs,
    ) -> _R: ...
    @overload
    def __call__(self, x: object, /, *args: _Rest.args, **kwargs: _Rest.kwargs) -> Any: ...


class Binary(Protocol):
    """A function of two operands, of which either may be a number."""

    @overload
    def __call__(self, x1: ArrayMethods[_R], x2: object, /) -> _R: ...
    @overload
    def __call__(self, x1: object, x2: ArrayMethods[_R], /) -> _R: ...
    @overload
    def __call__(self, x1: object, x2: object, /) -> Any: ...


def array_function(function: Callable[Concatenate[Any, _Rest], Any]) -> ArrayFunction[_Rest]:
    """Return `function`, with a result that shares no memory with its arguments, as in NumPy."""

    @wraps(function)
    def copying(*args: Any, **kwargs: Any) -> Any:
        return apart(function(*args, **kwargs), args, *kwargs.values())

    return copying


def view_function(function: Callable[Concatenate[Any, _Rest], Any]) -> ArrayFunction[_Rest]:
    """Return `function` itself, typed as an `ArrayFunction`. NumPy's may give a view too."""
    return function
