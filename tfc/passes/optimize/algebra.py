"""What a few float ops compute from one tensor, in a form that no order of operations changes.

A formula is a sum of products of atoms, and an atom is a function of formulas. No term is ever
dropped or cancelled, since the smallest may be a floor, and `x - x` is NaN for infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import permutations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfc.graphdef.messages import Node, attribute
from tfc.handles.convert import Array

_MOST_TERMS, _MOST_FACTORS = 8, 4


class IntricateError(Exception):
    """The ops are none of the functions that are looked for."""


class Atom(NamedTuple):
    function: str
    arguments: tuple[tuple[tuple[Product, float], ...], ...] = ()  # The terms of each formula.


Product: TypeAlias = tuple[Atom, ...]
Operand: TypeAlias = "Formula | float | Array"


class Formula:
    """`terms` has the coefficient of each product: a number, or one for each last index."""

    __array_ufunc__ = None

    def __init__(self, terms: dict[Product, Any]) -> None:
        if len(terms) > _MOST_TERMS or any(len(product) > _MOST_FACTORS for product in terms):
            raise IntricateError
        self.terms = terms

    def __add__(self, other: Operand) -> Formula:
        return _sum([*self.terms.items(), *of(other).terms.items()])

    def __mul__(self, other: Operand) -> Formula:
        ours, theirs = self.terms.items(), of(other).terms.items()
        return _sum([(tuple(sorted(p + q)), a * b) for p, a in ours for q, b in theirs])

    def __neg__(self) -> Formula:
        return self * -1.0

    def __sub__(self, other: Operand) -> Formula:
        return self + -of(other)

    def __truediv__(self, other: Operand) -> Formula:
        return self * reciprocal(of(other))

    def __pow__(self, exponent: float | None) -> Formula:
        if exponent in (1, 2, 3):
            return reduce(Formula.__mul__, [self] * int(exponent))
        if exponent in (0.5, -0.5):
            return call("sqrt" if exponent > 0 else "rsqrt", self)
        raise IntricateError

    __radd__, __rmul__ = __add__, __mul__

    @property
    def number(self) -> float | None:
        """Its value, if it is one number."""
        value = self.terms.get(()) if len(self.terms) == 1 else None
        return value if isinstance(value, float) else None

    def arguments_of(self, function: str) -> list[Formula]:
        """Return the arguments if this is nothing but a call of `function`, else none."""
        (product, coefficient), *others = self.terms.items()
        is_call = not others and len(product) == 1 and product[0].function == function
        is_plain = is_call and isinstance(coefficient, float) and coefficient == 1
        return [Formula(dict(terms)) for terms in product[0].arguments] if is_plain else []


X = Formula({(Atom("x"),): 1.0})


def of(value: Operand) -> Formula:
    """Return a constant as a formula."""
    if isinstance(value, Formula):
        return value
    row = np.asarray(value, float).ravel()
    return Formula({(): float(row[0]) if row.size == 1 else row})


def _sum(terms: list[tuple[Product, Any]]) -> Formula:
    found: dict[Product, Any] = {}
    for product, coefficient in terms:
        if product in found and np.any(found[product] * coefficient < 0):
            raise IntricateError
        if product or np.any(coefficient):
            found[product] = found.get(product, 0.0) + coefficient
    return Formula(found or {(): 0.0})


def call(function: str, *arguments: Operand) -> Formula:
    """Return a function of formulas, about which no more is known than its name."""
    listed = tuple(tuple(sorted(of(x).terms.items())) for x in arguments)
    if not all(isinstance(c, float) and not math.isnan(c) for terms in listed for _, c in terms):
        raise IntricateError
    return Formula({(Atom(function, listed),): 1.0})


def reciprocal(x: Formula) -> Formula:
    if list(x.terms) == [()] and np.all(x.terms[()]):
        return of(1 / x.terms[()])
    root = x.arguments_of("sqrt")
    return call("rsqrt", *root) if root else call("reciprocal", x)


def clip(x: Formula, low: float | None, high: float | None) -> Formula:
    """Return `x` between two numbers. One clip of another is one."""
    if low is not None and high is not None and (inner := x.arguments_of("clip")):
        x, low, high = inner[0], max(low, inner[1].terms[()]), min(high, inner[2].terms[()])
    if low is None or high is None or not low < high:
        raise IntricateError
    return call("clip", x, low, high)


def relu(x: Formula) -> Formula:
    return clip(x, 0.0, math.inf)


def maximum(x: Formula, y: Formula) -> Formula:
    if x.number is not None or y.number is not None:
        return clip(y, x.number, math.inf) if y.number is None else clip(x, y.number, math.inf)
    return call("maximum", x, y)


def _minimum(x: Formula, y: Formula) -> Formula:
    return clip(y, -math.inf, x.number) if y.number is None else clip(x, -math.inf, y.number)


_OPS: dict[str, Callable[..., Formula]] = {
    **dict.fromkeys(("Add", "AddV2"), Formula.__add__),
    **dict.fromkeys(("RealDiv", "Div"), Formula.__truediv__),
    **{op: partial(call, op.lower()) for op in ("Sqrt", "Rsqrt", "Exp", "Erf", "Erfc")},
    **{op: partial(call, op.lower()) for op in ("Tanh", "Sigmoid", "Softplus", "Elu")},
    "Sub": Formula.__sub__,
    "Mul": Formula.__mul__,
    "Neg": Formula.__neg__,
    "Pow": lambda x, y: x**y.number,
    "Square": lambda x: x * x,
    "SquaredDifference": lambda x, y: (x - y) ** 2,
    "Reciprocal": reciprocal,
    "Maximum": maximum,
    "Minimum": _minimum,
    "ClipByValue": lambda x, low, high: clip(x, low.number, high.number),
    "Relu": relu,
    "Relu6": lambda x: clip(x, 0.0, 6.0),
    "Mean": lambda x, axes: call("mean", x),
}
OPS = frozenset({*_OPS, "LeakyRelu"})


def apply(node: Node, inputs: Sequence[Operand]) -> Formula:
    """Return what an op in `OPS` gives. A Mean is taken to be over the last axis."""
    x, *others = map(of, inputs)
    if node.op != "LeakyRelu":
        return _OPS[node.op](x, *others)
    if not 0 < (slope := attribute(node, "alpha")) < 1:
        raise IntricateError
    return maximum(x, x * slope)


def is_same(found: Formula, wanted: Formula, rounding: float) -> bool:
    """Whether two formulas have the same terms.

    A number that float32 holds, such as 0, 1 or 6, must be met exactly. Others, such as 1/6, may
    differ by the relative `rounding`.
    """

    def pairs_up(ours: Sequence[Any], theirs: Sequence[Any], same: Callable[..., bool]) -> bool:
        orders = permutations(ours) if len(ours) == len(theirs) else ()
        return any(all(map(same, order, theirs)) for order in orders)

    def same_atom(a: Atom, b: Atom) -> bool:
        if a.function != b.function:
            return False
        if a.function == "maximum":
            return pairs_up(a.arguments, b.arguments, same_terms)
        return all(map(same_terms, a.arguments, b.arguments))

    def same_term(a: tuple[Product, Any], b: tuple[Product, float]) -> bool:
        allowed = 0.0 if float(np.float32(b[1])) == b[1] else rounding
        is_close = isinstance(a[1], float) and math.isclose(a[1], b[1], rel_tol=allowed)
        return is_close and pairs_up(a[0], b[0], same_atom)

    def same_terms(a: Sequence[Any], b: Sequence[Any]) -> bool:
        return pairs_up(a, b, same_term)

    return same_terms(list(found.terms.items()), list(wanted.terms.items()))
