"""The part of TFLite's flatbuffer schema that tfc writes or reads.

A table is its fields in the order of their slots. A kind is a `struct` letter, "text", a table's
name, or one of those in a vector, as "[i". A slot that tfc does not use is "_".
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

IDENTIFIER = b"TFL3"
VERSION = 3


class Field(NamedTuple):
    slot: int
    kind: str


def _fields(words: str) -> dict[str, Field]:
    pairs = enumerate(word.partition(":") for word in words.split())
    return {name: Field(slot, kind) for slot, (name, _, kind) in pairs if kind}


_WINDOW = "padding:b stride_w:i stride_h:i"
_DILATION = "dilation_w:i dilation_h:i"
# Each kind of options, with its number in the union.
_OPTIONS = {
    "Conv2D": (1, f"{_WINDOW} activation:b {_DILATION}"),
    "DepthwiseConv2D": (2, f"{_WINDOW} multiplier:i activation:b {_DILATION}"),
    "Pool2D": (5, f"{_WINDOW} width:i height:i activation:b"),
    "FullyConnected": (8, "activation:b _ keep_dims:? asymmetric_inputs:?"),
    "Softmax": (9, "beta:f"),
    "Concatenation": (10, "axis:i"),
    "Add": (11, "activation:b"),
    "ResizeBilinear": (15, "_ _ align_corners:? half_pixel_centers:?"),
    "SpaceToDepth": (19, "block:i"),
    "Mul": (21, "activation:b"),
    "Gather": (23, "axis:i batch_dims:i"),
    "Reducer": (27, "keep_dims:?"),
    "Sub": (28, "activation:b"),
    "Div": (29, "activation:b"),
    "Squeeze": (30, "axes:[i"),
    "StridedSlice": (32, "begin_mask:i end_mask:i"),
    "Split": (35, "count:i"),
    "ArgMax": (40, "output_type:b"),
    "TransposeConv": (49, f"{_WINDOW} activation:b"),
    "Shape": (55, "output_type:b"),
    "ArgMin": (57, "output_type:b"),
    "OneHot": (61, "axis:i"),
    "ResizeNearestNeighbor": (74, "align_corners:? half_pixel_centers:?"),
    "LeakyRelu": (75, "alpha:f"),
    "MirrorPad": (77, "mode:b"),
    "DepthToSpace": (94, "block:i"),
    "BatchMatMul": (101, "adj_x:? adj_y:?"),
    "Cumsum": (102, "exclusive:? reverse:?"),
    "Conv3D": (106, f"padding:b stride_d:i stride_w:i stride_h:i activation:b _ {_DILATION}"),
    "Gelu": (116, "approximate:?"),
}
OPTION_NUMBERS = {name: number for name, (number, _) in _OPTIONS.items()}
TABLES = {
    name: _fields(words)
    for name, words in {
        "Model": "version:I codes:[OperatorCode subgraphs:[SubGraph description:text"
        " buffers:[Buffer _ metadata:[Metadata signatures:[SignatureDef",
        "OperatorCode": "short_code:b custom:text version:i code:i",
        "SubGraph": "tensors:[Tensor inputs:[i outputs:[i operators:[Operator name:text",
        "Tensor": "shape:[i type:b buffer:I name:text quantization:Quantization is_variable:?"
        " sparsity:Opaque shape_signature:[i has_rank:? _ external_buffer:I",
        "Quantization": "_ _ scale:[f zero_point:[q details_type:B _ axis:i",
        "Operator": "code_index:I inputs:[i outputs:[i options_type:B options:Opaque _ _ _"
        " intermediates:[i",
        "Buffer": "data:[B offset:Q size:Q",
        "Metadata": "name:text buffer:I",
        "SignatureDef": "inputs:[TensorMap outputs:[TensorMap key:text _ subgraph:I",
        "TensorMap": "name:text tensor:I",
        "Opaque": "",
        **{name: words for name, (_, words) in _OPTIONS.items()},
    }.items()
}


class Builtin(NamedTuple):
    code: int
    options: str  # The name of a table, or empty.


def _builtins(words: str) -> dict[str, Builtin]:
    parts = (f"{word}:".split(":") for word in words.split())
    return {name: Builtin(int(code), options) for name, code, options, *_ in parts}


BUILTINS = _builtins("""
    ADD:0:Add AVERAGE_POOL_2D:1:Pool2D CONCATENATION:2:Concatenation CONV_2D:3:Conv2D
    DEPTHWISE_CONV_2D:4:DepthwiseConv2D DEPTH_TO_SPACE:5:DepthToSpace FLOOR:8
    FULLY_CONNECTED:9:FullyConnected LOGISTIC:14 MAX_POOL_2D:17:Pool2D MUL:18:Mul RELU:19 RELU6:21
    RESHAPE:22 RESIZE_BILINEAR:23:ResizeBilinear SOFTMAX:25:Softmax SPACE_TO_DEPTH:26:SpaceToDepth
    TANH:28 CUSTOM:32 PAD:34 GATHER:36:Gather BATCH_TO_SPACE_ND:37 SPACE_TO_BATCH_ND:38
    TRANSPOSE:39 MEAN:40:Reducer SUB:41:Sub DIV:42:Div SQUEEZE:43:Squeeze
    STRIDED_SLICE:45:StridedSlice EXP:47 TOPK_V2:48 SPLIT:49:Split LOG_SOFTMAX:50 CAST:53 PRELU:54
    MAXIMUM:55 ARG_MAX:56:ArgMax MINIMUM:57 LESS:58 NEG:59 PADV2:60 GREATER:61 GREATER_EQUAL:62
    LESS_EQUAL:63 SLICE:65 TRANSPOSE_CONV:67:TransposeConv TILE:69 EXPAND_DIMS:70 EQUAL:71
    NOT_EQUAL:72 LOG:73 SUM:74:Reducer SQRT:75 SHAPE:77:Shape POW:78 ARG_MIN:79:ArgMin
    REDUCE_PROD:81:Reducer REDUCE_MAX:82:Reducer LOGICAL_OR:84 ONE_HOT:85:OneHot LOGICAL_AND:86
    LOGICAL_NOT:87 REDUCE_MIN:89:Reducer FLOOR_DIV:90 REDUCE_ANY:91:Reducer SQUARE:92 FILL:94
    FLOOR_MOD:95 RANGE:96 RESIZE_NEAREST_NEIGHBOR:97:ResizeNearestNeighbor LEAKY_RELU:98:LeakyRelu
    SQUARED_DIFFERENCE:99 MIRROR_PAD:100:MirrorPad ABS:101 CEIL:104 REVERSE_V2:105 ELU:111
    ROUND:116 HARD_SWISH:117 IF:118 WHILE:119 SELECT_V2:123 BATCH_MATMUL:126:BatchMatMul
    CUMSUM:128:Cumsum BROADCAST_TO:130 RFFT2D:131 CONV_3D:132:Conv3D IMAG:133 REAL:134
    COMPLEX_ABS:135 REDUCE_ALL:140:Reducer ASSIGN_VARIABLE:144 RANDOM_STANDARD_NORMAL:146
    RANDOM_UNIFORM:148 MULTINOMIAL:149 GELU:150:Gelu
""")
SAME, VALID = 0, 1
ACTIVATIONS = {"RELU": 1, "RELU6": 3}

# By their numbers. NumPy has no plain type for those that begin with "-".
TYPE_NAMES = (
    *("float32", "float16", "int32", "uint8", "int64", "-string", "bool", "int16", "complex64"),
    *("int8", "float64", "complex128", "uint64", "-resource", "-variant", "uint32", "uint16"),
    *("-int4", "-bfloat16", "-int2", "-uint4", "-float8_e4m3fn", "-float8_e5m2"),
)
DTYPES: dict[int, np.dtype[Any]] = {
    number: np.dtype(name) for number, name in enumerate(TYPE_NAMES) if name[0] != "-"
}
TYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
