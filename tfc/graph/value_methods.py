"""The methods that only an array with values can have. `TensorHandle` inherits them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tfc.graph.array_methods import ArrayMethods, broadcasts_plainly, definition, is_value

if TYPE_CHECKING:
    from tfc.handles.convert import Array

_Result = TypeVar("_Result")


def _in_place(name: str) -> Any:
    def update(self: Any, other: Any, /) -> Any:
        result = getattr(self, name)(other)
        self._rebind(definition("assigning.replacement")(self, result))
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
        __iadd__, __isub__, __imul__ = map(_in_place, ("__add__", "__sub__", "__mul__"))
        __itruediv__, __ifloordiv__ = map(_in_place, ("__truediv__", "__floordiv__"))
        __imod__, __ipow__, __imatmul__ = map(_in_place, ("__mod__", "__pow__", "__matmul__"))
        __iand__, __ior__, __ixor__ = map(_in_place, ("__and__", "__or__", "__xor__"))
        __ilshift__, __irshift__ = map(_in_place, ("__lshift__", "__rshift__"))

        def __eq__(self, other, /):
            return self._compare("elementwise.equal", other)

        def __ne__(self, other, /):
            return self._compare("elementwise.not_equal", other)

    def _compare(self, path: str, other: object) -> Any:
        # A graph's tensor makes the comparison itself, so that `x in [handle]` keeps working.
        is_ours = is_value(other) and not hasattr(other, "_as_output")
        return self._call(path, other) if is_ours else NotImplemented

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
        self._rebind(definition("assigning.updated")(self, key, value))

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
