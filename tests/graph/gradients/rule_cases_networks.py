"""Cases for the layers of networks, and for image ops."""

import numpy as np

from tests.graph.gradients.rule_check import case, op

F = np.float32
BOTH = (False, True)
LINEAR = {"dtype": F, "step": 0.25}  # A long step is exact here, and drowns the rounding.
KNOWN_CHANNELS = ("static", "unknown batch")


def _ctc(g, logits):
    return g.ctc_loss(logits, np.array([[0, 0], [0, 1], [1, 0]]), [0, 1, 1], [4, 3]).loss


ACTIVATIONS = [
    *(
        op(t, (3, 4), span=(-8, 8))
        for t in ("Relu", "Relu6", "Elu", "Selu", "Softplus", "Softsign")
    ),
    *(op("LeakyRelu", (6,), alpha=alpha) for alpha in (0.3, -0.5, 2.0)),
    *(op(t, (2, 3, 4)) for t in ("Softmax", "LogSoftmax", "L2Loss")),
    op("BiasAdd", (2, 3, 4), (4,)),
    op("BiasAdd", (2, 3, 4, 2), (3,), data_format="NCHW"),
    op("BiasAddV1", (2, 3), (3,)),
    op("SoftmaxCrossEntropyWithLogits", (3, 4), (3, 4), pick=[0]),
    op("SoftmaxCrossEntropyWithLogits", (3, 4), (1, 4)),
    op("SoftmaxCrossEntropyWithLogits", (1, 4), (3, 1)),
    op("SparseSoftmaxCrossEntropyWithLogits", (3, 4), then=[[3, 0, 1]], pick=[0]),
    op("SparseSoftmaxCrossEntropyWithLogits", (3, 4), then=[[3, 0, 1]], pick=[1]),
    case("CTCLoss", _ctc, (4, 2, 3), order=1, dtype=F),
]

_EXPLICIT = [0, 0, 2, 1, 0, 3, 0, 0]


def conv(op_type, image, kernel, strides, padding, **options):
    if padding == "EXPLICIT":
        options.setdefault("explicit_paddings", _EXPLICIT)
    return op(op_type, image, kernel, then=[[1, *strides, 1], padding], **options)


def transposed(op_type, sizes, kernel, result, strides, padding, **options):
    def build(g, kernel, result):
        return g.op(op_type, sizes, kernel, result, [1, *strides, 1], padding, **options)

    return case(op_type, build, kernel, result)


_PADDINGS = ("SAME", "VALID", "EXPLICIT")
CONVOLUTIONS = [
    *(
        conv(
            "Conv2D", (2, 7, 8, 2), (3, 2, 2, 3), strides, padding, dilations=[1, *rates, 1], **how
        )
        for padding in _PADDINGS
        for strides, rates in [((2, 1), (1, 1)), ((1, 1), (2, 3)), ((2, 3), (3, 2))]
        for how in ({}, LINEAR)
    ),
    *(
        conv("Conv2D", (2, 5, 6, 4), kernel, strides, "SAME", views=KNOWN_CHANNELS, **how)
        for kernel, strides, how in [
            ((2, 3, 2, 6), (1, 2), {}),
            ((2, 3, 1, 8), (2, 2), {}),
            ((2, 3, 1, 4), (2, 1), LINEAR),
            ((2, 2, 2, 4), (1, 1), {"dilations": [1, 2, 2, 1]}),
        ]
    ),
    *(conv("DepthwiseConv2dNative", (2, 5, 6, 2), (3, 2, 2, 2), (2, 2), p) for p in _PADDINGS),
    *(conv("Conv3D", (2, 4, 3, 5, 2), (2, 2, 3, 2, 3), (2, 1, 2), p) for p in _PADDINGS[:2]),
    transposed("Conv2DBackpropInput", [2, 6, 5, 2], (3, 2, 2, 3), (2, 3, 3, 3), (2, 2), "SAME"),
    transposed(
        "Conv3DBackpropInputV2",
        [1, 4, 3, 4, 2],
        (2, 2, 2, 2, 3),
        (1, 2, 2, 2, 3),
        (2, 1, 2),
        "VALID",
    ),
    op("Dilation2D", (1, 5, 5, 2), (2, 2, 2), then=[[1, 2, 1, 1], [1, 1, 2, 1], "SAME"], order=1),
]

_WINDOW, _CUBE = ([1, 3, 2, 1], [1, 2, 1, 1]), ([1, 2, 3, 2, 1], [1, 2, 1, 2, 1])


def _unpooled(g, x, dy):
    window = [1, 2, 2, 2, 1], [1, 2, 2, 2, 1], "VALID"
    return g.max_pool3d_grad(x, g.max_pool3d(x, *window), dy, *window)


POOLING = [
    *(
        op(t, (2, 5, 4, 2), then=[*_WINDOW, padding], order=3)
        for t in ("MaxPool", "MaxPoolV2", "AvgPool")
        for padding in _PADDINGS[:2]
    ),
    op(
        "MaxPool",
        (2, 5, 4, 2),
        then=[*_WINDOW, "EXPLICIT"],
        explicit_paddings=[0, 0, 2, 1, 0, 1, 0, 0],
    ),
    op("MaxPool", (2, 2, 2, 4), then=[[1, 1, 1, 2], [1, 1, 1, 2], "VALID"]),
    op("MaxPool3D", (1, 3, 4, 3, 2), then=[*_CUBE, "SAME"], dtype=F, order=3),
    op("MaxPool3D", (2, 5, 4, 3, 2), then=[[1, 3, 2, 2, 1], [1, 1, 2, 1, 1], "VALID"], dtype=F),
    case("MaxPool3DGrad", _unpooled, (1, 2, 2, 2, 2), (1, 1, 1, 1, 2), dtype=F),
    op("AvgPool3D", (1, 3, 4, 3, 2), then=[*_CUBE, "SAME"], **LINEAR),
    *(
        op("MaxPoolWithArgmax", (2, 5, 4, 2), then=[*_WINDOW, "SAME"], include_batch_in_index=b)
        for b in BOTH
    ),
    *(
        op(
            t,
            (1, 6, 5, 2),
            then=[[1, 1.5, 1.4, 1]],
            overlapping=True,
            deterministic=True,
            seed=1,
            order=1,
        )
        for t in ("FractionalMaxPool", "FractionalAvgPool")
    ),
]


def batch_norm(version, shape, data_format, pick, **options):
    channels = (shape[data_format.index("C")],)
    inputs = shape, channels, channels, channels, np.linspace(0.5, 2, *channels)
    options.update(epsilon=0.05, data_format=data_format, pick=pick, dtype=F, step=5e-3)
    return op(f"FusedBatchNorm{version}", *inputs, **options)


_LAYOUTS = [((2, 3, 2, 3), "NHWC"), ((2, 3, 2, 2), "NCHW"), ((2, 3, 2, 1, 2), "NCDHW")]
NORMALIZATION = [
    *(batch_norm(v, *_LAYOUTS[0], [0], is_training=t) for v in ("", "V2") for t in BOTH),
    *(batch_norm("V3", *layout, [0], is_training=t) for layout in _LAYOUTS for t in BOTH),
    batch_norm("V3", *_LAYOUTS[0], [0, 1, 2], is_training=False),
    batch_norm("V3", *_LAYOUTS[1], [0, 1, 2], exponential_avg_factor=0.3),
    batch_norm("V3", *_LAYOUTS[0], [1, 2]),
    op(
        "FusedBatchNormGradV2",
        *[(2, 2, 1, 3)] * 2,
        *[(3,)] * 3,
        is_training=False,
        pick=[0, 1, 2],
        dtype=F,
        span=(0.5, 2),
    ),
    op("LRN", (1, 2, 2, 6), depth_radius=2, bias=2.0, alpha=0.7, beta=0.8, dtype=F),
    op("LRN", (1, 2, 1, 3), dtype=F),
]

_GRIDS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
_BOXES = np.array([[0.11, 0.23, 0.83, 0.94], [0.9, -0.21, 0.13, 0.7]])
_SCALED = [[4, 7], [0.7, 1.6], [0.4, -0.3]]
IMAGES = [
    *(
        op(f"Resize{method}", (2, 5, 4, 2), then=[[3, 7]], **grid, **LINEAR)
        for method in ("Bilinear", "Bicubic", "NearestNeighbor")
        for grid in _GRIDS
    ),
    *(op(f"Resize{t}", (1, 2, 3, 1), then=[[4, 5]], step=0.25) for t in ("Bilinear", "Bicubic")),
    *(op("ResizeArea", (2, 5, 4, 2), then=[[3, 7]], **grid, **LINEAR) for grid in _GRIDS[:2]),
    *(
        op("ScaleAndTranslate", (2, 6, 4, 2), then=_SCALED, kernel_type=k, antialias=a, **LINEAR)
        for k, a in [("lanczos3", True), ("triangle", False), ("keyscubic", True), ("box", False)]
    ),
    op("CropAndResize", (2, 5, 4, 2), _BOXES, then=[[1, 0], [3, 2]], dtype=F, order=1),
    *(
        op("CropAndResize", (2, 5, 4, 2), then=[_BOXES, [1, 0], [3, 2]], method=m, **LINEAR)
        for m in ("bilinear", "nearest")
    ),
    op("AdjustContrastv2", (2, 3, 2, 3), (), dtype=F),
    op("ExtractImagePatches", (2, 6, 5, 2), then=[*_WINDOW, [1, 2, 2, 1], "SAME"]),
    op("ExtractVolumePatches", (1, 3, 4, 3, 2), then=[*_CUBE, "VALID"], views=KNOWN_CHANNELS),
]

_WARPS = np.float32([[0.9, 0.3, -0.7, -0.2, 1.2, 0.4, 0.02, -0.03], [-1, 0, 3.2, 0, 0.6, -1, 0, 0]])
IMAGES += [
    op(
        "ImageProjectiveTransformV2",
        (2, 4, 5, 2),
        then=[_WARPS[:1], [5, 3], "BILINEAR"],
        dtype=F,
    ),
    *(
        case(
            "ImageProjectiveTransformV3",
            lambda g, x, fill, how=how, mode=mode: g.op(
                "ImageProjectiveTransformV3", x, _WARPS, [5, 6], fill, how, fill_mode=mode
            ),
            (2, 4, 5, 2),
            (),
            dtype=F,
            views=("static", "unknown rank"),
        )
        for how in ("NEAREST", "BILINEAR")
        for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
    ),
]

_LSTM = (2, 3), (2, 3), (5, 12), (3,), (3,), (3,), (12,)
_ONCE = {"dtype": F, "order": 1}


def _block_lstm(op_type, steps, **options):
    def build(g, *xs):
        outputs = g.op(op_type, steps, *xs, **options)
        return outputs[1], outputs[6]

    return case(op_type, build, (4, 2, 2), *_LSTM, **_ONCE)


RECURRENT = [
    _block_lstm("BlockLSTM", 4),
    _block_lstm("BlockLSTM", 3, use_peephole=True, forget_bias=0.5, cell_clip=0.5),
    _block_lstm("BlockLSTMV2", 4, use_peephole=True),
    _block_lstm("BlockLSTMV2", 2, cell_clip=0.5),
    op("LSTMBlockCell", (2, 2), *_LSTM, pick=[1, 6], use_peephole=True, cell_clip=0.5, **_ONCE),
    op("LSTMBlockCell", (2, 2), *_LSTM, pick=[6], **_ONCE),
    op("GRUBlockCell", (2, 2), (2, 3), (5, 6), (5, 3), (6,), (3,), pick=[3], **_ONCE),
]

CASES = ACTIVATIONS + CONVOLUTIONS + POOLING + NORMALIZATION + IMAGES + RECURRENT
