"""The functions of `keras.ops` and of TensorFlow, as a model calls them between its layers."""

import json

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import edit_config, model_of, run, save, values
from tests.support import python_tensorflow
from tfc.graph import nest

# x: floats [2, 3, 4]. p: floats from 0.1 to 0.9. i: integers from 1 to 3. im: images [2, 6, 4, 3].
FEEDS = (
    values(2, 3, 4),
    np.random.default_rng(1).uniform(0.1, 0.9, (2, 3, 4)).astype("f"),
    np.random.default_rng(2).integers(1, 4, (2, 3, 4)).astype(np.int32),
    np.random.default_rng(3).random((2, 6, 4, 3), "f"),
)
KERNEL = values(2, 2, 3, 2, seed=4)


def compare_each(keras, folder, cases, formats):
    """Put all the cases into one model, and name each that differs."""
    names = []

    def function(*inputs):
        results = [x * 1 for x in inputs]  # So that each input is used.
        names.extend(["inputs"] * len(inputs))
        for name, result in cases(*inputs).items():
            leaves = nest.flatten(result)
            names.extend([name] * len(leaves))
            results += leaves
        return results

    model = model_of(keras, function, *FEEDS)
    expected = [np.asarray(y) for y in model([python_tensorflow().constant(x) for x in FEEDS])]
    for form in formats:
        results = zip(names, run(save(model, folder, form), *FEEDS), expected, strict=True)
        wrong = [
            f"{name}: {y.dtype}{y.shape}, not {wanted.dtype}{wanted.shape}"
            for name, y, wanted in results
            if (y.dtype, y.shape) != (wanted.dtype, wanted.shape)
            or not np.allclose(y, wanted, rtol=1e-4, atol=1e-5, equal_nan=True)
        ]
        assert not wrong, form


def each(module, names, *args, **kwargs):
    return {f"{n} {kwargs}": getattr(module, n)(*args, **kwargs) for n in names.split()}


def test_elementwise_operations(keras3, tmp_path):
    pytest.importorskip("keras", "3.15")
    ops = keras3.ops
    is_recent = hasattr(ops, "lgamma")  # Keras 3.16 and later.

    def cases(x, p, i, im):
        return {
            **each(ops, "arccos arcsin arcsinh arctan arctanh cos cosh exp expm1 log log10", p),
            **each(ops, "log1p log2 reciprocal sin sinh sqrt tan tanh erf erfc erfinv rsqrt", p),
            **each(ops, "abs absolute ceil floor isfinite isinf isnan negative sign square", x),
            **each(ops, "signbit trunc cbrt deg2rad rad2deg exp2 real imag conj copy fabs", x),
            **each(ops, "arccosh bitwise_invert bitwise_not logical_not stop_gradient", i),
            **each(ops, "lgamma" if is_recent else "", i),
            **each(ops, "add subtract multiply divide true_divide maximum minimum mod", x, i),
            **each(ops, "equal not_equal less less_equal greater greater_equal floor_divide", i, 2),
            **each(ops, "bitwise_and bitwise_or bitwise_xor left_shift right_shift", i, i - 1),
            **each(ops, "logical_and logical_or logical_xor", x > 0, i > 1),
            **each(ops, "arctan2 hypot logaddexp power divide_no_nan isclose", p, x),
            **each(ops, "copysign" if is_recent else "", p, x),
            "weak constants": [i * 2, i * 0.5, 1 - x, 2 / i, x * np.arange(4), 2**i, (x > 0) * x],
            "clip": [ops.clip(x, -0.5, 0.25), ops.clip(i, 2, 3)],
            "round": ops.round(x, 1),
            "nan_to_num": ops.nan_to_num(ops.log(x) / ops.floor(p), 1.0, 2.0, 3.0),
            "where": [ops.where(x > 0, x, 0), ops.where(i - 1, 1.0, 2.0)],
            "select": ops.select([x > 1, x > 0], [p, x], 7),
            "casts": [ops.cast(x * 3, "int32"), ops.saturate_cast(x * 200, "uint8")],
            "filled": [ops.zeros_like(x), ops.ones_like(x, "int32"), ops.full_like(x, 2.5)],
        }

    compare_each(keras3, tmp_path, cases, ["keras"])


def test_array_operations(keras3, tmp_path):
    pytest.importorskip("keras", "3.15")
    ops = keras3.ops

    def cases(x, p, i, im):
        square = x[..., :3] + np.eye(3, dtype="f") * 3
        return {
            **each(ops, "sum prod mean max min amax std var logsumexp median norm", x, axis=1),
            **each(ops, "sum mean max any all median std", i, axis=(0, 2), keepdims=True),
            **each(ops, "argmax argmin cumsum cumprod sort argsort flip diff", x, axis=-2),
            **each(ops, "sum count_nonzero cumsum", x > 0),
            **each(
                ops,
                "ravel transpose tril triu unstack",
                x[0],
            ),
            **each(ops, "concatenate stack", [x, i], axis=1),
            **each(ops, "hstack vstack", [x, p]),
            **each(ops, "inv det", square),
            "extremes": [ops.max(x, 1, initial=0.5), ops.argmax(x, 2, keepdims=True)],
            "norms": [ops.norm(x, 1, -1), ops.norm(x, 3, 1, True), ops.norm(x, None, (1, 2))],
            "average": ops.average(x, 2, p),
            "products": [x @ values(4, 2), ops.dot(x, values(4, 2)), ops.outer(x[0], p[0, 0])],
            "tensordot": [ops.tensordot(x, values(3, 4)), ops.inner(x, p[0])],
            "einsum": [ops.einsum("bij,bkj->bik", x, p), ops.einsum("bij,bkj,bkl->bil", x, p, x)],
            "shapes": [ops.reshape(x, (-1, 6, 2)), ops.squeeze(ops.expand_dims(x, 2), 2)],
            "axes": [ops.swapaxes(x, 0, 2), ops.moveaxis(x, 1, -1), ops.transpose(x, (0, 2, 1))],
            "rearrange": ops.rearrange(im[0], "(h a) w c -> h (w a) c", a=2),
            "split": [ops.split(x, 2, -1), ops.split(x, [1], 1), ops.unstack(x, axis=1)],
            "copies": [ops.tile(x, (1, 2, 1)), ops.repeat(x, 2, 1), ops.append(x, p, 2)],
            "broadcast_to": ops.broadcast_to(x[0, :1], (5, 4)),
            "pad": ops.pad(x, ((0, 0), (1, 2), (0, 1)), constant_values=2.0),
            "mirror": ops.pad(x, ((0, 0), (1, 2), (0, 1)), "reflect"),
            "turns": [ops.roll(x, 1, 2), ops.rot90(x, 3, (1, 2))],
            "items": [x[:, 1], x[..., ::-2], x[:, None, 1:, -1], x[0]],
            "slices": [
                ops.slice(x, (0, 1, 1), (2, 2, 2)),
                ops.slice_update(x, (0, 1, 0), p[:, :1]),
            ],
            "take": [ops.take(x, [2, -1], 2), ops.take(values(4, 2), i, 0)],
            "take_along_axis": ops.take_along_axis(x, i, 2),
            "diagonal": [ops.diagonal(x, 1, 1, 2), ops.trace(x, 0, 1, 2)],
            "top_k": ops.top_k(x, 2),
            "segments": ops.segment_sum(x[0], i[0, :, 0], 4),
        }

    compare_each(keras3, tmp_path, cases, ["keras"])


def test_network_operations(keras3, tmp_path):
    pytest.importorskip("keras", "3.15")
    ops = keras3.ops

    def cases(x, p, i, im):
        heads, row = ops.reshape(x, (-1, 3, 2, 2)), values(4, seed=5)
        return {
            **each(ops, "relu relu6 sigmoid silu selu softplus softsign log_sigmoid gelu", x * 3),
            **each(ops, "hard_sigmoid hard_silu hard_tanh tanh_shrink sparse_plus glu", x * 3),
            **each(ops, "leaky_relu elu celu soft_shrink hard_shrink squareplus", x, 0.7),
            **each(ops, "softmax log_softmax sparsemax normalize", x, axis=1),
            **each(ops, "rms_normalization layer_normalization", x, row),
            **each(ops, "one_hot multi_hot", i[:, 0], 5),
            **each(ops, "max_pool average_pool", im, 2, padding="same", strides=(2, 1)),
            **each(ops, "conv depthwise_conv", im, KERNEL, dilation_rate=2),
            **each(ops.image, "rgb_to_grayscale rgb_to_hsv hsv_to_rgb", im),
            **each(ops, "fft fft2", (x, p)),
            "activations": keras3.activations.relu(x, 0.1, 1.0),
            "others": [ops.threshold(x, 0.2, 5.0), ops.gelu(x, False), ops.normalize(x, order=1)],
            "moments": ops.moments(x, [1, 2]),
            "batch": ops.batch_normalization(x, row, row * row, -1, row, row),
            "attention": ops.dot_product_attention(heads, heads, heads, is_causal=True),
            "masked": ops.dot_product_attention(heads, heads, heads, mask=x[:, None, :, :3] > 0),
            "separable": ops.separable_conv(im, KERNEL, values(1, 1, 6, 2), strides=2),
            "resize": [ops.image.resize(im, (4, 7)), ops.image.resize(im[0], (3, 3), "nearest")],
            "patches": ops.image.extract_patches(im, 2),
            "pad": ops.image.pad_images(im, 1, 2, target_height=9, target_width=7),
            "crop": ops.image.crop_images(im, 1, None, 2, 1, target_width=2),
            "blocks": ops.nn.depth_to_space(ops.nn.space_to_depth(im, 2) * 2, 2),
            "sequences": ops.extract_sequences(x, 2, 1),
            "spectra": [ops.rfft(x, 6), ops.stft(ops.reshape(im, (-1, 72)), 7, 5, 8)],
        }

    compare_each(keras3, tmp_path, cases, ["keras"])


def test_operations_in_each_format(keras3, tmp_path):
    ops = keras3.ops

    def cases(x, p, i, im):
        return {"all": [ops.add(x, p), ops.softmax(x), ops.mean(i, 1), ops.reshape(im, (-1, 72))]}

    compare_each(keras3, tmp_path, cases, ["h5", "json"])


def test_tensorflow_s_functions_in_each_format(keras2, tmp_path):
    tf = python_tensorflow()

    def cases(x, p, i, im):
        return {"all": [1 - x, x * p, tf.concat([x, p], 1), x[:, 1:], tf.cast(i, tf.float32)]}

    compare_each(keras2, tmp_path, cases, ["keras", "json"])


def test_tensorflow_s_array_functions(keras2, tmp_path):
    tf = python_tensorflow()

    def cases(x, p, i, im):
        batch = tf.shape(x)[0]
        square = tf.matmul(p, p, transpose_b=True) + np.eye(3, dtype="f")
        return {
            **each(tf.math, "acos asin atanh cos exp log log1p erf rsqrt sqrt tanh softplus", p),
            **each(tf.math, "abs ceil floor negative round sign square sigmoid is_nan", x),
            **each(tf.math, "add subtract multiply divide maximum squared_difference pow", p, x),
            **each(tf.math, "equal less greater_equal floordiv floormod truediv", i, 2),
            **each(tf.math, "reduce_sum reduce_mean reduce_max reduce_prod reduce_std", x, axis=1),
            **each(tf.math, "reduce_variance reduce_logsumexp reduce_min", x, keepdims=True),
            **each(tf.math, "argmax argmin cumsum cumprod l2_normalize count_nonzero", x, axis=2),
            **each(tf, "sort argsort", x, direction="DESCENDING"),
            **each(tf, "identity stop_gradient zeros_like ones_like transpose shape size", x),
            **each(tf, "concat stack", [x, p], axis=-1),
            "operators": [
                x + 1,
                2 - x,
                x * p,
                3 / p,
                -x,
                x**2,
                i // 2,
                i % 2,
                abs(x),
                x @ values(4, 2),
            ],
            "flags": [(x > 0) & (i < 2), (x <= 0) | ~(i >= 2), tf.reduce_any(x > 1, [1, 2])],
            "constants": [x * [1.0, 2.0, 3.0, 4.0], x - np.float32(2), tf.constant([2.0]) * x],
            "items": [x[:, 1], x[..., ::-2], x[:, None, 1:, -1], x[: batch - 1], x[0]],
            "shapes": [tf.reshape(x, [batch, -1]), tf.squeeze(tf.expand_dims(x, 1), [1])],
            "new": [tf.zeros([batch, 2]), tf.ones((batch,), tf.int32), tf.fill([batch, 1], 2.5)],
            "range": [tf.range(batch), tf.sequence_mask(i[:, 0], 4), tf.one_hot(i, 4, axis=1)],
            "casts": [tf.cast(x * 3, tf.int32), tf.saturate_cast(x * 200, tf.uint8)],
            "split": [tf.split(x, 2, 2), tf.split(x, [1, -1], 1), tf.unstack(x, axis=1)],
            "copies": [
                tf.tile(x, [1, 2, 1]),
                tf.repeat(x, 2, 1),
                tf.broadcast_to(x[:1], [3, 3, 4]),
            ],
            "pad": [tf.pad(x, [[0, 0], [1, 1], [0, 2]], mode) for mode in ("CONSTANT", "REFLECT")],
            "turns": [tf.reverse(x, [1]), tf.roll(x, 1, 2), tf.transpose(x, (0, 2, 1))],
            "where": [tf.where(x > 0, x, 0.0), tf.where(x > 0), tf.clip_by_value(x, -0.5, 0.5)],
            "rows": tf.compat.v1.where(x[:, 0, 0] > 0, x, p),
            "gather": [tf.gather(x, [2, 0], axis=1), tf.gather(x, i, batch_dims=2)],
            "gather_nd": tf.gather_nd(x, i[..., :2] - 1, batch_dims=1),
            "slices": [tf.slice(x, [0, 1, 0], [-1, 2, 3]), tf.strided_slice(x, [0], [1])],
            "boolean_mask": tf.boolean_mask(x, p > 0.5),
            "products": [tf.matmul(x, p, transpose_b=True), tf.tensordot(x, p, [[2], [2]])],
            "normalize": [tf.linalg.normalize(x), tf.linalg.normalize(x, 1, axis=-1)],
            "diagonals": [tf.linalg.diag(x), tf.linalg.diag_part(x), tf.nn.l2_loss(x)],
            **each(tf.linalg, "diag diag_part", x, k=(-1, 1), padding_value=2.0),
            "solve": [tf.linalg.solve(square, x), tf.linalg.cholesky(square)],
            "no_nan": [tf.math.reciprocal_no_nan(tf.floor(x)), tf.math.xlog1py(x, p)],
            **each(tf.math, "segment_min segment_prod", x, [0, 0]),
            "segments": tf.math.unsorted_segment_prod(x, [1, 1], 2),
            "linalg": [tf.linalg.matvec(x, p[:, 0]), tf.linalg.band_part(x, 1, 0)],
            "norm": [tf.norm(x, axis=1), tf.norm(x, 1), tf.add_n([x, p])],
            "top_k": list(tf.math.top_k(x, 2)),
        }

    compare_each(keras2, tmp_path, cases, ["h5"])


def test_tensorflow_s_network_functions(keras2, tmp_path):
    tf = python_tensorflow()

    def cases(x, p, i, im):
        old, sound = tf.compat.v1.image, tf.reshape(im, [-1, 72])
        spectra = tf.signal.stft(sound, 13, 5)
        return {
            **each(tf.nn, "relu relu6 elu selu softsign leaky_relu gelu silu", x * 3),
            **each(tf.nn, "softmax log_softmax", x, axis=1),
            **each(tf.nn, "max_pool avg_pool max_pool2d avg_pool2d", im, 2, [1, 2, 1, 1], "SAME"),
            **each(tf.nn, "conv2d depthwise_conv2d", im, KERNEL, [1, 2, 2, 1], "SAME"),
            **each(tf.image, "flip_left_right flip_up_down per_image_standardization", im),
            **each(tf.image, "rgb_to_grayscale rgb_to_hsv", im),
            **each(old, "resize resize_bilinear resize_nearest_neighbor", im, (4, 7)),
            "others": [
                tf.nn.bias_add(x, values(4)),
                tf.nn.lrn(im, 1, beta=0.75),
                tf.nn.moments(x, [1]),
            ],
            "blocks": tf.nn.depth_to_space(tf.nn.space_to_depth(im, 2) * 2, 2),
            "resize": [tf.image.resize(im, (4, 7), m) for m in ("bilinear", "nearest", "area")],
            "sized": tf.image.resize(im, tf.shape(im)[1:3] * 2),
            "ratio": tf.image.resize(im, (9, 9), preserve_aspect_ratio=True),
            "corners": old.resize_bilinear(im, (9, 7), align_corners=True),
            "crop": tf.image.crop_to_bounding_box(im, 1, 2, 3, 2),
            "pad": tf.image.pad_to_bounding_box(im, 1, 2, 8, 7),
            "patches": tf.image.extract_patches(im, [1, 2, 2, 1], [1, 2, 1, 1], [1] * 4, "VALID"),
            "bytes": tf.image.convert_image_dtype(im, tf.uint8),
            "frames": tf.signal.frame(sound, 9, 7, pad_end=True),
            "spectra": [tf.abs(spectra), tf.math.imag(spectra), tf.math.real(spectra)],
        }

    compare_each(keras2, tmp_path, cases, ["h5"])


def op_layer_model(keras2, folder, node_def, constants):
    """Return a file whose second layer is one op, as TensorFlow 2.0 to 2.3 wrote them."""
    path = save(model_of(keras2, keras2.layers.ReLU(name="op"), FEEDS[0]), folder, "json")
    config = {"name": "op", "node_def": node_def, "constants": constants, "dtype": "float32"}
    entry = {"class_name": "TensorFlowOpLayer", "config": json.loads(json.dumps(config))}
    edit_config(path, lambda model: model["config"]["layers"][1].update(entry))
    return path


def test_a_layer_of_one_op(keras2, tmp_path):
    x, floats, ints = FEEDS[0], {"type": "DT_FLOAT"}, {"type": "DT_INT32"}
    mean = {"op": "Mean", "attr": {"T": floats, "Tidx": ints, "keep_dims": {"b": True}}}
    join = {"op": "ConcatV2", "attr": {"T": floats, "Tidx": ints, "N": {"i": "2"}}}
    for node, constants, expected in (
        (mean, {1: [1, 2]}, x.mean((1, 2), keepdims=True)),
        ({"op": "Sub", "attr": {"T": floats}}, {0: 1}, 1 - x),
        (join, {0: x[:1].tolist(), 2: 0}, np.concatenate([x[:1], x])),
    ):
        (result,) = run(op_layer_model(keras2, tmp_path, node, constants), x)
        np.testing.assert_allclose(result, expected, rtol=1e-5)


def test_an_op_that_does_more_than_compute_is_refused(keras2, tmp_path):
    path = op_layer_model(keras2, tmp_path, {"op": "PrintV2"}, {})
    with pytest.raises(tfc.ModelFormatError, match="PrintV2 op, which does more than compute"):
        tfc.load(path)


def test_an_unknown_function_or_argument_is_refused(keras2, tmp_path):
    tf = python_tensorflow()
    path = save(model_of(keras2, lambda x: tf.math.bessel_i0(x), FEEDS[0]), tmp_path, "h5")
    with pytest.raises(tfc.ModelFormatError, match=r"tf\.math\.bessel_i0.*custom_layers"):
        tfc.load(path)
    path = save(model_of(keras2, lambda x: x == 1, FEEDS[0]), tmp_path, "h5")
    with pytest.raises(tfc.ModelFormatError, match="operands Keras did not save"):
        tfc.load(path)
    path = save(model_of(keras2, lambda x: tf.cumsum(x, axis=1), FEEDS[0]), tmp_path, "json")
    edit_config(path, lambda m: m["config"]["layers"][1]["inbound_nodes"][0][3].update(twice=True))
    with pytest.raises(tfc.ModelFormatError, match="twice"):
        tfc.load(path)


def test_ragged_tensors_are_refused(keras2, tmp_path):
    tf = python_tensorflow()
    model = model_of(keras2, lambda x: tf.RaggedTensor.from_tensor(x).to_tensor(), FEEDS[0])
    with pytest.raises(tfc.ModelFormatError, match="ragged or sparse"):
        tfc.load(save(model, tmp_path, "h5"))
