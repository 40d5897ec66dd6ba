"""What finite differences cannot show: kinks, surrogate slopes, variables, types and refusals."""

import numpy as np
import pytest

import tfc
from tests.graph.gradients.rule_check import check, op
from tests.support import evaluate
from tfc.capi import protos
from tfc.graphdef import registry

F = np.float32


def gradients(build, *values, dtype=F):
    g = tfc.Graph()
    xs = [g.constant(np.asarray(value, dtype)) for value in values]
    return evaluate(g.add_gradients(build(g, *xs), xs))


@pytest.mark.parametrize(
    ("build", "x", "expected"),
    [
        (lambda g, x: g.relu(x), [0], [0]),
        (lambda g, x: g.relu6(x), [0, 6], [0, 0]),
        (lambda g, x: g.leaky_relu(x, alpha=0.25), [0], [0.25]),
        (lambda g, x: abs(x), [0], [0]),
        (lambda g, x: g.maximum(x, 1), [1], [1]),
        (lambda g, x: g.minimum(1, x), [1], [0]),
        (lambda g, x: g.clip_by_value(x, 0, 1), [0, 1], [1, 1]),
        (lambda g, x: g.max(x, 0), [2, 1, 2], [0.5, 0, 0.5]),
        (lambda g, x: g.segment_min(x, [0, 0, 1]), [2, 2, 2], [0.5, 0.5, 1]),
        (lambda g, x: g.euclidean_norm(x, 0), [0, 0], [0, 0]),
        (lambda g, x: 0.0**x, [2], [0]),
        (lambda g, x: g.div_no_nan(x, x - 1), [1], [0]),
        (lambda g, x: g.xlogy(x, x), [0], [0]),
        (lambda g, x: g.xdivy(x, x), [0], [0]),
        (lambda g, x: x * g.round(x), [2.2], [2]),
        (lambda g, x: x * g.stop_gradient(x), [3], [3]),
        (lambda g, x: g.sqrt(g.maximum(x, 0)), [-1], [0]),
        (lambda g, x: g.cumulative_logsumexp(x, 0, exclusive=True)[1:], [0, 0, 0], [1.5, 0.5, 0]),
        (lambda g, x: g.lrn(x, bias=2.0, alpha=1.0, beta=1.0), [[[[1]]]], [[[[1 / 9]]]]),
    ],
)
def test_value_at_a_special_point(build, x, expected):
    np.testing.assert_allclose(gradients(build, x)[0], expected, atol=1e-6)


_VALUES = np.linspace(-2, 2, 12, dtype=F).reshape(4, 3)
_SQUARE = np.array([[3, 0.5, 0.2], [0.5, 2, -0.4], [0.2, -0.4, 1]], F)
_BITS = {"num_bits": 4, "narrow_range": True}


@pytest.mark.parametrize(
    ("op_type", "values", "attrs"),
    [
        ("FakeQuantWithMinMaxArgs", [_VALUES], {"min": -1.0, "max": 1.5, **_BITS}),
        ("FakeQuantWithMinMaxVars", [_VALUES, -1, 1.5], _BITS),
        ("FakeQuantWithMinMaxVarsPerChannel", [_VALUES, [-1, -2, 0], [1, 1, 3]], _BITS),
        ("QuantizeAndDequantizeV2", [_VALUES, -1, 1], {"range_given": True}),
        ("QuantizeAndDequantizeV3", [_VALUES, -1, 1], {"num_bits": 4}),
        ("QuantizeAndDequantizeV4", [_VALUES, -1, 1], {"range_given": True}),
        ("Cholesky", [_SQUARE], {}),
        ("SelfAdjointEigV2", [_SQUARE], {}),
        ("MaxPool", [np.ones((1, 3, 3, 1))], {"ksize": [1, 2, 2, 1], "strides": [1] * 4}),
    ],
)
def test_convention_is_that_of_python_tensorflow(tf, g, op_type, values, attrs):
    attrs = {**attrs, "padding": "SAME"} if "ksize" in attrs else attrs
    xs = [g.constant(np.asarray(value, F)) for value in values]
    y = g.sin(g.op(op_type, *xs, **attrs)[0])
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        definition = tf.compat.v1.GraphDef.FromString(g.to_bytes())
        their_y, *their_xs = tf.import_graph_def(definition, {}, [t.name for t in (y, *xs)])
        expected = session.run(tf.gradients(their_y, their_xs, unconnected_gradients="zero"))
    for x, grad, wanted in zip(xs, g.add_gradients(y, xs), expected, strict=True):
        found = evaluate(g.zeros_like(x) if grad is None else grad)
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("batch_dims", [0, 1, None])
def test_gather_from_a_variable_is_dense(g, rng, batch_dims):
    table, picks = g.variable(rng.normal(size=(2, 3, 4))), [[1, 0], [1, 1]]
    if batch_dims is None:
        direct, usual = g.resource_gather_nd(table, picks, table.dtype), g.gather_nd(table, picks)
    else:
        direct = g.resource_gather(table, picks, table.dtype, batch_dims=batch_dims)
        usual = g.gather_v2(table, picks, batch_dims, batch_dims=batch_dims)
    grads = [g.add_gradients(g.sin(y), table) for y in (direct, usual)]
    assert grads[0].shape == (2, 3, 4)
    np.testing.assert_allclose(*evaluate(grads))


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x, axis: g.sum(x, axis),
        lambda g, x, axis: g.mean(x, [axis, 0]),
        lambda g, x, axis: g.max(x, axis),
        lambda g, x, axis: g.prod(x, axis),
        lambda g, x, axis: g.concat_v2([x, x * x], axis),
        lambda g, x, axis: g.gather_v2(x, [[1, 1], [0, 2]], axis),
        lambda g, x, axis: g.transpose(x, [2, axis % 3, 0]),
        lambda g, x, axis: g.pad(x, [[1, 0], [0, -axis], [0, 0]]),
    ],
)
def test_axis_that_is_fed(g, rng, build):
    x, axis = g.constant(rng.normal(size=(2, 3, 4))), g.placeholder(tfc.int32, ())
    grads = [g.add_gradients(g.sin(build(g, x, given)), x) for given in (axis, -2)]
    np.testing.assert_allclose(*evaluate(grads, {axis: -2}))


def test_random_slices_put_the_gradient_where_numpy_does(g, rng):
    value = np.arange(60.0).reshape(3, 4, 5)
    x = g.placeholder(value.dtype, (None, 4, 5))

    def item(size):
        ends = [None if rng.random() < 0.3 else int(rng.integers(-7, 8)) for _ in range(2)]
        choices = [int(rng.integers(-size, size)), slice(*ends), slice(*ends), slice(*ends, -2)]
        return choices[rng.integers(4)]

    keys = []
    for _ in range(80):
        key = [[slice(None), item(4), item(5)], [..., item(5)], [slice(None), item(4)], [item(3)]]
        key = key[rng.choice(4, p=[0.4, 0.25, 0.25, 0.1])]
        for _ in range(rng.integers(3)):
            key.insert(rng.integers(len(key) + 1), None)
        keys.append(tuple(key))
    grads = [g.add_gradients(g.square(x[key]), x) for key in keys]
    assert {"Pad", "StridedSliceGrad"} <= _types_behind(grads)
    for key, found in zip(keys, evaluate(grads, {x: value}), strict=True):
        expected = np.zeros_like(value)
        expected[key] = 2 * value[key]
        np.testing.assert_array_equal(found, expected, err_msg=str(key))


def _batch_norm(g, x, training):
    ones = np.ones(2, F)
    return g.fused_batch_norm_v3(x, ones, ones, ones, ones, is_training=training).y


@pytest.mark.parametrize("dtype", [tfc.float16, tfc.bfloat16])
@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: _batch_norm(g, x, True),
        lambda g, x: _batch_norm(g, x, False),
        lambda g, x: g.resize_bilinear(x, [3, 5]),
        lambda g, x: g.resize_bicubic(x, [3, 5]),
        lambda g, x: g.softmax(g.mean(x, [1, 2])),
        lambda g, x: g.erf(g.tanh(x) ** 2),
    ],
)
def test_narrow_floats_agree_with_float32(rng, build, dtype):
    x = rng.uniform(-1, 1, (2, 2, 3, 2))
    narrow, wide = (gradients(lambda g, x: g.square(build(g, x)), x, dtype=d) for d in (dtype, F))
    assert narrow[0].dtype == dtype.numpy
    np.testing.assert_allclose(narrow[0].astype(F), wide[0], rtol=0.05, atol=0.05)


def test_float16_mean_of_more_values_than_float16_can_count(g):
    x = g.placeholder(tfc.float16, (None,))
    grad = g.add_gradients(g.mean(x, 0), x, g.constant(1000, tfc.float16))
    np.testing.assert_allclose(evaluate(grad, {x: np.ones(70_000, "e")}), 1 / 70, rtol=0.01)


_FIRST = {"data_format": "NCHW", "dtype": F, "step": 0.25}
_CONV = (2, 2, 7, 8), (3, 2, 2, 3)


@pytest.mark.parametrize(
    "case",
    [
        *(
            op("Conv2D", *_CONV, then=[[1, 1, 2, 1], padding], dilations=rates, **pads, **_FIRST)
            for padding, pads in [
                ("SAME", {}),
                ("EXPLICIT", {"explicit_paddings": [0] * 5 + [1] * 3}),
            ]
            for rates in ([1, 1, 1, 1], [1, 1, 2, 3])
        ),
        op("DepthwiseConv2dNative", *_CONV, then=[[1] * 4, "SAME"], **_FIRST),
        op(
            "DepthwiseConv2dNative",
            *_CONV,
            then=[[1] * 4, "SAME"],
            dilations=[1, 1, 2, 2],
            **_FIRST,
        ),
        op("AvgPool", _CONV[0], then=[[1, 1, 2, 3], [1, 1, 2, 1], "SAME"], **_FIRST),
        op(
            "Conv3D",
            (1, 5, 5, 3, 2),
            (2, 2, 2, 2, 3),
            then=[[1] * 5, "SAME"],
            dilations=[1, 2, 3, 1, 1],
            dtype=F,
            step=0.25,
        ),
    ],
    ids=lambda case: case.name,
)
def test_form_that_only_some_builds_run(g, rng, case):
    arrays = case.arrays(rng)
    xs = [g.placeholder(array.dtype, array.shape) for array in arrays]
    try:
        evaluate(case.build(g, *xs), dict(zip(xs, arrays, strict=True)))
    except (tfc.errors.UnimplementedError, tfc.errors.InvalidArgumentError):
        pytest.skip("needs oneDNN or a GPU")
    check(case)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.prevent_gradient(x, message="too rough"), "PreventGradient.*too rough"),
        (lambda g, x: g.qr(x, full_matrices=True).q, "Qr.*full_matrices=False"),
        (lambda g, x: g.svd(x, full_matrices=True).u, "Svd.*full_matrices=False"),
        (lambda g, x: g.zeta(x, 2.0), "Zeta.*only 'q'"),
        (
            lambda g, x: g.scale_and_translate(np.ones((1, 2, 2, 1), F), [3, 3], x[0], x[1]),
            "ScaleAndTranslate.*scale",
        ),
    ],
)
def test_refusal_names_the_op_and_the_reason(g, build, message):
    x = g.placeholder(F, (3, 2))
    with pytest.raises(tfc.errors.GradientError, match=message):
        g.add_gradients(build(g, x), x)


def _types_behind(grads):
    seen, stack = set(), [grad.operation for grad in grads]
    while stack:
        if (operation := stack.pop()) not in seen:
            seen.add(operation)
            stack += [x.operation for x in operation.inputs]
    return {operation.type for operation in seen if operation.name.startswith("gradients")}


def test_unknown_batch_costs_no_shape_ops_where_it_is_shared(g):
    x, w = g.placeholder(F, (None, 4)), g.variable(np.ones((4, 8), F))
    gate, value = g.split(1, x @ w + 1.0, 2)
    y = x + g.sigmoid(gate) * g.tanh(value)
    grads = g.add_gradients(y, [x, w], g.placeholder(F, (None, 4)))
    assert [grad.shape for grad in grads] == [(None, 4), (4, 8)]
    assert not _types_behind(grads) & {"Shape", "BroadcastGradientArgs", "Sum", "Reshape"}


@pytest.mark.parametrize("values", [np.ones(8), np.arange(8) * 1e-6])
def test_max_pool_3d_picks_one_element(values):
    window = [1, 2, 2, 2, 1], [1, 2, 2, 2, 1], "VALID"
    (found,) = gradients(lambda g, x: g.max_pool3d(x, *window), values.reshape(1, 2, 2, 2, 1))
    assert found.ravel().tolist() == np.eye(8)[values.argmax()].tolist()


def test_max_pool_3d_breaks_ties_as_torch_does(rng):
    torch = pytest.importorskip("torch")
    values = rng.integers(0, 3, (2, 5, 6, 4, 3)).astype(F)
    window = [1, 2, 3, 2, 1], [1, 1, 2, 2, 1], "VALID"
    (found,) = gradients(lambda g, x: g.max_pool3d(x, *window), values)
    x = torch.tensor(values, requires_grad=True)
    torch.max_pool3d(x.permute(0, 4, 1, 2, 3), (2, 3, 2), (1, 2, 2)).sum().backward()
    np.testing.assert_array_equal(found, x.grad)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda g, x, at, **k: g.gather_nd(x, at, **k), [1, 0, 3]),
        (lambda g, x, at, **k: g.scatter_nd(at, x, [3], **k), [1, 0, 3]),
        (lambda g, x, at, **k: g.tensor_scatter_add(x, at, x, **k), [2, 2, 6]),
        (lambda g, x, at, **k: g.tensor_scatter_update(x, at, 2 * x, **k), [2, 2, 6]),
        (lambda g, x, at, **k: g.tensor_scatter_max(x, at, 2 * x, **k), [2, 2, 6]),
    ],
)
def test_indices_that_are_ignored_get_no_gradient(build, expected):
    if "bad_indices_policy" not in registry.record("TensorScatterMax").attributes:
        pytest.skip("this libtensorflow cannot ignore indices")
    at, options = [[0], [7], [2]], {"bad_indices_policy": "IGNORE"}
    (found,) = gradients(lambda g, x: build(g, x, at, **options) * [1, 2, 3], [1, 1, 1])
    assert found.tolist() == expected


@pytest.mark.parametrize("scales", [True, False])
def test_the_oldest_batch_norm(g, rng, scales):
    g.import_graph_def(protos.GraphDef(versions={"producer": 8}))  # Later versions refuse the op.
    shapes = [(2, 3, 2, 4), *[(4,)] * 4]
    x, mean, variance, beta, gamma = xs = [g.constant(rng.uniform(1, 2, s), F) for s in shapes]
    fused = g.op("BatchNormWithGlobalNormalization", *xs, 0.1, scales)[0]
    plain = (x - mean) * g.rsqrt(variance + 0.1) * (gamma if scales else 1 + 0 * gamma) + beta
    found, expected = evaluate([g.add_gradients(g.sin(y), xs) for y in (fused, plain)])
    for ours, reference in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, reference, 1e-4, 1e-5)


def test_sharding_passes_the_gradient_on(g):
    x = g.constant([1.0, 2.0])
    f = tfc.Function(lambda x: x.graph.xla_sharding(x * x), [x], xla=True)
    assert evaluate(g.add_gradients(f(x), x)).tolist() == [2, 4]


def test_a_gate_of_a_fused_lstm_is_refused(g):
    x, zeros = g.placeholder(tfc.float32, (1, 1)), np.zeros(1, F)
    gates = g.op("LSTMBlockCell", x, x, x, np.zeros((2, 4), F), *[zeros] * 3, np.zeros(4, F))
    with pytest.raises(tfc.GradientError, match="only its states"):
        g.add_gradients(gates[0], x)


def test_a_reference_that_is_passed_on(g):
    variable = g.variable_v2((), tfc.float32)
    assert evaluate(g.add_gradients(3 * g.ref_identity(variable), variable), {variable: 1}) == 3
