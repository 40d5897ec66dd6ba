"""What one step of a loop computes, as a term over its inputs and its state.

Every float term is a matrix with a row for each sequence, and no op here mixes rows. Sums of
products with constants are gathered, so it does not show how a cell's gates were split or ordered.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfc.graphdef import kinds
from tfc.graphdef.editor import Body
from tfc.graphdef.messages import Node, attribute, data_inputs
from tfc.graphdef.names import split_name
from tfc.handles import dtypes
from tfc.handles.convert import Array
from tfc.passes.optimize import algebra, inference, sizes, slicing
from tfc.passes.optimize.inference import Facts
from tfc.passes.optimize.sizes import Dim

SUMS = ("Add", "AddV2")
_ELEMENTWISE = (algebra.OPS - {"Mean"}) | {"Selu", "Softsign"}
_PARTS = ("Split", "SplitV", "StridedSlice", "Slice", "Unpack")
_BATCH = sizes.unknown()


class Unproved(Exception):
    """The loop is not known to be a recurrent layer."""


def need(condition: object) -> None:
    if not condition:
        raise Unproved


@dataclass(eq=False)
class Rows:
    """A float matrix. One that is nothing more is a part of the state."""

    width: Dim


@dataclass(eq=False)
class Filled(Rows):
    value: float


@dataclass(eq=False)
class Linear(Rows):
    """The sum of each source times its weights, and the bias."""

    weights: dict[Rows, Array]
    bias: Array


@dataclass(eq=False)
class Item(Rows):
    """A step's input. It may be its share of the gates already, which `as_sum` then gives."""

    as_sum: Callable[[], Linear]


@dataclass(eq=False)
class Applied(Rows):
    """An elementwise op, on matrices of one width and on numbers."""

    node: Node
    operands: list[Rows | float]


@dataclass(eq=False)
class Mask:
    """Whether a step counts for each sequence: a column, repeated `width` times."""

    list_index: int
    width: int = 1


@dataclass(eq=False)
class Chosen(Rows):
    mask: int
    new: Rows
    old: Rows


@dataclass
class Count:
    """The number of the step, plus `offset`."""

    offset: int = 0


@dataclass
class Until:
    """True as long as the number of the step is below all of the limits."""

    limits: frozenset[Dim]


@dataclass(eq=False)
class Listed:
    """A list that the loop only reads. `item` gives the term for this step's."""

    item: Callable[[], Rows | Mask]


@dataclass(eq=False)
class Output:
    """A list that the loop changes."""


@dataclass(eq=False)
class Written:
    into: Output
    at_each_step: bool  # Or else always at index 0.
    value: Rows


@dataclass(eq=False)
class ShapeOf:
    rows: Rows


class Step:
    """Gives the terms of a function's tensors. `argument` gives those of its parameters."""

    def __init__(self, body: Body, argument: Callable[[int], Any]) -> None:
        self._body, self._argument = body, argument
        self._terms: dict[str, Sequence[Any]] = {}

    def result(self, index: int) -> Any:
        """Raises `Unproved` if the result needs an op that no cell has."""
        body = self._body
        for name, node in body.needed([body.results[index]], control=False).items():
            if name in self._terms:
                continue
            if name in body.arguments:
                self._terms[name] = [self._argument(body.arguments.index(name))]
            elif node.op == "Const":
                self._terms[name] = [body.constant_value(name)]
            else:
                found = _apply(node, list(map(self._term, data_inputs(node))))
                self._terms[name] = found if isinstance(found, list) else [found]
        return self._term(body.results[index])

    def _term(self, edge: str) -> Any:
        name, index = split_name(edge)
        need(index < len(self._terms.get(name, ())))
        return self._terms[name][index]


def _apply(node: Node, given: list[Any]) -> Any:
    op, is_array = node.op, [isinstance(x, np.ndarray) for x in given]
    if op in kinds.COPIES or (op == "Cast" and node.attr["SrcT"] == node.attr["DstT"]):
        return given
    if op in SUMS or op in _PARTS:
        given = [x.as_sum() if isinstance(x, Item) else x for x in given]
    if op in _PARTS:
        return _parts(node, given)
    if given and all(is_array):
        return _of_constants(node, given)
    if attribute(node, "T") is dtypes.float32:
        return _of_floats(node, given)
    match op, given:
        case (("Add" | "AddV2"), [Count(offset), np.ndarray(ndim=0) as more]):
            return Count(offset + int(more))
        case "Less", [Count(0), sizes.Size() as limit]:
            return Until(frozenset([limit]))
        case "Less", [Count(0), np.ndarray(ndim=0) as limit]:
            return Until(frozenset([int(limit)]))
        case "Equal", [Count(0), Count(0)]:
            return Until(frozenset())
        case "LogicalAnd", [Until(first), Until(second)]:
            return Until(first | second)
        case "TensorListGetItem", [Listed(item), Count(0), _]:
            return item()
        case "TensorListSetItem", [Output() as into, Count(0), Rows() as value]:
            return Written(into, True, value)
        case "TensorListSetItem", [Output() as into, np.ndarray(ndim=0) as at, Rows() as value]:
            need(at == 0)
            return Written(into, False, value)
        case "Tile", [Mask(index, 1), np.ndarray(shape=(2,)) as counts] if counts[0] == 1:
            return Mask(index, int(counts[1]))
    raise Unproved


def _of_constants(node: Node, given: list[Array]) -> Array:
    """Weights may be given another shape, and a number another type."""
    if node.op == "Cast" and given[0].ndim == 0 and attribute(node, "DstT") is dtypes.float32:
        need(given[0].dtype.kind in "if" and not attribute(node, "Truncate"))
        return given[0].astype(np.float32)
    need(node.op in kinds.RESHAPES)
    shape: Any = inference.infer(node, list(map(inference.of_constant, given))).shape
    need(shape is not None and sizes.product(shape) == given[0].size)
    return given[0].reshape(shape)


def _of_floats(node: Node, given: list[Any]) -> Any:
    match node.op, given:
        case "MatMul", [Rows() as x, np.ndarray(ndim=2) as weights]:
            need(not attribute(node, "transpose_a"))
            return product(x, weights.T if attribute(node, "transpose_b") else weights)
        case (("BiasAdd" | "Add" | "AddV2"), [Linear() as x, np.ndarray(ndim=1 | 2) as bias]):
            need(bias.shape in ((x.width,), (1, x.width)))
            return Linear(x.width, x.weights, x.bias + bias.ravel())
        case (("Add" | "AddV2"), [Linear() as x, Linear() as y]):
            need(x.width == y.width and x.weights.keys().isdisjoint(y.weights))
            return Linear(x.width, x.weights | y.weights, x.bias + y.bias)
        case (("ZerosLike" | "OnesLike"), [Rows() as x]) | ("Fill", [ShapeOf(x), np.ndarray()]):
            value = given[1].item() if node.op == "Fill" else float(node.op == "OnesLike")
            return Filled(x.width, value)
        case "Shape", [Rows() as x]:
            return ShapeOf(x)
        case "Mul", [Rows() as x, Filled(value=1) as ones] if x.width == ones.width:
            return x  # Dropout, when it is off.
        case (("Select" | "SelectV2"), [Mask() as mask, Rows() as new, Rows() as old]):
            broadcasts = node.op == "SelectV2" and mask.width == 1
            need(new.width == old.width and (broadcasts or mask.width == new.width))
            return Chosen(new.width, mask.list_index, new, old)
    need(node.op in _ELEMENTWISE)
    need(all(isinstance(x, Rows) or (isinstance(x, np.ndarray) and not x.ndim) for x in given))
    widths = {x.width for x in given if isinstance(x, Rows)}
    need(len(widths) == 1)
    return Applied(widths.pop(), node, [x if isinstance(x, Rows) else float(x) for x in given])


def product(x: Rows, weights: Array) -> Linear:
    """Where the input's width is not known, a call checks it."""
    need(weights.size and (x.width == len(weights) or not isinstance(x.width, int)))
    return Linear(weights.shape[1], {x: weights}, np.zeros(weights.shape[1], np.float32))


def _parts(node: Node, given: list[Any]) -> list[Any]:
    """Take pieces of a constant, or columns of a sum."""
    place = int(node.op == "Split")
    whole, others = given[place], given[:place] + given[place + 1 :]
    need(isinstance(whole, np.ndarray | Linear) and all(isinstance(x, np.ndarray) for x in others))
    shape = (_BATCH, whole.width) if isinstance(whole, Linear) else whole.shape
    if node.op in ("Slice", "StridedSlice"):
        bounds = [x.astype(object) for x in others]
        is_plain = node.op == "Slice"
        found = slicing.plain(shape, *bounds) if is_plain else slicing.strided(node, shape, *bounds)
        return [_sliced(whole, found)]
    need(shape)
    axis = int(attribute(node, "axis") if node.op == "Unpack" else others[-1].item()) % len(shape)
    facts = [Facts(shape) if x is whole else inference.of_constant(x) for x in given]
    axes: Any = [i for i in range(len(shape)) if i != axis or node.op != "Unpack"]
    parts, spans, start = list[Any](), [slicing.Span(0, 1, dim) for dim in shape], 0
    for part, _ in inference.infer_all(node, facts):
        length: Any = 1 if node.op == "Unpack" or part is None else part[axis]
        spans[axis] = slicing.Span(start, 1, length)
        parts.append(_sliced(whole, slicing.Slices(spans, part or (), axes)))
        start += length
    need(start == shape[axis])
    return parts


def _sliced(whole: Array | Linear, found: slicing.Slices | None) -> Array | Linear:
    if isinstance(whole, np.ndarray):
        if (part := slicing.of_array(whole, found)) is None:
            raise Unproved
        return part
    if found is None or found.spans[0] != (0, 1, _BATCH):
        raise Unproved
    span = found.spans[1]
    columns = slicing.of_array(
        np.arange(whole.bias.size), slicing.Slices([span], (span.length,), [0])
    )
    if columns is None or found.axes != [0, 1]:
        raise Unproved
    weights = {source: matrix[:, columns] for source, matrix in whole.weights.items()}
    return Linear(span.length, weights, whole.bias[columns])
