"""Which engine takes each op, and how; or why none does. Calls and export both ask here."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import cache
from typing import NamedTuple

from tfc.graphdef import kinds
from tfc.graphdef.kinds import Kind
from tfc.passes.lower import arithmetic, arranging, products, resizing
from tfc.passes.lower.arithmetic import plain, reduction, unary
from tfc.passes.lower.fragments import Fragment, Value

LITERT, KERNEL, TENSORFLOW = "litert", "kernel", "tensorflow"
# No ops, but nodes that stand for several.
ACTIVATION, PRELU, RECURRENT = "_Activation", "_PRelu", "_Recurrent"

_FLOAT = ("float32",)
_INDICES = ("int32", "int64")
_NUMBERS = (*_FLOAT, *_INDICES)
_MOST = (*_NUMBERS, "bool")
TYPES = (*_MOST, "uint8", "int8", "int16")


class Row(NamedTuple):
    """`rule` returns the node's outputs, or raises `Unsupported`.

    For an engine other than LiteRT it only has to raise: the stage is given the nodes.
    """

    ops: Container[str]
    types: Sequence[str]  # Of the attribute T, or its like.
    rule: Callable[[Fragment], Value | Sequence[Value]]
    rank: int | None = None  # That the first input must have, which tells one that is unknown.
    engine: str = LITERT


def _plain(types: Sequence[str], **builtins: str) -> list[Row]:
    return [Row({op}, types, plain(kind)) for op, kind in builtins.items()]


def _activation(f: Fragment) -> Value:
    name = f.attribute("name", f.node.op)
    if name == "LeakyRelu":
        return arithmetic.leaky_relu(f, f[0], f.attribute("alpha"))
    return arithmetic.ACTIVATIONS[name](f, f[0])


def _lrn(f: Fragment) -> Sequence[Value]:
    radius, bias, alpha = map(f.attribute, ("depth_radius", "bias", "alpha"))
    f.need(radius >= 0 and bias > 0 and alpha >= 0, "what it divides by may not be positive")
    return ()


ROWS = [
    # Products and windows.
    Row(Kind(r"MatMul"), _FLOAT, products.matrix_product, 2),
    Row(Kind(r"BatchMatMul(V\d)?"), _FLOAT, products.matrix_product),
    Row({"Einsum"}, _FLOAT, products.einsum),
    Row({"Conv2D", "DepthwiseConv2dNative"}, _FLOAT, products.convolution, 4),
    Row({"Conv3D"}, _FLOAT, products.convolution_3d, 5),
    Row({"Conv2DBackpropInput"}, _FLOAT, products.transposed_convolution),
    Row({"MaxPool", "AvgPool"}, _FLOAT, products.pool, 4),
    Row({"MaxPool3D", "AvgPool3D"}, _FLOAT, products.pool, 5),
    Row(kinds.RESIZES_ON_EVERY_DEVICE, TYPES, resizing.resize, 4),
    # Elementwise.
    *_plain(_NUMBERS, Add="ADD", AddV2="ADD", Sub="SUB", Mul="MUL", Neg="NEG"),
    *_plain(_FLOAT, RealDiv="DIV", Div="DIV", SquaredDifference="SQUARED_DIFFERENCE"),
    *_plain(_FLOAT, Abs="ABS", Square="SQUARE", Floor="FLOOR", Ceil="CEIL"),
    *_plain(_FLOAT, Round="ROUND", Rint="ROUND"),
    *_plain(_MOST, Equal="EQUAL", NotEqual="NOT_EQUAL"),
    *_plain(_NUMBERS, Less="LESS", LessEqual="LESS_EQUAL"),
    *_plain(_NUMBERS, Greater="GREATER", GreaterEqual="GREATER_EQUAL"),
    *_plain(TYPES, LogicalAnd="LOGICAL_AND", LogicalOr="LOGICAL_OR", LogicalNot="LOGICAL_NOT"),
    Row(Kind(f"Relu6? LeakyRelu Elu Sigmoid Tanh {ACTIVATION}"), _FLOAT, _activation),
    Row({PRELU}, _FLOAT, plain("PRELU")),
    Row({"Selu"}, _FLOAT, unary(arithmetic.selu)),
    Row({"Softplus"}, _FLOAT, unary(arithmetic.softplus)),
    Row({"Softsign"}, _FLOAT, unary(arithmetic.softsign)),
    Row({"Sqrt"}, _FLOAT, unary(arithmetic.sqrt)),
    Row({"Rsqrt"}, _FLOAT, unary(arithmetic.rsqrt)),
    Row({"Exp"}, _FLOAT, unary(arithmetic.exp)),
    Row({"Log"}, _FLOAT, unary(arithmetic.log)),
    Row({"Log1p"}, _FLOAT, unary(arithmetic.log1p)),
    Row({"Reciprocal", "Inv"}, _FLOAT, lambda f: f.op("DIV", 1, f[0])),
    Row(Kind("FakeQuantWithMinMax(Args|Vars(PerChannel)?)"), _FLOAT, arithmetic.fake_quantization),
    Row({"Pow"}, _FLOAT, arithmetic.power),
    Row({"DivNoNan"}, _FLOAT, arithmetic.divide_or_zero),
    Row({"FloorDiv"}, ("int32",), arithmetic.by_positive("FLOOR_DIV")),
    Row({"FloorMod"}, _INDICES, arithmetic.by_positive("FLOOR_MOD")),
    Row({"Maximum"}, _NUMBERS, arithmetic.maximum),
    Row({"Minimum"}, _NUMBERS, arithmetic.minimum),
    Row({"ClipByValue"}, _NUMBERS, arithmetic.clip),
    Row({"AddN"}, _NUMBERS, arithmetic.add_all),
    Row({"Cast"}, TYPES, arithmetic.cast),
    Row({"Select", "SelectV2"}, _MOST, arithmetic.select),
    Row({"BiasAdd", "BiasAddV1"}, _FLOAT, arithmetic.bias_add),
    # Along axes.
    Row(Kind(r"FusedBatchNorm(V\d)?"), _FLOAT, arithmetic.batch_norm),
    Row({"_LayerNorm"}, _FLOAT, arithmetic.layer_norm),
    Row({"Softmax", "LogSoftmax"}, _FLOAT, arithmetic.softmax),
    Row({"Mean"}, _FLOAT, reduction("MEAN")),
    Row({"Sum"}, _NUMBERS, reduction("SUM")),
    Row({"Prod"}, _NUMBERS, reduction("REDUCE_PROD")),
    Row({"Max"}, _NUMBERS, reduction("REDUCE_MAX")),
    Row({"Min"}, _NUMBERS, reduction("REDUCE_MIN")),
    Row({"All"}, TYPES, reduction("REDUCE_ALL")),
    Row({"Any"}, TYPES, reduction("REDUCE_ANY")),
    Row({"ArgMax", "ArgMin"}, (*_FLOAT, "int32"), arithmetic.arg_extreme),
    Row({"Cumsum"}, _NUMBERS, arithmetic.cumulative_sum),
    # Arranging.
    Row(kinds.COPIES | Kind("PlaceholderWithDefault GuaranteeConst NoOp"), TYPES, arranging.same),
    Row({"EnsureShape"}, TYPES, arranging.ensure_shape),
    Row(kinds.RESHAPES, TYPES, arranging.reshape),
    Row({"Transpose"}, TYPES, arranging.transpose),
    Row({"ConcatV2"}, _MOST, arranging.concat),
    Row({"Pack"}, _MOST, arranging.pack),
    Row({"Unpack"}, TYPES, arranging.unpack),
    Row({"Split", "SplitV"}, TYPES, arranging.split),
    Row({"Slice", "StridedSlice"}, TYPES, arranging.slices),
    Row({"Pad", "PadV2", "MirrorPad"}, _NUMBERS, arranging.pad),
    Row({"ReverseV2"}, TYPES, arranging.reverse),
    Row({"Gather", "GatherV2"}, TYPES, arranging.gather),
    Row({"GatherNd"}, TYPES, arranging.gather_nd),
    Row({"OneHot"}, _NUMBERS, arranging.one_hot),
    Row({"Tile"}, _MOST, arranging.tile),
    Row({"BroadcastTo"}, _MOST, arranging.broadcast_to),
    Row({"Fill", "ZerosLike", "OnesLike"}, _MOST, arranging.fill),
    Row({"Range"}, _INDICES, arranging.count),
    Row({"DepthToSpace", "SpaceToDepth"}, _FLOAT, arranging.blocks, 4),
    Row({"SpaceToBatchND"}, _FLOAT, arranging.space_to_batch),
    Row({"BatchToSpaceND"}, _FLOAT, arranging.batch_to_space),
    Row(kinds.CHECKS, TYPES, arithmetic.assertion),
    # Our own kernels. LiteRT's LRN is wrong beside a large value.
    Row({"LRN"}, _FLOAT, _lrn, 4, KERNEL),
    Row({RECURRENT}, _FLOAT, lambda f: (), 3, KERNEL),
]
_REASONS = [
    (Kind("Sin Cos"), "LiteRT's gives NaN for large angles"),
    (Kind("Erfc?"), "LiteRT has it only within a GELU"),
    (kinds.FRAMING | kinds.WHILES | kinds.BRANCHES, "loops and branches stay in TensorFlow"),
    (kinds.STATEFUL, "it has state or effects"),
]


@cache
def row_of(op: str) -> Row | None:
    """Return the first row for an op."""
    return next((row for row in ROWS if op in row.ops), None)


def why_no_row(op: str) -> str:
    return next((reason for ops, reason in _REASONS if op in ops), "tfc has no LiteRT form of it")
