"""Decoding against Pillow."""

import io

import numpy as np
import pytest

import tfc
from tests.support import evaluate

KINDS = [
    *(("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
    *(("JPEG", mode) for mode in ("L", "RGB", "CMYK")),
    *(("BMP", mode) for mode in ("1", "L", "P", "RGB", "RGBA")),
    *(("TIFF", mode) for mode in ("1", "L", "RGB", "RGBA")),
    *(("WEBP", mode) for mode in ("RGB", "RGBA")),
    ("GIF", "P"),
]


@pytest.fixture
def pillow():
    return pytest.importorskip("PIL.Image")


def encoded(pillow, rng, kind, mode, **options):
    pixels = rng.integers(0, 256, (21, 34, 4 if "A" in mode else 3), "uint8")
    file = io.BytesIO()
    pillow.fromarray(pixels).convert(mode).save(file, kind, **options)
    return file.getvalue()


def opened(data):
    return pytest.importorskip("PIL.Image").open(io.BytesIO(data))


@pytest.mark.parametrize(("kind", "mode"), KINDS)
def test_pixels_are_pillows(kind, mode, pillow, rng):
    data = encoded(pillow, rng, kind, mode)
    image = pillow.open(io.BytesIO(data))
    own = {"1": "L", "P": "RGB", "CMYK": "RGB"}.get(image.mode, image.mode)
    for channels, target in [(None, own), (1, "L"), (3, "RGB"), (4, "RGBA")]:
        expected = np.atleast_3d(image.convert(target))
        np.testing.assert_array_equal(tfc.image.decode(data, channels), expected, strict=True)


def test_an_animation_gives_its_first_frame(pillow, rng):
    more = [pillow.new("P", (34, 21))]
    data = encoded(pillow, rng, "GIF", "P", save_all=True, append_images=more)
    expected = pillow.open(io.BytesIO(data)).convert("RGB")
    np.testing.assert_array_equal(tfc.image.decode(data), expected)


def test_the_fast_jpeg_decoder_is_rougher(pillow, rng):
    data = encoded(pillow, rng, "JPEG", "RGB")
    difference = tfc.image.decode(data, fast=True).astype(int) - tfc.image.decode(data)
    assert 0 < np.abs(difference).mean() < 20


def test_files_and_graphs(pillow, rng, g, tmp_path):
    path = tmp_path / "photo.jpg"
    path.write_bytes(encoded(pillow, rng, "JPEG", "RGB"))
    with g.device("/gpu:0"):  # Decoding stays on the CPU, so this runs without a GPU.
        outputs = [tfc.image.read(g.constant(str(path)), 3)]
        outputs.append(tfc.image.decode(g.constant(path.read_bytes()), 3))
    assert [y.shape for y in outputs] == [(None, None, 3)] * 2
    assert all("CPU" in y.device for y in outputs)
    for result in (tfc.image.read(path), *evaluate(outputs, soft_placement=True)):
        np.testing.assert_array_equal(result, pillow.open(path))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "GIF"])
def test_a_file_that_is_cut_short_is_named(kind, pillow, rng, tmp_path):
    data, path = encoded(pillow, rng, kind, "RGB"), tmp_path / "broken"
    for length in (0, 4, 20, 60, len(data) // 2):
        path.write_bytes(data[:length])
        with pytest.raises(tfc.InvalidArgumentError, match="broken"):
            tfc.image.read(path)


def test_mistakes(g, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        tfc.image.read(tmp_path / "absent.png")
    with pytest.raises(ValueError, match="not a PNG, JPEG, BMP or GIF"):
        tfc.image.decode(b"<html>")
    with pytest.raises(TypeError, match=r"use tfc\.image\.read"):
        tfc.image.decode("photo.png")
    with pytest.raises(ValueError, match="1, 3, 4 or None"):
        tfc.image.decode(b"BM", 2)
    with pytest.raises(ValueError, match="one string"):
        tfc.image.decode(g.constant([b"a", b"b"]))
    with pytest.raises(TypeError, match="uint8, uint16, bool or floats"):
        tfc.image.to_float(np.int32([1]))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_to_float_is_a_true_division(dtype):
    brightest = np.iinfo(dtype).max
    x = np.arange(brightest + 1).astype(dtype)
    expected = x.astype("f") / np.float32(brightest)
    functions = [tfc.traced(tfc.image.to_float, jit=jit) for jit in (False, True)]
    for function in (tfc.image.to_float, *functions):
        np.testing.assert_array_equal(function(x), expected, strict=True)


@pytest.mark.parametrize(("kind", "mode"), [("GIF", "P"), ("PNG", "P"), ("PNG", "L")])
def test_a_transparent_colour(kind, mode, pillow, rng):
    data = encoded(pillow, rng, kind, mode, transparency=130)
    assert 0 in np.asarray(opened(data).convert("RGBA"))[..., 3]
    for channels, target in (3, "RGB"), (4, "RGBA"):
        assert np.array_equal(tfc.image.decode(data, channels), opened(data).convert(target))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_upright(kind, orientation, pillow):
    exif = pillow.Exif()
    exif[0x0112] = orientation
    plain, data = (
        encoded(pillow, np.random.default_rng(0), kind, "RGB", **options)
        for options in ({}, {"exif": exif})
    )
    expected = pytest.importorskip("PIL.ImageOps").exif_transpose(opened(data))
    assert np.array_equal(tfc.image.decode(data), expected)
    assert np.array_equal(tfc.image.decode(data, upright=False), opened(plain))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_graph_turns_photos_upright(kind, pillow, rng):
    decode = tfc.traced(tfc.image.decode)
    for orientation in range(10):
        exif = pillow.Exif()
        exif.endian = "<>"[orientation % 2]
        exif.update({0x010F: "maker", 0x0112: orientation, 0x0131: "program"})
        data = encoded(pillow, rng, kind, "RGB", exif=exif)
        expected = pytest.importorskip("PIL.ImageOps").exif_transpose(opened(data))
        assert np.array_equal(decode(data), expected)
    for record in b"", b"I", b"II*\0\xff\xff\xff\xff", *(rng.bytes(40) for _ in range(5)):
        data = encoded(pillow, rng, kind, "RGB", exif=b"Exif\0\0" + record)
        assert np.array_equal(decode(data), tfc.image.decode(data, upright=False))


def test_a_photo_whose_orientation_cannot_be_read_is_not_left_unturned(pillow, rng, monkeypatch):
    exif = pillow.Exif()
    exif[0x0112] = 6
    data = encoded(pillow, rng, "JPEG", "RGB", exif=exif)
    monkeypatch.setattr(pillow, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(tfc.InvalidArgumentError, match="exceeds limit"):
        tfc.image.decode(data)
    assert tfc.image.decode(data, upright=False).ndim == 3


@pytest.mark.parametrize("kind", ["TIFF", "PNG", "GIF"])
def test_pages(kind, pillow, rng):
    more = [pillow.new("RGB", (34, 21), (value, 0, 9)) for value in (50, 200)]
    data = encoded(pillow, rng, kind, "RGB", save_all=True, append_images=more)
    assert tfc.image.decode(data, 3, page=2)[0, 0].tolist() == [200, 0, 9]
    with pytest.raises(tfc.InvalidArgumentError, match="no page 3"):
        tfc.image.decode(data, page=3)


@pytest.mark.parametrize(
    ("suffix", "channels"), [(".png", 1), (".png", 3), (".tiff", 1), (".tiff", 3)]
)
def test_sixteen_bits(channels, rng, suffix):
    pixels = rng.integers(65536, size=(5, 7, channels), dtype=np.uint16)
    data = pytest.importorskip("cv2").imencode(suffix, pixels[..., ::-1].copy())[1].tobytes()
    for bits in 16, None:
        np.testing.assert_array_equal(tfc.image.decode(data, bits=bits), pixels, strict=True)
    assert np.array_equal(tfc.image.decode(data, bits=8), pixels >> 8)


def test_a_deep_mask_keeps_its_labels(g):
    cv2, mask = pytest.importorskip("cv2"), np.uint16([[[200], [3]]])
    data = cv2.imencode(".png", mask)[1].tobytes()
    np.testing.assert_array_equal(tfc.image.decode(data), mask, strict=True)
    assert np.array_equal(evaluate(tfc.image.decode(g.constant(data), bits=16)), mask)
    with pytest.raises(tfc.InvalidArgumentError, match="bits=16"):
        evaluate(tfc.image.decode(g.constant(data)))
    colours = np.repeat(mask, 3, 2)
    plain = cv2.imencode(".tiff", colours, [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1]
    assert np.array_equal(tfc.image.decode(plain), colours)
    with pytest.raises(tfc.InvalidArgumentError, match="bits=8"):
        tfc.image.decode(cv2.imencode(".ppm", colours)[1])
