"""LRN against known values, TensorFlow, PyTorch and ONNX."""

import numpy as np
import pytest

import tfc
from tests.support import evaluate
from tfc.nn import LRNConfig, lrn, lrn_grad, lrn_grad_plain, lrn_plain


def test_known_values():
    x, config = np.array([[[1.0, 1.0, 2.0]]]), LRNConfig(n=1, alpha=1e-4, beta=0.75, k=2)
    y = [0.594581260843431, 0.594581260843431, 1.1890287651464355]
    dx = [0.594536669478436, 0.594536669478436, 1.188672127844352]
    np.testing.assert_allclose(lrn(x, config)[0, 0], y, rtol=1e-14)
    np.testing.assert_allclose(lrn_grad(x, x, config)[0, 0], dx, rtol=1e-14)


@pytest.mark.parametrize("constants", [(2, 2.0, 0.3, 0.75), (0, 1.0, 1.0, 1.0), (9, 0.5, 0.1, 0.4)])
def test_matches_tensorflow(constants, tf, rng):
    x, dy = rng.standard_normal((2, 2, 3, 4, 7), "f")
    config, y = LRNConfig.from_tensorflow(*constants), tf.nn.lrn(x, *constants)
    names = dict(zip(("depth_radius", "bias", "alpha", "beta"), constants, strict=True))
    dx = tf.raw_ops.LRNGrad(input_grads=dy, input_image=x, output_image=y, **names)
    np.testing.assert_allclose(lrn(x, config), y, atol=1e-5)
    np.testing.assert_allclose(lrn_grad(x, dy, config), dx, atol=1e-5)


@pytest.mark.parametrize("n", [1, 2, 4, 5, 11, 18, 37, 100])
@pytest.mark.parametrize("shape", [(2, 23, 3), (1, 3, 2, 4), (2, 6, 2, 1, 3)])
def test_every_form_matches_torch(n, shape, g, rng):
    torch = pytest.importorskip("torch")
    beta = (0.5, 0.75, 1.0, 0.3)[n % 4]
    config = LRNConfig(n, 0.7, beta, 1.5, like="torch")
    value, dy = rng.standard_normal((2, *shape))
    leaf = torch.tensor(value, requires_grad=True)
    expected = torch.nn.functional.local_response_norm(leaf, n, 0.7, beta, 1.5)
    expected.backward(torch.tensor(dy))
    for data_format, axis in [("channels_first", 1), ("channels_last", -1)]:
        a, da, y, dx = (
            np.moveaxis(np.asarray(v), 1, axis) for v in (value, dy, expected.detach(), leaf.grad)
        )
        x = g.placeholder(tfc.float64, (None,) * len(shape))
        output = lrn(x, config, data_format)
        gradients = [
            lrn_grad(x, da, config, data_format),
            g.add_gradients(output, x, g.constant(da)),
        ]
        results = evaluate([output, *gradients], {x: a})
        results += [lrn(a, config, data_format), lrn_grad(a, da, config, data_format)]
        np.testing.assert_allclose(results, [y, dx, dx, y, dx], atol=1e-12)


def test_matches_onnx_runtime(rng):
    helper = pytest.importorskip("onnx").helper
    runtime = pytest.importorskip("onnxruntime")
    x = rng.standard_normal((2, 7, 3, 3), "f")
    node = helper.make_node("LRN", ["x"], ["y"], size=5, alpha=0.6, beta=0.7, bias=1.2)
    tensors = [[helper.make_tensor_value_info(name, 1, x.shape)] for name in "xy"]
    graph, opsets = helper.make_graph([node], "lrn", *tensors), [helper.make_opsetid("", 13)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    (expected,) = runtime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    result = lrn(x, LRNConfig(5, 0.6, 0.7, 1.2, like="onnx"), "channels_first")
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("like", "sums"), [("onnx", [5, 13, 9]), ("cudnn", [5, 13, 9]), ("torch", [1, 5, 13])]
)
def test_where_an_even_window_sits(like, sums):
    x = np.array([[[1.0, 2.0, 3.0]]])
    np.testing.assert_allclose(lrn(x, LRNConfig(2, 2.0, 1.0, 0.0, like)), x / sums)


def test_within_channel_is_an_average_pool_of_squares(rng):
    torch = pytest.importorskip("torch")
    x, dy = rng.standard_normal((2, 2, 3, 6, 5))
    leaf = torch.tensor(x, requires_grad=True)
    y = leaf / (1 + 0.8 * torch.nn.functional.avg_pool2d(leaf**2, 3, 1, 1)) ** 0.75
    y.backward(torch.tensor(dy))
    config = LRNConfig(3, 0.8, 0.75, 1.0, "caffe", within_channel=True)
    np.testing.assert_allclose(lrn(x, config, "channels_first"), y.detach(), atol=1e-12)
    last = lrn_grad(x.transpose(0, 2, 3, 1), dy.transpose(0, 2, 3, 1), config)
    np.testing.assert_allclose(last.transpose(0, 3, 1, 2), leaf.grad, atol=1e-12)


@pytest.mark.parametrize("huge", [1e12, 1e30, np.inf])
def test_one_huge_channel_does_not_spoil_the_others(huge, rng):
    x, config = rng.standard_normal((1, 2, 2, 500), "f"), LRNConfig(5, 1.0)
    spiked = x.copy()
    spiked[..., 3] = huge
    np.testing.assert_array_equal(lrn(spiked, config)[..., 6:], lrn(x, config)[..., 6:])
    gradients = [lrn_grad(value, x, config)[..., 8:] for value in (spiked, x)]
    np.testing.assert_array_equal(*gradients)


def test_float16_is_kept_and_its_squares_do_not_overflow(rng):
    x = (rng.standard_normal((2, 3, 9)) * 1000).astype("float16")
    result = lrn(x, LRNConfig())
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, lrn(x.astype("d"), LRNConfig()), rtol=1e-3)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_the_kernel_and_xla_agree_with_one_plain_graph(data_format, g, rng):
    x, dy = rng.standard_normal((2, 3, 61, 53, 67), "f")
    arguments = LRNConfig(alpha=0.5), data_format
    fed = g.placeholder(tfc.float32, x.shape)
    expected = evaluate([lrn(fed, *arguments), lrn_grad(fed, dy, *arguments)], {fed: x})
    for jit in (False, True):
        results = [lrn(x, *arguments, jit=jit), lrn_grad(x, dy, *arguments, jit=jit)]
        np.testing.assert_allclose(results, expected, atol=1e-5)
    y = lrn(fed, *arguments, jit=True)
    results = evaluate([y, g.add_gradients(y, fed, g.constant(dy))], {fed: x})
    np.testing.assert_allclose(results, expected, atol=1e-5)


def test_a_graph_is_compiled_only_if_it_is_static_and_large(g):
    for shape, jit, compiled in [
        ((32, 55, 55, 96), None, True),
        ((32, 55, 55, 96), False, False),
        ((None, 55, 55, 96), None, False),
        ((1, 5, 5, 96), None, False),
    ]:
        y = lrn(g.placeholder(tfc.float32, shape), LRNConfig(), jit=jit)
        assert (y.operation.type == "PartitionedCall", y.shape) == (compiled, shape)


@pytest.mark.parametrize(
    ("config", "stock"),
    [
        (LRNConfig(5, 0.5), True),
        (LRNConfig(4), False),
        (LRNConfig(1), False),
        (LRNConfig(17), False),
        (LRNConfig(beta=0.005), False),
        (LRNConfig(k=1e-6), False),
    ],
)
def test_a_gpu_gets_the_stock_op_within_its_limits(config, stock, g, rng):
    x, dy = rng.standard_normal((2, 1, 2, 2, 9), "f")
    with g.device("/gpu:0"):
        outputs = [lrn(g.constant(x), config), lrn_grad(g.constant(x), dy, config)]
    assert ([y.operation.type for y in outputs] == ["LRN", "LRNGrad"]) == stock
    results = evaluate(outputs, soft_placement=True)
    np.testing.assert_allclose(results, [lrn(x, config), lrn_grad(x, dy, config)], 1e-4, 1e-4)


def test_plain_functions_write_into_the_callers_memory(rng):
    (x, dy), config = rng.standard_normal((2, 7, 401, 96), "f"), LRNConfig(alpha=0.5)
    y, dx = lrn(x, config), lrn_grad(x, dy, config)
    tensor = tfc.Tensor.allocate(tfc.float32, x.shape)
    assert lrn_plain(tfc.Tensor(x), tensor, config) is tensor
    np.testing.assert_array_equal(tensor.numpy(), y)
    lrn_grad_plain(x, dy, dy, config)
    lrn_plain(x, x, config)
    np.testing.assert_array_equal([x, dy], [y, dx])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.zeros((2, 3, 5), "f"), "shape of x"),
        (np.zeros((2, 3, 4), "d"), "dtype of x"),
        (np.zeros((2, 3, 4), "f", order="F"), "C-contiguous"),
        (np.frombuffer(bytes(96), "f").reshape(2, 3, 4), "writable"),
        ([[[0.0] * 4] * 3] * 2, "array or a Tensor"),
    ],
)
def test_plain_functions_refuse_a_wrong_result(result, message):
    x = np.ones((2, 3, 4), "f")
    with pytest.raises(tfc.InvalidArgumentError, match=message):
        lrn_plain(x, result, LRNConfig())
    with pytest.raises(tfc.InvalidArgumentError, match=message):
        lrn_grad_plain(x, x, result, LRNConfig())
    assert not np.any(result)


def test_empty_input_gives_an_empty_result():
    assert lrn(np.zeros((0, 3, 4), "f"), LRNConfig()).shape == (0, 3, 4)


def test_mistakes_say_what_is_allowed():
    x, config = np.ones((2, 3, 4), "f"), LRNConfig()
    for call, message in [
        (lambda: lrn(x[0], config), "rank 3, 4 or 5"),
        (lambda: lrn(x.astype(int), config), "float32 or float64"),
        (lambda: lrn(x, config, "NCHW"), "channels_last, channels_first"),
        (lambda: lrn(x, 5), "LRNConfig"),
        (lambda: lrn_grad(x, x[:1], config), "shape of x"),
        (lambda: LRNConfig(0), "at least 1"),
        (lambda: LRNConfig(alpha=np.nan), "finite"),
        (lambda: LRNConfig(like="keras"), "cudnn, caffe, onnx, torch"),
        (lambda: LRNConfig(like="tensorflow"), "from_tensorflow"),
        (lambda: LRNConfig.from_tensorflow(-1), "depth_radius"),
    ]:
        with pytest.raises(tfc.InvalidArgumentError, match=message):
            call()
