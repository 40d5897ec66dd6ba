import numpy as np
import pytest

import tfc
from tests.passes.optimize.networks import ACTIVATIONS, Builder, compare, load_stock
from tests.support import run_python

IMAGES = (2, 24, 24, 16), (1, 9, 31, 16), (0, 8, 8, 16), (1, 0, 8, 16)


@pytest.mark.parametrize("spelling", ["fused", "keras", "by_hand"])
@pytest.mark.parametrize("layer", ["conv", "depthwise", "transposed"])
def test_batch_norm_goes_into_the_weights(layer, spelling):
    b = Builder()
    x = b.input(2, 24, 24, 16)
    if layer == "transposed":
        y = b.g.conv2d_backprop_input(
            [2, 48, 48, 8], b.random(3, 3, 8, 16), x, [1, 2, 2, 1], "SAME"
        )
    else:
        y = b.conv(x, 8) if layer == "conv" else b.depthwise(x, multiplier=2)
    ops = compare(b, b.batch_norm(b.g.bias_add(y, b.random(y.shape[-1])), spelling), IMAGES[0])
    assert not ops.keys() & {"Mul", "AddV2", "Sub", "RealDiv", "FusedBatchNormV3", "Rsqrt"}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_after_layers(name):
    b = Builder()
    x, rows = b.input(None, None, None, 16), b.input(None, 64, 96, name="rows")
    image = b.activation(b.conv(x * 4.0, 16), name)
    dense = b.activation(b.g.batch_mat_mul_v2(rows, b.random(96, 48)) + b.random(48), name)
    ops = compare(b, [image, dense], *({"x": shape, "rows": (2, 64, 96)} for shape in IMAGES))
    assert ops["Conv2D"] == ops["MatMul"] == 1 and "BatchMatMulV2" not in ops


def test_sums_that_may_broadcast():
    b = Builder()
    x, other = b.input(None, None, None, 16), b.input(None, None, None, 16, name="other")
    padded = b.g.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
    y = b.g.relu(b.conv(padded, 32, stride=2, padding="VALID") + b.conv(x, 32, size=1, stride=2))
    shapes = [{"x": shape, "other": (1, 1, 1, 16)} for shape in IMAGES]
    ops = compare(b, [y, b.conv(x, 16) + other], *shapes)
    assert ops["AddV2"] == 2 and "Pad" not in ops


def test_empty_results_have_the_right_shape():
    """With oneDNN switched on, TensorFlow's own run gets these wrong too."""
    code = """
        from tests.passes.optimize.networks import Builder, compare
        for channels in 16, 24:
            b = Builder()
            y = b.conv(b.input(None, None, None, 16), 16, padding="VALID")
            y = b.conv(y, channels, padding="VALID")
            compare(b, y, (1, 30, 30, 16), (1, 4, 9, 16), (1, 5, 5, 16), (0, 9, 9, 16))

        b = Builder()
        x = b.input(4, 48, 48, 16)
        y = b.conv(b.g.gather(x, b.g.reshape(b.g.where(x[:, 0, 0, 0] > 1), [-1])), 24)
        model = tfc.load(b.g.to_bytes(), outputs=y.name)
        assert model(np.full((4, 48, 48, 16), 2, "f")).shape == (4, 48, 48, 24)
        assert model(np.zeros((4, 48, 48, 16), "f")).shape == (0, 48, 48, 24)
    """
    run_python(code, env={"TF_ENABLE_ONEDNN_OPTS": "0"})


@pytest.mark.parametrize("width", [1, None])
def test_a_sequence_in_a_column(width):
    b = Builder()
    g, x = b.g, b.input(None, None, width, 64)

    def layer(x, stride=1, **attrs):
        return g.conv2d(x, b.random(5, 1, 64, 64, scale=0.05), [1, stride, 1, 1], **attrs)

    y = g.relu(layer(x, padding="SAME", dilations=[1, 2, 1, 1]) + x)
    y = layer(y, 2, padding="EXPLICIT", explicit_paddings=[0, 0, 4, 1, 0, 0, 0, 0])
    ops = compare(b, y, (2, 300, 1, 64), (1, 9, width or 3, 64), (0, 9, 1, 64))
    assert ops["Conv2D"] == 2


def _model(b, y, **options):
    return tfc.load(b.g.to_bytes(), outputs=y.name, **options)


def test_a_nan_input_gives_what_the_files_graph_gives():
    b = Builder()
    y = b.g.relu(b.conv(b.input(1, 48, 48, 16), 16))
    x = np.full((1, 48, 48, 16), np.nan, "f")
    np.testing.assert_array_equal(_model(b, y)(x), _model(b, y, optimize=False)(x))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("in_function", [False, True])
def test_a_grouped_convolution_with_bias_and_relu(optimize, in_function):
    g = tfc.Graph()
    kernel = np.arange(4, dtype="f").reshape(1, 1, 2, 2)

    def layer(x):
        return g.relu(g.bias_add(g.conv2d(x, kernel, [1] * 4, "SAME"), np.ones(2, "f")))

    x = g.placeholder(tfc.float32, (1, 1, 1, 4))
    y = tfc.Function(layer, [x], graph=g)(x) if in_function else layer(x)
    with tfc.load(g.to_bytes(), outputs=y.name, optimize=optimize) as model:
        values = np.arange(1, 5, dtype="f").reshape(1, 1, 1, 4)
        assert model(values).ravel().tolist() == [5, 16]
        assert model.session.run(y.name, {x.name: values}).ravel().tolist() == [5, 16]


def test_a_padded_depthwise_layer_survives_tensorflows_own_fusion():
    code = """
        from tests.passes.optimize.networks import Builder, compare
        for dtype in tfc.float32, tfc.float64:
            b = Builder(0, dtype)
            x, pads = b.input(1, 6, 6, 4), [0, 0, 0, 1, 0, 1, 0, 0]
            y = b.g.depthwise_conv2d_native(
                x, b.random(3, 3, 4, 1), [1] * 4, "EXPLICIT", explicit_paddings=pads
            )
            compare(b, b.g.relu(b.g.bias_add(y, b.random(4))), (1, 6, 6, 4))
    """
    run_python(code, env={"TF_ENABLE_ONEDNN_OPTS": "1"})


def test_no_reference_convolution_with_onednn_switched_on(tmp_path):
    code = """
        import sys
        from tests.passes.optimize.networks import Builder, load_stock
        b = Builder()
        g, x = b.g, b.input(None, 16, 16, 64)
        def conv(x, weights):
            return g.conv2d(x, weights, [1] * 4, "SAME")
        w, small = g.variable(b.random(3, 3, 64, 64)), g.variable(b.random(1, 1, 64, 8))
        large = conv(x, g.variable(b.random(3, 3, 64, 1024)))
        pooled = conv(g.mean(x, [1, 2], keep_dims=True), w)
        with tfc.Session(g) as session:
            session.run(g.initializer())
            outputs = [conv(x, w), conv(x, small), large, pooled]
            tfc.export_saved_model(session, sys.argv[1], outputs=outputs)
        model, _ = load_stock(sys.argv[1])
        model(b.random(1, 16, 16, 64))
        assert not any("own graph" in said for said in model.optimizations), model.optimizations
    """
    env = {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    log = run_python(code, tmp_path, env=env).stdout
    assert ",convolution," in log and ",convolution,ref" not in log


@pytest.mark.parametrize("size", [23, None])
@pytest.mark.parametrize("layer", ["conv", "depthwise"])
def test_space_to_batch_becomes_dilation(tf, layer, size):
    b = Builder()
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (None, size, size, 16), name="x")
        weights = b.random(3, 3, 16, 2)
        op = tf.nn.conv2d if layer == "conv" else tf.compat.v1.nn.depthwise_conv2d_native

        def inner(x, _, padding):
            return op(x, weights, [1] * 4, padding)

        tf.identity(tf.nn.with_space_to_batch(x, [3, 2], "SAME", inner, [3, 3]), name="y")
    b.g.import_graph_def(graph.as_graph_def())
    ops = compare(b, b.g.output("y"), (2, 23, 23, 16), (1, size or 8, size or 13, 16))
    # Only LiteRT dilates a depthwise one.
    assert bool(ops.keys() & {"SpaceToBatchND", "BatchToSpaceND"}) == (layer == "depthwise")


def _moments(g, x, axis):
    mean = g.mean(x, axis, keep_dims=True)
    return mean, g.mean(g.squared_difference(x, g.stop_gradient(mean)), axis, keep_dims=True)


@pytest.mark.parametrize("shape", [(None, 32), (None, None, 32), (None, None, 6, 32)])
@pytest.mark.parametrize("spelling", ["tensorflow", "by_hand", "rms", "outside", "other_axis"])
def test_layer_norm(spelling, shape):
    b = Builder()
    g, x, gamma, beta = b.g, b.input(*shape), b.random(32), b.random(32)
    mean, variance = _moments(g, x, 0 if spelling == "other_axis" else -1)
    if spelling == "tensorflow":
        scale = g.rsqrt(variance + 1e-12) * gamma
        y = x * scale + (beta - mean * scale)
    elif spelling == "rms":
        y = x * g.rsqrt(g.mean(x * x, -1, keep_dims=True) + 1e-5) * gamma
    else:
        spread = g.sqrt(variance) + 1e-3 if spelling == "outside" else g.sqrt(variance + 1e-3)
        y = (x - mean) / spread * gamma + beta
    ops = compare(b, y, tuple(size or 3 for size in shape), tuple(size or 0 for size in shape))
    recognised = spelling in ("tensorflow", "by_hand")
    assert ("Square" in ops) == recognised


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_a_keras_transformer_block_of_any_length(tf, tmp_path, library):
    keras = pytest.importorskip(library)
    layers = keras.layers
    x = start = keras.Input((None, 64))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
    model = keras.Model(start, x + layers.Dense(64)(layers.Dense(128, activation="gelu")(x)))
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.2, w.shape) for w in model.get_weights()])
    model.export(str(tmp_path))
    with tfc.load(tmp_path) as loaded:
        for shape in (2, 50, 64), (1, 1, 64):
            x = rng.standard_normal(shape).astype("f")
            np.testing.assert_allclose(loaded(x), model(x), atol=2e-4)
        said = " ".join(loaded.optimizations)
        assert not any("own graph" in said for said in loaded.optimizations)
    assert "Recognised 1 layer norm" in said


@pytest.mark.parametrize("spelling", ["fused", "keras"])
def test_channels_first_keeps_one_pair_of_transposes(spelling):
    b = Builder()
    y = b.input(None, 8, 20, 20)
    for _ in range(3):
        y = b.g.pad(y, [[0, 0], [0, 0], [1, 1], [1, 1]])
        y = b.conv(y, 8, padding="VALID", data_format="NCHW")
        y = b.g.relu(
            b.batch_norm(b.g.bias_add(y, b.random(8), data_format="NCHW"), spelling, "NCHW")
        )
    ops = compare(b, b.g.concat_v2([y, y * y], 1), (2, 8, 20, 20))
    assert ops["Transpose"] == 2


def test_padding_before_a_pool_goes_only_if_zero_cannot_win():
    b = Builder()
    x, amounts = b.input(None, 9, 9, 4), [[0, 0], [1, 1], [1, 1], [0, 0]]
    pools = [
        b.g.max_pool(b.g.pad(y, amounts), [1, 3, 3, 1], [1, 2, 2, 1], "VALID")
        for y in (x - 5.0, b.g.relu(x))
    ]
    assert compare(b, pools, (2, 9, 9, 4))["Pad"] == 1


def test_the_scaling_of_an_image_goes_into_a_padded_layer():
    b = Builder()
    x = (b.input(None, 30, 30, 3) / 255.0 - b.random(3)) / np.array([0.2, -0.3, 0.4], "f")
    assert not compare(b, b.conv(x, 16), (2, 30, 30, 3)).keys() & {"Mul", "RealDiv", "Sub"}


def test_a_training_flag_that_is_not_fed_takes_its_branch_along():
    b = Builder()
    g, y = b.g, b.conv(b.input(None, 12, 12, 8), 8)
    training = g.placeholder_with_default(False, (), name="training")
    no, yes = g.switch(y, training)
    y = g.merge([b.batch_norm(no, "keras"), yes * g.random_uniform([8], tfc.float32)])[0]
    y = g.cond(training, lambda: y * 2.0, lambda: y * 3.0)
    fast, ops = load_stock(g.to_bytes(), outputs=y.name)
    with fast, _model(b, y, optimize=False) as plain:
        x = b.random(2, 12, 12, 8)
        np.testing.assert_allclose(fast(x), plain(x), atol=1e-4)
        assert not ops.keys() & {"Switch", "Merge", "Mul", "RandomUniform", "StatelessIf"}
        assert not np.allclose(fast.run({"x": x, "training": True})[y.name], plain(x))


def test_weights_inside_a_branch_that_is_fed(tf):
    b, v1 = Builder(), tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, (None, 40, 40, 16), name="x")
            outer = tf.constant(b.random(3, 3, 16, 16))

            def layers():
                y = tf.nn.relu(tf.nn.conv2d(x, outer, 1, "SAME") * b.random(16))
                return tf.nn.conv2d(y, b.random(3, 3, 16, 16), 1, "SAME")

            ones = np.ones((1, 40, 40, 16), "f")
            tf.identity(tf.cond(x[0, 0, 0, 0] > 0, layers, lambda: tf.constant(ones) + 1), name="y")
    finally:
        v1.enable_control_flow_v2()
    b.g.import_graph_def(graph.as_graph_def())
    ops = compare(b, b.g.output("y"), *[(2, 40, 40, 16)] * 8)
    assert ops["Conv2D"] == 2 and "Mul" not in ops


def test_a_small_graph_that_no_rule_changes_gets_no_second_session():
    b = Builder()
    with _model(b, b.g.as_string(b.input(1, 4, 4, 8))) as model:
        assert model.optimizations == ["Ran the file's own graph, since no rule applies to it."]
        assert model._program.optimized.program is None


def test_a_softmax_of_two_classes():
    b = Builder()
    y = b.g.softmax(b.input(None, 30, 30, 2) * 20.0)
    compare(b, y, (2, 30, 30, 2))
    x = np.full((1, 30, 30, 2), [np.inf, 0], "f")
    assert np.isnan(_model(b, y)(x)[..., 0]).all()


def test_a_reshape_still_refuses_a_wrong_size():
    b = Builder()
    x = b.input(None, None)
    with _model(b, b.g.reshape(x * 2.0, b.g.pack([b.g.shape(x)[0], 4]))) as model:
        assert model(np.ones((3, 4))).shape == (3, 4)
        with pytest.raises(tfc.InvalidArgumentError, match="reshape"):
            model(np.ones((3, 8)))


def _random_step(b, x, other):
    g, channels = b.g, x.shape[-1]
    steps = [
        lambda: b.conv(x, 16, b.choice([1, 2, 3])),
        lambda: b.depthwise(x, b.choice([3, 5])),
        lambda: b.conv(g.pad(x, [[0, 0], [0, 2], [1, 1], [0, 0]]), 16, padding="VALID"),
        lambda: b.batch_norm(x, b.choice(["keras", "by_hand"])),
        lambda: b.activation(x, b.choice(list(ACTIVATIONS))),
        lambda: g.bias_add(x, b.random(channels)),
        lambda: x * b.random(*b.choice([(), (1,), (1, 1, 1, channels)])),
        lambda: x + other,
        lambda: x + g.mean(other, [1, 2], keep_dims=True),
        lambda: g.batch_mat_mul_v2(x, b.random(16, 16, scale=0.25), adj_y=b.choice([True, False])),
        lambda: g.reshape(g.reshape(x, [-1, channels]) - b.random(channels), g.shape(x)),
    ]
    return b.choice(steps)()


@pytest.mark.parametrize("seed", range(60))
def test_random_networks(seed):
    b = Builder(seed, [tfc.float32, tfc.float32, tfc.float32, tfc.float64, tfc.float16][seed % 5])
    size = b.choice([20, 52, None])
    made = [b.input(None, size, size, 16)]
    for _ in range(14):
        x = b.choice(made[-2:])  # The one before the last gets two readers.
        made.append(_random_step(b, x, b.choice(made)))
        made[-1].set_shape((None, size, size, 16))
    outputs = [made[-1], b.choice(made[1:]), b.choice(made[1:])]  # Some lie inside a pattern.
    side = size or 20
    shapes = (2, side, side, 16), (1, size or 7, size or 33, 16), (0, side, side, 16)
    compare(b, outputs, *shapes, tolerance=2e-2 if b.dtype is tfc.float16 else 1e-4)


def test_the_statistics_of_a_batch_norm_between_two_layers_are_fetched():
    b = Builder()
    x, given = b.conv(b.input(None, 24, 24, 16), 16), np.abs(b.random(4, 16))
    y, mean, *_ = b.g.fused_batch_norm_v3(x, *given, is_training=False)
    compare(b, [b.conv(b.g.relu(y), 16), b.g.identity(mean)], IMAGES[0])


@pytest.mark.parametrize("choice", [False, True])
def test_a_constant_choice_still_broadcasts(choice):
    b = Builder()
    x, row = b.input(None, 16), b.input(16, name="row")
    ops = compare(b, b.g.select_v2(choice, b.g.tanh(x), row), {"x": (3, 16), "row": (16,)})
    assert ops["SelectV2"] == (not choice)
