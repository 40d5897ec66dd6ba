"""Each row of the table against libtensorflow's kernel: any size, empty, with odd numbers."""

import itertools

import numpy as np
import pytest

import tfc
from tests.passes.lower.staging import Staged, compare, needs_litert
from tests.support import evaluate
from tfc.passes.lower.arithmetic import LARGEST

pytestmark = needs_litert

ODD = np.array([np.nan, np.inf, -np.inf, 0, 1e30, -1e30], np.float32)
SIZES = np.geomspace(1.2e-38, 3.4e38, 3000), np.linspace(0, 110, 3001)
SWEEP = np.concatenate([ODD, [88.5, 3.4028235e38], *SIZES, *(-x for x in SIZES)], dtype=np.float32)


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def size(g, x, axis):
    return g.gather_v2(g.shape(x), axis, 0)


PLAIN = (
    "neg abs square floor ceil round rint relu relu6 elu selu tanh sigmoid softplus softsign sqrt"
    " rsqrt exp log log1p reciprocal inv"
)
UNARY = {
    **dict.fromkeys(PLAIN.split()),
    "leaky_relu": None,
    "leaky_relu steep": lambda g, x: g.leaky_relu(x, alpha=-2.0),
    "leaky_relu flat": lambda g, x: g.leaky_relu(x, alpha=0.0),
    "maximum": lambda g, x: g.maximum(1e-12, x),
    "minimum": lambda g, x: g.minimum(x, 3.0),
    "maximum of infinity": lambda g, x: g.maximum(x, -np.inf),
    "clip": lambda g, x: g.clip_by_value(x, -1.0, 2.0),
    "clip crossed": lambda g, x: g.clip_by_value(x, 2.0, 1.0),
    "cube": lambda g, x: g.pow(x, 3.0),
    "power": lambda g, x: g.pow(x, 0.75),
    "power of two": lambda g, x: g.pow(2.0, x),
    "swish": lambda g, x: x * g.sigmoid(x),
    "mish": lambda g, x: x * g.tanh(g.softplus(x)),
    "to bool": lambda g, x: g.cast(x, tfc.bool),
}


@pytest.mark.parametrize("name", UNARY)
def test_an_elementwise_op_over_all_of_float32(name):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None])
    y = UNARY[name](g, x) if UNARY[name] else getattr(g, name)(x)
    staged = Staged(g, [x], [y], simplify=False)
    assert staged.engines == ["litert"]
    with tfc.Session(g) as session:
        for values in (SWEEP, SWEEP[:3], SWEEP[:0]):
            wanted = session.run(y, {x: values})
            # TensorFlow's own Elu and Selu cancel near zero, and its smallest results are rough.
            floor = 3e-7 if name in ("elu", "selu") else 1e-35
            np.testing.assert_allclose(staged(values)[0], wanted, 2e-5, floor)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda g, x: 0.5 * x * (1.0 + g.erf(x / 2**0.5)),
        lambda g, x: 0.5 * x * g.erfc(-x * 0.5**0.5),
        lambda g, x: 0.5 * x * (1.0 + g.tanh(0.7978845608 * (x + 0.044715 * x**3))),
        lambda g, x: x * (g.relu6(x + 3.0) * (1 / 6)),
    ],
)
def test_an_activation_of_several_ops_is_one_kernel(spelling):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None])
    y = spelling(g, x)
    staged = Staged(g, [x], [y])
    with tfc.Session(g) as session:
        np.testing.assert_allclose(staged(SWEEP)[0], session.run(y, {x: SWEEP}), 1e-5, 2e-6)
    assert len(staged.kernels_run(SWEEP)) <= 10 and staged.engines == ["litert"]


@pytest.mark.parametrize("seed", range(12))
def test_fake_quantisation_is_the_same_to_the_bit(seed):
    g, rng = tfc.Graph(), np.random.default_rng(seed)
    x = g.placeholder(tfc.float32, [None, 3])
    low = rng.uniform(-6, 1, 3).astype("f")
    high = low + rng.uniform(0.1, 9, 3).astype("f")
    attrs = {"num_bits": int(rng.choice([4, 8, 16])), "narrow_range": bool(seed % 2)}
    outputs = [
        g.fake_quant_with_min_max_args(x, min=low[0], max=high[0], **attrs),
        g.fake_quant_with_min_max_vars(x, low[0], high[0], **attrs),
        g.fake_quant_with_min_max_vars_per_channel(x, low, high, **attrs),
    ]
    values = np.concatenate([ODD.repeat(3), rng.uniform(-7, 11, 300_000)], dtype="f").reshape(-1, 3)
    staged = Staged(g, [x], outputs)
    assert staged.engines == ["litert"]
    for pair in zip(staged(values), evaluate(outputs, {x: values}), strict=True):
        np.testing.assert_array_equal(*pair)


BINARY = (
    "add add_v2 sub mul real_div div div_no_nan squared_difference maximum minimum pow equal"
    " not_equal less less_equal greater greater_equal"
)


@pytest.mark.parametrize("name", BINARY.split())
def test_a_binary_op_on_each_pair_of_odd_numbers(name):
    g = tfc.Graph()
    x, y = (g.placeholder(tfc.float32, [None, None]) for _ in range(2))
    values = np.concatenate([ODD, [-2, 0.5, 3]], dtype=np.float32)
    a, b = np.broadcast_arrays(values[:, None], values[None])
    feeds = [(a, b), (a[:, :1], b[:1]), (a, b[:1, :1]), (a[:1, :1], b), (a[:0], b[:1]), (a, b[:2])]
    outputs = [getattr(g, name)(*pair) for pair in ((x, y), (x, values[1:2]), (b[:1], x))]
    assert compare([x, y], outputs, feeds, simplify=False, elementwise=True).engines == ["litert"]


def conv(size=3, stride=1, padding="SAME", depth=4, count=6, **attrs):
    strides = [1, *np.broadcast_to(stride, 2), 1]
    return lambda g, x: g.conv2d(
        x, weights(*np.broadcast_to(size, 2), depth, count), strides, padding, **attrs
    )


def depthwise(size=3, stride=1, padding="SAME", count=1, **attrs):
    strides = [1, stride, stride, 1]
    return lambda g, x: g.depthwise_conv2d_native(
        x, weights(size, size, 4, count), strides, padding, **attrs
    )


def deconv(span, stride, padding):
    def build(g, x):
        extra = 0 if padding == "SAME" else max(span - stride, 0)
        shape = g.pack([size(g, x, 0), *(size(g, x, i) * stride + extra for i in (1, 2)), 3])
        return g.conv2d_backprop_input(
            shape, weights(span, span, 3, 4), x, [1, stride, stride, 1], padding
        )

    return build


def pool(op, span, stride, padding, **attrs):
    axes = 3 if "3d" in op else 2
    return lambda g, x: getattr(g, op)(
        x, [1, *[span] * axes, 1], [1, *[stride] * axes, 1], padding, **attrs
    )


def through_blocks(inner):
    def build(g, x):
        extra = [(-size(g, x, axis)) % 2 for axis in (1, 2)]
        pads, crops = (g.pack([g.pack([n, n + e]) for e in extra]) for n in (2, 0))
        return g.batch_to_space_nd(inner(g, g.space_to_batch_nd(x, [2, 2], pads)), [2, 2], crops)

    return build


def einsum(equation, other=None):
    return lambda g, x: g.einsum([x, x * 2.0 if other is None else weights(*other)], equation)


EXPLICIT = {"explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]}
CENTRES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
# Each takes an image of any batch, height and width, with four channels.
ON_IMAGES = {
    "conv": conv(),
    "conv strided": conv((2, 3), (2, 3)),
    "conv valid": conv(2, 2, "VALID"),
    "conv pointwise": conv(1),
    "conv dilated": conv(dilations=[1, 2, 3, 1]),
    "conv explicit": conv(3, 2, "EXPLICIT", **EXPLICIT),
    "conv grouped": conv(depth=2),
    "conv a group each": conv(depth=1, count=8),
    "depthwise": depthwise(),
    "depthwise strided": depthwise(5, 2, count=2),
    "depthwise explicit": depthwise(3, 1, "EXPLICIT", **EXPLICIT),
    "depthwise through blocks": through_blocks(depthwise(padding="VALID")),
    "pool through blocks": through_blocks(pool("avg_pool", 3, 1, "VALID")),
    **{
        f"deconv {x}": deconv(*x)
        for x in [(3, 2, "SAME"), (4, 2, "SAME"), (2, 2, "VALID"), (3, 1, "VALID"), (3, 2, "VALID")]
    },
    **{
        f"{op} {x}": pool(op, *x)
        for op in ("max_pool", "avg_pool")
        for x in [(3, 2, "SAME"), (2, 2, "VALID"), (1, 2, "VALID"), (2, 1, "SAME"), (6, 1, "SAME")]
    },
    "max_pool explicit": pool("max_pool", 3, 2, "EXPLICIT", **EXPLICIT),
    **{f"bilinear {x}": lambda g, y, x=x: g.resize_bilinear(y, [7, 4], **x) for x in CENTRES},
    **{
        f"nearest {x}": lambda g, y, x=x: g.resize_nearest_neighbor(y, [7, 4], **x) for x in CENTRES
    },
    "bilinear twice": lambda g, x: g.resize_bilinear(
        x, g.shape(x)[1:3] * 2, half_pixel_centers=True
    ),
    "nearest thrice": lambda g, x: g.resize_nearest_neighbor(x, g.shape(x)[1:3] * 3),
    "depth_to_space": lambda g, x: g.depth_to_space(x, 2),
    "space_to_depth": lambda g, x: g.space_to_depth(x, 2),
    "bias": lambda g, x: g.bias_add(x, weights(4)),
    "bias first": lambda g, x: g.bias_add(x, weights(5), data_format="NCHW"),
    "batch norm": lambda g, x: g.fused_batch_norm_v3(x, *np.abs(weights(4, 4)), is_training=False)[
        0
    ],
    "softmax": lambda g, x: g.softmax(x),
    "log_softmax": lambda g, x: g.log_softmax(x),
    **{
        f"{op} {axes}": lambda g, x, op=op, axes=axes: getattr(g, op)(
            x, axes, keep_dims=len(axes) == 2
        )
        for op in ("sum", "mean", "max", "min", "prod")
        for axes in ([-1], [1, 2], [0], [0, 1, 2, 3])
    },
    "all": lambda g, x: g.all(x > -2.0, [1, 3]),
    "any": lambda g, x: g.any(x > 2.0, [0]),
    "arg_max": lambda g, x: g.arg_max(x, -1),
    "arg_min": lambda g, x: g.arg_min(x, 1, output_type=tfc.int32),
    "cumsum": lambda g, x: g.cumsum(x, 2, exclusive=True, reverse=True),
    "add_n": lambda g, x: g.add_n([x, x, g.transpose(x, [0, 2, 1, 3])]),
    "select": lambda g, x: g.select(g.sum(x, [1, 2, 3]) > 0.0, x, -x),
    "select_v2": lambda g, x: g.select_v2(
        g.logical_or(x > 1.0, g.logical_not(x > -1.0)), x, weights(4)
    ),
    "dense": lambda g, x: g.mat_mul(g.reshape(x, [-1, 4]), weights(4, 3)),
    "dense flipped": lambda g, x: g.mat_mul(
        weights(4, 3), g.reshape(x, [-1, 4]), transpose_a=True, transpose_b=True
    ),
    "batch product": lambda g, x: g.batch_mat_mul_v2(x, x, adj_y=True),
    "batch product adjoint": lambda g, x: g.batch_mat_mul(x, x, adj_x=True),
    "batch product constant": lambda g, x: g.batch_mat_mul_v3(x, weights(5, 4, 2), tfc.float32),
    "einsum scores": einsum("bqhd,bkhd->bhqk"),
    "einsum outer": einsum("...ab,...cb->...ca"),
    "einsum dense": einsum("abcd,def->afbce", (4, 2, 3)),
    "einsum lone": einsum("abcd,ed->ca", (3, 4)),
    "einsum one": lambda g, x: g.einsum([x], "abcd->db"),
    "reshape": lambda g, x: g.reshape(x, g.pack([size(g, x, 0), size(g, x, 2), -1, 2])),
    "reshape checks": lambda g, x: g.reshape(x, [-1, 5, 2]),
    "expand": lambda g, x: g.expand_dims(x, -2),
    "squeeze": lambda g, x: g.squeeze(x, squeeze_dims=[0]),
    "ensure": lambda g, x: g.ensure_shape(x, [None, 5, None, 4]),
    "concat": lambda g, x: g.concat_v2([x, g.sum(x, [1], keep_dims=True), x], 1),
    "pack": lambda g, x: g.pack([x, -x], axis=-2),
    "unpack": lambda g, x: list(g.unpack(x, 4, axis=3)),
    "split": lambda g, x: list(g.split(2, x, 2)),
    "split_v": lambda g, x: list(g.split_v(x, [1, -1, 1], 1, 3)),
    "slice": lambda g, x: g.slice(x, [0, 1, 1, 1], [-1, 3, -1, 2]),
    "strided": lambda g, x: g.strided_slice(
        x, [0, -3, 1], [0, 99, -1], [1, 1, 2], begin_mask=1, end_mask=1
    ),
    "strided back": lambda g, x: g.strided_slice(
        x, [0, 0, 3], [0, 0, -9], [1, -1, -2], begin_mask=3, end_mask=3
    ),
    "strided masks": lambda g, x: g.strided_slice(
        x, [-2, 0, 0, 1], [0] * 4, [1] * 4, shrink_axis_mask=9, new_axis_mask=2, ellipsis_mask=4
    ),
    "slice of a table": lambda g, x: g.strided_slice(weights(7, 4), [0], g.shape(x)[2:3], [1]) + x,
    "pad": lambda g, x: g.pad(x, [[0, 0], [1, 2], [0, 1], [2, 0]]),
    "pad to a multiple": lambda g, x: g.pad(
        x, g.pack([[0, 0], g.pack([0, -size(g, x, 1) % 4]), [0, 0], [0, 0]])
    ),
    "pad_v2": lambda g, x: g.pad_v2(x, [[1, 0], [1, 2], [0, 1], [0, 0]], 2.0),
    "reflect": lambda g, x: g.mirror_pad(x, [[0, 0], [2, 1], [0, 3], [0, 0]], "REFLECT"),
    "symmetric": lambda g, x: g.mirror_pad(x, [[0, 0], [2, 1], [0, 2], [0, 0]], "SYMMETRIC"),
    "reverse": lambda g, x: g.reverse_v2(x, [1, -1]),
    "gather": lambda g, x: g.gather_v2(x, [[4, 0], [1, 1]], 1),
    "gather one": lambda g, x: g.gather_v2(x, 2, -2),
    "tile": lambda g, x: g.tile(x, [2, 1, 3, 1]),
    "tile by size": lambda g, x: g.tile(weights(1, 2), g.shape(x)[:2]),
    "broadcast": lambda g, x: g.broadcast_to(weights(5, 1, 4), g.shape(x)),
    "fill": lambda g, x: g.fill(g.shape(x)[:2], 3.0),
    "like": lambda g, x: [g.zeros_like(x), g.ones_like(x)],
    "range": lambda g, x: g.range(2, size(g, x, 1), 2),
    "sizes": lambda g, x: [g.shape(x), g.size(x), g.rank(x), g.shape(x, out_type=tfc.int64) * 2],
    "by size": lambda g, x: x / g.cast(size(g, x, 1) + 1, tfc.float32),
    "same twice": lambda g, x: [
        g.identity(x),
        g.stop_gradient(x),
        g.constant(1.0),
        *g.identity_n([x, x]),
    ],
}
IMAGES = [(1, 5, 6), (3, 5, 8), (2, 8, 8), (1, 2, 2), (1, 5, 6), (0, 5, 6), (2, 0, 6)]


# Where oneDNN has a kernel, TensorFlow's own still runs in float64.
IN_DOUBLES = ("conv", "depthwise", "deconv", "avg_pool ", "max_pool ", "softmax", "pool")


def lowered(name, build, declared, shapes, odd=ODD[:3]):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, declared)
    feeds = [[weights(*shape)] for shape in shapes]
    for number, place in itertools.product(odd, (0, 37, -1)):
        feeds.append([weights(*shapes[0])])
        feeds[-1][0].flat[place] = number
    reference = None
    if name.startswith(IN_DOUBLES):
        wide = build(g, g.cast(x, tfc.float64))
        reference = [g.cast(g.maximum(wide, -LARGEST) if "max" in name else wide, tfc.float32)]
    staged = compare([x], build(g, x), feeds, simplify=False, reference=reference)
    assert staged.engines == ["litert"]


@pytest.mark.parametrize("name", ON_IMAGES)
@pytest.mark.parametrize("is_fixed", [False, True])
def test_an_op_on_images(name, is_fixed):
    shapes = [(*shape, 4) for shape in IMAGES]
    if name == "reflect" or name.startswith("deconv"):  # TensorFlow's answer is an accident.
        shapes = shapes[:5]
    if not is_fixed:
        lowered(name, ON_IMAGES[name], [None, None, None, 4], shapes)
    else:
        shape = shapes[2 if name in ("space_to_depth", "add_n", "strided masks") else 0]
        lowered(name, ON_IMAGES[name], shape, [shape])


def with_each_odd(image):
    """Return the image, and batches of copies that have an odd number at each place in turn."""
    places = np.eye(image.size, dtype=bool).reshape(-1, *image.shape[1:])
    return [[image], *([np.where(places, number, image)] for number in ODD[:3])]


@pytest.mark.parametrize("centres", CENTRES)
@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_resize_spreads_an_odd_number_as_tensorflow_does(centres, is_fixed, rng):
    pairs = [((3, 4), new) for new in ((3, 4), (6, 16), (9, 12), (5, 7), (1, 1), (6, 4), (2, 3))]
    for old, new in (*pairs, ((1, 6), (4, 3)), *rng.integers(1, 8, (6, 2, 2)).tolist()):
        g = tfc.Graph()
        x = g.placeholder(tfc.float32, [None, *(old if is_fixed else (None, None)), 2])
        is_multiple = not np.remainder(new, old).any()
        size = g.shape(x)[1:3] * np.floor_divide(new, old).astype("i") if is_multiple else new
        y = g.resize_bilinear(x, size, **centres)
        assert compare([x], y, with_each_odd(weights(1, *old, 2))).engines == ["litert"]


@pytest.mark.parametrize("channels", [1, 3, 16])
@pytest.mark.parametrize("window", [(1, 1), (1, 2), (5, 1), (2, 3), (1, 7), (3, 5), (4, 4), (4, 6)])
def test_a_depthwise_filter_of_any_size_does_too(window, channels):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, 5, 7, channels])
    taps, bias = weights(*window, channels, 1), weights(channels)

    def layers(x, kind):
        for stride, padding in ((1, "SAME"), (2, "VALID")):
            y = g.depthwise_conv2d_native(x, taps.astype(kind), [1, stride, stride, 1], padding)
            yield g.cast(g.bias_add(y, bias.astype(kind)), tfc.float32)

    feeds, reference = (
        with_each_odd(weights(1, 5, 7, channels)),
        layers(g.cast(x, tfc.float64), "d"),
    )
    staged = compare([x], list(layers(x, "f")), feeds, reference=list(reference))
    assert staged.engines == ["litert"]


@pytest.mark.parametrize("window", [(1, 1), (1, 2), (1, 5), (4, 4), (7, 7)])
@pytest.mark.parametrize("image", [(7, 7), (24, 24)])
def test_a_convolution_from_one_channel_to_one_does_too(window, image):
    g = tfc.Graph()
    x, taps = g.placeholder(tfc.float32, [None, *image, 1]), weights(*window, 1, 1)
    wide = g.conv2d(g.cast(x, tfc.float64), taps.astype("d"), [1] * 4, "SAME")
    y, feeds = g.conv2d(x, taps, [1] * 4, "SAME"), with_each_odd(weights(1, *image, 1))
    assert compare([x], y, feeds, reference=[g.cast(wide, tfc.float32)]).engines == ["litert"]


def test_the_statistics_of_a_large_flat_image_keep_their_digits(rng):
    g = tfc.Graph()
    x, empty = g.placeholder(tfc.float32, [1, None, None, 8]), np.zeros(0, "f")
    y = g.fused_batch_norm_v3(x, np.ones(8, "f"), np.zeros(8, "f"), empty, empty, is_training=True)
    image = np.where(rng.random((1, 512, 512, 8)) < 0.75, 201, rng.random((1, 512, 512, 8)) * 255)
    expected = (image - image.mean((0, 1, 2))) / image.std((0, 1, 2))
    np.testing.assert_allclose(Staged(g, [x], [y[0]])(image.astype("f"))[0], expected, atol=1e-4)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_batch_norm_on_its_own_statistics(layout):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, 4, None, 4])
    given = *weights(2, 4), np.zeros(0, "f"), np.zeros(0, "f")
    y = g.fused_batch_norm_v3(x, *given, is_training=True, data_format=layout)[0]
    feeds = [[weights(3, 4, 5000, 4) + 3], [weights(1, 4, 1, 4)], [weights(0, 4, 2, 4)]]
    feeds.append([np.where(weights(2, 4, 3, 4) > 2, np.nan, weights(2, 4, 3, 4))])
    assert compare([x], y, feeds, simplify=False, tolerance=1e-4).engines == ["litert"]


ON_VOLUMES = {
    **{
        f"conv {x}": lambda g, y, x=x: g.conv3d(
            y, weights(3, 2, 3, 2, 5), [1, x[0], 1, x[0], 1], x[1]
        )
        for x in [(1, "SAME"), (2, "SAME"), (2, "VALID")]
    },
    **{
        f"{op} {x}": pool(op, *x)
        for op in ("max_pool3d", "avg_pool3d")
        for x in [(3, 2, "SAME"), (2, 2, "VALID")]
    },
}


@pytest.mark.parametrize("name", ON_VOLUMES)
def test_an_op_on_volumes(name):
    shapes = [(1, 4, 5, 6, 2), (2, 5, 4, 3, 2), (0, 4, 4, 4, 2)]
    odd = () if "max" in name else ODD[:3]  # TensorFlow's kernels disagree on those.
    lowered(name, ON_VOLUMES[name], [None, None, None, None, 2], shapes, odd)


LOOKUPS = ("embedding", "old embedding", "columns", "of each row", "pairs")
ON_INTEGERS = {
    "arithmetic": lambda g, x: [
        x + x,
        x - 3,
        x * x,
        -x,
        g.maximum(x, 2),
        g.minimum(x, x * 2),
        g.clip_by_value(x, 1, 3),
    ],
    "remainder": lambda g, x: g.floor_mod(x, 3),
    "comparisons": lambda g, x: [g.equal(x, 1), g.not_equal(x, 2), x < 2, x >= 3],
    "reductions": lambda g, x: [getattr(g, op)(x, [1]) for op in ("sum", "max", "min", "prod")],
    "cumsum": lambda g, x: g.cumsum(x, 1),
    "casts": lambda g, x: [
        g.cast(x * 100, t) for t in (tfc.float32, tfc.uint8, tfc.int16, tfc.int64, tfc.bool)
    ],
    "from floats": lambda g, x: [
        g.cast(g.cast(x, tfc.float32) * 30.6, t) for t in (tfc.uint8, tfc.int32)
    ],
    "embedding": lambda g, x: g.gather_v2(weights(5, 3), x, 0),
    "old embedding": lambda g, x: g.gather(weights(5, 3), x),
    "columns": lambda g, x: g.gather_v2(weights(3, 5), x, 1),
    "of each row": lambda g, x: g.gather_v2(x * 2, x, 1, batch_dims=1),
    "pairs": lambda g, x: g.gather_nd(weights(5, 5, 2), g.reshape(x[:, :2], [-1, 2])),
    "pairs of any size": lambda g, x: g.gather_nd(g.tile(x, [5, 1]), g.reshape(x[:, :2], [-1, 2])),
    "one_hot": lambda g, x: g.one_hot(x, 4, 2.0, -1.0, axis=1),
    "moves": lambda g, x: [
        g.pad(x, [[0, 1], [1, 0]]),
        g.concat_v2([x, x], 1),
        g.tile(x, [1, 2]),
        x[:, ::-1],
        g.transpose(x, [1, 0]),
    ],
    "masks": lambda g, x: [
        g.tile(g.pack([x > 1, x > 2])[:, 1:], [1, 1, 2]),
        g.select_v2(x > 1, x, 7),
    ],
}


@pytest.mark.parametrize("name", ON_INTEGERS)
@pytest.mark.parametrize("dtype", [tfc.int32, tfc.int64])
def test_an_op_on_integers(name, dtype):
    g = tfc.Graph()
    x = g.placeholder(dtype, [None, None])
    rng = np.random.default_rng(0)
    feeds = [rng.integers(0, 5, shape, dtype.numpy) for shape in [(1, 5), (3, 6), (0, 5), (2, 0)]]
    for wrong in (5, -1, 2**31 - 1, *([2**32 + 1] if dtype is tfc.int64 else [])):
        feeds.append(feeds[0].repeat(2, 0))
        feeds[-1][0, 1] = wrong if wrong < 9 or name in LOOKUPS else 1
    staged = compare([x], ON_INTEGERS[name](g, x), [[one] for one in feeds], simplify=False)
    assert staged.engines == ["litert"]
