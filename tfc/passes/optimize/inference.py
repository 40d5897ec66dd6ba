"""Shapes with named unknowns, and the values of the integer tensors that are made from shapes.

libtensorflow knows that a size is unknown, but not that two unknown sizes are the same. Fusing a
sum, or dropping a computed shape, is right only if they are.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfc.graphdef import kinds
from tfc.graphdef.messages import Node, attribute
from tfc.handles.convert import Array
from tfc.passes.optimize import sizes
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
    if inputs and node.op in _ON_ITEMS and all(x.items is not None for x in inputs):
        items = _ON_ITEMS[node.op](node, *(x.items for x in inputs))
        if items is not None:
            items = np.asarray(items, object)
            return Facts(items.shape, items)
    if node.op == "Shape" and inputs[0].shape is not None:
        return Facts((len(inputs[0].shape),), np.array(inputs[0].shape, object))
    if node.op == "Rank" and inputs[0].shape is not None:
        return Facts((), np.array(len(inputs[0].shape), object))
    rule = next((rule for ops, rule in _SHAPES if node.op in ops), None)
    return Facts(rule(node, inputs) if rule else None)


def _integers(items: Array | None) -> list[int] | None:
    found = [] if items is None else items.ravel().tolist()
    return found if items is not None and all(isinstance(i, int) for i in found) else None


def _slice_items(node: Node, x: Array, *bounds: Array) -> Any:
    begin, end, step = (_integers(bound) or [] for bound in bounds)
    if x.ndim != 1 or len(begin + end + step) != 3:
        return None
    if attribute(node, "ellipsis_mask") or attribute(node, "new_axis_mask"):
        return None
    first = None if attribute(node, "begin_mask") & 1 else begin[0]
    if attribute(node, "shrink_axis_mask") & 1:
        return x[begin[0]]
    return x[first : None if attribute(node, "end_mask") & 1 else end[0] : step[0]]


def _gather_items(node: Node, x: Array, indices: Array, *_: Array) -> Any:
    wanted = _integers(indices)
    if x.ndim != 1 or wanted is None or not all(0 <= i < len(x) for i in wanted):
        return None
    return x[np.array(wanted, int)].reshape(indices.shape)


def _multiply_items(node: Node, x: Array, axes: Array) -> Any:
    if x.ndim != 1 or axes.size != 1 or not _are_sizes(x):
        return None
    return [sizes.product(x)] if attribute(node, "keep_dims") else sizes.product(x)


def _are_sizes(*arrays: Array) -> bool:
    """Other integers might overflow."""
    known = [item for x in arrays for item in x.flat if isinstance(item, int)]
    return min(known, default=0) >= 0 and np.prod(known, dtype=float) < 2**31


_ON_ITEMS: dict[str, Callable[..., Any]] = {
    "Identity": lambda node, x: x,
    "StridedSlice": _slice_items,
    "Gather": _gather_items,
    "GatherV2": _gather_items,
    "Prod": _multiply_items,
    "Mul": lambda node, x, y: x * y if _are_sizes(x, y) else None,
    "Pack": lambda node, *parts: np.stack(parts, attribute(node, "axis")),
    "ConcatV2": lambda node, *parts: np.concatenate(parts[:-1], parts[-1].item()),
}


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
    """Return the letters of each input and of the output, with the first's "..." spelt out."""
    terms: list[str] = attribute(node, "equation").replace("->", ",").split(",")
    if shapes[0] is None or any("..." in term for term in terms[1:-1]):
        return None
    spelt = "0123456789"[: len(shapes[0]) - len(terms[0]) + 3]
    return [term.replace("...", spelt) for term in terms]


def _einsum(node: Node, inputs: _Inputs) -> Dims | None:
    if (terms := einsum_terms(node, [x.shape for x in inputs])) is None:
        return None
    dims: dict[str, Dim] = {}
    for term, x in zip(terms, inputs, strict=False):
        for letter, dim in zip(term, _of_rank(x, len(term)), strict=True):
            if letter not in dims or isinstance(dim, int):
                dims[letter] = dim
    return tuple(dims[letter] for letter in terms[-1])


def _reshape(node: Node, inputs: _Inputs) -> Dims | None:
    x, target = inputs
    if target.items is None:
        count = target.shape[0] if target.shape else None
        return _of_rank(Facts(), count) if isinstance(count, int) else None
    wanted = target.items.ravel().tolist()
    if -1 in wanted:
        others = [dim for dim in wanted if dim != -1]
        rest = sizes.unknown() if x.shape is None else sizes.quotient(x.shape, others)
        wanted[wanted.index(-1)] = rest
    return tuple(wanted)


def _with_integers(rule: Callable[[Node, Dims, list[int]], Sequence[Dim]]) -> _Rule:
    """Adapt a rule that needs the first input's shape, and the second's constant integers."""

    def adapted(node: Node, inputs: _Inputs) -> Dims | None:
        shape, integers = inputs[0].shape, _integers(inputs[1].items)
        return None if shape is None or integers is None else tuple(rule(node, shape, integers))

    return adapted


def _reduce(node: Node, shape: Dims, axes: list[int]) -> list[Dim]:
    gone = {axis % len(shape) for axis in axes} if shape else set()
    if attribute(node, "keep_dims"):
        return [1 if axis in gone else dim for axis, dim in enumerate(shape)]
    return [dim for axis, dim in enumerate(shape) if axis not in gone]


def _expand(node: Node, shape: Dims, axes: list[int]) -> Dims:
    axis = axes[0] % (len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


def _pad(node: Node, shape: Dims, amounts: list[int]) -> list[Dim]:
    return [sizes.shifted(dim, sum(amounts[2 * i : 2 * i + 2])) for i, dim in enumerate(shape)]


def _squeeze(node: Node, inputs: _Inputs) -> Dims | None:
    shape, axes = inputs[0].shape, attribute(node, "squeeze_dims")
    if shape is None or not (axes or all(isinstance(dim, int) for dim in shape)):
        return None
    return tuple(_reduce(node, shape, axes or [i for i, dim in enumerate(shape) if dim == 1]))


def _concat(node: Node, inputs: _Inputs) -> Dims | None:
    shapes, axes = [x.shape for x in inputs[:-1] if x.shape], _integers(inputs[-1].items)
    if not axes or len(shapes) < len(inputs) - 1:
        return None
    axis = axes[0] % len(shapes[0])
    known = [dim for shape in shapes if isinstance(dim := shape[axis], int)]
    total = sum(known) if len(known) == len(shapes) else sizes.unknown()
    return (*shapes[0][:axis], total, *shapes[0][axis + 1 :])


def _gather(node: Node, inputs: _Inputs) -> Dims | None:
    x, indices = inputs[0].shape, inputs[1].shape
    axes = _integers(inputs[2].items) if len(inputs) > 2 else [0]
    if not x or indices is None or not axes:
        return None
    axis, shared = axes[0] % len(x), attribute(node, "batch_dims", 0)
    return (*x[:axis], *indices[shared:], *x[axis + 1 :]) if shared >= 0 else None


def _resize(node: Node, inputs: _Inputs) -> Dims | None:
    batch, height, width, channels = _of_rank(inputs[0], 4)
    items = inputs[1].items
    height, width = (sizes.unknown(), sizes.unknown()) if items is None else items
    return batch, height, width, channels


def _strided_slice(node: Node, inputs: _Inputs) -> Dims | None:
    shape, count = inputs[0].shape, (inputs[1].shape or [None])[0]
    if shape is None or not isinstance(count, int):
        return None
    begin, end, step = (_integers(x.items) for x in inputs[1:])
    dims, result = list(shape), list[Dim]()

    def has(mask: str, i: int) -> bool:
        return bool(attribute(node, f"{mask}_mask") >> i & 1)

    for i in range(count):
        if has("ellipsis", i):
            kept = len(dims) - sum(not has("new_axis", j) for j in range(i + 1, count))
            result, dims = result + dims[:kept], dims[kept:]
        elif has("new_axis", i):
            result.append(1)
        elif has("shrink_axis", i):
            dims.pop(0)
        elif step and step[i] == 1 and has("begin", i) and has("end", i):
            result.append(dims.pop(0))
        elif isinstance(dim := dims.pop(0), int) and begin and end and step:
            cut = slice(
                None if has("begin", i) else begin[i], None if has("end", i) else end[i], step[i]
            )
            result.append(len(range(dim)[cut]))
        else:
            result.append(sizes.unknown())
    return (*result, *dims)


_Rule = Callable[[Node, _Inputs], Dims | None]
_SHAPES: list[tuple[Container[str], _Rule]] = [
    (kinds.KEEPS_SHAPE | kinds.Kind("_LayerNorm"), lambda node, inputs: inputs[0].shape),
    (kinds.BROADCASTING, _broadcast),
    ({"Reshape"}, _reshape),
    (kinds.CONVOLUTIONS, _convolution),
    (kinds.MATRIX_PRODUCTS, _matrix_product),
    (kinds.POOLS, lambda node, inputs: _windowed(node, inputs[0], attribute(node, "ksize"), None)),
    (kinds.REDUCTIONS, _with_integers(_reduce)),
    (kinds.FEEDABLE | kinds.Kind("EnsureShape"), _declared),
    (kinds.RESIZES, _resize),
    ({"Pad", "PadV2", "MirrorPad"}, _with_integers(_pad)),
    ({"Transpose"}, _with_integers(lambda node, shape, order: [shape[i] for i in order])),
    ({"ExpandDims"}, _with_integers(_expand)),
    ({"Conv2DBackpropInput"}, _transposed_convolution),
    ({"Squeeze"}, _squeeze),
    ({"ConcatV2"}, _concat),
    ({"Gather", "GatherV2"}, _gather),
    ({"StridedSlice"}, _strided_slice),
    ({"Einsum"}, _einsum),
    (
        {"Fill"},
        lambda node, inputs: None if inputs[0].items is None else tuple(inputs[0].items.flat),
    ),
]
