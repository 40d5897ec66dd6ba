"""From what is known of one op's inputs to what is known of its outputs."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

import numpy as np

from tfc.graphdef import kinds, messages, tensors
from tfc.passes.optimize import sizes
from tfc.programs.rows import arithmetic, axes, layouts, ragged
from tfc.programs.rows.values import (
    DOUBT,
    MIXING,
    MOST_ITEMS,
    POSITION,
    Fault,
    Lost,
    Op,
    Value,
    worst,
)

_HANDS_ON = (kinds.PASS_THROUGH | kinds.ENTERS | kinds.EXITS | kinds.BACK_EDGES) | kinds.Kind(
    "ReadVariableOp RefIdentity DeepCopy"
)
_TAKES_ONLY_VALUES = kinds.ELEMENTWISE | kinds.MATRIX_PRODUCTS | kinds.Kind("Pack ConcatV2 Einsum")
# They take sums over the rows, such as where each row starts, in order to keep the rows apart.
_TAKES_PARTITIONS = kinds.Kind(
    r"Ragged\w+ Sparse(?!Softmax)\w+ \w*Segment\w+ \w*Bincount StringNGrams"
)
_INTEGERS = ("int32", "int64")
_COMPARED = ("float16", "float32", "float64", "bool", *_INTEGERS)


def step(op: Op) -> list[Value]:
    """Return the outputs of an op that calls no function. The last stands for any further ones."""
    name = op.node.op
    if name in kinds.CONSTANTS:
        return [_constant(op)]
    if name in kinds.VARIABLES:
        shape = op.attr("shape")
        if shape is None or (not shape and name == "Variable"):  # That op wrote [] for unknown.
            return [Value()]
        return [Value(tuple(sizes.unknown() if dim is None else dim for dim in shape))]
    if name in kinds.TABLES:
        return [Value(())]
    if name in _HANDS_ON and op.inputs:
        return op.inputs[:1]
    if name == "IdentityN":
        return op.inputs
    if name not in ragged.DENSIFIERS and (fault := _inherited(op)):
        return [Value(fault=fault)]
    try:
        outputs = _apply(op)
    except Lost as lost:
        outputs = _lost(op, lost.does, lost.level)
    except (IndexError, ValueError, ZeroDivisionError):  # The run will fail, if it comes this way.
        outputs = _lost(op, "has inputs whose shapes do not fit", DOUBT)
    if name in kinds.RANDOM and outputs[0].is_shared:
        return [Value(fault=op.fault("draws once for all the rows", MIXING))]
    return [_with_items(op, index, x) for index, x in enumerate(outputs)]


@cache
def _rule(name: str) -> axes.Rule | None:
    rules = (*axes.RULES, *layouts.RULES, *ragged.RULES)
    return next((rule for ops, rule in rules if name in ops), None)


def _apply(op: Op) -> list[Value]:
    name = op.node.op
    if name in ragged.DENSIFIERS:
        return [ragged.densify(op)]
    if any(x.entries for x in op.inputs):
        return ragged.on_entries(op)
    if (outputs := arithmetic.computed(op)) is not None:
        return outputs
    if (rule := _rule(name)) is None:
        raise Lost("is not known to keep rows apart")
    result = rule(op)
    return [result] if isinstance(result, Value) else result


def _lost(op: Op, does: str, level: int) -> list[Value]:
    """Whatever an op does with shared inputs, its result is shared."""
    if all(x.is_shared for x in op.inputs) and op.node.op not in kinds.PLACEHOLDERS:
        return [Value()]
    return [Value(fault=op.fault(does, level))]


def _inherited(op: Op) -> Fault | None:
    """Return the worst fault of the inputs, put in doubt where this op may undo it."""
    name, faults = op.node.op, []
    for index, x in enumerate(op.inputs):
        if (fault := x.fault) is None:
            continue
        may_undo = name in kinds.IGNORES_VALUES or name in _TAKES_PARTITIONS
        if fault.level == POSITION and name not in _TAKES_ONLY_VALUES:
            may_undo = may_undo or index != (name == "Fill") or _rule(name) is None
        if name == "OneHot" and fault.text.endswith(ragged.PADS):  # Padding with -1 gives zeros.
            may_undo = True
        faults.append(fault.doubted() if may_undo else fault)
    return worst(faults)


def _constant(op: Op) -> Value:
    """Only elements that may be sizes, axes or flags are kept."""
    dtype = op.attr("dtype")
    if dtype is None or "value" not in op.node.attr:
        return Value(op.attr("shape"))
    tensor = op.node.attr["value"].tensor
    if dtype.name not in _COMPARED:
        return Value(tuple(dim.size for dim in tensor.tensor_shape.dim))
    array = tensors.to_array(tensor)
    is_short = array.size <= MOST_ITEMS and array.dtype.kind in "ib"
    is_uniform = array.size > 0 and bool((array == array.flat[0]).all())
    return Value(array.shape, array.astype(object) if is_short else None, is_uniform=is_uniform)


def _with_items(op: Op, index: int, x: Value) -> Value:
    """Name the elements of a short shared tensor of integers, which may become sizes."""
    if x.items is not None or x.shape is None or len(x.shape) > 2 or not x.is_shared:
        return x
    known = [dim for dim in x.shape if isinstance(dim, int)]
    if len(known) < len(x.shape) or math.prod(known) > MOST_ITEMS:
        return x
    if not any(t.name in _INTEGERS for t in messages.output_types(op.node)[index : index + 1]):
        return x
    items = np.array([sizes.unknown() for _ in range(math.prod(known))], object)
    return replace(x, items=items.reshape(known))
