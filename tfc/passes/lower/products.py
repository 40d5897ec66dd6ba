"""Matrix products, convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfc.handles.convert import Array
from tfc.lite.schema import SAME, VALID
from tfc.passes.lower.arithmetic import LARGEST
from tfc.passes.lower.fragments import FLOAT, Builder, Fragment, Value
from tfc.passes.optimize import inference, sizes
from tfc.passes.optimize.sizes import Dim
from tfc.passes.optimize.slicing import Span

TAPS = (3, 4, 9, 25)  # XNNPACK fills other depthwise filters with zeros, which spread a NaN.
_INNER = "Matrix size-incompatible: inner sizes {} and {}"
_DEPTH = "input depth must be that of the filter: {} and {}"


def _swapped(f: Fragment, x: Value) -> Value:
    rank = len(x.shape)
    return f.transpose(x, [*range(rank - 2), rank - 1, rank - 2])


def _multiply(f: Fragment, a: Value, b: Value, flipped: bool) -> Value:
    """Return a @ b, or a @ b^T if `flipped`."""
    inner, columns = b.shape[-2:][:: -1 if flipped else 1]
    f.require(a.shape[-1], "==", inner, _INNER)
    if b.data is not None and b.data.ndim == 2:
        weights = Value.of(b.data if flipped else b.data.T)
        shape = [*a.shape[:-1], columns]
        return f.op("FULLY_CONNECTED", a, weights, shape=shape, depth=inner, keep_dims=True)
    batch = sizes.broadcast(a.shape[:-2], b.shape[:-2])
    f.need(len(batch) <= 3, "LiteRT's BATCH_MATMUL takes fewer axes")
    for x in (a, b):
        f.require_shape(x.shape[:-2], batch, "==" if f.node.op == "BatchMatMul" else "fits")
    a, b = (f.reshape(x, [*[1] * (len(batch) + 2 - len(x.shape)), *x.shape]) for x in (a, b))
    shape = [*batch, a.shape[-2], columns]
    return f.op("BATCH_MATMUL", a, b, shape=shape, depth=inner, adj_y=flipped)


def matrix_product(f: Fragment) -> Value:
    a, b = f[0], f[1]
    ranks = {len(a.shape), len(b.shape)}
    f.need(ranks == {2} or (min(ranks) > 1 and f.node.op != "MatMul"), "its inputs are no matrices")
    f.need(b.dtype == FLOAT, f"it multiplies by {b.dtype}")
    if f.attribute("transpose_a") or f.attribute("adj_x"):
        a = _swapped(f, a)
    return _multiply(f, a, b, bool(f.attribute("transpose_b") or f.attribute("adj_y")))


def einsum(f: Fragment) -> Value:
    operands = [f[index] for index in range(len(f))]
    *terms, wanted = inference.einsum_terms(f.node, [x.shape for x in operands]) or [""]
    f.need(all(len(set(x)) == len(x) for x in (*terms, wanted)), "it takes a diagonal")
    f.need([len(x.shape) for x in operands] == list(map(len, terms)), "its equation does not fit")
    for i, term in enumerate(terms):
        others = "".join([*terms[:i], *terms[i + 1 :], wanted])
        if lone := [axis for axis, letter in enumerate(term) if letter not in others]:
            operands[i] = f.reduce("SUM", operands[i], lone, keep=False)
            terms[i] = "".join(letter for letter in term if letter in others)
    result, letters = operands[0], terms[0]
    if len(operands) == 2:
        result, letters = _contract(f, operands, terms, wanted)
    return f.transpose(result, [letters.index(letter) for letter in wanted])


def _contract(
    f: Fragment, operands: list[Value], terms: list[str], wanted: str
) -> tuple[Value, str]:
    # Weights go second, and otherwise the one that gives the last axis, which spares a transpose.
    is_constant = [x.data is not None for x in operands]
    ends_first = bool(wanted) and wanted[-1] in terms[0] and wanted[-1] not in terms[1]
    if is_constant[0] if any(is_constant) else ends_first:
        operands, terms = operands[::-1], terms[::-1]
    dims = [dict(zip(term, x.shape, strict=True)) for term, x in zip(terms, operands, strict=True)]
    shared = [letter for letter in terms[0] if letter in terms[1]]
    for letter in shared:
        if not (letter.isdigit() and letter in wanted):
            f.require(dims[0][letter], "==", dims[1][letter], _INNER)
    batch = [letter for letter in wanted if letter in shared]
    inner = [letter for letter in shared if letter not in wanted]
    rows, columns = ([x for x in wanted if x in term and x not in shared] for term in terms)

    def arranged(i: int, first: list[str], second: list[str]) -> Value:
        moved = f.transpose(operands[i], [terms[i].index(x) for x in (*batch, *first, *second)])
        merged = (sizes.product(dims[i][letter] for letter in part) for part in (first, second))
        return f.reshape(moved, [*moved.shape[: len(batch)], *merged])

    flipped = terms[1][-1:] in inner
    b = arranged(1, columns, inner) if flipped else arranged(1, inner, columns)
    product = _multiply(f, arranged(0, rows, inner), b, flipped)
    spread = [*(dims[0][x] for x in rows), *(dims[1][x] for x in columns)]
    return f.reshape(product, [*product.shape[:-2], *spread]), "".join([*batch, *rows, *columns])


def _steps(f: Fragment, name: str) -> list[int]:
    """Return an attribute for the spatial axes alone."""
    found: list[int] = f.attribute(name) or [1] * len(f.shape)
    f.need(f.attribute("data_format").endswith("C"), "its channels come first")
    f.need(len(found) == len(f.shape) and min(found) > 0, f"its {name} do not fit")
    f.need(found[0] == found[-1] == 1, f"its {name} span the batch or the channels")
    return found[1:-1]


def same_padding(dim: Dim, span: int, stride: int) -> tuple[Dim, Dim]:
    """Return the zeros that SAME puts before and after an axis."""
    total = span - 1 if stride == 1 else sizes.combined("max", span - 1 - (dim - 1) % stride, 0)
    return total // 2, total - total // 2


def _padded(f: Fragment, x: Value, spans: Sequence[int], filler: float = 0) -> tuple[Value, int]:
    """Return the input of a 2D window op, and LiteRT's name for the padding that is left."""
    amounts = inference.padding_of(f.node)
    if amounts is None:
        return x, SAME
    if f.attribute("padding") != "EXPLICIT":
        return x, VALID
    axes = zip(x.shape[1:3], spans, _steps(f, "strides"), strict=True)
    if amounts[1:3] == [same_padding(*axis) for axis in axes]:
        return x, SAME
    return f.pad(x, amounts, Value.of(filler, FLOAT)), VALID


def window_options(strides: Sequence[int], dilations: Sequence[int] = ()) -> dict[str, Any]:
    names = ("stride_h", "stride_w", "dilation_h", "dilation_w")
    return dict(zip(names, (*strides, *dilations), strict=False))


def _bias(channels: int) -> Value:
    return Value.of(np.zeros(channels, FLOAT))


def convolution(f: Fragment) -> Value:
    x, weights = f[0], f.constant(1, "filter")
    strides, dilations = _steps(f, "strides"), _steps(f, "dilations")
    f.need(weights.ndim == 4, "its filter does not have four axes")
    height, width, depth, count = weights.shape
    spans = [(n - 1) * d + 1 for n, d in zip((height, width), dilations, strict=True)]
    x, padding = _padded(f, x, spans)
    options = {"shape": f.shape, "padding": padding, **window_options(strides, dilations)}
    if f.node.op == "Conv2D":
        channels = x.shape[-1]
        groups = max(1, channels // depth) if isinstance(channels, int) else 1
        f.require(channels, "==", depth * groups, _DEPTH)
        f.need(count % groups == 0, "its groups do not divide its filters")
        if depth > 1 or groups == 1:
            inputs = x, Value.of(weights.transpose(3, 0, 1, 2)), _bias(count)
            return f.op("CONV_2D", *inputs, depth=height * width * depth, **options)
        depth, count = groups, count // groups
    else:
        is_defined = set(dilations) == {1} or f.attribute("_from_blocks")
        f.need(is_defined, "TensorFlow's own kernels disagree on its dilations")
        f.need(strides[0] == strides[1], "TensorFlow's kernel takes only equal strides")
        f.require(x.shape[-1], "==", depth, _DEPTH)
    inputs = x, Value.of(weights.reshape(1, height, width, -1)), _bias(depth * count)
    return f.op("DEPTHWISE_CONV_2D", *inputs, depth=height * width, multiplier=count, **options)


def convolution_3d(f: Fragment) -> Value:
    """XNNPACK has none. With the slices of a window side by side as channels, it is a 2D one."""
    x, weights = f[0], f.constant(1, "filter")
    strides, dilations = _steps(f, "strides"), _steps(f, "dilations")
    f.need(weights.ndim == 5, "its filter does not have five axes")
    f.need(set(dilations) == {1}, "TensorFlow's own kernels disagree on its dilations")
    taps, height, width, depth, count = weights.shape
    f.require(x.shape[-1], "==", depth, _DEPTH)
    is_same = f.attribute("padding") == "SAME"
    if is_same:
        x = f.pad(x, [(0, 0), same_padding(x.shape[1], taps, strides[0]), *[(0, 0)] * 3])
    joined = f.concat([f.part(x, 1, Span(i, strides[0], f.shape[1])) for i in range(taps)], 4)
    images = sizes.product(f.shape[:2])
    flat = weights.transpose(4, 1, 2, 0, 3).reshape(count, height, width, -1)
    inputs = f.reshape(joined, [images, *joined.shape[2:]]), Value.of(flat), _bias(count)
    options = {"padding": SAME if is_same else VALID, **window_options(strides[1:], [1, 1])}
    result = f.op("CONV_2D", *inputs, shape=[images, *f.shape[2:]], depth=flat[0].size, **options)
    return f.reshape(result, f.shape)


def transposed_convolution(f: Fragment) -> Value:
    weights, x, strides = f.constant(1, "filter"), f[2], _steps(f, "strides")
    f.need(weights.ndim == len(x.shape) == 4, "it does not have four axes")
    f.need(set(_steps(f, "dilations")) == {1}, "it is dilated")
    f.need(f.attribute("padding") != "EXPLICIT", "its padding is explicit")
    height, width, count, depth = weights.shape
    f.need(strides[0] <= height and strides[1] <= width, "LiteRT's loses infinity at such strides")
    for dim in x.shape[1:3]:
        f.require(1, "<=", dim, "an image must have a size of at least {}, not {}")
    is_same = f.attribute("padding") == "SAME"
    spans = (1, 1) if is_same else (height, width)
    axes = zip(f.shape[1:3], spans, strides, strict=True)
    space = [sizes.shifted(dim, stride - span, stride) for dim, span, stride in axes]
    f.require_shape(x.shape, (f.shape[0], *space, depth))
    f.require(f.shape[-1], "==", count, _DEPTH)
    target = Value.of_sizes(f.shape, is_setting=True)
    inputs = target, Value.of(weights.transpose(2, 0, 1, 3)), x, _bias(count)
    options = {"padding": SAME if is_same else VALID, **window_options(strides)}
    work = max(1, height * width // math.prod(strides)) * depth
    return f.op("TRANSPOSE_CONV", *inputs, shape=f.shape, dtype=FLOAT, depth=work, **options)


def _pool(
    f: Fragment, x: Value, shape: Sequence[Dim], window: list[int], strides: list[int], padding: int
) -> Value:
    if window == strides == [1, 1]:
        return x
    if window == [1, 1]:
        return subsampled(f, x, strides)
    for axis, span, stride in zip((1, 2), window, strides, strict=True):
        if stride > span:
            # XNNPACK refuses such a stride, and LiteRT's own pools lose infinity. So slice instead.
            dim, is_same = x.shape[axis], padding == SAME
            dense = [*shape[:axis], dim if is_same else dim - span + 1, *shape[axis + 1 :]]
            steps = [1, strides[1]] if axis == 1 else [strides[0], 1]
            start = (span - 1) // 2 - same_padding(dim, span, stride)[0] if is_same else 0
            pooled = _pool(f, x, dense, window, steps, padding)
            return f.part(pooled, axis, Span(start, stride, shape[axis]))
    options = {
        "padding": padding,
        "height": window[0],
        "width": window[1],
        **window_options(strides),
    }
    if "Max" in f.node.op:
        return f.op("MAX_POOL_2D", x, shape=shape, depth=math.prod(window), **options)
    # XNNPACK's average is minus infinity where it should be NaN.
    if padding == VALID and list(x.shape[1:3]) == window:
        return f.reduce("MEAN", x, [1, 2])
    counts = _counts(x.shape[1:3], window, strides) if padding == SAME else np.prod(window)
    if counts is None or math.prod(window) not in TAPS or not isinstance(x.shape[-1], int):
        halves = (f.op("MUL", x, factor) for factor in (0.5, -0.5))
        return f.op(
            "SUB",
            *(
                f.op("AVERAGE_POOL_2D", y, shape=shape, depth=math.prod(window), **options)
                for y in halves
            ),
        )
    weights = np.full((1, *window, x.shape[-1]), 1 / math.prod(window), FLOAT)
    options = {"padding": padding, "multiplier": 1, **window_options(strides, [1, 1])}
    inputs = x, Value.of(weights), _bias(x.shape[-1])
    means = f.op("DEPTHWISE_CONV_2D", *inputs, shape=shape, depth=math.prod(window), **options)
    factors = math.prod(window) / counts
    return means if (factors == 1).all() else f.op("MUL", means, Value.of(factors, FLOAT))


def _counts(space: Sequence[Dim], window: list[int], strides: list[int]) -> Array | None:
    """Return how many pixels each window of a SAME pool has within the image."""
    counts = []
    for dim, span, stride in zip(space, window, strides, strict=True):
        before, _ = same_padding(dim, span, stride)
        if not (isinstance(dim, int) and isinstance(before, int)):
            return None
        starts = np.arange(0, dim, stride) - before
        counts.append(np.minimum(starts + span, dim) - np.maximum(starts, 0))
    return np.outer(*counts)[None, :, :, None]


def _without_nan(f: Fragment, x: Value) -> Value:
    """TensorFlow's max pool takes a NaN for the lowest float. XNNPACK's goes by its place."""
    if isinstance(channels := x.shape[-1], int) and channels > 1:
        return f.op("MAXIMUM", x, Value.of(np.full(channels, -LARGEST, FLOAT)))
    return f.op("SELECT_V2", f.op("GREATER", x, -LARGEST), x, -LARGEST)


def subsampled(f: Builder, x: Value, strides: Sequence[int]) -> Value:
    """Return every n-th pixel. XNNPACK has no slice with steps, but can split an axis."""
    (batch, height, width, channels), (down, across) = x.shape, strides
    rows, columns = sizes.shifted(height, down - 1, down), sizes.shifted(width, across - 1, across)
    if (rows * down, columns * across) != (height, width) or not isinstance(height * width, int):
        spans = [Span(0, 1, batch), Span(0, down, rows), Span(0, across, columns)]
        return f.slice(x, [*spans, Span(0, 1, channels)])
    split = f.reshape(x, [batch * rows, down, columns, across * channels])
    spans = [Span(0, 1, n) for n in (batch * rows, 1, columns, channels)]
    return f.reshape(f.slice(split, spans), [batch, rows, columns, channels])


def pool(f: Fragment) -> Value:
    x, window, strides = f[0], _steps(f, "ksize"), _steps(f, "strides")
    mended = _without_nan if "Max" in f.node.op else lambda f, x: x
    if len(window) == 2:
        # Zeros never win after a rectifier, and XNNPACK pads with nothing else.
        x, padding = _padded(
            f, mended(f, x), window, 0 if f.attribute("_not_negative") else -LARGEST
        )
        return _pool(f, x, f.shape, window, strides, padding)
    # Each image first, and then along the depth.
    (batch, depth, *image), padding = x.shape, SAME if f.attribute("padding") == "SAME" else VALID
    x = mended(f, f.reshape(x, [batch * depth, *image]))
    x = _pool(f, x, [batch * depth, *f.shape[2:]], window[1:], strides[1:], padding)
    rest = sizes.product(f.shape[2:4]), f.shape[4]
    x = f.reshape(x, [batch, depth, *rest])
    x = _pool(f, x, [*f.shape[:2], *rest], [window[0], 1], [strides[0], 1], padding)
    return f.reshape(x, f.shape)
