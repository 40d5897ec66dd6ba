"""The operators and methods of arrays, be they a graph's tensors or handles that hold values.

Their definitions are in `array_api`, which is imported when one is first needed.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import numpy as np

from tfc.handles import dtypes
from tfc.handles.dtypes import DType, DTypeLike

Axes: TypeAlias = int | Sequence[int] | None
_Result = TypeVar("_Result")

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_FLOATS = frozenset({dtypes.float32.code, dtypes.float64.code})
_REALS = _FLOATS | {dtypes.int32.code, dtypes.int64.code}
_PLAIN_RANK = 5  # Kernels broadcast no more axes than this.


@cache
def definition(path: str) -> Callable[..., Any]:
    """Return "module.function" of `array_api`."""
    module, name = path.split(".")
    found: Callable[..., Any] = getattr(
        importlib.import_module(f"tfc.graph.array_api.{module}"), name
    )
    return found


def _binary(name: str, op_type: str = "", plain: frozenset[int] = _REALS) -> tuple[Any, Any]:
    """Return an operator and its reflection. On `plain` dtypes it is just the op `op_type`."""
    path = f"elementwise.{name}"
    plain = plain if op_type else frozenset()

    def forward(self: Any, other: Any, /) -> Any:
        if self.dtype.code in plain and self._pairs_with(other):
            return self._emit(op_type, self, other)
        return definition(path)(self, other)

    def reflected(self: Any, other: Any, /) -> Any:
        if self.dtype.code in plain and self._pairs_with(other):
            return self._emit(op_type, other, self)
        return definition(path)(other, self)

    return forward, reflected


class _UfuncHook:
    """NumPy asks the class for this. Masked arrays ask the instance, and give way only to None."""

    def __get__(self, instance: object, owner: type) -> Any:
        return self.call if instance is None else None

    @staticmethod
    def call(_: object, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return definition("numpy_calls.ufunc")(ufunc, method, inputs, kwargs)


class ArrayMethods(Generic[_Result]):
    """What `Output`, `Variable` and `TensorHandle` have in common with NumPy's arrays."""

    __slots__ = ()
    __array_ufunc__ = _UfuncHook()

    if TYPE_CHECKING:

        @property
        def dtype(self) -> DType: ...
        @property
        def shape(self) -> tuple[int | None, ...] | None: ...

        def __add__(self, other: Any, /) -> _Result: ...
        def __lt__(self, other: Any, /) -> _Result: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __add__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __add__
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __add__
        __le__ = __gt__ = __ge__ = __lt__
    else:
        __add__, __radd__ = _binary("add", "AddV2")
        __sub__, __rsub__ = _binary("subtract", "Sub")
        __mul__, __rmul__ = _binary("multiply", "Mul")
        __truediv__, __rtruediv__ = _binary("divide", "RealDiv", _FLOATS)
        __floordiv__, __rfloordiv__ = _binary("floor_divide")
        __mod__, __rmod__ = _binary("remainder")
        __pow__, __rpow__ = _binary("pow")
        __and__, __rand__ = _binary("bitwise_and")
        __or__, __ror__ = _binary("bitwise_or")
        __xor__, __rxor__ = _binary("bitwise_xor")
        __lshift__, __rlshift__ = _binary("bitwise_left_shift")
        __rshift__, __rrshift__ = _binary("bitwise_right_shift")
        __lt__, __le__ = _binary("less", "Less")[0], _binary("less_equal", "LessEqual")[0]
        __gt__ = _binary("greater", "Greater")[0]
        __ge__ = _binary("greater_equal", "GreaterEqual")[0]

    def _pairs_with(self, other: Any) -> bool:
        """Whether a binary op takes `other` as it is, with nothing to promote or spell out."""
        raise NotImplementedError

    def _emit(self, op_type: str, *inputs: Any) -> _Result:
        raise NotImplementedError

    def _call(self, path: str, *args: Any, **kwargs: Any) -> _Result:
        result: _Result = definition(path)(self, *args, **kwargs)
        return result

    def __matmul__(self, other: Any, /) -> _Result:
        return self._call("products.matmul", other)

    def __rmatmul__(self, other: Any, /) -> _Result:
        result: _Result = definition("products.matmul")(other, self)
        return result

    def __neg__(self) -> _Result:
        if self.dtype.code in _REALS:
            return self._emit("Neg", self)
        return self._call("elementwise.negative")

    def __pos__(self) -> _Result:
        return self._call("elementwise.positive")

    def __abs__(self) -> _Result:
        return self._call("elementwise.abs")

    def __invert__(self) -> _Result:
        return self._call("elementwise.bitwise_invert")

    def __getitem__(self, key: Any, /) -> _Result:
        return self._call("indexing.getitem", key)

    def __len__(self) -> int:
        shape = self.shape
        if not shape or shape[0] is None:
            raise TypeError(f"{self!r} has no first axis of known size, and so no len()")
        return shape[0]

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"api_version must be one of {API_VERSIONS}, got {api_version!r}")
        return importlib.import_module("tfc.xp")  # The standard has arrays name their front.

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return definition("numpy_calls.function")(function, args, kwargs)

    @property
    def ndim(self) -> int | Any:
        """The number of axes, or None if it is unknown."""
        shape = self.shape
        return None if shape is None else len(shape)

    @property
    def size(self) -> int | Any:
        """The number of elements, or None if it is unknown."""
        return definition("sizes.static_size")(self)

    @property
    def T(self) -> _Result:
        """The array with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> _Result:
        """The array with its last two axes swapped."""
        return self._call("products.matrix_transpose")

    @property
    def real(self) -> _Result:
        """The real parts."""
        return self._call("elementwise.real")

    @property
    def imag(self) -> _Result:
        """The imaginary parts."""
        return self._call("elementwise.imag")

    def to_device(self, device: str, /, *, stream: None = None) -> _Result:
        """Return the same values on another device."""
        if stream is not None:
            raise ValueError(f"TensorFlow chooses its own streams; got stream={stream!r}")
        return self._call("emitting.to_device", device)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> _Result:
        """Return the values converted to `dtype`."""
        return self._call("promotion.astype", dtype, copy=copy)

    def copy(self) -> _Result:
        """Return the same values. Later assignments to either array leave the other alone."""
        return self.astype(self.dtype)

    def reshape(self, *shape: Any) -> _Result:
        """Return the values in another shape, given as one tuple or size by size."""
        return self._call("manipulation.reshape", shape[0] if len(shape) == 1 else shape)

    def ravel(self) -> _Result:
        """Return the values as a vector."""
        return self.reshape(-1)

    def flatten(self) -> _Result:
        """Return the values as a vector, in memory of its own."""
        return self._call("manipulation.reshape", -1, copy=True)

    def transpose(self, *axes: Any) -> _Result:
        """Return the array with its axes in the given order, or reversed."""
        return self._call("numpy_style.transpose", axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> _Result:
        """Return the array with two axes swapped."""
        return self._call("numpy_style.swapaxes", axis1, axis2)

    def squeeze(self, axis: Axes = None) -> _Result:
        """Return the array without the given axes of size 1, or without all of them."""
        return self._call("numpy_style.squeeze", axis)

    def repeat(self, repeats: Any, axis: int | None = None) -> _Result:
        """Return each element `repeats` times along `axis`, or in the flattened array."""
        return self._call("indexing.repeat", repeats, axis=axis)

    def take(self, indices: Any, axis: int | None = None) -> _Result:
        """Return the elements at `indices` along `axis`, or of the flattened array."""
        return self._call("numpy_style.take", indices, axis)

    def nonzero(self) -> tuple[_Result, ...]:
        """Return the indices of the elements that are not zero, as a vector for each axis."""
        return tuple(definition("indexing.nonzero")(self))

    def sum(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> _Result:
        """Return the sum over `axis`, or over all axes."""
        return self._call("reductions.sum", axis=axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> _Result:
        """Return the product over `axis`, or over all axes."""
        return self._call("reductions.prod", axis=axis, dtype=dtype, keepdims=keepdims)

    def mean(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> _Result:
        """Return the mean over `axis`, or over all axes."""
        return self._call("numpy_style.mean", axis, dtype, keepdims=keepdims)

    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> _Result:
        """Return the variance over `axis`, with the count less `ddof` as its divisor."""
        return self._call("reductions.var", axis=axis, correction=ddof, keepdims=keepdims)

    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> _Result:
        """Return the square root of `var`."""
        return self._call("reductions.std", axis=axis, correction=ddof, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> _Result:
        """Return the largest value over `axis`, or over all axes."""
        return self._call("reductions.max", axis=axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> _Result:
        """Return the smallest value over `axis`, or over all axes."""
        return self._call("reductions.min", axis=axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> _Result:
        """Return whether no value over `axis` is zero."""
        return self._call("reductions.all", axis=axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> _Result:
        """Return whether some value over `axis` is not zero."""
        return self._call("reductions.any", axis=axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> _Result:
        """Return the first index of the largest value along `axis`, or in the flattened array."""
        return self._call("sorting.argmax", axis=axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> _Result:
        """Return the first index of the smallest value along `axis`, or in the flattened array."""
        return self._call("sorting.argmin", axis=axis, keepdims=keepdims)

    def argsort(self, axis: int | None = -1) -> _Result:
        """Return the indices that sort the array along `axis`; equal values keep their order."""
        return self._call("numpy_style.argsort", axis)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> _Result:
        """Return the running sums along `axis`, or of the flattened array."""
        return self._call("numpy_style.cumsum", axis, dtype)

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None) -> _Result:
        """Return the running products along `axis`, or of the flattened array."""
        return self._call("numpy_style.cumprod", axis, dtype)

    def clip(self, min: Any = None, max: Any = None) -> _Result:
        """Return the values, held between `min` and `max`."""
        return self._call("elementwise.clip", min, max)

    def round(self, decimals: int = 0) -> _Result:
        """Return the values rounded to `decimals` places, with halves going to the even digit."""
        return self._call("numpy_style.round", decimals)

    def conj(self) -> _Result:
        """Return the complex conjugates."""
        return self._call("elementwise.conj")

    def dot(self, other: Any) -> _Result:
        """Return the sums of products over the last axis, and the last but one of `other`."""
        return self._call("numpy_style.dot", other)


def broadcasts_plainly(first: Any, second: Any) -> bool:
    """Whether an elementwise kernel can broadcast two static shapes by itself."""
    return len(first or ()) <= _PLAIN_RANK >= len(second or ()) or (
        not first or not second or (first == second and None not in first)
    )


_VALUES = (ArrayMethods, int, float, complex, str, bytes, list, tuple, np.ndarray, np.generic)


def is_value(item: object) -> bool:
    """Whether `==` with an array compares elements; with None, say, it is just False."""
    return isinstance(item, _VALUES)
