"""NumPy's own functions on tfc's arrays: `np.sum(x)` and `np.exp(x)` emit ops.

For a call with no counterpart here, NumPy gets the values of handles, and refuses an `Output`.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tfc.arrays import (
    broadcasting,
    creation,
    elementwise,
    indexing,
    manipulation,
    numpy_style,
    products,
    promotion,
    reductions,
    sorting,
)
from tfc.arrays.emitting import arrays_in, is_array, is_symbolic

_UFUNC_NAMES = {
    "absolute": "abs",
    "conjugate": "conj",
    "fabs": "abs",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "power": "pow",
    "right_shift": "bitwise_right_shift",
    "rint": "round",
    "true_divide": "divide",
}
_COMPARISONS = {"equal": operator.eq, "not_equal": operator.ne}
_FUNCTION_NAMES = {"amax": "max", "amin": "min", "around": "round"}
_KEYWORDS = {"ddof": "correction", "newshape": "shape"}
# The first module with a function of NumPy's name serves.
_MODULES = (
    numpy_style,
    reductions,
    sorting,
    indexing,
    manipulation,
    broadcasting,
    products,
    creation,
    elementwise,
    promotion,
)
_FUNCTIONS = """
    all amax amin any argmax argmin argsort around astype broadcast_arrays broadcast_to clip
    concatenate copy count_nonzero cumprod cumsum cumulative_prod cumulative_sum diff dot empty_like
    expand_dims flip full_like hstack imag matrix_transpose max mean meshgrid min moveaxis nonzero
    ones_like outer prod ravel real repeat reshape roll round searchsorted sort split squeeze stack
    std sum swapaxes take take_along_axis tensordot tile transpose tril triu unstack var vstack
    where zeros_like
"""


def ufunc(function: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return what a NumPy ufunc gives for these inputs, of which some are tfc's."""
    name = _UFUNC_NAMES.get(function.__name__, function.__name__).replace("arc", "a")
    if method == "__call__" and not kwargs and getattr(np, function.__name__, None) is function:
        if name in _COMPARISONS:  # `array == x` comes here, and `x in [array]` needs its truth.
            return _COMPARISONS[name](*sorted(inputs, key=lambda item: not is_array(item)))
        if found := getattr(products if name in ("matmul", "vecdot") else elementwise, name, None):
            return found(*inputs)
    called = function if method == "__call__" else getattr(function, method)
    if method == "at" and is_array(inputs[0]):
        kwargs = {**kwargs, "out": inputs[0]}
    return _on_values(called, inputs, kwargs)


def function(called: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return what one of NumPy's functions gives for these arguments, of which some are tfc's."""
    own = _counterparts().get(called)
    if own is not None and (bound := _translated(called, own, args, kwargs)) is not None:
        return own(*bound.args, **bound.kwargs)
    if called in (np.shape, np.ndim, np.size) and len(args) == 1 and not kwargs:
        return getattr(args[0], called.__name__)
    if called in (np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, np.put_along_axis):
        kwargs = {**kwargs, "out": args[0]} if args and is_array(args[0]) else kwargs
    return _on_values(called, args, kwargs)


@cache
def _counterparts() -> dict[Any, Callable[..., Any]]:
    found = {}
    for name in filter(vars(np).__contains__, _FUNCTIONS.split()):
        own = _FUNCTION_NAMES.get(name, name)
        found[getattr(np, name)] = next(getattr(m, own) for m in _MODULES if hasattr(m, own))
    return found


def _translated(
    called: Any, own: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> inspect.BoundArguments | None:
    """Return NumPy's arguments as those of `own`, or None if it lacks one that was given."""
    ours, theirs = _signature(own), _signature(called)
    assert ours is not None
    kinds = [parameter.kind for parameter in ours.parameters.values()]
    try:
        if theirs is None or inspect.Parameter.VAR_POSITIONAL in kinds:
            return ours.bind(*args, **kwargs)
        given = theirs.bind(*args, **kwargs).arguments
        # The standard's arrays go by position, under other names; its options have NumPy's names.
        leading = list(theirs.parameters)[: kinds.count(inspect.Parameter.POSITIONAL_ONLY)]
        options = {
            _KEYWORDS.get(name, name): value
            for name, value in given.items()
            if name not in leading
            and (name in ours.parameters or not _is_default(value, theirs.parameters[name]))
        }
        return ours.bind(*(given[name] for name in leading if name in given), **options)
    except TypeError:
        return None


def _is_default(value: Any, parameter: inspect.Parameter) -> bool:
    return value is parameter.default or (isinstance(value, str) and value == parameter.default)


@cache
def _signature(called: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(called)
    except ValueError:  # Older versions of NumPy have none for functions that are written in C.
        return None


def _on_values(called: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = getattr(called, "__name__", "this function")
    for item in filter(is_symbolic, arrays_in([args, list(kwargs.values())])):
        raise TypeError(
            f"NumPy's {name} has no counterpart in a graph for these arguments, and {item.name!r} "
            "has no value until a session runs it. Use tfc.xp, or an op of the graph."
        )
    if arrays_in([kwargs.get("out")]):
        raise TypeError(f"NumPy's {name} cannot write into a TensorHandle; assign to it with []")
    return called(*_values(args), **{key: _values(value) for key, value in kwargs.items()})


def _values(item: Any) -> Any:
    if isinstance(item, list | tuple) and arrays_in(item):
        return (list if isinstance(item, list) else tuple)(map(_values, item))
    return np.asarray(item) if is_array(item) else item
