"""The array functions of `keras.ops`. Results are 32 bits wide unless an operand is wider."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from tfc.arrays import (
    broadcasting,
    creation,
    elementwise,
    indexing,
    manipulation,
    numpy_style,
    products,
    reductions,
    sorting,
)
from tfc.arrays.sizes import dims
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.ops import shared
from tfc.formats.keras.layers.ops.calling import (
    Function,
    alike,
    binary,
    cast,
    enter_operations,
    floats,
    op,
    unary,
)
from tfc.formats.keras.layers.shaping import rank_of
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.handles import dtypes


def _by_name(names: str, wrap: Any, floating: bool) -> dict[str, Function]:
    """Return rows for Array API functions, each "Class" or "Class=function"."""
    table = {}
    for item in names.split():
        name, _, function = item.partition("=")
        function = function or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        table[name] = wrap(getattr(elementwise, function), floating)
    return table


def _counted(x: Output) -> Output:
    """Flags and narrow integers are summed in 32 bits."""
    if x.dtype.is_floating or x.dtype.is_complex or x.dtype.size >= 4:
        return x
    return cast(x, dtypes.uint32 if x.dtype.name.startswith("u") else dtypes.int32)


def _reduced(op_type: str, prepare: Function) -> Function:
    def function(x: Output, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Any:
        return shared.reduction(op_type)(cast(prepare(x), dtype), axis, keepdims)

    return function


def _extreme(reduce: Function, pair: Function) -> Function:
    def function(x: Output, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Any:
        y = reduce(x, axis=axis, keepdims=keepdims)
        return y if initial is None else pair(*alike(y, initial))

    return function


def _index_of(function: Function) -> Function:
    return lambda x, axis=None, keepdims=False: cast(
        function(x, axis=axis, keepdims=keepdims), dtypes.int32
    )


def _running(function: Function) -> Function:
    def run(x: Output, axis: Any = None, dtype: Any = None) -> Any:
        x = cast(x, dtype or (dtypes.int32 if x.dtype is dtypes.bool_ else None))
        return function(x, axis, x.dtype)

    return run


def _flags(x: Output) -> Output:
    return cast(x, dtypes.bool_)


def _average(x: Output, weights: Any = None, axis: Any = None) -> Any:
    if weights is None:
        return shared.reduction("Mean")(floats(x), axis)
    x, weights = alike(x, weights, floating=True)
    if rank_of(weights) < rank_of(x):
        weights = weights[(..., *[None] * (rank_of(x) - 1 - axis % rank_of(x)))]
    total = shared.reduction("Sum")
    return total(x * weights, axis) / total(weights, axis)


def _median(x: Output, axis: Any = None, keepdims: bool = False) -> Any:
    graph, shape = x.graph, dims(x)
    axes = range(len(shape)) if axis is None else [a % len(shape) for a in nest.flatten(axis)]
    others = [a for a in range(len(shape)) if a not in axes]
    count = math.prod(shape[a] for a in axes)
    rows = manipulation.reshape(
        graph.transpose(floats(x), [*others, *axes]), [*(shape[a] for a in others), count]
    )
    rows = sorting.sort(rows)
    y = (rows[..., (count - 1) // 2] + rows[..., count // 2]) * 0.5
    return _expand_dims(y, [*axes]) if keepdims else y


def _expand_dims(x: Output, axis: Any) -> Output:
    axes = nest.flatten(axis)
    for place in sorted(a % (rank_of(x) + len(axes)) for a in axes):
        x = x.graph.expand_dims(x, place)
    return x


def _get_item(x: Output, key: Any) -> Any:
    return x[tuple(key) if isinstance(key, list) else key]


def _pad(x: Output, constant_values: Any = None, *, pad_width: Any, mode: str = "constant") -> Any:
    if isinstance(pad_width, int):
        pad_width = [pad_width] * 2
    pairs = [pad_width] if isinstance(pad_width[0], int) else list(pad_width)
    pairs = [[pair[0], pair[-1]] for pair in pairs]
    return shared.pad(x, pairs * rank_of(x) if len(pairs) == 1 else pairs, mode, constant_values)


def _take(x: Any, indices: Any, axis: Any = None, *, layer: Layer) -> Any:
    return numpy_style.take(layer.graph.convert(_narrow(x)), layer.graph.convert(indices), axis)


def _narrow(value: Any) -> Any:
    is_wide = isinstance(value, np.ndarray) and value.dtype == np.float64
    return value.astype(np.float32) if is_wide else value


def _take_along_axis(x: Output, indices: Any, axis: Any = None) -> Any:
    x = x if axis is not None else numpy_style.ravel(x)
    return indexing.take_along_axis(x, x.graph.convert(indices), axis=axis or 0)


def _nan_to_num(x: Output, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Output:
    if not x.dtype.is_floating:
        return x
    graph, top = x.graph, float(np.finfo(x.dtype.numpy).max)
    y = graph.select_v2(graph.is_nan(x), nan, x)
    y = graph.select_v2(graph.equal(x, math.inf), top if posinf is None else posinf, y)
    return graph.select_v2(graph.equal(x, -math.inf), -top if neginf is None else neginf, y)


def _is_close(
    x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Output:
    a, b = alike(x1, x2, floating=True)
    graph = a.graph
    close = graph.equal(a, b) | (graph.is_finite(b) & (abs(a - b) <= atol + rtol * abs(b)))
    return close | (graph.is_nan(a) & graph.is_nan(b)) if equal_nan else close


def _where(condition: Any, x1: Any = None, x2: Any = None) -> Any:
    if x1 is None or x2 is None:
        raise ValueError("where() needs both of its choices")
    return shared.where(condition, x1, x2)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = shared.where(condition, choice, default)
    return default


def _rot90(array: Output, k: int = 1, axes: Any = (0, 1)) -> Any:
    for _ in range(k % 4):
        array = numpy_style.swapaxes(manipulation.flip(array, axis=axes[1]), *axes)
    return array


def _diagonal(x: Output, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    x = manipulation.moveaxis(x, (axis1, axis2), (-2, -1))
    return x.graph.matrix_diag_part_v3(x, offset, 0)


def _append(x1: Any, x2: Any, axis: Any = None) -> Output:
    parts = alike(x1, x2)
    return shared.concatenate(
        [*map(numpy_style.ravel, parts)] if axis is None else parts, axis or 0
    )


def _filled(value: Any) -> Function:
    return lambda x, dtype=None: creation.full_like(x, value, dtype=dtype or x.dtype)


def _full(fill_value: Any, shape: Any, dtype: Any = None, *, layer: Layer) -> Any:
    value = cast(layer.graph.convert(fill_value), dtype or dtypes.float32)
    return broadcasting.broadcast_to(value, shape)


def _arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Output:
    bounds = (0, start) if stop is None else (start, stop)
    first, last, stride = alike(*bounds, 1 if step is None else step)
    return cast(first.graph.range(first, last, stride), dtype)


def _slice(inputs: Output, start_indices: Any, shape: Any) -> Output:
    return inputs.graph.slice(inputs, _listed(start_indices), _listed(shape))


def _slice_update(inputs: Output, start_indices: Any, updates: Any) -> Output:
    graph, (inputs, updates) = inputs.graph, alike(inputs, updates)
    start = cast(graph.convert(_listed(start_indices)), dtypes.int32)
    ones = [1] * rank_of(inputs)
    return graph.tensor_strided_slice_update(
        inputs, start, start + graph.shape(updates), ones, updates
    )


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _convert(
    x: Any, dtype: Any = None, sparse: Any = None, ragged: Any = None, *, layer: Layer
) -> Any:
    if ragged:
        layer.refuse("makes a ragged tensor")
    return cast(layer.graph.convert(x), dtype)


def _rearrange(tensor: Output, pattern: str, **lengths: Any) -> Any:
    """Split, reorder and join axes, as in "b (h w) c -> b h w c"."""
    before, after = (
        [(group or name).split() for group, name in re.findall(r"\(([\w\s]*)\)|(\w+)", side)]
        for side in pattern.split("->")
    )
    for group, size in zip(before, dims(tensor), strict=True):
        known = math.prod(lengths[name] for name in group if name in lengths)
        lengths.update({name: size // known for name in group if name not in lengths})
    names = nest.flatten(before)
    y = manipulation.reshape(tensor, [lengths[name] for name in names])
    y = tensor.graph.transpose(y, [names.index(name) for name in nest.flatten(after)])
    return manipulation.reshape(y, [math.prod(lengths[name] for name in group) for group in after])


def _segments(op_type: str) -> Function:
    def function(
        data: Output, segment_ids: Any, num_segments: Any = None, sorted: bool = False
    ) -> Output:
        graph, ids = data.graph, data.graph.convert(segment_ids)
        count = graph.max(ids, 0) + 1 if num_segments is None else num_segments
        return graph.op(op_type, data, ids, count)[0]

    return function


def _norm(x: Output, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Output:
    return shared.norm(x, ord, [*range(rank_of(x))] if axis is None else axis, keepdims)


_ON_FLOATS = (
    "Arccos=acos Arccosh=acosh Arcsin=asin Arcsinh=asinh Arctan=atan Arctanh=atanh Ceil Cos Cosh "
    "Exp Expm1 Floor Log Log10 Log1p Log2 Reciprocal Sin Sinh Sqrt Tan Tanh Fabs=abs"
)
_ON_ANY = (
    "Abs Absolute=abs BitwiseInvert BitwiseNot=bitwise_invert Conj Conjugate=conj Isfinite Isinf "
    "Isnan LogicalNot Negative Real Sign Signbit Square Trunc"
)
_PAIRS = (
    "Add BitwiseAnd BitwiseLeftShift BitwiseOr BitwiseRightShift BitwiseXor Equal FloorDivide "
    "Greater GreaterEqual LeftShift=bitwise_left_shift Less LessEqual LogicalAnd LogicalOr "
    "LogicalXor Maximum Minimum Mod=remainder Multiply NotEqual Power=pow "
    "RightShift=bitwise_right_shift Subtract"
)
_FLOAT_PAIRS = "Arctan2=atan2 Copysign Divide FloatPower=pow Hypot Logaddexp TrueDivide=divide"

enter_operations(
    {
        **_by_name(_ON_FLOATS, unary, True),
        **_by_name(_ON_ANY, unary, False),
        **_by_name(_PAIRS, binary, False),
        **_by_name(_FLOAT_PAIRS, binary, True),
        **{name: unary(op(name), True) for name in ("Erf", "Erfc", "Erfinv", "Lgamma", "Rsqrt")},
        "Cbrt": unary(lambda x: x.graph.sign(x) * abs(x) ** (1 / 3), True),
        "Deg2rad": unary(lambda x: x * (math.pi / 180), True),
        "Rad2deg": unary(lambda x: x * (180 / math.pi), True),
        "Exp2": unary(lambda x: 2.0**x, True),
        "Imag": lambda x: elementwise.imag(x) if x.dtype.is_complex else x.graph.zeros_like(x),
        "DivideNoNan": binary(op("DivNoNan"), True),
        "Clip": lambda x, x_min, x_max: shared.clip(x, x_min, x_max),
        "Round": lambda x, decimals=0: numpy_style.round(x, decimals),
        "NanToNum": _nan_to_num,
        "Isclose": _is_close,
        "Where": _where,
        "Select": _select,
        # Types and copies.
        "Cast": lambda x, dtype: cast(x, dtype),
        "SaturateCast": shared.saturate_cast,
        "Array ConvertToTensor": _convert,
        "Copy": lambda x: x,
        "StopGradient": lambda variable: variable.graph.stop_gradient(variable),
        "ZerosLike": _filled(0),
        "OnesLike": _filled(1),
        "FullLike": lambda x, fill_value, dtype=None: _filled(fill_value)(x, dtype),
        "Full": _full,
        "Arange": _arange,
        # Reductions.
        "Sum": _reduced("Sum", _counted),
        "Prod": _reduced("Prod", _counted),
        "Mean": _reduced("Mean", floats),
        "All": _reduced("All", _flags),
        "Any": _reduced("Any", _flags),
        "CountNonzero": _reduced("Sum", lambda x: _counted(_flags(x))),
        "Max Amax": _extreme(reductions.max, elementwise.maximum),
        "Min Amin": _extreme(reductions.min, elementwise.minimum),
        "Argmax": _index_of(sorting.argmax),
        "Argmin": _index_of(sorting.argmin),
        "Std": shared.deviation,
        "Var": shared.variance,
        "Logsumexp": shared.logsumexp,
        "Average": _average,
        "Median": _median,
        "Norm": _norm,
        "Cumsum": _running(numpy_style.cumsum),
        "Cumprod": _running(numpy_style.cumprod),
        "Diff": lambda a, n=1, axis=-1: reductions.diff(a, axis=axis, n=n),
        "SegmentSum": _segments("UnsortedSegmentSum"),
        "SegmentMax": _segments("UnsortedSegmentMax"),
        # Products.
        "Matmul": binary(products.matmul),
        "Dot": binary(numpy_style.dot),
        "Outer": binary(numpy_style.outer),
        "Inner": binary(lambda a, b: products.tensordot(a, b, axes=([-1], [-1]))),
        "Tensordot": shared.tensordot,
        "Einsum": lambda *operands, subscripts: shared.einsum(subscripts, *operands),
        "Inv": unary(op("MatrixInverse")),
        "Det": unary(op("MatrixDeterminant")),
        # Shapes.
        "Reshape": lambda x, newshape: manipulation.reshape(x, newshape),
        "Ravel": lambda x: numpy_style.ravel(x),
        "ExpandDims": _expand_dims,
        "Squeeze": shared.squeeze,
        "Transpose": lambda x, axes=None: numpy_style.transpose(x, axes),
        "Swapaxes": numpy_style.swapaxes,
        "Moveaxis": lambda x, source, destination: manipulation.moveaxis(x, source, destination),
        "Rearrange": _rearrange,
        "BroadcastTo": lambda x, shape: broadcasting.broadcast_to(x, shape),
        "Concatenate": shared.concatenate,
        "Append": _append,
        "Stack": shared.stack,
        "Hstack": lambda xs: numpy_style.hstack(alike(*xs)),
        "Vstack": lambda xs: numpy_style.vstack(alike(*xs)),
        "Split": numpy_style.split,
        "Unstack": shared.unstack,
        "Tile": lambda x, repeats: manipulation.tile(x, nest.flatten(repeats)),
        "Repeat": lambda x, repeats, axis=None: indexing.repeat(x, repeats, axis=axis),
        "Pad": _pad,
        "Flip": lambda x, axis=None: manipulation.flip(x, axis=axis),
        "Roll": lambda x, shift, axis=None: manipulation.roll(x, shift, axis=axis),
        "Rot90": _rot90,
        "Meshgrid": lambda *x, indexing="xy": list(manipulation.meshgrid(*x, indexing=indexing)),
        # Parts.
        "GetItem": _get_item,
        "Slice": _slice,
        "SliceUpdate": _slice_update,
        "Take": _take,
        "TakeAlongAxis": _take_along_axis,
        "Tril": lambda x, k=0: creation.tril(x, k=k),
        "Triu": lambda x, k=0: creation.triu(x, k=k),
        "Diagonal": _diagonal,
        "Trace": lambda x, **place: x.graph.sum(_diagonal(_counted(x), **place), -1),
        "Sort": lambda x, axis=-1: numpy_style.sort(x, axis),
        "Argsort": lambda x, axis=-1: cast(numpy_style.argsort(x, axis), dtypes.int32),
        "TopK": lambda x, k, sorted=True, is_stable=True: shared.Top(
            *x.graph.top_kv2(x, k, sorted=sorted)
        ),
        "Digitize": lambda x, bins: x.graph.bucketize(_counted(x), [*map(float, bins)]),
    }
)
