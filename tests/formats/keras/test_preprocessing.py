"""Scaling, image and audio layers against Keras."""

import numpy as np
import pytest

from tests.formats.keras.comparing import check, compare, model_of, values


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape).astype(np.float32)


def test_scaling(keras, tmp_path):
    layers = keras.layers

    def function(x, counts):
        learnt = [layers.Normalization(axis=axis) for axis in (-1, None, (1, 2))]
        learnt.append(layers.Normalization(axis=1, invert=True))
        for layer in learnt:
            layer.adapt(values(20, 4, 3) * 3 + 1)
        return [
            *(layer(x) for layer in learnt),
            layers.Normalization(mean=[1, 2, 3], variance=[4, 0.5, 1])(x),
            layers.Normalization(axis=None, mean=2.0, variance=9.0)(x),
            layers.Rescaling(1 / 127.5, -1)(counts),
            layers.Rescaling([1.0, 2.0, 3.0], [0.5, 0.0, 1.0])(x),
        ]

    inputs = [keras.Input((4, 3)), keras.Input((2,), dtype="uint8")]
    feeds = values(2, 4, 3), np.array([[0, 255], [7, 9]], np.uint8)
    compare(keras.Model(inputs, function(*inputs)), tmp_path, *feeds)


@pytest.mark.parametrize("shape", [(9, 14, 3), (None, None, 3)])
def test_resizing_and_cropping(keras, tmp_path, shape):
    layers = keras.layers

    def function(x):
        methods = ("bilinear", "nearest", "bicubic", "lanczos3")
        results = [
            *(layers.Resizing(6, 17, method)(x) for method in methods),
            layers.Resizing(5, 5, crop_to_aspect_ratio=True)(x),
            layers.Resizing(4, 20, crop_to_aspect_ratio=True)(x),
            layers.CenterCrop(4, 7)(x),
        ]
        if shape[0] or keras.__name__ == "tf_keras":  # Keras 3 fails on unknown sizes.
            results += [layers.CenterCrop(12, 8)(x), layers.RandomCrop(9, 14)(x)]
        if keras.__name__ == "tf_keras":
            results.append(layers.RandomCrop(4, 4)(x))
        return results

    check(keras, tmp_path, function, pixels(2, 9, 14, 3), shapes=[shape], atol=2e-3)


def test_image_layers_of_keras_3(keras3, tmp_path, monkeypatch):
    pytest.importorskip("keras", "3.15")
    layers = keras3.layers
    adaptive = layers.ContrastLimitedAdaptiveHistogramEqualization

    def function(x, planes, small):
        return [
            layers.Resizing(4, 5, antialias=True)(x),
            layers.Resizing(8, 8, pad_to_aspect_ratio=True, fill_value=3.0)(x),
            layers.Resizing(4, 12, pad_to_aspect_ratio=True)(x),
            layers.Resizing(7, 4, data_format="channels_first")(planes),
            layers.Resizing(5, 6)(small),
            layers.CenterCrop(3, 2, data_format="channels_first")(planes),
            layers.AutoContrast()(x * 0.5),
            layers.AutoContrast(value_range=(-1, 300))(x),
            layers.Pipeline([layers.Equalization(), layers.Solarization(0.5, 0.5)])(x),
            adaptive(tile_grid_size=(2, 3))(x),
            adaptive(clip_limit=0, tile_grid_size=(2, 2), data_format="channels_first")(planes),
            layers.Pipeline([layers.Rescaling(2.0), layers.RandomFlip(), layers.Dense(2)])(x / 255),
        ]

    feeds = pixels(2, 9, 14, 3), pixels(2, 3, 6, 4), pixels(1, 4, 4, 1).astype(np.uint8)
    with monkeypatch.context() as building:  # Keras would trace 256 bins to learn the shape.
        building.setattr(layers.Equalization, "transform_images", lambda _, x, *a, **k: x)
        model = model_of(keras3, function, *feeds)
    compare(model, tmp_path, *feeds, atol=2e-3, formats=["keras"])


def test_mel_spectrogram(keras3, tmp_path):
    def function(x):
        mel = keras3.layers.MelSpectrogram
        return [
            mel(64, 16, num_mel_bins=8, top_db=20.0, ref_power=2.0)(x),
            mel(64, 20, 45, "hamming", 8000, 6, 100.0, 3000.0, power_to_db=False, mag_exp=1.0)(x),
        ]

    check(keras3, tmp_path, function, values(2, 300), atol=1e-3)


def test_stft_spectrogram(keras3, tmp_path):
    pytest.importorskip("scipy")

    def function(x):
        stft = keras3.layers.STFTSpectrogram
        modes = ("log", "magnitude", "psd", "real", "imag", "angle", "stft")
        return [
            *(stft(mode, 12, 5)(x) for mode in modes),
            stft("psd", 8, fft_length=16, padding="same", expand_dims=True)(x),
        ]

    check(keras3, tmp_path, function, values(2, 40, 2), atol=1e-4)
