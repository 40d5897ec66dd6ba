"""What follows from the shapes of a call's inputs, in a model that tfc has lowered.

XNNPACK takes a reshape, slice or resize only with constant sizes, and checks few shapes. So the
model carries formulas: for those constants, for every shape, and for what must hold between them.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypedDict

from tfc.errors import InvalidArgumentError, ResourceExhaustedError

Shapes: TypeAlias = tuple[tuple[int, ...], ...]

METADATA = "tfc.shapes"
MOST_ELEMENTS = 2**31 - 1  # LiteRT counts in int32.
OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
    "==": operator.eq,
    "<=": operator.le,
    "fits": lambda a, b: a in (1, b),
}


class Formulas(TypedDict):
    """Every other field names sizes by their places in `terms`."""

    # ["number", value, 0], ["axis", input, axis], or an operation and two earlier terms.
    terms: list[tuple[str, int, int]]
    inputs: list[tuple[str, list[int]]]  # Those beyond the model's own are only measured.
    outputs: list[list[int]]
    shapes: list[list[int]]  # Each that some tensor has.
    conditions: list[tuple[int, str]]  # A comparison, and words with places for its two sides.
    # Each of these is an int32's position in the file, and its value.
    declared: list[tuple[int, int]]
    constants: list[tuple[int, int]]
    # An op that values can make fail, and its words. A lookup also has the place of its indices
    # among the inputs and then the outputs, and their limit.
    failures: list[tuple[int, str, tuple[int, int] | None]]
    results: int  # The outputs beyond so many are such indices.
    work: int  # About the number of multiply-adds.
    example: list[list[int]] | None  # Shapes of inputs that meet the conditions.


class Plan(NamedTuple):
    """How to run one set of input shapes. What the model does not tell is None."""

    outputs: Shapes | None = None
    constants: tuple[int, ...] = ()  # Calls that agree in these can share a compiled model.
    is_empty: bool = False  # Whether some tensor is.
    work: int | None = None
    largest: int = 0  # Elements of a tensor.
    values: Sequence[int] = ()


def evaluate(terms: Sequence[Sequence[Any]], shapes: Sequence[Sequence[int]]) -> list[int]:
    """Return the value of each term."""
    values: list[int] = []
    for kind, a, b in terms:
        if kind == "number":
            values.append(a)
        else:
            values.append(
                shapes[a][b] if kind == "axis" else OPERATIONS[kind](values[a], values[b])
            )
    return values


def plan(formulas: Formulas, shapes: Shapes) -> Plan:
    """Raises `InvalidArgumentError` for shapes that the model's ops do not take."""
    terms, inputs = formulas["terms"], list(zip(formulas["inputs"], shapes, strict=True))
    for (name, wanted), shape in inputs:
        if len(shape) != len(wanted):
            raise InvalidArgumentError(f"{name!r} must have {len(wanted)} axes, not shape {shape}")
    values = evaluate(terms, shapes)

    def filled(shape: list[int]) -> tuple[int, ...]:
        return tuple([values[term] for term in shape])

    for (name, wanted), shape in inputs:
        if shape != filled(wanted):
            raise InvalidArgumentError(f"{name!r} must have shape {filled(wanted)}, not {shape}")
    for term, words in formulas["conditions"]:
        if not values[term]:
            problem = words.format(values[terms[term][1]], values[terms[term][2]])
            given = ", ".join(f"{name!r} has shape {shape}" for (name, _), shape in inputs)
            raise InvalidArgumentError(f"{problem}, where {given}")
    counts = [math.prod(filled(shape)) for shape in formulas["shapes"]]
    if max(counts) > MOST_ELEMENTS:
        raise ResourceExhaustedError(
            f"inputs of shapes {shapes} need a tensor of {max(counts):,} elements, and LiteRT "
            "takes 2**31. Give fewer rows at a time, or load the model with optimize=False."
        )
    return Plan(
        outputs=tuple(map(filled, formulas["outputs"])),
        constants=tuple([values[term] for _, term in formulas["constants"]]),
        is_empty=0 in counts,
        work=values[formulas["work"]],
        largest=max(counts),
        values=values,
    )


def patches(formulas: Formulas, found: Plan) -> list[tuple[int, int]]:
    """Return the position and value of each int32 that makes the file one for these shapes."""
    slots = [*formulas["declared"], *formulas["constants"]]
    return [(position, found.values[term]) for position, term in slots]
