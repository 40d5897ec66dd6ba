"""What is particular to the values of a graph, among arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from tfc.arrays.methods import ArrayMethods, broadcasts_plainly, is_value

if TYPE_CHECKING:
    from tfc.graph.graph import Graph
    from tfc.graph.operation import Output


class Symbolic(ArrayMethods["Output"]):
    """The base of `Output` and `Variable`: a value that exists only once a session runs it."""

    __slots__ = ()
    _comparison: ClassVar[Callable[..., Output]]  # A subclass of `Output`, which sets it.

    if TYPE_CHECKING:

        @property
        def graph(self) -> Graph: ...
        @property
        def name(self) -> str: ...

    def _as_output(self) -> Output:
        """Return the value as an op's input, adding a read in the current scope if need be."""
        raise NotImplementedError

    def _is(self, other: object) -> bool:
        """Whether both stand for the same tensor or variable."""
        return self is other

    def __eq__(self, other: object, /) -> Output:  # type: ignore[override]
        if not is_value(other):
            return NotImplemented
        return self._comparison("equal", self, other, self._is(other))

    def __ne__(self, other: object, /) -> Output:  # type: ignore[override]
        if not is_value(other):
            return NotImplemented
        return self._comparison("not_equal", self, other, not self._is(other))

    __hash__ = object.__hash__

    def _pairs_with(self, other: Any) -> bool:
        if isinstance(other, Symbolic):
            return other.dtype is self.dtype and (
                other is self or broadcasts_plainly(self.shape, other.shape)
            )
        return type(other) is int or (type(other) is float and self.dtype.is_floating)

    def _emit(self, op_type: str, *inputs: Any) -> Output:
        return self.graph.op(op_type, *inputs)[0]

    def __iter__(self) -> NoReturn:
        raise TypeError(f"cannot iterate over {self.name!r}; index it, or use tfc.xp.unstack")

    def __bool__(self) -> bool:
        raise TypeError(
            f"{self.name!r} has no truth value until a session runs it. "
            "Use Graph.cond or tfc.xp.where to choose by it, and 'is None' to test for absence."
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(f"{self.name!r} is part of a graph; Session.run gives its value")
