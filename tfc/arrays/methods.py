"""The operators and methods of arrays, be they a graph's tensors or handles that hold values.

Each imports its function when it is called, since `import tfc` and plain arithmetic need none.
"""
# mypy: no-warn-return-any

from __future__ import annotations

import sys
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


def _binary(
    choose: Callable[[Any], Any], op_type: str = "", plain: frozenset[int] = _REALS
) -> tuple[Any, Any]:
    """Return an operator and its reflection. On `plain` dtypes it is just the op `op_type`."""
    plain = plain if op_type else frozenset()

    @cache
    def general() -> Any:
        from tfc.arrays import elementwise

        return choose(elementwise)

    def forward(self: Any, other: Any, /) -> Any:
        if self.dtype.code in plain and self._pairs_with(other):
            return self._emit(op_type, self, other)
        return general()(self, other)

    def reflected(self: Any, other: Any, /) -> Any:
        if self.dtype.code in plain and self._pairs_with(other):
            return self._emit(op_type, other, self)
        return general()(other, self)

    return forward, reflected


class _UfuncHook:
    """NumPy asks the class for this. Masked arrays ask the instance, and give way only to None."""

    def __get__(self, instance: object, owner: type) -> Any:
        return self.call if instance is None else None

    @staticmethod
    def call(_: object, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        from tfc.arrays import numpy_calls

        return numpy_calls.ufunc(ufunc, method, inputs, kwargs)


class ArrayMethods(Generic[_Result]):
    """What `Output`, `Variable` and `TensorHandle` have in common with NumPy's arrays."""

    __slots__ = ()
    __array_ufunc__ = _UfuncHook()

    if TYPE_CHECKING:

        @property
        def dtype(self) -> DType: ...
        @property
        def shape(self) -> tuple[int | None, ...] | None: ...

        def _as_output(self) -> _Result: ...  # Only a graph's arrays have it.
        def __add__(self, other: Any, /) -> _Result: ...
        def __lt__(self, other: Any, /) -> _Result: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __add__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __add__
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __add__
        __le__ = __gt__ = __ge__ = __lt__
    else:
        __add__, __radd__ = _binary(lambda module: module.add, "AddV2")
        __sub__, __rsub__ = _binary(lambda module: module.subtract, "Sub")
        __mul__, __rmul__ = _binary(lambda module: module.multiply, "Mul")
        __truediv__, __rtruediv__ = _binary(lambda module: module.divide, "RealDiv", _FLOATS)
        __floordiv__, __rfloordiv__ = _binary(lambda module: module.floor_divide)
        __mod__, __rmod__ = _binary(lambda module: module.remainder)
        __pow__, __rpow__ = _binary(lambda module: module.pow)
        __and__, __rand__ = _binary(lambda module: module.bitwise_and)
        __or__, __ror__ = _binary(lambda module: module.bitwise_or)
        __xor__, __rxor__ = _binary(lambda module: module.bitwise_xor)
        __lshift__, __rlshift__ = _binary(lambda module: module.bitwise_left_shift)
        __rshift__, __rrshift__ = _binary(lambda module: module.bitwise_right_shift)
        __lt__ = _binary(lambda module: module.less, "Less")[0]
        __le__ = _binary(lambda module: module.less_equal, "LessEqual")[0]
        __gt__ = _binary(lambda module: module.greater, "Greater")[0]
        __ge__ = _binary(lambda module: module.greater_equal, "GreaterEqual")[0]

    def _pairs_with(self, other: Any) -> bool:
        """Whether a binary op takes `other` as it is, with nothing to promote or spell out."""
        raise NotImplementedError

    def _emit(self, op_type: str, *inputs: Any) -> _Result:
        raise NotImplementedError

    def __matmul__(self, other: Any, /) -> _Result:
        from tfc.arrays import products

        return products.matmul(self, other)

    def __rmatmul__(self, other: Any, /) -> _Result:
        from tfc.arrays import products

        return products.matmul(other, self)

    def __neg__(self) -> _Result:
        if self.dtype.code in _REALS:
            return self._emit("Neg", self)
        from tfc.arrays import elementwise

        return elementwise.negative(self)

    def __pos__(self) -> _Result:
        from tfc.arrays import elementwise

        return elementwise.positive(self)

    def __abs__(self) -> _Result:
        from tfc.arrays import elementwise

        return elementwise.abs(self)

    def __invert__(self) -> _Result:
        from tfc.arrays import elementwise

        return elementwise.bitwise_invert(self)

    def __getitem__(self, key: Any, /) -> _Result:
        from tfc.arrays import indexing

        return indexing.getitem(self, key)

    def __len__(self) -> int:
        shape = self.shape
        if not shape or shape[0] is None:
            raise TypeError(f"{self!r} has no first axis of known size, and so no len()")
        return shape[0]

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"api_version must be one of {API_VERSIONS}, got {api_version!r}")
        return sys.modules["tfc"].xp  # The standard has arrays name their public front.

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        from tfc.arrays import numpy_calls

        return numpy_calls.function(function, args, kwargs)

    @property
    def ndim(self) -> int | Any:
        """The number of axes, or None if it is unknown."""
        shape = self.shape
        return None if shape is None else len(shape)

    @property
    def size(self) -> int | Any:
        """The number of elements, or None if it is unknown."""
        from tfc.arrays import sizes

        return sizes.static_size(self)

    @property
    def T(self) -> _Result:
        """The array with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> _Result:
        """The array with its last two axes swapped."""
        from tfc.arrays import products

        return products.matrix_transpose(self)

    @property
    def real(self) -> _Result:
        """The real parts."""
        from tfc.arrays import elementwise

        return elementwise.real(self)

    @property
    def imag(self) -> _Result:
        """The imaginary parts."""
        from tfc.arrays import elementwise

        return elementwise.imag(self)

    def to_device(self, device: str, /, *, stream: None = None) -> _Result:
        """Return the same values on another device."""
        if stream is not None:
            raise ValueError(f"TensorFlow chooses its own streams; got stream={stream!r}")
        from tfc.arrays import emitting

        return emitting.to_device(self, device)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> _Result:
        """Return the values converted to `dtype`."""
        from tfc.arrays import promotion

        return promotion.astype(self, dtype, copy=copy)

    def copy(self) -> _Result:
        """Return the same values. Later assignments to either array leave the other alone."""
        return self.astype(self.dtype)

    def reshape(self, *shape: Any) -> _Result:
        """Return the values in another shape, given as one tuple or size by size."""
        from tfc.arrays import manipulation

        return manipulation.reshape(self, shape[0] if len(shape) == 1 else shape)

    def ravel(self) -> _Result:
        """Return the values as a vector."""
        return self.reshape(-1)

    def flatten(self) -> _Result:
        """Return the values as a vector, in memory of its own."""
        from tfc.arrays import manipulation

        return manipulation.reshape(self, -1, copy=True)

    def transpose(self, *axes: Any) -> _Result:
        """Return the array with its axes in the given order, or reversed."""
        from tfc.arrays import numpy_style

        return numpy_style.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> _Result:
        """Return the array with two axes swapped."""
        from tfc.arrays import numpy_style

        return numpy_style.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axes = None) -> _Result:
        """Return the array without the given axes of size 1, or without all of them."""
        from tfc.arrays import numpy_style

        return numpy_style.squeeze(self, axis)

    def repeat(self, repeats: Any, axis: int | None = None) -> _Result:
        """Return each element `repeats` times along `axis`, or in the flattened array."""
        from tfc.arrays import indexing

        return indexing.repeat(self, repeats, axis=axis)

    def take(self, indices: Any, axis: int | None = None) -> _Result:
        """Return the elements at `indices` along `axis`, or of the flattened array."""
        from tfc.arrays import numpy_style

        return numpy_style.take(self, indices, axis)

    def nonzero(self) -> tuple[_Result, ...]:
        """Return the indices of the elements that are not zero, as a vector for each axis."""
        from tfc.arrays import indexing

        return tuple(indexing.nonzero(self))

    def sum(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> _Result:
        """Return the sum over `axis`, or over all axes."""
        from tfc.arrays import reductions

        return reductions.sum(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> _Result:
        """Return the product over `axis`, or over all axes."""
        from tfc.arrays import reductions

        return reductions.prod(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def mean(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> _Result:
        """Return the mean over `axis`, or over all axes."""
        from tfc.arrays import numpy_style

        return numpy_style.mean(self, axis, dtype, keepdims=keepdims)

    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> _Result:
        """Return the variance over `axis`, with the count less `ddof` as its divisor."""
        from tfc.arrays import reductions

        return reductions.var(self, axis=axis, correction=ddof, keepdims=keepdims)

    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> _Result:
        """Return the square root of `var`."""
        from tfc.arrays import reductions

        return reductions.std(self, axis=axis, correction=ddof, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> _Result:
        """Return the largest value over `axis`, or over all axes."""
        from tfc.arrays import reductions

        return reductions.max(self, axis=axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> _Result:
        """Return the smallest value over `axis`, or over all axes."""
        from tfc.arrays import reductions

        return reductions.min(self, axis=axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> _Result:
        """Return whether no value over `axis` is zero."""
        from tfc.arrays import reductions

        return reductions.all(self, axis=axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> _Result:
        """Return whether some value over `axis` is not zero."""
        from tfc.arrays import reductions

        return reductions.any(self, axis=axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> _Result:
        """Return the first index of the largest value along `axis`, or in the flattened array."""
        from tfc.arrays import sorting

        return sorting.argmax(self, axis=axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> _Result:
        """Return the first index of the smallest value along `axis`, or in the flattened array."""
        from tfc.arrays import sorting

        return sorting.argmin(self, axis=axis, keepdims=keepdims)

    def argsort(self, axis: int | None = -1) -> _Result:
        """Return the indices that sort the array along `axis`; equal values keep their order."""
        from tfc.arrays import numpy_style

        return numpy_style.argsort(self, axis)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> _Result:
        """Return the running sums along `axis`, or of the flattened array."""
        from tfc.arrays import numpy_style

        return numpy_style.cumsum(self, axis, dtype)

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None) -> _Result:
        """Return the running products along `axis`, or of the flattened array."""
        from tfc.arrays import numpy_style

        return numpy_style.cumprod(self, axis, dtype)

    def clip(self, min: Any = None, max: Any = None) -> _Result:
        """Return the values, held between `min` and `max`."""
        from tfc.arrays import elementwise

        return elementwise.clip(self, min, max)

    def round(self, decimals: int = 0) -> _Result:
        """Return the values rounded to `decimals` places, with halves going to the even digit."""
        from tfc.arrays import numpy_style

        return numpy_style.round(self, decimals)

    def conj(self) -> _Result:
        """Return the complex conjugates."""
        from tfc.arrays import elementwise

        return elementwise.conj(self)

    def dot(self, other: Any) -> _Result:
        """Return the sums of products over the last axis, and the last but one of `other`."""
        from tfc.arrays import numpy_style

        return numpy_style.dot(self, other)


def broadcasts_plainly(first: Any, second: Any) -> bool:
    """Whether an elementwise kernel can broadcast two static shapes by itself."""
    return len(first or ()) <= _PLAIN_RANK >= len(second or ()) or (
        not first or not second or (first == second and None not in first)
    )


_VALUES = (ArrayMethods, int, float, complex, str, bytes, list, tuple, np.ndarray, np.generic)


def is_value(item: object) -> bool:
    """Whether `==` with an array compares elements; with None, say, it is just False."""
    return isinstance(item, _VALUES)
