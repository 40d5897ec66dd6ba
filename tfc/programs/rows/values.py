"""What is known of a tensor's relation to the batch."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tfc.graphdef.messages import Node, attribute
from tfc.handles.convert import Array
from tfc.passes.optimize import inference, sizes
from tfc.passes.optimize.sizes import Dim, Dims, Size

BATCH = sizes.unknown("batch")
MOST_ITEMS = 32
# How sure a fault is. A row's number may well serve to pick that very row, so it yields to doubt.
POSITION, DOUBT, MIXING = range(3)


class Fault(NamedTuple):
    """Why a tensor's rows are not known to be independent."""

    level: int
    text: str

    def doubted(self) -> Fault:
        return self._replace(level=DOUBT)


class Rows(NamedTuple):
    """Where the rows lie: `axis` is the axes [outer, batch, inner] merged into one."""

    axis: int
    outer: Dim = 1
    inner: Dim = 1


class Entries(NamedTuple):
    """A part of a sparse value with the entries of row after row. Parts share a `source`."""

    part: str  # Such as "indices", "values", "shape" or "splits".
    source: object


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, or a list of them as if stacked. By default it is the same for every batch."""

    shape: Dims | None = None
    items: Array | None = None  # Of a short tensor of integers or flags. They may name the batch.
    rows: Rows | None = None  # Each row's slice is what it would be alone. The rank is then known.
    entries: Entries | None = None
    fault: Fault | None = None
    is_uniform: bool = False  # All elements are the same, so it fits any order of rows.
    is_blank: bool = False  # A list to which nothing has been written.

    @property
    def counts_rows(self) -> bool:
        return self.items is not None and any(map(names_batch, self.items.flat))

    @property
    def is_shared(self) -> bool:
        return not (self.rows or self.entries or self.fault or self.counts_rows)

    def same_as(self, other: Value) -> bool:
        def state(x: Value) -> tuple[Any, ...]:
            items = None if x.items is None else x.items.tolist()
            return x.shape, items, x.rows, x.entries, x.fault, x.is_uniform, x.is_blank

        return state(self) == state(other)


class Lost(Exception):
    """A rule cannot follow the rows through its op."""

    def __init__(self, does: str = "cannot be followed", level: int = DOUBT) -> None:
        self.does, self.level = does, level


class Op(NamedTuple):
    """A node with what is known of its inputs. `batch` is the number of rows."""

    node: Node
    inputs: list[Value]
    batch: Dim
    ties: set[Size]  # Collects the sizes of the axes along which inputs are paired.

    def attr(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def shape(self, index: int) -> Dims:
        if (shape := self.inputs[index].shape) is None:
            raise Lost("has an input of unknown rank")
        return shape

    def dims(self, index: int) -> list[Dim]:
        """Return the elements of an input that holds sizes."""
        if (items := self.inputs[index].items) is None:
            raise Lost("takes sizes that are not known")
        return list(items.flat)

    def integers(self, index: int) -> list[int]:
        dims = self.dims(index)
        if len(known := [dim for dim in dims if isinstance(dim, int)]) < len(dims):
            raise Lost("takes axes that are not known")
        return known

    def inferred(self) -> list[inference.Facts]:
        facts = [inference.Facts(x.shape, x.items) for x in self.inputs]
        return inference.infer_all(self.node, facts) or [inference.Facts()]

    def result_shape(self) -> Dims:
        if (shape := self.inferred()[0].shape) is None:
            raise Lost("takes sizes that are not known")
        return shape

    def require_shared(self, *indices: int) -> None:
        if not all(self.inputs[index].is_shared for index in indices):
            raise Lost("takes an argument that varies with the batch")

    def placed(self, shape: Iterable[Dim], rows: Rows | None) -> Value:
        """Return a value of this shape, with its rows there and nowhere else."""
        dims = list(shape)
        if any(names_batch(d) for axis, d in enumerate(dims) if not rows or axis != rows.axis):
            raise Lost("gives the batch's size to another axis")
        if rows:
            dims[rows.axis] = sizes.product([rows.outer, self.batch, rows.inner])
        return Value(tuple(dims), rows=rows)

    def fault(self, does: str, level: int) -> Fault:
        return Fault(level, f"the {self.node.op} op {self.node.name!r} {does}")


def names_batch(dim: Hashable) -> bool:
    """Whether a size changes with the number of rows."""
    if isinstance(dim, Size):
        return dim == BATCH or any(k == "batch" or names_batch(k) for k, _ in dim.unknowns)
    return isinstance(dim, frozenset | tuple) and any(map(names_batch, dim))


def divided(dims: Iterable[Dim], others: Iterable[Dim]) -> Dim | None:
    """Return one product over another, if that is sure to leave no remainder."""
    dims, others = list(dims), list(others)
    result = sizes.quotient(dims, others)
    return result if sizes.product([result, *others]) == sizes.product(dims) else None


def of_items(items: Any) -> Value:
    array = np.asarray(items, object)
    return Value(array.shape, array)


def worst(faults: Iterable[Fault | None]) -> Fault | None:
    return max(filter(None, faults), key=lambda fault: fault.level, default=None)


def either(first: Value, second: Value, place: Hashable, clash: Fault) -> Value:
    """Return what holds of both values. Sizes that differ are named after `place`."""
    if first is second:
        return first
    if fault := worst([first.fault, second.fault]):
        return Value(fault=fault)
    if first.is_blank != second.is_blank:
        return second if first.is_blank else first
    if first.same_as(second):
        return first
    shape = None
    if first.shape is not None and second.shape is not None:
        pairs = enumerate(zip(first.shape, second.shape, strict=False))
        dims = tuple(a if a == b else sizes.unknown((place, axis)) for axis, (a, b) in pairs)
        shape = dims if len(first.shape) == len(second.shape) else None
    if first.is_shared and second.is_shared:
        return Value(shape, is_uniform=first.is_uniform and second.is_uniform)
    rowed, other = (first, second) if first.rows else (second, first)
    if not rowed.rows or shape is None or rowed.shape is None or other.shape is None:
        return Value(fault=clash)
    axis = rowed.rows.axis
    fits = other.is_uniform and other.shape[axis] == rowed.shape[axis]
    return replace(rowed, shape=shape) if fits or other.rows == rowed.rows else Value(fault=clash)
