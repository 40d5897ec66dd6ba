"""Shapes with named unknowns, and the values of the integer tensors that are made from shapes.

libtensorflow knows that a size is unknown, but not that two unknown sizes are the same. Fusing a
sum, or dropping a computed shape, is right only if they are.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from tfc.graphdef import kinds
from tfc.graphdef.messages import Node, attribute
from tfc.handles.convert import Array
from tfc.passes.optimize import sizes, slicing
from tfc.passes.optimize.size_arithmetic import MEASURES, ON_ITEMS, integers
from tfc.passes.optimize.sizes import Dim, Dims


class Facts(NamedTuple):
    """What is known of a tensor. `items` are those of a short integer one, as sizes."""

    shape: Dims | None = None
    items: Array | None = None


_Inputs = Sequence[Facts]


def of_constant(value: Array) -> Facts:
    is_short = value.dtype.kind == "i" and value.size <= 32
    return Facts(value.shape, value.astype(object) if is_short else None)


def infer(node: Node, inputs: _Inputs) -> Facts:
    """Return what follows for a node's first output, if the node runs without an error."""
    op = node.op
    if op in _SEVERAL:
        return next(iter(infer_all(node, inputs)), Facts())
    if op in ON_ITEMS and inputs and all(x.items is not None for x in inputs):
        items = ON_ITEMS[op](node, *(x.items for x in inputs))
        if items is not None:
            items = np.asarray(items, object)
            return Facts(items.shape, items)
    if op in MEASURES and inputs[0].shape is not None:
        items = np.array(MEASURES[op](inputs[0].shape), object)
        return Facts(items.shape, items)
    rule = _shape_rule(op)
    facts = Facts(rule(node, inputs) if rule else None)
    if op in kinds.RESHAPES and (items := inputs[0].items) is not None:
        shape = integers(None if facts.shape is None else np.array(facts.shape, object))
        if shape is not None and math.prod(shape) == items.size:
            return Facts(facts.shape, items.reshape(shape))
    return facts


def infer_all(node: Node, inputs: _Inputs) -> list[Facts]:
    """Return what follows for as many of a node's outputs as anything is known of."""
    return _SEVERAL[node.op](node, inputs) if node.op in _SEVERAL else [infer(node, inputs)]


@cache
def _shape_rule(op: str) -> _Rule | None:
    return next((rule for ops, rule in _SHAPES if op in ops), None)


def _of_rank(facts: Facts, rank: int) -> Dims:
    known = facts.shape
    return known if known and len(known) == rank else tuple(sizes.unknown() for _ in range(rank))


def _declared(node: Node, inputs: _Inputs) -> Dims | None:
    shape = attribute(node, "shape")
    if shape is None:
        return inputs[0].shape if node.op == "EnsureShape" else None
    known = _of_rank(inputs[0] if node.op == "EnsureShape" else Facts(), len(shape))
    return tuple(old if new is None else new for old, new in zip(known, shape, strict=True))


def _broadcast(node: Node, inputs: _Inputs) -> Dims | None:
    shape: Dims = ()
    for x in inputs:
        if x.shape is None:
            return None
        shape = sizes.broadcast(shape, x.shape)
    return shape


def padding_of(node: Node) -> list[tuple[int, int]] | None:
    """Return the zeros before and after each axis of a window op's input; None for SAME."""
    if attribute(node, "padding") == "SAME":
        return None
    listed = attribute(node, "explicit_paddings") or [0] * 2 * len(attribute(node, "strides"))
    return list(zip(listed[::2], listed[1::2], strict=True))


def _windowed(node: Node, x: Facts, window: Sequence[Dim], channels: Dim | None) -> Dims | None:
    if not attribute(node, "data_format").endswith("C"):
        return None
    strides, padding = attribute(node, "strides"), padding_of(node)
    dilations = attribute(node, "dilations") or [1] * len(strides)
    if x.shape is not None and len(x.shape) != len(strides):
        return None
    shape = list(_of_rank(x, len(strides)))
    for axis, extent in enumerate(window):
        if not isinstance(extent, int):
            return None
        span = 1 if padding is None else (extent - 1) * dilations[axis] + 1 - sum(padding[axis])
        shape[axis] = sizes.shifted(shape[axis], strides[axis] - span, strides[axis])
    return (*shape[:-1], shape[-1] if channels is None else channels)


def _convolution(node: Node, inputs: _Inputs) -> Dims | None:
    if (weights := inputs[1].shape) is None:
        return None
    channels = sizes.product(weights[2:]) if "Depthwise" in node.op else weights[-1]
    return _windowed(node, inputs[0], [1, *weights[:-2], 1], channels)


def _transposed_convolution(node: Node, inputs: _Inputs) -> Dims | None:
    wanted, weights = inputs[0].items, inputs[1].shape
    if wanted is not None and wanted.shape == (4,):
        return tuple(wanted)
    is_plain = weights is not None and attribute(node, "data_format") == "NHWC"
    return (*_of_rank(Facts(), 3), weights[2]) if weights and is_plain and wanted is None else None


def _matrix_product(node: Node, inputs: _Inputs) -> Dims | None:
    a, b = (x.shape if "Batch" in node.op else _of_rank(x, 2) for x in inputs[:2])
    if a is None or b is None:
        return None
    flipped = [
        attribute(node, f"transpose_{p}") or attribute(node, f"adj_{q}") for p, q in ("ax", "by")
    ]
    return (
        *sizes.broadcast(a[:-2], b[:-2]),
        a[-1 if flipped[0] else -2],
        b[-2 if flipped[1] else -1],
    )


def einsum_terms(node: Node, shapes: Sequence[Dims | None]) -> list[str] | None:
    """Return the letters of each input and of the output, with digits for an ellipsis."""
    terms: list[str] = attribute(node, "equation").replace("->", ",").split(",")
    counts = []
    for term, shape in zip(terms, shapes, strict=False):
        if shape is None and "..." in term:
            return None
        counts.append(len(shape or ()) - len(term) + 3 if "..." in term else 0)
    # The last of those axes has the same digit in every term, as they broadcast.
    spelt = ("9876543210"[10 - count :] for count in (*counts, max(counts)))
    return [term.replace("...", digits) for term, digits in zip(terms, spelt, strict=True)]


def _einsum(node: Node, inputs: _Inputs) -> Dims | None:
    if (terms := einsum_terms(node, [x.shape for x in inputs])) is None:
        return None
    dims: dict[str, Dim] = {}
    for term, x in zip(terms, inputs, strict=False):
        for letter, dim in zip(term, _of_rank(x, len(term)), strict=True):
            if letter.isdigit():
                (dims[letter],) = sizes.broadcast((dims.get(letter, 1),), (dim,))
            elif letter not in dims or isinstance(dim, int):
                dims[letter] = dim
    return tuple(dims[letter] for letter in terms[-1])


def _reshape(node: Node, inputs: _Inputs) -> Dims | None:
    x, target = inputs
    if target.items is None:
        return _listed(target)
    wanted = target.items.ravel().tolist()
    if -1 in wanted:
        others = [dim for dim in wanted if dim != -1]
        rest = sizes.unknown() if x.shape is None else sizes.quotient(x.shape, others)
        wanted[wanted.index(-1)] = rest
    return tuple(wanted)


def _with_integers(rule: Callable[[Node, Dims, list[int]], Sequence[Dim]]) -> _Rule:
    """Adapt a rule that needs the first input's shape, and the second's constant integers."""

    def adapted(node: Node, inputs: _Inputs) -> Dims | None:
        shape, known = inputs[0].shape, integers(inputs[1].items)
        return None if shape is None or known is None else tuple(rule(node, shape, known))

    return adapted


def _reduce(node: Node, shape: Dims, axes: list[int]) -> list[Dim]:
    gone = {axis % len(shape) for axis in axes} if shape else set()
    if attribute(node, "keep_dims"):
        return [1 if axis in gone else dim for axis, dim in enumerate(shape)]
    return [dim for axis, dim in enumerate(shape) if axis not in gone]


def _expand(node: Node, shape: Dims, axes: list[int]) -> Dims:
    axis = axes[0] % (len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


def _with_items(rule: Callable[..., Sequence[Dim] | None]) -> _Rule:
    """Adapt a rule that needs the first input's shape, and the items of all others."""

    def adapted(node: Node, inputs: _Inputs) -> Dims | None:
        shape, items = inputs[0].shape, [x.items for x in inputs[1 : 2 if "Pad" in node.op else 3]]
        if shape is None or any(x is None for x in items):
            return shape and _of_rank(Facts(), len(shape))
        found = rule(shape, *items)
        return None if found is None else tuple(found)

    return adapted


def _pad(shape: Dims, amounts: Array) -> list[Dim] | None:
    if amounts.shape != (len(shape), 2):
        return None
    return [dim + before + after for dim, (before, after) in zip(shape, amounts, strict=True)]


def _tile(shape: Dims, counts: Array) -> list[Dim] | None:
    return list(map(operator.mul, shape, counts)) if counts.shape == (len(shape),) else None


def _space_to_batch(shape: Dims, block: Array, pads: Array) -> list[Dim] | None:
    if pads.shape != (block.size, 2) or len(shape) <= block.size:
        return None
    space = ((dim + sum(pad)) // n for dim, pad, n in zip(shape[1:], pads, block, strict=False))
    return [sizes.product([shape[0], *block]), *space, *shape[1 + block.size :]]


def _batch_to_space(shape: Dims, block: Array, crops: Array) -> list[Dim] | None:
    if crops.shape != (block.size, 2) or len(shape) <= block.size:
        return None
    space = (dim * n - sum(crop) for dim, crop, n in zip(shape[1:], crops, block, strict=False))
    return [sizes.quotient(shape[:1], block), *space, *shape[1 + block.size :]]


def _blocks(node: Node, inputs: _Inputs) -> Dims | None:
    (batch, height, width, channels), n = _of_rank(inputs[0], 4), attribute(node, "block_size")
    if attribute(node, "data_format") != "NHWC":
        return None
    if node.op == "DepthToSpace":
        return batch, height * n, width * n, channels // (n * n)
    return batch, height // n, width // n, channels * (n * n)


def _range(node: Node, inputs: _Inputs) -> Dims | None:
    start, limit, step = (
        None if x.items is None or x.items.ndim else x.items.item() for x in inputs
    )
    if start is None or limit is None or not isinstance(step, int) or not step:
        return (sizes.unknown(),)
    return (slicing.steps(limit - start, step),)


def _listed(facts: Facts) -> Dims | None:
    """Return the shape that a tensor of sizes stands for."""
    if facts.items is not None:
        return tuple(facts.items.flat)
    count = facts.shape[0] if facts.shape else None
    return _of_rank(Facts(), count) if isinstance(count, int) else None


def _pack(node: Node, inputs: _Inputs) -> Dims | None:
    if (shape := inputs[0].shape) is None:
        return None
    axis = attribute(node, "axis") % (len(shape) + 1)
    return (*shape[:axis], len(inputs), *shape[axis:])


def _one_hot(node: Node, inputs: _Inputs) -> Dims | None:
    if (shape := inputs[0].shape) is None:
        return None
    axis, depth = attribute(node, "axis") % (len(shape) + 1), inputs[1].items
    return (*shape[:axis], sizes.unknown() if depth is None else depth.item(), *shape[axis:])


def _unpack(node: Node, inputs: _Inputs) -> list[Facts]:
    (shape, items), count = inputs[0], attribute(node, "num")
    if not shape:
        return []
    axis = attribute(node, "axis") % len(shape)
    if items is None or shape[axis] != count:
        return [Facts((*shape[:axis], *shape[axis + 1 :]))] * count
    parts = (np.asarray(items.take(i, axis), object) for i in range(count))
    return [Facts(part.shape, part) for part in parts]


def _split(node: Node, inputs: _Inputs) -> list[Facts]:
    x, where = inputs[::-1] if node.op == "Split" else inputs[::2]
    shape, axes, count = x.shape, integers(where.items), attribute(node, "num_split")
    if not shape or not axes:
        return []
    axis = axes[0] % len(shape)
    if node.op == "Split":
        lengths = [shape[axis] // count] * count
    elif (items := inputs[1].items) is None or items.shape != (count,):
        lengths = list(_of_rank(Facts(), count))
    else:
        lengths = [shape[axis] - sum(items) - 1 if n == -1 else n for n in items]
    return [Facts((*shape[:axis], n, *shape[axis + 1 :])) for n in lengths]


def _shapes(node: Node, inputs: _Inputs) -> list[Facts]:
    known = (None if x.shape is None else np.array(x.shape, object) for x in inputs)
    return [Facts() if items is None else Facts(items.shape, items) for items in known]


def _recurrent(node: Node, inputs: _Inputs) -> list[Facts]:
    """Its inputs have the batch first. It gives its output, and the parts of its state."""
    first, *others = attribute(node, "widths")
    x = _of_rank(inputs[0], 3)
    batch = reduce(sizes.broadcast, ((y.shape or _of_rank(y, 1))[:1] for y in inputs[1:]), x[:1])
    steps = x[1:2] if attribute(node, "is_sequence") else ()
    return [Facts((*batch, *steps, first)), *(Facts((*batch, width)) for width in others)]


def _squeeze(node: Node, inputs: _Inputs) -> Dims | None:
    shape, axes = inputs[0].shape, attribute(node, "squeeze_dims")
    if shape is None or not (axes or all(isinstance(dim, int) for dim in shape)):
        return None
    return tuple(_reduce(node, shape, axes or [i for i, dim in enumerate(shape) if dim == 1]))


def _concat(node: Node, inputs: _Inputs) -> Dims | None:
    shapes, axes = [x.shape for x in inputs[:-1] if x.shape], integers(inputs[-1].items)
    if not axes or len(shapes) < len(inputs) - 1:
        return None
    axis = axes[0] % len(shapes[0])
    if any(len(shape) != len(shapes[0]) for shape in shapes):
        return None
    total = reduce(operator.add, (shape[axis] for shape in shapes))
    return (*shapes[0][:axis], total, *shapes[0][axis + 1 :])


def _gather(node: Node, inputs: _Inputs) -> Dims | None:
    x, indices = inputs[0].shape, inputs[1].shape
    axes = integers(inputs[2].items) if len(inputs) > 2 else [0]
    if not x or indices is None or not axes:
        return None
    axis, shared = axes[0] % len(x), attribute(node, "batch_dims", 0)
    return (*x[:axis], *indices[shared:], *x[axis + 1 :]) if shared >= 0 else None


def _gather_nd(node: Node, inputs: _Inputs) -> Dims | None:
    x, indices = inputs[0].shape, inputs[1].shape
    if x is None or not indices or not isinstance(count := indices[-1], int):
        return None
    return (*indices[:-1], *x[count:])


def _resize(node: Node, inputs: _Inputs) -> Dims | None:
    batch, height, width, channels = _of_rank(inputs[0], 4)
    items = inputs[1].items
    height, width = (sizes.unknown(), sizes.unknown()) if items is None else items
    return batch, height, width, channels


def _strided_slice(node: Node, inputs: _Inputs) -> Dims | None:
    shape, count = inputs[0].shape, (inputs[1].shape or [None])[0]
    if shape is None or not isinstance(count, int):
        return None
    bounds = (
        np.array(_of_rank(Facts(), count)) if x.items is None else x.items for x in inputs[1:]
    )
    found = slicing.strided(node, shape, *bounds)
    if found is None:
        return None
    # A size that depends on values is an unknown of its own, which a tensor's shape can tell.
    known = sizes.leaves(
        [*shape, *(n for x in inputs[1:] if x.items is not None for n in x.items.flat)]
    )
    return tuple(dim if sizes.leaves([dim]) <= known else sizes.unknown() for dim in found.shape)


def _slice(shape: Dims, begin: Array, size: Array) -> Dims | None:
    found = slicing.plain(shape, begin, size)
    return None if found is None else found.shape


_KEEP_SHAPE_TOO = kinds.Kind(
    "_LayerNorm BiasAddV1 Ceil Cos Cumsum Inv LogicalNot ReverseV2 Rint Sign Sin Softsign"
)
_BROADCAST_TOO = kinds.Kind("(Not)?Equal Logical(And|Or) Div DivNoNan Floor(Div|Mod)")
_Rule = Callable[[Node, _Inputs], Dims | None]
_SHAPES: list[tuple[Container[str], _Rule]] = [
    (kinds.KEEPS_SHAPE | _KEEP_SHAPE_TOO, lambda node, inputs: inputs[0].shape),
    (kinds.BROADCASTING | _BROADCAST_TOO, _broadcast),
    ({"Reshape"}, _reshape),
    (kinds.CONVOLUTIONS, _convolution),
    (kinds.MATRIX_PRODUCTS | kinds.Kind("BatchMatMulV3"), _matrix_product),
    (kinds.POOLS, lambda node, inputs: _windowed(node, inputs[0], attribute(node, "ksize"), None)),
    (kinds.REDUCTIONS, _with_integers(_reduce)),
    (kinds.FEEDABLE | kinds.Kind("EnsureShape"), _declared),
    (kinds.RESIZES, _resize),
    ({"Pad", "PadV2", "MirrorPad"}, _with_items(_pad)),
    ({"Transpose"}, _with_integers(lambda node, shape, order: [shape[i] for i in order])),
    ({"ExpandDims"}, _with_integers(_expand)),
    ({"Conv2DBackpropInput"}, _transposed_convolution),
    ({"Squeeze"}, _squeeze),
    ({"ConcatV2"}, _concat),
    ({"Gather", "GatherV2"}, _gather),
    ({"GatherNd"}, _gather_nd),
    ({"StridedSlice"}, _strided_slice),
    ({"Einsum"}, _einsum),
    ({"Slice"}, _with_items(_slice)),
    ({"Tile"}, _with_items(_tile)),
    ({"SpaceToBatchND"}, _with_items(_space_to_batch)),
    ({"BatchToSpaceND"}, _with_items(_batch_to_space)),
    ({"DepthToSpace", "SpaceToDepth"}, _blocks),
    ({"ArgMax", "ArgMin"}, _with_integers(_reduce)),
    ({"Fill", "RandomUniform", "RandomStandardNormal"}, lambda node, inputs: _listed(inputs[0])),
    ({"BroadcastTo"}, lambda node, inputs: _listed(inputs[1])),
    ({"Select"}, lambda node, inputs: inputs[1].shape),
    ({"Range"}, _range),
    ({"Pack"}, _pack),
    ({"OneHot"}, _one_hot),
]
_SEVERAL = {
    "Unpack": _unpack,
    "Split": _split,
    "SplitV": _split,
    "ShapeN": _shapes,
    "_Recurrent": _recurrent,
}
