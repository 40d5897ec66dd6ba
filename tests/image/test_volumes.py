"""`resize_volumes` against NumPy and Keras, and `resize_3d` against PyTorch."""

import numpy as np
import pytest

import tfc
from tests.support import evaluate


def on_arrays_and_in_a_graph(builder, x, *arguments, **options):
    """Return the array function's result, and that of a graph of unknown sizes."""
    unknown = tfc.Graph().placeholder(x.dtype, (None,) * 5)
    output = builder(unknown, *arguments, **options)
    return builder(x, *arguments, **options), evaluate(output, {unknown: x})


def in_torch(x, size, method, **options):
    torch = pytest.importorskip("torch")
    volumes = torch.from_numpy(np.moveaxis(x, 4, 1).copy())
    resized = torch.nn.functional.interpolate(
        volumes, size, mode=method.replace("_", "-"), **options
    )
    return np.moveaxis(resized.numpy(), 1, 4)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint64", "float16", "float64", "complex64"])
@pytest.mark.parametrize(("data_format", "axis"), [("channels_last", 1), ("channels_first", 2)])
def test_voxels_repeat_in_any_dtype(dtype, data_format, axis, rng):
    x = rng.integers(0, 3, (2, 3, 2, 4, 5)).astype(dtype)
    expected = x.repeat(2, axis).repeat(1, axis + 1).repeat(3, axis + 2)
    for result in on_arrays_and_in_a_graph(tfc.image.resize_volumes, x, 2, 1, 3, data_format):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_voxels_repeat_as_in_keras(tf, rng):
    x = rng.random((1, 2, 3, 4, 2), "f")
    keras = pytest.importorskip("tf_keras")
    expected = keras.backend.resize_volumes(tf.constant(x), 3, 2, 2, "channels_last")
    np.testing.assert_array_equal(tfc.image.resize_volumes(x, 3, 2, 2), expected)


def test_text_repeats_too():
    x = np.array(["é", "b"]).reshape(1, 1, 1, 2, 1)
    result = tfc.image.resize_volumes(x, 1, 1, 2, jit=True)
    np.testing.assert_array_equal(result, x.repeat(2, 3), strict=True)


@pytest.mark.parametrize("jit", [False, True])
def test_large_volumes(jit, rng):
    x = rng.random((1, 37, 40, 41, 8), "f")
    expected = x.repeat(2, 1).repeat(3, 2).repeat(2, 3)
    np.testing.assert_array_equal(tfc.image.resize_volumes(x, 2, 3, 2, jit=jit), expected)
    for size in [(71, 60, 77), (11, 50, 9)]:
        result = tfc.image.resize_3d(x, size, jit=jit)
        np.testing.assert_allclose(result, in_torch(x, size, "trilinear"), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("method", "options"),
    [(method, {}) for method in ("trilinear", "area", "nearest", "nearest_exact")]
    + [("trilinear", {"align_corners": True})],
)
def test_any_size_matches_torch(method, options, dtype, rng):
    for old, new in [[(4, 5, 6), (1, 1, 1)], *rng.integers(1, 15, (5, 2, 3)).tolist()]:
        x = rng.random((2, *old, 2)).astype(dtype)
        expected = in_torch(x, new, method, **options)
        first = tfc.image.resize_3d(
            np.moveaxis(x, 4, 1), new, method, data_format="channels_first", **options
        )
        results = on_arrays_and_in_a_graph(tfc.image.resize_3d, x, new, method, **options)
        for result in (*results, np.moveaxis(first, 1, 4)):
            assert (result.dtype, result.shape) == (x.dtype, expected.shape)
            np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    "labels", [np.uint8([0, 7, 255]), np.int64([-5, 2**62, 2**62 + 1]), np.array([False, True])]
)
def test_labels_are_the_largest_of_the_interpolated_masks(labels, rng):
    x = rng.choice(labels, (1, 4, 6, 5, 2))
    size = (9, 4, 12)
    shares = np.stack([in_torch((x == label).astype("f"), size, "trilinear") for label in labels])
    for result in on_arrays_and_in_a_graph(tfc.image.resize_3d, x, size, "labels"):
        assert result.dtype == x.dtype
        assert np.isin(result, labels).all()
        chosen = np.take_along_axis(shares, np.searchsorted(labels, result)[None], 0)[0]
        np.testing.assert_allclose(chosen, shares.max(0), atol=1e-5)


def test_gradients(g, rng):
    x = g.placeholder(tfc.float64, (None,) * 5)
    value, probe = rng.random((2, 1, 2, 3, 4, 2))
    for builder, arguments in [
        (tfc.image.resize_volumes, (2, 1, 3)),
        (tfc.image.resize_3d, ((5, 2, 7),)),
        (tfc.image.resize_3d, ((5, 2, 7), "area")),
    ]:
        moved = builder(probe, *arguments)
        dy = rng.random(moved.shape)
        dx = evaluate(g.add_gradients(builder(x, *arguments), x, g.constant(dy)), {x: value})
        np.testing.assert_allclose((probe * dx).sum(), (moved * dy).sum())


def test_static_shapes_are_kept(g):
    x = g.placeholder(tfc.float32, (None, 2, None, 4, 3))
    assert tfc.image.resize_volumes(x, 2, 2, 2).shape == (None, 4, None, 8, 3)
    assert tfc.image.resize_3d(x, (5, 6, 7)).shape == (None, 5, 6, 7, 3)


def test_mistakes_say_what_is_allowed():
    x = np.zeros((1, 2, 2, 2, 1), "f")
    for call, message in [
        (lambda: tfc.image.resize_volumes(x[0], 1, 1, 1), "rank 5"),
        (lambda: tfc.image.resize_volumes(x, 1, 0, 1), "positive integers"),
        (lambda: tfc.image.resize_volumes(x, 1.5, 1, 1), "positive integers"),
        (lambda: tfc.image.resize_volumes(x, 1, 1, 1, "NDHWC"), "channels_last, channels_first"),
        (lambda: tfc.image.resize_3d(x, (2, 2)), r"\(depth, height, width\)"),
        (lambda: tfc.image.resize_3d(x, (2, 2, 2), "bicubic"), "trilinear, area, nearest"),
        (lambda: tfc.image.resize_3d(x, (2, 2, 2), "area", True), "trilinear and labels"),
        (lambda: tfc.image.resize_3d(x, (2, 2, 2), "labels"), "integers or bools"),
    ]:
        with pytest.raises(tfc.InvalidArgumentError, match=message):
            call()
