"""The one table of what an op needs if libtensorflow is to survive it.

`conditions` has the notation. `python -m tools.sweep` finds the ops that want a row.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from tfc.capi.loader import library_version, version_tuple
from tfc.graphdef import kinds, limits
from tfc.graphdef.kinds import Kind
from tfc.handles.shapes import MAX_RANK


class Check(NamedTuple):
    """Conditions that a kind of op must meet. A `guarded` one is also checked in each run.

    An op whose row has no conditions is always refused.
    """

    ops: Kind
    conditions: tuple[str, ...]
    guarded: bool = True
    says: str = ""  # Braces hold expressions.


def _kernel(ops: str, *conditions: str) -> Check:
    """The kernel would crash."""
    return Check(Kind(ops), conditions)


def _static(ops: str | Kind, says: str, *conditions: str) -> Check:
    """Shape inference or the executor would crash, on what is known before any run."""
    return Check(Kind(ops) if isinstance(ops, str) else ops, conditions, False, says)


def _ranks(**ranks: int) -> list[str]:
    return [f"rank({name}) == {rank}" for name, rank in ranks.items()]


def _single(names: str) -> list[str]:
    return [f"size({name}) == 1" for name in names.split()]


def _same_images(images: str, shape: str, channels: str) -> str:
    return f"dim({images}, 0) == {shape}[0] and dim({images}, {channels}) == {shape}[{channels}]"


_TOO_MANY_AXES = "has a shape with too many axes"
_UPDATES = "(Update|Add|Sub|Mul|Div|Min|Max)"
_ROWS = (
    _static(
        kinds.ENTERS | kinds.WHILES,
        "runs an impossible number of iterations in parallel",
        f"0 < parallel_iterations <= {limits.ARRAY_LENGTH}",
    ),
    _static("TensorArrayV[23]", "reserves too many tensors", f"size[0] <= {limits.ARRAY_LENGTH}"),
    _static(
        "TensorListReserve",
        "reserves too many tensors",
        f"num_elements[0] <= {limits.ARRAY_LENGTH}",
    ),
    _static(
        "GatherV2",
        "has too many batch dimensions, of which there can be at most {rank(indices)} here",
        "batch_dims == 0 or -rank(indices) <= batch_dims <= rank(indices)",
    ),
    _static(
        "GatherV2",
        "has more batch dimensions than its inputs allow",
        f"-{MAX_RANK} <= batch_dims <= {MAX_RANK}",
        "batch_dims <= 0 or axis[0] < 0 or axis[0] >= batch_dims",
    ),
    _static("SplitV", "has sizes that are not a vector", "rank(size_splits) == 1"),
    _static("FakeQuantWithMinMaxVarsPerChannelGradient", "has no channels", "rank(inputs) > 0"),
    # The graph optimiser makes a tensor of the shape that such a constant gives.
    _static(
        r"Stateless\w*(Random|Truncated)(?!Get)\w+ StridedSliceGrad ScatterNd RaggedTensorToTensor"
        r" ParameterizedTruncatedNormal RandomUniformInt RandomGamma RandomPoisson(V2)?"
        r" Stateful(Random|Standard|Truncated|Uniform)\w*",
        _TOO_MANY_AXES,
        f"size(shape) <= {MAX_RANK}",
    ),
    _static(
        "TensorList(Gather|GetItem|Stack|PopBack|ConcatV2)",
        _TOO_MANY_AXES,
        f"size(element_shape) <= {MAX_RANK}",
    ),
    _static("SparseToDense", _TOO_MANY_AXES, f"size(output_shape) <= {MAX_RANK}"),
    # Convolution, pooling and normalisation.
    _kernel("Conv", "rank(filter) == rank(input) - batch_dims + 1"),
    _kernel(
        "(Conv2D|DepthwiseConv2dNative)BackpropInput",
        *_ranks(input_sizes=1, filter=4),
        "size(input_sizes) <= 4",
    ),
    _kernel("Conv3DBackpropInputV2", *_ranks(input_sizes=1, filter=5), "size(input_sizes) <= 5"),
    _kernel(
        "AvgPoolGrad", _same_images("grad", "orig_input_shape", "3 if data_format == 'NHWC' else 1")
    ),
    _kernel("FractionalAvgPoolGrad", _same_images("out_backprop", "orig_input_tensor_shape", "3")),
    _kernel("MaxPoolGradV2", "all(ksize > 0)"),
    _kernel("LRNGrad", *_ranks(output_image=4)),
    _kernel(
        "LSTMBlockCell(Grad)?", *_ranks(x=2, cs_prev=2, h_prev=2, w=2, wci=1, wcf=1, wco=1, b=1)
    ),
    _kernel("LSTMBlockCellGrad", *_ranks(i=2, cs=2, f=2, o=2, ci=2, co=2, cs_grad=2, h_grad=2)),
    _kernel(
        "BlockLSTMGrad(V2)?",
        *_ranks(x=3, cs_prev=2, w=2, i=3),
        "seq_len_max[0] <= dim(x, 0)",
        "same_shape(i, cs, f, o, ci, co, h, cs_grad, h_grad)",
        "dim(i, 0) == dim(x, 0) and dim(i, 1) == dim(x, 1) and dim(i, 2) == dim(cs_prev, 1)",
        "dim(w, 0) == dim(x, 2) + dim(i, 2) and dim(w, 1) == 4 * dim(i, 2)",
    ),
    # Images, signals and parsing.
    _kernel("CombinedNonMaxSuppression", *_ranks(boxes=4, scores=3)),
    _kernel("I?RFFT([23]D)?", "all(fft_length > 0) or size(input) == 0"),
    _kernel("CropAndResizeGrad(Image|Boxes)", *_ranks(boxes=2, box_ind=1)),
    _kernel("CTCLoss", "dim(inputs, 2) != 0"),
    _kernel("ParseSingleSequenceExample", *_single("debug_name")),
    # Linear algebra. The kernel takes square roots until it nears the identity, which 0 never does.
    _kernel("MatrixLogarithm", "dim(input, -1) < 3 or invertible(input)"),
    # Variables.
    _kernel("(Resource)?ApplyAdadelta", "same_shape(var, accum_update)"),
    _kernel("ResourceApplyAdamWithAmsgrad", "same_shape(var, vhat)"),
    _kernel("(Resource)?Apply(Add|Power)Sign", *_single("sign_decay")),
    _kernel(r"(Resource)?ScatterNd\w+", "rank(indices) > 0"),
    _kernel(f"Scatter{_UPDATES}", "dim(ref, 0) != 0 or size(indices) == 0"),
    _kernel(f"ResourceScatter{_UPDATES}", "dim(resource, 0) != 0 or size(indices) == 0"),
    _kernel("RngReadAndSkip", "size(resource) <= 3"),
    # Quantised layers.
    _static(
        "QuantizedConv2DWithBiasSumAndRelu",
        "has no kernel that works; use QuantizedConv2DWithBiasSumAndReluAndRequantize",
    ),
    _kernel("QuantizedConcatV2", "axis[0] < rank(values)"),
    _kernel("RequantizePerChannel", "size(input) > 0"),
    _kernel("QuantizedInstanceNorm", *_ranks(x=4), "size(x) > 0"),
    _kernel("RequantizePerChannel", *_single("requested_output_min requested_output_max")),
    _kernel(
        r"QuantizedMatMulWithBias\w*",
        *_ranks(a=2, b=2),
        *_single("min_a max_a"),
        "size(min_b) == size(max_b)",
        "size(min_b) == 1 or size(min_b) == dim(b, 0 if transpose_b else 1)",
    ),
    _kernel(
        r"Quantized(Conv2D\w+|DepthwiseConv2D\w*)",
        *_ranks(input=4, filter=4),
        *_single("min_input max_input"),
        "size(min_filter) == size(max_filter) > 0",
    ),
    _kernel(r"Quantized\w*Conv2DWithBias\w*", *_ranks(bias=1)),
    _kernel(r"Quantized\w+Requantize", *_single("min_freezed_output max_freezed_output")),
    _kernel(r"Quantized\w+Sum\w+Requantize", *_single("min_summand max_summand")),
    _kernel(
        r"Quantized\w+Sum\w+",
        "size(summand) > 0 or size(input) == 0",
        "rank(summand) == 4",
        "dim(summand, 0) == dim(input, 0) and dim(summand, 3) == dim(filter, 3)",
    ),
    # Input pipelines.
    _kernel("MultiDeviceIteratorInit", *_single("max_buffer_size")),
    _kernel("MultiDeviceIteratorGetNextFromShard", *_single("shard_num incarnation_id")),
    # Lists, and sparse and ragged tensors.
    _kernel("TensorListGetItem", *_single("index")),
    _kernel("SparseMatrixMatMul", "rows(a, T) > 0"),
    _kernel("RaggedGather", "OUTPUT_RAGGED_RANK == PARAMS_RAGGED_RANK + rank(indices) - 1"),
)


# What later libraries check by themselves, so that their graphs are spared these guards.
_FIXED_BY = (2, 22)
_OLDER_ROWS = (
    # oneDNN's kernels read axes that they have not counted.
    _kernel("Conv2D DepthwiseConv2dNative", *_ranks(input=4, filter=4)),
    _kernel("Conv3D", *_ranks(input=5, filter=5)),
    _kernel("MaxPool3D", *_ranks(input=5)),
    _kernel("AvgPoolGrad", *_ranks(orig_input_shape=1, grad=4), "size(orig_input_shape) == 4"),
    _kernel("AvgPool3DGrad", *_ranks(orig_input_shape=1, grad=5), "size(orig_input_shape) == 5"),
    _kernel(
        "(Conv2D|DepthwiseConv2dNative)BackpropFilter",
        *_ranks(input=4, out_backprop=4),
        "size(filter_sizes) == 4",
    ),
    _kernel("Conv3DBackpropFilterV2", *_ranks(input=5, out_backprop=5), "size(filter_sizes) == 5"),
    _kernel(
        "(Conv2D|DepthwiseConv2dNative)BackpropInput",
        *_ranks(out_backprop=4),
        "size(input_sizes) == 2 or size(input_sizes) == 4",
    ),
    _kernel("Conv3DBackpropInputV2", *_ranks(out_backprop=5), "size(input_sizes) == 5"),
    _kernel("ConjugateTranspose", "rank(x) > 0"),
    _kernel("BlockLSTM(V2)?", "seq_len_max[0] <= dim(x, 0)"),
    _kernel("Conv2DBackpropFilter", *(f"dim(input, {axis}) != 0" for axis in (1, 2, 3))),
    _kernel(
        "CTCLoss",
        "dim(labels_indices, 0) == size(labels_values) and dim(labels_indices, 1) == 2",
        # The blank may pad a sequence of labels, but not start it.
        "labels_values[0] < dim(inputs, 2) - 1",
        "all((labels_indices[2::2] - labels_indices[:-2:2])"
        " * (labels_values[1:] + 2 - dim(inputs, 2)) <= 0)",
    ),
    _kernel("Dilation2DBackprop(Filter|Input)", *_ranks(out_backprop=4)),
    _kernel("DrawBoundingBoxes(V2)?", *_ranks(images=4, boxes=3)),
    _kernel("FakeQuantWithMinMaxVarsPerChannel", "rank(inputs) > 0"),
    _kernel("MatrixDiagV[23]", "size(k) < 2 or k[0] == k[1] or rank(diagonal) > 1"),
    _kernel(
        "MaxPoolGradWithArgmax",
        "all(argmax >= 0)",
        "all(argmax * (1 if include_batch_in_index else dim(input, 0)) < size(input))",
    ),
    _kernel(
        "QuantizeAndDequantizeV3",
        "axis != -1 or range_given == False or size(input_min) == size(input_max) == 1",
    ),
    _kernel(
        "QuantizedConv2D",
        "size(input) > 0",
        "size(filter) > 0",
        "padding != 'VALID' or dim(input, 1) >= dim(filter, 0)",
        "padding != 'VALID' or dim(input, 2) >= dim(filter, 1)",
    ),
    _kernel("RaggedGather", "params_nested_splits[-1] < size(next_params_nested_splits)"),
    _kernel(r"ScatterNd TensorScatter\w+", "rank(updates) >= rank(indices) - 1"),
    _kernel("SoftmaxCrossEntropyWithLogits", "dim(features, -1) != 0", "dim(labels, -1) != 0"),
    _kernel(r"(Resource)?SparseApply\w+", "rank(grad) > 0", "rank(grad) == rank(var)"),
    _kernel("SparseBincount", "size(dense_shape) > 0"),
    _kernel("SparseConcat", f"size(shapes) <= {MAX_RANK}"),
    _kernel("TfLiteSubgraphExecute", *_single("subgraph_key")),
    _kernel("UnicodeEncode", *_ranks(input_values=1, input_splits=1)),
)


def rows() -> tuple[Check, ...]:
    """Return the rows that this libtensorflow needs."""
    return _ROWS if version_tuple(library_version()) >= _FIXED_BY else _ROWS + _OLDER_ROWS


@cache
def checks_of(op_type: str) -> tuple[Check, ...]:
    """Return the rows for an op type; most have none."""
    return tuple(check for check in rows() if op_type in check.ops)
