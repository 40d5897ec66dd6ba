"""Ops that move, pick or repeat elements."""

from __future__ import annotations

from tfc.passes.lower.fragments import FLOAT, INT32, INT64, Fragment, Value
from tfc.passes.optimize import sizes, slicing
from tfc.passes.optimize.sizes import Dim
from tfc.passes.optimize.slicing import Span

_WITHIN = "a slice reaches {} in an axis that ends at {}"


def same(f: Fragment) -> list[Value]:
    return [f[index] for index in range(len(f.shapes))]


def ensure_shape(f: Fragment) -> Value:
    f.require_shape(f[0].shape, f.shape)
    return f[0]


def reshape(f: Fragment) -> Value:
    words = "Input to reshape is a tensor with {} values, but the requested shape has {}"
    f.require(sizes.product(f[0].shape), "==", sizes.product(f.shape), words)
    if f.node.op == "ExpandDims":
        f.axes(1, len(f.shape))
    for axis in f.attribute("squeeze_dims", []):
        f.require(f[0].shape[axis], "==", 1)
    return f.reshape(f[0], f.shape)


def transpose(f: Fragment) -> Value:
    order = f.axes(1, len(f[0].shape))
    f.need(sorted(order) == list(range(len(f[0].shape))), "its order is no permutation")
    return f.transpose(f[0], order)


def concat(f: Fragment) -> Value:
    (axis,) = f.axes(-1, len(f.shape))
    parts = [f[index] for index in range(len(f) - 1)]
    for part in parts:
        f.require_shape(part.shape, (*f.shape[:axis], part.shape[axis], *f.shape[axis + 1 :]))
    return f.concat(parts, axis)


def pack(f: Fragment) -> Value:
    axis = f.attribute("axis") % len(f.shape)
    parts = [f[index] for index in range(len(f))]
    for part in parts:
        f.require_shape(part.shape, parts[0].shape)
    return f.concat([f.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]]) for x in parts], axis)


def unpack(f: Fragment) -> list[Value]:
    x = f[0]
    axis = f.attribute("axis") % len(x.shape)
    f.require(x.shape[axis], "==", len(f.shapes))
    return [f.reshape(f.part(x, axis, Span(i, 1, 1)), shape) for i, shape in enumerate(f.shapes)]


def split(f: Fragment) -> list[Value]:
    x = f[1 if f.node.op == "Split" else 0]
    (axis,) = f.axes(0 if f.node.op == "Split" else 2, len(x.shape))
    start: Dim = 0
    parts = []
    for shape in f.shapes:
        parts.append(f.part(x, axis, Span(start, 1, shape[axis])))
        start += shape[axis]
    f.require(start, "==", x.shape[axis], "parts of {} in all do not make up a size of {}")
    return parts


def slices(f: Fragment) -> Value:
    x, bounds = f[0], [f.sizes(index, "range") for index in range(1, len(f))]
    is_plain = f.node.op == "Slice"
    found = (
        slicing.plain(x.shape, *bounds) if is_plain else slicing.strided(f.node, x.shape, *bounds)
    )
    f.need(
        found and all(isinstance(span.step, int) for span in found.spans),
        "its steps are not constant",
    )
    assert found is not None
    for (start, _, length), dim in zip(found.spans, x.shape, strict=True):
        if is_plain or length == 1:  # Other ranges are cut to fit.
            f.require(0, "<=", start, "a slice cannot start before {}, at {}")
            f.require(start + length, "<=", dim, _WITHIN)
    return f.reshape(f.slice(x, found.spans), f.shape)


def pad(f: Fragment) -> Value:
    x, amounts = f[0], f.sizes(1, "padding")
    for amount in amounts.flat:
        f.require(0, "<=", amount, "Paddings must be at least {}, not {}")
    if f.node.op != "MirrorPad":
        filler = Value.of(f.constant(2, "filler")) if len(f) > 2 else None
        return f.pad(x, amounts.tolist(), filler)
    mode = ("REFLECT", "SYMMETRIC").index(f.attribute("mode"))
    for dim, pair in zip(x.shape, amounts, strict=True):
        for amount in filter(None, pair):
            f.require(amount, "<=", dim + (mode - 1), "a mirrored padding of {} is more than {}")
    return (
        f.op("MIRROR_PAD", x, Value.of_sizes(amounts), shape=f.shape, mode=mode) if x.shape else x
    )


def reverse(f: Fragment) -> Value:
    x = f[0]
    axes = f.axes(1, len(x.shape))
    f.need(len(set(axes)) == len(axes), "it names an axis twice")
    for axis in axes:
        x = f.op("REVERSE_V2", x, Value.of([axis], INT32), shape=x.shape)
    return x


def gather(f: Fragment) -> Value:
    x, indices, shared = f[0], f[1], f.attribute("batch_dims", 0)
    f.need(x.shape and indices.dtype in (INT32, INT64), f"its indices are {indices.dtype}")
    axis = f.axes(2, len(x.shape))[0] if len(f) > 2 else 0
    f.need(0 <= shared <= min(axis, len(indices.shape)), "its batch_dims do not fit")
    f.require_shape(indices.shape[:shared], x.shape[:shared])
    known, limit = indices.data, x.shape[axis]
    if known is not None:
        f.need(known.min() >= 0, "an index is negative")
        f.require(int(known.max()) + 1, "<=", limit, "an index needs a size of {}, not {}")
        if known.size == 1 and not shared:
            return f.reshape(f.part(x, axis, Span(known.item(), 1, 1)), f.shape)
    elif axis:  # The kernel only keeps within the whole tensor.
        _check_range(f, indices, limit)
    result = f.op("GATHER", x, indices, shape=f.shape, axis=axis, batch_dims=shared)
    f.ops[-1].failure = "" if known is not None else f.where
    return result


def gather_nd(f: Fragment) -> Value:
    x, indices = f[0], f[1]
    count, last, flat = indices.shape[-1], len(indices.shape) - 1, None
    assert isinstance(count, int), "or else the result would have no known rank"
    f.need(count <= len(x.shape) and indices.dtype in (INT32, INT64), "its indices do not fit")
    for axis, limit in enumerate(x.shape[:count]):
        column = f.reshape(f.part(indices, last, Span(axis, 1, 1)), indices.shape[:-1])
        _check_range(f, column, limit)
        if flat is not None:
            column = f.op("ADD", f.op("MUL", flat, Value.of_sizes(limit, flat.dtype)), column)
        flat = column
    assert flat is not None
    rows = f.reshape(x, [sizes.product(x.shape[:count]), *x.shape[count:]])
    return f.op("GATHER", rows, flat, shape=f.shape)


def _check_range(f: Fragment, indices: Value, limit: Dim) -> None:
    f.op("GATHER", fill_with(f, Value.of(0, INT32), [limit]), indices, shape=indices.shape)
    f.ops[-1].failure = f.where


def one_hot(f: Fragment) -> Value:
    indices, on, off = f[0], f[2], f[3]
    f.need(on.dtype in (FLOAT, INT32, INT64), f"it gives {on.dtype}")
    depth = Value.of(f.constant(1, "depth"))
    axis = f.attribute("axis")
    return f.op("ONE_HOT", indices, depth, on, off, shape=f.shape, dtype=on.dtype, axis=axis)


def tile(f: Fragment) -> Value:
    counts = Value.of_sizes(f.sizes(1, "number of copies"))
    return f.op("TILE", f[0], counts, shape=f.shape) if f.shape != f[0].shape else f[0]


def broadcast_to(f: Fragment) -> Value:
    f.require_shape(f[0].shape, f.shape, "fits")
    if f.shape == f[0].shape:
        return f[0]
    return f.op("BROADCAST_TO", f[0], Value.of_sizes(f.shape), shape=f.shape)


def fill_with(f: Fragment, value: Value, shape: list[Dim]) -> Value:
    if not shape:
        return value
    return f.op("FILL", Value.of_sizes(shape), value, shape=shape, dtype=value.dtype)


def fill(f: Fragment) -> Value:
    if f.node.op == "Fill":
        return fill_with(f, f.reshape(f[1], ()), list(f.shape))
    return fill_with(f, Value.of(f.node.op == "OnesLike", f[0].dtype), list(f.shape))


def count(f: Fragment) -> Value:
    start, limit, step = (f.sizes(index, "range").item() for index in range(3))
    low, high = (start, limit) if step > 0 else (limit, start)
    f.require(low, "<=", high, "a range cannot step from {} up to {}")
    bounds = (Value.of_sizes(bound) for bound in (start, limit, step))
    return f.cast(f.op("RANGE", *bounds, shape=f.shape), f[0].dtype)


def blocks(f: Fragment) -> Value:
    x, block = f[0], f.attribute("block_size")
    f.require(
        sizes.product(x.shape[1:]),
        "==",
        sizes.product(f.shape[1:]),
        "blocks do not divide {} into {}",
    )
    kind = "DEPTH_TO_SPACE" if f.node.op == "DepthToSpace" else "SPACE_TO_DEPTH"
    return f.op(kind, x, shape=f.shape, block=block)


def _space(f: Fragment) -> tuple[list[int], list[list[Dim]], int]:
    block, amounts = f.constant(1, "block").tolist(), f.sizes(2, "padding")
    f.need(min(block) > 0, "its block is empty")
    for amount in amounts.flat:
        f.require(0, "<=", amount, "Paddings and crops must be at least {}, not {}")
    return block, amounts.tolist(), len(block)


def space_to_batch(f: Fragment) -> Value:
    """XNNPACK has no such op, but has its parts."""
    block, pads, n = _space(f)
    rest = f.shape[1 + n :]
    x = f.pad(f[0], [[0, 0], *pads, *[[0, 0]] * len(rest)])
    pairs = list(zip(f.shape[1:], block, strict=False))
    f.require_shape(x.shape[1 : 1 + n], tuple(count * size for count, size in pairs))
    x = f.reshape(x, [x.shape[0], *(dim for pair in pairs for dim in pair), sizes.product(rest)])
    order = [*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n + 2, 2)]
    return f.reshape(f.transpose(x, order), f.shape)


def batch_to_space(f: Fragment) -> Value:
    (block, crops, n), x, batch = _space(f), f[0], f.shape[0]
    space, rest = x.shape[1 : 1 + n], x.shape[1 + n :]
    f.require(x.shape[0], "==", sizes.product([batch, *block]))
    x = f.reshape(x, [*block, batch, *space, sizes.product(rest)])
    x = f.transpose(x, [n, *(axis for i in range(n) for axis in (n + 1 + i, i)), 2 * n + 1])
    x = f.reshape(x, [batch, *(dim * size for dim, size in zip(space, block, strict=True)), *rest])
    starts = [0, *(before for before, _ in crops), *[0] * len(rest)]
    return f.slice(x, [Span(start, 1, dim) for start, dim in zip(starts, f.shape, strict=True)])
