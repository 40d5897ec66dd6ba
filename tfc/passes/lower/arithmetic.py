"""Elementwise ops and reductions, mended where XNNPACK's values are not TensorFlow's.

Its clamps keep a NaN, but Maximum, Minimum, Exp and some kernels of Log lose one. Sqrt and Log go
wrong in the last octaves of float32, Exp overflows early, and the logistic function gives NaN for
sizes from 4e26 on.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from tfc.lite import schema
from tfc.passes.lower.fragments import BOOL, FLOAT, INT32, INT64, Builder, Fragment, Value
from tfc.passes.optimize import sizes

LARGEST = float(np.finfo(np.float32).max)
_HUGE = 2.0**124
_SATURATED = 128.0  # The logistic function is 0 or 1 from here on.
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def plain(kind: str) -> Callable[[Fragment], Value]:
    """Return the rule for an op that LiteRT has as it is."""
    return lambda f: f.op(kind, *(f[index] for index in range(len(f))))


def unary(function: Callable[[Fragment, Value], Value]) -> Callable[[Fragment], Value]:
    return lambda f: function(f, f[0])


def clamp(f: Fragment, x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
    if low == 0:
        x = f.op("RELU", x)
    elif low > -math.inf:
        x = f.op("MAXIMUM", x, low)
    return f.op("MINIMUM", x, high) if high < math.inf else x


def overflow(f: Builder, x: Value, sign: int = 1) -> Value:
    """Return NaN for NaN, infinity for the infinity of that sign, and 0 for all else."""
    return f.op("RELU", f.op("SUB", x, LARGEST) if sign > 0 else f.op("SUB", -LARGEST, x))


def _factors(f: Fragment, x: Value) -> tuple[Value, Value]:
    """Return two whose product is x. The second is 1 unless x is huge."""
    return clamp(f, x, high=_HUGE), clamp(f, f.op("MUL", x, 1 / _HUGE), low=1)


def sqrt(f: Fragment, x: Value) -> Value:
    return f.op("MUL", *(f.op("SQRT", factor) for factor in _factors(f, x)))


def rsqrt(f: Fragment, x: Value) -> Value:
    return f.op("DIV", 1, sqrt(f, x))


def log(f: Fragment, x: Value) -> Value:
    logs = f.op("ADD", *(f.op("LOG", factor) for factor in _factors(f, x)))
    return f.op("ADD", logs, overflow(f, x))


def log1p(f: Fragment, x: Value, logarithm: Callable[[Fragment, Value], Value] = log) -> Value:
    """Near zero a fraction is exact where LOG is not. There the second term is log(1)."""
    near = clamp(f, x, -1 / 32, 1 / 32)
    fraction = f.op("DIV", f.op("ADD", near, 6), f.op("ADD", f.op("MUL", near, 4), 6))
    rest = logarithm(f, f.op("DIV", f.op("ADD", x, 1), f.op("ADD", near, 1)))
    return f.op("ADD", f.op("MUL", near, fraction), rest)


def exp(f: Fragment, x: Value) -> Value:
    root = f.op("EXP", f.op("MUL", x, 0.5))
    return f.op("ADD", f.op("SQUARE", root), overflow(f, x))


def sigmoid(f: Fragment, x: Value) -> Value:
    return f.op("LOGISTIC", clamp(f, x, -_SATURATED, _SATURATED))


def softplus(f: Fragment, x: Value) -> Value:
    small = f.op("EXP", f.op("NEG", f.op("ABS", x)))
    return f.op("ADD", f.op("RELU", x), log1p(f, small, lambda f, y: f.op("LOG", y)))


def softsign(f: Fragment, x: Value) -> Value:
    return f.op("DIV", x, f.op("ADD", f.op("ABS", x), 1))


def selu(f: Fragment, x: Value) -> Value:
    below = f.op("MUL", f.op("ELU", clamp(f, x, high=0)), _SELU_ALPHA * _SELU_SCALE)
    return f.op("ADD", f.op("MUL", f.op("RELU", x), _SELU_SCALE), below)


def _mish(f: Fragment, x: Value) -> Value:
    """tanh(log(1 + e)) is n / (n + 2), where n = e * (e + 2)."""
    e = f.op("EXP", clamp(f, x, high=20))
    n = f.op("MUL", e, f.op("ADD", e, 2))
    return f.op("MUL", x, f.op("DIV", n, f.op("ADD", n, 2)))


def leaky_relu(f: Fragment, x: Value, slope: float) -> Value:
    if slope and math.isfinite(slope):
        return f.op("LEAKY_RELU", x, alpha=slope)
    return f.op("ADD", f.op("RELU", x), f.op("MUL", clamp(f, x, high=0), slope))


# By the names that `recognition` gives them.
ACTIVATIONS: dict[str, Callable[[Fragment, Value], Value]] = {
    "Relu": lambda f, x: f.op("RELU", x),
    "Relu6": lambda f, x: f.op("RELU6", x),
    "Elu": lambda f, x: f.op("ELU", x),
    "Tanh": lambda f, x: f.op("TANH", x),
    "Sigmoid": sigmoid,
    "Swish": lambda f, x: f.op("MUL", x, sigmoid(f, x)),
    "HardSwish": lambda f, x: f.op("HARD_SWISH", x),
    "Mish": _mish,
    "GeluExact": lambda f, x: f.op("GELU", x, approximate=False),
    "GeluApproximate": lambda f, x: f.op("GELU", x, approximate=True),
}


def _extreme(f: Fragment, a: Value, b: Value, sign: int) -> Value:
    kind = "MAXIMUM" if sign > 0 else "MINIMUM"
    if a.dtype != FLOAT:
        return f.op(kind, a, b)
    for x, other in ((a, b), (b, a)):
        bound = other.number
        if bound is not None and math.isfinite(bound) and len(other.shape) <= len(x.shape):
            return clamp(f, x, low=bound) if sign > 0 else clamp(f, x, high=bound)
    result = f.op(kind, a, b)
    for x in (a, b):
        if x.data is None or np.isnan(x.data).any():
            result = f.op("ADD" if sign > 0 else "SUB", result, overflow(f, x, sign))
    return result


def maximum(f: Fragment) -> Value:
    return _extreme(f, f[0], f[1], 1)


def minimum(f: Fragment) -> Value:
    return _extreme(f, f[0], f[1], -1)


def clip(f: Fragment) -> Value:
    f.need(f[1].number is not None and f[2].number is not None, "its bounds are not two numbers")
    return _extreme(f, _extreme(f, f[0], f[2], -1), f[1], 1)


def fake_quantization(f: Fragment) -> Value:
    """Every step is TensorFlow's own in float32, since the floor would show other rounding."""
    x, op = f[0], f.node.op
    if op.endswith("Args"):
        low, high = (np.array(f.attribute(name), FLOAT) for name in ("min", "max"))
    else:
        low, high = f.constant(1, "range"), f.constant(2, "range")
    f.need(low.shape == high.shape and (low < high).all(), "its range is empty")
    f.require_shape(low.shape, x.shape[-1:] if op.endswith("PerChannel") else ())
    first, last = np.array([f.attribute("narrow_range"), 2 ** f.attribute("num_bits") - 1], FLOAT)
    step, per_unit = (high - low) / (last - first), (last - first) / (high - low)
    # The range is moved so that zero is one of its steps.
    zero = np.floor(np.clip(first - low / step, first, last).astype(float) + 0.5).astype(FLOAT)
    low, high = (first - zero) * step, (last - zero) * step
    inside = _extreme(f, _extreme(f, x, Value.of(high), -1), Value.of(low), 1)
    scaling = ("DIV", Value.of(step)) if op.endswith("Vars") else ("MUL", Value.of(per_unit))
    steps = f.op(scaling[0], f.op("SUB", inside, Value.of(low)), scaling[1])
    centred = f.op("SUB", steps, Value.of(np.floor(-low * per_unit + FLOAT.type(0.5))))
    return f.op("MUL", f.op("FLOOR", f.op("ADD", centred, 0.5)), Value.of(step))


def power(f: Fragment) -> Value:
    x, exponent = f[0], f[1].number
    if exponent in (2, 3) and len(f[1].shape) <= len(x.shape):
        return f.op("SQUARE", x) if exponent == 2 else f.op("MUL", f.op("SQUARE", x), x)
    return f.op("POW", x, f[1])


def divide_or_zero(f: Fragment) -> Value:
    return f.op("SELECT_V2", f.op("EQUAL", f[1], 0), 0, f.op("DIV", f[0], f[1]))


def by_positive(kind: str) -> Callable[[Fragment], Value]:
    """Return the rule for a division of integers, which could otherwise trap."""

    def lower(f: Fragment) -> Value:
        f.need((f.constant(1, "divisor") > 0).all(), "its divisor is not positive")
        return f.op(kind, f[0], f[1])

    return lower


def add_all(f: Fragment) -> Value:
    parts = [f[index] for index in range(len(f))]
    for part in parts:
        f.require_shape(part.shape, f.shape)
    return reduce(lambda a, b: f.op("ADD", a, b), parts)


def cast(f: Fragment) -> Value:
    """LiteRT saturates where TensorFlow wraps. Beyond int32, TensorFlow's result is undefined."""
    x, dtype = f[0], f.attribute("DstT").numpy
    return f.cast(
        f.cast(x, INT32) if x.dtype == FLOAT and dtype.kind in "iu" and dtype.itemsize < 4 else x,
        dtype,
    )


def select(f: Fragment) -> Value:
    condition, x, y = f[0], f[1], f[2]
    if f.node.op == "Select":  # It broadcasts only a scalar, or a vector over the rows.
        f.require_shape(y.shape, x.shape)
        rank = len(condition.shape)
        f.require_shape(condition.shape, x.shape[:rank] if rank < 2 else x.shape)
        if rank:
            condition = f.reshape(condition, [*condition.shape, *[1] * (len(x.shape) - rank)])
    return f.op("SELECT_V2", condition, x, y)


def _per_channel(f: Fragment, x: Value, vector: Value) -> Value:
    is_last = f.attribute("data_format", "C").endswith("C")
    f.need(len(x.shape) > 1, "its input has fewer than two axes")
    f.require_shape(vector.shape, (x.shape[-1 if is_last else 1],))
    return vector if is_last else f.reshape(vector, [*vector.shape, *[1] * (len(x.shape) - 2)])


def bias_add(f: Fragment) -> Value:
    return f.op("ADD", f[0], _per_channel(f, f[0], f[1]))


def batch_norm(f: Fragment) -> Value:
    if f.attribute("is_training"):  # Generators of images are often frozen so.
        x, channels = f[0], len(f.shape) - 1 if f.attribute("data_format").endswith("C") else 1
        axes = [axis for axis in range(len(f.shape)) if axis != channels]

        def mean_of(x: Value) -> Value:
            """One long sum would lose digits."""
            return reduce(lambda x, axis: f.reduce("MEAN", x, [axis]), axes[::-1], x)

        centred = f.op("SUB", x, mean_of(x))
        spread = f.op("ADD", mean_of(f.op("SQUARE", centred)), f.attribute("epsilon"))
        factor = f.op("MUL", rsqrt(f, spread), _per_channel(f, x, f[1]))
        return f.op("ADD", f.op("MUL", centred, factor), _per_channel(f, x, f[2]))
    names = ("scale", "offset", "mean", "variance")
    gamma, beta, mean, variance = (f.constant(i, x).astype(float) for i, x in enumerate(names, 1))
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + f.attribute("epsilon"))
        weights = (Value.of(one, FLOAT) for one in (scale, beta - mean * scale))
        factor, shift = (_per_channel(f, f[0], one) for one in weights)
    return f.op("ADD", f.op("MUL", f[0], factor), shift)


def layer_norm(f: Fragment) -> Value:
    x, last = f[0], [len(f.shape) - 1]
    centred = f.op("SUB", x, f.reduce("MEAN", x, last))
    variance = f.reduce("MEAN", f.op("SQUARE", centred), last)
    spread = f.op("ADD", variance, f.attribute("epsilon"))
    # A finite sum over so many leaves the mean out of the range where SQRT is wrong.
    is_wide = isinstance(x.shape[-1], int) and x.shape[-1] > 4
    result = f.op(
        "MUL", centred, f.op("DIV", 1, f.op("SQRT", spread) if is_wide else sqrt(f, spread))
    )
    for kind, weights, neutral in (("MUL", f[1], 1), ("ADD", f[2], 0)):
        if weights.data is None or (weights.data != neutral).any():
            result = f.op(kind, result, weights)
    return result


def softmax(f: Fragment) -> Value:
    x = f[0]
    f.need(x.shape, "its input is a scalar")
    if f.node.op == "Softmax":
        return f.op("SOFTMAX", x, beta=1.0)
    last = [len(x.shape) - 1]
    shifted = f.op("SUB", x, f.reduce("REDUCE_MAX", x, last))
    total = f.reduce("SUM", f.op("ADD", f.op("EXP", shifted), overflow(f, shifted)), last)
    return f.op("SUB", shifted, f.op("ADD", f.op("LOG", total), overflow(f, total)))


def reduction(kind: str) -> Callable[[Fragment], Value]:
    def lower(f: Fragment) -> Value:
        x, keep = f[0], f.attribute("keep_dims")
        axes = f.axes(1, len(x.shape))
        f.need(len(set(axes)) == len(axes), "it names an axis twice")
        if not axes:
            return x
        sign = {"REDUCE_MAX": 1, "REDUCE_MIN": -1}.get(kind)
        if sign is None or x.dtype != FLOAT:
            return f.reduce(kind, x, axes, keep)
        odd = f.reduce("SUM", overflow(f, x, sign), axes, keep)
        count = sizes.product(x.shape[axis] for axis in axes)
        if not isinstance(count, int):  # Over nothing, 1 - 1 / 0 makes the result infinite.
            some = f.cast(Value.of_sizes(sizes.combined("min", count, 1), is_setting=True), FLOAT)
            odd = f.op("ADD", odd, f.op("SUB", 1, f.op("DIV", 1, some)))
        return f.op("ADD" if sign > 0 else "SUB", f.reduce(kind, x, axes, keep), odd)

    return lower


def arg_extreme(f: Fragment) -> Value:
    """TensorFlow passes over a NaN, and takes the first of what is at most the lowest float."""
    x, is_max = f[0], f.node.op == "ArgMax"
    (axis,) = f.axes(1, len(x.shape))
    dtype = f.attribute("output_type").numpy
    f.need(dtype in (INT32, INT64), f"it gives {dtype}")
    f.require(1, "<=", x.shape[axis], "Reduction axis is empty")
    if x.dtype == FLOAT:
        worst = -LARGEST if is_max else LARGEST
        x = f.op("SELECT_V2", f.op("GREATER" if is_max else "LESS", x, worst), x, worst)
    kind, number = "ARG_MAX" if is_max else "ARG_MIN", schema.TYPE_NUMBERS[dtype]
    return f.op(kind, x, Value.of([axis], INT32), shape=f.shape, dtype=dtype, output_type=number)


def cumulative_sum(f: Fragment) -> Value:
    axis = Value.of(f.axes(1, len(f.shape))[0], INT32)
    options = {name: f.attribute(name) for name in ("exclusive", "reverse")}
    return f.op("CUMSUM", f[0], axis, shape=f.shape, **options)


def assertion(f: Fragment) -> list[Value]:
    """A lookup that is out of range fails in every LiteRT, and no other op does on request."""
    f.need(f[0].dtype == BOOL and not f[0].shape, "its condition is no scalar")
    index = f.reshape(f.cast(f.op("LOGICAL_NOT", f[0]), INT32), [1])
    f.op("GATHER", Value.of([0], INT32), index, shape=[1])
    f.ops[-1].failure = f"assertion failed: {f.attribute('_words')} at {f.node.name!r}"
    f.ops[-1].is_assertion = True
    return []
