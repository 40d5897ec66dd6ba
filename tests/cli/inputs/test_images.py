from functools import partial

import numpy as np
import pytest

import tfc

Image = pytest.importorskip("PIL.Image")


@pytest.fixture
def pixels(rng, tmp_path):
    pixels = rng.integers(0, 256, (6, 9, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "in.png")
    return pixels


@pytest.fixture
def fed(cli, echo):
    def run(shape, *flags, dtype=tfc.float32, name="in.png"):
        flags = ("--scale", "unit", *flags) if dtype is tfc.float32 else flags
        done = cli("run", echo(shape, dtype), name, "--save", "out.npy", *flags)
        assert done.code == 0, done.err
        return np.load("out.npy")

    return run


def test_axes_follow_the_input(fed, pixels):
    unit = pixels.astype("f") / np.float32(255)
    for shape in [None, (None, 6, 9, 3), (1, None, None, None)]:
        assert np.array_equal(fed(shape), unit[None])
    assert fed(None, "--channels", 1).shape == (1, 6, 9, 1)
    assert np.array_equal(fed((None, None, 3)), unit)
    assert np.array_equal(fed((None, 3, None, None)), unit.transpose(2, 0, 1)[None])
    assert np.array_equal(fed((3, 6, 9)), unit.transpose(2, 0, 1))
    assert np.array_equal(fed((1, None, None, 3), dtype=tfc.uint8), pixels[None])


@pytest.mark.parametrize("shape", [(None, 6, 9, 1), (None, 6, 9), (6, 9), (None, 54)])
def test_colour_becomes_grey(fed, pixels, shape):
    grey = np.asarray(Image.fromarray(pixels).convert("L"))
    result = fed(shape, "--scale", "none")
    assert result.shape == tuple(size or 1 for size in shape)
    np.testing.assert_allclose(result.reshape(6, 9), grey, atol=1)


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "a.png"), ("RGBA", "a.png"), ("P", "a.gif"), ("RGB", "jpeg.dat")]
)
def test_any_image_becomes_rgb(fed, pixels, mode, name):
    Image.fromarray(pixels).convert(mode).save(name, "JPEG" if name == "jpeg.dat" else None)
    result = fed((None, None, 3), dtype=tfc.uint8, name=name)
    np.testing.assert_allclose(result.astype(int), Image.open(name).convert("RGB"), atol=1)


def test_resizing_matches_the_named_library(cli, echo, fed, pixels):
    expected = Image.fromarray(pixels).resize((5, 4), Image.BILINEAR)
    np.testing.assert_allclose(fed((4, 5, 3), "--scale", "none"), expected, atol=1)
    assert "resizing to 4x5" in cli("run", echo((4, 5, 3)), "in.png", "--scale", "unit").err
    cv2 = pytest.importorskip("cv2")
    flags = ("--resize", "4x5", "--like", "opencv", "--method", "nearest")
    expected = cv2.resize(pixels, (5, 4), interpolation=cv2.INTER_NEAREST)
    assert np.array_equal(fed((None, None, 3), *flags, dtype=tfc.uint8), expected)


def test_a_float_resize_is_still_scaled(fed, pixels):
    assert 0.5 < fed((4, 5, 3), "--like", "tensorflow").max() <= 1


def test_padding_keeps_the_aspect_ratio(fed, pixels):
    result = fed((10, 9, 3), "--fit", "pad", dtype=tfc.uint8)
    assert np.array_equal(result, np.pad(pixels, [(2, 2), (0, 0), (0, 0)]))


def test_scaling(fed, pixels):
    np.testing.assert_allclose(fed((6, 9, 3), "--scale", "signed"), pixels / 127.5 - 1, atol=1e-6)
    result = fed((6, 9, 3), "--scale", "none", "--mean", "1,2,3", "--std", "2", "--bgr")
    np.testing.assert_allclose(result, ((pixels - [1.0, 2, 3]) / 2)[..., ::-1])


def test_a_string_input_gets_the_file(cli, echo, pixels, tmp_path):
    import base64

    done = cli("run", echo((None,), tfc.string), "in.png", "--bytes", "base64", "--json")
    assert base64.urlsafe_b64decode(done.json["y"][0]) == (tmp_path / "in.png").read_bytes()


def test_mistakes(cli, echo, pixels, tmp_path):
    model = echo((None, 4, 5, 3))
    cli = partial(lambda run, *words: run(*words, "--scale", "unit"), cli)
    assert cli("run", model, "in.png", "--resize", "5x4").failed_with("5x4", "[?, 4, 5, 3]")
    assert cli("run", model, "in.png", "--resize", "big").failed_with("224x224")
    assert cli("run", model, "in.png", "--method", "cubic").failed_with("bicubic")
    assert cli("run", model, "in.png", "--fit", "crop", "--mean", "1,2").failed_with("3 channels")
    (tmp_path / "cut.png").write_bytes((tmp_path / "in.png").read_bytes()[:60])
    assert cli("run", model, "cut.png").failed_with("cut.png")
    assert cli("run", echo((None, 9, 9, 17)), "in.png").failed_with("one image")


def test_a_deep_png_keeps_its_bits(fed):
    Image.fromarray(np.uint16([[3, 200, 1000, 40000]])).save("in.png")
    assert fed((1, 1, 4, 1), dtype=tfc.uint16).ravel().tolist() == [3, 200, 1000, 40000]
    np.testing.assert_allclose(fed((1, 1, 4, 1)).ravel() * 65535, [3, 200, 1000, 40000], 1e-6)
    assert fed((1, 1, 4, 1), dtype=tfc.uint8).ravel().tolist() == [0, 0, 3, 156]


def test_photos_are_turned_upright(fed, pixels):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save("in.png", exif=exif)
    assert np.array_equal(fed(None, dtype=tfc.uint8)[0], np.rot90(pixels, -1))
    assert np.array_equal(fed(None, "--as-stored", dtype=tfc.uint8)[0], pixels)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("colour", ["white", "#102030", "1,2,3", "77"])
def test_transparency_needs_a_background(cli, colour, echo, fed, mode, rng):
    image = Image.fromarray(rng.integers(256, size=(6, 9, 4), dtype=np.uint8)).convert(mode)
    image.save("in.png")
    assert cli("run", echo((6, 9, 1), tfc.uint8), "in.png").failed_with("--background white")
    behind = {"1,2,3": (1, 2, 3), "77": (77, 77, 77)}.get(colour, colour)
    flat = Image.alpha_composite(Image.new("RGBA", (9, 6), behind), image.convert("RGBA"))
    for channels, target in (1, "L"), (3, "RGB"), (4, "RGBA"):
        result = fed((6, 9, channels), "--background", colour, dtype=tfc.uint8)
        np.testing.assert_allclose(result, np.atleast_3d(flat.convert(target)).astype(int), atol=1)
    assert np.array_equal(fed((6, 9, 4), dtype=tfc.uint8), image.convert("RGBA"))
    dropped = fed((6, 9, 3), "--background", "none", dtype=tfc.uint8)
    assert np.array_equal(dropped, image.convert("RGB"))
    assert cli("run", "echo.pb", "in.png", "--background", "300,0,0").failed_with("white")


@pytest.mark.parametrize("name", ["in.tiff", "in.gif", "in.png"])
def test_several_pages_need_a_choice(cli, echo, fed, name):
    first, *more = (Image.new("L", (2, 2), value) for value in (10, 20, 30))
    first.save(name, save_all=True, append_images=more)
    model = echo((2, 2, 1), tfc.uint8)
    assert cli("run", model, name).failed_with("3 pages", "--page")
    assert cli("run", model, name, "--page", 4).failed_with("from 1 to 3")
    assert fed((2, 2, 1), "--page", 2, dtype=tfc.uint8, name=name).ravel().tolist() == [20] * 4


def test_a_deep_mask_is_not_made_black(cli, echo, fed):
    Image.fromarray(np.uint16([[200, 3]])).save("in.png")
    assert cli("run", echo((1, 2), tfc.uint8), "in.png").failed_with("--scale none", "--bits 8")
    assert fed((1, 2, 1), "--scale", "none", dtype=tfc.uint8).ravel().tolist() == [200, 3]
    assert fed((1, 2, 1), "--bits", 8, dtype=tfc.uint8).ravel().tolist() == [0, 0]


def test_channels_that_the_input_does_not_take_are_refused(cli, echo, pixels):
    words = "run", echo((6, 9, 3), tfc.uint8), "in.png", "--channels"
    assert cli(*words, 1).failed_with("--channels", "[6, 9, 3]")
    assert cli(*words, 3).code == 0
