"""Cases for ops that move, cut, pick and place elements."""

import numpy as np

from tests.graph.gradients.rule_check import case, op

PADS = [[1, 2], [0, 1]]
LAYOUT = [
    op("Reshape", (2, 3, 2), then=[[3, -1]]),
    op("Reshape", (2, 0), then=[[0, 5]]),
    op("Squeeze", (2, 1, 3), squeeze_dims=[1]),
    op("ExpandDims", (2, 3), then=[-1]),
    op("Transpose", (2, 3, 4), then=[np.array([1, 2, 0])]),
    op("ConjugateTranspose", (2, 3, 4), then=[[2, 0, 1]], dtype=complex),
    op("Reverse", (2, 3), then=[[False, True]]),
    op("ReverseV2", (2, 3), then=[[-1]]),
    op("ReverseSequence", (4, 2, 2), then=[np.array([3, 1]), 0], batch_dim=1),
    op("Roll", (3, 4), then=[[1, -3], [0, 1]]),
    op("SpaceToDepth", (1, 4, 2, 2), then=[2]),
    op("DepthToSpace", (1, 2, 1, 8), then=[2]),
    op("SpaceToBatch", (1, 3, 3, 1), then=[PADS, 2]),
    op("BatchToSpace", (4, 3, 2, 1), then=[PADS, 2]),
    op("SpaceToBatchND", (1, 3, 2, 1), then=[[2, 3], PADS]),
    op("BatchToSpaceND", (6, 3, 2, 1), then=[[2, 3], PADS]),
    op("BroadcastTo", (3, 1), then=[[2, 3, 4]]),
    op("Tile", (2, 3), then=[np.array([3, 2])]),
    op("Tile", (2, 1, 2, 1, 2), then=[[1, 2, 2, 3, 1]]),
    case("Fill", lambda g, x: g.fill([2, 3], x), ()),
    op("LinSpace", (), (), then=[4]),
    op("Range", np.array(0.1), np.array(2.0), np.array(0.45)),
    case("OneHot", lambda g, on, off: g.one_hot([2, -1, 0], 4, on, off, axis=0), (), ()),
]

SLICING = [
    case("Concat", lambda g, *xs: g.concat(1, xs), (2, 1), (2, 3)),
    case("ConcatV2", lambda g, *xs: g.concat_v2(xs, -2), (2, 3), (0, 3), (1, 3)),
    case("ConcatV2", lambda g, *xs: g.concat_v2(xs, np.int64(1)), (2, 3), (2, 1)),
    case("Split", lambda g, x: g.split(-1, x, 3)[1:], (2, 6)),
    case("Split", lambda g, x: g.split(0, x, 1), (2, 3)),
    op("SplitV", (2, 6), then=[[1, -1, 2], -1, 3], pick=[1]),
    case("Pack", lambda g, *xs: g.pack(xs, axis=-2), (2, 3), (2, 3)),
    op("Unpack", (2, 3, 2), then=[3], axis=-2, pick=[0, 2]),
    op("Slice", (3, 4), then=[np.array([1, 1]), np.array([-1, 2])]),
    case("StridedSlice", lambda g, x: x[:, None, -1, 1:4], (2, 3, 5)),
    case("StridedSlice", lambda g, x: x[None, ..., 1, ::-2], (2, 3, 5)),
    op("StridedSlice", (4, 3), then=[np.array([1]), np.array([4]), np.array([2])]),
    case(
        "TensorStridedSliceUpdate",
        lambda g, x, value: g.tensor_strided_slice_update(x, [1], [4], [2], value),
        (4, 3),
        (2, 3),
    ),
    op("Pad", (2, 3), then=[np.array(PADS)]),
    case("PadV2", lambda g, x, filler: g.pad_v2(x, PADS, filler), (2, 3), ()),
    *(op("MirrorPad", (3, 3), then=[PADS, mode]) for mode in ("REFLECT", "SYMMETRIC")),
]

PICKS = np.array([[2, 0, 2], [1, 1, 0]])
PLACES = np.array([[1, 0], [0, 2], [1, 0]])


def _scatter(op_type, places):
    return case(op_type, lambda g, x, new: g.op(op_type, x, places, new), (2, 3, 2), (3, 2))


GATHERING = [
    op("Gather", (3, 2), then=[PICKS]),
    *(op("GatherV2", (3, 4, 3), then=[PICKS, axis]) for axis in (0, 1, -1, -3)),
    *(op("GatherV2", (3, 4), then=[1, axis]) for axis in (0, 1)),
    op("GatherV2", (3, 4), then=[np.zeros(0, np.int32), 1]),
    *(op("GatherV2", (2, 3, 4, 3), then=[PICKS, axis], batch_dims=1) for axis in (1, 2, -1)),
    op("GatherV2", (2, 3, 4), then=[PICKS, 2], batch_dims=2),
    op("GatherV2", (2, 3, 4), then=[PICKS, 1], batch_dims=-1),
    op("GatherNd", (2, 3, 2), then=[PLACES]),
    op("TopKV2", (2, 3, 5), then=[2]),
    op("TopKV2", (5,), then=[3]),
    op("NthElement", (2, 5), then=[1], reverse=True),
    case("ScatterNd", lambda g, x: g.scatter_nd(PLACES, x, np.array([2, 3, 2])), (3, 2)),
    *(_scatter(f"TensorScatter{kind}", PLACES) for kind in ("Add", "Sub", "Max", "Min")),
    _scatter("ScatterNdNonAliasingAdd", PLACES),
    _scatter("TensorScatterUpdate", [[1, 0], [0, 2], [1, 1]]),
    case(
        "SparseToDense", lambda g, x, y: g.sparse_to_dense([[0, 1], [1, 2]], [2, 3], x, y), (2,), ()
    ),
    case("SparseToDense", lambda g, x, y: g.sparse_to_dense([0, 2], [4], x, y), (), ()),
    op("DynamicPartition", (2, 3, 2), then=[PICKS.astype(np.int32), 4]),
    case(
        "DynamicStitch", lambda g, *xs: g.dynamic_stitch([[0, 2], [[1, 2]]], xs), (2, 3), (1, 2, 3)
    ),
    case(
        "ParallelDynamicStitch", lambda g, *xs: g.parallel_dynamic_stitch([[0, 2], 1], xs), (2,), ()
    ),
]

_SORTED, _UNSORTED = [0, 0, 2, 2, 2], [[2, -1, 0], [2, 2, 0]]
SEGMENTS = [
    *(op(f"Segment{t}", (5, 2), then=[_SORTED]) for t in ("Sum", "Mean", "Max", "Min", "Prod")),
    *(op(f"UnsortedSegment{t}", (2, 3, 2), then=[_UNSORTED, 4]) for t in ("Sum", "Prod")),
    *(op(f"UnsortedSegment{t}", (4, 2), then=[[1, -1, 0, 1], 2]) for t in ("Max", "Min")),
    op("SegmentProd", np.array([0, 2, 0, 3, 0.0]), then=[_SORTED], order=1),
    *(
        op(f"SparseSegment{t}{suffix}", (4, 2), then=[[3, 0, 0, 1, 3], _SORTED, *count])
        for t in ("Sum", "Mean", "SqrtN")
        for suffix, count in [("", []), ("WithNumSegments", [4])]
    ),
]

_AT, _SIZE = np.array([[0, 1], [0, 2], [2, 0], [2, 2]]), np.array([4, 3])
_SPLITS = np.array([0, 2, 2, 4])


def _sparse(op_type, *more, then=(), at=_AT, **options):
    """A case of an op that takes a sparse tensor, and then more inputs."""
    return case(
        op_type, lambda g, x, *xs: g.op(op_type, at, x, _SIZE, *xs, *then), (4,), *more, **options
    )


SPARSE = [
    _sparse("SparseFillEmptyRows", ()),
    _sparse("SparseReorder", at=_AT[::-1].copy()),
    _sparse("SparseSlice", then=[[0, 1], [3, 2]]),
    _sparse("SparseTensorDenseAdd", (4, 3)),
    _sparse("SparseSoftmax"),
    *(_sparse("SparseReduceSum", then=[axes]) for axes in (-1, [0], [0, 1])),
    *(
        _sparse(f"SparseDenseCwise{kind}", shape, span=(0.5, 2))
        for kind in ("Add", "Mul", "Div")
        for shape in ((4, 1), (3,))
    ),
    case("SparseSplit", lambda g, x: g.op("SparseSplit", 1, _AT, x, _SIZE, 2), (4,)),
    case(
        "SparseConcat",
        lambda g, *xs: g.op("SparseConcat", [_AT, _AT[1:]], xs, [_SIZE, _SIZE], 1),
        (4,),
        (3,),
    ),
    case(
        "SparseAdd",
        lambda g, x, y: g.op("SparseAdd", _AT[1:], x, _SIZE, _AT[:2], y, _SIZE, np.float64(0)),
        (3,),
        (2,),
        order=1,
    ),
    case(
        "RaggedFillEmptyRows",
        lambda g, x, default: g.op("RaggedFillEmptyRows", _AT[:, 0].copy(), x, 4, default),
        (4,),
        (),
    ),
    case("RaggedGather", lambda g, x: g.op("RaggedGather", [_SPLITS], x, [2, 0, 2], 1), (4, 2)),
    case("RaggedTensorToSparse", lambda g, x: g.op("RaggedTensorToSparse", [_SPLITS], x), (4, 2)),
    *(
        case(
            "RaggedTensorToTensor",
            lambda g, x, default, shape=shape: g.op(
                "RaggedTensorToTensor", shape, x, default, [_SPLITS], ["ROW_SPLITS"]
            ),
            (4, 2),
            filler,
        )
        for shape, filler in ((-1, ()), ([4, 1, 2], (2,)))
    ),
]

CASES = LAYOUT + SLICING + GATHERING + SEGMENTS + SPARSE
