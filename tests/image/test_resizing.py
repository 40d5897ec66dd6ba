"""`resize` against TensorFlow, Pillow, OpenCV and PyTorch themselves."""

import numpy as np
import pytest

import tfc
from tests.image.peers import CONVENTIONS, assert_alike, noise, peer, random_sizes
from tests.support import evaluate

every_convention = pytest.mark.parametrize("options", CONVENTIONS.values(), ids=CONVENTIONS)


@every_convention
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_arrays_match_the_library(options, dtype, rng):
    for old, new in random_sizes(rng, 14):
        x = noise(rng, (*old, 3), dtype)
        assert_alike(tfc.image.resize(x, new, **options), peer(x, new, **options), options)


@every_convention
def test_long_rows_match_although_coordinates_round(options, rng):
    if options == CONVENTIONS["opencv-bilinear"] and not pytest.importorskip("cv2").ipp.useIPP():
        pytest.skip("OpenCV rounds its coordinates otherwise when it is built without IPP")
    for old, new in [(4001, 2999), (1777, 3500), (5000, 37), (2000, 1999)]:
        x = noise(rng, (2, old, 1), "float32")
        size = (2, new)
        assert_alike(tfc.image.resize(x, size, **options), peer(x, size, **options), options)


@every_convention
@pytest.mark.parametrize("device", ["/cpu:1", "/gpu:0"])
def test_graphs_of_unknown_sizes_match_the_library(options, device, g, rng):
    # Under a GPU scope the engine stands in for stock kernels; soft placement runs it here.
    size = g.placeholder(tfc.int32, (2,))
    inputs = [g.placeholder(dtype, (None, None, None)) for dtype in ("uint8", "float32")]
    with g.device(device):
        outputs = [tfc.image.resize(x, size, **options) for x in inputs]
    with tfc.Session(g, cpu_devices=2, gpu_devices=0, soft_placement=True) as session:
        for old, new in random_sizes(rng, 10):
            arrays = [noise(rng, (*old, 3), x.dtype.numpy) for x in inputs]
            results = session.run(outputs, {size: new, tuple(inputs): arrays})
            for x, result in zip(arrays, results, strict=True):
                assert_alike(result, peer(x, new, **options), options)


@pytest.mark.parametrize(
    "name", [name for name in CONVENTIONS if "nearest" in name or "box" in name]
)
def test_ties_fall_as_in_the_library(name, g):
    options = CONVENTIONS[name]
    x = g.placeholder(tfc.float32, (1, None, 1))
    sizes = (14, 41, 70, 141, 154)
    with g.device("/gpu:0"):
        outputs = [tfc.image.resize(g.cast(x, "int32"), (1, n), **options) for n in sizes]
    with tfc.Session(g, gpu_devices=0, soft_placement=True) as session:
        for width in range(1, 60):
            row = np.arange(width, dtype="f").reshape(1, -1, 1) * 1000
            for n, result in zip(sizes, session.run(outputs, {x: row}), strict=True):
                expected = peer(row, (1, n), **options)
                results = [result, tfc.image.resize(row, (1, n), **options)]
                np.testing.assert_allclose(results, [expected, expected], atol=1)


@pytest.mark.parametrize("method", ["nearest", "nearest_exact"])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_torch_breaks_ties_by_dtype_and_size(method, dtype):
    for width in range(1, 120):
        row = np.arange(width).astype(dtype).reshape(1, -1, 1)
        for size in [(1, 70), (1, 141), (1, 154), (100, 41)]:
            expected = peer(row, size, like="torch", method=method)
            np.testing.assert_array_equal(tfc.image.resize(row, size, method, "torch"), expected)


@pytest.mark.parametrize("name", ["pillow-bicubic", "pillow-lanczos3", "torch-bicubic"])
def test_filters_that_clip_between_passes_are_exact(name, rng):
    options = CONVENTIONS[name]
    for old, new in random_sizes(rng, 20):
        x = (noise(rng, (*old, 3), "uint8") > 127).astype("uint8") * 255
        np.testing.assert_array_equal(tfc.image.resize(x, new, **options), peer(x, new, **options))


def test_one_antialiased_column_is_what_torch_gives_for_one_row(rng):
    # For a result that is one pixel wide, PyTorch 2.13 disagrees with itself.
    x, options = noise(rng, (34, 28, 1), "float32"), CONVENTIONS["torch-bilinear-antialias"]
    expected = peer(x.swapaxes(0, 1), (1, 32), **options).swapaxes(0, 1)
    assert_alike(tfc.image.resize(x, (32, 1), **options), expected, options)


@pytest.mark.parametrize(
    ("like", "dtypes"),
    [
        ("tensorflow", ["int8", "uint16", "int64", "float16", "float64"]),
        ("pillow", ["uint16", "int16", "int32", "float64"]),
        ("opencv", ["uint16", "int16", "float64"]),
        ("torch", ["float64"]),
    ],
)
def test_other_dtypes_come_back_as_from_the_library(like, dtypes, rng):
    for dtype in dtypes:
        x = (rng.random((9, 14, 1)) * 100).astype(dtype)
        options = {"like": like, "method": "bilinear"}
        assert_alike(tfc.image.resize(x, (13, 5), **options), peer(x, (13, 5), **options), options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 3, 9, 12]),
        ({"like": "tensorflow1"}, [0, 6, 12, 12]),
        ({"like": "tensorflow1", "align_corners": True}, [0, 4, 8, 12]),
    ],
)
def test_known_row(options, expected):
    np.testing.assert_allclose(tfc.image.resize([[0, 12]], (1, 4), **options), [expected], 1e-6)


@pytest.mark.parametrize("name", ["pillow-bilinear", "pillow-bicubic", "opencv-nearest"])
@pytest.mark.parametrize("jit", [False, True])
def test_large_images_run_in_bands(name, jit, rng):
    options = CONVENTIONS[name]
    for old, new in [((901, 700), (130, 101)), ((90, 120), (777, 600))]:
        x = noise(rng, (*old, 3), "uint8")
        assert_alike(tfc.image.resize(x, new, jit=jit, **options), peer(x, new, **options), options)


@pytest.mark.parametrize("like", ["tensorflow", "opencv"])
def test_layouts_agree(like, g, rng):
    x = noise(rng, (2, 7, 9, 3), "float32")
    expected = np.stack([peer(image, (5, 12), like=like, method="bicubic") for image in x])
    cases = [
        (x, "channels_last", expected),
        (x[0], "channels_last", expected[0]),
        (x[0, ..., 0], "channels_last", expected[0, ..., 0]),
        (x[0, ..., 0], "channels_first", expected[0, ..., 0]),
        (x.transpose(0, 3, 1, 2), "channels_first", expected.transpose(0, 3, 1, 2)),
        (x[0].transpose(2, 0, 1).copy(), "channels_first", expected[0].transpose(2, 0, 1)),
        (np.asfortranarray(x), "channels_last", expected),
        (list(x), "channels_last", expected),
    ]
    for given, data_format, wanted in cases:
        options = {"method": "bicubic", "like": like, "data_format": data_format}
        result = tfc.image.resize(given, (5, 12), **options)
        output = tfc.image.resize(g.constant(given), (5, 12), **options)
        assert result.shape == output.shape == wanted.shape
        assert result.flags.c_contiguous
        np.testing.assert_allclose([result, evaluate(output)], [wanted, wanted], atol=1e-4)


def test_a_list_of_different_sizes_becomes_a_batch(g, rng):
    images = [noise(rng, (*size, 3), "uint8") for size in [(5, 9), (20, 4), (8, 8)]]
    expected = np.stack([peer(x, (6, 7), like="pillow", method="bicubic") for x in images])
    np.testing.assert_array_equal(tfc.image.resize(images, (6, 7), "bicubic", "pillow"), expected)
    batch = tfc.image.resize([g.constant(images[0]), *images[1:]], (6, 7), "bicubic", "pillow")
    np.testing.assert_array_equal(evaluate(batch), expected)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_fits_keep_the_aspect_ratio(data_format, g, rng):
    x = noise(rng, (20, 41, 3), "uint8")
    options = {"like": "pillow", "method": "bicubic"}
    cover = peer(x, (10, 20), **options)
    padded = np.pad(peer(x, (4, 10), **options), [(3, 3), (0, 0), (0, 0)], constant_values=114)
    order = (2, 0, 1) if data_format == "channels_first" else (0, 1, 2)
    unknown = g.placeholder(tfc.uint8, (None, None, None))
    for fit, size, expected in [
        ("pad", (10, 10), padded),
        ("crop", (10, 10), cover[:, 5:15]),
        ("shorter_side", 10, cover),
    ]:
        arguments = {"fit": fit, "fill": 114, "data_format": data_format, **options}
        given = x.transpose(order)
        outputs = [tfc.image.resize(v, size, **arguments) for v in (unknown, g.constant(given))]
        results = [tfc.image.resize(given, size, **arguments), *evaluate(outputs, {unknown: given})]
        for result in results:
            np.testing.assert_array_equal(result, expected.transpose(order))
        assert outputs[1].shape == results[0].shape


def test_a_sliver_keeps_one_pixel_when_padded():
    result = tfc.image.resize(np.ones((1, 500), "f"), (3, 3), fit="pad")
    assert result.tolist() == [[0, 0, 0], [1, 1, 1], [0, 0, 0]]


def test_nearest_takes_any_dtype():
    mask = np.eye(2, dtype=bool)
    expected = mask.repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(tfc.image.resize(mask, (4, 4), "nearest"), expected, strict=True)
    ids = mask + np.int64(2**60)
    np.testing.assert_array_equal(tfc.image.resize(ids, (4, 4), "nearest") - 2**60, expected)


def test_same_size_gives_a_copy_and_no_images_give_none(rng):
    x = noise(rng, (200, 300, 3), "uint8")
    result = tfc.image.resize(x, (200, 300), "lanczos3", "pillow")
    assert (result == x).all()
    assert not np.shares_memory(result, x)
    assert tfc.image.resize(np.zeros((0, 4, 4, 3)), (2, 5)).shape == (0, 2, 5, 3)


def test_a_nan_stays_local():
    x = np.zeros((1, 40), "f")
    x[0, 20] = np.nan
    result = tfc.image.resize(x, (1, 17), "box", "pillow")
    assert np.isnan(result).sum() == 1


@every_convention
def test_gradients_are_the_transposed_resize(options, g, rng):
    # Resizing is linear, so <resize(x), dy> equals <x, dx> for any x and dy.
    x = g.placeholder(tfc.float32, (None, None, None, 2))
    y = tfc.image.resize(x, (9, 4), **options)
    value, dy = rng.random((2, 6, 11, 2), "f"), rng.random((2, 9, 4, 2), "f")
    probe = rng.standard_normal(value.shape, "f")
    dx = evaluate(g.add_gradients(y, x, g.constant(dy)), {x: value})
    moved = tfc.image.resize(probe, (9, 4), **options)
    np.testing.assert_allclose((probe * dx).sum(), (moved * dy).sum(), atol=1e-3)


def test_a_compiled_graph_has_the_same_values_and_gradient(g, rng):
    x = g.constant(rng.random((1, 12, 9, 2), "f"))
    ys = [tfc.image.resize(x, (5, 14), "bicubic", "pillow", jit=jit) for jit in (False, True)]
    assert [op.type for op in g].count("PartitionedCall") == 1
    plain, compiled = evaluate([(y, g.add_gradients(y * y, x)) for y in ys])
    for a, b in zip(plain, compiled, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


IMAGE = np.zeros((4, 4, 3), "uint8")


@pytest.mark.parametrize(
    ("x", "size", "options", "message"),
    [
        (np.zeros(4), (2, 2), {}, r"rank 2 \(HW\), 3 .* or 4 .*got shape \[4\]"),
        (np.zeros((0, 4)), (2, 2), {}, "no pixels"),
        (IMAGE, 2, {}, r"\(height, width\)"),
        (IMAGE, (2, 0), {}, "from 1 to"),
        (IMAGE, (2, 2.5), {}, "two integers"),
        (IMAGE, (True, 2), {}, "two integers"),
        (IMAGE, (2**24, 2**24), {}, "from 1 to"),
        (IMAGE, (2, 2), {"like": "pil"}, "tensorflow1, pillow, opencv, torch.*mean 'pillow'"),
        (IMAGE, (2, 2), {"like": "torch", "method": "box"}, "nearest, nearest_exact, bilinear"),
        (IMAGE, (2, 2), {"data_format": "NHWC"}, "channels_last, channels_first"),
        (IMAGE, (2, 2), {"align_corners": True}, r"These have: tensorflow1 .*torch \(bilinear"),
        (IMAGE, (2, 2), {"like": "opencv", "antialias": True}, "These have: tensorflow"),
        (IMAGE, (2, 2), {"like": "pillow", "antialias": False}, "always antialiases"),
        (IMAGE, (2, 2), {"fit": "zoom"}, "stretch, pad, crop, shorter_side"),
        (IMAGE, (2, 2), {"fit": "shorter_side"}, "one integer"),
        (IMAGE, (2, 3), {"fit": "pad", "like": "pillow", "fill": 300}, "300 does not fit"),
        (IMAGE > 0, (2, 2), {}, "integers or floats, got bool"),
    ],
)
def test_mistakes_say_what_is_allowed(x, size, options, message, g):
    for given in (x, g.constant(x)):
        with pytest.raises(tfc.InvalidArgumentError, match=message):
            tfc.image.resize(given, size, **options)


def test_other_mistakes(g):
    with pytest.raises(ValueError, match="set_shape"):
        tfc.image.resize(g.placeholder(tfc.float32), (2, 2))
    with pytest.raises(ValueError, match=r"\[2, 2, 3\], float32 \[2, 2, 1\]"):
        tfc.image.resize([IMAGE, IMAGE[..., :1]], (2, 2))
    with pytest.raises(ValueError, match="one or more images"):
        tfc.image.resize([], (2, 2))
    with pytest.raises(MemoryError):
        tfc.image.resize(np.zeros((64, 1, 1, 64), "f"), (2**20, 2**20))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float32"])
def test_pillow_breaks_ties_by_depth(dtype):
    pillow = pytest.importorskip("PIL.Image")
    for old in (2, 6, 16, 100):
        row = np.arange(old, dtype=dtype)[None]
        for new in range(1, 80):
            expected = pillow.fromarray(row).resize((new, 1), pillow.NEAREST)
            result = tfc.image.resize(row, (1, new), "nearest", like="pillow")
            np.testing.assert_array_equal(result, expected)
