"""Pillow's images and PyTorch's tensors, whose arrays alone do not say what they hold."""

import numpy as np
import pytest

import tfc
from tfc.image import resize

CONFIG = tfc.nn.LRNConfig()


@pytest.fixture
def pillow():
    pytest.importorskip("PIL", minversion="13")
    return pytest.importorskip("PIL.Image")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_palette_indices_are_picked(pillow):
    image = pillow.fromarray(np.uint8([[0, 2]])).convert("P")
    assert resize(image, (1, 4), like="pillow").tolist() == [[0, 0, 2, 2]]
    assert resize([image, image], (1, 4), like="pillow").tolist() == [[[0, 0, 2, 2]]] * 2


@pytest.mark.parametrize("method", tfc.image.METHODS["pillow"])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "1"])
def test_every_pixel_is_pillow_s(pillow, mode, method):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (23, 31, 4), np.uint8)
    pixels[:8, :, 3], pixels[8:14, :, 3] = 0, rng.integers(0, 4, (6, 31))
    image = pillow.fromarray(pixels).convert(mode)
    kind = pillow.Resampling[method.rstrip("3").upper()]
    for size in (9, 12), (40, 57), (23, 31), (23, 10), (4, 30):
        expected = np.asarray(image.resize(size[::-1], kind))
        np.testing.assert_array_equal(resize(image, size, method, "pillow"), expected)


def test_padding_is_not_divided_by_its_alpha(pillow):
    image = pillow.new("RGBA", (4, 2), (200, 100, 50, 255))
    result = resize(image, (8, 8), like="pillow", fit="pad", fill=9)
    assert result[0, 0].tolist() == [9] * 4
    assert result[4, 4].tolist() == [200, 100, 50, 255]


def test_other_libraries_do_not_mix_palette_indices(pillow):
    image = pillow.fromarray(np.uint8([[0, 2]])).convert("P")
    with pytest.raises(tfc.InvalidArgumentError, match=r"convert\('RGB'\)"):
        resize(image, (1, 4), like="opencv")
    assert resize(image, (1, 4), "nearest").tolist() == [[0, 0, 2, 2]]


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((1, 3, 200, 300), lambda x, **k: resize(x, (8, 8), like="torch", **k)),
        ((1, 512, 4, 4), lambda x, **k: resize(x, (8, 8), **k)),
        ((8, 16, 3), lambda x, **k: tfc.nn.lrn(x, CONFIG, **k)),
        ((3, 20, 30), lambda x, **k: resize([x], (8, 8), **k)),
        ((1, 2, 4, 5, 6), lambda x, **k: tfc.image.resize_3d(x, (3, 3, 3), **k)),
        ((1, 2, 4, 5, 6), lambda x, **k: tfc.image.resize_volumes(x, 1, 2, 2, **k)),
        ((1, 8, 6, 6), lambda x, **k: tfc.nn.lrn(x, CONFIG, **k)),
        ((1, 8, 6, 6), lambda x, **k: tfc.nn.lrn_grad(x, x, CONFIG, **k)),
    ],
)
def test_a_torch_tensor_needs_a_data_format(torch, shape, call):
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    with pytest.raises(tfc.InvalidArgumentError, match="data_format='channels_first'"):
        call(x)
    for data_format in "channels_first", "channels_last":
        expected = call(x.numpy(), data_format=data_format)
        np.testing.assert_array_equal(call(x, data_format=data_format), expected)
    np.testing.assert_array_equal(call(x.numpy()), expected)


def test_a_torch_tensor_with_its_channels_plainly_last_needs_none(torch):
    assert resize(torch.zeros(1, 20, 30, 3), (8, 8), like="torch").shape == (1, 8, 8, 3)
    assert resize(torch.zeros(20, 30, 3), (8, 8)).shape == (8, 8, 3)
    assert resize(torch.zeros(20, 30), (8, 8)).shape == (8, 8)


def test_a_pillow_image_is_not_read_as_channels_first(pillow):
    with pytest.raises(tfc.InvalidArgumentError, match="channels last"):
        resize(pillow.new("RGB", (6, 5)), (8, 8), data_format="channels_first")


@pytest.mark.parametrize("size", [2, 3, 4])
def test_lrn_from_torch_has_its_defaults(torch, size):
    x = np.random.default_rng(size).normal(0, 50, (2, 7, 3, 3)).astype("f")
    expected = torch.nn.LocalResponseNorm(size)(torch.from_numpy(x)).numpy()
    result = tfc.nn.lrn(x, tfc.nn.LRNConfig.from_torch(size), "channels_first")
    np.testing.assert_allclose(result, expected, rtol=1e-5)
