"""The LiteRT ops that stand for one node, and what a row of the table builds them with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfc.graphdef.kinds import Kind
from tfc.graphdef.messages import Node, attribute
from tfc.handles.convert import Array
from tfc.lite.shapes import OPERATIONS
from tfc.passes.optimize import sizes
from tfc.passes.optimize.sizes import Dim, Dims
from tfc.passes.optimize.slicing import Span

FLOAT, INT32, INT64, BOOL = map(np.dtype, ("float32", "int32", "int64", "bool"))
COPY = "COPY"  # No op of LiteRT's: its output is its input.
MOST_AXES = 6
UNARY = Kind(
    "ABS CAST CEIL ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_NOT LOGISTIC NEG RELU RELU6"
    " ROUND SQRT SQUARE TANH"
)
COMPARISONS = frozenset(["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"])
# Each with the most axes over which its plain kernel broadcasts. Beyond that it aborts.
BROADCASTING = {
    **dict.fromkeys(("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE"), 6),
    **dict.fromkeys(("DIV", "MAXIMUM", "MINIMUM", "SELECT_V2"), 5),
    **dict.fromkeys(("POW", "PRELU", "FLOOR_DIV", "FLOOR_MOD", "LOGICAL_AND", "LOGICAL_OR"), 4),
    **dict.fromkeys(COMPARISONS, 4),
}


class Unsupported(Exception):
    """A row's answer that its engine does not take a node. The message says why."""


@dataclass(eq=False)
class Value:
    """A tensor: `data`, or `items` that follow from shapes, or what an op or a feed gives."""

    dtype: np.dtype[Any]
    shape: Dims
    name: str = ""
    data: Array | None = None
    items: Array | None = None
    is_setting: bool = False  # Whether XNNPACK needs these items as constants.
    edge: str = ""  # If it is a tensor of the network.
    scales: Array | None = None  # Of 8-bit weights, one for each index of the first axis.

    @classmethod
    def of(cls, data: Any, dtype: np.dtype[Any] | None = None) -> Value:
        array = np.asarray(data, dtype)
        return cls(array.dtype, array.shape, data=array)

    @classmethod
    def of_sizes(cls, items: Any, dtype: np.dtype[Any] = INT32, is_setting: bool = False) -> Value:
        array = np.array(items, object)
        if not any(isinstance(item, sizes.Size) for item in array.flat):
            return cls.of(array, dtype)
        return cls(dtype, array.shape, items=array, is_setting=is_setting)

    @property
    def number(self) -> float | None:
        """The value of a constant with one element."""
        return None if self.data is None or self.data.size != 1 else float(self.data.item())


@dataclass(eq=False)
class Op:
    """A builtin op of LiteRT. A RESHAPE takes its target from its output's shape."""

    kind: str
    inputs: list[Value]
    output: Value
    options: dict[str, Any] = field(default_factory=dict)
    depth: Dim = 0  # Multiply-adds for each element of the output.
    failure: str = ""  # What it means if the op fails. Such an op runs even if nothing reads it.
    is_assertion: bool = False  # Else one that can fail is a lookup, and `failure` says where.


class Condition(NamedTuple):
    comparison: str  # One of `OPERATIONS`.
    first: Dim
    second: Dim
    words: str  # With places for the two.


def pattern(shape: Dims) -> list[int]:
    """Return a shape with -1 for each unknown size."""
    return [dim if isinstance(dim, int) else -1 for dim in shape]


def added_ones(before: Dims, after: Dims) -> list[int]:
    """Return the axes of size 1 that a reshape adds, if it does nothing else."""
    added: list[int] = []
    for axis, dim in enumerate(after):
        if before[axis - len(added) :][:1] != (dim,):
            added.append(axis)
    is_all = len(after) - len(added) == len(before) and all(after[axis] == 1 for axis in added)
    return added if is_all else []


class Builder:
    """Gathers ops, and the conditions on sizes that they need. `where` is for messages."""

    def __init__(self, name: str, where: str = "") -> None:
        self._name, self.where = name, where
        self.ops: list[Op] = []
        self.conditions: list[Condition] = []

    def need(self, condition: object, reason: str) -> None:
        if not condition:
            raise Unsupported(reason)

    def require(self, first: Dim, comparison: str, second: Dim, words: str = "") -> None:
        """Have each call check what TensorFlow's kernel would."""
        words = words or "sizes {} and {} do not match"
        if isinstance(first, int) and isinstance(second, int):
            self.need(OPERATIONS[comparison](first, second), words.format(first, second))
        elif first != second and not (comparison == "<=" and sizes.is_natural(second - first)):
            where = self.where.replace("{", "{{").replace("}", "}}")
            self.conditions.append(Condition(comparison, first, second, words + where))

    def require_shape(self, given: Dims, wanted: Dims, comparison: str = "==") -> None:
        """With "fits", see that the first shape broadcasts to the second."""
        is_shorter = comparison == "fits" and len(given) < len(wanted)
        self.need(is_shorter or len(given) == len(wanted), "the ranks of its inputs do not match")
        for a, b in zip(reversed(given), reversed(wanted), strict=False):
            if comparison == "==" or a != 1:
                self.require(a, comparison, b, "Incompatible shapes: sizes {} and {}")

    def op(
        self,
        kind: str,
        *inputs: Value | float,
        shape: Sequence[Dim] | None = None,
        dtype: np.dtype[Any] | None = None,
        depth: Dim = 0,
        **options: Any,
    ) -> Value:
        """Add an op. Types follow the last tensor among the inputs or, with `shape`, the first."""
        like = next(
            x for x in (inputs if shape is not None else inputs[::-1]) if isinstance(x, Value)
        )
        values = [x if isinstance(x, Value) else Value.of(x, like.dtype) for x in inputs]
        self.need(all(x.shape != (0,) for x in values), "it reads an empty constant")
        if kind in BROADCASTING:
            shape = ()
            for value in values:
                shape = sizes.broadcast(shape, value.shape)
            for value in values:
                if value.shape and value.shape != shape:
                    self.require_shape(value.shape, shape, "fits")
            self.need(len(shape) <= BROADCASTING[kind], f"LiteRT's {kind} takes fewer axes")
        shape = like.shape if shape is None else tuple(shape)
        self.need(len(shape) <= MOST_AXES, f"it needs more than {MOST_AXES} axes")
        result = Value(BOOL if kind in COMPARISONS else dtype or like.dtype, shape, self._name)
        self.ops.append(Op(kind, values, result, options, depth))
        return result

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        if x.shape == tuple(shape):
            return x
        if x.data is not None and all(isinstance(dim, int) for dim in shape):
            return Value.of(x.data.reshape([dim for dim in shape if isinstance(dim, int)]))
        return self.op("RESHAPE", x, shape=shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        shape = [x.shape[axis] for axis in order]
        moved = [axis for axis in order if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        if x.data is not None:
            return Value.of(x.data.transpose(order))
        return self.op("TRANSPOSE", x, Value.of(order, INT32), shape=shape)

    def slice(self, x: Value, spans: Sequence[Span]) -> Value:
        """Return `x` with as many axes. The spans must lie within them."""
        if all(span == (0, 1, dim) for span, dim in zip(spans, x.shape, strict=True)):
            return x
        self.need(len(spans) <= 5, "LiteRT's slice takes fewer axes")
        starts, steps, shape = zip(*spans, strict=True)
        ends, mask = [], 0
        for axis, ((start, step, length), dim) in enumerate(zip(spans, x.shape, strict=True)):
            assert isinstance(step, int)
            end = start + step * length
            # From the back, an end may be the same for every size. One of -1 must be given so.
            is_from_back = step < 0 or (not isinstance(end, int) and isinstance(end - dim, int))
            mask |= (step > 0 and end == dim) << axis
            ends.append(end - dim if is_from_back else end)
        # A slice of a constant comes before the delegate, so it need not be fixed.
        bounds = [Value.of_sizes(one, is_setting=x.data is None) for one in (starts, ends, steps)]
        return self.op("STRIDED_SLICE", x, *bounds, shape=shape, end_mask=mask)

    def part(self, x: Value, axis: int, span: Span) -> Value:
        """Slice one axis."""
        return self.slice(x, [span if i == axis else Span(0, 1, n) for i, n in enumerate(x.shape)])

    def pad(self, x: Value, amounts: Sequence[Sequence[Dim]], filler: Value | None = None) -> Value:
        if not any(before or after for before, after in amounts):
            return x
        self.need(len(x.shape) <= 5, "LiteRT's PAD takes fewer axes")
        shape = [
            dim + before + after for dim, (before, after) in zip(x.shape, amounts, strict=True)
        ]
        inputs = [x, Value.of_sizes(amounts, is_setting=True)]
        if filler is None or filler.number == 0:
            return self.op("PAD", *inputs, shape=shape)
        return self.op("PADV2", *inputs, filler, shape=shape)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.op("CONCATENATION", *parts, shape=shape, axis=axis)

    def cast(self, x: Value, dtype: np.dtype[Any]) -> Value:
        return x if x.dtype == dtype else self.op("CAST", x, dtype=dtype)

    def reduce(self, kind: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
        shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
        return self.op(kind, x, Value.of(sorted(axes), INT32), shape=shape, keep_dims=keep)


class Fragment(Builder):
    """`self[i]` is the node's input i, and `shapes` are those of its outputs."""

    def __init__(
        self, node: Node, inputs: Sequence[str], value: Callable[[str], Value], shapes: list[Dims]
    ) -> None:
        self.node, self.edges, self.shapes, self._value = node, inputs, shapes, value
        super().__init__(node.name, f" at {node.name!r} ({node.op})")

    def __getitem__(self, index: int) -> Value:
        return self._value(self.edges[index])

    def __len__(self) -> int:
        return len(self.edges)

    @property
    def shape(self) -> Dims:
        return self.shapes[0]

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def constant(self, index: int, what: str) -> Array:
        if (data := self[index].data) is None:
            raise Unsupported(f"its {what} is not constant")
        return data

    def sizes(self, index: int, what: str) -> Array:
        """Return an input that follows from shapes, as an array of objects."""
        value = self[index]
        if value.items is None and value.data is None:
            raise Unsupported(f"its {what} depends on values")
        return np.array(value.data if value.items is None else value.items, object)

    def axes(self, index: int, rank: int) -> list[int]:
        """Return a constant input as axes that count from the front."""
        axes = self.constant(index, "axis").ravel().tolist()
        self.need(all(-rank <= axis < rank for axis in axes), "its axis is out of range")
        return [axis % rank for axis in axes]
