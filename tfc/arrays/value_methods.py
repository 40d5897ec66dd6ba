"""The methods that only an array with values can have. `TensorHandle` inherits them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tfc.arrays.methods import ArrayMethods, broadcasts_plainly, is_value

if TYPE_CHECKING:
    from tfc.handles.convert import Array

_Result = TypeVar("_Result")


def _in_place(operate: Callable[[Any, Any], Any]) -> Any:
    def update(self: Any, other: Any, /) -> Any:
        from tfc.arrays import assigning

        self._rebind(assigning.replacement(self, operate(self, other)))
        return self

    return update


class ValueMethods(ArrayMethods[_Result]):
    """What an array that holds its values has besides: conversions, `==` and assignment.

    An assignment gives the array a new tensor, so no other array ever sees it.
    """

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    if TYPE_CHECKING:

        @property
        def _emitter(self) -> Any: ...
        def _rebind(self, other: Any) -> None: ...
        def numpy(self) -> Array: ...
        def __eq__(self, other: object, /) -> _Result: ...  # type: ignore[override]
        def __ne__(self, other: object, /) -> _Result: ...  # type: ignore[override]
    else:
        __iadd__ = _in_place(ArrayMethods.__add__)
        __isub__ = _in_place(ArrayMethods.__sub__)
        __imul__ = _in_place(ArrayMethods.__mul__)
        __itruediv__ = _in_place(ArrayMethods.__truediv__)
        __ifloordiv__ = _in_place(ArrayMethods.__floordiv__)
        __imod__ = _in_place(ArrayMethods.__mod__)
        __ipow__ = _in_place(ArrayMethods.__pow__)
        __imatmul__ = _in_place(ArrayMethods.__matmul__)
        __iand__ = _in_place(ArrayMethods.__and__)
        __ior__ = _in_place(ArrayMethods.__or__)
        __ixor__ = _in_place(ArrayMethods.__xor__)
        __ilshift__ = _in_place(ArrayMethods.__lshift__)
        __irshift__ = _in_place(ArrayMethods.__rshift__)

        def __eq__(self, other, /):
            return self._compare(other, equal=True)

        def __ne__(self, other, /):
            return self._compare(other, equal=False)

    def _compare(self, other: object, *, equal: bool) -> Any:
        from tfc.arrays import elementwise

        # A graph's tensor makes the comparison itself, so that `x in [handle]` keeps working.
        if not is_value(other) or hasattr(other, "_as_output"):
            return NotImplemented
        return (elementwise.equal if equal else elementwise.not_equal)(self, other)

    def _pairs_with(self, other: Any) -> bool:
        return (
            type(other) is type(self)
            and other.dtype is self.dtype
            and (other is self or broadcasts_plainly(self.shape, other.shape))
        )

    def _emit(self, op_type: str, *inputs: Any) -> _Result:
        result: _Result = self._emitter.emit(op_type, inputs, {})[0]
        return result

    def __setitem__(self, key: Any, value: Any, /) -> None:
        from tfc.arrays import assigning

        self._rebind(assigning.updated(self, key, value))

    def __iter__(self) -> Iterator[_Result]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        if not self.dtype.is_integer:
            raise TypeError(f"only an integer array can be an index, got {self.dtype}")
        return int(self._scalar())

    def _scalar(self) -> Any:
        if self.shape != ():
            raise TypeError(f"only an array with no axes is a number, got shape {self.shape}")
        return self.item()

    def item(self) -> Any:
        """Return the only element as a Python value. Raises `ValueError` for any other size."""
        return np.asarray(self.numpy()).item()

    def tolist(self) -> Any:
        """Return the values as nested lists."""
        return np.asarray(self.numpy()).tolist()
