"""The kernels that resize, on every machine, against the same tables in libtensorflow's ops."""

from functools import cache, partial

import numpy as np
import pytest

import tfc
from tests.image.peers import CONVENTIONS, peer
from tests.native.remote import scrambled
from tfc.image import resampling
from tfc.native import resizing
from tfc.native.picking import Picker, Voter
from tfc.native.resizing import Resampler

SIZES = (1, 1, 2, 3, 5, 8, 9, 15, 16, 17, 31, 33, 47, 70)
CHANNELS = (1, 1, 2, 3, 3, 4, 5, 8, 11, 18)


def values(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    limits = np.iinfo(dtype)
    x = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    # Edges between the extremes overshoot.
    return np.where(x % 2, limits.max, limits.min).astype(dtype) if rng.random() < 0.3 else x


def case(rng, function, shape, dtype, *arguments, **options):
    x = values(rng, shape, dtype)
    if rng.random() < 0.3:
        x, options["data_format"] = np.moveaxis(x, -1, 1).copy(), "channels_first"

    def call(x, **more):
        return function(x, *arguments, **options, **more)

    return call, x, call(x, device="cpu"), (function.__name__, shape, dtype, arguments, options)


@cache
def images():
    rng, cases = np.random.default_rng(0), []
    for options in CONVENTIONS.values():
        for dtype in ("uint8", "uint8", "float32", rng.choice(["uint16", "int16", "float64"])):
            shape = (rng.choice([1, 1, 2, 3]), *rng.choice(SIZES, 2), rng.choice(CHANNELS))
            fit = rng.choice(["stretch", "stretch", "stretch", "pad"])
            size = rng.choice(SIZES, 2)
            cases.append(case(rng, tfc.image.resize, shape, dtype, size, fit=fit, **options))
    for dtype in ("uint16", "uint8") * 6:
        shape = (1, *rng.choice(SIZES, 2), rng.choice(CHANNELS))
        size = rng.choice(SIZES, 2)
        cases.append(case(rng, tfc.image.resize, shape, dtype, size, "lanczos3", "pillow"))
    return cases


@cache
def volumes():
    rng, cases = np.random.default_rng(1), []
    for method in ("trilinear", "area", "nearest", "labels", "repeat"):
        for dtype in ("uint8", "int16", "float32", "uint16") * 2:
            shape = (rng.choice([1, 2]), *rng.choice(SIZES[:10], 3), rng.choice(CHANNELS))
            if method == "repeat":
                cases.append(
                    case(rng, tfc.image.resize_volumes, shape, dtype, *rng.integers(1, 4, 3))
                )
                continue
            if method == "labels" and dtype == "float32":
                dtype = rng.choice(["int32", "int64"])
            cases.append(
                case(rng, tfc.image.resize_3d, shape, dtype, rng.choice(SIZES[:10], 3), method)
            )
    return cases


def check(cases):
    rng = np.random.default_rng(2)
    for call, x, expected, about in cases:
        result = call(x, threads=1)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), about
        is_exact = x.dtype.kind == "u" and about[-1].get("like") == "pillow" and x.itemsize == 1
        if is_exact or {"nearest", "labels"} & {str(a) for a in (*about[3], *about[4].values())}:
            np.testing.assert_array_equal(result, expected, str(about))
        else:
            tolerance = 1 if result.dtype.kind in "iu" else 2e-5 * np.abs(x.astype("d")).max()
            np.testing.assert_allclose(
                result.astype("d"), expected, 0, tolerance, err_msg=str(about)
            )
        assert call(scrambled(rng, x), threads=3).tobytes() == result.tobytes(), about


@pytest.mark.parametrize("cases", [images, volumes])
def test_any_strides_and_threads_give_the_graphs_values(cases, every_machine):
    check(cases())


@pytest.mark.parametrize("cases", [images, volumes])
def test_bands_and_pieces_join_up(cases, every_machine, monkeypatch):
    monkeypatch.setattr(resizing, "_BAND_BYTES", 1)
    monkeypatch.setattr(resizing, "_PIECE_BYTES", 1)
    resampling._kernel.cache_clear()
    check(cases()[::2])
    resampling._kernel.cache_clear()


@cache
def pillow_cases(method):
    rng = np.random.default_rng(3)
    sizes = [((270, 480), (56, 56)), ((41, 37), (130, 301)), ((500, 31), (23, 30))]
    sizes += [((3, 3001), (3, 1777)), ((2, 1009), (5, 2503)), ((1, 4000), (1, 3))]
    images = [(rng.integers(0, 256, (*old, 3), "uint8"), new) for old, new in sizes]
    return [(x, new, peer(x, new, "pillow", method=method)) for x, new in images]


def test_bytes_are_pillows_to_the_bit(every_machine):
    for method in tfc.image.METHODS["pillow"]:
        for x, size, expected in pillow_cases(method):
            np.testing.assert_array_equal(
                tfc.image.resize(x, size, method, "pillow"), expected, method
            )


def test_hamming_weights_are_pillows_to_their_last_bit(rng):
    # One value in a million shows that bit.
    x = rng.integers(0, 256, (700, 900, 3), "uint8")
    expected = peer(x, (1301, 1499), "pillow", method="hamming")
    assert (tfc.image.resize(x, (1301, 1499), "hamming", "pillow") == expected).all()


@pytest.mark.parametrize("method", tfc.image.METHODS["pillow"])
def test_libtensorflow_gives_pillows_bytes_too(method):
    x, size, expected = pillow_cases(method)[0]
    np.testing.assert_array_equal(
        tfc.image.resize(x, size, method, "pillow", device="cpu"), expected
    )


def test_a_nan_reaches_what_it_reaches_in_a_graph(every_machine, rng):
    x = rng.random((2, 27, 45, 3), "f")
    x[rng.random(x.shape) < 0.005] = np.nan
    for name in ("tensorflow-bilinear", "tensorflow-area", "pillow-bicubic", "opencv-lanczos4"):
        for size in (9, 15), (20, 31), (54, 135):
            call = partial(tfc.image.resize, x, size, **CONVENTIONS[name])
            np.testing.assert_allclose(call(), call(device="cpu"), atol=1e-5, err_msg=name)


def test_the_default_has_the_bits_of_tensorflows_op(every_machine, rng):
    # So a flat image stays flat, which a cast back to bytes would show.
    for name in "tensorflow-bilinear", "tensorflow1-bilinear", "tensorflow1-bilinear-align_corners":
        for dtype in "uint8", "float32", "float64", "int16":
            for old, new in [
                *rng.integers(1, 90, (2, 2, 2)),
                ((9, 2003), (9, 701)),
                ((5, 4), (8, 4)),
            ]:
                call = partial(
                    tfc.image.resize, values(rng, (*old, 3), dtype), new, **CONVENTIONS[name]
                )
                np.testing.assert_array_equal(call(), call(device="cpu"), f"{name} {old} {new}")


def test_empty_arrays_give_empty_results():
    for shape in (0, 2, 3, 4, 3), (2, 2, 3, 4, 0):
        x, wanted = np.zeros(shape, "uint8"), (shape[0], 4, 6, 8, shape[-1])
        assert tfc.image.resize_volumes(x, 2, 2, 2).shape == wanted
        for method in "trilinear", "nearest", "labels":
            assert tfc.image.resize_3d(x, (4, 6, 8), method).shape == wanted


def test_c_sees_nothing_that_does_not_fit():
    x, y = np.zeros((1, 1, 2, 3, 1), "f"), np.zeros((1, 1, 2, 2, 1), "f")
    indices, weights = np.array([[0, 1], [1, 2]]), np.full((2, 2), 0.5)
    resample, frozen = Resampler((1, 2, 3), {2: (indices, weights)}), y.copy()
    pick = Picker((1, 2, 3), [np.arange(1), np.arange(2), np.arange(2)])
    frozen.flags.writeable = False
    for call, message in [
        (lambda: Resampler((1, 2, 2), {2: (indices, weights)}), "axis of 2 pixels"),
        (lambda: Resampler((1, 2, 3), {2: (indices - 1, weights)}), "axis of 3 pixels"),
        (lambda: Resampler((1, 2, 3), {2: (indices, weights[:1])}), "each tap has a weight"),
        (lambda: Resampler((1, 2, 3), {2: (indices[:0], weights[:0])}), "at least one"),
        (lambda: Resampler((1, 2, 3), {2: (indices, weights * 9)}, np.dtype("B")), "add up"),
        (lambda: Resampler((1, 2, 3), {2: (indices, weights)}, x.dtype), "uint8 or uint16"),
        (lambda: Voter((3, 3, 3), [(indices[:, :1], weights[:, :1])] * 3), "two taps"),
        (lambda: resample(x, x.copy()), "lead from size"),
        (lambda: resample(x[0], y[0]), "NDHWC"),
        (lambda: resample(x, y.repeat(2, 4)), "number of channels"),
        (lambda: resample(x, y.astype("d")), "no kernel"),
        (lambda: resample(x.astype(">f4"), y), "no kernel"),
        (lambda: resample(x, frozen), "writable"),
        (lambda: resample(x, x[:, :, :, :2]), "apart from its source"),
        (lambda: resample(x, y, threads=0), "positive integer"),
        (lambda: pick(x, y.astype("B")), "keeps the dtype"),
        (lambda: pick(x.astype(object), y.astype(object)), "numbers"),
    ]:
        with pytest.raises(tfc.InvalidArgumentError, match=message):
            call()
