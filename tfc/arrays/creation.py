"""Making arrays. The result is an `Output` if `graph` is given or an argument is one."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tfc.arrays import formulas, manipulation, sizes
from tfc.arrays.emitting import (
    Array,
    Emitter,
    GraphEmitter,
    arrays_in,
    cast,
    emit,
    emitter_of,
    is_array,
    is_symbolic,
    to_device,
)
from tfc.arrays.promotion import DEFAULTS, array, astype, kind, natural, require
from tfc.arrays.typed import ArrayFunction, array_function
from tfc.errors import ConversionError, InvalidArgumentError
from tfc.handles import dtypes
from tfc.handles.convert import to_array
from tfc.handles.dtypes import DType, DTypeLike, as_dtype
from tfc.handles.shapes import shape_text

if TYPE_CHECKING:
    from tfc.graph.graph import Graph

_FLOAT = DEFAULTS["f"]


def _emitter(graph: Graph | None, *values: Any) -> Emitter:
    if graph is not None and not hasattr(graph, "op"):
        raise TypeError(f"graph must be a Graph, got {graph!r}")
    return emitter_of(*values) if graph is None else GraphEmitter(graph)


def _chosen(dtype: DTypeLike | None, default: DType) -> DType:
    return default if dtype is None else as_dtype(dtype)


def _values(value: Any, dtype: DTypeLike | None) -> tuple[Any, DType]:
    """Return a value for a constant. A stated dtype converts it as `astype` would."""
    if dtype is None:
        return natural(value)
    dtype = as_dtype(dtype)
    given = _kind_of(value)
    if given == "c" and kind(dtype) in "iuf":
        raise ConversionError(f"{dtype} cannot hold complex values; take .real or abs() first")
    if "?" in (given, kind(dtype)):
        return to_array(value, dtype, "the array")
    with np.errstate(over="ignore"):
        return np.asarray(value, dtype.numpy), dtype


def _kind_of(value: Any) -> str:
    """Return the kind of dtype that a value has by itself."""
    return "i" if type(value) is int else kind(to_array(value, None, "the array")[1])


def _scalar(value: Any, dtype: DTypeLike | None, emitter: Emitter) -> Array:
    if is_symbolic(value):
        return astype(value, _chosen(dtype, value.dtype), copy=False)
    return emitter.constant(*_values(value, dtype))


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    copy: bool | None = None,
    graph: Graph | None = None,
) -> Array:
    """Return an array, a buffer, a number or nested lists of those as an array.

    Python's numbers become int64, float32 or complex64. Raises `InvalidArgumentError` if `copy` is
    False and a copy is needed, as it is for anything but tfc's own arrays.
    """
    own = is_array(obj) and (graph is None or is_symbolic(obj))
    same = own and _chosen(dtype, obj.dtype) is obj.dtype and device in (None, obj.device)
    if not same and copy is not None and not copy:
        raise InvalidArgumentError("asarray needs a copy here, but copy=False; see from_dlpack")
    if own:
        if graph is not None:
            obj = graph.convert(obj)  # Refuses a tensor of another graph.
        return astype(obj, _chosen(dtype, obj.dtype), copy=bool(copy), device=device)
    if isinstance(obj, list | tuple) and (inner := arrays_in(obj)):
        graph = graph or next((item.graph for item in inner if is_symbolic(item)), None)
        parts = obj if dtype is None else [asarray(v, dtype=dtype, graph=graph) for v in obj]
        return asarray(manipulation.stack(parts), device=device, graph=graph)
    return to_device(_scalar(obj, dtype, _emitter(graph, obj)), device)


def full(
    shape: Any,
    fill_value: Any,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    graph: Graph | None = None,
) -> Array:
    """Return an array of `shape` that holds `fill_value`, whose dtype is the default."""
    target = sizes.as_sizes(shape)
    sizes.check_sizes(target)
    value = _scalar(fill_value, dtype, _emitter(graph, target, fill_value))
    return to_device(_filled(sizes.vector(target), value, sizes.static(target)), device)


def _filled(shape: Any, value: Array, known: Any) -> Array:
    if value.shape not in ((), None):
        raise InvalidArgumentError(
            f"fill_value must be one number, got shape {shape_text(value.shape)}; see broadcast_to"
        )
    return sizes.noting(emit("Fill", shape, value), known)


@array_function
def full_like(
    x: Array, /, fill_value: Any, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Array:
    """Return an array that holds `fill_value`, with the shape and by default the dtype of `x`."""
    x = array(x, fill_value)
    value = _scalar(fill_value, _chosen(dtype, x.dtype), emitter_of(x, fill_value))
    y = _filled(sizes.shape_of(x), value, x.shape)
    moved = not is_symbolic(y) and y.device != x.device
    return to_device(y, device or (x.device if moved else None))


def _uniform(name: str, value: int, holds: str) -> tuple[Callable[..., Array], ArrayFunction[...]]:
    def by_shape(
        shape: Any,
        *,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        graph: Graph | None = None,
    ) -> Array:
        return full(shape, value, dtype=_chosen(dtype, _FLOAT), device=device, graph=graph)

    def like(x: Array, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> Array:
        return full_like(x, value, dtype=dtype, device=device)

    by_shape.__name__ = by_shape.__qualname__ = name
    by_shape.__doc__ = f"Return an array of `shape` that holds {holds}, by default as float32."
    like.__name__ = like.__qualname__ = f"{name}_like"
    like.__doc__ = f"Return {holds}, with the shape and by default the dtype of `x`."
    return by_shape, like


zeros, zeros_like = _uniform("zeros", 0, "zeros")
ones, ones_like = _uniform("ones", 1, "ones")
empty, empty_like = _uniform("empty", 0, "values that are yet to be set")


def _number(value: Any) -> Any:
    """Return a number that is known now as Python's, and an `Output` as it is."""
    if is_symbolic(value):
        return array(value)
    return value.item() if hasattr(value, "item") else value


def _kinds(*numbers: Any) -> str:
    return "".join(kind(n.dtype) if is_array(n) else _kind_of(n) for n in numbers)


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    graph: Graph | None = None,
) -> Array:
    """Return the numbers from `start` up to but without `stop`; given one, from 0 up to that."""
    emitter = _emitter(graph, start, stop, step)
    if start is None:
        sizes.as_size(start)  # Says what to give in place of an unknown size.
    numbers = [_number(n) for n in ((0, start, step) if stop is None else (start, stop, step))]
    start, stop, step = numbers
    whole = set(_kinds(*numbers)) <= set("biu")
    dtype = _chosen(dtype, DEFAULTS["i" if whole else "f"])
    if not is_array(step) and step == 0:
        raise InvalidArgumentError("the step of arange cannot be 0")
    # Each number is worked out from the start in 64 bits, so that errors do not add up.
    exact = dtypes.int64 if whole else dtypes.float64
    count: Any
    if any(map(is_array, numbers)):
        start, stop, step = (_scalar(n, exact, emitter) for n in numbers)
        count = cast(-((start - stop) // step), dtypes.int64).clip(0)
    else:
        count = max(0, -((start - stop) // step) if whole else math.ceil((stop - start) / step))
        sizes.check_sizes([count])
        if whole and dtype.is_integer:
            to_array([start, start + (count - 1) * step] if count else [], dtype, "arange's result")
            start, step = ((n + 2**63) % 2**64 - 2**63 for n in (start, step))
        else:
            exact = dtypes.float64
        start, step = (_scalar(n, exact, emitter) for n in (start, step))
    return to_device(cast(start + cast(sizes.positions(count, start), exact) * step, dtype), device)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: Any,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    endpoint: bool = True,
    graph: Graph | None = None,
) -> Array:
    """Return `num` evenly spaced numbers from `start` to `stop`, or with `stop` left out."""
    emitter, count = _emitter(graph, start, stop, num), sizes.as_size(num)
    sizes.check_sizes([count])
    ends = [_number(start), _number(stop)]
    is_complex = "c" in _kinds(*ends)
    exact = dtypes.complex128 if is_complex else dtypes.float64
    first, last = (_scalar(end, exact, emitter) for end in ends)
    places = sizes.positions(count, first)
    steps = cast(_scalar(count - bool(endpoint), dtypes.int64, emitter).clip(1), exact)
    y = first + cast(places, exact) * ((last - first) / steps)
    if endpoint:
        y = formulas.select(formulas.equal(places + 1 - count, 0), last, y)
    y = formulas.select(formulas.equal(places, 0), first, y)
    return astype(y, _chosen(dtype, DEFAULTS["c" if is_complex else "f"]), device=device)


def eye(
    n_rows: Any,
    n_cols: Any = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    graph: Graph | None = None,
) -> Array:
    """Return a matrix of zeros with ones on the `k`th diagonal above the main one."""
    rows, columns = sizes.as_sizes([n_rows, n_rows if n_cols is None else n_cols])
    sizes.check_sizes([rows, columns])
    zero = _scalar(0, dtypes.int64, _emitter(graph, n_rows, n_cols))
    on_diagonal = formulas.equal(_above_diagonal(rows, columns, k, zero), zero)
    return astype(on_diagonal, _chosen(dtype, _FLOAT), copy=False, device=device)


def _above_diagonal(rows: Any, columns: Any, k: int, beside: Array) -> Array:
    """Return for each place in a matrix how far it is above the `k`th diagonal."""
    k = max(-(2**62), min(operator.index(k), 2**62))
    return sizes.positions(columns, beside) - (sizes.positions(rows, beside) + k)[:, None]


def _triangle(x: Array, k: int, keeps: Any, function: str) -> Array:
    x = array(x)
    require(x.dtype, "biufc", function)
    if x.shape is not None and len(x.shape) < 2:
        raise InvalidArgumentError(f"{function} takes matrices, got shape {shape_text(x.shape)}")
    above = _above_diagonal(sizes.dim(x, -2), sizes.dim(x, -1), k, x)
    return sizes.noting(formulas.select(keeps(above, 0), x, 0), x.shape)


@array_function
def tril(x: Array, /, *, k: int = 0) -> Array:
    """Return the matrices `x` with zeros above the `k`th diagonal."""
    return _triangle(x, k, operator.le, "tril")


@array_function
def triu(x: Array, /, *, k: int = 0) -> Array:
    """Return the matrices `x` with zeros below the `k`th diagonal."""
    return _triangle(x, k, operator.ge, "triu")
