"""A float input gets the range that the graph shows, and otherwise needs --scale."""

from pathlib import Path

import numpy as np
import pytest

import tfc

Image = pytest.importorskip("PIL.Image")

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@pytest.fixture
def pixels(rng, tmp_path):
    pixels = rng.integers(0, 256, (1, 4, 5, 3), np.uint8)
    Image.fromarray(pixels[0]).save(tmp_path / "in.png")
    return pixels


def write(g, first_ops):
    x = g.placeholder(tfc.float32, (None, 4, 5, 3), name="x")
    g.tanh(first_ops(g, x), name="y")
    Path("m.pb").write_bytes(g.to_bytes())


def caffe(g, x):
    red, green, blue = g.split(3, x, 3)
    return g.concat_v2([blue - 103.9, green - 116.8, red - 123.7], 3)


@pytest.mark.parametrize(
    ("scale", "first_ops"),
    [
        ("none", lambda g, x: x / 255),
        ("none", lambda g, x: (1 / 256) * x),
        ("none", lambda g, x: x / 127.5 - 1),
        ("none", lambda g, x: (x - 128) / 128),
        ("none", lambda g, x: (x - MEAN * 255) / (STD * 255)),
        ("none", lambda g, x: g.bias_add(x[..., ::-1], -MEAN * 255) * 0.017),
        ("none", lambda g, x: g.resize_bilinear(x, g.shape(x)[1:3] * 2) / g.cast(255, tfc.float32)),
        ("none", lambda g, x: g.cast(g.cast(x, tfc.uint8), tfc.float32) * 0.01),
        ("none", caffe),
        ("unit", lambda g, x: x * 2 - 1),
        ("unit", lambda g, x: (x - 0.5) * 2),
        ("unit", lambda g, x: (x * 255 - MEAN * 255) * 0.01),
        ("unit", lambda g, x: (x - MEAN) / STD),
        ("unit", lambda g, x: (x - 0.1307) / 0.3081),
        ("signed", lambda g, x: (x + 1) / 2),
    ],
)
def test_the_first_ops_show_the_range(cli, first_ops, g, pixels, scale):
    write(g, first_ops)
    x = {"none": pixels, "unit": pixels / 255, "signed": pixels / 127.5 - 1}[scale]
    found = cli("run", "m.pb", "in.png", "--json").json["y"]
    np.testing.assert_allclose(found, tfc.load("m.pb")(x), atol=1e-5)


@pytest.mark.parametrize(
    "first_ops",
    [
        lambda g, x: x,
        lambda g, x: x * 2,
        lambda g, x: x / 16,
        lambda g, x: 255 / x,
        lambda g, x: g.relu(x) / 255,
        lambda g, x: x / 255 + g.sin(x),
        lambda g, x: x / 255 + (x * 2 - 1),
    ],
)
def test_otherwise_the_scale_is_asked_for(cli, first_ops, g, pixels):
    write(g, first_ops)
    assert cli("run", "m.pb", "in.png").failed_with("'x'", "--scale unit", "MobileNet", "VGG")
    assert cli("run", "m.pb", "in.png", "in.png").failed_with("--scale")
    assert cli("run", "m.pb", "in.png", "--scale", "unit").code == 0


def test_a_mean_shows_the_range_too(cli, echo, pixels):
    for mean, std in (MEAN, STD), (MEAN * 255, STD * 255):
        flags = "--mean", ",".join(map(str, mean)), "--std", ",".join(map(str, std))
        found = cli("run", echo(None), "in.png", "--json", *flags).json["y"]
        np.testing.assert_allclose(found, (pixels / 255 - MEAN) / STD, atol=1e-5)
    assert cli("run", echo(None), "in.png", "--std", 2).failed_with("--scale")


def test_a_deep_image_takes_the_range_shown(cli, g):
    write(g, lambda g, x: x / 255)
    Image.fromarray(np.full((4, 5), 40000, np.uint16)).save("in.png")
    found = cli("run", "m.pb", "in.png", "--json").json["y"]
    np.testing.assert_allclose(found, np.tanh(40000 / 65535), rtol=1e-5)


@pytest.mark.parametrize("layer", ["Rescaling", "Normalization"])
def test_keras_files_and_their_exports(cli, layer, pixels, rng):
    keras = pytest.importorskip("keras")
    first = (
        keras.layers.Rescaling(1 / 255) if layer == "Rescaling" else keras.layers.Normalization()
    )
    model = keras.Sequential([keras.Input((4, 5, 3)), first, keras.layers.Conv2D(2, 3)])
    if layer == "Normalization":
        first.adapt(rng.integers(0, 256, (8, 4, 5, 3)).astype("f"))
    model.save("m.keras")
    model.export("exported", verbose=False)
    for path in "m.keras", "exported":
        assert cli("run", path, "in.png", "-o", "out.npy").code == 0
        np.testing.assert_allclose(np.load("out.npy"), model(pixels.astype("f")), atol=1e-4)


def test_a_mean_for_a_model_that_scales_needs_the_scale(cli, g, pixels):
    write(g, lambda g, x: x / 255)
    assert cli("run", "m.pb", "in.png", "--mean", 0.5).failed_with("twice", "--scale")
    found = cli("run", "m.pb", "in.png", "--mean", 9, "--scale", "none", "--json").json["y"]
    np.testing.assert_allclose(found, np.tanh((pixels - 9.0) / 255), atol=1e-5)
