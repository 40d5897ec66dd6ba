"""Rules for the ops that make, merge, cut or repeat the axis of the rows."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from tfc.graphdef import kinds
from tfc.passes.optimize import sizes, slicing
from tfc.passes.optimize.sizes import Dim
from tfc.programs.rows.axes import Rule, along, axes_of
from tfc.programs.rows.values import (
    DOUBT,
    MIXING,
    POSITION,
    Lost,
    Op,
    Rows,
    Value,
    divided,
    names_batch,
)


def _reshape(op: Op) -> Value:
    """The rows keep their place among the elements, so it is the axis that spans that place."""
    x, shape = op.inputs[0], op.result_shape()
    if x.counts_rows or op.inputs[1].rows:
        raise Lost("takes sizes that are not known")
    if not x.rows:
        return replace(op.placed(shape, None), is_uniform=x.is_uniform)
    before = [*op.shape(0)[: x.rows.axis], x.rows.outer]
    for axis, dim in enumerate(shape):
        outer = divided(before, shape[:axis])
        if outer is not None and (inner := divided([dim], [outer, op.batch])) is not None:
            return op.placed(shape, Rows(axis, outer, inner))
    raise Lost("does not keep the rows on one axis")


def _repeated(op: Op, shape: Sequence[Dim]) -> Value:
    """Return a value of this shape in which all rows are alike."""
    for axis, dim in enumerate(shape):
        if names_batch(dim) and (inner := divided([dim], [op.batch])) is not None:
            return op.placed(shape, Rows(axis, 1, inner))
    return op.placed(shape, None)


def _fill(op: Op) -> Value:
    if op.inputs[1].counts_rows:
        raise Lost("uses the number of rows as a value", POSITION)
    op.require_shared(1)
    result = _repeated(op, op.dims(0))
    return replace(result, is_uniform=not result.rows)


def _random(op: Op) -> Value:
    """Rows may draw at random, as long as each has draws of its own."""
    op.require_shared(*range(1, len(op.inputs)))
    result = _repeated(op, op.dims(0))
    if op.node.op.startswith("Stateless"):
        if result.rows:
            raise Lost("draws by a row's place in the batch", MIXING)
    elif isinstance(op.batch, int) and op.dims(0)[:1] == [op.batch]:
        return op.placed(op.dims(0), Rows(0))
    return result


def _range(op: Op) -> Value:
    if any(x.counts_rows for x in op.inputs):
        raise Lost("numbers the rows", POSITION)
    return Value(op.result_shape())


def _tile(op: Op) -> Value:
    x, counts, shape = op.inputs[0], op.dims(1), op.result_shape()
    if x.counts_rows:
        raise Lost("uses the number of rows as a value", POSITION)
    if not x.rows:
        result = _repeated(op, shape)
        return replace(result, is_uniform=x.is_uniform and not result.rows)
    op.require_shared(1)
    outer = sizes.product([counts[x.rows.axis], x.rows.outer])
    return op.placed(shape, x.rows._replace(outer=outer))


def _broadcast_to(op: Op) -> Value:
    shape, own = op.dims(1), axes_of(op)
    target = _repeated(op, shape)
    if op.inputs[0].rows and not target.rows:  # The batch's size is fixed.
        target = replace(target, is_uniform=True)
    labels = list(range(len(own) - len(shape), len(own)))
    return along(op._replace(inputs=[op.inputs[0], target]), {0: own, 1: labels}, labels, shape)


def _concat(op: Op) -> Value:
    where = 0 if op.node.op == "Concat" else len(op.inputs) - 1
    indices = [index for index in range(len(op.inputs)) if index != where]
    shape = list(op.shape(indices[0]))
    axis = op.integers(where)[0] % len(shape)
    places = [rows for i in indices if (rows := op.inputs[i].rows) and rows.axis == axis]
    if len(places) == len(indices) and len({rows.inner for rows in places}) == 1:
        return op.placed(shape, places[0]._replace(outer=sum(rows.outer for rows in places)))
    labels = axes_of(op, indices[0], but=[axis])
    shape[axis] = sum(op.shape(index)[axis] for index in indices)
    return along(op, dict.fromkeys(indices, labels), labels, shape, level=DOUBT)


def _split(op: Op) -> list[Value]:
    index, where = (1, 0) if op.node.op == "Split" else (0, 2)
    shape, rows, count = op.shape(index), op.inputs[index].rows, op.attr("num_split")
    axis = op.integers(where)[0] % len(shape)
    if index and rows and rows.axis == axis and (outer := divided([rows.outer], [count])):
        return [op.placed(shape, rows._replace(outer=outer))] * int(count)
    labels = axes_of(op, index, but=[axis])
    return [along(op, {index: labels}, labels, x.shape, level=DOUBT) for x in op.inferred()]


def _slice(op: Op) -> Value:
    shape, rows = op.shape(0), op.inputs[0].rows
    bounds = [np.array(op.dims(index), object) for index in range(1, len(op.inputs))]
    is_plain = op.node.op == "Slice"
    found = slicing.plain(shape, *bounds) if is_plain else slicing.strided(op.node, shape, *bounds)
    if found is None:
        raise Lost("has inputs whose shapes do not fit")
    cut = [axis for axis, span in enumerate(found.spans) if span != (0, 1, shape[axis])]
    is_shared = all(x.is_shared for x in op.inputs[1:])
    if not is_shared and any(names_batch(found.spans[axis]) for axis in cut):
        raise Lost("cuts where the number of rows says")
    labels = axes_of(op, but=cut)
    output = [None if axis is None else labels[axis] for axis in found.axes]
    # Cutting a merged or fixed axis may well leave each row's part whole.
    is_sure = rows and (rows.outer, rows.inner) == (1, 1) and not isinstance(op.batch, int)
    level = MIXING if is_sure and is_shared else DOUBT
    return along(op, {0: labels}, output, found.shape, sized=range(1, 4), level=level)


def _blocks(op: Op) -> Value:
    """A dilated convolution moves blocks of space in front of the rows, and back."""
    op.require_shared(1, 2)
    rows, block, (_, *rest) = op.inputs[0].rows, op.integers(1), op.result_shape()
    count, is_back = rows.outer if rows else op.shape(0)[0], op.node.op == "BatchToSpaceND"
    outer = divided([count], block) if is_back else sizes.product([count, *block])
    if outer is None or (rows and rows.axis):
        raise Lost("does not keep the rows on one axis")
    return op.placed((outer, *rest), rows._replace(outer=outer) if rows else None)


# A list counts as its elements stacked. A TensorArray's contents go with its flow, the last input.
def _new_list(op: Op) -> list[Value]:
    name, length = op.node.op, sizes.unknown()
    index = int(name == "TensorListReserve")
    op.require_shared(*([] if name == "EmptyTensorList" else [index]))
    is_known = name != "EmptyTensorList" and not op.attr("dynamic_size")
    is_known = is_known and op.inputs[index].items is not None
    blank = Value((op.dims(index)[0] if is_known else length,), is_blank=True)
    return [Value(), blank] if "Array" in name else [blank]


def _whole_list(op: Op) -> Value:
    """Stacking and unstacking change nothing here."""
    name = op.node.op
    x = op.inputs[2 if "Array" in name else 0]
    if x.is_blank or x.counts_rows or (x.rows and not x.rows.axis):
        raise Lost("takes the rows one by one")
    if "Array" not in name:
        return Value(x.shape, rows=x.rows)
    op.require_shared(0, 1)
    if "Scatter" in name and not op.inputs[3].is_blank:
        raise Lost("writes to a list that has elements")
    return Value(x.shape and (op.shape(1)[0], *x.shape[1:]), rows=x.rows)


def _read_list(op: Op) -> Value:
    x = op.inputs[-1 if "Array" in op.node.op else 0]
    op.require_shared(1)
    if x.is_blank:
        raise Lost("reads a list before it is written")
    return Value(x.shape and x.shape[1:], rows=x.rows and x.rows._replace(axis=x.rows.axis - 1))


def _write_list(op: Op) -> Value:
    name = op.node.op
    old, item = op.inputs[-1 if "Array" in name else 0], op.inputs[1 if "Push" in name else 2]
    op.require_shared(*([] if "Push" in name else [1]))
    rows = item.rows and item.rows._replace(axis=item.rows.axis + 1)
    if item.counts_rows or not (old.is_blank or old.rows == rows):
        raise Lost("writes elements that are laid out differently")
    is_known = old.shape and "Push" not in name and not op.attr("resize_if_index_out_of_bounds")
    length = old.shape[0] if old.shape and is_known else sizes.unknown()
    return Value(None if item.shape is None else (length, *item.shape), rows=rows)


def _list_length(op: Op) -> Value:
    return Value(())


RULES: list[tuple[Container[str], Rule]] = [
    ({"Reshape"}, _reshape),
    ({"Fill"}, _fill),
    (
        kinds.Kind(r"(Stateless)?(Random(Uniform(Int)?|(Standard)?Normal)|TruncatedNormal)(V2)?"),
        _random,
    ),
    ({"Range"}, _range),
    ({"Tile"}, _tile),
    ({"BroadcastTo"}, _broadcast_to),
    ({"Concat", "ConcatV2"}, _concat),
    ({"Split", "SplitV"}, _split),
    ({"Slice", "StridedSlice"}, _slice),
    ({"SpaceToBatchND", "BatchToSpaceND"}, _blocks),
    ({"TensorListReserve", "EmptyTensorList", "TensorArrayV3"}, _new_list),
    (kinds.Kind("TensorList(FromTensor|Stack) TensorArray(Scatter|Gather)V3"), _whole_list),
    ({"TensorListGetItem", "TensorArrayReadV3"}, _read_list),
    ({"TensorListSetItem", "TensorListPushBack", "TensorArrayWriteV3"}, _write_list),
    ({"TensorListLength", "TensorArraySizeV3"}, _list_length),
]
