"""Sizes that are known only at run time, in a form that can be compared."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

_serial = itertools.count()


@dataclass(frozen=True)
class Size:
    """(factor * the product of the unknowns + offset) // divisor. Equal ones have equal values."""

    unknowns: frozenset[tuple[Hashable, int]]  # Each with its power.
    factor: int = 1
    offset: int = 0
    divisor: int = 1

    def __mul__(self, other: Dim) -> Dim:
        return product([self, other])

    __rmul__ = __mul__


Dim: TypeAlias = int | Size
Dims: TypeAlias = tuple[Dim, ...]


def unknown(key: Hashable = None) -> Size:
    """Return a size that equals no other, or only those with the same `key`."""
    return Size(frozenset({(next(_serial) if key is None else key, 1)}))


def shifted(dim: Dim, offset: int, divisor: int = 1) -> Dim:
    """Return (dim + offset) // divisor."""
    if isinstance(dim, int):
        return (dim + offset) // divisor
    return Size(dim.unknowns, dim.factor, dim.offset + offset * dim.divisor, dim.divisor * divisor)


def _factors(dims: Iterable[Dim]) -> tuple[int, Counter[Hashable]]:
    factor, unknowns = 1, Counter[Hashable]()
    for dim in dims:
        if not isinstance(dim, Size):
            factor *= int(dim)
        elif dim.offset or dim.divisor != 1:
            unknowns[dim] += 1
        else:
            factor *= dim.factor
            unknowns.update(dict(dim.unknowns))
    return factor, unknowns


def _from_factors(factor: int, unknowns: Counter[Hashable]) -> Dim:
    if not unknowns or not factor:
        return factor
    only = next(iter(unknowns))
    if factor == unknowns.total() == 1 and isinstance(only, Size):
        return only
    return Size(frozenset(unknowns.items()), factor)


def product(dims: Iterable[Dim]) -> Dim:
    """Return the product of sizes."""
    return _from_factors(*_factors(dims))


def quotient(dims: Iterable[Dim], others: Iterable[Dim]) -> Dim:
    """Return the product of `dims` over that of `others`, which must divide it."""
    (factor, unknowns), (divisor, cancelled) = _factors(dims), _factors(others)
    if divisor <= 0 or factor % divisor or not cancelled <= unknowns:
        return unknown()
    return _from_factors(factor // divisor, unknowns - cancelled)


def broadcast(first: Dims, second: Dims) -> Dims:
    """Return the shape that two shapes broadcast to, if they do."""

    def one(a: Dim, b: Dim) -> Dim:
        if a == b or b == 1:
            return a
        if a == 1 or isinstance(b, int):
            return b
        return a if isinstance(a, int) else unknown(frozenset({a, b}))

    pairs = itertools.zip_longest(reversed(first), reversed(second), fillvalue=1)
    return tuple(itertools.starmap(one, pairs))[::-1]


def estimate(dims: Iterable[Dim]) -> float:
    """Return a shape's size for a batch of one; infinite if more than that is unknown."""
    first, *rest = dims
    known = [dim for dim in rest if isinstance(dim, int)]
    if len(known) < len(rest) or (isinstance(first, Size) and len(first.unknowns) > 1):
        return math.inf
    return math.prod(known) * (first if isinstance(first, int) else first.factor)
