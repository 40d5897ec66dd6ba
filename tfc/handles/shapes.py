"""Shapes: tuples with None for an unknown size, and None for an unknown rank."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TypeAlias

from tfc.capi import protos
from tfc.errors import InvalidArgumentError

Shape: TypeAlias = tuple[int | None, ...] | None
ShapeLike: TypeAlias = Iterable[int | None] | None

MAX_RANK = 253
MAX_ELEMENTS = 2**63 - 1


def as_shape(value: ShapeLike) -> Shape:
    """Check a shape that may be partly known. -1 means unknown, as None does."""
    if value is None:
        return None
    try:
        sizes = [-1 if size is None else operator.index(size) for size in value]
    except TypeError:
        raise TypeError(f"a shape is a sequence of integers or None, got {value!r}") from None
    if len(sizes) > MAX_RANK:
        raise InvalidArgumentError(f"a shape has at most {MAX_RANK} dimensions, got {len(sizes)}")
    if any(size < -1 for size in sizes):
        raise InvalidArgumentError(f"shape {sizes} has a negative size; use None for unknown")
    if math.prod(size for size in sizes if size > 0) > MAX_ELEMENTS:
        raise InvalidArgumentError(f"shape {sizes} has more elements than fit in 64 bits")
    return tuple(None if size < 0 else size for size in sizes)


def as_dims(value: int | Iterable[int]) -> tuple[int, ...]:
    """Check a fully known shape. One integer is a vector's length, as in NumPy."""
    given = list(value) if isinstance(value, Iterable) else [value]
    dims = tuple(size for size in as_shape(given) or () if size is not None)
    if len(dims) != len(given):
        raise InvalidArgumentError(f"every size must be known and not negative, got {given}")
    return dims


def compatible(first: Shape, second: Shape) -> bool:
    """Whether one tensor could have both shapes."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def shape_text(shape: Shape) -> str:
    """Spell a shape for people: "[?, 224, 224, 3]"."""
    if shape is None:
        return "unknown shape"
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def from_proto(proto: protos.Message) -> Shape:
    """Read a TensorShapeProto."""
    return None if proto.unknown_rank else tuple(None if d.size < 0 else d.size for d in proto.dim)


def to_proto(shape: Shape, proto: protos.Message) -> None:
    """Write a shape into an empty TensorShapeProto."""
    proto.unknown_rank = shape is None
    for size in shape or ():
        proto.dim.add().size = -1 if size is None else size


def merged_shape(static: Shape, declared: Shape) -> Shape:
    """Add what a file declares to a shape. It may know more, but old ones are also plain wrong."""
    if static is None or declared is None or not compatible(static, declared):
        return declared if static is None else static
    return tuple(b if a is None else a for a, b in zip(static, declared, strict=True))
