"""Ops on short tensors of sizes and flags, whose elements are followed one by one."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tfc.graphdef import kinds
from tfc.passes.optimize import sizes
from tfc.passes.optimize.sizes import Dim
from tfc.programs.rows.values import MOST_ITEMS, Op, Value, divided, of_items, total

_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Maximum": max,
    "Minimum": min,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "LogicalAnd": operator.and_,
    "LogicalOr": operator.or_,
    "LogicalNot": operator.not_,
    "SelectV2": lambda flag, yes, no: yes if flag else no,
}


def computed(op: Op) -> list[Value] | None:
    """Return the outputs with their elements, if those follow from what is known."""
    name = op.node.op
    if name in kinds.SHAPE_READS:
        return [_measured(name, x) for x in op.inputs]
    arrays = [x.items for x in op.inputs if x.items is not None]
    if not arrays or len(arrays) < len(op.inputs):
        return None
    x, rest = arrays[0], [array.ravel().tolist() for array in arrays[1:]]
    if name in _ON_NUMBERS:
        each = np.frompyfunc(lambda *dims: _element(name, *dims), len(arrays), 1)
        return [of_items(each(*arrays))]
    if name == "Cast":
        keeps = op.attr("DstT").name in ("int32", "int64") or op.attr("DstT") is op.attr("SrcT")
        return [op.inputs[0]] if keeps else None
    if name == "Unpack":
        return [of_items(np.take(x, i, op.attr("axis"))) for i in range(op.attr("num"))]
    if not all(isinstance(number, int) for numbers in rest for number in numbers):
        is_join = name == "Pack" or (name == "ConcatV2" and isinstance(rest[-1][0], int))
        items = op.inferred().items if is_join else None
        return None if items is None else [of_items(items)]
    if name == "Slice" and x.ndim == 1:
        (start,), (count,) = rest
        return [of_items(x[start : None if count < 0 else start + count])]
    if name == "Range" and isinstance(x.item(), int):
        numbers = range(x.item(), rest[0][0], rest[1][0])
        return [of_items(list(numbers))] if len(numbers) <= MOST_ITEMS else None
    facts = op.inferred()
    if name in kinds.RESHAPES and facts.shape is not None:
        known = [dim for dim in facts.shape if isinstance(dim, int)]
        return [of_items(x.reshape(known))] if math.prod(known) == x.size else None
    return None if facts.items is None else [of_items(facts.items)]


def _measured(name: str, x: Value) -> Value:
    if x.shape is None:
        return Value(() if name in ("Size", "Rank") else None)
    if name == "Size":
        return of_items(sizes.product(x.shape))
    return of_items(len(x.shape) if name == "Rank" else list(x.shape))


def _element(name: str, *dims: Any) -> Dim:
    result: Dim | None = None
    if all(isinstance(dim, int) for dim in dims):
        result = _ON_NUMBERS[name](*dims)
    elif name == "Mul":
        result = sizes.product(dims)
    elif name in kinds.ADDITIONS:
        result = total(dims)
    elif name == "Sub" and isinstance(dims[1], int):
        result = sizes.shifted(dims[0], -dims[1])
    elif name == "FloorDiv":
        result = divided(dims[:1], dims[1:])
    elif name == "SelectV2" and (isinstance(dims[0], int) or dims[1] == dims[2]):
        result = _ON_NUMBERS[name](*dims)
    elif len(dims) == 2 and dims[0] == dims[1] and name in ("Maximum", "Minimum"):
        result = dims[0]
    elif len(dims) == 2 and dims[0] == dims[1] and name in kinds.COMPARISONS:
        result = _ON_NUMBERS[name](0, 0)
    return sizes.unknown((name, *dims)) if result is None else result
