"""Each rewrite leaves fewer kernels or less work, and the same values."""

import numpy as np
import pytest

import tfc
from tests.passes.lower.staging import Staged, assert_same, compare, needs_litert
from tests.passes.lower.test_ops import size, weights

pytestmark = needs_litert


def outside_the_delegate(kernels):
    """LiteRT names its own kernels in capitals."""
    return [x.replace("_", "").isalpha() and x.isupper() for x in kernels]


def conv(g, x, count, span=1, stride=1, padding="SAME", **attrs):
    kernel = weights(span, span, x.shape[-1], count) / (span * x.shape[-1] ** 0.5)
    y = g.conv2d(x, kernel, [1, stride, stride, 1], padding, **attrs)
    return g.bias_add(y, weights(count))


def transformer(g, width=32, heads=4):
    """As TensorFlow's BERT is written: every reshape reads a shape."""
    ids, mask = (g.placeholder(tfc.int32, [None, None], name=name) for name in ("ids", "mask"))

    def dense(x, count, seed):
        flat = g.mat_mul(g.reshape(x, [-1, x.shape[-1]]), weights(x.shape[-1], count) / seed)
        return g.reshape(flat, g.pack([size(g, x, 0), size(g, x, 1), count])) + weights(count)

    def split(x):
        shape = g.pack([size(g, x, 0), -1, heads, width // heads])
        return g.transpose(g.reshape(x, shape), [0, 2, 1, 3])

    with g.control_dependencies([g.op("Assert", g.all(ids < 50, [0, 1]), ["an id is too large"])]):
        x = g.gather_v2(weights(50, width), g.identity(ids), 0)
    x += g.gather_v2(weights(20, width), g.range(0, size(g, ids, 1), 1), 0)
    hidden = g.cast(g.reshape(mask, g.pack([size(g, ids, 0), 1, 1, size(g, ids, 1)])), tfc.float32)
    for _ in range(2):
        query, key, value = (split(dense(x, width, seed)) for seed in (4, 5, 6))
        scores = g.batch_mat_mul_v2(query, key, adj_y=True) / 3.0 + (hidden - 1.0) * 1e4
        mixed = g.transpose(g.batch_mat_mul_v2(g.softmax(scores), value), [0, 2, 1, 3])
        x = tfc.nn.layer_norm(
            x + dense(g.reshape(mixed, g.pack([size(g, x, 0), -1, width])), width, 7)
        )
    return [ids, mask], x


def tokens(*shape):
    rng = np.random.default_rng(shape)
    return [rng.integers(0, 50, shape, np.int32), (rng.random(shape) < 2).astype(np.int32)]


def test_a_transformer_is_one_delegate_at_any_batch_and_length():
    inputs, y = transformer(tfc.Graph())
    feeds = [tokens(*shape) for shape in [(1, 5), (1, 9), (3, 9), (1, 1), (2, 20), (2, 21)]]
    feeds += [[tokens(2, 4)[0] + 50, tokens(2, 4)[1]], [tokens(2, 4)[0], tokens(2, 5)[1]]]
    staged = compare(inputs, y, feeds)
    outside = outside_the_delegate(staged.kernels_run(*tokens(2, 7)))[:-1]  # But for a last copy.
    assert outside == sorted(outside, reverse=True) and outside.count(False) > 30
    assert len({x.settings.constants for x in staged.interpreters[0]._instances}) == 1
    assert staged(*tokens(0, 5))[0].shape == (0, 5, 32)
    with pytest.raises(tfc.InvalidArgumentError, match=r"an id is too large|not in \[0, 50\)"):
        staged(*feeds[-2])


def test_a_reshape_between_sizes_that_are_usually_equal_takes_others_too():
    g = tfc.Graph()
    x, other = (g.placeholder(tfc.float32, [None, None, 2]) for _ in range(2))
    y = g.tanh(g.reshape(x * 2.0, g.pack([size(g, other, 0), -1, 2])))
    batches = [(2, 2), (3, 3), (2, 4), (3, 1), (1, 1), (1, 5)]
    compare([x, other], y, [[weights(a, 6, 2), weights(b, 1, 2)] for a, b in batches])


def test_1d_convolutions_need_one_compiled_model_for_all_sizes():
    g = tfc.Graph()
    x = y = g.placeholder(tfc.float32, [None, None, 12])
    for _ in range(3):
        y = y + g.relu(g.squeeze(conv(g, g.expand_dims(y, 1), 12, 3), squeeze_dims=[1]))
    feeds = [[weights(*shape, 12)] for shape in [(1, 5), (3, 5), (2, 1), (2, 9)]]
    staged = compare([x], g.tanh(y), feeds)
    assert not any(outside_the_delegate(staged.kernels_run(*feeds[0])))
    assert len(staged.interpreters[0]._instances) == 1


@pytest.mark.parametrize("image", [(16, 16), (15, 18), (None, None)])
@pytest.mark.parametrize(("span", "padding"), [(3, "SAME"), (2, "SAME"), (3, "VALID")])
def test_a_stride_moves_up_through_a_residual_block(image, span, padding):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, *image, 12])
    inner = g.relu(conv(g, g.relu(conv(g, x, 12)), 12, span, padding=padding))
    block = conv(g, inner, 12)
    block = g.relu(block + x if padding == "SAME" else block * weights(12))
    outputs = [conv(g, block, 16, stride=2, padding="VALID"), conv(g, block, 10, stride=2)]
    shapes = [(2, *image)] if all(image) else [(1, 9, 8), (2, 6, 7)]
    feeds = [[weights(*shape, 12)] for shape in shapes]
    moved, kept = (compare([x], ys, feeds) for ys in (outputs, [*outputs, block]))
    given = (feeds[0][0].shape,)
    assert moved.interpreters[0]._plan(given).work < 0.7 * kept.interpreters[0]._plan(given).work


@pytest.mark.parametrize("image", [(5, 4), (None, None)])
@pytest.mark.parametrize("counts", [(2, 2), (3, 1), (2, 4)])
def test_repeated_rows_and_pixels_are_one_resize(image, counts):
    g = tfc.Graph()
    x = y = g.placeholder(tfc.float32, [None, *image, 3])
    for axis, count in enumerate(counts, 1):
        copies = g.tile(
            g.expand_dims(y, axis + 1), [count if i == axis + 1 else 1 for i in range(5)]
        )
        y = g.reshape(
            copies, g.pack([size(g, y, i) * (count if i == axis else 1) for i in range(4)])
        )
    feeds = [[weights(2, 5, 4, 3)], [weights(1, *(n or 7 for n in image), 3)]]
    kernels = compare([x], y, feeds).kernels_run(*feeds[0])
    assert kernels.count("RESIZE_NEAREST_NEIGHBOR") == 1 and "TILE" not in kernels


def test_repeated_channels_are_no_resize():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [1, 4, 4, 2])
    y = g.reshape(g.tile(g.expand_dims(x, 4), [1, 1, 1, 1, 2]), [1, 4, 8, 2])
    assert "TILE" in compare([x], y, [[weights(1, 4, 4, 2)]]).kernels_run(weights(1, 4, 4, 2))


@pytest.mark.parametrize(
    "spelling",
    [
        lambda g, x, a: g.relu(x) + -a * g.relu(-x),
        lambda g, x, a: g.relu(x) - g.relu(-x) * a,
        lambda g, x, a: a * g.minimum(x, 0.0) + g.maximum(0.0, x),
        lambda g, x, a: g.maximum(x, x * np.minimum(a, 1)),
    ],
)
def test_a_parametric_rectifier_is_one_kernel(spelling):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, 3, 4])
    value = weights(2, 3, 4)
    value[0, :, :] = [[np.nan], [np.inf], [-np.inf]]
    staged = compare([x], spelling(g, x, weights(4)), [[value]])
    assert len(staged.kernels_run(value)) == 1


@pytest.mark.parametrize("image", [(12, 40), (None, None)])
@pytest.mark.parametrize(
    ("window", "stride", "padding"),
    [((7, 7), 1, "SAME"), ((7, 7), 2, "SAME"), ((1, 31), 1, "VALID"), ((2, 13), 2, "VALID")],
)
def test_a_large_depthwise_filter_is_a_sum_of_small_ones(image, window, stride, padding):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, *image, 8])

    def layer(x):
        y = g.depthwise_conv2d_native(x, weights(*window, 8, 1), [1, stride, stride, 1], padding)
        return g.relu(g.bias_add(y, weights(8)))

    feeds = [[weights(batch, *(n or 31 + batch for n in image), 8)] for batch in (1, 2, 1)]
    feeds[2][0][0, 9, 20, 1] = np.nan
    reference = [g.cast(layer(g.cast(x, tfc.float64)), tfc.float32)]
    kernels = compare([x], layer(x), feeds, reference=reference).kernels_run(*feeds[0])
    assert not any("IGEMM" in kernel for kernel in kernels)


FEW_CHANNELS = {
    "conv": lambda g, x: g.relu(conv(g, g.tile(x, [1, 1, 1, 3]), 2, 3)),
    "conv valid": lambda g, x: conv(g, x, 1, 5, padding="VALID"),
    "conv dilated": lambda g, x: conv(g, x, 3, 6, dilations=[1, 2, 1, 1]),
    "softmax": lambda g, x: g.softmax(x),
    "pad": lambda g, x: g.pad(x, [[0, 0], [1, 0], [2, 1], [0, 0]]),
    "planes": lambda g, x: g.concat_v2(
        [x[..., i % 3 : i % 3 + 1] * (i + 1.0) for i in range(7)], 3
    ),
    "many parts": lambda g, x: g.concat_v2([x * (i + 1.0) for i in range(11)], 1),
    "constants": lambda g, x: g.tanh(weights(3) - x) / weights(1, 3),
}


@pytest.mark.parametrize("name", FEW_CHANNELS)
@pytest.mark.parametrize("image", [(24, 32), (None, None)])
def test_few_channels_give_the_same_by_another_way(name, image):
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, [None, *image, 3])
    feeds = [[weights(batch, *(n or 17 + batch for n in image), 3)] for batch in (1, 2, 1, 1)]
    feeds[2][0][0, 7, 9, 1], feeds[3][0][0, 0, 0, 0] = np.nan, -np.inf
    y, wide = (FEW_CHANNELS[name](g, one) for one in (x, g.cast(x, tfc.float64)))
    staged = compare([x], y, feeds, reference=[g.cast(wide, tfc.float32)])
    assert not image[0] or not any(outside_the_delegate(staged.kernels_run(*feeds[0]))[2:])


def test_int8_is_close_and_a_quarter_of_the_size():
    g = tfc.Graph()
    ids = g.placeholder(tfc.int32, [None, None])
    x = g.expand_dims(g.gather_v2(weights(500, 64), ids, 0), 1)
    y = g.mat_mul(g.mean(g.relu(conv(g, x, 64, 3)), [1, 2]), weights(64, 256))
    exact, small = (Staged(g, [ids], [y], quantize=kind) for kind in (None, "int8"))
    assert small.stages[0].flatbuffer.size < 0.3 * exact.stages[0].flatbuffer.size
    for shape in ((1, 9), (3, 4)):
        (found,), (wanted,) = small(tokens(*shape)[0]), exact(tokens(*shape)[0])
        assert_same(found, wanted, 0.03)
        assert not np.allclose(found, wanted, atol=1e-4)
    assert sum("QD" in kernel for kernel in small.kernels_run(tokens(1, 9)[0])) >= 2
    with pytest.raises(tfc.InvalidArgumentError, match=r"not in \[0, 500\)"):
        small(np.full((1, 2), 500, np.int32))
    with pytest.raises(tfc.InvalidArgumentError, match="'int8' or None, not 'int4'"):
        Staged(g, [ids], [y], quantize="int4")
