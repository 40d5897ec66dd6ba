"""Python's operators on values of a graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from tfc.graph.indexing import index
from tfc.handles import dtypes
from tfc.handles.dtypes import DType
from tfc.handles.shapes import Shape

if TYPE_CHECKING:
    from tfc.graph.graph import Graph
    from tfc.graph.operation import Output

_Binary = Callable[["Symbolic", Any], "Output"]


def _binary(op_type: str, **for_dtype: str) -> tuple[_Binary, _Binary]:
    """Return an operator and its reflection. `for_dtype` names ops that replace it for a dtype."""

    def forward(self: Symbolic, other: Any) -> Output:
        return self.graph.op(for_dtype.get(self.dtype.name, op_type), self, other)[0]

    def reflected(self: Symbolic, other: Any) -> Output:
        return self.graph.op(for_dtype.get(self.dtype.name, op_type), other, self)[0]

    return forward, reflected


class Symbolic:
    """The base of `Output` and `Variable`: a value that exists only once a session runs it."""

    __slots__ = ()
    __array_ufunc__ = None  # Makes `array * output` come here, rather than loop over the array.

    if TYPE_CHECKING:

        @property
        def graph(self) -> Graph: ...
        @property
        def dtype(self) -> DType: ...
        @property
        def shape(self) -> Shape: ...
        @property
        def name(self) -> str: ...

    def _as_output(self) -> Output:
        """Return the value as an op's input, adding a read in the current scope if need be."""
        raise NotImplementedError

    __add__, __radd__ = _binary("AddV2", string="Add")
    __sub__, __rsub__ = _binary("Sub")
    __mul__, __rmul__ = _binary("Mul")
    __floordiv__, __rfloordiv__ = _binary("FloorDiv")
    __mod__, __rmod__ = _binary("FloorMod")
    __pow__, __rpow__ = _binary("Pow")
    __and__, __rand__ = _binary("BitwiseAnd", bool="LogicalAnd")
    __or__, __ror__ = _binary("BitwiseOr", bool="LogicalOr")
    __xor__, __rxor__ = _binary("BitwiseXor", bool="NotEqual")
    __lt__, __gt__ = _binary("Less")[0], _binary("Greater")[0]
    __le__, __ge__ = _binary("LessEqual")[0], _binary("GreaterEqual")[0]

    def __truediv__(self, other: Any) -> Output:
        return self.graph.op("RealDiv", _real(self), _real(other, self.dtype))[0]

    def __rtruediv__(self, other: Any) -> Output:
        return self.graph.op("RealDiv", _real(other, self.dtype), _real(self))[0]

    def __matmul__(self, other: Any) -> Output:
        return _matmul(self._as_output(), self.graph.convert(other, self.dtype))

    def __rmatmul__(self, other: Any) -> Output:
        return _matmul(self.graph.convert(other, self.dtype), self._as_output())

    def __neg__(self) -> Output:
        return self.graph.op("Neg", self)[0]

    def __pos__(self) -> Output:
        return self._as_output()

    def __abs__(self) -> Output:
        if self.dtype.is_complex:
            real = dtypes.float32 if self.dtype is dtypes.complex64 else dtypes.float64
            return self.graph.op("ComplexAbs", self, Tout=real)[0]
        return self.graph.op("Abs", self)[0]

    def __invert__(self) -> Output:
        return self.graph.op("LogicalNot" if self.dtype is dtypes.bool_ else "Invert", self)[0]

    def __getitem__(self, key: Any) -> Output:
        return index(self._as_output(), key)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"cannot iterate over {self.name!r}; index it, or use Graph.unpack")

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self.name!r} has no truth value until a session runs it. "
            "Use Graph.cond or Graph.select_v2 to choose by it, and 'is None' to test for absence."
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(f"{self.name!r} is part of a graph; Session.run gives its value")


def _real(value: Any, beside: DType | None = None) -> Any:
    """True division of integers gives float64, as in NumPy."""
    if (
        isinstance(value, Symbolic)
        and value.dtype.is_integer
        and (beside or value.dtype).is_integer
    ):
        return value.graph.op("Cast", value, dtypes.float64)[0]
    return value


def _matmul(a: Output, b: Output) -> Output:
    ranks = [None if shape is None else len(shape) for shape in (a.shape, b.shape)]
    # As in NumPy, a vector is a row on the left and a column on the right.
    if ranks[1] == 1:
        return _matmul(a, b[:, None])[..., 0]
    if ranks[0] == 1:
        return _matmul(a[None], b)[..., 0, :]
    return a.graph.op("MatMul" if ranks == [2, 2] else "BatchMatMulV2", a, b)[0]
