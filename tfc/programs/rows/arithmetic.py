"""Ops on short tensors of sizes and flags, whose elements are followed one by one."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tfc.graphdef import kinds
from tfc.passes.optimize import sizes
from tfc.passes.optimize.sizes import Dim
from tfc.programs.rows.values import MOST_ITEMS, Op, Value, divided, of_items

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
    if name in _ON_NUMBERS:
        each = np.frompyfunc(lambda *dims: _element(name, *dims), len(arrays), 1)
        return [of_items(each(*arrays))]
    if name == "Cast":
        keeps = op.attr("DstT").name in ("int32", "int64") or op.attr("DstT") is op.attr("SrcT")
        return [op.inputs[0]] if keeps else None
    if name == "Range" and all(isinstance(x.item(), int) for x in arrays):
        numbers = range(*(x.item() for x in arrays))
        return [of_items(list(numbers))] if len(numbers) <= MOST_ITEMS else None
    found = [facts.items for facts in op.inferred()]
    return None if found[0] is None else list(map(of_items, found))


def _measured(name: str, x: Value) -> Value:
    if x.shape is None:
        return Value(() if name in ("Size", "Rank") else None)
    if name == "Size":
        return of_items(sizes.product(x.shape))
    return of_items(len(x.shape) if name == "Rank" else list(x.shape))


def _element(name: str, *dims: Any) -> Dim:
    result: Dim | None = None
    if all(isinstance(dim, int) for dim in dims) or name in ("Add", "AddV2", "Sub", "Mul"):
        result = _ON_NUMBERS[name](*dims)
    elif name == "FloorDiv":
        result = divided(dims[:1], dims[1:]) or dims[0] // dims[1]
    elif name == "SelectV2" and (isinstance(dims[0], int) or dims[1] == dims[2]):
        result = _ON_NUMBERS[name](*dims)
    elif name in ("Maximum", "Minimum") and dims[0] == dims[1]:
        result = dims[0]
    elif len(dims) == 2 and dims[0] == dims[1] and name in kinds.COMPARISONS:
        result = _ON_NUMBERS[name](0, 0)
    return sizes.unknown((name, *dims)) if result is None else result
