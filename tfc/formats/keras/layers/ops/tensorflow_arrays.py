"""TensorFlow's array functions, by the last part of their names."""

from __future__ import annotations

from typing import Any

from tfc.arrays import elementwise, manipulation, numpy_style, products, sorting
from tfc.arrays.indexing import repeat
from tfc.formats.keras.layer import Layer
from tfc.formats.keras.layers.normalization import unit_length
from tfc.formats.keras.layers.ops import shared
from tfc.formats.keras.layers.ops.calling import (
    Function,
    alike,
    binary,
    cast,
    either,
    lists,
    op,
    unary,
)
from tfc.formats.keras.layers.shaping import rank_of, shape_of
from tfc.graph import nest
from tfc.graph.operation import Output
from tfc.graphdef import registry
from tfc.handles import dtypes

# Each of these functions is its op, with the same names for the arguments.
_OPS = (
    "Acos Acosh AddN Asin Asinh Atan Atan2 Atanh BatchToSpaceND Bitcast BroadcastTo Ceil Cos Cosh "
    "Cross Digamma Erf Erfc Erfinv Exp Expm1 Floor Identity IsFinite IsInf IsNan Lgamma Log Log1p "
    "LogicalNot Reciprocal Reshape Rint Round Rsqrt Sigmoid Sign Sin Sinh SpaceToBatchND Sqrt "
    "Square StopGradient Tan Tanh Tile Invert ScatterNd TensorScatterUpdate Elu Relu Relu6 "
    "Selu Softplus Softsign UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin SegmentSum "
    "SegmentMean SegmentMax AsString FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars CheckNumerics "
    "SegmentMin SegmentProd UnsortedSegmentProd Cholesky"
)
_REDUCING = ("Sum", "Prod", "Mean", "Max", "Min", "All", "Any")
_RENAMED = {
    "negative": "Neg",
    "linalg.inv": "MatrixInverse",
    "linalg.solve": "MatrixSolve",
    "l2_loss": "L2Loss",
    "det": "MatrixDeterminant",
    "band_part": "MatrixBandPart",
    "reverse": "ReverseV2",
    "tensor_scatter_nd_update": "TensorScatterUpdate",
    "tensor_scatter_nd_add": "TensorScatterAdd",
    "local_response_normalization": "LRN",
    "lrn": "LRN",
    "image.rgb_to_hsv": "RGBToHSV",
    "image.hsv_to_rgb": "HSVToRGB",
    "strings.lower": "StringLower",
    "strings.strip": "StringStrip",
    "strings.as_string": "AsString",
    "strings.to_number": "StringToNumber",
    "quantization.fake_quant_with_min_max_args": "FakeQuantWithMinMaxArgs",
    "quantization.fake_quant_with_min_max_vars": "FakeQuantWithMinMaxVars",
    **{f"signal.{name.lower()}": name for name in ("FFT", "IFFT", "FFT2D", "IFFT2D")},
}
_PAIRS = {
    "add __operators__.add": lambda x, y: x + y,
    "subtract": op("Sub"),
    "multiply": op("Mul"),
    "pow": op("Pow"),
    "realdiv": op("RealDiv"),
    "floordiv floor_div": op("FloorDiv"),
    "floormod mod": op("FloorMod"),
    "divide_no_nan div_no_nan": op("DivNoNan"),
    "multiply_no_nan": op("MulNoNan"),
    "equal": op("Equal"),
    "not_equal": op("NotEqual"),
    "logical_xor": elementwise.logical_xor,
    **{
        registry.method_name(name): op(name)
        for name in (
            *("Maximum", "Minimum", "SquaredDifference", "Xlogy", "Xlog1py", "Xdivy", "LogicalAnd"),
            *("LogicalOr", "Greater", "GreaterEqual", "Less", "LessEqual", "BitwiseAnd"),
            *("BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"),
        )
    },
}


def plain_op(op_type: str) -> Function:
    """Return the function that is one op."""

    def function(first: Any, *rest: Any, layer: Layer, **arguments: Any) -> Any:
        arguments.update(zip(parameters_of(op_type)[1 : len(rest) + 1], rest, strict=True))
        # Only the newer kernels have `bad_indices_policy`, which is "" by default.
        arguments = {
            key: lists(value)
            for key, value in arguments.items()
            if value is not None and not (isinstance(value, str) and not value)
        }
        return layer.graph.op(op_type, first, **arguments)[0]

    return function


def parameters_of(op_type: str) -> list[str]:
    """Return the parameters of TensorFlow's function for an op, in their order."""
    record = registry.record(op_type)
    optional = (a.name for a in record.optional if a.name != "bad_indices_policy")  # It came later.
    return [*record.positional, *optional]


def _reducing(function: Function) -> Function:
    def reduce(
        x: Output,
        axis: Any = None,
        keepdims: Any = None,
        *,
        reduction_indices: Any = None,
        keep_dims: Any = None,
    ) -> Any:
        return function(x, either(axis, reduction_indices), keepdims or keep_dims)

    return reduce


def _arg(op_type: str) -> Function:
    return lambda x, axis=None, *, dimension=None, output_type="int64": x.graph.op(
        op_type, x, either(axis, dimension, 0), output_type=output_type
    )[0]


def _running(op_type: str) -> Function:
    return lambda x, axis=0, exclusive=False, reverse=False: x.graph.op(
        op_type, x, axis, exclusive=exclusive, reverse=reverse
    )[0]


def _divide(x: Any, y: Any) -> Output:
    x, y = alike(x, y)
    if x.dtype.is_integer:
        x, y = (cast(t, dtypes.float64 if t.dtype.size > 2 else dtypes.float32) for t in (x, y))
    quotient: Output = x / y
    return quotient


def _compare(op_type: str) -> Function:
    return lambda x, other: op(op_type)(*alike(x, other))


def _matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
) -> Any:
    a, b = (cast(x, output_type) for x in alike(a, b))
    a, b = (
        products.matrix_transpose(elementwise.conj(x) if adjoint else x) if flip or adjoint else x
        for x, flip, adjoint in ((a, transpose_a, adjoint_a), (b, transpose_b, adjoint_b))
    )
    return a @ b


def _transpose(a: Output, perm: Any = None, *, conjugate: bool = False) -> Output:
    perm = [*range(rank_of(a))][::-1] if perm is None else lists(perm)
    return a.graph.op("ConjugateTranspose" if conjugate else "Transpose", a, perm)[0]


def _split(value: Output, num_or_size_splits: Any, axis: Any = 0, num: Any = None) -> list[Output]:
    parts = lists(num_or_size_splits)
    if isinstance(parts, int):
        return list(value.graph.op("Split", axis, value, parts))
    count = num or (shape_of(parts)[0] if isinstance(parts, Output) else len(parts))
    return list(value.graph.op("SplitV", value, parts, axis, count))


def _gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    *,
    axis: Any = None,
    batch_dims: int = 0,
    layer: Layer,
) -> Output:
    axis = either(axis, batch_dims)
    return layer.graph.gather_v2(params, lists(indices), axis, batch_dims=batch_dims)


def _gather_nd(
    params: Any, indices: Any, *, batch_dims: int = 0, bad_indices_policy: str = "", layer: Layer
) -> Output:
    if bad_indices_policy not in ("", "DEFAULT", "ERROR"):
        layer.refuse(f"has the bad_indices_policy {bad_indices_policy!r}")
    graph, indices = layer.graph, layer.graph.convert(lists(indices))
    shape, rank = graph.shape(indices), rank_of(indices)
    columns = [indices]
    for axis in reversed(range(batch_dims)):  # Each batch axis becomes a column of the indices.
        places = graph.range(0, shape[axis], 1)[(..., *[None] * (rank - 1 - axis))]
        columns.insert(0, cast(places, indices.dtype) + graph.zeros_like(indices[..., :1]))
    return graph.gather_nd(params, shared.concatenate(columns, -1))


def _where(condition: Output, x: Any = None, y: Any = None) -> Output:
    return condition.graph.where(condition) if x is None else shared.where(condition, x, y)


def _where_by_rows(condition: Output, x: Any = None, y: Any = None) -> Output:
    if x is None:
        return _where(condition)
    x, y = alike(x, y, beside=condition)
    is_by_rows = rank_of(condition) == 1 < rank_of(x)
    return condition.graph.select(condition, x, y) if is_by_rows else _where(condition, x, y)


def _boolean_mask(tensor: Output, mask: Any, *, axis: int | None = None) -> Any:
    return tensor[(*[slice(None)] * (axis or 0), tensor.graph.convert(mask))]


def _get_item(tensor: Output, slice_spec: Any, var: Any = None) -> Any:
    def decoded(item: Any) -> Any:
        return slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item

    items = slice_spec if isinstance(slice_spec, list | tuple) else [slice_spec]
    return tensor[tuple(map(decoded, items))]


def _strided_slice(
    x: Output, begin: Any, end: Any, strides: Any = None, *, var: Any = None, **masks: Any
) -> Output:
    begin = x.graph.convert(lists(begin))
    strides = x.graph.ones_like(begin) if strides is None else lists(strides)
    return x.graph.strided_slice(x, begin, lists(end), strides, **masks)


def _sorting(function: Function, dtype: Any) -> Function:
    def sort(
        x: Output, axis: int = -1, direction: str = "ASCENDING", *, stable: bool = False
    ) -> Any:
        is_descending = {"ASCENDING": False, "DESCENDING": True}[direction]
        return cast(function(x, axis=axis, descending=is_descending), dtype)

    return sort


def _count_nonzero(x: Output, axis: Any = None, *, dtype: Any = "int64", **options: Any) -> Any:
    flags = cast(cast(x, dtypes.bool_), dtype)
    return _reducing(shared.reduction("Sum"))(flags, axis, **options)


def _look_up(
    params: Any,
    ids: Any,
    *,
    max_norm: Any = None,
    partition_strategy: str = "mod",
    validate_indices: bool = True,
    layer: Layer,
) -> Output:
    if isinstance(params, list | tuple) and any(isinstance(part, Output) for part in params):
        layer.refuse("looks rows up in a table of several parts")
    rows = _gather(params, ids, layer=layer)
    if max_norm is None:
        return rows
    axes = [*range(rank_of(layer.graph.convert(ids)), rank_of(rows))]
    return unit_length(rows, axes, max_norm) * float(max_norm)


def _l2_normalize(
    x: Output, axis: Any = None, epsilon: float = 1e-12, *, dim: Any = None
) -> Output:
    return unit_length(x, shared.axes_of(x, either(axis, dim)), epsilon**0.5)


def _norm(
    x: Output,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: Any = None,
    *,
    keep_dims: Any = None,
) -> Output:
    return shared.norm(x, ord, axis, keepdims or keep_dims)


def _normalize(x: Output, ord: Any = "euclidean", axis: Any = None) -> tuple[Output, Output]:
    """There is no epsilon, so zeros give NaN."""
    length = cast(shared.norm(x, ord, axis, True), x.dtype)
    return x / length, length


def _diag(
    x: Output,
    *,
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Output:
    fill = cast(alike(x, padding_value)[1], x.dtype)
    return x.graph.op("MatrixDiagV3", x, lists(k), num_rows, num_cols, fill, align=align)[0]


def _diag_part(
    x: Output, *, k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT"
) -> Output:
    fill = cast(alike(x, padding_value)[1], x.dtype)
    return x.graph.op("MatrixDiagPartV3", x, lists(k), fill, align=align)[0]


def _ensure_shape(x: Output, shape: Any) -> Output:
    return x.graph.ensure_shape(x, shape)


def _convert(
    value: Any,
    dtype: Any = None,
    *,
    dtype_hint: Any = None,
    preferred_dtype: Any = None,
    layer: Layer,
) -> Output:
    return cast(layer.graph.convert(lists(value)), dtype)


_REDUCTIONS = {
    **{name.lower(): shared.reduction(name) for name in _REDUCING},
    "std": shared.deviation,
    "variance": shared.variance,
    "logsumexp": shared.logsumexp,
    "euclidean_norm": shared.reduction("EuclideanNorm"),
}

FUNCTIONS: dict[str, Function] = {
    **{registry.method_name(name): plain_op(name) for name in _OPS.split()},
    **{name: plain_op(op_type) for name, op_type in _RENAMED.items()},
    **{
        name: row
        for names, row in zip(_PAIRS, map(binary, _PAIRS.values()), strict=True)
        for name in names.split()
    },
    **{f"reduce_{name}": _reducing(function) for name, function in _REDUCTIONS.items()},
    **{name: unary(getattr(elementwise, name)) for name in ("real", "conj")},
    "scalar_mul": lambda scalar, x: op("Mul")(*alike(scalar, x)),
    "reciprocal_no_nan": lambda x: op("DivNoNan")(*alike(1, x)),
    "abs": lambda x: abs(x),
    "imag": lambda x: elementwise.imag(x) if x.dtype.is_complex else x.graph.zeros_like(x),
    "angle": lambda x: elementwise.atan2(FUNCTIONS["imag"](x), elementwise.real(x)),
    "complex": lambda real, imag: real.graph.complex(*alike(real, imag)),
    "truediv": _divide,
    "divide": _divide,
    "__operators__.eq": _compare("Equal"),
    "__operators__.ne": _compare("NotEqual"),
    "clip_by_value": lambda x, clip_value_min, clip_value_max: shared.clip(
        x, clip_value_min, clip_value_max
    ),
    "where": _where,
    "compat.v1.where": _where_by_rows,
    # Types and shapes.
    "cast": lambda x, dtype: cast(x, dtype),
    "saturate_cast": shared.saturate_cast,
    "convert_to_tensor": _convert,
    "shape": lambda x, *, out_type=None: x.graph.shape(x, out_type=out_type or dtypes.int32),
    "size": lambda x, *, out_type=None: x.graph.size(x, out_type=out_type or dtypes.int32),
    "rank": lambda x: x.graph.rank(x),
    "ensure_shape": _ensure_shape,
    # Reductions and products.
    "argmax": _arg("ArgMax"),
    "argmin": _arg("ArgMin"),
    "cumsum": _running("Cumsum"),
    "cumprod": _running("Cumprod"),
    "count_nonzero": _count_nonzero,
    "norm": _norm,
    "normalize": _normalize,
    "l2_normalize": _l2_normalize,
    "matmul": _matmul,
    "matvec": lambda a, b, **options: _matmul(a, alike(a, b)[1][..., None], **options)[..., 0],
    "tensordot": shared.tensordot,
    "einsum": shared.einsum,
    "linalg.diag": _diag,
    "linalg.diag_part": _diag_part,
    "trace": lambda x: x.graph.sum(x.graph.matrix_diag_part(x), -1),
    "sort": _sorting(sorting.sort, None),
    "argsort": _sorting(sorting.argsort, dtypes.int32),
    "top_k": lambda x, k=1, sorted=True, *, index_type="int32": shared.Top(
        *map(cast, x.graph.top_kv2(x, k, sorted=sorted), (None, index_type))
    ),
    # Moving elements.
    "transpose": _transpose,
    "matrix_transpose": lambda a, *, conjugate=False: (a.conj() if conjugate else a).mT,
    "experimental.numpy.swapaxes": numpy_style.swapaxes,
    "expand_dims": lambda x, axis=None, *, dim=None: x.graph.expand_dims(
        x, nest.flatten(either(axis, dim))[0]
    ),
    "squeeze": lambda x, axis=None, *, squeeze_dims=None: shared.squeeze(
        x, either(axis, squeeze_dims)
    ),
    "concat": shared.concatenate,
    "stack": shared.stack,
    "unstack": shared.unstack,
    "split": _split,
    "repeat": lambda x, repeats, axis=None: repeat(x, repeats, axis=axis),
    "roll": lambda x, shift, axis: manipulation.roll(x, shift, axis=axis),
    "pad": lambda x, paddings, mode="CONSTANT", *, constant_values=0: shared.pad(
        x, lists(paddings), mode, constant_values
    ),
    "slice": lambda x, begin, size: x.graph.slice(x, lists(begin), lists(size)),
    "strided_slice": _strided_slice,
    "__operators__.getitem": _get_item,
    "gather": _gather,
    "gather_nd": _gather_nd,
    "embedding_lookup": _look_up,
    "boolean_mask": _boolean_mask,
}
