"""What the functions of Keras 3 and of TensorFlow have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfc.arrays import elementwise, manipulation, products
from tfc.formats.keras.layers.normalization import moments
from tfc.formats.keras.layers.ops.calling import Function, alike, cast, floats
from tfc.formats.keras.layers.shaping import rank_of
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.handles import dtypes

_LUMA = (0.2989, 0.587, 0.114)


class Top(NamedTuple):
    """What `top_k` returns."""

    values: Output
    indices: Output


def axes_of(x: Output, axis: Any) -> Any:
    """Return the axes that a reduction names, or all."""
    if axis is None:
        return x.graph.constant([*range(rank_of(x))], dtypes.int32)
    return list(axis) if isinstance(axis, tuple) else axis


def reduction(op_type: str) -> Function:
    """Return the function of a reducing op."""

    def function(x: Output, axis: Any = None, keepdims: Any = False) -> Output:
        return x.graph.op(op_type, x, axes_of(x, axis), keep_dims=bool(keepdims))[0]

    return function


def mean_and_variance(x: Output, axes: Any = None, keepdims: Any = False) -> list[Output]:
    """Return both over some axes, or over all."""
    axes = [*range(rank_of(x))] if axes is None else nest.flatten(axes)
    both = moments(floats(x), axes)
    return [y if keepdims else x.graph.op("Squeeze", y, squeeze_dims=axes)[0] for y in both]


def variance(x: Output, axis: Any = None, keepdims: Any = False) -> Output:
    """Return the mean square of the distances from the mean."""
    return mean_and_variance(x, axis, keepdims)[1]


def deviation(x: Output, axis: Any = None, keepdims: Any = False) -> Output:
    """Return the root of `variance`."""
    return x.graph.sqrt(variance(x, axis, keepdims))


def logsumexp(x: Output, axis: Any = None, keepdims: Any = False) -> Output:
    """Return the logarithm of the sum of the powers, without overflow."""
    graph, x = x.graph, floats(x)
    top = reduction("Max")(x, axis, True)
    top = graph.select_v2(graph.is_finite(top), top, 0)
    y = graph.log(reduction("Sum")(graph.exp(x - top), axis, True)) + top
    kept: Output = y if keepdims else reduction("Max")(y, axis)
    return kept


def norm(x: Output, order: Any, axis: Any, keepdims: Any) -> Output:
    """Return the length of vectors, or the Frobenius norm of matrices."""
    graph, size, total = x.graph, abs(floats(x)), reduction("Sum")
    is_plain = order in (None, "euclidean", "fro")
    if not is_plain and axis is not None and len(nest.flatten(axis)) > 1:
        raise ValueError(f"of the norms of a matrix tfc has only Frobenius's, not {order!r}")
    if is_plain or order == 2:
        return graph.sqrt(total(size * size, axis, keepdims))

    if np.isinf(order):
        result: Output = reduction("Max" if order > 0 else "Min")(size, axis, keepdims)
    elif order == 0:
        result = total(graph.sign(size), axis, keepdims)
    else:
        result = total(size ** float(order), axis, keepdims) ** (1 / order)
    return result


def where(condition: Any, x: Any, y: Any) -> Output:
    """Choose by a condition of any dtype, with broadcasting."""
    a, b = alike(x, y, beside=condition)
    return a.graph.select_v2(cast(a.graph.convert(condition), dtypes.bool_), a, b)


def clip(x: Output, low: Any, high: Any) -> Output:
    """Return `x` within bounds, either of which may be None."""
    for bound, limit in ((high, elementwise.minimum), (low, elementwise.maximum)):
        if bound is not None:
            x = limit(*alike(x, bound))
    return x


def concatenate(xs: Sequence[Any], axis: Any = 0) -> Output:
    """Join tensors and constants along an axis."""
    xs = alike(*([xs] if isinstance(xs, Output) else xs))
    joined: Output = xs[0].graph.concat_v2(xs, axis) if len(xs) > 1 else xs[0]
    return joined


def stack(x: Sequence[Any], axis: int = 0) -> Output:
    """Join tensors and constants along a new axis."""
    parts = alike(*([x] if isinstance(x, Output) else x))
    return parts[0].graph.pack(parts, axis=axis)


def unstack(x: Output, num: int | None = None, axis: int = 0) -> list[Output]:
    """Return the slices along an axis."""
    if num is None:
        return list(manipulation.unstack(x, axis=axis))
    return list(x.graph.op("Unpack", x, num, axis=axis))


def squeeze(x: Output, axis: Any = None) -> Output:
    """Drop some axes of size one, or all."""
    return x.graph.op("Squeeze", x, squeeze_dims=[] if axis is None else nest.flatten(axis))[0]


def pad(x: Output, widths: Any, mode: str, value: Any) -> Output:
    """Pad each axis by a pair, with a value or a mirror image."""
    if mode.upper() != "CONSTANT":
        return x.graph.mirror_pad(x, widths, mode.upper())
    if value is None or (not isinstance(value, Output) and value == 0):
        return x.graph.pad(x, widths)
    return x.graph.pad_v2(x, widths, cast(alike(value, beside=x)[0], x.dtype))


def einsum(equation: str, *operands: Any) -> Output:
    """Return a product in Einstein's notation. The op takes two operands at a time."""
    first, *rest = alike(*operands)
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms, letters = left.split(","), left.replace(",", "").replace("...", "")
    if not arrow:
        once = sorted(letter for letter in letters if letters.count(letter) == 1)
        result = ("..." if "..." in left else "") + "".join(once)
    while len(rest) > 1:
        pair, later = terms[0] + terms[1], result + "".join(terms[2:])
        kept = "".join(dict.fromkeys(c for c in pair if c in later and c != "."))
        kept = "..." + kept if "..." in pair else kept
        first = first.graph.einsum([first, rest.pop(0)], f"{terms[0]},{terms[1]}->{kept}")
        terms[:2] = [kept]
    return first.graph.einsum([first, *rest], f"{','.join(terms)}->{result}")


def tensordot(a: Any, b: Any, axes: Any = 2) -> Output:
    """Return the sum of products over pairs of axes."""
    product: Output = products.tensordot(*alike(a, b), axes=axes)
    return product


def saturate_cast(x: Output, dtype: Any) -> Output:
    """Cast, with values that do not fit brought to the nearest that does."""
    target = dtypes.as_dtype(dtype)
    if not target.is_integer:
        top = float(np.finfo(np.float16).max)
        return cast(clip(x, -top, top) if target is dtypes.float16 else x, target)
    limits = np.iinfo(target.numpy)
    if x.dtype.is_integer:
        own = np.iinfo(x.dtype.numpy)
        return cast(clip(x, max(limits.min, own.min), min(limits.max, own.max)), target)
    top = float(limits.max)
    top = top if top == limits.max else float(np.nextafter(top, 0))
    return cast(clip(cast(x, dtypes.float64), float(limits.min), top), target)


def grayscale(images: Output) -> Output:
    """Return the brightness of floating-point RGB images, as one channel."""
    weights = np.array(_LUMA, images.dtype.numpy)
    return images.graph.sum(images * weights, -1, keep_dims=True)


def batch_normalization(
    x: Output, mean: Any, variance: Any, offset: Any, scale: Any, epsilon: float
) -> Output:
    """Standardise by given moments that broadcast over `x`; `offset` and `scale` may be None."""
    x, mean, variance = alike(x, mean, variance)
    y: Output = (x - mean) * x.graph.rsqrt(variance + float(epsilon))
    y = y if scale is None else y * alike(y, scale)[1]
    return y if offset is None else y + alike(y, offset)[1]
