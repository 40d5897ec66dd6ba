"""Sizes that are known only at run time, in a form that can be compared."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, TypeAlias, TypeVar

from tfc.lite.shapes import OPERATIONS

_T = TypeVar("_T")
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

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, Size):
            return shifted(self, int(other))
        if self.unknowns != other.unknowns or (self.divisor, other.divisor) != (1, 1):
            return combined("+", self, other)
        factor, offset = self.factor + other.factor, self.offset + other.offset
        return Size(self.unknowns, factor, offset) if factor else offset

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __neg__(self) -> Dim:
        return Size(self.unknowns, -self.factor, -self.offset) if self.divisor == 1 else self * -1

    def __floordiv__(self, other: Dim) -> Dim:
        if isinstance(other, int) and other > 0:
            return shifted(self, 0, other)
        return combined("//", self, other)

    def __mod__(self, other: Dim) -> Dim:
        return combined("%", self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return combined("//", other, self)

    def __rmod__(self, other: Dim) -> Dim:
        return combined("%", other, self)

    __rmul__, __radd__ = __mul__, __add__


Dim: TypeAlias = int | Size
Dims: TypeAlias = tuple[Dim, ...]


class Formula(NamedTuple):
    """An unknown that follows from other sizes, by one of `OPERATIONS`."""

    operation: str
    operands: tuple[Dim, ...] | frozenset[Dim]


def unknown(key: Hashable = None) -> Size:
    """Return a size that equals no other, or only those with the same `key`."""
    return Size(frozenset({(next(_serial) if key is None else key, 1)}))


def combined(operation: str, a: Dim, b: Dim) -> Dim:
    """Return the result of one of `OPERATIONS`."""
    if isinstance(a, int) and isinstance(b, int):
        return OPERATIONS[operation](a, b)
    if operation in ("min", "max"):
        for low, high in ((a, b), (b, a)):
            if is_natural(high - low):
                return low if operation == "min" else high
    return unknown(Formula(operation, (a, b)))


def _alone(dim: Dim) -> Hashable:
    """Return the key of a size that is one unknown and nothing else."""
    if isinstance(dim, int) or (dim.factor, dim.offset, dim.divisor) != (1, 0, 1):
        return None
    (key, power), *others = dim.unknowns
    return None if others or power != 1 else key


def is_natural(dim: Dim) -> bool:
    """Whether a number is known not to be negative."""
    if isinstance(dim, int):
        return dim >= 0

    def holds(key: Hashable) -> bool:
        if not isinstance(key, Formula):
            return not isinstance(key, Size) or is_natural(key)
        return key.operation == "broadcast" or (any if key.operation == "max" else all)(
            map(is_natural, key.operands)
        )

    return dim.factor > 0 and dim.offset >= 0 and all(holds(key) for key, _ in dim.unknowns)


def leaves(dims: Iterable[Dim]) -> set[Size]:
    """Return the plain unknowns that sizes are made of."""
    found: set[Size] = set()
    seen: set[Hashable] = set()
    pending = list(dims)
    while pending:
        dim = pending.pop()
        for key in {key for key, _ in dim.unknowns} - seen if isinstance(dim, Size) else ():
            seen.add(key)
            if isinstance(key, Formula | Size):
                pending += [key] if isinstance(key, Size) else key.operands
            else:
                found.add(unknown(key))
    return found


def fold(
    dim: Dim,
    given: Callable[[Dim], _T | None],
    apply: Callable[[str, _T, _T], _T],
    done: dict[Dim, _T],
) -> _T:
    """Compute a size in any arithmetic. `given` knows numbers and unknowns, and maybe more."""
    if dim in done:
        return done[dim]
    if (result := given(dim)) is None:
        assert isinstance(dim, Size)

        def chain(operation: str, dims: Iterable[Dim]) -> _T:
            parts = (fold(one, given, apply, done) for one in dims)
            return reduce(lambda a, b: apply(operation, a, b), parts)

        if isinstance(key := _alone(dim), Formula):
            result = chain(*key)
        elif dim.divisor != 1:
            result = chain("//", [replace(dim, divisor=1), dim.divisor])
        elif dim.offset:
            result = chain("+", [replace(dim, offset=0), dim.offset])
        elif dim.factor != 1:
            result = chain("*", [replace(dim, factor=1), dim.factor])
        else:
            keys = (key for key, power in dim.unknowns for _ in range(power))
            factors = [key if isinstance(key, Size) else unknown(key) for key in keys]
            assert factors != [dim], "nothing gives this unknown"
            result = chain("*", factors)
    done[dim] = result
    return result


def shifted(dim: Dim, offset: int, divisor: int = 1) -> Dim:
    """Return (dim + offset) // divisor."""
    if isinstance(dim, int):
        return (dim + offset) // divisor
    offset, divisor = dim.offset + offset * dim.divisor, dim.divisor * divisor
    common = math.gcd(dim.factor, divisor)
    return Size(dim.unknowns, dim.factor // common, offset // common, divisor // common)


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
        return combined("//", _from_factors(factor, unknowns), _from_factors(divisor, cancelled))
    return _from_factors(factor // divisor, unknowns - cancelled)


def broadcast(first: Dims, second: Dims) -> Dims:
    """Return the shape that two shapes broadcast to, if they do."""

    if first == second or not (first and second):
        return first or second

    def one(a: Dim, b: Dim) -> Dim:
        if a == b or b == 1:
            return a
        if a == 1 or isinstance(b, int):
            return b
        if isinstance(a, int):
            return a
        members = frozenset[Dim]().union(*map(_broadcast_from, (a, b)))
        return unknown(Formula("broadcast", members))

    pairs = itertools.zip_longest(reversed(first), reversed(second), fillvalue=1)
    return tuple(itertools.starmap(one, pairs))[::-1]


def _broadcast_from(dim: Dim) -> Iterable[Dim]:
    key = _alone(dim)
    return key.operands if isinstance(key, Formula) and key.operation == "broadcast" else [dim]


def estimate(dims: Iterable[Dim]) -> float:
    """Return a shape's size for a batch of one; infinite if more than that is unknown."""
    first, *rest = dims
    known = [dim for dim in rest if isinstance(dim, int)]
    if len(known) < len(rest) or (isinstance(first, Size) and len(first.unknowns) > 1):
        return math.inf
    return math.prod(known) * (first if isinstance(first, int) else first.factor)
